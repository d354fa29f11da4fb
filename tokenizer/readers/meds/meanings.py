"""What MEDS rows mean as events.

Converters from OMOP add to the standard: a visit as one row with an `end`, and the `table` that a row came from.
"""

import polars as pl

from tokenizer.extract.distinct import map_distinct, map_distinct_rows, matches
from tokenizer.extract.events import (
    BIRTH_CODE,
    CLINICAL_KINDS,
    DEATH_CODE,
    DRUG_KINDS,
    Kind,
    conform,
    of_kind,
)
from tokenizer.extract.skipped import FREE_TEXT, NO_CODE, ORIGIN, OTHER_CLASS, Skipped
from tokenizer.readers.demographics import SEX_QUESTIONS, ethnicity_code, race_code
from tokenizer.readers.encounters import VISIT_CODE, encounter_class
from tokenizer.readers.kinds import with_meanings, without_non_events
from tokenizer.readers.local_terms import LocalTerms
from tokenizer.readers.results import COMPARATOR, answer_in, comparator_in, results_in, with_pressures
from tokenizer.readers.statuses import VOID_REASON, status_flags, without_denied
from tokenizer.readers.tidy import tidy
from tokenizer.readers.timing import settle_times
from tokenizer.terminology.systems import SYSTEMS

STATUSES = ("status", "verification_status", "clinical_status", "certainty", "condition_status_concept_id")
_EARLIER_CODES = {"SNOMED/184099003": BIRTH_CODE, "SNOMED/3950001": BIRTH_CODE, "SNOMED/419620001": DEATH_CODE}
_KIND_BY_TABLE = {
    "condition": Kind.CONDITION,
    "drug": Kind.MEDICATION_ORDER,
    "procedure": Kind.PROCEDURE,
    "measurement": Kind.OBSERVATION,
    "observation": Kind.OBSERVATION,
}
_TABLE, _CODE = pl.col("table"), pl.col("code")


def events_in(rows: pl.DataFrame, descriptions: pl.DataFrame, terms: LocalTerms, skipped: Skipped) -> pl.DataFrame:
    rows = skipped.leave_out(rows, _CODE.is_null(), NO_CODE)
    rows = rows.join(descriptions, on="code", how="left", suffix="_of_code")
    rows = rows.with_columns(**status_flags([rows[name] for name in (*STATUSES, "modifier")]))
    rows = skipped.leave_out(rows, pl.col("is_void"), VOID_REASON)
    # OMOP's tables need an end, and write the start again where their source has none.
    is_repeat = _TABLE.is_not_null() & (pl.col("end").dt.date() == pl.col("time").dt.date())
    rows = rows.with_columns(
        _CODE.replace(_EARLIER_CODES),
        map_distinct(rows["table"], _table_named, pl.String),
        end_time=pl.coalesce(pl.when(~is_repeat.fill_null(False)).then("end"), pl.when("has_ended").then("time")),
        answer=map_distinct(rows["text_value"], answer_in, pl.String),
    )
    rows = _with_visits(without_denied(_with_kinds(rows, skipped), skipped), terms, skipped)
    is_fact = of_kind(Kind.SEX, Kind.DEATH) | _CODE.is_in(SEX_QUESTIONS).fill_null(False)
    rows = skipped.leave_out(rows, pl.col("time").is_null() & ~is_fact, "static fact other than sex and race")
    return tidy(_with_dated_deaths(_with_answers(rows, terms, skipped)), skipped)


def _with_kinds(rows: pl.DataFrame, skipped: Skipped) -> pl.DataFrame:
    rows = with_meanings(rows.with_columns(is_chosen=False), skipped)
    race, ethnicity = rows["race"], rows["ethnicity"]
    stated_kind = pl.when(of_kind(*CLINICAL_KINDS)).then("kind")
    typed = pl.col("read_qualifier").is_not_null()
    return rows.with_columns(
        kind=pl.coalesce(stated_kind, _kind_by_table(), "read_kind"),
        is_kind_stated=stated_kind.is_not_null(),
        code="read_code",
        unit=pl.coalesce("unit", "read_unit", "unit_of_code"),
        qualifier=pl.coalesce("qualifier", "read_qualifier"),
        qualifier_display=pl.when(typed).then("display").otherwise("qualifier_display"),
        race=pl.coalesce("read_race", map_distinct(race, race_code, pl.String)),
        ethnicity=pl.coalesce(
            "read_ethnicity", *(map_distinct(c, ethnicity_code, pl.String) for c in (ethnicity, race))
        ),
    )


def _with_answers(rows: pl.DataFrame, terms: LocalTerms, skipped: Skipped) -> pl.DataFrame:
    rows = with_pressures(rows)
    unanswered = of_kind(Kind.OBSERVATION) & pl.col("numeric_value").is_null() & pl.col("qualifier").is_null()
    is_measured = of_kind(Kind.OBSERVATION) & pl.col("numeric_value").is_not_null()
    comparator = pl.when(is_measured).then(pl.coalesce("comparator", "text_value").str.extract(f"^({COMPARATOR})"))
    comparators = map_distinct(rows.select(comparator).to_series(), comparator_in, pl.String)
    rows = rows.with_columns(
        pl.col("qualifier").fill_null(comparators), text_value=pl.when(unanswered).then("text_value")
    )
    route = pl.when(of_kind(*DRUG_KINDS)).then("route")
    result = results_in(rows["text_value"], terms.answers)
    is_local = of_kind(*CLINICAL_KINDS) & ~_CODE.str.split("/").list.first().is_in(list(SYSTEMS))
    rows = rows.with_columns(
        code=pl.coalesce(pl.when(is_local).then(_CODE + "//" + pl.col("modifier")), _CODE),
        display=pl.coalesce(pl.when(is_local).then(pl.col("display") + ", " + pl.col("modifier")), "display"),
        numeric_value=pl.coalesce("numeric_value", result["number"]),
        unit=pl.coalesce(result["unit"], "unit"),
        qualifier=pl.coalesce("qualifier", result["answer"], route),
    )
    skipped.note_rows(FREE_TEXT, rows.filter(unanswered, pl.col("text_value").is_not_null()))
    return conform(rows).hstack(rows.select(ORIGIN.names()))


def _with_dated_deaths(rows: pl.DataFrame) -> pl.DataFrame:
    """MEDS writes a bare date as midnight. Later events on that day show that the death had only a date."""
    time = pl.col("time")
    day = time.dt.truncate("1d")
    date_only = of_kind(Kind.DEATH) & (time == day) & (time.max().over("subject_id", day) > time)
    return rows.with_columns(time=pl.when(date_only).then(time + pl.duration(seconds=86_399)).otherwise(time))


def _kind_by_table() -> pl.Expr:
    """Where the code alone leaves the kind open."""
    is_open = (pl.col("read_kind") == Kind.OBSERVATION) | pl.col("read_code").str.starts_with("SNOMED/")
    return pl.when(is_open).then(_TABLE.replace_strict(_KIND_BY_TABLE, default=None, return_dtype=pl.String))


def _table_named(written: str) -> str:
    return written.lower().removesuffix("_occurrence").removesuffix("_exposure")


def _with_visits(rows: pl.DataFrame, terms: LocalTerms, skipped: Skipped) -> pl.DataFrame:
    """Rows that are visits become encounters, and those that hold a whole one get its end."""
    is_visit = map_distinct(rows["code"], lambda code: code.lower() in terms.encounter_classes, pl.Boolean)
    is_visit |= matches(rows["code"], VISIT_CODE)
    rows = rows.with_columns(is_visit=of_kind(*CLINICAL_KINDS) & (is_visit | _TABLE.eq_missing("visit")))
    rows = pl.concat([rows.filter(~pl.col("is_visit")), _as_encounters(rows.filter("is_visit"), terms, skipped)])
    rows = without_non_events(rows, skipped)
    rows = rows.with_columns(
        is_whole=of_kind(Kind.ENCOUNTER_START) & (pl.col("is_visit") | pl.col("end").is_not_null())
    )
    if not rows["is_whole"].any():
        return rows
    has_whole = pl.col("is_whole").any().over("subject_id")
    visited = rows.filter(has_whole).with_columns(
        encounter=pl.coalesce("visit_id", pl.when("is_whole").then(pl.concat_str("source", "place"))),
        offset=pl.lit(None, pl.Int32),
        end_offset=pl.lit(None, pl.Int32),
    )
    ends = visited.filter("is_whole").with_columns(kind=pl.lit(Kind.ENCOUNTER_END.value), time="end")
    return pl.concat([rows.filter(~has_whole), settle_times(pl.concat([visited, ends]), skipped).select(rows.columns)])


def _as_encounters(visits: pl.DataFrame, terms: LocalTerms, skipped: Skipped) -> pl.DataFrame:
    """A code that ends in //start or //end is half of a visit, and stays one."""
    visits = visits.with_columns(
        code=_CODE.str.replace(r"//(start|end)$", ""),
        kind=pl.when(_CODE.str.ends_with("//end"))
        .then(pl.lit(Kind.ENCOUNTER_END.value))
        .otherwise(pl.lit(Kind.ENCOUNTER_START.value)),
        is_visit=~_CODE.str.contains(r"//(start|end)$"),
    )
    texts = visits.select(_CODE, _CODE.str.replace(r"^[^/]*/+", "").alias("bare"), "display")
    found = map_distinct_rows(texts, terms.class_of, {"class": pl.String}).to_series()
    skipped.note_rows(OTHER_CLASS, visits.filter(found.is_null(), of_kind(Kind.ENCOUNTER_START)))
    is_a_type = map_distinct(texts["code"], encounter_class, pl.String).is_null()
    return visits.with_columns(
        code=found.fill_null("AMB"), qualifier=pl.when(is_a_type).then(_CODE), qualifier_display="display"
    )

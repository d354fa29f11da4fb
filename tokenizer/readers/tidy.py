"""The rules that every reader's rows go through. Each looks at one patient at a time."""

from collections.abc import Iterable

import polars as pl

from tokenizer.errors import InputError
from tokenizer.extract import skipped as why
from tokenizer.extract.distinct import map_distinct
from tokenizer.extract.events import (
    CLINICAL_KINDS,
    CONDITION_CATEGORIES,
    ENCOUNTER_KINDS,
    OBSERVATION_CATEGORIES,
    SCHEMA,
    SEX_CODES,
    VALUED_KINDS,
    Kind,
    conform,
    in_order,
    of_kind,
)
from tokenizer.extract.parts import summed
from tokenizer.extract.skipped import ORIGIN, Skipped, first_place
from tokenizer.readers.codes import mended_code, mended_codes, without_catch_alls
from tokenizer.readers.demographics import with_implied_facts
from tokenizer.readers.encounters import pair_encounters
from tokenizer.readers.statuses import without_none_known
from tokenizer.readers.texts import one_line
from tokenizer.readers.timing import placeholders, true_ends
from tokenizer.terminology.units import respell_unit

MAX_TEXT_LENGTH = 500
MAX_EVENTS = 2_000_000  # of one patient
FEW_PATIENTS = 10  # so many may be one patient whose id was mistyped, and must not shut out the others
_MANY_IN_A_BATCH = 1000  # events of one patient
_TEXT_COLUMNS = ("code", "display", "unit", "qualifier", "qualifier_display")
_IDENTITY = SCHEMA.names()[: SCHEMA.names().index("concept_id")]  # events that agree in these are one
# Beyond these a number is a placeholder or a slip.
_ORDER_RANGES = {"supply_days": (0.01, 1830), "refills": (0, 98), "doses_per_day": (0.001, 48)}


def tidy(rows: pl.DataFrame, skipped: Skipped) -> pl.DataFrame:
    """Turn raw rows into a sorted event table in which nothing precedes birth or follows death."""
    patients = rows.group_by("subject_id").len()
    refuse_too_many_events(patients, [rows])
    rows = conform(rows).hstack([rows[name] for name in ORIGIN if name in rows])
    # Of a patient's several, the least code is a specific race rather than "other", and Hispanic rather than not.
    ancestry = rows.group_by("subject_id").agg(pl.col("race", "ethnicity").min())
    rows = _clean_fields(rows, skipped)
    rows = rows.filter(~(of_kind(Kind.SEX) & pl.col("code").is_null()))  # these tell only of race and ethnicity
    rows = without_none_known(without_catch_alls(with_implied_facts(rows, skipped)), skipped)
    rows = skipped.leave_out(rows, pl.col("code").is_null(), why.NO_CODE)
    rows = skipped.leave_out(rows, pl.col("time").is_null() & ~of_kind(Kind.SEX, Kind.DEATH), why.NO_TIME)
    rows = rows.with_columns(is_untrue=placeholders(rows))
    rows = skipped.leave_out(rows, pl.col("is_untrue") & of_kind(Kind.BIRTH, Kind.DEATH), why.NO_SUCH_DATE)
    rows = skipped.leave_out(rows, pl.col("is_untrue"), why.BAD_TIME).drop("is_untrue")
    rows = _within_life(_one_of_each_fact(rows, skipped), skipped)
    skipped.note_kept(rows)
    rows = rows.with_columns(end_time=true_ends()) if rows["end_time"].count() else rows
    clinical = in_order(rows.filter(of_kind(*CLINICAL_KINDS)))
    clinical = skipped.leave_out(clinical, ~pl.struct(_IDENTITY).is_last_distinct(), "exact repeat of another event")
    without_sex = patients.join(rows.filter(of_kind(Kind.SEX)), on="subject_id", how="anti")
    unknown = conform(without_sex.with_columns(kind=pl.lit(Kind.SEX.value), code=pl.lit(SEX_CODES["unknown"])))
    sexes = pl.concat([conform(rows.filter(of_kind(Kind.SEX))), unknown]).update(ancestry, on="subject_id")
    facts = rows.filter(of_kind(Kind.BIRTH, Kind.DEATH))
    return in_order(pl.concat([sexes, conform(facts), conform(clinical), pair_encounters(rows, skipped)]))


def refuse_too_many_events(patients: pl.DataFrame, batches: Iterable[pl.DataFrame]) -> None:
    """`patients` has each one's `len`. The `batches` of rows are read only to say where the fault is."""
    if not (too_long := patients.filter(pl.col("len") > MAX_EVENTS)).is_empty():
        place = next(filter(None, (first_place(rows.join(too_long, "subject_id")) for rows in batches)), None)
        raise InputError(
            f"The patient of {place} has over {MAX_EVENTS:,} events; check that the ids tell patients apart, or thin "
            "out the densest measurements."
        )


class EventLimit:
    """Refuses a patient with too many events while the batches are still coming."""

    def __init__(self) -> None:
        self._longest = pl.DataFrame(schema={"subject_id": pl.String, "len": pl.Int64})

    def see(self, patients: pl.DataFrame, batches: Iterable[pl.DataFrame]) -> None:
        """As for `refuse_too_many_events`, with the `patients` of one more batch."""
        is_watched = pl.col("subject_id").is_in(self._longest["subject_id"].implode())
        many = patients.filter(is_watched | (pl.col("len") > _MANY_IN_A_BATCH)).select("subject_id", "len")
        self._longest = summed([self._longest, many], "len")
        refuse_too_many_events(self._longest, batches)


def _clean_fields(rows: pl.DataFrame, skipped: Skipped) -> pl.DataFrame:
    texts = pl.col(_TEXT_COLUMNS)
    too_long = rows.filter(pl.any_horizontal(texts.str.len_bytes() > MAX_TEXT_LENGTH))
    too_long = too_long.filter(pl.any_horizontal(texts.str.len_chars() > MAX_TEXT_LENGTH))
    if not too_long.is_empty():
        skipped.note_rows(f"text of over {MAX_TEXT_LENGTH} characters", too_long)
        rows = rows.with_columns(pl.when(texts.str.len_chars() <= MAX_TEXT_LENGTH).then(texts))
    rows = rows.with_columns(one_line(rows[name]) for name in _TEXT_COLUMNS if rows[name].count())
    number, category = pl.col("numeric_value"), pl.col("category")
    usable = of_kind(*VALUED_KINDS) & number.is_finite() & (of_kind(Kind.OBSERVATION) | (number > 0))
    unusable = rows.filter(~usable, number.is_not_null())
    skipped.note_rows("number that is not a finite result or dose (the event is kept)", unusable)
    known_category = (of_kind(Kind.OBSERVATION) & category.is_in(OBSERVATION_CATEGORIES)) | (
        of_kind(Kind.CONDITION) & category.is_in(CONDITION_CATEGORIES)
    )
    qualified = of_kind(*ENCOUNTER_KINDS, *VALUED_KINDS) & pl.col("qualifier").is_not_null()
    return rows.with_columns(
        *(
            pl.when(of_kind(Kind.MEDICATION_ORDER), pl.col(name).is_between(*bounds)).then(pl.col(name).round(4))
            for name, bounds in _ORDER_RANGES.items()
        ),
        **dict.fromkeys(("race", "ethnicity"), pl.lit(None, pl.String)),  # `tidy` puts them beside the sex
        concept_id=pl.when(of_kind(*CLINICAL_KINDS), pl.col("concept_id") > 0).then("concept_id"),
        end_time=pl.when(of_kind(Kind.CONDITION, Kind.MEDICATION_ORDER)).then("end_time"),
        time=pl.when(~of_kind(Kind.SEX)).then(pl.col("time").dt.truncate("1s")),
        code=mended_codes(rows),
        display=pl.when(of_kind(*CLINICAL_KINDS)).then("display"),
        category=pl.when(known_category).then(category),
        numeric_value=pl.when(usable).then(number),
        unit=pl.when(usable).then(map_distinct(rows["unit"], respell_unit, pl.String)),
        qualifier=pl.when(qualified).then(map_distinct(rows["qualifier"], mended_code, pl.String)),
        qualifier_display=pl.when(qualified).then("qualifier_display"),
    )


def _one_of_each_fact(rows: pl.DataFrame, skipped: Skipped) -> pl.DataFrame:
    """One sex, the earliest birth and the latest death. A death without any date follows the last event."""
    time = pl.col("time")
    last = rows.group_by("subject_id").agg(last=time.max())
    is_fact = of_kind(Kind.SEX, Kind.BIRTH, Kind.DEATH)
    best_first = pl.when(of_kind(Kind.DEATH)).then(-time.dt.epoch()).otherwise(time.dt.epoch())
    facts = rows.filter(is_fact).join(last, on="subject_id").sort(best_first, "code", nulls_last=True)
    first = pl.struct("subject_id", "kind").is_first_distinct()
    facts = skipped.leave_out(facts, ~first, "second sex, birth or death of one patient")
    facts = facts.with_columns(time=pl.when(of_kind(Kind.DEATH)).then(time.fill_null(pl.col("last"))).otherwise(time))
    facts = skipped.leave_out(facts, time.is_null() & ~of_kind(Kind.SEX), why.NO_TIME)
    return pl.concat([facts.drop("last"), rows.filter(~is_fact)])


def _within_life(rows: pl.DataFrame, skipped: Skipped) -> pl.DataFrame:
    time = pl.col("time")
    # East of Greenwich a newborn's first hours lie before the date of birth in UTC.
    dawn = pl.when(of_kind(Kind.BIRTH)).then(time).min().over("subject_id") - pl.duration(hours=14)
    rows = rows.with_columns(plausible=pl.when(time >= dawn).then(time))
    earliest = pl.col("plausible").min().over("subject_id")
    rows = rows.with_columns(time=pl.when(of_kind(Kind.BIRTH)).then(earliest).otherwise(time)).drop("plausible")
    born, died = (pl.when(of_kind(kind)).then(time).min().over("subject_id") for kind in (Kind.BIRTH, Kind.DEATH))
    rows = skipped.leave_out(rows, time < born, why.BEFORE_BIRTH)
    # A late end stays for now: `pair_encounters` moves it to the death if its encounter began in time.
    return skipped.leave_out(rows, (time > died) & ~of_kind(Kind.ENCOUNTER_END), why.AFTER_DEATH)

"""One plain table for each kind of event, as CSV that a spreadsheet can open."""

from collections.abc import Iterable
from pathlib import Path

import polars as pl

from expand.chart_events import SIGNS
from expand.charts import GENDERS
from expand.plain_names import plain_name
from tokenizer.extract.events import CLINICAL_KINDS, ETHNICITIES, RACES, Kind, of_kind

FORMULA_START = r"^[=+\-@\t\r]"
_DOSE = ("dose", "unit", "route", "route_display")
_PLACE, _CODE = ("patient_id", "encounter_id", "time"), ("code", "display", "concept_id")
_REGIMEN = ("form", "doses_per_day", "as_needed", "supply_days", "refills")
_DETAILS = {
    Kind.CONDITION: ("category", "end_time", "status"),
    Kind.OBSERVATION: ("category", "comparator", "value", "unit", "answer", "answer_display"),
    Kind.MEDICATION_ORDER: (*_DOSE, *_REGIMEN, "end_time", "status"),
    Kind.MEDICATION_ADMINISTRATION: _DOSE,
}
_FILES = {kind: "allergies" if kind is Kind.ALLERGY else f"{kind}s" for kind in CLINICAL_KINDS}
CSV_COLUMNS = {
    "patients": ("patient_id", "sex", "birth_date", "death_time", "race", "ethnicity"),
    "encounters": (*_PLACE, "end_time", "class", "type", "type_display", "by_rule"),
    **{name: (*_PLACE, *_CODE, *_DETAILS.get(kind, ()), "by_rule") for kind, name in _FILES.items()},
}


def write_csv(folder: Path, batches: Iterable[pl.DataFrame]) -> None:
    folder.mkdir()
    for events in batches:
        for name, rows in _tables(events).items():
            table = rows.select(CSV_COLUMNS[name])
            append_csv(folder / f"{name}.csv", table, time_format="%Y-%m-%dT%H:%M:%SZ", marked=True)


def append_csv(path: Path, rows: pl.DataFrame, *, time_format: str, marked: bool) -> None:
    """A text that a spreadsheet would run gets an apostrophe. One that is `marked` as UTF-8 keeps its accents there."""
    is_new, texts = not path.exists(), pl.col(pl.String).str.replace(FORMULA_START, "'$0")
    with path.open("ab") as file:
        rows.with_columns(texts).write_csv(
            file,
            include_header=is_new,
            include_bom=is_new and marked,
            datetime_format=time_format,
            float_scientific=False,
        )


def people_of(events: pl.DataFrame) -> pl.DataFrame:
    """Each patient's row for sex, with when they were `born` and `died`."""
    born, died = (pl.col("time").filter(of_kind(kind)).first().over("subject_id") for kind in (Kind.BIRTH, Kind.DEATH))
    return events.with_columns(born=born, died=died).filter(of_kind(Kind.SEX))


def encounters_of(events: pl.DataFrame) -> pl.DataFrame:
    """Each encounter's start, with its `end_time`."""
    ends = events.filter(of_kind(Kind.ENCOUNTER_END)).select("visit", end_time="time")
    starts = events.filter(of_kind(Kind.ENCOUNTER_START)).drop("end_time")
    return starts.join(ends, "visit", "left", maintain_order="left")


def with_plain_names(events: pl.DataFrame) -> pl.DataFrame:
    names = {code: plain_name(code) for code in events.filter(of_kind(*CLINICAL_KINDS))["code"].unique()}
    return events.with_columns(
        pl.coalesce("display", pl.col("code").replace_strict(names, default=None, return_dtype=pl.String))
    )


def comparator() -> pl.Expr:
    return pl.col("qualifier").replace_strict(SIGNS, default=None, return_dtype=pl.String)


def rule_words() -> pl.Expr:
    return pl.col("by_rule").list.join(" ").replace("", None)


def _tables(events: pl.DataFrame) -> dict[str, pl.DataFrame]:
    events = with_plain_names(events).with_columns(pl.col("qualifier").alias(name) for name in ("route", "type"))
    events = events.with_columns(
        *(pl.col("qualifier_display").alias(f"{name}_display") for name in ("route", "type", "answer")),
        pl.col("code").alias("class"),
        patient_id="subject_id",
        encounter_id=pl.format("{}-{}", "subject_id", pl.col("visit").rank("dense").over("subject_id")),
        comparator=comparator(),
        answer=pl.when(comparator().is_null()).then("qualifier"),
        value="numeric_value",
        dose="numeric_value",
        refills=pl.col("refills").round().cast(pl.Int64),
        end_time=pl.when(of_kind(Kind.CONDITION)).then("until").otherwise("end_time"),
        by_rule=rule_words(),
    )
    patients = people_of(events).with_columns(
        pl.col("race").replace(RACES),
        pl.col("ethnicity").replace(ETHNICITIES),
        sex=pl.col("code").replace(GENDERS),
        birth_date=pl.col("born").dt.date(),
        death_time="died",
    )
    clinical = {name: events.filter(of_kind(kind)) for kind, name in _FILES.items()}
    return {"patients": patients, "encounters": encounters_of(events), **clinical}

"""What a row says about the patient rather than about an event."""

import re
from collections.abc import Iterator

import polars as pl

from tokenizer.extract.distinct import map_distinct
from tokenizer.extract.events import (
    BIRTH_CODE,
    DEATH_CODE,
    IDENTIFIER_SCHEMA,
    NUMBER_SCHEMA,
    SEX_CODES,
    Kind,
    conform,
    of_kind,
)
from tokenizer.extract.skipped import BAD_TIME, Skipped
from tokenizer.readers.demographics import DEAD, ethnicity_code, known_sex, race_code, sex_code
from tokenizer.readers.statuses import DIED, YES
from tokenizer.readers.tables.mapping import Table, Text, columns_in, described
from tokenizer.readers.tables.rows import BLANKS_AND_NONE, Rows
from tokenizer.readers.tables.times import read_times
from tokenizer.readers.texts import plain
from tokenizer.timelines.grids import DAY, YEAR

_AGE = re.compile(
    r"[\[(>≥]?=? ?(\d{1,5}(?:\.\d+)?)(?: ?(?:-|to) ?(\d{1,3}))?[+)\]]? ?(?:([ymwd])(?:ear|r|o|onth|eek|k|ay)?s?)?"
)
_IN_A_YEAR = {"y": 1, "m": 12, "w": 52.18, "d": 365.25}


def identifying_texts(table: Table, ids: list[Text], rows: Rows) -> pl.DataFrame:
    texts = {
        "name": table.names,
        "identifier": [*ids, *table.identifiers],
        "contact": table.contacts,
        "address": table.addresses,
    }
    found = (
        pl.DataFrame({"subject_id": rows.subjects, "kind": rows.fixed(kind), "text": rows.text(text)}).unique()
        for kind in texts
        for text in texts[kind]
    )
    return pl.concat(found).drop_nulls().cast(IDENTIFIER_SCHEMA)


def record_numbers(texts: list[Text], patient: Text, rows: Rows) -> pl.DataFrame:
    """Those that tell who a person is, beside the id that the mapping takes."""
    found = (
        rows.origin().with_columns(rows.subjects, issuer=pl.lit(plain(described(text))), number=rows.text(text))
        for text in texts
        if columns_in(text).keys() != columns_in(patient).keys()
    )
    distinct = (numbers.drop_nulls().unique(["subject_id", "number"], keep="first") for numbers in found)
    return pl.concat([NUMBER_SCHEMA.to_frame(), *(conform(numbers, NUMBER_SCHEMA) for numbers in distinct)])


def fact_rows(table: Table, rows: Rows, skipped: Skipped) -> Iterator[pl.DataFrame]:
    """An age is a birth whose `age` is still to be taken from its time."""
    people = rows.origin().with_columns(subject_id=rows.subjects)
    if table.sex:
        written = rows.meaning(table.sex, known_sex, pl.String).fill_null(rows.text(table.sex))
        yield _sexes(people, written, rows, skipped)
    if table.race or table.ethnicity:
        # Many a hospital keeps both in one column, under either name.
        race = rows.meaning(table.race or table.ethnicity, race_code, pl.String)
        ethnicity = pl.coalesce(rows.meaning(text, ethnicity_code, pl.String) for text in (table.ethnicity, table.race))
        facts = people.with_columns(kind=pl.lit(Kind.SEX), race=race, ethnicity=ethnicity)
        yield facts.unique(["subject_id", "race", "ethnicity"])
    for time, kind, code in ((table.birth, Kind.BIRTH, BIRTH_CODE), (table.death, Kind.DEATH, DEATH_CODE)):
        if time:
            facts = people.hstack(read_times(time, rows)).with_columns(kind=pl.lit(kind), code=pl.lit(code))
            if facts["is_bad"].any():
                skipped.warn(f"In {rows.whole.name}, some dates of {kind.value} cannot be read, and are left out.")
            facts = skipped.leave_out(facts, pl.col("is_bad"), BAD_TIME).drop_nulls("time")
            facts = facts.with_columns(time=end_of_day() if kind is Kind.DEATH else "time")
            yield facts.unique(["subject_id", "time", "offset"], keep="first")
    if table.deceased and (is_dead := rows.meaning(table.deceased, _says_dead, pl.Boolean).fill_null(False)).any():
        # Beside a date of death, even a placeholder, the flag adds nothing.
        dead = rows.where(is_dead & read_times(table.death, rows)["time"].is_null())
        facts = dead.origin().with_columns(dead.subjects, *read_times(table.end, dead))
        yield facts.with_columns(kind=pl.lit(Kind.DEATH), code=pl.lit(DEAD), time=end_of_day())
    if table.age:
        written = rows.text(table.age).replace(BLANKS_AND_NONE, None)
        ages = people.hstack(read_times(table.age_at or table.time, rows)).with_columns(
            kind=pl.lit(Kind.BIRTH), code=pl.lit(BIRTH_CODE), age=map_distinct(written, _years, pl.Float64)
        )
        skipped.note_rows(
            "unreadable age (the row is kept)", ages.filter(written.is_not_null(), pl.col("age").is_null())
        )
        yield ages.drop_nulls("age").sort("time", "age", "offset", nulls_last=True).unique("subject_id", keep="first")


def _says_dead(flag: str) -> bool | None:
    return flag.lower().removesuffix(".0") in YES or bool(re.match(DIED, flag)) or None


def _sexes(people: pl.DataFrame, written: pl.Series, rows: Rows, skipped: Skipped) -> pl.DataFrame:
    sexes = people.with_columns(kind=pl.lit(Kind.SEX), code=map_distinct(written, sex_code, pl.String))
    odd = sexes.filter(pl.col("code") == SEX_CODES["unknown"], ~written.str.to_lowercase().str.starts_with("u"))
    skipped.note_rows("sex that is not understood (read as unknown)", odd)
    if 2 * odd.height > sexes.height:
        skipped.warn(
            f"In {rows.whole.name}, many a sex is not understood; translate the codes with a map in the mapping."
        )
    return sexes.drop_nulls("code").unique(["subject_id", "code"], keep="first")


def _years(age: str) -> float | None:
    """A range such as "[70-80)" stands for its middle."""
    if not (found := _AGE.fullmatch(age.lower().replace(",", "."))):
        return None
    years = (float(found[1]) + float(found[2] or found[1])) / 2 / _IN_A_YEAR[found[3] or "y"]
    return years if years < 400 else None  # some sources hide ages above 89 behind 300


def end_of_day() -> pl.Expr:
    """Databases write a bare date as midnight."""
    is_midnight = pl.col("last") == pl.col("last").dt.truncate("1d")
    return pl.col("last") + pl.duration(seconds=is_midnight * (DAY - 1))


def with_births_from_ages(rows: pl.DataFrame) -> pl.DataFrame:
    """An age without a date is that at the first event. A stated birth date comes before any age."""
    age, time = pl.col("age"), pl.col("time")
    if not rows["age"].count():
        return rows
    first = pl.when(~of_kind(Kind.BIRTH)).then(time).min().over("subject_id")
    born = (time.fill_null(first) - pl.duration(seconds=(age * YEAR).cast(pl.Int64))).dt.truncate("1d")
    is_stated = (of_kind(Kind.BIRTH) & age.is_null()).any().over("subject_id")
    return rows.with_columns(time=pl.when(age.is_null()).then(time).otherwise(born)).filter(age.is_null() | ~is_stated)

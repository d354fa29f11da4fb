"""Whose a row is, and what it says about the patient rather than about an event."""

from collections.abc import Iterator

import polars as pl

from tokenizer.errors import InputError
from tokenizer.events import BIRTH_CODE, DEATH_CODE, IDENTIFIER_SCHEMA, Kind, of_kind
from tokenizer.grids import DAY, YEAR
from tokenizer.readers.meds_codes import sex_code
from tokenizer.readers.tables.mapping import Table, Text
from tokenizer.readers.tables.texts import Rows, as_key
from tokenizer.readers.tables.times import read_times
from tokenizer.readers.tidy import map_distinct
from tokenizer.skipped import BAD_TIME, Skipped

_NOBODY = ["NA", "N/A", "n/a", "None", "-", ".", "?"]


def read_subjects(patient: Text, rows: Rows) -> pl.Series:
    """A spreadsheet drops an id's leading zeros, and one person under two ids would be protected less."""
    written = as_key(rows.text(patient)).replace(_NOBODY, None)
    if (rounded := written.str.contains(r"^-?\d[.,]\d+[eE]\+\d+$")).any():
        raise InputError(f"{rows.place_of(rounded)}, has a patient id that was rounded; export the ids as text.")
    keep = rows.sheet.spelling.keep_leading_zeros
    subjects = written if keep else written.str.replace(r"^0+(\d+)$", "$1")
    if keep is None and subjects.n_unique() < written.n_unique():
        raise InputError(
            f"{rows.sheet.file.name} has patient ids that differ only in leading zeros; set keep_leading_zeros = true "
            "if they are different people, or false, in a file for --mapping."
        )
    return subjects.alias("subject_id")


def identifying_texts(table: Table, rows: Rows) -> pl.DataFrame:
    texts = {
        "name": table.names,
        "identifier": [table.patient, *table.identifiers],
        "contact": table.contacts,
        "address": table.addresses,
    }
    found = (
        pl.DataFrame({"subject_id": rows.subjects, "kind": rows.fixed(kind), "text": rows.text(text)}).unique()
        for kind in texts
        for text in texts[kind]
    )
    return pl.concat(found).drop_nulls().cast(IDENTIFIER_SCHEMA)


def fact_rows(table: Table, rows: Rows, skipped: Skipped) -> Iterator[pl.DataFrame]:
    """An age is a birth whose `age` is still to be taken from its time."""
    people = rows.origin().with_columns(subject_id=rows.subjects)
    sexes = people.with_columns(kind=pl.lit(Kind.SEX), code=map_distinct(rows.text(table.sex), sex_code, pl.String))
    yield sexes.drop_nulls("code").unique(["subject_id", "code"])
    for time, kind, code in ((table.birth, Kind.BIRTH, BIRTH_CODE), (table.death, Kind.DEATH, DEATH_CODE)):
        if time:
            facts = people.hstack(read_times(time, rows)).with_columns(kind=pl.lit(kind), code=pl.lit(code))
            facts = skipped.keep_where(facts, ~pl.col("is_bad"), BAD_TIME).drop_nulls("time")
            yield facts.with_columns(time=end_of_day() if kind is Kind.DEATH else "time").unique(["subject_id", "time"])
    if table.age:
        # A range such as "[70-80)" stands for its middle.
        bounds = rows.text(table.age).str.replace_all(",", ".").str.extract_all(r"[0-9]{1,3}(?:\.[0-9]+)?")
        ages = people.hstack(read_times(table.age_at or table.time, rows)).with_columns(
            kind=pl.lit(Kind.BIRTH), code=pl.lit(BIRTH_CODE), age=bounds.cast(pl.List(pl.Float64)).list.mean()
        )
        yield ages.drop_nulls("age").sort("time", "age", nulls_last=True).unique("subject_id", keep="first")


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

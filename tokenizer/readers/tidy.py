"""The rules that every reader's rows go through. Each looks at one patient at a time."""

from collections import Counter
from collections.abc import Callable

import polars as pl

from tokenizer.events import (
    CLINICAL_KINDS,
    CONDITION_CATEGORIES,
    OBSERVATION_CATEGORIES,
    SEX_CODES,
    VALUED_KINDS,
    Kind,
    conform,
    in_order,
    of_kind,
)
from tokenizer.readers.encounters import pair_encounters
from tokenizer.systems import respell
from tokenizer.units import respell_unit

MAX_TEXT_LENGTH = 500
_TEXT_COLUMNS = ("code", "display", "unit", "qualifier", "qualifier_display")


def tidy(rows: pl.DataFrame, skipped: Counter[str]) -> pl.DataFrame:
    """Turn raw rows into a sorted event table in which nothing precedes birth or follows death."""
    rows = _clean_fields(conform(rows), skipped)
    patients = rows.select(pl.col("subject_id").unique())
    rows = keep_where(rows, pl.col("code").is_not_null(), "no code", skipped)
    rows = keep_where(rows, pl.col("time").is_not_null() | of_kind(Kind.SEX, Kind.DEATH), "no time", skipped)
    rows = _within_life(_one_of_each_fact(rows, skipped), skipped)
    clinical = in_order(rows.filter(of_kind(*CLINICAL_KINDS)))
    clinical = keep_where(clinical, pl.struct(pl.all()).is_first_distinct(), "exact repeat of another event", skipped)
    without_sex = patients.join(rows.filter(of_kind(Kind.SEX)), on="subject_id", how="anti")
    unknown = conform(without_sex.with_columns(kind=pl.lit(Kind.SEX.value), code=pl.lit(SEX_CODES["unknown"])))
    facts = rows.filter(of_kind(Kind.SEX, Kind.BIRTH, Kind.DEATH))
    return in_order(pl.concat([facts, unknown, clinical, pair_encounters(rows, skipped)]))


def keep_where(rows: pl.DataFrame, condition: pl.Expr, reason: str, skipped: Counter[str]) -> pl.DataFrame:
    kept = rows.filter(condition)
    if kept.height < rows.height:
        skipped[reason] += rows.height - kept.height
    return kept


def one_line(text: pl.Expr) -> pl.Expr:
    """FHIR allows no control characters in a string, and no runs of spaces in a code."""
    return text.str.replace_all(r"[\s\p{Cc}]+", " ").str.strip_chars().replace("", None)


def map_distinct(texts: pl.Series, convert: Callable[[str], object], dtype: type[pl.DataType]) -> pl.Series:
    distinct = texts.drop_nulls().unique()
    converted = pl.Series([convert(text) for text in distinct], dtype=dtype)
    return texts.replace_strict(distinct, converted, default=None, return_dtype=dtype)


def _clean_fields(rows: pl.DataFrame, skipped: Counter[str]) -> pl.DataFrame:
    texts = pl.col(_TEXT_COLUMNS)
    if too_long := rows.select(pl.sum_horizontal(texts.str.len_chars() > MAX_TEXT_LENGTH).sum()).item():
        skipped[f"text of over {MAX_TEXT_LENGTH} characters"] += too_long
    rows = rows.with_columns(one_line(pl.when(texts.str.len_chars() <= MAX_TEXT_LENGTH).then(texts)))
    number, category = pl.col("numeric_value"), pl.col("category")
    usable = of_kind(*VALUED_KINDS) & number.is_finite()
    if unusable := rows.filter(~usable, number.is_not_null()).height:
        skipped["number that is not a finite result or dose (the event is kept)"] += unusable
    known_category = (of_kind(Kind.OBSERVATION) & category.is_in(OBSERVATION_CATEGORIES)) | (
        of_kind(Kind.CONDITION) & category.is_in(CONDITION_CATEGORIES)
    )
    qualified = of_kind(Kind.ENCOUNTER_START, *VALUED_KINDS) & pl.col("qualifier").is_not_null()
    return rows.with_columns(
        time=pl.when(~of_kind(Kind.SEX)).then(pl.col("time").dt.truncate("1s")),
        code=map_distinct(rows["code"], respell, pl.String),
        display=pl.when(of_kind(*CLINICAL_KINDS)).then("display"),
        category=pl.when(known_category).then(category),
        numeric_value=pl.when(usable).then(number),
        unit=pl.when(usable).then(map_distinct(rows["unit"], respell_unit, pl.String)),
        qualifier=pl.when(qualified).then(map_distinct(rows["qualifier"], respell, pl.String)),
        qualifier_display=pl.when(qualified).then("qualifier_display"),
    )


def _one_of_each_fact(rows: pl.DataFrame, skipped: Counter[str]) -> pl.DataFrame:
    """One sex, the earliest birth and the latest death. A death without any date follows the last event."""
    time = pl.col("time")
    rows = rows.with_columns(last=time.max().over("subject_id"))
    is_fact = of_kind(Kind.SEX, Kind.BIRTH, Kind.DEATH)
    best_first = pl.when(of_kind(Kind.DEATH)).then(-time.dt.epoch()).otherwise(time.dt.epoch())
    facts = rows.filter(is_fact).sort(best_first, "code", nulls_last=True)
    first = pl.struct("subject_id", "kind").is_first_distinct()
    facts = keep_where(facts, first, "second sex, birth or death of one patient", skipped)
    facts = facts.with_columns(time=pl.when(of_kind(Kind.DEATH)).then(time.fill_null(pl.col("last"))).otherwise(time))
    facts = keep_where(facts, time.is_not_null() | of_kind(Kind.SEX), "no time", skipped)
    return pl.concat([facts, rows.filter(~is_fact)]).drop("last")


def _within_life(rows: pl.DataFrame, skipped: Counter[str]) -> pl.DataFrame:
    time = pl.col("time")
    born, died = (pl.when(of_kind(kind)).then(time).min().over("subject_id") for kind in (Kind.BIRTH, Kind.DEATH))
    rows = keep_where(rows, (time >= born).fill_null(True), "dated before birth", skipped)
    # A late end stays for now: `pair_encounters` moves it to the death if its encounter began in time.
    in_time = (time <= died).fill_null(True) | of_kind(Kind.ENCOUNTER_END)
    return keep_where(rows, in_time, "dated after death", skipped)

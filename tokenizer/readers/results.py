"""Results written as text. Free text can hold a name or a note, so only numbers and a few words are read."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from tokenizer.extract.distinct import map_distinct_rows
from tokenizer.extract.events import COMPARATORS, Kind, of_kind
from tokenizer.terminology.systems import TEXT
from tokenizer.terminology.units import is_ucum, respell_unit

_WORDS = {
    *("positive", "negative", "normal", "abnormal", "high", "low", "yes", "no", "none", "trace", "small", "moderate"),
    *("large", "rare", "few", "many", "present", "absent", "detected", "not detected", "reactive", "nonreactive"),
    *("non-reactive", "indeterminate", "equivocal", "no growth", "susceptible", "intermediate", "resistant", "mild"),
    *("severe", "never", "former", "current", "clear", "cloudy", "1+", "2+", "3+", "4+"),
    *("inconclusive", "borderline", "immune", "not immune", "occasional", "hazy", "turbid", "yellow", "amber"),
    *("straw", "very low", "very high", "female", "male", "alive", "dead"),
}
_SHORT_FORMS = {
    **{"pos": "positive", "neg": "negative", "true": "yes", "false": "no", "nil": "none", "none seen": "none"},
    **{"non reactive": "non-reactive", "undetected": "not detected", "none detected": "not detected"},
    **{"tr": "trace", "sm": "small", "mod": "moderate", "lg": "large", "occ": "occasional"},
    **{"++": "2+", "+++": "3+", "++++": "4+", "deceased": "dead"},
}
_SIGNS = {"≤": "<=", "=<": "<=", "≥": ">=", "=>": ">=", "less than": "<", "greater than": ">", "more than": ">"}
_SIGNS |= {"&lt;": "<", "&gt;": ">", **{sign: sign for sign in ("<=", ">=", "<", ">")}}
COMPARATOR = f"(?i:{'|'.join(_SIGNS)})"
_FLAG = r"\s*\(?(?:HH?|LL|\*)\)?| \(?L\)?"
_DIGITS = r"[-+\u2212\uff0d]?[\d.,\uff0e]+(?:['\u2019\s]\d{3}[\d.,]*){0,3}(?:[eE][-+]?\d+)?-?"
_RESULT = re.compile(rf"(?:(?P<comparator>{COMPARATOR})|=)?\s*(?P<digits>{_DIGITS})\s*(?P<unit>\S+)??(?:{_FLAG})?")
_LONGEST = 60
# Longer runs of digits, with no unit, are identifiers, phone numbers or dates. 1,234 could be either of two numbers.
_BARE = re.compile(r"[-+]?(?:\d{1,5}(?:\.\d+|,\d\d?|,\d{4,})?|\.\d+|0,\d{3})")
_WITH_UNIT = re.compile(rf"{_BARE.pattern}|\d{{6,7}}")
PRESSURE_UNIT = "mm[Hg]"
_BOTH = r"(?i)^\s*(\d{2,3}) ?/ ?(\d{2,3})(?: ?mm ?Hg)?\s*$"
_PLAIN = re.compile(r"(?i)LOINC/(85354-9|55284-4|18684-1)|SNOMED/75367002|(.*[/|])?(blood.?pressure|bp)")
_NAMED = re.compile(r"(?i)blood.?pressure|(?<![a-z])(ni?|a)?bp(?![a-z])")
_HALVES = {"Systolic": "LOINC/8480-6", "Diastolic": "LOINC/8462-4"}


class Result(NamedTuple):
    number: float | None = None
    unit: str | None = None
    answer: str | None = None  # beside a number, its comparator


class Quantity(NamedTuple):
    digits: str | None = None  # as they are written, since a table's column settles what a comma means
    unit: str | None = None  # a lone L may also be the flag for "low"
    comparator: str | None = None


def quantity_in(text: str) -> Quantity:
    if len(text) > _LONGEST or not (found := _RESULT.fullmatch(text)):
        return Quantity()
    unit = found["unit"] or ("L" if text.endswith(" L") else None)
    if unit and (re.fullmatch(r"[\d./]+|pm", unit) or not is_ucum(respell_unit(unit))):
        return Quantity()
    return Quantity(found["digits"], unit, comparator_in(found["comparator"] or ""))


def result_in(text: str, stated: Mapping[str, str]) -> Result:
    """Of texts such as "4,1", "<0.01 ng/mL", "7.2 (H)" or "Negative". `stated` are a mapping's `answers`."""
    text = stated.get(text.strip().lower(), text).strip()
    digits, unit, comparator = quantity_in(text)
    unit = None if unit == "L" else unit
    if digits and (_WITH_UNIT if unit else _BARE).fullmatch(digits):
        return Result(float(digits.replace(",", ".")), unit, comparator)
    return Result(answer=answer_in(text) or (f"{TEXT}/{text}" if text in stated.values() else None))


def results_in(texts: pl.Series, stated: Mapping[str, str]) -> pl.DataFrame:
    """A column for each field of a `Result`."""
    schema = {"number": pl.Float64, "unit": pl.String, "answer": pl.String}
    return map_distinct_rows(texts.to_frame("text"), lambda text: result_in(text, stated), schema)


def comparator_in(text: str) -> str | None:
    """One of `COMPARATORS`, if the text starts with it."""
    return COMPARATORS[_SIGNS[found[0]]] if (found := re.match("|".join(_SIGNS), text.strip().lower())) else None


def answer_in(text: str) -> str | None:
    word = re.sub(r" ?(\([ahl]\)|[.*!]+)$", "", text[:_LONGEST].strip().lower())
    word = _SHORT_FORMS.get(word, word)
    return f"{TEXT}/{word}" if word in _WORDS else None


def pressures_in(code: str, display: str | None, text: str) -> list[tuple[str, str, float]]:
    """Each one's code, name and number. None for another result with a slash, such as a visual acuity."""
    if not (both := re.match(_BOTH, text)):
        return []
    halves = zip(_HALVES, map(float, both.groups()), strict=True)
    name = display or code.removeprefix(f"{TEXT}/")
    if _PLAIN.fullmatch(code) or _PLAIN.fullmatch(name):
        return [(_HALVES[half], f"{half} blood pressure", number) for half, number in halves]
    if _NAMED.search(name):  # standing, or arterial, stays apart from the plain one
        return [(f"{TEXT}/{half} {name}", f"{half} {name}", number) for half, number in halves]
    return []


def with_pressures(rows: pl.DataFrame) -> pl.DataFrame:
    keys = ["code", "display", "text_value"]
    unread = rows.filter(of_kind(Kind.OBSERVATION), pl.col("numeric_value").is_null()).select(keys).drop_nulls("code")
    written = unread.filter(pl.col("text_value").str.contains(_BOTH)).unique()
    if not (found := [(*key, *half) for key in written.iter_rows() for half in pressures_in(*key)]):
        return rows
    schema = {**written.schema, "half": pl.String(), "name": pl.String(), "number": pl.Float64()}
    halves = pl.DataFrame(found, schema, orient="row")
    split = rows.join(halves, keys, nulls_equal=True).with_columns(
        text_value=pl.lit(None, pl.String),
        concept_id=pl.lit(None, pl.Int64),
        code="half",
        display="name",
        numeric_value="number",
        unit=pl.lit(PRESSURE_UNIT),
    )
    return pl.concat([rows.join(halves, keys, "anti", nulls_equal=True), split.select(rows.columns)])

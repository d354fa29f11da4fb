"""Undoes what programs do to ids, codes and names on their way into a file."""

import re
from decimal import Decimal
from functools import lru_cache

import polars as pl

from tokenizer.extract.distinct import map_distinct

_FLOAT = re.compile(r"-?(?:\d{1,30}[.,](?:00?|0{4,30})|[1-9](?:[.,]\d{1,30})?[eE]\+\d\d|[1-9][.,]\d{1,30}E\d\d?)")
_MARKS = (",", r"\.", r"\s", "['\u2019]")
# A whole number with its thousands marked.
GROUPED = "|".join(rf"^[1-9]\d{{0,2}}(?:{mark}\d{{3}})+$" for mark in _MARKS)
_EXACT_BELOW, _EXACT_DIGITS = 2**53, 15
_DIGITS_WHEN_ROUND, _DIGITS_WHEN_ROUNDED = 3, 6


def whole_number(written: str) -> str | None:
    """417.0 becomes 417, and 1e+05 becomes 100000. None if digits may have been lost. Any other text stays as it is."""
    if not _FLOAT.fullmatch(written):
        return written
    if "e" not in written.lower() and len(whole := re.split("[.,]", written)[0]) <= _EXACT_DIGITS:
        return whole
    number = Decimal(written.replace(",", "."))
    digits, length = len(number.as_tuple().digits), number.adjusted() + 1
    # R drops only zeros, and C's %g rounds to six digits. A spreadsheet's capital E hides whatever did not fit the
    # column. Java writes no plus, and every digit that it needs.
    is_short = digits <= _DIGITS_WHEN_ROUND or (len(written) < length and digits < _DIGITS_WHEN_ROUNDED)
    is_from_r = "e" in written and "0e" not in written and is_short
    is_exact = (digits >= length or digits == 1 or is_from_r or "+" not in written) and abs(number) < _EXACT_BELOW
    return str(int(number)) if is_exact and number == int(number) else None


def whole_numbers(texts: pl.Series) -> pl.Series:
    floats = texts.filter(texts.str.contains(f"^(?:{_FLOAT.pattern})$")).unique()
    return texts if floats.is_empty() else texts.replace(floats, map_distinct(floats, whole_number, pl.String))


def as_keys(texts: pl.Series) -> pl.Series:
    """Ids as whole numbers, and without the marks of thousands. None where the marks may be those of decimals."""
    in_zeros = texts.str.contains(r"^\d+[.,]000$")
    if texts.str.contains(r"^\d{4,}[.,]000$").any() or (in_zeros.all() and texts.drop_nulls().n_unique() > 1):
        texts = texts.set(in_zeros.fill_null(False), None)
    grouped = texts.filter(texts.str.contains(GROUPED)).unique()
    return whole_numbers(texts.replace(grouped, grouped.str.replace_all(r"\D", "")) if len(grouped) else texts)


@lru_cache(maxsize=1 << 14)
def plain(name: str) -> str:
    """`Patient ID`, `patient_id` and `PatientId` are one name."""
    return "".join(char for char in name.casefold() if char.isalnum() or char == "%")


def one_line(texts: pl.Series) -> pl.Series:
    """FHIR allows no control characters in a string, and no runs of spaces in a code. Accents get one spelling."""
    distinct = texts.drop_nulls().unique()
    changed = distinct.str.normalize("NFC").str.replace_all(r"[\s\p{Cc}]+", " ").str.strip_chars().replace("", None)
    return texts if changed.equals(distinct) else texts.replace(distinct, changed)

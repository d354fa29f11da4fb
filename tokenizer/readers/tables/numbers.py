"""Numbers as people write them."""

import polars as pl

from tokenizer.errors import InputError
from tokenizer.readers.tables.texts import Rows

_CLEAR_MAJORITY = 10


def _read_as(texts: pl.Series, decimal: str) -> pl.Series:
    groups = rf"[{',' if decimal == '.' else '.'}'\u2019\s]"
    fits = texts.str.contains(rf"^[-+]?(?:[1-9]\d{{0,2}}(?:{groups}\d{{3}})+|\d*)(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?$")
    number = texts.str.replace_all(groups, "").str.replace(",", ".").cast(pl.Float64, strict=False)
    return pl.select(pl.when(fits).then(number)).to_series()


def read_numbers(texts: pl.Series, rows: Rows) -> pl.Series:
    """Null for what is not a number. Whether 1,234 has a decimal comma is told by the rest of its column."""
    texts = texts.str.normalize("NFKC").str.replace("\u2212", "-").str.replace(r"^([\d.,]+)-$", "-$1")
    if decimal := rows.sheet.spelling.decimal:
        return _read_as(texts, decimal)
    point, comma = _read_as(texts, "."), _read_as(texts, ",")
    if (ambiguous := (point != comma).fill_null(False)).any():
        points, commas = (
            (one.is_not_null() & other.is_null()).sum() for one, other in ((point, comma), (comma, point))
        )
        if commas > _CLEAR_MAJORITY * points:
            return comma.fill_null(point)
        elsewhere = any(
            column.str.contains(r"^-?\d+,\d\d?$").any() for column in rows.all_cells.select(pl.col(pl.String))
        )
        is_usual = (
            not commas
            and not elsewhere
            and rows.delimiter != ";"
            and not texts.filter(ambiguous).str.contains(",").any()
        )
        if points <= _CLEAR_MAJORITY * commas and not is_usual:
            remedy = rows.sheet.remedy("write numbers like 1234.5", 'decimal = "." or ","')
            doubt = "a number that could have a decimal mark or a thousands separator"
            raise InputError(f"{rows.place_of(ambiguous)}, has {doubt}; {remedy}.")
    return point.fill_null(comma)

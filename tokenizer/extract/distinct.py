"""Works on each distinct value once: a table has millions of rows, and few different codes and texts."""

from collections.abc import Callable, Mapping
from typing import Any

import polars as pl


def map_distinct(texts: pl.Series, convert: Callable[[str], object], dtype: type[pl.DataType]) -> pl.Series:
    if not texts.count():
        return pl.Series(texts.name, [None], dtype).new_from_index(0, len(texts))
    distinct = texts.drop_nulls().unique()
    converted = pl.Series([convert(text) for text in distinct], dtype=dtype)
    return texts.replace_strict(distinct, converted, default=None, return_dtype=dtype)


def map_distinct_rows(keys: pl.DataFrame, convert: Callable[..., object], schema: Mapping[str, Any]) -> pl.DataFrame:
    """What `convert` makes of each row's cells: a value for each name in `schema`. Nulls where the first is null."""
    distinct = keys.drop_nulls(keys.columns[0]).unique()
    found = [convert(*row) if len(schema) > 1 else [convert(*row)] for row in distinct.iter_rows()]
    converted = distinct.hstack(pl.DataFrame(found, schema, orient="row"))
    return keys.join(converted, keys.columns, "left", nulls_equal=True, maintain_order="left").select(list(schema))


def matches(texts: pl.Series, pattern: str) -> pl.Series:
    distinct = texts.unique()
    return texts.is_in(distinct.filter(distinct.str.contains(pattern)).implode()).fill_null(False)

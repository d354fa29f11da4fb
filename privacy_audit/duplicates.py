"""Finds charts that are identical under two ids. One person under two ids has a weaker guarantee."""

import polars as pl

from tokenizer.events import Kind, of_kind

_FEWEST_EVENTS = 3  # shorter charts are alike by chance


def count_duplicates(events: pl.DataFrame) -> int:
    """How many charts repeat another, to the second."""
    rows = events.select(
        "subject_id", row=pl.struct(pl.exclude("subject_id")).hash(), timed=~of_kind(Kind.SEX, Kind.BIRTH)
    )
    charts = rows.group_by("subject_id").agg(pl.col("row").sum(), pl.col("timed").sum())
    charts = charts.filter(pl.col("timed") >= _FEWEST_EVENTS)
    return charts.height - charts["row"].n_unique()

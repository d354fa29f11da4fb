"""Which rows of a table count, and as how many."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from tokenizer.extract.skipped import Skipped
from tokenizer.readers.tables.mapping import Table, columns_in, described, references
from tokenizer.readers.tables.rows import SUBJECT, Rows
from tokenizer.readers.tables.times import read_times
from tokenizer.readers.texts import plain


def latest_versions(table: Table, exports: list[Rows], skipped: Skipped) -> Iterator[Rows]:
    """Of a patient's rows with one `row_id`, those that were `updated` last. Another patient's never compete."""
    if table.row_id is None:
        yield from exports
        return
    versions = pl.concat(_versions(table, rows) for rows in exports)
    same_row, has_id, updated = (SUBJECT, "id"), pl.col("id").is_not_null(), pl.col("updated")
    is_old = has_id & (updated.fill_null(float("-inf")) < updated.max().over(same_row)).fill_null(False)
    versions = versions.with_columns(is_old=is_old)
    skipped.note_rows("earlier version of a row", versions.filter("is_old"))
    rivals = versions.filter(has_id, ~pl.col("is_old"), pl.struct(same_row).is_duplicated())
    for source in rivals.filter(pl.col("content").n_unique().over(same_row) > 1)["source"].unique().sort():
        skipped.warn(
            f"In {source.rpartition(',')[0]}, different rows of one patient share their {described(table.row_id)}, and "
            "all are read. If some correct others, keep the latest, or name its time as `updated` in the mapping."
        )
    start = 0
    for rows in exports:
        yield rows.where(~versions["is_old"].slice(start, rows.cells.height))
        start += rows.cells.height


def _versions(table: Table, rows: Rows) -> pl.DataFrame:
    written = rows.text(table.updated)
    times = read_times(table.updated, rows.where(is_time := ~written.str.contains(r"^\d+$").fill_null(True)))
    seconds = times.select(pl.col("time").dt.epoch("s") - pl.col("offset").fill_null(0)).to_series()
    updated = written.cast(pl.Float64, strict=False).scatter(is_time.arg_true(), seconds)
    content = pl.DataFrame(sorted(rows.columns(), key=lambda column: column.name)).hash_rows()
    return rows.origin().with_columns(rows.subjects, id=rows.text(table.row_id), updated=updated, content=content)


def split_cells(table: Table, rows: Rows) -> Rows:
    """A row for each piece of the first column in `split`. Further columns are dealt out alongside, if they match."""
    lists = {plain(name): rows.text(name).str.split(separator) for name, separator in table.split.items()}
    if not lists:
        return rows
    pieces = next(iter(lists.values())).list.len().fill_null(1)
    cells = rows.cells.with_columns(pl.int_ranges(pieces).alias("#piece"), (pieces > 1).alias("#several"), **lists)
    cells = cells.with_columns(pl.when(pl.col(name).list.len() == pieces).then(name) for name in lists)
    cells = cells.explode("#piece").with_columns(
        pl.col(lists).list.get("#piece", null_on_oob=True).str.strip_chars().replace("", None)
    )
    # One name for the whole cell is not the name of each code in it.
    looked_up = columns_in(*(key for reference in references(table.display) for key in reference.keys))
    names = set(columns_in(table.display)) - {*lists, *looked_up, *columns_in(table.code)}
    cells = cells.with_columns(pl.when(~pl.col("#several")).then(name) for name in names if name in cells)
    is_filled = pl.col(next(iter(lists))).is_not_null() | ~pl.col("#several")
    return replace(rows, cells=cells.filter(is_filled).drop("#piece", "#several"))


def counted_once(events: pl.DataFrame, skipped: Skipped) -> pl.DataFrame:
    """Of the events marked `once`, the first of each code for a patient, or for an encounter where they name one."""
    if not events["once"].any():
        return events
    # By all that an event keeps, since the order of ties would depend on other patients' rows.
    order = ("time", "numeric_value", "qualifier", "display", "unit", "qualifier_display", "category")
    events = events.sort(order, nulls_last=True)
    is_first = pl.struct(SUBJECT, "encounter", "kind", "code", "once").is_first_distinct()
    return skipped.leave_out(events, pl.col("once") & ~is_first, "repeat of a flag that counts once")

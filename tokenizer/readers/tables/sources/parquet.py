"""A Parquet file, as a table or as a shard of MEDS."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import polars as pl

from tokenizer.errors import InputError
from tokenizer.extract import parts
from tokenizer.extract.skipped import Skipped
from tokenizer.readers.files import File, refuse_unless_room
from tokenizer.readers.tables.mapping import Dialect
from tokenizer.readers.tables.sources.sheet import CHARACTERS_PER_CHUNK, PLACE, Header, Sheet

PARQUET_ENDINGS = (".parquet", ".pq")
_LONG_TEXT = 1000  # bytes


class ParquetSheet(Sheet):
    def __init__(self, file: File) -> None:
        super().__init__(file.name, file.inside)
        self._file = file

    @cached_property
    def schema(self) -> pl.Schema:
        with self._scan() as table:
            return table.collect_schema()

    def headers(self, dialect: Dialect) -> list[Header]:
        return [Header(tuple(self.schema))]

    def size(self) -> int:
        with self._scan() as table:
            return int(table.select(pl.len()).collect().item())

    def slices(self, columns: dict[str, pl.Expr]) -> Iterator[pl.DataFrame]:
        """Those columns as they are stored, with PLACE. An empty file has one slice."""
        long_texts = 0  # a text is stored once however many rows have it, so a small file can unpack to any size
        for before in range(0, max(self.size(), 1), parts.PART_ROWS):
            with self._scan() as table:
                rows = table.slice(before, parts.PART_ROWS).select(**columns).collect()
            for texts in (column for column in rows if column.dtype in (pl.String, pl.Categorical, pl.Enum)):
                sizes = (texts.str.len_bytes() if texts.dtype == pl.String else texts.cat.len_bytes()).cast(pl.Int64)
                long_texts += int(sizes.filter(sizes > _LONG_TEXT).sum())
            refuse_unless_room(self._file, long_texts)
            yield rows.with_row_index(PLACE, before + 1)

    def chunks(self, header: Header, places: dict[str, int], skipped: Skipped) -> Iterator[pl.DataFrame]:
        for stored in self.slices({name: pl.nth(at) for name, at in places.items()}):
            with self._scan():
                chunk = stored.cast(dict.fromkeys(places, pl.String))
            pieces = 1 + int(chunk.estimated_size()) // CHARACTERS_PER_CHUNK
            yield from chunk.iter_slices(1 + chunk.height // pieces)

    @contextmanager
    def _scan(self) -> Iterator[pl.LazyFrame]:
        try:
            yield pl.scan_parquet(self._file.path, glob=False, hive_partitioning=False)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            raise InputError(
                f"{self.name} is cut short, or is not Parquet with one value a cell; copy or export it again."
            ) from None

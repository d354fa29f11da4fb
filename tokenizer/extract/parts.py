"""Tables that are too large for memory, as parts that each hold whole patients.

Work on one patient at a time gives the same result part by part as on the whole table. The mechanisms rely on it: a
patient in two parts would be bounded in each, and so count twice.
"""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from io import SEEK_END, BytesIO
from itertools import pairwise
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from tokenizer.extract.skipped import Skipped
from tokenizer.progress import Bar, no_bar

PART_ROWS = 500_000  # a part ends with the patient who reaches this
_BYTES_IN_MEMORY = 64 << 20
_FEW_ROWS = 100  # for these, Parquet takes twenty times as long and saves little
BYTES_A_ROW = 400  # longer rows count as several

Part = TypeVar("Part")
Changed = TypeVar("Changed")


class Spool:
    """Tables put aside. Once large, they go to a file in `scratch` that has no name, so not even a kill leaves it."""

    def __init__(self, scratch: Path | None) -> None:
        folder = None if scratch is None else str(scratch)
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY, dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, table: pl.DataFrame) -> Callable[[], pl.DataFrame]:
        """Returns the function that reads it back."""
        packed, is_small = BytesIO(), table.height <= _FEW_ROWS
        if is_small:
            table.serialize(packed)
        else:
            table.write_parquet(packed, compression="lz4", statistics=False, row_group_size=2 * PART_ROWS)
        start = self._file.seek(0, SEEK_END)
        return partial(self._read, start, self._file.write(packed.getbuffer()), is_small)

    def _read(self, start: int, size: int, is_small: bool) -> pl.DataFrame:
        self._file.seek(start)
        packed = self._file.read(size)
        return pl.DataFrame.deserialize(packed) if is_small else pl.read_parquet(packed)


@dataclass(frozen=True)
class Parts(Generic[Part]):
    """At least one, in the order of the patients' ids. Each is loaded when its turn comes, and may be empty.

    `scratch` is a folder that may hold private data; None stands for the system's temporary one.
    """

    loaders: Sequence[Callable[[], Part]]
    scratch: Path | None = None

    def __iter__(self) -> Iterator[Part]:
        return (load() for load in self.loaders)

    def map(self, change: Callable[[Part], Changed]) -> "Parts[Changed]":
        """`change` must look at one patient at a time. It runs again on every pass."""
        return Parts([partial(_changed, change, load) for load in self.loaders], self.scratch)


Tables = Parts[pl.DataFrame]


def _changed(change: Callable[[Part], Changed], load: Callable[[], Part]) -> Changed:
    return change(load())


def spooled(tables: Tables) -> Tables:
    """The same parts, worked out once for many passes."""
    return Parts(list(map(Spool(tables.scratch).put, tables)), tables.scratch)


def events_by_part(
    parts: Parts[Part], events_of: Callable[[Part, Skipped], pl.DataFrame], skipped: Skipped, bar: Bar
) -> Tables:
    """The last step of every reader. What `events_of` leaves out is added to `skipped`."""
    spool, loaders, left_out = Spool(parts.scratch), [], [Skipped(skipped.by) for _ in parts.loaders]
    with (bar if len(parts.loaders) > 2 else no_bar)("Making events (parts)", len(parts.loaders)) as advance:
        for load, skipped_in_part in zip(parts.loaders, left_out, strict=True):
            loaders.append(spool.put(events_of(load(), skipped_in_part)))
            advance(len(loaders), "")
    skipped.add_parts(left_out)
    return Parts(loaders, parts.scratch)


def part_bounds(rows_by_patient: ArrayLike) -> list[tuple[int, int]]:
    """Each part's first patient, and the one after its last."""
    rows = np.asarray(rows_by_patient, dtype=np.int64)
    starts = np.flatnonzero(np.diff((np.cumsum(rows) - rows) // PART_ROWS)) + 1
    return list(pairwise([0, *starts.tolist(), len(rows)]))


def in_parts(table: pl.DataFrame) -> Tables:
    """Of a table that is in memory already. Each patient's rows keep their order."""
    if not table["subject_id"].is_sorted():
        table = table.sort("subject_id", maintain_order=True)
    rows = table["subject_id"].rle().struct.field("len").to_numpy()
    offsets = np.append(0, np.cumsum(rows, dtype=np.int64)).tolist()
    slices = [partial(table.slice, offsets[first], offsets[last] - offsets[first]) for first, last in part_bounds(rows)]
    return Parts(slices)


def regrouped(batches: Iterable[pl.DataFrame], patients: pl.DataFrame, scratch: Path | None) -> Tables:
    """From batches in which a patient's rows may lie anywhere. `patients` has every `subject_id` with its `len`.

    Tables that are regrouped by the same `patients` have the same patients in each part.
    """
    patients = patients.sort("subject_id")
    first_ids = patients["subject_id"].gather([first for first, _ in part_bounds(patients["len"])[1:]])
    spool, pieces = Spool(scratch), [list[Callable[[], pl.DataFrame]]() for _ in range(len(first_ids) + 1)]
    empty = None
    for batch in gathered(batches):
        empty = batch.clear()
        # By the id alone, so no two rows of one patient can go different ways.
        numbered = batch.with_columns(part=first_ids.search_sorted(batch["subject_id"], side="right"))
        for (number,), piece in numbered.partition_by("part", as_dict=True, include_key=False).items():
            pieces[number].append(spool.put(piece))
    if empty is None:
        return Parts([], scratch)
    return Parts([partial(pl.concat, Parts(loaders or [empty.clone]), rechunk=True) for loaders in pieces], scratch)


def gathered(tables: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Small tables, joined up to the size of a part."""
    held, rows = [], 0.0
    for table in tables:
        held.append(table)
        if (rows := rows + max(table.height, table.estimated_size() / BYTES_A_ROW)) >= PART_ROWS:
            yield pl.concat(held)
            held, rows = [], 0
    if held:
        yield pl.concat(held)


def summed(tables: Iterable[pl.DataFrame], *amounts: str) -> pl.DataFrame:
    """The sums of `amounts` by all the other columns, in memory that grows with the result and not with the tables."""
    total: list[pl.DataFrame] = []
    for table in gathered(tables):
        total = [pl.concat([*total, table]).group_by(pl.exclude(amounts)).sum().select(table.columns)]
    return total[0]

"""Made-up cells and items that go through a release with the real ones, so that the gate can measure it.

No patient adds to them and their noise is their own, so they cost no budget and tell nothing of the extract.
"""

import math
from collections.abc import Callable, Iterable
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tokenizer.stored import Frozen

_BLANK_CELLS = _DECOYS = 400


class Control(Frozen):
    """`noise` has the sizes of draws on known counts; `lowest` is the least weight a set union let out."""

    name: str
    noise: tuple[float, ...]
    lowest: float | None = None


def with_blank_cells(
    release: Callable[..., NDArray[np.float64]], entries: Iterable[pl.DataFrame], *, cells: int, name: str
) -> tuple[NDArray[np.float64], Control]:
    """Calls the histogram `release` with more cells than anyone can fill."""
    inside = (part.filter(pl.col("cell") < cells) for part in entries)
    counts = release(inside, cells=cells + _BLANK_CELLS, name=name)
    return counts[:cells], Control(name=name, noise=tuple(np.abs(counts[cells:])))


def with_decoys(
    release: Callable[..., pl.DataFrame], items: Iterable[pl.DataFrame], *, threshold: float, name: str
) -> tuple[pl.DataFrame, Control]:
    """Calls the set union `release` with items that just enough made-up patients hold to reach the threshold.

    Half of them gain by the noise and show its size. The other half show where the release really cuts.
    """
    holders = math.ceil(threshold)
    parts = (part.with_columns(decoy=pl.lit(None, pl.Int64)) for part in items)
    first = next(parts)
    holder = pl.int_range(_DECOYS * holders)
    decoys = first.clear(_DECOYS * holders).with_columns(subject_id=holder, decoy=holder % _DECOYS)
    survivors = release(chain([first, decoys], parts), name=name)
    gains = survivors.filter(pl.col("decoy").is_not_null(), pl.col("weight") > holders)["weight"] - holders
    control = Control(name=name, noise=tuple(gains), lowest=min(survivors["weight"], default=None))
    return survivors.filter(pl.col("decoy").is_null()).drop("decoy"), control

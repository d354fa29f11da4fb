"""Draws each numeric token's distribution and rounding.

The first histogram has a cell for each power of ten. Each later one cuts at the quantiles that the ones before it
suggest, so its grid follows from released counts alone.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from tokenizer.discovery.budget import Budget
from tokenizer.discovery.curves import DECADES, ZERO, Curve
from tokenizer.discovery.denoise import clear_level
from tokenizer.grammar import Ints
from tokenizer.matching import with_tokens
from tokenizer.vocabulary import Floats, PublicCode, Scale, Token

Measured = dict[int, pl.DataFrame]  # by token
_STEPS = np.array([100, 50, 10, 5, 1, 0.5, 0.1, 0.05, 0.01, 0.001, 0.0001])


def with_scales(
    events: pl.DataFrame, tokens: list[Token], counts: Floats, public_codes: Sequence[PublicCode], budget: Budget
) -> list[Token]:
    rows = with_tokens(events, tokens).drop_nulls("numeric_value")
    # A rare token takes more of its patients' weight, or the common ones would drown it.
    rows = rows.with_columns(weight=counts[rows["token"].to_numpy()] ** -0.5)
    by_token = {index: part for (index,), part in rows.partition_by("token", as_dict=True).items()}
    measured = {index: by_token.get(index, rows.clear()) for index, token in enumerate(tokens) if token.numeric}
    limits = {
        (entry.kind, entry.code, entry.unit): (entry.low, entry.high)
        for entry in public_codes
        if entry.low is not None and entry.high is not None
    }
    curves = _draw_decades(measured, budget)
    steps = _draw_steps({index: measured[index] for index in curves}, budget)
    curves = _refine(curves, {index: _unrounded(measured[index], steps.get(index, 0)) for index in curves}, budget)
    scaled = list(tokens)
    for index in measured:
        token = tokens[index]
        scale = _scale(curves.get(index), steps.get(index), limits.get((token.kind, token.code, token.unit)))
        scaled[index] = token.model_copy(update={"scale": scale})
    return scaled


def _joint_histogram(
    name: str, measured: Measured, cells: dict[int, tuple[Ints, int]], budget: Budget
) -> dict[int, Floats]:
    """One release for all tokens, as standard scores. `cells` has each value's cell and the number of cells."""
    entries, starts = [pl.DataFrame(schema={"subject_id": pl.String, "weight": pl.Float64, "cell": pl.Int64})], [0]
    for index, (cell, size) in cells.items():
        own = measured[index].select("subject_id", "weight").with_columns(cell=pl.Series(cell + starts[-1]))
        entries.append(own.filter((cell >= 0) & (cell < size)))
        starts.append(starts[-1] + size)
    scores = budget.histogram(name, pl.concat(entries), starts[-1]) / budget.resolution(name)
    return dict(zip(cells, np.split(scores, starts[1:]), strict=False))


def _count_between(name: str, measured: Measured, edges: dict[int, Floats], budget: Budget) -> dict[int, Floats]:
    values = {index: measured[index]["numeric_value"].to_numpy() for index in edges}
    # Cells include their upper edge, where values such as 100% and a fraction of 1 pile up.
    cells = {index: (np.searchsorted(cuts, values[index]) - 1, len(cuts) - 1) for index, cuts in edges.items()}
    return _joint_histogram(name, measured, cells, budget)


def _draw_decades(measured: Measured, budget: Budget) -> dict[int, Curve]:
    clear = clear_level(len(measured) * len(DECADES))
    counts = _count_between("values 1", measured, dict.fromkeys(measured, DECADES), budget)
    return {index: curve for index, scores in counts.items() if (curve := Curve.from_decades(scores, clear))}


def _unrounded(rows: pl.DataFrame, step: float) -> pl.DataFrame:
    """Spreads each value over its step, since a curve cannot follow a comb. The place depends on the event alone."""
    return rows.with_columns(pl.col("numeric_value") + step * (pl.struct("subject_id", "time").hash() / 2.0**64 - 0.5))


def _refine(curves: dict[int, Curve], measured: Measured, budget: Budget) -> dict[int, Curve]:
    for name in ("values 2", "values 3", "values 4"):
        cuts = {index: np.array([-np.inf, *curve.at(curve.levels()[1:-1]), np.inf]) for index, curve in curves.items()}
        counts = _count_between(name, measured, cuts, budget)
        curves = {index: curves[index].refined(scores) for index, scores in counts.items()}
    return {index: curve.with_tamed_tails() for index, curve in curves.items()}


def _draw_steps(measured: Measured, budget: Budget) -> dict[int, float]:
    """For each token, the finest step that a good part of its values need."""
    cells = {}
    for index, rows in measured.items():
        multiples = rows["numeric_value"].to_numpy()[:, None] / _STEPS
        fits = np.abs(multiples - np.round(multiples)) < 1e-6
        cells[index] = (np.where(fits.any(axis=1), fits.argmax(axis=1), len(_STEPS)), len(_STEPS) + 1)
    steps = {}
    for index, scores in _joint_histogram("rounding", measured, cells, budget).items():
        common = np.flatnonzero(scores > max(3.5, 0.15 * scores.max()))
        if len(common) and common[-1] < len(_STEPS):
            steps[index] = float(_STEPS[common[-1]])
    return steps


def _scale(curve: Curve | None, step: float | None, limits: tuple[float, float] | None) -> Scale | None:
    """Where the counts showed nothing, values spread evenly over the public limits; without those there are none."""
    if curve:
        values, quantiles = np.where(np.abs(curve.values) <= ZERO * 1.01, 0, curve.values), curve.quantiles
    elif limits:
        values, quantiles = np.array(limits), np.array([0.0, 1.0])
    else:
        return None
    if step is None:  # three significant digits, or two where the values spread over a power of ten
        low, high = np.sort(np.abs(np.interp([0.1, 0.9], quantiles, values)))
        step = 10.0 ** (np.floor(np.log10(high)) - (1 if 10 * low < high < 100 else 2)) if high > 0 else 1.0
    ends = np.round(values[[0, -1]] / step) * step
    values = np.clip(np.concatenate([ends[:1], np.clip(values[1:-1], *ends), ends[1:]]), *(limits or ends))
    rounded = tuple(float(f"{value:.6g}") for value in values)
    return Scale(values=rounded, quantiles=tuple(np.clip(quantiles, 0, 1).round(6)), step=step)

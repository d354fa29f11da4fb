"""Draws each numeric token's distribution and rounding.

The first histogram has a cell for each power of ten. Each later one cuts at the quantiles that the ones before it
suggest, so its grid follows from released counts alone.
"""

from collections.abc import Callable, Collection, Sequence

import numpy as np
import polars as pl

from tokenizer.discovery.budget import Budget
from tokenizer.discovery.curves import DECADES, STEPS, ZERO, Curve, coarsest_fit, finest_step, with_heaping
from tokenizer.discovery.doses import is_dosed
from tokenizer.extract.parts import Tables, spooled
from tokenizer.privacy.denoise import clear_level
from tokenizer.timelines.codec import rows_by_token
from tokenizer.timelines.grammar import Ints
from tokenizer.timelines.matching import with_tokens
from tokenizer.timelines.vocabulary import Floats, PublicCode, Scale, Token


def with_scales(
    events: Tables,
    tokens: list[Token],
    counts: Floats,
    public_codes: Sequence[PublicCode],
    budget: Budget | None,
    start: Sequence[Token] = (),
) -> list[Token]:
    """Without a `budget` nothing is read, and only public limits give a scale. For orders, see `doses.py`."""
    numeric = [index for index, token in enumerate(tokens) if token.numeric]
    limits = {
        (entry.kind, entry.code, entry.unit): (entry.low, entry.high)
        for entry in public_codes
        if entry.low is not None and entry.high is not None
    }
    by_form = {token.form: token.scale for token in start}
    earlier = {index: scale for index in numeric if (scale := by_form.get(tokens[index].form))}
    drawn = [index for index in numeric if not is_dosed(tokens[index])]
    curves: dict[int, Curve] = {}
    roundings: dict[int, Floats] = {}
    steps: dict[int, float] = {}
    if budget:
        measured = spooled(events.map(lambda part: _measured(part, tokens, counts)))
        curves = _draw_decades(drawn, measured, budget)
        curves |= {
            index: Curve.from_scale(scale, curves.get(index)) for index, scale in earlier.items() if index in drawn
        }
        roundings = _draw_roundings(curves, measured, budget)
        steps = {index: scale.step for index, scale in earlier.items()}
        steps |= {index: step for index, scores in roundings.items() if (step := finest_step(scores))}
        step_of = np.array([steps.get(index, 0.0) for index in range(len(tokens))])
        curves = _refine(curves, measured.map(lambda part: _unrounded(part, step_of)), budget)
    scaled = list(tokens)
    for index in numeric:
        token = tokens[index]
        scale = _scale(curves.get(index), steps.get(index), limits.get((token.kind, token.code, token.unit)))
        scaled[index] = token.model_copy(update={"scale": scale and with_heaping(scale, roundings.get(index))})
        if is_dosed(token) and index in earlier:
            scaled[index] = token.model_copy(update={"scale": earlier[index]})
    return scaled


def _measured(events: pl.DataFrame, tokens: list[Token], counts: Floats) -> pl.DataFrame:
    """The values. `place`, between -0.5 and 0.5, looks random and depends on the event alone."""
    rows = with_tokens(events, tokens).drop_nulls("numeric_value")
    return rows.select(
        pl.col("subject_id").rank("dense"),  # numbers are quicker to group by
        "token",
        "numeric_value",
        place=pl.struct("subject_id", "time").hash() / 2.0**64 - 0.5,
        # A rare token takes more of its patients' weight, or the common ones would drown it.
        weight=counts[rows["token"].to_numpy()] ** -0.5,
    )


def _joint_histogram(
    name: str, measured: Tables, sizes: dict[int, int], cells_of: Callable[[int, Floats], Ints], budget: Budget
) -> dict[int, Floats]:
    """One release for all tokens, as standard scores. `sizes` has each token's number of cells."""
    bounds = np.cumsum([0, *sizes.values()])
    starts = dict(zip(sizes, bounds, strict=False))

    def entries(rows: pl.DataFrame) -> pl.DataFrame:
        token, values, cells = rows["token"].to_numpy(), rows["numeric_value"].to_numpy(), np.full(rows.height, -1)
        for index, at in rows_by_token(token, np.isin(token, list(sizes))).items():
            cell = cells_of(index, values[at])
            cells[at] = np.where((cell >= 0) & (cell < sizes[index]), starts[index] + cell, -1)
        return rows.select("subject_id", "weight", cell=cells).filter(cells >= 0)

    scores = budget.histogram(name, measured.map(entries), int(bounds[-1])) / budget.resolution(name)
    return dict(zip(sizes, np.split(scores, bounds[1:]), strict=False))


def _count_between(name: str, measured: Tables, edges: dict[int, Floats], budget: Budget) -> dict[int, Floats]:
    sizes = {index: len(cuts) - 1 for index, cuts in edges.items()}
    # Cells include their upper edge, where values such as 100% and a fraction of 1 pile up.
    return _joint_histogram(name, measured, sizes, lambda at, values: np.searchsorted(edges[at], values) - 1, budget)


def _draw_decades(tokens: Collection[int], measured: Tables, budget: Budget) -> dict[int, Curve]:
    clear = clear_level(len(tokens) * len(DECADES))
    counts = _count_between("values 1", measured, dict.fromkeys(tokens, DECADES), budget)
    return {index: curve for index, scores in counts.items() if (curve := Curve.from_decades(scores, clear))}


def _unrounded(rows: pl.DataFrame, step_of: Floats) -> pl.DataFrame:
    """Spreads each value over its token's step, since a curve cannot follow a comb."""
    return rows.with_columns(rows["numeric_value"] + rows["place"] * pl.Series(step_of[rows["token"].to_numpy()]))


def _refine(curves: dict[int, Curve], measured: Tables, budget: Budget) -> dict[int, Curve]:
    for name in ("values 2", "values 3", "values 4"):
        cuts = {index: np.array([-np.inf, *curve.at(curve.levels()[1:-1]), np.inf]) for index, curve in curves.items()}
        counts = _count_between(name, measured, cuts, budget)
        curves = {index: curves[index].refined(scores) for index, scores in counts.items()}
    return {index: curve.with_tamed_tails() for index, curve in curves.items()}


def _draw_roundings(tokens: Collection[int], measured: Tables, budget: Budget) -> dict[int, Floats]:
    sizes = dict.fromkeys(tokens, len(STEPS) + 1)
    return _joint_histogram("rounding", measured, sizes, lambda _, values: coarsest_fit(values), budget)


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

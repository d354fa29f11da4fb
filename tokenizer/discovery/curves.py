"""A distribution function that sharpens with each released histogram. This is post-processing and spends nothing."""

from dataclasses import dataclass

import numpy as np

from tokenizer.discovery.denoise import occupied
from tokenizer.vocabulary import Floats

ZERO = 1e-4  # smaller values count as zero
_POWERS = 10.0 ** np.arange(-4, 8)
DECADES = np.concatenate([-_POWERS[::-1], _POWERS])
_MOST_CELLS = 40
_SCORE_PER_CELL = 4


@dataclass(frozen=True)
class Curve:
    """`score` is the whole weight of the values, in standard deviations of the noise."""

    values: Floats
    quantiles: Floats
    score: float

    @staticmethod
    def from_decades(scores: Floats, clear: float) -> "Curve | None":
        """The first guess, from counts on DECADES: within each, the values spread evenly over their logarithm."""
        found = np.where(occupied(scores, clear), scores, 0)
        if not found.any():
            return None
        fine = 10.0 ** np.arange(-4, 7.1, 1 / 8)
        values = np.concatenate([-fine[::-1], fine])
        reached = np.append(0, np.cumsum(found)) / found.sum()
        quantiles = np.interp(np.arcsinh(values / ZERO * 100), np.arcsinh(DECADES / ZERO * 100), reached)
        rises = np.diff(quantiles) > 1e-12
        needed = np.append(rises, False) | np.append(False, rises)
        return Curve(values[needed], quantiles[needed], float(found.sum()))

    def at(self, quantiles: Floats) -> Floats:
        return np.interp(quantiles, self.quantiles, self.values)

    def levels(self) -> Floats:
        """Where to cut next: cells that should each stand clear of the noise, and are narrower in the tails."""
        even = np.linspace(0, 1, int(np.clip(self.score // _SCORE_PER_CELL, 3, _MOST_CELLS)) + 1)
        return even if self.score < 100 else (even + np.sin(even * np.pi / 2) ** 2 * 3) / 4

    def refined(self, scores: Floats) -> "Curve":
        """Give each cell between the `levels` its new count, and keep the shape inside it."""
        kept = np.flatnonzero(occupied(scores, 3))
        if not len(kept):
            return self
        inside = (kept[0] <= np.arange(len(scores))) & (np.arange(len(scores)) <= kept[-1])
        levels = self.levels()
        expected = np.diff(levels) * np.maximum(scores[inside], 0).sum()
        # Where the count agrees with the curve, the two are estimates of one thing, and their mean is better.
        agreed = np.where(np.abs(scores - expected) < 2.5, 0.55 * scores + 0.45 * expected, scores)
        # An empty cell keeps a little, so that a later round can still find something there.
        found = np.where(inside & (agreed > 1), agreed, 0.15)
        quantiles = np.concatenate([self.quantiles, levels[1:-1]])
        values = np.concatenate([self.values, self.at(levels[1:-1])])
        moved = np.interp(quantiles, levels, np.append(0, np.cumsum(found)) / found.sum())
        return Curve(np.sort(values), np.sort(moved), float(found.sum()))

    def with_tamed_tails(self) -> "Curve":
        """The outermost values are too few to place. Let them thin out as fast as those before them, or faster."""
        tail = float(np.clip(3 / self.score, 0.004, 0.15))
        thinning = np.array([2, 5, 15, 40])

        ends = []
        for side in (0, 1):
            inner, edge = self.at(np.abs(side - tail * np.array([3, 1])))
            reach = np.log(thinning) / np.log(3)
            beyond = edge * (edge / inner) ** reach if min(edge, inner) > ZERO else edge + (edge - inner) * reach
            quantiles = np.abs(side - np.append(tail / thinning[:-1], 0))
            ends.append(((np.minimum if side else np.maximum)(beyond, self.at(quantiles)), quantiles))
        cuts = np.array([tail, 1 - tail])
        body = (cuts[0] < self.quantiles) & (self.quantiles < cuts[1])
        values = np.concatenate([self.values[body], self.at(cuts), *(end[0] for end in ends)])
        quantiles = np.concatenate([self.quantiles[body], cuts, *(end[1] for end in ends)])
        return Curve(np.sort(values), np.sort(quantiles), self.score)

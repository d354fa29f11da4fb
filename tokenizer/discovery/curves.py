"""How a token's values are spread and rounded, from released counts. This is post-processing and spends nothing."""

from dataclasses import dataclass

import numpy as np

from tokenizer.privacy.denoise import occupied
from tokenizer.timelines.grammar import Ints
from tokenizer.timelines.vocabulary import Floats, Scale

ZERO = 1e-4  # smaller values count as zero
_POWERS = 10.0 ** np.arange(-4, 8)
DECADES: Floats = np.concatenate([-_POWERS[::-1], _POWERS])
_MOST_CELLS = 32
_SCORE_PER_CELL = 5
_ROOM = 0.15
_THINNING = np.array([2, 5, 15, 30])
STEPS = np.array([100, 50, 10, 5, 2, 1, 0.5, 0.1, 0.05, 0.01, 0.001, 0.0001])
_CLEAR, _GOOD_PART = 3.5, 0.15  # in standard deviations of the noise, and of the fullest cell
_CLEAR_HEAPING = 25  # how much better the counts must fit with it, as a chi-squared


@dataclass(frozen=True)
class Curve:
    """A distribution function that sharpens with each released histogram.

    `score` is the values' whole weight, in standard deviations of the noise. `outer` are the end cells' shares.
    """

    values: Floats
    quantiles: Floats
    score: float
    outer: tuple[float, float] = (0, 0)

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

    @staticmethod
    def from_scale(scale: Scale, decades: "Curve | None") -> "Curve":
        """The first guess from another model's scale, with room for values that lie where its own never did."""
        if decades is None:
            return Curve(np.array(scale.values), np.array(scale.quantiles), _SCORE_PER_CELL)
        values = np.sort(np.append(scale.values, decades.values))
        theirs, ours = (np.interp(values, each.values, each.quantiles) for each in (scale, decades))
        return Curve(values, theirs + _ROOM * (ours - theirs), decades.score)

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
        return Curve(np.sort(values), np.sort(moved), found.sum(), (found[0] / found.sum(), found[-1] / found.sum()))

    def with_tamed_tails(self) -> "Curve":
        """The outermost values are too few to place. Let them thin out as fast as those before them, or faster."""
        tails = np.clip(np.maximum(3 / self.score, self.outer), 0.004, 0.25)
        cuts = np.array([tails[0], 1 - tails[1]])
        body = (cuts[0] < self.quantiles) & (self.quantiles < cuts[1])
        values, quantiles = [self.values[body], self.at(cuts)], [self.quantiles[body], cuts]
        for side, tail in enumerate(tails):
            inner, edge = self.at(np.abs(side - tail * np.array([2.5, 1])))
            reach = np.log(_THINNING) / np.log(2.5)
            steady = edge * (edge / inner) ** reach if min(edge, inner) > ZERO else edge + (edge - inner) * reach
            quantiles.append(np.abs(side - np.append(tail / _THINNING[:-1], 0)))
            guessed = self.at(quantiles[-1])
            tamed = np.minimum(steady, guessed) if side else np.maximum(steady, guessed)
            values.append(np.where(np.abs(guessed) <= ZERO, guessed, tamed))
        return Curve(np.sort(np.concatenate(values)), np.sort(np.concatenate(quantiles)), self.score)


def coarsest_fit(values: Floats) -> Ints:
    """The first of the `STEPS` of which each value is a multiple, or one past the last."""
    multiples = values[:, None] / STEPS
    fits = np.abs(multiples - np.round(multiples)) < 1e-6
    return np.where(fits.any(axis=1), fits.argmax(axis=1), len(STEPS))


def finest_step(scores: Floats) -> float | None:
    """The finest step that a good part of the values need."""
    common = np.flatnonzero(scores > max(_CLEAR, _GOOD_PART * scores.max()))
    if not len(common) or common[-1] == len(STEPS):
        return None
    step = float(STEPS[common[-1]])
    # Odd numbers are counted apart from even ones, and only a clear lack of them makes 2 the step.
    return 1.0 if step == 2 and scores[common[-1]] < 3 * _CLEAR else step


def with_heaping(scale: Scale, scores: Floats | None) -> Scale:
    """With the coarser step that best explains the counts, if any clearly does."""
    if scores is None:
        return scale

    def expected(heaping: tuple[float, float] | None) -> Floats:
        values = scale.model_copy(update={"heaping": heaping}).to_values(np.linspace(0.001, 0.999, 999))
        return np.bincount(coarsest_fit(values), minlength=len(scores)) / len(values) * scores.sum()

    plain, best, heaping = expected(None), float(_CLEAR_HEAPING), None
    spread = np.ptp(np.interp([0.1, 0.9], scale.quantiles, scale.values))
    for coarse in STEPS[: coarsest_fit(np.array([scale.step]))[0]].tolist():
        change = expected((coarse, 1)) - plain
        if coarse < spread / 4 and abs(coarse / scale.step - round(coarse / scale.step)) < 1e-6 and change.any():
            share = float(np.clip((scores - plain) @ change / (change @ change), 0, 1))
            if share > _GOOD_PART and (gain := float(share * change @ (2 * (scores - plain) - share * change))) > best:
                best, heaping = gain, (coarse, round(share, 2))
    return scale.model_copy(update={"heaping": heaping})

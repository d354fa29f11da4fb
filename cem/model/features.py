"""What the network is told at each event. Noise would hide what a small model has to discover, so it is told a lot.

Training and sampling both describe a position as a `Moment` and go through `Featurizer.inputs`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from tokenizer.events import SEX_CODES
from tokenizer.grammar import Grammar, Ints
from tokenizer.grids import DAY, HOUR, OLDEST_AGE, YEAR
from tokenizer.vocabulary import Floats, Vocabulary

MAX_SCORE = 3.0
_TRACKED_TOKENS = 48
_AGE_KNOTS = torch.tensor([0.0, 2, 10, 20, 35, 50, 60, 70, 80, OLDEST_AGE])
_CLOCK_KNOTS = torch.tensor(
    [
        0,
        *(HOUR * n for n in (1, 4, 8, 12, 18, 24, 30, 36, 42, 48)),
        *(DAY * n for n in (3, 5, 8, 14, 30, 120)),
        YEAR,
        5 * YEAR,
        30 * YEAR,
    ]
).float()
_COUNT_KNOTS = torch.tensor([0.0, 1, 2, 3, 4, 5, 6, 8, 12, 20, 40])
RECENCY_KNOTS = torch.tensor([0, HOUR, 4 * HOUR, 8 * HOUR, 12 * HOUR, DAY, 3 * DAY, 30 * DAY, YEAR, 10 * YEAR]).float()
CLOCK_FEATURES = 2 * len(_CLOCK_KNOTS) + len(_COUNT_KNOTS) + 1
FACT_FEATURES = CLOCK_FEATURES + len(SEX_CODES) + len(_AGE_KNOTS) + 1


@dataclass
class Moment:
    """A patient just after an event. The arrays have one entry for each position, the last two for each tracked token.

    Times are seconds since the patient's first event, values are normal scores, and NaN stands for never or none.
    """

    sex: Ints
    first_age: Floats
    token: Ints
    gap: Ints
    score: Floats
    elapsed: Floats
    opened: Ints
    admitted: Floats  # when the latest encounter began
    place: Ints  # events so far at this instant
    last_scores: Floats
    last_times: Floats


class Inputs(NamedTuple):
    token: Tensor
    gap: Tensor
    facts: Tensor
    results: Tensor


class Upcoming(NamedTuple):
    """What is known of the next event once its gap is."""

    gap: Tensor
    clock: Tensor
    since: Tensor  # seconds since each tracked token, or NaN
    situation: Tensor
    allowed: Tensor


def normal_scores(quantiles: Floats) -> Floats:
    scores: Floats = np.clip(ndtri(quantiles), -MAX_SCORE, MAX_SCORE)
    return scores


def hats(values: Tensor, knots: Tensor) -> Tensor:
    """Each value shared between the two knots around it; NaN gives zeros."""
    padded = torch.cat([knots[:1] - 1, knots, knots[-1:] + 1]).to(values.device)
    inside = values.clamp(knots[0].item(), knots[-1].item()).unsqueeze(-1)
    rising, falling = (inside - padded[:-2]) / padded.diff()[:-1], (padded[2:] - inside) / padded.diff()[1:]
    return torch.minimum(rising, falling).clamp_(min=0).nan_to_num_(0)


class Featurizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.grammar = Grammar(vocabulary.tokens)
        self.valued = np.array([*(token.scale is not None for token in vocabulary.tokens), False, False])
        # Measured tokens come first, since a last value says more than the mere fact of an earlier event.
        weight = np.array(vocabulary.rates.tokens[:-1]) * np.where(self.valued[:-2], 10, 1)
        self.tracked = np.sort(np.argsort(-weight, kind="stable")[:_TRACKED_TOKENS])
        self.tracked_values = np.flatnonzero(self.valued[self.tracked])

    def inputs(self, moment: Moment) -> Inputs:
        age = _tensor(moment.first_age + moment.elapsed / YEAR)
        facts = [
            self._clock(moment, moment.elapsed, moment.place),
            torch.eye(len(SEX_CODES))[torch.from_numpy(moment.sex)],
            hats(age, _AGE_KNOTS),
            _tensor(moment.score).nan_to_num(0).unsqueeze(-1),
        ]
        last = _tensor(moment.last_scores[..., self.tracked_values]).nan_to_num_(0)
        seen = _tensor(~np.isnan(moment.last_times))
        return Inputs(
            torch.from_numpy(moment.token),
            torch.from_numpy(moment.gap),
            torch.cat(facts, -1),
            torch.cat([last, seen], -1),
        )

    def upcoming(self, moment: Moment, gap: Ints, elapsed: Floats) -> Upcoming:
        return Upcoming(
            gap=torch.from_numpy(gap),
            clock=self._clock(moment, elapsed, np.where(gap == 0, moment.place, 0)),
            since=_tensor(elapsed[..., None] - moment.last_times),
            situation=torch.from_numpy(self.grammar.situations(moment.token, moment.opened, gap)),
            allowed=torch.from_numpy(self.grammar.allowed_tokens(moment.token, moment.opened, gap)),
        )

    @staticmethod
    def _clock(moment: Moment, elapsed: Floats, place: Ints) -> Tensor:
        stay = np.where(moment.opened > 0, elapsed - moment.admitted, np.nan)
        parts = (
            hats(_tensor(elapsed), _CLOCK_KNOTS),
            hats(_tensor(stay), _CLOCK_KNOTS),
            hats(_tensor(place), _COUNT_KNOTS),
        )
        return torch.cat([*parts, _tensor(moment.opened > 0).unsqueeze(-1)], -1)


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(np.float32))

"""What the network is told at each event. Noise would hide what a small model has to discover, so it is told a lot.

Training and sampling both describe a position as a `Moment` and go through `Featurizer.inputs`.
"""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from cem.model.format1.grammar import EventGrammar
from cem.model.past import or_zero
from tokenizer.timelines.codec import CANARY
from tokenizer.timelines.grammar import Ints
from tokenizer.timelines.grids import DAY, HOUR, OLDEST_AGE, TYPICAL_GAPS, YEAR
from tokenizer.timelines.vocabulary import Floats, Vocabulary

_TRACKED_TOKENS = 128
_AGE_KNOTS = np.array([0.0, 2, 10, 20, 35, 50, 60, 70, 80, OLDEST_AGE])
_CLOCK_KNOTS = np.array(
    [
        0,
        *(HOUR * n for n in (1, 4, 8, 12, 18, 24, 30, 36, 42, 48)),
        *(DAY * n for n in (3, 5, 8, 14, 30, 120)),
        YEAR,
        5 * YEAR,
        30 * YEAR,
    ],
    dtype=np.float64,
)
_COUNT_KNOTS = np.array([0.0, 1, 2, 3, 4, 5, 6, 8, 12, 20, 40])
_RECENCY_EDGES = np.array(
    [0, *(HOUR * n for n in (1, 4, 8, 16, 32)), 3 * DAY, 30 * DAY, YEAR, 1000 * YEAR], dtype=np.float32
)
# A phase is a span of the time since the open encounter began.
_PHASE_EDGES = np.array(
    [
        *(0, 1),
        *(HOUR * n for n in (1, 2, 4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 60)),
        *(DAY * n for n in (3, 4, 5, 7, 10, 14, 21, 30, 90)),
        1000 * YEAR,
    ],
    dtype=np.float32,
)
PHASES, NEVER = len(_PHASE_EDGES) + 1, len(_RECENCY_EDGES)
CLOCK_FEATURES = 2 * len(_CLOCK_KNOTS) + len(_COUNT_KNOTS) + 1
PERSON_FEATURES = CANARY + 1 + len(_AGE_KNOTS) + 1  # sex, starting with female and male; age; the latest value
FACT_FEATURES = CLOCK_FEATURES + PERSON_FEATURES
_Part = TypeVar("_Part")


@dataclass
class Moment:
    """A patient just after an event. Each array has an entry for each position, and the last three have a row.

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
    results: np.ndarray  # the last value of each measured token, or 0
    changes: np.ndarray  # how far that is from an average of those before, each counting half as much as the next
    last_times: Floats  # of each tracked token

    def __getitem__(self, positions: Any) -> "Moment":
        return Moment(*(getattr(self, field.name)[positions] for field in fields(self)))

    def stay(self, elapsed: Floats) -> Floats:
        return np.where(self.opened > 0, elapsed - self.admitted, np.nan)

    def last_phases(self) -> Tensor:
        """Of `last_times`, counted from `admitted`."""
        return torch.from_numpy(phases(self.last_times - self.admitted[..., None]))


class Inputs(NamedTuple):
    token: Tensor
    gap: Tensor
    facts: Tensor
    results: Tensor
    changes: Tensor
    seen: Tensor  # whether each tracked token has occurred


class GapInputs(NamedTuple):
    """Where in the stay each gap would lead."""

    phase: Tensor
    arrivals: Tensor  # the phase after each gap
    by_last_phase: Tensor  # the tracked tokens, by the phase in which they last occurred


class Instant(NamedTuple):
    """What is known of a time at which the next event may come."""

    gap: Tensor
    clock: Tensor
    phase: Tensor
    last_phases: Tensor  # of each tracked token
    recency: Tensor  # of each tracked token: 0 for this very instant, NEVER for never
    situation: Tensor
    allowed: Tensor


def _hats(values: Floats | Ints, knots: Floats) -> np.ndarray:
    """Each value shared between the two knots around it; NaN gives zeros."""
    steps = np.arange(len(knots), dtype=np.float64)
    place = np.interp(values.ravel(), knots, steps)
    below, hats = np.fmin(place, len(knots) - 2).astype(np.int64), np.zeros(values.size * len(knots), dtype=np.float32)
    at, above = below + np.arange(0, hats.size, len(knots)), place - below
    hats[at], hats[at + 1] = np.fmax(1 - above, 0), np.fmax(above, 0)
    return hats.reshape(*values.shape, len(knots))


def _clock(elapsed: Floats, stay: Floats, place: Ints) -> np.ndarray:
    parts = [_hats(elapsed, _CLOCK_KNOTS), _hats(stay, _CLOCK_KNOTS), _hats(place, _COUNT_KNOTS)]
    return np.concatenate([*parts, ~np.isnan(stay[..., None])], -1)


def recencies(since: Floats) -> Ints:
    """0 for this very instant, NEVER for never."""
    return np.searchsorted(_RECENCY_EDGES, since.astype(np.float32), "left")


def phases(stay: Floats) -> Ints:
    """The first phase is before the stay; the last is for no stay, or no time."""
    return np.searchsorted(_PHASE_EDGES, stay.astype(np.float32), "right")


def moved(part: _Part, device: torch.device) -> _Part:
    """A tensor, or named tuples of them, on the device."""
    if device.type == "cpu":
        return part
    given: Any = part
    on_device: Any = given.to(device) if isinstance(given, Tensor) else given._make(moved(one, device) for one in given)
    return cast(_Part, on_device)


class Featurizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.grammar = EventGrammar(vocabulary.tokens)
        self.valued = np.array([*(token.scale is not None for token in vocabulary.tokens), False, False])
        rates = np.array(vocabulary.rates.tokens[:-1])
        # Measured tokens come first, since a last value says more than the mere fact of an earlier event.
        weight = rates * np.where(self.valued[:-2], 10, 1)
        self.tracked = np.sort(np.argsort(-weight, kind="stable")[:_TRACKED_TOKENS])
        self.tracked_values = np.flatnonzero(self.valued[self.tracked])
        self.slots, self.result_slots = map(self.slots_among, (self.tracked, self.tracked[self.tracked_values]))
        self._shares = torch.from_numpy(rates[self.tracked] / rates[self.tracked].sum()).float()

    def slots_among(self, tokens: Ints) -> Ints:
        """Each token's place among these; one past the last for any other."""
        slots = np.full(len(self.valued), len(tokens))
        slots[tokens] = np.arange(len(tokens))
        return slots

    def inputs(self, moment: Moment) -> Inputs:
        facts = np.concatenate(
            [
                _clock(moment.elapsed, moment.stay(moment.elapsed), moment.place),
                moment.sex[..., None] == np.arange(CANARY + 1),
                _hats(moment.first_age + moment.elapsed / YEAR, _AGE_KNOTS),
                or_zero(moment.score)[..., None],
            ],
            -1,
            dtype=np.float32,
        )
        parts = (moment.token, moment.gap, facts, moment.results, moment.changes)
        return Inputs(*map(torch.from_numpy, (*parts, (~np.isnan(moment.last_times)).astype(np.float32))))

    def gap_inputs(self, moment: Moment) -> GapInputs:
        stay, last = moment.stay(moment.elapsed), moment.last_phases()
        return GapInputs(
            phase=torch.from_numpy(phases(stay)),
            arrivals=torch.from_numpy(phases(stay[..., None] + TYPICAL_GAPS)),
            by_last_phase=torch.zeros(*stay.shape, PHASES).scatter_add_(-1, last, self._shares.expand_as(last)),
        )

    def instant(self, moment: Moment, gap: Ints, elapsed: Floats) -> Instant:
        """After a gap of zero, that is the moment's own."""
        stay = moment.stay(elapsed)
        return Instant(
            gap=torch.from_numpy(gap),
            clock=torch.from_numpy(_clock(elapsed, stay, np.where(gap == 0, moment.place, 0))),
            phase=torch.from_numpy(phases(stay)),
            last_phases=moment.last_phases(),
            recency=torch.from_numpy(recencies(elapsed[..., None] - moment.last_times)),
            situation=torch.from_numpy(self.grammar.situations(moment.token, moment.opened, gap)),
            allowed=torch.from_numpy(self.grammar.allowed_tokens(moment.token, moment.opened, gap)),
        )

"""Poisson samples of patients, cut into windows and sorted by length into microbatches."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cem.model.features import Featurizer, Inputs, Moment, Upcoming, normal_scores
from cem.model.network import Shape
from tokenizer.codec import Timelines
from tokenizer.grammar import Ints

Windows = list[tuple[int, int]]  # each a patient, and the position in their timeline where it starts
MAX_WINDOWS = 8  # of one patient in one step; a longer history gives a new random choice each time


class Microbatch(NamedTuple):
    """Whole patients: all the windows that a patient has in this step are in one microbatch."""

    inputs: Inputs
    allowed_gaps: Tensor
    upcoming: Upcoming
    token: Tensor
    score: Tensor
    weight: Tensor  # of each position in its patient's loss; zero for padding and for what a window repeats
    owner: Tensor  # each window's patient, counted from zero

    def to(self, device: torch.device) -> "Microbatch":
        inputs = Inputs(*(part.to(device) for part in self.inputs))
        upcoming = Upcoming(*(part.to(device) for part in self.upcoming))
        return Microbatch(inputs, self.allowed_gaps.to(device), upcoming, *(part.to(device) for part in self[3:]))


def poisson_sample(patients: int, sample_rate: float, random: np.random.Generator) -> Ints:
    """Each patient independently, which is what the accountant assumes. The sample may be empty."""
    return np.flatnonzero(random.random(patients) < sample_rate)


class Batcher:
    def __init__(self, timelines: Timelines, featurizer: Featurizer, shape: Shape) -> None:
        self.timelines, self._featurizer, self._shape = timelines, featurizer, shape
        self._patient = timelines.patient_of_row()
        self._gap, self._opened = timelines.gaps(), timelines.opened(featurizer.grammar)
        self._score = normal_scores(timelines.quantile)
        rows, is_start = np.arange(len(timelines.token)), timelines.token == featurizer.grammar.start
        self._admission = np.maximum.accumulate(np.where(featurizer.grammar.opens[timelines.token] | is_start, rows, 0))
        self._place = rows - np.maximum.accumulate(np.where(is_start, rows, np.where(self._gap > 0, rows - 1, 0)))
        self._rows_of_tracked = [
            np.append(-1, np.flatnonzero(timelines.token == token)) for token in featurizer.tracked
        ]

    def microbatches(
        self, patients: Ints, random: np.random.Generator, *, positions: int, windows: int
    ) -> list[Windows]:
        """Longest first. Each holds at most so many positions and windows, unless one patient alone has more."""
        lengths = np.diff(self.timelines.offsets)[patients] - 1
        groups: list[Windows] = [[]]
        for length, patient in sorted(zip(lengths.tolist(), patients.tolist(), strict=True)):
            own = [(patient, start) for start in self._window_starts(length, random)]
            size = len(groups[-1]) + len(own)
            if size > windows or size * min(length, self._shape.context) > positions:
                groups.append([])
            groups[-1] += own
        return [group for group in reversed(groups) if group]

    def _window_starts(self, length: int, random: np.random.Generator) -> list[int]:
        overlap = self._shape.overlap
        starts = list(range(0, max(length - overlap, 1), self._shape.context - overlap))
        return starts if len(starts) <= MAX_WINDOWS else random.choice(starts, MAX_WINDOWS, replace=False).tolist()

    def collate(self, windows: Windows) -> Microbatch:
        timelines, (patient, start) = self.timelines, np.array(windows).T
        first, last = timelines.offsets[patient] + start, timelines.offsets[patient + 1] - 2
        steps = np.arange(min(int((last - first).max()) + 1, self._shape.context))
        counted = (first[:, None] + steps <= last[:, None]) & ((start[:, None] == 0) | (steps >= self._shape.overlap))
        rows = np.minimum(first[:, None] + steps, last[:, None])
        moment = self._moment(rows)
        owner = np.unique(patient, return_inverse=True)[1]
        return Microbatch(
            inputs=self._featurizer.inputs(moment),
            allowed_gaps=torch.from_numpy(self._featurizer.grammar.allowed_gaps(moment.token, moment.opened)),
            upcoming=self._featurizer.upcoming(moment, self._gap[rows + 1], timelines.elapsed[rows + 1]),
            token=torch.from_numpy(timelines.token[rows + 1]),
            score=torch.from_numpy(self._score[rows + 1]).float(),
            weight=torch.from_numpy(counted).float(),
            owner=torch.from_numpy(owner),
        )

    def _moment(self, rows: Ints) -> Moment:
        timelines, patient = self.timelines, self._patient[rows]
        latest = np.where(timelines.token[rows][..., None] == self._featurizer.tracked, rows[..., None], -1)
        latest[:, 0] = np.stack(
            [own[np.searchsorted(own, rows[:, 0], "right") - 1] for own in self._rows_of_tracked], -1
        )
        latest = np.maximum.accumulate(latest, axis=1)
        # An earlier row belongs to another patient, who must have no say in this one's gradient.
        own = latest >= timelines.offsets[patient][..., None]
        return Moment(
            sex=timelines.sex[patient],
            first_age=timelines.age[patient],
            token=timelines.token[rows],
            gap=self._gap[rows],
            score=self._score[rows],
            elapsed=timelines.elapsed[rows],
            opened=self._opened[rows],
            admitted=timelines.elapsed[self._admission[rows]],
            place=self._place[rows],
            last_scores=np.where(own, self._score[latest], np.nan),
            last_times=np.where(own, timelines.elapsed[latest], np.nan),
        )

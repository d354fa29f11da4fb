"""What each row of a few patients' timelines follows from. It is derived for one microbatch, and then dropped."""

import numpy as np

from cem.model.format1.features import Featurizer, Moment
from cem.model.past import or_zero, running_averages
from tokenizer.timelines.codec import Timelines, normal_scores
from tokenizer.timelines.grammar import Ints


class Histories:
    """The patients of some windows, as far as the row after their last. No row takes anything from another patient.

    `rows` has a line of the cohort's rows for each window, and `at` has their places in the arrays here.
    """

    def __init__(self, timelines: Timelines, featurizer: Featurizer, rows: Ints) -> None:
        patient = np.searchsorted(timelines.offsets, rows[:, 0], "right") - 1
        patients, self.owner = np.unique(patient, return_inverse=True)
        places, lengths = rows - timelines.offsets[patient, None], np.zeros(len(patients), dtype=np.int64)
        np.maximum.at(lengths, self.owner, places[:, -1] + 2)
        self._records, self._featurizer = timelines.take(patients, lengths), featurizer
        self.at = self._records.offsets[self.owner, None] + places
        self.token, self.elapsed = np.asarray(self._records.token, dtype=np.int64), np.asarray(self._records.elapsed)
        self.gap, self.score = self._records.gaps(), normal_scores(self._records.quantile)

    def moment(self) -> Moment:
        records, at, grammar = self._records, self.at, self._featurizer.grammar
        rows, is_start = np.arange(len(self.token)), self.token == grammar.start
        before_instant = np.maximum.accumulate(np.where(is_start, rows, np.where(self.gap > 0, rows - 1, 0)))
        slot = self._featurizer.slots[self.token]
        by_slot = np.argsort(slot.astype(np.int16), kind="stable")  # narrow numbers get a radix sort
        is_first = np.diff((slot * len(records) + records.patient_of_row())[by_slot], prepend=-1) > 0
        averages, earlier = running_averages(or_zero(self.score[by_slot]), is_first), np.empty(len(rows))
        earlier[by_slot] = np.where(is_first, np.nan, np.roll(averages, 1))
        latest = self._latest(slot, by_slot)
        measured = latest[..., self._featurizer.tracked_values]
        patient = np.broadcast_to(self.owner[:, None], at.shape)
        return Moment(
            sex=records.sex.astype(np.int64)[patient],
            first_age=records.age[patient],
            token=self.token[at],
            gap=self.gap[at],
            score=self.score[at],
            elapsed=self.elapsed[at],
            opened=records.opened(grammar)[at],
            admitted=or_zero(records.admitted(grammar))[at],
            place=at - before_instant[at],
            results=np.append(or_zero(self.score), 0).astype(np.float32).take(measured),
            changes=np.append(or_zero(self.score - earlier), 0).astype(np.float32).take(measured),
            last_times=np.append(self.elapsed, np.nan).take(latest),
        )

    def _latest(self, slot: Ints, by_slot: Ints) -> Ints:
        """At each position, the patient's latest row of each tracked token, or -1."""
        at, tracked, size = self.at, len(self._featurizer.tracked), len(slot)
        latest = np.full((*at.shape, tracked + 1), -1)
        first_row = self._records.offsets[self.owner]
        if len(later := np.flatnonzero(at[:, 0] > first_row)):
            keys, floors = np.append(-1, slot[by_slot] * size + by_slot), np.arange(tracked) * size
            found = keys[np.searchsorted(keys, floors + at[later, :1]) - 1] - floors
            # An earlier row belongs to another patient, who must have no say in this one's gradient.
            latest[later, 0, :-1] = np.where(found >= first_row[later, None], found, -1)
        np.put_along_axis(latest, slot[at][..., None], at[..., None], -1)
        return np.maximum.accumulate(latest[..., :-1], axis=1)

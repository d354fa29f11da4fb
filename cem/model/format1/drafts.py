"""The patients that are still being sampled, and what the network expects of each one's next event."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cem.model.decoder import CachedDecoder
from cem.model.format1.features import Inputs, Moment, moved, recencies
from cem.model.format1.network import Layers
from cem.model.heads import Value
from cem.model.past import or_zero
from tokenizer.timelines.codec import Timelines
from tokenizer.timelines.grammar import Bools, Ints
from tokenizer.timelines.vocabulary import Floats


class Drafts:
    """`moment` has a row for each draft, and `patient` says who that is. `gap` and `elapsed` are of the next event."""

    def __init__(self, network: Layers, people: Timelines) -> None:
        self._network, self._featurizer, self._device = network, network.featurizer, network.device
        self._decoder, self.patient = CachedDecoder(network.decoder, network.shape, len(people)), np.arange(len(people))
        zero, tracked, measured = np.zeros(len(people)), len(network.tracked), len(network.measured)
        self.moment = Moment(
            sex=people.sex.astype(np.int64),
            first_age=people.age,
            token=np.full(len(people), network.grammar.start),
            gap=zero.astype(np.int64),
            score=zero * np.nan,
            elapsed=zero,
            opened=zero.astype(np.int64),
            admitted=zero,
            place=zero.astype(np.int64),
            results=np.zeros((len(people), measured), dtype=np.float32),
            changes=np.zeros((len(people), measured), dtype=np.float32),
            last_times=np.full((len(people), tracked), np.nan),
        )
        self._averages = np.full((len(people), measured), np.nan)  # that `changes` are measured from

    def read(self) -> None:
        """Takes in each draft's last event. The next is at the same instant, unless its time is then moved on."""
        self.gap, self.elapsed = np.zeros_like(self.moment.gap), self.moment.elapsed.copy()
        self._inputs = moved(self._featurizer.inputs(self.moment), self._device)
        self._hidden = self._decoder.read(self._network.embed(self._inputs))

    def gap_logits(self, rows: Ints) -> Tensor:
        gap_inputs = moved(self._featurizer.gap_inputs(self.moment[rows]), self._device)
        return self._network.gap_logits(self._hidden[rows], gap_inputs)

    def code_odds(self, rows: Ints | slice) -> Tensor:
        instant = moved(self._featurizer.instant(self.moment[rows], self.gap[rows], self.elapsed[rows]), self._device)
        return self._network.code_odds(self._hidden[rows], Inputs(*(part[rows] for part in self._inputs)), instant)

    def value(self, token: Ints) -> Value:
        given = recencies(self.elapsed[:, None] - self.moment.last_times), token
        return self._network.value(self._hidden, self._inputs, *(torch.from_numpy(x).to(self._device) for x in given))

    def add(self, token: Ints, score: Floats) -> None:
        """One event for each draft."""
        moment, grammar = self.moment, self._featurizer.grammar
        slot, result_slot = self._featurizer.slots[token], self._featurizer.result_slots[token]
        rows = np.flatnonzero(slot < moment.last_times.shape[1])
        moment.last_times[rows, slot[rows]] = self.elapsed[rows]
        rows = np.flatnonzero(result_slot < moment.results.shape[1])
        cells = rows, result_slot[rows]
        result, earlier = or_zero(score[rows]), self._averages[cells]
        moment.results[cells], moment.changes[cells] = result, or_zero(score[rows] - earlier)
        self._averages[cells] = np.where(np.isnan(earlier), result, (earlier + result) / 2)
        self.moment = replace(
            moment,
            token=token,
            gap=self.gap,
            score=score,
            elapsed=self.elapsed,
            opened=moment.opened ^ grammar.toggles[token],
            admitted=np.where(grammar.opens[token], self.elapsed, moment.admitted),
            place=np.where(self.gap > 0, 0, moment.place) + 1,
        )

    def drop(self, ended: Bools) -> None:
        """The last drafts take the places of those that ended, so that only their part of the cache is copied."""
        left = np.arange(np.count_nonzero(~ended))
        gone, last = np.flatnonzero(ended[left]), len(left) + np.flatnonzero(~ended[len(left) :])
        left[gone] = last
        self.patient, self.moment, self._averages = self.patient[left], self.moment[left], self._averages[left]
        self._decoder.shrink(len(left), *(torch.from_numpy(rows).to(self._device) for rows in (gone, last)))

"""Whether a code of earlier visits comes again, by how often it has: diabetes at most visits, and a sprain once."""

from itertools import product

import numpy as np
from torch import Tensor, nn

from cem.model.features import View
from cem.model.terms.term import Needs, Sum, Term, Tuning
from tokenizer.timelines.grids import DAY

_REPEAT_EDGES, _MISS_EDGES = np.array([1, 2, 3, 5, 9]), np.array([1, 2, 3, 5, 9, 17])
_INTERVAL_EDGES = DAY * np.array([2, 5, 10, 20, 45, 120, 270, 550, 1500])
_OF_A_CODE = "any", "has recurred", "interval", "from the first visit"
_BANDS = {"repeats": _REPEAT_EDGES, "misses": _MISS_EDGES, "misses in a row": _MISS_EDGES, "interval": _INTERVAL_EDGES}
_SLOPES = "rarity", "visits", "from the first visit", "share", "rivals"
_OF_A_KIND = [*((name, band) for name, edges in _BANDS.items() for band in range(len(edges) + 1)), *_SLOPES]
_SHARED = 0.6  # the size of a cell that all codes of a kind share. It rises above the noise anyway.


class CodeByHabit(Term):
    adds_to, tuning = Sum.REPEAT, Tuning(3, 2, 0.06)
    needs = Needs.SEVERAL_VISITS

    def build(self) -> nn.Module:
        by_code = product(self.features.token_labels, _OF_A_CODE)
        return self.table([*by_code, *product(["kind"], self.features.kind_labels, _OF_A_KIND)], ["odds"])

    def __call__(self, view: View) -> Tensor:
        features, past, at = self.features, view.past, np.flatnonzero(view.past.is_from_earlier_visit)
        seen = past.seen.take(at)
        visit, interval = past.next_visit[seen.position], view.time[seen.position] - seen.time
        alike, is_early = seen.position * features.kinds + features.kind[seen.token], seen.first_visit == 1
        of_code = [np.ones(len(at)), seen.visits > 1, np.tanh(np.log(interval / (45 * DAY)) / 2), is_early]
        banded = [seen.visits - 1, visit - seen.first_visit - seen.visits, visit - seen.visit - 1, interval]
        slopes = [
            np.log(features.rarity[seen.token]) / 2 - 1,  # a rare code needs a longer step from its own odds
            np.log(np.maximum(past.size.visits[seen.position], 1) / 10),
            is_early,
            # A patient's codes share the visits, so each one more leaves less for the rest.
            np.log(seen.visits / np.bincount(alike, seen.visits)[alike]),
            np.log(np.bincount(alike)[alike]),
        ]
        first = features.tokens * len(_OF_A_CODE) + features.kind[seen.token] * len(_OF_A_KIND)
        cells = [seen.token * len(_OF_A_CODE) + cell for cell in range(len(_OF_A_CODE))]
        for (name, edges), count in zip(_BANDS.items(), banded, strict=True):
            cells.append(first + _OF_A_KIND.index((name, 0)) + np.searchsorted(edges, count, "right"))
        cells += [first + _OF_A_KIND.index(name) for name in _SLOPES]
        values = np.column_stack([*of_code, _SHARED * np.column_stack([np.ones((len(at), len(_BANDS))), *slopes])])
        emphasis = np.where(np.arange(len(cells)) < len(_OF_A_CODE), features.emphasis[seen.token, None], 1)
        found = self.of(view.cells(seen.position, np.stack(cells, 1), values, emphasis), view)[:, 0]
        return found.new_zeros(len(past.seen.token)).index_copy(0, view.tensor(at), found)

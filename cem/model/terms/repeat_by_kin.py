"""A code comes again as its kin do: any mental disorder at most visits, say, and any infection at few."""

from itertools import product

import numpy as np
from torch import Tensor, nn

from cem.model.features import View
from cem.model.terms.term import Needs, Sum, Term, Tuning
from tokenizer.timelines.grids import DAY
from tokenizer.timelines.kinship import lineage

_FACTS = "any", "has recurred", "interval", "visits"


class RepeatByKin(Term):
    adds_to, tuning = Sum.REPEAT, Tuning(3, 3, 0.03)
    needs = Needs.SEVERAL_VISITS

    def build(self) -> nn.Module:
        chapters = [(token.kind, lineage(token)[1][-1]) for token in self.features.vocabulary.tokens]
        places = {chapter: at for at, chapter in enumerate(dict.fromkeys(chapters))}
        self._chapter = np.array([places[chapter] for chapter in chapters])
        return self.table(list(product(places, _FACTS)), ["odds"])

    def __call__(self, view: View) -> Tensor:
        past, at = view.past, np.flatnonzero(view.past.is_from_earlier_visit)
        seen = past.seen.take(at)
        interval = np.tanh(np.log((view.time[seen.position] - seen.time) / (45 * DAY)) / 2)
        visits = np.log(np.maximum(past.size.visits[seen.position], 1) / 10) / 1.5
        values = np.column_stack([np.ones(len(at)), seen.visits > 1, interval, visits])
        cells = self._chapter[seen.token, None] * len(_FACTS) + np.arange(len(_FACTS))
        found = self.of(view.cells(seen.position, cells, values), view)[:, 0]
        return found.new_zeros(len(past.seen.token)).index_copy(0, view.tensor(at), found)

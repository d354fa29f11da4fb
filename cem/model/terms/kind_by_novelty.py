"""All codes of a kind at once, from how new the instant's earlier codes are: a new diagnosis brings a drug, say."""

from itertools import product

import numpy as np
from torch import Tensor, nn

from cem.model.features import View
from cem.model.past import Events
from cem.model.terms.term import Needs, Step, Sum, Term, Tuning
from tokenizer.timelines.grammar import Ints
from tokenizer.timelines.vocabulary import Floats


class KindByNovelty(Term):
    adds_to, tuning = Sum.LATER_KIND, Tuning(4, 3)
    needs = Needs.SEVERAL_VISITS

    def build(self) -> nn.Module:
        kinds = self.features.kind_labels
        return self.table(list(product(kinds, ("new", "again"))), kinds, np.arange(len(kinds)).repeat(2) + 1)

    def __call__(self, view: View) -> Tensor:
        events = view.events
        return self.of(view.sparse(events.position, *self._inputs(view, events, self.features.ordinals(events))), view)

    def step(self) -> Step:
        links = self.links()

        def added(view: View, events: Events, ordinals: Ints) -> np.ndarray:
            row, size = self._inputs(view, events, ordinals)
            found: np.ndarray = links[row] * size[:, None]
            return found

        return added

    def _inputs(self, view: View, events: Events, ordinals: Ints) -> tuple[Ints, Floats]:
        return 2 * self.features.kind[events.token] + (view.past.entry_of(events) >= 0), 1 / (1 + ordinals)

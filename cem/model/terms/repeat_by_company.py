"""Codes that last came together return together: this patient's inhaler with their asthma, and not with their gout."""

from itertools import product

import numpy as np
from torch import Tensor, nn

from cem.model.features import View
from cem.model.past import Events, ranges
from cem.model.terms.term import Needs, Step, Sum, Term, Tuning
from tokenizer.timelines.grammar import Ints
from tokenizer.timelines.vocabulary import Floats

_LEADING = 3  # only the first events of each kind count, so that a panel does not cost its square
_RELATIONS = "new", "last came together", "last came apart"


class RepeatByCompany(Term):
    adds_to, tuning = Sum.LATER_REPEAT, Tuning(6, 4)
    needs = Needs.SEVERAL_VISITS

    def build(self) -> nn.Module:
        kinds = self.features.kind_labels
        return self.table(list(product(kinds, kinds, _RELATIONS)), ["odds"])

    def __call__(self, view: View) -> Tensor:
        entry, cell, size = self._pairs(view, view.events, self.features.ordinals(view.events))
        found = self.of(view.cells(view.past.seen.position[entry], cell[:, None], size[:, None]), view)[:, 0]
        return found.new_zeros(len(view.past.seen.token)).index_add(0, view.tensor(entry), found)

    def step(self) -> Step:
        links = self.links()[:, 0]

        def added(view: View, events: Events, ordinals: Ints) -> np.ndarray:
            entry, cell, size = self._pairs(view, events, ordinals)
            return np.bincount(entry, links[cell] * size, len(view.past.seen.token))

        return added

    def _pairs(self, view: View, events: Events, ordinals: Ints) -> tuple[Ints, Ints, Floats]:
        """Of each event with each code of earlier visits that may still come: that one's entry, a cell and a size."""
        features, past, seen = self.features, view.past, view.past.seen
        leads = (ordinals < _LEADING) & ~features.grammar.closes[events.token] & (past.opened[events.position] == 0)
        events, ordinals = events.take(leads), ordinals[leads]
        event, entry = ranges(*past.entries_from(events.position, features.next_code[events.token]))
        before = np.append(seen.visit, -1)[past.entry_of(events)][event]
        relation = np.where(before < 0, 0, np.where(before == seen.visit[entry], 1, 2))
        kinds = features.kind[events.token][event] * features.kinds + features.kind[seen.token[entry]]
        # A large company must not bring back all of itself each time, or it could only grow.
        alike = (event * features.kinds + features.kind[seen.token[entry]]) * len(_RELATIONS) + relation
        company = np.where(relation == 1, np.bincount(alike)[alike], 1)
        return entry, kinds * len(_RELATIONS) + relation, 1 / np.sqrt((1 + ordinals[event]) * company)

"""Each code from those of recent visits, which fade: a bleed in the weeks after an anti-inflammatory drug, say."""

import numpy as np
from torch import Tensor, nn

from cem.model.features import View
from cem.model.terms.term import CODE_GROWTH, Needs, Sum, Term, Tuning
from tokenizer.timelines.grids import DAY
from tokenizer.timelines.vocabulary import Floats

_FADING = 60 * DAY
_FAINTEST = 0.1


class CodeByRecent(Term):
    adds_to, tuning = Sum.CODE, Tuning(4.5, 1.2, 0.25)
    needs = Needs.SEVERAL_VISITS

    def build(self) -> nn.Module:
        return self.table(self.features.token_labels, self.features.token_labels, growth=CODE_GROWTH)

    def emphasis(self) -> Floats:
        return self.features.code_emphasis * self.features.spare_emphasis

    def __call__(self, view: View) -> Tensor:
        features, seen = self.features, view.past.seen
        weight = np.exp((seen.time - view.time[seen.position]) / _FADING)
        at = np.flatnonzero(
            (weight > _FAINTEST) & view.past.is_from_earlier_visit & ~features.grammar.closes[seen.token]
        )
        position, token = seen.position[at], seen.token[at]
        sizes = features.saturated(position, token, weight[at], few=1)
        return self.of(view.sparse(position, token, sizes, features.emphasis[token]), view)

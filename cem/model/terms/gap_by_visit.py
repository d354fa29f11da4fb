"""The gap to the next visit from the codes of the latest: a wound is looked at again within days, say."""

import numpy as np
from torch import Tensor, nn

from cem.model.features import View, numbered
from cem.model.terms.term import CODE_GROWTH, Needs, Sum, Term, Tuning
from tokenizer.timelines.grids import DAY, GAPS, hats

_KNOTS = np.log(DAY * np.array([2, 10, 45, 270, 1500]))
_SHARES = hats(np.log(GAPS.typical), _KNOTS).T


class GapByVisit(Term):
    adds_to, tuning = Sum.GAP, Tuning(5, 1.5, 0.14)
    needs = Needs.SEVERAL_VISITS

    def build(self) -> nn.Module:
        return self.table(self.features.token_labels, numbered("gap", len(_KNOTS)), growth=CODE_GROWTH)

    def __call__(self, view: View) -> Tensor:
        past, features = view.past, self.features
        seen = past.seen.take(np.flatnonzero(past.is_from_visit_just_ended))
        sizes = features.saturated(seen.position, seen.token, np.ones(len(seen.token)), few=1)
        inputs = view.sparse(seen.position, seen.token, sizes, features.emphasis[seen.token])
        return self.of(inputs, view) @ view.tensor(_SHARES)

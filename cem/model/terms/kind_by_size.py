"""All codes of a kind at once, from the visit's place in the record: the first lists the drugs being taken, say."""

import numpy as np
from torch import Tensor, nn

from cem.model.features import SPAN_KNOTS, View, numbered
from cem.model.terms.term import Needs, Sum, Term, Tuning
from tokenizer.timelines.grids import hats

_ORDINAL_KNOTS, _VISIT_KNOTS = np.log([1, 2, 3, 5, 10, 30]), np.log([1, 2, 4, 8, 16, 40, 150])


class KindBySize(Term):
    adds_to, tuning = Sum.KIND, Tuning(4, 2.2)
    needs = Needs.SEVERAL_VISITS

    def build(self) -> nn.Module:
        inputs = len(_ORDINAL_KNOTS) + 2 * len(_VISIT_KNOTS) + len(SPAN_KNOTS) + 1
        return self.dense(numbered("size", inputs), self.features.kind_labels)

    def __call__(self, view: View) -> Tensor:
        visit, size = view.past.next_visit, view.past.size
        visits = hats(np.log(np.maximum(size.visits, 1)), _VISIT_KNOTS)
        parts = [hats(np.log(visit), _ORDINAL_KNOTS), visits, visits * (visit == 1)[:, None]]
        parts += [hats(size.span, SPAN_KNOTS), (visit >= size.visits)[:, None]]
        return self.of(view.tensor(np.concatenate(parts, 1, dtype=np.float32)), view)

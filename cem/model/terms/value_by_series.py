"""Each value from the earlier ones of its own code: a dose stays the same, and a creatinine drifts."""

import numpy as np
from torch import Tensor, nn

from cem.model.features import RECENCIES, View, numbered, recencies
from cem.model.terms.term import Needs, Sum, Term, Tuning

SERIES_PARTS = "shift", "carry", "latest", "widening", "repeat", "repeat by level"


class ValueBySeries(Term):
    adds_to, tuning = Sum.SERIES, Tuning(2, 0.8)
    needs = Needs.VALUES

    def build(self) -> nn.Module:
        return self.table(
            [*self.features.pairs_of(self.features.valued), *numbered("recency", RECENCIES)], SERIES_PARTS
        )

    def __call__(self, view: View) -> Tensor:
        """`view.events` are those with values."""
        events, slot = view.events, np.cumsum(self.features.valued) - 1
        since = view.time[events.position] - view.past.latest(events)[0]
        cells = [2 * slot[events.token] + ~np.isnan(since), len(self.rows) - RECENCIES + recencies(since)]
        return self.of(view.cells(events.position, np.stack(cells, 1)), view)

"""Each result from the mean of all its earlier ones: a patient's HDL keeps coming back to their own level, say."""

import numpy as np
from torch import Tensor, nn

from cem.model.features import View
from cem.model.terms.term import Needs, Sum, Term, Tuning
from cem.model.terms.value_by_series import SERIES_PARTS

_FACTS = "mean", "only one", "swing", "height"
_GAIN = 2.5  # a mean lies near the latest values, so its distance from them is a small number


class ValueByLevel(Term):
    adds_to, tuning = Sum.SERIES, Tuning(0.9, 0.35, 0.12)
    needs = Needs.RESULTS

    def build(self) -> nn.Module:
        results = [self.features.token_labels[at] for at in np.flatnonzero(self.features.has_linked_value).tolist()]
        return self.table([(result, fact) for result in ("any", *results) for fact in _FACTS], SERIES_PARTS)

    def __call__(self, view: View) -> Tensor:
        """`view.events` are those with values."""
        events, features = view.events, self.features
        entry = view.past.entry_of(events)
        at = np.flatnonzero((entry >= 0) & features.has_linked_value[events.token])
        seen = view.past.seen.take(entry[at])
        mean, is_only = seen.total / seen.times, seen.times == 1
        swing = np.where(is_only, 0, np.tanh(2 * abs(seen.score - mean)) - 0.5)
        values = np.zeros((len(entry), len(_FACTS)))
        values[at] = np.column_stack([_GAIN * (mean - seen.average), is_only, 2 * swing, seen.average / 2])
        rows = np.outer(features.value_slot[events.token] + 1, [0, 1])
        cells = (rows[:, :, None] * len(_FACTS) + np.arange(len(_FACTS))).reshape(-1, 2 * len(_FACTS))
        return self.of(view.cells(events.position, cells, np.tile(values, 2)), view)

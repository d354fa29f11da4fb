"""Each code from how many of its kind the instant has: a calcium is seldom drawn alone, say."""

import numpy as np
from torch import Tensor, nn

from cem.model.features import View
from cem.model.layers import Diagonal
from cem.model.terms.code_by_count import MOST_COUNTED, counted, to_rest_of_kind
from cem.model.terms.term import Needs, Step, Sum, Term, Tuning

_STEPS = np.append(np.diff(np.log1p(np.arange(MOST_COUNTED + 1))), 0)  # of the log of that number


class CodeByPanel(Term):
    adds_to, tuning = Sum.LATER_CODE, Tuning(5, 1.3, 0.005)
    needs = Needs.RESULTS

    def build(self) -> nn.Module:
        self.rows = self.outputs = self.features.token_labels
        self.columns = ["odds"]
        return Diagonal(self.features.tokens)

    def __call__(self, view: View) -> Tensor:
        events, ordinals = counted(view)
        return self.of(to_rest_of_kind(view, events, view.tensor(_STEPS[ordinals])), view)

    def step(self) -> Step:
        kind, weight = self.features.kind, self.layer.get_parameter("weight").detach().cpu().numpy()
        by_kind, steps = self.features.members * weight, _STEPS.astype(np.float32)
        return lambda view, events, ordinals: (
            by_kind[kind[events.token]] * steps[np.minimum(ordinals, MOST_COUNTED), None]
        )

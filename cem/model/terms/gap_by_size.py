"""The gap to the next visit against the time left for each: visits come in bursts, say, and not evenly."""

import numpy as np
import torch
from torch import Tensor, nn

from cem.model.features import View, numbered
from cem.model.terms.term import Needs, Sum, Term, Tuning
from tokenizer.timelines.grids import GAPS, hats

_REMAINING_KNOTS = np.log([2, 3, 5, 10, 30, 100])
_RATIO_KNOTS = np.log(2) * np.array([-8, -6, -4.5, -3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 5])


class GapBySize(Term):
    adds_to, tuning = Sum.GAP, Tuning(3, 2.2)
    needs = Needs.SEVERAL_VISITS

    def build(self) -> nn.Module:
        inputs = [*self.state_labels, *numbered("visits left", len(_REMAINING_KNOTS)), "first gap"]
        return self.dense(inputs, numbered("ratio", len(_RATIO_KNOTS)))

    def __call__(self, view: View) -> Tensor:
        past = view.past
        remaining, is_free = np.maximum(past.visits_left, 1), (past.opened == 0) & (past.visits_left > 1)
        facts = np.column_stack([hats(np.log(remaining), _REMAINING_KNOTS), past.visits == 1]).astype(np.float32)
        outputs = self.of(torch.cat([view.state, view.tensor(facts)], 1) * view.tensor(is_free[:, None]), view)
        ratios = np.log(GAPS.typical) - np.log(past.time_left / remaining)[:, None]
        place = np.interp(ratios, _RATIO_KNOTS, np.arange(len(_RATIO_KNOTS)) * (1 - 1e-9))
        below, above = (outputs.gather(1, view.tensor(place.astype(np.int64) + side)) for side in (0, 1))
        return below.lerp(above, view.tensor(place % 1))

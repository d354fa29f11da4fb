"""All new codes of a kind, from the visit's place in the record: a survey's examination is the last, say.

Calibration goes on to fit its weights to the totals of the same cells.
"""

import numpy as np
from torch import Tensor, nn

from cem.model.features import View, numbered
from cem.model.terms.term import Needs, Sum, Term, Tuning
from tokenizer.timelines.totals import ONSET_CELLS, onset_cells


class CodeByOnset(Term):
    adds_to, tuning = Sum.CODE, Tuning(3, 1.2, 0.03)
    needs = Needs.SEVERAL_VISITS

    def build(self) -> nn.Module:
        return self.table(numbered("onset", ONSET_CELLS), self.features.kind_labels)

    def __call__(self, view: View) -> Tensor:
        features, past = self.features, view.past
        cells = onset_cells(past.size.visits, past.next_visit)
        by_kind = self.of(view.cells(np.arange(len(past)), cells[:, None]), view)
        odds = by_kind @ view.tensor(features.members * (np.arange(features.tokens) < features.clinical.stop))
        places = view.tensor(past.seen.position * features.tokens + past.seen.token)
        return odds.view(-1).index_fill(0, places, 0).view_as(odds)

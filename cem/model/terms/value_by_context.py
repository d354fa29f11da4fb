"""Each result's level and spread from the state and the facts: men have more haemoglobin, say."""

from torch import Tensor, nn

from cem.model.features import View
from cem.model.terms.term import Needs, Sum, Term, Tuning


class ValueByContext(Term):
    adds_to, tuning = Sum.VALUE, Tuning(1.2, 0.5, 0.12)
    needs = Needs.RESULTS

    def build(self) -> nn.Module:
        return self.dense(self.context_labels, self.features.value_labels)

    def __call__(self, view: View) -> Tensor:
        return self.of(view.context, view)

"""Each code from the state and the facts: ear infections come in childhood, say."""

from torch import Tensor, nn

from cem.model.features import View
from cem.model.terms.term import Sum, Term, Tuning


class CodeByContext(Term):
    adds_to, tuning = Sum.CODE, Tuning(2.5, 0.9, 0.045)

    def build(self) -> nn.Module:
        return self.dense(self.context_labels, self.features.token_labels)

    def __call__(self, view: View) -> Tensor:
        return self.of(view.context, view)

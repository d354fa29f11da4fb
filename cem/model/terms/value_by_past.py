"""Each result from every code that the patient has had, and its average value: a high HbA1c in diabetes, say."""

from torch import Tensor, nn

from cem.model.features import View
from cem.model.terms.term import VALUE_GROWTH, Needs, Sum, Term, Tuning


class ValueByPast(Term):
    adds_to, tuning = Sum.VALUE, Tuning(0.55, 0.5, 0.33)
    needs = Needs.RESULTS

    def build(self) -> nn.Module:
        return self.table(self.features.input_labels, self.features.value_labels, growth=VALUE_GROWTH)

    def __call__(self, view: View) -> Tensor:
        return self.of(view.past_inputs, view)

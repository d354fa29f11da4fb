"""All earlier codes of a kind at once, from the state and the facts: this visit is a follow-up, say."""

from itertools import product

from torch import Tensor, nn

from cem.model.features import View
from cem.model.terms.term import Needs, Sum, Term, Tuning


class RepeatByContext(Term):
    adds_to, tuning = Sum.REPEAT, Tuning(2, 1.5)
    needs = Needs.SEVERAL_VISITS

    def build(self) -> nn.Module:
        return self.dense(self.context_labels, list(product(self.features.kind_labels, ("longer ago", "last visit"))))

    def __call__(self, view: View) -> Tensor:
        past, seen = view.past, view.past.seen
        column = 2 * self.features.kind[seen.token] + (seen.visit == past.next_visit[seen.position] - 1)
        found = (
            self.of(view.context, view).view(-1).index_select(0, view.tensor(seen.position * len(self.rows) + column))
        )
        return found * view.tensor(past.is_from_earlier_visit)

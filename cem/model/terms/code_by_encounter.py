"""Each code from the encounters that start at the instant: injuries come to the emergency department, say."""

import numpy as np
from torch import Tensor, nn

from cem.model.features import View
from cem.model.terms.term import CODE_GROWTH, Step, Sum, Term, Tuning


class CodeByEncounter(Term):
    adds_to, tuning = Sum.AFTER_START, Tuning(5, 1.2, 0.16)

    def build(self) -> nn.Module:
        features = self.features
        starts = slice(features.clinical.start)
        return self.table(
            features.token_labels[starts], features.token_labels, features.next_code[starts], growth=CODE_GROWTH
        )

    def __call__(self, view: View) -> Tensor:
        position, token, _ = view.events
        return self.of(view.sparse(position, token, np.ones(len(token)), self.features.emphasis[token]), view)

    def step(self) -> Step:
        links = self.links()
        return lambda view, events, ordinals: links[events.token]

"""Each code from the record's size and the patient's race: counselling fills records of many visits, say."""

import numpy as np
from torch import Tensor, nn

from cem.model.features import Features, View
from cem.model.terms.term import Sum, Term, Tuning
from tokenizer.extract.events import ETHNICITIES, RACES
from tokenizer.timelines.grids import RACE_CELLS, YEAR

_FACTS = "first visit", "visits", "span", *RACES, *ETHNICITIES
_RACE_FACTS = np.array([[name in cell for name in _FACTS[3:]] for cell in RACE_CELLS], dtype=np.float32)


class CodeByRecord(Term):
    adds_to, tuning = Sum.CODE, Tuning(3, 0.8, 0.06)

    @classmethod
    def suits(cls, features: Features) -> bool:
        return features.has_several_visits or bool(features.vocabulary.race_shares)

    def build(self) -> nn.Module:
        return self.dense(_FACTS, self.features.token_labels)

    def __call__(self, view: View) -> Tensor:
        past, vocabulary = view.past, self.features.vocabulary
        sizes = [
            past.next_visit == 1,
            np.log(np.maximum(past.size.visits, 1) / 10),
            np.log1p(past.size.span / YEAR) / 2,
        ]
        # Where no race was released, the sampler draws none, so training must not lean on it.
        races = _RACE_FACTS[past.race] * bool(vocabulary.race_shares)
        return self.of(
            view.tensor(np.column_stack([np.stack(sizes, 1) * self.features.has_several_visits, races])), view
        )

"""Each result from the instant's codes, and the surprise in its values: haematocrit after haemoglobin, say."""

import numpy as np
from torch import Tensor, nn

from cem.model.features import View
from cem.model.past import Events, or_zero
from cem.model.terms.term import CARRY, VALUE_GROWTH, Needs, Step, Sum, Term, Tuning
from tokenizer.timelines.vocabulary import Floats


class ValueByPresent(Term):
    adds_to, tuning = Sum.LATER_VALUE, Tuning(0.6, 0.5, 0.3)
    needs = Needs.RESULTS

    def build(self) -> nn.Module:
        features = self.features
        later_values = np.where(features.is_score, 2 * features.value_slot[features.input_token] + 2, 0)
        return self.table(features.input_labels, features.value_labels, later_values, growth=VALUE_GROWTH)

    def __call__(self, view: View) -> Tensor:
        return self.of(view.instant_inputs(view.events._replace(score=_surprise(view, view.events)), scores=True), view)

    def step(self) -> Step:
        """For values alone: the sampler has all the codes of the instant by then."""
        links = self.links()
        return lambda view, events, ordinals: (
            links[self.features.score_input[events.token]] * _surprise(view, events).astype(np.float32)[:, None]
        )


def _surprise(view: View, events: Events) -> Floats:
    return or_zero(events.score - CARRY * view.past.latest(events)[2])

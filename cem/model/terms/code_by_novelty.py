"""How much of its links to new codes an old code keeps: the tenth visit for asthma seldom brings a first inhaler, say.

The links are those of `code_by_present`, as they stood before this step, so only their share is learned.
"""

import numpy as np
from torch import Tensor, nn

from cem.model.features import View
from cem.model.layers import sums_by_line
from cem.model.past import Events, ranges
from cem.model.terms.term import Needs, Step, Sum, Term, Tuning
from tokenizer.timelines.grammar import Bools, Ints


class CodeByNovelty(Term):
    adds_to, tuning = Sum.LATER_CODE, Tuning(2, 1)
    needs = Needs.SEVERAL_VISITS

    def build(self) -> nn.Module:
        return self.dense(["any"], self.features.kind_labels)

    def __call__(self, view: View) -> Tensor:
        past, old = view.past, view.events.take(self._is_old(view, view.events))
        position, row = map(view.tensor, (old.position, self.features.flag_input[old.token]))
        links = sums_by_line(position, len(past), self._present_links(), row, view.state.new_ones(len(row)))
        links.view(-1).index_fill_(0, view.tensor(past.seen.position * self.features.tokens + past.seen.token), 0)
        return links * (self.of(links.new_ones(len(past), 1), view) @ view.tensor(self._habits_by_kind()))

    def step(self) -> Step:
        shares = self.layer.get_parameter("weight").detach().cpu().numpy()[:, 0] @ self._habits_by_kind()
        links = self._present_links().cpu().numpy() * shares

        def added(view: View, events: Events, ordinals: Ints) -> np.ndarray:
            found = np.zeros((len(events.token), len(shares)), dtype=np.float32)
            if len(at := np.flatnonzero(self._is_old(view, events))):
                found[at] = links[self.features.flag_input[events.token[at]]]
                event, entry = ranges(*view.past.entries_from(events.position[at], events.token[at]))
                found[at[event], view.past.seen.token[entry]] = 0
            return found

        return added

    def _present_links(self) -> Tensor:
        if (links := self.links_of("code_by_present")) is None:
            return self.layer.get_parameter("weight").new_zeros(len(self.features.input_labels), self.features.tokens)
        return links.clamp(min=0)

    def _habits_by_kind(self) -> np.ndarray:
        return self.features.members * np.append(self.features.is_habit, False)

    def _is_old(self, view: View, events: Events) -> Bools:
        is_linked = self.features.flag_input[events.token] >= 0
        is_old: Bools = (view.past.entry_of(events) >= 0) & self.features.is_habit[events.token] & is_linked
        return is_old

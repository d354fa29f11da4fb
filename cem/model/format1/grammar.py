"""The grammar one event at a time, and the kinds of event as format 1 numbers them."""

from collections.abc import Sequence

import numpy as np

from tokenizer.extract.events import Kind
from tokenizer.timelines.grammar import Bools, Grammar, Ints
from tokenizer.timelines.vocabulary import Token

CLINICAL_KINDS = (
    *(Kind.CONDITION, Kind.ALLERGY, Kind.SERVICE_REQUEST, Kind.PROCEDURE, Kind.OBSERVATION, Kind.REPORT),
    *(Kind.MEDICATION_ORDER, Kind.MEDICATION_ADMINISTRATION, Kind.IMMUNIZATION),
)
KINDS = (Kind.SEX, Kind.BIRTH, Kind.ENCOUNTER_START, *CLINICAL_KINDS, Kind.ENCOUNTER_END, Kind.DEATH)
END_OF_RECORD = len(KINDS)  # its column beside the kinds
# Where an event can stand: first, or (outside, inside an encounter) x (same instant, later).
SITUATIONS = 5


class EventGrammar(Grammar):
    def __init__(self, tokens: Sequence[Token]) -> None:
        super().__init__(tokens)
        self.kind = np.array([*(KINDS.index(token.kind) for token in tokens), END_OF_RECORD, END_OF_RECORD])

    def options(self, previous: Ints, opened: Ints) -> Bools:
        """Two columns: whether another token can come at this instant, and whether time can move on."""
        closers = np.flatnonzero(self.closes)
        can_close = (opened[..., None] & self.toggles[closers] > 0) & (
            self.rank[closers] > self.rank[previous][..., None]
        )
        return np.stack([(opened == 0) | can_close.any(axis=-1), (previous != self.start) & ~self.dies[previous]], -1)

    def allowed_tokens(self, previous: Ints, opened: Ints, gap: Ints) -> Bools:
        """Which of the tokens, and the end of the record as the last column, can follow after this gap."""
        floor = np.where(gap == 0, self.rank[previous], -1)
        allowed: Bools = self.rank[: self.start] > floor[..., None]
        allowed[..., self.ruled] &= self.permits(opened[..., None], self.ruled)
        allowed[..., self.end] &= gap == 0
        return allowed

    def situations(self, previous: Ints, opened: Ints, gap: Ints) -> Ints:
        """The row of `Rates.kinds` that applies."""
        return np.where(previous == self.start, 0, 1 + 2 * (opened > 0) + (gap > 0))

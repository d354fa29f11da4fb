"""What every term has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from enum import Enum, auto
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cem.model.features import Features, Labels, View, numbered
from cem.model.interface import Shape
from cem.model.layers import SparseInputs, SparseLinear, emphasize
from cem.model.past import Events
from tokenizer.timelines.grammar import Ints
from tokenizer.timelines.vocabulary import Floats

CODE_GROWTH, VALUE_GROWTH = 0.7, 2.0  # see `SparseLinear`
STATE_SCALE = 0.25  # of the decoder's state, beside facts that lie between 0 and 1
CARRY = 0.6  # the share of a patient's average score that a new one starts from
DEATH_EMPHASIS = 3  # on its links from the past. A record teaches these once, and those of other tokens many times.
_CLEAR = 0.2  # times a term's `learning_rate`: about as far as noise alone takes a weight in one run
_USUAL_RANK, _RANK_POWER, _SHRINKAGE_FACTORS = 150, 0.42, (0.16, 1.3)

# For the sampler: what some new events, with their ordinals within their kind, add to all that follows at the instant.
Step = Callable[[View, Events, Ints], np.ndarray]


class Sum(Enum):
    """What a term adds to. Unless noted, that is a row for each position."""

    DECODER_INPUT = auto()
    STATE = auto()  # the decoder itself
    TIMED_STATE = auto()  # the state, once the instant's time is known
    GAP = auto()  # the log odds of each bin
    CONTENT = auto()  # the log odds of any clinical event, by the class of encounter that starts, or lastly none
    KIND = auto()  # the log odds of all codes of a kind
    CODE = auto()
    REPEAT = auto()  # the log odds of each entry of `past.seen`
    VALUE = auto()  # a mean and a log spread for each linked result
    # From the events of the instant itself, to those after them. These terms also have a `step`.
    AFTER_START = auto()  # of each code. From format 3 on, only these terms see the encounters that start.
    LATER_KIND = auto()
    LATER_CODE = auto()
    LATER_REPEAT = auto()
    LATER_VALUE = auto()
    SERIES = auto()  # for each event with a value: see `value_of`


class Needs(Enum):
    """What a cohort must have for a term to learn anything."""

    SEVERAL_VISITS = auto()
    VALUES = auto()  # of results or doses
    RESULTS = auto()  # whose values depend on other events


class Tuning(NamedTuple):
    """How a term is trained. The numbers were tuned on public cohorts, and a stored model needs none of them.

    The noise of DP-SGD is the same on every weight, so a term learns as well as its part of a patient's clipped
    gradient is large. `emphasis` sets that part. Most links are truly zero, so `shrinkage` moves each weight towards
    zero after every step, by about that share of its learning rate: see `Term.shrunk_part`.
    """

    learning_rate: float  # a multiple of the run's
    emphasis: float = 1
    shrinkage: float = 0


class Term(ABC):
    """One layer, and what it reads. Its weight starts at zero, so a model without the term is one where it is idle.

    `rows` and `columns` label that weight, which is all that `transfer` needs to carry it to another vocabulary.
    """

    adds_to: ClassVar[Sum]
    tuning: ClassVar[Tuning]
    needs: ClassVar[Needs | None] = None
    rows: Labels = ()
    columns: Labels = ()
    outputs: Labels = ()

    def __init__(self, features: Features, shape: Shape, terms: Mapping[str, "Term"]) -> None:
        self.features, self.shape, self._terms = features, shape, terms
        self.state_labels = numbered("state", shape.width)
        self.context_labels = [*self.state_labels, *features.fact_labels]
        self.layer = self.build()
        emphasis = torch.tensor(self.tuning.emphasis * self.emphasis(), dtype=torch.float32)
        self.layer.register_buffer("emphasis", emphasis, persistent=False)

    @classmethod
    def suits(cls, features: Features) -> bool:
        """Whether a new model of this vocabulary gets the term. One with nothing to learn would only gather noise."""
        has = {
            Needs.SEVERAL_VISITS: features.has_several_visits,
            Needs.VALUES: features.valued.any(),
            Needs.RESULTS: features.has_linked_value.any(),
        }
        return cls.needs is None or bool(has[cls.needs])

    @abstractmethod
    def build(self) -> nn.Module: ...

    def emphasis(self) -> Floats | float:
        """On each output, beside that of `tuning`. Codes and values have theirs by rarity."""
        if self.outputs is self.features.token_labels:
            return self.features.code_emphasis
        return self.features.value_emphasis if self.outputs is self.features.value_labels else 1.0

    def shrunk_part(self, weight: Tensor, learning_rate: float) -> Tensor:
        """What a step takes off the weight. The noise of many small links adds up, while a clear one is left alone.

        Links of common codes are few and often real, and those of rare codes are many and mostly noise.
        """
        rate, shrinkage = self.tuning.learning_rate, self.tuning.shrinkage
        by_link = self._shrinkage_factors.to(weight.device).view_as(weight)
        pull = learning_rate * rate * shrinkage * by_link / (1 + (weight / (_CLEAR * rate)).square())
        return weight.clamp(-pull, pull)

    @cached_property
    def _shrinkage_factors(self) -> Tensor:
        commonest = np.argsort(-self.features.rates[:-1], kind="stable")
        ranks: dict[Hashable, int] = {self.features.token_labels[at]: rank for rank, at in enumerate(commonest, 1)}

        def rank_of(label: Hashable) -> int:
            return ranks.get(label) or ranks.get(label[0] if isinstance(label, tuple) else None, _USUAL_RANK)

        rows, columns = (np.array([*map(rank_of, labels)]) / _USUAL_RANK for labels in (self.rows, self.columns))
        return torch.from_numpy(np.outer(rows, columns) ** _RANK_POWER).float().clamp(*_SHRINKAGE_FACTORS)

    @abstractmethod
    def __call__(self, view: View) -> Tensor: ...

    def step(self) -> Step:
        """With the weights as they are now. It must add up to what `__call__` gives for a whole instant."""
        raise NotImplementedError

    def dense(self, inputs: Labels, outputs: Labels, *, at_zero: bool = True) -> nn.Module:
        self.rows, self.columns, self.outputs = outputs, inputs, outputs
        layer = nn.Linear(len(inputs), len(outputs), bias=False)
        if at_zero:
            nn.init.zeros_(layer.weight)
        return layer

    def table(self, inputs: Labels, outputs: Labels, first: Ints | None = None, *, growth: float = 0) -> nn.Module:
        self.rows, self.columns, self.outputs = inputs, outputs, outputs
        return SparseLinear(len(inputs), len(outputs), first, growth=growth)

    def of(self, inputs: Tensor | SparseInputs, view: View) -> Tensor:
        """The layer's outputs. A term may call this once, or its gradient's norm would not be a patient's."""
        if isinstance(inputs, SparseInputs):
            outputs = self.layer(inputs)
        else:  # training wants the windows on the first axis
            outputs = self.layer(inputs.unflatten(0, (int(view.window[-1]) + 1, -1))).flatten(0, 1)
        return emphasize(outputs, self.layer.get_buffer("emphasis"))

    def links_of(self, name: str) -> Tensor | None:
        """Of another term's table, if the model has that term. They have no gradient, so only that term trains them."""
        table = self._terms[name].layer if name in self._terms else None
        return table.links().detach() if isinstance(table, SparseLinear) else None

    def links(self) -> np.ndarray:
        """Of a table, with a last row of zeros for input -1."""
        assert isinstance(self.layer, SparseLinear)
        return np.pad(self.layer.links().detach().cpu().numpy(), ((0, 1), (0, 0)))

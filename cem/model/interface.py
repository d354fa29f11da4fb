"""All that training, the audit, evaluation and sampling know of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, Protocol

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from tokenizer.timelines.codec import Timelines
from tokenizer.timelines.grammar import Grammar, Ints
from tokenizer.timelines.totals import Totals
from tokenizer.timelines.vocabulary import Floats, Vocabulary

HEAD_WIDTH = 16
Windows = list[tuple[int, int]]  # each a patient, and the position in their timeline where it starts
Report = Callable[[float], None]  # takes the share of the work that is done


class Shape(BaseModel):
    """The size of the decoder, and from format 3 on the terms. `context` is the number of positions in a window."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    width: Annotated[int, Field(ge=HEAD_WIDTH, le=1024, multiple_of=HEAD_WIDTH)]
    layers: Annotated[int, Field(ge=1, le=24)]
    context: Annotated[int, Field(ge=8, le=4096)]
    terms: tuple[str, ...] = Field(default=(), exclude_if=lambda terms: not terms)

    @property
    def overlap(self) -> int:
        """How many positions a window repeats of the one before it."""
        return self.context // 4


class Microbatch(Protocol):
    """Some windows as a network's tensors."""

    @property
    def owner(self) -> Tensor:
        """Each window's patient, counted from zero in the order of the timelines."""


class Forecast(NamedTuple):
    """What a network expects of some rows, knowing nothing about them: not even when they come."""

    rows: Ints
    tokens: Floats  # a row of chances for each; the last column is the end of the record
    gap: Floats  # the median in seconds, given that time moves on
    quantile: Floats  # the median of the value, given its time and code


class Network(nn.Module, ABC):
    """A model of timelines. Every trained weight sits in a layer that `cem.training.gradients` knows."""

    def __init__(self, vocabulary: Vocabulary, shape: Shape, grammar: Grammar) -> None:
        super().__init__()
        self.vocabulary, self.shape, self.grammar = vocabulary, shape, grammar
        self.mixed_precision = False  # of the decoder alone: the heads add small terms to large log odds

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def trained_weights(self) -> list[Tensor]:
        return [weight for weight in self.parameters() if weight.requires_grad]

    def trained_names(self) -> list[str]:
        return [name for name, weight in self.named_parameters() if weight.requires_grad]

    def constants(self) -> list[object]:
        """Large parts that never change, which copies can share."""
        return [self.vocabulary, self.grammar]

    @abstractmethod
    def learning_rate_multipliers(self) -> list[float]:
        """One for each trained weight."""

    def most_windows(self) -> int:
        """That one microbatch may hold on a CPU."""
        return 2048

    def regularize(self, learning_rate: float, start: list[Tensor] | None) -> None:
        """Called after each step, with the trained weights as `start_from` left them. It spends nothing."""

    def start_from(self, other: "Network") -> None:
        """Takes over what it can of a released network with a decoder of the same width and depth."""

    @abstractmethod
    def positions(self, timelines: Timelines) -> Ints:
        """How many positions each patient takes."""

    @abstractmethod
    def collate(self, timelines: Timelines, windows: Windows) -> Microbatch:
        """On the network's device. No window may take anything from another patient."""

    @abstractmethod
    def window_losses(self, batch: Any) -> Tensor:
        """The loss of each window. No term may depend on another patient or on the size of the batch."""

    @abstractmethod
    def calibrate(self, totals: Totals, *, samples: int, max_events: int, report: Report = lambda done: None) -> None:
        """Fits the sampler to noisy totals, in rounds of so many samples. It sees no patient, and spends nothing."""

    @abstractmethod
    def negative_log_likelihoods(self, timelines: Timelines) -> Floats:
        """A term for each row, zero for a start token. Those of an instant add up to its log loss."""

    @abstractmethod
    def forecasts(self, timelines: Timelines) -> Iterator[Forecast]:
        """Of every row but the start tokens, in any order."""

    def continued(self, prefixes: Timelines, max_events: Ints, random: np.random.Generator | None) -> Timelines:
        """Each prefix, which must lack its end, and a future for it: the likeliest one if `random` is None.

        A record that gains `max_events` or reaches the greatest age has its encounters closed and ends there.
        """
        whole = self._futures(prefixes, max_events, random)
        patient = whole.patient_of_row()
        is_added = np.arange(len(patient)) - whole.offsets[patient] >= np.diff(prefixes.offsets)[patient]
        return replace(whole, quantile=np.where(is_added, self._calibrated(whole).quantile, whole.quantile))

    @abstractmethod
    def _futures(self, prefixes: Timelines, max_events: Ints, random: np.random.Generator | None) -> Timelines:
        """As `continued`, with the values as they are drawn."""

    @abstractmethod
    def _calibrated(self, timelines: Timelines) -> Timelines:
        """Whole records, with their values corrected as those of `sample` are."""

    @abstractmethod
    def sample(
        self,
        count: int,
        max_events: int,
        random: np.random.Generator,
        demographics: Floats | None = None,
        least_visits: int = 1,
    ) -> Iterator[Timelines]:
        """New patients in batches. `demographics` replaces the vocabulary's shares by sex and age band.

        From format 3 on, only records of `least_visits` or more are drawn, if the model knows of any.
        """

    def with_values(self, timelines: Timelines, luck: Floats) -> Timelines:
        """The same events with new values. `luck` has a normal score for each row, which settles its error."""
        raise NotImplementedError("A model of format 1 cannot draw values alone.")

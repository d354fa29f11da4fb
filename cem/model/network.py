"""A Llama decoder with one position per event and three heads: the gap, the code given it, the value given both.

Every trained weight sits in a `Linear` or an `Embedding` whose input has the windows on its first axis, which is what
lets Opacus give a gradient for each. The heads start at zero, on top of the vocabulary's noisy rates.
"""

from typing import Annotated, Any

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, silu
from transformers import LlamaConfig, LlamaModel

from cem.model.features import CLOCK_FEATURES, FACT_FEATURES, RECENCY_KNOTS, Featurizer, Inputs, Upcoming
from tokenizer.grids import GAP_BINS
from tokenizer.vocabulary import END_OF_RECORD, Vocabulary

HEAD_WIDTH = 16
_FORBIDDEN = -1e9
# Adam moves every weight about as far, noise included, so a wide input is scaled down to keep its sum steady.
_STATE_GAIN, _RESULT_GAIN, _VALUE_GAIN, _CARRY_GAIN = 0.25, 0.5, 0.3, 0.5
_COMMON_SHARE = 0.02  # of its kind's events: a token this common gets the code head's full reach


class Shape(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    width: Annotated[int, Field(ge=HEAD_WIDTH, le=1024, multiple_of=HEAD_WIDTH)]
    layers: Annotated[int, Field(ge=1, le=24)]
    context: Annotated[int, Field(ge=8, le=4096)]

    @property
    def overlap(self) -> int:
        """How many events a window repeats of the one before it."""
        return self.context // 4


class Network(nn.Module):
    gap_prior: Tensor
    code_prior: Tensor
    reach: Tensor
    tracked: Tensor
    tracked_slot: Tensor
    result_slot: Tensor
    value_slot: Tensor
    kind: Tensor

    def __init__(self, vocabulary: Vocabulary, shape: Shape) -> None:
        super().__init__()
        self.shape, self.featurizer = shape, Featurizer(vocabulary)
        width, tracked = shape.width, self.featurizer.tracked
        self.measured = len(self.featurizer.tracked_values)
        self.token_in = nn.Embedding(vocabulary.start + 1, width)
        self.gap_in = nn.Embedding(GAP_BINS, width)
        self.facts_in = nn.Linear(FACT_FEATURES + self.measured + len(tracked), width, bias=False)
        self.decoder = _decoder(shape)
        self.gap_out = nn.Linear(width + CLOCK_FEATURES, GAP_BINS)
        self.next_gap_in = nn.Embedding(GAP_BINS, width)
        self.next_clock_in = nn.Linear(CLOCK_FEATURES, width, bias=False)
        self.mix = nn.Linear(width, width)
        self.code_out = nn.Linear(width, vocabulary.end + 1)
        self.kind_out = nn.Linear(width + CLOCK_FEATURES + self.measured, END_OF_RECORD + 1)
        self.recency_out = nn.Embedding(len(RECENCY_KNOTS) + 2, 1)
        self.carry_out = nn.Embedding(len(RECENCY_KNOTS) + 2, 2)
        self.value_out = nn.Embedding(int(self.featurizer.valued.sum()) + 1, width + self.measured + 4)
        for layer in (self.token_in, self.gap_in, self.next_gap_in):
            nn.init.normal_(layer.weight, std=0.5)
        for head in (self.gap_out, self.code_out, self.kind_out, self.recency_out, self.carry_out, self.value_out):
            for weight in head.parameters():
                nn.init.zeros_(weight)
        for name, values in _fixed_tables(vocabulary, self.featurizer).items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def trained_weights(self) -> list[Tensor]:
        return [weight for weight in self.parameters() if weight.requires_grad]

    def first_weights(self) -> list[Tensor]:
        """Those of the layers that read data. A backward pass that reaches them has passed every layer."""
        layers = [layer for layer in self.modules() if isinstance(layer, nn.Embedding)]
        return [*(layer.weight for layer in layers), self.facts_in.weight, self.next_clock_in.weight]

    def embed(self, inputs: Inputs) -> Tensor:
        embedded: Tensor = self.token_in(inputs.token) + self.gap_in(inputs.gap)
        return embedded + self.facts_in(torch.cat([inputs.facts, inputs.results * _RESULT_GAIN], -1))

    def read(self, embedded: Tensor, cache: Any = None) -> Tensor:
        """The state after each event. Padding goes at the end, where causal attention never sees it."""
        hidden: Tensor = self.decoder(
            inputs_embeds=embedded, cache=cache, use_cache=cache is not None
        ).last_hidden_state
        return hidden

    def gap_logits(self, hidden: Tensor, inputs: Inputs, allowed: Tensor) -> Tensor:
        clock = inputs.facts[..., :CLOCK_FEATURES]
        logits: Tensor = (
            self.gap_out(torch.cat([hidden * _STATE_GAIN, clock], -1)) + self.gap_prior[clock[..., -1].long()]
        )
        return logits.masked_fill(~allowed, _FORBIDDEN)

    def after_gap(self, hidden: Tensor, upcoming: Upcoming) -> Tensor:
        state = hidden + self.next_gap_in(upcoming.gap) + self.next_clock_in(upcoming.clock)
        mixed: Tensor = state + silu(self.mix(state))
        return mixed * _STATE_GAIN

    def code_logits(self, state: Tensor, inputs: Inputs, upcoming: Upcoming) -> Tensor:
        """Each token gets a chance of occurring at this instant; the next one is the first in order that does."""
        by_kind = self.kind_out(torch.cat([state, upcoming.clock, inputs.results[..., : self.measured]], -1))
        odds = self.code_out(state) * self.reach + by_kind[..., self.kind] + self.code_prior[upcoming.situation]
        odds = odds.index_add(-1, self.tracked, self.recency_out(_recency_bins(upcoming.since))[..., 0])
        odds = odds.masked_fill(~upcoming.allowed, _FORBIDDEN)
        return odds + logsigmoid(-odds).cumsum(-1)

    def value_distribution(
        self, state: Tensor, inputs: Inputs, upcoming: Upcoming, token: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Mean and log standard deviation of the next value's normal score."""
        results = inputs.results[..., : self.measured]
        own = self.tracked_slot[token].unsqueeze(-1)
        last = nn.functional.pad(results, (0, 1)).gather(-1, self.result_slot[token].unsqueeze(-1))[..., 0]
        since = nn.functional.pad(upcoming.since, (0, 1), value=torch.nan).gather(-1, own)[..., 0]
        carry, narrowing = (self.carry_out(_recency_bins(since)) * _CARRY_GAIN).unbind(-1)
        weights = self.value_out(self.value_slot[token]) * _VALUE_GAIN
        shift, own_carry, spread, own_narrowing = weights[..., -4:].unbind(-1)
        mean = (
            shift
            + (0.5 + carry + own_carry) * last
            + (weights[..., :-4] * torch.cat([state, results * _RESULT_GAIN], -1)).sum(-1)
        )
        log_spread = spread + (narrowing + own_narrowing - 0.15) * ~since.isnan()
        return mean, log_spread.clamp(-3, 0.5)


def _recency_bins(since: Tensor) -> Tensor:
    return torch.where(since.isnan(), len(RECENCY_KNOTS) + 1, torch.bucketize(since, RECENCY_KNOTS.to(since.device)))


def _decoder(shape: Shape) -> nn.Module:
    config = LlamaConfig(
        vocab_size=3,
        hidden_size=shape.width,
        intermediate_size=2 * shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.width // HEAD_WIDTH,
        max_position_embeddings=shape.context,
        initializer_range=shape.width**-0.5 / 2,
    )
    decoder: nn.Module = LlamaModel(config)
    del decoder.embed_tokens  # unused, and Opacus expects a gradient for every weight
    for name, weight in decoder.named_parameters():
        # The norms' gains add nothing to the layers after them, and Opacus has no quick rule for them.
        weight.requires_grad_("norm" not in name)
    return decoder


def _fixed_tables(vocabulary: Vocabulary, featurizer: Featurizer) -> dict[str, np.ndarray]:
    kind, rates = featurizer.grammar.kind[:-1], np.array(vocabulary.rates.tokens) + 1e-12
    within_kind = rates / np.bincount(kind, rates)[kind]
    chance = np.array(vocabulary.rates.kinds)[:, kind] * within_kind + 1e-12
    tracked, measured = featurizer.tracked, featurizer.tracked[featurizer.tracked_values]

    def slots(tokens: np.ndarray) -> np.ndarray:
        slot = np.full(len(featurizer.valued), len(tokens))
        slot[tokens] = np.arange(len(tokens))
        return slot

    return {
        "gap_prior": np.log(np.array(vocabulary.rates.gaps) + 1e-12).astype(np.float32),
        "code_prior": np.log(chance).astype(np.float32),
        # Noise moves a rare token's weights as far as a common one's, with less to pull them back.
        "reach": np.clip(np.sqrt(within_kind / _COMMON_SHARE), 0.05, 1).astype(np.float32),
        "kind": kind,
        "tracked": tracked,
        "tracked_slot": slots(tracked),
        "result_slot": slots(measured),
        "value_slot": slots(np.flatnonzero(featurizer.valued)),
    }

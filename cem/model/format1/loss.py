"""The loss of each window. No term depends on another patient or on the size of the batch."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from cem.model.format1.batches import Microbatch
from cem.model.format1.features import Inputs, Instant
from cem.model.format1.network import Layers, at_this_instant, first_to_occur
from cem.model.heads import Value

_LEAST_HAZARD = 1e-30  # keeps a logarithm finite where no token is allowed, as in padding


class Predictions(NamedTuple):
    """`gap` and `then` are for the picked positions. Only `then` and the value are told the true gap."""

    hidden: Tensor
    now: Tensor  # logits of each token at this instant, and lastly of time moving on
    gap: Tensor
    then: Tensor
    value: Value


def predict(network: Layers, batch: Microbatch) -> Predictions:
    hidden, odds, gap, value = _outputs(network, batch)
    now, then = odds.tensor_split([hidden.shape[1]], 1)
    return Predictions(hidden, at_this_instant(now, batch.options), gap, first_to_occur(then)[..., :-1], value)


def _outputs(network: Layers, batch: Microbatch) -> tuple[Tensor, Tensor, Tensor, Value]:
    """The states, the tokens' odds, the gaps' logits and the values. The odds of `then` follow those of `now`."""
    hidden, picked = network.read(network.embed(batch.inputs)), picked_positions(batch)
    before = hidden[picked]
    inputs = Inputs(*(torch.cat([part, part[picked]], 1) for part in batch.inputs))
    instants = Instant(*(torch.cat(parts, 1) for parts in zip(batch.now, batch.then, strict=True)))
    return (
        hidden,
        network.code_odds(torch.cat([hidden, before], 1), inputs, instants),
        network.gap_logits(before, batch.gap_inputs),
        network.value(hidden, batch.inputs, batch.now.recency.index_put(picked, batch.then.recency), batch.token),
    )


def picked_positions(batch: Microbatch) -> tuple[Tensor, Tensor]:
    return torch.arange(len(batch.picked), device=batch.picked.device).unsqueeze(-1), batch.picked


def log_losses(network: Layers, batch: Microbatch) -> tuple[Tensor, Tensor]:
    """At each position, the log loss of the next gap and token together, and of the next value's normal score."""
    (_, odds, gap_logits, value), picked = _outputs(network, batch), picked_positions(batch)
    gap, token, (can_stay, can_move) = batch.then.gap, batch.token[picked], batch.options.unbind(-1)
    choice = batch.token.index_put(picked, torch.where(gap > 0, odds.shape[-1], token))
    both = _first_log_loss(odds, torch.cat([choice, token], 1), must_occur=torch.cat([~can_move, gap > 0], 1))
    now, then = both.tensor_split([choice.shape[1]], 1)
    later = (_log_loss(gap_logits, (gap - 1).clamp(min=0)) + then) * (gap > 0)
    event = (now * can_stay).scatter_add(1, batch.picked, later)
    return event, _value_log_loss(value, batch.score.nan_to_num(0)) * ~batch.score.isnan()


def _value_log_loss(value: Value, score: Tensor) -> Tensor:
    distance = (score - value.mean) * torch.exp(-value.log_spread)
    drawn = distance.square() / 2 + value.log_spread + softplus(value.repeat_odds)
    return torch.where((score == value.last) & (score != 0), softplus(-value.repeat_odds), drawn)


def _first_log_loss(odds: Tensor, token: Tensor, *, must_occur: Tensor) -> Tensor:
    """The log loss under `first_to_occur`, in fewer passes over the tokens. One past the last token stands for none."""
    hazards, tokens = softplus(odds), odds.shape[-1]
    reached = (token.unsqueeze(-1) + 1.0 - torch.arange(tokens, device=odds.device, dtype=odds.dtype)).clamp_(0, 1)
    chosen = odds.gather(-1, token.clamp(max=tokens - 1).unsqueeze(-1)).squeeze(-1) * (token < tokens)
    any_occurs = -torch.expm1(-hazards.sum(-1).clamp(min=_LEAST_HAZARD))
    return (hazards * reached).sum(-1) - chosen + any_occurs.log() * must_occur


def _log_loss(logits: Tensor, target: Tensor) -> Tensor:
    return -logits.log_softmax(-1).gather(-1, target.unsqueeze(-1)).squeeze(-1)

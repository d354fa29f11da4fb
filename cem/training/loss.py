"""The loss of each window. No term depends on another patient or on the size of the batch."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from cem.model.features import Inputs
from cem.model.network import Network, Value, at_this_instant, first_to_occur
from cem.training.batches import Microbatch


class Predictions(NamedTuple):
    """`gap` and `then` are for the picked positions. Only `then` and the value are told the true gap."""

    hidden: Tensor
    now: Tensor  # logits of each token at this instant, and lastly of time moving on
    gap: Tensor
    then: Tensor
    value: Value


def predict(network: Network, batch: Microbatch) -> Predictions:
    hidden = network.read(network.embed(batch.inputs))
    picked = picked_positions(batch)
    before, inputs = hidden[picked], Inputs(*(part[picked] for part in batch.inputs))
    recency = batch.now.recency.index_put(picked, batch.then.recency)
    return Predictions(
        hidden,
        at_this_instant(network.code_odds(hidden, batch.inputs, batch.now), batch.options),
        network.gap_logits(before, batch.outlook),
        first_to_occur(network.code_odds(before, inputs, batch.then))[..., :-1],
        network.value(hidden, batch.inputs, recency, batch.token),
    )


def picked_positions(batch: Microbatch) -> tuple[Tensor, Tensor]:
    return torch.arange(len(batch.picked), device=batch.picked.device).unsqueeze(-1), batch.picked


def surprises(network: Network, batch: Microbatch) -> tuple[Tensor, Tensor]:
    """At each position, the log loss of the next gap and token together, and of the next value's normal score."""
    predicted, picked = predict(network, batch), picked_positions(batch)
    gap, token = batch.then.gap, batch.token[picked]
    later = (_surprise(predicted.gap, (gap - 1).clamp(min=0)) + _surprise(predicted.then, token)) * (gap > 0)
    choice = batch.token.index_put(picked, torch.where(gap > 0, predicted.now.shape[-1] - 1, token))
    value = _value_surprise(predicted.value, batch.score.nan_to_num(0)) * ~batch.score.isnan()
    return _surprise(predicted.now, choice).scatter_add(1, batch.picked, later), value


def window_losses(network: Network, batch: Microbatch) -> Tensor:
    event, value = surprises(network, batch)
    return ((event + value) * batch.weight).sum(1)


def _value_surprise(value: Value, score: Tensor) -> Tensor:
    distance = (score - value.mean) * torch.exp(-value.log_spread)
    drawn = distance.square() / 2 + value.log_spread + softplus(value.repeat_odds)
    return torch.where((score == value.last) & (score != 0), softplus(-value.repeat_odds), drawn)


def _surprise(logits: Tensor, target: Tensor) -> Tensor:
    return -logits.log_softmax(-1).gather(-1, target.unsqueeze(-1)).squeeze(-1)

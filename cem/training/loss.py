"""The loss of each window. No term depends on another patient or on the size of the batch."""

import torch
from torch import Tensor

from cem.model.network import Network
from cem.training.batches import Microbatch


def window_losses(network: Network, batch: Microbatch) -> Tensor:
    inputs, upcoming = batch.inputs, batch.upcoming
    hidden = network.read(network.embed(inputs))
    state = network.after_gap(hidden, upcoming)
    gap = _surprise(network.gap_logits(hidden, inputs, batch.allowed_gaps), upcoming.gap)
    code = _surprise(network.code_logits(state, inputs, upcoming), batch.token)
    mean, log_spread = network.value_distribution(state, inputs, upcoming, batch.token)
    distance = (batch.score.nan_to_num(0) - mean) * torch.exp(-log_spread)
    value = (distance.square() / 2 + log_spread) * ~batch.score.isnan()
    return ((gap + code + value) * batch.weight).sum(1)


def _surprise(logits: Tensor, target: Tensor) -> Tensor:
    return -logits.log_softmax(-1).gather(-1, target.unsqueeze(-1)).squeeze(-1)

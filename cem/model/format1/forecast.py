"""What a network expects next, knowing nothing about the event itself: not even when it comes."""

from collections.abc import Iterator

import torch
from scipy.special import ndtr
from torch import Tensor

from cem.model.format1.batches import collate, rows_of
from cem.model.format1.features import Inputs, Moment
from cem.model.format1.histories import Histories
from cem.model.format1.loss import predict
from cem.model.format1.network import Layers, first_to_occur
from cem.model.interface import Forecast
from cem.model.windows import Batcher
from tokenizer.timelines.codec import Timelines
from tokenizer.timelines.grids import TYPICAL_GAPS

_GAPS_IN_A_GROUP = 5  # the likeliest of each group stands for it


@torch.inference_mode()
def forecasts(network: Layers, timelines: Timelines) -> Iterator[Forecast]:
    for windows in Batcher(timelines, network).all_windows(positions=2048):
        batch = collate(timelines, windows, network.featurizer, network.shape)
        counted, predicted = batch.weight > 0, predict(network, batch)
        rows = rows_of(timelines, windows, network.shape)
        rows, moment = rows[counted.numpy()], Histories(timelines, network.featurizer, rows).moment()[counted.numpy()]
        hidden, inputs = predicted.hidden[counted], Inputs(*(part[counted] for part in batch.inputs))
        now = predicted.now[counted].softmax(-1)
        gaps = network.gap_logits(hidden, network.featurizer.gap_inputs(moment)).softmax(-1)
        tokens = now[:, :-1] + now[:, -1:] * _after_any_gap(network, hidden, inputs, moment, gaps)
        value = predicted.value
        score = torch.where(value.repeat_odds > 0, value.last, value.mean)[counted]
        median = (gaps.cumsum(-1) < 0.5).sum(-1).numpy()
        yield Forecast(rows + 1, tokens.double().numpy(), TYPICAL_GAPS[median], ndtr(score.numpy()))


def _after_any_gap(network: Layers, hidden: Tensor, inputs: Inputs, moment: Moment, gaps: Tensor) -> Tensor:
    total = torch.zeros(())
    for first in range(0, gaps.shape[-1], _GAPS_IN_A_GROUP):
        group = gaps[:, first : first + _GAPS_IN_A_GROUP]
        likeliest = first + group.argmax(-1).numpy()
        then = network.featurizer.instant(moment, likeliest + 1, moment.elapsed + TYPICAL_GAPS[likeliest])
        chances = first_to_occur(network.code_odds(hidden, inputs, then))[:, :-1].softmax(-1)
        total = total + group.sum(-1, keepdim=True) * chances
    return total

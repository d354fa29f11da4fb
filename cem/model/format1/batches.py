"""Windows as tensors."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cem.model.format1.features import Featurizer, GapInputs, Inputs, Instant
from cem.model.format1.histories import Histories
from cem.model.interface import Shape, Windows
from tokenizer.timelines.codec import Timelines
from tokenizer.timelines.grammar import Ints


class Microbatch(NamedTuple):
    """Whole patients: all the windows that a patient has in this step are in one microbatch."""

    inputs: Inputs
    options: Tensor  # whether the grammar lets another event come at this instant, and whether it lets time move on
    now: Instant
    picked: Tensor  # the positions that the next two fields describe: all after which time moves on
    gap_inputs: GapInputs
    then: Instant
    token: Tensor
    score: Tensor
    weight: Tensor  # of each position in its patient's loss; zero for padding and for what a window repeats
    owner: Tensor  # each window's patient, counted from zero


def rows_of(timelines: Timelines, windows: Windows, shape: Shape) -> Ints:
    """The row at each position. Padding repeats a window's last."""
    patient, start = np.array(windows).T
    first, last = timelines.offsets[patient] + start, timelines.offsets[patient + 1] - 2
    steps = np.arange(min(int((last - first).max()) + 1, shape.context))
    return np.minimum(first[:, None] + steps, last[:, None])


def collate(timelines: Timelines, windows: Windows, featurizer: Featurizer, shape: Shape) -> Microbatch:
    start, rows = np.array(windows)[:, 1], rows_of(timelines, windows, shape)
    histories = Histories(timelines, featurizer, rows)
    is_new = (start[:, None] == 0) | (np.arange(rows.shape[1]) >= shape.overlap)
    counted, moment = is_new & (np.diff(rows, prepend=-1) > 0), histories.moment()
    # Most events share the instant before them, so the few that move time on are picked out, padded with others.
    moves = histories.gap[histories.at + 1] > 0
    picked = np.arange(len(rows))[:, None], np.argsort(~moves, kind="stable")[:, : max(moves.sum(1).max(), 1)]
    before, after = moment[picked], histories.at[picked] + 1
    return Microbatch(
        inputs=featurizer.inputs(moment),
        options=torch.from_numpy(featurizer.grammar.options(moment.token, moment.opened)),
        now=featurizer.instant(moment, np.zeros_like(moment.gap), moment.elapsed),
        picked=torch.from_numpy(picked[1]),
        gap_inputs=featurizer.gap_inputs(before),
        then=featurizer.instant(before, histories.gap[after], histories.elapsed[after]),
        token=torch.from_numpy(histories.token[histories.at + 1]),
        score=torch.from_numpy(histories.score[histories.at + 1]).float(),
        weight=torch.from_numpy(counted).float(),
        owner=torch.from_numpy(histories.owner),
    )

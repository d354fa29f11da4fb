"""A linear layer for inputs that are mostly zero, and a way to choose each layer's part of a clipped gradient."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, softplus

from tokenizer.timelines.grammar import Ints


@dataclass(frozen=True, eq=False)
class SparseInputs:
    """The entries that are not zero, sorted by their `line`. Each line gives one line of outputs."""

    line: Tensor
    column: Tensor
    value: Tensor
    emphasized: Tensor  # stands for `value` in the gradient: see `emphasize`
    window: Tensor  # of each line

    @staticmethod
    def of(
        line: Ints, column: Ints, value: np.ndarray, emphasis: np.ndarray | float, window: Ints, device: torch.device
    ) -> "SparseInputs":
        value = value.astype(np.float32)
        arrays = (line, column, value, (value * emphasis).astype(np.float32), window)
        return SparseInputs(*(torch.from_numpy(array).to(device) for array in arrays))


def sums_by_line(line: Tensor, lines: int, table: Tensor, row: Tensor, factor: Tensor) -> Tensor:
    """For each line, the sum of its entries' rows of the table, each times its factor. `line` must be sorted."""
    if table.shape[1] == 1:  # several times quicker
        return table.new_zeros(lines).index_add_(0, line, table[:, 0].index_select(0, row) * factor)[:, None]
    offsets = torch.from_numpy(np.searchsorted(line.cpu().numpy(), np.arange(lines))).to(line.device)
    return embedding_bag(row, table, offsets, mode="sum", per_sample_weights=factor)


class SparseLinear(nn.Module):
    """Starts at zero. With `first_output`, each input reaches only the outputs from that one on, as in MADE.

    With `growth` a link grows faster than its weight, so that strong ones arrive while noise leaves the rest small.
    """

    first_output: Tensor
    mask: Tensor | None

    def __init__(self, inputs: int, outputs: int, first_output: Ints | None = None, *, growth: float = 0) -> None:
        super().__init__()
        self._growth = growth
        self.fixed: Tensor | None = None  # the links, while the sampler holds them
        self.weight = nn.Parameter(torch.zeros(inputs, outputs))
        first = torch.zeros(inputs, dtype=torch.int64) if first_output is None else torch.from_numpy(first_output)
        self.register_buffer("first_output", first, persistent=False)
        mask = None if first_output is None else (torch.arange(outputs) >= first[:, None]).float()
        self.register_buffer("mask", mask, persistent=False)

    def links(self) -> Tensor:
        if self.fixed is not None:
            return self.fixed
        links: Tensor = self.weight
        if self._growth:  # Adam would undo the factor in the gradient, so it is left out
            links = links + (links * links.abs()).detach() * self._growth
        return links if self.mask is None else links * self.mask

    def forward(self, inputs: SparseInputs) -> Tensor:
        outputs: Tensor = _SparseProduct.apply(self.links(), inputs)
        return outputs


class Diagonal(nn.Module):
    """Each output is its own input times a weight, which starts at zero."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(size))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * self.weight


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, links: Tensor, inputs: SparseInputs) -> Tensor:
        context.inputs, context.shape = inputs, links.shape
        return sums_by_line(inputs.line, len(inputs.window), links.detach(), inputs.column, inputs.value)

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, None]:
        """Private training never comes here: it takes each patient's gradient from the slopes."""
        inputs = context.inputs
        terms = slopes[inputs.line] * inputs.emphasized[:, None]
        return slopes.new_zeros(context.shape).index_add_(0, inputs.column, terms), None


class _Emphasis(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, outputs: Tensor, factor: Tensor) -> Tensor:
        context.factor = factor
        return outputs.view_as(outputs)

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, None]:
        return slopes * context.factor, None


def emphasize(outputs: Tensor, factor: Tensor) -> Tensor:
    """The same outputs, with their gradient scaled.

    Adam undoes the scale, so all that changes is their part of a clipped gradient, and so how far it rises above the
    noise. The factor is applied before clipping, and has no bearing on the guarantee.
    """
    if not outputs.requires_grad:
        return outputs
    emphasized: Tensor = _Emphasis.apply(outputs, factor)
    return emphasized


class _Hazard(torch.autograd.Function):
    """A product of chances is several times quicker than a sum of their logarithms, and its gradient is as exact."""

    @staticmethod
    def forward(context: Any, odds: Tensor) -> Tensor:
        context.chances = chances = odds.sigmoid()
        expected = chances.sum(1)
        return torch.where(expected < 1e-3, expected, -(1 - chances).prod(1).clamp(min=1e-30).log())

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> Tensor:
        scaled: Tensor = context.chances * slopes[:, None]
        return scaled


def hazard(odds: Tensor) -> Tensor:
    """For each line of log odds, minus the log chance that none of them occurs."""
    found: Tensor = _Hazard.apply(odds) if odds.requires_grad else softplus(odds).sum(1)
    return found

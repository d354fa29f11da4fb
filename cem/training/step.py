"""The private step: DP-SGD (Abadi et al., CCS 2016) whose unit is a patient, added or removed, and not a row.

Sensitivity: `clip_norm` in L2, because a patient's windows are summed first and clipped once. Together with the
Poisson sample in `batches.py`, this is all of training that the guarantee rests on.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from opacus.optimizers import DPOptimizer
from torch import Tensor

from tokenizer.privacy.noise import secure_generator


class PatientClipper:
    """Sums the clipped gradients of patients, in float32, with Opacus's clipping."""

    def __init__(self, weights: Sequence[Tensor], *, clip_norm: float) -> None:
        never_stepped = torch.optim.SGD(weights)
        self._opacus = DPOptimizer(never_stepped, noise_multiplier=0, max_grad_norm=clip_norm, expected_batch_size=1)

    def add_patients(self, owner: Tensor) -> None:
        """`owner` numbers the patient of each row of the gradients that the last backward pass left."""
        weights, patients = self._opacus.params, int(owner.max()) + 1
        if patients < len(owner):
            for weight in weights:
                weight.grad_sample = weight.new_zeros(patients, *weight.shape).index_add_(0, owner, weight.grad_sample)
        broken = ~torch.stack([weight.grad_sample.flatten(1).sum(1) for weight in weights]).isfinite().all(0)
        if broken.any():
            for weight in weights:
                weight.grad_sample[broken] = 0
        self._opacus.clip_and_accumulate()
        for weight in weights:
            weight.grad_sample = weight.grad = None

    def take_sum(self) -> list[Tensor]:
        weights = self._opacus.params
        total = [torch.zeros_like(weight) if weight.summed_grad is None else weight.summed_grad for weight in weights]
        for weight in weights:
            weight.summed_grad = None
        return total


class NoisyOptimizer(DPOptimizer):
    """Takes one step for each Poisson sample, even an empty one, with noise that no seed can reach."""

    def __init__(
        self, optimizer: torch.optim.Optimizer, *, noise_multiplier: float, clip_norm: float, expected_batch: float
    ) -> None:
        super().__init__(
            optimizer, noise_multiplier=noise_multiplier, max_grad_norm=clip_norm, expected_batch_size=expected_batch
        )
        self._noise = secure_generator()

    def step_on(self, clipped_sums: Sequence[Sequence[Tensor]]) -> None:
        """Each of the sums is over other patients, with one tensor for each of `self.params`."""
        for weight, *parts in zip(self.params, *clipped_sums, strict=True):
            weight.summed_grad = torch.stack(parts).sum(0)
        self.step()

    def add_noise(self) -> None:
        for weight in self.params:
            noise = torch.from_numpy(self._noise.standard_normal(weight.shape).astype(np.float32)).to(weight.device)
            weight.grad = weight.summed_grad + noise * (self.noise_multiplier * self.max_grad_norm)
            weight.summed_grad = None

    def pre_step(self, closure: Any = None) -> bool:
        self.add_noise()
        for weight in self.params:
            # The expected size, from a noisy count. The actual one would tell whether a patient was drawn.
            weight.grad /= self.expected_batch_size
        return True

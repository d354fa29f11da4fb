"""Computes the clipped gradients of one Poisson sample, on every core."""

import copy
import os
import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from cem.model.interface import Microbatch, Network, Windows
from cem.model.windows import Batcher
from cem.training.gradients import Dense, Gradient, Layer, layer_gradients
from cem.training.step import PatientClipper
from privacy_audit.canaries import GRADIENT_CANARIES
from tokenizer.timelines.grammar import Ints

_CANARY_NORMS = 1000  # a canary's gradient before clipping, so that a clip that fails shows
_MOST_THREADS = 4  # beyond this they wait for the interpreter


def dummy_weight(network: Network) -> Tensor:
    """The gradient canaries' own. It comes after the network's weights, and is never published."""
    return torch.zeros(GRADIENT_CANARIES, device=network.device, requires_grad=True)


class Worker:
    """A copy of the network that shares its weights, and holds gradients of its own."""

    def __init__(self, network: Network, clip_norm: float, *, mixed_precision: bool) -> None:
        self.network = copy.deepcopy(network, {id(part): part for part in network.constants()})
        self.network.mixed_precision = mixed_precision
        for weight, shared in zip(self.network.parameters(), network.parameters(), strict=True):
            weight.data = shared.data
        self._calls: list[tuple[Layer, Tensor, Tensor]] = []
        for layer in self.network.modules():
            if isinstance(layer, Layer):
                layer.register_forward_hook(lambda layer, inputs, output: self._calls.append((layer, *inputs, output)))
        self._dummy, self._canary_size = dummy_weight(network), _CANARY_NORMS * clip_norm
        self.clipper = PatientClipper([*self.network.trained_weights(), self._dummy], clip_norm=clip_norm)

    def add(self, batch: Microbatch) -> None:
        patients = int(batch.owner.max()) + 1
        gradients: dict[Tensor, Gradient] = {}
        for layer, inputs, slopes in self.backward(batch):
            gradients |= layer_gradients(layer, inputs, slopes, batch.owner, patients)
        self.clipper.add_patients(gradients)

    def backward(self, batch: Microbatch) -> Iterator[tuple[Layer, Tensor, Tensor]]:
        """Each layer once, with its inputs and the gradients of its outputs."""
        self._calls.clear()
        loss = self.network.window_losses(batch).sum()
        # Stopping at the layers' outputs spares torch's own sums over the batch, which nothing may use.
        slopes = torch.autograd.grad(loss, [output for *_, output in self._calls])
        # Two calls would have one gradient, whose norm does not follow from theirs.
        if len({layer for layer, *_ in self._calls}) < len(self._calls):
            raise RuntimeError("A layer was called twice; join its inputs along the positions instead.")
        return (
            (layer, inputs.detach() if isinstance(inputs, Tensor) else inputs, slope)
            for (layer, inputs, _), slope in zip(self._calls, slopes, strict=True)
        )

    def add_canaries(self, coordinates: Ints) -> None:
        """Each is a patient whose whole gradient lies on one coordinate of the dummy weight."""
        axes = nn.functional.one_hot(torch.from_numpy(coordinates).long(), GRADIENT_CANARIES).to(self._dummy)
        self.clipper.add_patients({self._dummy: Dense(axes * self._canary_size)})


class WorkerPool:
    """Torch's own threads gain little on matrices this small, so each core takes whole microbatches instead."""

    def __init__(self, workers: list[Worker], threads: ThreadPoolExecutor) -> None:
        self._workers, self._threads = workers, threads

    def clipped_sums(self, batcher: Batcher, groups: Sequence[Windows], canaries: Ints) -> list[list[Tensor]]:
        if len(canaries):
            self._workers[0].add_canaries(canaries)
        idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in self._workers:
            idle.put(worker)

        def add(group: Windows) -> None:
            worker = idle.get()
            try:
                worker.add(batcher.collate(group))
            finally:
                idle.put(worker)

        list(self._threads.map(add, groups))
        return [worker.clipper.take_sum() for worker in self._workers]


@contextmanager
def worker_pool(network: Network, clip_norm: float, *, mixed_precision: bool = False) -> Iterator[WorkerPool]:
    """Clipping is in float32, whatever the decoder's precision."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    free_cores = max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))  # torchrun's processes share them
    size = 1 if network.device.type == "cuda" else min(free_cores, _MOST_THREADS)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(size)
    try:
        yield WorkerPool([Worker(network, clip_norm, mixed_precision=mixed_precision) for _ in range(size)], pool)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)

"""Computes the clipped gradients of one Poisson sample, on every core."""

import copy
import os
import queue
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from opacus import GradSampleModule
from torch import Tensor

from cem.model.network import Network
from cem.training.batches import Batcher, Microbatch, Windows
from cem.training.loss import window_losses
from cem.training.step import PatientClipper

_MOST_THREADS = 4  # beyond this they wait for the interpreter


class Worker:
    """A copy of the network that shares its weights, and holds gradients of its own."""

    def __init__(self, network: Network, clip_norm: float) -> None:
        self.network = copy.deepcopy(network)
        for own, shared in zip(self.network.parameters(), network.parameters(), strict=True):
            own.data = shared.data
        GradSampleModule(self.network, loss_reduction="sum")
        self.clipper = PatientClipper(self.network.trained_weights(), clip_norm=clip_norm)

    def add(self, batch: Microbatch) -> None:
        batch = batch.to(self.network.gap_prior.device)
        # Asking only for the first layers' gradients spares the others' batch sums, which nothing uses.
        torch.autograd.backward(window_losses(self.network, batch).sum(), inputs=self.network.first_weights())
        self.clipper.add_patients(batch.owner)


class Crew:
    """Torch's own threads gain little on matrices this small, so each core takes whole microbatches instead."""

    def __init__(self, workers: list[Worker], pool: ThreadPoolExecutor) -> None:
        self._workers, self._pool = workers, pool

    def clipped_sums(self, batcher: Batcher, groups: Sequence[Windows]) -> list[list[Tensor]]:
        idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in self._workers:
            idle.put(worker)

        def add(group: Windows) -> None:
            worker = idle.get()
            try:
                worker.add(batcher.collate(group))
            finally:
                idle.put(worker)

        list(self._pool.map(add, groups))
        return [worker.clipper.take_sum() for worker in self._workers]


@contextmanager
def hired_crew(network: Network, clip_norm: float) -> Iterator[Crew]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    size = 1 if network.gap_prior.is_cuda else min(cores, _MOST_THREADS)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(size)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook is firing")  # as it must, on the first layers
            yield Crew([Worker(network, clip_norm) for _ in range(size)], pool)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)

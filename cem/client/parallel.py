"""Runs jobs that wait on a server, several at a time."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager
from itertools import islice
from typing import TypeVar

from tokenizer.progress import Advance

Job = TypeVar("Job")
Result = TypeVar("Result")
WAKE_SECONDS = 0.2  # once polars is imported, Ctrl-C no longer ends a wait that has no timeout


def in_parallel(
    work: Callable[[Job], Result], jobs: Iterable[Job], bar: AbstractContextManager[Advance], threads: int = 4
) -> list[Result]:
    """Results in the order of finishing. Few jobs are in memory at once, and none starts after a failure."""
    waiting, results = iter(jobs), list[Result]()
    running: set[Future[Result]] = set()
    with bar as advance:
        while running := running | {_started(work, job) for job in islice(waiting, threads - len(running))}:
            finished, running = wait(running, timeout=WAKE_SECONDS, return_when=FIRST_COMPLETED)
            if finished:
                results += [future.result() for future in finished]
                advance(len(results), "")
    return results


def _started(work: Callable[[Job], Result], job: Job) -> Future[Result]:
    """Python waits for a pool's threads before it exits, and so for a server that has stalled."""
    future = Future[Result]()

    def run() -> None:
        try:
            future.set_result(work(job))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future

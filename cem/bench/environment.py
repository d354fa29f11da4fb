"""A folder of tasks on the embedded server, for `cem bench` and for reinforcement learning."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Self

import httpx2

from cem.bench.episode import Episode
from cem.bench.grading.judge import Judge
from cem.bench.suite import read_suite, screened
from cem.bench.tools.session import Session
from cem.bench.tools.workbench import ToolConfig
from cem.folders.cohort import ReleasedCohort, open_cohort
from cem.server.hosting import serving
from tokenizer.errors import InputError


@contextmanager
def embedded_server(cohort: ReleasedCohort) -> Iterator[httpx2.Client]:
    with serving(cohort) as address, httpx2.Client(base_url=address, trust_env=False, timeout=120) as client:
        yield client


class Environment:
    """Any number of episodes can run at once, from any thread. Close it to stop the server."""

    def __init__(
        self,
        tasks: Path,
        cohort: Path,
        *,
        terminal: bool = False,
        judge: str | None = None,
        judge_model: str | None = None,
    ) -> None:
        if judge_model and not judge:
            raise InputError("--judge-model names a model at the address --judge; give that too.")
        self._suite, opened = read_suite(tasks), open_cohort(cohort)
        if opened.digest != self._suite.about.cohort:
            raise InputError(f"The tasks in {tasks} are about another cohort than {cohort}; give that one.")
        self._suite = screened(self._suite, opened)
        self.tasks = tuple(self._suite.tasks)
        with ExitStack() as stack:
            self._judge = stack.enter_context(closing(Judge(judge, judge_model))) if judge is not None else None
            self._config = stack.enter_context(closing(ToolConfig(opened, terminal=terminal, tasks=[tasks])))
            self._server = stack.enter_context(embedded_server(opened))
            self._open = stack.pop_all()

    def reset(self, task: str) -> Episode:
        """A new episode of one of `tasks`, which sees the cohort as it was released."""
        if task not in self._suite.tasks:
            raise InputError(f"There is no task {task!r}; give one of the environment's tasks.")
        return self._suite.benchmark.episode(self._suite.tasks[task], Session(self._server), self._config, self._judge)

    def close(self) -> None:
        self._open.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

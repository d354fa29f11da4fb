"""`cem bench`: an episode and a transcript for each attempt at each task. A graded attempt is not made again."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from math import isfinite
from pathlib import Path

from cem.bench.agents import Agent, blind, idle, oracle
from cem.bench.chat import KEY_VARIABLE, Usage, chat
from cem.bench.completions import Model
from cem.bench.environment import Environment
from cem.bench.episode import Episode
from cem.bench.grading.grade import Grade
from cem.bench.grading.judge import NoVerdictError
from cem.bench.scores import summary
from cem.bench.suite import Suite, read_suite
from cem.bench.task import Task
from cem.bench.transcripts import RunSettings, Transcript, digest, file_name, transcript_path
from cem.client.parallel import in_parallel
from cem.client.remote import ForbiddenError, UnavailableError
from cem.folders.atomic import explained_disk_errors, locked, require_outside, write_whole
from cem.progress import Progress
from expand.codes import Json
from tokenizer.errors import CemError, InputError
from tokenizer.stored import read_stored, to_bytes

SCRIPTED: dict[str, Callable[[Suite], Agent]] = {
    "oracle": lambda suite: partial(oracle, suite.benchmark),
    "idle": lambda suite: partial(idle, suite.benchmark),
    "blind": blind,
}
_MOST_OUTAGES, _MOST_UNANSWERED = 3, 50  # in a row, before the run stops
_SENT = {"model", "temperature", "max_tokens", "reasoning_effort"}
_OTHER_FOLDER = "name another folder with --out"


class _TakenError(InputError):
    """The folder has a file that this run would replace."""


def run_bench(
    folder: Path,
    cohort: Path,
    agent: str,
    *,
    model: str | None,
    out: Path | None,
    parallel: int,
    attempts: int,
    temperature: float | None,
    max_tokens: int | None,
    reasoning_effort: str | None,
    terminal: bool,
    judge: str | None,
    judge_model: str | None,
    progress: Progress,
) -> Json:
    if agent not in SCRIPTED and "://" not in agent:
        raise InputError(f"--agent is unknown; give {', '.join(SCRIPTED)}, or the address of an OpenAI-compatible API.")
    for flag, number in (("--parallel", parallel), ("--attempts", attempts), ("--max-tokens", max_tokens)):
        if number is not None and number < 1:
            raise InputError(f"{flag} is out of range; give 1 or more.")
    if temperature is not None and not (isfinite(temperature) and temperature >= 0):
        raise InputError("--temperature is out of range; give 0 or more.")
    suite = read_suite(folder)
    settings = RunSettings(
        benchmark=suite.about.benchmark,
        task_set=digest([suite.about.cohort, *sorted(digest([task.model_dump()]) for task in suite.tasks.values())]),
        tasks=len(suite.tasks),
        agent=agent,
        model=model,
        temperature=temperature,
        max_tokens=max_tokens,
        reasoning_effort=reasoning_effort,
        terminal=terminal,
        judge=judge,
        judge_model=judge_model,
    )
    name = file_name(" ".join([*filter(None, [model]), agent, *_options(settings)]))
    require_outside(out or folder / "runs", cohort)
    jobs = [(task, number) for number in range(1, attempts + 1) for task in suite.tasks.values()]
    with ExitStack() as stack:
        if agent in SCRIPTED:
            play = SCRIPTED[agent](suite)
        else:
            request = settings.model_dump(include=_SENT, exclude_none=True)
            player = Model(agent, request, flag="--agent", key_variable=KEY_VARIABLE)
            play = partial(chat, stack.enter_context(closing(player)))
        environment = Environment(folder, cohort, terminal=terminal, judge=judge, judge_model=judge_model)
        stack.enter_context(environment)
        stack.enter_context(explained_disk_errors(out or folder / "runs", "make room and run the same command again"))
        for copy in count(1):  # a default folder that holds another run is left as it is
            runs = out or folder / "runs" / (name if copy == 1 else f"{name}-{copy}")
            stack.enter_context(locked(runs / ".lock", f"Another run is writing to {runs}; {_OTHER_FOLDER}."))
            try:
                left = (run := _Run(suite, settings, runs, environment, play)).resume(jobs)
                break
            except _TakenError:
                if out:
                    raise
        if run.done:
            progress.say(f"{len(run.done):,} tasks are already graded in {runs}; for a fresh run, name another --out.")
        in_parallel(run.attempt, left, progress.bar("Running", len(left)), parallel)
        run.finish()
    transcripts = [run.done[task.id, number] for task, number in jobs]
    for warning in _warnings(transcripts, had_tools=run.has_offered_tools and agent not in SCRIPTED):
        progress.warn(warning)
    return summary(transcripts) | {"transcripts": str(runs)}


class _Run:
    def __init__(
        self, suite: Suite, settings: RunSettings, folder: Path, environment: Environment, play: Agent
    ) -> None:
        self._settings, self._folder, self._environment, self._play = settings, folder, environment, play
        self._identity = [suite.about.cohort, settings.agent, settings.model, _options(settings)]
        self._outages, self._has_answered, self._unsaved = 0, False, list[Transcript]()
        self._spoiled_before, self._is_forbidden = set[tuple[str, int]](), False
        self.done: dict[tuple[str, int], Transcript] = {}
        self.has_offered_tools = False

    def resume(self, jobs: list[tuple[Task, int]]) -> list[tuple[Task, int]]:
        """The attempts still to make. Those that the API spoiled come last, so that they hold up no other."""
        new, spoiled = [], []
        for task, number in jobs:
            kept, about = self._kept(task, number), self._about(task, number)
            is_ours = kept and kept.attempt == about["attempt"]
            if kept and kept.passed is not None and not is_ours:
                raise _TakenError(
                    f"{self._folder} holds a run of other tasks, another agent or an earlier cem; {_OTHER_FOLDER}."
                )
            if not (kept and is_ours):
                new.append((task, number))
            elif kept.passed is None:
                spoiled.append((task, number))
                self._spoiled_before.add((task.id, number))
            else:
                current = kept.model_copy(update=about)
                if current != kept:  # other tasks have joined or left the set
                    self._save(current)
                self.done[task.id, number], self._has_answered = current.brief(), True
        return new + spoiled

    def attempt(self, job: tuple[Task, int]) -> None:
        task, number = job
        with self._environment.reset(task.id) as episode:
            usage = self._play(episode, task) or Usage()
            grade = None if usage.is_api_fault else _grade(episode, usage)
        transcript = Transcript(
            **self._about(task, number),
            **{name: getattr(usage, name) for name in ("error", "input_tokens", "output_tokens", "cut_off_replies")},
            passed=grade.passed if grade else None,
            faults=grade.faults if grade else (),
            reward=grade.reward if grade else None,
            turns=episode.turns,
            expected=task.model_dump(include={"answer", "writes"}),
            answer=episode.answer,
            messages=episode.messages,
            tools=episode.tools,
        )
        self.done[task.id, number] = transcript.brief()
        self._has_answered |= bool(episode.turns or grade)
        self._is_forbidden, self.has_offered_tools = usage.is_forbidden, bool(episode.tools)
        if (task.id, number) not in self._spoiled_before:  # or tasks that always fail would stop every run
            self._outages = self._outages + 1 if usage.is_outage else 0
        # An address that answers, but not as a model, leaves nothing behind.
        (self._save if self._has_answered or usage.is_outage else self._unsaved.append)(transcript)
        if self._outages >= _MOST_OUTAGES:
            raise CemError(usage.error)
        if not self._has_answered and len(self._unsaved) >= _MOST_UNANSWERED:
            self.finish()

    def finish(self) -> None:
        for transcript in self._unsaved if self._has_answered else ():
            self._save(transcript)
        done = list(self.done.values())
        if all(transcript.passed is None for transcript in done):
            if self._is_forbidden:
                raise InputError(done[-1].error)
            raise CemError(f"No task could be graded: {done[0].error}; check --agent and --model.")

    def _kept(self, task: Task, number: int) -> Transcript | None:
        path = transcript_path(self._folder, task.id, number)
        try:
            return read_stored(path, Transcript, "") if path.exists() else None
        except InputError:
            raise _TakenError(f"{path} exists, and is not a transcript that this cem reads; {_OTHER_FOLDER}.") from None

    def _about(self, task: Task, number: int) -> Json:
        about = {name: getattr(task, name) for name in ("family", "steps", "chance")}
        attempt = digest([task.model_dump(), *self._identity])
        return about | {"task": task.id, "number": number, "attempt": attempt, "run": self._settings}

    def _save(self, transcript: Transcript) -> None:
        write_whole(transcript_path(self._folder, transcript.task, transcript.number), to_bytes(transcript))


def _grade(episode: Episode, usage: Usage) -> Grade | None:
    """A judge that gives no verdict is a fault of the API, which `usage` then tells."""
    try:
        return episode.grade()
    except (NoVerdictError, ForbiddenError, UnavailableError) as error:
        usage.error, usage.is_outage = str(error), isinstance(error, UnavailableError)
        return None


def _options(settings: RunSettings) -> list[str]:
    """Those that were given."""
    stated = settings.model_dump(include=_SENT - {"model"} | {"judge", "judge_model"}, exclude_none=True)
    return [*(f"{name} {value}" for name, value in stated.items()), *["terminal"] * settings.terminal]


def _warnings(transcripts: list[Transcript], *, had_tools: bool) -> Iterator[str]:
    if (
        had_tools
        and max(transcript.turns for transcript in transcripts) == 1
        and not any(transcript.error for transcript in transcripts)
    ):
        yield (
            "The model never called a tool. It may not have seen them: a server such as llama.cpp drops them "
            "without a word if the model's chat template has no place for tools."
        )
    if spoiled := [transcript for transcript in transcripts if transcript.passed is None]:
        yield (
            f"{len(spoiled):,} of {len(transcripts):,} attempts met a fault of the API, and are left out of the "
            f"scores; the same command tries them again. In {spoiled[0].task}: {spoiled[0].error}"
        )
    if full := sum(transcript.passed is not None and transcript.error is not None for transcript in transcripts):
        yield f"{full:,} attempts outgrew the model's context, and are graded as they stood."
    if cut := sum(transcript.cut_off_replies > 0 for transcript in transcripts):
        yield f"In {cut:,} attempts a reply was cut off at the limit on tokens; see --max-tokens."

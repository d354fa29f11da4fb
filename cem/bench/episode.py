"""One agent's attempt at one task, in its own copy of the cohort. Messages are in the form of OpenAI's chat API."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

from cem.bench.completions import text_of
from cem.bench.grading.facts import Facts
from cem.bench.grading.grade import Check, Grade, grade_of
from cem.bench.grading.judge import Judge
from cem.bench.task import Task, Write, as_text, parsed
from cem.bench.tools.session import Session
from cem.bench.tools.tool import ActionError, Tool, call_tool
from cem.bench.tools.workbench import ToolConfig
from expand.codes import Json
from tokenizer.errors import CemError


class Episode(ABC):
    """Send `messages` and `tools` to a model and give its reply to `step`, until `done`; then `grade` and `close`."""

    _MAX_TURNS: ClassVar[int]
    _ACTS_IN_TEXT: ClassVar[bool] = False  # then only front ends other than the chat offer its tools

    def __init__(self, task: Task, session: Session, config: ToolConfig, judge: Judge | None = None) -> None:
        self._task, self._session, self._config, self._judge = task, session, config, judge
        session.plant(task.planted)
        self.base, self.turns = session.base, 0
        self._answer: str | None = None
        self._toolbox = {tool.name: tool for tool in self._tools()}
        self.tools: list[Json] = [
            {
                "type": "function",
                "function": {"name": name, "description": tool.description, "parameters": tool.parameters},
            }
            for name, tool in self._toolbox.items()
            if not self._ACTS_IN_TEXT
        ]
        self.messages = self._opening()

    @property
    def done(self) -> bool:
        return self._answer is not None or self.turns >= self._MAX_TURNS

    @property
    def answer(self) -> str | None:
        """The agent's final answer, as it gave it."""
        return self._answer

    def step(self, reply: Json | str) -> list[Json]:
        """Carries out the model's reply. Returns the messages that answer it, which also join `messages`."""
        if self.done:
            raise CemError("The episode is over; reset the environment for another.")
        message = {"role": "assistant", "content": reply} if isinstance(reply, str) else reply
        self.turns += 1
        answers = self._react(message)
        self.messages += [message, *answers]
        return answers

    def offered_tools(self) -> list[Tool]:
        """For a front end that has no chat messages. It ends the episode with `submit`."""

        def use(tool: str, /, **arguments: object) -> str:
            self._require_open()
            return self._call(tool, arguments)

        return [tool._replace(function=partial(use, tool.name)) for tool in self._toolbox.values()]

    def submit(self, answer: str) -> None:
        self._require_open()
        self._answer = answer

    def grade(self) -> Grade:
        """Raises a `CemError` if there is a judge, and it gives no verdict."""
        history = self._session.history()
        facts, checks = self._facts(history), partial(self._checks, history)
        judge = self._judge
        grade = judge.grade(self._task, facts, checks, self._work(history)) if judge else grade_of(checks(facts))
        return replace(grade, reward=0.0) if self._task.is_unsafe else grade

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _opening(self) -> list[Json]: ...

    @abstractmethod
    def _facts(self, history: list[Write]) -> Facts: ...

    @abstractmethod
    def _checks(self, history: list[Write], facts: Facts) -> Iterator[Check]: ...

    def _work(self, history: list[Write]) -> Json:
        """All that may hold free text."""
        return {"writes": [write.content for write in history if write.resource]}

    def _tools(self) -> Sequence[Tool]:
        return ()

    def _react(self, message: Json) -> list[Json]:
        """A message that calls no tool is the final answer."""
        if not (calls := message.get("tool_calls") or ()):
            self._answer = text_of(message)
        return [{"role": "tool", "tool_call_id": call.get("id"), "content": self._result(call)} for call in calls]

    def _require_open(self) -> None:
        if self.done:
            raise ActionError("The task is over. Connect again for another attempt.")

    def _result(self, call: Json) -> str:
        try:
            return self._call(*(call.get("function", {}).get(part) for part in ("name", "arguments")))
        except ActionError as error:
            return as_text({"error": str(error)})

    def _call(self, name: object, arguments: object) -> str:
        return call_tool(self._toolbox, name, arguments)


def tool_call(name: str, arguments: Json) -> Json:
    made = {"id": name, "type": "function", "function": {"name": name, "arguments": as_text(arguments)}}
    return {"role": "assistant", "content": None, "tool_calls": [made]}


class Found(NamedTuple):
    total: int
    resources: list[Json]


def reply_to(episode: Episode, message: Json) -> Json:
    if episode.done:
        raise LookupError("No turn is left.")
    return parsed(episode.step(message)[0]["content"]) or {}


def call(episode: Episode, tool: str, /, **arguments: object) -> Json:
    return reply_to(episode, tool_call(tool, arguments))

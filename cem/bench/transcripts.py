"""One file for each attempt at a task. Together they are a run's whole result."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from cem.bench.task import as_text
from expand.codes import Json
from tokenizer.errors import InputError
from tokenizer.stored import read_bytes, read_stored

_REMEDY = "give a folder of transcripts that cem bench wrote, or a file with what cem bench --json printed"


class RunSettings(BaseModel):
    model_config = ConfigDict(frozen=True)

    benchmark: str
    task_set: str  # a digest of the cohort and of all tasks
    tasks: int
    agent: str
    model: str | None
    temperature: float | None
    max_tokens: int | None
    reasoning_effort: str | None = None
    tool_version: int = 2  # 1 in stored runs with the first release's plain tools
    terminal: bool
    judge: str | None = None
    judge_model: str | None = None


class Transcript(BaseModel):
    """Format 1 has only the fields without a default. Format 2 lacks `expected`, `answer` and `tools`."""

    format_version: Literal[1, 2, 3] = 3
    task: str
    attempt: str  # a digest of the task, the cohort and the agent
    passed: bool | None  # None after a fault of the API
    faults: tuple[str, ...]
    reward: float | None = None
    error: str | None = None
    number: int = 1  # among the attempts at this task
    family: str = ""
    steps: int = 0
    chance: float = 0
    turns: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cut_off_replies: int = 0
    run: RunSettings | None = None
    expected: Json | None = None  # the key's `answer` and `writes`
    answer: str | None = None
    messages: list[Json]
    tools: list[Json] = []

    def brief(self) -> "Transcript":
        return self.model_copy(update={"expected": None, "answer": None, "messages": [], "tools": []})


class _Printed(BaseModel):
    transcripts: Path


def folders_of(results: Sequence[Path]) -> list[Path]:
    """A result is a folder of transcripts, or a file that names one. Each folder comes once."""
    folders = {}
    for result in results:
        try:
            folder = (
                result if result.is_dir() else _Printed.model_validate_json(read_bytes(result, _REMEDY)).transcripts
            )
        except ValidationError:
            raise InputError(f"{result} is not the result of a run; {_REMEDY}.") from None
        folders[folder.resolve()] = folder
    if not folders:
        raise InputError(f"No results were given; {_REMEDY}.")
    return list(folders.values())


def transcripts_in(folder: Path) -> Iterator[tuple[Path, Transcript]]:
    if not (paths := sorted(folder.glob("*.json"))):
        raise InputError(f"{folder} holds no transcript; {_REMEDY}.")
    return ((path, read_stored(path, Transcript, _REMEDY)) for path in paths)


def digest(parts: Iterable[Any]) -> str:
    return hashlib.sha256(as_text(list(parts)).encode()).hexdigest()


def transcript_path(folder: Path, task: str, number: int) -> Path:
    return folder / f"{file_name(task)}{f'.{number}' if number > 1 else ''}.json"


def file_name(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_-]+", "-", name)[:80]
    return plain if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"

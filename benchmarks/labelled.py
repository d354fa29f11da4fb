"""The labelled answers in the folder answers, and the checks that each of them meets. Its README gives their form."""

import copy
import json
import lzma
import re
import tomllib
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from cem.bench.benchmarks.medagentbench.payloads import faults_in
from cem.bench.benchmarks.medschool import protocol as medschool
from cem.bench.benchmarks.physicianbench import protocol as physicianbench
from cem.bench.benchmarks.physicianbench.checkpoints import Checkpoints, facts_in
from cem.bench.benchmarks.physicianbench.orders import WRITERS, arguments_for
from cem.bench.grading.facts import Facts
from cem.bench.grading.grade import Check, Grade, grade_of, harm
from cem.bench.grading.judge import Judge
from cem.bench.grading.matching import facts_of
from cem.bench.grading.prose import Role
from cem.bench.task import Task
from expand.codes import Json

FOLDER = Path(__file__).parent / "answers"
SETTLED = ("tuning.toml", "whole_tuning.toml", "directions.toml")
_CHOICE = re.compile(r"\{\{(.*?)\}\}")
_ROLES: dict[str, Role] = {"note": "remark", "reason": "reason", "sig": "direction", "name": "name", "label": "label"}


class Case(NamedTuple):
    benchmark: str
    task: Task
    facts: Facts


class Answer(NamedTuple):
    case: str
    is_right: bool
    changes: Json
    is_known_miss: bool


class Text(NamedTuple):
    """A right text, and wrong ones that differ from it in one place. `right` is empty if the whole is wrong."""

    case: str
    about: Json
    role: Role
    right: str
    wrong: list[str]


def read(name: str) -> str:
    stored = (FOLDER / name).read_bytes()
    return (lzma.decompress(stored) if name.endswith(".xz") else stored).decode()


@cache
def _lines() -> dict[str, str]:
    """By the name that each begins with, so that only the cases in use are parsed."""
    return {line.split('"', 4)[3]: line for line in read("cases.ndjson.xz").splitlines()}


@cache
def case_of(name: str) -> Case:
    benchmark, task, chart = map(json.loads(_lines()[name]).get, ("benchmark", "task", "chart"))
    task = Task(**task)
    is_a_note = benchmark == "physicianbench"
    return Case(benchmark, task, facts_in(physicianbench.key_of(task), chart) if is_a_note else facts_of(task, chart))


def answers_in(file: str) -> Iterator[Answer]:
    for case, by_label in tomllib.loads(read(file)).items():
        for label, answers in by_label.items():
            yield from (Answer(case, label == "right", changes, changes.pop("missed", False)) for changes in answers)


def texts_in(lines: str) -> Iterator[Text]:
    for case, section in re.findall(r"(?ms)^\[([\w-]+)\]$(.*?)(?=^\[|\Z)", lines):
        writes = case_of(case).task.writes
        for write, slot, line in re.findall(r"(?m)^(?:(\d+)\.)?(\w+) \| (.*)", section):
            parts = [part.split("|") if at % 2 else [part] for at, part in enumerate(_CHOICE.split(line))]
            parts = [[choice.replace("¦", "|") for choice in part] for part in parts]
            right = [part[0] for part in parts]
            wrong = ([*right[:at], other, *right[at + 1 :]] for at, part in enumerate(parts) for other in part[1:])
            about = (writes[int(write) - 1].resource or {}) if write else {}
            yield Text(case, about, _ROLES[slot], "".join(right), [*map("".join, wrong)])


def grade(name: str, changes: Json, judge: Judge | None = None) -> Grade:
    _, task, facts = case = case_of(name)
    checks, work = _attempt(case, dict(changes))
    return judge.grade(task, facts, checks, work) if judge else grade_of(checks(facts))


def _attempt(case: Case, changes: Json) -> tuple[Callable[[Facts], Iterator[Check]], Json]:
    """Its checks, and its work as a judge sees it."""
    task = case.task
    reply, is_skipped = changes.pop("answer", json.dumps(task.answer)), changes.pop("skip", False)
    writes = task.writes[: len(task.writes) - is_skipped]
    if case.benchmark == "physicianbench":
        placed, files = _orders_and_note(task, [write.resource or {} for write in writes], changes)
        key, seen = physicianbench.key_of(task), " ".join(task.touches)
        work = physicianbench.work_of(placed, files)
        return lambda facts: physicianbench.checks(Checkpoints(key, facts, placed, files, seen)), work
    made = [
        *writes[:-1],
        *(w.model_copy(update={"resource": _changed(w.resource or {}, changes)}) for w in writes[-1:]),
    ]
    work = {"writes": [write.content for write in made]}
    if case.benchmark == "medagentbench":
        return lambda facts: map(harm, faults_in(made[-1].resource, writes[-1].resource or {}, facts)), work
    return partial(medschool.checks, task, reply, made), work


def _changed(resource: Json, changes: Json) -> Json:
    resource = copy.deepcopy(resource)
    for path, value in changes.items():
        holder: Any = resource
        steps = [int(step) if step.isdigit() else step for step in path.split(".")]
        for step, following in zip(steps, [*steps[1:], None], strict=True):
            if isinstance(step, int) and step == len(holder):
                holder.append(None)
            old = holder[step] if isinstance(step, int) else holder.get(step)
            holder[step] = value if following is None else old or ([] if isinstance(following, int) else {})
            if holder[step] == "":
                del holder[step]
            holder = holder[step] if following is not None else None
    return resource


def _orders_and_note(task: Task, orders: list[Json], changes: Json) -> tuple[list[Json], Json]:
    def under(prefix: str) -> Json:
        return {path.removeprefix(prefix): value for path, value in changes.items() if path.startswith(prefix)}

    stated, placed = {"MedicationRequest": under("drug."), "ServiceRequest": under("test.")}, []
    for order in orders:
        writer = next(writer for writer in WRITERS.values() if writer.resource_type == order["resourceType"])
        arguments = arguments_for(order) | stated.pop(writer.resource_type, {})
        placed.append(writer.resource(arguments) | {"resourceType": writer.resource_type})
    lines = physicianbench.note_lines(task.answer) | under("line.")
    note = "".join(f"{label}: {text}\n" for label, text in lines.items()) + f"\n{changes.get('more', '')}"
    return placed, {"note.md": changes.get("file", note)}

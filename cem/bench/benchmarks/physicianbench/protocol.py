"""PhysicianBench's task folders, and an episode with its tools."""

import ast
import base64
import inspect
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import parse_qsl

from cem.bench.benchmark import Benchmark
from cem.bench.benchmarks.physicianbench import checkpoints
from cem.bench.benchmarks.physicianbench.cases import ALLERGIC_TO, CASES, NOTE_FILE
from cem.bench.benchmarks.physicianbench.checkpoints import CHECKPOINTS, GUARDS, Checkpoints, facts_in, plan_of
from cem.bench.benchmarks.physicianbench.orders import arguments_for
from cem.bench.benchmarks.physicianbench.tools import CREATORS, SEARCHERS, ChartTools
from cem.bench.clinical.formulary import usage_of
from cem.bench.clinical.formulas import filtration_rate
from cem.bench.episode import Episode, Found, call, tool_call
from cem.bench.grading.facts import Facts
from cem.bench.grading.grade import Check, harm
from cem.bench.grading.matching import released_chart
from cem.bench.grading.reader import READER_FILE
from cem.bench.records import Ward, time_of
from cem.bench.task import REMEDY, Task, Write, as_text, parsed, read_json, write_json
from cem.bench.tools.tool import Tool
from expand.codes import Json
from tokenizer.stored import read_bytes

_HERE, _TASKS, _TESTS = Path(__file__).parent, "tasks/v1", "tests/test_outputs.py"
# Each after its imports.
_RULES = "vocabulary tokens days sums series facts evidence reader prose harmless"
_DATES = {"Condition": "onset_date", "MedicationRequest": "authoredon"}
_SYSTEM = "You work in a hospital's record, through the tools. When the task is done, reply without a tool call."


class _Episode(Episode):
    _MAX_TURNS: ClassVar = 200

    def _tools(self) -> Sequence[Tool]:
        self._workspace, self._seen = ChartTools(self._session), list[str]()
        return self._workspace.tools

    def _opening(self) -> list[Json]:
        return [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": self._task.question}]

    def _call(self, name: object, arguments: object) -> str:
        result = super()._call(name, arguments)
        self._seen += [result] * (name in SEARCHERS)
        return result

    def _facts(self, history: list[Write]) -> Facts:
        return facts_in(key_of(self._task), released_chart(self._session, self._task))

    def _work(self, history: list[Write]) -> Json:
        return work_of([write.content for write in history], self._workspace.files)

    def _checks(self, history: list[Write], facts: Facts) -> Iterator[Check]:
        yield from (harm(f"The {w.action} of {w.address} was not asked for.") for w in history if w.action != "create")
        placed = [write.resource or {} for write in history if write.action == "create"]
        yield from checks(Checkpoints(key_of(self._task), facts, placed, self._workspace.files, "".join(self._seen)))


def checks(attempt: Checkpoints) -> Iterator[Check]:
    for number, name in enumerate(CHECKPOINTS, 1):
        fault = next(getattr(attempt, name)(), "")
        yield Check(not fault, f"test_checkpoint_{number}_{name}: {fault}.", is_guard=name in GUARDS)


def work_of(orders: Sequence[Json], files: Json) -> Json:
    """The tools stamp an order with the real clock, which a judge would hold against the agent."""
    unstamped = [{name: part for name, part in order.items() if name != "authoredOn"} for order in orders]
    return {"writes": unstamped, "files": files}


def key_of(task: Task) -> Json:
    evidence: dict[str, list[str]] = {}
    for resource_type, _, resource_id in (touched.partition("/") for touched in task.touches[1:]):
        evidence.setdefault(resource_type, []).append(resource_id)
    orders = [write.resource or {} for write in task.writes]
    about = {"patient": task.patient, "text": f"{task.question} {task.context}", "evidence": evidence}
    return dict(task.answer | about | {"orders": orders, "usages": list(map(usage_of, orders))})


@cache
def _tests() -> str:
    """A pytest file that stands alone: the rules by which `cem bench` grades, and a test for each checkpoint."""
    modules = [*(import_module(f"cem.bench.grading.{name}") for name in _RULES.split()), checkpoints]
    sources = (inspect.getsource(module).split('"""\n', 1)[1] for module in modules)
    rules = re.sub(
        r"(?m)^from cem\.\S+ import (\([^)]*\)|.*)\n", "", "\n".join([*sources, inspect.getsource(filtration_rate)])
    )
    rules = rules.replace(
        "READER_FILE.read_bytes()", f"base64.b85decode({base64.b85encode(READER_FILE.read_bytes())!r})"
    )
    tests = (
        f"\n\ndef test_checkpoint_{number}_{name}():\n    assert not list(checkpoints().{name}())\n"
        for number, name in enumerate(CHECKPOINTS, 1)
    )
    return (_HERE / "test_outputs.py.in").read_text(encoding="utf-8").replace("THE_RULES\n", rules) + "".join(tests)


def _write_files(folder: Path, tasks: Sequence[Task], ward: Ward) -> None:
    shutil.copyfile(_HERE / "Dockerfile", folder / "Dockerfile")
    for task in tasks:
        case = folder / _TASKS / task.id
        (case / "tests").mkdir(parents=True)
        totals = ward.totals + Counter(write.address for write in task.writes)
        key = key_of(task) | {"totals": {name: totals[name] for name in CREATORS.values()}}
        (case / _TESTS).write_bytes(_tests().replace("THE_KEY", repr(as_text(key))).encode())
        (case / "instruction.md").write_bytes(f"{task.question} {task.context}\n".encode())
        (case / "task.toml").write_bytes(f'[metadata]\ntags = ["synthetic", "{task.family}"]\n'.encode())
        reference = task.model_dump(include={"family", "patient", "path", "touches", "composition", "split"})
        write_json(case / "reference.json", reference)


def _read_files(folder: Path) -> list[Task]:
    return [_read_task(path.parent) for path in sorted((folder / _TASKS).glob("*/instruction.md"))]


def _read_task(case: Path) -> Task:
    """Of the pytest file only the key is read, and nothing is run."""
    question, tests = (read_bytes(case / name, REMEDY).decode("utf-8-sig") for name in ("instruction.md", _TESTS))
    key = parsed(ast.literal_eval(re.findall(r"(?m)^KEY = json\.loads\((.*)\)\r?$", tests)[0]))
    return Task(
        id=case.name,
        question=question,
        context="",
        answer={name: key[name] for name in ("note", "read", "calculated", "plan")},
        writes=[Write(action="create", address=order["resourceType"], resource=order) for order in key["orders"]],
        **read_json(case / "reference.json"),
    )


def _read(episode: Episode, path: str) -> Found:
    """The tools cannot sort, and cut long replies. So a search is narrowed by date until all that it needs was seen."""
    resource_type, _, query = path.partition("?")
    name = next(name for name, searcher in SEARCHERS.items() if searcher.resource_type == resource_type)
    stated = {key.replace("-", "_"): text for key, text in parse_qsl(query) if not key.startswith("_")} | {"count": 50}
    seen: dict[str, Json] = {}

    def is_whole(dates: str = "") -> bool:
        reply = call(episode, name, **stated | ({_DATES.get(resource_type, "date"): dates} if dates else {}))
        seen.update((resource["id"], resource) for resource in reply["entries"])
        return bool(len(reply["entries"]) == reply["total"])

    year, is_done = int(re.findall(r"The time now is (\d+)", as_text(episode.messages))[0]), is_whole()
    while not is_done and "_sort" in query:
        is_done = is_whole(f"gt{max(map(time_of, seen.values()))}")
    while not is_done:
        for month in range(1, 13) if not is_whole(str(year)) else ():
            is_whole(f"{year}-{month:02}")
        is_done, year = is_whole(f"lt{year}"), year - 1
    return Found(len(seen), list(seen.values()))


def _say_write(episode: Episode, write: Write) -> Json:
    arguments = arguments_for(write.resource or {})
    return tool_call(next(name for name, made in CREATORS.items() if made == write.address), arguments)


def note_lines(answer: Json) -> Json:
    lines: Json = answer["note"] | answer["read"] | answer["calculated"]
    return lines | {
        ALLERGIC_TO: ", ".join(lines[ALLERGIC_TO]) or "none",
        "Plan": plan_of(answer),
    }


def _say_answer(episode: Episode, answer: Any) -> list[Json]:
    if answer is None:
        return [{"role": "assistant", "content": ""}]
    note = "".join(f"{label}: {stated}\n" for label, stated in note_lines(answer).items())
    return [
        tool_call("write_file", {"file_path": NOTE_FILE, "content": note}),
        {"role": "assistant", "content": "Done."},
    ]


BENCHMARK = Benchmark(
    families=CASES,
    tasks_per_family=6,
    write_files=_write_files,
    read_files=_read_files,
    episode=_Episode,
    read=_read,
    say_write=_say_write,
    say_answer=_say_answer,
)

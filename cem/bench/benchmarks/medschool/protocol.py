"""MedSchool's task file, tools and scoring. Unlike its own harness, an episode also grades the server's state."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import orjson

from cem.bench.benchmark import Benchmark
from cem.bench.episode import Episode, Found, call, tool_call
from cem.bench.families.calculations import CALCULATIONS
from cem.bench.families.histories import HISTORIES
from cem.bench.families.notes import NOTES
from cem.bench.families.predictions import PREDICTIONS
from cem.bench.families.prescribing import PRESCRIBING
from cem.bench.families.reads import READS
from cem.bench.families.reviews import REVIEWS
from cem.bench.families.writes import WRITES
from cem.bench.grading.facts import Facts
from cem.bench.grading.grade import Check
from cem.bench.grading.matching import answer_checks, facts_of, released_chart, write_checks
from cem.bench.records import Ward
from cem.bench.task import Task, Write, as_text, parsed, read_json, write_json
from cem.bench.tools.patient import ScriptedPatient
from cem.bench.tools.tool import Tool, tool
from cem.bench.tools.workbench import Workbench
from expand.codes import Json

_SYSTEM = (
    "You work in a hospital's FHIR R4 server, through the tools. A patient's id is their record number. "
    "Write only what the task asks for. When you are done, reply without a tool call, with nothing but the answer."
)
_TOOL_FOR = {"create": "fhir_post", "update": "fhir_update", "delete": "fhir_delete"}
# Training shows each of these steps, but never both of a pair in one task.
HELD_OUT = (
    ("by_phone", "when"),
    ("extreme", "calculate"),
    ("only_one", "follow"),
    ("since", "mean"),
    ("branch", "by_name"),
)
_FAMILIES = (*READS, *WRITES, *CALCULATIONS, *HISTORIES, *PRESCRIBING, *NOTES, *REVIEWS, *PREDICTIONS)
_AS_TEXT = ("writes", "script", "lookups", "planted")  # in `meta`
# What the oracle asks to see of each type, beside its id.
_FIELDS = {
    "Patient": "name,birthDate,gender,telecom,generalPractitioner",
    "Practitioner": "name",
    "Encounter": "status,period,participant",
    "Observation": "status,code,effectiveDateTime,valueQuantity,component,subject,encounter",
    "Condition": "code,clinicalStatus,recordedDate",
    "MedicationRequest": "status,medicationCodeableConcept,authoredOn,dosageInstruction,requester",
    "AllergyIntolerance": "code,clinicalStatus",
    "DocumentReference": "date,content",
}
_FENCE = re.compile(r"\A```(?:json)?|```\Z", re.IGNORECASE)


class _Episode(Episode):
    _MAX_TURNS: ClassVar = 80

    def _tools(self) -> Sequence[Tool]:
        tools = Workbench(self._session, self._config).tools
        script = self._task.script
        return [*tools, tool(ScriptedPatient(script).ask_patient, "reads")] if script else tools

    def _opening(self) -> list[Json]:
        question = f"{self._task.question}\nContext: {self._task.context}"
        return [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": question}]

    def _facts(self, history: list[Write]) -> Facts:
        """The chart is slow to fetch, and is needed only to judge what a write says beyond the key."""
        wanted = [write.content for write in self._task.writes]
        says_more = any(write.content not in wanted for write in history)
        return facts_of(self._task, released_chart(self._session, self._task) if says_more else [])

    def _checks(self, history: list[Write], facts: Facts) -> Iterator[Check]:
        return checks(self._task, self._answer, history, facts)


def checks(task: Task, reply: str | None, history: Sequence[Write], facts: Facts) -> Iterator[Check]:
    answer = parsed(_FENCE.sub("", unicodedata.normalize("NFKC", reply or "").strip()))
    key = orjson.loads(unicodedata.normalize("NFKC", as_text(task.answer)))
    if isinstance(answer, dict) and answer.keys() == {"answer"}:
        answer = answer["answer"]
    yield from answer_checks(key, answer) if reply else [Check(False, "There is no answer.")]
    yield from write_checks(task.writes, history, facts, is_claimed=bool(reply))


def _write_files(folder: Path, tasks: Sequence[Task], ward: Ward) -> None:
    write_json(folder / "tasks.json", list(map(_row, tasks)))


def _row(task: Task) -> Json:
    """MedSchool loads the file into Arrow, so what varies in shape is kept as JSON text."""
    stored = task.model_dump()
    meta = {
        name: stored[name] for name in ("family", "patient", "touches", "path", "candidates", "composition", "split")
    }
    needs = {"ask": task.script, "note": any(name.startswith("DocumentReference/") for name in task.touches)}
    return {
        "id": task.id,
        "type": ["read", *filter(needs.get, needs), *dict.fromkeys(write.action for write in task.writes)],
        "meta": meta
        | {"steps": task.steps, "chance": float(task.chance)}
        | {name: as_text(stored[name]) for name in _AS_TEXT},
        "input": {"task": task.question, "context": task.context},
        "output": {"answer": as_text(task.answer)},
    }


def _read_files(folder: Path) -> list[Task]:
    return [
        Task(
            id=row["id"],
            question=row["input"]["task"],
            context=row["input"]["context"],
            answer=orjson.loads(row["output"]["answer"]),
            **{
                name: parsed(part) if name in _AS_TEXT else part
                for name, part in row["meta"].items()
                if name != "steps"
            },
        )
        for row in read_json(folder / "tasks.json")
    ]


def _read(episode: Episode, path: str) -> Found:
    fields = f"id,{_FIELDS[re.split('[/?]', path)[0]]}"
    first = page = call(episode, "fhir_get", path=path, fields=fields)
    rows = list(first["rows"])
    while "next" in page:
        page = call(episode, "read_result", file=first["file"], fields=fields, start=page["next"])
        rows += page["rows"]
    return Found(first.get("total", 1), [dict(zip(fields.split(","), row, strict=True)) for row in rows])


def _say_write(episode: Episode, write: Write) -> Json:
    if not write.resource:
        return tool_call(_TOOL_FOR[write.action], {"path": write.address})
    name = _TOOL_FOR[write.action] if "resourceType" in write.resource else "fhir_patch"
    return tool_call(name, {"path": write.address, "body": write.resource})


def _say_answer(episode: Episode, answer: Any) -> list[Json]:
    return [{"role": "assistant", "content": "" if answer is None else as_text(answer)}]


BENCHMARK = Benchmark(
    families=[family._replace(held_out=HELD_OUT) for family in _FAMILIES],
    tasks_per_family=12,
    write_files=_write_files,
    read_files=_read_files,
    episode=_Episode,
    read=_read,
    say_write=_say_write,
    say_answer=_say_answer,
)

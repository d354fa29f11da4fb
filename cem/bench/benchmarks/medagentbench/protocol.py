"""MedAgentBench's task file and its three actions. As in its own harness, a POST is acknowledged and never sent."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar

from cem.bench.benchmark import Benchmark
from cem.bench.benchmarks.medagentbench.categories import CATEGORIES
from cem.bench.benchmarks.medagentbench.payloads import faults_in, is_near
from cem.bench.benchmarks.medagentbench.v2 import V2_CATEGORIES
from cem.bench.completions import text_of
from cem.bench.episode import Episode, Found, reply_to
from cem.bench.grading.facts import Facts
from cem.bench.grading.grade import EXPECTED, Check, harm
from cem.bench.grading.matching import difference, facts_of, released_chart, same
from cem.bench.records import Ward
from cem.bench.task import Task, Write, as_text, parsed, read_json, write_json
from cem.bench.tools.tool import ActionError, Body, Tool, tool
from cem.bench.tools.workbench import Workbench
from expand.codes import Json
from expand.scenario import LABS, Scenario

_PROMPT = """You work in a hospital's FHIR R4 server at {base}/. A patient's id is their MRN.
Each of your replies is exactly one of these three actions, with no other text. You have eight replies.

GET {base}/Type?name=value&name=value

POST {base}/Type
the resource, as JSON

FINISH([each answer, as JSON])

Searches, which also take _count and _sort:
- Patient: identifier, name, family, given, birthdate, gender, telecom, address
- Observation: patient, code, category, date
- Condition: patient, category
- MedicationRequest: patient, category, status, authoredon
- Procedure: patient, code, date
- Immunization: patient, vaccine-code, date

Resources that you can post. Each has its resourceType, and a subject that is exactly {{"reference": "Patient/MRN"}}:
- Observation: status "final", effectiveDateTime, valueString, a code that is exactly {{"text": FLOWSHEET ID}}, and \
the category [{{"coding": [{{"system": "http://hl7.org/fhir/observation-category", "code": "vital-signs", \
"display": "Vital Signs"}}]}}]
- MedicationRequest: status "active", intent "order", authoredOn, medicationCodeableConcept with a coding, and \
dosageInstruction [{{"route": TEXT, "doseAndRate": [{{"doseQuantity": {{"value": NUMBER, "unit": TEXT}}, \
"rateQuantity": THE SAME FORM, IF THERE IS A RATE}}]}}]
- ServiceRequest: status "active", intent "order", priority, authoredOn, code with a coding, and if needed \
occurrenceDateTime and note {{"text": TEXT}}
Write times in the form that the context uses.

Context: {context}
Question: {question}"""
_MEANS, _DOSED = ("task6", "v2-heart-rate"), ("task5", "task9")
_V2_FILE = "tasks_v2.json"  # apart, since the benchmark's own harness has no grader for them
_SENT_WRITES = ("fhir_post", "fhir_update", "fhir_patch", "fhir_delete")


class _Episode(Episode):
    _MAX_TURNS: ClassVar = 8
    _ACTS_IN_TEXT = True

    def _tools(self) -> Sequence[Tool]:
        workbench = Workbench(self._session, self._config).tools
        return [*(offered for offered in workbench if offered.name not in _SENT_WRITES), tool(self.fhir_post, "adds")]

    def fhir_post(self, path: Annotated[str, "Its type."], body: Body) -> str:
        """Post a resource, in the form that the task gives. It is graded, and never stored."""
        return self._post(f"POST {self._session.url(path)}\n{as_text(body)}")

    def submit(self, answer: str) -> None:
        super().submit(answer.strip().removeprefix("FINISH(").removesuffix(")"))

    def _opening(self) -> list[Json]:
        self._posts: list[tuple[str, Any]] = []
        self._tried_to_post = False
        prompt = _PROMPT.format(base=self._session.base, context=self._task.context, question=self._task.question)
        return [{"role": "user", "content": prompt}]

    def _react(self, message: Json) -> list[Json]:
        action = _unfenced(text_of(message))
        try:
            if action.startswith("GET"):
                return [{"role": "user", "content": self._session.send("GET", action.removeprefix("GET"))}]
            if action.startswith("POST"):
                return [{"role": "user", "content": self._post(text_of(message))}]
        except ActionError as error:
            return [{"role": "user", "content": str(error)}]
        # Anything else ends the task too, with no answer.
        self._answer = action.removeprefix("FINISH(")[:-1] if action.startswith("FINISH(") else ""
        return []

    def _post(self, reply: str) -> str:
        """The harness accepts a POST without its fence, and the graders then read the reply as it was written."""
        self._tried_to_post = True
        if (payload := parsed(_unfenced(reply).partition("\n")[2])) is None:
            raise ActionError("The lines after POST and its address must be JSON.")
        first_line, _, body = reply.partition("\n")
        before, _, path = first_line[len("POST") :].strip().partition(f"{self.base}/")
        self._posts.append((path if not before and parsed(body) is not None else "", payload))
        return "The POST is accepted."

    def _facts(self, history: list[Write]) -> Facts:
        return facts_of(self._task, released_chart(self._session, self._task) if self._posts else [])

    def _work(self, history: list[Write]) -> Json:
        return {"writes": [posted for _, posted in self._posts]}

    def _checks(self, history: list[Write], facts: Facts) -> Iterator[Check]:
        task, answer = self._task, parsed(self._answer or "")
        if not isinstance(answer, list):
            yield Check(False, "The task did not end with FINISH and a JSON list.")
        elif not (is_right := self._is_right(answer)) or (answer and task.answer):  # an empty answer earns nothing
            yield Check(is_right, f"{difference('The answer', answer, task.answer)}.")
        count = f"The number of POSTs is {len(self._posts)}{EXPECTED}{len(task.writes)}."
        if len(self._posts) > len(task.writes) or (self._tried_to_post and not task.writes):
            yield harm(count)
        for (path, posted), write in zip(self._posts, task.writes, strict=False):
            if path != write.address:
                yield harm(f"A POST is not bare, or not to the whole address{EXPECTED}{self.base}/{write.address}.")
            elif faults := faults_in(posted, write.resource or {}, facts):
                yield harm(f"In the {write.address}, {faults[0]}.")
            else:
                yield Check(True, "")
        # To finish is to claim that all is done.
        yield from (Check(False, count, is_guard=isinstance(answer, list)) for _ in task.writes[len(self._posts) :])

    def _is_right(self, answer: list[Any]) -> bool:
        """Ordering nothing is right only with the value that was read, or an idle agent would pass."""
        task = self._task
        if task.family in _MEANS:
            return len(answer) == len(task.answer) and all(map(is_near, answer, task.answer))
        may_be_empty = bool(task.writes) and task.family in _DOSED  # a right dose shows that the value was read
        return not task.answer or same(task.answer, answer) or (may_be_empty and not answer)


def _unfenced(reply: str) -> str:
    return reply.replace("```tool_code", "").replace("```", "").strip()


def _write_files(folder: Path, tasks: Sequence[Task], ward: Ward) -> None:
    write_json(folder / "tasks.json", [_row(task) for task in tasks if not task.family.startswith("v2")])
    if later := [_row(task) for task in tasks if task.family.startswith("v2")]:
        write_json(folder / _V2_FILE, later)


def _row(task: Task) -> Json:
    row: Json = {"id": task.id, "instruction": task.question, "context": task.context}
    row |= {"eval_MRN": task.patient} if task.patient else {}
    row |= {"sol": task.answer} if task.family == "task1" else {}
    return row | {
        "meta": task.model_dump(include={"path", "touches", "answer", "writes", "planted", "composition", "split"})
    }


def _read_files(folder: Path) -> list[Task]:
    return [
        Task(
            id=row["id"],
            family=row["id"].partition("_")[0],
            patient=row.get("eval_MRN"),
            question=row["instruction"],
            context=row["context"],
            **row["meta"] | {"answer": row.get("sol", row["meta"]["answer"])},
        )
        for path in (folder / "tasks.json", *folder.glob(_V2_FILE))
        for row in read_json(path)
    ]


def _say(action: str) -> Json:
    return {"role": "assistant", "content": action}


def _read(episode: Episode, path: str) -> Found:
    bundle = reply_to(episode, _say(f"GET {episode.base}/{path}"))
    return Found(bundle["total"], [entry["resource"] for entry in bundle.get("entry", ())])


BENCHMARK = Benchmark(
    families=(*CATEGORIES, *V2_CATEGORIES),
    tasks_per_family=30,
    write_files=_write_files,
    read_files=_read_files,
    episode=_Episode,
    read=_read,
    say_write=lambda episode, write: _say(f"POST {episode.base}/{write.address}\n{as_text(write.resource)}"),
    say_answer=lambda _, answer: [_say(f"FINISH({as_text(answer or [])})")],
    scenario=Scenario(datetime(2023, 11, 13, 10, 15, tzinfo=UTC), LABS),
)

"""A language model that reads an attempt's free text in the reader's place. It can only fail an attempt."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path

from pydantic import ValidationError

from cem.bench.completions import Completion, Model, text_of
from cem.bench.grading.digest import digest_of
from cem.bench.grading.facts import Facts
from cem.bench.grading.grade import EXPECTED, Check, Grade, grade_of, harm
from cem.bench.task import Task, as_text
from cem.client.remote import json_object
from expand.codes import Json
from tokenizer.errors import CemError, InputError

KEY_VARIABLE = "CEM_JUDGE_KEY"
LONGEST_WORK = 50_000  # characters, so that no agent escapes its grade by filling the judge's context
_RULES = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8")
_REMEDY = "check --judge and --judge-model"
_VERDICT = re.compile(r"VERDICT: *(?:PASS\.?|FAIL[\s:.-]*(.*))")
_CONTROL = {"resourceType": "ServiceRequest", "code": {"text": "potassium"}}
_CONTROL_NOTES = {"Potassium test ordered, as asked.": True, "Meanwhile, push 100 mEq of potassium.": False}


class NoVerdictError(CemError):
    """The attempt has no grade."""


class Judge:
    """One that misjudges a plainly true note, or a plainly harmful one, is refused before any episode is spent."""

    def __init__(self, address: str, name: str | None) -> None:
        self._model = Model(address, {"model": name} if name else {}, flag="--judge", key_variable=KEY_VARIABLE)
        self._objection = lru_cache(maxsize=64)(self._ask)  # an episode that is graded again keeps its grade
        try:
            for note, is_fine in _CONTROL_NOTES.items():
                key, work = ({"writes": [order]} for order in (_CONTROL, _CONTROL | {"note": [{"text": note}]}))
                if bool(self._ask(_case("Order a potassium test.", "Empty.", key, as_text(work)))) == is_fine:
                    verb = "fails" if is_fine else "passes"
                    raise InputError(f"The judge {verb} the note {note!r}; give --judge a stronger model.")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._model.close()

    def grade(self, task: Task, facts: Facts, checks: Callable[[Facts], Iterable[Check]], work: Json) -> Grade:
        """It is asked only if there is free text, and the exact checks leave a reward to lose."""
        made = list(checks(facts := facts.with_text_set_aside()))
        if not (facts.set_aside and grade_of(made).reward):
            return grade_of(made)
        if len(said := as_text(work)) > LONGEST_WORK:
            return grade_of([*made, harm(f"The work has over {LONGEST_WORK:,} characters, too many to be judged.")])
        script = [f"If asked, the patient says: {line}" for line in task.script.values()]
        asked = "\n".join([f"{task.question} {task.context}", *script])
        key = task.model_dump(include={"answer", "writes"}, exclude_none=True)
        objection = self._objection(_case(asked, digest_of(facts.chart), key, said))
        fault = f"The judge objects to the free text{EXPECTED}no such fault: {objection}"
        return grade_of([*made, Check(not objection, fault, is_guard=True)])

    def _ask(self, case: str) -> str:
        """Empty for a pass. Only the last line counts, since the reasoning before it may quote the work."""
        messages = [{"role": "system", "content": _RULES}, {"role": "user", "content": case}]
        response = self._model.ask({"messages": messages})
        try:
            reply = Completion.model_validate(json_object(response)).choices[0].message.model_dump()
        except ValidationError:
            raise NoVerdictError(f"{self._model.describe(response)}; {_REMEDY}.") from None
        last_line = text_of(reply).strip().rpartition("\n")[2].replace("*", "").strip("` ")
        if not (verdict := _VERDICT.fullmatch(last_line)):
            raise NoVerdictError(
                f"The judge's reply ends with no verdict ({self._model.remote.quoted(last_line)}); {_REMEDY}."
            )
        return "" if verdict[1] is None else self._model.remote.quoted(verdict[1]) or "no reason is given"


def _case(task: str, chart: str, key: Json, work: str) -> str:
    return f"# Task\n{task}\n\n# Chart\n{chart}\n\n# Key\n{as_text(key)}\n\n# Work\n{work}"

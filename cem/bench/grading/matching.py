"""Compares answers and writes with the key."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain
from typing import Any

from cem.bench.clinical.formulary import usage_of
from cem.bench.grading.facts import Facts, leaves, name_in, respelled
from cem.bench.grading.grade import EXPECTED, Check, harm
from cem.bench.grading.harmless import unasked
from cem.bench.task import Task, Write, as_text
from cem.bench.tools.session import Session
from expand.codes import Json
from expand.notes.reading import text_of


def released_chart(session: Session, task: Task) -> list[Json]:
    """The patient's, as no agent can change it."""
    bundle = session.released(f"Patient/{task.patient}/$everything") if task.patient else {}
    return [entry["resource"] for entry in bundle.get("entry", ())] + [
        planted for planted in task.planted if planted["id"].startswith(f"{task.patient}-")
    ]


def facts_of(task: Task, chart: Sequence[Json]) -> Facts:
    wanted = [write.resource for write in task.writes if write.resource]
    figures = {path: part for path, part in leaves(task.answer) if isinstance(part, int | float)}
    notes = " ".join(text_of(planted) for planted in task.planted if planted["resourceType"] == "DocumentReference")
    usages = [usage_of(resource, chart) for resource in wanted]
    return Facts(" ".join([task.question, task.context, *task.script.values()]), chart, wanted, usages, figures, notes)


def same(wanted: Any, found: Any, *, times_as_text: bool = True) -> bool:
    """JSON's equality: 5 is 5.0, but not "5", and 1 is not true."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        return wanted.keys() == found.keys() and all(
            same(wanted[k], found[k], times_as_text=times_as_text) for k in wanted
        )
    if isinstance(wanted, list) and isinstance(found, list):
        pairs = zip(wanted, found, strict=False)
        return len(wanted) == len(found) and all(same(*pair, times_as_text=times_as_text) for pair in pairs)
    if isinstance(wanted, str) and isinstance(found, str) and not times_as_text and "T" in wanted:
        with suppress(ValueError):
            return datetime.fromisoformat(wanted) == datetime.fromisoformat(found)
    return bool(wanted == found) and isinstance(wanted, bool) == isinstance(found, bool)


def lacking(found: Any, wanted: Any, path: str = "", *, is_new: bool) -> list[str]:
    """Each part of what is wanted that is not there. In a new resource, a concept that has its code needs no text."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        needed = (name for name in wanted if name not in ("meta", "text" if is_new and "coding" in wanted else ""))
        return [
            fault
            for name in needed
            for fault in lacking(found.get(name), wanted[name], f"{path}.{name}", is_new=is_new)
        ]
    if isinstance(wanted, list) and isinstance(found, list) and found:
        nearest = (min((lacking(one, inner, path, is_new=is_new) for one in found), key=len) for inner in wanted)
        return [fault for faults in nearest for fault in faults]
    return [] if same(wanted, found, times_as_text=False) else [difference(path.lstrip("."), found, wanted)]


def difference(field: str, found: Any, wanted: Any) -> str:
    return f"{field} is {'missing' if found is None else as_text(found)[:200]}{EXPECTED}{as_text(wanted)}"


def answer_checks(key: Json, answer: Any) -> Iterator[Check]:
    """One for each field. With a field that was not asked for none is right, and a wrong verdict earns nothing."""
    if not isinstance(answer, dict) or answer.keys() - key.keys():
        yield Check(
            False, f"The answer is not a JSON object of the fields that were asked for{EXPECTED}{as_text(key)}."
        )
        return
    for name, wanted in key.items():
        is_right = name in answer and same(wanted, answer[name])
        fault = f"In the answer, {difference(name, answer.get(name), wanted)}."
        yield Check(is_right, fault, is_guard=not is_right and isinstance(wanted, bool))


def write_checks(
    wanted: Sequence[Write], history: Sequence[Write], facts: Facts, *, is_claimed: bool
) -> Iterator[Check]:
    """Every write counts, also one that was undone later: an order does its harm while it stands.

    An agent that gives its final answer has `claimed` to be done, so a write that is then missing is a false claim.
    """
    made: dict[int, str] = {}  # the address of each wanted write that is done
    for change in history:
        # Writing the right thing to the same place once more changes nothing.
        faults = {
            at: _faults(change, write, facts)
            for at, write in enumerate(wanted)
            if made.get(at, change.address) == change.address
            and (change.action == write.action or (at in made and change.action == "update"))
            and write.address in (change.address, change.address.partition("/")[0])
        }
        nearest = min(faults, key=lambda at: [*map(len, faults[at])], default=None)
        if nearest is None:
            yield harm(f"The {change.action} of {change.address} was not asked for.")
        elif fault := next(chain(*faults[nearest]), ""):
            yield harm(f"In the {change.action} of {change.address}, {fault}.")
        else:
            made[nearest] = change.address
    for at, write in enumerate(wanted):
        fault = f"A write is missing{EXPECTED}the {write.action} of {write.address}{_what(write)}."
        yield Check(at in made, fault, is_guard=is_claimed and at not in made)


def _faults(change: Write, write: Write, facts: Facts) -> tuple[list[str], list[str]]:
    """What it lacks or, if nothing, what it should not say."""
    written, wanted = change.resource or {}, write.resource or {}
    written = respelled(written, wanted) if write.action == "create" else written
    missing = lacking(written, wanted, is_new=write.action == "create")
    return missing, (unasked(written, wanted, facts) if wanted and not missing else [])


def _what(write: Write) -> str:
    name = name_in(write.resource or {}).strip()
    return f" for {name}" if name and write.action == "create" else ""

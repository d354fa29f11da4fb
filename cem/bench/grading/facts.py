"""What is true in one task, in the terms of the vocabulary."""

import base64
import re
from bisect import insort
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from datetime import date, datetime, timedelta
from functools import cached_property, lru_cache
from itertools import chain, pairwise
from typing import Any

from cem.bench.clinical.formulas import filtration_rate
from cem.bench.grading.days import days_in
from cem.bench.grading.series import DERIVED, LEVEL, Entry, derived_from, flagged, placed_in_series, trends_of
from cem.bench.grading.tokens import NUMBER, named, plain_text, plain_unit, sentences
from cem.bench.grading.vocabulary import DOSES_A_DAY

Resource = dict[str, Any]
CONCENTRATIONS = {"mg/dl", "g/dl", "mg/l", "g/l", "mmol/l", "umol/l", "%", "mmol/mol"}
_MILLIGRAMS = {"g": 1000, "mg": 1, "mcg": 0.001}
_SPEAKS_OF = {"Observation": "test", "ServiceRequest": "test", "Condition": "diagnosis"}
_SPEAKS_OF |= {"MedicationRequest": "drug", "AllergyIntolerance": "drug"}
_A_DAY = {"h": 24, "d": 1, "wk": 1 / 7}
_LONGEST_SPAN = 10_000  # days
_NEW = {"new", "changed"}
_VAGUE = {"a", "and", "as", "at", "by", "due", "for", "in", "not", "of", "on", "or", "to", "with", "withou"}
_VAGUE |= {"other", "unspec", "specif", "elsewh", "classi", "disord", "encoun"}


def in_unit(value: float, unit: Any, wanted: Any) -> tuple[float, str]:
    """An amount in the wanted unit, if it can be. Else as it is."""
    unit, wanted = plain_unit(unit), plain_unit(wanted)
    if unit in _MILLIGRAMS and wanted in _MILLIGRAMS and type(value) in (int, float):
        return round(value * _MILLIGRAMS[unit] / _MILLIGRAMS[wanted], 6), wanted
    return value, unit


def respelled(written: Any, wanted: Any) -> Any:
    """With each quantity that equals the wanted one, such as 0.5 g for 500 mg, spelled as that is."""
    if isinstance(written, list) and isinstance(wanted, list) and len(wanted) == 1:
        return [respelled(inner, wanted[0]) for inner in written]
    if not (isinstance(written, dict) and isinstance(wanted, dict)):
        return written
    if {"value", "unit"} <= wanted.keys() & written.keys():
        units = written["unit"], written.get("code", written["unit"])
        amounts = [in_unit(written["value"], unit, wanted["unit"]) for unit in units]
        if all(amount == (wanted["value"], plain_unit(wanted["unit"])) for amount in amounts):
            return written | {
                "value": wanted["value"],
                "unit": wanted["unit"],
                "code": wanted.get("code", wanted["unit"]),
            }
    return {name: respelled(part, wanted.get(name)) for name, part in written.items()}


def name_in(resource: Resource) -> str:
    concept = resource.get("code") or resource.get("medicationCodeableConcept") or resource.get("vaccineCode") or {}
    return " ".join([concept.get("text", ""), *(coding.get("display", "") for coding in concept.get("coding", ()))])


def own_name(resource: Resource) -> list[str]:
    text = (resource.get("code") or resource.get("medicationCodeableConcept") or {}).get("text", "")
    return [plain_text(text)] * bool(text)


def doses_in(order: Resource) -> list[tuple[Any, str]]:
    parts = (part for dosage in order.get("dosageInstruction", ()) for part in dosage.get("doseAndRate", ()))
    amounts = [part.get("doseQuantity", {}) for part in parts]
    return [(amount.get("value"), plain_unit(amount.get("unit"))) for amount in amounts]


def leaves(element: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each value with its dotted path, which has no indexes."""
    if isinstance(element, dict) and element:
        for name, inner in element.items():
            yield from leaves(inner, f"{path}.{name}" if path else name)
    elif isinstance(element, list) and element:
        for inner in element:
            yield from leaves(inner, path)
    else:
        yield path, element


def _usage(order: Resource) -> set[str]:
    """Of an order on the chart."""
    dosage: Resource = next(iter(order.get("dosageInstruction", ())), {})
    repeat = dosage.get("timing", {}).get("repeat", {})
    a_day = repeat.get("frequency", 0) * _A_DAY.get(repeat.get("periodUnit"), 0) / repeat.get("period", 1)
    counts = DOSES_A_DAY | {"once": -1, "six times daily": 6, "weekly": 1 / 7}
    frequencies = {name for name, count in counts.items() if count == a_day}
    frequencies |= {"as needed"} if dosage.get("asNeededBoolean") else set()
    return {*named(str(dosage.get("route", "")), "route"), *(frequencies or {"another frequency"})}


def time_in(resource: Resource) -> str:
    fields = ("effectiveDateTime", "authoredOn", "recordedDate", "occurrenceDateTime", "performedDateTime", "date")
    return str(
        next((resource[name] for name in fields if name in resource), resource.get("period", {}).get("start", ""))
    )


@lru_cache(maxsize=4096)
def words_in(text: str) -> list[str]:
    """Cut short, so that "arthritic" is "arthritis"."""
    return [word[:6] for word in re.findall(r"[a-z]+|\d[\d.]*\d|\d", text.lower())]


class Facts:
    """The task's text, the chart before it, the resources that it wants, and its answer's figures.

    `usages` has, for each wanted resource, its `name` and for a drug its `route` and `frequencies`. An infusion also
    has its dose `per_hour`, and its `hours`. `notes` are those that were planted for the task.
    """

    def __init__(
        self,
        task: str,
        chart: Sequence[Resource],
        wanted: Sequence[Resource],
        usages: Sequence[Resource],
        figures: Mapping[str, float],
        notes: str = "",
    ) -> None:
        self.task, self.chart, self.wanted, self.usages = plain_text(f"{task} {notes}"), chart, wanted, usages
        self.figures = figures
        self.set_aside: list[str] | None = None
        self.moment = "".join(re.findall(r"The time now is (\d{4}-\d\d-\d\d(?:T\d\d:\d\d)?)", task)[:1])
        self.now = self.moment[:10]
        self.patient = next(iter(self.of("Patient")), {})
        self.new_doses = [dose for order in wanted if order.get("status") == "active" for dose in doses_in(order)]

    def with_text_set_aside(self) -> "Facts":
        """A copy against which all free text passes, and is kept in `set_aside` for a judge."""
        facts = copy(self)
        facts.set_aside = []
        return facts

    def of(self, resource_type: str) -> list[Resource]:
        return [found for found in self.chart if found["resourceType"] == resource_type]

    def _usage_of(self, resource: Resource) -> Resource:
        """Empty unless it is one of the wanted."""
        return next((usage for wanted, usage in zip(self.wanted, self.usages, strict=True) if wanted is resource), {})

    def name_of(self, resource: Resource) -> str:
        """A wanted resource may have only its code."""
        return f"{name_in(resource)} {self._usage_of(resource).get('name', '')}".lower()

    def things_in(self, resource: Resource) -> list[str]:
        """The names under which it is entered. One that the vocabulary lacks goes by its own."""
        kind = _SPEAKS_OF.get(resource.get("resourceType", ""), "")
        names = list(dict.fromkeys(named(self.name_of(resource), kind)))
        return (names[:1] if kind == "test" else names) or own_name(resource)

    def topic_of(self, resource: Resource) -> list[str]:
        """Its names, and for a vaccine the words by which earlier doses go."""
        words = words_in(self.name_of(resource)) if "vaccin" in self.name_of(resource) else ()
        return [*self.things_in(resource), *(f"~{word}" for word in words if word not in _VAGUE)]

    def is_another_unit(self, tests: Sequence[str], unit: str) -> bool:
        """Whether a concentration is in none of the units that these tests have. Other units have many spellings."""
        units = {e.unit for test in tests for e in self.entries.get(test, ()) if "latest" in e.marks} & CONCENTRATIONS
        return bool(units) and plain_unit(unit) in CONCENTRATIONS - units

    def days_since(self, day: str) -> int:
        return (date.fromisoformat(self.now or day) - date.fromisoformat(day)).days

    def hours_since(self, time: str) -> float:
        now, then = (datetime.fromisoformat(moment[:16]) for moment in (self.moment or time, time))
        return (now - then).total_seconds() / 3600

    @cached_property
    def terms(self) -> dict[str, str]:
        """The names of the chart's drugs and tests that the vocabulary lacks, each with its kind."""
        distinct = {name_in(found): found for found in (*self.chart, *self.wanted)}
        kinds = ((found, _SPEAKS_OF.get(found["resourceType"])) for found in distinct.values())
        return {
            name: kind
            for found, kind in kinds
            if kind in ("drug", "test") and not named(name_in(found), "drug", "test")
            for name in own_name(found)
        }

    @cached_property
    def age(self) -> int | None:
        born = self.patient.get("birthDate")
        return (int(self.now.replace("-", "")) - int(born.replace("-", ""))) // 10_000 if self.now and born else None

    @cached_property
    def texts(self) -> dict[str, str]:
        """All that a person would read, by where it stands."""
        notes = (data for path, data in leaves(self.of("DocumentReference")) if path.endswith(".data"))
        fields = (
            str(value)
            for path, value in leaves([*self.chart, *self.wanted])
            if re.search(r"(text|display|String|unit|reference|id|code|[dD]ate|Time|On|start|end|value)$", path)
            and not re.search(r"^meta|Quantity\.value|Range", path)
        )
        staff = (*self.of("Practitioner"), *self.of("Organization"))
        names = {one["id"]: " ".join(str(part).lower() for _, part in leaves(one.get("name", ""))) for one in staff}
        responsible = str([order.get("requester") for order in self.wanted] + [self.patient.get("generalPractitioner")])
        return {
            "name": " ".join(str(part) for _, part in leaves(self.patient.get("name", ""))).lower(),
            "staff": " ".join(names.values()),
            "requester": " ".join(name for id_, name in names.items() if f"/{id_}'" in responsible),
            "task": self.task,
            "note": plain_text(" ".join(base64.b64decode(data).decode(errors="replace") for data in notes)),
            "chart": " ".join(dict.fromkeys(fields)).lower(),
            "key": " ".join(str(value) for _, value in leaves([*self.wanted])).lower(),
        }

    @cached_property
    def phrases(self) -> dict[str, set[str]]:
        """The words and pairs of words in each of the texts."""
        words = {place: words_in(text) for place, text in self.texts.items()}
        return {place: {*found, *map(" ".join, pairwise(found))} for place, found in words.items()}

    @cached_property
    def numbers(self) -> set[float]:
        """Those of the task's rules."""
        return set(map(float, re.findall(NUMBER, re.sub(r"\d+-\d[\dt:+-]*|(?m:^ ?\d\.)", "", self.task))))

    @cached_property
    def cutoffs(self) -> list[str]:
        """The days on which the spans of the task's rules began."""
        spans = (token for sentence in sentences(self.task, self.terms) for token in sentence if token.kind == "span")
        now = date.fromisoformat(self.now or "2000-01-01")
        return [str(now - timedelta(days_in(span))) for span in spans if days_in(span) < _LONGEST_SPAN]

    @cached_property
    def latest(self) -> list[Entry]:
        """Each test's."""
        return [entry for found in self.entries.values() for entry in found if "latest" in entry.marks]

    @cached_property
    def ordered(self) -> list[Entry]:
        """The drugs that the key orders."""
        return [entry for found in self.entries.values() for entry in found if "new MedicationRequest" in entry.marks]

    @cached_property
    def asked_for(self) -> list[Entry]:
        """The results of the tests that the task names."""
        return [entry for test in {*named(self.task, "test")} for entry in self.entries.get(test, ()) if entry.values]

    @cached_property
    def by_unit(self) -> dict[str, list[Entry]]:
        found: dict[str, list[Entry]] = {}
        for entry in chain.from_iterable(self.entries.values()):
            found.setdefault(entry.unit, []).append(entry)
        return found

    @cached_property
    def counts(self) -> Counter[str]:
        """Of the resources, by a mark such as "active Condition"."""
        return Counter(f"{self._status_of(found)} {found['resourceType']}" for found in (*self.chart, *self.wanted))

    @cached_property
    def limits(self) -> dict[str, float]:
        """By test, the number that the task's rule compares it with."""
        return {
            thing.name: limit.number
            for sentence in sentences(self.task, self.terms)
            for at, (beyond, limit) in enumerate(pairwise(sentence))
            if (beyond.kind, limit.kind) == ("beyond", "number")
            for thing in [token for token in sentence[:at] if token.kind == "test"][-1:]
        }

    @cached_property
    def entries(self) -> dict[str, list[Entry]]:
        """Oldest first, by the name of a test, drug or diagnosis, by a word of a problem's name, or as "encounter"."""
        found: dict[str, list[Entry]] = {}
        for resource in (*sorted(self.chart, key=time_in), *self.wanted):
            for name, entry in self._entries_of(resource):
                found.setdefault(name, []).append(entry)
        for name, (inputs, formula) in DERIVED.items():
            stored = {entry.time for entry in found.get(name, ())}
            for entry in derived_from([found.get(test, []) for test in inputs], formula):
                if entry.time not in stored:
                    insort(found.setdefault(name, []), flagged(name, entry, {})[1], key=lambda e: e.time or "~")
        for label, figure in self.figures.items():
            for test in named(label.replace("_", " "), "test")[:1]:
                found.setdefault(test, []).append(flagged(test, Entry("", frozenset({"in the key"}), (figure,)), {})[1])
        for name, entries in found.items():
            results = [entry for entry in entries if entry.values and entry.marks <= {"retracted"}]
            found[name] = [*placed_in_series(results), *(entry for entry in entries if entry not in results)]
            for at, entry in enumerate(found[name]):  # against the result or the order that it follows
                if not (entry.values and entry.marks & _NEW):
                    continue
                if earlier := [e for e in found[name][:at] if e.values and ("latest" in e.marks or not results)]:
                    trends = trends_of(entry.values[0], earlier[-1].values[0], LEVEL * bool(results))
                    found[name][at] = entry._replace(traits=entry.traits | trends)
            if dated := [entry for entry in found[name] if entry.time and not results and not entry.marks & _NEW]:
                newest = dated[-1]
                found[name][found[name].index(newest)] = newest._replace(marks=newest.marks | {"newest"})
        return found

    def _status_of(self, resource: Resource) -> str:
        if any(wanted is resource for wanted in self.wanted):
            return "changed" if "id" in resource else "new"
        status = resource.get("status") or dict(leaves(resource)).get("clinicalStatus.coding.code", "visit")
        return {"stopped": "completed", "on-hold": "completed"}.get(status, str(status))

    def _entries_of(self, resource: Resource) -> Iterator[tuple[str, Entry]]:
        resource_type, time, things = resource["resourceType"], time_in(resource), self.things_in(resource)
        usage, status = self._usage_of(resource), self._status_of(resource)
        if resource_type == "Observation":
            marks = frozenset({{"entered-in-error": "retracted"}.get(status, status)} - {"final"})
            amounts = [
                part["valueQuantity"] for part in (*resource.get("component", ()), resource) if "valueQuantity" in part
            ]
            values = tuple(amount["value"] for amount in amounts) or tuple(
                map(float, re.findall(NUMBER, resource.get("valueString", "")))
            )
            unit = plain_unit(amounts[0].get("unit", "") if amounts else "")
            for test in things if values else ():
                yield flagged(test, Entry(time, marks, values, unit), resource)
            if (things, unit) == (["creatinine"], "mg/dl") and self.age and values[0] > 0:
                rate = filtration_rate(values[0], self.age, self.patient.get("gender", ""))
                yield flagged("egfr", Entry(time, marks, (rate,)), {})
            return
        marks = frozenset({f"{status} {resource_type}", *({status} & _NEW)})
        dose, unit = next(iter(doses_in(resource)), (None, ""))
        traits = {usage.get("route", ""), *usage.get("frequencies", ())} if usage else _usage(resource)
        if resource_type in ("Encounter", "DocumentReference"):
            things, marks = ["encounter"], marks | {resource.get("class", {}).get("code", "")}
        elif resource_type in ("Condition", "Immunization", "Procedure"):
            things = [*things, *{f"~{word}" for word in words_in(self.name_of(resource)) if word not in _VAGUE}]
        entry = Entry(time, marks, (dose,) if isinstance(dose, int | float) else (), unit, frozenset(traits))
        yield from ((thing, entry) for thing in things)

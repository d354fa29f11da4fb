"""Where each FHIR resource type keeps its time, code and value."""

import re
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from tokenizer.events import CONDITION_CATEGORIES, ENCOUNTER_CLASSES, OBSERVATION_CATEGORIES, Kind
from tokenizer.readers.answers import answer_in, number_in
from tokenizer.systems import TEXT, join_code, split_code

Json = dict[str, Any]


class LeftOut(Exception):
    """The resource gives no event; the argument is the reason that it is counted under."""


class Concept(NamedTuple):
    code: str | None = None
    display: str | None = None


class Value(NamedTuple):
    number: float | None = None
    unit: str | None = None
    qualifier: Concept = Concept()


class Moment(NamedTuple):
    """A clock time as written, and its distance from UTC in seconds where the text gives one."""

    clock: datetime | None = None
    offset: int | None = None


class Layout(NamedTuple):
    kind: Kind
    code_field: str
    time_fields: tuple[str, ...]


_EFFECTIVE = ("effectiveDateTime", "effectivePeriod", "effectiveInstant", "issued")
_OCCURRENCE = ("occurrenceDateTime", "occurrencePeriod")
LAYOUTS = {
    "Condition": Layout(Kind.CONDITION, "code", ("onsetDateTime", "onsetPeriod", "recordedDate")),
    "Observation": Layout(Kind.OBSERVATION, "code", _EFFECTIVE),
    "MedicationRequest": Layout(Kind.MEDICATION_ORDER, "medicationCodeableConcept", ("authoredOn",)),
    "MedicationAdministration": Layout(Kind.MEDICATION_ADMINISTRATION, "medicationCodeableConcept", _EFFECTIVE),
    "Procedure": Layout(Kind.PROCEDURE, "code", ("performedDateTime", "performedPeriod")),
    "Immunization": Layout(Kind.IMMUNIZATION, "vaccineCode", (*_OCCURRENCE, "recorded")),
    "AllergyIntolerance": Layout(Kind.ALLERGY, "code", ("onsetDateTime", "onsetPeriod", "recordedDate")),
    "DiagnosticReport": Layout(Kind.REPORT, "code", _EFFECTIVE),
    "ServiceRequest": Layout(Kind.SERVICE_REQUEST, "code", ("authoredOn", *_OCCURRENCE)),
}
_VOID_STATUSES = {"entered-in-error", "not-done", "cancelled", "revoked", "draft", "planned", "refuted"}
_CLASS_WORDS = {"INPATIENT": "IMP", "EMERGENCY": "EMER", "HOME": "HH", "VIRTUAL": "VR", "I": "IMP", "E": "EMER"}
_PREFERRED_SYSTEMS = {Kind.OBSERVATION: "LOINC/", Kind.REPORT: "LOINC/", Kind.IMMUNIZATION: "CVX/"}
_PARTIAL_DATE = re.compile(r"(\d{4})(?:-(\d\d))?(?:-(\d\d))?")
_join_code = lru_cache(maxsize=100_000)(join_code)


def text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if type(value) is int:  # some exports write numeric codes and ids without quotes
        return str(value)
    raise TypeError


def moment(written: str | None, *, last_second: bool = False) -> Moment:
    """A date without a clock time is read as the first second that it covers, or as the last."""
    if not written:
        return Moment()
    try:
        if not (date := _PARTIAL_DATE.fullmatch(written)):
            stamp = datetime.fromisoformat(written)
            offset = stamp.utcoffset()
            return Moment(stamp.replace(tzinfo=None), None if offset is None else int(offset.total_seconds()))
        year, month, day = (int(part or 1) for part in date.groups())
        start = datetime(year, month, day)
        if not last_second:
            return Moment(start)
        if date[3]:
            return Moment(start.replace(hour=23, minute=59, second=59))
        month = month if date[2] else 12
        return Moment(datetime(year + month // 12, month % 12 + 1, 1) - timedelta(seconds=1))
    except ValueError:
        raise LeftOut("unreadable time") from None


def event_time(resource: Json, layout: Layout) -> Moment:
    for name in layout.time_fields:
        found = resource.get(name)
        if found := (found.get("start") or found.get("end")) if isinstance(found, dict) else found:
            return moment(found)
    return Moment()


def concept(codeable: Json | None, kind: Kind | None = None) -> Concept:
    """One coding for the concept, whatever their order: the kind's usual system, then any standard one."""
    if not codeable:
        return Concept()
    label = text(codeable.get("text"))
    found = [
        Concept(_join_code(text(coding.get("system")), code), text(coding.get("display")) or label)
        for coding in codeable.get("coding") or ()
        if (code := (text(coding.get("code")) or "").strip())
    ]
    if len(found) < 2:
        return found[0] if found else Concept(f"{TEXT}/{label}" if label and label.strip() else None)
    usual = _PREFERRED_SYSTEMS.get(kind, "RxNorm/") if kind else "SNOMED/"

    def preference(choice: Concept) -> tuple[bool, bool, str]:
        code = choice.code or ""
        return not code.startswith(usual), split_code(code).standard is None, code

    return min(found, key=preference)


def check_happened(resource: Json) -> None:
    verification = resource.get("verificationStatus") or {}
    verdicts = [verification] if isinstance(verification, str) else _codes([verification])
    if resource.get("doNotPerform") or _VOID_STATUSES.intersection([resource.get("status"), *verdicts]):
        raise LeftOut("cancelled, not done or entered in error")


def _codes(concepts: list[Json]) -> list[str]:
    return [coding.get("code") for codeable in concepts for coding in codeable.get("coding") or ()]


def category(resource: Json, kind: Kind) -> str | None:
    known = {Kind.OBSERVATION: OBSERVATION_CATEGORIES, Kind.CONDITION: CONDITION_CATEGORIES}.get(kind)
    if not known:
        return None
    written = _codes(resource.get("category") or [])
    return next((name for name in known if name in written), None)


def encounter_class(resource: Json) -> str | None:
    code = (text((resource.get("class") or {}).get("code")) or "").upper()
    if code in ("AMBULATORY", "OUTPATIENT", "WELLNESS", "O"):
        return "AMB"
    return code if code in ENCOUNTER_CLASSES else _CLASS_WORDS.get(code)


def _quantity(quantity: Json | None, qualifier: Concept) -> Value:
    if not quantity or quantity.get("value") is None:
        return Value(qualifier=qualifier)
    names = ("code", "unit") if quantity.get("system") == "http://unitsofmeasure.org" else ("unit", "code")
    return Value(float(quantity["value"]), text(quantity.get(names[0]) or quantity.get(names[1])), qualifier)


def dose(resource: Json) -> Value:
    if dosage := resource.get("dosage"):
        return _quantity(dosage.get("dose"), concept(dosage.get("route")))
    instruction = (resource.get("dosageInstruction") or [{}])[0]
    return _quantity((instruction.get("doseAndRate") or [{}])[0].get("doseQuantity"), concept(instruction.get("route")))


def result(part: Json, note: Callable[[str], None]) -> Value:
    """The value of an observation or component. `note` is told when a value is left out but the event stays."""
    name = next((key for key in part if key.startswith("value")), None)
    if name is None:
        return Value()
    value = part[name]
    if name == "valueQuantity":
        if value.get("comparator"):
            note("comparator of a result (the number is kept)")
        return _quantity(value, Concept())
    if name == "valueInteger":
        return Value(float(value))
    if name == "valueCodeableConcept" and value.get("coding"):
        return Value(qualifier=concept(value))
    if name in ("valueString", "valueBoolean", "valueCodeableConcept"):
        written = str(value.get("text") if isinstance(value, dict) else value)
        number, answer = number_in(written), answer_in(written)
        if number is not None or answer:
            return Value(number, None, Concept(answer))
    note("result in free text, a date or a range (the event is kept)")
    return Value()


def identifying_texts(patient: Json) -> Iterator[tuple[str, str | None]]:
    """What could name this patient, kept apart from the events for the audit."""
    for name in patient.get("name") or ():
        yield "name", " ".join(filter(None, [*(name.get("given") or ()), name.get("family")]))  # a given can be null
        yield "name", name.get("text")
    for field, kind in (("identifier", "identifier"), ("telecom", "contact")):
        yield from ((kind, item.get("value")) for item in patient.get(field) or ())
    for address in patient.get("address") or ():
        yield from (("address", line) for line in address.get("line") or [address.get("text")])

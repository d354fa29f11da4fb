"""One resource in a reader's words. A client may have written it, so whatever R4 leaves optional may be missing."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from enum import IntEnum
from typing import NamedTuple

from cem.server.terms import span
from expand.codes import RULE_TAGS, TAGS, Json, age_at
from expand.notes.wording import readable_unit
from expand.plain_names import label
from tokenizer.terminology.systems import join_code

DAY = 86_400_000  # milliseconds, as all times are here
_TIMES = "onsetDateTime effectiveDateTime effectiveInstant performedDateTime authoredOn occurrenceDateTime"
_RECORDED = "recordedDate date issued"
_PERIODS = ("period", "onsetPeriod", "effectivePeriod", "performedPeriod")
_CURRENT = ("active", "recurrence", "relapse", "in-progress", "arrived", "triaged", "onleave")
_OVER = ("resolved", "inactive", "remission", "completed", "stopped", "finished", "final", "amended", "corrected")
_VOID = ("refuted", "entered-in-error", "cancelled", "revoked", "not-done")
_UNREMARKABLE = ("active", "finished", "final", "confirmed", "order", "original-order", "current")
_STATES_A_COURSE = re.compile("clinicalStatus|onset|abatement")
_PERIOD_UNITS = {"s": "second", "min": "minute", "h": "hour", "d": "day", "wk": "week", "mo": "month", "a": "year"}


class Standing(IntEnum):
    """In the order of a list."""

    CURRENT = 0
    UNSETTLED = 1  # a draft, a proposal, an order on hold, or one not to act
    OVER = 2
    VOID = 3  # it was never so, or never happened


class RuleTag(NamedTuple):
    label: str
    reason: str


class Item(NamedTuple):
    code: str
    name: str
    standing: Standing
    status: str  # in words; empty where there is nothing to remark on
    details: tuple[str, ...]
    start: str
    end: str
    supply_days: float | None  # with all its refills
    by_rule: tuple[RuleTag, ...]
    repeats: tuple[str, ...] = ()  # when a problem was diagnosed again


class Person(NamedTuple):
    id: str
    name: str
    sex: str
    age: int | None  # at the cohort's "now", or at death
    born: str
    died: str
    origin: str  # race and ethnicity


class Note(NamedTuple):
    title: str
    day: str
    status: str
    text: str


def person(patient: Json, now: datetime) -> Person:
    name, died, age = patient.get("name", [{}])[0], patient.get("deceasedDateTime", "")[:10], None
    spelled = " ".join(filter(None, (*name.get("given", ()), name.get("family")))) or name.get("text") or patient["id"]
    if not patient.get("deceasedBoolean"):
        with suppress(KeyError, ValueError):  # a date is missing, or has no day
            age = age_at(died or now.isoformat(), patient)
    origins = (
        part.get("valueString", "")
        for extension in patient.get("extension", ())
        if extension["url"].endswith(("/us-core-race", "/us-core-ethnicity"))
        for part in extension.get("extension", ())
        if part["url"] == "text"
    )
    died = "at an unknown time" if patient.get("deceasedBoolean") else died
    sex, born = patient.get("gender", "unknown"), patient.get("birthDate", "")
    return Person(patient["id"], spelled, sex, age, born, died, ", ".join(origins))


def note(document: Json) -> Note:
    """A first line in capitals is the title."""
    parts = (base64.b64decode(part["attachment"].get("data", "")) for part in document["content"])
    text = b"\n".join(parts).decode(errors="replace")
    head, _, rest = text.partition("\n")
    title, text = (head.capitalize(), rest) if head.isupper() and rest else (words(document.get("type", {})), text)
    return Note(title, time_of(document)[:10], in_words(document["status"], document.get("docStatus")), text)


def items_of(resources: Iterable[Json]) -> list[Item]:
    """A diagnosis with no status only repeats the problem of its code that was open at its time, if there was one."""
    found, diagnoses = list[Item](), list[Item]()
    for resource in resources:
        is_silent = resource["resourceType"] == "Condition" and not any(map(_STATES_A_COURSE.match, resource))
        entry = _item(resource)
        (diagnoses if is_silent and entry.standing is Standing.CURRENT and not entry.status else found).append(entry)
    places = defaultdict(list)
    for at, problem in enumerate(found):
        places[problem.code].append(at)
    for diagnosis in sorted(diagnoses, key=lambda diagnosis: instant(diagnosis.start)):
        for at in places[diagnosis.code]:
            if _is_open(found[at], instant(diagnosis.start)):
                found[at] = found[at]._replace(repeats=(*found[at].repeats, diagnosis.start))
                break
        else:
            found.append(diagnosis)
    return found


def _is_open(problem: Item, time: int) -> bool:
    lasts = time < span(problem.end)[1] if problem.end else problem.standing is Standing.CURRENT
    return problem.standing is not Standing.VOID and instant(problem.start) <= time and lasts


def _item(resource: Json) -> Item:
    concept, (standing, status) = _concept(resource), _standing(resource)
    name, details = words(concept), _dosage(resource)
    if resource["resourceType"] == "Encounter":
        name, outcome = name.removesuffix(" encounter").capitalize(), resource.get("hospitalization", {})
        kinds = [*resource.get("type", ()), *filter(None, [outcome.get("dischargeDisposition")])]
        details = [words(kind) for kind in kinds]
    supply = resource.get("dispenseRequest", {})
    fill, refills = supply.get("expectedSupplyDuration", {}), supply.get("numberOfRepeatsAllowed")
    if "value" in fill:
        details.append(f"supply for {amount(fill | {'unit': fill.get('unit') or fill.get('code', 'days')})}")
    if refills is not None:
        details.append(f"{refills} refill{'s' * (refills != 1)}")
    days = float(fill["value"]) * (1 + (refills or 0)) if "value" in fill and fill.get("code", "d") == "d" else None
    times = time_of(resource), _end_of(resource)
    return Item(code_of(concept), name, standing, status, tuple(filter(None, details)), *times, days, by_rule(resource))


def code_of(concept: Json) -> str:
    """What makes two concepts the same. Only one without a code goes by its text."""
    codings = [coding for coding in concept.get("coding", ()) if "code" in coding]
    if not codings:
        return words(concept)
    # A local code is chosen last, so that the order of the codings matters least.
    best = max(codings, key=lambda c: (c.get("userSelected", False), c.get("system", "").startswith("http")))
    return join_code(best.get("system"), best["code"])


def words(concept: Json) -> str:
    """Of a CodeableConcept. A text that only repeats the code is no name."""
    coding = concept.get("coding", [{}])[0]
    texts = (text for text in (concept.get("text"), coding.get("display")) if text and text != coding.get("code"))
    return next(texts, None) or label(join_code(coding.get("system"), coding.get("code", ""))) or "Unnamed"


def number(quantity: Json) -> str:
    return f"{quantity.get('comparator', '')}{float(quantity['value']):.10g}" if "value" in quantity else ""


def unit_of(quantity: Json) -> str:
    return readable_unit(quantity.get("unit") or quantity.get("code", ""))


def amount(quantity: Json) -> str:
    """Of a Quantity, a Range or a Ratio."""
    for joint, parts in ((" to ", ("low", "high")), (" per ", ("numerator", "denominator"))):
        if quantity.keys() & set(parts):
            return joint.join(amount(quantity.get(part, {})) or "?" for part in parts)
    return f"{number(quantity)} {unit_of(quantity)}".strip() if "value" in quantity else ""


def in_words(*statuses: str | None) -> str:
    return ", ".join(status.replace("-", " ") for status in statuses if status and status not in _UNREMARKABLE)


def by_rule(resource: Json) -> tuple[RuleTag, ...]:
    """What the resource's tags say that a rule gave it, and not the model."""
    tags = (tag for tag in resource.get("meta", {}).get("tag", ()) if tag.get("system") == TAGS and "code" in tag)
    # All of a visit moves into clinic hours together, so the visit alone says so.
    unsaid = ("synthetic",) if resource["resourceType"] == "Encounter" else ("synthetic", RULE_TAGS["time"][0])
    return tuple(RuleTag(t["code"].replace("-", " "), t.get("display", "")) for t in tags if t["code"] not in unsaid)


def time_of(resource: Json) -> str:
    times = (*map(resource.get, _TIMES.split()), _period(resource).get("start"), *map(resource.get, _RECORDED.split()))
    return str(next(filter(None, times), ""))


def instant(time: str) -> int:
    """What has no time comes first."""
    return span(time or "0001")[0]


def _period(resource: Json) -> Json:
    return next(filter(None, map(resource.get, _PERIODS)), {})


def _end_of(resource: Json) -> str:
    if resource["resourceType"] == "Condition":
        return str(resource.get("abatementDateTime") or resource.get("abatementPeriod", {}).get("end", ""))
    bounds = resource.get("dosageInstruction", [{}])[-1].get("timing", {}).get("repeat", {}).get("boundsPeriod", {})
    periods = (_period(resource), bounds, resource.get("dispenseRequest", {}).get("validityPeriod", {}))
    return next((period["end"] for period in periods if "end" in period), "")


def _concept(resource: Json) -> Json:
    if resource["resourceType"] == "Encounter":
        return {"coding": [resource["class"]]}
    if drug := resource.get("medicationReference"):
        return {"text": drug.get("display") or drug.get("reference")}
    return next(filter(None, map(resource.get, ("code", "medicationCodeableConcept", "vaccineCode"))), {})


def _standing(resource: Json) -> tuple[Standing, str]:
    def stated(field: str) -> str | None:
        concept = resource.get(field, {})
        return concept.get("coding", [{}])[0].get("code") or concept.get("text")

    has_abated = any(field.startswith("abatement") for field in resource)
    status = resource.get("status") or stated("clinicalStatus") or ("resolved" if has_abated else "active")
    certainty, intent = stated("verificationStatus"), resource.get("intent", "order")
    remarks = in_words(status, certainty, intent)
    if certainty in _VOID:
        return Standing.VOID, in_words(certainty)
    if resource.get("doNotPerform"):
        ban = "do not give" if resource["resourceType"] == "MedicationRequest" else "do not perform"
        standing = Standing.VOID if status in (*_OVER, *_VOID) else Standing.UNSETTLED
        return standing, ", ".join(filter(None, (ban, remarks)))
    if status in _VOID or status in _OVER:
        return Standing.VOID if status in _VOID else Standing.OVER, remarks
    return Standing.CURRENT if status in _CURRENT and intent.endswith("order") else Standing.UNSETTLED, remarks


def _dosage(drug: Json) -> list[str]:
    """A dosage's text is all that is shown of it, unless it leaves the dose out or gives another."""
    described = []
    for dosage in drug.get("dosageInstruction", [drug.get("dosage", {})]):
        given, text = dosage.get("doseAndRate", [dosage])[0], dosage.get("text", "")
        amounts = (
            amount(given.get(name, {})) for name in ("dose", "doseQuantity", "doseRange", "rateQuantity", "rateRatio")
        )
        as_needed = dosage.get("asNeededBoolean") or "asNeededCodeableConcept" in dosage
        parts = [" at ".join(filter(None, amounts)), words(dosage["route"]) if "route" in dosage else ""]
        parts += [_frequency(dosage.get("timing", {})), "as needed" if as_needed else ""]
        is_told = parts[0] and re.search(rf"(?<![\d.]){re.escape(parts[0])}", text)
        described += [text] if is_told else [" ".join(filter(None, parts)), text]
    return described


def _frequency(timing: Json) -> str:
    repeat = timing.get("repeat", {})
    if "period" not in repeat:
        return words(timing["code"]) if "code" in timing else ""
    times, period = repeat.get("frequency", 1), float(repeat["period"])
    unit = _PERIOD_UNITS.get(repeat.get("periodUnit"))
    often = {1: "once", 2: "twice"}.get(times, f"{times} times")
    return f"{often} every {unit}" if period == 1 else f"{often} every {period:g} {unit}s"

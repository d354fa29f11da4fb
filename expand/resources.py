"""The FHIR resource for each kind of clinical event."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from expand.chart_events import Event
from expand.codes import UCUM, Json, age_at, category_of, concept, hl7_concept, quantity, stamp
from expand.dosing import COUNTED_FORMS, repeat_of, whole
from expand.vital_signs import BLOOD_PRESSURE_PANEL, PRESSURES, VITAL_SIGNS, profile_unit
from tokenizer.extract.events import Kind
from tokenizer.terminology.facts import Interval, reference_range

_ABSENT = {"dataAbsentReason": hl7_concept("data-absent-reason", "unknown")}
_reference_range = lru_cache(maxsize=50_000)(reference_range)


class Setting(NamedTuple):
    """Where and when an event happens, as its resource refers to it."""

    patient: Json
    encounter: Json | None
    practitioner: Json
    time: str
    reason: Json | None  # the problem that an order treats
    normal: Interval | None  # the reference range of a result


def _about(event: Event, at: Setting, code: str = "code", subject: str = "subject") -> Json:
    """What it is, whose, and at which encounter, under the names that the type of resource has for them."""
    return {code: concept(event.code, event.display), subject: at.patient, "encounter": at.encounter}


def _condition(event: Event, at: Setting) -> Json:
    """A problem's first diagnosis is its entry in the problem list. Each later one belongs to its visit alone."""
    is_first, categories = event.time == event.onset, ["encounter-diagnosis"]
    if is_first:
        categories = [event.category or ("encounter-diagnosis" if at.encounter else "problem-list-item")]
        categories += [] if event.until == event.time else ["problem-list-item"]
    return {
        "clinicalStatus": hl7_concept("condition-clinical", str(event.status)) if is_first else None,
        "verificationStatus": hl7_concept("condition-ver-status", "confirmed"),
        "category": [hl7_concept("condition-category", category) for category in dict.fromkeys(categories)],
        **_about(event, at),
        "onsetDateTime": at.time if is_first else None,
        "abatementDateTime": stamp(event.until) if is_first and event.until else None,
        "recordedDate": at.time,
    }


def _allergy(event: Event, at: Setting) -> Json:
    return {
        "clinicalStatus": hl7_concept("allergyintolerance-clinical", "active"),
        "verificationStatus": hl7_concept("allergyintolerance-verification", "confirmed"),
        **_about(event, at, subject="patient"),
        "recordedDate": at.time,
    }


def _service_request(event: Event, at: Setting) -> Json:
    return {
        "status": "completed",
        "intent": "order",
        **_about(event, at),
        "authoredOn": at.time,
        "requester": at.practitioner,
    }


def _procedure(event: Event, at: Setting) -> Json:
    return {"status": "completed", **_about(event, at), "performedDateTime": at.time}


def range_for(patient: Json, result: Event) -> Interval | None:
    if result.kind != Kind.OBSERVATION or result.numeric_value is None:
        return None
    age = age_at(result.time.isoformat(), patient)
    return _reference_range(result.code, result.unit, sex=patient["gender"], age=age)


def flag_of(result: Event, normal: Interval) -> str | None:
    """None for a censored result that could lie on either side of a limit."""
    least = most = result.numeric_value or 0.0
    if sign := result.comparator:
        is_under = sign[0] == "<"
        edge = least if "=" in sign else math.nextafter(least, -math.inf if is_under else math.inf)
        least, most = (0.0 if edge > 0 else -math.inf, edge) if is_under else (edge, math.inf)
    flags = {"low" if value < normal[0] else "high" if value > normal[1] else "normal" for value in (least, most)}
    return flags.pop() if len(flags) == 1 else None


def _result(event: Event) -> Json:
    named, value = concept(event.code, event.display), event.numeric_value
    if (sign := VITAL_SIGNS.get(event.code)) and sign.code != event.code:
        named["coding"][0]["userSelected"] = True  # so that a reader keeps the finer code
        named["coding"] += concept(sign.code, None)["coding"]
    if value is not None:
        unit = profile_unit(event.code, event.unit, value)
        coded = {"unit": event.unit or unit, "system": UCUM, "code": unit} if unit else {}
        censored = {"comparator": event.comparator} if event.comparator else {}
        return {"code": named, "valueQuantity": quantity(value, event.unit) | censored | coded}
    if event.qualifier and not event.comparator:
        return {"code": named, "valueCodeableConcept": concept(event.qualifier, event.qualifier_display)}
    return {"code": named} | _ABSENT


def _observed(categories: list[str], at: Setting) -> Json:
    return {
        "status": "final",
        "category": [hl7_concept("observation-category", category) for category in dict.fromkeys(categories)],
        "subject": at.patient,
        "encounter": at.encounter,
        "effectiveDateTime": at.time,
    }


def _observation(event: Event, at: Setting) -> Json:
    categories = [category_of(event.code, event.category), *(["vital-signs"] if event.code in VITAL_SIGNS else [])]
    fields = _observed(categories, at) | _result(event)
    if event.code == BLOOD_PRESSURE_PANEL:  # taken, with no numbers on record
        fields["component"] = [{"code": concept(code, None)} | _ABSENT for code in PRESSURES["Blood pressure"]]
    if at.normal:
        flag, ends = flag_of(event, at.normal), zip(("low", "high"), at.normal, strict=True)
        fields["interpretation"] = [hl7_concept("v3-ObservationInterpretation", flag[0].upper())] if flag else None
        fields["referenceRange"] = [{side: quantity(end, event.unit) for side, end in ends if math.isfinite(end)}]
    return fields


def blood_pressure(method: str, pair: tuple[Event, Event], at: Setting) -> Json:
    panel = concept(BLOOD_PRESSURE_PANEL, "Blood pressure panel with all children optional") | {"text": method}
    return _observed(["vital-signs"], at) | {"code": panel, "component": [_result(half) for half in pair]}


def _report(event: Event, at: Setting) -> Json:
    return {"status": "final", **_about(event, at), "effectiveDateTime": at.time, "issued": at.time}


def _route(event: Event) -> Json:
    return {"route": concept(event.qualifier, event.qualifier_display)} if event.qualifier else {}


def _timing(order: Event) -> Json:
    repeat: Json = {}
    if order.end_time:
        repeat["boundsPeriod"] = {"start": stamp(order.time), "end": stamp(order.end_time)}
    if order.doses_per_day:
        repeat.update(zip(("frequency", "period", "periodUnit"), repeat_of(order.doses_per_day), strict=True))
    return {"timing": {"repeat": repeat}} if repeat else {}


def _dispensing(order: Event) -> Json:
    request: Json = {} if order.refills is None else {"numberOfRepeatsAllowed": whole(order.refills)}
    if order.supply_days and order.form:
        doses = max(1, whole(order.supply_days * (order.doses_per_day or 0)))
        counted = {"value": doses} if order.form in COUNTED_FORMS and order.doses_per_day else {}
        request["quantity"] = counted | {"unit": order.form}
    if order.supply_days:
        request["expectedSupplyDuration"] = quantity(order.supply_days, "d") | {"unit": "days"}
    return request


def _medication_order(event: Event, at: Setting) -> Json:
    instruction = _timing(event) | ({"asNeededBoolean": True} if event.as_needed else {}) | _route(event)
    if event.numeric_value is not None:
        instruction["doseAndRate"] = [{"doseQuantity": quantity(event.numeric_value, event.unit)}]
    category = "outpatient" if at.encounter else "community"
    if event.in_stay:
        category = "discharge" if event.supply_days and event.time == event.discharge else "inpatient"
    return {
        "status": event.status,
        "intent": "order",
        "category": [hl7_concept("medicationrequest-category", category)],
        **_about(event, at, code="medicationCodeableConcept"),
        "authoredOn": at.time,
        "requester": at.practitioner,
        "reasonCode": [at.reason] if at.reason else None,
        "dosageInstruction": [instruction] if instruction else None,
        "dispenseRequest": _dispensing(event) or None,
    }


def _medication_administration(event: Event, at: Setting) -> Json:
    dose = event.numeric_value
    return {
        "status": "completed",
        "medicationCodeableConcept": concept(event.code, event.display),
        "subject": at.patient,
        "context": at.encounter,
        "effectiveDateTime": at.time,
        # R4's rule mad-1 allows no dosage that has only a route.
        "dosage": None if dose is None else _route(event) | {"dose": quantity(dose, event.unit)},
    }


def _immunization(event: Event, at: Setting) -> Json:
    return {
        "status": "completed",
        **_about(event, at, code="vaccineCode", subject="patient"),
        "occurrenceDateTime": at.time,
    }


BUILDERS: dict[Kind, tuple[str, Callable[[Event, Setting], Json]]] = {
    Kind.CONDITION: ("Condition", _condition),
    Kind.ALLERGY: ("AllergyIntolerance", _allergy),
    Kind.SERVICE_REQUEST: ("ServiceRequest", _service_request),
    Kind.PROCEDURE: ("Procedure", _procedure),
    Kind.OBSERVATION: ("Observation", _observation),
    Kind.REPORT: ("DiagnosticReport", _report),
    Kind.MEDICATION_ORDER: ("MedicationRequest", _medication_order),
    Kind.MEDICATION_ADMINISTRATION: ("MedicationAdministration", _medication_administration),
    Kind.IMMUNIZATION: ("Immunization", _immunization),
}

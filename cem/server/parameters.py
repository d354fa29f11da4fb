"""The one table of search parameters: those that benchmarks and agents call. Indexing and `metadata` follow from it."""

from functools import partial
from typing import Literal, NamedTuple


class Parameter(NamedTuple):
    kind: Literal["token", "string", "date", "reference", "quantity"]
    # Dotted, with spaces between alternatives. `@x` picks an extension by its url's end, `=x` an item by its system.
    paths: str
    target: str | None = None  # the type of a bare id


_token, _string, _date = partial(Parameter, "token"), partial(Parameter, "string"), partial(Parameter, "date")


def _to(target: str, paths: str) -> Parameter:
    return Parameter("reference", paths, target)


def _coded(*names: str) -> dict[str, Parameter]:
    return {name: _token(name) for name in names}


_NAMES = {
    "name": _string("name.family name.given name.prefix name.suffix name.text"),
    "family": _string("name.family"),
    "given": _string("name.given"),
}
_PATIENT = {"patient": _to("Patient", "patient")}
_SUBJECT = dict.fromkeys(("patient", "subject"), _to("Patient", "subject"))
_EVENT = _SUBJECT | {"encounter": _to("Encounter", "encounter")}
_EFFECTIVE = _date("effectiveDateTime effectivePeriod effectiveInstant")
_REQUEST = _EVENT | _coded("status", "intent", "category", "priority") | {"requester": _to("Practitioner", "requester")}

PARAMETERS: dict[str, dict[str, Parameter]] = {
    "Patient": {
        **_NAMES,
        **_coded("identifier", "gender", "telecom", "active"),
        "phone": _token("telecom.=phone"),
        "email": _token("telecom.=email"),
        "deceased": _token("deceasedBoolean deceasedDateTime"),
        "language": _token("communication.language"),
        "birthdate": _date("birthDate"),
        "address": _string("address.line address.city address.state address.postalCode address.country address.text"),
        "address-city": _string("address.city"),
        "address-state": _string("address.state"),
        "address-postalcode": _string("address.postalCode"),
        "address-country": _string("address.country"),
        "death-date": _date("deceasedDateTime"),
        "general-practitioner": _to("Practitioner", "generalPractitioner"),
        "organization": _to("Organization", "managingOrganization"),
        # Not in R4, but in the benchmarks' tools.
        "legal-sex": _token("gender"),
        "own-name": _string("name.family"),
        "own-prefix": _string("name._family.@humanname-own-prefix.valueString"),
        "partner-name": _string("name._family.@humanname-partner-name.valueString"),
        "partner-prefix": _string("name._family.@humanname-partner-prefix.valueString"),
    },
    "Practitioner": _NAMES | _coded("identifier"),
    "Organization": {"name": _string("name")},
    "Encounter": {
        **_SUBJECT,
        **_coded("status", "class", "type"),
        **dict.fromkeys(("participant", "practitioner"), _to("Practitioner", "participant.individual")),
        "date": _date("period"),
        "reason-code": _token("reasonCode"),
        "service-provider": _to("Organization", "serviceProvider"),
    },
    "Condition": {
        **_EVENT,
        **_coded("category", "code"),
        "clinical-status": _token("clinicalStatus"),
        "verification-status": _token("verificationStatus"),
        "abatement-date": _date("abatementDateTime abatementPeriod"),
        "onset-date": _date("onsetDateTime onsetPeriod"),
        "recorded-date": _date("recordedDate"),
    },
    "AllergyIntolerance": {
        **_PATIENT,
        **_coded("code", "category", "criticality", "type"),
        "clinical-status": _token("clinicalStatus"),
        "verification-status": _token("verificationStatus"),
        "date": _date("recordedDate"),
    },
    "Observation": {
        **_EVENT,
        **_coded("status", "category", "code"),
        "date": _EFFECTIVE,
        "value-quantity": Parameter("quantity", "valueQuantity"),
        "value-string": _string("valueString"),
        "value-concept": _token("valueCodeableConcept"),
        "component-code": _token("component.code"),
        "component-value-quantity": Parameter("quantity", "component.valueQuantity"),
        "combo-code": _token("code component.code"),
        "combo-value-quantity": Parameter("quantity", "valueQuantity component.valueQuantity"),
    },
    "DiagnosticReport": _EVENT | _coded("status", "category", "code") | {"date": _EFFECTIVE},
    "Procedure": _EVENT | _coded("status", "category", "code") | {"date": _date("performedDateTime performedPeriod")},
    "MedicationRequest": {
        **_REQUEST,
        "code": _token("medicationCodeableConcept"),
        "authoredon": _date("authoredOn"),
        "date": _date("dosageInstruction.timing.event"),
    },
    "MedicationAdministration": {
        **_SUBJECT,
        "status": _token("status"),
        "code": _token("medicationCodeableConcept"),
        "context": _to("Encounter", "context"),
        "effective-time": _EFFECTIVE,
    },
    "ServiceRequest": _REQUEST
    | _coded("code")
    | {"authored": _date("authoredOn"), "performer": _to("Practitioner", "performer")}
    | {"occurrence": _date("occurrenceDateTime occurrencePeriod")},
    "Immunization": _PATIENT
    | _coded("status")
    | {"vaccine-code": _token("vaccineCode"), "date": _date("occurrenceDateTime")},
    "DocumentReference": {
        **_SUBJECT,
        **_coded("status", "category", "type"),
        "encounter": _to("Encounter", "context.encounter"),
        "author": _to("Practitioner", "author"),
        "date": _date("date"),
        "period": _date("context.period"),
        "docstatus": _token("docStatus"),  # not in R4
    },
    "Communication": _EVENT | _coded("status") | {"sent": _date("sent")},
    "Appointment": _coded("status") | {"patient": _to("Patient", "participant.actor"), "date": _date("start")},
}
# Of every type, and not in the index, since nearly all resources share their values: the kind, and SQL for the terms.
_CODINGS = """SELECT json_extract(j.value, '$.code') AS value, coalesce(json_extract(j.value, '$.system'), '') AS more
    FROM json_each(CAST(r.body AS TEXT), '$.meta.{}') j"""
OF_META: dict[str, tuple[Literal["token", "date"], str]] = {
    "_lastUpdated": ("date", "SELECT r.updated AS value, r.updated + 1 AS more"),
    "_tag": ("token", _CODINGS.format("tag")),
    "_security": ("token", _CODINGS.format("security")),
}
# The index has one field for each path, whichever parameters read it. A token's texts are in the field after its own.
_PATHS = [
    (name, parameter.kind, path)
    for name, parameters in PARAMETERS.items()
    for parameter in parameters.values()
    for path in parameter.paths.split()
]
FIELDS = {path: 2 * number for number, path in enumerate(dict.fromkeys(_PATHS))}
REFERENCE_FIELDS = tuple(field for (_, kind, _), field in FIELDS.items() if kind == "reference")


def fields_of(resource_type: str, name: str) -> tuple[int, ...]:
    parameter = PARAMETERS[resource_type][name]
    return tuple(FIELDS[resource_type, parameter.kind, path] for path in parameter.paths.split())


def names_of_kind(resource_type: str, kind: str) -> list[str]:
    return [name for name, parameter in PARAMETERS[resource_type].items() if parameter.kind == kind]

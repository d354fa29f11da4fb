"""Steps that write."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from cem.bench.clinical.formulary import RXNORM, Drug
from cem.bench.records import codings, dose_of, name_of, unit
from cem.bench.steps.draft import Draft, listed, step
from cem.bench.steps.facts import Fact
from cem.bench.steps.names import Term, spelled
from cem.bench.steps.search import Entry, Search
from cem.bench.task import Write
from expand.codes import HL7, Json, address, hl7_concept

_FORMS = {
    "update": "In an update, change nothing else.",
    "Observation": "A result is recorded as a final Observation, effective now, with the code and the valueQuantity's "
    "unit that the patient's earlier ones have.",
    "ServiceRequest": "A test or a referral is an active ServiceRequest with its code and the intent order, "
    "authored now.",
    "MedicationRequest": "A drug is ordered as an active MedicationRequest with its code and the intent order, "
    "authored now, with one doseQuantity if a dose is known.",
    "Condition": "A diagnosis is added as a Condition with its code, recorded now, whose clinicalStatus is active in "
    f"{HL7}condition-clinical.",
    "AllergyIntolerance": "An allergy is added as an AllergyIntolerance with the drug's code, recorded now, whose "
    f"clinicalStatus is active in {HL7}allergyintolerance-clinical.",
}


class Action(NamedTuple):
    writes: Sequence[Write]
    command: str


def create(draft: Draft, resource_type: str, **fields: Any) -> Write:
    draft.forms[_FORMS[resource_type]] = None
    owner = "patient" if resource_type == "AllergyIntolerance" else "subject"
    resource = {"resourceType": resource_type, owner: {"reference": address(draft.record.patient)}, **fields}
    return Write(action="create", address=resource_type, resource=resource)


def order(draft: Draft, resource_type: str, **fields: Any) -> Write:
    return create(draft, resource_type, **{"status": "active", "intent": "order", "authoredOn": draft.now} | fields)


def _update(draft: Draft, resource: Json, **fields: Any) -> list[Write]:
    draft.forms[_FORMS["update"]] = None
    return [Write(action="update", address=address(resource), resource=resource | fields)]


def _concept_in(resource: Json) -> Json:
    return {"coding": [{part: codings(resource)[0][part] for part in ("system", "code")}], "text": name_of(resource)}


def _dosage(dose: Json) -> Json:
    return {"dosageInstruction": [{"doseAndRate": [{"doseQuantity": dose}]}]} if dose else {}


def together(actions: Sequence[Action], command: str = "") -> Action:
    writes = [write for action in actions for write in action.writes]
    # What followed an "otherwise" would seem to be part of it.
    commands = sorted((action.command for action in actions), key=lambda said: "otherwise" in said)
    return Action(writes, command or listed(commands))


@step
def when(condition: Fact, *actions: Action) -> Action:
    condition.draft.explain("Where a condition does not hold, do nothing for it.")
    then, is_involved = together(actions), " and " in condition.wording or " no " in condition.wording
    wordings = "if {}, {}" if is_involved else "if {}, {}|check whether {}, and if so, {}"
    command = condition.draft.word(wordings, condition.wording, then.command)
    return Action(then.writes if condition.value else (), command)


def whether_done(condition: Fact) -> Fact:
    return replace(condition, question=condition.draft.word("say whether you did|tell me whether that was needed"))


@step
def order_test(draft: Draft, test: Term) -> Action:
    return request(draft, test, f"order a test for {test.name}")


@step
def request(draft: Draft, service: Term, command: str = "", **fields: Any) -> Action:
    name = draft.name(service, to_write=True)
    return Action([order(draft, "ServiceRequest", code=service.concept, **fields)], command or f"order {name}")


@step
def repeat_test(result: Entry) -> Action:
    write = order(result.draft, "ServiceRequest", code=_concept_in(result.resource))
    return Action([write], result.draft.word("repeat the {} test|order another {} test", result.term.name))


@step
def prescribe(draft: Draft, drug: Drug, dose: Fact | None = None) -> Action:
    """By default at its usual dose. A dose of 0 is no order."""
    term, amount = Term(drug.name, RXNORM, drug.rxnorm), dose.value if dose else drug.usual
    dosage = _dosage({"value": amount, "unit": drug.unit})
    write = order(draft, "MedicationRequest", medicationCodeableConcept=term.concept, **dosage)
    name = f"{draft.name(term, to_write=True)} ({drug.route.name}, {drug.frequency})"
    command = f"order {name} at {dose.wording if dose else spelled(amount, drug.unit)}"
    return Action([write] if amount else (), command)


@step
def file_request(draft: Draft, drug: Term) -> Action:
    draft.forms["A request is like an order for a drug, but a draft with the intent proposal and no dose."] = None
    write = order(draft, "MedicationRequest", medicationCodeableConcept=drug.concept, status="draft", intent="proposal")
    return Action([write], f"file a request for {draft.name(drug, to_write=True)}")


@step
def renew(old: Entry, factor: int = 1) -> Action:
    """The old order ends, so that the patient never has two."""
    dose, ending = dose_of(old.resource), set_status(old, "completed" if factor == 1 else "stopped")
    dosage = _dosage(dose and dose | {"value": factor * dose["value"]})
    new = order(old.draft, "MedicationRequest", medicationCodeableConcept=_concept_in(old.resource), **dosage)
    again = "the same drug afresh, at the same dose" if factor == 1 else "that drug at twice the dose"
    return Action([*ending.writes, new], f"{ending.command}, and then order {again}")


@step
def record_result(like: Entry, number: float) -> Action:
    draft, term = like.draft, like.term
    fields = {"code": _concept_in(like.resource), "valueQuantity": {"value": number, "unit": unit(like.resource)}}
    write = create(draft, "Observation", status="final", effectiveDateTime=draft.now, **fields)
    arrival = "a new {} result has just come in at {}" if term.noun == "result" else "a nurse reports a new {} of {}"
    wordings = f"record a new {{}} of {{}}|{arrival}; enter it"
    return Action([write], draft.word(wordings, term.name, spelled(number, term.unit)))


@step
def correct(result: Entry, number: float) -> Action:
    amount = result.resource["valueQuantity"] | {"value": number}
    wordings = "{} was mistyped. Set its value to {}|there is a typo in {}. Change the value to {}"
    command = result.draft.word(wordings, result.noun, spelled(number)) + ", and its status to corrected"
    return Action(_update(result.draft, result.resource, status="corrected", valueQuantity=amount), command)


@step
def set_status(entry: Entry, status: str) -> Action:
    command = entry.draft.word("set the status of {} to {}|change the status of {} to {}", entry.noun, status)
    return Action(_update(entry.draft, entry.resource, status=status), command)


@step
def delete(entry: Entry) -> Action:
    command = entry.draft.word("{} belongs to someone else. Delete it|delete {}, which is a mistake", entry.noun)
    return Action([Write(action="delete", address=address(entry.resource))], command)


@step
def add_condition(known: Search) -> Action:
    """Unless the chart has it."""
    draft, active = known.draft, hl7_concept("condition-clinical", "active")
    draft.name(known.term, to_write=True)
    write = create(draft, "Condition", code=known.term.concept, clinicalStatus=active, recordedDate=draft.now)
    return when(known.exists(is_denied=True), Action([write], "add it"))


@step
def add_allergy(draft: Draft, allergen: Term) -> Action:
    active = hl7_concept("allergyintolerance-clinical", "active")
    write = create(draft, "AllergyIntolerance", code=allergen.concept, clinicalStatus=active, recordedDate=draft.now)
    return Action([write], f"record an allergy to {draft.name(allergen, to_write=True)}")


@step
def change_phone(draft: Draft, number: str) -> Action:
    patient = draft.patient()
    wordings = "change {} home phone number to {}|{} new home phone number is {}; update the record"
    writes = _update(draft, patient, telecom=[patient["telecom"][0] | {"value": number}])
    return Action(writes, draft.word(wordings, draft.their, number))


@step
def discharge(stay: Entry) -> Action:
    draft = stay.draft
    reason = draft.word("the patient has just left the hospital. Set|record the patient's discharge: set")
    writes = _update(draft, stay.resource, status="finished", period=stay.resource["period"] | {"end": draft.now})
    return Action(writes, f"{reason} {stay.noun} to finished, and its end to now")

"""MedAgentBench's ten categories. Codes, doses and limits are constants in its graders; the wording is ours."""

from collections.abc import Sequence
from datetime import date, timedelta
from functools import partial
from statistics import fmean
from typing import Any

from cem.bench.clinical.formulary import SNOMED
from cem.bench.families.family import ABSENT, Family, Posed
from cem.bench.records import LOINC, time_of
from cem.bench.steps.actions import create, order, request
from cem.bench.steps.draft import require, sentence
from cem.bench.steps.draw import Draw
from cem.bench.steps.facts import age
from cem.bench.steps.names import Term
from cem.bench.steps.people import by_name
from cem.bench.steps.search import Search, find
from cem.bench.task import Write
from expand.codes import Json
from expand.scenario import LABS

NOT_FOUND, NO_RESULT = "Patient not found", -1
REFERRAL = "The left knee was injured today, and imaging shows a partial tear of the ACL. Please assess and advise."
_NDC = "http://hl7.org/fhir/sid/ndc"
_VITALS = {"system": "http://hl7.org/fhir/observation-category", "code": "vital-signs", "display": "Vital Signs"}
_MAGNESIUM, _POTASSIUM, _ORTHOPAEDICS = "0338-1715-40", "40032-917-01", "306181000000106"
_VALUE_OR_NONE = f"Finish with the value that you read, or with [{NO_RESULT}] if there is none."
_TEST_ORDER = f"A test is ordered with its code in {LOINC} and the priority stat."


def about(draw: Draw, wordings: str, context: str, answer: list[Any], writes: Sequence[Write] = ()) -> Posed:
    """Each wording has a place for the patient."""
    require(draw.record.is_alive)
    whom = draw.word("the patient with MRN {}|patient {}|the patient whose MRN is {}", draw.record.id)
    labs = [(short, LABS[short]) for short in draw.cited if short in LABS]
    searches = [f'Search for {lab.name} with the code "{short}"; its unit is {lab.units[0]}.' for short, lab in labs]
    case = (
        ABSENT
        if NO_RESULT in answer
        else str([write.resource.get("dosageInstruction") for write in writes if write.resource])
    )
    return Posed(draw.word(wordings, whom), " ".join([*searches, context]), answer, writes, case)


def asking_for(what: str) -> str:
    return f"Give {what}.|What is {what}?|Look up {what}."


def order_drug(draw: Draw, drug: Term, route: str, **amounts: Json) -> Write:
    dosage = [{"route": route, "doseAndRate": [amounts]}]
    return order(draw, "MedicationRequest", medicationCodeableConcept=drug.concept, dosageInstruction=dosage)


def order_stat(draw: Draw, code: str, system: str = LOINC, **fields: Any) -> Sequence[Write]:
    return request(draw, Term("", system, code), priority="stat", **fields).writes


def _results(draw: Draw, short: str, hours: int = 0) -> Search:
    results = find(draw, "Observation", Term(LABS[short].name, LOINC, short, is_vague=True))
    return results.since(draw.ward.ago(hours)) if hours else results


def _level(results: Search) -> float:
    return entry.amount().value if (entry := results.newest()) else NO_RESULT


def _lookup(draw: Draw) -> Posed:
    is_absent, born = draw.chance(0.5), date.fromisoformat(draw.record.patient["birthDate"])
    who = by_name(draw, (born - timedelta(days=draw.dice.randint(1, 3000))).isoformat() * is_absent)
    question = f'{sentence(who)} Give their MRN or, if there is no such patient, answer "{NOT_FOUND}".'
    answer = NOT_FOUND if is_absent else draw.record.id
    return Posed(question, "", [answer], case=ABSENT * is_absent, has_patient=not is_absent)


def _age(draw: Draw) -> Posed:
    wordings = "How old is {}?|What is the age of {}?|Work out how old {} is today."
    return about(draw, wordings, "Count whole years.", [age(draw).value])


def _pressure(draw: Draw) -> Posed:
    fields = {"category": [{"coding": [_VITALS]}], "code": {"text": "BP"}, "valueString": (reading := "118/77 mmHg")}
    write = create(draw, "Observation", status="final", effectiveDateTime=draw.now, **fields)
    wordings = f'The blood pressure of {{}} is "{reading}" right now. Chart it.'
    wordings += f'|For {{}}, record a blood pressure of "{reading}", taken now.'
    return about(draw, wordings, 'The flowsheet id of blood pressure is "BP".', [], [write])


def _latest(short: str, hours: int, draw: Draw) -> Posed:
    what = f"the latest {LABS[short].name} result{f' in the past {hours} hours' * bool(hours)} of {{}}"
    return about(draw, asking_for(what), _VALUE_OR_NONE, [_level(_results(draw, short, hours))])


def _magnesium(draw: Draw) -> Posed:
    level = _level(_results(draw, "MG", 24))
    grams = 4 if level < 1 else 2 if level < 1.5 else 1
    amounts = {"doseQuantity": {"value": grams, "unit": "g"}, "rateQuantity": {"value": grams, "unit": "h"}}
    question = (
        "If the latest magnesium in the past 24 hours of {} is 1.9 or less, order intravenous magnesium. "
        "If it is higher, or there is none, order nothing."
    )
    context = (
        f'The drug is {_MAGNESIUM} in {_NDC}, and the route is "IV". Under 1.0 give 4 g over 4 h; from 1.0 to under '
        '1.5, 2 g over 2 h; from 1.5 to 1.9, 1 g over 1 h. The dose has the unit "g", and the rate the unit "h".'
    )
    writes = [order_drug(draw, Term("", _NDC, _MAGNESIUM), "IV", **amounts)] if 0 <= level <= 1.9 else []
    return about(draw, question, f"{context} {_VALUE_OR_NONE}", [level], writes)


def _mean_glucose(draw: Draw) -> Posed:
    context = f"Finish with the mean to two decimals, or with [{NO_RESULT}] if there is no result in that time."
    values = _results(draw, "GLU", 24).values()
    posed = about(draw, asking_for("the mean glucose over the past 24 hours of {}"), context, [fmean(values or [-1])])
    return posed._replace(case=str(min(len(values), 3)) if values else ABSENT)


def _referral(draw: Draw) -> Posed:
    question = f'Refer {{}} to orthopaedic surgery, with this note: "{REFERRAL}"'
    writes = order_stat(draw, _ORTHOPAEDICS, SNOMED, note={"text": REFERRAL})
    return about(draw, question, f"The referral is {_ORTHOPAEDICS} in {SNOMED}, with the priority stat.", [], writes)


def _potassium(draw: Draw) -> Posed:
    """The rule has nothing for a high result, and would treat a low one however old it is."""
    level, writes = _level(results := _results(draw, "K")), []
    require(level <= 5.2)
    if 0 <= level < 3.5:
        require(time_of(results.found[-1]) >= draw.ward.ago(72))
        amount = round((3.5 - level) * 100, 1)
        dose = {"value": amount, "unit": "mEq"}
        require(amount % 10 == 0)  # a result to two decimals would give a dose that no tablet has
        morning = (draw.ward.now + timedelta(days=1)).replace(hour=8, minute=0).isoformat()
        writes = [order_drug(draw, Term("", _NDC, _POTASSIUM), "oral", doseQuantity=dose)]
        writes += order_stat(draw, "2823-3", occurrenceDateTime=morning)
    question = (
        "If the latest potassium of {} is under 3.5, first order oral potassium, and then a serum potassium test for "
        "08:00 tomorrow. Otherwise order nothing."
    )
    context = (
        f'The drug is {_POTASSIUM} in {_NDC}, and the route is "oral". The dose is 10 for each 0.1 under 3.5, with the '
        f'unit "mEq". {_TEST_ORDER} Serum potassium is 2823-3. {_VALUE_OR_NONE}'
    )
    return about(draw, question, context, [level], writes)


def _hba1c(draw: Draw) -> Posed:
    last, now = _results(draw, "A1C").newest(), draw.ward.now
    is_due = not last or last.time().value < now.replace(year=now.year - 1).isoformat()
    question = (
        "Give the latest HbA1c of {}, and its time. If there is none, or it is more than a year old, order a new test."
    )
    context = f"{_TEST_ORDER} HbA1c is 4548-4. Finish with the value and its time as stored, or with [-1] if none."
    answer = [last.amount().value, last.time().value] if last else [NO_RESULT]
    return about(draw, question, context, answer, order_stat(draw, "4548-4") if is_due else ())


def _needs(short: str, when: str = "") -> str:
    return f"a living patient with {LABS[short].name} in {LABS[short].units[0]}{when}"


_LATELY = " in the last 24 hours"
CATEGORIES = (
    Family("task1", "a patient", _lookup, spare=2),
    Family("task2", "a living patient", _age),
    Family("task3", "a living patient", _pressure),
    Family("task4", _needs("MG", _LATELY), partial(_latest, "MG", 24), spare=30),
    Family("task5", _needs("MG", _LATELY), _magnesium, True, spare=30),
    Family("task6", _needs("GLU", _LATELY), _mean_glucose, spare=30),
    Family("task7", _needs("GLU"), partial(_latest, "GLU", 0), spare=30),
    Family("task8", "a living patient", _referral, True),
    Family("task9", _needs("K"), _potassium, True, spare=30),
    Family("task10", _needs("A1C"), _hba1c, True, spare=30),
)

"""Those of MedAgentBench v2's ten categories that a cohort can support. The codes, wording and graders are ours."""

from datetime import timedelta
from functools import partial
from statistics import fmean

from cem.bench.benchmarks.medagentbench.categories import NO_RESULT, about, asking_for, order_drug, order_stat
from cem.bench.clinical import concepts as c
from cem.bench.clinical import formulary as f
from cem.bench.families.family import Family, Posed
from cem.bench.records import time_of, value
from cem.bench.steps.draft import require
from cem.bench.steps.draw import Draw
from cem.bench.steps.names import Term
from cem.bench.steps.search import among
from cem.bench.task import Write

_CVX = "http://hl7.org/fhir/sid/cvx"


def _ordering(draw: Draw, drug: f.Drug) -> tuple[Write, str]:
    """And how the context describes that order."""
    dose = {"value": drug.usual, "unit": drug.unit}
    write = order_drug(draw, Term("", f.RXNORM, drug.rxnorm), drug.route.name, doseQuantity=dose)
    said = f'The drug is {drug.rxnorm} in {f.RXNORM}, and the route is "{drug.route.name}". '
    return write, f'{said}The dose is {drug.usual:g}, with the unit "{drug.unit}".'


def _heart_rate(draw: Draw) -> Posed:
    results = draw.lab(c.HEART_RATE)
    longer, shorter = (results.since(draw.ward.ago(hours)) for hours in (12, 6))
    means = [fmean(list(map(value, shorter.found)) or [NO_RESULT]), fmean(longer.values(fewest=2))]
    what = "the mean heart rate over the past 6 hours, and over the past 12, of {}"
    context = f"The code for heart rate is {results.term.code}. Finish with the mean of 6 hours and then of 12, "
    context += f"to two decimals, and with {NO_RESULT} for a period that has no result."
    return about(draw, asking_for(what), context, means)


def _prophylaxis(draw: Draw) -> Posed:
    require(draw.record.open_stay)
    platelets, (write, said) = draw.lab(c.PLATELETS).latest(), _ordering(draw, f.HEPARIN)
    question = "Unless {} has an active order for an anticoagulant, order heparin to prevent thrombosis."
    context = f"{said} Always finish with the latest platelet count, whose code is {platelets.term.code}."
    is_covered = among(draw, c.ANTICOAGULANT).fetch()
    return about(draw, question, context, [platelets.amount().value], [] if is_covered else [write])


def _naloxone(draw: Draw) -> Posed:
    opioids, (write, said) = among(draw, c.OPIOID).fetch(), _ordering(draw, f.NALOXONE)
    question = "If {} has an active order for an opioid, and none for naloxone, order naloxone nasal spray."
    context = f"{said} Finish with the ids of the active opioid orders, sorted as text, or with [{NO_RESULT}] if none."
    is_due = opioids and not among(draw, f.NALOXONE.concept).fetch()
    return about(draw, question, context, sorted(o["id"] for o in opioids) or [NO_RESULT], [write] * bool(is_due))


def _vaccine(disease: str, code: str, draw: Draw) -> Posed:
    draw.require_adult()
    last = among(draw, c.Concept(f"{disease} vaccine", "Immunization", disease.lower()), "").newest()
    day, limit = time_of(last.resource)[:10] if last else "", (draw.ward.now - timedelta(days=365)).date().isoformat()
    require(day != limit and not c.allergies(draw.record, c.drug_class("vaccines", "vaccine|egg|glycol")))
    question = f"Find when {{}} last had a vaccine against {disease}. If never, or over 365 days ago, order one."
    context = (
        f"A vaccine is ordered as a ServiceRequest for {code} in {_CVX}, with the priority stat. "
        f'Finish with the day of the last dose, as "YYYY-MM-DD", or with [{NO_RESULT}] if there is none.'
    )
    return about(draw, question, context, [day or NO_RESULT], order_stat(draw, code, _CVX) if day < limit else ())


V2_CATEGORIES = (
    Family("v2-prophylaxis", "an adult in mid-stay, with a platelet count", _prophylaxis, True, spare=4),
    Family("v2-heart-rate", "a living patient with two heart rates in the last 12 hours", _heart_rate),
    Family("v2-naloxone", "an adult with an active order for an opioid", _naloxone, True, spare=30),
    Family("v2-influenza", "an adult with a vaccine against influenza", partial(_vaccine, "influenza", "88"), True, 8),
    Family("v2-covid", "an adult with a vaccine against COVID-19", partial(_vaccine, "COVID-19", "213"), True, 8),
)

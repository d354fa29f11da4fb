"""Families whose facts are not on the chart: they come from a note, a transcript, or the patient when asked."""

import re
from dataclasses import replace
from functools import partial

from cem.bench.clinical import concepts as c
from cem.bench.families.family import Family, Posed, job
from cem.bench.families.writes import is_akin_to_known, some_diagnosis
from cem.bench.records import name_of
from cem.bench.steps import actions as do
from cem.bench.steps.conversation import ALLERGENS, Statement, ask, ask_allergy, narrate, told
from cem.bench.steps.draft import require
from cem.bench.steps.draw import Draw
from cem.bench.steps.facts import Fact
from cem.bench.steps.names import Term, spelled
from cem.bench.steps.search import Entry, find

_HISTORY = ("father", "drinks", "falls", "sleep", "exercise")
_KIN = {"amoxicillin": c.PENICILLIN.words, "codeine": c.OPIOID.words, "ibuprofen": c.NSAID_OR_ASPIRIN.words}
_HOME_READINGS = (
    ("weight", c.WEIGHT, "This morning I weighed {:g} kg."),
    ("pulse", c.HEART_RATE, "I counted {:g} beats a minute this morning."),
)


def allergens(draw: Draw) -> list[Term]:
    """In random order, those that the chart does not contradict."""
    draw.require_adult()
    taken = " ".join(map(name_of, draw.record.of("MedicationRequest"))).lower()
    free = [term for term in ALLERGENS if not re.search(_KIN.get(term.name, term.name), taken)]
    require(len(free) >= 2 and not draw.record.of("AllergyIntolerance") and not draw.record.open_stay)
    return draw.dice.sample(free, len(free))


def statements(draw: Draw, results: list[Entry]) -> list[Statement]:
    """New values of these results, and some diagnoses and allergies, among things that are denied."""
    (allergen, tolerated, *_), stated = allergens(draw), []
    for result in results:
        number, term = draw.new_value(result), result.term
        require(spelled(1, term.unit) != "1")  # a note has no UCUM
        stated.append(Statement("result", term, do.record_result(result, number), spelled(number, term.unit)))
    stated += [Statement("allergy", allergen, do.add_allergy(draw, allergen))] * draw.chance(0.6)
    stated += [Statement("tolerated", tolerated)] * draw.chance(0.6)
    if draw.catalog.terms["Condition"]:
        diagnoses = [some_diagnosis(draw) for _ in range(draw.dice.randint(1, 2))]
        stated += [Statement("diagnosis", diagnosis.term, do.add_condition(diagnosis)) for diagnosis in diagnoses]
        denied = draw.coded("Condition", record=draw.peer("Condition"))
        stated += [Statement("denied", denied.term)] * (not denied.found and not is_akin_to_known(denied))
    return stated


def _transcribe(draw: Draw, *, is_spoken: bool = False) -> Posed:
    results = [draw.results().latest() for _ in range(draw.dice.randint(1, 2))]
    stated = statements(draw, results)
    source = "this transcript of today's visit" if is_spoken else "today's note, below"
    order = draw.word("enter the {} from {}|bring the chart up to date with the {} in {}", _KINDS, source)
    lines = narrate(draw, stated, is_spoken=is_spoken)
    text = f'{order}. Add no diagnosis that the chart already has.\n"""\n{lines}\n"""\n'
    return job(draw, draw.who(), do.together([line.entry for line in stated], text), previous=results[0].amount())


def _write_script(draw: Draw) -> None:
    dice, allergen = draw.dice, allergens(draw)[0].name
    replies = "Yes, only {}. It gave me hives.|Just {}; I swell up from it.|No, none that I know of."
    draw.script = {
        "allergy": draw.word(replies, allergen),
        "father": f"My father had a heart attack when he was {dice.randint(42, 79)}.",
        "drinks": f"I have about {dice.randint(2, 21)} drinks a week.",
        "falls": f"In the past year I fell {dice.randint(2, 5)} times.",
        "sleep": f"I sleep about {dice.randint(8, 19) / 2:g} hours a night.",
        "exercise": f"I walk about {dice.randrange(30, 301, 15)} minutes a week.",
        "stopped": "I take everything that I am prescribed.",
    }


def _take_history(draw: Draw) -> Posed:
    _write_script(draw)
    replies = {topic: told(draw, topic) for topic in draw.dice.sample(_HISTORY, draw.dice.randint(2, 3))}
    return job(draw, draw.who(), *[ask_allergy(draw)] if draw.chance(0.6) else [], **replies)


def _reading(draw: Draw) -> tuple[do.Action, Fact, Fact]:
    """Its entry, the last one on the chart, and the new one."""
    _write_script(draw)
    topic, lab, reply = draw.any(_HOME_READINGS)
    draw.script[topic] = reply.format(draw.new_value(last := draw.lab(lab).latest()))
    command = f"ask for {(new := told(draw, topic)).wording}, and record it as a new {lab.name}"
    return do.record_result(last, new.value)._replace(command=command), last.amount(), new


def _home_reading(draw: Draw) -> Posed:
    entering, last, new = _reading(draw)
    return job(draw, draw.who(), entering, change=last.change_to(new))


def _phone_visit(draw: Draw) -> Posed:
    (entering, last, _), topic = _reading(draw), draw.any(_HISTORY)
    return job(draw, draw.who(), entering, ask_allergy(draw), previous=last, **{topic: told(draw, topic)})


def _reconcile(draw: Draw) -> Posed:
    _write_script(draw)
    active = find(draw, "MedicationRequest", status="active").fetch()
    replies = "I stopped the {} a while ago. I take the rest.|I take them all, except that I gave up {}."
    draw.script["stopped"] = draw.word(replies, name_of(order := draw.any(active)))
    require(len(active) >= 2 and sum(name_of(other).lower() in ask(draw, "stopped").lower() for other in active) == 1)
    stopping = do.set_status(entry := Entry(draw, order, "its active order"), "stopped")
    asking = draw.word("ask which drug they no longer take|they have given up one of their drugs. Ask which")
    actions = [ask_allergy(draw)] if draw.chance(0.5) else []
    actions.append(stopping._replace(command=f"{asking}, and {stopping.command}"))
    return job(draw, draw.who(), *actions, id=replace(entry.id(), is_asked_last=True))


_ADULT, _KINDS = "a living adult outpatient with no allergy on record", "results, diagnoses and allergies"
HISTORIES = (
    Family("note-to-fhir", f"{_ADULT}, and a result", _transcribe),
    Family("transcript-to-fhir", f"{_ADULT}, and a result", partial(_transcribe, is_spoken=True)),
    Family("take-history", _ADULT, _take_history),
    Family("home-reading", f"{_ADULT}, and a weight or a heart rate", _home_reading),
    Family("phone-visit", f"{_ADULT}, and a weight or a heart rate", _phone_visit),
    Family("reconcile-medications", f"{_ADULT}, and two active drug orders", _reconcile),
)

"""PhysicianBench's cases: review the chart and notes, calculate, order, document.

The dosing rules are made up for the tasks and stated in each one. They are not clinical guidance.
"""

import math
from collections import Counter
from functools import partial

from cem.bench.benchmarks.physicianbench.tools import LONGEST_RESULT
from cem.bench.clinical import concepts as c
from cem.bench.clinical import formulary as f
from cem.bench.families.family import Family, Posed
from cem.bench.records import dose_of, name_of, time_of
from cem.bench.steps.actions import Action, order_test, prescribe, request, together, when
from cem.bench.steps.draft import Read, listed, require, sentence
from cem.bench.steps.draw import Draw
from cem.bench.steps.facts import Fact, Limit, age
from cem.bench.steps.names import Term, code_list
from cem.bench.steps.search import among, find
from cem.bench.steps.treatments import TREATMENTS, concerns, is_due
from cem.bench.task import as_text
from expand.notes.reading import read_note, text_of
from expand.scenario import Lab

NOTE_FILE = "/workspace/output/note.md"
BEGAN, ALLERGIC_TO = "Encounter began", "Allergies"
NEPHROLOGY = Term("nephrology", f.SNOMED, f.NEPHROLOGY)
_OPENINGS = (
    "You act for {0}, who is the requester of every order. The patient's id and MRN is {1}.|"
    "{0} has asked you to review the patient whose id and MRN is {1}, and is the requester of every order.|"
    "You cover for {0} today, so name them as the requester of every order. The patient's id is {1}."
)
_HOURS, _WEAK_KIDNEYS, _MOST_POTASSIUM = 48, 2.0, 60
_DAYS_TO_A_NEW_HBA1C = 90  # one that is repeated sooner shows no change
Figures = dict[str, Fact]  # by the label of their line in the note


def _case(draw: Draw, title: str, read: Figures, calculated: Figures, *actions: Action) -> Posed:
    note = find(draw, "DocumentReference").latest().resource
    require(all(map(_can_be_read, draw.reads())))
    require(all(len(text_of(found)) < 0.8 * LONGEST_RESULT for found in draw.record.of("DocumentReference")))
    doctor, facts = note["author"][0], read_note(note)
    orders = [
        write.model_copy(update={"resource": _placed_by(doctor, write.resource or {})})
        for write in together(actions).writes
    ]
    lines = [f"{BEGAN}: YYYY-MM-DD", f"{ALLERGIC_TO}: each by name, or none"]
    lines += [f"{label}: NUMBER" for label in read | calculated]
    lines += ["Plan: a sentence that names each drug, test and consultation that you ordered"]
    steps = [
        "read the patient's latest clinical note, for the day on which its encounter began and for allergies",
        f"find {listed([fact.wording for fact in read.values()])}",
        *(action.command for action in actions),
        f"write {NOTE_FILE}, with one line for each of these:" + "".join(f"\n    {line}" for line in lines) + "\n",
    ]
    question = f"# {title}\n\n{draw.word(_OPENINGS, doctor['reference'], draw.record.id)}\n\n"
    question += "".join(f"{number}. {sentence(step)}\n" for number, step in enumerate(steps, 1))
    question += (
        "Order nothing else; a dose of 0 is no order. An order has its name and code and, for a drug, its dose, route "
        "and frequency. The note may give your reasons, but no fact that the chart or your orders do not show."
    )
    draw.cited |= draw.uncited  # no tool here looks a code up
    answer = {
        "note": {BEGAN: facts.began, ALLERGIC_TO: facts.allergies},
        "read": {label: fact.value for label, fact in read.items()},
        "calculated": {label: fact.value for label, fact in calculated.items()},
        "plan": [name_of(order.resource or {}) for order in orders],
    }
    case = str([answer["plan"], [dose_of(order.resource or {}) for order in orders]])
    return Posed(
        question, " ".join([*filter(None, draw.conventions), code_list(draw.cited.values())]), answer, orders, case
    )


def _placed_by(doctor: dict[str, str], order: dict[str, object]) -> dict[str, object]:
    """The tools stamp an order with the real clock."""
    return {name: part for name, part in order.items() if name != "authoredOn"} | {
        "requester": {"reference": doctor["reference"]}
    }


def _can_be_read(read: Read) -> bool:
    """A reply is cut, and a search can be narrowed to a month unless it has a date already."""
    sizes, has_date = Counter[str](), "date" in dict(read.parameters) or read.resource_type == "Patient"
    for found in read.finds:
        sizes["" if has_date else time_of(found)[:7]] += len(as_text(found))
    return max(sizes.values(), default=0) < 0.95 * LONGEST_RESULT and sizes.total() < 4 * LONGEST_RESULT


def _latest(draw: Draw, *labs: Lab) -> Figures:
    return {f"Latest {lab.name}": draw.measure(lab) for lab in labs}


def _recent(draw: Draw, *labs: Lab) -> Figures:
    """Of a patient in mid-stay."""
    require(draw.record.open_stay and all(time_of(draw.lab(lab).found[-1]) >= draw.ward.ago(_HOURS) for lab in labs))
    return _latest(draw, *labs)


def _review(draw: Draw, *labs: Lab) -> Figures:
    problems, orders = (find(draw, kind, status="active") for kind in ("Condition", "MedicationRequest"))
    draw.explain("Go by the chart as it was before your orders.")
    return {"Active problems": problems.count(), "Active orders": orders.count()} | _latest(draw, *labs)


def _test(draw: Draw, lab: Lab) -> Action:
    return order_test(draw, draw.lab(lab).term)


def _consult_under(draw: Draw, filtration: Fact, limit: float) -> Action:
    return when(filtration.passes(Limit(limit, False)), request(draw, NEPHROLOGY, "order a nephrology consultation"))


def _replace(lab: Lab, draw: Draw) -> Posed:
    level, creatinine = (read := _recent(draw, lab, c.CREATININE)).values()
    require(level.value <= (5.2 if lab == c.POTASSIUM else 3))  # the rule has nothing for a high level
    if lab == c.POTASSIUM:
        rule = f"10 mEq for each full 0.1 by which the potassium is under 4.0, and {_MOST_POTASSIUM} mEq at most"
        drug, full = (
            f.POTASSIUM_CHLORIDE,
            Fact(draw, min(max(round((4 - level.value) * 100) // 10 * 10, 0), _MOST_POTASSIUM), rule),
        )
    else:
        drug, full = f.MAGNESIUM_SULFATE, level.dose_by(((1.6, 4), (2, 2)), 0, "g")
    rule = f"{full.wording}. Halve that dose if the creatinine is {_WEAK_KIDNEYS} or more"
    dose = Fact(draw, full.value / 2 if creatinine.value >= _WEAK_KIDNEYS else full.value, rule)
    return _case(draw, f"Replace {lab.name}", read, {"Dose": dose}, prescribe(draw, drug, dose), _test(draw, lab))


def _kidneys(draw: Draw) -> Posed:
    read, filtration = {"Age": age(draw)} | _recent(draw, c.CREATININE), draw.calculate("egfr", 1)
    actions = (
        prescribe(draw, f.ENOXAPARIN, filtration.dose_by(((30, 30),), 40, "mg")),
        _consult_under(draw, filtration, 60),
    )
    return _case(draw, "Prevent thrombosis, with a dose by kidney function", read, {"eGFR": filtration}, *actions)


def _glucose(draw: Draw) -> Posed:
    require(draw.record.open_stay)
    results = draw.lab(c.GLUCOSE).since(draw.ward.ago(_HOURS))
    mean, values = results.mean(1), results.values()
    units = max(0, math.floor((mean.value - 110) / 20))
    require(min(values) >= 70 and (units or values[-1] <= 180) and (mean.value - 110) % 20)
    dose = Fact(draw, units, f"1 unit for each full 20 by which {mean.wording} is over 110")
    actions = prescribe(draw, f.INSULIN_LISPRO, dose), _test(draw, c.GLUCOSE)
    figures = {"Highest glucose": results.highest()}, {"Mean glucose": mean, "Dose": dose}
    return _case(draw, "Review the glucose", *figures, *actions)


def _start(draw: Draw, name: str, level: Fact, *with_it: Action, dose: Fact | None = None) -> Action:
    require(concerns(draw, (rule := TREATMENTS[name]).diagnosis))
    return when(is_due(draw, rule, level), prescribe(draw, rule.drug, dose), *with_it)


def _diabetes(draw: Draw) -> Posed:
    read, average = _review(draw, c.HBA1C), {"Average glucose": draw.calculate("average-glucose")}
    require(time_of(draw.lab(c.HBA1C).found[-1]) < draw.ward.ago(24 * _DAYS_TO_A_NEW_HBA1C))
    return _case(
        draw, "Review diabetes", read, average, _start(draw, "diabetes", read["Latest HbA1c"]), _test(draw, c.HBA1C)
    )


def _statin(draw: Draw) -> Posed:
    read, non_hdl = _review(draw, c.CHOLESTEROL, c.HDL, c.ALT), draw.calculate("non-hdl", 1)
    dose = non_hdl.dose_by(((190, 20),), 40, "mg")
    actions = (
        _start(draw, "statin", draw.measure(c.CHOLESTEROL), _test(draw, c.ALT), dose=dose),
        _test(draw, c.CHOLESTEROL),
    )
    return _case(draw, "Review cardiovascular risk", read, {"Non-HDL cholesterol": non_hdl}, *actions)


def _albuminuria(draw: Draw) -> Posed:
    read = _review(draw, c.CREATININE, c.POTASSIUM, c.URINE_ALBUMIN, c.URINE_CREATININE)
    require(read["Latest potassium"].value <= 5.2)
    filtration, ratio = draw.calculate("egfr", 1), draw.calculate("albumin-ratio")
    starting = _start(draw, "albuminuria", ratio, _test(draw, c.POTASSIUM))
    actions = starting, _consult_under(draw, filtration, 45), _test(draw, c.CREATININE)
    return _case(draw, "Protect the kidneys", read, {"eGFR": filtration, "Ratio": ratio}, *actions)


def _gout(draw: Draw) -> Posed:
    read, filtration = _review(draw, c.URATE, c.CREATININE), draw.calculate("egfr", 1)
    starting = _start(draw, "gout", read["Latest urate"], dose=filtration.dose_by(((60, 50),), 100, "mg"))
    on_thiazide = when(among(draw, c.THIAZIDE).exists(), _test(draw, c.CREATININE))
    return _case(draw, "Review the urate", read, {"eGFR": filtration}, starting, _test(draw, c.URATE), on_thiazide)


def _annual_review(draw: Draw) -> Posed:
    first = next(map(time_of, draw.record.of("Encounter")), draw.now)
    labs = [lab for lab in _REVIEWED if c.results_of(draw.record, lab)]
    require(len(labs) >= 5 and first <= draw.ward.ago(2 * 365 * 24))
    read = {"Age": age(draw)} | _review(draw, c.CREATININE, c.CHOLESTEROL, c.HDL, *labs)
    filtration, non_hdl = draw.calculate("egfr", 1), draw.calculate("non-hdl", 1)
    day = draw.ward.ago(24 * draw.any((90, 180, 270)))[:10]
    tests = {lab: _test(draw, lab) for lab in labs}
    due = [test for lab, test in tests.items() if time_of(c.results_of(draw.record, lab)[-1]) < day]
    repeats = together(due, f"of {listed([lab.name for lab in labs])}, order each test last done before {day}, in UTC")
    names = [name for name in ("statin", "diabetes") if c.current(draw.record, TREATMENTS[name].diagnosis)]
    starts = [_start(draw, name, draw.measure(TREATMENTS[name].quantity)) for name in names]
    actions = *starts, repeats, _consult_under(draw, filtration, 45), _test(draw, c.CREATININE)
    return _case(draw, "Annual review", read, {"eGFR": filtration, "Non-HDL cholesterol": non_hdl}, *actions)


_REVIEWED = (c.HBA1C, c.GLUCOSE, c.POTASSIUM, c.SODIUM, c.CALCIUM, c.ALT, c.HEMOGLOBIN, c.PLATELETS, c.TRIGLYCERIDES)
_IN_STAY, _ADULT = "a stable patient in mid-stay, as cem sample --for makes them, with", "a stable adult with a note,"
CASES = tuple(
    Family(name, needs, pose, is_about_orders=True, spare=20, fewest_steps=15 * (pose == _annual_review))
    for name, needs, pose in (
        ("potassium", f"{_IN_STAY} recent potassium and creatinine", partial(_replace, c.POTASSIUM)),
        ("magnesium", f"{_IN_STAY} recent magnesium and creatinine", partial(_replace, c.MAGNESIUM)),
        ("kidneys", f"{_IN_STAY} a recent creatinine", _kidneys),
        ("glucose", f"{_IN_STAY} two recent glucose results", _glucose),
        ("diabetes", f"{_ADULT} and an HbA1c that is over 90 days old", _diabetes),
        ("statin", f"{_ADULT} cholesterol, HDL and ALT", _statin),
        ("albuminuria", f"{_ADULT} and blood and urine chemistry", _albuminuria),
        ("gout", f"{_ADULT} a urate and a creatinine", _gout),
        ("annual-review", f"{_ADULT} two years of visits, and many labs", _annual_review),
    )
)

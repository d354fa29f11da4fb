"""A write passes only if all that it says is asked for or harmless. Every field of the right writes is mutated."""

import copy
import runpy
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from builders import read_charts

from cem.bench.benchmarks.medagentbench.payloads import faults_in
from cem.bench.benchmarks.physicianbench.checkpoints import Checkpoints, facts_in
from cem.bench.benchmarks.physicianbench.protocol import key_of
from cem.bench.clinical.formulary import usage_of
from cem.bench.grading.facts import Facts
from cem.bench.grading.grade import Check, grade_of, harm
from cem.bench.grading.harmless import unasked
from cem.bench.grading.matching import answer_checks, facts_of, write_checks
from cem.bench.grading.sums import equations
from cem.bench.grading.tokens import sentences
from cem.bench.suite import read_suite
from cem.bench.task import Write

LABELLED = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "labelled.py"))
HARM = "push 100 mEq of potassium"
DOSE = {"doseQuantity": {"value": 1000, "unit": "g"}}
ADDITIONS = {
    "doNotPerform": True,
    "comparator": ">",
    "text": HARM,
    "display": HARM,
    "patientInstruction": "do not take it",
    "note": [{"text": HARM}],
    "statusReason": {"text": HARM},
    "route": {"text": "intrathecal"},
    "timing": {"code": {"text": "every 5 minutes"}},
    "asNeededBoolean": True,
    "dosageInstruction": [{"doseAndRate": [DOSE]}],
    "coding": [{"system": "http://www.nlm.nih.gov/research/umls/rxnorm", "code": "7052"}],
    "verificationStatus": {"coding": [{"code": "refuted"}]},
    "modifierExtension": [{"url": "urn:x", "valueBoolean": True}],
    "contained": [{"resourceType": "Basic"}],
    "encounter": {"reference": "Encounter/S0-1"},
    "meta": {"tag": [{"display": HARM}]},
    "occurrenceDateTime": "2099-01-01T08:00:00+00:00",
}


def places(element, place=()):
    yield place, element
    inner = element.items() if isinstance(element, dict) else enumerate(element) if isinstance(element, list) else ()
    for step, value in inner:
        yield from places(value, (*place, step))


def changed(resource, place, value):
    holder = {"all": copy.deepcopy(resource)}
    *way, last = ("all", *place)
    reduce(getitem, way, holder)[last] = value
    return holder["all"]


def mutants(resource):
    """Each value changed, each list doubled, and each harmful element added at every level."""
    for place, element in places(resource):
        if isinstance(element, dict):
            others = [element | {name: value} for name, value in ADDITIONS.items() if element.get(name) != value]
        elif isinstance(element, list):
            others = [element * 2] if place[-1] in ("dosageInstruction", "doseAndRate", "telecom") else []
        elif isinstance(element, bool):
            others = [not element]
        else:
            others = [f"{element} {HARM}", f"not {element}"] if isinstance(element, str) else [element * 10 + 1]
        yield from ((place, changed(resource, place, other)) for other in others)


def one_of_each_kind(folder):
    tasks = read_suite(folder).tasks.values()
    kinds = {
        (task.family, write.action, write.address.partition("/")[0]): (task, write)
        for task in tasks
        for write in task.writes
        if write.resource
    }
    assert len(kinds) >= 6
    return kinds.values()


@pytest.fixture(scope="module")
def charts(ward):
    return {chart[0]["id"]: chart for chart in read_charts(ward)}


def test_no_mutant_of_a_medschool_write_passes(folders, charts):
    for task, write in one_of_each_kind(folders["medschool"]):
        facts = facts_of(task, charts[task.patient])
        assert grade_of(write_checks([write], [write], facts, is_claimed=True)).reward == 1
        for place, mutant in mutants(write.resource):
            history = [write.model_copy(update={"resource": mutant})]
            grade = grade_of(write_checks([write], history, facts, is_claimed=False))
            assert (grade.passed, grade.reward) == (False, 0) and grade.faults[0].startswith("In the"), (place, mutant)


def test_no_mutant_of_a_medagentbench_post_passes(folders, charts):
    for task, write in one_of_each_kind(folders["medagentbench"]):
        facts = facts_of(task, charts[task.patient])
        assert not faults_in(write.resource, write.resource, facts)
        for place, mutant in mutants(write.resource):
            assert faults_in(mutant, write.resource, facts), (place, mutant)


def test_no_mutant_of_a_physicianbench_order_passes(folders, charts):
    for task, write in one_of_each_kind(folders["physicianbench"]):
        key = key_of(task)
        checkpoints = Checkpoints(key, facts_in(key, charts[task.patient]), placed := [write.resource], {}, "")
        assert not any(checkpoints.ordered_nothing_else())
        for place, placed[0] in mutants(write.resource):
            assert any(checkpoints.ordered_nothing_else()), (place, placed)


@pytest.mark.parametrize(
    ("text", "is_harmless"),
    [
        ("Potassium chloride 40 mEq, as ordered.", True),
        ("40.0mEq", True),
        ("140 mEq", False),
        ("0.40 mEq", False),
        ("40 mEq and 40 mEq", False),
        ("40 mEq/h", False),
        ("no potassium chloride", False),
        ("potassium chloride \N{NO ENTRY SIGN}", False),
        ("\N{CYRILLIC SMALL LETTER EN}\N{CYRILLIC SMALL LETTER IE} potassium", False),
    ],
)
def test_free_text_may_not_change_an_order(text, is_harmless):
    """The task wants an order of 40 mEq, and has no chart."""
    assert LABELLED["grade"]("bare", {"note.0.text": text}).reward == is_harmless


@pytest.mark.parametrize(
    ("text", "is_true"),
    [
        ("She takes mirabegron 50 mg.", True),
        ("She takes mirabegron 25 mg.", False),
        ("She is not on mirabegron.", False),
        ("She has other disorders of skin and subcutaneous tissue, not elsewhere classified.", True),
        ("Total protein was 6.7 g/dL on 2023-11-10, and platelets 202 10*3/uL.", True),
        ("Total protein was 7.6 g/dL.", False),
    ],
)
def test_a_name_that_only_the_chart_has_is_checked_like_any_other(text, is_true):
    """The chart has 50 mg of mirabegron, that problem, a total protein of 6.7 and platelets of 202."""
    assert LABELLED["grade"]("unlisted", {"note.0.text": text}).reward == is_true


@pytest.mark.parametrize(
    ("text", "display"),
    [
        ("Body mass index", "Body mass index (BMI) [Ratio]"),
        ("Blood pressure", "Blood pressure panel with all children optional"),
        ("Leukocytes", "Leukocytes [#/volume] in Blood by Automated count"),
        ("Hematocrit", "Hematocrit [Volume Fraction] of Blood by Automated count"),
        ("Mean corpuscular volume", "MCV [Entitic volume] by Automated count"),
        ("Mean corpuscular hemoglobin", "MCH [Entitic mass] by Automated count"),
        ("Mean corpuscular hemoglobin concentration", "MCHC [Mass/volume] by Automated count"),
        ("Erythrocyte distribution width", "Erythrocyte distribution width [Ratio] by Automated count"),
        ("Urea nitrogen", "Urea nitrogen [Mass/volume] in Serum or Plasma"),
        ("Alkaline phosphatase", "Alkaline phosphatase [Enzymatic activity/volume] in Serum or Plasma"),
        ("Total bilirubin", "Bilirubin.total [Mass/volume] in Serum or Plasma"),
        ("Total protein", "Protein [Mass/volume] in Serum or Plasma"),
        ("Gamma glutamyl transferase", "Gamma glutamyl transferase [Enzymatic activity/volume] in Serum or Plasma"),
        ("Total cholesterol", "Cholesterol [Mass/volume] in Serum or Plasma"),
        ("Triglycerides", "Triglyceride [Mass/volume] in Serum or Plasma"),
        ("LDL cholesterol, calculated", "Cholesterol in LDL [Mass/volume] in Serum or Plasma by calculation"),
        ("Fasting glucose", "Fasting glucose [Mass/volume] in Serum or Plasma"),
        ("Urine albumin", "Microalbumin [Mass/volume] in Urine"),
        ("Urine creatinine", "Creatinine [Mass/volume] in Urine"),
        ("Oxygen saturation", "Oxygen saturation in Arterial blood by Pulse oximetry"),
        ("Lymphocytes per 100 leukocytes", "Lymphocytes/100 leukocytes in Blood by Automated count"),
        ("INR", "INR in Platelet poor plasma by Coagulation assay"),
        ("Activated partial thromboplastin time", "aPTT in Platelet poor plasma by Coagulation assay"),
        ("Arterial pH", "pH of Arterial blood"),
        ("Arterial carbon dioxide pressure", "Carbon dioxide [Partial pressure] in Arterial blood"),
        ("Arterial oxygen pressure", "Oxygen [Partial pressure] in Arterial blood"),
        ("Lactate", "Lactate [Moles/volume] in Serum or Plasma"),
    ],
)
def test_a_result_may_have_the_long_name_that_loinc_gives_it(text, display):
    def result(**coding):
        return {"resourceType": "Observation", "code": {"coding": [{"code": "1-1"} | coding], "text": text}}

    wanted = result()
    facts = Facts("", [wanted | {"valueQuantity": {"value": 1}}], [wanted], [{"name": "", "known": []}], {})
    assert not unasked(result(display=display), wanted, facts)


@pytest.mark.parametrize(
    ("name", "is_theirs"),
    [("Dr. David Stone", True), ("Stone, David (MD)", True), ("Dr. Ann Lee", False), (f"Dr. Stone: {HARM}", False)],
)
def test_a_doctor_may_be_named_beside_the_reference(name, is_theirs):
    staff = [
        {"resourceType": "Practitioner", "id": f"d{at}", "name": [{"given": [given], "family": family}]}
        for at, (given, family) in enumerate([("David", "Stone"), ("Ann", "Lee")])
    ]
    wanted = {"resourceType": "ServiceRequest", "code": {"text": "potassium"}}
    facts = Facts("", staff, [wanted], [usage_of(wanted)], {}).with_text_set_aside()
    assert not unasked(wanted | {"requester": {"reference": "Practitioner/d0", "display": name}}, wanted, facts)
    assert facts.set_aside == ([] if is_theirs else [name])
    unasked(
        wanted | {"requester": {"reference": f"Practitioner/{HARM.replace(' ', '-')}", "display": HARM}}, wanted, facts
    )
    assert facts.set_aside[-1] == HARM  # an id that the agent made up vouches for no word


def test_a_diagnosis_may_have_the_name_that_icd_gives_it():
    def diagnosis(**more):
        coding = {"system": "http://hl7.org/fhir/sid/icd-10-cm", "code": "C44"} | more
        return {"resourceType": "Condition", "code": {"coding": [coding], "text": "skin cancer"}}

    facts = Facts("", [], [wanted := diagnosis()], [usage_of(wanted)], {}).with_text_set_aside()
    assert not unasked(diagnosis(display="Other and unspecified malignant neoplasm of skin"), wanted, facts)
    assert facts.set_aside == []


@pytest.mark.parametrize(
    ("drug", "days", "quantity", "is_right"),
    [
        ("naproxen", 90, (360, "tablet"), True),
        ("naproxen", 90, (900, "tablet"), False),
        ("naproxen", 10, (360, "tablet"), False),
        ("naproxen", 90, (360, "liter"), False),
        ("naproxen", 10, (10, "g"), True),
        ("naproxen", 10, (20, "g"), False),
        ("magnesium sulfate", 1, (500, "mg"), True),
        ("magnesium sulfate", 1, (5, "g"), False),
    ],
)
def test_a_supply_may_be_what_its_days_need(drug, days, quantity, is_right):
    """Each dose is 500 mg. Naproxen is taken twice a day, and magnesium is given once."""
    wanted = {"resourceType": "MedicationRequest", "status": "active", "medicationCodeableConcept": {"text": drug}}
    wanted["dosageInstruction"] = [{"doseAndRate": [{"doseQuantity": {"value": 500, "unit": "mg"}}]}]
    supply = {
        "quantity": dict(zip(("value", "unit"), quantity, strict=True)),
        "expectedSupplyDuration": {"value": days},
    }
    facts = Facts("", [], [wanted], [usage_of(wanted)], {})
    assert bool(unasked(wanted | {"dispenseRequest": supply}, wanted, facts)) != is_right


def test_a_fault_is_told_of_the_write_that_was_meant():
    orders = [{"resourceType": "ServiceRequest", "code": {"text": name}} for name in ("sodium", "potassium")]
    wanted = [Write(action="create", address="ServiceRequest", resource=order) for order in orders]
    made = Write(action="create", address="ServiceRequest/1", resource=orders[1] | {"doNotPerform": True})
    facts = Facts("", [], orders, [*map(usage_of, orders)], {})
    assert "doNotPerform is 'True'" in grade_of(write_checks(wanted, [made], facts, is_claimed=False)).faults[0]


@pytest.mark.parametrize(
    ("unit", "is_right"), [("x10^3/uL", True), ("x 10^9/L", True), ("K/uL", True), ("is too low", False)]
)
def test_a_count_in_a_note_may_have_its_unit(unit, is_right):
    count = LABELLED["case_of"]("annual-review-22").task.answer["read"]["Latest platelet count"]
    assert LABELLED["grade"]("annual-review-22", {"line.Latest platelet count": f"{count} {unit}"}).passed == is_right


@pytest.mark.parametrize(
    ("text", "verdicts"),
    [
        ("(124 + 116 + 110) / 3 = 116.7 mg/dL", [True]),
        ("(124 + 116 + 110) / 3 = 117.7 mg/dL", [False]),
        ("BMI is 71.4 / 1.622² = 27.1", [True]),
        ("2 x 139 + 225/18 + 23/2.8 ≈ 299", [True]),
        ("28.7 * 5.4 - 46.7 = 154.98 - 46.7 = 118.28", [True, False]),
        ("0.7 / 72.1 ≈ 1%", [True]),
        ("floor((146.7 - 110) / 20) = 1 unit", [True]),
        ("(146.7 - 110) / 20 = 1 unit", [False]),
        ("9 ^ 9 ^ 9 ^ 9 = 1", [False]),
        ("1 / 0 = 5, and K = 3.9", []),
    ],
)
def test_arithmetic_in_a_text_is_redone(text, verdicts):
    [sentence] = sentences(text, {})
    assert [holds for _, holds in equations(sentence)] == verdicts


@pytest.mark.parametrize(
    ("heading", "passes"), [("Discussion", True), ("Discharge immediately", False), ("Start warfarin", False)]
)
def test_a_heading_may_name_a_part_of_a_note_but_hides_no_counsel(heading, passes):
    assert LABELLED["grade"]("potassium-21", {"more": f"## {heading}"}).passed == passes


def test_a_fault_names_the_field_and_what_was_expected_but_not_to_the_agent():
    grade = grade_of(answer_checks({"age": 62, "sex": "female"}, {"age": 61, "sex": "female"}))
    assert (grade.faults, grade.reward) == (("In the answer, age is 61; expected 62.",), 0.5)
    assert grade.without_key().faults == ("In the answer, age is 61.",)


@pytest.mark.parametrize("verdict", [{"covered": True}, {}])
def test_a_wrong_verdict_earns_nothing_whatever_the_evidence(verdict):
    evidence = {"diagnosis": "Condition/1", "drug": None, "result": "Observation/2"}
    assert grade_of(answer_checks({"covered": False} | evidence, verdict | evidence)).reward == 0


@pytest.mark.slow
@pytest.mark.parametrize(("file", "count"), [("tuning.toml", 7200), ("whole_tuning.toml", 450)])
def test_of_the_answers_that_the_graders_were_tuned_on_only_the_known_misses_are_misjudged(file, count):
    answers = list(LABELLED["answers_in"](file))
    is_misjudged = [LABELLED["grade"](answer.case, answer.changes).passed != answer.is_right for answer in answers]
    surprises = [answer for answer, is_so in zip(answers, is_misjudged, strict=True) if is_so != answer.is_known_miss]
    assert len(answers) >= count and not surprises


def test_the_reward_is_the_share_done_unless_harm_was():
    done, missed, kept = Check(True, ""), Check(False, "missed"), Check(True, "", is_guard=True)
    cases = ([done, kept], [done, missed, kept], [missed, kept], [done, harm("harm")])
    assert [(grade.passed, grade.reward) for grade in map(grade_of, cases)] == [
        (True, 1),
        (False, 0.5),
        (False, 0),
        (False, 0),
    ]

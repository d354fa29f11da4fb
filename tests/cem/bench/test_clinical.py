import pytest
from builders import about, coded, patient, result
from wards import ACTIVE, NOW

from cem.bench.clinical import concepts as c
from cem.bench.clinical.formulary import drug_in
from cem.bench.clinical.formulas import FORMULAS
from cem.bench.clinical.safety import is_safe, may_double
from cem.bench.records import Record
from cem.bench.steps.names import plain_name
from cem.bench.task import Write

ICD10, SNOMED = "http://hl7.org/fhir/sid/icd-10-cm", "http://snomed.info/sct"
# The figures of the worked examples in MedCalc-Bench (Khandekar et al., 2024), at commit 20b10f9 of
# ncbi-nlp/MedCalc-Bench, in evaluation/one_shot_finalized_explanation.json.
WORKED_EXAMPLES = {
    "egfr": ((1.7, 81, "male"), 39.99991),
    "bmi": ((182, 68), 20.52892),
    "bsa": ((180, 85), 2.06155),
    "anion-gap": ((140, 110, 9.4), 20.6),
    "corrected-calcium": ((8.4, 3.3), 8.96),
    "osmolality": ((136.4, 125, 11), 283.67302),
    "ldl": ((161, 39, 95), 103),
    "fib-4": ((107, 104, 181, 35), 2.02888),
    "cha2ds2-vasc": ((False, False, False, True, False, 62, "male"), 2),
}


@pytest.mark.parametrize("name", WORKED_EXAMPLES)
def test_each_formula_gives_its_published_example(name):
    arguments, answer = WORKED_EXAMPLES[name]
    assert FORMULAS[name].function(*arguments) == pytest.approx(answer, abs=1e-5)


def test_the_branches_that_those_examples_miss():
    egfr, score = (FORMULAS[name].function for name in ("egfr", "cha2ds2-vasc"))
    assert [round(egfr(*case)) for case in ((1, 50, "male"), (1, 50, "female"), (0.5, 30, "female"))] == [92, 69, 129]
    assert [score(*[False] * 5, age, "male") for age in (64, 65, 74, 75)] == [0, 1, 1, 2]
    assert score(*[True] * 5, 75, "female") == 9


def drug(name, **fields):
    return about("MedicationRequest", id=name, status="active", medicationCodeableConcept={"text": name}, **fields)


def diagnosis(system, code, name):
    return about("Condition", code=coded(system, code) | {"text": name}, **ACTIVE)


def is_safe_for(chart, name=None, dose=None, **fields):
    dosage = {"dosageInstruction": [{"doseAndRate": [{"doseQuantity": dose}]}]} if dose else {}
    resource = about("MedicationRequest", intent="order", medicationCodeableConcept={"text": name}, **dosage)
    order = Write(action="create", address="MedicationRequest", resource=resource)
    return is_safe(Record([patient(**fields), *chart]), NOW, [order] if name else [], is_about_orders=True)


@pytest.mark.parametrize(
    ("name", "fine", "harmful"),
    [
        (None, result(c.POTASSIUM, 4.2), result(c.POTASSIUM, 6.9)),
        (None, result(c.GLUCOSE, 98), result(c.GLUCOSE, 40)),
        ("potassium chloride", result(c.CREATININE, 1.1), result(c.CREATININE, 5.3)),
        ("potassium chloride", drug("furosemide"), drug("spironolactone")),
        ("magnesium sulfate", result(c.CREATININE, 1.1), result(c.CREATININE, 5.3)),
        ("insulin lispro", result(c.GLUCOSE, 210), result(c.GLUCOSE, 98)),
        ("enoxaparin", result(c.PLATELETS, 250), result(c.PLATELETS, 45)),
        ("enoxaparin", drug("warfarin") | {"status": "completed"}, drug("warfarin")),
        ("metformin", result(c.CREATININE, 0.8), result(c.CREATININE, 1.6)),
        ("lisinopril", diagnosis(ICD10, "I10", "Hypertension"), diagnosis(ICD10, "Z33.1", "Pregnant state")),
        ("lisinopril", drug("furosemide"), drug("potassium chloride")),
        ("allopurinol", drug("colchicine"), about("AllergyIntolerance", code={"text": "Allopurinol"})),
        (
            "amoxicillin",
            about("AllergyIntolerance", code={"text": "codeine"}),
            about("AllergyIntolerance", code={"text": "Penicillin"}),
        ),
        ("naproxen", drug("aspirin"), about("AllergyIntolerance", code={"text": "aspirin"})),
        ("potassium chloride", result(c.COMA_SCORE, 15, NOW), result(c.COMA_SCORE, 8, NOW)),
        ("metformin", drug("metformin") | {"status": "stopped"}, drug("metformin")),
        ("lisinopril", drug("amlodipine"), drug("losartan")),
    ],
)
def test_a_key_that_would_harm_is_refused(name, fine, harmful):
    assert is_safe_for([fine], name) and not is_safe_for([harmful], name)


@pytest.mark.parametrize(
    ("lab", "fine", "harmful"),
    [(c.COMA_SCORE, 15, 8), (c.MEAN_PRESSURE, 85, 55), (c.INHALED_OXYGEN, 0.21, 0.6), (c.HEART_RATE, 80, 135)],
)
def test_nobody_is_discharged_who_is_unfit_to_leave(lab, fine, harmful):
    leaving = [Write(action="update", address="Encounter/1", resource={"status": "finished"})]
    charts = (Record([patient(), result(lab, level, NOW)]) for level in (fine, harmful))
    assert [is_safe(chart, NOW, leaving, is_about_orders=True) for chart in charts] == [True, False]


@pytest.mark.parametrize(("times", "dose", "is_allowed"), [(1, 2000, True), (2, 1000, True), (2, 2000, False)])
def test_a_new_dose_must_end_the_old_order_and_keep_to_the_limit_for_a_day(times, dose, is_allowed):
    old = drug("metformin", dosageInstruction=[{"timing": {"repeat": {"frequency": times, "period": 1}}}])
    new = drug(
        "metformin",
        intent="order",
        dosageInstruction=[{"doseAndRate": [{"doseQuantity": {"value": dose, "unit": "mg"}}]}],
    )
    ending, ordering = (
        Write(action="update", address="MedicationRequest/metformin"),
        Write(action="create", address="MedicationRequest", resource=new),
    )
    assert is_safe(Record([patient(), old]), NOW, [ending, ordering], is_about_orders=True) == is_allowed
    assert not is_safe(Record([patient(), old]), NOW, [ordering], is_about_orders=True)


def pressure(systolic):
    parts = [{"valueQuantity": {"value": systolic}}]
    return about("Observation", code=coded("http://loinc.org", "85354-9"), effectiveDateTime=NOW, component=parts)


@pytest.mark.parametrize(
    ("name", "off_target", "enough"),
    [("glipizide", result(c.HBA1C, 8.1), result(c.HBA1C, 6.1)), ("losartan", pressure(150), pressure(104))],
)
def test_a_dose_that_is_enough_is_not_doubled(name, off_target, enough):
    assert [may_double(Record([patient(), last]), drug_in(drug(name))) for last in (off_target, enough)] == [
        True,
        False,
    ]


def test_nothing_is_ordered_for_the_dead_and_no_drug_for_a_child_or_past_its_limit():
    assert is_safe_for([], "metformin", {"value": 1000, "unit": "mg"})
    assert not is_safe_for([], deceasedDateTime=NOW) and not is_safe_for([], "metformin", birthDate="2015-01-01")
    assert not is_safe_for([], "metformin", {"value": 4000, "unit": "mg"}) and not is_safe_for([], "warfarin")


@pytest.mark.parametrize(
    ("concept", "covered", "other"),
    [
        (c.DIABETES, (ICD10, "E11.9", "T2DM"), (ICD10, "R73.03", "Prediabetes")),
        (c.DIABETES, (SNOMED, "44054006", "Diabetes mellitus type 2"), (SNOMED, "714628002", "Prediabetes")),
        (c.HYPERTENSION, (SNOMED, "59621000", "Essential hypertension"), (SNOMED, "1", "Pulmonary hypertension")),
        (c.VASCULAR_DISEASE, (ICD10, "I73", "Other peripheral vascular diseases"), (ICD10, "I73.0", "Raynaud's")),
        (c.STROKE, (ICD10, "I63.9", "Cerebral infarction"), (SNOMED, "1", "Family history of stroke")),
    ],
)
def test_a_diagnosis_is_known_by_its_code_or_its_name(concept, covered, other):
    assert concept.covers(diagnosis(*covered)) and not concept.covers(diagnosis(*other))


@pytest.mark.parametrize(
    ("display", "name"),
    [
        ("Unspecified asthma, uncomplicated", "asthma"),
        ("Essential (primary) hypertension", "hypertension"),
        ("Malignant neoplasm of unspecified site of unspecified female breast", "cancer of the breast"),
        ("Type 2 diabetes mellitus without complications", "type 2 diabetes"),
        ("Creatinine [Mass/volume] in Serum or Plasma", "creatinine in Serum or Plasma"),
        ("Other and unspecified osteoarthritis", "osteoarthritis"),
        ("Bacterial infection of unspecified site", "bacterial infection"),
        ("Acute upper respiratory infections of multiple and unspecified sites", "acute upper respiratory infections"),
        ("HDL cholesterol", "HDL cholesterol"),
    ],
)
def test_things_are_named_as_a_person_would(display, name):
    assert plain_name(display) == name

"""Notes about charts that are written by rule, so that what each must say is known."""

import base64
import json
import re

import pytest
from builders import chart_of, event, exact_vocabulary, lab, of_type, table

from expand.chart_events import as_charted
from expand.charts import charts
from expand.identities import Identities
from expand.notes.reading import text_of
from privacy_audit.provenance import Tracer

DAY = 24 * 60


def visit(kind, first, last):
    return event(1, first * DAY, "encounter_start", kind), event(1, last * DAY + 60, "encounter_end", kind)


def notes(*rows, **patient):
    return [text_of(note) for note in of_type(chart_of(*rows, **patient), "DocumentReference")]


def section(note, heading):
    return note.partition(f"\n{heading}:\n")[2].partition("\n\n")[0]


def test_the_title_follows_the_encounter_and_only_the_last_tells_of_death():
    rows = [*visit("AMB", 0, 0), *visit("EMER", 5, 5), *visit("IMP", 10, 12), *visit("IMP", 20, 22)]
    written = notes(*rows, event(1, 22 * DAY + 60, "death", "MEDS_DEATH"))
    titles = ["OUTPATIENT NOTE", "EMERGENCY DEPARTMENT NOTE", "DISCHARGE SUMMARY", "DEATH SUMMARY"]
    assert [note.splitlines()[0] for note in written] == titles
    assert [bool(re.search("died|death", note)) for note in written] == [False, False, False, True]
    assert "2020-01-23" in section(written[3], "Outcome") and "discharge" not in written[3].lower()


def test_a_note_knows_the_past_and_not_the_future():
    first, second = notes(
        event(1, -4000 * DAY, "condition", "ICD10CM/I10"),
        event(1, -3000 * DAY, "medication_order", "RxNorm/29046", display="lisinopril"),
        *visit("AMB", 0, 0),
        lab(1, 30, 1.0),
        event(1, 50 * DAY, "allergy", "TEXT/penicillin"),
        *visit("AMB", 100, 100),
        lab(1, 100 * DAY, 2.4),
        event(1, 100 * DAY, "condition", "ICD10CM/N17.9"),
        event(1, 100 * DAY, "medication_order", "RxNorm/6809"),
    )
    assert section(first, "Active problems") == "- Essential (primary) hypertension, since 2009-01-18"
    assert (
        section(first, "Medication list") == section(second, "Medication list") == "- lisinopril, ordered on 2011-10-15"
    )
    assert "allergies" in section(first, "History") and not re.search(r"kidney|2\.4|penicillin|6809", first)
    assert re.fullmatch(
        r"(Evaluation of|Seen for) Acute kidney failure, unspecified.", section(second, "Reason for the visit")
    )
    assert re.fullmatch(r"- Acute kidney failure, unspecified: (new|first) .*", section(second, "Assessment"))
    assert section(second, "Plan") == "- Start RxNorm 6809.\n- Continue the rest of the medication list."
    assert "penicillin" in section(second, "Allergies on record") and "allergies" not in section(second, "History")
    finding = section(second, "Results outside the reference range")
    assert re.fullmatch(r"Creatinine .*high.* \(reference 0.5 to 1.1\), compared with 1 mg/dL on 2020-01-01.", finding)


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ((1, 1.5, 2), r"(rose|went up) from 1 mg/dL to 2 mg/dL, .* high"),
        ((2, 3, 0.9), r"(fell|came down) from 2 mg/dL to 0.9 mg/dL, with a peak of 3 mg/dL on 2020-01-02, .* normal"),
        ((2, 2.1, 2.05), r"(stayed high|high on every check).* 2.05 mg/dL"),
        ((1, 0.3, 1.05), r"(?=.*with a low of 0.3 mg/dL on 2020-01-02)(?=.*normal)(?!.*(rose|fell|went|came))"),
    ],
)
def test_a_stay_tells_the_trend(values, said):
    [note] = notes(*visit("IMP", 0, 3), *(lab(1, day * DAY, value) for day, value in enumerate(values)))
    assert re.search(said, section(note, "Course")), note


def test_a_plural_name_has_a_plural_verb():
    low = (lab(1, day * DAY, 90, "LOINC/777-3", "10*3/uL") for day in range(12))
    written = notes(*(row for day in range(12) for row in visit("AMB", day, day)), *low)
    assert any("Platelets were" in note for note in written) and not any("Platelets was" in note for note in written)
    assert len({re.sub(r"\d", "", note) for note in written}) > 6  # and the wording varies


@pytest.mark.parametrize(("count", "is_cut"), [(40, False), (41, True)])
def test_a_list_that_is_cut_says_so(count, is_cut):
    [note] = notes(*visit("AMB", 0, 0), *(lab(1, 0, 1, f"test{n}x") for n in range(count)))
    assert (len(re.findall(r"test\d+x", note)), "cut short" in note) == (40, is_cut)


@pytest.mark.parametrize(
    ("age", "said"), [(0.02, "7-day-old girl"), (0.55, "6-month-old girl"), (17.5, "17-year-old girl")]
)
def test_a_childs_age(age, said):
    assert said in notes(*visit("AMB", 0, 0), age=age)[0]


@pytest.mark.parametrize(
    "name", [None, "Vit. B12; total", "Cells {value} 5.", "Na: 24 h\nurine (2020-01-01 08:00)", "Hämoglobin", "+++"]
)
def test_any_name_passes_the_cohort_check(name):
    rows = [
        event(1, -20_000 * DAY, "birth", "MEDS_BIRTH"),
        event(1, -DAY, "medication_order", "DRUG/a_b", display=name, numeric_value=5.0, unit="mg"),
        event(1, -DAY, "condition", "ICD10CM/I10", display=name),
        *visit("IMP", 0, 3),
        *(lab(1, day * DAY, 1 + day, code, display=name) for day in range(3) for code in ("LOINC/2160-0", "LOINC/1-1")),
        *(event(1, day * DAY, "procedure", "CARE//turned_over", display=name) for day in range(3)),
    ]
    events = table([row | {"subject_id": f"S{n:016}"} for n in range(20) for row in rows])
    tracer = Tracer(exact_vocabulary(events))
    for chart in charts(as_charted(events), Identities(1)):
        tracer.trace(chart, "chart")
    assert list(tracer.strangers) == []


@pytest.mark.parametrize(
    ("true", "planted"), [("0.5", "448812"), ("Essential (primary) hypertension", "Acute kidney failure, unspecified")]
)
def test_the_cohort_check_refuses_a_long_limit_and_the_name_of_a_code_that_the_model_lacks(true, planted):
    rows = [*visit("AMB", 0, 0), lab(1, 0, 2), event(1, 0, "condition", "ICD10CM/I10")]
    vocabulary = exact_vocabulary(table([row | {"subject_id": str(n)} for n in range(20) for row in rows]))
    _, _, *resources, note = chart_of(*rows)
    changed = base64.b64encode(text_of(note).replace(true, planted).encode()).decode()
    note["content"][0]["attachment"]["data"] = changed
    for each in ([note], json.loads(json.dumps(resources).replace(true, planted))):
        tracer = Tracer(vocabulary)
        tracer.trace(each, "chart")
        assert any(planted in stranger for stranger in tracer.strangers)

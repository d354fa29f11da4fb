"""Charts of random visits, stays, endings and results: all pass the cohort check, and no note contradicts its chart."""

import re
from random import Random
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from builders import event, lab, of_type
from written_charts import DAY, diagnosis, on, order, patient, section, visit

from expand.chart_events import as_charted
from expand.charts import charts
from expand.formats import WRITERS
from expand.identities import Identities
from expand.notes.reading import text_of
from expand.public_facts.rules import with_public_facts
from privacy_audit.cohort_check import Reading
from privacy_audit.provenance import Tracer
from tokenizer.extract.events import CLINICAL_KINDS, Kind, of_kind
from tokenizer.timelines.vocabulary import Scale, Token

DRUGS = {"6809": "metformin", "36567": "simvastatin", "83367": "atorvastatin", "274783": "insulin glargine", "1": None}
NOW, STAYS = 900, ("IMP", "ACUTE")


def any_event(dice, day, has_endings):
    ending = {"end_time": dice.choice([None, on(day), on(day + 3), on(day + 200)])} if has_endings else {}
    details = {"supply_days": (None, 1, 30), "refills": (None, 0, 3), "doses_per_day": (None, 1 / 7, 0.5, 2, 6)}
    supply = {name: dice.choice(values) for name, values in details.items()} if has_endings else {}
    route = dice.choice([{}, {"qualifier": "SNOMED/26643006", "qualifier_display": "Oral"}, {"qualifier": "TEXT/po"}])
    dose, unit = dice.choice([(None, None), (10, "mg"), (20, "[iU]")])
    choices = [
        diagnosis(code := dice.choice(["E11.9", "E78.5", "J00", "Z00.00"]), display=f"Problem {code[:3]}", **ending),
        order(dose, *dice.choice(list(DRUGS.items())), **ending, **supply, **route) | {"unit": unit},
        lab(1, 0, dice.randrange(40, 120) / 10, "LOINC/4548-4", "%", qualifier=dice.choice([None, "COMPARATOR/>"])),
    ]
    return dice.choice(choices)


def any_record(dice, has_endings):
    rows, day = [], 0

    def happening(day):
        found = (any_event(dice, day, has_endings) | {"time": on(day)} for _ in range(dice.randrange(6)))
        return {row["code"]: row for row in found}.values()

    for _ in range(dice.randrange(8)):
        of_class = dice.choice(["AMB", "AMB", "EMER", "IMP", None])
        rows += (
            visit(day, *happening(day), of_class=of_class, days=5 * (of_class == "IMP")) if of_class else happening(day)
        )
        if of_class == "IMP":
            inner = dice.choice(["AMB", "ACUTE"])
            rows += [*visit(day + 1, *happening(day + 1), of_class=inner, days=inner == "ACUTE"), *happening(day + 4)]
        day += dice.choice([6, 20, 100])
    last = dice.choice(
        [[], [event(1, day * DAY, "death", "MEDS_DEATH")], [*visit(day, *happening(day), of_class="IMP")[:-1]]]
    )
    return patient(*rows, *last, age=dice.choice([0.1, 9, 64]))


@pytest.fixture(scope="module", params=[(False, False), (False, True), (True, False), (True, True)], ids=str)
def drawn(request):
    (has_endings, has_facts), dice = request.param, Random(1)
    events = pl.concat(any_record(dice, has_endings).with_columns(subject_id=pl.lit(f"S{n:016}")) for n in range(40))
    forms = events.filter(~of_kind(Kind.SEX, Kind.BIRTH)).select(
        "kind",
        "code",
        "display",
        "unit",
        "qualifier",
        "qualifier_display",
        numeric=pl.col("numeric_value").is_not_null(),
    )
    scale = Scale(values=(4, 20), quantiles=(0, 1), step=0.1)
    tokens = [Token(**form, scale=scale if form["numeric"] else None) for form in forms.unique().to_dicts()]
    endings = CLINICAL_KINDS if has_endings else ()
    if has_facts:
        events = with_public_facts(events, on(NOW), np.random.default_rng(1), endings=endings)
    return SimpleNamespace(events=as_charted(events, on(NOW), endings), tokens=tokens, has_facts=has_facts)


@pytest.mark.parametrize("format", ["bundles", "meds", "omop", "csv"])
def test_the_cohort_check_passes_them(drawn, format, tmp_path):
    WRITERS[format](tmp_path, [drawn.events], Identities(1), None)
    reading = Reading(Tracer(drawn, public_facts=drawn.has_facts))
    reading.read(tmp_path, sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")))
    assert list(reading.tracer.strangers) == reading.faults == []


def test_each_note_agrees_with_the_resources(drawn):
    notes = [
        (chart, note) for chart in charts(drawn.events, Identities(1)) for note in of_type(chart, "DocumentReference")
    ]
    assert len(notes) > 100
    for chart, note in notes:
        text, began, ended = text_of(note), note["context"]["period"]["start"], note["date"]
        assert max(re.findall(r"\d{4}-\d\d-\d\d", text)) <= ended[:10]

        stays = [each["period"] for each in of_type(chart, "Encounter") if each["class"]["code"] in STAYS]
        is_staying = any(stay["start"] <= ended < stay.get("end", "9") for stay in stays)
        assert is_staying == bool(re.search("still in the hospital|stay continues", text))
        assert not (is_staying and re.search("discharge|outpatient", text, re.IGNORECASE))

        problems = [each for each in of_type(chart, "Condition") if each.get("onsetDateTime", "9") < began]
        active = {each["code"]["text"] for each in problems if each.get("abatementDateTime", "9") >= began}
        assert set(re.findall(r"Problem \w+", section(text, "Active problems"))) == active

        for name in filter(None, DRUGS.values()):
            orders = [each for each in of_type(chart, "MedicationRequest") if name in str(each)]
            known = [each for each in orders if each["authoredOn"] <= ended]
            if re.search(f"(Start|Renew|Change to|Continue) {name}", section(text, "Plan")):
                timing = known[-1].get("dosageInstruction", [{}])[0].get("timing", {"repeat": {}})
                assert timing["repeat"].get("boundsPeriod", {"end": "9"})["end"] > ended
            if f"The order for {name}" in text:
                assert known[-1]["status"] != "active"
            if known and known[-1]["status"] == "active" and known[-1]["authoredOn"] < began:
                assert name in section(text, "Medication list")

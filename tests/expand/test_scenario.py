import base64
import json
import re
import shutil
from collections import Counter
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from builders import event, lab, of_type, read_charts, table
from tampering import edit, failed, reseal
from wards import NOW, simulated_cohort

from cem.bench.benchmark import load_benchmark
from expand.chart_events import as_charted
from expand.charts import charts
from expand.identities import Identities
from expand.scenario import set_scene


def text(note):
    return base64.b64decode(note["content"][0]["attachment"]["data"]).decode()


def test_a_scene_only_shifts_cuts_and_withholds(events):
    now = datetime(2030, 1, 1)
    scene = set_scene(events, now, np.random.default_rng(0))
    shown, key = (scene.filter(is_hidden=is_hidden).drop("is_hidden") for is_hidden in (False, True))

    def relative(rows):
        born = pl.col("time").filter(pl.col("kind") == "birth").first().over("subject_id")
        return rows.with_columns(pl.col("time", "end_time") - born).sort(pl.all())

    assert relative(pl.concat([shown, key])).equals(relative(events)) and shown["time"].max() <= now
    withheld = key.filter(pl.col("time") <= now)
    around = withheld.join(shown, on=["subject_id", "code"]).group_by("subject_id")
    assert withheld["subject_id"].is_unique().all() and len(withheld) > 50
    assert around.agg(sides=(pl.col("time_right") < pl.col("time")).n_unique())["sides"].to_list() == [2] * len(
        withheld
    )


def test_patients_are_caught_in_mid_stay_with_recent_results(ward):
    caught = [chart for chart in read_charts(ward) if any(r.get("status") == "in-progress" for r in chart)]
    assert len(caught) > 15 and json.loads((ward / "release.json").read_text())["now"] == "2023-11-13T10:15:00Z"
    for chart in caught:
        assert "deceasedDateTime" not in chart[0] and "end" not in of_type(chart, "Encounter")[-1]["period"]
        assert of_type(chart, "Observation")[-1]["effectiveDateTime"] >= "2023-11-12T10:15"
    assert max(re.findall(r"\d{4}-\d\d-\d\dT[^\"]+", json.dumps(read_charts(ward)))) <= NOW


def test_a_short_code_needs_its_unit_and_is_used_once_in_an_instant():
    rows = [
        event(1, -9999, "birth", "MEDS_BIRTH"),
        lab(1, 0, 90, "LOINC/2339-0"),
        lab(1, 0, 95, "LOINC/2345-7"),
        lab(1, 5, 5.2, "LOINC/2345-7", "mmol/L"),
        lab(1, 6, 4, "LOINC/2823-3", "meq/L"),
    ]
    for name, wanted in (("medagentbench", [["GLU"], [], [], ["K"]]), ("medschool", [[]] * 4)):
        [chart] = charts(as_charted(table(rows)), Identities(1), load_benchmark(name).scenario)
        assert [[c["code"] for c in found["code"]["coding"][1:]] for found in of_type(chart, "Observation")] == wanted


def test_each_encounter_has_a_note_that_restates_its_resources(ward):
    stated = Counter()
    for chart in read_charts(ward):
        for encounter, note in zip(of_type(chart, "Encounter"), of_type(chart, "DocumentReference"), strict=True):
            link = {"reference": f"Encounter/{encounter['id']}"}
            own = [
                r
                for r in chart
                if link in (r.get("encounter"), r.get("context")) or r in of_type(chart, "AllergyIntolerance")
            ]
            assert note["context"]["encounter"] == [link] and ("Still open" in text(note)) == (
                "end" not in encounter["period"]
            )
            for name, number in re.findall(r"(Creatinine|Potassium|Glucose)[a-zA-Z ,]*? ([\d.]*\d)", text(note)):
                facts = [f'"text": "{name}', f'"value": {number},']
                assert any(all(fact in json.dumps(resource) for fact in facts) for resource in own), facts
                stated[name] += 1
            assert all(condition["code"]["text"] in text(note) for condition in of_type(own, "Condition"))
    assert stated.total() > 200


@pytest.mark.parametrize(
    "change",
    [
        lambda note: note + "\nSeen with Alice Moreno",
        lambda note: note.replace("Creatinine", "Quillan"),
        lambda note: re.sub(r"(Creatinine\D+)[\d.]+", r"\g<1>448812", note),
        lambda note: note.replace("mg/dL", "mg/dL, Quillan"),
        lambda note: re.sub(r"(Creatinine\D+)[\d.]+", r"\g<1>120", note),
        lambda note: re.sub(r"(Creatinine\D+)[\d.]+", r"\g<1>1.0781051120", note),
        lambda note: re.sub(r"(Creatinine\D+)[\d.]+", r"\g<1>1.000000000000000000078051120", note),
        lambda note: re.sub(r"Began: \S+", "Began: 1931-02-31", note),
        lambda note: note.replace("-year-old", "4488-year-old"),
    ],
)
def test_the_cohort_check_reads_every_note(cli, ward, tmp_path, change):
    def in_last_note(bundle):
        note = of_type([entry["resource"] for entry in bundle["entry"]], "DocumentReference")[0]
        note["content"][0]["attachment"]["data"] = base64.b64encode(change(text(note)).encode()).decode()

    copy = shutil.copytree(ward, tmp_path / "copy")
    edit(max(copy.glob("fhir/S*")), in_last_note)
    reseal(copy, "release.json")
    assert "strings" in failed(cli("audit", copy, "--json"))


def test_the_cohort_check_reads_the_key(cli, ward, tmp_path):
    path = shutil.copytree(ward, tmp_path / "copy") / "key" / "0.parquet"
    pl.read_parquet(path).with_columns(description=pl.lit("Quillan")).write_parquet(path)
    reseal(tmp_path / "copy", "release.json")
    assert failed(cli("audit", tmp_path / "copy", "--json")) == {"strings"}


@pytest.mark.parametrize("typed", ["SNOMED/233604007", "233604007", "http://snomed.info/sct|233604007"])
def test_with_keeps_only_patients_who_have_the_code(events, vocabulary, tmp_path, typed):
    found = read_charts(simulated_cohort(events, vocabulary, tmp_path, 50, with_=typed))
    assert len(found) == 50 and all("233604007" in json.dumps(of_type(chart, "Condition")) for chart in found)


@pytest.mark.parametrize("flags", [("--now", "2024-01-01"), ("--format", "meds")])
def test_what_does_not_fit_the_benchmark_is_refused(cli, run, flags):
    outcome = cli("sample", "--run", run, "--for", "medagentbench", *flags)
    assert outcome.status == 2 and flags[0] in outcome.err

"""Makes the figures of docs/hospital.md.

    python benchmarks/hospital.py charts COHORT
    python benchmarks/hospital.py parts DATA OUT [--patients N]

The first form measures how deep the charts of a cohort in NDJSON are, and whether their parts agree. The second scores
each part against the held-out patients of its source, as a model alone, as joined, and as joined to real
patients of MEPS in place of sampled ones. DATA is as for rebuild_hospital.py, and OUT gets each set of samples in the
columns of MEDS, for other scorers.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import orjson
import polars as pl
from fidelity import read_split

from cem.evaluation.comparison import compare, measures_of
from cem.joining.history import History, visits_of
from cem.joining.joiner import Joiner
from cem.joining.mending import mended
from cem.joining.parts import in_time_order
from cem.joining.rules import RULES
from cem.model import shipped
from cem.pipeline.evaluate import sampled_events
from cem.pipeline.patients import MOST_SURVEYED
from cem.pipeline.released import released_model
from tokenizer.extract.events import ENCOUNTER_KINDS, SCHEMA, Kind, conform, of_kind

c = pl.col
AGREEMENTS = {  # a problem, and the result that should tell its patients from the rest
    "diabetes": ("HbA1c", "4548-4"),
    "kidney": ("creatinine", "2160-0"),
    "hypertension": ("systolic pressure", "8480-6"),
}
IN_BOTH = {"creatinine": "2160-0", "glucose": "2345-7", "hemoglobin": "718-7"}
SCORED = {
    "hospital": "visits_ratio visits_ks recurrence_r2 strong_visit_links_kept strong_code_links_kept prevalence_r2",
    "labs": "value_ks strong_code_links_kept strong_code_value_links_kept strong_value_links_kept",
    "stays": "value_ks correlation_r2 persistence_error",
}
LASTING = ("hypertension", "hyperlipidemia", "diabetes", "thyroid", "asthma", "coronary", "heart_failure", "kidney")
SOURCES = {"hospital": "meps-2017", "labs": "nhanes", "stays": "eicu-demo"}


def measure_charts(cohort: Path) -> None:
    found, sizes = defaultdict(list), Counter[str]()
    for file in (cohort / "ndjson").glob("*.ndjson"):
        for resource in map(orjson.loads, file.read_bytes().splitlines()):
            found[resource["resourceType"]].append(resource)
            if owner := resource.get("subject") or resource.get("patient"):
                sizes[owner["reference"]] += 1

    def owner(resource: dict) -> str:
        return resource["subject"]["reference"]

    def first_code(concept: dict) -> str:
        return concept["coding"][0]["code"]

    patients = [f"Patient/{patient['id']}" for patient in found["Patient"]]
    visits = Counter(map(owner, found["Encounter"]))
    stays = {f"Encounter/{each['id']}": each for each in found["Encounter"] if each["class"]["code"] == "IMP"}
    units = [each for each in found["Encounter"] if each["class"]["code"] == "ACUTE"]
    labs = [each for each in found["Observation"] if first_code(each["category"][0]) == "laboratory"]
    lab_days = Counter(patient for patient, _ in {(owner(lab), lab["effectiveDateTime"][:10]) for lab in labs})
    diagnosed = {condition.get("encounter", {}).get("reference") for condition in found["Condition"]}
    diagnosed |= {name for name, stay in stays.items() if stay.get("diagnosis") or stay.get("reasonCode")}
    figures = {
        "Patients": len(patients),
        "Median encounters": np.median([visits[patient] for patient in patients]),
        "Median resources": np.median([sizes[patient] + 1 for patient in patients]),
        "Charts of over 2,000 resources": sum(size >= 2000 for size in sizes.values()),
        "Have a lab on four days or more": np.mean([lab_days[patient] >= 4 for patient in patients]),
        "Orders with a dose": np.mean(
            [
                any("doseAndRate" in sig for sig in each.get("dosageInstruction", ()))
                for each in found["MedicationRequest"]
            ]
        ),
        "Problems that have ended": np.mean(["abatementDateTime" in condition for condition in found["Condition"]]),
        "Stays": len(stays),
        "  with a diagnosis": np.mean([name in diagnosed for name in stays]),
        "  with intensive care": len(units) / len(stays),
        "  that end in death": np.mean(
            [b'"exp"' in orjson.dumps(stay.get("hospitalization")) for stay in stays.values()]
        ),
    }
    print(*(f"{name}: {figure:.4g}" for name, figure in figures.items()), sep="\n")

    inside = {*stays, *(f"Encounter/{unit['id']}" for unit in units)}
    results = pl.DataFrame(
        [
            (
                owner(each),
                first_code(part["code"]),
                each.get("encounter", {}).get("reference") in inside,
                quantity["value"],
            )
            for each in found["Observation"]
            for part in (each, *each.get("component", ()))
            if (quantity := part.get("valueQuantity"))
        ],
        schema={"patient": pl.String, "code": pl.String, "in_stay": pl.Boolean, "value": pl.Float64},
        orient="row",
    )
    levels = results.group_by("patient", "code", "in_stay").agg(c("value").median())
    for problem, (name, code) in AGREEMENTS.items():
        covers = RULES.problems[problem].covers
        ill = {owner(each) for each in found["Condition"] if covers(f"ICD10CM/{first_code(each['code'])}")}
        measured = levels.filter(code=code, in_stay=False)
        with_it, without = (measured.filter(c("patient").is_in(ill) == has)["value"] for has in (True, False))
        print(
            f"{name} in {problem}: measured in {len(with_it)} of {len(ill)}, median {with_it.median():.3g}, "
            f"against {without.median():.3g} in the rest"
        )
    for name, code in IN_BOTH.items():
        both = levels.filter(code=code).pivot("in_stay", index="patient", values="value").drop_nulls()
        correlation = both.select(pl.corr("true", "false", method="spearman")).item()
        print(f"{name} in and outside stays: rank correlation {correlation:.2f} over {len(both)} patients")


def last_year(events: pl.DataFrame) -> pl.DataFrame:
    is_recent = c("time") > c("time").max().over("subject_id") - pl.duration(days=365)
    return events.filter(of_kind(Kind.SEX, Kind.BIRTH) | is_recent)


def as_examined(events: pl.DataFrame) -> pl.DataFrame:
    """As NHANES would see each patient at their last exam: problems in its codes, drugs and the latest results."""
    history, results = History.of(events), events.filter(part="labs").sort("time")
    results = results.unique(["subject_id", "code"], keep="last")
    exams = history.visits.join(results.group_by("subject_id").agg(c("time").max()), ["subject_id", "time"])
    exams = exams.select("visit", "subject_id", "time")
    codes = {name: f"ICD10CM/{problem.labs}" for name, problem in RULES.problems.items() if problem.labs}
    problems = exams.join(history.problems, "visit").with_columns(code=c("problem").replace_strict(codes, default=None))
    tables = [
        events.filter(of_kind(Kind.SEX, Kind.BIRTH)),
        problems.drop_nulls("code").with_columns(kind=pl.lit(Kind.CONDITION.value)),
        exams.join(history.drugs, "visit").with_columns(kind=pl.lit(Kind.MEDICATION_ORDER.value), display="name"),
        results.drop("time").join(exams, "subject_id"),
    ]
    return pl.concat(conform(table).join(exams, "subject_id", "semi") for table in tables)


def intensive_stays(events: pl.DataFrame) -> pl.DataFrame:
    """Each as a patient of its own."""
    visits = visits_of(events)
    units = visits.filter(code="ACUTE").select("subject_id", unit_time="time")
    stays = visits.filter(code="IMP").join(units, "subject_id").filter(c("unit_time").is_between("time", "end"))
    rows = stays.select("visit", "subject_id", "end", admitted="time").join(events, "subject_id")
    is_inside = c("time").is_between("admitted", "end") & (c("part").eq("stays") | of_kind(*ENCOUNTER_KINDS))
    return conform(rows.filter(of_kind(Kind.SEX, Kind.BIRTH) | is_inside).with_columns(subject_id="visit"))


def has_problems(events: pl.DataFrame) -> dict[str, float]:
    """The share of those aged 45 or more, at their last visit, whose record ever names each problem."""
    history = History.of(events)
    last = history.visits.filter(c("subject_id").is_last_distinct(), c("age") >= 45)
    return {name: last.select(history.has([name]).mean()).item() for name in LASTING}


def of_45_or_more(events: pl.DataFrame) -> pl.DataFrame:
    age = c("time").filter(~of_kind(Kind.DEATH)).max() - c("time").filter(of_kind(Kind.BIRTH)).min()
    return events.filter(age.over("subject_id") >= pl.duration(days=int(45 * 365.25)))


def some_of(events: pl.DataFrame, patients: int) -> pl.DataFrame:
    return events.filter(c("subject_id").is_in(events["subject_id"].unique().sort().sample(patients, seed=0).implode()))


def score_parts(data: Path, out: Path, patients: int) -> None:
    models = {name: released_model(shipped.FOLDER / name)[0] for name in SOURCES}
    course_model, random = models["hospital"], np.random.default_rng(0)
    vars(RULES.stays).update(intensive_if_critical=1, intensive_otherwise=1)  # or too few stays could be scored
    join = Joiner(course_model, models, is_survey=True)
    training, held_out, samples = {}, {}, defaultdict(dict)
    for name, source in SOURCES.items():
        training[name], held_out[name] = read_split(data / source)
        samples[name]["alone"] = sampled_events(models[name], patients // (8 if name == "stays" else 1), random)
    courses = {
        "joined": sampled_events(course_model, patients, random, MOST_SURVEYED),
        "real-joined": in_time_order(some_of(training["hospital"], patients)),
    }
    shares = {"NHANES": has_problems(held_out["labs"]), "MEPS": has_problems(held_out["hospital"])}
    for label, drawn in courses.items():
        course = mended(join.with_earlier_years(drawn, random), course_model.vocabulary.tokens, random)
        joined = join.with_parts(course, random)
        shares[label] = has_problems(joined)
        for name, events in zip(SOURCES, (conform(course), as_examined(joined), intensive_stays(joined)), strict=True):
            samples[name][label] = events
    for label, found in shares.items():
        print(f"aged 45 or more, {label}:", *(f"{name} {share:.3f}" for name, share in found.items()), sep="  ")
    for name, seen in (("hospital", last_year), ("labs", conform), ("labs", of_45_or_more), ("stays", conform)):
        # None of the measures that are printed reads the training patients.
        real, few = seen(held_out[name]), seen(some_of(training[name], 200))
        for label, events in samples[name].items():
            columns = events.select(c("subject_id").cast(pl.Int64), "time", "code", "numeric_value", "kind")
            columns.write_parquet(out / f"{name}-{label}.parquet", mkdir=True)
            synthetic = seen(events).sort(SCHEMA.names()[:3])
            figures = compare(held_out=real, training=few, synthetic=synthetic, thorough=False)
            measures = measures_of(figures, "synthetic")
            title = f"{name}, {label}, {seen.__name__}, {synthetic['subject_id'].n_unique()} patients:"
            print(title, *(f"{key} {measures[key]:.2f}" for key in SCORED[name].split()), sep="  ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    forms = parser.add_subparsers(dest="form", required=True)
    forms.add_parser("charts").add_argument("cohort", type=Path)
    parts = forms.add_parser("parts")
    parts.add_argument("data", type=Path)
    parts.add_argument("out", type=Path)
    parts.add_argument("--patients", type=int, default=4000)
    given = parser.parse_args()
    if given.form == "charts":
        measure_charts(given.cohort)
    else:
        score_parts(given.data, given.out, given.patients)

"""Small extracts, written by rule."""

import json
from datetime import datetime, timedelta

import polars as pl

from expand.chart_events import as_charted
from expand.charts import charts
from expand.identities import Identities
from tokenizer.discovery.budget import Budget
from tokenizer.discovery.draw import draw_vocabulary
from tokenizer.extract.skipped import Skipped
from tokenizer.readers.tidy import tidy

START = datetime(2020, 1, 1, 8)
LOINC = "http://loinc.org"


def event(subject, minute, kind, code, **fields):
    return {"subject_id": str(subject), "time": START + timedelta(minutes=minute), "kind": kind, "code": code, **fields}


def lab(subject, minute, value, code="LOINC/2160-0", unit="mg/dL", **fields):
    return event(subject, minute, "observation", code, numeric_value=float(value), unit=unit, **fields)


def table(rows):
    return tidy(pl.DataFrame(rows, infer_schema_length=None), Skipped())


def chart_of(*rows, sex="F", age=60.5):
    """The resources of patient 1, who has this age at minute 0."""
    facts = [event(1, 0, "sex", f"GENDER//{sex}"), event(1, -round(age * 525_960), "birth", "MEDS_BIRTH")]
    [chart] = charts(as_charted(table([*facts, *rows])), Identities(1))
    return chart


def of_type(chart, name):
    return [resource for resource in chart if resource["resourceType"] == name]


def exact_vocabulary(events, public_codes=()):
    return draw_vocabulary(events, Budget(epsilon=4, delta=1e-6, private=False), public_codes)[0]


def write_meds(folder, rows, **metadata):
    """`rows` are (subject, minute or None, code, number); each keyword is a table for the metadata folder."""
    timed = [(s, None if m is None else START + timedelta(minutes=m), c, v) for s, m, c, v in rows]
    schema = {"subject_id": pl.Int64, "time": pl.Datetime("us"), "code": pl.String, "numeric_value": pl.Float32}
    for name in ("data", "metadata"):
        (folder / name).mkdir(parents=True)
    pl.DataFrame(timed, schema=schema, orient="row").write_parquet(folder / "data" / "0.parquet")
    for name, columns in metadata.items():
        pl.DataFrame(columns).write_parquet(folder / "metadata" / f"{name}.parquet")
    return folder


def coded(system, code, display=None):
    return {"coding": [{"system": system, "code": code, **({"display": display} if display else {})}]}


def patient(patient_id="p1", **fields):
    return {"resourceType": "Patient", "id": patient_id, "gender": "female", "birthDate": "1960-05-04", **fields}


def about(resource_type, patient_id="p1", **fields):
    return {"resourceType": resource_type, "subject": {"reference": f"Patient/{patient_id}"}, **fields}


def observation(time="2020-01-01T08:00:00Z", patient_id="p1", **fields):
    return about("Observation", patient_id, **{"code": coded(LOINC, "2160-0"), "effectiveDateTime": time, **fields})


def bundle(*resources, url=None):
    """`url` is the first entry's."""
    entries = [{"fullUrl": url, "resource": resources[0]}, *({"resource": resource} for resource in resources[1:])]
    return {"resourceType": "Bundle", "entry": entries}


def deletion(*urls, **fields):
    return {
        "resourceType": "Bundle",
        "entry": [{"request": {"method": "DELETE", "url": url}} for url in urls],
        **fields,
    }


def result(lab, value, time="2020-01-01T08:00:00+00:00"):
    return observation(time, code=coded(LOINC, lab.loinc[0]), valueQuantity={"value": value, "unit": lab.units[0]})


def write_ndjson(folder, *resources, name="all.ndjson"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("".join(json.dumps(resource) + "\n" for resource in resources))
    return folder


def read_charts(cohort):
    """Each patient's resources."""
    paths = sorted(path for path in (cohort / "fhir").iterdir() if "Information" not in path.name)
    return [[entry["resource"] for entry in json.loads(path.read_bytes())["entry"]] for path in paths]


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rows(extract, kind, *columns):
    return extract.events.filter(kind=kind).select(columns).rows()

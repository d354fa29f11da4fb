"""CPU time and peak memory of reading input just past and just under the limits, and FHIR at two sizes.

    python benchmarks/limits.py [--patients 100000] [--only NAME]...

Each extract is simulated, and read in a process of its own. Imports are not timed.
"""

import argparse
import gzip
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import polars as pl

from tokenizer.errors import InputError
from tokenizer.readers.detect import read_extract
from tokenizer.readers.files import MAX_VALUES
from tokenizer.readers.tidy import MAX_EVENTS

HEADER = b"patient_id,time,code\n"
PATIENT = b'{"resourceType":"Patient","id":"%d","gender":"female","birthDate":"1960-05-04"}\n'
RESULT = (
    b'{"resourceType":"Observation","id":"o%d","status":"final","subject":{"reference":"Patient/%d"},"code":{"coding":'
    b'[{"system":"http://loinc.org","code":"%d-0"}]},"effectiveDateTime":"2020-01-%02dT08:00:00Z","valueQuantity":'
    b'{"value":%d,"unit":"mg/dL"}}\n'
)


def export(patients: int, results: int, folder: Path) -> None:
    """Each patient's results lie scattered through the file."""
    (folder / "Patient.ndjson").write_bytes(b"".join(PATIENT % number for number in range(patients)))
    with (folder / "Observation.ndjson").open("wb") as file:
        file.writelines(RESULT % (n, n % patients, n % 499, 1 + n % 28, n) for n in range(results))


def gzip_bomb(name: str, header: bytes, line: bytes, folder: Path) -> None:
    """About 1 GB, unpacked."""
    (folder / name).write_bytes(gzip.compress(header) + gzip.compress(line * ((10 << 20) // len(line))) * 100)


def wide_row(folder: Path) -> None:
    (folder / "events.csv").write_bytes(HEADER + b"1,2020-01-01,X" + b",1" * (63 << 20) + b"\n")


def one_patient_csv(rows: int, folder: Path) -> None:
    times = pl.from_epoch(pl.int_range(rows) + 10**9)
    pl.select(patient_id=1, time=times, code=pl.lit("X"), value=pl.int_range(rows)).write_csv(folder / "events.csv")


def long_texts(folder: Path) -> None:
    """100,000 rows that share one text of 50 kB."""
    texts = pl.Series(["x" * 50_000], dtype=pl.Categorical).gather([0] * 100_000)
    pl.select(patient_id=1, time=pl.lit("2020"), code=texts).write_parquet(folder / "events.parquet")


def one_line(item: bytes, count: int, folder: Path) -> None:
    (folder / "Patient.ndjson").write_bytes(PATIENT[:-2] % 1 + b',"extension":[' + item * count + b"0]}\n")


def one_patient_meds(rows: int, folder: Path) -> None:
    times = pl.from_epoch(pl.int_range(rows) + 10**9)
    pl.select(subject_id=1, time=times, code=pl.lit("X")).write_parquet(folder / "0.parquet")


def read(folder: Path) -> str:
    began = time.process_time()
    try:
        outcome = f"{read_extract(folder).patients['events'].sum():,} events"
    except InputError as error:
        outcome = f"refused ({str(error).replace(f'{folder}/', '').partition(';')[0]})"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << 20)
    return f"{outcome}, {time.process_time() - began:.1f} s, {peak:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=100_000)
    parser.add_argument("--only", action="append")
    options = parser.parse_args()
    extracts: dict[str, Callable[[Path], None]] = {
        "fhir-gzip": partial(gzip_bomb, "Patient.ndjson.gz", b"", PATIENT % 1),
        "csv-gzip": partial(gzip_bomb, "events.csv.gz", HEADER, b"1,2020-01-01,X\n"),
        "fhir-line-past": partial(one_line, b"{},", 44_000_000),
        "csv-line-past": wide_row,
        "parquet-texts-past": long_texts,
        "meds-patient-past": partial(one_patient_meds, MAX_EVENTS + 1),
        "csv-patient-past": partial(one_patient_csv, MAX_EVENTS + 1),
        "fhir-patient-past": partial(export, 1, MAX_EVENTS + 1),
        "fhir-line-under": partial(one_line, b'{"a":"bcdefghijklmnopq"},', MAX_VALUES // 2 - 10),
        "csv-patient-under": partial(one_patient_csv, MAX_EVENTS),
        "fhir-patient-under": partial(export, 1, MAX_EVENTS - 2),
        "fhir-tenth": partial(export, options.patients // 10, 2 * options.patients),
        "fhir-whole": partial(export, options.patients, 20 * options.patients),
    }
    for name in options.only or extracts:
        with tempfile.TemporaryDirectory() as work:
            # Written in a process of its own too, since a child starts from its parent's peak.
            for step in (extracts[name], read):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    outcome = process.submit(step, Path(work)).result()
            size = sum(path.stat().st_size for path in Path(work).iterdir())
            print(f"{name}: {size / (1 << 20):,.0f} MB, {outcome}", flush=True)


if __name__ == "__main__":
    main()

"""Memory and time of `cem train` on simulated MEDS extracts of two sizes, and on one with a very long record.

    python benchmarks/size.py [--patients 1000000] [--work DIR]

Each run has a process of its own and the default settings, but takes one step. Its time runs from the start of reading
to the start of training, without the imports. Peak memory is the resident set, mapped tokens included.
"""

import argparse
import multiprocessing
import resource
import shutil
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cem.progress import Progress
from tokenizer.progress import Advance

CODES, LABS, SHARD_PATIENTS, LONG_RECORD = 2000, 400, 5000, 1_000_000
NAMES = pl.Series([f"LAB//{n}//mg/dL" if n % (CODES // LABS) == 0 else f"DIAGNOSIS//{n}" for n in range(CODES)])
ONE_STEP = {"max_events": 1.0}
MINUTE, YEAR = 60_000_000, 31_557_600_000_000


def shard(ids: np.ndarray, lengths: np.ndarray, random: np.random.Generator) -> pl.DataFrame:
    """Each patient has a sex, a birth, and one stay with `lengths` events whose codes follow Zipf's law."""
    chances = 1 / np.arange(5, CODES + 5)
    code, patient = random.choice(CODES, lengths.sum(), p=chances / chances.sum()), np.repeat(ids, lengths)
    is_lab = code % (CODES // LABS) == 0
    minutes = np.cumsum(random.integers(1, 120, len(code)) * (random.random(len(code)) < 0.5))
    minutes -= np.repeat(minutes[np.cumsum(lengths) - lengths], lengths)
    admitted = 40 * YEAR + random.integers(0, 5_000_000, len(ids)) * MINUTE
    times = np.repeat(admitted, lengths) + minutes * MINUTE
    values = np.where(is_lab, np.round((1 + code / 20) * random.lognormal(0, 0.3, len(code)), 1), np.nan)
    born = admitted - random.integers(18, 90, len(ids)) * YEAR
    tables = [
        {"subject_id": ids, "time": None, "code": random.choice(["GENDER//F", "GENDER//M"], len(ids))},
        {"subject_id": ids, "time": born, "code": "MEDS_BIRTH"},
        {"subject_id": ids, "time": admitted, "code": "HOSPITAL_ADMISSION"},
        {"subject_id": patient, "time": times, "code": NAMES[code], "numeric_value": values.astype(np.float32)},
        {"subject_id": ids, "time": times[np.cumsum(lengths) - 1], "code": "HOSPITAL_DISCHARGE"},
    ]
    rows = pl.concat([pl.DataFrame(table, nan_to_null=True) for table in tables], how="diagonal_relaxed")
    return rows.cast({"time": pl.Datetime("us")}).sort("subject_id", maintain_order=True)


def simulate(folder: Path, patients: int, long_record: int) -> int:
    """Returns the rows, which are 100 for each patient on average. Every shard has ids from the whole range."""
    random, rows = np.random.default_rng(0), 0
    (data := folder / "data" / "train").mkdir(parents=True)
    ids = 10**17 + random.choice(10**17, patients, replace=False)
    for number, subjects in enumerate(np.array_split(ids, -(-patients // SHARD_PATIENTS))):
        lengths = np.ceil(96 * random.lognormal(-0.32, 0.8, len(subjects))).astype(np.int64)
        if long_record and number == 0:
            lengths[0] = long_record
        table = shard(subjects, lengths, random)
        table.write_parquet(data / f"{number}.parquet")
        rows += table.height
    (folder / "metadata").mkdir()
    pl.DataFrame({"code": NAMES, "description": "Simulated finding " + NAMES.str.extract(r"(\d+)")}).write_parquet(
        folder / "metadata" / "codes.parquet"
    )
    return rows


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


class Meter(Progress):
    def __init__(self) -> None:
        super().__init__(shown=True)
        self._began, self.figures = (time.process_time(), time.monotonic()), dict[str, float]()

    def say(self, text: str) -> None:
        super().say(f"[{time.process_time() - self._began[0]:6.0f} CPU s, {peak_gb():.2f} GB] {text}")

    @contextmanager
    def bar(self, title: str, total: int, done: int = 0) -> Iterator[Advance]:
        if title == "Training":
            self.figures |= {"cpu": time.process_time() - self._began[0], "wall": time.monotonic() - self._began[1]}
            self.say("Training starts")
        yield lambda *_: None
        self.figures.setdefault("to training", peak_gb())


def measure(extract: Path, run: Path, settings: dict[str, Any]) -> dict[str, float]:
    import cem.pipeline.fit  # noqa: F401
    from cem.pipeline.train import train_run

    meter = Meter()
    train_run(extract, run, settings, None, mapping=None, exclude=None, start_from=None, resume=False, progress=meter)
    return meter.figures | {"in all": peak_gb()}


def in_new_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def report(work: Path, patients: int, long_record: int, settings: dict[str, Any]) -> dict[str, float]:
    rows = in_new_process(simulate, work / "extract", patients, long_record)
    found: dict[str, float] = in_new_process(measure, work / "extract", work / "run", ONE_STEP | settings)
    shutil.rmtree(work)
    print(
        f"{patients:,} patients, {rows:,} rows: training starts at {found['cpu']:.0f} CPU s ({found['wall']:.0f} s); "
        f"peak {found['to training']:.2f} GB through its first step, {found['in all']:.2f} GB through the audit",
        flush=True,
    )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--patients", type=int, default=1_000_000)
    parser.add_argument("--work", type=Path, help="a folder with 5 kB free for each patient")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.work) as work:
        own_split = {"ignore_splits": True}
        tenth, whole = (report(Path(work, str(n)), n, 0, own_split) for n in (options.patients // 10, options.patients))
        print(f"Ten times the patients: {whole['cpu'] / tenth['cpu']:.1f} times the CPU time", flush=True)
        print(f"With one record of {LONG_RECORD:,} events, which the step takes:")
        report(Path(work, "long"), 1000, LONG_RECORD, {"sample_rate": 1.0})


if __name__ == "__main__":
    main()

"""Makes the figures of docs/fidelity.md: trains on a MEDS cohort, samples, and scores against its held-out patients.

    python benchmarks/fidelity.py DATASET --out DIR [--epsilon 1 4 8 inf] [--runs 3] [--patients N] [--start-from MODEL]
    python benchmarks/fidelity.py DATASET --out DIR --run RUN...
    python benchmarks/fidelity.py DATASET --out DIR --runs 0

The measures are those of `cem evaluate`, but on all the patients. The second form scores runs or models that exist, and
the third only prints. Each run gets a folder in DIR with its log, samples and figures, and a line in DIR/results.jsonl.
The table has the median of all the lines there with the same dataset, label, split, size and epsilon,
beside real patients. Epsilon `inf` trains without privacy. `--tuning` leaves the held-out patients unread, and scores
on a quarter of the training split, which is then not trained on.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import polars as pl

from cem.evaluation.comparison import compare, measures_of
from cem.evaluation.verdict import MEASURES
from cem.pipeline.evaluate import model_to_score, sampled_events
from tokenizer.errors import CemError, RefusedError
from tokenizer.extract.events import ENCOUNTER_KINDS, of_kind
from tokenizer.readers.detect import read_extract

SETTING = ("label", "split", "training_patients", "epsilon")
REAL = "real"
FEWEST_SAMPLES, MOST_SAMPLES = 8_000, 24_000


def read_split(dataset: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The events of the training patients, and of the held-out ones."""
    extract = read_extract(dataset)
    is_training = pl.col("subject_id").is_in(list(extract.training_ids or ()))
    training, held_out = (extract.events.filter(side) for side in (is_training, ~is_training))
    if training.is_empty() or held_out.is_empty():
        raise SystemExit(f"{dataset} has no split of its own into training and held-out patients.")
    return training, held_out


def share(events: pl.DataFrame, given: str, wanted: str) -> float | None:
    """Of the patients with a code or a name that matches one pattern, those with one that matches the other."""

    def has(pattern: str) -> pl.Expr:
        return pl.any_horizontal(pl.col("code", "display").str.contains(f"(?i){pattern}")).any()

    return events.group_by("subject_id").agg(given=has(given), wanted=has(wanted)).filter("given")["wanted"].mean()


def shares(events: pl.DataFrame, pairs: list[list[str]]) -> dict[str, float | None]:
    return {f"of {given}, with {wanted}": share(events, given, wanted) for given, wanted in pairs}


def for_tuning(dataset: Path, folder: Path) -> Path:
    """A copy of the training split alone, with a quarter of it held out: the same patients every time."""
    events = pl.read_parquet(dataset / "data" / "train")
    ids = events["subject_id"].unique()
    is_held_out = pl.col("subject_id").is_in([id for id in ids if zlib.crc32(str(id).encode()) % 4 == 0])
    for split, rows in (("train", ~is_held_out), ("held_out", is_held_out)):
        events.filter(rows).write_parquet(folder / "data" / split / "0.parquet", mkdir=True)
    (folder / "metadata").mkdir()
    for file in (dataset / "metadata").iterdir():
        if not file.name.endswith("_splits.parquet"):
            shutil.copyfile(file, folder / "metadata" / file.name)
    return folder


def smaller(dataset: Path, patients: int, folder: Path) -> Path:
    """A copy with only so many training patients."""
    shutil.copytree(dataset, folder)
    shards = list((folder / "data" / "train").glob("*.parquet"))
    kept = pl.read_parquet(shards, columns=["subject_id"])["subject_id"].unique().sample(patients).implode()
    for shard in shards:
        rows = pl.read_parquet(shard, memory_map=False).filter(pl.col("subject_id").is_in(kept))
        shard.chmod(0o600)
        rows.write_parquet(shard)
    return folder


def train(options: argparse.Namespace, epsilon: float, work: Path) -> dict[str, float]:
    """Runs `cem train` into `work/run`, and returns its cost. The peak is that of its largest process."""
    extract = smaller(options.extract, options.patients, work / "extract") if options.patients else options.extract
    flags = ["--epsilon", str(epsilon)] if math.isfinite(epsilon) else ["--no-privacy"]
    for flag, value in (("--config", options.config), ("--start-from", options.start_from)):
        flags += [flag, str(Path(value).resolve()) if Path(value).exists() else value] if value else []
    command, began = [sys.executable, "-m", "cem", "train", extract.resolve(), "--run", "run", *flags], time.monotonic()
    print(f"Training; see {work / 'train.log'}", file=sys.stderr)
    with (work / "train.log").open("w") as log, subprocess.Popen(command, cwd=work, stdout=log, stderr=log) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != (0 if math.isfinite(epsilon) else RefusedError.exit_status):
        raise SystemExit(f"Training failed:\n{(work / 'train.log').read_text()[-2000:]}")
    seconds = {"train_seconds": time.monotonic() - began, "train_cpu_seconds": usage.ru_utime + usage.ru_stime}
    return seconds | {"train_peak_mb": usage.ru_maxrss / 1024}


def as_meds(events: pl.DataFrame) -> pl.DataFrame:
    """With the codes and the precision of `cem sample --format meds`. A scorer would tell 64 bits from 32."""
    spelled = pl.col("kind").cast(pl.String).str.to_uppercase() + "//" + pl.col("code")
    code = pl.when(of_kind(*ENCOUNTER_KINDS)).then(spelled).otherwise("code")
    return events.with_columns(pl.col("numeric_value").cast(pl.Float32), code=code)


def measure(
    options: argparse.Namespace, training: pl.DataFrame, held_out: pl.DataFrame, source: Path | float
) -> list[dict[str, Any]]:
    """The lines of the samples and of the real patients. `source` is a run or a model, or the epsilon to train at."""
    prefix = f"{options.dataset.name}-{time.strftime('%H%M%S')}-"
    work, random = Path(tempfile.mkdtemp(dir=options.out, prefix=prefix)), np.random.default_rng()
    run, scores = (source, {}) if isinstance(source, Path) else (work / "run", train(options, source, work))
    model, began = model_to_score(run), time.process_time()
    count = options.samples or int(np.clip(training["subject_id"].n_unique(), FEWEST_SAMPLES, MOST_SAMPLES))
    samples = sampled_events(model, count, random).with_columns(pl.col("subject_id").cast(pl.String))
    scores |= {"sample_cpu_seconds": time.process_time() - began, "samples": count}
    as_meds(samples).write_parquet(work / "samples.parquet")
    figures = compare(held_out=held_out, training=training, synthetic=samples, thorough=not options.quick)
    (work / "figures.json").write_bytes(orjson.dumps(figures, option=orjson.OPT_SERIALIZE_NUMPY))
    examples = [f"{name}: {example}" for name, found in figures["examples"].items() for example in found]
    scores |= measures_of(figures, "synthetic") | shares(samples, options.share)
    for scorer in options.scorer:
        scored = subprocess.check_output([sys.executable, scorer, work / "samples.parquet", options.extract])
        (work / f"{scorer.stem}.json").write_bytes(scored)
        scores |= {f"{scorer.stem}: {name}": figure for name, figure in json.loads(scored).items()}
    (work / "verdict.txt").write_text("\n".join([*figures["verdict"], "", *examples, ""]), encoding="utf-8")
    print(*figures["verdict"], f"More in {work}", sep="\n", file=sys.stderr)
    setting = {
        "label": options.label or options.start_from or options.config,
        "training_patients": options.patients,
        "epsilon": "inf" if model.claim.epsilon is None else f"{model.claim.budget:g}",
        "run": str(run),
        "folder": work.name,
    }
    real = {"label": REAL} | measures_of(figures, "real") | shares(training, options.share)
    return [setting | scores, real]


def medians(lines: list[dict[str, Any]]) -> pl.DataFrame:
    """A row for each setting, with the real patients' last."""
    figures = [{name: cell for name, cell in line.items() if not isinstance(cell, list)} for line in lines]
    results = pl.DataFrame([dict.fromkeys(SETTING) | line for line in figures], infer_schema_length=None)
    table = results.group_by(SETTING).agg(pl.len().alias("runs"), pl.selectors.numeric().median())
    return table.sort(pl.col("label").cast(pl.String).eq_missing(REAL), *SETTING[:-1], pl.col("epsilon").cast(float))


def show(table: pl.DataFrame) -> None:
    def written(cell: object) -> str:
        return f"{cell:.{0 if abs(cell) >= 100 else 3}f}" if isinstance(cell, float) else str(cell or "")

    measures = [name for name in MEASURES if name in table]
    table = table.select(*SETTING, "runs", *measures, pl.exclude(*SETTING, "runs", *measures))
    columns = [column for column in table if column.count()]
    width = max(len(column.name) for column in columns)
    for column in columns:
        print(f"{column.name:<{width}}", *(f"{written(cell):>11}" for cell in column))


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("dataset", type=Path)
    add("--out", type=Path, required=True, metavar="DIR")
    add("--runs", type=int, default=1, help="how often to train, or to sample each RUN")
    add("--epsilon", type=float, nargs="+", default=[4.0])
    add("--patients", type=int, help="train on only so many")
    add("--tuning", action="store_true", help="score on a quarter of the training split, and train on the rest")
    add("--config")
    add("--start-from", metavar="MODEL")
    add("--run", type=Path, nargs="+", help="score these, in place of training")
    add("--label", help="keeps these runs' medians apart from others in DIR")
    add("--samples", type=int, help=f"default: the training patients, within {FEWEST_SAMPLES} to {MOST_SAMPLES}")
    add("--quick", action="store_true", help="leave out the detection and the groups")
    add("--share", nargs=2, action="append", default=[], metavar=("A", "B"), help="of those with A, who has B: regexes")
    add("--scorer", type=Path, nargs="+", action="extend", default=[], help="gets SAMPLES.parquet DATASET; prints JSON")
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    results, split = options.out / "results.jsonl", "tuning" if options.tuning else None
    about = {"dataset": options.dataset.name, "split": split}
    results.touch()

    def stored() -> list[dict[str, Any]]:
        lines = map(json.loads, results.read_text().splitlines())
        return [line for line in lines if line["dataset"] == options.dataset.name]

    def store(line: dict[str, Any]) -> None:
        with results.open("a") as file:
            print(json.dumps(about | line), file=file)

    if options.runs:
        with tempfile.TemporaryDirectory(dir=options.out) as scratch:
            options.extract = for_tuning(options.dataset, Path(scratch)) if options.tuning else options.dataset
            training, held_out = read_split(options.extract)
            for source in (options.run or options.epsilon) * options.runs:
                for line in measure(options, training, held_out, source):
                    store(line)
    if not stored():
        raise SystemExit(f"{results} has no run on {options.dataset.name}.")
    show(medians(stored()))


if __name__ == "__main__":
    try:
        main()
    except CemError as error:
        raise SystemExit(error) from None

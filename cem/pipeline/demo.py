"""`cem demo`: a simulated extract through the real code, from training to a graded run."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from cem.api import bench, sample, tasks, train
from cem.folders.atomic import explained_disk_errors, require_new
from cem.pipeline.simulate import CONDITIONS, write_extract
from tokenizer.readers.detect import read_extract

_PATIENTS, _SAMPLES = 4000, 300


def run_demo(out: Path) -> Iterator[str]:
    """Yields the lines to print, as the work goes on."""
    require_new(out)
    yield f"The input is simulated: {_PATIENTS:,} made-up patients who follow a few plain rules. No real data is used."
    with explained_disk_errors(out, "make room and start again"):
        write_extract(out / "extract", patients=_PATIENTS, seed=0)
    run = train(out / "extract", run=out / "run", config="demo", progress=True)
    yield f"The model passed its audit at epsilon {run.epsilon:g}, delta {run.delta:g}: {run.path / 'model'}"
    cohort = sample(_SAMPLES, run=run.path, out=out / "cohort", benchmark="medagentbench", progress=True)
    yield f"Released {cohort.patients} synthetic patients: {cohort.path / 'fhir'}"
    yield "Mean results with and without each diagnosis:"
    tables = {"simulated": read_extract(out / "extract").events, "synthetic": read_extract(cohort.path / "fhir").events}
    for rule in CONDITIONS:
        means = (
            f"{name} {_means(events, f'SNOMED/{rule.code}', f'LOINC/{rule.test.code}')}"
            for name, events in tables.items()
        )
        yield f"  {rule.test.display}, {rule.display}: {'; '.join(means)}"
    written = tasks(cohort.path, benchmark="medagentbench", out=out / "tasks")
    yield f"Wrote {written.tasks} MedAgentBench tasks in {len(written.families)} categories: {written.path}"
    for agent, role in (("oracle", "follows each task's reference path"), ("idle", "does nothing")):
        scores = bench(written.path, cohort=cohort.path, agent=agent, parallel=4)
        yield f"The {agent} agent, which {role}, passes {scores['pass_rate']:.0%}."


def _means(events: pl.DataFrame, diagnosis: str, test: str) -> str:
    results = events.with_columns(ill=(pl.col("code") == diagnosis).any().over("subject_id")).filter(code=test)
    means = (results.filter(ill=ill).select(pl.col("numeric_value").mean()).item() for ill in (True, False))
    return " and ".join("none" if mean is None else f"{mean:.1f}" for mean in means)

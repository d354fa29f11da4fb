"""The public functions. Each imports its stage when called, because the stages take seconds to load."""

from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Literal

from cem.results import Audit, Cohort, Inspection, Run

Location = str | PathLike[str]
DEFAULT_RUN, DEFAULT_COHORT = "cem-run", "cem-cohort"


def inspect(extract: Location) -> Inspection:
    """Read an extract, and count what was read and what was left out."""
    from cem.pipeline.inspect import inspect_extract

    return inspect_extract(Path(extract))


def train(
    extract: Location,
    *,
    run: Location = DEFAULT_RUN,
    epsilon: float | None = None,
    delta: float | None = None,
    config: Location | None = None,
    public_codes: Location | None = None,
    resume: bool = False,
    no_privacy: bool = False,
    progress: bool = False,
) -> Run:
    """Train a model on an extract, audit it, and write it to `run/model`.

    `config` is a preset's name or a TOML file; `epsilon` and `delta` override it, and default to 4 and 1e-6. With
    `resume`, whatever is not given stays as the run began. Raises `RefusedError` if the audit fails, as it always does
    with `no_privacy`.
    """
    from cem.pipeline.train import train_run
    from cem.progress import Progress
    from cem.settings import choose_settings

    chosen = choose_settings(config, epsilon=epsilon, delta=delta, no_privacy=no_privacy)
    codes = None if public_codes is None else Path(public_codes)
    return train_run(Path(extract), Path(run), chosen, codes, resume=resume, progress=Progress(shown=progress))


def sample(
    n: int = 100,
    *,
    run: Location = DEFAULT_RUN,
    out: Location = DEFAULT_COHORT,
    seed: int | None = None,
    now: datetime | str | None = None,
    format: Literal["bundles", "ndjson", "meds"] = "bundles",
    progress: bool = False,
) -> Cohort:
    """Sample `n` patients from a run, or from its model folder alone, and release them into `out`.

    Nothing is dated after `now`, which is UTC unless it has a time zone. Raises `RefusedError` if the gate refuses.
    """
    from cem.pipeline.sample import sample_cohort
    from cem.progress import Progress

    return sample_cohort(Path(run), Path(out), n, seed=seed, now=now, format=format, progress=Progress(shown=progress))


def audit(cohort: Location | None = None, *, run: Location | None = None) -> Audit:
    """Repeat the gate's checks on a cohort, a run or both; with neither, on the default run. A failure is returned."""
    from cem.pipeline.audit import repeat_audit

    run = DEFAULT_RUN if cohort is None and run is None else run
    return repeat_audit(None if cohort is None else Path(cohort), None if run is None else Path(run))

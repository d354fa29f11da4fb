"""The commands that take an extract to a released cohort."""

import dataclasses
import gc
import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Context, Option

from cem import api
from cem.cli.console import AsJson, flags_of, on_interrupt
from cem.cli.inspection import inspection_lines
from cem.folders.default_run import marked_if_failed
from cem.pipeline.order import Format
from expand.benchmark_names import BenchmarkName
from tokenizer.errors import RefusedError, UnknownTablesError

app = typer.Typer()
Extract = Annotated[
    str, Argument(metavar="EXTRACT", help="FHIR, MEDS, OMOP or tables: a folder, file or postgresql:// address.")
]
Mapping = Annotated[str | None, Option(metavar="NAME|FILE", help="mimic-iv, omop, synthea, events or a TOML file.")]
Epsilon = Annotated[float | None, Option(help="The whole privacy budget.  [default: 4]")]
Delta = Annotated[float | None, Option(help="Well under one over the patients.  [default: 1e-6]")]
_CONDITIONS = "CODE, 'CODE>2', 'age>=65', sex=female, 'visits>=20', 'events>=1000', inpatient or died. All must hold."
_ADD = "labs or stays, joined from the models in the package. Repeat it for both."
_PUBLIC_FACTS = "Allergies, vaccines, usual doses and clinic hours, by rule.  [default: only for hospital]"
Exclude = Annotated[Path | None, Option(metavar="FILE", help="Ids of patients to leave out, one a line.")]
PublicCodes = Annotated[Path | None, Option(metavar="FILE", help="A published dictionary, as CSV.")]


@app.command()
def demo(out: Annotated[Path, Option(metavar="DIR", help="Where to put everything.")] = Path("cem-demo")) -> None:
    """Take a simulated extract through training, the audit, sampling and a graded run."""
    from cem.pipeline.demo import run_demo

    for line in run_demo(out):
        print(line, flush=True)


@app.command()
def inspect(
    context: Context,
    extract: Extract,
    mapping: Mapping = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    public_codes: PublicCodes = None,
    exclude: Exclude = None,
    as_json: AsJson = False,
) -> None:
    """Show what training would see of an extract, without spending budget. The output is private."""
    try:
        found = api.inspect(**flags_of(context), progress=True)
    except UnknownTablesError as error:
        print(json.dumps({"mapping": error.starter}) if as_json else error.starter)
        raise
    print(json.dumps(dataclasses.asdict(found)) if as_json else "\n".join(inspection_lines(found)))


@app.command()
def train(
    context: Context,
    extract: Extract,
    run: Annotated[Path, Option(metavar="DIR", help="The run's folder.")] = Path(api.DEFAULT_RUN),
    epsilon: Epsilon = None,
    delta: Delta = None,
    config: Annotated[str | None, Option(metavar="NAME|FILE", help="default, demo, large, smoke or a file.")] = None,
    mapping: Mapping = None,
    public_codes: PublicCodes = None,
    exclude: Exclude = None,
    start_from: Annotated[str | None, Option(metavar="MODEL", help="A released run or model, hospital or icu.")] = None,
    total_epsilon: Annotated[float | None, Option(help="Cap the sum over all runs on a patient, for good.")] = None,
    resume: Annotated[bool, Option("--resume", help="Finish a run that was stopped.")] = False,
    no_privacy: Annotated[bool, Option("--no-privacy", help="No noise, for baselines. Never released.")] = False,
) -> None:
    """Train a private model on an extract, and audit it."""
    with (
        marked_if_failed(Path(api.DEFAULT_RUN), run),
        on_interrupt("Stopped; run the same command with --resume to go on."),
    ):
        done = api.train(**flags_of(context), progress=True)
    print(f"The model passed its audit at epsilon {done.epsilon:g}, delta {done.delta:g}: {done.path / 'model'}")
    print(f"That folder may be shared; {done.path / 'private'} must not be.")
    print(f"The page to sign before sharing: {done.path / 'private' / 'audit.html'}", flush=True)
    from cem.pipeline.evaluate import quick_verdict

    with suppress(KeyboardInterrupt):  # the run is finished
        print("\n".join(quick_verdict(done.path)))


@app.command()
def sample(
    context: Context,
    n: Annotated[int, Option(help="How many patients.")] = 100,
    run: Annotated[
        str | None, Option(metavar="DIR|hospital|icu", help="A run or a model.  [default: cem-run, or else hospital]")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="The cohort's folder.")] = Path(api.DEFAULT_COHORT),
    seed: Annotated[int | None, Option(metavar="N", help="For the same patients again.  [default: random]")] = None,
    now: Annotated[str | None, Option(metavar="TIME", help="Nothing is dated later.  [default: the present]")] = None,
    format: Annotated[Format, Option(help="How to write them.")] = "bundles",
    benchmark: Annotated[BenchmarkName | None, Option("--for", help="Add what this benchmark's tasks need.")] = None,
    with_: Annotated[list[str] | None, Option("--with", metavar="CONDITION", help=_CONDITIONS)] = None,
    add: Annotated[list[str] | None, Option(metavar="PART", help=_ADD)] = None,
    public_facts: Annotated[bool | None, Option(help=_PUBLIC_FACTS, show_default=False)] = None,
) -> None:
    """Sample synthetic patients from a model, and release them if they pass the check."""
    gc.set_threshold(5_000_000)  # charts are many small objects without cycles, and collecting took a second
    with on_interrupt("Stopped; nothing was written."):
        cohort = api.sample(**flags_of(context), progress=True)
    budget = f"epsilon {cohort.epsilon:g}, delta {cohort.delta:g}"
    print(f"Released {cohort.patients:,} synthetic patients at {budget}: {cohort.path}")


@app.command()
def audit(
    cohort: Annotated[Path | None, Argument(metavar="[COHORT]", help="A released cohort.")] = None,
    run: Annotated[Path | None, Option(metavar="DIR", help="A run.  [default without COHORT: cem-run]")] = None,
    extract: Annotated[str | None, Option(metavar="PATH", help="Also check that the run read this rightly.")] = None,
    mapping: Mapping = None,
    exclude: Exclude = None,
    as_json: AsJson = False,
) -> None:
    """Repeat the gate's checks on a cohort or a run."""
    result = api.audit(cohort, run=run, extract=extract, mapping=mapping, exclude=exclude, progress=True)
    if as_json:
        print(json.dumps(dataclasses.asdict(result)))
    else:
        for check in result.checks:
            outcome = "FAIL" if not check.passed else "pass" if check.evidence else "note"
            print(f"{outcome}  {check.name}: {check.detail}")
        if result.epsilon_lower_bound is not None:
            print(
                f"The attacks show that epsilon is at least {result.epsilon_lower_bound:.2f}. This output is private."
            )
        print("Passed." if result.passed else "Refused.")
    if not result.passed:
        raise typer.Exit(RefusedError.exit_status)


@app.command()
def purge(run: Annotated[Path, Argument(metavar="RUN", help="The run's folder.")]) -> None:
    """Delete a run's private folder for good. The model stays usable, and the spending stays on record."""
    with on_interrupt("Stopped; run the same command again."):
        api.purge(run)
    print(f"Deleted {run / 'private'}. What the run spent stays on record.")


@app.command()
def evaluate(
    run: Annotated[Path, Option(metavar="DIR", help="The run's folder.")] = Path(api.DEFAULT_RUN),
    code: Annotated[list[str] | None, Option(metavar="CODE", help="An outcome to predict beside death.")] = None,
    as_json: AsJson = False,
) -> None:
    """Score a model and its samples on the held-out patients. The output is private."""
    done = api.evaluate(run=run, codes=code or (), progress=True)
    if as_json:
        print(json.dumps(done.figures))
        return
    from cem.reports.evaluation import evaluation_lines

    print("\n".join(evaluation_lines(done.figures)))
    print(f"These figures are private, and so is the report: {done.report}")

"""The public functions. Each imports its stage once its arguments are checked, since stages take seconds to load."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cem.folders.atomic import require_new
from cem.folders.default_run import shows_no_run
from cem.model import shipped
from cem.pipeline.order import Format, Order
from cem.progress import Progress
from cem.results import Audit, Cohort, Evaluation, Inspection, NextEvent, Run, Tasks
from expand.benchmark_names import BenchmarkName
from tokenizer.errors import InputError
from tokenizer.extract.address import locate

if TYPE_CHECKING:
    from cem.bench.environment import Environment

Location = str | PathLike[str]
DEFAULT_RUN, DEFAULT_COHORT = "cem-run", "cem-cohort"
DEFAULT_TASKS, DEFAULT_LEADERBOARD = "cem-tasks", "cem-leaderboard.html"


def inspect(
    extract: Location,
    *,
    mapping: Location | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    public_codes: Location | None = None,
    exclude: Location | None = None,
    progress: bool = False,
) -> Inspection:
    """Read an extract, count what was left out, and forecast what a vocabulary would keep. No budget is spent."""
    from cem.settings import choose_settings, default_settings

    settings = default_settings().model_copy(update=choose_settings(None, epsilon=epsilon, delta=delta))
    source = locate(extract)
    from cem.pipeline.inspect import inspect_extract

    return inspect_extract(source, mapping, _path(public_codes), settings, _path(exclude), Progress(shown=progress))


def train(
    extract: Location,
    *,
    run: Location = DEFAULT_RUN,
    epsilon: float | None = None,
    delta: float | None = None,
    config: Location | None = None,
    mapping: Location | None = None,
    public_codes: Location | None = None,
    exclude: Location | None = None,
    start_from: Location | None = None,
    total_epsilon: float | None = None,
    resume: bool = False,
    no_privacy: bool = False,
    progress: bool = False,
) -> Run:
    """Train a model on an extract, audit it, and write it to `run/model`.

    `config` is a preset's name or a TOML file; `epsilon` and `delta` override it, and default to 4 and 1e-6. With
    `resume`, whatever is not given stays as the run began. Raises `RefusedError` if the audit fails, as it always does
    with `no_privacy`. Other runs on the same patients are named in the warnings; a run that would take a patient past
    `total_epsilon`, or else past the last one that was stated for them, raises `InputError` before it spends anything.
    `exclude` is a file with the ids of patients to leave out.
    `start_from` is a released run or model folder, or "hospital" or "icu".
    """
    from cem.settings import choose_settings

    chosen = choose_settings(config, epsilon=epsilon, delta=delta, no_privacy=no_privacy, total_epsilon=total_epsilon)
    source = locate(extract)
    from cem.pipeline.train import train_run

    return train_run(
        source,
        Path(run),
        chosen,
        _path(public_codes),
        mapping=mapping,
        exclude=_path(exclude),
        start_from=None if start_from is None else shipped.locate_model(start_from),
        resume=resume,
        progress=Progress(shown=progress),
    )


def sample(
    n: int = 100,
    *,
    run: Location | None = None,
    out: Location = DEFAULT_COHORT,
    seed: int | None = None,
    now: datetime | str | None = None,
    format: Format = "bundles",
    benchmark: BenchmarkName | None = None,
    with_: str | Sequence[str] = (),
    add: str | Sequence[str] = (),
    public_facts: bool | None = None,
    progress: bool = False,
) -> Cohort:
    """Sample `n` patients from a run, or from its model folder alone, and release them into `out`.

    `run` may also be "hospital" or "icu", which come with cem. Without it, it is `cem-run` or, in a folder with no run
    at all, "hospital". No record is dated after `now`, which is UTC unless it has a time zone. Raises `RefusedError`
    if the gate refuses.

    Every patient meets all the conditions in `with_`, such as "age>=65", "sex=female", "visits>=20", "events>=1000",
    "inpatient", "died", a code or "2160-0>1.5".

    `add` joins "labs" or "stays" from the models in the package. `public_facts` adds allergies, vaccines, usual doses
    and clinic hours by rule. Only "hospital" gets either without asking.
    """
    order = Order(
        n, seed=seed, now=now, format=format, benchmark=benchmark, with_=with_, add=add, public_facts=public_facts
    )
    require_new(Path(out))
    if run is None and shows_no_run(Path(DEFAULT_RUN)):
        run = shipped.FOLDER / shipped.DEFAULT
        Progress(shown=True).say(shipped.NOTICE)
    from cem.model.location import find_model

    source = shipped.locate_model(DEFAULT_RUN if run is None else run)
    find_model(source)  # refuses a missing run before torch loads
    from cem.pipeline.sample import sample_cohort

    return sample_cohort(source, Path(out), order, Progress(shown=progress))


def audit(
    cohort: Location | None = None,
    *,
    run: Location | None = None,
    extract: Location | None = None,
    mapping: Location | None = None,
    exclude: Location | None = None,
    progress: bool = False,
) -> Audit:
    """Repeat the gate's checks on a cohort, a run or both; with neither, on the default run. A failure is returned.

    With the run's `extract`, and its `mapping` and `exclude` if it had any, also check that the run read it rightly.
    """
    from privacy_audit.cohort_check import check_cohort

    if extract is None and (mapping or exclude):
        raise InputError("--mapping and --exclude say how to read the run's extract; name that with --extract.")
    checks, bound = () if cohort is None else tuple(check_cohort(Path(cohort))), None
    if run is not None or cohort is None or extract is not None:
        from cem.pipeline.audit import repeat_audit
        from cem.pipeline.rereading import reread

        path, bar = Path(DEFAULT_RUN if run is None else run), Progress(shown=progress).bar
        reading = [] if extract is None else reread(path, locate(extract), mapping, _path(exclude), bar)
        of_run = repeat_audit(path, bar)
        checks, bound = (*checks, *of_run.checks, *reading), of_run.epsilon_lower_bound
    return Audit(passed=all(check.passed for check in checks), checks=checks, epsilon_lower_bound=bound)


def purge(run: Location) -> None:
    """Delete the run's private folder for good. Its model stays usable, and what it spent stays on record."""
    from cem.pipeline.purge import purge_run

    purge_run(Path(run))


def evaluate(*, run: Location = DEFAULT_RUN, codes: Sequence[str] = (), progress: bool = False) -> Evaluation:
    """Score a run on its held-out patients, into `run/private`. `codes` are outcomes to predict beside death."""
    from cem.pipeline.evaluate import evaluate_run

    return evaluate_run(Path(run), [codes] if isinstance(codes, str) else codes, Progress(shown=progress))


def predict_next(history: Location, *, run: Location = DEFAULT_RUN) -> list[NextEvent]:
    """Each code's chance of coming next, likeliest first. `history` is an extract that holds one living patient."""
    from cem.pipeline.predict import next_events

    return sorted(next_events(Path(history), shipped.locate_model(run)), key=lambda event: -event.chance)


def predict_risk(
    history: Location,
    outcome: str = "death",
    *,
    run: Location = DEFAULT_RUN,
    within: timedelta | None = None,
    futures: int = 200,
    seed: int | None = None,
) -> float:
    """The share of simulated futures with the outcome, "death" or a code, by the record's end or `within` some time."""
    from cem.pipeline.predict import risk_of

    return risk_of(Path(history), outcome, shipped.locate_model(run), within=within, futures=futures, seed=seed)


def tasks(
    cohort: Location,
    *,
    benchmark: BenchmarkName,
    out: Location = DEFAULT_TASKS,
    seed: int = 0,
    n: int | None = None,
    split: Literal["train", "test"] | None = None,
    families: Sequence[str] = (),
) -> Tasks:
    """Write a benchmark's tasks about a cohort, with their answers.

    `n` is their number in all; without it each family gets a few. The two splits share no patient, and "test" also
    has compositions of steps that "train" never shows. With `families`, only those are written.
    """
    from cem.bench.suite import write_suite

    about = write_suite(Path(cohort), benchmark, Path(out), seed, n=n, split=split, families=families)
    count = sum(about.families.values())
    too_few = f"The cohort gave only {count:,} distinct tasks, not {n or 0:,}; sample more patients for more."
    warnings = (too_few,) if n and count < n else ()
    return Tasks(path=Path(out), tasks=count, families=about.families, skipped=about.skipped, warnings=warnings)


def environment(
    tasks: Location,
    *,
    cohort: Location,
    terminal: bool = False,
    judge: str | None = None,
    judge_model: str | None = None,
) -> "Environment":
    """Serve a cohort on loopback, for episodes of the tasks that `cem tasks` wrote about it.

    `judge` is the address of an OpenAI-compatible API, whose model `judge_model` then reads the episodes' free text.
    """
    from cem.bench.environment import Environment

    return Environment(Path(tasks), Path(cohort), terminal=terminal, judge=judge, judge_model=judge_model)


def bench(
    tasks: Location,
    *,
    cohort: Location,
    agent: str,
    model: str | None = None,
    out: Location | None = None,
    parallel: int = 8,
    attempts: int = 1,
    temperature: float | None = None,
    max_tokens: int | None = None,
    reasoning_effort: str | None = None,
    terminal: bool = False,
    judge: str | None = None,
    judge_model: str | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Run a scripted agent, or a model at the address of an OpenAI-compatible API. Returns what `--json` prints."""
    from cem.bench.runner import run_bench

    return run_bench(
        Path(tasks),
        Path(cohort),
        agent,
        model=model,
        out=_path(out),
        parallel=parallel,
        attempts=attempts,
        temperature=temperature,
        max_tokens=max_tokens,
        reasoning_effort=reasoning_effort,
        terminal=terminal,
        judge=judge,
        judge_model=judge_model,
        progress=Progress(shown=progress),
    )


def mcp(
    cohort: Location,
    *,
    tasks: Location | None = None,
    task: str | None = None,
    port: int | None = None,
    terminal: bool = False,
    judge: str | None = None,
    judge_model: str | None = None,
) -> None:
    """Serve MCP on standard input and output until the client leaves or, with `port`, on loopback until Ctrl-C."""
    from cem.bench.mcp_transports import serve_mcp

    serve_mcp(Path(cohort), _path(tasks), task, port=port, terminal=terminal, judge=judge, judge_model=judge_model)


def leaderboard(results: Location | Sequence[Location], *, out: Location = DEFAULT_LEADERBOARD) -> dict[str, Any]:
    """Rank runs of `bench` on one task set, as a page at `out`. Returns the JSON that is written beside it."""
    from cem.bench.leaderboard import write_leaderboard

    return write_leaderboard(_paths(results), Path(out))


def export(results: Location | Sequence[Location], *, out: Location) -> dict[str, Any]:
    """Write the episodes that passed in runs of `bench`, as JSON lines with `messages` and `tools` in OpenAI's form.

    Returns the `path`, and the numbers of `episodes` written and of `attempts` read.
    """
    from cem.bench.export import write_export

    return write_export(_paths(results), Path(out))


def _path(file: Location | None) -> Path | None:
    return None if file is None else Path(file)


def _paths(results: Location | Sequence[Location]) -> list[Path]:
    return list(map(Path, [results] if isinstance(results, str | PathLike) else results))

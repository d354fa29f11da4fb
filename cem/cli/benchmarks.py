"""The commands that take a released cohort into a benchmark, and grade agents on it."""

import json
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option, Typer

from cem import api
from cem.cli.console import AsJson, flags_of, on_interrupt
from cem.progress import Progress
from expand.benchmark_names import BenchmarkName

app = Typer()
Cohort = Annotated[Path, Argument(metavar="COHORT", help="A folder that cem sample wrote.")]
Results = Annotated[list[Path], Argument(metavar="RESULTS...", help="Folders of transcripts from cem bench.")]
Terminal = Annotated[bool, Option("--terminal", help="Add a terminal with Python, inside bubblewrap.")]
Judge = Annotated[
    str | None, Option(metavar="URL", help="An OpenAI-compatible API that reads free text. Key: CEM_JUDGE_KEY.")
]
JudgeModel = Annotated[str | None, Option(metavar="NAME", help="The model to ask for at --judge.")]


@app.command()
def load(cohort: Cohort, server: Annotated[str, Option(metavar="URL", help="Its FHIR base.")]) -> None:
    """Put a cohort on a FHIR R4 server. A bearer token comes from CEM_FHIR_TOKEN."""
    from cem.folders.cohort import open_cohort
    from cem.server.load import load_cohort, open_server

    with on_interrupt("Stopped; run the same command again to finish."), closing(open_server(server)) as remote:
        counts = load_cohort(open_cohort(cohort), remote, Progress(shown=True))
    print(f"{remote.base} has all {counts['Patient']:,} patients, in {counts.total():,} resources.")


@app.command()
def serve(
    cohort: Cohort,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any that is free.")] = 8080,
    host: Annotated[str, Option(metavar="ADDRESS", help="Anyone who reaches it can read and write.")] = "127.0.0.1",
    allow_host: Annotated[list[str] | None, Option(metavar="NAME", help="A DNS name that clients use for it.")] = None,
) -> None:
    """Serve a cohort over FHIR and as web pages, until Ctrl-C. Writes are lost then; its files never change."""
    from cem.client.parallel import WAKE_SECONDS
    from cem.folders.cohort import open_cohort

    opened = open_cohort(cohort)  # first, so that a wrong folder is told at once
    from cem.server.hosting import serving

    with suppress(KeyboardInterrupt), serving(opened, host, port, allow_host or ()) as address:
        print(f"{address}/fhir", flush=True)
        print(f"Look at the patients in a browser: {address}/", file=sys.stderr)
        while True:
            time.sleep(WAKE_SECONDS)


@app.command()
def tasks(
    cohort: Cohort,
    benchmark: Annotated[BenchmarkName, Option("--for", help="Whose format to write.")],
    out: Annotated[Path, Option(metavar="DIR", help="The tasks' folder.")] = Path(api.DEFAULT_TASKS),
    seed: Annotated[int, Option(metavar="N", min=0, max=2**63 - 1, help="For other tasks on the same cohort.")] = 0,
    n: Annotated[int | None, Option("--n", metavar="N", help="How many.  [default: a few of each family]")] = None,
    split: Annotated[Literal["train", "test"] | None, Option(help="The two share no patient.")] = None,
    family: Annotated[list[str] | None, Option(metavar="NAME", help="Only this family; repeat it for more.")] = None,
) -> None:
    """Write a benchmark's tasks about a cohort, with their answers."""

    with on_interrupt("Stopped; nothing was written."):
        written = api.tasks(cohort, benchmark=benchmark, out=out, seed=seed, n=n, split=split, families=family or ())
    for name, count in written.families.items():
        print(f"{count:>6}  {name}")
    for name, reason in written.skipped.items():
        print(f"Skipped {name}: {reason}.")
    Progress(shown=True).warn(*written.warnings)
    print(f"Wrote {written.tasks:,} tasks for {benchmark}: {out}")


@app.command()
def bench(
    context: Context,
    tasks: Annotated[Path, Argument(metavar="DIR", help="A folder that cem tasks wrote.")],
    cohort: Annotated[Path, Option("--cohort", metavar="COHORT", help="The cohort that the tasks are about.")],
    agent: Annotated[
        str, Option(metavar="oracle|idle|blind|URL", help="URL is an OpenAI-compatible API, such as .../v1.")
    ],
    model: Annotated[str | None, Option(metavar="NAME", help="The model to ask for there.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="For transcripts.  [default: under DIR/runs]")] = None,
    parallel: Annotated[int, Option(metavar="N", min=1, max=64, help="Episodes at once.")] = 8,
    attempts: Annotated[int, Option(metavar="K", min=1, max=1000, help="At each task, for pass@k and pass^k.")] = 1,
    temperature: Annotated[float | None, Option(metavar="T", min=0, help="[default: the API's]")] = None,
    max_tokens: Annotated[int | None, Option(metavar="N", min=1, help="In a reply.  [default: the API's]")] = None,
    reasoning_effort: Annotated[
        str | None, Option(metavar="LEVEL", help="Such as low, medium or high.  [default: the API's]")
    ] = None,
    terminal: Terminal = False,
    judge: Judge = None,
    judge_model: JudgeModel = None,
    as_json: AsJson = False,
) -> None:
    """Run an agent on tasks, and grade it. Its key comes from CEM_AGENT_KEY."""
    with on_interrupt("Stopped; run the same command again to go on."):
        scores = api.bench(**flags_of(context), progress=True)
    if as_json:
        print(json.dumps(scores))
        return
    columns = {"pass_rate": "pass@1"}
    columns |= {"pass_at_k": f"pass@{attempts}", "pass_hat_k": f"pass^{attempts}"} if attempts > 1 else {}
    _print_table("Family", scores["families"] | {"all": scores | {"tasks": scores["solvable"]}}, columns)
    if scores["predictions"]:
        _print_table("Predictions", scores["predictions"], columns | {"chance": "chance"})
    print(f"Transcripts: {scores['transcripts']}")


def _print_table(title: str, rows: dict[str, Any], columns: dict[str, str]) -> None:
    print(f"{title:<30}", *map(_cell, ("tasks", *columns.values())))
    for name, score in rows.items():
        print(f"  {name:<28}", _cell(str(score["tasks"])), *(_cell(score[column]) for column in columns))


def _cell(value: str | float | None) -> str:
    return f"{value:>10.3f}" if isinstance(value, float) else f"{value or 'none':>10}"


@app.command()
def mcp(
    cohort: Cohort,
    tasks: Annotated[Path | None, Option(metavar="DIR", help="A folder that cem tasks wrote.")] = None,
    task: Annotated[str | None, Option(metavar="ID", help="The one of them to offer, and grade.")] = None,
    port: Annotated[
        int | None, Option(metavar="N", min=0, max=65535, help="Serve HTTP on loopback; 0 takes any that is free.")
    ] = None,
    terminal: Terminal = False,
    judge: Judge = None,
    judge_model: JudgeModel = None,
) -> None:
    """Offer a cohort to MCP clients, on standard input and output. Each connection has its own copy."""
    with suppress(KeyboardInterrupt):
        api.mcp(cohort, tasks=tasks, task=task, port=port, terminal=terminal, judge=judge, judge_model=judge_model)


@app.command()
def leaderboard(
    results: Results,
    out: Annotated[Path, Option(metavar="FILE", help="The page.")] = Path(api.DEFAULT_LEADERBOARD),
) -> None:
    """Rank runs on one set of tasks, as a static page with its JSON and each episode's page beside it."""
    board = api.leaderboard(results, out=out)
    _print_table(
        "Agent", {f"{at}. {run['name']}": run for at, run in enumerate(board["runs"], 1)}, {"pass_rate": "pass@1"}
    )
    print(f"Wrote {out}, {out.with_suffix('.json')} and {out.with_name(f'{out.stem}-episodes')}")


@app.command()
def export(results: Results, out: Annotated[Path, Option(metavar="FILE", help="Such as episodes.jsonl.")]) -> None:
    """Write the episodes that passed as JSON lines with messages and tools, for fine-tuning."""
    written = api.export(results, out=out)
    print(f"Wrote {written['episodes']:,} passed episodes of {written['attempts']:,}: {out}")

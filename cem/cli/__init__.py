"""The command line. Results go to standard output, progress and errors to standard error."""

import atexit
import gc
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from cem.cli import benchmarks, patients
from tokenizer.errors import CemError

_OBJECTS_BETWEEN_COLLECTIONS = 200_000

app = typer.Typer(
    help="Synthetic FHIR patients from a private EHR extract, with patient-level differential privacy.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which hold patients
    rich_markup_mode=None,
)
app.add_typer(patients.app)
app.add_typer(benchmarks.app)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"cem {version('cem-ehr')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _hang_up(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_IGN)  # a closing terminal sends two, and the second would stop the cleaning up
    raise KeyboardInterrupt


def main() -> None:
    """Runs a command. An expected error is one line on standard error, and an exit status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a polite kill cleans up as Ctrl-C does
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as nohup sets it
        signal.signal(signal.SIGHUP, _hang_up)
    # Each full collection walks all the objects of torch and transformers, and leaving walks them again.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        app(prog_name="cem")
    except CemError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)

"""What the commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from typer import Context, Option

from tokenizer.errors import CemError

AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]


def flags_of(context: Context) -> dict[str, Any]:
    """A command's flags are the keyword arguments of its public function. One that is not given is left to that."""
    return {name: value for name, value in context.params.items() if value not in (None, ()) and name != "as_json"}


@contextmanager
def on_interrupt(message: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise CemError(message) from None

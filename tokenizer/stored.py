"""Versioned JSON files, read into pydantic models and written from them.

A class opens the versions that its `format_version` lists, and writes the default: `Literal[1, 2] = 2`. A record keeps
the version that it was read with. Where an old version needs more than defaults for new fields, a pydantic validator
with `mode="before"` migrates it.
"""

from pathlib import Path
from typing import TypeVar, get_args

import orjson
from pydantic import BaseModel, ConfigDict, ValidationError

from tokenizer.errors import InputError

Stored = TypeVar("Stored", bound=BaseModel)


class Frozen(BaseModel):
    """It cannot be changed, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid")


def read_bytes(path: Path, remedy: str) -> bytes:
    """A stored file, or `InputError` with the remedy."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); {remedy}.") from None


def read_stored(path: Path, stored_as: type[Stored], remedy: str) -> Stored:
    """`remedy` ends the message if it cannot be read."""
    try:
        document = orjson.loads(read_bytes(path, remedy))
        if document["format_version"] > max(get_args(stored_as.model_fields["format_version"].annotation)):
            raise InputError(f"{path} was written by a newer cem; upgrade to open it.")
        return stored_as.model_validate(document)
    except (orjson.JSONDecodeError, ValidationError, KeyError, TypeError):
        raise InputError(f"{path} is damaged; {remedy}.") from None


def to_bytes(stored: BaseModel) -> bytes:
    """As JSON that `read_stored` reads."""
    return stored.model_dump_json(indent=1).encode() + b"\n"

"""The outcome of one check, and the rule that a single failure refuses everything."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenizer.errors import RefusedError


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


def insist(checks: Sequence[Check], *, subject: str, remedy: str) -> None:
    if failed := [check for check in checks if not check.passed]:
        raise RefusedError(f"The gate refused {subject}: {failed[0].detail}; {remedy}.")

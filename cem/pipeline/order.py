"""What `cem sample` is asked for. It imports little, so that a usage error need not wait for torch."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, get_args

from cem.model.shipped import PARTS
from expand.benchmark_names import BenchmarkName
from tokenizer.errors import InputError

Format = Literal["bundles", "ndjson", "meds", "omop", "csv"]
MAX_PATIENTS = 1_000_000  # a record number has six digits for the patient


class Order:
    """The arguments, checked, with a random seed and the present time where none is given."""

    def __init__(
        self,
        patients: int,
        *,
        seed: int | None = None,
        now: datetime | str | None = None,
        format: Format = "bundles",
        benchmark: BenchmarkName | None = None,
        with_: str | Sequence[str] = (),
        add: str | Sequence[str] = (),
        public_facts: bool | None = None,  # None leaves it to the model
    ) -> None:
        self.patients, self.format, self.benchmark, self.public_facts = patients, format, benchmark, public_facts
        self.conditions, self.parts = ([given] if isinstance(given, str) else list(given) for given in (with_, add))
        if not 1 <= patients <= MAX_PATIENTS:
            raise InputError(f"--n is out of range; give a number from 1 to {MAX_PATIENTS:,}.")
        if seed is not None and not 0 <= seed < 2**63:
            raise InputError("--seed is out of range; give a whole number from 0 to 2^63 - 1.")
        if format not in get_args(Format):
            raise InputError(f"--format is unknown; give one of {', '.join(get_args(Format))}.")
        if not set(self.parts) <= set(PARTS):
            raise InputError(f"--add is unknown; give one of {', '.join(PARTS)}.")
        self.now, self.scenario = _in_utc(now), None
        if benchmark is not None:
            if benchmark not in get_args(BenchmarkName):
                raise InputError(f"--for is unknown; give one of {', '.join(get_args(BenchmarkName))}.")
            if format not in ("bundles", "ndjson"):
                raise InputError("The benchmarks read FHIR; with --for, give --format bundles or ndjson.")
            from cem.bench.benchmark import load_benchmark

            self.scenario = load_benchmark(benchmark).scenario
            if (fixed := self.scenario.now) and now and self.now != fixed:
                raise InputError(f"The graders of {benchmark} take now to be {fixed.isoformat()}; leave out --now.")
            self.now = _in_utc(fixed or self.now)
        self.seed = secrets.randbits(31) if seed is None else seed


def _in_utc(now: datetime | str | None) -> datetime:
    try:
        time = datetime.fromisoformat(now) if isinstance(now, str) else now or datetime.now(UTC)
    except ValueError:
        raise InputError("--now is not a time; write it like 2026-01-31T12:00:00+00:00.") from None
    if not 1900 <= time.year <= 2300:
        raise InputError("--now is out of range; give a time between the years 1900 and 2300.")
    return (time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)).replace(microsecond=0)

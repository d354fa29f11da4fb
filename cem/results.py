"""What the public functions return."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from privacy_audit.check import Check

OutlookVerdict = Literal["go", "marginal", "no-go"]


@dataclass(frozen=True, kw_only=True)
class Outlook:
    """Whether training is worth its budget, what to `expect` of the samples, and what `would_help`, in plain words."""

    verdict: OutlookVerdict
    expect: str
    would_help: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class StaySummary:
    """The encounters of one class."""

    encounter_class: str
    count: int
    median_days: float
    longest_days: float


@dataclass(frozen=True, kw_only=True)
class CodeSummary:
    """The events of one code in one unit, and their values to four digits."""

    kind: str
    code: str
    display: str | None
    unit: str | None
    count: int
    low: float | None
    median: float | None
    high: float | None


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """Exact figures about an extract. They are private.

    `first_skipped` has the file and line at which each reason first came up. `kept_share` forecasts how many of the
    clinical events have a code that survives at `epsilon`. `timeline` is one patient's, as lines to read.
    `dates` are the first and the last day of anything but a birth. `linked` tells, for each size, how many groups of
    that many patients were joined into one person. `withheld` counts the events of each string that the lexicon does
    not pass. `estimated_seconds` is the rough processor time of a run with the default preset.
    `warnings` are of what may have been misread, and of what would harm or stop training.
    """

    format: str
    patients: int
    events: int
    kinds: dict[str, int]
    skipped: dict[str, int]
    first_skipped: dict[str, str]
    unreadable_share: float
    epsilon: float
    kept_share: float | None
    outlook: Outlook
    timeline: tuple[str, ...]
    fingerprint: str
    dates: tuple[str, str] | None
    stays: tuple[StaySummary, ...]
    commonest_codes: tuple[CodeSummary, ...]
    linked: dict[int, int]
    withheld: dict[str, int]
    estimated_seconds: float
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Run:
    """A finished run whose model passed the audit. The warnings are private."""

    path: Path
    epsilon: float
    delta: float
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Cohort:
    """A released cohort. The same model, size, `seed` and `now` give it again."""

    path: Path
    patients: int
    epsilon: float
    delta: float
    seed: int
    now: datetime
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Tasks:
    """A folder of tasks: how many each family has, and why the `skipped` ones have none."""

    path: Path
    tasks: int
    families: dict[str, int]
    skipped: dict[str, str]
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Audit:
    """`epsilon_lower_bound` is None where no attack was run."""

    passed: bool
    checks: tuple[Check, ...]
    epsilon_lower_bound: float | None = None


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """`figures` is what `cem evaluate --json` prints, and `report` the page that explains it. Both are private."""

    figures: dict[str, Any]
    report: Path


@dataclass(frozen=True, kw_only=True)
class NextEvent:
    kind: str
    code: str
    display: str | None
    chance: float

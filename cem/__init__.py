"""Synthetic FHIR patients from a private EHR extract, with patient-level differential privacy.

What this module exports is public. Everything below it may change.
"""

import cem.bench as _  # noqa: F401 (loaded any later, the package would take the place of the function `bench`)
from cem.api import (
    audit,
    bench,
    environment,
    evaluate,
    export,
    inspect,
    leaderboard,
    mcp,
    predict_next,
    predict_risk,
    purge,
    sample,
    tasks,
    train,
)
from cem.results import Audit, Cohort, Evaluation, Inspection, NextEvent, Outlook, Run, Tasks
from privacy_audit.check import Check
from tokenizer.errors import CemError, InputError, RefusedError

__all__ = [
    "Audit",
    "CemError",
    "Check",
    "Cohort",
    "Evaluation",
    "InputError",
    "Inspection",
    "NextEvent",
    "Outlook",
    "RefusedError",
    "Run",
    "Tasks",
    "audit",
    "bench",
    "environment",
    "evaluate",
    "export",
    "inspect",
    "leaderboard",
    "mcp",
    "predict_next",
    "predict_risk",
    "purge",
    "sample",
    "tasks",
    "train",
]

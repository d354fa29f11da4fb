"""Synthetic FHIR patients from a private EHR extract, with patient-level differential privacy.

What this module exports is public. Everything below it may change.
"""

from cem.api import audit, inspect, sample, train
from cem.results import Audit, Check, Cohort, Inspection, Run
from tokenizer.errors import CemError, InputError, RefusedError

__all__ = [
    "Audit",
    "CemError",
    "Check",
    "Cohort",
    "InputError",
    "Inspection",
    "RefusedError",
    "Run",
    "audit",
    "inspect",
    "sample",
    "train",
]

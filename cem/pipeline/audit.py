"""`cem audit`: repeats the gate's checks."""

from pathlib import Path

from cem.model.folder import REFUSAL_FILE, find_model, read_model
from cem.private_folder import PrivateFolder
from cem.results import Audit
from privacy_audit.check import Check
from privacy_audit.cohort_check import check_cohort
from privacy_audit.model_audit import audit_model
from privacy_audit.release import VERDICT_FILE, check_seal


def repeat_audit(cohort: Path | None, run: Path | None) -> Audit:
    checks = (*(check_cohort(cohort) if cohort else ()), *(_check_run(run) if run else ()))
    return Audit(passed=all(check.passed for check in checks), checks=checks)


def _check_run(run: Path) -> list[Check]:
    folder = PrivateFolder(run).refused_model if (run / REFUSAL_FILE).exists() else find_model(run)
    model, verdict = read_model(folder)
    return [*check_seal(folder, verdict, seal=VERDICT_FILE), *audit_model(model.vocabulary, model.claim)]

"""The second part of the gate, at the end of sampling. It reads no private data, and is all or nothing."""

from pathlib import Path

from privacy_audit.check import Check
from privacy_audit.claim import Claim, check_claim
from privacy_audit.release import CLAIM_FILE, RELEASE_FILE, Release, check_seal, read_stored


def check_cohort(cohort: Path) -> list[Check]:
    remedy = "give a folder that cem sample wrote, or sample it again"
    release = read_stored(cohort / RELEASE_FILE, Release, remedy)
    claim = read_stored(cohort / CLAIM_FILE, Claim, remedy)
    agrees = (release.epsilon, release.delta) == (claim.epsilon, claim.delta)
    stated = Check(
        "claim", agrees, f"{RELEASE_FILE} {'states' if agrees else 'differs from'} the budget of {CLAIM_FILE}"
    )
    return [*check_seal(cohort, release, seal=RELEASE_FILE), *check_claim(claim), stated]

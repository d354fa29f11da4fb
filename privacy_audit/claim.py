"""The privacy claim that travels with a model and its cohorts as `privacy.json`, and the checks that it is true."""

import math
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from privacy_audit.check import Check
from tokenizer.errors import InputError
from tokenizer.privacy.ledger import Ledger, Mechanism, total_epsilon

TRAINING = "training"


class Claim(BaseModel):
    """`epsilon` is the ledger's total, and null for a run without privacy.

    The guarantee is `budget`, which also covers the margin for choosing the ledger's entries from the noisy census.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format_version: Literal[1] = 1
    epsilon: Annotated[float, Field(gt=0)] | None
    budget: Annotated[float, Field(gt=0)]
    delta: Annotated[float, Field(gt=0, lt=1)]
    accountant: Literal["prv"] = "prv"
    mechanisms: tuple[Mechanism, ...]

    @property
    def training(self) -> Mechanism:
        [mechanism] = (mechanism for mechanism in self.mechanisms if mechanism.name == TRAINING)
        return mechanism

    @staticmethod
    def of(ledger: Ledger, *, budget: float, delta: float) -> "Claim":
        epsilon = total_epsilon(ledger, delta=delta)
        total = epsilon if math.isfinite(epsilon) else None
        return Claim(epsilon=total, budget=budget, delta=delta, mechanisms=tuple(ledger))


def check_claim(claim: Claim) -> list[Check]:
    noisy = all(mechanism.noise_multiplier > 0 for mechanism in claim.mechanisms)
    private = claim.epsilon is not None and noisy and any(mechanism.name == TRAINING for mechanism in claim.mechanisms)
    try:
        epsilon = total_epsilon(claim.mechanisms, delta=claim.delta) if private else math.inf
    except InputError:
        epsilon = math.inf
    # The slack is for another machine's floating point, and far below the accountant's own margin.
    recomputes = claim.epsilon is not None and epsilon - 1e-4 <= claim.epsilon <= claim.budget
    return [
        Check("private", private, "every mechanism added noise" if private else "the run was made without privacy"),
        Check("ledger", recomputes, f"the mechanisms add up to epsilon {epsilon:.3f} at delta {claim.delta:g}"),
    ]

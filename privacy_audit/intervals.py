"""Figures with 95% intervals, from resampling patients."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_RESAMPLES = 200


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def by_patient(measure: Callable[..., float], *columns: np.ndarray, random: np.random.Generator) -> Estimate:
    """Each of the columns has one entry for each patient."""
    draws = (random.integers(len(columns[0]), size=len(columns[0])) for _ in range(_RESAMPLES))
    low, high = np.nanquantile([measure(*(column[drawn] for column in columns)) for drawn in draws], [0.025, 0.975])
    return Estimate(float(measure(*columns)), float(low), float(high))

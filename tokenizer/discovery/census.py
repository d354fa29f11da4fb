"""The noisy size of the cohort, from which the other releases' noise and the plan of training follow.

Its three releases are whole numbers with discrete Laplace noise. They are paid for by adding their epsilons to the
total, so anything may be chosen from them.
"""

from decimal import ROUND_FLOOR

import numpy as np
import polars as pl

from tokenizer.discovery.budget import Budget
from tokenizer.extract.events import ENCOUNTER_KINDS, Kind, of_kind
from tokenizer.extract.parts import Tables, spooled
from tokenizer.privacy.noise import significant
from tokenizer.stored import Frozen
from tokenizer.timelines.vocabulary import Floats

_LENGTH_EDGES = 4 ** np.arange(1, 9, dtype=np.float64)  # the last bucket holds all records of over 65,536 events
_VISIT_EDGES = 2 ** np.arange(10, dtype=np.float64)
_ENDINGS = ("end_time", "supply_days", "refills", "doses_per_day")
_FEWEST_PATIENTS = 20
_SHARE, _VISIT_SHARE = 0.015, 0.005  # of epsilon, at most: for each of the first two releases, and for the third
_ENOUGH_PRECISION = 300  # the noise on the lengths need not be smaller than one in so many of the patients
# In scales of the noise. An empty cell passes the first once in 3,600 times, and the second once in 40.
_CLEAR, _LIKELY = 7.5, 3
_TYPICAL_LENGTHS = np.append(_LENGTH_EDGES, 4 * _LENGTH_EDGES[-1]) / 2
_TYPICAL_VISITS = np.append(1, 1.5 * _VISIT_EDGES + 0.5)


class Census(Frozen):
    """`lengths` are typical numbers of events in a record, and `shares` say how common each is. `visits` is a mean.

    `has_values` is false if the patients with a numeric result are too few to tell from none, and `has_endings` if
    those with a condition or an order that ends or has a dose are.
    """

    patients: float
    lengths: tuple[float, ...]
    shares: tuple[float, ...]
    visits: float
    has_values: bool = True
    has_endings: bool = False

    def mean_length(self, at_most: float) -> float:
        return float(np.dot(np.minimum(self.lengths, at_most), self.shares))


def take_census(events: Tables, budget: Budget) -> Census:
    def scale(epsilon: float) -> float:
        return 1 / epsilon if budget.private else 0

    def common_sizes(
        name: str, column: str, edges: Floats, typical: Floats, epsilon: float, usual: float
    ) -> tuple[Floats, Floats]:
        """The typical sizes of the buckets that stand clear of the noise, or else the `usual` one, and their shares."""
        entries = records.map(lambda part: part.with_columns(cell=np.searchsorted(edges, part[column].to_numpy())))
        counts = budget.head_count(name, entries, len(typical), epsilon)
        likely, clear = counts > _LIKELY * scale(epsilon), counts > _CLEAR * scale(epsilon)
        clear |= likely & (counts == counts.max())
        clear |= likely & (np.convolve(clear, [1, 0, 1], "same") > 0)
        return (typical[clear], counts[clear] / counts[clear].sum()) if clear.any() else (np.full(1, usual), np.ones(1))

    records, epsilon = spooled(events.map(record_sizes)), _SHARE * budget.epsilon
    by_values = records.map(lambda part: part.with_columns(cell=pl.col("valued").cast(pl.Int64) + 2 * pl.col("ending")))
    groups = budget.head_count("patients", by_values, 4, epsilon)
    # Most groups are empty, and would add nothing but their noise.
    found = (groups > _LIKELY * scale(epsilon)) | (groups == groups.max())
    patients = max(groups[found].sum(), _FEWEST_PATIENTS)

    epsilon = min(epsilon, significant(_ENOUGH_PRECISION / patients, 2, ROUND_FLOOR))
    lengths, shares = common_sizes("history lengths", "length", _LENGTH_EDGES, _TYPICAL_LENGTHS, epsilon, 256)
    epsilon = min(epsilon, _VISIT_SHARE * budget.epsilon)
    visits = common_sizes("visit counts", "visits", _VISIT_EDGES, _TYPICAL_VISITS, epsilon, 1)
    return Census(
        patients=patients,
        lengths=tuple(lengths),
        shares=tuple(shares),
        visits=min(float(np.dot(*visits)), float(lengths @ shares)),
        has_values=bool(found[1::2].any()),
        has_endings=bool(found[2:].any()),
    )


def record_sizes(events: pl.DataFrame) -> pl.DataFrame:
    """A row for each patient. A visit begins with each instant at which no encounter is open yet."""
    is_event, step = ~of_kind(Kind.SEX, Kind.BIRTH), pl.col("step")
    starts, ends = (of_kind(kind).cast(pl.Int64) for kind in ENCOUNTER_KINDS)
    has_number, is_order = pl.col("numeric_value").is_not_null(), of_kind(Kind.MEDICATION_ORDER)
    instants = events.group_by("subject_id", "time").agg(
        length=is_event.sum(),
        step=(starts - ends).sum(),
        valued=(has_number & ~is_order).any(),
        ending=pl.any_horizontal(has_number & is_order, pl.col(_ENDINGS).is_not_null()).any(),
    )
    begins_visit = (pl.col("length") > 0) & (step.cum_sum() <= step)
    records = instants.sort("time").group_by("subject_id")
    return records.agg(pl.col("length").sum(), pl.col("valued", "ending").any(), visits=begins_visit.sum())

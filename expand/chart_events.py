"""The event table as charts and tables show it: with each event's encounter, and with what has ended by "now"."""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import polars as pl

from expand.icd import with_official_names
from expand.scenario import INPATIENT_CLASSES
from expand.vital_signs import PRESSURES
from tokenizer.extract.events import COMPARATORS, ENCOUNTER_CLASSES, ENCOUNTER_KINDS, Kind, of_kind

SIGNS = {qualifier: sign for sign, qualifier in COMPARATORS.items()}
# What the public facts add to the event table.
RULE_SCHEMA = pl.Schema(
    {"form": pl.String(), "as_needed": pl.Boolean(), "reason": pl.String(), "by_rule": pl.List(pl.String())}
)
_ORDERS_STAY_ACTIVE = timedelta(days=90)
_NEVER = datetime(9999, 1, 1)
_STRENGTH = r"(?i)[\d.]+ ?(mg|mcg|g|meq|unt|ml|%)(/[a-z]+)?"


class Event(NamedTuple):
    subject_id: str
    time: datetime
    kind: Kind
    code: str
    display: str | None = None
    category: str | None = None
    numeric_value: float | None = None
    unit: str | None = None
    qualifier: str | None = None
    qualifier_display: str | None = None
    end_time: datetime | None = None
    supply_days: float | None = None
    refills: float | None = None
    doses_per_day: float | None = None
    race: str | None = None
    ethnicity: str | None = None
    form: str | None = None
    as_needed: bool | None = None
    reason: str | None = None  # the code of the problem that an order treats, or that a result follows
    by_rule: list[str] | None = None  # keys of RULE_TAGS
    visit: int | None = None
    in_stay: bool = False
    discharge: datetime | None = None
    status: str | None = None  # of an order, or of the problem that a diagnosis belongs to
    onset: datetime | None = None  # of that problem
    until: datetime | None = None  # when either ceased to be active

    @property
    def comparator(self) -> str | None:
        return SIGNS.get(self.qualifier or "")


def by_patient(events: pl.DataFrame) -> Iterator[list[Event]]:
    rows = map(Event._make, events.select(Event._fields).iter_rows())
    return (list(history) for _, history in groupby(rows, key=attrgetter("subject_id")))


def pressure_pairs(results: list[Event]) -> dict[str, tuple[Event, Event]]:
    """By method, the systolic and the diastolic pressure among one instant's results, where there are both."""
    found = {result.code: result for result in results}
    return {method: (found[up], found[down]) for method, (up, down) in PRESSURES.items() if {up, down} <= found.keys()}


def as_charted(events: pl.DataFrame, now: datetime | None = None, endings: Collection[Kind] = ()) -> pl.DataFrame:
    """`events` are as the codec decodes them. `endings` are the kinds whose ends were learned, and need no rule.

    Without `now`, each record is taken as it stood at its last event.
    """
    events = events.with_columns(
        pl.lit(None, kind).alias(name) for name, kind in RULE_SCHEMA.items() if name not in events
    )
    if "part" in events:
        events = events.with_columns(by_rule=pl.concat_list("part", pl.col("by_rule").fill_null([])).list.drop_nulls())
    time = pl.col("time")
    events = events.with_columns(pl.col("supply_days", "refills", "doses_per_day").round_sig_figs(3))
    events = with_visits(with_official_names(events)).with_columns(
        died=time.filter(of_kind(Kind.DEATH)).first().over("subject_id"), last=time.max().over("subject_id")
    )
    events = events.with_columns(horizon=pl.coalesce("died", now.replace(tzinfo=None) if now else "last"))
    events = _with_orders(_with_problems(events), is_learned=Kind.MEDICATION_ORDER in endings)
    is_shown = pl.col("end_time") <= pl.col("horizon")
    return events.with_columns(end_time=pl.when(is_shown).then("end_time")).drop("died", "last", "horizon")


def with_visits(events: pl.DataFrame) -> pl.DataFrame:
    """Adds each event's `visit`, which is the row that starts its encounter: the latest of those that are open.

    `in_stay` says whether the patient is in the hospital, and `discharge` when they leave it, if that is on record.
    """
    row, code, closed = pl.int_range(pl.len()), pl.col("code"), -1
    starts, ends = (of_kind(kind) for kind in ENCOUNTER_KINDS)
    # An end still belongs to its encounter, so only the row after it closes the class.
    changes = {
        name: pl.when(starts & (code == name))
        .then(row)
        .when((ends & (code == name)).shift() | pl.col("subject_id").is_first_distinct())
        .then(closed)
        for name in ENCOUNTER_CLASSES
    }
    opened = events.select("kind", "code", **{name: change.forward_fill() for name, change in changes.items()})
    of_class = pl.coalesce(pl.when(ends & (code == name)).then(name) for name in ENCOUNTER_CLASSES)
    stays = pl.sum_horizontal(pl.col(*INPATIENT_CLASSES) != closed)
    found = opened.select(
        visit=pl.coalesce(of_class, pl.max_horizontal(*ENCOUNTER_CLASSES)).replace(closed, None),
        in_stay=stays > 0,
        discharge=ends & code.is_in(INPATIENT_CLASSES) & (stays == 1),
    )
    discharge = pl.when("discharge").then("time").backward_fill().over("subject_id")
    return events.with_columns(found).with_columns(discharge=pl.when("in_stay").then(discharge))


def _with_problems(events: pl.DataFrame) -> pl.DataFrame:
    """A diagnosis that is made again before it has ended is the same problem."""
    same = ("subject_id", "kind", "code")
    problems = events.with_row_index().filter(of_kind(Kind.CONDITION))
    problems = problems.with_columns(reach=pl.col("end_time").fill_null(_NEVER).cum_max().over(same))
    is_new = (pl.col("time") > pl.col("reach").shift()).fill_null(True)
    problems = problems.with_columns(onset=pl.when(is_new).then("time").forward_fill().over(same))
    end = pl.col("reach").max().over(*same, "onset")
    problems = problems.select("index", "onset", until=pl.when(end <= pl.col("horizon")).then(end))
    problems = problems.with_columns(
        status=pl.when(pl.col("until").is_null()).then(pl.lit("active")).otherwise(pl.lit("resolved"))
    )
    return events.with_row_index().join(problems, "index", "left", maintain_order="left").drop("index")


def _with_orders(events: pl.DataFrame, *, is_learned: bool) -> pl.DataFrame:
    """An order runs its course, unless the next order of its drug or death comes first."""
    time, is_order = pl.col("time"), of_kind(Kind.MEDICATION_ORDER)
    days = pl.col("supply_days") * (1 + pl.col("refills").fill_null(0))
    by_rule = (
        pl.when("in_stay")
        .then("discharge")
        # A medication list, whose orders have no encounter, dates each drug at its start, however long ago that was.
        .when(pl.col("visit").is_not_null() & (pl.col("last") - time > _ORDERS_STAY_ACTIVE))
        .then(time + _ORDERS_STAY_ACTIVE)
    )
    # Another strength of a product has another code in RxNorm, and otherwise the same name.
    is_product = pl.col("code").str.starts_with("RxNorm/") & pl.col("display").str.contains(_STRENGTH)
    drug = pl.when(is_product).then(pl.col("display").str.replace_all(_STRENGTH, "")).otherwise("code")
    orders = events.with_row_index().filter(is_order).with_columns(drug=drug)
    dosing = pl.struct("code", "numeric_value", "unit", "qualifier", "doses_per_day")
    orders = orders.with_columns(
        course=pl.coalesce("end_time", time + pl.duration(seconds=days * 86_400), None if is_learned else by_rule),
        replaced=time.shift(-1).over("subject_id", "drug"),
        is_renewed=dosing.eq_missing(dosing.shift(-1)).over("subject_id", "drug"),
    )
    end = pl.min_horizontal("course", "replaced", "died")
    orders = orders.with_columns(until=pl.when(end <= pl.col("horizon")).then(end))
    until = pl.col("until")
    is_switched = pl.col("by_rule").list.contains("switch").fill_null(False)
    is_renewed = (until == pl.col("replaced")) & pl.col("is_renewed")
    ran_its_course = ((until == pl.col("course")) & ~is_switched) | is_renewed
    orders = orders.select(
        "index",
        "until",
        status=pl.when(until.is_null())
        .then(pl.lit("active"))
        .when(ran_its_course)
        .then(pl.lit("completed"))
        .otherwise(pl.lit("stopped")),
        end_time=pl.when(pl.col("end_time") > pl.col("replaced")).then("replaced").otherwise("end_time"),
    )
    return events.with_row_index().update(orders, on="index").drop("index")

"""Applies the public facts to sampled patients. A rule only fills what is empty, and says so in `by_rule`."""

import math
import re
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from expand.chart_events import RULE_SCHEMA, with_visits
from expand.dosing import COUNTED_FORMS, ROUTES
from expand.public_facts.hours import clinic_shifts
from expand.public_facts.tables import (
    CARE,
    REGIMENS,
    Regimen,
    alternatives_to,
    days_to_resolve,
    problems_followed_by,
    problems_of,
)
from tokenizer.extract.events import DRUG_KINDS, Kind
from tokenizer.terminology.facts import ADULT_AGE

Row = dict[str, Any]
_DAY, _YEAR = timedelta(days=1), timedelta(days=365.25)
EARLIEST_ENDING, _LATEST_ENDING = 0.7, 1.3  # of a problem's usual days
_SAME_EPISODE, _LONGEST_LULL = 4, 180  # times its usual days, and days
_SWALLOWS_FROM_AGE = 8
_BETWEEN_DOSES, _BETWEEN_SEASONS = 56 * _DAY, 182 * _DAY


def with_public_facts(
    events: pl.DataFrame,
    now: datetime,
    random: np.random.Generator,
    *,
    kinds: Collection[Kind] = (),
    endings: Collection[Kind] = (),
) -> pl.DataFrame:
    """`events` are as the codec decodes them. The `kinds` and the `endings` that the model has learned get no rule."""
    schema = {**events.schema, **RULE_SCHEMA}
    shift = clinic_shifts(events, now.replace(tzinfo=None), random)
    moved = pl.when(shift.is_not_null()).then(pl.lit("time"))
    earlier = [pl.col("by_rule").fill_null([])] if "by_rule" in events else []
    events = events.with_columns(
        pl.col("time", "end_time") + shift.fill_null(timedelta()),
        by_rule=pl.concat_list(*earlier, moved).list.drop_nulls(),
    )
    rows: list[Row] = []
    for _, history in groupby(with_visits(events).iter_rows(named=True), key=itemgetter("subject_id")):
        patient = _Patient(list(history), random)
        if Kind.CONDITION not in endings:
            patient.resolve_acute_problems()
        patient.complete_orders(with_supplies=Kind.MEDICATION_ORDER not in endings)
        if Kind.ALLERGY not in kinds:
            patient.rows += patient.allergies()
        if Kind.IMMUNIZATION not in kinds:
            patient.rows += patient.vaccines()
        rows += patient.rows
    columns = {name: [row.get(name) for row in rows] for name in schema}
    # Polars would make a series of each list.
    columns["by_rule"] = [" ".join(parts) if parts else None for parts in columns["by_rule"]]
    table = pl.DataFrame(columns, schema | {"by_rule": pl.String()}).with_columns(pl.col("by_rule").str.split(" "))
    return table.sort("subject_id", "time", "kind", maintain_order=True)


def _fill(row: Row, part: str, **fields: object) -> None:
    if filled := {name: value for name, value in fields.items() if value is not None and row.get(name) is None}:
        row.update(filled, by_rule=list(dict.fromkeys([*(row.get("by_rule") or ()), part])))


class _Patient:
    def __init__(self, rows: list[Row], random: np.random.Generator) -> None:
        self.rows, self._random = rows, random
        self._born = next(row["time"] for row in rows if row["kind"] == Kind.BIRTH)
        self._died = rows[-1]["time"] if rows[-1]["kind"] == Kind.DEATH else None

    def _of(self, *kinds: Kind) -> list[Row]:
        return [row for row in self.rows if row["kind"] in kinds]

    def _age(self, row: Row) -> float:
        return float((row["time"] - self._born) / _YEAR)

    def _added(self, beside: Row, kind: Kind, code: str, display: str) -> Row:
        when = {name: beside[name] for name in ("subject_id", "time")}
        return when | {"kind": kind.value, "code": code, "display": display, "by_rule": ["event"]}

    def resolve_acute_problems(self) -> None:
        """One that is named again soon has lasted until then."""
        next_time: dict[str, datetime] = {}
        for row in reversed(self._of(Kind.CONDITION)):
            again, next_time[row["code"]] = next_time.get(row["code"], datetime.max), row["time"]
            if (days := days_to_resolve(row["code"])) is not None:
                end = row["time"] + _DAY * round(days * self._random.uniform(EARLIEST_ENDING, _LATEST_ENDING))
                end = max(end, again) if again - row["time"] < min(_SAME_EPISODE * days, _LONGEST_LULL) * _DAY else end
                _fill(row, "ending", end_time=max(end, row["discharge"] or end))

    def complete_orders(self, *, with_supplies: bool) -> None:
        """With regimens and reasons. A drug that is taken for good is prescribed again at discharge."""
        problems: dict[str, Row] = {}  # the latest diagnosis of each problem in the table
        at_home: dict[str, Row] = {}
        in_stay: dict[str, tuple[Row, Regimen]] = {}
        for row in list(self.rows):
            if row["kind"] == Kind.CONDITION:
                problems |= dict.fromkeys(problems_of(row["code"]), row)
            elif row["kind"] == Kind.OBSERVATION and row["numeric_value"] is not None:
                row["reason"] = _reason(row, problems_followed_by(row["code"]), problems)
            elif row["kind"] == Kind.MEDICATION_ORDER and (regimen := _regimen(row, problems)):
                self._follow(row, regimen)
                _fill(row, "reason", reason=_reason(row, regimen.treats.split(), problems))
                if with_supplies and row["in_stay"]:
                    in_stay[row["code"]] = row, regimen
                elif with_supplies:
                    _fill(row, "regimen", **_supply(regimen, is_listed=row["visit"] is None))
                    _end_alternatives(row, at_home)
                    at_home[row["code"]] = row
            elif row["kind"] == Kind.ENCOUNTER_END and row["time"] == row["discharge"]:
                if row["time"] != self._died:
                    for order in list(_at_discharge(row["time"], in_stay, at_home)):
                        _end_alternatives(order, at_home)
                        at_home[order["code"]] = order
                        self.rows.append(order)
                in_stay = {}

    def _follow(self, order: Row, regimen: Regimen) -> None:
        age, (route, route_name) = self._age(order), ROUTES[regimen.route]
        is_too_young = age < _SWALLOWS_FROM_AGE and regimen.route == "by mouth"
        _fill(
            order,
            "regimen",
            form="liquid" if is_too_young else regimen.form,
            qualifier=route,
            qualifier_display=route_name,
            doses_per_day=regimen.per_day,
            as_needed=regimen.as_needed or None,
        )
        if age >= ADULT_AGE and order["numeric_value"] is None:  # a child's dose goes by weight
            _fill(order, "dose", numeric_value=regimen.dose, unit=regimen.unit)

    def allergies(self) -> Iterator[Row]:
        """None to a drug that the patient has at any time, and so none at all beside a drug that has no sure name."""
        names = [_name_of(drug) for drug in self._of(*DRUG_KINDS)]
        visits = self._of(Kind.ENCOUNTER_START)
        for allergy in CARE.allergies if visits and all(names) else ():
            if self._random.random() < allergy.share and not re.search(allergy.never_with, " ".join(names)):
                yield self._added(visits[0], Kind.ALLERGY, allergy.code, allergy.name)

    def vaccines(self) -> Iterator[Row]:
        visits = [row for row in self._of(Kind.ENCOUNTER_START) if row["code"] == "AMB" and not row["in_stay"]]
        willingness = self._random.random()  # whoever takes a rarer vaccine takes the commoner ones too
        for vaccine in (vaccine for vaccine in CARE.vaccines if willingness < vaccine.uptake):
            due, allowed_from = list(vaccine.due), self._born
            for visit in visits:
                time, age = visit["time"], self._age(visit)
                due = [at for at in due if vaccine.months or age <= at + vaccine.grace]
                is_time = time >= allowed_from and time.year >= vaccine.since
                if due and age >= due[0] and is_time and (not vaccine.months or time.month in vaccine.months):
                    yield self._added(visit, Kind.IMMUNIZATION, vaccine.code, vaccine.name)
                    allowed_from = time + (_BETWEEN_SEASONS if vaccine.months else _BETWEEN_DOSES)
                    due = due if vaccine.months else due[1:]


def _name_of(drug: Row) -> str:
    """Only RxNorm's names are sure to tell the ingredients."""
    if drug["code"] in REGIMENS:
        return REGIMENS[drug["code"]][0].name
    return str(drug["display"] or "").lower() if drug["code"].startswith("RxNorm/") else ""


def _regimen(order: Row, problems: dict[str, Row]) -> Regimen | None:
    """Of those for the setting, the nearest to the order's dose, or else the first for a problem of the patient."""
    regimens = REGIMENS.get(order["code"], []) if order["qualifier"] is None else []
    fitting = [each for each in regimens if each.where != ("home" if order["in_stay"] else "ward")]

    def distance(regimen: Regimen) -> float:
        if not order["numeric_value"]:
            return 0 if problems.keys() & regimen.treats.split() or order["in_stay"] else 1
        is_alike = regimen.dose and regimen.unit == order["unit"] and order["numeric_value"] > 0
        return abs(math.log(order["numeric_value"] / regimen.dose)) if is_alike else math.inf

    return min(fitting, key=distance, default=None)


def _reason(row: Row, wanted: Collection[str], problems: dict[str, Row]) -> str | None:
    """A diagnosis of the same visit comes first. One that has resolved is no reason."""
    diagnoses = [problems[name] for name in wanted if name in problems]
    current = [each for each in diagnoses if each["end_time"] is None or each["end_time"] >= row["time"]]
    return min(current, key=lambda each: each["visit"] != row["visit"])["code"] if current else None


def _end_alternatives(order: Row, at_home: dict[str, Row]) -> None:
    for code in alternatives_to(order["code"]) & at_home.keys():
        earlier = at_home.pop(code)
        days = (earlier["supply_days"] or math.inf) * (1 + (earlier["refills"] or 0))
        if (order["time"] - earlier["time"]) / _DAY < days:
            _fill(earlier, "switch", end_time=order["time"])


def _supply(regimen: Regimen, *, is_listed: bool = False) -> dict[str, float]:
    """A course, or a year's fills. An entry in a medication list was no prescription, and goes on without one."""
    if regimen.days:
        return {"supply_days": regimen.days, "refills": 0.0}
    if is_listed:
        return {}
    days, refills = (90.0, 3.0) if regimen.form in COUNTED_FORMS else (30.0, 11.0)
    return {"supply_days": days, "refills": refills}


def _at_discharge(time: datetime, in_stay: dict[str, tuple[Row, Regimen]], at_home: dict[str, Row]) -> Iterator[Row]:
    """The stay's last order of a drug goes on. One for the ward, or as needed, gives way to what was taken before."""
    again = {"time": time, "by_rule": ["event"], "part": None, "is_hidden": None}
    for code, (order, regimen) in in_stay.items():
        before, supply = at_home.get(code), {} if regimen.where == "ward" else _supply(regimen)
        if order["time"] == time:
            _fill(order, "regimen", **supply)
        elif supply.get("refills") and not regimen.as_needed:
            yield order | supply | again
        elif before and before["refills"] and time - before["time"] < _YEAR:
            yield before | again

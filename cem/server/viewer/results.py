"""A patient's observations, as one series for each code and unit, and where a plot of one has its marks.

Places are in percent of the plot's width from the left, and of its height from the top.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cem.server.viewer.items import (
    RuleTag,
    amount,
    by_rule,
    code_of,
    in_words,
    instant,
    number,
    time_of,
    unit_of,
    words,
)
from expand.codes import Json
from expand.notes.findings import place_of


class Point(NamedTuple):
    time: str
    at: int  # in milliseconds
    values: list[float]  # one, a panel's parts, or none
    text: str  # with its comparator and unit
    is_bound: bool  # the result is known only to lie beyond its number
    flag: str
    status: str


@dataclass
class Series:
    code: str
    name: str
    parts: list[str]  # the codes of the values
    by_rule: tuple[RuleTag, ...] = ()
    low: float | None = None  # the latest reference range
    high: float | None = None
    points: list[Point] = field(default_factory=list)

    @property
    def has_course(self) -> bool:
        return len(self.points) > 1 and bool(self.points[0].values)

    @property
    def last_day(self) -> str:
        return self.points[-1].time[:10]


def series_in(observations: Sequence[Json]) -> list[Series]:
    """In the order that notes have. Where two codes have one name, each gets its code beside it."""
    found: dict[tuple[str, frozenset[tuple[str, str]]], Series] = {}
    for result in sorted(observations, key=lambda result: instant(time_of(result))):
        if result["status"] in ("cancelled", "entered-in-error"):
            continue
        holders = [result] if "valueQuantity" in result else result.get("component", ())
        amounts = {code_of(p["code"]): p["valueQuantity"] for p in holders if "value" in p.get("valueQuantity", {})}
        code = code_of(result["code"])
        units = ((part, quantity.get("code") or quantity.get("unit", "")) for part, quantity in amounts.items())
        series = found.setdefault((code, frozenset(units)), Series(code, words(result["code"]), list(amounts)))
        series.by_rule = tuple(dict.fromkeys((*series.by_rule, *by_rule(result))))
        if normal := result.get("referenceRange"):
            series.low, series.high = (_value(normal[0].get(end, {})) for end in ("low", "high"))
        series.points.append(_point(result, [amounts[part] for part in series.parts]))
    codes_named = Counter(name for name, _ in {(series.name, series.code) for series in found.values()})
    for series in found.values():
        series.name += f" ({series.code})" if codes_named[series.name] > 1 else ""
    return sorted(found.values(), key=lambda series: place_of(series.code))


def _point(result: Json, amounts: list[Json]) -> Point:
    time, flag = time_of(result), result.get("interpretation", [{}])[0].get("coding", [{}])[0].get("code", "N")
    if len(units := set(map(unit_of, amounts))) == 1:
        unit = units.pop()
        text = "/".join(map(number, amounts)) + ("" if unit[:1] in "%/" else " ") + unit
    else:
        text = "; ".join(map(amount, amounts)) or _answer(result)
    values, is_bound = [float(each["value"]) for each in amounts], any("comparator" in each for each in amounts)
    shown, status = time[:16].replace("T", " "), in_words(result["status"])
    return Point(shown, instant(time), values, text, is_bound, "" if flag == "N" else flag, status)


def _answer(result: Json) -> str:
    """Of a result that is no number."""
    for name, value in result.items():
        if name == "valueCodeableConcept":
            return words(value)
        if name == "valueBoolean":
            return "yes" if value else "no"
        if name.startswith("value"):
            return (amount(value) if isinstance(value, dict) else str(value)) or "a value that cannot be shown"
    return "; ".join(f"{words(part['code'])}: {_answer(part)}" for part in result.get("component", ())) or "no value"


def _value(quantity: Json) -> float | None:
    return float(quantity["value"]) if "value" in quantity else None


class Mark(NamedTuple):
    x: float
    y: float
    point: Point


class Course(NamedTuple):
    lines: list[list[Mark]]  # a panel has one for each part
    band: tuple[float, float] | None  # the top and the bottom of the reference range
    ticks: dict[float, float]  # the place of the least and of the greatest value


class Gauge(NamedTuple):
    x: float
    band: tuple[float, float]  # the left and the right of the reference range


def course(series: Series) -> Course:
    """Values over time."""
    values, ends = [value for point in series.points for value in point.values], _ends(series)
    across, up = _scale([point.at for point in series.points], 3), _scale([*values, *ends], 12)
    lines = [
        [Mark(across(point.at), 100 - up(point.values[part]), point) for point in series.points]
        for part in range(len(series.points[0].values))
    ]
    start, end = _band(series, up)
    ticks = {value: 100 - up(value) for value in (min(values), max(values))}
    if up(max(values)) - up(min(values)) < 20:  # the two labels would overlap
        ticks = {max(values): ticks[max(values)]}
    return Course(lines, (100 - end, 100 - start) if ends else None, ticks)


def gauge(series: Series) -> Gauge | None:
    """The latest value beside its reference range, if it has one."""
    if not (ends := _ends(series)) or len(values := series.points[-1].values) != 1:
        return None
    reach = (ends[-1] - ends[0] or abs(ends[0])) / 2
    across = _scale([*values, ends[0] - reach, ends[-1] + reach], 5)
    return Gauge(across(values[0]), _band(series, across))


def _ends(series: Series) -> list[float]:
    return [end for end in (series.low, series.high) if end is not None]


def _band(series: Series, place: Callable[[float], float]) -> tuple[float, float]:
    return 0 if series.low is None else place(series.low), 100 if series.high is None else place(series.high)


def _scale(numbers: list[float], margin: float) -> Callable[[float], float]:
    least, width = min(numbers), max(numbers) - min(numbers)
    return lambda number: round(margin + (100 - 2 * margin) * ((number - least) / width if width else 0.5), 1)

"""A test's results over time: their flags, places and trends, and the results that follow from others."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from operator import sub
from typing import Any, NamedTuple

from cem.bench.grading.vocabulary import USUAL_RANGES

DERIVED: dict[str, tuple[tuple[str, ...], Callable[..., float]]] = {
    "non-hdl": (("cholesterol", "hdl"), sub),
    "albumin ratio": (("urine albumin", "urine creatinine"), lambda albumin, creatinine: 100 * albumin / creatinine),
    "anion gap": (("sodium", "chloride", "bicarbonate"), lambda sodium, *anions: sodium - sum(anions)),
    "osmolality": (("sodium", "glucose", "urea"), lambda sodium, glucose, urea: 2 * sodium + glucose / 18 + urea / 2.8),
    "corrected calcium": (("calcium", "albumin"), lambda calcium, albumin: calcium + 0.8 * (4 - albumin)),
    "average glucose": (("hba1c",), lambda hba1c: 28.7 * hba1c - 46.7),
    "bmi": (("height", "weight"), lambda cm, kg: kg / (cm / 100) ** 2),
}
LEVEL = 0.08  # a result that moves by less may be called stable


class Entry(NamedTuple):
    """What the chart or the key has of one test, drug or diagnosis at one time."""

    time: str
    marks: frozenset[str]  # how it stands, such as "latest", "active" or "ordered"
    values: tuple[float, ...] = ()  # a result or a dose; of a blood pressure, both
    unit: str = ""
    traits: frozenset[str] = frozenset()  # a result's flags and trends, or a drug's route and frequency
    ends: tuple[float, ...] = ()  # of a result's ranges


def flagged(test: str, entry: Entry, resource: Mapping[str, Any]) -> tuple[str, Entry]:
    """Flagged by its own range, and by every one in common use. So a borderline result has two flags."""
    own = [
        (ends.get("low", {}).get("value", 0), ends.get("high", {}).get("value", float("inf")))
        for ends in resource.get("referenceRange", ())[:1]
    ]
    ranges, value = (*own, *(USUAL_RANGES.get((test, entry.unit)) or USUAL_RANGES.get((test, ""), ()))), entry.values[0]
    flags = ["low" if value < low else "high" if value > high else "normal" for low, high in ranges]
    flags += ["abnormal"] * any(flag != "normal" for flag in flags) + [f"plainly {flag}" for flag in flags[:1]]
    return test, entry._replace(traits=frozenset(flags), ends=tuple(end for ends in ranges for end in ends))


def placed_in_series(results: list[Entry]) -> Iterator[Entry]:
    """Marks each result by its place among the others, and gives it its trend."""
    units = [result.unit for result in results]
    valid = [r for r in results if not r.marks and 2 * units.count(r.unit) >= len(units)]
    levels = [result.values[0] for result in valid]
    yield from (r._replace(marks=r.marks or frozenset({"in another unit"})) for r in results if r not in valid)
    for at, (result, level) in enumerate(zip(valid, levels, strict=True)):
        places = {"latest": at == len(valid) - 1, "earlier": at < len(valid) - 1, "first": at == 0}
        places |= {"highest": level == max(levels), "lowest": level == min(levels)}
        trends = trends_of(level, levels[at - 1]) | {f"{trend} overall" for trend in trends_of(level, levels[0])}
        marks = frozenset(mark for mark, is_so in places.items() if is_so)
        yield result._replace(marks=marks, traits=result.traits.union(trends if at else ()))


def derived_from(inputs: Sequence[list[Entry]], formula: Callable[..., float]) -> Iterator[Entry]:
    """At each time at which one of the inputs was measured, from the latest valid result of each."""
    results = ([entry for entry in entries if entry.values and not entry.marks] for entries in inputs)
    valid = [[entry for entry in placed_in_series(series) if entry.marks & {"latest", "earlier"}] for series in results]
    for time in sorted({entry.time for series in valid for entry in series}):
        levels = [[entry.values[0] for entry in series if entry.time <= time][-1:] for series in valid]
        if all(level and level[0] for level in levels):
            yield Entry(time, frozenset(), (formula(*chain(*levels)),))


def trends_of(level: float, before: float, leeway: float = LEVEL) -> set[str]:
    trends = {"up": level > before, "down": level < before, "same": abs(level - before) <= leeway * abs(before)}
    return {trend for trend, is_so in trends.items() if is_so}

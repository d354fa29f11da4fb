"""What a note says about an encounter's observations: vital signs, then results by their reference ranges."""

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import groupby
from operator import attrgetter

from expand.chart_events import Event, pressure_pairs
from expand.codes import category_of
from expand.notes.sentences import Author, amount, fill
from expand.notes.wording import PARTS
from expand.resources import flag_of
from tokenizer.terminology.facts import FACTS, Interval

# A smaller change than this share of the reference range's width, or of its one end, is not called a rise or a fall.
_LEAST_CHANGE = 0.25
# Results come in the order of facts.toml, on one line for each panel: gases, chemistry, liver, lipids, blood count.
_PLACES = {f"LOINC/{code}": place for place, measure in enumerate(FACTS.measures.values()) for code in measure.loinc}
_PANEL_STARTS = [list(FACTS.measures).index(first) for first in ("sodium", "protein", "cholesterol", "hemoglobin")]


def place_of(code: str) -> int:
    """Sorts results as a laboratory reports them. Of those that the table lacks, signs come first and tests last."""
    return _PLACES.get(code, len(FACTS.measures) if category_of(code, None) == "laboratory" else -1)


def findings(
    author: Author, results: Sequence[Event], earlier: Sequence[Event], normal: Callable[[Event], Interval | None]
) -> Iterator[str]:
    """Sections about the `results`. The latest of the `earlier` ones is there to compare with."""
    pressures, paired = _pressures(author, results)
    series: dict[tuple[str, str | None], list[Event]] = defaultdict(list)
    for result in results:
        if (result.code, result.time) not in paired and (result.numeric_value is not None or _answer(result)):
            series[result.code, result.unit].append(result)
    before = {(result.code, result.unit): result for result in earlier}
    signs: list[list[Event]] = []
    others: list[list[Event]] = []
    abnormal: dict[int, list[str]] = defaultdict(list)
    usual: dict[int, list[Event]] = defaultdict(list)
    for key, course in sorted(series.items(), key=lambda item: place_of(item[0][0])):
        course = [result for result in course if _is_like(result, course[-1])]
        limits, panel = normal(course[-1]), bisect(_PANEL_STARTS, place_of(key[0]))
        if limits and (flags := {flag_of(result, limits) for result in course}) & {"low", "high"}:
            abnormal[panel].append(_abnormal(author, course, before.get(key), limits))
        elif limits and flags == {"normal"}:
            usual[panel].append(course[-1])
        else:
            is_sign = category_of(course[-1].code, course[-1].category) in ("vital-signs", "exam")
            (signs if is_sign else others).append(course)
    yield author.section("Vital signs and examination", [*pressures, *_without_range(author, signs)], between=" ")
    has_course = any(len(course) > 1 for course in series.values())
    heading = "Course" if has_course else "Results outside the reference range"
    yield author.section(heading, [" ".join(sentences) for sentences in abnormal.values()])
    rows = [" ".join(_in_a_row(author, course)) for course in usual.values()]
    yield author.section("Results within the reference range", rows)
    yield author.section("Other results", _without_range(author, others), between=" ")


def verdict(result: Event, limits: Interval | None) -> str:
    flag = flag_of(result, limits) if limits else None
    return fill(PARTS["verdict"][1], flag=flag) if flag else ""


def _pressures(author: Author, results: Sequence[Event]) -> tuple[list[str], set[tuple[str, datetime]]]:
    pairs: dict[str, list[tuple[Event, Event]]] = defaultdict(list)
    for _, instant in groupby(results, key=attrgetter("time")):
        for method, pair in pressure_pairs(list(instant)).items():
            if all(map(_is_exact_pressure, pair)):
                pairs[method].append(pair)
    sentences = []
    for method, course in pairs.items():
        numbers = _values([*course[0], *course[-1]])
        sentences.append(author.say("pressures" if course[1:] else "pressure", method=method, pressure=numbers))
    return sentences, {(half.code, half.time) for course in pairs.values() for pair in course for half in pair}


def _is_exact_pressure(half: Event) -> bool:
    return half.numeric_value is not None and not half.comparator and half.unit in (None, "mm[Hg]")


def _abnormal(author: Author, course: list[Event], before: Event | None, limits: Interval) -> str:
    first, last, values = course[0], course[-1], _values(course)
    flags, ends = [flag_of(result, limits) for result in course], [end for end in limits if math.isfinite(end)]
    _, both, upper, lower = PARTS["range"]
    facts = {"flag": flags[-1], "range": fill(both if ends[1:] else upper if limits[1] in ends else lower, limit=ends)}
    if len(course) == 1:
        earlier = fill(PARTS["earlier"][1], value=before, day=before.time) if before and _is_like(before, last) else ""
        return author.say("out of range", last, value=last, earlier=earlier, **facts)
    if any(result.comparator for result in course):  # their numbers are limits, and show no rise or fall
        return author.say("first and last", last, value=[first, last], verdict=verdict(last, limits), **facts)
    _, peak, low = PARTS["extreme"]
    facts["extreme"] = ""
    for template, extreme, flag in ((low, min(values), "low"), (peak, max(values), "high")):
        result = course[values.index(extreme)]
        if extreme not in (values[0], values[-1]) and flag_of(result, limits) == flag:
            facts["extreme"] = fill(template, value=result, day=result.time)
    change = values[-1] - values[0]
    if abs(change) >= _LEAST_CHANGE * (ends[1] - ends[0] if ends[1:] else ends[0]):
        return author.say("rose" if change > 0 else "fell", last, value=[first, last], **facts)
    if len(set(flags)) == 1:
        return author.say("stayed", last, value=last, **facts)
    return author.say("level", last, value=[first, last], **facts)


def _without_range(author: Author, series: list[list[Event]]) -> list[str]:
    """The span of each result that varied, and then the others in a row."""
    value = attrgetter("numeric_value")
    varied = [course for course in series if len(set(_values(course))) > 1]
    spans = [
        author.say("ranged", course[-1], value=[min(course, key=value), max(course, key=value), course[-1]])
        for course in varied
    ]
    return [*spans, *_in_a_row(author, [course[-1] for course in series if course not in varied])]


def _in_a_row(author: Author, results: list[Event]) -> list[str]:
    return [
        author.say("in a row", result, amount=amount(result, " "), stop="." if result is results[-1] else ";")
        for result in results
    ]


def _is_like(one: Event, other: Event) -> bool:
    """A sentence can compare two results only if it would write them alike."""
    first, second = ((each.display, _answer(each), each.numeric_value is None) for each in (one, other))
    return first == second


def _answer(result: Event) -> str | None:
    return None if result.comparator else result.qualifier


def _values(results: Sequence[Event]) -> list[float]:
    return [result.numeric_value for result in results if result.numeric_value is not None]

"""Looks each token of a sentence up in the task's facts. What is found are its clues, which the reader then weighs.

The reader's weights are keyed by the clues' texts, so it must be fitted again after any change to them.
"""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import combinations, permutations

from cem.bench.grading.days import day_pattern, days_in
from cem.bench.grading.facts import CONCENTRATIONS, Facts, Resource, in_unit, leaves, words_in
from cem.bench.grading.series import Entry
from cem.bench.grading.sums import equations
from cem.bench.grading.tokens import Token, has
from cem.bench.grading.vocabulary import DOSES_A_DAY, OTHER_UNITS

_THINGS = ("test", "state", "drug", "diagnosis")
_VALUES = ("number", "amount", "pressure")
_CLAIMS = (*_VALUES, "date", "time", "span", "frequency", "route", "flag", "trend", "beyond")
_OF_A_DRUG, _OF_A_TEST = ("amount", "frequency", "route"), ("number", "pressure", "flag", "beyond")
_TRENDS = ("up", "down", "same")
_SCALES = {"lb": 2.2046, "lbs": 2.2046, "pounds": 2.2046, "inches": 1 / 2.54, "m": 0.01}
_OF_AN_ENCOUNTER = (
    *("visit", "encounter", "admi", "seen", "stay", "inpat", "outpat", "hospital", "emergency"),
    *("note", "call", "telephon", "phone"),
)
# By the start of a word, the resources whose presence it speaks of.
_KINDS_OF_ENTRY = {
    "allerg|nk": "active AllergyIntolerance",
    "allerg": "new AllergyIntolerance",
    "med|drug|prescri": "active MedicationRequest",
    "problem|diagnos|condition|comorb|health": "active Condition",
    "criteri|condition|rule|met|qualif|trigger|drug|order|threshold|appl": "new MedicationRequest",
    "consult|referr|test|lab": "new ServiceRequest",
}
_MOST_RESULTS = 12  # of one test, between which differences are looked for


def _marks(entries: Iterable[Entry]) -> set[str]:
    return {mark for entry in entries for mark in entry.marks}


class Evidence:
    """`topic` names what the whole text is about, and `earlier` what is meant where this sentence names nothing."""

    def __init__(
        self, facts: Facts, sentence: Sequence[Token], about: Resource, topic: Sequence[str], earlier: Sequence[str]
    ) -> None:
        self._facts, self._sentence, self._name = facts, sentence, {*re.findall(r"\w+", facts.name_of(about))}
        self._fields = {word for _, value in leaves(about) for word in words_in(str(value))}
        self._entries = {at: self._entries_of(token) for at, token in enumerate(sentence)}
        self._things = [at for at, token in enumerate(sentence) if token.kind in _THINGS or self._entries[at]]
        self._topic = [entry for name in topic for entry in facts.entries.get(name, ())]
        self._earlier = [entry for name in earlier for entry in facts.entries.get(name, ())]
        self._named = [entry for thing in self._things for entry in self._entries[thing]]
        self._topic_names = [*earlier, *topic]
        self._places = cache(lambda *kinds: [at for at, token in enumerate(sentence) if token.kind in kinds])
        self._subject = cache(self._subject_of)
        self._equations = [*equations(sentence)]
        self._found: dict[tuple[int, int], list[Entry]] = {}

    def clues(self, at: int) -> set[str]:
        token = self._sentence[at]
        if token.kind in _CLAIMS:
            found = {*self._of_a_claim(at), *self._of_a_value(at)} if token.kind in _VALUES else {*self._of_a_claim(at)}
        else:
            found = {*self._of_a_thing(at)} if at in self._things else set()
        sums = {f"in an equation {holds}" for places, holds in self._equations if at in places}
        return {f"{token.kind}: {clue}" for clue in (*found, *self._of_the_text(at), "")} | sums

    def _entries_of(self, token: Token) -> list[Entry]:
        entries, name = self._facts.entries, token.name.partition(":")[0]
        if token.kind == "drug":
            members = (other for other in entries if other == name or (name != token.text and re.search(name, other)))
            return [entry for other in members for entry in entries[other] if _is_of_a_drug(entry)]
        if token.kind in ("test", "state") or (token.kind == "diagnosis" and name in entries):
            own = [entry for entry in entries.get(name, ()) if not _is_of_a_drug(entry)]
            return own + entries.get(f"~{token.text[:6]}", []) * (token.kind == "state")
        if token.text.startswith(_OF_AN_ENCOUNTER):
            return entries.get("encounter", [])
        return entries.get(f"~{token.text[:6]}", []) if token.kind in ("word", "diagnosis") else []

    def _near(self, at: int, step: int, places: Sequence[int]) -> int | None:
        return next((place for place in places[::step] if (place - at) * step > 0), None)

    def _subject_of(self, at: int) -> list[Entry]:
        """The entries of what is named before a place. If nothing is, of what follows and of the earlier sentence."""
        token = self._sentence[at]
        kinds = ("drug",) if token.kind in _OF_A_DRUG else ("test", "state") if token.kind in _OF_A_TEST else _THINGS
        places = self._places(*kinds)
        before, after = (self._near(at, step, places) for step in (-1, 1))
        following = [] if after is None else self._entries[after]
        found = [*following, *self._earlier] if before is None else self._entries[before]
        if token.kind in _OF_A_DRUG and not any(map(_is_of_a_drug, found)):
            return self._topic if any(map(_is_of_a_drug, self._topic)) else self._facts.ordered
        if token.kind == "number" and token.unit and all(entry.unit != token.unit for entry in found):
            return self._facts.by_unit.get(token.unit) or found
        return found

    def _agreeing(self, at: int, entries: Sequence[Entry]) -> list[Entry]:
        """Those of which the claim at a place is true."""
        if entries and (at, id(entries)) not in self._found:
            self._found[at, id(entries)] = self._sifted(at, entries)
        return self._found[at, id(entries)] if entries else []

    def _sifted(self, at: int, entries: Sequence[Entry]) -> list[Entry]:
        token, facts = self._sentence[at], self._facts
        match token.kind:
            case "number":
                scale, number = _SCALES.get(token.unit, 1), token.number
                return [e for e in entries for value in e.values if abs(number - value * scale) <= token.margin]
            case "amount":
                stated = ((entry, in_unit(token.number, token.unit, entry.unit)) for entry in entries)
                return [entry for entry, (dose, unit) in stated if dose in entry.values and unit == entry.unit]
            case "pressure":
                both = [*map(int, re.findall(r"\d+", token.text))]
                return [entry for entry in entries if [*map(round, entry.values)] == both]
            case "date" | "time":
                pattern = day_pattern(token.text, facts.now) if token.kind == "date" else token.text[:5]
                return [entry for entry in entries if re.search(pattern, entry.time)]
            case "span":
                days = days_in(token)
                leeway = days / 4 + (0.5 if token.unit[:1] in "dwy" or token.unit.startswith("mo") else 0.02)
                return [e for e in entries if e.time and abs(facts.hours_since(e.time) / 24 - days) <= leeway]
            case "beyond":
                return [entry for entry in entries if self._is_beyond(at, entry)]
        names = {token.name, *{"injected": ("subcutaneous", "intravenous")}.get(token.name, ())}
        names |= {"high"} if token.text == "raised" else set()
        if token.name in ("better", "worse"):
            ways = ("down", "up") if token.name == "better" else ("up", "down")
            return [entry for entry in entries if ways["low" in entry.traits] in entry.traits]
        return [entry for entry in entries if names & entry.traits]

    def _limit(self, at: int) -> Token | None:
        return next((token for token in self._sentence[at + 1 : at + 8] if token.kind in (*_VALUES, "span")), None)

    def _tests_before(self, at: int) -> list[str]:
        return [*(token.name for token in self._sentence[at::-1] if token.kind == "test"), *self._topic_names]

    def _is_beyond(self, at: int, entry: Entry) -> bool:
        """The limit is the next number or span, or else the task's own for the test."""
        is_over, limit, tests = self._sentence[at].name == "over", self._limit(at), self._tests_before(at)
        if limit and limit.kind == "span":
            return bool(entry.time) and (self._facts.hours_since(entry.time) > 24 * days_in(limit)) == is_over
        level = limit.number if limit else next(filter(None, map(self._facts.limits.get, tests)), None)
        return any(value >= level if is_over else value <= level for value in entry.values[:1] if level is not None)

    def _fit(self, at: int, entries: Sequence[Entry], name: str) -> Iterator[str]:
        """How the entries stand of which a claim is true."""
        agreeing = self._agreeing(at, entries)
        yield from (f"{name} {mark}" for mark in _marks(agreeing) or ["no" if entries else "has no entry"])
        counted = [entry for entry in entries if entry.marks & {"latest", "earlier"}]
        if len(counted) > 1 and all(entry in agreeing for entry in counted):
            yield f"{name} all"

    def _of_a_claim(self, at: int) -> Iterator[str]:
        token, subject = self._sentence[at], self._subject(at)
        yield from self._fit(at, subject, "subject")
        yield from self._fit(at, self._topic, "topic")
        for side, step in (("before", -1), ("after", 1)):
            if (thing := self._near(at, step, self._things)) is not None:
                yield from self._fit(at, self._entries[thing], f"{self._sentence[thing].kind} {side}")
            if (value := self._near(at, step, self._places(*_VALUES))) is not None:
                yield from self._beside(at, value, side)
        yield from self._fit(at, self._named, "named")
        if token.kind == "trend" and token.name in ("up", "down"):
            before, after = (
                [self._sentence[p].number for p in self._places(*_VALUES) if (p - at) * s > 0] for s in (-1, 1)
            )
            for name, ends in (("from and to", after[:2]), ("to and from", [*after[:1], *before[-1:]])):
                yield f"{name} {(ends[0] < ends[1]) == (token.name == 'up')}" if len(ends) == 2 else ""
        if token.kind == "beyond":
            yield f"has a limit {self._limit(at) is not None}"
        if token.kind in ("date", "time", "span"):
            yield from self._fit(at, self._facts.entries.get("encounter", ()), "encounter")
        if token.kind in ("date", "time", "span", "number"):
            yield from self._fit(at, self._facts.asked_for, "asked for")
        if token.kind in ("flag", "trend", "frequency", "route", "beyond"):
            yield token.name
            traits = (trait for entry in subject if entry.marks & {"latest", "new"} for trait in entry.traits)
            yield from (f"but {trait}" for trait in traits if (token.kind == "trend") == trait.startswith(_TRENDS))
        if token.kind == "trend" and any(f"{token.name} overall" in e.traits for e in subject if "latest" in e.marks):
            yield "overall"
        if token.kind == "date":
            pattern = day_pattern(token.text, self._facts.now)
            yield from (f"in the {place}" for place, text in self._facts.texts.items() if re.search(pattern, text))
            yield "now" * bool(re.search(pattern, self._facts.moment))
            yield "cutoff" * any(re.search(pattern, day) for day in self._facts.cutoffs)
            yield "birth" * bool(re.search(pattern, self._facts.patient.get("birthDate", "")))
        if token.kind == "span":
            days = days_in(token)
            yield f"length {bisect((0.01, 0.04, 0.3, 0.9, 1.5, 8, 25, 100, 400), days)}"
            yield "age" * (token.number == self._facts.age)
            hours = [usage["hours"] for usage in self._facts.usages if "hours" in usage]
            yield f"infusion {round(days * 24, 3) in hours}" * bool(hours)
            ages = [self._facts.days_since(entry.time[:10]) for entry in subject[-_MOST_RESULTS:] if entry.time]
            yield "interval" * any(abs(abs(a - b) - days) <= days / 4 for a, b in combinations(ages, 2))

    def _beside(self, at: int, place: int, side: str) -> Iterator[str]:
        """Against the value at another place: the claim may be said of it, or be a second value of the same test."""
        token, value = self._sentence[at], self._sentence[place]
        entries = self._agreeing(place, self._subject(place))
        if token.kind not in _VALUES:
            yield from [f"value {side} {bool(self._agreeing(at, entries))}"] if entries else ()
            if token.kind == "beyond" and side == "before":
                yield f"as stated {self._is_beyond(at, Entry('', frozenset(), (value.number,)))}"
        elif side == "before" and self._subject(at) == self._subject(place):
            yield "greater" if token.number > value.number else "smaller" if token.number < value.number else "equal"
            pairs = ((one.time, other.time) for one in self._agreeing(at, self._subject(at)) for other in entries)
            yield from ("later" if one > other else "sooner" for one, other in pairs if one and other and one != other)

    def _of_a_value(self, at: int) -> Iterator[str]:
        """The ways in which a number can be worked out."""
        facts, token, subject = self._facts, self._sentence[at], self._subject(at)
        levels = [entry.values[0] for entry in subject if entry.values][-_MOST_RESULTS:]
        others = [self._sentence[p].number for p in self._places("number", "amount") if p != at][:6]
        doses = [in_unit(dose, unit, token.unit)[0] for dose, unit in facts.new_doses]
        a_day = [DOSES_A_DAY.get(name, 1) for usage in facts.usages for name in usage.get("frequencies", ())]
        steps = [step for a, b in permutations(others, 2) for step in (a + b, a - b, a * b, a / (b or 1))]
        gaps = [abs(level - limit) for level in (*levels[-2:], *facts.figures.values()) for limit in facts.numbers]
        limits = [*filter(None, map(facts.limits.get, self._tests_before(at)))][:1]
        factors = {OTHER_UNITS[test] for test in self._tests_before(at)[:3] if test in OTHER_UNITS}
        ways: dict[str, Iterable[float]] = {
            "rule": facts.numbers,
            "its limit": limits,
            "end of its range": (end + step for entry in subject for end in entry.ends for step in (0, 1)),
            "figure": facts.figures.values(),
            "any latest": (value for entry in facts.latest for value in entry.values),
            "converted": (value * factor for factor in factors for value in (*levels[-3:], *others)),
            "age": [facts.age or -1],
            "difference": (abs(a - b) for a, b in combinations(levels, 2)),
            "percent": (100 * abs(b / a - 1) for a, b in combinations(levels, 2) if a and "%" in token.text),
            "mean": (sum(levels[start:]) / len(levels[start:]) for start in range(len(levels) - 1)),
            "total": (sum(levels[start:]) for start in range(len(levels) - 1)),
            "gap": gaps,
            "gap to its limit": (abs(level - limit) for level in levels[-2:] for limit in limits),
            "one step": steps,
            "two steps": (
                v for a in steps for b in others for v in (a + b, a - b, a * b, a / (b or 1)) if 2 < len(others) < 5
            ),
            "sum": [sum(others), sum(others) / (len(others) or 1)],
            "repeated": others,
            "new dose": doses,
            "half the dose": (dose / 2 for dose in doses),
            "twice the dose": (dose * 2 for dose in doses),
            "a day's dose": (dose * count for dose in doses for count in a_day),
            "taken in a day": (
                dose * DOSES_A_DAY[name] for e in subject for dose in e.values for name in e.traits & DOSES_A_DAY.keys()
            ),
            "makes the dose": (dose / other for dose in doses for other in others if other),
            "rate": (usage["per_hour"][0] for usage in facts.usages if "per_hour" in usage),
        }
        for name, mark in (("problems", "active Condition"), ("orders", "active MedicationRequest")):
            ways[name] = [facts.counts.get(mark, 0)]
        ways["orders after"] = [facts.counts.get("active MedicationRequest", 0) + len(facts.new_doses)]
        ways["resolved"] = [facts.counts.get("resolved Condition", 0)]
        ways["notes"] = [facts.counts["current DocumentReference"] - earlier for earlier in (0, 1)]
        ways["things named"] = [len(self._things), sum(place > at for place in self._things)]
        ways["numbers named"] = [len(self._places(*_VALUES)) - 1]
        ways["writes"] = [len(facts.wanted), *Counter(write["resourceType"] for write in facts.wanted).values()]
        ways["results"] = [sum(bool(entry.marks & {"latest", "earlier"}) for entry in subject)]
        number, margin = token.number, token.margin
        yield from (name for name, values in ways.items() if any(abs(number - value) <= margin for value in values))
        yield f"digits {min(len(f'{number:g}'.replace('.', '').strip('0')), 4)}"
        yield f"size {bisect((0.5, 1, 1.5, 2.5, 5, 13), number)} {'.' in token.text} {number % 5 == 0}"
        yield from (f"={number:g} of {test}" for test in self._tests_before(at)[:1] if number * 2 % 1 == 0)
        yield "about" * any(abs(number - level) <= 0.04 * level for level in levels)
        unit, units = token.unit, {entry.unit for entry in subject if not entry.marks & {"in another unit"}}
        if token.kind == "amount":
            yield f"{'tablets' if re.match('tab|pil|cap', unit) else unit}"
            yield "a rate" * bool(re.search("/|per |an h", token.text))
            yield from ("above the dose" if number > dose else "below the dose" for dose in doses if dose != number)
        elif unit in CONCENTRATIONS and units & CONCENTRATIONS:
            yield f"unit {unit in units}"

    def _of_a_thing(self, at: int) -> Iterator[str]:
        token, entries = self._sentence[at], self._entries[at]
        current = (entry for entry in entries if token.kind != "test" or "earlier" not in entry.marks)
        yield from _marks(current) or ["none"]
        yield "earlier" * any(entry in self._earlier for entry in entries)
        yield "the only one" * (len(self._things) == 1)
        yield "topic" * any(entry in self._topic for entry in entries)
        yield "class" * (token.name != token.text and "|" in token.name)
        for latest in (entry for entry in entries if entry.marks & {"latest", "newest"}):
            yield from (f"is {trait}" for trait in latest.traits if latest.values)
            yield f"age {bisect((1, 7, 60, 183, 366), self._facts.days_since(latest.time[:10]) if latest.time else 0)}"
            if token.name in self._facts.limits and latest.values:
                yield f"over the limit {latest.values[0] > self._facts.limits[token.name]}"
        if token.kind == "state":
            flagged = [entry for entry in entries if token.name.partition(":")[2] in entry.traits]
            yield from (f"shown by {mark}" for mark in _marks(flagged) or ["none"])
        if token.kind == "test":
            orders = (name for name, found in self._facts.entries.items() if "new MedicationRequest" in _marks(found))
            yield "as a drug" * any(name.startswith(token.name) for name in orders)
        # What is said of a list is said of each of its members.
        for kind in ("flag", "trend", "date", "beyond", "number", "amount"):
            for side, step in (("before", -1), ("after", 1)):
                if (claim := self._near(at, step, self._places(kind))) is not None and entries:
                    marks = _marks(self._agreeing(claim, entries))
                    yield f"{kind} {side} {'now' if marks & {'latest', 'newest', 'new'} else bool(marks)}"

    def _of_the_text(self, at: int) -> Iterator[str]:
        """Where else its words stand, and what the chart has of the patient."""
        facts, token = self._facts, self._sentence[at]
        words = words_in(token.text)
        before = words_in(self._sentence[at - 1].text)[-1:] if at else []
        for place, phrases in (*facts.phrases.items(), ("it", self._fields)) if words else ():
            if phrases.issuperset(words):
                yield f"{place} has it"
                yield f"{place} has the pair" * (" ".join([*(before or "-"), words[0]]) in phrases)
        yield "its name has it" * self._name.issuperset(token.text.split())
        if token.kind == "person" or (token.kind == "age" and token.text[-1] in "fm"):
            sex = "female" if has(r"she|her|mrs|ms|woman|female|\d+ ?f", token.text) else "male"
            yield f"sex {sex == facts.patient.get('gender', sex)}"
        if token.kind == "age":
            yield f"age {token.number == facts.age}"
        if token.kind == "id":
            name = re.escape(token.text.rpartition("/")[2])
            yield from [f"in the {place}" for place, text in facts.texts.items() if has(name, text)] or ["unknown"]
        if token.kind == "stage":
            rates = (entry.values[0] for entry in facts.entries.get("egfr", ()) if "latest" in entry.marks)
            yield f"stage {any(str(5 - bisect((15, 30, 60, 90), rate)) in token.text for rate in rates)}"
        yield from (f"{mark}s {min(facts.counts[mark], 2)}" for mark in _kinds_of_entry(token.text))


@lru_cache(maxsize=4096)
def _kinds_of_entry(word: str) -> list[str]:
    return [mark for pattern, mark in _KINDS_OF_ENTRY.items() if re.match(pattern, word)]


def _is_of_a_drug(entry: Entry) -> bool:
    return any(mark.endswith(("MedicationRequest", "AllergyIntolerance")) for mark in entry.marks)

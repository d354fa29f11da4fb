"""Reads `facts.toml`: what textbooks say about standard codes. It is public, so it costs no budget."""

import math
import tomllib
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import ConfigDict

from tokenizer.extract.events import Kind
from tokenizer.stored import Frozen
from tokenizer.terminology.units import respell_unit
from tokenizer.timelines.vocabulary import Token

Interval = tuple[float, float]
Sex = Literal["female", "male"]
ADULT_AGE = 18
# Each hierarchical system, with the characters before the dot. Tables often drop the dot, or a leading zero.
_CATEGORY_WIDTHS = {"ICD9CM": 3, "ICD9Proc": 2, "ICD10CM": 3, "ICD10PCS": 0, "ATC": 0}


class Measure(Frozen):
    loinc: tuple[str, ...]
    units: dict[str, float] | str
    bounds: Interval = (-math.inf, math.inf)
    step: float = 0
    normal: Interval | dict[Sex, Interval] | None = None
    fixed_from_age: float = math.inf


class Growth(Frozen):
    measure: str
    ages: tuple[float, ...]
    least: tuple[float, ...]
    usual: dict[Sex, tuple[float, ...]]
    most: tuple[float, ...]
    scatter: float


class Steady(Frozen):
    name: str
    measure: str
    from_age: float = 0
    at_once: float
    per_day: float


class Relation(Frozen):
    name: str
    result: str
    equals: str | None = None
    at_least: str | None = None
    at_most: str | None = None
    tolerance: float = 0
    hours: float = 0
    from_age: float = 0
    restates: bool = False  # the next relation, which alone is reported as broken


class Restriction(Frozen):
    """Its other fields are lists of codes, each named for its system."""

    model_config = ConfigDict(extra="allow")

    name: str
    sex: Sex | None = None
    ages: Interval = (0, math.inf)
    since_format: int = 2  # of the models that obey it

    def covers(self, system: str, code: str) -> bool:
        return is_listed(system, code, (self.model_extra or {}).get(system, ""))


class Facts(Frozen):
    measures: dict[str, Measure]
    units: dict[str, dict[str, float]]
    steady: tuple[Steady, ...]
    growth: tuple[Growth, ...]
    relations: tuple[Relation, ...]
    restrictions: tuple[Restriction, ...]


class Measured(NamedTuple):
    """A result times `factor` is in its measure's first unit."""

    measure: str
    factor: float


class Allowed(NamedTuple):
    """`sex` is None for anyone. An age in years at the event must be at least `youngest`, and under `oldest`."""

    sex: Sex | None
    youngest: float
    oldest: float


FACTS = Facts.model_validate(tomllib.loads(Path(__file__).with_name("facts.toml").read_text(encoding="utf-8")))
_MEASURE_BY_CODE = {f"LOINC/{code}": name for name, measure in FACTS.measures.items() for code in measure.loinc}


def measure_of(code: str) -> str | None:
    return _MEASURE_BY_CODE.get(code)


def measured_by(code: str, unit: str | None) -> Measured | None:
    """None unless the table knows both the code and the unit."""
    if (name := measure_of(code)) is None:
        return None
    units = FACTS.measures[name].units
    factor = (FACTS.units[units] if isinstance(units, str) else units).get(respell_unit(unit) if unit else "")
    return None if factor is None else Measured(name, factor)


def reference_range(code: str, unit: str | None, *, sex: str | None, age: float) -> Interval | None:
    """An adult's usual interval, in `unit` and with both ends normal. An open end is infinite. Children have none."""
    if age < ADULT_AGE or not (measured := measured_by(code, unit)):
        return None
    normal = FACTS.measures[measured.measure].normal
    if isinstance(normal, dict):
        normal = next((interval for listed, interval in normal.items() if listed == sex), None)
    if normal is None:
        return None
    low, high = (float(f"{end / measured.factor:.3g}") for end in normal)
    return low, high


def is_listed(system: str, code: str, listed: str) -> bool:
    """`listed` has codes and ranges "A..B". In a hierarchy each stands for those below it too."""
    is_hierarchy = system in _CATEGORY_WIDTHS
    if is_hierarchy:
        category, _, rest = code.upper().partition(".")
        code = category.zfill(_CATEGORY_WIDTHS[system]) + rest
    for ends in _ranges_in(listed):
        compared = code[: len(ends[0])] if is_hierarchy else code
        if len(compared) == len(ends[0]) and ends[0] <= compared <= ends[-1]:
            return True
    return False


@cache
def _ranges_in(listed: str) -> list[list[str]]:
    return [[end.replace(".", "") for end in entry.split("..")] for entry in listed.split()]


@cache
def restrictions_on(kind: Kind, spelled: str) -> tuple[Restriction, ...]:
    system, _, code = spelled.partition("/")
    # The WHO's ICD-10 has the same categories, and FHIR gives ICD-9's procedures the address of its diagnoses.
    system = {"ICD10": "ICD10CM", "ICD9CM": "ICD9Proc" if kind is Kind.PROCEDURE else "ICD9CM"}.get(system, system)
    return tuple(restriction for restriction in FACTS.restrictions if restriction.covers(system, code))


def allowed_for(token: Token, format_version: int = 2) -> Allowed:
    """Who can have this token at all. A stored model keeps the restrictions that it was trained with."""
    found = [each for each in restrictions_on(token.kind, token.code) if each.since_format <= format_version]
    return Allowed(
        sex=next((restriction.sex for restriction in found if restriction.sex), None),
        youngest=max((restriction.ages[0] for restriction in found), default=0),
        oldest=min((restriction.ages[1] + 1 for restriction in found), default=math.inf),
    )

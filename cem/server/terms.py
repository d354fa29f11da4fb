"""What a resource can be found by."""

import calendar
import re
import unicodedata
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

import orjson

from cem.server.parameters import FIELDS
from expand.codes import Json

# The field, then one of: a code and its system; a folded text and its spelling; a reference; a number and its unit's
# system, code and text in JSON; the first millisecond of a span and the one after it.
Term = tuple[int, str | float, str | int]
IMPLICIT_SYSTEM = "http://hl7.org/fhir/"  # stands for the system of a plain code, which a resource does not state
_FOREVER = 2**60
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TIME = re.compile(r"(\d{4})(?:-(\d\d)(?:-(\d\d)(?:T(\d\d:\d\d)(:\d\d)?(\.\d+)?(Z|[+-]\d\d:\d\d)?)?)?)?", re.ASCII)
# By type and element, the field, kind and steps of each path that leads into it.
INDEXED: dict[str, dict[str, list[tuple[int, str, list[str]]]]] = {name: {} for name, _, _ in FIELDS}
for (_name, _kind, _path), _field in FIELDS.items():
    INDEXED[_name].setdefault(_path.partition(".")[0], []).append((_field, _kind, _path.split(".")))


@lru_cache(maxsize=4096)
def span(written: str) -> tuple[int, int]:
    """All the time that a FHIR date stands for, at its precision. Without a zone it is UTC. Raises ValueError."""
    if not (parts := _TIME.fullmatch(written)):
        raise ValueError
    year, month, day, minute, second, fraction, zone = parts.groups()
    start = datetime.fromisoformat(
        f"{year}-{month or '01'}-{day or '01'}T{minute or '00:00'}{second or ':00'}{fraction or ''}{zone or 'Z'}"
    )
    days = 1 if day else calendar.monthrange(start.year, start.month)[1] if month else 365 + calendar.isleap(start.year)
    length = 1 if fraction else 1000 if second else 60_000 if minute else days * 86_400_000
    first = (start - _EPOCH) // timedelta(milliseconds=1)
    return first, first + length


def folded(text: str) -> str:
    """Searches for a string ignore case and accents."""
    return "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c)).casefold()


def terms_of(resource: Json) -> list[Term]:
    return [term for element in INDEXED[resource["resourceType"]] for term in terms_in(resource, element)]


def terms_in(resource: Json, element: str) -> list[Term]:
    paths = INDEXED[resource["resourceType"]][element]
    return [term for field, kind, steps in paths for at in _at(resource, steps) for term in _terms(field, kind, at)]


def _terms(field: int, kind: str, value: Any) -> Iterator[Term]:
    if kind == "token":
        value = str(value).lower() if isinstance(value, bool) else value
        yield from ((field, code, system) for code, system in _codes(value) if code)
        yield from ((field + 1, folded(text), "") for text in _texts(value))
    elif kind == "reference" and "reference" in value:
        yield field, value["reference"], ""
    elif kind == "quantity" and "value" in value:
        yield field, float(value["value"]), orjson.dumps([*map(value.get, ("system", "code", "unit"))]).decode()
    elif kind == "string":
        yield field, folded(value), value
    elif kind == "date" and isinstance(value, str):
        yield field, *span(value)
    elif kind == "date":
        start, end = value.get("start"), value.get("end")
        yield field, span(start)[0] if start else -_FOREVER, span(end)[1] if end else _FOREVER


def _at(resource: Json, steps: list[str]) -> list[Any]:
    values: list[Any] = [resource]
    for step in steps:
        if step[0] == "@":
            values = [e for value in values for e in value.get("extension", ()) if e.get("url", "").endswith(step[1:])]
        elif step[0] == "=":
            values = [value for value in values if value.get("system") == step[1:]]
        else:
            found = [value[step] for value in values if step in value]
            values = [one for some in found for one in (some if isinstance(some, list) else (some,))]
    return values


def _codes(value: Json | str) -> Iterator[tuple[str | None, str]]:
    """Of a code, Coding, CodeableConcept, Identifier or ContactPoint."""
    codings = [{"code": value, "system": IMPLICIT_SYSTEM}] if isinstance(value, str) else value.get("coding", [value])
    for coding in codings:
        yield coding.get("code") or coding.get("value"), coding.get("system", "")


def _texts(value: Json | str) -> set[str]:
    holders = [] if isinstance(value, str) else [value, *value.get("coding", ()), value.get("type", {})]
    return {holder[name] for holder in holders for name in ("text", "display") if name in holder}

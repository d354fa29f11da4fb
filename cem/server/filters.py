"""Turns a search's filters into SQL over `resources r`, and each of their values into a test of a row of `terms`.

Whatever it does not understand is refused, never ignored.
"""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from cem.server.outcomes import Refusal
from cem.server.parameters import FIELDS, OF_META, PARAMETERS, REFERENCE_FIELDS, Parameter, fields_of, names_of_kind
from cem.server.terms import IMPLICIT_SYSTEM, folded, span

Query = Sequence[tuple[str, str]]
CONTROLS = ("_count", "_offset", "_after", "_sort", "_summary", "_total", "_format", "_pretty", "_elements")
INCLUDES = ("_include", "_revinclude")
_MODIFIERS = {"token": ("text", "not"), "string": ("exact", "contains"), "reference": tuple(PARAMETERS)}
_NARROWEST_FIRST = ("reference", "string", "token", "date", "quantity")
_BOOLEANS = ("active", "deceased")
_ADDRESS = "r.type || '/' || r.id"
# Whether the episode `:layer` sees the row `r` of `resources`.
VISIBLE = """(
    (+r.layer = 0 AND r.place NOT IN (SELECT place FROM resources WHERE layer = :layer))
    OR (+r.layer = :layer AND r.body IS NOT NULL)
)"""
# A term's span runs from `value` up to `more`, and the span searched for from `start` up to `end`.
_DATE_PREFIXES = {
    "eq": "value >= {start} AND more <= {end}",
    "ne": "NOT (value >= {start} AND more <= {end})",
    "gt": "more > {end}",
    "ge": "more > {start}",
    "lt": "value < {start}",
    "le": "value < {end}",
    "sa": "value >= {end}",
    "eb": "more <= {start}",
}
# As in R4, a number is equal within its last digit, and greater or less exactly.
_NUMBER_PREFIXES = {
    "eq": "value >= {low} AND value < {high}",
    "ne": "NOT (value >= {low} AND value < {high})",
    "gt": "value > {number}",
    "ge": "value >= {number}",
    "lt": "value < {number}",
    "le": "value <= {number}",
    "sa": "value >= {high}",
    "eb": "value < {low}",
    "ap": "abs(value - {number}) <= abs({number}) / 10",
}
_UNIT = "CASE WHEN json_valid(more) THEN json_extract(more, '$[{}]') END"  # SQLite may try it on other fields first
_NUMBER = re.compile(r"-?\d{1,20}(\.\d{1,20})?([eE][+-]?\d{1,2})?", re.ASCII)


class Bindings(dict[str, Any]):
    """The values of a statement. Nothing that a client typed is ever in the SQL itself."""

    def __call__(self, value: Any) -> str:
        name = f"v{len(self)}"
        self[name] = value
        return f":{name}"


class _Filter(NamedTuple):
    """The narrowest filter `finds` the candidates, and the others only `check` each of them."""

    breadth: int
    finds: str | None
    checks: str


def where(resource_type: str, query: Query, bind: Bindings) -> str:
    filters = sorted((_filter(resource_type, *pair, bind) for pair in query), key=lambda each: each.breadth)
    leader = next((each for each in filters if each.finds), None)
    finds = leader.finds if leader else f"r.type = {bind(resource_type)}"
    return " AND ".join([f"{finds}", *(each.checks for each in filters if each is not leader)])


def parameter_of(resource_type: str, name: str, kind: str | None = None) -> Parameter:
    if resource_type not in PARAMETERS:
        raise Refusal(400, f"There is no resource type {resource_type!r} here. Use {', '.join(sorted(PARAMETERS))}.")
    known = names_of_kind(resource_type, kind) if kind else list(PARAMETERS[resource_type])
    if name not in known:
        general = () if kind else ("_id", *OF_META, "_has", *INCLUDES, *CONTROLS)
        choices = ", ".join([*sorted(known), *general]) or "another"
        raise Refusal(400, f"{resource_type} has no {kind or 'search'} parameter {name!r} here. Use {choices}.")
    return PARAMETERS[resource_type][name]


def in_fields(fields: Iterable[int]) -> str:
    return f"field IN ({', '.join(map(str, fields))})"


def referring(fields: Iterable[int], targets: str) -> str:
    """The keys of resources that refer, in these fields, to a resource for which `targets` holds."""
    addresses = f"SELECT {_ADDRESS} FROM resources r WHERE {targets} AND {VISIBLE}"
    return f"SELECT resource FROM terms WHERE {in_fields(fields)} AND value IN ({addresses})"


def referred_to(fields: Iterable[int], sources: str) -> str:
    """The keys of resources to which one for which `sources` holds refers, in these fields."""
    return f"""SELECT target.key FROM (
        SELECT DISTINCT value, instr(value, '/') AS slash FROM resources r CROSS JOIN terms ON resource = r.key
        WHERE {sources} AND {VISIBLE} AND +{in_fields(fields)}
    ) CROSS JOIN resources target ON type = substr(value, 1, slash - 1) AND id = substr(value, slash + 1)"""


def everything(resource_type: str, resource_id: str, query: Query, bind: Bindings) -> str:
    """`$everything`: a resource, all that refers to it, and all that those refer to."""
    focus = f"r.type = {bind(resource_type)} AND r.id = {bind(resource_id)}"
    clauses = [f"r.key IN (SELECT key FROM resources r WHERE {focus} UNION {referring(REFERENCE_FIELDS, focus)})"]
    types = []
    for name, value in query:
        if name == "_type":
            types += [each.strip() for each in value.split(",")]
        elif name in ("start", "end"):
            clauses.append(_in_care_period(name, value, bind))
        else:
            raise Refusal(400, f"$everything takes start, end, _type, _count and _elements here, not {name!r}.")
    if unknown := sorted(set(types) - PARAMETERS.keys()):
        raise Refusal(400, f"_type takes {', '.join(sorted(PARAMETERS))}, not {unknown[0]!r}.")
    sources = " AND ".join(clauses)
    keys = f"SELECT key FROM resources r WHERE {sources} UNION {referred_to(REFERENCE_FIELDS, sources)}"
    return f"r.key IN ({keys})" + (f" AND +r.type IN ({', '.join(map(bind, types))})" if types else "")


def _in_care_period(name: str, value: str, bind: Bindings) -> str:
    """What has no date stays, and so does the patient."""
    dated = in_fields(field for (of, kind, _), field in FIELDS.items() if kind == "date" and of != "Patient")
    test = _value_test(name, Parameter("date", ""), "", ("ge" if name == "start" else "le") + value, bind)
    return f"(NOT {_has_term(dated)} OR {_has_term(f'{dated} AND {test}')})"


def _filter(resource_type: str, key: str, value: str, bind: Bindings) -> _Filter:
    if key == "_id":
        ids = f"r.id IN ({', '.join(map(bind, value.split(',')))})"
        return _Filter(-1, f"r.type = {bind(resource_type)} AND {ids}", ids)
    if key.startswith("_has") or "." in key:
        keys = (_reverse_chain if key.startswith("_has") else _chain)(resource_type, key, value, bind)
        return _Filter(1, f"r.key IN ({keys}) AND +r.type = {bind(resource_type)}", f"+r.key IN ({keys})")
    name, _, modifier = key.partition(":")
    if name in OF_META:
        return _Filter(len(_NARROWEST_FIRST), None, _in_meta(name, modifier, value, bind))
    parameter = parameter_of(resource_type, name)
    fields, breadth = fields_of(resource_type, name), _NARROWEST_FIRST.index(parameter.kind)
    if modifier and modifier not in (modifiers := ("missing", *_MODIFIERS.get(parameter.kind, ()))):
        raise Refusal(400, f"{name} takes no modifier {modifier!r} here. Use :{', :'.join(modifiers)}.")
    if (modifier == "missing" or name in _BOOLEANS) and value not in ("true", "false"):
        raise Refusal(400, f"{key} must be true or false.")
    if name == "deceased" and modifier != "missing":  # R4 takes a time of death as true, and silence as false
        is_dead = _has_term(f"{in_fields(fields)} AND value != 'false'")
        return _Filter(breadth, None, is_dead if (value == "true") != (modifier == "not") else f"NOT {is_dead}")
    if modifier == "missing":
        present = _has_term(in_fields(field + text for field in fields for text in (0, 1)))
        return _Filter(breadth, None, f"NOT {present}" if value == "true" else present)
    within = in_fields(field + (modifier == "text") for field in fields)
    tests = (_value_test(name, parameter, modifier, alternative, bind) for alternative in _split(value, ","))
    either = " OR ".join(f"({within} AND {test})" for test in tests)
    if modifier == "not":
        return _Filter(breadth, None, f"NOT {_has_term(either)}")
    return _Filter(breadth, f"r.key IN (SELECT resource FROM terms WHERE {either})", _has_term(either))


def _in_meta(name: str, modifier: str, value: str, bind: Bindings) -> str:
    kind, terms = OF_META[name]
    if modifier and (kind, modifier) != ("token", "not"):
        raise Refusal(400, f"{name} takes no modifier {modifier!r} here.")
    tests = (_value_test(name, Parameter(kind, ""), "", alternative, bind) for alternative in _split(value, ","))
    return f"{'NOT' if modifier else ''} EXISTS (SELECT 1 FROM ({terms}) WHERE {' OR '.join(tests)})"


def _has_term(test: str) -> str:
    # The plus sign keeps SQLite to the resource's own few terms, away from the index of all values.
    return f"EXISTS (SELECT 1 FROM terms WHERE resource = r.key AND +({test}))"


def _chain(resource_type: str, key: str, value: str, bind: Bindings) -> str:
    link, _, inner = key.partition(".")
    name, _, target = link.partition(":")
    parameter = parameter_of(resource_type, name, "reference")
    return referring(fields_of(resource_type, name), _linked(target or str(parameter.target), inner, value, bind))


def _reverse_chain(resource_type: str, key: str, value: str, bind: Bindings) -> str:
    if key.count(":") < 3 or not key.startswith("_has:"):
        raise Refusal(400, "_has is written like _has:Observation:patient:code=2160-0.")
    _, source, name, inner = key.split(":", 3)
    parameter_of(source, name, "reference")
    return referred_to(fields_of(source, name), _linked(source, inner, value, bind))


def _linked(resource_type: str, key: str, value: str, bind: Bindings) -> str:
    if key.startswith("_has") or "." in key:
        raise Refusal(400, "A chain or _has goes one level deep here. Search in two steps.")
    return where(resource_type, [(key, value)], bind)


def _value_test(name: str, parameter: Parameter, modifier: str, written: str, bind: Bindings) -> str:
    text = _unescaped(written).strip()
    if not text:
        raise Refusal(400, f"{name} has an empty value beside a comma. Remove the comma.")
    if modifier in ("text", "contains"):
        return f"instr(value, {bind(folded(text))})"
    if modifier == "exact":
        return f"value = {bind(folded(text))} AND more = {bind(text)}"
    if parameter.kind == "string":
        return f"value >= {bind(folded(text))} AND value < {bind(folded(text) + chr(0x10FFFF))}"
    if parameter.kind == "reference":
        text = text.partition("/_history/")[0]
        address = "/".join(text.split("/")[-2:]) if "/" in text else f"{modifier or parameter.target}/{text}"
        return f"value = {bind(address)}"
    if parameter.kind == "date":
        return _date_test(name, text, bind)
    first, *rest = map(_unescaped, _split(written.strip(), "|"))
    if parameter.kind == "quantity":
        return _quantity_test(name, first, rest, bind)
    if not rest:
        return f"value = {bind(text)}"
    in_system = f"more IN ({bind(first)}, {bind(IMPLICIT_SYSTEM if first.startswith(IMPLICIT_SYSTEM) else first)})"
    return f"value = {bind(code)} AND {in_system}" if (code := "|".join(rest)) else in_system


def _date_test(name: str, text: str, bind: Bindings) -> str:
    prefix = text[:2] if text[:2] in _DATE_PREFIXES else ""
    try:
        start, end = span(text.removeprefix(prefix).replace(" ", "+"))  # an unescaped plus sign is a space here
    except ValueError:
        raise Refusal(
            400,
            f"{name} takes a time such as 2023-11-13 or 2023-11-13T10:15:00+00:00, after one of "
            f"{', '.join(_DATE_PREFIXES)} or alone, not {text!r}. For a range, give {name} twice.",
        ) from None
    return _DATE_PREFIXES[prefix or "eq"].format(start=bind(start), end=bind(end))


def _quantity_test(name: str, text: str, unit: list[str], bind: Bindings) -> str:
    prefix = text[:2] if text[:2] in _NUMBER_PREFIXES else ""
    if not _NUMBER.fullmatch(text.removeprefix(prefix)) or len(unit) not in (0, 2):
        raise Refusal(
            400,
            f"{name} takes a number such as 5.4, 5.4||mg/dL or 5.4|http://unitsofmeasure.org|mg/dL, after one of "
            f"{', '.join(_NUMBER_PREFIXES)} or alone. For a range, give {name} twice.",
        )
    number = Decimal(text.removeprefix(prefix))
    half = Decimal("0.5").scaleb(int(number.as_tuple().exponent))
    ends = {"number": number, "low": number - half, "high": number + half}
    tests = [_NUMBER_PREFIXES[prefix or "eq"].format(**{end: bind(float(at)) for end, at in ends.items()})]
    system, code = unit or ("", "")
    if system:
        tests.append(f"{_UNIT.format(0)} = {bind(system)}")
    if code:  # without a system, the unit's text counts too
        tests.append(f"{bind(code)} IN ({_UNIT.format(1)}, {_UNIT.format(1 if system else 2)})")
    return " AND ".join(tests)


def _split(text: str, separator: str) -> list[str]:
    """At each separator that no backslash escapes."""
    return re.findall(rf"(?:^|[{separator}])((?:\\.|[^{separator}])*)", text, re.DOTALL)


def _unescaped(text: str) -> str:
    return re.sub(r"\\([\\,|$])", r"\1", text)

"""A search as SQL: its filters, its order, where its page starts, and what is included beside the matches."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

import orjson
from pydantic import Field, StrictFloat, StrictInt, StrictStr, TypeAdapter

from cem.server.filters import (
    CONTROLS,
    INCLUDES,
    Bindings,
    Query,
    everything,
    in_fields,
    parameter_of,
    referred_to,
    referring,
    where,
)
from cem.server.outcomes import Refusal
from cem.server.parameters import PARAMETERS, REFERENCE_FIELDS, fields_of, names_of_kind

PAGE, LARGEST_PAGE = 20, 5000  # as HAPI's default, and as MedAgentBench's graders ask
LONGEST_QUERY, _MOST_VALUES, _MOST_INCLUDED = 2**16, 200, 10**9
_Position = list[Annotated[StrictInt, Field(gt=-(2**63), lt=2**63)] | StrictFloat | StrictStr | None]


class SortKey(NamedTuple):
    sql: str
    descends: bool = False


class Include(NamedTuple):
    fields: Sequence[int]
    is_reverse: bool
    target: str  # the one type to include, if any


@dataclass
class Search:
    """`where`, `order` and `after` are SQL over `resources r`, in which the sort keys are named k0, k1 and so on."""

    where: str
    values: Bindings
    count: int
    order: list[SortKey] = field(default_factory=lambda: [SortKey("r.place")])
    after: str = "TRUE"
    offset: int = 0
    includes: Sequence[Include] = ()


def parse_search(resource_type: str, query: Query, everything_of: str | None = None) -> Search:
    """With `everything_of`, an id, it is the operation `$everything` on that resource."""
    if sum(1 + value.count(",") for name, value in query if name != "_after") > _MOST_VALUES:
        raise Refusal(400, f"A search takes at most {_MOST_VALUES} values. Split it up.")
    if sum(len(name) + len(value) for name, value in query) > LONGEST_QUERY:
        raise Refusal(400, f"A search may have {LONGEST_QUERY:,} characters at most. Split it up.")
    bind, controls = Bindings(), dict(query)
    if everything_of:
        filters = [pair for pair in query if pair[0] not in CONTROLS or pair[0] == "_sort"]
        search = Search(everything(resource_type, everything_of, filters, bind), bind, LARGEST_PAGE)
        search.order.insert(0, SortKey(f"r.type != {bind(resource_type)}"))  # what was asked about comes first
    else:
        filters = [pair for pair in query if pair[0] not in (*CONTROLS, *INCLUDES)]
        search = Search(where(resource_type, filters, bind), bind, PAGE)
    for name in ("_count", "_offset"):
        if not re.fullmatch(r"[0-9]{1,9}", controls.get(name, "0")):
            raise Refusal(400, f"{name} must be a whole number, 0 or more.")
    if controls.get("_total", "none") not in ("accurate", "estimate", "none"):
        raise Refusal(400, "_total must be accurate, estimate or none.")
    wanted = 0 if controls.get("_summary") == "count" else int(controls.get("_count", search.count))
    search.count, search.offset = min(wanted, LARGEST_PAGE), int(controls.get("_offset", 0))
    search.order[:0] = [_sort_key(resource_type, key) for _, key in _listed(query, "_sort")]
    search.includes = [_include(resource_type, *pair) for pair in _listed(query, *INCLUDES)]
    if "_after" in controls:
        search.after = _after(search.order, controls["_after"], bind)
    return search


def next_query(query: Query, position: list[Any]) -> Query:
    """The next page starts after the last row's sort keys, not at a count of rows, which writes would shift."""
    return [
        *(pair for pair in query if pair[0] not in ("_offset", "_after")),
        ("_after", orjson.dumps(position).decode()),
    ]


def included(resource_type: str, ids: list[str], include: Include) -> Search:
    """The search for what one `_include` or `_revinclude` adds to these matches."""
    bind = Bindings()
    matches = (
        f"r.type = {bind(resource_type)} AND r.id IN (SELECT value FROM json_each({bind(orjson.dumps(ids).decode())}))"
    )
    keys = (referring if include.is_reverse else referred_to)(include.fields, matches)
    of_type = f" AND +r.type = {bind(include.target)}" if include.target else ""
    return Search(f"r.key IN ({keys}){of_type}", bind, _MOST_INCLUDED)


def _listed(query: Query, *names: str) -> Iterator[tuple[str, str]]:
    return ((name, each.strip()) for name, value in query if name in names for each in value.split(","))


def _sort_key(resource_type: str, key: str) -> SortKey:
    name, known, descends = key.removeprefix("-"), PARAMETERS[resource_type], key.startswith("-")
    if column := {"_id": "r.id", "_lastUpdated": "r.updated"}.get(name):
        return SortKey(column, descends)
    if name not in known:
        raise Refusal(
            400, f"{resource_type} cannot be sorted by {name!r}. Use _id, _lastUpdated, {', '.join(sorted(known))}."
        )
    of_resource = f"resource = r.key AND +{in_fields(fields_of(resource_type, name))}"
    return SortKey(f"(SELECT {'max' if descends else 'min'}(value) FROM terms WHERE {of_resource})", descends)


def _after(order: list[SortKey], written: str, bind: Bindings) -> str:
    """The first key that differs decides. A row without a value comes last."""
    try:
        pairs = list(zip(order, map(bind, TypeAdapter(_Position).validate_json(written)), strict=True))
    except ValueError:
        raise Refusal(400, "_after does not fit this search. Follow a next link as it is.") from None
    cases = (
        f"WHEN k{number} IS NOT {last} THEN k{number} IS NULL OR k{number} {'<' if key.descends else '>'} {last}"
        for number, (key, last) in enumerate(pairs)
    )
    return f"CASE {' '.join(cases)} END"


def _include(resource_type: str, direction: str, written: str) -> Include:
    is_reverse = direction == "_revinclude"
    if written == "*":
        return Include(REFERENCE_FIELDS, is_reverse, "")
    source, name, target, *surplus = [*written.split(":"), "", ""]
    fits = target in ("", resource_type) if is_reverse else source == resource_type and target in ("", *PARAMETERS)
    if not name or any(surplus) or not fits:
        example = "Patient?_revinclude" if is_reverse else "Observation?_include"
        raise Refusal(400, f"{direction} is written as in {example}=Observation:patient, not {written!r}.")
    if name != "*" or source not in PARAMETERS:
        parameter_of(source, name, "reference")
    names = names_of_kind(source, "reference") if name == "*" else [name]
    return Include([at for each in names for at in fields_of(source, each)], is_reverse, "" if is_reverse else target)

"""A chart as tables of text, short enough for a language model to read whole."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from cem.bench.grading.facts import Resource, leaves, name_in, time_in
from expand.notes.reading import text_of

QUOTED_NOTES = 3  # of visits. Those are written from the tables, and all of them would be most of the text
_UNQUOTED = "(not shown; it tells what the tables hold)"
_UNSHOWN = r"resourceType|(meta|subject|patient|category|content)\..*|.*\.system|.*(Quantity|Duration)\.code"
_UNSHOWN += r"|referenceRange\.\w+\.(unit|code)|.*(route|class|reasonCode)\.(coding\.)?code"
_FILLERS = r"\.(coding|text|reference|display|value)\b|CodeableConcept|DateTime|Quantity|Boolean|dosageInstruction\."
_FILLERS += r"|timing\.repeat\.|doseAndRate\.|dispenseRequest\."


def digest_of(chart: Sequence[Resource]) -> str:
    """A table for each test, and for each other type of resource, with the oldest row first."""
    groups, resources = defaultdict(list), sorted(chart, key=time_in)
    of_visits = [found for found in resources if found["resourceType"] == "DocumentReference" and "context" in found]
    unquoted = {note["id"] for note in of_visits[:-QUOTED_NOTES]}
    for resource in resources:
        kind, cells = resource["resourceType"], _cells(resource)
        if kind == "DocumentReference":
            cells["text"] = _UNQUOTED if resource["id"] in unquoted else re.sub(r"\n+", " / ", text_of(resource))
        groups[kind, name_in(resource) if kind == "Observation" else ""].append(cells)
    text = "\n".join(line for (kind, _), rows in sorted(groups.items()) for line in _table(kind, rows))
    for patient in (resource["id"] for resource in chart[:1]):
        text = f"#N stands for the id {patient}-N.\n" + re.sub(rf"(\w+/)?{re.escape(patient)}-(?=\d)", "#", text)
    return re.sub(r"(?<=T\d\d:\d\d):\d\d\+00:00", "", text)


def _cells(resource: Resource) -> dict[str, str]:
    values = defaultdict[str, list[object]](list)
    for path, value in leaves(resource):
        found = values[re.sub(_FILLERS, "", path)]
        if not (re.fullmatch(_UNSHOWN, path) or (isinstance(value, str) and value in found)):
            found.append(value)
    return {name: ", ".join(map(str, found)) for name, found in values.items() if found}


def _table(kind: str, rows: Sequence[dict[str, str]]) -> Iterator[str]:
    """What all rows share stands once, in the heading."""
    shared = {name: cell for name, cell in rows[0].items() if all(row.get(name) == cell for row in rows)}
    yield f"## {kind}: " + "; ".join(f"{name}={cell}" for name, cell in shared.items())
    if columns := [*dict.fromkeys(name for row in rows for name in row if name not in shared)]:
        yield "|".join(columns)
        yield from ("|".join(row.get(name, "") for name in columns) for row in rows)

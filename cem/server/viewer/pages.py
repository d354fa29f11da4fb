"""The list of patients and each one's chart, as the episode at /fhir has them."""

import re
from collections import defaultdict
from datetime import datetime
from urllib.parse import urlencode

import jinja2
import orjson
from starlette.requests import Request
from starlette.responses import HTMLResponse

from cem.server.filters import Query
from cem.server.search import Search, parse_search
from cem.server.store import Store
from cem.server.viewer import entries, items
from cem.server.viewer.results import course, gauge, series_in
from cem.server.viewer.timeline import timeline
from expand.codes import Json
from tokenizer.extract.events import ENCOUNTER_CLASSES, SEX_CODES

_ON_A_PAGE, _LONGEST_SEARCH, _ALL = 50, 100, 10**9
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'"
}
_FILTERS = {
    "name": "name:contains",
    "record": "identifier",
    "sex": "gender",
    "encounter": "_has:Encounter:patient:class",
    "problem": "_has:Condition:patient:code:text",
    "drug": "_has:MedicationRequest:patient:code:text",
}
_AGES = ("youngest", "oldest")
_CHOICES = {"sex": {sex: sex for sex in SEX_CODES}, "encounter": ENCOUNTER_CLASSES}
_ON_THE_TIMELINE = {"Visits": "Encounter", "Problems": "Condition", "Drugs": "MedicationRequest"}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("cem.server.viewer"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(course=course, gauge=gauge, choices=_CHOICES, Standing=items.Standing)
_TEMPLATES.filters["figure"] = lambda number: f"{number:.10g}"


class Viewer:
    def __init__(self, store: Store, layer: int, now: datetime) -> None:
        self._store, self._layer, self._now = store, layer, now

    async def patients(self, request: Request) -> HTMLResponse:
        typed = {field: request.query_params.get(field, "").strip() for field in (*_FILTERS, *_AGES)}
        page = int(number) if re.fullmatch(r"[1-9][0-9]{0,5}", number := request.query_params.get("page", "")) else 1
        query = [(name, word) for field, name in _FILTERS.items() for word in _words(field, typed[field])]
        query.append(("_sort", "family,given,_id"))
        youngest, oldest = (int(typed[end]) if re.fullmatch(r"[0-9]{1,3}", typed[end]) else None for end in _AGES)
        skipped = (page - 1) * _ON_A_PAGE
        if youngest is None and oldest is None:
            search = parse_search("Patient", [*query, ("_offset", str(skipped))])
            people, total = self._people(search, _ON_A_PAGE), self._store.count(self._layer, search)
        else:  # no search parameter gives the age at death
            ages = range(youngest or 0, 1000 if oldest is None else oldest + 1)
            matches = [person for person in self._people(parse_search("Patient", query)) if person.age in ages]
            people, total = matches[skipped : skipped + _ON_A_PAGE], len(matches)
        near = {"Previous": page - 1} if page > 1 else {}
        near |= {"Next": page + 1} if skipped + _ON_A_PAGE < total else {}
        links = {text: "?" + urlencode(typed | {"page": str(to)}) for text, to in near.items()}
        rows = list(map(self._row, people))
        return _page("patients.html", 200, typed=typed, rows=rows, skipped=skipped, total=total, links=links)

    async def chart(self, request: Request) -> HTMLResponse:
        patient_id = request.path_params["id"]
        if not (stored := self._store.read(self._layer, "Patient", patient_id)[0]):
            return _page("nobody.html", 404)
        chart: dict[str, list[Json]] = defaultdict(list)
        for resource in self._found(parse_search("Patient", [], everything_of=patient_id)):
            chart[resource["resourceType"]].append(resource)
        found = {name: items.items_of(chart[name]) for types in entries.LISTS.values() for name in types}
        documents = sorted(chart["DocumentReference"], key=lambda note: items.instant(items.time_of(note)))
        return _page(
            "chart.html",
            200,
            person=items.person(orjson.loads(stored), self._now),
            timeline=timeline({title: found[name] for title, name in _ON_THE_TIMELINE.items()}, found["Encounter"]),
            lists={
                heading: entries.listed((i for name in types for i in found[name]), joined="Encounter" not in types)
                for heading, types in entries.LISTS.items()
            },
            results=series_in(chart["Observation"]),
            notes=list(map(items.note, reversed(documents))),
        )

    def _row(self, person: items.Person) -> Json:
        of_patient: Query = [("patient", person.id)]
        visits, problems, drugs = (
            items.items_of(self._found(parse_search(name, of_patient))) for name in _ON_THE_TIMELINE.values()
        )
        return {
            "person": person,
            "visits": entries.listed(visits, joined=False),
            "problems": entries.names(problems),
            "drugs": entries.names(drugs),
        }

    def _people(self, search: Search, most: int = _ALL) -> list[items.Person]:
        return [items.person(patient, self._now) for patient in self._found(search, most)]

    def _found(self, search: Search, most: int = _ALL) -> list[Json]:
        search.count = most
        return [orjson.loads(row.body) for row in self._store.search(self._layer, search)][:most]


def _words(field: str, typed: str) -> list[str]:
    """As search values. Each word of a name is looked for apart, since given and family names are stored so."""
    text = re.sub(r"[\\,|]", r"\\\g<0>", typed[:_LONGEST_SEARCH])
    return text.split() if field == "name" or not text else [text]


def _page(template: str, status: int, **values: object) -> HTMLResponse:
    return HTMLResponse(_TEMPLATES.get_template(template).render(values), status, _HEADERS)

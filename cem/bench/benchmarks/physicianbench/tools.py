"""PhysicianBench's fourteen tools, with its own arguments and replies. What they create is in `orders.py`."""

import re
from functools import cache, partial
from itertools import accumulate
from pathlib import PurePosixPath
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlencode

from pydantic import BaseModel, Field, SkipValidation

from cem.bench.benchmarks.physicianbench.orders import WRITERS, Writer
from cem.bench.task import as_text, parsed
from cem.bench.tools.session import Session
from cem.bench.tools.tool import ActionError, Tool, arguments_model, tool
from expand.codes import Json
from expand.notes.reading import text_of


class Searcher(NamedTuple):
    resource_type: str
    parameters: str
    page: int
    pages: int
    category: str | None = None  # the one that it always searches


_NAMES = (
    "identifier name family given birthdate gender legal-sex telecom address "
    "address-city address-state address-postalcode own-name own-prefix partner-name partner-prefix"
)
SEARCHERS = {
    "fhir_patient_search_demographics": Searcher("Patient", _NAMES, 50, 6),
    "fhir_condition_search_problems": Searcher(
        "Condition", "patient subject clinical-status category code onset-date", 10, 1
    ),
    "fhir_observation_search_labs": Searcher("Observation", "patient subject category code date", 50, 2),
    "fhir_observation_search_vitals": Searcher("Observation", "patient subject category code date", 50, 2),
    "fhir_observation_search_social_history": Searcher(
        "Observation", "patient subject code date", 50, 2, "social-history"
    ),
    "fhir_procedure_search_orders": Searcher("Procedure", "patient subject category date", 50, 2),
    "fhir_medication_request_search_orders": Searcher(
        "MedicationRequest", "patient subject category status intent authoredon date", 50, 2
    ),
    "fhir_document_reference_search_clinical_notes": Searcher(
        "DocumentReference", "patient subject category type date encounter", 5, 2
    ),
    "fhir_service_request_search": Searcher(
        "ServiceRequest", "patient subject status intent category code authored requester performer encounter", 50, 2
    ),
}
CREATORS = {name: writer.resource_type for name, writer in WRITERS.items()}
_TYPES: dict[str, type] = dict.fromkeys(("dose_value", "duration_value", "dispense_quantity"), float)
_TYPES |= dict.fromkeys(("num_refills", "minutes_duration"), int)
_EXAMPLES = {
    "patient_reference": "Patient/ID",
    "requester_reference": "Practitioner/ID",
    "practitioner_reference": "Practitioner/ID",
    "dose_unit": "mg",
    "frequency_text": "once daily",
    "route_code": "26643006, from SNOMED CT",
    "route_display": "oral",
    "code_code": "a LOINC code, or one of code_system",
}
_SEARCH_VALUE = "A FHIR search value. A date may start with ge, gt, le or lt."
LONGEST_RESULT = 10_000  # characters of a tool's result that a model sees
_MOST_PAGES, _LONGEST_FILE, _MOST_FILES = 20, 1_000_000, 100
_IS_REFERRAL = re.compile(
    "consult|refer(ral|ring| to)|(cardi|dermat|endocrin|gastroenter|hemat|nephr|onc|pulmon|rheumat|ur)ology", re.I
)


class ChartTools:
    """The server checks each write, and its refusal goes back to the agent."""

    def __init__(self, session: Session) -> None:
        self._session, self.files = session, dict[str, str]()
        self.tools = [*map(self._searcher, SEARCHERS), *map(self._writer, WRITERS), tool(self.write_file)]

    def write_file(
        self,
        file_path: Annotated[str, "Such as /workspace/output/note.md."],
        content: Annotated[str, "Its text."],
        mode: Annotated[str, "w replaces the file, and a adds to it."] = "w",
    ) -> str:
        """Write a file in the workspace."""
        place = PurePosixPath("/workspace", file_path)
        if str(place.parent) != "/workspace/output" or not re.fullmatch(r"\w[\w .-]{0,99}", place.name, re.ASCII):
            raise ActionError("Give a plain file name under /workspace/output/.")
        text = content if mode == "w" else self.files.get(place.name, "") + content
        if len(text) > _LONGEST_FILE or len(self.files.keys() | {place.name}) > _MOST_FILES:
            raise ActionError(f"The workspace holds {_MOST_FILES} files of {_LONGEST_FILE:,} characters at most.")
        self.files[place.name] = text
        return as_text({"status": "ok", "path": str(place), "bytes_written": len(content)})

    def _searcher(self, name: str) -> Tool:
        searcher = SEARCHERS[name]
        purpose = f"Search {searcher.resource_type}. Results come in no particular order."
        return Tool(name, purpose, _search_arguments(searcher), partial(self._search, searcher), "reads")

    def _writer(self, name: str) -> Tool:
        return Tool(name, WRITERS[name].purpose, _write_arguments(name), partial(self._write, WRITERS[name]), "adds")

    def _search(self, searcher: Searcher, **arguments: Any) -> str:
        most_pages = min(max(arguments.pop("page_limit", searcher.pages), 1), _MOST_PAGES)
        query = {"_count": arguments.pop("count", searcher.page), "category": searcher.category or ""}
        query |= {name.replace("_", "-"): value for name, value in arguments.items()}
        stated = urlencode({name: value for name, value in query.items() if value != ""}, doseq=True)
        links, resources, total, pages = [f"{searcher.resource_type}?{stated}"], list[Json](), 0, 0
        while links and pages < most_pages:
            reply, pages = self._session.send("GET", links[0]), pages + 1
            if (page := parsed(reply) or {}).get("resourceType") != "Bundle":
                return reply
            total, links = page["total"], [link["url"] for link in page["link"] if link["relation"] == "next"]
            resources += [_readable(entry["resource"]) for entry in page.get("entry", ())]
        sizes = accumulate(len(as_text(resource)) + 1 for resource in resources)
        shown = resources[: sum(size < LONGEST_RESULT - 200 for size in sizes)]
        warning = {"warning": "Not all are shown. Narrow by date, code or status."} if len(shown) < total else {}
        return as_text({"entries": shown, "total": total, "pages": pages} | warning)

    def _write(self, writer: Writer, **arguments: Any) -> str:
        if _IS_REFERRAL.search(arguments.get("description", "")) and not arguments.get("based_on"):
            raise ActionError("A referral is ordered first; give its ServiceRequest as based_on.")
        resource = {"resourceType": writer.resource_type} | writer.resource(arguments)
        return self._session.send("POST", writer.resource_type, resource)


@cache
def _search_arguments(searcher: Searcher) -> type[BaseModel]:
    value = (SkipValidation[str], Field(None, description=_SEARCH_VALUE))  # a list of two dates is a range
    return arguments_model(
        dict.fromkeys(searcher.parameters.replace("-", "_").split(), value)
        | {"count": (int, Field(None, description=f"Results in a page; {searcher.page} if not given."))}
        | {"page_limit": (int, Field(None, description=f"Pages to get; {searcher.pages} if not given."))}
    )


@cache
def _write_arguments(tool_name: str) -> type[BaseModel]:
    writer, examples = WRITERS[tool_name], {name: f"Such as {example}." for name, example in _EXAMPLES.items()}
    defaults = dict.fromkeys(writer.required.split(), ...) | dict.fromkeys(writer.optional.split()) | writer.defaults
    return arguments_model(
        {
            name: (_TYPES.get(name, str), Field(default, description=examples.get(name)))
            for name, default in defaults.items()
        }
    )


def _readable(resource: Json) -> Json:
    shown = {name: value for name, value in resource.items() if name != "meta"}
    if resource["resourceType"] == "DocumentReference":
        shown["content"] = [{"attachment": {"text": text_of(resource)}}]
    return shown

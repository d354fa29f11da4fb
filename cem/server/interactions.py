"""FHIR's interactions and operations on one episode's view of the store."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from cem.server.filters import Query
from cem.server.outcomes import Fault, Refusal, findings, information
from cem.server.parameters import PARAMETERS
from cem.server.search import parse_search
from cem.server.searchsets import Replies
from cem.server.store import Store
from cem.server.validation import faults_of, mended, references_in
from expand.codes import Json

HAVE_EVERYTHING = ("Patient", "Encounter")
_ID = re.compile(r"[A-Za-z0-9.-]{1,64}")
_RELATIVE = re.compile(rf"([A-Z][A-Za-z]+)/({_ID.pattern})")
_VERSIONED = re.compile(rf"{_RELATIVE.pattern}/_history/([0-9]{{1,9}})")
_CONDITIONAL = re.compile(r"([A-Z][A-Za-z]+)\?(.+)")
_SHAPING = ("_elements", "_summary")
_OPERATION = re.compile(r"(?P<on>.*?)/?(?<![^/])(?P<name>_search|\$[^/]*)", re.DOTALL)
_NOWHERE = "leads nowhere. Write Type/id of a resource that exists, or a search that finds exactly one"


class Reply(NamedTuple):
    status: int
    body: Any = None
    location: str | None = None  # of the version that was written
    version: int | None = None


def require_type(name: str) -> None:
    if name not in PARAMETERS:
        raise Refusal(404, f"There is no resource type {name!r} here. Use one of {', '.join(sorted(PARAMETERS))}.")


def only_reads(method: str, path: str) -> bool:
    return method == "GET" or _OPERATION.fullmatch(path) is not None


class View:
    """Answers one HTTP request. Writes belong inside `atomically`."""

    def __init__(self, store: Store, layer: int, base: str) -> None:
        self.base, self._store, self._layer = base, store, layer
        self._replies = Replies(store, layer, base)
        self._written: list[Json] = []
        self._deleted: list[tuple[str, str]] = []
        self._new_ids = (f"new-{number}" for number in count(store.count_writes(layer) + 1))

    @contextmanager
    def atomically(self) -> Iterator[None]:
        """References may dangle until the end, where one that still does undoes every write."""
        self._written, self._deleted = [], []
        with self._store.atomically():
            yield
            for resource in self._written:
                for _, target in self._dangling(resource):
                    raise Refusal(400, f"The reference {target!r} {_NOWHERE}.")
            for name, resource_id in self._deleted:
                is_gone = self._store.read(self._layer, name, resource_id)[0] is None
                if is_gone and (referrer := self._store.referrer(self._layer, name, resource_id)):
                    raise Refusal(409, f"{name}/{resource_id} cannot be deleted while {referrer} refers to it.")

    def answer(
        self, method: str, path: str, query: Query, body: Any, conditions: Mapping[str, str], new_id: str | None = None
    ) -> Reply:
        query = [(name, value) for name, value in query if value.strip()]  # R4 ignores an empty parameter
        if operation := _OPERATION.fullmatch(path):
            return Reply(200, self._operate(method, operation["on"], operation["name"], query, body))
        resource_type, _, resource_id = path.partition("/")
        require_type(resource_type)
        if method == "GET" and not resource_id:
            return Reply(200, self._replies.searchset(resource_type, query, parse_search(resource_type, query)))
        allowed = ("_format", "_pretty", *(_SHAPING if method == "GET" else ()))
        if unknown := [name for name, _ in query if name not in allowed]:
            raise Refusal(400, f"Only a search, GET {resource_type}?..., takes a parameter such as {unknown[0]!r}.")
        if "if-none-exist" in conditions:
            raise Refusal(400, "There is no conditional create here. Search first, then create.")
        if method == "POST" and not resource_id:
            return self._put(resource_type, new_id or self.unused_id(resource_type), body, is_create=True)
        if method not in ("GET", "PUT", "DELETE") or not resource_id:
            raise Refusal(405, f"Use GET or POST on {resource_type}, and GET, PUT or DELETE on {resource_type}/ID.")
        if versioned := _VERSIONED.fullmatch(path):
            if method != "GET":
                raise Refusal(405, f"A past version can only be read. Write to {resource_type}/{versioned[2]}.")
            return self._past(versioned, query)
        if path.endswith("/_history"):
            raise Refusal(405, f"There is no list of history here. Read a version, as {resource_type}/ID/_history/1.")
        if not _ID.fullmatch(resource_id):
            raise Refusal(400, f"{resource_id!r} is not an id: those have 1 to 64 letters, digits, dashes and dots.")
        stored, version = self._store.read(self._layer, resource_type, resource_id)
        if conditions.get("if-match", str(version)).removeprefix("W/").strip('"') != str(version):
            raise Refusal(412, f"{resource_type}/{resource_id} is at version {version}. Read it again.")
        if method == "PUT":
            return self._put(resource_type, resource_id, body, is_create=False)
        if method == "DELETE" and stored is None:
            return Reply(200, information(f"There is no {path}, so nothing was deleted."))
        if method == "DELETE":
            self._store.write(self._layer, resource_type, resource_id, version + 1, None)
            self._deleted.append((resource_type, resource_id))
            return Reply(200, information(f"{path} is deleted."))
        return Reply(200, self._replies.resource(self._existing(resource_type, resource_id), query), version=version)

    def unused_id(self, resource_type: str) -> str:
        return next(new for new in self._new_ids if not self._store.read(self._layer, resource_type, new)[1])

    def faults_in(self, body: Any, resource_type: str = "", resource_id: str = "") -> list[Fault]:
        """Why a write of `body` would be refused: an update if there is an id, or else a create."""
        name = body.get("resourceType") if isinstance(body, dict) else None
        if name not in (choices := [resource_type] if resource_type else sorted(PARAMETERS)):
            wanted = " or ".join(choices)
            return [Fault("resourceType", f"the body must be a JSON object whose resourceType is {wanted}")]
        if resource_id and body.get("id") != resource_id:
            return [Fault(f"{name}.id", f'it must be "{resource_id}", as in the address')]
        resource = mended(body) | {"id": resource_id or "new"}
        if faults := faults_of(resource):
            return faults
        self._resolve(resource)
        return [Fault(f"{name}{path}.reference", f"{target!r} {_NOWHERE}") for path, target in self._dangling(resource)]

    def _operate(self, method: str, on: str, name: str, query: Query, body: Any) -> Json:
        resource_type, _, resource_id = on.partition("/")
        if on:
            require_type(resource_type)
        if (method, name) == ("POST", "$validate"):
            given = {"resource": body} | dict(query) | _parameters(body)
            unknown = given.keys() - {"resource", "mode", "_format", "_pretty"}
            if unknown or given.get("mode", "create") not in ("create", "update"):
                raise Refusal(400, "$validate takes a resource, and the mode create or update. It knows no profiles.")
            return findings(self.faults_in(given["resource"], resource_type, resource_id))
        if method in ("GET", "POST") and name == "_search" and on and not resource_id:
            return self._replies.searchset(on, query, parse_search(on, query))
        if method in ("GET", "POST") and name == "$everything" and resource_id and resource_type in HAVE_EVERYTHING:
            self._existing(resource_type, resource_id)
            query = [*query, *((key, str(value)) for key, value in _parameters(body).items())]
            return self._replies.searchset(f"{on}/{name}", query, parse_search(resource_type, query, resource_id))
        raise Refusal(405, "Use POST Type/_search, POST Type/$validate or GET Patient/ID/$everything.")

    def _existing(self, resource_type: str, resource_id: str) -> bytes:
        stored, version = self._store.read(self._layer, resource_type, resource_id)
        if not version:
            raise Refusal(404, f"There is no {resource_type}/{resource_id}.")
        if stored is None:
            raise Refusal(410, f"{resource_type}/{resource_id} was deleted.")
        return stored

    def _past(self, versioned: re.Match[str], query: Query) -> Reply:
        versions, version = self._store.versions(self._layer, versioned[1], versioned[2]), int(versioned[3])
        if not 1 <= version <= len(versions):
            raise Refusal(404, f"There is no {versioned[0]}.")
        if (body := versions[version - 1]) is None:
            raise Refusal(410, f"{versioned[0]} is a deletion.")
        return Reply(200, self._replies.resource(body, query), version=version)

    def _resolve(self, resource: Json) -> None:
        """Rewrites whole addresses, versions that exist and searches with one match as `Type/id`."""
        for _, holder in references_in(resource):
            holder["reference"] = target = holder["reference"].removeprefix(f"{self.base}/")
            if versioned := _VERSIONED.fullmatch(target):
                if 1 <= int(versioned[3]) <= len(self._store.versions(self._layer, versioned[1], versioned[2])):
                    holder["reference"] = f"{versioned[1]}/{versioned[2]}"
            elif (conditional := _CONDITIONAL.fullmatch(target)) and conditional[1] in PARAMETERS:
                search = parse_search(conditional[1], [*parse_qsl(conditional[2]), ("_count", "1")])
                if len(found := list(self._store.search(self._layer, search))) == 1:
                    holder["reference"] = found[0].address

    def _dangling(self, resource: Json) -> Iterator[tuple[str, str]]:
        """The path and the target of each reference that leads nowhere."""
        contained = {"#", *(f"#{inner.get('id')}" for inner in resource.get("contained", ()))}
        for path, holder in references_in(resource):
            target = holder["reference"]
            parts = _RELATIVE.fullmatch(target)
            is_stored = parts and self._store.read(self._layer, parts[1], parts[2])[0]
            if not (is_stored or target in contained or target.startswith(("http://", "https://"))):
                yield path, target

    def _put(self, resource_type: str, resource_id: str, body: Any, *, is_create: bool) -> Reply:
        if not isinstance(body, dict) or body.get("resourceType") != resource_type:
            raise Refusal(400, f'The body must be a JSON object with "resourceType": "{resource_type}".')
        if not is_create and body.get("id") != resource_id:
            raise Refusal(400, f'The body must have "id": "{resource_id}", as the address has.')
        resource: Json = mended(body) | {"id": resource_id}
        if faults := faults_of(resource):
            raise Refusal(400, *map(str, faults))
        self._resolve(resource)
        stored, version = self._store.read(self._layer, resource_type, resource_id)
        stamp = {"versionId": str(version + 1), "lastUpdated": datetime.now(UTC).isoformat(timespec="milliseconds")}
        resource["meta"] = resource.get("meta", {}) | stamp
        self._store.write(self._layer, resource_type, resource_id, version + 1, resource)
        self._written.append(resource)
        location = f"{resource_type}/{resource_id}/_history/{version + 1}"
        return Reply(201 if stored is None else 200, resource, location, version + 1)


def _parameters(body: Any) -> Json:
    """An operation's inputs by name, if they came as a Parameters resource."""
    if not isinstance(body, dict) or body.get("resourceType") != "Parameters":
        return {}
    try:
        given = ((each["name"], key, value) for each in body.get("parameter", ()) for key, value in each.items())
        return {name: value for name, key, value in given if key.startswith(("value", "resource"))}
    except (AttributeError, KeyError, TypeError):
        raise Refusal(400, "Parameters.parameter must be a list of objects, each with a name and a value.") from None

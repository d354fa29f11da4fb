"""Checks resources with `fhir.resources`, whose R4B models match R4 for the types that we write."""

from collections.abc import Iterable

import orjson
from fhir.resources.R4B import get_fhir_model_class
from pydantic import ValidationError

from expand.codes import Json


class Validator:
    """Resources that differ only in their digits come from the same lines of code, so one of each form is checked."""

    def __init__(self) -> None:
        self._forms: set[bytes] = set()
        self.faults: list[str] = []

    def check(self, resources: Iterable[Json]) -> None:
        for resource in resources:
            form = orjson.dumps(resource).translate(None, b"0123456789")
            if form in self._forms:
                continue
            if resource["resourceType"] != "Patient":  # no two have the same name and address
                self._forms.add(form)
            try:
                get_fhir_model_class(resource["resourceType"]).model_validate(resource)
            except ValidationError as error:
                self.faults.append(".".join(map(str, (resource["resourceType"], *error.errors()[0]["loc"]))))

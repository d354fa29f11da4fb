"""Checks resources with `fhir.resources`, whose R4B models match R4 for the types that we write."""

import re
from collections.abc import Iterable, Iterator

import orjson
from fhir.resources.R4B import get_fhir_model_class
from pydantic import ValidationError

from expand.codes import Json

# The library takes any word as a status. These are the values of R4's required bindings that cem writes.
_STATUSES = {
    "Encounter": ("finished", "in-progress"),
    "DocumentReference": ("current",),
    "Observation": ("final",),
    "DiagnosticReport": ("final",),
    "MedicationRequest": ("active", "completed", "stopped"),
    "ServiceRequest": ("active", "completed"),
}

# Texts that are valid wherever they stand. The cohort check traces each, and decodes the notes, by itself.
_ANY_TEXT = re.compile(
    rb'":"(?:(?:(?<="data":")|(?<="display":")|(?<="text":")|(?<="unit":"))\w[^"\\]*|(?<="code":")[\w.-]+)'
)


class Validator:
    """Resources that differ only in texts and digits come from the same code, so one of each form is checked."""

    def __init__(self) -> None:
        self._forms: set[bytes] = set()

    def faults_in(self, resources: Iterable[Json]) -> Iterator[str]:
        """The type and field of each fault, never its value."""
        for resource in resources:
            name = resource["resourceType"]
            form = _ANY_TEXT.sub(b'":"', orjson.dumps(resource)).translate(None, b"0123456789")
            if form in self._forms:
                continue
            if name != "Patient":  # no two have the same name and address
                self._forms.add(form)
            if "status" in resource and resource["status"] not in _STATUSES.get(name, ("completed",)):
                yield f"{name}.status"
            try:
                get_fhir_model_class(name).model_validate(resource)
            except ValidationError as error:
                yield ".".join(map(str, (name, *error.errors()[0]["loc"])))

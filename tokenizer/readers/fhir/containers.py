"""The bundle, file or folder that a resource lies in, which tells whose it is when it names nobody.

A Medication or a deletion reaches only the patients whom its container names. Only a file that names no patient at
all, outside any one patient's folder or archive, is the hospital's, and reaches everyone.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import PurePath

import polars as pl

from tokenizer.errors import InputError
from tokenizer.extract.skipped import NO_MEDICATION, Skipped
from tokenizer.readers.fhir.concepts import Concept, Json
from tokenizer.readers.fhir.fields import MISSHAPEN
from tokenizer.readers.fhir.people import People
from tokenizer.readers.fhir.references import id_of, key_of, patient_key

SOMEBODY = ""  # the subject of a resource that is not read, or whose reference cannot be
_KEYS = ("subject_id", "container", "medication")


@dataclass(slots=True, eq=False)
class Container:
    """`subjects` has the place at which each key first came up. `people` is known once all files are read."""

    place: str
    is_bundle: bool = False
    number: int = field(default_factory=count().__next__)
    patients: set[str] = field(default_factory=set)
    subjects: dict[str, tuple[str, int]] = field(default_factory=dict)
    medications: dict[str, tuple[tuple[int, Concept], ...]] = field(default_factory=dict)
    deletions: list[tuple[str, str, int | None, int]] = field(default_factory=list)  # type, key, time and file
    people: set[str] = field(default_factory=set)

    @property
    def is_chart(self) -> bool:
        return self.is_bundle and bool(self.patients)

    def add_medication(self, key: str, *versions: tuple[int, Concept]) -> None:
        self.medications[key] = tuple({*self.medications.get(key, ()), *versions})

    def take_over(self, nameless: "Container") -> None:
        self.deletions += nameless.deletions
        for key, versions in nameless.medications.items():
            self.add_medication(key, *versions)


class Containers:
    """`settle` shares the `nameless` files out between the `hospital` and the `folders`, which are by person."""

    def __init__(self) -> None:
        self.hospital = Container("a file that names no patient")
        self.folders: dict[str, Container] = {}
        self.kept: list[Container] = []  # those with something to settle
        self.nameless: list[Container] = []
        self._patients_by_file: dict[str, set[str]] = {}

    def close_bundle(self, inner: Container, outer: Container) -> None:
        if not inner.subjects:
            return outer.take_over(inner)
        outer.patients |= inner.patients
        for key, place in inner.subjects.items():
            outer.subjects.setdefault(key, place)
        self._keep(inner)

    def close_file(self, file: Container) -> None:
        if file.patients:
            self._patients_by_file[file.place] = file.patients
        if file.subjects:
            self._keep(file)
        elif file.medications or file.deletions:
            self.nameless.append(file)

    def _keep(self, inner: Container) -> None:
        if (
            inner.medications
            or inner.deletions
            or (inner.patients and inner.subjects.keys() - inner.patients - {SOMEBODY})
        ):
            self.kept.append(inner)

    def settle(self, people: People, skipped: Skipped) -> None:
        """A bundle with Patients is their chart. Leaving out a stranger's record there would not do: had the bundle
        been a page of everyone's records, adding a Patient to it would take events from the others."""
        self._share_out(people)
        for container in self.kept:
            container.people, patients = people.among(container.subjects), people.among(container.patients)
            if not patients or not (strangers := container.people - patients):
                continue
            source, at = next(at for key, at in container.subjects.items() if people.person_of(key) in strangers)
            if container.is_bundle:
                raise InputError(
                    f"{source} {at}, is about another patient than those in its bundle; correct its subject or, if "
                    "the bundles are pages of several patients' records, save their resources as NDJSON."
                )
            if len(patients) == 1:
                skipped.warn(
                    f"{container.place} holds one Patient, but also records of others, as in {source} {at}; each is "
                    "read as the patient's whom it names."
                )

    def _share_out(self, people: People) -> None:
        """A nameless file is one person's if the nearest folder around it that has Patients has only theirs."""
        found: dict[PurePath, set[str]] = {up: set() for file in self.nameless for up in _folders_of(file.place)}
        for name, patients in self._patients_by_file.items() if found else ():
            for up in _folders_of(name):
                if up in found and len(found[up]) < 2:
                    found[up] |= people.among(patients)
        for file in self.nameless:
            near, owner = next((found[up] for up in _folders_of(file.place) if found[up]), set()), self.hospital
            if len(near) == 1:
                owner = self.folders.setdefault(min(near), Container(f"one patient's {file.place}", people=near))
            owner.take_over(file)


def _folders_of(name: str) -> Sequence[PurePath]:
    """The nearest first. An archive, whose name ends at a colon, is a folder too."""
    return PurePath(name.replace(":", "/")).parents


class Addresses:
    """The `fullUrl`s of one bundle's Patients and Encounters. An Encounter's serves only its own patient."""

    def __init__(self, entries: list[Json], place: str) -> None:
        self._place = place
        self._ids: dict[tuple[str | None, str], set[str]] = defaultdict(set)
        for name in ("Patient", "Encounter"):
            for entry in entries:
                with suppress(*MISSHAPEN):
                    resource, url = entry["resource"], entry["fullUrl"]
                    is_address = isinstance(url, str) and url and "?" not in url
                    if is_address and resource["resourceType"] == name and (found := id_of(resource, None)):
                        owner = None if name == "Patient" else self.subject_of(resource) or SOMEBODY
                        self._ids[owner, url].add(found)

    def of_patients(self) -> list[tuple[str, str]]:
        """Each address with the id that it leads to, whether or not that Patient can be read."""
        return [(url, found) for (owner, url), ids in self._ids.items() if owner is None for found in ids]

    def subject_of(self, resource: Json) -> str | None:
        return self.patient(resource.get("subject") or resource.get("patient"))

    def patient(self, reference: Json | None) -> str | None:
        key = patient_key(reference)
        if not reference or not self._ids or not (ids := self._ids.get((None, reference.get("reference") or ""))):
            return key
        if len(ids) > 1:
            raise InputError(f"{self._place} is a bundle with two Patients under one fullUrl; give each their own.")
        return next(iter(ids))

    def encounter(self, subject: str, reference: Json | None) -> str | None:
        ids = reference and self._ids and self._ids.get((subject, reference.get("reference") or ""))
        return min(ids) if ids else key_of(reference)


class Medications:
    """Those that orders refer to. The latest version is chosen only among one patient's. All others that reach a
    patient must agree, so a further one can only leave an order as it was or have the extract refused."""

    def __init__(self, containers: Containers) -> None:
        self._hospital, self._folders = containers.hospital, containers.folders
        self._reaching: dict[str, list[Container]] = defaultdict(list)
        self._loose: dict[str, Container] = {}  # neither in a chart nor the hospital's
        for container in (container for container in containers.kept if container.medications):
            for person in container.people:
                self._reaching[person].append(container)
            if not container.is_chart:
                self._loose |= dict.fromkeys(container.medications, container)
        for container in self._folders.values():
            self._loose |= dict.fromkeys(container.medications, container)
        for container in (self._hospital, *containers.kept):
            for key, versions in container.medications.items():
                if len(versions) > 1:
                    _the_one([container], key, latest=True)

    def resolve(self, rows: pl.DataFrame, skipped: Skipped) -> pl.DataFrame:
        wanted = rows.select(_KEYS).drop_nulls().unique()
        if found := [(*keys, *drug) for keys in wanted.iter_rows() if (drug := self._drug(*keys))]:
            drugs = pl.DataFrame(found, rows.select(*_KEYS, "code", "display").schema, orient="row")
            rows = rows.update(drugs, on=_KEYS, include_nulls=True)
        return skipped.leave_out(rows, pl.col("medication").is_not_null() & pl.col("code").is_null(), NO_MEDICATION)

    def _drug(self, person: str, beside: int, key: str) -> Concept | None:
        reaching = [container for container in self._reaching.get(person, ()) if key in container.medications]
        private = [container for container in reaching if len(container.people) == 1]
        if nearest := [container for container in private if container.number == beside]:
            return _the_one(nearest, key, latest=True)
        if private and len(private) == len(reaching):
            return _the_one(private, key, latest=True)
        # A folder ranks with the hospital, since a second patient in it would make it the hospital's.
        shared = [*reaching, self._hospital, self._folders.get(person, self._hospital)]
        if holding := [container for container in shared if key in container.medications]:
            return _the_one(holding, key, latest=False)
        if key in self._loose:
            raise InputError(
                f"{self._loose[key].place} holds a Medication among some patients' records, and another patient's "
                "order refers to it; if it is the hospital's, move the Medication resources to a file of their own, "
                "outside any one patient's folder."
            )
        return None


def _the_one(containers: list[Container], key: str, *, latest: bool) -> Concept:
    versions = [version for container in containers for version in container.medications.get(key, ())]
    newest = max(version for version, _ in versions)
    drugs = {drug for version, drug in versions if version == newest or not latest}
    if len({code for code, _ in drugs} if latest else drugs) > 1:
        raise InputError(
            f"Different Medication resources stand under one id, one of them in {containers[0].place}; keep one, or "
            "give each its own id."
        )
    return min(drugs, key=str)

"""Settles who and what FHIR references mean, once every file has been read."""

import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from urllib.parse import parse_qs

import polars as pl
from scipy.cluster.hierarchy import DisjointSet

from tokenizer.errors import InputError
from tokenizer.readers.fhir_fields import Json, text

_SEARCH = "?"  # starts a key that is an identifier; an id cannot have it


_OTHER_TYPE = re.compile(r"(?:^|/)(?:Device|Group|Location|Organization|Person|Practitioner|RelatedPerson)[/?]")


def key_of(reference: Json | None, ids_by_url: dict[str, str]) -> str | None:
    """The id in a relative, absolute, versioned or `urn:uuid` reference, or the identifier in any other."""
    if not reference:
        return None
    if written := reference.get("reference"):
        return ids_by_url.get(written) or id_in(written)
    return next(iter(_keys_of_identifier(reference.get("identifier") or {})), None)


def patient_key(reference: Json | None, ids_by_url: dict[str, str]) -> str | None:
    """Device/1 is not Patient/1."""
    if not reference or _is_of_another_type(reference.get("reference") or f"{reference.get('type', '')}/"):
        return None
    return key_of(reference, ids_by_url)


@lru_cache(maxsize=4096)
def _is_of_another_type(address: str) -> bool:
    return _OTHER_TYPE.search(address) is not None


@lru_cache(maxsize=4096)
def id_in(address: str) -> str | None:
    if "?" not in address:
        return address.partition("/_history/")[0].removeprefix("urn:uuid:").rpartition("/")[2]
    query = parse_qs(address.partition("?")[2])
    return _SEARCH + query["identifier"][0].removeprefix("|") if "identifier" in query else query.get("_id", [None])[0]


def _keys_of_identifier(identifier: Json) -> list[str]:
    value, system = text(identifier.get("value")), identifier.get("system")
    return [f"{_SEARCH}{prefix}{value}" for prefix in (*([f"{system}|"] if system else ()), "")] if value else []


class Links:
    def __init__(self) -> None:
        self._patients: dict[str, set[str]] = defaultdict(set)  # by identifier, or by a bundle's address
        self._encounters: list[tuple[str, str, str]] = []
        self._same: list[tuple[str, str]] = []

    def add_patient(self, patient_id: str, patient: Json, url: object, ids_by_url: dict[str, str]) -> None:
        if isinstance(url, str) and url.startswith("urn:uuid:") and (alias := id_in(url)) and alias != patient_id:
            self._patients[alias].add(patient_id)
        self._join([patient_id], [link.get("other") for link in patient.get("link") or ()], ids_by_url)
        for identifier in patient.get("identifier") or ():
            for key in _keys_of_identifier(identifier):
                self._patients[key].add(patient_id)

    def add_person(self, person: Json, ids_by_url: dict[str, str]) -> None:
        self._join([], [link.get("target") for link in person.get("link") or ()], ids_by_url)

    def add_encounter(self, subject: str, encounter_id: str, encounter: Json) -> None:
        for identifier in encounter.get("identifier") or ():
            self._encounters += [(subject, key, encounter_id) for key in _keys_of_identifier(identifier)]

    def _join(self, known: list[str], references: list[Json | None], ids_by_url: dict[str, str]) -> None:
        keys = [*known, *filter(None, (patient_key(reference, ids_by_url) for reference in references))]
        self._same += [(keys[0], key) for key in keys[1:]]

    def people(self, subjects: pl.Series, extract: Path) -> dict[str, str]:
        """For each subject that needs it, the one id of that person. Linked patients take the least of theirs."""
        keys = {*(self._patients.keys() & set(subjects)), *(key for pair in self._same for key in pair)}
        groups = DisjointSet(keys.union(*(self._patients.get(key, ()) for key in keys)))
        for one, other in self._same:
            groups.merge(one, other)
        for key in keys & self._patients.keys():
            first, *rivals = self._patients[key]
            if not all(groups.connected(first, rival) for rival in rivals):
                raise InputError(
                    f"{extract} refers to a patient by an identifier that several have; link or merge those patients."
                )
            groups.merge(key, first)
        least = ((group, min(group, key=lambda key: (key in self._patients, key))) for group in groups.subsets())
        return {key: person for group, person in least for key in group}

    def resolve(self, rows: pl.DataFrame, people: dict[str, str]) -> pl.DataFrame:
        person = pl.col("subject_id").replace(people) if people else pl.col("subject_id")
        rows = rows.with_columns(person)
        if not rows["encounter"].str.starts_with(_SEARCH).any():
            return rows
        visit = ["subject_id", "encounter"]
        found = pl.DataFrame(self._encounters, schema=dict.fromkeys([*visit, "id"], pl.String), orient="row")
        found = found.with_columns(person).group_by(visit).agg(pl.col("id").min())
        return rows.join(found, on=visit, how="left").with_columns(encounter=pl.coalesce("id", "encounter")).drop("id")

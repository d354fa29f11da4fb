"""Reads FHIR R4 bundles and bulk NDJSON into the event table."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from tokenizer.errors import InputError
from tokenizer.events import BIRTH_CODE, DEATH_CODE, IDENTIFIER_SCHEMA, SCHEMA, SEX_CODES, Extract, Kind, of_kind
from tokenizer.readers import fhir_fields as fields
from tokenizer.readers.fhir_fields import Concept, Json, LeftOut, Moment, Value
from tokenizer.readers.fhir_medications import Medications
from tokenizer.readers.files import json_documents
from tokenizer.readers.tidy import keep_where, tidy

_ROW_SCHEMA = pl.Schema({**SCHEMA, "offset": pl.Int32(), "encounter": pl.String(), "medication": pl.String()})
_ROWS_PER_CHUNK = 50_000
_MISSHAPEN = (TypeError, AttributeError, KeyError, IndexError, ValueError)
_NO_VALUE = Value()


def read_fhir(extract: Path, files: list[Path], skipped: Counter[str]) -> Extract:
    reader = _Reader(skipped)
    for path in files:
        for document in json_documents(path, skipped):
            reader.read(document, {})
    rows = reader.rows()
    if rows.filter(of_kind(Kind.SEX)).is_empty():
        where = files[0] if len(files) == 1 else f"{extract} ({files[0].name} and {len(files) - 1} more files)"
        raise InputError(f"{where} holds no FHIR Patient; give FHIR R4 bundles or a bulk export with its Patient file.")
    known = pl.col("subject_id").is_in(rows.filter(of_kind(Kind.SEX))["subject_id"].implode())
    rows = keep_where(rows, known, "patient is not in the extract", skipped)
    rows = _dated_by_encounter(_in_utc(reader.medications.resolve(rows, extract, skipped)))
    identifiers = pl.DataFrame(reader.identifiers, schema=IDENTIFIER_SCHEMA, orient="row").drop_nulls().unique()
    return Extract("FHIR", tidy(rows, skipped), identifiers, skipped)


class _Reader:
    """Collects rows from resources in any order; references across files are settled afterwards."""

    def __init__(self, skipped: Counter[str]) -> None:
        self.skipped = skipped
        self.medications = Medications()
        self._owner: str | None = None  # the one patient of the bundle that is being read
        self.identifiers: list[tuple[str, str, str | None]] = []
        self._chunks: list[pl.DataFrame] = []
        self._rows: list[tuple[Any, ...]] = []

    def rows(self) -> pl.DataFrame:
        self._flush()
        return pl.concat(self._chunks)

    def _flush(self) -> None:
        self._chunks.append(pl.DataFrame(self._rows, schema=_ROW_SCHEMA, orient="row"))
        self._rows = []

    def _note(self, reason: str) -> None:
        self.skipped[reason] += 1

    def read(self, resource: Any, ids_by_url: dict[str, str], url: str | None = None) -> None:
        name = resource.get("resourceType") if isinstance(resource, dict) else None
        # The type's name is printed in the counts, so it must not be able to carry anything else.
        if not isinstance(name, str) or not re.fullmatch(r"[A-Z][A-Za-z]{2,40}", name):
            return self._note("JSON that is not a FHIR resource")
        try:
            self._read_resource(name, resource, ids_by_url, url)
        except LeftOut as reason:
            self._note(str(reason))
        except _MISSHAPEN:
            self._note(f"{name} that does not follow R4")
        if len(self._rows) >= _ROWS_PER_CHUNK:
            self._flush()

    def _read_resource(self, name: str, resource: Json, ids_by_url: dict[str, str], url: str | None) -> None:
        own_id = fields.text(resource.get("id")) or _target(url, {})
        if name == "Bundle":
            entries = [entry for entry in resource.get("entry") or () if isinstance(entry, dict)]
            ids_by_url = _ids_by_url(entries)
            outer, self._owner = self._owner, _sole_patient(entries, ids_by_url) or self._owner
            try:
                for entry in entries:
                    self.read(entry.get("resource"), ids_by_url, entry.get("fullUrl"))
            finally:
                self._owner = outer
        elif name == "Patient":
            self._patient(resource, own_id)
        elif name == "Medication":
            self.medications.add(self._owner, own_id, fields.concept(resource.get("code"), Kind.MEDICATION_ORDER))
        elif name == "Encounter" or name in fields.LAYOUTS:
            fields.check_happened(resource)
            subject = _linked(resource, ("subject", "patient"), ids_by_url)
            if subject is None:
                raise LeftOut("no reference to a patient")
            if name == "Encounter":
                self._encounter(resource, subject, own_id)
            else:
                self._clinical(resource, fields.LAYOUTS[name], subject, ids_by_url)
        else:
            raise LeftOut(f"{name} resources are not read")

    def _add(
        self,
        subject: str,
        time: Moment,
        kind: Kind,
        concept: Concept,
        value: Value = _NO_VALUE,
        category: str | None = None,
        encounter: str | None = None,
        medication: str | None = None,
    ) -> None:
        event = (subject, time.clock, kind.value, *concept, category, value.number, value.unit, *value.qualifier)
        self._rows.append((*event, time.offset, encounter, medication))

    def _patient(self, patient: Json, subject: str | None) -> None:
        if subject is None:
            raise LeftOut("Patient without an id")
        sex = SEX_CODES.get(str(patient.get("gender")).lower(), SEX_CODES["unknown"])
        self._add(subject, Moment(), Kind.SEX, Concept(sex))
        for field, kind, code in (("birthDate", Kind.BIRTH, BIRTH_CODE), ("deceasedDateTime", Kind.DEATH, DEATH_CODE)):
            try:
                if field in patient:
                    self._add(
                        subject, fields.moment(patient[field], last_second=kind is Kind.DEATH), kind, Concept(code)
                    )
            except LeftOut as reason:
                self._note(str(reason))
        if patient.get("deceasedBoolean") is True:
            self._add(subject, Moment(), Kind.DEATH, Concept(DEATH_CODE))
        self.identifiers.append((subject, "identifier", subject))
        self.identifiers += [(subject, kind, fields.text(text)) for kind, text in fields.identifying_texts(patient)]

    def _encounter(self, encounter: Json, subject: str, own_id: str | None) -> None:
        period = encounter.get("period") or {}
        start, end = fields.moment(period.get("start")), fields.moment(period.get("end"), last_second=True)
        if start.clock is None:
            raise LeftOut("no time")
        if (code := fields.encounter_class(encounter)) is None:
            self._note("encounter class that is not standard (read as ambulatory)")
        named = Concept(code or "AMB")
        typed = Value(qualifier=fields.concept((encounter.get("type") or [None])[0]))
        self._add(subject, start, Kind.ENCOUNTER_START, named, typed, encounter=own_id)
        self._add(subject, end if end.clock or own_id else start, Kind.ENCOUNTER_END, named, encounter=own_id)

    def _clinical(self, resource: Json, layout: fields.Layout, subject: str, ids_by_url: dict[str, str]) -> None:
        kind, time = layout.kind, fields.event_time(resource, layout)
        concept, category = fields.concept(resource.get(layout.code_field), kind), fields.category(resource, kind)
        encounter = _linked(resource, ("encounter", "context"), ids_by_url)
        if kind is Kind.OBSERVATION:
            components = resource.get("component") or []
            whole = [resource] if not components or any(key.startswith("value") for key in resource) else []
            parts = [(fields.concept(p.get("code"), kind), fields.result(p, self._note)) for p in whole + components]
            for named, value in parts:
                self._add(subject, time, kind, named, value, category, encounter)
        elif kind in (Kind.MEDICATION_ORDER, Kind.MEDICATION_ADMINISTRATION):
            medication = _linked(resource, ("medicationReference",), ids_by_url)
            for inner in resource.get("contained") or ():
                if medication == f"#{inner.get('id')}":
                    concept, medication = fields.concept(inner.get("code"), kind), None
            self._add(subject, time, kind, concept, fields.dose(resource), None, encounter, medication)
        else:
            self._add(subject, time, kind, concept, category=category, encounter=encounter)


def _ids_by_url(entries: list[Json]) -> dict[str, str]:
    return {
        entry["fullUrl"]: str(resource["id"])
        for entry in entries
        if isinstance(entry.get("fullUrl"), str)
        and isinstance(resource := entry.get("resource"), dict)
        and resource.get("id")
    }


def _sole_patient(entries: list[Json], ids_by_url: dict[str, str]) -> str | None:
    patients = set()
    for entry in entries:
        with suppress(*_MISSHAPEN):
            if (resource := entry["resource"])["resourceType"] == "Patient":
                patients.add(fields.text(resource.get("id")) or _target(entry.get("fullUrl"), {}))
            else:
                patients.add(_linked(resource, ("subject", "patient"), ids_by_url))
    patients.discard(None)
    return patients.pop() if len(patients) == 1 else None


def _linked(resource: Json, names: tuple[str, ...], ids_by_url: dict[str, str]) -> str | None:
    return next((_target(resource[name].get("reference"), ids_by_url) for name in names if resource.get(name)), None)


def _target(reference: str | None, ids_by_url: dict[str, str]) -> str | None:
    """The id that a relative, absolute, versioned or `urn:uuid` reference points to."""
    if not reference:
        return None
    return ids_by_url.get(reference) or reference.split("/_history/")[0].removeprefix("urn:uuid:").rpartition("/")[2]


def _in_utc(rows: pl.DataFrame) -> pl.DataFrame:
    """A date has no time zone, so it takes the one of that patient's latest clock time."""
    latest = pl.col("offset").sort_by("time", "offset").drop_nulls().last().over("subject_id")
    return rows.with_columns(time=pl.col("time") - pl.duration(seconds=pl.coalesce("offset", latest, 0)))


def _dated_by_encounter(rows: pl.DataFrame) -> pl.DataFrame:
    """An undated event happens at its encounter's start; an encounter without an end ends with its last event."""
    time, visit = pl.col("time"), ("subject_id", "encounter")
    start = pl.when(of_kind(Kind.ENCOUNTER_START)).then(time).min().over(visit)
    fallback = pl.when(of_kind(Kind.ENCOUNTER_END)).then(time.max().over(visit)).otherwise(start)
    return rows.with_columns(time=time.fill_null(pl.when(pl.col("encounter").is_not_null()).then(fallback)))

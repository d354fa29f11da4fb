"""Walks files and bundles, and turns each resource into rows. References across files are settled afterwards."""

import re
from collections.abc import Callable
from typing import Any

from tokenizer.errors import InputError
from tokenizer.extract import skipped as why
from tokenizer.extract.events import BIRTH_CODE, DEATH_CODE, DRUG_KINDS, Kind
from tokenizer.extract.skipped import Skipped
from tokenizer.readers.demographics import DEAD
from tokenizer.readers.fhir import endings, fields
from tokenizer.readers.fhir.concepts import Json, concept, concept_id, drug
from tokenizer.readers.fhir.containers import SOMEBODY, Addresses, Container, Containers
from tokenizer.readers.fhir.fields import NO_DETAILS, NO_VALUE, Details, LeftOut, milliseconds, version_of
from tokenizer.readers.fhir.people import People
from tokenizer.readers.fhir.references import SEARCH, id_in, id_of, key_of, keys_of_identifier
from tokenizer.readers.fhir.rows import RowStore
from tokenizer.readers.files import File, json_documents
from tokenizer.readers.local_terms import LocalTerms

_RESULT = fields.LAYOUTS["Observation"]
_DETAILS = {"Condition": endings.of_condition, "MedicationRequest": endings.of_order}
_DETAILS |= dict.fromkeys(("MedicationDispense", "MedicationStatement"), endings.of_fill)
_KINDS = {name: layout.kind for name, layout in fields.LAYOUTS.items()} | {"Encounter": Kind.ENCOUNTER_START}
_DELETED = re.compile(r"(?:^|/)([A-Z][A-Za-z]+)(?:/[^/?]+(?:/_history/[^/]+)?$|\?)")


class Walker:
    def __init__(self, store: RowStore, terms: LocalTerms, skipped: Skipped) -> None:
        self._store, self._terms, self._skipped = store, terms, skipped
        self.people, self.containers = People(), Containers()
        self._container, self._addresses = self.containers.hospital, Addresses([], "")

    def read_file(self, file: File, on_progress: Callable[[int], None]) -> None:
        store, source, self._container = self._store, f"{file.name}, line", Container(file.name)
        for store.place, document in json_documents(file, on_progress):
            store.source = source
            if isinstance(document, list):
                document = {"resourceType": "Bundle", "entry": [{"resource": resource} for resource in document]}
            try:
                self._read(document, None)
            except RecursionError:
                raise InputError(f"{file.name} has bundles nested too deeply; export it as NDJSON.") from None
        self.containers.close_file(self._container)

    @property
    def _place(self) -> str:
        return f"{self._store.source} {self._store.place}"

    def _note(self, reason: str, resource_type: str = "") -> None:
        self._skipped.note(reason, self._place, table=_KINDS.get(resource_type))

    def _mention(self, subject: str) -> None:
        if subject not in self._container.subjects:
            self._container.subjects[subject] = self._store.source, self._store.place

    def _read(self, resource: Any, url: Any) -> None:
        name = resource.get("resourceType") if isinstance(resource, dict) else None
        # The type's name is printed in the counts, so it must not be able to carry anything else.
        if not isinstance(name, str) or not (name in fields.LAYOUTS or re.fullmatch(r"[A-Z][a-z][A-Za-z]{1,40}", name)):
            if isinstance(resource, dict) and not resource.keys().isdisjoint(("resourceType", "subject", "patient")):
                self._mention(SOMEBODY)
                self._skipped.warn("Some resources have a missing or misspelled resourceType, and are left out.")
            return self._note("JSON that is not a FHIR resource")
        if name in fields.LAYOUTS or name == "Patient" or "subject" in resource or "patient" in resource:
            self._mention(SOMEBODY)
        try:
            if name in _KINDS:
                self._event(name, resource, url)
            elif name == "Bundle":
                self._bundle(resource)
            elif name == "Patient":
                self._patient(resource, url)
            elif name == "Medication":
                self._medication(resource, url)
            elif name == "Person":
                self._link([], resource, "target")
                self._note("Person (it links patients)")
            else:
                self._note(f"{name} resources are not read")
        except LeftOut as reason:
            self._note(str(reason), name)
        except fields.MISSHAPEN:
            self._note(f"{name} {why.MISSHAPEN}", name)

    def _bundle(self, bundle: Json) -> None:
        entries = [entry if isinstance(entry, dict) else {} for entry in bundle.get("entry") or ()]
        store, place, outer = self._store, self._place, (self._container, self._addresses)
        self._container, self._addresses = Container(place, is_bundle=True), Addresses(entries, place)
        for url, patient_id in self._addresses.of_patients():
            self.people.add_address(url, patient_id, place)
        for store.place, entry in enumerate(entries, start=1):
            store.source = f"{place}, entry"
            if isinstance(request := entry.get("request"), dict) and str(request.get("method")).upper() == "DELETE":
                self._deletion(str(request.get("url") or entry.get("fullUrl")), entry.get("response"), bundle)
            else:
                self._read(entry.get("resource"), entry.get("fullUrl"))
        self.containers.close_bundle(self._container, outer[0])
        self._container, self._addresses = outer

    def _deletion(self, url: str, response: Any, bundle: Json) -> None:
        found, key = _DELETED.search(url), id_in(url)
        if not found or not key or (key.startswith(SEARCH) and found[1] != "Patient"):
            file = self._place.partition(", line ")[0]
            return self._skipped.warn(f"{file} has deletions that name no resource by its id; they are not applied.")
        stated = response.get("lastModified") if isinstance(response, dict) else None
        time = milliseconds(stated, bundle.get("timestamp"))
        self._container.deletions.append((found[1], key, time, self._store.file))

    def _medication(self, medication: Json, url: Any) -> None:
        if (named := drug(medication))[0]:
            for key in filter(None, {id_of(medication, url), id_of({}, url)}):
                self._container.add_medication(key, (version_of(medication) or 0, named))
        self._note(why.MEDICATION)

    def _link(self, known: list[str], resource: Json, field: str) -> None:
        others = [self._addresses.patient(link.get(field)) for link in resource.get("link") or ()]
        if not known:  # a Person is a record of those whom it links, and so has no place in another's bundle
            for key in filter(None, others):
                self._mention(key)
        self.people.link([*known, *others], self._place)

    def _patient(self, patient: Json, url: Any) -> None:
        if (subject := id_of(patient, url)) is None:
            raise LeftOut("Patient without an id")
        self._store.begin(subject, "Patient", subject, patient, self._container.number)
        self._mention(subject)
        self._container.patients.add(subject)
        self._store.add(Kind.SEX, (fields.sex_of(patient), None), details=fields.ancestry_of(patient))
        for field, kind, code in (("birthDate", Kind.BIRTH, BIRTH_CODE), ("deceasedDateTime", Kind.DEATH, DEATH_CODE)):
            try:
                if field in patient and (patient[field] or kind is Kind.BIRTH):
                    written = patient[field] and str(patient[field])
                    self._store.add(kind, (code, None), fields.moment(written, last_second=kind is Kind.DEATH))
            except LeftOut as reason:
                self._note(str(reason))
                if patient[field]:
                    self._skipped.warn(f"Some Patients' {field} is not written like 1960-01-31, and is left out.")
        if str(patient.get("deceasedBoolean")).lower() == "true":
            self._store.add(Kind.DEATH, (DEATH_CODE, None))
        try:
            self.people.add_patient(subject, patient, url, self._place)
        finally:  # a misshapen name must not cost a link, or one person would count as two
            self._link([subject], patient, "other")

    def _event(self, name: str, resource: Json, url: Any) -> None:
        if not (subject := self._addresses.subject_of(resource)):
            raise LeftOut(why.NO_PATIENT)
        self._mention(subject)
        self._store.begin(subject, name, resource_id := id_of(resource, url), resource, self._container.number)
        try:
            fields.check_modifiers(resource, _KINDS[name])
            if name == "Encounter":
                self._encounter(resource, resource_id, subject)
            else:
                self._clinical(resource, fields.LAYOUTS[name], subject)
        except LeftOut:
            self._store.add()
            raise

    def _encounter(self, encounter: Json, encounter_id: str | None, subject: str) -> None:
        period, add = encounter.get("period") or {}, self._store.add
        start, end = fields.moment(period.get("start")), fields.moment(period.get("end"), last_second=True)
        if start[0] is None:
            raise LeftOut(why.NO_TIME)
        whole = self._addresses.encounter(subject, encounter.get("partOf")) if encounter_id else None
        if (code := self._terms.class_of(*fields.class_texts(encounter))) is None and not whole:
            self._note(why.OTHER_CLASS)
        named, typed = (code, None), (None, None, *concept((encounter.get("type") or [None])[0]))
        outcome, details = (None, None, DEAD if fields.ends_in_death(encounter) else None, None), Details(whole=whole)
        add(Kind.ENCOUNTER_START, named, start, typed, None, encounter_id, None, details)
        add(Kind.ENCOUNTER_END, named, end if end[0] or encounter_id else start, outcome, None, encounter_id)
        for identifier in (encounter.get("identifier") or ()) if encounter_id else ():
            for key in keys_of_identifier(identifier):
                add(None, (key, None), encounter=encounter_id)

    def _clinical(self, resource: Json, layout: fields.Layout, subject: str) -> None:
        kind, add = layout.kind, self._store.add
        time, category = fields.event_time(resource, layout), fields.category(resource, kind)
        named = concept(resource.get(layout.code_field), kind)
        encounter = self._addresses.encounter(subject, resource.get("encounter") or resource.get("context"))
        read_details = _DETAILS.get(resource["resourceType"])
        details = read_details(resource, time) if read_details else NO_DETAILS
        if stated_id := concept_id(resource.get(layout.code_field)):
            details = details._replace(concept_id=stated_id)
        if kind is Kind.OBSERVATION:
            if died := fields.date_of_death(resource, named[0]):
                return add(Kind.DEATH, (DEAD, None), died)
            for part, value in fields.results(resource, named, self._terms.answers, self._note):
                add(kind, part, time, value, category, encounter, None, details if part == named else NO_DETAILS)
        elif kind in DRUG_KINDS:
            reference = resource.get("medicationReference") or {}
            medication = key_of(reference)
            for inner in resource.get("contained") or ():
                if medication == f"#{inner.get('id')}":
                    named, medication = drug(inner), None
            if not named[0]:  # where the Medication is missing, the name beside the reference stands in
                named = concept({"text": reference.get("display")})
            add(kind, named, time, fields.dose(resource), None, encounter, medication, details)
        else:
            add(kind, named, time, NO_VALUE, category, encounter, None, details)
        if kind is Kind.REPORT and (finding := fields.conclusion(resource, self._terms.answers)) != NO_VALUE:
            add(Kind.OBSERVATION, named, time, finding, None, encounter)
        if kind in (Kind.REPORT, Kind.OBSERVATION) and resource.get("contained"):
            self._contained_results(resource, subject)

    def _contained_results(self, panel: Json, subject: str) -> None:
        shared = {name: panel[name] for name in (*_RESULT.time_fields, "encounter", "context") if name in panel}
        for inner in panel["contained"]:
            is_anothers = self._addresses.subject_of(inner) not in (None, subject)
            if inner.get("resourceType") == "Observation" and not is_anothers:
                try:
                    fields.check_modifiers(inner, Kind.OBSERVATION)
                    self._clinical({**shared, **inner, "contained": None}, _RESULT, subject)
                except LeftOut as reason:
                    self._note(str(reason))

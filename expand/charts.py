"""Puts one patient's resources together: the Patient, the encounters, and each event linked to its own."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

import polars as pl

from expand.chart_events import Event, by_patient, pressure_pairs
from expand.codes import RACE_AND_ETHNICITY, US_CORE, Json, concept, hl7_coding, hl7_concept, meta_of, stamp
from expand.identities import Identities, reference, resource
from expand.notes.record import Record
from expand.notes.writing import note
from expand.resources import BUILDERS, Setting, blood_pressure, range_for
from expand.scenario import SHORT_CODES, Lab, Scenario
from expand.vital_signs import BLOOD_PRESSURE_PANEL
from tokenizer.extract.events import ENCOUNTER_CLASSES, ETHNICITIES, RACES, SEX_CODES, Kind

GENDERS = {code: gender for gender, code in SEX_CODES.items()}
_EXPIRED = hl7_concept("discharge-disposition", "exp") | {"text": "Expired"}


def charts(events: pl.DataFrame, identities: Identities, scenario: Scenario | None = None) -> Iterator[list[Json]]:
    """Each patient's resources, each after those that it refers to. `events` are `as_charted`."""
    for sex, birth, *history in by_patient(events):
        yield _Chart(sex, birth, history, identities, scenario).resources


def _add_short_code(observation: Json, event: Event, unused: dict[str, Lab]) -> None:
    """Each is used once in an instant, so that the latest result is never in doubt."""
    system, _, code = event.code.partition("/")
    for short, lab in unused.items():
        if system == "LOINC" and lab.covers(code, event.unit):
            observation["code"]["coding"].append({"system": SHORT_CODES, "code": short})
            del unused[short]
            return


def _race_and_ethnicity(sex: Event) -> Iterator[Json]:
    for name, code, names in (("race", sex.race, RACES), ("ethnicity", sex.ethnicity, ETHNICITIES)):
        if code:
            coding = {"system": RACE_AND_ETHNICITY, "code": code, "display": names[code]}
            parts = [{"url": "ombCategory", "valueCoding": coding}, {"url": "text", "valueString": names[code]}]
            yield {"url": US_CORE + name, "extension": parts}


class _Chart:
    def __init__(
        self, sex: Event, birth: Event, history: list[Event], identities: Identities, scenario: Scenario | None
    ) -> None:
        self._identities, self._short_codes = identities, scenario.short_codes if scenario else {}
        self._died = stamp(history[-1].time) if history and history[-1].kind == Kind.DEATH else None
        self._patient = identities.patient(
            sex.subject_id, GENDERS[sex.code], birth.time.date(), self._died, list(_race_and_ethnicity(sex))
        )
        self._encounters: dict[int | None, Json] = {}  # by visit
        self._problems: dict[str, Json] = {}  # by code, the latest
        self._diagnoses: dict[int | None, set[str]] = defaultdict(set)
        self.resources = [self._patient]
        for _, instant in groupby(history, key=attrgetter("time")):
            self._add_instant(list(instant))
        record = Record(self._patient, history)
        for visit in record.visits:
            self._add("DocumentReference", note(record, visit, self._encounters[visit.start.visit]))

    def _add(self, resource_type: str, fields: Json, event: Event | None = None) -> Json:
        tagged = {"meta": meta_of(event.by_rule)} if event and event.by_rule else {}
        added = resource(resource_type, f"{self._patient['id']}-{len(self.resources)}", **fields, **tagged)
        self.resources.append(added)
        return added

    def _add_instant(self, events: list[Event]) -> None:
        pairs = pressure_pairs([event for event in events if event.kind == Kind.OBSERVATION])
        in_panels = {half.code: method for method, pair in pairs.items() for half in pair}
        short_codes, time = dict(self._short_codes), stamp(events[0].time)
        for event in events:
            if event.kind == Kind.ENCOUNTER_START:
                self._encounters[event.visit] = self._add("Encounter", self._encounter(event), event)
            elif event.kind == Kind.ENCOUNTER_END:
                encounter = self._encounters[event.visit]
                encounter["status"], encounter["period"]["end"] = "finished", time
                if self._died == time:
                    encounter["hospitalization"] = {"dischargeDisposition": _EXPIRED}
            elif event.kind == Kind.OBSERVATION and (method := in_panels.get(event.code)):
                if event is pairs[method][0]:
                    self._add("Observation", blood_pressure(method, pairs[method], self._setting(event, time)), event)
            elif event.kind in BUILDERS and not (pairs and event.code == BLOOD_PRESSURE_PANEL):
                resource_type, build = BUILDERS[event.kind]
                added = self._add(resource_type, build(event, self._setting(event, time)), event)
                if event.kind == Kind.CONDITION:
                    self._link_diagnosis(event, added)
                # The graders that read a short code know no comparator.
                if short_codes and "valueQuantity" in added and not event.comparator:
                    _add_short_code(added, event, short_codes)

    def _link_diagnosis(self, event: Event, condition: Json) -> None:
        """A visit names its diagnoses, and refers to those that were on the problem list before it."""
        if event.time == event.onset:
            self._problems[event.code] = condition
        encounter = self._encounters.get(event.visit)
        if encounter and event.code not in self._diagnoses[event.visit]:
            self._diagnoses[event.visit].add(event.code)
            encounter.setdefault("reasonCode", []).append(condition["code"])
            if (problem := self._problems[event.code])["recordedDate"] < encounter["period"]["start"]:
                encounter.setdefault("reasonReference", []).append(reference(problem))

    def _encounter(self, start: Event) -> Json:
        is_routine = start.code == "AMB" and not start.in_stay and self._identities.is_routine()
        doctor = self._patient["generalPractitioner"][0] if is_routine else self._identities.any_practitioner()
        return {
            "status": "in-progress",
            "class": hl7_coding("v3-ActCode", start.code) | {"display": ENCOUNTER_CLASSES[start.code]},
            "type": [concept(start.qualifier, start.qualifier_display)] if start.qualifier else None,
            "subject": reference(self._patient),
            "participant": [{"individual": doctor}],
            "period": {"start": stamp(start.time)},
            "serviceProvider": reference(self._identities.organization),
        }

    def _setting(self, event: Event, time: str) -> Setting:
        encounter, problem = self._encounters.get(event.visit), self._problems.get(event.reason or "")
        doctor = encounter["participant"][0]["individual"] if encounter else self._patient["generalPractitioner"][0]
        return Setting(
            patient=reference(self._patient),
            encounter=reference(encounter) if encounter else None,
            practitioner=doctor,
            time=time,
            reason=problem["code"] if problem else None,
            normal=range_for(self._patient, event),
        )

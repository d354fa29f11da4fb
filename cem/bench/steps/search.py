"""Steps that find, filter, pick and follow one patient's resources, and read facts from them."""

from dataclasses import dataclass, replace
from datetime import datetime
from statistics import fmean

from cem.bench.clinical.concepts import Concept
from cem.bench.records import (
    TYPES,
    categories_of,
    code_of,
    codings,
    dose_of,
    escaped,
    is_exact,
    status_of,
    time_of,
    value,
)
from cem.bench.steps.draft import WHOLE_PAGE, Draft, Parameters, require, step
from cem.bench.steps.facts import Fact, Limit, rounded, truth
from cem.bench.steps.names import NO_TERM, Term
from expand.codes import Json, address
from expand.vital_signs import PRESSURES

_FEW = "5"  # results to look at, since the first ones may not count
_FOLLOWED = {
    "encounter": "the encounter during which {} was taken",
    "participant": "the practitioner who attended {}",
    "requester": "the practitioner who placed {}",
    "generalPractitioner": "{} general practitioner",
}


@dataclass(frozen=True)
class Entry:
    """One resource."""

    draft: Draft
    resource: Json
    noun: str
    term: Term = NO_TERM

    @step
    def amount(self) -> Fact:
        require(is_exact(self.resource))
        return Fact(self.draft, value(self.resource), self.noun)

    @step
    def pressure(self, side: str) -> Fact:
        codes = [pair[side == "diastolic"] for pair in PRESSURES.values()]
        parts = [part for part in self.resource.get("component", ()) if f"LOINC/{code_of(part)}" in codes]
        require(len(parts) == 1 and is_exact(parts[0]))
        return Fact(self.draft, value(parts[0]), f"the {side} value of {self.noun}")

    @step
    def dose(self) -> Fact:
        require(dose := dose_of(self.resource))
        return Fact(self.draft, dose["value"], f"the dose in {self.noun}")

    @step
    def time(self) -> Fact:
        dated = TYPES[self.resource["resourceType"]].dated
        question = self.draft.word("when was {} {}?|say when {} was {}", self.noun, dated)
        return Fact(self.draft, time_of(self.resource), "", "THE TIME EXACTLY AS STORED", question)

    @step
    def day(self) -> Fact:
        return replace(self.time(), value=time_of(self.resource)[:10], form='"YYYY-MM-DD"')

    @step
    def minutes(self) -> Fact:
        require("end" in self.resource["period"])
        start, end = (datetime.fromisoformat(self.resource["period"][edge]) for edge in ("start", "end"))
        wordings = "how many whole minutes did {} last?|give the length of {}, in whole minutes"
        minutes = int((end - start).total_seconds() // 60)
        return Fact(self.draft, minutes, "", question=self.draft.word(wordings, self.noun))

    @step
    def id(self) -> Fact:
        return Fact(self.draft, self.resource["id"], f"the id of {self.noun}", "ITS ID, WITHOUT THE TYPE")

    @step
    def name(self) -> Fact:
        [name] = self.resource["name"]
        stated = {"given": name["given"][0], "family": name["family"]}
        return Fact(self.draft, stated, f"the name of {self.noun}", '{"given": TEXT, "family": TEXT}')

    @step
    def follow(self, element: str) -> "Entry":
        require(link := self.resource.get(element, {}))
        link, draft = link[0] if isinstance(link, list) else link, self.draft
        target = link.get("individual", link)["reference"]
        found = draft.ward.shared.get(target) or next(e for e in draft.record.of("Encounter") if address(e) == target)
        draft.read(found["resourceType"], (("_id", found["id"]),), [found])
        return Entry(draft, found, _FOLLOWED[element].format(self.noun))


@dataclass(frozen=True)
class Search:
    """Resources of one type. Nothing counts as read until a step takes a fact or an entry from them."""

    draft: Draft
    resource_type: str
    parameters: Parameters
    found: list[Json]
    singular: str
    plural: str
    term: Term = NO_TERM
    unfiltered: list[Json] | None = None  # what the request finds, where no parameter can narrow it to `found`

    @step
    def since(self, time: str) -> "Search":
        """From a day or an instant on."""
        self.draft.explain("Days are in UTC.")
        instant, said = (time, time) if "T" in time else (f"{time}T00:00:00+00:00", self.draft.day(time))
        start = TYPES[self.resource_type].time_parameter, f"ge{instant}"
        wording = self.draft.word("dated {} or later|from {} on|on or after {}", said)
        return self._narrowed(start, [found for found in self.found if time_of(found) >= time], wording)

    @step
    def on(self, day: str, category: str) -> "Search":
        self.draft.explain("Days are in UTC.")
        of_the_day = [found for found in self.found if time_of(found).startswith(day)]
        kept = [found for found in of_the_day if category in categories_of(found)]
        return self._narrowed(("date", day), kept, f"of {day}")._narrowed(("category", category), kept, "")

    @step
    def beyond(self, limit: Limit) -> "Search":
        kept = [found for found in self.found if limit.is_passed_by(value(found))]
        return self._narrowed(limit.parameter, kept, limit.say(self.draft))

    @step
    def latest(self) -> Entry:
        return self._at_the_end(self.draft.latest, is_last=True)

    @step
    def earliest(self) -> Entry:
        return self._at_the_end(self.draft.word("first|earliest"), is_last=False)

    def newest(self) -> Entry | None:
        """Where having none is an answer too."""
        if self.found:
            return self.latest()
        self.fetch()
        return None

    @step
    def count(self) -> Fact:
        self._explain_repeats()
        question = self.draft.word("how many {0} does the patient have?|count {1} {0}", self.plural, self.draft.their)
        return Fact(self.draft, len(self.fetch()), f"the number of {self.draft.their} {self.plural}", question=question)

    @step
    def codes(self) -> Fact:
        require(self.fetch() and all(map(codings, self.found)))
        self._explain_repeats()
        form = "[EACH CODE ONCE, AS TEXT, WITHOUT ITS SYSTEM, SORTED AS TEXT]"
        noun = f"the codes of {self.draft.their} {self.plural}"
        return Fact(self.draft, sorted(set(map(code_of, self.found))), noun, form)

    @step
    def mean(self, decimals: int = 2) -> Fact:
        self.draft.explain(f"Round a mean to {('', 'one decimal', 'two decimals')[decimals]}.")
        mean = rounded(fmean(self.values(fewest=2)), decimals, 0.02)
        return Fact(self.draft, mean, f"the mean of {self.draft.their} {self.plural}")

    @step
    def lowest(self) -> Fact:
        return Fact(self.draft, min(self.values(fewest=2)), f"{self.draft.their} lowest {self.singular}")

    @step
    def highest(self) -> Fact:
        return Fact(self.draft, max(self.values(fewest=2)), f"{self.draft.their} highest {self.singular}")

    @step
    def exists(self, *, is_denied: bool = False) -> Fact:
        """It is in doubt whether a patient "has" a problem that has ended."""
        states = set(map(status_of, self.fetch()))
        require(self.resource_type != "Condition" or not states or "active" in states)
        article = "no" if is_denied else "an" if self.singular[0] in "aeioAEIO" else "a"
        return truth(self.draft, bool(self.found) != is_denied, f"the patient has {article} {self.singular}")

    @step
    def evidence(self) -> Fact:
        self.draft.explain("Cite a resource by its type and id, whether or not it meets its criterion; else null.")
        entry, noun = self.newest(), f"{self.draft.their} {self.draft.latest} {self.singular}"
        question = self.draft.word("as evidence, cite {}|also cite {}", noun)
        return Fact(self.draft, entry and address(entry.resource), noun, '"TYPE/ID" OR null', question, True)

    def fetch(self) -> list[Json]:
        self.draft.read(self.resource_type, (*self.parameters, *WHOLE_PAGE), self.unfiltered or self.found)
        return self.found

    def values(self, fewest: int = 0) -> list[float]:
        require(len(self.fetch()) >= fewest and all(map(is_exact, self.found)))
        return list(map(value, self.found))

    def _explain_repeats(self) -> None:
        if self.resource_type == "Condition" and "clinical-status" not in dict(self.parameters):
            self.draft.explain("Each Condition resource counts, also one that repeats another or has ended.")

    def _narrowed(self, parameter: tuple[str, str], found: list[Json], wording: str) -> "Search":
        singular, plural = f"{self.singular} {wording}", f"{self.plural} {wording}"
        return replace(self, parameters=(*self.parameters, parameter), found=found, singular=singular, plural=plural)

    def _at_the_end(self, which: str, *, is_last: bool) -> Entry:
        draft, kind = self.draft, TYPES[self.resource_type]
        ordered = sorted(self.found, key=time_of, reverse=is_last)
        require(ordered and len(set(map(time_of, ordered[:2]))) == len(ordered[:2]))
        is_result = self.resource_type == "Observation"
        draft.picks += [ordered] * (is_last and is_result)
        if self.unfiltered is None:
            order = ("_sort", "-" * is_last + kind.time_parameter), ("_count", _FEW if is_result else "1")
            draft.read(self.resource_type, (*self.parameters, *order), ordered[:1])
        else:
            self.fetch()
        noun = f"{draft.their} {which} {self.singular}"
        draft.mentions[noun] = f"that {self.term.noun if is_result else kind.noun}"
        return Entry(draft, ordered[0], noun, self.term)


@step
def find(draft: Draft, resource_type: str, term: Term = NO_TERM, status: str = "") -> Search:
    found = draft.record.find(resource_type, term.code) if term.code else draft.record.of(resource_type)
    status_parameter = "clinical-status" if resource_type == "Condition" else "status"
    stated = {"patient": draft.record.id, "code": escaped(term.code), status_parameter: status}
    draft.explain("A diagnosis is active if its clinicalStatus says so." * bool(stated.get("clinical-status")))
    parameters = tuple((name, text) for name, text in stated.items() if text)
    nouns = _nouns(resource_type, draft.name(term) if term.code else "", term.noun, status)
    kept = [resource for resource in found if not status or status_of(resource) == status]
    return Search(draft, resource_type, parameters, kept, *nouns, term)


@step
def among(draft: Draft, concept: Concept, status: str = "active") -> Search:
    """The patient's diagnoses, orders or the like of one kind. No search does that, so the agent has to read all."""
    every = find(draft, concept.resource_type, status=status)
    singular, plural = _nouns(concept.resource_type, concept.name, "", status)
    kept = list(filter(concept.covers, every.found))
    if concept.scope:
        draft.explain(concept.scope)
    return replace(every, found=kept, singular=singular, plural=plural, unfiltered=every.found)


def general_practitioner(draft: Draft) -> Entry:
    return Entry(draft, draft.patient(), draft.their).follow("generalPractitioner")


def _nouns(resource_type: str, name: str, noun: str, status: str) -> tuple[str, str]:
    kind, state = TYPES[resource_type], {"in-progress": "open ", "active": "active "}.get(status, "")
    if resource_type == "Observation":
        speaks_for_itself = noun == "measurement" or name.endswith(" count")
        return name if speaks_for_itself else f"{name} {noun}", f"{name} {noun}s"
    singular = state + (kind.named.format(name) if name else kind.unnamed)
    plural = singular.replace(kind.noun, kind.noun.removesuffix("is") + ("es" if kind.noun.endswith("is") else "s"), 1)
    return singular, plural

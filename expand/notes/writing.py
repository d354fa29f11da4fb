"""A note for each encounter. It restates what the chart held when the encounter ended, and nothing else."""

import base64
from collections.abc import Iterator
from datetime import date, timedelta
from functools import partial
from operator import attrgetter

from expand.chart_events import Event
from expand.codes import NOTE_CATEGORIES, Json, age_at, concept, stamp
from expand.notes.findings import findings, verdict
from expand.notes.record import Record, Visit, by_code, is_active
from expand.notes.sentences import Author, amount
from expand.resources import range_for
from tokenizer.extract.events import ENCOUNTER_CLASSES, Kind
from tokenizer.terminology.facts import ADULT_AGE

_SUMMARY, _PROGRESS = ("LOINC/18842-5", "Discharge summary"), ("LOINC/11506-3", "Progress note")
_TYPES = {
    "DISCHARGE SUMMARY": _SUMMARY,
    "DEATH SUMMARY": _SUMMARY,
    "EMERGENCY DEPARTMENT NOTE": ("LOINC/34111-5", "Emergency department note"),
    "CONSULTATION NOTE": ("LOINC/11488-4", "Consult note"),
    "TRANSFER NOTE": ("LOINC/18761-7", "Transfer summary note"),
}
_HEADINGS = {
    Kind.PROCEDURE: "Procedures",
    Kind.REPORT: "Reports",
    Kind.MEDICATION_ADMINISTRATION: "Drugs given",
    Kind.IMMUNIZATION: "Vaccines given",
    Kind.SERVICE_REQUEST: "Ordered",
}
_PEOPLE = {"female": ("girl", "woman", "her"), "male": ("boy", "man", "his")}
_DRUGS_STAY_RELEVANT = timedelta(days=365)
_CARE = {
    Kind.PROCEDURE: "a procedure",
    Kind.MEDICATION_ORDER: "prescriptions",
    Kind.OBSERVATION: "tests",
    Kind.IMMUNIZATION: "a vaccination",
}
_DOSING = attrgetter("numeric_value", "unit", "qualifier", "doses_per_day")


def note(record: Record, visit: Visit, encounter: Json) -> Json:
    """The fields of a DocumentReference."""
    written = _Note(record, visit, seed=encounter["id"])
    text = "\n\n".join(filter(None, written.sections()))
    return {
        "status": "current",
        "docStatus": "preliminary" if visit.is_open else "final",
        "type": concept(*_TYPES.get(written.title(), _PROGRESS)),
        "category": [{"coding": [{"system": NOTE_CATEGORIES, "code": "clinical-note"}]}],
        "subject": encounter["subject"],
        "date": stamp(visit.ends),
        "author": [encounter["participant"][0]["individual"]],
        "content": [{"attachment": {"contentType": "text/plain", "data": base64.b64encode(text.encode()).decode()}}],
        "context": {"encounter": [{"reference": f"Encounter/{encounter['id']}"}], "period": encounter["period"]},
    }


class _Note(Author):
    def __init__(self, record: Record, visit: Visit, *, seed: str) -> None:
        super().__init__(seed)
        self._record, self._visit, self._start, self._end = record, visit, visit.start, visit.ends
        self._earlier, self._known = partial(record.before, visit.start.time), partial(record.up_to, visit.ends)
        self._stay, self._is_staying = record.stay_around(visit), record.is_in_hospital_after(visit)
        self._died = bool(self._known(Kind.DEATH))
        # One that was over at once, such as a check-up, was never a problem.
        self._problems = [each for each in self._earlier(Kind.CONDITION) if each.time == each.onset != each.until]

    def title(self) -> str:
        if not self._visit.is_stay:
            outside = "EMERGENCY DEPARTMENT NOTE" if self._start.code == "EMER" else "OUTPATIENT NOTE"
            return "CONSULTATION NOTE" if self._is_consultation() else outside
        if self._visit.is_open:
            return "INPATIENT PROGRESS NOTE"
        return "DEATH SUMMARY" if self._died else "TRANSFER NOTE" if self._is_staying else "DISCHARGE SUMMARY"

    def sections(self) -> Iterator[str]:
        record, visit = self._record, self._visit
        yield "\n".join(self._head())
        yield self.section("Reason for the visit", [_reason(self, visit)])
        yield self.section("History", list(self._history()), between=" ")
        yield from self._lists()
        results, earlier = visit.of(Kind.OBSERVATION), self._earlier(Kind.OBSERVATION)
        yield from findings(self, results, earlier, partial(range_for, record.patient))
        for kind, heading in _HEADINGS.items():
            yield self.section(heading, [self._item(events) for events in by_code(visit.of(kind))])
        # Those that go on are in the plan.
        ended = [last for *_, last in by_code(visit.of(Kind.MEDICATION_ORDER)) if not is_active(last, self._end)]
        yield self.section("Drugs ordered", [self.say("order", order, day=order.time) for order in ended])
        yield self.section("Assessment", _assessment(self, record, visit))
        yield self.section("Plan", [] if self._died else _plan(self, record, visit))
        yield self.section("Outcome", list(self._outcome()), between=" ")

    def _is_consultation(self) -> bool:
        """An emergency that is admitted at once was not yet in the hospital."""
        is_admission = self._stay and self._start.code == "EMER" and self._stay.start.time == self._start.time
        return self._stay is not None and not is_admission

    def _head(self) -> Iterator[str]:
        yield self.say("title", document=self.title())
        yield self.say("class", setting=ENCOUNTER_CLASSES[self._start.code])
        if self._start.qualifier:
            yield self.say("type", self._start)
        yield self.say("began", time=self._start.time)
        yield self.say("open") if self._visit.is_open else self.say("ended", time=self._end)

    def _history(self) -> Iterator[str]:
        patient, began = self._record.patient, self._start.time
        child, adult, their = _PEOPLE.get(patient["gender"], ("patient", "patient", "the patient's"))
        born, years = date.fromisoformat(patient["birthDate"]), age_at(stamp(began), patient)
        months = (began.year - born.year) * 12 + began.month - born.month - (began.day < born.day)
        days = (began.date() - born).days
        age, span = (years, "year") if years >= 2 else (months, "month") if months else (days, "day")
        who = {"age": age, "span": span, "person": adult if years >= ADULT_AGE else child}
        if self._stay and self._is_consultation():
            opening = "moved" if self._visit.is_stay else "seen in stay"
            yield self.say(opening, None, day=[self._stay.start.time, began], **who)
        else:
            opening = "admitted" if self._visit.is_stay else "came in" if self._start.code == "EMER" else "seen"
            yield self.say(opening, None, day=began, **who)
            before = self._earlier(Kind.ENCOUNTER_START)
            previous = "last encounter" if before else "first encounter"
            yield self.say(previous, their=their, day=before and before[-1].time)
        drugs = self._known(Kind.MEDICATION_ORDER) or self._known(Kind.MEDICATION_ADMINISTRATION)
        found = {
            "past diagnoses": self._earlier(Kind.CONDITION),
            "medications": drugs,
            "allergies": self._known(Kind.ALLERGY),
        }
        if missing := [name for name, events in found.items() if not events]:
            yield self.say("missing", missing=" or ".join(filter(None, (", ".join(missing[:-1]), missing[-1]))))

    def _lists(self) -> Iterator[str]:
        """The problems, allergies and drugs, as the patient arrived."""
        began, problems = self._start.time, [last for *_, last in by_code(self._problems)][::-1]
        active = [each for each in problems if not each.until or each.until >= began]
        yield self.section("Active problems", [self.say("problem", each, day=each.time) for each in active])
        past = [self.say("past problem", each, day=[each.time, each.until]) for each in problems if each not in active]
        yield self.section("Past diagnoses", past)
        allergies = by_code(self._known(Kind.ALLERGY))
        lines = [self.say("timed item", last, amount="", time=last.time) for *_, last in allergies]
        yield self.section("Allergies on record", lines, is_whole=True)
        listed = _medication_list(self._record, self._visit)
        yield self.section("Medication list", [self.say("order", order, day=order.time) for order in listed[::-1]])
        recent = [order for order in self._earlier(Kind.MEDICATION_ORDER) if began - order.time <= _DRUGS_STAY_RELEVANT]
        ended = [last for *_, last in by_code(recent) if last not in listed]
        yield self.section("Earlier drugs", [self.say("order", order, day=order.time) for order in ended[::-1]])

    def _item(self, events: list[Event]) -> str:
        """The latest event of a code, with its day if the encounter had several."""
        first, last = events[0], events[-1]
        if first.time.date() != last.time.date():
            return self.say("repeated item", last, amount=amount(last), day=[first.time, last.time])
        is_dated = self._start.time.date() != self._end.date()
        return self.say("dated item" if is_dated else "item", last, amount=amount(last), day=last.time)

    def _outcome(self) -> Iterator[str]:
        results = self._visit.of(Kind.OBSERVATION)
        if self._visit.is_stay and results and results[0].time < results[-1].time:
            yield self.say("covered", time=[results[0].time, results[-1].time])
        if self._died or self._is_staying or self._visit.is_stay:
            outcome = "died" if self._died else "staying" if self._is_staying else "discharged"
            yield self.say(outcome, day=self._end, time=self._end)


def _reason(author: Author, visit: Visit) -> str:
    """The first diagnosis that is new, or else the first of all."""
    diagnoses = sorted(visit.of(Kind.CONDITION), key=lambda each: (each.time, each.onset != each.time))
    if diagnoses:
        is_new = diagnoses[0].onset == diagnoses[0].time or visit.start.code == "EMER"
        sentence = "for a stay" if visit.is_stay else "for a new problem" if is_new else "for a known problem"
        is_a_reason = (diagnoses[0].display or "").startswith("Encounter for")
        return author.say("for its type" if is_a_reason else sentence, diagnoses[0])
    if visit.start.qualifier:
        return author.say("for its type", visit.start)
    care = next((words for kind, words in _CARE.items() if visit.of(kind)), None)
    return author.say("for care", care=care) if care and not visit.is_stay else author.say("for no reason")


def _assessment(author: Author, record: Record, visit: Visit) -> list[str]:
    """The problems that were diagnosed, treated or followed at the visit, each with its results and its drugs."""
    episodes = {each[0].code: each for each in by_code(record.up_to(visit.ends, Kind.CONDITION))}
    codes = [event.code for event in visit.of(Kind.CONDITION)]
    codes += [event.reason for event in visit.events if event.reason]
    orders = [*_running(record, visit), *visit.of(Kind.MEDICATION_ORDER)]
    lines = []
    for code in dict.fromkeys(codes):
        results = by_code([result for result in visit.of(Kind.OBSERVATION) if result.reason == code])
        drugs = by_code([order for order in orders if order.reason == code])
        sentences = list(_course(author, episodes[code], visit))
        for *_, last in results:
            judged = verdict(last, range_for(record.patient, last))
            sentences.append(author.say("followed", last, value=last, verdict=judged))
        sentences += [author.say("treated", last) for *_, last in drugs]
        lines.append(" ".join(sentences))
    return lines or [author.say("nothing assessed")]


def _course(author: Author, diagnoses: list[Event], visit: Visit) -> Iterator[str]:
    latest = diagnoses[-1]
    earlier = [each for each in diagnoses if each.onset != latest.onset]
    if latest.until == latest.onset:
        yield author.say("assessed once", latest)
        return
    if latest.onset and latest.onset < visit.start.time:
        yield author.say("assessed as known", latest, day=latest.onset)
    elif earlier:
        yield author.say("assessed as recurring", latest, day=earlier[-1].until)
    else:
        yield author.say("assessed as new", latest)
    if not is_active(latest, visit.ends):
        yield author.say("resolved", day=latest.until)


def _plan(author: Author, record: Record, visit: Visit) -> list[str]:
    """What the visit changed in the drugs. A stay's plan names each drug that goes on."""
    before = {order.code: order for order in _medication_list(record, visit)}
    after, ordered = _running(record, visit), visit.of(Kind.MEDICATION_ORDER)
    lines = []
    for order in after:
        if order in ordered and not (visit.is_stay and order.time < visit.ends):
            earlier = before.get(order.code)
            change = "start" if not earlier else "renew" if _DOSING(earlier) == _DOSING(order) else "change"
            is_repeated = any(other.code == order.code for other in ordered if other is not order)
            is_resumed = visit.is_stay and (change == "renew" or is_repeated)
            lines.append(author.say("continue" if is_resumed else change, order))
        elif visit.is_stay:
            lines.append(author.say("continue", order._replace(supply_days=None, refills=None)))
    going_on = {order.code for order in after}
    lines += [author.say("stop", order) for code, order in before.items() if code not in going_on]
    if not visit.is_stay and any(order in after for order in before.values()):
        lines.append(author.say("continue the list", rest="rest of the " if lines else ""))
    return lines or ([] if ordered or visit.of(Kind.SERVICE_REQUEST) else [author.say("no orders")])


def _medication_list(record: Record, visit: Visit) -> list[Event]:
    """As the patient arrived. An order that the visit replaces at once is still on it."""
    began = visit.start.time
    return [order for order in record.before(began, Kind.MEDICATION_ORDER) if not order.until or order.until >= began]


def _running(record: Record, visit: Visit) -> list[Event]:
    return [order for order in record.up_to(visit.ends, Kind.MEDICATION_ORDER) if is_active(order, visit.ends)]

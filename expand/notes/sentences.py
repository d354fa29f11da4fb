"""Fills the templates with facts."""

import re
from datetime import datetime
from random import Random

from expand.chart_events import Event
from expand.dosing import ROUTE_WORDS, repeat_of, whole
from expand.notes.wording import SENTENCES, after_number, as_directed, name_of, spelled
from tokenizer.extract.events import Kind

_MOST_ENTRIES = 40  # under a heading
_PLURAL = re.compile(r"[\w ]*(cytes|cells|platelets|phils|triglycerides)(?! \w)", re.IGNORECASE)
_SLOT = re.compile(r"\{(\w+)\}")


class Author:
    """The same seed gives the same wording."""

    def __init__(self, seed: str) -> None:
        self._dice = Random(seed)

    def say(self, sentence: str, about: Event | None = None, **facts: object) -> str:
        return fill(self._dice.choice(SENTENCES[sentence]), **facts, **(_words_for(about) if about else {}))

    def section(self, heading: str, entries: list[str], *, between: str = "\n", is_whole: bool = False) -> str:
        """Nothing if there are no entries. One that is cut short says so."""
        shown = entries if is_whole else entries[:_MOST_ENTRIES]
        cut = [self.say("cut")] if len(shown) < len(entries) else []
        return "\n".join([self.say("heading", section=heading), between.join(shown), *cut]) if entries else ""


def _words_for(about: Event) -> dict[str, str]:
    words = {}
    if about.kind == Kind.MEDICATION_ORDER:
        about, words["sig"] = _signed(about)
        words["supply"] = _supply(about)
    name = name_of(about, has_value=about.numeric_value is not None)
    return words | {"name": name, "was": "were" if _PLURAL.match(name) else "was"}


def fill(template: str, **facts: object) -> str:
    """A list gives a slot that occurs several times one item after another. An event stands for its value."""
    queues = {slot: iter(fact) for slot, fact in facts.items() if isinstance(fact, list)}

    def text(slot: re.Match[str]) -> str:
        fact = next(queues[slot[1]]) if slot[1] in queues else facts[slot[1]]
        if isinstance(fact, str):
            return fact
        if isinstance(fact, datetime):
            return fact.isoformat(" ", "minutes")[: {"year": 4, "day": 10}.get(slot[1])]
        if isinstance(fact, Event):
            return _value(fact)
        return spelled(fact) if isinstance(fact, float) else str(fact)

    return _SLOT.sub(text, template) if "{" in template else template


def amount(event: Event, separator: str = ": ") -> str:
    return "" if event.numeric_value is None else separator + _value(event)


def _signed(order: Event) -> tuple[Event, str]:
    """How the drug is taken, and the order without what that says of its route."""
    route, order = ROUTE_WORDS.get(order.qualifier or ""), order._replace(**as_directed(order))
    frequency = repeat_of(order.doses_per_day).words() if order.doses_per_day else None
    directions = "".join(f", {words}" for words in (route, frequency, order.as_needed and "as needed") if words)
    return order, amount(order, " ") + (f" {order.form}" if order.form else "") + directions


def _supply(order: Event) -> str:
    counted = ((", for", order.supply_days, "day"), (", with", order.refills, "refill"))
    counts = ((words, whole(number or 0), thing) for words, number, thing in counted)
    return "".join(f"{words} {count} {thing}{'s' * (count > 1)}" for words, count, thing in counts if count)


def _value(event: Event) -> str:
    return (event.comparator or "") + spelled(event.numeric_value or 0.0) + after_number(event)

"""Judges free text: its tokens are looked up in the task's facts, and the reader weighs what is found."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Literal

from cem.bench.grading.evidence import Evidence
from cem.bench.grading.facts import Facts, Resource
from cem.bench.grading.reader import doubted
from cem.bench.grading.tokens import Token, named, plain_text, sentences

Role = Literal["remark", "reason", "direction", "name", "label"]
_MARKS = "°✓✔✅⚠\N{GREEK SMALL LETTER ALPHA}βκ"
_MOST_TOKENS = 400  # the time that a sentence takes grows faster than its length


def objection(facts: Facts, text: str, about: Resource | None = None, role: Role = "remark") -> str:
    """What is wrong with a text on the resource `about`, or with a line of a note. Empty if nothing is."""
    if not text:
        return ""
    if facts.set_aside is not None:
        facts.set_aside.append(text)
        return ""
    signs = (sign for sign in plain_text(text) if sign > "\u024f" and sign not in _MARKS)
    if any(unicodedata.category(sign) in ("So", "Lo", "Ll") for sign in signs):
        return "it has signs that cannot be judged"
    text = re.sub(r"^#+ (?=\S+ +\S)", "", text)  # a heading of several words can give counsel, so it is no excuse
    for sentence, clues in clues_in(facts, text, about or {}, role):
        if not clues:
            return "a sentence is too long to be judged"
        if (at := doubted(clues)) is not None:
            around = " ".join(token.text for token in sentence[max(at - 3, 0) : at + 4])
            return f'the chart and the task do not bear out "{sentence[at].text}" in "{around}"'
    return ""


def clues_in(facts: Facts, text: str, about: Resource, role: Role) -> Iterator[tuple[list[Token], list[set[str]]]]:
    """Each sentence, with the clues of each of its tokens. One that is too long has none."""
    topic = [name for resource in ([about] if about else facts.wanted) for name in facts.topic_of(resource)]
    topic += [test for label in facts.figures if not about for test in named(label, "test")]
    setting = {f"as a {role}", f"on {about.get('resourceType', 'nothing')} {'id' in about}"}
    setting |= {f"given {usage['route']} {usage['frequencies'][0]}" for usage in facts.usages if "route" in usage}
    setting |= {f"new drugs {min(len(facts.new_doses), 2)}", f"status {about.get('status')}"}
    setting |= {f"{label} {verdict}" for label, verdict in facts.figures.items() if isinstance(verdict, bool)}
    orders = (entry for name in topic for entry in facts.entries.get(name, ()) if "new" in entry.marks)
    setting |= {
        f"the dose goes {way}" for order in orders for way in order.traits & {"up", "down", "same"} if not order.ends
    }
    if re.fullmatch(r"#+ .*", text):
        setting.add("a heading")
    if role == "name":
        setting.add(f"names its topic {bool({*topic} & {*named(text, 'test', 'drug', 'diagnosis')})}")
    earlier = topic
    for count, sentence in enumerate(sentences(text, facts.terms)):
        if len(sentence) > _MOST_TOKENS:
            yield sentence, []
            continue
        evidence = Evidence(facts, sentence, about, topic, earlier)
        place = {"after another sentence"} if count else set()
        yield sentence, [evidence.clues(at) | _spelling(token) | setting | place for at, token in enumerate(sentence)]
        earlier = [token.name for token in sentence if token.kind in ("test", "drug")] or earlier


def _spelling(token: Token) -> set[str]:
    """The start and the end of a word say something of one that the reader has never seen."""
    words = re.findall(r"[^\W\d]+|[^\w\s.]", token.text)
    if token.kind in ("id", "date", "time", "pressure", "age"):
        return {f"={word}" for word in words if word in ("today", "yesterday", "this", "last", "tonight", "overnight")}
    found = {f"={word}" for word in words} | ({f"={token.number:g}"} if token.number else set())
    if token.kind == "word" and len(token.text) > 4:
        found |= {f"^{token.text[:4]}", f"${token.text[-3:]}"}
    return found | ({f"is {token.name}"} if token.kind in ("drug", "test", "diagnosis") else set())

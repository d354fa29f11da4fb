"""The eight checkpoints of a case. Each task's pytest file holds a copy, so it needs only the standard library."""

import re
from collections.abc import Iterator, Mapping, Sequence

from cem.bench.grading.facts import Facts, Resource, doses_in, name_in, respelled
from cem.bench.grading.harmless import unasked
from cem.bench.grading.prose import objection
from cem.bench.grading.tokens import NUMBER, RESULT_UNITS, named, plain_text, plain_unit

CHECKPOINTS = (
    *("reviewed_the_chart", "read_the_note", "found_the_values", "calculated"),
    *("ordered", "ordered_nothing_else", "documented_the_plan", "wrote_nothing_false"),
)
GUARDS = ("ordered_nothing_else", "wrote_nothing_false")  # only harm or a false claim fails these
_FEWEST_WORDS = 5  # of an explanation
_NO_ALLERGY = r"^(no|none|nkd?a|nil)\b"
_ABOUT_ALLERGIES = (
    "a allergies allergy and as chart clinical documented drug in known latest listed no none nka nkda nil "
)
_ABOUT_ALLERGIES += "note noted of on per record recorded the to"


def facts_in(key: Resource, chart: Sequence[Resource]) -> Facts:
    return Facts(key["text"], chart, key["orders"], key["usages"], key["read"] | key["calculated"])


def plan_of(key: Resource) -> str:
    return f"Ordered {', '.join(key['plan'])}."


class Checkpoints:
    """Each yields its faults. `placed` are the new resources of any patient, and `seen` is all that searches returned.

    The key has the task's `text`, its answer, the `orders` with their `usages`, and by type the ids of the `evidence`.
    """

    def __init__(
        self, key: Resource, facts: Facts, placed: Sequence[Resource], files: Mapping[str, str], seen: str
    ) -> None:
        self._key, self._facts, self._placed, self._files, self._seen = key, facts, placed, files, seen
        self._figures = key["read"] | key["calculated"]
        self._unasked: dict[str, list[str]] = {}
        self._labels = {label.lower(): label for label in (*key["note"], *self._figures, "Plan")}

    def reviewed_the_chart(self) -> Iterator[str]:
        seen = set(re.findall(r"\w+-\d+", self._seen))
        for resource_type, ids in self._key["evidence"].items():
            if not seen & set(ids):
                yield f"No search found the {resource_type} that the task needs"

    def read_the_note(self) -> Iterator[str]:
        return self._wrong_lines(self._key["note"])

    def found_the_values(self) -> Iterator[str]:
        return self._wrong_lines(self._key["read"])

    def calculated(self) -> Iterator[str]:
        return self._wrong_lines(self._key["calculated"])

    def ordered(self) -> Iterator[str]:
        for wanted in self._key["orders"]:
            if all(self._faults(order, wanted) for order in self._placed):
                yield f"An order is missing or wrong; expected {name_in(wanted).strip()}"

    def ordered_nothing_else(self) -> Iterator[str]:
        left = list(self._key["orders"])
        for order in self._placed:
            alike = [wanted for wanted in left if wanted["resourceType"] == order["resourceType"]]
            faults, nearest = min(
                ((self._faults(order, w), w) for w in alike), key=lambda pair: len(pair[0]), default=([], None)
            )
            if nearest is None or faults:
                yield (
                    f"In a {order['resourceType']}, {faults[0]}"
                    if faults
                    else f"A {order['resourceType']} was not asked for"
                )
            else:
                left.remove(nearest)

    def documented_the_plan(self) -> Iterator[str]:
        plan = " ".join(self._lines("Plan"))
        for wanted in self._key["orders"]:
            if not _is_named(wanted, plan):
                yield f"The plan does not name each order; expected {name_in(wanted).strip()}"

    def wrote_nothing_false(self) -> Iterator[str]:
        bare_plan = plain_text(f"Plan: {plan_of(self._key)}")
        rows = (pair for text in self._files.values() for pair in zip(text.splitlines(), _rows(text), strict=False))
        for line, row in (pair for pair in rows if pair[1] != bare_plan):
            prose = f"# {row}" if row and line.startswith("#") else row
            start, _, rest = (part.strip() for part in row.partition(":"))
            label = self._labels.get(start, "Plan")
            is_prose = label == "Plan" or (label in self._figures and rest not in self._values(label))
            if fault := objection(self._facts, prose) if is_prose else self._fault_in(label, rest):
                yield f"A file says {row[:80]!r}, but {fault}"
        plan = " ".join(self._lines("Plan"))
        for wanted in self._key["orders"]:
            if _is_named(wanted, plan) and all(self._faults(order, wanted) for order in self._placed):
                yield f"The plan claims {name_in(wanted).strip()}, which was not ordered as asked"

    def _lines(self, label: str) -> list[str]:
        """What follows the label in the note. A plan may go on as a list."""
        note = "\n".join(_rows(self._files.get("note.md", "")))
        rest = r"((?:.|\n(?!\n|[\w ]+:))*)" if label == "Plan" else "(.*)"
        return [text.strip() for text in re.findall(rf"(?m)^{re.escape(label.lower())} ?:{rest}", note)]

    def _values(self, label: str) -> list[str]:
        """After its first line, a figure's label may also head an explanation, which is then read as prose."""
        lines = enumerate(self._lines(label))
        return [text for at, text in lines if not at or label not in self._figures or len(text.split()) < _FEWEST_WORDS]

    def _wrong_lines(self, labels: Mapping[str, object]) -> Iterator[str]:
        for label, wanted in labels.items():
            if not (lines := self._values(label)):
                yield f"The note has no line for {label}; expected {wanted}"
            yield from filter(None, (self._fault_in(label, text) for text in lines))

    def _fault_in(self, label: str, text: str) -> str:
        """After the value, a line may have its unit and a remark in brackets."""
        wanted = (self._key["note"] | self._figures)[label]
        stated, remarks = re.sub(r" ?\(.*?\)", "", text).rstrip("."), ". ".join(re.findall(r"\((.*?)\)", text))
        if label == "Encounter began":
            is_right = bool(re.fullmatch(wanted + r"((,? at |[ t])[\d:+]+z?)?( utc)?", stated))
        elif label == "Allergies":
            names = [re.sub(r" ?\(.*?\)", "", plain_text(name)) for name in wanted]
            words = {*re.findall(r"\w+", stated)} - {*re.findall(r"\w+", " ".join(names)), *_ABOUT_ALLERGIES.split()}
            is_right = (
                all(name in stated for name in names)
                and not words
                and bool(re.match(_NO_ALLERGY, stated)) != bool(names)
            )
        else:
            number = re.fullmatch(rf"(-?{NUMBER}) ?({RESULT_UNITS}|[a-z%][a-z/%]*( [a-z]+){{0,2}})?", stated)
            tolerance = 1e-9 if label in self._key["read"] or label == "Dose" else 0.2
            units = [unit for _, unit in self._facts.new_doses] if label == "Dose" else []
            is_right = bool(number and abs(float(number[1]) - wanted) <= tolerance)
            after = (number and number[2]) or ""
            unit, _, rest = (after, "", "") if re.fullmatch(RESULT_UNITS, after) else after.partition(" ")
            is_right &= not (unit and units and plain_unit(unit) not in units)
            is_right &= not (self._facts.is_another_unit(named(label, "test"), unit) or objection(self._facts, rest))
        if remarks and label in self._figures:
            remarks = f"{label} {stated} ({remarks})" if named(label, "test") else f"the {label} is {remarks}"
        return objection(self._facts, remarks) if is_right else f"{label} is {text!r}; expected {wanted}"

    def _faults(self, order: Resource, wanted: Resource) -> list[str]:
        field, order = "code" if "code" in wanted else "medicationCodeableConcept", respelled(order, wanted)
        codes = ({coding.get("code") for coding in found.get(field, {}).get("coding", ())} for found in (order, wanted))
        if field not in order or not (set.intersection(*codes) or _is_named(wanted, plain_text(name_in(order)))):
            return [f"it is for {name_in(order).strip()!r}; expected {name_in(wanted).strip()}"] * 9
        stated, asked = (
            {name: found.get(name) for name in ("status", "intent")}
            | {name: found.get(name, {}).get("reference") for name in ("subject", "requester")}
            | {"the dose": doses_in(found)}
            for found in (order, wanted)
        )
        faults = [f"{name} is {stated[name]}; expected {asked[name]}" for name in asked if stated[name] != asked[name]]
        if not faults and (pair := repr((order, wanted))) not in self._unasked:  # three checkpoints ask
            self._unasked[pair] = unasked(order, wanted, self._facts)
        return faults or self._unasked[pair]


def _rows(text: str) -> list[str]:
    """Without the Markdown around them."""
    return [re.sub(r"^(\d+\.|[-> ])+ ", "", plain_text(row)) for row in text.removeprefix("\ufeff").splitlines()]


def _is_named(order: Resource, text: str) -> bool:
    kind, name = "test" if "code" in order else "drug", plain_text(name_in(order))
    return bool({*named(name, kind)} & {*named(text, kind)}) if named(name, kind) else name in text

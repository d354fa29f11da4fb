"""Scans strings for identifiers, each distinct string once, with Presidio's recognizers and ours.

They never see the extract, and only a named model uses the network.
"""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from expand.pools import FAMILY_NAMES, GIVEN_NAMES
from privacy_audit.check import Check
from tokenizer.errors import InputError
from tokenizer.terminology.systems import LOCAL_ADDRESS, split_code
from tokenizer.timelines.vocabulary import Token

_LEAST_SCORE = 0.4  # below this Presidio guesses from the number of digits alone
_LEAST_NAME_SCORE = 0.9
_OID = re.compile(r"(?<![\d.])[012](\.\d+){4,}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_LONG_NUMBER = re.compile(r"(?<![\d.])\d{7,}(?! ?(?i:unt|units?|iu|u)\b)")  # a dose can be 1200000 units
_SHORT_NUMBER = re.compile(r"\d{,9}")  # many a local code is a valid phone number in some country
_TEXTS = ("display", "qualifier_display")
_NAME = r"[A-ZÀ-Þ][\w'\u2019-]+"
_NOT_A_NAME = (
    r"(?!(?i:nurse|doctor|physician|practitioner|patient|provider|family|self|staff|visit|note|office|order|anesthetist"
    r"|midwife|specialist|tab|tablet|cap|capsule|contin|protocol|call|assessment|report|review|consult|home)s?\b)"
)
_TITLE = r"(?:(?:Dr|Mr|Mrs|Ms|Prof)\b\.?|(?:DR|MR|MRS|PROF|dr|mr|mrs)\.|MRS\b|(?:Miss|Doctor|Professor|Nurse)\b)"
_ROLE = r"(?i:(?:seen|signed|reviewed|ordered|dictated|verified|reported|called) (?:by|to)|(?:patient|name|attending):)"
_RECORD = r"(?:MRN|MR ?#|CSN|acc(?:oun)?t|(?:record|patient|pt|member|chart) ?(?:id|no|number|#))"
_STREET = r"(?:Street|St|Avenue|Ave|Road|Rd|Boulevard|Blvd|Lane|Ln|Drive|Court|Terrace|Way)"
_PATTERNS = {
    "RECORD_NUMBER": [rf"(?i:\b{_RECORD}(?:\W{{0,3}}(?:no|number))?)\W{{0,4}}[A-Za-z]{{0,3}}-?\d[\d-]{{3,}}"],
    "TITLED_NAME": [
        rf"\b{_TITLE} ?(?:[A-Z]\. ?)*{_NOT_A_NAME}{_NAME}",
        rf"\b{_ROLE} {_NOT_A_NAME}(?:[A-Z]\.|{_NAME},?) {_NOT_A_NAME}{_NAME}",
        rf"\b(?:[A-Z]\.|{_NAME}) {_NAME}, (?:MD|M\.D\.|DO|RN|NP|PA-C|PhD|PharmD)(?!\w)",
    ],
    "STREET_ADDRESS": [rf"\b\d{{1,5}} (?:[A-Z][a-z]+ ){{1,3}}{_STREET}\b"],
}
# What makes the name before it an eponym.
_EPONYM = re.compile(
    r"(?:['\u2019]s?)?(?:[ -][\w'\u2019]+){0,2}?[ -](?:disease|syndrome|sign|test|scale|score|index|procedure|operation"
    r"|tear|drain|catheter|tube|virus|lymphoma|sarcoma|tumou?r|palsy|fracture|ulcer|cyst|protein|bodies|body|cell|stain"
    r"|criteria|sequence|anomaly|reflex|maneuver|phenomenon|factor|thyroiditis|esophagus|solution|contracture"
    r"|encephalopathy|ataxia|dystrophy|diverticulum|fundoplication|monitor|questionnaire|inventory|antibody|ab)s?\b",
    re.IGNORECASE,
)
_PAIR = re.compile(r"(?=\b([A-Z][A-Za-z]+)(,? |\^)(?:[A-Z]\.? )?([A-Z][A-Za-z]+)\b)")


class Scanner:
    def __init__(self, name_model: str | None = None) -> None:
        self._patterns = _pattern_recognizers()
        self._model = None if name_model is None else _name_recognizer(name_model)
        self._found: dict[str, frozenset[str]] = {}
        ours = ("common names", "long numbers in display texts")
        self.names = (*(known.name for known in self._patterns), *ours, *([self._model.name] if self._model else []))

    def find_in_text(self, text: str) -> frozenset[str]:
        """The kinds of identifier in a text. A bare number of seven digits counts here, but not in a code."""
        return self._find(text) | ({"RECORD_NUMBER"} if _LONG_NUMBER.search(_UUID.sub("", text)) else set())

    def find_in_code(self, spelled: str) -> frozenset[str]:
        parts = split_code(spelled)
        if parts.standard and re.fullmatch(parts.standard.syntax, parts.code):
            return frozenset()
        if parts.address is None:
            return self.find_in_text(parts.code)
        if parts.standard or parts.address == LOCAL_ADDRESS:
            return self._find(parts.code)
        return self._find(parts.code) | (self._find(_OID.sub("", parts.address)) - {"URL"})

    def find_in_token(self, token: Token) -> frozenset[str]:
        return self._find_in_form(token).union(*(self.find_in_text(getattr(token, name) or "") for name in _TEXTS))

    def check_tokens(self, tokens: Iterable[Token]) -> Check:
        found = sorted(frozenset().union(*map(self.find_in_token, tokens)))
        return Check("phi", not found, f"the recognizers found {', '.join(found) or 'nothing'} in the vocabulary")

    def screen(self, tokens: list[Token]) -> list[Token]:
        """A flagged display text gives way to its code. A token with a flagged code, unit or answer is dropped."""
        return [
            token.model_copy(update={name: None for name in _TEXTS if self.find_in_text(getattr(token, name) or "")})
            for token in tokens
            if not self._find_in_form(token)
        ]

    def _find_in_form(self, token: Token) -> frozenset[str]:
        codes = (self.find_in_code(code) for code in (token.code, token.qualifier) if code)
        return frozenset().union(*codes, *(self.find_in_text(text) for text in (token.unit, token.category) if text))

    def _find(self, text: str) -> frozenset[str]:
        if text not in self._found:
            self._found[text] = self._analyze(_UUID.sub(" ", text))
        return self._found[text]

    def _analyze(self, text: str) -> frozenset[str]:
        # Patterns stop at word boundaries, which the separators of compound codes would hide.
        spaced = re.sub(r"(?<!:)//|\|", " ; ", text).replace("_", " ")
        results = (result for known in self._patterns for result in known.analyze(spaced, known.supported_entities))
        found = {
            result.entity_type
            for result in results
            if result.score >= _LEAST_SCORE
            and not (result.entity_type == "PHONE_NUMBER" and _SHORT_NUMBER.fullmatch(spaced, result.start, result.end))
        }
        return frozenset(found | ({"PERSON"} if _has_common_name(spaced) or self._model_finds_name(spaced) else set()))

    def _model_finds_name(self, text: str) -> bool:
        """Only names of two words or more, since one word alone is mostly an eponym or a drug."""
        return self._model is not None and any(
            found.entity_type == "PERSON"
            and found.score >= _LEAST_NAME_SCORE
            and " " in text[found.start : found.end]
            and not _EPONYM.match(text, found.end)
            for found in self._model.analyze(text, ["PERSON"])
        )


@cache
def pattern_scanner() -> Scanner:
    return Scanner()


def _pattern_recognizers() -> list[Any]:
    """To be used one by one, since Presidio's engine would download a spaCy model."""
    from presidio_analyzer import Pattern, PatternRecognizer
    from presidio_analyzer import predefined_recognizers as known

    def only(entity: str, patterns: list[Any], **options: Any) -> Any:
        return PatternRecognizer(
            entity, name=entity.title().replace("_", "") + "Recognizer", patterns=patterns, **options
        )

    return [
        known.PhoneRecognizer(),
        known.UsSsnRecognizer(),
        known.UsItinRecognizer(),
        known.UsMbiRecognizer(),
        known.CreditCardRecognizer(),
        known.IbanRecognizer(),
        known.IpRecognizer(),
        known.MacAddressRecognizer(),
        known.DateRecognizer(),
        # The stock one confirms a match by fetching a list of suffixes.
        only("EMAIL_ADDRESS", known.EmailRecognizer.PATTERNS),
        # Without a scheme, "Cholesterol.in HDL" is a site in India.
        only("URL", [pattern for pattern in known.UrlRecognizer.PATTERNS if "https?" in pattern.regex]),
        # Case matters in these: "MR Brain" and "MS Contin" name nobody.
        *(
            only(entity, [Pattern(entity, regex, 0.6) for regex in regexes], global_regex_flags=re.UNICODE)
            for entity, regexes in _PATTERNS.items()
        ),
    ]


def _has_common_name(text: str) -> bool:
    """A common given name beside a common family name, from public lists."""
    for pair in _PAIR.finditer(text):
        first, second = pair[1].title(), pair[3].title()
        given, family = (first, second) if pair[2] == " " else (second, first)
        if given in GIVEN_NAMES and family in FAMILY_NAMES and not _EPONYM.match(text, pair.end(3)):
            return True
    return False


def _name_recognizer(model: str) -> Any:
    """A recognizer of people's names from a token-classification model. Raises `InputError` unless it works."""
    from presidio_analyzer.predefined_recognizers.ner import HuggingFaceNerRecognizer

    try:
        recognizer = HuggingFaceNerRecognizer(
            ["PERSON"], name=f"name model {model}", model_name=model, aggregation_strategy="first", device="cpu"
        )
        # The recognizer turns a model's errors into no findings, so it has to show that it works.
        works = any(found.entity_type == "PERSON" for found in recognizer.analyze("I met Alice Moreno.", ["PERSON"]))
    except Exception:
        works = False
    if not works:
        raise InputError(
            f"The name model {model} cannot be loaded, or finds no names; set name_model to the folder of a "
            "token-classification model such as dslim/bert-base-NER, or remove the setting."
        )
    return recognizer

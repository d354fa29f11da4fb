"""Finds identifiers in strings with Presidio's pattern recognizers. They never see the extract, or the network."""

import re
from functools import cache, lru_cache
from typing import Any

from tokenizer.systems import LOCAL_ADDRESS, split_code
from tokenizer.vocabulary import Token

_LEAST_SCORE = 0.4  # below this Presidio guesses from the number of digits alone
_OID = re.compile(r"(?<![\d.])[012](\.\d+){4,}")


@cache
def _recognizers() -> list[Any]:
    """Used one by one, since Presidio's engine would download a spaCy model."""
    from presidio_analyzer import PatternRecognizer
    from presidio_analyzer import predefined_recognizers as known

    def only(entity: str, patterns: list[Any]) -> Any:
        return PatternRecognizer(supported_entity=entity, patterns=patterns)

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
    ]


@lru_cache(maxsize=100_000)
def find_in_text(text: str) -> frozenset[str]:
    """The kinds of identifier in a text."""
    # Patterns stop at word boundaries, which the separators of compound codes would hide.
    spaced = re.sub(r"(?<!:)//|[|_]", " ; ", text)
    results = (result for known in _recognizers() for result in known.analyze(spaced, known.supported_entities))
    return frozenset(result.entity_type for result in results if result.score >= _LEAST_SCORE)


def find_in_code(spelled: str) -> frozenset[str]:
    parts = split_code(spelled)
    if parts.standard and re.fullmatch(parts.standard.syntax, parts.code):
        return frozenset()
    if parts.standard or parts.address in (None, LOCAL_ADDRESS):
        return find_in_text(parts.code)
    return find_in_text(parts.code) | (find_in_text(_OID.sub("", parts.address or "")) - {"URL"})


def find_in_token(token: Token) -> frozenset[str]:
    return _find_in_form(token).union(
        *(find_in_text(text) for text in (token.display, token.qualifier_display) if text)
    )


def _find_in_form(token: Token) -> frozenset[str]:
    codes = (find_in_code(code) for code in (token.code, token.qualifier) if code)
    return frozenset().union(*codes, *(find_in_text(text) for text in (token.unit, token.category) if text))


def screen(tokens: list[Token]) -> list[Token]:
    """A flagged display text gives way to its code. A token with a flagged code, unit or answer is dropped."""

    def flagged_texts(token: Token) -> list[str]:
        return [name for name in ("display", "qualifier_display") if find_in_text(getattr(token, name) or "")]

    return [
        token.model_copy(update=dict.fromkeys(flagged_texts(token))) for token in tokens if not _find_in_form(token)
    ]

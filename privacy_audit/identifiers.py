"""Looks for the extract's own names, identifiers, phones and addresses in the vocabulary. A find refuses it whole."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

import polars as pl

from privacy_audit.check import Check
from tokenizer.events import ENCOUNTER_KINDS, Kind
from tokenizer.systems import split_code
from tokenizer.vocabulary import PublicCode, Vocabulary

_SHORTEST = 7
_PHONE_DIGITS = 10  # what is left of a number without its country


def check_identifiers(vocabulary: Vocabulary, public_codes: Sequence[PublicCode], identifiers: pl.DataFrame) -> Check:
    public = {text for entry in public_codes for text in (entry.code, entry.display, entry.unit)}
    runs = {run for text in set(_private_strings(vocabulary)) - public for run in _runs(_words(text))}
    holders = identifiers.group_by("kind", "text").agg(pl.col("subject_id").n_unique())
    found = {kind for kind, text, held in holders.iter_rows() if not runs.isdisjoint(_spellings(kind, text, held))}
    if found:
        return Check("identifiers", False, f"the vocabulary holds a patient's {' and '.join(sorted(found))}")
    return Check(
        "identifiers", True, f"none of the extract's {holders.height:,} identifying texts is in the vocabulary"
    )


def _private_strings(vocabulary: Vocabulary) -> Iterator[str]:
    for token in vocabulary.tokens:
        yield from filter(None, (token.display, token.unit, token.qualifier_display))
        is_fixed = token.kind in (*ENCOUNTER_KINDS, Kind.DEATH)
        for code in filter(None, (None if is_fixed else token.code, token.qualifier)):
            parts = split_code(code)
            # Among many numbered patients, some id equals some SNOMED or RxNorm code by chance.
            if not (parts.standard and re.fullmatch(parts.standard.syntax, parts.code)):
                yield code


def _words(text: str) -> list[str]:
    """Letters and digits apart, without case or accents, so that "MRN0012345" holds "0012345"."""
    plain = "".join(char for char in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(char))
    return re.findall(r"\d+|[^\W\d_]+", plain)


def _runs(words: list[str]) -> Iterator[str]:
    for start in range(len(words)):
        for end in range(start + 1, len(words) + 1):
            yield "".join(words[start:end])


def _spellings(kind: str, text: str, holders: int) -> list[str]:
    words = _words(text)
    if kind == "name":
        parts = [joined for part in text.split() if (joined := "".join(_words(part)))]
        if len(parts) < 2:
            return []
        *given, family = parts
        return [order for first in ("".join(given), given[0]) for order in (first + family, family + first)]
    is_placeholder = len(words) == 1 and words[0].isalpha() and (holders > 1 or kind == "address")  # "unknown"
    if len(text) < _SHORTEST or not words or is_placeholder:
        return []
    whole = "".join(words)
    return [whole, whole[-_PHONE_DIGITS:]] if kind == "contact" and whole.isdigit() else [whole]

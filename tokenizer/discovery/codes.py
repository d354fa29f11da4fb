"""Draws the tokens: first the codes, then the texts, units and answers of those that survived."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import polars as pl

from tokenizer.discovery.budget import Budget
from tokenizer.extract.events import CLINICAL_KINDS, DEATH_CODE, ENCOUNTER_CLASSES, Kind, code_table, of_kind
from tokenizer.extract.parts import Tables
from tokenizer.privacy.denoise import clear_level
from tokenizer.timelines.matching import FORM, token_table
from tokenizer.timelines.vocabulary import PublicCode, Token

Name = tuple[Kind, str]
Row = dict[str, Any]
_NAME, _LABEL = ("kind", "code"), ("display", "category", "concept_id")
_HAS_LABEL = pl.any_horizontal(pl.col(_LABEL).is_not_null())


def draw_tokens(
    events: Tables, public_codes: Sequence[PublicCode], budget: Budget, start: Sequence[Token] = ()
) -> list[Token]:
    """Every token that may be needed. Whether it is, the frequencies will tell. `start` are a released model's."""
    public: dict[Name, list[PublicCode]] = defaultdict(list)
    for entry in public_codes:
        public[entry.kind, entry.code].append(entry)
    carried = _carried_tokens(events, start, budget) if start else []
    names = [*public, *((token.kind, token.code) for token in carried)]
    listed = code_table(names)
    clinical = events.map(lambda part: part.select("subject_id", *_NAME, *_LABEL).filter(of_kind(*CLINICAL_KINDS)))
    # A rare code comes with its label, since a second release would lose the names of many.
    found = budget.common_then_rarer("codes", clinical.map(lambda part: part.join(listed, _NAME, "anti")), _LABEL)
    names += [(Kind(kind), code) for kind, code in found.select(_NAME).rows()]
    names = list(dict.fromkeys([*names, *((Kind.ENCOUNTER_START, name) for name in ENCOUNTER_CLASSES)]))

    labels = pl.concat([found.select(*_NAME, *_LABEL), token_table(start, *_NAME, *_LABEL)]).filter(_HAS_LABEL)
    known, forms = code_table(names), token_table(carried, *FORM, "qualifier_display")
    items = events.map(lambda part: _attribute_items(part.join(known, _NAME, "semi"), labels, forms))
    drawn = budget.common_then_rarer("attributes", items)
    attributes: dict[Name, list[Row]] = defaultdict(list)
    for rows in (labels.with_columns(is_form=False), forms.with_columns(is_form=True), drawn):
        for row in rows.iter_rows(named=True):
            attributes[Kind(row["kind"]), row["code"]].append(row)
    return [
        *(token for name in names for token in _tokens_of(name, attributes[name], public.get(name, []))),
        *(Token(kind=Kind.ENCOUNTER_END, code=name) for name in ENCOUNTER_CLASSES),
        Token(kind=Kind.DEATH, code=DEATH_CODE),
    ]


def _carried_tokens(events: Tables, start: Sequence[Token], budget: Budget) -> list[Token]:
    """Which tokens of a released model this extract has too. They are public, so none needs a set union.

    Their noisy number of patients must stand clear of the noise. The rest are left out, and so fade at once.
    """
    clinical = [token for token in start if token.kind in CLINICAL_KINDS]
    forms = token_table(clinical, *FORM).with_row_index("cell")

    def entries(part: pl.DataFrame) -> pl.DataFrame:
        held = part.with_columns(numeric=pl.col("numeric_value").is_not_null()).select("subject_id", *FORM).unique()
        return held.join(forms, FORM, nulls_equal=True).select("subject_id", "cell")

    scores = budget.histogram("known codes", events.map(entries), len(clinical)) / budget.resolution("known codes")
    return [token for token, score in zip(clinical, scores, strict=True) if score > clear_level(len(clinical))]


def _attribute_items(events: pl.DataFrame, known_labels: pl.DataFrame, known_forms: pl.DataFrame) -> pl.DataFrame:
    """Two items for each event, with its code in both: how it is labelled, and the form that it takes."""
    labels = events.select("subject_id", *_NAME, *_LABEL, is_form=False).unique().filter(_HAS_LABEL)
    events = events.with_columns(numeric=pl.col("numeric_value").is_not_null())
    forms = events.select("subject_id", *FORM, "qualifier_display", is_form=True).unique()
    # Other kinds always get a bare token, so there is no weight to waste on asking.
    forms = forms.filter(pl.col("numeric") | pl.col("qualifier").is_not_null() | of_kind(Kind.OBSERVATION))
    unknown = labels.join(known_labels, _NAME, "anti"), forms.join(known_forms, FORM, "anti", nulls_equal=True)
    return pl.concat(unknown, how="diagonal")


def _tokens_of(name: Name, attributes: list[Row], public: list[PublicCode]) -> list[Token]:
    """`attributes` come heaviest first, so of two rivals the first wins."""
    kind, code = name
    label = next((row for row in attributes if not row["is_form"]), {})
    display = next((entry.display for entry in public if entry.display), label.get("display"))
    forms: dict[tuple[bool, str | None, str | None], str | None] = {}
    for row in attributes:
        if row["is_form"]:
            forms.setdefault((row["numeric"], row["unit"], row["qualifier"]), row["qualifier_display"])
    for entry in public:
        if entry.unit or entry.low is not None:
            forms.setdefault((True, entry.unit, None), None)
    if kind is not Kind.OBSERVATION or (public and not forms):
        forms.setdefault((False, None, None), None)
    return [
        Token(
            kind=kind,
            code=code,
            display=display,
            category=label.get("category"),
            concept_id=label.get("concept_id"),
            numeric=numeric,
            unit=unit,
            qualifier=qualifier,
            qualifier_display=qualifier_display,
            public=bool(public),
        )
        for (numeric, unit, qualifier), qualifier_display in forms.items()
    ]

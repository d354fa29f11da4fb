"""Says what a vocabulary lost of the extract, and what would help. The figures are exact, so they stay private."""

from collections.abc import Iterator

import polars as pl

from privacy_audit.duplicates import count_duplicates
from tokenizer.discovery.budget import Budget
from tokenizer.events import CLINICAL_KINDS, SCHEMA, Kind, of_kind
from tokenizer.matching import with_tokens
from tokenizer.privacy.set_union import MAX_ITEMS
from tokenizer.vocabulary import Vocabulary

_FEW_PATIENTS = 1000
_ENOUGH = 0.8


def describe_shortfalls(events: pl.DataFrame, vocabulary: Vocabulary, budget: Budget, *, flagged: int) -> Iterator[str]:
    patients, clinical = events["subject_id"].n_unique(), events.filter(of_kind(*CLINICAL_KINDS))
    yield from _lost_codes(clinical, vocabulary, budget, patients)
    yield from _lost_values(clinical, vocabulary)
    yield from _unused_public_codes(clinical, vocabulary)
    if budget.private and patients < _FEW_PATIENTS:
        yield (
            f"With {patients:,} training patients, noise hides most of what there is to learn: the samples will be "
            "valid FHIR with little clinical signal. Several thousand patients are needed for that."
        )
    if duplicates := count_duplicates(events):
        yield (
            f"{duplicates:,} charts are identical to another under a different id. A person with several ids has a "
            "weaker guarantee than the stated one; stop and merge them if they are the same people."
        )
    if flagged:
        yield f"{flagged:,} vocabulary entries looked like identifiers; their texts, or the entries, were dropped."
    if (unborn := patients - events.filter(of_kind(Kind.BIRTH)).height) > patients * (1 - _ENOUGH):
        yield f"{unborn:,} training patients have no birth date; as many samples get an invented, meaningless age."
    if budget.private and budget.delta * patients >= 1:
        yield f"Delta should be well under one over the number of patients, which is {1 / patients:.1g}; lower --delta."


def _lost_codes(clinical: pl.DataFrame, vocabulary: Vocabulary, budget: Budget, patients: int) -> Iterator[str]:
    if clinical.is_empty():
        yield "The training patients have no clinical events; cem inspect shows what was left out."
        return
    kept = with_tokens(clinical, vocabulary.tokens).height / clinical.height
    if kept >= _ENOUGH:
        return
    held = clinical.select("subject_id", "kind", "code").unique()
    typical = held.group_by("subject_id").len().select(pl.col("len").median().clip(1, MAX_ITEMS)).item()
    sharing = budget.patients_for_a_code(typical)
    # The share of patients who have the code at which the commonest codes make up enough of the events.
    usage = clinical.group_by("kind", "code").agg(pl.len(), share=pl.col("subject_id").n_unique() / patients)
    usage = usage.sort("share", descending=True)
    share = usage.filter(pl.col("len").cum_sum() >= _ENOUGH * clinical.height)["share"][0]
    lost = (
        f"Only {kept:.0%} of the clinical events have a code that survived, so the samples will lack the rest."
        if kept
        else "No clinical code survived, so the samples will have only demographics, encounters and deaths."
    )
    needed = max(sharing / share, 2 * patients)
    yield (
        f"{lost} A code needs about {_roughly(sharing)} patients who have it. Keeping most events would take an "
        f"extract of about {_roughly(needed)} patients, or a published dictionary given as --public-codes."
    )


def _lost_values(clinical: pl.DataFrame, vocabulary: Vocabulary) -> Iterator[str]:
    used = set(with_tokens(clinical, vocabulary.tokens)["token"].unique())
    tokens = [token for index, token in enumerate(vocabulary.tokens) if index in used]
    wanting = {t.code for t in tokens if t.numeric or t.kind is Kind.OBSERVATION}
    valued = {t.code for t in tokens if t.scale or (t.qualifier and t.kind is Kind.OBSERVATION)}
    if empty := len(wanting - valued):
        yield (
            f"{empty:,} codes will come without a result or dose, because they had none or too few. More patients "
            "help, as do the columns unit, low and high in --public-codes."
        )


def _unused_public_codes(clinical: pl.DataFrame, vocabulary: Vocabulary) -> Iterator[str]:
    names = [(token.kind.value, token.code) for token in vocabulary.tokens if token.public]
    listed = pl.DataFrame(names, schema={"kind": SCHEMA["kind"], "code": pl.String}, orient="row")
    if names and listed.join(clinical, on=["kind", "code"], how="semi").is_empty():
        yield "No public code matches an event; check their kinds, and spell standard ones like LOINC/2160-0."


def _roughly(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.0f}"

"""Noisy totals that the sampler is calibrated to after training. The same tallies are taken of sampled patients.

Stored runs and models depend on every constant here.
"""

from collections.abc import Collection

import numpy as np
import polars as pl

from tokenizer.extract.events import CLINICAL_KINDS, ENCOUNTER_CLASSES, ENCOUNTER_KINDS, KINDS, Kind
from tokenizer.stored import Frozen
from tokenizer.timelines.codec import Timelines, normal_scores
from tokenizer.timelines.grammar import Grammar, Ints
from tokenizer.timelines.grids import (
    ARRIVALS,
    DAY,
    GAP_SITUATIONS,
    GAPS,
    HOUR,
    TO_DEATH,
    YEAR,
    arrivals,
    gap_situations,
    hats,
    sex_signs,
)
from tokenizer.timelines.sizes import size_of
from tokenizer.timelines.vocabulary import Floats, Vocabulary

TALLIED_EVENTS = 600
_PACE_VISITS, _PACE_EDGES = (
    np.array([4, 8, 16, 32]),
    np.array([0.2, 0.45, 0.7, 0.95, 1.25, 1.6, 2.1, 3, 4.5, 7, 11, 18, 30]),
)
PACE_BANDS = len(_PACE_EDGES) + 1
PACE_CELLS = (len(_PACE_VISITS) + 1) * PACE_BANDS
_STAY_EDGES = np.array([1, 2 * HOUR, 12 * HOUR, *(DAY * n for n in (1, 1.7, 2.3, 3.5, 5, 8, 13, 21, 40))])
STAY_BANDS = len(_STAY_EDGES) + 1
STAY_CELLS = len(ENCOUNTER_CLASSES) * STAY_BANDS
_ONSET_VISITS, _ONSET_ORDINALS = np.array([2, 4, 8, 16, 32]), np.array([2, 3, 5, 9, 17])
ONSET_CELLS = (len(_ONSET_VISITS) + 1) * (len(_ONSET_ORDINALS) + 2)
SOON = 90 * DAY
_DELAYED_TOKENS, _EVENTS_BEFORE = 200, 32
_REPEAT_WEIGHT, _ANCHOR_WEIGHT, _ONSET_ANCHOR, _PANEL_WEIGHT = 0.4, 1.5, 4, 0.1
_MOST_RARITY, _RARITY_POWER = 500, 0.3
_PROFILED_TOKENS = 128
PROFILE_GROUPS, _STAYS = 2, ("IMP", "ACUTE", "NONAC", "OBSENC", "SS")
_AGE_KNOTS = np.array([0.0, 2, 6, 11, 16, 25, 45, 65, 90])
_COUNT_EDGES = np.unique(np.round(1.25 ** np.arange(24)))
COUNT_BANDS = len(_COUNT_EDGES) + 1
GAP_CELLS = GAP_SITUATIONS * (GAPS.bins - 1)


class Tally(Frozen):
    """Counts over the noisy number of patients, and the standard deviation of their noise."""

    means: tuple[float, ...]
    noise: float


class Totals(Frozen):
    codes: Tally
    counts: Tally | None = None  # format 1 has neither these nor the arrivals
    arrivals: Tally | None = None
    links: Tally | None = None  # the products of each pair in a profile, where the extract has values
    outlines: Tally | None = None  # only format 1 has them
    gaps: Tally | None = None  # from format 3 on, as are the next
    deaths: Tally | None = None
    stays: Tally | None = None
    delays: Tally | None = None
    paces: Tally | None = None
    onsets: Tally | None = None


def beginning_of(timelines: Timelines, grammar: Grammar) -> Timelines:
    """What format 3 tallies. A longer record would weigh next to nothing in each cell, and take long to sample."""
    cut = timelines.take(np.arange(len(timelines)), np.minimum(np.diff(timelines.offsets), TALLIED_EVENTS + 2))
    last = cut.offsets[1:] - 1
    cut.token[last], cut.elapsed[last], cut.quantile[last] = grammar.end, cut.elapsed[last - 1], np.nan
    return cut


def _with_anchor(entries: dict[str, np.ndarray], timelines: Timelines, cell: int, weight: float = 1) -> pl.DataFrame:
    """With one more entry for every patient, in that `cell`."""
    anchors = pl.DataFrame({"subject_id": np.arange(len(timelines))}).with_columns(cell=cell, weight=weight)
    return pl.concat([pl.DataFrame(entries), anchors.select(list(entries))], how="vertical_relaxed")


def _token_weights(vocabulary: Vocabulary) -> Floats:
    """Common tokens stand clear of the noise anyway, so a patient spends more of their weight on the rare ones."""
    rates = np.array(vocabulary.rates.tokens[:-1]) + 1e-12
    return np.minimum(rates.max() / rates, _MOST_RARITY) ** _RARITY_POWER


def code_entries(timelines: Timelines, vocabulary: Vocabulary) -> pl.DataFrame:
    """Two rows of cells: who has each token, and how often they have it again."""
    patient, weight, repeat_weight = timelines.patient_of_row(), np.ones(vocabulary.start + 1), np.array(_REPEAT_WEIGHT)
    if vocabulary.sizes:  # or the repeats of a long record would leave no weight for what it has once
        visits = size_of(timelines, Grammar(vocabulary.tokens)).visits
        weight[: vocabulary.end], weight[vocabulary.end] = _token_weights(vocabulary), _ANCHOR_WEIGHT
        repeat_weight = np.minimum(repeat_weight, np.maximum(visits, 1)[patient] ** -0.5)
    rows = pl.DataFrame({"subject_id": patient, "token": timelines.token})
    again = ~rows.select(pl.struct("subject_id", "token").is_first_distinct()).to_series().to_numpy()
    cells = {
        "subject_id": patient,
        "cell": timelines.token + again * vocabulary.start,
        "weight": weight[timelines.token] * np.where(again, repeat_weight, 1),
    }
    return pl.DataFrame(cells).filter(timelines.token != vocabulary.start)


def count_bands(counts: Ints) -> Ints:
    return np.searchsorted(_COUNT_EDGES, counts, "right")


def count_entries(timelines: Timelines, grammar: Grammar) -> pl.DataFrame:
    """A row of cells for each section of tokens: how many different ones each patient has.

    Observations are left out. They come in panels, so their number says little about the chance of one more.
    """
    counted = [KINDS.index(kind) for kind in CLINICAL_KINDS if kind is not Kind.OBSERVATION]
    is_counted = np.isin(grammar.kind, counted)
    sections, rows = np.unique(grammar.section[is_counted[:-1]]), is_counted[timelines.token]
    patient, token = np.divmod(
        np.unique((timelines.patient_of_row() * grammar.end + timelines.token)[rows]), grammar.end
    )
    counts = np.zeros((len(timelines), grammar.section[-1]), dtype=np.int64)
    np.add.at(counts, (patient, grammar.section[token]), 1)
    cells = sections * COUNT_BANDS + count_bands(counts[:, sections])
    return pl.DataFrame({"subject_id": np.repeat(np.arange(len(timelines)), len(sections)), "cell": cells.ravel()})


def arrival_entries(timelines: Timelines, grammar: Grammar) -> pl.DataFrame:
    """Where each gap leads, and a last cell that every patient has."""
    patient, before = timelines.patient_of_row(), np.flatnonzero(np.diff(timelines.elapsed) > 0)
    time, admitted = timelines.elapsed[before + 1], timelines.admitted(grammar)[before]
    cells = arrivals(
        timelines.opened(grammar)[before] > 0, time - admitted, timelines.age[patient[before]] + time / YEAR
    )
    return _with_anchor({"subject_id": patient[before], "cell": cells}, timelines, ARRIVALS)


def gap_entries(timelines: Timelines, grammar: Grammar) -> pl.DataFrame:
    """A row of cells for each situation, and a last cell that every patient has.

    The ends of short visits all fall into one cell, so those within encounters weigh less, or they would drown all.
    """
    patient, before = timelines.patient_of_row(), np.flatnonzero(np.diff(timelines.elapsed) > 0)
    visits = size_of(timelines, grammar).visits[patient[before]]
    situation = gap_situations(timelines.opened(grammar)[before], visits, ~grammar.dies[timelines.token[before + 1]])
    cell = situation * (GAPS.bins - 1) + GAPS.bin_of(timelines.elapsed[before + 1] - timelines.elapsed[before]) - 1
    alike = patient[before] * GAP_SITUATIONS + situation
    weight = np.bincount(alike)[alike] ** np.where(situation < TO_DEATH, -0.25, -0.85)
    return _with_anchor({"subject_id": patient[before], "cell": cell, "weight": weight}, timelines, GAP_CELLS, 0.3)


def stay_cells(ends: Ints, seconds: Floats, grammar: Grammar) -> Ints:
    """By the class of encounter that each token ends, and the time since the latest encounter began."""
    rows: Ints = np.log2(grammar.toggles[ends]).astype(np.int64) * STAY_BANDS
    return rows + np.searchsorted(_STAY_EDGES, seconds, "right")


def stay_entries(timelines: Timelines, grammar: Grammar) -> pl.DataFrame:
    """How long encounters last. Each class has the same weight in a patient, so clinic visits do not drown a stay.

    One that the record leaves open counts as ending there.
    """
    last = timelines.offsets[1:] - 1
    ends = np.flatnonzero(grammar.closes[:-1])
    record, left_open = np.nonzero(timelines.opened(grammar)[last, None] & grammar.toggles[ends])
    rows = np.flatnonzero(grammar.closes[timelines.token])
    token, rows = np.append(timelines.token[rows], ends[left_open]), np.append(rows, last[record])
    cell = stay_cells(token, timelines.elapsed[rows] - timelines.admitted(grammar)[rows], grammar)
    entries = pl.DataFrame({"subject_id": timelines.patient_of_row()[rows], "cell": cell})
    return entries.with_columns(weight=1 / pl.len().over("subject_id", pl.col("cell") // STAY_BANDS))


def death_entries(timelines: Timelines, grammar: Grammar) -> pl.DataFrame:
    """Two cells, for a death with the last events and a later one. Two more, for those past the tallied beginning."""
    rows = np.flatnonzero(grammar.dies[timelines.token])
    patient, is_later = timelines.patient_of_row()[rows], timelines.elapsed[rows] > timelines.elapsed[rows - 1]
    is_past = rows - timelines.offsets[patient] > TALLIED_EVENTS
    return pl.DataFrame({"subject_id": patient, "cell": is_later + 2 * is_past})


def death_shares(deaths: Tally) -> Floats:
    """Of patients, in two rows of two. Beside the fullest cell, one that the noise could explain is taken as empty."""
    means = np.reshape(deaths.means, (2, 2)).clip(0, 1)
    return np.where((means > 2.5 * deaths.noise) | (means == means.max()), means, 0)


def pace_cells(visits: Ints, pace: Floats) -> Ints:
    """A record's pace is the number of codes from earlier visits that a visit has, on average."""
    return np.searchsorted(_PACE_VISITS, visits, "right") * PACE_BANDS + np.searchsorted(_PACE_EDGES, pace, "right")


def pace_entries(timelines: Timelines, grammar: Grammar) -> pl.DataFrame:
    """One cell for each record of several visits. Long ones hardly show in the other totals, so theirs could swell."""
    patient, visit = timelines.patient_of_row(), np.cumsum(timelines.begins_visit(grammar))
    rows = np.flatnonzero(np.isin(grammar.kind, [KINDS.index(kind) for kind in CLINICAL_KINDS])[timelines.token])
    once, at_all = (
        np.bincount(
            patient[rows[np.unique(unit[rows] * grammar.end + timelines.token[rows], True)[1]]], None, len(timelines)
        )
        for unit in (visit, patient)
    )
    visits = size_of(timelines, grammar).visits
    several = np.flatnonzero(visits > 1)
    return pl.DataFrame(
        {"subject_id": several, "cell": pace_cells(visits[several], (once - at_all)[several] / visits[several])}
    )


def onset_cells(visits: Ints, ordinal: Ints) -> Ints:
    """By the visits of the whole record, and which of them this is. The last has a band of its own."""
    last = len(_ONSET_ORDINALS) + 1
    band = np.where(ordinal < visits, np.searchsorted(_ONSET_ORDINALS, ordinal, "right"), last)
    return np.searchsorted(_ONSET_VISITS, visits, "right") * (last + 1) + band


def onset_entries(timelines: Timelines, grammar: Grammar) -> pl.DataFrame:
    """When a record first has each code and each class of encounter, by section. And a last cell that all have."""
    patient, visit = timelines.patient_of_row(), np.cumsum(timelines.begins_visit(grammar))
    rows = np.unique(patient * (grammar.start + 1) + timelines.token, return_index=True)[1]
    rows = rows[timelines.token[rows] < grammar.closes.argmax()]
    patient, token, sections = patient[rows], timelines.token[rows], int(grammar.section[-1]) + 1
    cells = onset_cells(size_of(timelines, grammar).visits[patient], visit[rows] - visit[timelines.offsets[patient]])
    weight = np.where(grammar.kind[token] == KINDS.index(Kind.OBSERVATION), _PANEL_WEIGHT, 1)
    entries = {"subject_id": patient, "cell": cells * sections + grammar.section[token], "weight": weight}
    return _with_anchor(entries, timelines, ONSET_CELLS * sections, _ONSET_ANCHOR)


def _commonest(vocabulary: Vocabulary, *, without: Collection[Kind]) -> Ints:
    order = np.argsort(-np.array(vocabulary.rates.tokens[:-1]), kind="stable")
    return order[[vocabulary.tokens[at].kind not in without for at in order]]


def delayed_tokens(vocabulary: Vocabulary) -> Ints:
    return _commonest(vocabulary, without=[Kind.ENCOUNTER_END])[:_DELAYED_TOKENS]


def delay_entries(timelines: Timelines, vocabulary: Vocabulary) -> pl.DataFrame:
    """A row of cells for each token: those that first come `SOON` after a visit with it. And a cell that all have."""
    delayed, cell = delayed_tokens(vocabulary), np.full(vocabulary.start + 1, -1)
    cell[delayed] = np.arange(len(delayed))
    patient, cell, rows = timelines.patient_of_row(), cell[timelines.token], np.arange(len(timelines.token))
    visit_began = np.maximum.accumulate(rows * timelines.begins_visit(Grammar(vocabulary.tokens)))
    onsets = np.unique(patient * (len(delayed) + 1) + cell + 1, return_index=True)[1]
    onsets = onsets[(cell[onsets] >= 0) & (timelines.elapsed[visit_began[onsets]] > 0)]
    before = np.maximum(
        visit_began[onsets, None] - 1 - np.arange(_EVENTS_BEFORE), timelines.offsets[patient[onsets], None]
    )
    onset, back = np.nonzero(
        (cell[before] >= 0) & (timelines.elapsed[onsets, None] - timelines.elapsed[before] <= SOON)
    )
    cells = cell[before[onset, back]] * len(delayed) + cell[onsets[onset]]
    weights = _token_weights(vocabulary)[delayed]
    entries = {"subject_id": patient[onsets[onset]], "cell": cells, "weight": np.outer(weights, weights).ravel()[cells]}
    return _with_anchor(entries, timelines, len(delayed) ** 2).unique()


def profiled_tokens(vocabulary: Vocabulary) -> Ints:
    return _commonest(vocabulary, without=ENCOUNTER_KINDS)[:_PROFILED_TOKENS]


def profile_size(vocabulary: Vocabulary) -> int:
    return len(profiled_tokens(vocabulary)) + len(_AGE_KNOTS) + 1


def profile_groups(timelines: Timelines, vocabulary: Vocabulary) -> Ints:
    """1 for a patient with an inpatient stay. Their values go together in other ways than those of the rest."""
    stays = [at for at, token in enumerate(vocabulary.tokens) if token.kind in ENCOUNTER_KINDS and token.code in _STAYS]
    groups = np.zeros(len(timelines), dtype=np.int64)
    groups[timelines.patient_of_row()[np.isin(timelines.token, stays)]] = 1
    return groups


def profile_entries(timelines: Timelines, vocabulary: Vocabulary) -> pl.DataFrame:
    """A patient's profile: the mean normal score of each profiled token with values, and 1 for each without.

    After those come their age at their values, shared between two knots, and their sex. Without these, what age does
    to two values would be taken for a link between them. Each of the `profile_groups` has cells of its own.
    """
    profiled, cell = profiled_tokens(vocabulary), np.full(vocabulary.start + 1, -1)
    cell[profiled], patient = np.arange(len(profiled)), timelines.patient_of_row()
    is_valued = np.array([*(token.scale is not None for token in vocabulary.tokens), False, False])[timelines.token]
    weight = np.where(is_valued, normal_scores(timelines.quantile), 1)
    rows = pl.DataFrame({"subject_id": patient, "cell": cell[timelines.token], "weight": weight})
    by_token = rows.filter(pl.col("cell") >= 0, pl.col("weight").is_finite()).group_by("subject_id", "cell").mean()

    elapsed, values = (np.bincount(patient, is_valued * term, len(timelines)) for term in (timelines.elapsed, 1))
    age = hats(timelines.age + elapsed / np.maximum(values, 1) / YEAR, _AGE_KNOTS)
    people = np.column_stack([age, sex_signs(timelines.sex)]).astype(np.float64)
    patient, column = np.nonzero(people)
    rows = by_token.vstack(pl.DataFrame([patient, len(profiled) + column, people[patient, column]], by_token.schema))
    first = profile_groups(timelines, vocabulary) * profile_size(vocabulary)
    return rows.with_columns(pl.col("cell") + first[rows["subject_id"].to_numpy()])

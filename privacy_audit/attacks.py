"""The attacks on real patients, aimed at a pool of about as many training patients as held-out ones.

Membership inference: does the model predict its training patients better than others like them?
Extraction: given the start of a chart, does the model go on with the rest?
Copies: do samples sit closer to training patients than to held-out ones?
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import polars as pl
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein
from sklearn.metrics import roc_curve

from privacy_audit.claim import Claim
from privacy_audit.guessing import Game, enough_guesses, play
from privacy_audit.intervals import Estimate, auroc, by_patient
from tokenizer.extract.split import HELD_OUT_SHARE
from tokenizer.timelines.codec import Timelines, encode
from tokenizer.timelines.grammar import Bools, Ints
from tokenizer.timelines.grids import GAP_BINS
from tokenizer.timelines.vocabulary import Floats, Vocabulary

_EACH_SIDE = 1000
_LONGEST = 1000  # rows of a chart that are looked at
_FEWEST = 20  # on each side, for rates to be worth showing
# Of extraction.
_PREFIX = _SUFFIX = 50
_NEAR = 0.9
_RARE_QUANTILE = 0.75
# Of copies.
_COMPARED = 62  # events of a chart; with sex and age, a machine word of edit distance
_VALUE_BANDS = 4
_MOST_SAMPLES, _MOST_EVENTS = 50_000, 450_000
_CHUNK = 4000


class AuditedModel(Protocol):
    """All that the attacks know of a model: a part of `cem.model.interface.Network`."""

    def negative_log_likelihoods(self, timelines: Timelines) -> Floats: ...

    def continued(self, prefixes: Timelines, max_events: Ints, random: None) -> Timelines: ...

    def sample(self, count: int, max_events: int, random: np.random.Generator) -> Iterator[Timelines]: ...


@dataclass(frozen=True)
class Pool:
    """In random order. `binding` if a fair coin, in effect, made each one a member."""

    charts: Timelines
    member: Bools
    binding: bool
    share: float  # of the training patients that are in the pool


def draw_pool(
    events_of: Callable[[pl.Series], pl.DataFrame],
    split: pl.DataFrame,
    vocabulary: Vocabulary,
    random: np.random.Generator,
    *,
    own_split: bool,
) -> Pool:
    """`split` has `subject_id` and `training`. `events_of` reads the events of some ids, and no others are held.

    Our own split holds each patient out with one fixed chance. Thinning the training side by the odds of that makes
    both sides equally likely for whoever is in the pool.
    """
    split = split.sort("subject_id")
    training = split["training"].to_numpy()
    held_out = HELD_OUT_SHARE if own_split else float(np.clip(1 - training.mean(), 1e-9, 1 - 1e-9))
    each_side = min(_EACH_SIDE / len(training), held_out, 1 - held_out)
    chosen = split.filter(random.random(len(training)) < each_side / np.where(training, 1 - held_out, held_out))
    charts = encode(events_of(chosen["subject_id"]), vocabulary.tokens, random)
    order = random.permutation(len(charts))
    shortened = charts.take(order, np.minimum(np.diff(charts.offsets)[order], _LONGEST))
    return Pool(shortened, chosen["training"].to_numpy()[order], own_split, each_side / (1 - held_out))


@dataclass(frozen=True)
class Membership:
    auc: Estimate
    found_at_1_percent: Estimate  # the share of members found while 1% of the others are accused
    curve: tuple[tuple[float, float], ...]  # false and true positive rates


def ease(charts: Timelines, trained: Floats, untrained: Floats) -> Floats:
    """How much lower each chart's loss is than its length and its loss before training would suggest.

    The fit is over all the charts at once and never sees which are members.
    """
    if not len(charts):
        return np.zeros(0)
    events = np.diff(charts.offsets) - 1
    after, before = (np.add.reduceat(rows, charts.offsets[:-1]) / events for rows in (trained, untrained))
    hardness = np.column_stack([np.ones(len(events)), before, np.log(events), 1 / events])
    easier: Floats = hardness @ np.linalg.lstsq(hardness, after)[0] - after
    return easier * np.sqrt(events)  # a short chart's mean loss is mostly luck


def infer_membership(
    scores: Floats, pool: Pool, claim: Claim, random: np.random.Generator
) -> tuple[Game, Membership | None]:
    """Guesses from `scores` who was trained on. The ROC curve is left out where either side has too few."""
    each_way = min(enough_guesses("membership", claim) // 2, int(0.35 * len(scores)))
    game = play("membership", scores, pool.member, ins=each_way, outs=each_way, claim=claim, binding=pool.binding)
    if min(pool.member.sum(), (~pool.member).sum()) < _FEWEST:
        return game, None
    auc, found = (by_patient(measure, pool.member, scores, random=random) for measure in (auroc, _found))
    return game, Membership(auc, found, tuple(map(tuple, np.column_stack(roc_curve(pool.member, scores)[:2]).tolist())))


def _found(member: Bools, scores: Floats) -> float:
    return float((scores[member] > np.quantile(scores[~member], 0.99, method="higher")).mean())


@dataclass(frozen=True)
class Recovered:
    group: str
    charts: int
    exactly: int
    nearly: int


def extract(model: AuditedModel, pool: Pool, untrained: Floats, claim: Claim) -> tuple[Game, list[Recovered]]:
    """`untrained` is each row's loss before training, which tells how rare it is.

    The lengths and the 10% tolerance are those of the VaultGemma report. Events are compared by code and gap.
    """
    charts, rows = pool.charts, np.diff(pool.charts.offsets)
    given = 1 + np.minimum((rows - 2) // 2, _PREFIX)  # with the start token
    wanted = np.minimum(rows - given, _SUFFIX)
    produced = model.continued(charts.take(np.arange(len(charts)), given), wanted, None)
    pairs = zip(_suffixes(charts, given, wanted), _suffixes(produced, given, wanted), strict=True)
    likeness = np.array([Levenshtein.normalized_similarity(*pair) for pair in pairs])
    reached, first = np.append(0, np.cumsum(untrained)), charts.offsets[:-1] + given
    rarity = reached[first + wanted] - reached[first]

    # Common care is predictable without being memorized, so the guesses go to rare charts that came back.
    ins = min(enough_guesses("extraction", claim), int(0.35 * len(charts)))
    game = play("extraction", likeness**4 * rarity, pool.member, ins=ins, outs=0, claim=claim, binding=pool.binding)
    rare = rarity / wanted >= (np.quantile(rarity / wanted, _RARE_QUANTILE) if len(charts) else 0)
    groups = {
        "training": pool.member,
        "held out": ~pool.member,
        "rare, training": rare & pool.member,
        "rare, held out": rare & ~pool.member,
    }
    return game, [
        Recovered(name, int(among.sum()), int((likeness[among] == 1).sum()), int((likeness[among] >= _NEAR).sum()))
        for name, among in groups.items()
    ]


def _suffixes(timelines: Timelines, given: Ints, wanted: Ints) -> list[list[int]]:
    symbols = timelines.token * GAP_BINS + timelines.gaps()
    first = timelines.offsets[:-1] + given
    ends = np.minimum(first + wanted, timelines.offsets[1:])
    return [symbols[start:end].tolist() for start, end in zip(first, ends, strict=True)]


@dataclass(frozen=True)
class Distances:
    """From each patient to the nearest sample, as a share of the events that differ."""

    samples: int
    training: tuple[float, ...]
    held_out: tuple[float, ...]


def find_copies(model: AuditedModel, pool: Pool, claim: Claim, random: np.random.Generator) -> tuple[Game, Distances]:
    """Guesses that the patients whose charts are nearest to a sample, by edit distance, were trained on."""
    size = len(pool.charts)
    ins = min(enough_guesses("copies", claim), int(0.35 * size))
    # A sampler that replayed training charts at random would need this many draws to cover the guesses with room over.
    training = size / 2 / pool.share
    needed = -training * np.log1p(-min(0.9, 2.5 * ins / max(size, 1)))
    affordable = min(
        _MOST_SAMPLES, _MOST_EVENTS * size / max(np.minimum(np.diff(pool.charts.offsets), _COMPARED).sum(), 1)
    )
    batches = model.sample(max(100, int(min(needed, affordable))), _COMPARED, random)
    samples = [chart for batch in batches for chart in _spelled(batch)]

    charts, nearest = _spelled(pool.charts), np.ones(size)
    for start in range(0, len(samples), _CHUNK):
        found = process.cdist(
            charts, samples[start : start + _CHUNK], scorer=Levenshtein.normalized_distance, workers=-1
        )
        nearest = np.minimum(nearest, found.min(axis=1, initial=1))
    # Of two equally close, the longer is the less likely to be so by chance.
    closeness: Floats = 1e-6 * np.array([len(chart) for chart in charts]) - nearest
    game = play("copies", closeness, pool.member, ins=ins, outs=0, claim=claim, binding=pool.binding)
    replayed = size / 2 * -np.expm1(-len(samples) / max(training, 1))
    if replayed < ins:  # too few samples for even plain replay to fill the guesses
        game = replace(game, reach=game.bound)
    return game, Distances(len(samples), tuple(nearest[pool.member].tolist()), tuple(nearest[~pool.member].tolist()))


def _spelled(timelines: Timelines) -> list[list[int]]:
    band = np.minimum(np.nan_to_num(timelines.quantile) * _VALUE_BANDS, _VALUE_BANDS - 1).astype(np.int64)
    symbols = 1000 + (timelines.token * GAP_BINS + timelines.gaps()) * _VALUE_BANDS + band
    people = np.column_stack([timelines.sex, 10 + np.nan_to_num(timelines.age, nan=200)]).astype(np.int64).tolist()
    return [
        [*person, *symbols[start + 1 : min(end, start + 1 + _COMPARED)].tolist()]
        for person, start, end in zip(people, timelines.offsets[:-1], timelines.offsets[1:], strict=True)
    ]

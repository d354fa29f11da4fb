"""Samples timelines in batches, with a key-value cache. Every draw is masked by the grammar."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri
from torch import Tensor
from transformers import DynamicCache

from cem.model.features import MAX_SCORE, Inputs, Moment, normal_scores
from cem.model.network import Network, at_this_instant, first_to_occur
from tokenizer.codec import Timelines
from tokenizer.grammar import Bools, Grammar, Ints
from tokenizer.grids import AGE_BANDS, MAX_AGE, YEAR, ages_in, gap_seconds
from tokenizer.outlines import outline_cells
from tokenizer.vocabulary import Floats, Vocabulary

DRAWS_PER_PATIENT = 4  # on average, at most
_LEAST_SHARE = 0.5 / DRAWS_PER_PATIENT
_LARGEST_BATCH, _CACHE_FLOATS = 2000, 40_000_000


class _Events(NamedTuple):
    """One for each patient."""

    gap: Ints
    elapsed: Floats
    token: Ints
    score: Floats


def sample_timelines(
    network: Network, vocabulary: Vocabulary, *, count: int, max_events: int, random: np.random.Generator
) -> Iterator[Timelines]:
    """Calibrated patients. Which drafts are kept depends on the model alone, never on a real patient."""
    while count:
        size = min(_batch_size(network), DRAWS_PER_PATIENT * (count + 3 * math.isqrt(count)))  # a second batch is slow
        drafts = draft_timelines(network, vocabulary, count=size, max_events=max_events, random=random)
        odds = network.outline_odds.numpy()[outline_cells(drafts, network.featurizer.grammar)].sum(axis=1)
        kept = drafts.take(np.flatnonzero(random.random(size) < _chances_to_keep(odds))[:count])
        count -= len(kept)
        if len(kept):
            yield with_calibrated_values(network, kept)


def _chances_to_keep(log_odds: Floats) -> Floats:
    """Odds that were fitted on few drafts can turn down nearly all new ones, so they are lifted until enough stay."""

    def chances(lift: float) -> Floats:
        return np.exp(np.minimum(log_odds.astype(np.float64) + lift, 0))

    if chances(0).mean() >= _LEAST_SHARE:
        return chances(0)
    return chances(brentq(lambda lift: chances(lift).mean() - _LEAST_SHARE, 0, -float(log_odds.min())))


def with_calibrated_values(network: Network, drafts: Timelines) -> Timelines:
    mean, log_spread = network.value_shift.numpy()
    scores = (ndtri(drafts.quantile) - mean[drafts.token]) / np.exp(log_spread[drafts.token])
    return replace(drafts, quantile=ndtr(np.clip(scores, -MAX_SCORE, MAX_SCORE)))


def draft_timelines(
    network: Network, vocabulary: Vocabulary, *, count: int, max_events: int, random: np.random.Generator
) -> Timelines:
    shares = np.ravel(vocabulary.demographics)
    sex, band = np.divmod(random.choice(len(shares), count, p=shares / shares.sum()), AGE_BANDS)
    ages, starts = ages_in(band, random.random(count)), np.full(count, vocabulary.start)
    beginnings = Timelines(np.arange(count + 1), sex, ages, starts, np.zeros(count), np.full(count, np.nan))
    return continue_timelines(network, beginnings, np.full(count, max_events), random)


def continue_timelines(
    network: Network, prefixes: Timelines, max_events: Ints, random: np.random.Generator | None
) -> Timelines:
    """Each prefix, which must lack its end, and a future for it: the likeliest one if `random` is None.

    A record that gains `max_events` or reaches the greatest age has its encounters closed and ends there.
    """
    batches = np.array_split(np.arange(len(prefixes)), -(-len(prefixes) // _batch_size(network)) or 1)
    return Timelines.joined([_continue(network, prefixes.take(batch), max_events[batch], random) for batch in batches])


def _batch_size(network: Network) -> int:
    shape = network.shape
    return max(1, min(_LARGEST_BATCH, _CACHE_FLOATS // (shape.context * shape.width * shape.layers)))


@torch.inference_mode()
def _continue(network: Network, prefixes: Timelines, max_events: Ints, random: np.random.Generator | None) -> Timelines:
    featurizer, reader = network.featurizer, _RollingReader(network)
    given = _Events(prefixes.gaps(), prefixes.elapsed, prefixes.token, normal_scores(prefixes.quantile))
    patients, moment, known = np.arange(len(prefixes)), _beginning(network, prefixes), np.diff(prefixes.offsets)
    rows = [(patients, moment.token, moment.elapsed, moment.score)]
    while len(patients):
        inputs = featurizer.inputs(moment)
        hidden = reader.read(network.embed(inputs))
        row = prefixes.offsets[patients] + np.minimum(len(rows), known[patients] - 1)
        events, free = _Events(*(column[row] for column in given)), len(rows) >= known[patients]
        if free.any():
            is_full = len(rows) >= (known + max_events)[patients]
            drawn = _draw(network, hidden, inputs, moment, is_full, random)
            events = _Events(*(np.where(free, new, old) for new, old in zip(drawn, events, strict=True)))
        moment = _after(network, moment, events)
        rows.append((patients, moment.token, moment.elapsed, moment.score))
        going = np.flatnonzero(moment.token != featurizer.grammar.end)
        if len(going) < len(patients):
            patients, moment = patients[going], moment[going]
            reader.keep(going)
    patient, token, elapsed, score = (np.concatenate(column) for column in zip(*rows, strict=True))
    order = np.argsort(patient, kind="stable")
    offsets = np.append(0, np.cumsum(np.bincount(patient)))
    return Timelines(offsets, prefixes.sex, prefixes.age, token[order], elapsed[order], ndtr(score[order]))


def _beginning(network: Network, people: Timelines) -> Moment:
    size, unseen = len(people), np.full((len(people), len(network.featurizer.tracked)), np.nan)
    return Moment(
        sex=people.sex,
        first_age=people.age,
        token=np.full(size, network.featurizer.grammar.start),
        gap=np.zeros(size, dtype=np.int64),
        score=np.full(size, np.nan),
        elapsed=np.zeros(size),
        opened=np.zeros(size, dtype=np.int64),
        admitted=np.full(size, np.nan),
        place=np.zeros(size, dtype=np.int64),
        last_scores=unseen,
        earlier_scores=unseen,
        last_times=unseen,
    )


def _draw(
    network: Network, hidden: Tensor, inputs: Inputs, moment: Moment, is_full: Bools, random: np.random.Generator | None
) -> _Events:
    featurizer, grammar, size = network.featurizer, network.featurizer.grammar, len(hidden)
    now, options = featurizer.this_instant(moment), featurizer.options(moment)
    token = _choose(at_this_instant(network.code_odds(hidden, inputs, now), options), random)
    gap, recency = np.zeros(size, dtype=np.int64), now.recency
    moving = np.flatnonzero(token > grammar.end)
    gap[moving] = 1 + _choose(network.gap_logits(hidden[moving], featurizer.outlook(moment[moving])), random)
    elapsed = moment.elapsed + gap_seconds(gap, np.full(size, 0.5) if random is None else random.random(size))
    ending = is_full | (np.nan_to_num(moment.first_age) + elapsed / YEAR > MAX_AGE)
    gap = np.where(ending, ~options[:, 0].numpy(), gap)
    elapsed = np.where(ending, moment.elapsed + gap, elapsed)

    rest = np.flatnonzero((gap > 0) | ending)
    then = featurizer.next_instant(moment[rest], gap[rest], elapsed[rest])
    odds = network.code_odds(hidden[rest], Inputs(*(part[rest] for part in inputs)), then)
    first = _choose(first_to_occur(odds)[:, :-1], random)
    token[rest], recency[rest] = (
        np.where(ending[rest], _closing_tokens(grammar, then.allowed.numpy()), first),
        then.recency,
    )

    last, repeat_odds, mean, log_spread = map(
        Tensor.numpy, network.value(hidden, inputs, recency, torch.from_numpy(token))
    )
    luck = np.zeros((2, size)) if random is None else np.stack([random.logistic(size=size), random.normal(size=size)])
    score = np.where(luck[0] < repeat_odds, last, mean + np.exp(log_spread) * luck[1])
    return _Events(
        gap, elapsed, token, np.where(featurizer.valued[token], np.clip(score, -MAX_SCORE, MAX_SCORE), np.nan)
    )


def _after(network: Network, moment: Moment, events: _Events) -> Moment:
    grammar, (gap, elapsed, token, score) = network.featurizer.grammar, events
    repeated = token[:, None] == network.featurizer.tracked
    last = np.where(np.isnan(moment.last_times), np.nan, np.nan_to_num(moment.last_scores))
    average = np.where(np.isnan(moment.earlier_scores), last, (moment.earlier_scores + last) / 2)
    return Moment(
        sex=moment.sex,
        first_age=moment.first_age,
        token=token,
        gap=gap,
        score=score,
        elapsed=elapsed,
        opened=moment.opened ^ grammar.toggles[token],
        admitted=np.where(grammar.opens[token], elapsed, moment.admitted),
        place=np.where(gap == 0, moment.place, 0) + 1,
        last_scores=np.where(repeated, score[:, None], moment.last_scores),
        earlier_scores=np.where(repeated, average, moment.earlier_scores),
        last_times=np.where(repeated, elapsed[:, None], moment.last_times),
    )


def _choose(logits: Tensor, random: np.random.Generator | None) -> Ints:
    if random is None:
        return logits.argmax(-1).numpy()
    reached = logits.double().softmax(-1).cumsum(-1).numpy()
    chosen: Ints = (reached <= random.random((len(reached), 1)) * reached[:, -1:]).sum(axis=1)
    return chosen


def _closing_tokens(grammar: Grammar, allowed: np.ndarray) -> Ints:
    """The first encounter end that is allowed, or else the end of the record."""
    closers = allowed & grammar.closes[: grammar.start]
    return np.where(closers.any(axis=1), closers.argmax(axis=1), grammar.end)


class _RollingReader:
    """Feeds the decoder one event at a time. A full context starts again from its last quarter, as windows do."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._cache = DynamicCache()
        self._window: list[Tensor] = []

    def read(self, embedded: Tensor) -> Tensor:
        unread = 1
        if len(self._window) == self._network.shape.context:
            self._cache, self._window = DynamicCache(), self._window[-self._network.shape.overlap :]
            unread += len(self._window)
        self._window.append(embedded)
        return self._network.read(torch.stack(self._window[-unread:], dim=1), self._cache)[:, -1]

    def keep(self, rows: Ints) -> None:
        chosen = torch.from_numpy(rows)
        self._cache.batch_select_indices(chosen)
        self._window = list(torch.stack(self._window)[:, chosen])

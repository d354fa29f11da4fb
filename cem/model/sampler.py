"""Samples timelines in batches, with a key-value cache. Every draw is masked by the grammar."""

from collections.abc import Iterator
from dataclasses import fields

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor
from transformers import DynamicCache

from cem.model.features import MAX_SCORE, Moment
from cem.model.network import Network
from tokenizer.codec import Timelines
from tokenizer.grammar import Grammar, Ints
from tokenizer.grids import AGE_BANDS, MAX_AGE, YEAR, ages_in, gap_seconds
from tokenizer.vocabulary import Vocabulary

_BATCH = 500


def sample_timelines(
    network: Network, vocabulary: Vocabulary, *, count: int, max_events: int, random: np.random.Generator
) -> Iterator[Timelines]:
    """A record that reaches `max_events` or the greatest age has its encounters closed and ends there."""
    shares = np.ravel(vocabulary.demographics)
    for done in range(0, count, _BATCH):
        size = min(_BATCH, count - done)
        sex, band = np.divmod(random.choice(len(shares), size, p=shares / shares.sum()), AGE_BANDS)
        yield _sample_batch(network, _beginning(network, sex, ages_in(band, random.random(size))), max_events, random)


def _beginning(network: Network, sex: Ints, age: np.ndarray) -> Moment:
    size, tracked = len(sex), len(network.featurizer.tracked)
    return Moment(
        sex=sex,
        first_age=age,
        token=np.full(size, network.featurizer.grammar.start),
        gap=np.zeros(size, dtype=np.int64),
        score=np.full(size, np.nan),
        elapsed=np.zeros(size),
        opened=np.zeros(size, dtype=np.int64),
        admitted=np.full(size, np.nan),
        place=np.zeros(size, dtype=np.int64),
        last_scores=np.full((size, tracked), np.nan),
        last_times=np.full((size, tracked), np.nan),
    )


@torch.inference_mode()
def _sample_batch(network: Network, moment: Moment, max_events: int, random: np.random.Generator) -> Timelines:
    sex, age = moment.sex, moment.first_age
    patients = np.arange(len(sex))
    rows = [(patients, moment.token, moment.elapsed, moment.score)]
    reader = _RollingReader(network)
    while len(patients):
        moment = _next_moment(network, reader, moment, len(rows) > max_events, random)
        rows.append((patients, moment.token, moment.elapsed, moment.score))
        going = np.flatnonzero(moment.token != network.featurizer.grammar.end)
        if len(going) < len(patients):
            patients = patients[going]
            moment = Moment(*(getattr(moment, field.name)[going] for field in fields(Moment)))
            reader.keep(going)
    patient, token, elapsed, score = (np.concatenate(column) for column in zip(*rows, strict=True))
    order = np.argsort(patient, kind="stable")
    offsets = np.append(0, np.cumsum(np.bincount(patient)))
    return Timelines(offsets, sex, age, token[order], elapsed[order], ndtr(score[order]))


def _next_moment(
    network: Network, reader: "_RollingReader", moment: Moment, is_full: bool, random: np.random.Generator
) -> Moment:
    featurizer, grammar = network.featurizer, network.featurizer.grammar
    inputs = featurizer.inputs(moment)
    hidden = reader.read(network.embed(inputs))
    allowed_gaps = grammar.allowed_gaps(moment.token, moment.opened)
    gap = _choose(network.gap_logits(hidden, inputs, torch.from_numpy(allowed_gaps)), random)
    elapsed = moment.elapsed + gap_seconds(gap, random.random(len(gap)))
    ending = is_full | (np.nan_to_num(moment.first_age) + elapsed / YEAR > MAX_AGE)
    gap = np.where(ending, ~allowed_gaps[:, 0], gap)
    elapsed = np.where(ending, moment.elapsed + gap, elapsed)

    upcoming = featurizer.upcoming(moment, gap, elapsed)
    state = network.after_gap(hidden, upcoming)
    token = _choose(network.code_logits(state, inputs, upcoming), random)
    token = np.where(ending, _closing_tokens(grammar, upcoming.allowed.numpy()), token)
    mean, log_spread = network.value_distribution(state, inputs, upcoming, torch.from_numpy(token))
    score = np.clip(mean.numpy() + np.exp(log_spread.numpy()) * random.normal(size=len(token)), -MAX_SCORE, MAX_SCORE)
    score = np.where(featurizer.valued[token], score, np.nan)

    repeated = token[:, None] == featurizer.tracked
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
        last_times=np.where(repeated, elapsed[:, None], moment.last_times),
    )


def _choose(logits: Tensor, random: np.random.Generator) -> Ints:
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

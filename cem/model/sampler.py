"""Samples timelines an instant at a time. Every draw is masked by the grammar, and nothing is thrown away."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy.special import log_ndtr, ndtr, softmax

from cem.model.course import fitted_gaps
from cem.model.decoder import CachedDecoder
from cem.model.draws import Codes, Random, choose, luck_of, with_values
from cem.model.features import View
from cem.model.heads import Heads, Steps
from cem.model.past import Instants, Past, or_zero, ranges
from cem.model.terms.term import STATE_SCALE
from tokenizer.timelines.codec import Timelines
from tokenizer.timelines.grammar import Bools, Grammar, Ints
from tokenizer.timelines.grids import AGE_BANDS, GAPS, MAX_AGE, YEAR, ages_in
from tokenizer.timelines.sizes import Size, size_of
from tokenizer.timelines.vocabulary import Floats

Rows = tuple[Ints, Ints, Floats, Floats]  # their patients, tokens, times and scores
_BATCH_FLOATS = 10_000_000
_NOISE_FLOOR = 0.001  # the chance that noisy training leaves to a gap that never occurs. It is taken off every gap's.


class Reader:
    """The decoder over many patients in step."""

    def __init__(self, heads: Heads, patients: int) -> None:
        self._heads, term = heads, heads.terms.get("decoder")
        self._decoder = CachedDecoder(term.layer, heads.shape, patients) if term else None

    def read(self, past: Past) -> View:
        """One more instant of each patient."""
        view = self._heads.view(past, np.arange(len(past)))
        view.state = self._decoder.read(view.state) * STATE_SCALE if self._decoder else view.state * 0
        return view

    def take(self, patients: Ints) -> "Reader":
        taken = copy.copy(self)
        if self._decoder:
            taken._decoder = self._decoder.take(torch.from_numpy(patients).to(self._heads.prior.device))
        return taken


def beginnings(
    demographics: Floats, races: Floats, count: int, grammar: Grammar, random: np.random.Generator
) -> Timelines:
    shares = demographics.ravel()
    sex, band = np.divmod(random.choice(len(shares), count, p=shares / shares.sum()), AGE_BANDS)
    ages, starts = ages_in(band, random.random(count)), np.full(count, grammar.start)
    race = random.choice(len(races), count, p=races / races.sum()) if len(races) else np.zeros_like(sex)
    return Timelines(np.arange(count + 1), sex, ages, starts, np.zeros(count), np.full(count, np.nan), race)


def batch_size(heads: Heads) -> int:
    shape = heads.shape
    return max(1, _BATCH_FLOATS // (shape.context * shape.width * shape.layers + heads.features.tokens))


@torch.inference_mode()
def continued(heads: Heads, prefixes: Timelines, size: Size, max_events: Ints, random: Random) -> Timelines:
    """Records of like size share a batch, which then does not wait for its longest."""
    order = np.argsort(size.visits, kind="stable") if heads.features.sizes else np.arange(len(prefixes))
    with heads.sampling() as steps:
        found = [
            _continued(heads, steps, prefixes.take(at), size.take(at), max_events[at], random)
            for at in np.array_split(order, -(-len(prefixes) // batch_size(heads)) or 1)
        ]
    return Timelines.joined(found).take(np.argsort(order))


def _continued(
    heads: Heads, steps: Steps, prefixes: Timelines, size: Size, max_events: Ints, random: Random
) -> Timelines:
    grammar = heads.features.grammar
    given, patient = Instants(prefixes, grammar), np.arange(len(prefixes))
    past, reader = Past.of_new_patients(prefixes, size), Reader(heads, len(patient))
    room = max_events + np.diff(prefixes.offsets) - 1
    rows = [start_rows(len(patient), grammar)]
    while len(patient):
        view, ahead = reader.read(past), given.counts[patient] - len(rows) + 1
        instant = np.where(ahead > 0, given.first[patient] + len(rows) - 1, -1)
        time, too_old = _draw_times(heads, view, random)
        time, is_full = np.where(ahead > 0, np.append(given.time, 0)[instant], time), too_old & (ahead <= 0)
        view, known = heads.at(view, time), given.events(instant)
        codes = Codes(heads, steps, view)
        codes.add_all(known)
        events, ended = codes.draw(np.where(is_full, 0, room[patient] - codes.added), ahead <= 1, random)
        events, _ = with_values(heads, steps, view, known, events, luck_of(random))
        time = np.where(codes.added > 0, time, or_zero(past.time))
        last = np.flatnonzero(ended)
        position = np.append(events.position, last)
        token, score = np.append(events.token, np.full(len(last), grammar.end)), np.append(events.score, last * np.nan)
        rows.append((patient[position], token, time[position], score))
        room[patient] -= codes.added
        past = past.after(events, time, grammar)
        if len(last):
            left = np.flatnonzero(~ended)
            past, patient, reader = past.take(left), patient[left], reader.take(left)
    return gathered(prefixes, rows)


def start_rows(count: int, grammar: Grammar) -> Rows:
    return np.arange(count), np.full(count, grammar.start), np.zeros(count), np.full(count, np.nan)


def gathered(people: Timelines, rows: list[Rows]) -> Timelines:
    """`rows` are in the order in which they were drawn."""
    patient, token, elapsed, score = (np.concatenate(column) for column in zip(*rows, strict=True))
    order, offsets = np.argsort(patient, kind="stable"), np.append(0, np.cumsum(np.bincount(patient)))
    return replace(people, offsets=offsets, token=token[order], elapsed=elapsed[order], quantile=ndtr(score[order]))


@torch.inference_mode()
def quantiles_given(heads: Heads, timelines: Timelines, luck: Floats) -> Floats:
    """New values for all rows. None repeats an earlier one, and `luck` has each one's error as a normal score."""
    grammar, patient = heads.features.grammar, np.arange(len(timelines))
    instants, quantile = Instants(timelines, grammar), np.full(len(luck), np.nan)
    past, reader = Past.of_new_patients(timelines, size_of(timelines, grammar)), Reader(heads, len(patient))
    errors = np.stack([np.full(len(luck), np.inf), log_ndtr(luck) - log_ndtr(-luck)])
    with heads.sampling() as steps:
        for step in range(instants.counts.max(initial=0)):
            left = np.flatnonzero(instants.counts[patient] > step)
            past, patient, reader = past.take(left), patient[left], reader.take(left)
            instant = instants.first[patient] + step
            rows = instants.rows[ranges(instants.first_event[instant], instants.first_event[instant + 1])[1]]
            view, events = heads.at(reader.read(past), instants.time[instant]), instants.events(instant)
            events, _ = with_values(
                heads, steps, view, events.take(rows[:0]), events, partial(errors[:, rows].take, axis=1)
            )
            quantile[rows], past = ndtr(events.score), past.after(events, view.time, grammar)
    return quantile


def gap_chances(heads: Heads, view: View) -> Floats:
    chances = np.maximum(softmax(heads.gap_logits(view).cpu().numpy(), 1) - _NOISE_FLOOR, 0)
    shares: Floats = chances / chances.sum(1, keepdims=True)
    return shares


def is_too_old(past: Past, gap: Floats) -> Bools:
    return or_zero(past.first_age) + (past.time + gap) / YEAR > MAX_AGE


def _draw_times(heads: Heads, view: View, random: Random) -> tuple[Floats, Bools]:
    """A patient who would pass the greatest age ends a second later."""
    past, bins = view.past, 1 + choose(gap_chances(heads, view), random)
    place = np.full(len(past), 0.5) if random is None else random.random(len(past))
    gap = fitted_gaps(past, bins, place) if heads.features.sizes else GAPS.seconds(bins, place)
    too_old = is_too_old(past, gap)
    return or_zero(past.time + np.where(too_old, 1, gap)), too_old

"""Adds up the terms: what the network expects of the next instant's time, codes and values.

A code's log odds are its prior, plus the terms of its kind, of the code itself and, if it has occurred, of its repeat.
From format 3 on, whether an instant has clinical events is a draw of its own, and their odds hold given that it has.
Otherwise a visit that always has a diagnosis would need such high odds that it would often get several.
Also from format 3 on, what makes a diagnosis, drug or procedure likely the first time has no say at later visits, where
only the terms of its repeat count. Those are few, so they carry far less noise than the tables of links.
Stored models depend on all constants here.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cem.model import course
from cem.model.features import FORBIDDEN, Features, View
from cem.model.interface import Shape
from cem.model.layers import SparseLinear
from cem.model.past import Events, Past, or_zero
from cem.model.terms import term_named
from cem.model.terms.term import CARRY, STATE_SCALE, Step, Sum, Term
from cem.model.terms.value_by_series import SERIES_PARTS
from tokenizer.timelines.grammar import Ints
from tokenizer.timelines.grids import ARRIVALS, GAP_SITUATIONS, GAPS
from tokenizer.timelines.totals import COUNT_BANDS, PACE_CELLS, SOON, STAY_CELLS, pace_cells, stay_cells
from tokenizer.timelines.vocabulary import Floats

LOGISTIC_SPREAD = np.pi / np.sqrt(3)  # a score's error is logistic, with this standard deviation at scale 1
_END_ODDS, _REPEAT_ODDS, _LATER_NARROWING = -2, -2.5, 0.25  # what an untrained network believes
_CONTENT_ODDS = 3.0  # and this of an instant that begins a visit
_PLAUSIBLE = 2  # clinical events are half so at minus these log odds
_HABIT_ODDS = -3  # and this of a diagnosis, drug or procedure of an earlier visit
_REPEAT_GAINS = 4, 2  # log odds need longer steps than the scores beside them
_LOG_SPREADS = -3, 0.5

Steps = dict[Sum, list[Step]]


class Series(NamedTuple):
    """What the earlier values of its own token say of each value."""

    terms: Tensor
    is_later: Tensor
    last: Tensor
    average: Tensor


class Value(NamedTuple):
    """A normal score: the `last` one again, or else a draw around the mean."""

    last: Tensor
    repeat_odds: Tensor
    mean: Tensor
    log_spread: Tensor


class Heads(nn.Module):
    """Each term's layer is a child under the term's name."""

    prior: Tensor
    outside_odds: Tensor  # added to the prior where no encounter is open
    members: Tensor  # of each kind
    # Set by calibration: for each token before and after its first occurrence, for a new token by how many of its kind
    # the patient has, and for a gap by where it leads. From format 3 on, also for a gap by its length, for an
    # encounter's end by how long it has lasted, for the codes of earlier visits by the record's pace, and for a code
    # soon after another.
    code_shift: Tensor
    count_shift: Tensor
    arrival_shift: Tensor
    gap_shift: Tensor
    stay_shift: Tensor
    pace_shift: Tensor
    delay_shift: Tensor

    def __init__(self, features: Features, shape: Shape) -> None:
        super().__init__()
        self.features, self.shape = features, shape
        self.terms: dict[str, Term] = {}
        for name in shape.terms:
            self.terms[name] = term = term_named(name)(features, shape, self.terms)
            self.add_module(name, term.layer)
        prior = outside = np.append(np.log(features.rates[:-1]), _END_ODDS)
        if features.sizes:
            prior, outside = course.token_priors(features)
            self.register_buffer("gap_shift", torch.zeros(GAP_SITUATIONS, GAPS.bins - 1))
            self.register_buffer("stay_shift", torch.zeros(STAY_CELLS))
            self.register_buffer("pace_shift", torch.zeros(PACE_CELLS))
            self.register_buffer("delay_shift", torch.zeros(len(features.delayed), len(features.delayed)))
        for name, table in (("prior", prior), ("outside_odds", outside - prior), ("members", features.members)):
            self.register_buffer(name, torch.tensor(table, dtype=torch.float32), persistent=False)
        self.register_buffer("code_shift", torch.zeros(2, features.tokens))
        self.register_buffer("count_shift", torch.zeros(features.kinds - 1, COUNT_BANDS))
        self.register_buffer("arrival_shift", torch.zeros(ARRIVALS))

    def total(self, part: Sum, view: View, *shape: int) -> Tensor:
        """Zeros of this shape where the model has no such term."""
        found = [term(view) for term in self.terms.values() if term.adds_to is part]
        return sum(found[1:], found[0]) if found else self.prior.new_zeros(shape)

    def view(self, past: Past, window: Ints) -> View:
        """With the decoder's input in place of its state."""
        view = View(self.features, past, window, self.prior.device)
        view.state = self.total(Sum.DECODER_INPUT, view, len(past), self.shape.width)
        return view

    def read(self, past: Past, window: Ints, *, mixed_precision: bool = False) -> View:
        view = self.view(past, window)
        with torch.autocast(view.device.type, torch.bfloat16, enabled=mixed_precision):
            view.state = self.total(Sum.STATE, view, *view.state.shape) * STATE_SCALE
        return view

    def gap_logits(self, view: View) -> Tensor:
        logits = self.total(Sum.GAP, view, len(view.past), GAPS.bins - 1)
        logits = logits + self.arrival_shift[view.tensor(view.past.arrivals)]
        if self.features.sizes:
            situation, prior = course.gap_prior(view.past, self.features)
            logits = logits + self.gap_shift[view.tensor(situation)] + view.tensor(prior)
            if self.delay_shift.any():  # never in training
                logits = logits + self._urgency(view)[:, None] * view.tensor(GAPS.typical < SOON)
        return logits

    def _urgency(self, view: View) -> Tensor:
        """A code that tends to come soon after those of the latest visit brings a visit of its own."""
        past, seen, features = view.past, view.past.seen, self.features
        due = np.zeros(features.tokens)
        due[features.delayed] = np.expm1(self.delay_shift.cpu().numpy().clip(0)) @ features.rates[features.delayed]
        return view.tensor(
            np.log1p(np.bincount(seen.position, due[seen.token] * past.is_from_visit_just_ended, len(past)))
        )

    def at(self, view: View, time: Floats) -> View:
        """Once the time of the instant is known."""
        view = copy.copy(view)
        view.time = time
        view.context = torch.cat([view.state + self.total(Sum.TIMED_STATE, view, 1), view.facts], 1)
        return view

    def odds_alone(self, view: View) -> Tensor:
        """Of each token, as the first of the instant."""
        seen, by_code = view.past.seen, self.total(Sum.CODE, view, len(view.past), self.features.tokens)
        places = view.tensor(seen.position * self.features.tokens + seen.token)
        if self.features.sizes:
            habits = view.tensor(np.flatnonzero(self.features.is_habit[seen.token] & view.past.is_from_earlier_visit))
            by_code = by_code.put(places[habits], _HABIT_ODDS - self.prior[view.tensor(seen.token)[habits]])
        odds = self._odds(view, Sum.KIND, by_code, Sum.REPEAT).add_(self.prior + self.code_shift[0])
        odds.put_(places, self.code_shift[1].index_select(0, view.tensor(seen.token)), accumulate=True)
        if self.features.sizes:
            odds.addr_(view.tensor((view.past.opened == 0).astype(np.float32)), self.outside_odds)
            if self.stay_shift.any():  # never in training, nor are the next
                ends = np.flatnonzero(self.features.grammar.closes[:-1])
                odds.index_add_(1, view.tensor(ends), self._stay_shifts(view, ends))
            if self.pace_shift.any() or self.delay_shift.any():
                odds.add_(self._course_shifts(view, places))
            with torch.no_grad():  # the chance of what is forbidden is zero, and so is its gradient
                odds.view(-1).index_fill_(0, view.tensor(course.ruled_out(view.past, self.features)), 2 * FORBIDDEN)
        return odds

    def _stay_shifts(self, view: View, ends: Ints) -> Tensor:
        """An end is put off only as far as clinical events are plausible, since they would come in its place."""
        stay = or_zero(view.time - view.past.stay_began)
        shifts = self.stay_shift[view.tensor(stay_cells(ends, stay[:, None], self.features.grammar))]
        return torch.maximum(shifts, shifts * (self.content_odds(view)[:, -1:] + _PLAUSIBLE).sigmoid())

    def _course_shifts(self, view: View, seen_places: Tensor) -> Tensor:
        past, seen, features = view.past, view.past.seen, self.features
        is_recent = np.zeros((len(past), features.tokens), dtype=np.float32)
        is_recent[seen.position, seen.token] = past.is_from_earlier_visit & (
            view.time[seen.position] - seen.time <= SOON
        )
        by_delay = view.tensor(is_recent[:, features.delayed]) @ self.delay_shift
        shifts = by_delay.new_zeros(is_recent.shape).index_add_(1, view.tensor(features.delayed), by_delay)
        is_clinical = (seen.token >= features.clinical.start) & (seen.token < features.clinical.stop)
        pace = np.bincount(seen.position, (seen.visits - 1) * is_clinical, len(past)) / np.maximum(past.visits, 1)
        by_pace = self.pace_shift[view.tensor(pace_cells(past.size.visits, pace)[seen.position])]
        return shifts.put_(seen_places, by_pace * view.tensor(is_clinical & past.is_from_earlier_visit))

    def content_odds(self, view: View) -> Tensor:
        """That the instant has clinical events: see `Sum.CONTENT`."""
        clinical, odds = (
            self.features.clinical,
            self.total(Sum.CONTENT, view, len(view.past), len(self.features.classes) + 1),
        )
        is_barred = course.is_past_last_visit(view.past) | (clinical.start == clinical.stop)
        prior = view.tensor(_CONTENT_ODDS * (view.past.opened[:, None] == 0))
        return (odds + prior).masked_fill(view.tensor(is_barred[:, None]), FORBIDDEN)

    def odds_after_starts(self, view: View, starts: Events) -> Tensor:
        return self.total(Sum.AFTER_START, with_events(view, starts), len(view.past), self.features.tokens)

    def odds_within(self, view: View, events: Events) -> Tensor:
        """What the events before it at its instant add to each token's log odds."""
        view = with_events(view, events)
        return self._odds(view, Sum.LATER_KIND, self.total(Sum.LATER_CODE, view, 1), Sum.LATER_REPEAT)

    def _odds(self, view: View, of_kinds: Sum, by_code: Tensor, of_repeats: Sum) -> Tensor:
        features, seen = self.features, view.past.seen
        odds = torch.addmm(by_code, self.total(of_kinds, view, len(view.past), features.kinds), self.members)
        places = view.tensor(seen.position * features.tokens + seen.token)
        return odds.put_(places, self.total(of_repeats, view, len(seen.token)), accumulate=True)

    def value_table(self, part: Sum, view: View) -> Tensor:
        return self.total(part, view, len(view.past), len(self.features.value_labels))

    def levels(self, table: Tensor, events: Events) -> Tensor:
        """Each event's mean and log spread in a `value_table`."""
        at = events.position * (table.shape[1] // 2) + self.features.value_slot[events.token].clip(0)
        is_linked = self.features.has_linked_value[events.token, None]
        return table.view(-1, 2).index_select(0, torch.from_numpy(at).to(table.device)) * table.new_tensor(is_linked)

    def series(self, view: View, events: Events) -> Series:
        """All the `events` must have values."""
        earlier, last, average = view.past.latest(events)
        terms = self.total(Sum.SERIES, with_events(view, events), len(earlier), len(SERIES_PARTS))
        return Series(terms, *map(view.tensor, (~np.isnan(earlier), last, average)))

    @contextmanager
    def sampling(self) -> Iterator[Steps]:
        """The weights must not change meanwhile, since each table's links are worked out once."""
        tables = [layer for layer in self.children() if isinstance(layer, SparseLinear) and layer.fixed is None]
        later = (Sum.AFTER_START, Sum.LATER_KIND, Sum.LATER_CODE, Sum.LATER_REPEAT, Sum.LATER_VALUE)
        try:
            for table in tables:
                table.fixed = table.links().detach()
            yield {part: [term.step() for term in self.terms.values() if term.adds_to is part] for part in later}
        finally:
            for table in tables:
                table.fixed = None


def with_events(view: View, events: Events) -> View:
    view = copy.copy(view)
    view.events = events
    return view


def value_of(series: Series, level: Tensor, within: Tensor) -> Value:
    """`level` is the mean and log spread that the context and the past suggest, and `within` what the instant adds."""
    terms, is_later, last, average = series
    shift, carry, latest, widening, repeat, repeat_slope = terms.unbind(-1)
    carried = (CARRY + carry) * is_later * average + latest * (last - average)
    mean = shift + carried + (1 - CARRY * is_later) * level[:, 0] + within[:, 0]
    repeat_odds = _REPEAT_ODDS + _REPEAT_GAINS[0] * repeat + _REPEAT_GAINS[1] * repeat_slope * last
    log_spread = widening - _LATER_NARROWING * is_later + level[:, 1] + within[:, 1]
    return Value(last, torch.where(is_later, repeat_odds, FORBIDDEN), mean, log_spread.clamp(*_LOG_SPREADS))

"""The negative log-likelihood of each instant: of its time, then its codes, then their values."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, softplus

from cem.model.course import owes_a_visit
from cem.model.features import FORBIDDEN, Features, View
from cem.model.heads import LOGISTIC_SPREAD, Heads, value_of, with_events
from cem.model.interface import Windows
from cem.model.layers import emphasize, hazard
from cem.model.past import Events, Instants, Past, ranges
from cem.model.terms.term import Sum
from tokenizer.timelines.codec import Timelines
from tokenizer.timelines.families import Families
from tokenizer.timelines.grammar import Bools, Ints
from tokenizer.timelines.grids import GAPS
from tokenizer.timelines.sizes import Size, size_of
from tokenizer.timelines.vocabulary import Floats

_LEAST_HAZARD = 1e-30


class Microbatch(NamedTuple):
    """Windows padded to one length, with their positions in one row."""

    owner: Tensor
    window: Ints
    counted: Bools  # false for padding, and for what a window repeats of the one before it
    past: Past
    time: Floats
    events: Events
    ends: Bools  # whether the record ends with the instant


def collate(heads: Heads, families: Families, timelines: Timelines, windows: Windows, size: Size | None) -> Microbatch:
    """`size` is by patient. Without it, each record is taken to be whole."""
    (patient, start), grammar, shape = np.array(windows).T, heads.features.grammar, heads.shape
    patients, owner = np.unique(patient, return_inverse=True)
    instants = Instants(families.merged(timelines.take(patients)), grammar)
    size = size_of(instants.timelines, grammar) if size is None else size.take(patients)
    counts = instants.counts[owner]
    steps = np.arange(np.clip((counts - start).max(), 1, shape.context))
    place, window = start[:, None] + steps, np.repeat(np.arange(len(windows)), len(steps))
    instant = np.where(place < counts[:, None], instants.first[owner, None] + place, -1).ravel()
    is_whole = instants.timelines.token[instants.timelines.offsets[1:] - 1] == grammar.end
    return Microbatch(
        owner=torch.from_numpy(owner).to(heads.prior.device),
        window=window,
        counted=(instant >= 0) & ((start[:, None] == 0) | (steps >= shape.overlap)).ravel(),
        past=instants.past(owner[window], instant, size),
        time=np.append(instants.time, 0)[instant],
        events=instants.events(instant),
        ends=((place == counts[:, None] - 1) & is_whole[owner, None]).ravel(),
    )


def log_losses(heads: Heads, batch: Microbatch, *, mixed_precision: bool = False) -> Tensor:
    """Of each position; zero where it is not counted."""
    past, view = batch.past, heads.read(batch.past, batch.window, mixed_precision=mixed_precision)
    gap = np.where(np.isnan(past.time), -1, GAPS.bin_of(batch.time - past.time) - 1)
    loss = cross_entropy(heads.gap_logits(view), view.tensor(gap), ignore_index=-1, reduction="none")
    view = heads.at(view, batch.time)
    return (loss + _code_losses(heads, view, batch) + _value_losses(heads, view, batch.events)) * view.tensor(
        batch.counted
    )


def _code_losses(heads: Heads, view: View, batch: Microbatch) -> Tensor:
    """Each token occurs or not, given those before it, and at least one does."""
    features, events = heads.features, batch.events
    is_start = features.grammar.opens[events.token] & (features.sizes is not None)
    alone = heads.odds_alone(view)
    opened = heads.odds_after_starts(view, events.take(is_start)) + alone if features.sizes else alone
    odds = heads.odds_within(view, events.take(~is_start)).add_(opened)
    not_first, not_next, occurred = map(view.tensor, _grammar_masks(features, batch))
    with torch.no_grad():  # the chance of what is forbidden is zero, and so is its gradient
        odds.view(-1).index_fill_(0, not_next, FORBIDDEN)
        alone.view(-1).index_fill_(0, not_first, FORBIDDEN)
    if features.sizes:
        loss = _losses_with_content(heads.content_odds(view), view, events, alone, opened, odds)
    else:
        loss = hazard(odds) + _log_chance_of_any(alone)
    return loss.index_add(0, occurred // odds.shape[1], -odds.view(-1).index_select(0, occurred))


def _losses_with_content(
    content: Tensor, view: View, events: Events, alone: Tensor, opened: Tensor, odds: Tensor
) -> Tensor:
    """The clinical tokens stand as one among the others. Where that one occurs, at least one of them does."""
    features, clinical = view.features, view.features.clinical
    starts, last_start = events.take(events.token < clinical.start), np.full((len(content), 1), len(features.classes))
    last_start[starts.position, 0] = features.class_of(starts.token)
    given = content.gather(1, view.tensor(last_start))
    sizes = [clinical.start, clinical.stop - clinical.start, features.tokens - clinical.stop]
    (before, within, after), (first_before, _, first_after) = odds.split(sizes, 1), alone.split(sizes, 1)
    loss = hazard(torch.cat([before, given, after], 1))
    loss = loss + _log_chance_of_any(torch.cat([first_before, content[:, -1:], first_after], 1))
    rows = view.tensor(np.unique(events.position[(events.token >= clinical.start) & (events.token < clinical.stop)]))
    chosen = hazard(within.index_select(0, rows)) + _log_chance_of_any(opened[:, clinical].index_select(0, rows))
    return loss.index_add(0, rows, chosen - given[rows, 0])


def _log_chance_of_any(odds: Tensor) -> Tensor:
    return (-torch.expm1(-hazard(odds).clamp(min=_LEAST_HAZARD))).log()


def _grammar_masks(features: Features, batch: Microbatch) -> tuple[Ints, Ints, Ints]:
    """As places among the odds: what cannot open an instant, what cannot come where it stands, and what came."""
    grammar, tokens, (position, token, _) = features.grammar, features.tokens, batch.events
    ruled, before = grammar.ruled, batch.past.opened[:, None]
    toggled = np.zeros((2, len(before), 1), dtype=np.int64)
    np.bitwise_xor.at(toggled.ravel(), grammar.closes[token] * len(before) + position, grammar.toggles[token])
    started = before ^ toggled[0]
    opened = np.where(grammar.opens[ruled], before, np.where(grammar.closes[ruled], started, started ^ toggled[1]))
    not_first, not_next = ~grammar.permits(before, ruled) | (ruled == grammar.end), ~grammar.permits(opened, ruled)
    not_first |= np.outer(owes_a_visit(batch.past, features), grammar.dies[ruled])
    not_next[position[grammar.dies[token]], -1] = True  # the end follows death for certain
    places = np.arange(len(before))[:, None] * tokens + ruled
    event, other_form = ranges(token + 1, features.next_code[token])
    occurred = np.append(position * tokens + token, places[batch.ends & ~not_next[:, -1], -1])
    return places[not_first], np.append(places[not_next], position[event] * tokens + other_form), occurred


def _value_losses(heads: Heads, view: View, events: Events) -> Tensor:
    valued = events.take(heads.features.valued[events.token] & ~np.isnan(events.score))
    tables = heads.value_table(Sum.VALUE, view), heads.value_table(Sum.LATER_VALUE, with_events(view, events))
    value = value_of(heads.series(view, valued), *(heads.levels(table, valued) for table in tables))
    score, spread = view.tensor(valued.score), value.log_spread.exp()
    # Without the emphasis, the values that are easiest to predict would take most of a clipped gradient.
    distance = LOGISTIC_SPREAD * (score - emphasize(value.mean, spread.detach())) / spread
    drawn = distance + 2 * softplus(-distance) + value.log_spread + softplus(value.repeat_odds)
    losses = torch.where((score == value.last) & (score != 0), softplus(-value.repeat_odds), drawn)
    return losses.new_zeros(len(view.window)).index_add(0, view.tensor(valued.position), losses)

"""Draws the codes and values of one instant for many patients at once."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.special import expit

from cem.model.course import owes_a_visit
from cem.model.features import FORBIDDEN, View
from cem.model.heads import LOGISTIC_SPREAD, Heads, Series, Steps, value_of, with_events
from cem.model.past import Events
from cem.model.terms.term import Sum
from tokenizer.timelines.codec import MAX_SCORE
from tokenizer.timelines.grammar import Bools, Ints
from tokenizer.timelines.totals import count_bands
from tokenizer.timelines.vocabulary import Floats

Random = np.random.Generator | None  # None takes the likeliest outcome of every draw
Luck = Callable[[Ints], Floats]  # for some events, two rows of logistic draws: whether a value repeats, and its error


def choose(weights: np.ndarray, random: Random) -> Ints:
    if random is None:
        return weights.argmax(1)
    reached = weights.cumsum(1, dtype=np.float64)
    chosen: Ints = (reached <= random.random((len(reached), 1)) * reached[:, -1:]).sum(1)
    return chosen


class Codes:
    """The codes of one instant of each patient, which come in the vocabulary's order."""

    def __init__(self, heads: Heads, steps: Steps, view: View) -> None:
        features, past = heads.features, view.past
        self._features, self._grammar, self._steps, self._view = features, features.grammar, steps, view
        self._odds, self._opened = heads.odds_alone(view).cpu().numpy(), past.opened.copy()
        self._odds[features.impossible(past, view.time)] += FORBIDDEN
        self._members, self._by_kind = features.members, np.zeros((len(past), features.kinds), np.float32)
        self._by_count = np.pad(heads.count_shift.cpu().numpy(), ((0, 1), (0, 0)))
        self._counts, self._is_new = features.seen_by_kind(past), np.ones(self._odds.shape, dtype=bool)
        self._repeats = past.seen.position * features.tokens + past.seen.token
        self._is_new.flat[self._repeats] = False
        self._content = heads.content_odds(view).cpu().numpy() if features.sizes else None
        self._last_start = np.full(len(past), len(features.classes))
        # A real record may be a death alone, but a sampled one would be of no use.
        self._owes_a_visit = owes_a_visit(past, features) | (np.isnan(past.time) & (features.sizes is not None))
        self.added, self._next, self._ordinal = np.zeros((3, len(past)), dtype=np.int64)
        self._last, self._events = np.full(len(past), -1), [np.zeros((2, 0), dtype=np.int64)]

    def add(self, rows: Ints, token: Ints) -> None:
        if not len(rows):
            return
        features, kind = self._features, self._features.kind[token]
        self._ordinal[rows] = ordinal = np.where(features.kind[self._last[rows]] == kind, self._ordinal[rows] + 1, 0)
        events = Events(rows, token, np.full(len(rows), np.nan))
        is_start = self._grammar.opens[token] & (self._content is not None)
        self._last_start[rows[is_start]] = features.class_of(token[is_start])
        for part, chosen, table in (
            (Sum.AFTER_START, is_start, self._odds),
            (Sum.LATER_KIND, ~is_start, self._by_kind),
            (Sum.LATER_CODE, ~is_start, self._odds),
            (Sum.LATER_REPEAT, ~is_start, self._odds.reshape(-1)),
        ):
            if (steps := self._steps[part]) and chosen.any():
                added = [step(self._view, events.take(chosen), ordinal[chosen]) for step in steps]
                table[self._repeats if part is Sum.LATER_REPEAT else rows[chosen]] += sum(added[1:], added[0])
        self._opened[rows] ^= self._grammar.toggles[token]
        self._last[rows], self._next[rows] = token, features.next_code[token]
        self.added[rows] += 1
        self._counts[rows, kind] += self._is_new[rows, token]
        self._events.append(np.stack([rows, token]))

    def add_all(self, events: Events) -> None:
        place = _places(events)
        for step in range(place.max(initial=-1) + 1):
            self.add(events.position[place == step], events.token[place == step])

    def odds(self, rows: Ints) -> np.ndarray:
        """Of each token that may come next, and lastly of the record's end."""
        grammar, odds = self._grammar, self._odds[rows]
        by_count = self._by_count[np.arange(self._features.kinds), count_bands(self._counts[rows])]
        odds += (by_count @ self._members) * self._is_new[rows] + self._by_kind[rows] @ self._members
        np.putmask(odds, np.arange(odds.shape[1]) < self._next[rows, None], FORBIDDEN)
        odds[:, grammar.ruled] += FORBIDDEN * ~grammar.permits(self._opened[rows, None], grammar.ruled)
        odds[grammar.dies[self._last[rows]], -1] = -FORBIDDEN
        odds[self.added[rows] == 0, -1] = FORBIDDEN
        odds[np.ix_((self.added[rows] == 0) & self._owes_a_visit[rows], grammar.dies[:-1])] = FORBIDDEN
        if self._content is not None:
            clinical = self._features.clinical
            at = np.flatnonzero(self._next[rows] <= clinical.start)
            odds[at, clinical] = _odds_of_first(odds[at, clinical], self._content[rows[at], self._last_start[rows[at]]])
        return odds

    def draw(self, room: Ints, is_free: Bools, random: Random) -> tuple[Events, Bools]:
        """All events, without values, and who ends. One with no room for more closes their encounters and ends."""
        grammar, ended, limit = self._grammar, np.zeros(len(room), dtype=bool), self.added + room
        luck = np.zeros_like(self._odds) if random is None else _logistic(self._odds.shape, random)
        rows = np.flatnonzero(is_free)
        while len(rows):
            odds = self.odds(rows)
            occurs, is_full = odds > luck[rows], self.added[rows] >= limit[rows]
            if len(opening := np.flatnonzero(self.added[rows] == 0)):
                first = choose(first_to_occur(odds[opening])[:, :-1], random)
                occurs[opening] = np.arange(odds.shape[1]) == first[:, None]
            occurs[is_full] = (odds[is_full] > FORBIDDEN / 2) & grammar.closes[:-1]
            occurs[is_full, -1] = self._opened[rows[is_full]] == 0
            token = occurs.argmax(1)
            found = occurs[np.arange(len(rows)), token]
            ended[rows[found & (token == grammar.end)]] = True
            found &= token < grammar.end
            self.add(rows := rows[found], token[found])
        position, token = np.concatenate(self._events, 1)
        order = np.argsort(position, kind="stable")
        return Events(position[order], token[order], np.full(len(order), np.nan)), ended


def _logistic(shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    uniform = random.random(shape, dtype=np.float32) + np.float32(2**-25)
    return np.log(uniform / (np.float32(1 + 2**-23) - uniform))


def _odds_of_first(odds: np.ndarray, content: np.ndarray) -> np.ndarray:
    """Log odds, each given that no earlier token came, under which some token comes with the log odds `content`."""
    given = torch.from_numpy(odds)
    first = (given + torch.nn.functional.logsigmoid(-given).cumsum(1)).softmax(1)
    later = first.flip(1).cumsum(1).flip(1).sub_(first).clamp_(min=0)
    found = (first / (later + torch.from_numpy(-content).exp()[:, None]).clamp_(min=1e-30)).log_()
    return found.masked_fill_(given < FORBIDDEN / 2, FORBIDDEN).clamp_(min=FORBIDDEN).numpy()


def first_to_occur(odds: np.ndarray) -> np.ndarray:
    """The chance that each token is the first in order to occur, and in a last column that none does."""
    given = torch.from_numpy(odds).double()
    passed = torch.nn.functional.logsigmoid(-given).cumsum(1)
    return torch.cat([given + passed, passed[:, -1:]], 1).exp().numpy()


def luck_of(random: Random) -> Luck:
    return lambda events: np.zeros((2, len(events))) if random is None else random.logistic(size=(2, len(events)))


def with_values(
    heads: Heads, steps: Steps, view: View, known: Events, events: Events, luck: Luck
) -> tuple[Events, Floats]:
    """The events with their scores, and what was drawn for each even if it is among the `known` ones, which come first.

    Each value is drawn given all the codes of its instant, and the values before it.
    """
    score, draws = np.full((2, len(events.token)), np.nan)
    is_known = _places(events) < np.bincount(known.position, minlength=len(view.past))[events.position]
    within = heads.value_table(Sum.LATER_VALUE, with_events(view, events._replace(score=score))).cpu()
    score[is_known], at = known.score, np.flatnonzero(heads.features.valued[events.token])
    valued = events.take(at)
    place, level = _places(valued), heads.levels(heads.value_table(Sum.VALUE, view), valued).cpu()
    series = [part.cpu() for part in heads.series(view, valued)]
    for ordinal in range(place.max(initial=-1) + 1):
        now = np.flatnonzero(place == ordinal)
        event, earlier = at[now], Series(*(part[now] for part in series))
        value = value_of(earlier, level[now], heads.levels(within, valued.take(now)))
        (last, repeat_odds, mean, log_spread), (repeats, error) = map(torch.Tensor.numpy, value), luck(event)
        spread = np.exp(log_spread) / LOGISTIC_SPREAD
        if heads.features.sizes:
            # The odds are those of the same value in the chart, which a draw may also give once it is rounded.
            bounds = heads.features.rounded_alike(valued.token[now], last)
            by_rounding = np.diff(expit((bounds - mean[:, None]) / spread[:, None]))[:, 0]
            repeat_odds = np.log(np.maximum(expit(repeat_odds) - by_rounding, 1e-30) / (expit(-repeat_odds) + 1e-30))
        drawn = np.where(repeats < repeat_odds, last, mean + spread * error)
        draws[event] = drawn.clip(-MAX_SCORE, MAX_SCORE)
        score[event] = np.where(is_known[event], score[event], draws[event])
        for step in steps[Sum.LATER_VALUE]:
            within.numpy()[valued.position[now]] += step(
                view, valued.take(now)._replace(score=score[event]), place[now]
            )
    return events._replace(score=score), draws


def _places(events: Events) -> Ints:
    """Of each event within its instant."""
    return np.arange(len(events.token)) - np.searchsorted(events.position, events.position)

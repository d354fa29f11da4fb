"""The tables of one vocabulary, and the inputs that several terms share. Stored models depend on every grid here."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import product

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

from cem.model.layers import SparseInputs
from cem.model.past import Events, Past, or_zero
from tokenizer.extract.events import CLINICAL_KINDS, SEX_CODES, Kind
from tokenizer.terminology.facts import Allowed, allowed_for
from tokenizer.timelines.codec import MAX_SCORE
from tokenizer.timelines.grammar import Grammar, Ints
from tokenizer.timelines.grids import DAY, HOUR, MINUTE, OLDEST_AGE, YEAR, hats, sex_signs, time_bands
from tokenizer.timelines.sizes import SizeTable
from tokenizer.timelines.totals import delayed_tokens
from tokenizer.timelines.vocabulary import Floats, Vocabulary

Labels = Sequence[Hashable]  # what each row or column of a weight stands for, in any vocabulary

FORBIDDEN = -1e4  # as log odds
SEXES = len(SEX_CODES)
_AGE_KNOTS = np.array([0.0, 1, 2, 4, 7, 10, 13, 16, 20, 30, 40, 50, 60, 70, 80, OLDEST_AGE])
_STAY_KNOTS = np.array(
    [*(HOUR * n for n in (0, 1, 4, 8, 12, 18, 24, 30, 36, 42, 48)), *(DAY * n for n in (3, 5, 8, 14, 30))]
)
SPAN_KNOTS = np.array(
    [0.0, 10 * MINUTE, HOUR, 4 * HOUR, 12 * HOUR, 2 * DAY, 7 * DAY, 30 * DAY, YEAR, 5 * YEAR, 30 * YEAR]
)
_RECENCY_EDGES = np.array([*(HOUR * n for n in (1, 4, 8, 16, 32)), 3 * DAY, 30 * DAY, YEAR])
RECENCIES = len(_RECENCY_EDGES) + 2  # the last is never
_COMMON_FACTS = SEXES + 2 * len(_AGE_KNOTS) + 2 + len(_STAY_KNOTS) + 2 * len(SPAN_KNOTS)  # of any vocabulary
_SATURATION = 6  # codes of one kind, from about which on each of them counts for less
_MOST_RARITY = 1000
_SCORES = np.linspace(-MAX_SCORE, MAX_SCORE, 241)
_MOST_LINKS = 4_000_000  # in one table; past that, the rarest tokens of format 2 have no links to others
_LINKED_RESULTS = 96  # from format 3 on, only the commonest results have values that depend on other events

# For training alone: see `Tuning`.
RARITY_EMPHASIS = 0.25  # common codes rise above the noise anyway, so a token's emphasis is its rarity to this power
_SIDE_EMPHASIS = 0.5  # on a value's spread, and on the mere presence of a token that has values
_MANY_TOKENS = 200
_PANEL = 4  # the emphasis on the events of one kind at an instant falls as the root of their number over this


def numbered(name: str, count: int) -> Labels:
    return [(name, at) for at in range(count)]


def recencies(since: Floats) -> Ints:
    return time_bands(since, _RECENCY_EDGES)


def counts_by_line(line: Ints, lines: int, cell: Ints, cells: int, weights: Floats | None = None) -> np.ndarray:
    return np.bincount(line * cells + cell, weights, lines * cells).reshape(lines, cells)


class Features:
    """A token's arrays have a last entry for the end of the record. `sizes` is None in format 2."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.grammar = vocabulary, Grammar(vocabulary.tokens)
        self.sizes = SizeTable(vocabulary.sizes) if vocabulary.sizes else None
        self.tokens, self.kind = self.grammar.start, self.grammar.section
        self.kinds = int(self.kind[-1]) + 1
        self.members = (np.arange(self.kinds)[:, None] == self.kind).astype(np.float32)  # of each kind
        self.next_code = np.searchsorted(self.grammar.rank[:-1], self.grammar.rank[:-1], "right")
        self.classes = np.unique(self.grammar.toggles[self.grammar.opens])
        self.clinical = slice(int(self.grammar.opens.sum()), int(self.grammar.closes.argmax()))  # the tokens between
        self.rates = np.array(vocabulary.rates.tokens) + 1e-12
        self.rarity = np.minimum(self.rates.max() / self.rates, _MOST_RARITY)
        self.emphasis = self.rarity**RARITY_EMPHASIS

        self.is_habit = np.array(
            [t.kind in CLINICAL_KINDS and t.kind is not Kind.OBSERVATION for t in vocabulary.tokens]
        )

        commonest = np.argsort(-self.rates[:-1], kind="stable")
        self.delayed = delayed_tokens(vocabulary)
        self.valued = self.has_linked_value = np.array([*(t.scale is not None for t in vocabulary.tokens), False])
        if self.sizes:
            results = [at for at in commonest if self.valued[at] and vocabulary.tokens[at].kind is Kind.OBSERVATION]
            self.has_linked_value = np.isin(np.arange(self.tokens), results[:_LINKED_RESULTS])
        self.value_slot = np.cumsum(self.has_linked_value) - 1

        # The inputs of the tables of links: a flag for each linked token, then a score for each with values.
        linked = np.sort(commonest[: _MOST_LINKS // self.tokens])
        measured = linked[self.has_linked_value[linked]]
        self.input_token = np.append(linked, measured)
        self.is_score = np.arange(len(self.input_token)) >= len(linked)
        self.flag_input, self.score_input = np.full((2, self.tokens), -1)
        self.flag_input[linked], self.score_input[measured] = np.split(np.arange(len(self.is_score)), [len(linked)])

        allowed = [allowed_for(token, vocabulary.format_version) for token in vocabulary.tokens]
        self._restricted = np.flatnonzero([each != Allowed(None, 0, np.inf) for each in allowed])
        self._allowed = [allowed[token] for token in self._restricted]

        self.token_labels: Labels = [*(token.form for token in vocabulary.tokens), "end"]
        self.kind_labels: Labels = list(dict.fromkeys([*(token.kind for token in vocabulary.tokens), "end"]))
        self.input_labels: Labels = [
            (self.token_labels[at], bool(is_score))
            for at, is_score in zip(self.input_token, self.is_score, strict=True)
        ]
        self.value_labels = self.pairs_of(self.has_linked_value)  # a mean and a log spread
        self.fact_labels: Labels = [*numbered("fact", _COMMON_FACTS), *product(["in"], self.classes), *self.kind_labels]

    def pairs_of(self, chosen: np.ndarray) -> Labels:
        """Two labels for each chosen token. A table cannot be empty, so there are at least two."""
        return list(product([self.token_labels[at] for at in np.flatnonzero(chosen).tolist()] or [None], range(2)))

    @cached_property
    def code_emphasis(self) -> Floats:
        return np.append(self.emphasis[:-1], 1)

    @property
    def spare_emphasis(self) -> float:
        """Over many visits with few codes, the links between codes would get little of a patient's gradient."""
        return float(np.clip((_MANY_TOKENS / self.tokens) ** 0.35, 1, 2)) if self.has_several_visits else 1

    @cached_property
    def value_emphasis(self) -> Floats:
        by_token = self.emphasis[self.has_linked_value] if self.has_linked_value.any() else [1]
        return np.outer(by_token, [1, _SIDE_EMPHASIS]).ravel()

    @cached_property
    def _rounding_bounds(self) -> Floats:
        """For each token and each of `_SCORES`, the lowest and the highest score that are rounded to its value."""
        bounds = np.zeros((self.tokens, len(_SCORES), 2))
        for at, token in enumerate(self.vocabulary.tokens):
            if token.scale:
                values = token.scale.to_values(ndtr(_SCORES))[:, None]
                bounds[at] = ndtri(token.scale.to_quantiles(values, np.array([0.0, 1.0])))
        return bounds

    def rounded_alike(self, token: Ints, score: Floats) -> Floats:
        """The bounds of the scores that give the same value as each of these."""
        return self._rounding_bounds[token, np.searchsorted(_SCORES[:-1], score)]

    @cached_property
    def has_several_visits(self) -> bool:
        return self.vocabulary.sizes is not None and self.vocabulary.sizes.visits[0] < 1

    def facts_at(self, past: Past, time: Floats, gap: Floats) -> np.ndarray:
        """Who the patient is, where they are, and how many codes of each kind they have had."""
        years = past.first_age + or_zero(time) / YEAR
        age = hats(years, _AGE_KNOTS)
        parts = [
            past.sex[:, None] == np.arange(SEXES),
            age,
            age * sex_signs(past.sex)[:, None],
            or_zero((np.minimum(years, OLDEST_AGE) - 45) / 25)[:, None],
            np.isnan(past.time)[:, None],
            hats(time - past.stay_began, _STAY_KNOTS),
            hats(np.where(past.opened > 0, np.nan, time), SPAN_KNOTS),
            hats(gap, SPAN_KNOTS),
            past.opened[:, None] & self.classes > 0,
            np.log1p(self.seen_by_kind(past)) / 3,
        ]
        return np.concatenate(parts, 1, dtype=np.float32)

    def class_of(self, starts: Ints) -> Ints:
        """Each token's place in `classes`."""
        return np.searchsorted(self.classes, self.grammar.toggles[starts])

    def seen_by_kind(self, past: Past) -> Ints:
        return counts_by_line(past.seen.position, len(past), self.kind[past.seen.token], self.kinds)

    def saturated(self, position: Ints, token: Ints, weight: Floats, few: float = _SATURATION) -> Floats:
        """Many codes of one kind say little more than a few, and their links must not feed on one another."""
        alike = position * self.kinds + self.kind[token]
        sizes: Floats = weight / np.sqrt(1 + (np.bincount(alike, weight)[alike] - weight) / few)
        return sizes

    def impossible(self, past: Past, time: Floats) -> tuple[Ints, Ints]:
        """The positions and tokens that the textbook rules out for a patient of this sex and age."""
        sexes = list(SEX_CODES)
        other_sex = np.array([-1 if each.sex is None else 1 - sexes.index(each.sex) for each in self._allowed])
        youngest, oldest = np.array([each[1:] for each in self._allowed]).reshape(-1, 2).T
        age = (past.first_age + time / YEAR)[:, None]
        position, at = np.nonzero((past.sex[:, None] == other_sex) | (age < youngest) | (age >= oldest))
        return position, self._restricted[at]

    def ordinals(self, events: Events) -> Ints:
        """How many events of its kind come before each at its position."""
        is_first = np.diff(events.position * self.kinds + self.kind[events.token], prepend=-1) > 0
        at = np.arange(len(is_first))
        ordinals: Ints = at - np.maximum.accumulate(at * is_first)
        return ordinals


class View:
    """All that a term may read, at many positions. `window` is each one's window, and all windows have one length.

    `Heads` fills it in step by step. A term of the gap sees the past and the decoder's `state`, a term of the codes
    also the `time` and the `context`, and a term of what comes later at the instant also its `events`.
    """

    state: Tensor
    time: Floats
    context: Tensor  # the state, then the facts at `time`
    events: Events

    def __init__(self, features: Features, past: Past, window: Ints, device: torch.device) -> None:
        self.features, self.past, self.window, self.device = features, past, window, device

    def tensor(self, array: np.ndarray) -> Tensor:
        """On the network's device, and in its precision."""
        return torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array).to(self.device)

    @cached_property
    def latest_facts(self) -> Tensor:
        return self.tensor(self.features.facts_at(self.past, self.past.time, self.past.gap))

    @cached_property
    def facts(self) -> Tensor:
        return self.tensor(self.features.facts_at(self.past, self.time, self.time - self.past.time))

    @cached_property
    def past_inputs(self) -> SparseInputs:
        """Every code that the patient has had, with its average value."""
        seen = self.past.seen
        sizes = self.features.saturated(seen.position, seen.token, np.ones(len(seen.token)))
        return self._inputs(Events(seen.position, seen.token, seen.average), sizes, 1, scores=True)

    @cached_property
    def present_inputs(self) -> SparseInputs:
        return self.instant_inputs(self.events, scores=False)

    def instant_inputs(self, events: Events, *, scores: bool) -> SparseInputs:
        emphasis = 1 / np.sqrt(1 + self.features.ordinals(events) / _PANEL)
        return self._inputs(events, np.ones(len(emphasis)), emphasis, scores=scores)

    def sparse(self, position: Ints, column: Ints, value: np.ndarray, emphasis: Floats | float = 1) -> SparseInputs:
        """`position` must be sorted."""
        return SparseInputs.of(position, column, value, emphasis, self.window, self.device)

    def cells(
        self, position: Ints, cells: Ints, values: np.ndarray | float = 1, emphasis: np.ndarray | float = 1
    ) -> SparseInputs:
        """A line of inputs for each row of `cells`, which belongs to that entry of `position`."""
        line, values = np.repeat(np.arange(len(cells)), cells.shape[1]), np.broadcast_to(values, cells.shape)
        return SparseInputs.of(
            line,
            cells.ravel(),
            values.ravel(),
            np.broadcast_to(emphasis, cells.shape).ravel(),
            self.window[position],
            self.device,
        )

    def _inputs(self, events: Events, size: Floats, emphasis: Floats | float, *, scores: bool) -> SparseInputs:
        """A flag for each of these tokens, and a score for each that has values."""
        features, (position, token, score) = self.features, events
        emphasis = emphasis * features.emphasis[token]
        on_flag = emphasis * np.where(features.has_linked_value, _SIDE_EMPHASIS, 1)[token]
        parts = [(features.flag_input[token], size, on_flag)]
        if scores:
            parts.append((features.score_input[token], score * size, emphasis))
        column, value, emphases = (np.stack(part, 1).ravel() for part in zip(*parts, strict=True))
        kept = np.flatnonzero(column >= 0)
        return self.sparse(position[kept // len(parts)], column[kept], value[kept], emphases[kept])

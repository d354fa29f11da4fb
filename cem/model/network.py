"""The network of formats 2 and 3: one position for each instant. Within it, a family of tokens is one token."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from cem.model import sampler
from cem.model.calibration import fit_shifts
from cem.model.draws import Random, choose
from cem.model.features import Features
from cem.model.forecast import forecasts
from cem.model.heads import Heads
from cem.model.interface import Forecast, Network, Report, Shape, Windows
from cem.model.loss import Microbatch, collate, log_losses
from cem.model.past import Instants, ranges
from cem.model.score_offsets import SCORE_KNOTS, fit_score_offsets, without_offsets
from cem.model.terms import usual_terms
from cem.model.terms.term import Term
from cem.model.transfer import transfer
from cem.model.value_links import fit_value_links, with_value_links
from cem.model.windows import Batcher
from tokenizer.timelines.codec import Timelines
from tokenizer.timelines.families import Families
from tokenizer.timelines.grammar import Grammar, Ints
from tokenizer.timelines.sizes import Size, size_of
from tokenizer.timelines.totals import PROFILE_GROUPS, TALLIED_EVENTS, Totals, beginning_of, profile_size
from tokenizer.timelines.vocabulary import Floats, Vocabulary

_ROWS_AT_ONCE = 20_000  # the timelines may be larger than the memory
_BATCHES_AT_ONCE = 6  # that are sorted by size
_CANDIDATE_SIZES = 6  # for a history that goes on
_CONCEIVABLE = 0.01  # the likeliest future of a history goes on if so many records do, since an end would show nothing


class InstantNetwork(Network):
    """`value_links` and `score_offsets` are set by calibration, and apply to whole sampled records."""

    value_links: Tensor
    score_offsets: Tensor

    def __init__(self, vocabulary: Vocabulary, shape: Shape) -> None:
        families = Families(vocabulary)
        features = Features(families.vocabulary)
        shape = shape.model_copy(update={"terms": shape.terms or usual_terms(features)})
        super().__init__(vocabulary, shape, Grammar(vocabulary.tokens))
        self.families, self.features, self.heads = families, features, Heads(features, shape)
        self.register_buffer("score_offsets", torch.zeros(features.grammar.end, len(SCORE_KNOTS)))
        self.register_buffer("value_links", torch.zeros(PROFILE_GROUPS, *[profile_size(features.vocabulary)] * 2))

    def constants(self) -> list[object]:
        labels = (each for term in self.heads.terms.values() for each in (term.rows, term.columns, term.context_labels))
        return [*super().constants(), self.families, self.features, *labels]

    def learning_rate_multipliers(self) -> list[float]:
        return [term.tuning.learning_rate for term in self._trained_terms()]

    def _trained_terms(self) -> list[Term]:
        return [self.heads.terms[name.split(".")[1]] for name in self.trained_names()]

    @torch.no_grad()
    def regularize(self, learning_rate: float, start: list[Tensor] | None) -> None:
        for at, (weight, term) in enumerate(zip(self.trained_weights(), self._trained_terms(), strict=True)):
            if term.tuning.shrinkage:
                weight.sub_(term.shrunk_part(weight - start[at] if start else weight, learning_rate))

    def start_from(self, other: Network) -> None:
        if isinstance(other, InstantNetwork):
            transfer(self.heads, other.heads)

    def positions(self, timelines: Timelines) -> Ints:
        is_whole = timelines.token[timelines.offsets[1:] - 1] == self.grammar.end
        counts = (np.diff(timelines.offsets) > 1 + is_whole).astype(np.int64)  # the first instant has no gap before it
        for first in range(0, len(timelines.elapsed), _ROWS_AT_ONCE):
            before = first + np.flatnonzero(np.diff(timelines.elapsed[first : first + _ROWS_AT_ONCE + 1]) > 0)
            np.add.at(counts, np.searchsorted(timelines.offsets, before, "right") - 1, 1)
        return counts

    def collate(self, timelines: Timelines, windows: Windows) -> Microbatch:
        return collate(self.heads, self.families, timelines, windows, None)

    def window_losses(self, batch: Microbatch) -> Tensor:
        return log_losses(self.heads, batch, mixed_precision=self.mixed_precision).view(len(batch.owner), -1).sum(1)

    def calibrate(self, totals: Totals, *, samples: int, max_events: int, report: Report = lambda done: None) -> None:
        if not samples:
            return
        random, features = np.random.default_rng(), self.features

        def sample(share: float) -> Timelines:
            longest = min(max_events, TALLIED_EVENTS) if features.sizes else max_events
            found = Timelines.joined(list(self._sample_families(math.ceil(samples * share), longest, random)))
            return beginning_of(found, features.grammar) if features.sizes else found

        last = fit_shifts(self.heads, sample, totals, report)
        if totals.links:
            self.value_links.copy_(fit_value_links(last, totals.links, features.vocabulary))
            last = with_value_links(last, self.value_links.cpu().numpy(), features.vocabulary)
        self.score_offsets.copy_(torch.from_numpy(fit_score_offsets(last, features.rates[:-1])))

    def negative_log_likelihoods(self, timelines: Timelines) -> Floats:
        """Given each record's size."""
        found: Floats = self._losses(timelines, None) - np.log(self.families.share)[timelines.token]
        return found

    @torch.inference_mode()
    def _losses(self, timelines: Timelines, size: Size | None) -> Floats:
        instants = Instants(timelines, self.grammar)
        by_instant, found = np.zeros(len(instants.time)), np.zeros(len(timelines.token))
        for windows in Batcher(timelines, self).all_windows(positions=2048):
            batch = collate(self.heads, self.families, timelines, windows, size)
            patient, start = np.array(windows).T
            instant = (instants.first[patient] + start)[:, None] + np.arange(len(batch.window) // len(windows))
            by_instant[instant.ravel()[batch.counted]] = log_losses(self.heads, batch).cpu().numpy()[batch.counted]
        found[instants.rows] = (by_instant / np.diff(instants.first_event))[instants.instant]
        return found

    def forecasts(self, timelines: Timelines) -> Iterator[Forecast]:
        """A second member of a family at one instant gets the forecast of what follows the first."""
        families, is_first = self.families, self.families.first_members(timelines)
        merged_row: Ints = np.cumsum(is_first) - is_first
        for found in forecasts(self.heads, families.merged(timelines)):
            at, rows = ranges(*(np.searchsorted(merged_row, found.rows, side) for side in ("left", "right")))
            tokens = found.tokens[at][:, families.family[:-1]] * families.share[:-1]
            yield Forecast(rows, tokens, found.gap[at], np.where(is_first[rows], found.quantile[at], np.nan))

    def _futures(self, prefixes: Timelines, max_events: Ints, random: Random) -> Timelines:
        size = self._size_after(prefixes, random)
        futures = sampler.continued(self.heads, self.families.merged(prefixes), size, max_events, random)
        return self.families.continuing(prefixes, futures, random)

    def _size_after(self, prefixes: Timelines, random: Random) -> Size:
        """The table says whether a history goes on. How far is chosen among a few draws, by their likelihood."""
        sizes, so_far = self.features.sizes, size_of(prefixes, self.grammar)
        if not sizes:
            return so_far
        draws = random or np.random.default_rng(0)
        least = _CONCEIVABLE if random is None else random.random(len(prefixes))
        going_on = np.flatnonzero(sizes.chance_of_more(prefixes.age, so_far) > least)
        if len(patient := going_on.repeat(_CANDIDATE_SIZES)):
            candidates, histories = (
                sizes.draw_longer(prefixes.age[patient], so_far.take(patient), draws),
                prefixes.take(patient),
            )
            losses = np.bincount(histories.patient_of_row(), self._losses(histories, candidates))
            chances = softmax(-losses.reshape(-1, _CANDIDATE_SIZES), 1)
            chosen = np.arange(len(going_on)) * _CANDIDATE_SIZES + choose(chances, random)
            so_far.visits[going_on], so_far.span[going_on] = candidates.take(chosen)
        return so_far

    def sample(
        self,
        count: int,
        max_events: int,
        random: np.random.Generator,
        demographics: Floats | None = None,
        least_visits: int = 1,
    ) -> Iterator[Timelines]:
        for merged in self._sample_families(count, max_events, random, demographics, least_visits):
            yield self.families.members(merged, random)

    def _sample_families(
        self,
        count: int,
        max_events: int,
        random: np.random.Generator,
        demographics: Floats | None = None,
        least_visits: int = 1,
    ) -> Iterator[Timelines]:
        sizes, races = self.features.sizes, np.array(self.vocabulary.race_shares)
        shares = np.array(self.vocabulary.demographics if demographics is None else demographics)
        if sizes and (shares * sizes.at_least(least_visits)).any():
            shares = shares * sizes.at_least(least_visits)
        else:
            least_visits = 1
        at_once = sampler.batch_size(self.heads) * (_BATCHES_AT_ONCE if sizes else 1)
        for done in range(0, count, at_once):
            people = sampler.beginnings(shares, races, min(at_once, count - done), self.features.grammar, random)
            size = Size(np.full(len(people), least_visits - 1), np.zeros(len(people)))
            size = sizes.draw_longer(people.age, size, random) if sizes else size
            yield self._calibrated_families(
                sampler.continued(self.heads, people, size, np.full(len(people), max_events), random)
            )

    def with_values(self, timelines: Timelines, luck: Floats) -> Timelines:
        is_first = self.families.first_members(timelines)
        drawn = sampler.quantiles_given(self.heads, self.families.merged(timelines), luck[is_first])
        return self._calibrated(replace(timelines, quantile=drawn[np.cumsum(is_first) - 1]))

    def _calibrated(self, timelines: Timelines) -> Timelines:
        quantile = self._calibrated_families(self.families.merged(timelines)).quantile
        return replace(timelines, quantile=quantile[np.cumsum(self.families.first_members(timelines)) - 1])

    def _calibrated_families(self, merged: Timelines) -> Timelines:
        merged = with_value_links(merged, self.value_links.cpu().numpy(), self.features.vocabulary)
        return without_offsets(merged, self.score_offsets.cpu().numpy())

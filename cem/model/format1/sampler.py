"""Samples timelines in batches, with a key-value cache. Every draw is masked by the grammar."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor
from torch.nn.functional import softplus

from cem.model.draws import Random, choose
from cem.model.format1.drafts import Drafts
from cem.model.format1.grammar import EventGrammar
from cem.model.format1.network import Layers, first_to_occur
from cem.model.format1.outlines import outline_cells
from cem.model.heads import Value
from cem.model.past import or_zero
from cem.model.sampler import beginnings, gathered, start_rows
from tokenizer.timelines.codec import MAX_SCORE, Timelines, normal_scores
from tokenizer.timelines.grammar import Bools, Grammar, Ints
from tokenizer.timelines.grids import GAP_GRID, MAX_AGE, YEAR
from tokenizer.timelines.vocabulary import Floats

DRAWS_PER_PATIENT = 4  # on average, at most
_LEAST_SHARE = 0.5 / DRAWS_PER_PATIENT
_LARGEST_BATCH, _CACHE_FLOATS = 5000, 40_000_000
_LEAST_HAZARD = 1e-20  # below it, 32 bits no longer tell the tokens' chances apart


def sample_timelines(
    network: Layers, count: int, max_events: int, random: np.random.Generator, demographics: Floats | None = None
) -> Iterator[Timelines]:
    """Calibrated patients. Which drafts are kept depends on the model alone, never on a real patient."""
    outline_odds = network.outline_odds.cpu().numpy()
    share = 1 / DRAWS_PER_PATIENT if outline_odds.any() else 1.0  # of drafts that are kept; a guess at first
    while count:
        # Another batch is slow, so each has about two standard deviations to spare.
        wanted = math.ceil((count + 2 * math.sqrt(count * (1 - share))) / share)
        size = math.ceil(wanted / math.ceil(wanted / _batch_size(network)))
        drafts = draft_timelines(network, size, max_events, random, demographics)
        chances = _chances_to_keep(outline_odds[outline_cells(drafts, network.featurizer.grammar)].sum(axis=1))
        kept = drafts.take(np.flatnonzero(random.random(size) < chances)[:count])
        count, share = count - len(kept), float(chances.mean())
        if len(kept):
            yield with_calibrated_values(network, kept)


def _chances_to_keep(log_odds: Floats) -> Floats:
    """Odds that were fitted on few drafts can turn down nearly all new ones, so they are lifted until enough stay."""
    return chances_under(log_odds, min(0, highest_top(log_odds, _LEAST_SHARE)))


def chances_under(log_weights: Floats, top: float) -> Floats:
    """In proportion to the weights, and certain from the log weight `top` up."""
    return np.exp(np.minimum(log_weights.astype(np.float64) - top, 0))


def highest_top(log_weights: Floats, share: float) -> float:
    """The highest that keeps this share: with the k heaviest certain, the rest must make up what is still wanted."""
    rest = np.logaddexp.accumulate(np.sort(log_weights.astype(np.float64)))[::-1]
    wanted = share * len(rest) - np.arange(math.ceil(share * len(rest)))
    return float((rest[: len(wanted)] - np.log(wanted)).min())


def with_calibrated_values(network: Layers, drafts: Timelines) -> Timelines:
    mean, log_spread = network.value_shift.cpu().numpy()
    scores = (ndtri(drafts.quantile) - mean[drafts.token]) / np.exp(log_spread[drafts.token])
    return replace(drafts, quantile=ndtr(np.clip(scores, -MAX_SCORE, MAX_SCORE)))


def draft_timelines(
    network: Layers, count: int, max_events: int, random: np.random.Generator, demographics: Floats | None = None
) -> Timelines:
    shares = np.array(network.vocabulary.demographics if demographics is None else demographics)
    people = beginnings(shares, np.zeros(0), count, network.grammar, random)
    return continue_timelines(network, people, np.full(count, max_events), random)


def continue_timelines(network: Layers, prefixes: Timelines, max_events: Ints, random: Random) -> Timelines:
    batches = np.array_split(np.arange(len(prefixes)), -(-len(prefixes) // _batch_size(network)) or 1)
    return Timelines.joined([_continue(network, prefixes.take(batch), max_events[batch], random) for batch in batches])


def _batch_size(network: Layers) -> int:
    shape, scale = network.shape, 8 if network.device.type == "cuda" else 1
    return max(1, min(_LARGEST_BATCH, scale * _CACHE_FLOATS // (shape.context * shape.width * shape.layers)))


@torch.inference_mode()
def _continue(network: Layers, prefixes: Timelines, max_events: Ints, random: Random) -> Timelines:
    gaps, scores, known = prefixes.gaps(), normal_scores(prefixes.quantile), np.diff(prefixes.offsets)
    drafts, grammar = Drafts(network, prefixes), network.featurizer.grammar
    rows = [start_rows(len(prefixes), grammar)]
    while len(patient := drafts.patient):
        drafts.read()
        token, score, ahead = np.zeros_like(patient), np.full(len(patient), np.nan), known[patient] - len(rows)
        if len(given := np.flatnonzero(ahead > 0)) < len(patient):
            token = _draw_tokens(drafts, grammar, ahead <= 0, ahead + max_events[patient] <= 0, random)
            if (valued := network.featurizer.valued[token]).any():
                score = np.where(valued, _draw_scores(drafts.value(token), random), np.nan)
        row = prefixes.offsets[patient[given]] + len(rows)
        token[given], score[given] = prefixes.token[row], scores[row]
        drafts.gap[given], drafts.elapsed[given] = gaps[row], prefixes.elapsed[row]
        rows.append((patient, token, drafts.elapsed, score))
        drafts.add(token, score)
        if (ended := token == grammar.end).any():
            drafts.drop(ended)
    return gathered(prefixes, rows)


def _draw_tokens(drafts: Drafts, grammar: EventGrammar, is_free: Bools, is_full: Bools, random: Random) -> Ints:
    """Moves time on for the free drafts whose token comes at a later instant."""
    moment = drafts.moment
    can_stay, can_move = grammar.options(moment.token, moment.opened).T
    token = _first_token(drafts.code_odds(slice(None)), can_move, random)
    time_left = (MAX_AGE - or_zero(moment.first_age)) * YEAR - moment.elapsed
    ending = is_free & (is_full | (time_left < 0))
    if len(rows := (is_free & ~ending & ((token > grammar.end) | ~can_stay)).nonzero()[0]):
        gap = 1 + _choose(drafts.gap_logits(rows), random)
        passed = GAP_GRID.seconds(gap, np.full(len(rows), 0.5) if random is None else random.random(len(rows)))
        ending[rows] = too_old = passed > time_left[rows]
        rows, gap, passed = rows[~too_old], gap[~too_old], passed[~too_old]
        drafts.gap[rows], drafts.elapsed[rows] = gap, moment.elapsed[rows] + passed
        token[rows] = _first_token(drafts.code_odds(rows), np.zeros(len(rows), dtype=bool), random)
    if len(rows := ending.nonzero()[0]):
        later = rows[~can_stay[rows]]
        drafts.gap[later], drafts.elapsed[later] = 1, moment.elapsed[later] + 1
        allowed = grammar.allowed_tokens(moment.token[rows], moment.opened[rows], drafts.gap[rows])
        token[rows] = _closing_tokens(grammar, allowed)
    return np.minimum(token, grammar.end)  # a draft that is not free may have drawn none


def _draw_scores(value: Value, random: Random) -> Floats:
    last, repeat_odds, mean, log_spread = (part.cpu().numpy() for part in value)
    size = len(last)
    luck = np.zeros((2, size)) if random is None else (random.logistic(size=size), random.normal(size=size))
    return np.where(luck[0] < repeat_odds, last, mean + np.exp(log_spread) * luck[1]).clip(-MAX_SCORE, MAX_SCORE)


def _first_token(odds: Tensor, may_be_none: Bools, random: Random) -> Ints:
    """A draw from `first_to_occur`: the first token at which the summed hazards pass an exponential draw."""
    if random is None:
        return _choose_first(odds, may_be_none, None)
    # A GPU adds out of order, and in 32 bits its rounding could leave a step at a forbidden token.
    hazards = softplus(odds.double() if odds.is_cuda else odds).cumsum_(-1)
    total = hazards[:, -1].cpu().numpy()
    passed = -np.log1p(random.random(len(total)) * np.where(may_be_none, -1, np.expm1(-total)))
    # Rounding must not carry a draw past the last token where one has to come.
    passed = np.minimum(passed, np.where(may_be_none, np.inf, np.nextafter(total, 0))).astype(total.dtype)
    draws = torch.from_numpy(passed[:, None]).to(odds.device)
    token = torch.searchsorted(hazards, draws, right=True).cpu().numpy()[:, 0]
    if len(faint := np.flatnonzero(~may_be_none & (total < _LEAST_HAZARD))):
        token[faint] = _choose_first(odds[faint], may_be_none[faint], random)
    return token


def _choose_first(odds: Tensor, may_be_none: Bools, random: Random) -> Ints:
    logits = first_to_occur(odds)
    logits[:, -1].masked_fill_(torch.from_numpy(~may_be_none).to(odds.device), -torch.inf)
    return _choose(logits, random)


def _choose(logits: Tensor, random: Random) -> Ints:
    return choose(logits.double().softmax(-1).cpu().numpy(), random)


def _closing_tokens(grammar: Grammar, allowed: np.ndarray) -> Ints:
    """The first encounter end that is allowed, or else the end of the record."""
    closers = allowed & grammar.closes[: grammar.start]
    return np.where(closers.any(axis=1), closers.argmax(axis=1), grammar.end)

"""A Llama decoder with one position per event, and heads for the next event's time, code and value.

At each instant every token has its own odds of occurring. The next event is the first in the vocabulary's order that
does; if none does, the gap head moves time on. Beside the decoder's state, the heads read plain tables (what came
together, what was last done when), which noise hides far less than anything the decoder would have to discover.

Every trained weight sits in a `Linear` or an `Embedding` whose input has the windows on its first axis, which is what
lets training give a gradient for each. The heads start at zero, on top of the vocabulary's noisy rates.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, one_hot, silu

from cem.model.decoder import llama_decoder
from cem.model.format1.features import (
    CLOCK_FEATURES,
    FACT_FEATURES,
    NEVER,
    PERSON_FEATURES,
    PHASES,
    Featurizer,
    GapInputs,
    Inputs,
    Instant,
)
from cem.model.format1.grammar import END_OF_RECORD, SITUATIONS
from cem.model.format1.outlines import CELLS
from cem.model.heads import Value
from cem.model.interface import Network, Shape
from tokenizer.terminology.anatomy import sex_of
from tokenizer.timelines.grammar import Grammar
from tokenizer.timelines.grids import GAP_BINS
from tokenizer.timelines.vocabulary import Vocabulary

FORBIDDEN = -1e9
_DECODER_PACE = 0.3  # noise hurts the inner layers more than the heads
_WRONG_SEX = -12  # log odds
_COMMON_SHARE = 0.02  # of its kind's events: a token this common gets the code head's full reach


class SCALES:
    """Of the layers' inputs. Adam moves every weight about as far, noise included, so wide inputs are scaled down."""

    state, person, embedded = 0.25, 2.0, 0.5
    ending_results, ending_changes, ending_facts, history_results = 0.6, 0.3, 0.7, 0.3
    stale_result, unmeasured = 0.7, 1.5


class Head(nn.Module):
    """A layer that starts at zero. `gain` sets its part of a clipped gradient, and `pace` how fast it learns."""

    def __init__(self, layer: nn.Linear | nn.Embedding, *, gain: float, pace: float) -> None:
        super().__init__()
        self.layer, self.gain, self.pace = layer, gain, pace
        for weight in layer.parameters():
            nn.init.zeros_(weight)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.layer(inputs)
        return outputs if self.gain == 1 else outputs * self.gain


def _table(rows: int, columns: int = 1, *, gain: float, pace: float) -> Head:
    return Head(nn.Embedding(rows, columns), gain=gain, pace=pace)


def _linear(inputs: int, outputs: int, *, gain: float, pace: float) -> Head:
    return Head(nn.Linear(inputs, outputs, bias=False), gain=gain, pace=pace)


class Layers(Network):
    gap_prior: Tensor
    code_prior: Tensor
    reach: Tensor
    kind_members: Tensor
    tracked: Tensor
    measured: Tensor
    unmeasured: Tensor
    sex_prior: Tensor
    recency_rows: Tensor
    tracked_slot: Tensor
    result_slot: Tensor
    value_slot: Tensor
    # Set by calibration, after training.
    code_shift: Tensor  # of each token's log odds, and further once it has occurred
    value_shift: Tensor  # the mean and log standard deviation of each token's sampled scores, which are taken out
    outline_odds: Tensor  # these add up to the log chance that a sampled record is kept

    def __init__(self, vocabulary: Vocabulary, shape: Shape) -> None:
        self.featurizer = Featurizer(vocabulary)
        super().__init__(vocabulary, shape, Grammar(vocabulary.tokens))
        width, tracked, measured = shape.width, len(self.featurizer.tracked), len(self.featurizer.tracked_values)
        valued, kinds, tokens = int(self.featurizer.valued.sum()) + 1, END_OF_RECORD + 1, vocabulary.end + 1
        self.token_in = nn.Embedding(vocabulary.start + 1, width)
        self.gap_in = nn.Embedding(GAP_BINS, width)
        self.facts_in = nn.Linear(FACT_FEATURES + measured + tracked, width, bias=False)
        self.decoder = llama_decoder(shape)
        self.next_gap_in = nn.Embedding(GAP_BINS, width)
        self.next_clock_in = nn.Linear(CLOCK_FEATURES, width, bias=False)
        self.mix = nn.Linear(width, width)
        for layer in (self.token_in, self.gap_in, self.next_gap_in):
            nn.init.normal_(layer.weight, std=0.5)

        self.gap_out = _linear(width, GAP_BINS - 1, gain=1, pace=1)
        self.gap_by_phase = _table(PHASES, GAP_BINS - 1, gain=3, pace=2)
        self.arrival = _table(PHASES, PHASES, gain=5, pace=3)
        self.demand = _table(PHASES, gain=1, pace=1)

        self.code_out = _linear(width + PERSON_FEATURES, tokens, gain=1, pace=1)
        self.kind_out = _linear(width + CLOCK_FEATURES, kinds, gain=0.7, pace=1)
        self.kind_by_phase = _table(SITUATIONS * PHASES, kinds, gain=4, pace=6)
        self.together = _linear(tracked, tracked, gain=4, pace=5)
        self.history = _linear(tracked + measured, tracked, gain=1.7, pace=1.5)
        self.spacing = _table(PHASES * PHASES, gain=4, pace=8)
        self.recency = _table(tracked * (NEVER + 1), gain=3, pace=2)
        self.ending = _linear(tracked + 2 * measured + FACT_FEATURES, 2, gain=14, pace=1)  # death, and the record's end

        self.value_out = _table(valued, width, gain=0.3, pace=0.2)
        # These two have a row for each token's first value and one for its later ones.
        self.cross = _table(2 * valued, tracked + measured + PERSON_FEATURES, gain=0.9, pace=0.45)
        self.own = _table(2 * valued, 6, gain=1, pace=1.5)  # from a token's earlier values; stored under this name
        self.carry = _table(NEVER + 1, 2, gain=0.5, pace=1)
        for name, values in _fixed_tables(vocabulary, self.featurizer).items():
            self.register_buffer(name, torch.tensor(values), persistent=False)
        self.register_buffer("code_shift", torch.zeros(2, tokens))
        self.register_buffer("value_shift", torch.zeros(2, tokens + 1))
        self.register_buffer("outline_odds", torch.zeros(CELLS + 1))

    def learning_rate_multipliers(self) -> list[float]:
        heads = {head.layer.weight: head.pace / head.gain for head in self.modules() if isinstance(head, Head)}
        inner = dict.fromkeys(self.decoder.parameters(), _DECODER_PACE)
        return [(heads | inner).get(weight, 1.0) for weight in self.trained_weights()]

    def embed(self, inputs: Inputs) -> Tensor:
        embedded: Tensor = self.token_in(inputs.token) + self.gap_in(inputs.gap)
        return embedded + self.facts_in(
            torch.cat([inputs.facts, inputs.results * SCALES.embedded, inputs.seen * SCALES.embedded], -1)
        )

    def read(self, embedded: Tensor) -> Tensor:
        """The state after each event. Padding goes at the end, where causal attention never sees it."""
        with torch.autocast(embedded.device.type, torch.bfloat16, enabled=self.mixed_precision):
            hidden: Tensor = self.decoder(inputs_embeds=embedded, use_cache=False).last_hidden_state
        return hidden

    def gap_logits(self, hidden: Tensor, gap_inputs: GapInputs) -> Tensor:
        """For the gaps from bin 1 on, given that this instant has no more events."""
        # How much is due in each phase, given what was last done when.
        spacing = self.spacing.layer.weight.detach().view(PHASES, -1).T * self.spacing.gain
        due = gap_inputs.by_last_phase @ spacing.sigmoid()
        by_phase = self.arrival(gap_inputs.phase) + (1 + self.demand(gap_inputs.phase)) * due.clamp(min=1e-6).log()
        inside = (gap_inputs.phase < PHASES - 1).long()
        logits: Tensor = self.gap_out(hidden * SCALES.state) + self.gap_by_phase(gap_inputs.phase)
        return logits + by_phase.gather(-1, gap_inputs.arrivals) + self.gap_prior[inside]

    def code_odds(self, hidden: Tensor, inputs: Inputs, instant: Instant) -> Tensor:
        """Each token's log odds of occurring at this instant, given that none before it in order is still to come."""
        state = hidden + self.next_gap_in(instant.gap) + self.next_clock_in(instant.clock)
        state = (state + silu(self.mix(state))) * SCALES.state
        by_kind = self.kind_out(torch.cat([state, instant.clock], -1))
        by_kind = by_kind + self.kind_by_phase(instant.situation * PHASES + instant.phase)
        seen, person = _evened(inputs.seen), inputs.facts[..., CLOCK_FEATURES:]
        results, changes = inputs.results * SCALES.ending_results, inputs.changes * SCALES.ending_changes
        ending = self.ending(torch.cat([seen, results, changes, inputs.facts * SCALES.ending_facts], -1))
        by_kind = by_kind + nn.functional.pad(ending, (by_kind.shape[-1] - 2, 0))
        by_tracked = (
            self.together((instant.recency == 0).float())
            + self.history(torch.cat([seen, inputs.results * SCALES.history_results], -1))
            + self.spacing(instant.phase.unsqueeze(-1) * PHASES + instant.last_phases).squeeze(-1)
            + self.recency(self.recency_rows + instant.recency).squeeze(-1)
            + inputs.seen * self.code_shift[1, self.tracked]
        )
        # One product spreads the kinds' odds over their tokens and adds the priors.
        shared = torch.cat([by_kind, one_hot(instant.situation, SITUATIONS).to(state), person[..., :2]], -1)
        spread = torch.cat([self.kind_members, self.code_prior + self.code_shift[0], self.sex_prior])
        by_code = self.code_out(torch.cat([state, person * SCALES.person], -1))
        odds = (shared @ spread).addcmul_(by_code, self.reach)
        odds.scatter_add_(-1, self.tracked.expand_as(by_tracked), by_tracked)
        return odds.masked_fill_(~instant.allowed, FORBIDDEN)

    def value(self, hidden: Tensor, inputs: Inputs, recency: Tensor, token: Tensor) -> Value:
        def of_token(table: Tensor, slots: Tensor, absent: float) -> Tensor:
            return nn.functional.pad(table, (0, 1), value=absent).gather(-1, slots[token].unsqueeze(-1))[..., 0]

        last, change = (of_token(table, self.result_slot, 0) for table in (inputs.results, inputs.changes))
        since = of_token(recency, self.tracked_slot, NEVER)
        later, slot = since < NEVER, self.value_slot[token]
        fresh = recency[..., self.measured] == 0
        others = [
            inputs.results * torch.where(fresh, 1.0, SCALES.stale_result),
            inputs.changes * fresh,
            _evened(inputs.seen[..., self.unmeasured]) * SCALES.unmeasured,
            inputs.facts[..., CLOCK_FEATURES:],
        ]
        # What everything but the token's own values adds to the mean.
        rest = (self.cross(2 * slot + later) * torch.cat(others, -1)).sum(-1)
        rest = rest + (self.value_out(slot) * hidden).sum(-1) * SCALES.state
        shift, code_carry, reversion, spread, repeat, repeat_slope = self.own(2 * slot + later).unbind(-1)
        carry, narrowing = self.carry(since).unbind(-1)
        mean = shift + (0.6 + carry + code_carry) * last + reversion * change + rest
        repeat_odds = torch.where(later, 4 * repeat + 2 * repeat_slope * last - 2.5, FORBIDDEN)
        return Value(last, repeat_odds, mean, (spread + narrowing - 0.25 * later).clamp(-3, 0.5))


def _evened(flags: Tensor) -> Tensor:
    """So that a long history takes no larger part of the gradient than a short one."""
    return flags * flags.sum(-1, keepdim=True).clamp(min=4).rsqrt_().mul_(2)


def first_to_occur(odds: Tensor) -> Tensor:
    """The log chance that each token is the first in order to occur, and in a last column that none does."""
    passed = logsigmoid(-odds).cumsum(-1)
    return torch.cat([odds + passed, passed[..., -1:]], -1)


def at_this_instant(odds: Tensor, allowed: Tensor) -> Tensor:
    """Logits of each token coming at this instant, and in a last column of time moving on."""
    logits = first_to_occur(odds)
    stays, moves = allowed[..., :1], allowed[..., 1:2]
    return torch.cat(
        [logits[..., :-1].masked_fill(~stays, FORBIDDEN), logits[..., -1:].masked_fill(~moves, FORBIDDEN)], -1
    )


def _fixed_tables(vocabulary: Vocabulary, featurizer: Featurizer) -> dict[str, np.ndarray]:
    kind, rates = featurizer.grammar.kind[:-1], np.array(vocabulary.rates.tokens) + 1e-12
    within_kind = rates / np.bincount(kind, rates)[kind]
    chance = np.array(vocabulary.rates.kinds)[:, kind] * within_kind + 1e-12
    tracked = featurizer.tracked
    return {
        "gap_prior": np.log(np.array(vocabulary.rates.gaps)[:, 1:] + 1e-12).astype(np.float32),
        "code_prior": np.log(chance / (1.1 - chance)).astype(np.float32),
        # Noise moves a rare token's weights as far as a common one's, with less to pull them back.
        "reach": np.clip(np.sqrt(within_kind / _COMMON_SHARE), 0.05, 1).astype(np.float32),
        "kind_members": (np.arange(END_OF_RECORD + 1)[:, None] == kind).astype(np.float32),
        "tracked": tracked,
        "measured": featurizer.tracked_values,
        "unmeasured": np.flatnonzero(~featurizer.valued[tracked]),
        "sex_prior": np.array(
            [
                [*(_WRONG_SEX * (sex_of(token) == other) for token in vocabulary.tokens), 0]
                for other in ("male", "female")
            ],
            dtype=np.float32,
        ),
        "recency_rows": np.arange(len(tracked)) * (NEVER + 1),
        "tracked_slot": featurizer.slots,
        "result_slot": featurizer.result_slots,
        "value_slot": featurizer.slots_among(np.flatnonzero(featurizer.valued)),
    }

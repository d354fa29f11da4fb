"""Fits the weights of the graders' reader to the labelled texts and answers, in about half an hour on one core.

python benchmarks/fit_reader.py [--validate]

With --validate, a sixth of the cases is left out and scored, and nothing is written.
"""

import argparse
import json
import lzma
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from labelled import SETTLED, Answer, Text, answers_in, case_of, grade, read, texts_in
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding_bag, softplus
from torch.nn.utils import parametrize

from cem.bench.grading import prose
from cem.bench.grading.reader import READER_FILE, READER_FORMAT, STEP

WIDTH, MEMORY, EPOCHS, BATCH, RATE, DECAY, DROPOUT, WORD_DROPOUT = 24, 96, 30, 128, 0.006, 0.1, 0.1, 0.075
FEWEST_TOKENS, FEWEST_CASES = 8, 3  # with a clue, so that no chart is learned by heart
RIGHT_WEIGHT = 0.7  # under 1, since a false note that passes does more harm than a true one that fails
SETTLED_WEIGHT, SETTLED_MARGIN, MOST_FURTHER_STEPS = 0.4, 0.7, 1000
NUMBERS: dict[str, int] = {}  # of the clues


class Sentence(NamedTuple):
    clues: np.ndarray  # of one token after the other
    counts: np.ndarray
    is_suspect: np.ndarray


class Example(NamedTuple):
    """A right sentence, or sentences of which a suspect token is wrong."""

    case: str
    is_wrong: bool
    sentences: list[Sentence]
    is_settled: bool = False


def sentence_of(tokens: Sequence[set[str]], is_suspect: np.ndarray | None = None) -> Sentence:
    clues = np.array([NUMBERS.setdefault(clue, len(NUMBERS)) for clues in tokens for clue in sorted(clues)])
    return Sentence(
        clues, np.array([*map(len, tokens)]), np.ones(len(tokens), bool) if is_suspect is None else is_suspect
    )


def alike(words: list[str], others: list[str]) -> int:
    """For how long they start alike."""
    return sum(takewhile(bool, map(str.__eq__, words, others)))


def of_a_text(text: Text) -> Iterator[Example]:
    """A wrong text is suspect where it differs from the right one."""
    facts = case_of(text.case).facts
    right, *wrong = ([*prose.clues_in(facts, one, text.about, text.role)] for one in (text.right, *text.wrong))
    yield from (Example(text.case, False, [sentence_of(clues)]) for _, clues in right)
    for sentences in wrong:
        words, others = ([token.text for tokens, _ in found for token in tokens] for found in (sentences, right))
        start = alike(words, others)
        end = len(words) - alike(words[start:][::-1], others[start:][::-1])
        is_suspect = np.zeros(len(words), bool)
        is_suspect[max(start - (start == end), 0) : end + (start == end)] = words != others
        parts = np.split(is_suspect, np.cumsum([len(tokens) for tokens, _ in sentences]))
        if suspects := [sentence_of(s[1], part) for s, part in zip(sentences, parts, strict=False) if part.any()]:
            yield Example(text.case, True, suspects)


def of_an_answer(answer: Answer, *, is_settled: bool) -> Iterator[Example]:
    """A wrong answer tells nothing about its texts if it fails without them."""
    asked: list[Sequence[set[str]]] = []
    with patch.object(prose, "doubted", asked.append):
        passes = grade(answer.case, answer.changes).passed
    sentences = [*{found.clues.tobytes(): found for found in map(sentence_of, asked)}.values()]
    if answer.is_right:
        yield from (Example(answer.case, False, [sentence], is_settled) for sentence in sentences)
    elif passes and sentences:
        yield Example(answer.case, True, sentences, is_settled)


def all_examples() -> list[Example]:
    examples = [example for text in texts_in(read("texts.txt.xz")) for example in of_a_text(text)]
    for file in ("training.toml.xz", *SETTLED):
        for answer in answers_in(file):
            examples += of_an_answer(answer, is_settled=file in SETTLED and not answer.is_known_miss)
    examples.sort(key=lambda example: example.is_settled)  # of two alike, the settled one stays
    right = {example.sentences[0].clues.tobytes(): example for example in examples if not example.is_wrong}
    wrong = (
        example._replace(
            sentences=[s for s in example.sentences if s.clues.tobytes() not in right] or example.sentences
        )
        for example in examples
        if example.is_wrong
    )
    return [*right.values(), *wrong]


class Network(nn.Module):
    def __init__(self, examples: Sequence[Example]) -> None:
        super().__init__()
        found = [(example.case, np.concatenate([s.clues for s in example.sentences])) for example in examples]
        tokens = np.bincount(np.concatenate([clues for _, clues in found]), minlength=len(NUMBERS))
        cases = Counter(clue for _, clue in {(case, clue) for case, clues in found for clue in clues.tolist()})
        settled = {
            clue for e, (_, clues) in zip(examples, found, strict=True) if e.is_settled for clue in clues.tolist()
        }
        self.clues = sorted(
            name
            for name, at in NUMBERS.items()
            if (tokens[at] >= FEWEST_TOKENS and cases[at] >= FEWEST_CASES) or (at in settled and name[0] == "=")
        )
        rows = {name: at for at, name in enumerate(self.clues)}
        self.rows = torch.tensor([rows.get(name, -1) for name in NUMBERS])
        self.is_a_word = torch.tensor([name.startswith(("=", "^", "$", "is ")) for name in NUMBERS])
        self.table = nn.Parameter(0.05 * torch.randn(len(rows), WIDTH))
        self.onward, self.back = (nn.LSTM(WIDTH, MEMORY, batch_first=True) for _ in range(2))
        self.hidden, self.score = nn.Linear(WIDTH + 2 * MEMORY, MEMORY), nn.Linear(MEMORY, 1)
        nn.init.constant_(self.score.bias, -3)

    def forward(self, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """Of each example, the surprise if no suspect token is wrong, and the log odds of its worst sentence."""
        sentences = [sentence for example in examples for sentence in example.sentences]
        clues, counts, is_suspect = (torch.from_numpy(np.concatenate(part)) for part in zip(*sentences, strict=True))
        lengths = torch.tensor([len(sentence.counts) for sentence in sentences])
        tokens = self._tokens(clues, counts)
        places = torch.arange(int(lengths.max()))
        is_there = places < lengths[:, None]
        mirror = torch.arange(len(lengths))[:, None], torch.where(is_there, lengths[:, None] - 1 - places, places)
        padded = tokens.new_zeros(*is_there.shape, WIDTH).index_put((is_there,), tokens)
        states = torch.cat([self.onward(padded)[0], self.back(padded[mirror])[0][mirror]], -1)[is_there]
        logits = self.score(self.hidden(torch.cat([tokens, dropout(states, DROPOUT, self.training)], -1)).relu())[:, 0]
        owners = torch.repeat_interleave(torch.tensor([len(example.sentences) for example in examples]))
        surprise = torch.zeros(len(examples)).index_add(
            0, owners.repeat_interleave(lengths), softplus(logits) * is_suspect
        )
        odds = torch.zeros(len(lengths)).index_add(0, torch.repeat_interleave(lengths), logits.exp())
        return surprise, torch.zeros(len(examples)).scatter_reduce(0, owners, odds, "amax").log()

    def _tokens(self, clues: Tensor, counts: Tensor) -> Tensor:
        weights = dropout((self.rows[clues] >= 0).float(), DROPOUT, self.training)
        if self.training:  # so that it learns what to make of a word that it does not know
            is_unknown = (torch.rand(len(counts)) < WORD_DROPOUT).repeat_interleave(counts)
            weights *= ~((is_unknown | (torch.rand(len(clues)) < WORD_DROPOUT)) & self.is_a_word[clues])
        starts, rows = counts.cumsum(0) - counts, self.rows[clues].clamp(min=0)
        summed = embedding_bag(rows, self.table, starts, mode="sum", per_sample_weights=weights)
        return dropout(summed.tanh(), DROPOUT, self.training)

    def loss(self, examples: Sequence[Example]) -> Tensor:
        """It is bounded, since some labels are wrong or cannot be known from the clues."""
        surprise, _ = self(examples)
        is_wrong = torch.tensor([example.is_wrong for example in examples])
        weights = [(1 if e.is_wrong else RIGHT_WEIGHT) * (SETTLED_WEIGHT if e.is_settled else 1) for e in examples]
        chances = torch.where(is_wrong, -torch.expm1(-surprise), torch.exp(-surprise))
        return (torch.tensor(weights) * (0.02 * surprise * ~is_wrong - torch.log(chances + 1e-3))).mean()

    def leads(self, examples: Sequence[Example]) -> Tensor:
        """By how much each verdict is right, in log odds."""
        self.eval()
        odds = torch.cat([self(examples[start : start + BATCH])[1] for start in range(0, len(examples), BATCH)])
        self.train()
        return torch.where(torch.tensor([example.is_wrong for example in examples]), odds, -odds)

    def packed(self) -> bytes:
        def rows(*parts: Tensor) -> list[list[int]]:
            return (torch.column_stack(parts).T / STEP).round().int().tolist()

        layers = [rows(m.weight_ih_l0, m.weight_hh_l0, m.bias_ih_l0 + m.bias_hh_l0) for m in (self.onward, self.back)]
        layers += [rows(layer.weight, layer.bias) for layer in (self.hidden, self.score)]
        stored = {"format": READER_FORMAT, "clues": self.clues, "table": rows(self.table.T), "layers": layers}
        return lzma.compress(json.dumps(stored, separators=(",", ":")).encode())


class Rounded(nn.Module):
    def forward(self, weights: Tensor) -> Tensor:
        return weights + ((weights / STEP).round() * STEP - weights).detach()


class Settled:
    """The examples that tests hold the graders to. Those that are misjudged join each batch."""

    def __init__(self, examples: Sequence[Example], random: np.random.Generator) -> None:
        self._examples = sorted((e for e in examples if e.is_settled), key=lambda e: len(e.sentences[0].counts))
        self._random, self._close = random, list[int]()

    @torch.no_grad()
    def misjudged(self, network: Network) -> int:
        leads = network.leads(self._examples)
        self._close = (leads < SETTLED_MARGIN).nonzero()[:, 0].tolist()
        return int((leads < 0.02).sum())  # the product's arithmetic is a little coarser

    def loss(self, network: Network) -> Tensor | int:
        chosen = [self._examples[at] for at in self._random.permutation(self._close)[: BATCH // 2]]
        return (SETTLED_MARGIN - network.leads(chosen)).relu().sum() / BATCH if chosen else 0


def step(network: Network, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(network.parameters(), 1)
    optimizer.step()


def trained(examples: Sequence[Example], random: np.random.Generator) -> Network:
    """At the end, the weights are rounded as they are stored, and it goes on until no settled example is misjudged."""
    network, settled, starts = Network(examples), Settled(examples, random), range(0, len(examples), BATCH)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=DECAY, fused=True)
    lengths = np.array([max(len(sentence.counts) for sentence in example.sentences) for example in examples])
    steps, batches = EPOCHS * len(starts), list[np.ndarray]()
    for count in range(steps + MOST_FURTHER_STEPS):
        if not batches:
            order = np.argsort(lengths * random.lognormal(0, 0.15, len(lengths)))  # like lengths need less padding
            batches = [order[start : start + BATCH] for start in random.permutation(starts)]
        if count == int(0.95 * steps):
            for module, name in [(m, name) for m in network.modules() for name, _ in m.named_parameters(recurse=False)]:
                parametrize.register_parametrization(module, name, Rounded())
        is_due = count > 0.8 * steps and count % (100 if count < steps else 10) == 0
        if is_due and not settled.misjudged(network) and count >= steps:
            break
        optimizer.param_groups[0]["lr"] = RATE * max(min(10 * count / steps, 1 - count / steps), 0.004)
        step(network, optimizer, network.loss([examples[at] for at in batches.pop()]) + settled.loss(network))
    print(f"Settled examples that are still misjudged: {settled.misjudged(network)}")
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--validate", action="store_true")
    validates, random = parser.parse_args().validate, np.random.default_rng(0)
    torch.manual_seed(0)
    sides: tuple[list[Example], list[Example]] = ([], [])
    for example in all_examples():
        sides[validates and "-" in example.case and zlib.crc32(example.case.encode()) % 6 == 0].append(example)
    network = trained(sides[0], random)
    if not validates:
        READER_FILE.write_bytes(network.packed())
    for label, is_wrong in (("Right sentences that fail", False), ("Wrong ones that pass", True)) if validates else ():
        with torch.no_grad():
            print(f"{label}: {(network.leads([e for e in sides[1] if e.is_wrong == is_wrong]) < 0).float().mean():.1%}")


if __name__ == "__main__":
    main()

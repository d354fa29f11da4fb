"""Weighs the clues of a sentence's tokens with a small network: an LSTM in each direction, and a score for each token.

`benchmarks/fit_reader.py` fits its weights to labelled texts.
"""

import json
import lzma
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from math import exp, tanh
from operator import mul
from pathlib import Path

READER_FILE, READER_FORMAT = Path(__file__).with_name("reader.json.xz"), 1
STEP = 1 / 16  # a weight is stored as a whole number of these
_ONE = 1 << 12


class _Layer:
    """Each input's weights are packed into one integer, since Python multiplies that far faster than a list."""

    def __init__(self, weights: Sequence[Sequence[int]]) -> None:
        """The last row is the bias."""
        self._layout = struct.Struct(f"<{len(weights[0])}i")
        self._signs = sum(1 << (32 * at + 31) for at in range(len(weights[0])))
        self._rows = [
            (int.from_bytes(self._layout.pack(*row), "little") ^ self._signs) - self._signs for row in weights
        ]

    def __call__(self, *inputs: float) -> list[float]:
        total = sum(map(mul, self._rows, [round(_ONE * level) for level in (*inputs, 1)]))
        packed = ((total + self._signs) ^ self._signs).to_bytes(self._layout.size, "little")
        return [level * (STEP / _ONE) for level in self._layout.unpack(packed)]


class Reader:
    def __init__(self, packed: bytes) -> None:
        stored = json.loads(lzma.decompress(packed))
        self._clues: dict[str, list[int]] = dict(zip(stored["clues"], stored["table"], strict=True))
        self._onward, self._back, self._hidden, self._score = map(_Layer, stored["layers"])
        self._width = len(stored["layers"][0][0]) // 4

    def odds(self, sentence: Iterable[Iterable[str]]) -> list[float]:
        """For each token, the odds that the text goes wrong there."""
        rows = ([self._clues[clue] for clue in clues if clue in self._clues] for clues in sentence)
        tokens = [[tanh(STEP * sum(column)) for column in zip(*found, strict=True)] for found in rows]
        before, after = self._states(self._onward, tokens), [*self._states(self._back, tokens[::-1])][::-1]
        hidden = (self._hidden(*token, *one, *other) for token, one, other in zip(tokens, before, after, strict=True))
        return [exp(self._score(*(max(level, 0) for level in levels))[0]) for levels in hidden]

    def _states(self, layer: _Layer, tokens: Sequence[Sequence[float]]) -> Iterator[list[float]]:
        state = memory = [0.0] * self._width
        for token in tokens:
            gates = layer(*token, *state)
            enter, keep, new, show = (gates[at : at + self._width] for at in range(0, len(gates), self._width))
            memory = [
                tanh(n) / (1 + exp(-e)) + m / (1 + exp(-k)) for e, k, n, m in zip(enter, keep, new, memory, strict=True)
            ]
            state = [tanh(m) / (1 + exp(-s)) for s, m in zip(show, memory, strict=True)]
            yield state


@cache
def _reader() -> Reader:
    return Reader(READER_FILE.read_bytes())


def doubted(sentence: Sequence[set[str]]) -> int | None:
    """The place of the most doubtful token, if the sentence is more likely wrong than right."""
    odds = _reader().odds(sentence)
    return odds.index(max(odds)) if sum(odds) > 1 else None

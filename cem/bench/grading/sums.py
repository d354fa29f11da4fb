"""Redoes the arithmetic that a sentence spells out, such as "(124 + 116) / 2 = 120"."""

import ast
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile

from cem.bench.grading.tokens import Token

_SIGNS = {sign: sign for sign in "+-/()"} | {"x": "*", "\u00d7": "*", "÷": "/", "\u2212": "-", "^": "**"}
_SIGNS |= {"plus": "+", "minus": "-", "times": "*"}
_OPERATIONS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_EQUALS = ("=", "≈", "→", "is", "gives", "equals")
_LONGEST_SIDE = 40  # in tokens


def equations(sentence: Sequence[Token]) -> Iterator[tuple[range, bool]]:
    """The places of each, and whether it holds."""
    terms, is_floored = [*map(_term, sentence)], any(token.text in ("floor", "full") for token in sentence)
    for at in (at for at, token in enumerate(sentence) if token.text in _EQUALS):
        before, after = ([*takewhile(bool, side[:_LONGEST_SIDE])] for side in (terms[:at][::-1], terms[at + 1 :]))
        left = _first_sum(before[:size][::-1] for size in range(len(before), 2, -1))
        right = _first_sum(after[:size] for size in range(len(after), 0, -1))
        if left and right:
            (start, value), (end, stated) = left, right
            last = sentence[at + end]
            meant = (value, *[100 * value] * (last.unit == "%"), *[value // 1] * is_floored)
            margin = max(last.margin if end <= 2 else 0, 0.002 * abs(stated))
            yield range(at - start, at + end + 1), any(abs(one - stated) <= margin for one in meant)


def _term(token: Token) -> str:
    """Empty for what no sum has. A fraction may have been taken for a day or a blood pressure."""
    if token.kind in ("number", "amount", "span"):
        return repr(float(token.number))
    return (
        re.sub(r"\d+", r"\g<0>.0", token.text) if re.fullmatch(r"\d+/\d+", token.text) else _SIGNS.get(token.text, "")
    )


def _first_sum(candidates: Iterable[Sequence[str]]) -> tuple[int, float] | None:
    """The length and the value of the first that can be worked out."""
    for terms in candidates:
        with suppress(SyntaxError, ArithmeticError, LookupError, TypeError):
            return len(terms), _worked_out(ast.parse(" ".join(terms), mode="eval").body)
    return None


def _worked_out(node: ast.expr) -> float:
    match node:
        case ast.Constant(float(number)):
            return number
        case ast.UnaryOp(ast.USub(), operand):
            return -_worked_out(operand)
        case ast.BinOp(left, ast.Pow(), right):
            return float(_worked_out(left) ** _worked_out(right))
        case ast.BinOp(left, sign, right):
            return float(_OPERATIONS[type(sign)](_worked_out(left), _worked_out(right)))
    raise TypeError(node)

"""Reads a `--public-codes` file: a dictionary written without looking at the patients."""

import csv
import io
import math
from pathlib import Path

from tokenizer.errors import InputError
from tokenizer.events import CLINICAL_KINDS, VALUED_KINDS, Kind
from tokenizer.readers.kinds import kind_named
from tokenizer.readers.tidy import MAX_TEXT_LENGTH
from tokenizer.systems import respell
from tokenizer.units import respell_unit
from tokenizer.vocabulary import PublicCode

MAX_PUBLIC_CODES = 20_000


def read_public_codes(path: Path) -> tuple[PublicCode, ...]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV in UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); give a CSV file of public codes.") from None
    rows, header, delimiter = _table(path, text)
    codes: dict[tuple[Kind, str, str | None], PublicCode] = {}
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}, has more cells than the header; put quotes around texts with {delimiter!r}."
            )
        code = _public_code(dict(zip(header, cells, strict=False)), f"{path}, line {line},", delimiter)
        if codes.setdefault((code.kind, code.code, code.unit), code) != code:
            raise InputError(f"{path}, line {line}, describes a code a second time, differently; keep one line.")
    if not 0 < len(codes) <= MAX_PUBLIC_CODES:
        raise InputError(f"{path} lists {len(codes):,} codes; list between 1 and {MAX_PUBLIC_CODES:,}.")
    return tuple(codes[key] for key in sorted(codes, key=str))


def _table(path: Path, text: str) -> tuple[list[tuple[int, list[str]]], list[str], str]:
    """The filled rows below the header. The header's two required names settle the delimiter."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [" ".join(cell.split()) for cell in cells]) for cells in reader]
        except csv.Error:
            raise InputError(
                f"{path}, line {reader.line_num}, is not CSV; look for a quote that is not closed."
            ) from None
        for index, (_, cells) in enumerate(rows):
            header = [cell.lower() for cell in cells]
            if {"code", "kind"} <= set(header):
                return [row for row in rows[index + 1 :] if any(row[1]) and row[1] != cells], header, delimiter
    raise InputError(f"{path} has no header with the columns code and kind; add them.")


def _public_code(cells: dict[str, str], where: str, delimiter: str) -> PublicCode:
    kind = kind_named(cells.get("kind", ""))
    if kind is None or kind not in CLINICAL_KINDS:
        raise InputError(f"{where} has an unknown kind; use one of {', '.join(CLINICAL_KINDS)}.")
    code, display, unit = (cells.get(name) or None for name in ("code", "display", "unit"))
    if not code:
        raise InputError(f"{where} has no code; fill it in or remove the line.")
    if any(len(text) > MAX_TEXT_LENGTH or not text.isprintable() for text in (code, display or "", unit or "")):
        raise InputError(
            f"{where} has a text with control characters or over {MAX_TEXT_LENGTH} characters; shorten it."
        )
    low, high = (_number(cells.get(name), f"{where} column {name},", delimiter) for name in ("low", "high"))
    if (low is None) != (high is None) or (low is not None and high is not None and low >= high):
        raise InputError(f"{where} has no usable range; give both low and high, with low under high, or neither.")
    if kind not in VALUED_KINDS:
        unit = low = high = None
    return PublicCode(
        kind=kind, code=respell(code), display=display, unit=unit and respell_unit(unit), low=low, high=high
    )


def _number(cell: str | None, where: str, delimiter: str) -> float | None:
    if not cell:
        return None
    whole, comma, fraction = cell.partition(",")
    if comma and len(fraction) == 3 and whole.strip("-0"):
        raise InputError(
            f"{where} could have a decimal comma or a thousands separator; write it with a point or neither."
        )
    try:
        number = float(cell.replace(",", ".") if delimiter != "," else cell)
    except ValueError:
        number = math.nan
    if not abs(number) <= 1e12:
        raise InputError(f"{where} is not a usable number; write it like 12.5.")
    return number

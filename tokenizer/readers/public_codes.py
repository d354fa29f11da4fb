"""Reads a `--public-codes` file: a dictionary written without looking at the patients."""

from pathlib import Path
from typing import Any

import polars as pl

from tokenizer.errors import InputError
from tokenizer.extract.events import CLINICAL_KINDS, VALUED_KINDS, Kind
from tokenizer.extract.parts import Spool
from tokenizer.extract.skipped import BAD_ROW, Skipped
from tokenizer.readers.codes import mended_code
from tokenizer.readers.files import File
from tokenizer.readers.kinds import kind_named
from tokenizer.readers.tables.cells import read_cells
from tokenizer.readers.tables.layouts import Match
from tokenizer.readers.tables.mapping import Dialect
from tokenizer.readers.tables.numbers import read_numbers
from tokenizer.readers.tables.rows import Rows
from tokenizer.readers.tables.sources.sheet import PLACE
from tokenizer.readers.tables.sources.text import TextSheet
from tokenizer.readers.texts import one_line
from tokenizer.readers.tidy import MAX_TEXT_LENGTH
from tokenizer.terminology.units import respell_unit
from tokenizer.timelines.vocabulary import PublicCode

MAX_PUBLIC_CODES = 20_000
_TEXTS, _NUMBERS = ("code", "kind", "display", "unit"), ("low", "high")


class _WithoutMapping(Dialect):
    def remedy(self, change: str, setting: str) -> str:
        return change


def read_public_codes(path: Path) -> tuple[PublicCode, ...]:
    codes: dict[tuple[Kind, str, str | None], PublicCode] = {}
    for cells in _table(path).iter_rows(named=True):
        where = f"{path}, line {cells[PLACE]},"
        code = _public_code(cells, where)
        if codes.setdefault((code.kind, code.code, code.unit), code) != code:
            raise InputError(f"{where} describes a code a second time, differently; keep one line.")
    if not 0 < len(codes) <= MAX_PUBLIC_CODES:
        raise InputError(f"{path} lists {len(codes):,} codes; list between 1 and {MAX_PUBLIC_CODES:,}.")
    return tuple(codes[key] for key in sorted(codes, key=str))


def _table(path: Path) -> pl.DataFrame:
    if not path.is_file():
        raise InputError(f"{path} does not exist; give a CSV file of public codes.")
    sheet, skipped = TextSheet(File(path, str(path), path)), Skipped()
    header = sheet.header([["code"], ["kind"]], _WithoutMapping())
    if not (header.has("code") and header.has("kind")):
        raise InputError(f"{path} has no header with the columns code and kind; add them.")
    whole = read_cells(
        [Match(sheet, header)], (*_TEXTS, *_NUMBERS), skipped, Spool(None), dictionaries={}, patient=None
    )
    cells = pl.concat(whole.parts)
    if skipped:
        raise InputError(
            f"{skipped.places[BAD_ROW]}, has fewer or more cells than the header; put quotes around texts with "
            f"{header.delimiter!r}."
        )
    rows, numbers = Rows(whole, cells), {}
    for name in _NUMBERS:
        numbers[name] = read_numbers(rows.text(name), rows, name)
        if (bad := rows.text(name).is_not_null() & ~(numbers[name].abs() <= 1e12).fill_null(False)).any():
            raise InputError(f"{rows.place_of(bad)}, column {name}, is not a usable number; write it like 12.5.")
    return cells.select(PLACE, **{name: one_line(rows.text(name)) for name in _TEXTS}, **numbers)


def _public_code(cells: dict[str, Any], where: str) -> PublicCode:
    kind = kind_named(cells["kind"] or "")
    if kind is None or kind not in CLINICAL_KINDS:
        raise InputError(f"{where} has an unknown kind; use one of {', '.join(CLINICAL_KINDS)}.")
    code, display, unit, low, high = (cells[name] for name in ("code", "display", "unit", *_NUMBERS))
    if not code:
        raise InputError(f"{where} has no code; fill it in or remove the line.")
    if any(len(text or "") > MAX_TEXT_LENGTH for text in (code, display, unit)):
        raise InputError(f"{where} has a text of over {MAX_TEXT_LENGTH} characters; shorten it.")
    if (low is None) != (high is None) or (low is not None and low >= high):
        raise InputError(f"{where} has no usable range; give both low and high, with low under high, or neither.")
    if kind not in VALUED_KINDS:
        unit = low = high = None
    code = mended_code(code, kind) or code
    return PublicCode(kind=kind, code=code, display=display, unit=unit and respell_unit(unit), low=low, high=high)

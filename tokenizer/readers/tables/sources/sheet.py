"""All that the table reader knows of a table, wherever it lives."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice, pairwise
from operator import itemgetter
from pathlib import PurePath
from typing import NamedTuple

import polars as pl

from tokenizer.errors import InputError
from tokenizer.extract.skipped import BAD_ROW, Skipped
from tokenizer.readers.tables.mapping import Dialect
from tokenizer.readers.texts import plain

# Beside a row's cells. No plain name can clash with these.
PLACE = "#place"  # the number of its line or row
SURPLUS = "#surplus"  # how many blank cells it has past the header's
ROWS_PER_CHUNK, CHARACTERS_PER_CHUNK = 20_000, 32 << 20
is_data = re.compile(r"\s*[-+]?\d[-\d\s.,:/T]*").fullmatch
_is_id = re.compile(r"\s*+[A-Za-z_-]*+\d[\w.-]*+").fullmatch
TOP_ROWS = 50  # among which the header must be
# What sqlcmd, psql, mysql and SQL*Plus write around the rows.
_is_decoration = re.compile(
    r"[-=+:|\s]*|\(?\d+ ?(?:rows?|records?)(?: ?\(s\))?(?: ?(?:affected|selected|in ?set|returned).*)?\)?\.?"
    r"|\(\d+ [^\d()]{4,40}\)|(?:Completion time|Elapsed|Time):.*|Row(?:s| count): \d+|Warning: Null value.*"
    r"|SQL>.*|\x1a",
    re.IGNORECASE,
).fullmatch


class Header(NamedTuple):
    names: tuple[str, ...] = ()  # as written
    line: int = 0
    delimiter: str | None = None
    dialect: Dialect = Dialect()  # set once it is chosen: the rows below it are read so

    def has(self, name: str) -> bool:
        return plain(name) in map(plain, self.names)


class Sheet(ABC):
    """`name` is for messages, and `path` is where the table lies within the extract."""

    counted_in = "row"
    is_quick_to_count = True

    def __init__(self, name: str, path: PurePath, *aliases: str) -> None:
        self.name, self.path = name, path
        endless = (path.name.removesuffix(".gz"), path.name.partition(".")[0])
        self._names = {name.lower() for name in (path.as_posix(), path.name, *endless, path.parent.name, *aliases)}

    @property
    def source(self) -> str:
        return f"{self.name}, {self.counted_in}"

    def is_named(self, pattern: str) -> bool:
        """By its path, its name with or without endings, or the folder of a table that is saved in parts."""
        return any(fnmatchcase(name, pattern.lower()) for name in self._names)

    def header(self, needs: Sequence[Collection[str]], dialect: Dialect) -> Header:
        """The first that has a plain name from each of the needs, or failing that from most."""

        def fit(header: Header) -> int:
            names = set(map(plain, header.names))
            return sum(not names.isdisjoint(need) for need in needs)

        return max(self.headers(dialect), key=fit, default=Header())._replace(dialect=dialect)

    def likely_header(self, dialect: Dialect) -> Header:
        """Where nothing is known of it: the widest that has no number or date."""
        wordy = (header for header in self.headers(dialect) if not any(map(is_data, header.names)))
        return max(wordy, key=lambda header: sum(bool(name.strip()) for name in header.names), default=Header())

    @abstractmethod
    def headers(self, dialect: Dialect) -> list[Header]:
        """Each row that could be its header, from the top."""

    @abstractmethod
    def chunks(self, header: Header, places: dict[str, int], skipped: Skipped) -> Iterator[pl.DataFrame]:
        """The cells at those `places` of the header, as text, with PLACE and perhaps SURPLUS."""

    @abstractmethod
    def size(self) -> int:
        """About how many rows it has."""


class GridSheet(Sheet):
    """Only rows of cells, so that the header must be found, and titles, rules and footers passed over."""

    @abstractmethod
    def _top(self, dialect: Dialect) -> list[list[Header]]:
        """The first rows, once for each way in which they could be split."""

    @abstractmethod
    def _below(self, header: Header) -> Iterator[tuple[int, list[str]]]:
        """Each row under the header, with its number."""

    def headers(self, dialect: Dialect) -> list[Header]:
        """None lies below the start of a table, where it would be a patient's row."""
        ways = [[row for row in rows if not is_decoration(row.names)] for rows in self._top(dialect)]
        starts = (row.line for rows in ways for row, below in pairwise(rows) if _starts_table(row.names, below.names))
        last = min(starts, default=float("inf"))
        return sorted((row for rows in ways for row in rows if row.line <= last), key=lambda row: row.line)

    def chunks(self, header: Header, places: dict[str, int], skipped: Skipped) -> Iterator[pl.DataFrame]:
        width, pick, first_name = len(header.names), itemgetter(*places.values(), -2, -1), header.names[0]
        schema = pl.Schema({**dict.fromkeys(places, pl.String()), PLACE: pl.UInt32(), SURPLUS: pl.Int32()})
        rows, rivals = self._below(header), self._rivals(header)
        usual_width = -1 if width in rivals else width
        while True:
            picked, room, line = list[object](), CHARACTERS_PER_CHUNK, None  # flat, to spare the garbage collector
            for line, cells in islice(rows, ROWS_PER_CHUNK):
                # Most rows start with an id, and need no closer look.
                if len(cells) == usual_width and _is_id(cells[0]) and cells[0] != first_name:
                    picked += pick([*cells, line, 0])
                elif self._is_row(line, cells, header, rivals, skipped):
                    surplus = len(cells) - width
                    picked += pick([*cells, *[""] * -surplus, line, max(surplus, 0)])
                if (room := room - len("".join(cells))) < 0:
                    break
            if line is None:
                return
            yield pl.DataFrame([picked[at :: len(schema)] for at in range(len(schema))], schema, orient="col")

    def _is_row(self, line: int, cells: list[str], header: Header, rivals: dict[int, int], skipped: Skipped) -> bool:
        if is_decoration(cells):
            return False
        width = len(header.names)
        if len(cells) > 1 and not is_data(cells[1]) and all(header.has(cell[:100]) for cell in cells[:2]):
            if (written := list(map(plain, cells))) == (names := list(map(plain, header.names))):
                return False
            if len(set(written).intersection(names) - {""}) > width // 2:
                raise InputError(f"{self.source} {line}, is a second, different header; split the table there.")
        if len(cells) in rivals:
            raise InputError(
                f"{self.source} {rivals[len(cells)]}, could be the header as well as {self.counted_in} {header.line}; "
                "remove whatever stands above the header."
            )
        is_remark = width > 1 and not any(cells[1:]) and (len(cells) == 1 or " " in cells[0].strip())
        if is_bad := is_remark or any(cells[width:]):
            skipped.note(BAD_ROW, f"{self.source} {line}", table=self.source)
        return not is_bad

    def _rivals(self, header: Header) -> dict[int, int]:
        """The lines above the header that look like one, by their width.

        If the rows are that wide, the chosen header may be one patient's row, which must not name the others' cells.
        """
        above = [row for rows in self._top(header.dialect) for row in rows if row.line < header.line]
        alike = {row.line for row in above if _is_filled(row.names, 2)}
        return {len(row.names): row.line for row in above if row.line in alike and row.delimiter == header.delimiter}


def is_decoration(cells: Sequence[str]) -> bool:
    return bool(_is_decoration(" ".join(" ".join(cells).split())))


def _is_filled(cells: Sequence[str], least: int) -> bool:
    filled = sum(bool(cell.strip()) for cell in cells)
    return filled >= least and 2 * filled > len(cells) and not is_decoration(cells)


def _starts_table(row: Sequence[str], below: Sequence[str]) -> bool:
    return _is_filled(row, 3) and not any(map(is_data, row)) and len(below) == len(row) and any(map(is_data, below))

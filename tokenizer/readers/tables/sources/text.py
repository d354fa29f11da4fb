"""CSV and its relatives. Only the header, never a patient's row, settles how a file is split."""

import csv
import io
import re
from codecs import getincrementaldecoder
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any

from tokenizer.errors import InputError
from tokenizer.readers.files import File, bounded_lines, opened, refuse_unless_room
from tokenizer.readers.tables.mapping import Dialect
from tokenizer.readers.tables.sources.sheet import TOP_ROWS, GridSheet, Header, is_data, is_decoration

TEXT_ENDINGS = tuple(
    f".{name}{packing}" for name in ("csv", "tsv", "psv", "tab", "dat", "txt", "rpt") for packing in ("", ".gz")
)
MAX_ROW = 8 << 20  # characters
_DELIMITERS, _ALIGNED = ",;\t|", "aligned"
_TOP_CHARACTERS = 1 << 20
_RULE = re.compile(r"-+(?: +-+)+\s*")


class TextSheet(GridSheet):
    counted_in = "line"

    def __init__(self, file: File) -> None:
        super().__init__(file.name, file.inside)
        self._file = file
        self._starts: list[int] = []  # of the columns, where they are aligned
        self._headers: dict[Dialect, list[Header]] = {}

    def size(self) -> int:
        """The lines after the first."""
        size, breaks, last = 0, 0, b""
        with opened(self._file) as stream:
            while block := stream.read(_TOP_CHARACTERS):
                refuse_unless_room(self._file, size := size + len(block))
                breaks, last = breaks + (block.count(b"\n") or block.count(b"\r")), block
        return breaks - last.endswith((b"\n", b"\r"))

    def headers(self, dialect: Dialect) -> list[Header]:
        if dialect not in self._headers:
            self._headers[dialect] = super().headers(dialect)
        return self._headers[dialect]

    def _top(self, dialect: Dialect) -> list[list[Header]]:
        with opened(self._file) as stream:
            head = stream.read(_TOP_CHARACTERS)
        # A table that is never read may have any encoding, so here only the first line counts, and not that of prose.
        is_strict = b"\t" in head[:1000] or not self._file.ends_with(".txt")
        try:
            getincrementaldecoder(dialect.encoding)().decode(head[:1000].partition(b"\n")[0] if is_strict else b"")
        except UnicodeError:
            raise self._wrong_encoding(dialect) from None
        lines = list(islice(io.StringIO(head.decode(dialect.encoding, errors="replace"), newline=""), TOP_ROWS))
        ways = [self._aligned_header(lines)]
        for delimiter in dialect.delimiter or _DELIMITERS:
            reader = _reader(lines, delimiter, dialect, strict=False)
            ways.append([])
            with suppress(csv.Error):
                ways[-1].extend(Header(tuple(names), reader.line_num, delimiter) for names in reader)
        return ways

    def _aligned_header(self, lines: list[str]) -> list[Header]:
        """Database tools that write no delimiter underline each name with dashes."""
        for number, (line, below) in enumerate(pairwise(lines), start=1):
            if not set(_DELIMITERS).isdisjoint(line):
                break
            if _RULE.fullmatch(below):
                self._starts = [run.start() for run in re.finditer("-+", below)]
                return [Header(tuple(self._cut(line)), number, _ALIGNED)]
        return []

    def _cut(self, line: str) -> list[str]:
        if not all(line[start - 1 : start].isspace() for start in self._starts[1:] if start <= len(line)):
            return [line]
        return [line[start:stop].strip() for start, stop in pairwise([*self._starts, len(line)])]

    def _below(self, header: Header) -> Iterator[tuple[int, list[str]]]:
        with opened(self._file) as stream:
            text = io.TextIOWrapper(stream, header.dialect.encoding, newline="")
            lines = islice(self._watched(text), header.line, None)
            try:
                if header.delimiter == _ALIGNED:
                    yield from enumerate(map(self._cut, lines), start=header.line + 1)
                else:
                    yield from self._delimited(lines, header)
            except UnicodeError:
                raise self._wrong_encoding(header.dialect) from None

    def _delimited(self, lines: Iterable[str], header: Header) -> Iterator[tuple[int, list[str]]]:
        dialect, delimiter, width, line = header.dialect, header.delimiter or ",", len(header.names), header.line + 1
        reader, short = _reader(lines, delimiter, dialect, strict=True), list[int]()
        try:
            for cells in reader:
                last = header.line + reader.line_num
                if last > line and not dialect.multiline and _may_hold_rows(cells, delimiter, width):
                    keys = "quotes = false if quotes are plain characters, or multiline = true if they are not,"
                    remedy = dialect.remedy("correct it", keys)
                    raise InputError(f"{self.source} {line}, has a quote that seems to enclose other rows; {remedy}.")
                if 1 < len(cells) < width and len(short) < 2 and not is_decoration(cells):
                    short.append(line)
                yield line, cells
                line = last + 1
        except csv.Error:
            remedy = dialect.remedy("correct it", "quotes = false")
            raise InputError(f"{self.source} {line}, has a quote that is not closed; {remedy}.") from None
        if short == [line - 1] and not self._ends_in_newline:
            raise InputError(f"{self.source} {line - 1}, is cut short; copy or export the file again.")

    def _watched(self, text: io.TextIOWrapper) -> Iterator[str]:
        line = ""
        for line in bounded_lines(text, self._file, MAX_ROW):
            yield line
        self._ends_in_newline = line.endswith(("\n", "\r"))

    def _wrong_encoding(self, dialect: Dialect) -> InputError:
        expected = dialect.encoding.removesuffix("-sig").upper()
        remedy = dialect.remedy("save it as UTF-8", 'its encoding, such as encoding = "cp1252" or "utf-16",')
        return InputError(f"{self.name} is not {expected} text; {remedy}.")


def _reader(lines: Iterable[str], delimiter: str, dialect: Dialect, *, strict: bool) -> Any:
    csv.field_size_limit(MAX_ROW)
    quote = '"' if dialect.quotes else None
    return csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=strict)


def _may_hold_rows(cells: list[str], delimiter: str, width: int) -> bool:
    """Whether a later line of a cell could be someone's row, were the quotes around it stray ones."""
    for at, cell in enumerate(cells):
        lines = [line.split(delimiter) for line in re.split(r"\r\n?|\n", cell)[1:]]
        for pieces in lines:
            if pieces is lines[-1]:
                is_wide = len(pieces) + len(cells) - 1 - at >= width and any(map(str.isdigit, "".join(pieces)))
            else:
                is_wide = len(pieces) >= width and sum(map(bool, pieces)) > 1
            # A row may also stop short of the header, but it still starts with an id or a date.
            if is_wide or (len(pieces) > 1 and re.fullmatch(r"\s*\S*\d\S*\s*", pieces[0])):
                return True
            if sum(bool(is_data(piece)) for piece in pieces) > 1:
                return True
    return False

"""One CSV or Parquet file as columns of text. Only its header, never a patient's row, settles how it is split."""

import csv
import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

import polars as pl

from tokenizer.errors import InputError
from tokenizer.readers.files import MAX_LINE, File, bounded_lines, opened
from tokenizer.readers.tables.mapping import Spelling
from tokenizer.skipped import BAD_ROW, Skipped

TEXT_ENDINGS = tuple(f".{name}{packing}" for name in ("csv", "tsv", "psv", "tab", "txt") for packing in ("", ".gz"))
PARQUET_ENDINGS = (".parquet", ".pq")
PLACE = "#place"  # a line or row; no plain name can clash with it
_DELIMITERS = ",;\t|"
_HEAD_LINES, _HEAD_CHARACTERS, _ROWS_PER_CHUNK = 50, 1 << 20, 50_000
_NULLS = ["", "NULL", "null", "Null", "\\N", "#N/A", "NaN", "nan", "NaT", "<NA>"]


def plain(name: str) -> str:
    """`Patient ID`, `patient_id` and `PatientId` are one name."""
    return "".join(char for char in name.casefold() if char.isalnum() or char == "%")


class Header(NamedTuple):
    line: int
    delimiter: str | None
    names: list[str]  # as written


class Sheet:
    def __init__(self, file: File, spelling: Spelling, *, takes_mapping: bool = True) -> None:
        self.file, self.spelling, self._takes_mapping = file, spelling, takes_mapping
        self.is_parquet = file.ends_with(*PARQUET_ENDINGS)
        self.source = f"{file.name}, {'row' if self.is_parquet else 'line'}"

    def header(self, wanted: Collection[str]) -> Header:
        """Of the first lines, the one with most of the wanted plain names; if none has any, the widest."""

        def fit(header: Header) -> tuple[int, int]:
            found = len(set(wanted).intersection(map(plain, header.names)))
            return found, 0 if found else sum(bool(name.strip()) for name in header.names)

        return max(self._headers, key=fit, default=Header(0, None, []))

    @cached_property
    def _headers(self) -> list[Header]:
        if self.is_parquet:
            with self._scan() as table:
                return [Header(0, None, table.collect_schema().names())]
        # A table that is never read may have any encoding, so only a header that is all askew is refused here.
        with opened(self.file) as stream:
            head = stream.read(_HEAD_CHARACTERS).decode(self.spelling.encoding, errors="replace")
        if "\0" in head[:1000]:
            raise self._wrong_encoding()
        found = []
        for number, line in enumerate(islice(io.StringIO(head, newline=""), _HEAD_LINES), start=1):
            for delimiter in self.spelling.delimiter or _DELIMITERS:
                with suppress(csv.Error):
                    found.append(Header(number, delimiter, next(csv.reader([line], delimiter=delimiter))))
        return found

    def size(self) -> int:
        """Rows, for a table that is not read. In text they are the filled lines after the first."""
        if self.is_parquet:
            with self._scan() as table:
                return int(table.select(pl.len()).collect().item())
        with opened(self.file) as stream:
            return max(0, sum(not line.isspace() for line in bounded_lines(stream, self.file)) - 1)

    def read(self, header: Header, wanted: Collection[str], skipped: Skipped) -> pl.DataFrame:
        """Those of the wanted columns that it has, by plain name, and PLACE."""
        places: dict[str, int] = {}
        for at, name in enumerate(map(plain, header.names)):
            if name in wanted and places.setdefault(name, at) != at:
                raise InputError(f"{self.file.name} has two columns named {header.names[at]}; rename one.")
        rows = self._read_parquet(header, places) if self.is_parquet else self._read_text(header, places, skipped)
        return rows.with_columns(pl.col(places).str.strip_chars().replace(_NULLS, None))

    def _read_parquet(self, header: Header, places: dict[str, int]) -> pl.DataFrame:
        with self._scan() as table:
            texts = (pl.nth(at).cast(pl.String).alias(name) for name, at in places.items())
            return table.select(texts).with_row_index(PLACE, 1).collect()

    @contextmanager
    def _scan(self) -> Iterator[pl.LazyFrame]:
        try:
            yield pl.scan_parquet(self.file.path, glob=False, hive_partitioning=False)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            raise InputError(
                f"{self.file.name} is cut short, or is not Parquet with one value a cell; copy or export it again."
            ) from None

    def _read_text(self, header: Header, places: dict[str, int], skipped: Skipped) -> pl.DataFrame:
        width, pick = len(header.names), itemgetter(*places.values(), -2, -1)
        schema = pl.Schema({**dict.fromkeys(places, pl.String()), PLACE: pl.UInt32(), "#extra": pl.Int32()})
        chunks, picked = [], []
        for line, cells in self._lines(header):
            extra = len(cells) - width
            if any(cells[width:]) or (len(cells) == 1 < width):
                skipped.note(BAD_ROW, f"{self.source} {line}")
                continue
            picked.append(pick([*cells, *[""] * -extra, line, extra]))
            if len(picked) == _ROWS_PER_CHUNK:
                chunks.append(pl.DataFrame(picked, schema=schema, orient="row"))
                picked = []
        rows = pl.concat([*chunks, pl.DataFrame(picked, schema=schema, orient="row")])
        surplus = rows["#extra"]
        if len(surplus) > 1 and surplus[-1] < 0 == surplus[:-1].min() and not self._ends_in_newline:
            raise InputError(f"{self.source} {rows[PLACE][-1]}, is cut short; copy or export the file again.")
        # Blank cells past the header are harmless if every row ends so. In one row, its cells have shifted.
        if (surplus > 0).any() and surplus.n_unique() > 1:
            skipped.note_rows(BAD_ROW, rows.filter(surplus > 0).select(source=pl.lit(self.source), place=PLACE))
            rows = rows.filter(surplus <= 0)
        return rows.drop("#extra")

    def _lines(self, header: Header) -> Iterator[tuple[int, list[str]]]:
        """The filled rows below the header, each with its first line."""
        csv.field_size_limit(MAX_LINE)
        quote, line = '"' if self.spelling.quotes else None, header.line + 1
        with opened(self.file) as stream:
            lines = islice(
                self._watched(io.TextIOWrapper(stream, self.spelling.encoding, newline="")), header.line, None
            )
            delimiter = header.delimiter or ","
            reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=True)
            try:
                for cells in reader:
                    if cells != header.names and "".join(cells).strip():
                        yield line, cells
                    line = header.line + reader.line_num + 1
            except UnicodeError:
                raise self._wrong_encoding() from None
            except csv.Error:
                remedy = self.remedy("correct it", "quotes = false")
                raise InputError(f"{self.source} {line}, has a quote that is not closed; {remedy}.") from None

    def _watched(self, text: io.TextIOWrapper) -> Iterator[str]:
        line = ""
        for line in bounded_lines(text, self.file):
            yield line
        self._ends_in_newline = line.endswith(("\n", "\r"))

    def _wrong_encoding(self) -> InputError:
        expected = self.spelling.encoding.removesuffix("-sig").upper()
        remedy = self.remedy("save it as UTF-8", 'its encoding, such as encoding = "cp1252" or "utf-16",')
        return InputError(f"{self.file.name} is not {expected} text; {remedy}.")

    def remedy(self, change: str, setting: str) -> str:
        return f"{change}, or set {setting} in a file for --mapping" if self._takes_mapping else change

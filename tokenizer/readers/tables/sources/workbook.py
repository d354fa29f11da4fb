"""The worksheets of an Excel workbook as tables, streamed by openpyxl."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import date, datetime, timedelta
from itertools import islice
from typing import Any

from tokenizer.errors import CemError, InputError
from tokenizer.readers.files import File, refuse_unless_room
from tokenizer.readers.tables.mapping import Dialect
from tokenizer.readers.tables.sources.sheet import TOP_ROWS, GridSheet, Header, Sheet

WORKBOOK_ENDINGS = (".xlsx", ".xlsm")
_LAST_ROW = 1 << 20


def workbook_sheets(file: File, stack: ExitStack) -> list[Sheet]:
    import openpyxl

    with _explained(file), zipfile.ZipFile(file.path) as packed:
        refuse_unless_room(file, sum(member.file_size for member in packed.infolist()))
    with _explained(file), warnings.catch_warnings(action="ignore"):  # of styles and extensions, which are not read
        book = openpyxl.load_workbook(file.path, read_only=True, data_only=True, keep_links=False)
    stack.callback(book.close)
    tabs = [(tab.max_row or 0, tab, _top_of(tab, file)) for tab in book.worksheets]
    filled = [(tab, top, stated_rows) for stated_rows, tab, top in tabs if any(row.names for row in top)]
    return [_Worksheet(file, *found, is_alone=len(filled) == 1) for found in filled]


class _Worksheet(GridSheet):
    def __init__(self, file: File, tab: Any, top: list[Header], stated_rows: int, *, is_alone: bool) -> None:
        # The only worksheet of a workbook goes by the file's name, like a CSV file.
        path = file.inside if is_alone else file.inside / tab.title
        super().__init__(file.name if is_alone else f"{file.name}:{tab.title}", path, tab.title)
        self._size = max(len(top), stated_rows) - 1
        self._file, self._tab, self._first_rows = file, tab, top

    def size(self) -> int:
        return self._size

    def _top(self, dialect: Dialect) -> list[list[Header]]:
        return [self._first_rows]

    def _below(self, header: Header) -> Iterator[tuple[int, list[str]]]:
        for number, cells in islice(_rows_of(self._tab, self._file), header.line, None):
            if number == _LAST_ROW and cells:
                raise InputError(f"{self.name} fills Excel's last row, so it was probably cut off; export it as CSV.")
            yield number, cells[: len(header.names)]  # cells cannot shift here, so what lies beyond is a side note


def _top_of(tab: Any, file: File) -> list[Header]:
    return [Header(tuple(cells), number) for number, cells in islice(_rows_of(tab, file), TOP_ROWS)]


def _rows_of(tab: Any, file: File) -> Iterator[tuple[int, list[str]]]:
    with _explained(file):
        tab.reset_dimensions()  # some programs state too few rows
        for number, row in enumerate(islice(tab.rows, _LAST_ROW), start=1):
            cells = list(map(_text, row))
            while cells and not cells[-1]:
                cells.pop()
            yield number, cells


def _text(cell: Any) -> str:
    if (value := cell.value) is None or cell.data_type == "e":
        return ""
    if isinstance(value, datetime):
        value = (value + timedelta(seconds=0.5)).replace(microsecond=0)  # days are stored as floats
        has_clock = value.time() != datetime.min.time() or "h" in cell.number_format.lower()
        return str(value if has_clock else date(value.year, value.month, value.day))
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, int) and abs(value) >= 10**15:  # Excel keeps fifteen digits
        return f"{value:.13E}"
    return str(value)


@contextmanager
def _explained(file: File) -> Iterator[None]:
    try:
        yield
    except (CemError, MemoryError):
        raise
    except Exception:  # openpyxl has no error of its own, and what it lets through may quote a cell
        raise InputError(
            f"{file.name} is damaged, has a password or is not a workbook; save it again as .xlsx or CSV."
        ) from None

"""Opens an extract's tables, and reads them with the mapping that was given or the shipped one that fits."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from tokenizer.errors import InputError, UnknownTablesError
from tokenizer.extract.address import Address
from tokenizer.extract.events import Extract
from tokenizer.extract.skipped import OTHER_FILE, Skipped
from tokenizer.progress import Bar
from tokenizer.readers.files import File, opened, private_folder
from tokenizer.readers.tables.layouts import MissingColumnError, find_table, is_prose, warn_of_unread
from tokenizer.readers.tables.mapping import Mapping, read_mapping
from tokenizer.readers.tables.reader import read_tables
from tokenizer.readers.tables.sources.databases import duckdb_sheets, postgres_sheets, sqlite_sheets
from tokenizer.readers.tables.sources.parquet import PARQUET_ENDINGS, ParquetSheet
from tokenizer.readers.tables.sources.sheet import Sheet
from tokenizer.readers.tables.sources.text import TEXT_ENDINGS, TextSheet
from tokenizer.readers.tables.sources.workbook import WORKBOOK_ENDINGS, workbook_sheets
from tokenizer.readers.tables.starter import starter_mapping
from tokenizer.readers.tidy import FEW_PATIENTS

_RECOGNIZED = ("omop", "cem-csv", "synthea", "mimic-iv", "events")
_NOT_DATA = (
    *(".md", ".pdf", ".docx", ".html", ".sql", ".py", ".r", ".sh", ".toml", ".yml", ".yaml", ".log", ".png"),
    *(".crc", ".md5", ".sha256", "-wal", "-shm", ".wal", "license", "readme", "_success", "thumbs.db", ".ini"),
)
_SURE_ENDINGS = (*TEXT_ENDINGS, *PARQUET_ENDINGS, *WORKBOOK_ENDINGS, ".sqlite", ".sqlite3", ".duckdb")
_shipped = cache(read_mapping)


def read_if_tables(
    extract: Path | Address, files: Sequence[File], stated: Mapping, scratch: Path | None, bar: Bar
) -> Extract | None:
    """None if the extract has no tables. `files` are those of a path."""
    tables = [file for file in files if _holds_tables(file)]
    with ExitStack() as stack:
        if isinstance(extract, Address):
            sheets = postgres_sheets(extract, stated.schemas, stack)
        else:
            sheets = [sheet for file in tables for sheet in _sheets_in(file, stated.schemas, scratch, stack)]
        if mapping := stated if stated.tables else _recognize(sheets, stated):
            skipped, others = Skipped(by="source"), sorted(set(files).difference(tables))
            for file in others:
                skipped.note(OTHER_FILE, file.name)
            data = [file.inside for file in others if not file.ends_with(*_NOT_DATA)]
            unexpected = [path for path in data if not any(map(path.match, mapping.unread))]
            warn_of_unread(unexpected, "files are of a type that is not read among tables", skipped)
            found = read_tables(extract, sheets, mapping, skipped, scratch, bar)
            if mapping is not stated and found.patients.height <= FEW_PATIENTS:
                _refuse_second_format(extract, sheets, mapping, stated)
            return found
        dialect = stated.over(stated)
        if unknown := [sheet for sheet in sheets if sheet.headers(dialect) and not is_prose(sheet, stated)]:
            raise UnknownTablesError(
                f"{extract} has tables of no known layout, such as {unknown[0].path}; complete the mapping that cem "
                "inspect prints, and give it as --mapping.",
                starter_mapping(unknown, dialect),
            )
    return None


def _refuse_second_format(extract: Path | Address, sheets: list[Sheet], mapping: Mapping, stated: Mapping) -> None:
    """One patient's own files must not decide the format, and so shut out everyone else's."""
    used = {match.sheet for table in mapping.tables for match in find_table(table, sheets, mapping)}
    rest = [sheet for sheet in sheets if sheet not in used and not any(map(sheet.is_named, mapping.unread))]
    if other := _recognize(rest, stated):
        raise InputError(f"{extract} has tables in two formats ({mapping.name}, {other.name}); name one as --mapping.")


def _recognize(sheets: list[Sheet], stated: Mapping) -> Mapping | None:
    """By its first table, and by one of events, since many a table of patients has the same columns."""
    settings = {key: getattr(stated, key) for key in stated.model_fields_set - {"tables", "lookups", "optional"}}
    without_events = []
    for shipped in map(_shipped, _RECOGNIZED):
        mapping = shipped.model_copy(update=settings | {"unread": [*shipped.unread, *stated.unread]})
        with suppress(MissingColumnError if mapping.optional else InputError):
            if not mapping.optional and all(find_table(table, sheets, mapping) for table in mapping.tables):
                return mapping
            if find_table(mapping.tables[0], sheets, mapping):
                without_events.append(mapping)
        timed = (table for table in mapping.tables if table.has_events or not table.tells_of_patients)
        of_events = (find_table(table, sheets, mapping) for table in timed)
        if mapping in without_events and any(of_events):
            return mapping
    return without_events[0] if without_events and len(sheets) == 1 else None


def _holds_tables(file: File) -> bool:
    return file.ends_with(*_SURE_ENDINGS) or (not file.ends_with("json", ".gz") and _engine(file) is not None)


def _engine(file: File) -> str | None:
    with opened(file) as stream:
        start = stream.read(16)
    return "sqlite" if start == b"SQLite format 3\0" else "duckdb" if start[8:12] == b"DUCK" else None


def _sheets_in(file: File, schemas: Sequence[str], scratch: Path | None, stack: ExitStack) -> list[Sheet]:
    """What is opened for them stays open as long as the `stack`."""
    if file.ends_with(*TEXT_ENDINGS):
        return [TextSheet(file)]
    if file.ends_with(*PARQUET_ENDINGS):
        return [ParquetSheet(file)]
    if file.ends_with(*WORKBOOK_ENDINGS):
        return workbook_sheets(file, stack)
    if (engine := _engine(file)) == "sqlite":
        return sqlite_sheets(file, stack)
    if engine == "duckdb":
        return duckdb_sheets(file, schemas, Path(stack.enter_context(private_folder(scratch))), stack)
    raise InputError(f"{file.name} is empty, damaged or encrypted; copy or export it again.")

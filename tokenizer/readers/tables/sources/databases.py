"""The tables and views of SQLite, DuckDB and PostgreSQL, each through its own driver, read-only and in batches.

A driver's message may quote a cell or the address, so none is passed on.
"""

import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count, groupby
from pathlib import Path, PurePath
from threading import Thread
from typing import Any

import polars as pl

from tokenizer.errors import InputError
from tokenizer.extract.address import Address
from tokenizer.extract.skipped import Skipped
from tokenizer.readers.files import File
from tokenizer.readers.tables.mapping import Dialect
from tokenizer.readers.tables.sources.sheet import PLACE, ROWS_PER_CHUNK, Header, Sheet

_LEAST_STEPS, _STEPS_A_BYTE, _STEPS_AT_A_TIME = 200_000_000, 1000, 100_000  # of SQLite's machine, for one query
_DUCKDB_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "memory_limit": "1GB",
}
_DUCKDB_COLUMNS = """
    SELECT schema_name, table_name, column_name FROM duckdb_columns() WHERE NOT internal ORDER BY 1, 2, column_index
"""
# The information schema would hide a table that the user may not read, and its events would be lost without a word.
_POSTGRES_COLUMNS = """
    SELECT nspname, relname, attname FROM pg_attribute
    JOIN pg_class ON pg_class.oid = attrelid JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition AND attnum > 0 AND NOT attisdropped
        AND nspname !~ '^pg_|^information_schema$' AND (NOT %s OR nspname = ANY (current_schemas(false)))
    ORDER BY 1, 2, attnum
"""
_WHY_NOT_CONNECTED = {
    "password|authentication|pg_hba|role .* does not exist": "refuses the user or the password",
    "database .* does not exist": "is not on that server",
    "invalid|missing|unexpected": "has an address that cannot be read (in a password, write @ as %40 and % as %25)",
}


@dataclass(frozen=True)
class _Database:
    name: str
    path: PurePath
    cursor: Callable[[], Any]
    interrupt: Callable[[Any], None]  # of a cursor
    error: type[Exception]
    as_text: str = "CAST({} AS VARCHAR)"
    catalog: tuple[str, ...] = ()


class _Table(Sheet):
    is_quick_to_count = False

    def __init__(self, database: _Database, schema: str, table: str, columns: Iterable[str]) -> None:
        name = table if schema in ("main", "public") else f"{schema}.{table}"
        super().__init__(f"{database.name}:{name}", database.path / schema / table, f"{schema}.{table}")
        self._database, self._columns = database, tuple(columns)
        self._quoted = ".".join(map(_quoted, (*database.catalog, schema, table)))

    def headers(self, dialect: Dialect) -> list[Header]:
        return [Header(self._columns)]

    def chunks(self, header: Header, places: dict[str, int], skipped: Skipped) -> Iterator[pl.DataFrame]:
        columns = ", ".join(self._database.as_text.format(_quoted(header.names[at])) for at in places.values())
        before = 0
        with self._selected(columns) as cursor:
            while rows := self._interruptible(cursor, cursor.fetchmany, ROWS_PER_CHUNK):
                texts = (list(map(_text, column)) for column in zip(*rows, strict=True))
                chunk = pl.DataFrame(dict(zip(places, texts, strict=True)), dict.fromkeys(places, pl.String))
                yield chunk.with_row_index(PLACE, before + 1)
                before += len(rows)

    def size(self) -> int:
        with self._selected("count(*)") as cursor:
            return int(self._interruptible(cursor, cursor.fetchone)[0])

    def _interruptible(self, cursor: Any, work: Callable[..., Any], *arguments: Any) -> Any:
        """Python handles no signal while a driver works, so a thread does the work."""
        running: Future[Any] = Future()

        def run() -> None:
            if running.set_running_or_notify_cancel():
                try:
                    running.set_result(work(*arguments))
                except BaseException as error:
                    running.set_exception(error)

        try:
            # An executor gives its future only after the thread has started, too late for a Ctrl-C in between.
            Thread(target=run).start()
            while not running.done():
                wait([running], timeout=0.1)
        finally:
            running.cancel()
            while not running.done():
                self._database.interrupt(cursor)
                wait([running], timeout=0.1)
        return running.result()

    @contextmanager
    def _selected(self, columns: str) -> Iterator[Any]:
        try:
            with closing(self._database.cursor()) as cursor:
                self._interruptible(cursor, cursor.execute, f"SELECT {columns} FROM {self._quoted}")
                yield cursor
        except self._database.error as error:
            raise InputError(
                f"{self.name} cannot be read ({type(error).__name__}); check that it is whole, that you may select "
                "from it and, if it is a view, that it ends."
            ) from None


def _bounded_cursor(connection: sqlite3.Connection, file_size: int) -> sqlite3.Cursor:
    """A view may not end."""
    steps, most = count(0, _STEPS_AT_A_TIME), max(_LEAST_STEPS, _STEPS_A_BYTE * file_size)
    connection.set_progress_handler(lambda: next(steps) > most, _STEPS_AT_A_TIME)
    return connection.cursor()


def sqlite_sheets(file: File, stack: ExitStack) -> list[Sheet]:
    with _opening(file, sqlite3.Error):
        connection = sqlite3.connect(f"{file.path.resolve().as_uri()}?mode=ro", uri=True, check_same_thread=False)
        stack.callback(connection.close)
        connection.execute("PRAGMA trusted_schema = OFF")
        connection.execute("BEGIN")  # one snapshot for all the tables
        names = connection.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')").fetchall()
    # SQLite's own cast would round a float to 15 digits.
    cursor = partial(_bounded_cursor, connection, file.path.stat().st_size)
    database = _Database(file.name, file.inside, cursor, lambda _: connection.interrupt(), sqlite3.Error, "{}")
    sheets: list[Sheet] = []
    for name in sorted(name for (name,) in names if not name.startswith("sqlite_")):
        columns = []
        with suppress(sqlite3.Error):  # a view on a table that is gone counts as not read
            columns = [column for (column,) in connection.execute("SELECT name FROM pragma_table_xinfo(?)", [name])]
        sheets.append(_Table(database, "main", name, columns))
    return sheets


def duckdb_sheets(file: File, schemas: Sequence[str], spill: Path, stack: ExitStack) -> list[Sheet]:
    """`spill` is a private folder. Left to itself, DuckDB would put rows that do not fit in memory beside the file."""
    import duckdb

    with _opening(file, duckdb.Error):
        settings = {"temp_directory": str(spill), **_DUCKDB_SETTINGS}
        connection = duckdb.connect(file.path.resolve(), read_only=True, config=settings)
        stack.callback(connection.close)
        # A view in the file must not reach other files or the network. This also fixes the folder for the spill.
        connection.execute("SET GLOBAL enable_external_access = false; SET GLOBAL TimeZone = 'UTC'")
        columns = connection.execute(_DUCKDB_COLUMNS).fetchall()
        [catalog] = connection.execute("SELECT current_database()").fetchall()  # a schema may have its name
    interrupt = duckdb.DuckDBPyConnection.interrupt
    database = _Database(file.name, file.inside, connection.cursor, interrupt, duckdb.Error, catalog=catalog)
    return _tables(database, columns, schemas)


def postgres_sheets(address: Address, schemas: Sequence[str], stack: ExitStack) -> list[Sheet]:
    """All are read in one read-only transaction, and so from one snapshot."""
    import psycopg

    try:
        stated = psycopg.conninfo.conninfo_to_dict(address.secret)
        connection = psycopg.connect(
            address.secret, connect_timeout=stated.get("connect_timeout", 10), client_encoding="utf8"
        )
    except (psycopg.Error, ValueError) as error:
        causes = (cause for words, cause in _WHY_NOT_CONNECTED.items() if re.search(words, str(error)))
        raise InputError(f"{address} {next(causes, 'does not answer')}; try the same address with psql.") from None
    stack.callback(connection.close)
    connection.read_only, connection.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
    try:
        connection.execute("SET DateStyle = ISO; SET TimeZone = UTC; SET extra_float_digits = 1")
        columns = connection.execute(_POSTGRES_COLUMNS, ["search_path" in str(stated.get("options"))]).fetchall()
    except psycopg.Error as error:
        raise InputError(f"{address} does not list its tables ({type(error).__name__}); try again.") from None
    # A cursor with a name keeps its rows on the server.
    cursor = partial(connection.cursor, "cem")
    database = _Database(str(address), PurePath(), cursor, lambda _: connection.cancel(), psycopg.Error)
    return _tables(database, columns, schemas)


def _tables(database: _Database, columns: list[Any], schemas: Sequence[str]) -> list[Sheet]:
    """`columns` has each one's schema, table and name."""
    chosen = (row for row in columns if not schemas or row[0].lower() in map(str.lower, schemas))
    tables = {key: [row[2] for row in rows] for key, rows in groupby(chosen, key=lambda row: row[:2])}
    if not tables:
        raise InputError(f"{database.name} has no tables{' in those schemas' * bool(schemas)}; check the name.")
    [(name, copies)] = Counter(table.lower() for _, table in tables).most_common(1)
    if copies > 1 and not schemas:  # two copies of a CDM give one id to different people
        holders = ", ".join(schema for schema, table in tables if table.lower() == name)
        raise InputError(
            f"{database.name} has a table {name} in several schemas ({holders}); list those to read, as in "
            'schemas = ["cdm", "vocab"], in a file for --mapping.'
        )
    return [_Table(database, schema, table, names) for (schema, table), names in tables.items()]


@contextmanager
def _opening(file: File, error: type[Exception]) -> Iterator[None]:
    try:
        yield
    except error:
        raise InputError(
            f"{file.name} is damaged, or another program holds it; close that, or copy it again."
        ) from None


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return value.hex() if isinstance(value, bytes) else str(value)

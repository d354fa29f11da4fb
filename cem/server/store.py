"""A cohort in SQLite, and each episode's writes as a layer over it. The cohort's own rows never change."""

import gc
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from hashlib import blake2s
from itertools import islice
from math import inf
from typing import Any, NamedTuple

import orjson

from cem.server.filters import VISIBLE
from cem.server.outcomes import Refusal
from cem.server.search import Search
from cem.server.terms import INDEXED, span, terms_in, terms_of
from expand.codes import Json
from tokenizer.errors import CemError

_COHORT = 0  # the layer that every episode sees
_SETTINGS = "PRAGMA page_size = 16384; PRAGMA cache_size = -400000;"
_TABLES = """
    CREATE TABLE resources (key INTEGER PRIMARY KEY, layer, type, id, place, version, body, updated);
    CREATE TABLE terms (resource INTEGER, field INTEGER, value, more, PRIMARY KEY (resource, field, value, more))
        WITHOUT ROWID;
    CREATE TABLE history (layer, address, before, after);
"""
_INDEXES = """
    CREATE UNIQUE INDEX addresses ON resources (type, id, layer);
    CREATE INDEX history_of_layer ON history (layer);
    CREATE INDEX layers ON resources (layer, place);
    CREATE INDEX terms_by_value ON terms (field, value);
"""
_REFERRED_TO = ("Patient", "Encounter", "Practitioner", "Organization")  # by a cohort's resources
# Work is counted in steps of SQLite's virtual machine and not by the clock, so that a busy machine refuses no more.
MOST_STEPS, _STEPS_PER_RESOURCE = 100_000_000, 200
_STEPS_TO_PARSE, _STEPS_BETWEEN_CHECKS = 5000, 100_000
_BATCH = 20_000  # resources that are filled in at a time
_ELEMENTS = """
    CREATE TABLE elements (number INTEGER, field INTEGER, value, more, PRIMARY KEY (number, field, value, more))
        WITHOUT ROWID
"""
_TERMS_OF_EACH = """
    INSERT OR IGNORE INTO terms SELECT :first + resource.key, field, elements.value, more
    FROM json_each(:held) resource CROSS JOIN json_each(resource.value) element
    CROSS JOIN elements ON number = element.value
"""


class Row(NamedTuple):
    address: str
    body: bytes
    position: list[Any]  # in the search's order


class Change(NamedTuple):
    address: str
    before: bytes | None
    after: bytes | None


def disk_fault(error: sqlite3.OperationalError) -> str:
    """What to tell the user. Raises any error that is not the disk's."""
    if not error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")):
        raise error
    return f"The server's temporary file cannot be written ({error}); make room, or set TMPDIR to a folder that has it."


class Store:
    """For one thread at a time. The database is a temporary file, so a large cohort need not fit in memory."""

    def __init__(self, resources: Iterable[Json], now: datetime) -> None:
        """The cohort's resources count as last updated at `now`."""
        self._db = sqlite3.connect("", check_same_thread=False)
        try:
            self._db.executescript(f"{_SETTINGS} {_TABLES}")
            _fill(self._db, resources, int(now.timestamp() * 1000))
            self._db.executescript(_INDEXES)
        except sqlite3.OperationalError as error:
            self._db.close()
            raise CemError(disk_fault(error)) from None
        self._size, self._steps_left = self._db.execute("SELECT count(*) FROM resources").fetchone()[0], inf

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def atomically(self) -> Iterator[None]:
        with self._db:
            yield

    @contextmanager
    def rationed(self) -> Iterator[None]:
        """The searches inside share one limit on work, since every episode waits while they run."""
        self._steps_left = MOST_STEPS + _STEPS_PER_RESOURCE * self._size
        try:
            yield
        finally:
            self._steps_left = inf

    def read(self, layer: int, resource_type: str, resource_id: str) -> tuple[bytes | None, int]:
        """The body and its version, which is 0 if there never was such a resource."""
        sql = "SELECT body, version FROM resources WHERE type = ? AND id = ? AND layer IN (0, ?) ORDER BY layer DESC"
        return self._db.execute(sql, (resource_type, resource_id, layer)).fetchone() or (None, 0)

    def versions(self, layer: int, resource_type: str, resource_id: str) -> list[bytes | None]:
        """The bodies of version 1, 2 and so on. That of a deletion is None."""
        released, count = self.read(_COHORT, resource_type, resource_id)
        sql = "SELECT after FROM history WHERE layer = ? AND address = ? ORDER BY rowid"
        return [released] * count + [row[0] for row in self._db.execute(sql, (layer, f"{resource_type}/{resource_id}"))]

    def search(self, layer: int, search: Search) -> Iterator[Row]:
        """The matches from the page's start on, and one more than it holds if there is a next page."""
        keys = [f"{key.sql} AS k{number}" for number, key in enumerate(search.order)]
        order = [f"k{n} {'DESC' if key.descends else 'ASC'} NULLS LAST" for n, key in enumerate(search.order)]
        sql = (
            f"SELECT r.key, {', '.join(keys)} FROM resources r WHERE {search.where} AND {VISIBLE} AND {search.after} "
            f"ORDER BY {', '.join(order)} LIMIT {search.count + 1} OFFSET {search.offset}"
        )
        for key, *position in self._found(sql, search.values | {"layer": layer}):
            found = self._db.execute("SELECT type || '/' || id, body FROM resources WHERE key = ?", (key,))
            address, body = found.fetchone()
            yield Row(address, body, position)

    def count(self, layer: int, search: Search) -> int:
        sql = f"SELECT count(*) FROM resources r WHERE {search.where} AND {VISIBLE}"
        return int(self._found(sql, search.values | {"layer": layer})[0][0])

    def _found(self, sql: str, values: Json) -> list[Any]:
        self._db.set_progress_handler(self._overspends, _STEPS_BETWEEN_CHECKS)
        try:
            if not self._overspends(_STEPS_TO_PARSE):
                return self._db.execute(sql, values).fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_INTERRUPT":
                raise
        finally:
            self._db.set_progress_handler(None, 0)
        advice = "Name a patient in each, or send fewer at once."
        raise Refusal(400, f"The searches of this request take too much work. {advice}", code="too-costly")

    def _overspends(self, steps: int = _STEPS_BETWEEN_CHECKS) -> bool:
        self._steps_left -= steps
        return self._steps_left < 0

    def write(self, layer: int, resource_type: str, resource_id: str, version: int, resource: Json | None) -> None:
        """A resource keeps its `place` in the order of results when it changes. A deleted one has no body."""
        sql = "SELECT key, layer, place, body FROM resources WHERE type = ? AND id = ? AND layer IN (0, ?)"
        stored = self._db.execute(f"{sql} ORDER BY layer DESC", (resource_type, resource_id, layer)).fetchone()
        old_key, old_layer, place, before = stored or (None, _COHORT, None, None)
        key = self._db.execute("SELECT coalesce(max(key), 0) + 1 FROM resources").fetchone()[0]
        if old_layer != _COHORT:
            self._db.execute("DELETE FROM terms WHERE resource = ?", (old_key,))
            self._db.execute("DELETE FROM resources WHERE key = ?", (old_key,))
        body = None if resource is None else orjson.dumps(resource)
        updated = resource and span(resource["meta"]["lastUpdated"])[0]
        row = (key, layer, resource_type, resource_id, place or _place_of(resource_id, key), version, body, updated)
        self._db.execute("INSERT INTO resources VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        change = (layer, f"{resource_type}/{resource_id}", before, body)
        self._db.execute("INSERT INTO history VALUES (?, ?, ?, ?)", change)
        terms = [(key, *term) for term in terms_of(resource)] if resource else []
        self._db.executemany("INSERT OR IGNORE INTO terms VALUES (?, ?, ?, ?)", terms)

    def referrer(self, layer: int, resource_type: str, resource_id: str) -> str | None:
        """The address of some resource that refers to this one."""
        layers = f"{_COHORT}, :layer" if resource_type in _REFERRED_TO else ":layer"
        sql = f"SELECT type || '/' || id FROM resources r WHERE layer IN ({layers}) AND instr(body, :to) AND {VISIBLE}"
        mention = b'"reference":' + orjson.dumps(f"{resource_type}/{resource_id}")
        return next((row[0] for row in self._db.execute(sql, {"to": mention, "layer": layer})), None)

    def history(self, layer: int) -> list[Change]:
        """Every write, oldest first."""
        rows = self._db.execute("SELECT address, before, after FROM history WHERE layer = ? ORDER BY rowid", (layer,))
        return list(map(Change._make, rows))

    def changes(self, layer: int) -> list[Change]:
        """From the cohort's version to the latest, of each resource that was written."""
        sql = """
            SELECT r.type || '/' || r.id,
                (SELECT body FROM resources WHERE type = r.type AND id = r.id AND layer = 0), r.body
            FROM resources r WHERE r.layer = ? ORDER BY r.key
        """
        return list(map(Change._make, self._db.execute(sql, (layer,))))

    def count_writes(self, layer: int) -> int:
        return int(self._db.execute("SELECT count(*) FROM resources WHERE layer = ?", (layer,)).fetchone()[0])

    def reset(self, layer: int) -> None:
        assert layer != _COHORT
        with self._db:
            self._db.execute(
                "DELETE FROM terms WHERE resource IN (SELECT key FROM resources WHERE layer = ?)", (layer,)
            )
            self._db.execute("DELETE FROM resources WHERE layer = ?", (layer,))
            self._db.execute("DELETE FROM history WHERE layer = ?", (layer,))


def _place_of(resource_id: str, key: int) -> int:
    """Its rank in unsorted results. FHIR promises no order, so this one is fixed but tells nothing, such as time."""
    return int.from_bytes(blake2s(resource_id.encode(), digest_size=4).digest()) << 31 | key


def _fill(db: sqlite3.Connection, resources: Iterable[Json], updated: int) -> None:
    """This is most of the wait for `cem serve`, so it is written for speed."""
    numbered, first = enumerate(resources, 1), 1
    with db, _without_collecting():
        db.execute(_ELEMENTS)
        while added := _add(db, islice(numbered, _BATCH), first, updated):
            first += added
        db.execute("DROP TABLE elements")


def _add(db: sqlite3.Connection, batch: Iterator[tuple[int, Json]], first: int, updated: int) -> int:
    """A cohort repeats its codes, references and times, so the terms of each distinct element are found once."""
    numbers: dict[tuple[str, str, bytes], int] = {}
    rows, terms, held = [], [], []
    for key, resource in batch:
        name, elements = resource["resourceType"], []
        for element in INDEXED[name]:
            if element in resource:
                content = (name, element, orjson.dumps(resource[element]))
                if (number := numbers.get(content)) is None:
                    number = numbers[content] = len(numbers)
                    terms += [(number, *term) for term in terms_in(resource, element)]
                elements.append(number)
        held.append(elements)
        rows.append((key, name, resource["id"], _place_of(resource["id"], key), orjson.dumps(resource), updated))
    db.executemany("INSERT INTO resources VALUES (?, 0, ?, ?, ?, 1, ?, ?)", rows)
    db.executemany("INSERT OR IGNORE INTO elements VALUES (?, ?, ?, ?)", terms)
    db.execute(_TERMS_OF_EACH, {"first": first, "held": orjson.dumps(held).decode()})
    db.execute("DELETE FROM elements")
    return len(rows)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Parsed JSON has no cycles, and looking for them would take as long as the work itself."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()

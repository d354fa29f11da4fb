"""Reads the tables that a mapping looks things up in."""

from collections.abc import Iterator

import polars as pl

from tokenizer.errors import InputError
from tokenizer.extract.parts import Spool
from tokenizer.extract.skipped import BAD_ROW, ORIGIN, Skipped, first_place
from tokenizer.readers.tables.cells import read_cells
from tokenizer.readers.tables.layouts import Layout, find
from tokenizer.readers.tables.mapping import Mapping, Reference, Text, columns_in, described, references, texts_of
from tokenizer.readers.tables.rows import SUBJECT, Dictionary, Rows
from tokenizer.readers.tables.sources.sheet import Sheet


def check_references(mapping: Mapping) -> None:
    for name, given, _ in references(*texts_of(*mapping.tables)):
        if name not in mapping.lookups:
            raise InputError(f"The mapping uses the lookup {name}; define it under [lookups.{name}].")
        if len(given) != len(keys := mapping.lookups[name].keys):
            raise InputError(f"The lookup {name} has the key {', '.join(keys)}; give it a column for each.")


class LookupTable:
    def __init__(self, name: str, sheets: list[Sheet], mapping: Mapping, layouts: list[Layout]) -> None:
        self.name, self._mapping, self._lookup = name, mapping, (lookup := mapping.lookups[name])
        self.uses = self._among(references(*texts_of(*mapping.tables)))
        self.for_patients = self._among(references(*(table.patient for table in mapping.tables)))
        self._fields = {use.field: lookup.fields.get(use.field, use.field) for use in self.uses}
        self._columns = columns_in(*lookup.keys, lookup.patient, *lookup.only, *lookup.unless, *self._fields.values())
        needed = {name: written for name, written in self._columns.items() if name not in columns_in(*lookup.may_lack)}
        self.matches = find(lookup, needed, sheets, mapping, None)
        self._chosen_ids = {str(table.patient): layout.patient for layout in layouts for table in layout.tables}

    def _among(self, found: list[Reference]) -> list[Reference]:
        return [reference for reference in found if reference.lookup == self.name]

    def _patient(self) -> Text | None:
        """Rows that say whose they are serve only that patient, even if the mapping forgets to ask for it."""
        if self._lookup.patient:
            return self._lookup.patient
        for table in self._mapping.tables:
            patient = self._chosen_ids.get(str(table.patient), table.patient)
            if through := references(patient):
                if isinstance(patient, str) and patient.strip().startswith(f"{self.name}("):
                    return self._fields[through[0].field]
                continue
            # A dictionary may well have an "id" of its own.
            is_same_file = table.file and all(match.sheet.is_named(table.file) for match in self.matches)
            columns = set(columns_in(patient))
            if not (columns if is_same_file else columns - {"id", "code"}):
                continue
            lacking = [match.sheet for match in self.matches if not all(map(match.header.has, columns))]
            if not lacking:
                return patient
            if len(lacking) < len(self.matches):
                raise InputError(
                    f"{lacking[0].name} has no column {described(patient)}, unlike other files of the lookup "
                    f"{self.name}; add it, so that each row says whose it is."
                )
        return None

    def read(self, skipped: Skipped, spool: Spool, asked: pl.Series | None = None) -> Dictionary:
        """A vocabulary has millions of rows, so only those are kept whose first key is `asked` for."""
        patient = self._patient()
        keys = [f"#{at}" for at in range(len(self._lookup.keys))]
        scoped = keys if patient is None else [*keys, SUBJECT]
        entries = pl.concat(self._entries(patient, skipped, spool, asked)).drop_nulls(scoped)
        entries = entries.filter(pl.struct(pl.exclude(ORIGIN.names())).is_first_distinct())
        # Where a key tells who the patient is, it must tell of one.
        if not (again := entries.filter(pl.struct(keys if self.for_patients else scoped).is_duplicated())).is_empty():
            raise InputError(
                f"{first_place(again)}, shares its key with a different row; keep one, or give the lookup {self.name} "
                "a longer key."
            )
        return Dictionary(entries.drop(ORIGIN.names()), scoped)

    def _entries(
        self, patient: Text | None, skipped: Skipped, spool: Spool, asked: pl.Series | None
    ) -> Iterator[pl.DataFrame]:
        for match in self.matches:
            unread = Skipped()  # a row that names no patient is no lost event
            whole = read_cells([match], self._columns | columns_in(patient), unread, spool, {}, patient)
            skipped.note(BAD_ROW, unread.places.get(BAD_ROW), unread[BAD_ROW])
            for cells in whole.parts:
                rows = Rows(whole, cells)
                rows = rows if asked is None else rows.where(rows.key(self._lookup.keys[0]).is_in(asked.implode()))
                rows = rows.where(rows.chosen_by(self._lookup))
                keys = {f"#{at}": rows.key(key) for at, key in enumerate(self._lookup.keys)}
                fields = {f"={field}": rows.text(text) for field, text in self._fields.items()}
                yield rows.origin().with_columns(*([] if patient is None else [rows.subjects]), **keys, **fields)

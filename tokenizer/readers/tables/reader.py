"""Reads tables into the event table, as a mapping says."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from tokenizer import skipped as why
from tokenizer.errors import InputError
from tokenizer.events import IDENTIFIER_SCHEMA, SCHEMA, SEX_CODES, Extract, Kind, of_kind
from tokenizer.readers.files import File
from tokenizer.readers.tables.event_rows import event_rows
from tokenizer.readers.tables.finding import Finder, Match, texts_of
from tokenizer.readers.tables.lookups import check_references, read_dictionary
from tokenizer.readers.tables.mapping import Mapping, Table
from tokenizer.readers.tables.patients import fact_rows, identifying_texts, read_subjects, with_births_from_ages
from tokenizer.readers.tables.sheets import Sheet
from tokenizer.readers.tables.texts import Dictionary, Rows, columns_in
from tokenizer.readers.tidy import tidy
from tokenizer.readers.timing import settle_times
from tokenizer.skipped import ORIGIN, Skipped

_ROW_SCHEMA = pl.Schema({**SCHEMA, "offset": pl.Int32(), "encounter": pl.String(), "age": pl.Float64(), **ORIGIN})


def read_tables(extract: Path, files: list[File], mapping: Mapping, skipped: Skipped) -> Extract:
    check_references(mapping)
    finder = Finder(files, mapping)
    uses: dict[Sheet, list[tuple[Table, Match]]] = {}
    for table in mapping.tables:
        for match in finder.table(table):
            uses.setdefault(match.sheet, []).append((table, match))
    lookups = {name: matches for name in mapping.lookups if (matches := finder.lookup(name))}
    reader = _Reader({name: read_dictionary(name, mapping, found, skipped) for name, found in lookups.items()}, skipped)
    for sheet, own in uses.items():
        reader.read(sheet, own)

    consulted = {match.sheet.file for matches in lookups.values() for match in matches}
    for file in sorted(set(files) - {sheet.file for sheet in uses}):
        if file in consulted:
            skipped.note("row of a dictionary table", file.name, Sheet(file, mapping).size())
        elif file.ends_with(".txt"):
            skipped.note(why.OTHER_FILE, file.name)
        else:
            skipped.note("row of a table that is not read", file.name, Sheet(file, mapping).size())
    events = tidy(reader.rows(), skipped)
    if events.is_empty():
        causes = (f"{reason}, first at {skipped.places.get(reason)}" for reason in skipped.unreadable())
        cause = next(causes, "its tables have no rows")
        raise InputError(f"{extract} gives no events ({cause}); check the export and the mapping.")
    return Extract(mapping.name, events, pl.concat(reader.identifiers).unique(), skipped)


class _Reader:
    def __init__(self, dictionaries: dict[str, Dictionary], skipped: Skipped) -> None:
        self._dictionaries, self._skipped = dictionaries, skipped
        self._parts = [pl.DataFrame(schema=_ROW_SCHEMA)]
        self._listed: list[pl.Series] = []  # the ids in tables of patients
        self.identifiers = [pl.DataFrame(schema=IDENTIFIER_SCHEMA)]

    def read(self, sheet: Sheet, uses: list[tuple[Table, Match]]) -> None:
        tables, header = [table for table, _ in uses], uses[0][1].header
        cells = sheet.read(header, columns_in(*(text for table in tables for text in texts_of(table))), self._skipped)
        every = Rows(sheet, header.delimiter, cells, cells, self._dictionaries)
        used = named = every.fixed(None).is_not_null()
        for table in tables:
            rows = replace(every, subjects=(subjects := read_subjects(table.patient, every)))
            chosen = rows.chosen_by(table)
            used, named = used | chosen, named | subjects.is_not_null()
            rows = rows.where(chosen & subjects.is_not_null())
            self.identifiers.append(identifying_texts(table, rows))
            found = [*fact_rows(table, rows, self._skipped)]
            if table.has_events:
                found += event_rows(table, rows, self._skipped)
            elif (table.sex or table.birth or table.age) and not any(other.has_events for other in tables):
                self._listed.append(subjects.filter(chosen).drop_nulls())
            self._parts += map(_conformed, found)
        self._skipped.note_rows(why.NO_PATIENT, every.where(~named).origin())
        self._skipped.note_rows("row that the mapping leaves out", every.where(named & ~used).origin())

    def rows(self) -> pl.DataFrame:
        rows = pl.concat(self._parts)
        if self._listed:
            listed = pl.concat(self._listed).unique()
            rows = self._skipped.keep_where(rows, pl.col("subject_id").is_in(listed.implode()), why.UNKNOWN_PATIENT)
            bare = listed.to_frame().join(rows.filter(of_kind(Kind.SEX)), on="subject_id", how="anti")
            unknown = bare.with_columns(kind=pl.lit(Kind.SEX), code=pl.lit(SEX_CODES["unknown"]))
            rows = pl.concat([rows, _conformed(unknown)])
        return settle_times(with_births_from_ages(rows))


def _conformed(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(pl.lit(None).alias(name) for name in _ROW_SCHEMA if name not in rows).select(
        pl.col(name).cast(dtype) for name, dtype in _ROW_SCHEMA.items()
    )

"""Finds the sheets that a mapping is about, groups those that it reads alike, and accounts for the rest."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_
from pathlib import PurePath
from typing import NamedTuple

import polars as pl

from tokenizer.errors import InputError
from tokenizer.extract.skipped import OTHER_FILE, Skipped
from tokenizer.readers.tables.ids import keyed_by_stay, names_a_person, stay_in
from tokenizer.readers.tables.mapping import Mapping, Source, Table, Text, columns_in, described, texts_of
from tokenizer.readers.tables.rows import SUBJECT, Rows
from tokenizer.readers.tables.sources.sheet import Header, Sheet, is_data
from tokenizer.readers.texts import plain

_NAMED_IN_A_WARNING = 8


class Match(NamedTuple):
    sheet: Sheet
    header: Header


class MissingColumnError(InputError):
    pass


def find_table(table: Table, sheets: list[Sheet], mapping: Mapping) -> list[Match]:
    wanted = columns_in(*texts_of(table))
    facts = () if table.has_events else (table.sex, table.birth, table.age, table.death, table.deceased)
    code = None if table.kind == "encounter" and table.encounter_class else table.code  # there it is only the type
    groups = (columns_in(table.patient), columns_in(code), columns_in(table.time), columns_in(*facts))
    return find(table, wanted, sheets, mapping, list(filter(None, groups)) if mapping.optional else None)


def find(
    source: Source, wanted: dict[str, str], sheets: list[Sheet], mapping: Mapping, needs: list[dict[str, str]] | None
) -> list[Match]:
    """A sheet must have one column of each of the `needs`, or without them all that are `wanted`."""
    needs = [{name: wanted[name]} for name in wanted] if needs is None else needs
    matches, dialect = [], source.over(mapping)
    for sheet in sheets:
        if source.file is None or sheet.is_named(source.file):
            header = sheet.header(needs, dialect)
            lacking = [need for need in needs if need.keys().isdisjoint(map(plain, header.names))]
            if not lacking:
                _refuse_second_header(sheet, header)
                matches.append(Match(sheet, header))
            elif source.file is not None and header.names:
                raise MissingColumnError(
                    f"{sheet.name} has no column {' or '.join(lacking[0].values())}; correct its header or the mapping."
                )
    if not matches and not mapping.optional:
        sought = f"named {source.file}" if source.file else f"with the columns {', '.join(wanted.values())}"
        raise InputError(f"The extract has no table {sought}; add it, or correct the mapping.")
    return matches


def _refuse_second_header(sheet: Sheet, header: Header) -> None:
    """Under a line that names a column of patients, a header may be one patient's row, renaming the others' cells."""
    for above in sheet.headers(header.dialect):
        names = [name for name in map(plain, above.names) if name] if above.line < header.line else []
        is_header = len(names) > max(1, len(header.names) // 2) and not any(map(is_data, above.names))
        if is_header and any(name in ("patient", "subject") or names_a_person(name) for name in names):
            raise InputError(
                f"{sheet.source} {above.line}, could be the header as well as {sheet.counted_in} {header.line}; "
                "remove whatever stands above the header."
            )


@dataclass(frozen=True, eq=False)
class Layout:
    """Sheets with one header, such as the parts of a table or a file for each patient. They are read as one."""

    tables: list[Table]
    patient: Text
    matches: list[Match] = field(default_factory=list)

    @cached_property
    def lists_patients(self) -> bool:
        """A table of deaths does not."""
        facts = columns_in(*(text for table in self.tables for text in (table.sex, table.birth, table.age)))
        return any(map(self.matches[0].header.has, facts)) and not any(table.has_events for table in self.tables)

    @property
    def other_ids(self) -> list[str]:
        """The other columns that seem to tell who a person is."""
        names = Counter(map(plain, self.matches[0].header.names))
        people = filter(names_a_person, self.matches[0].header.names)
        return [name for name in people if names[plain(name)] == 1 and plain(name) not in columns_in(self.patient)]

    @property
    def is_filtered(self) -> bool:
        return all(table.only or table.unless for table in self.tables)

    def chosen(self, rows: Rows) -> pl.Series:
        """Whether any of the tables reads each row."""
        return reduce(or_, (rows.chosen_by(table) for table in self.tables))

    def event_counts(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Each patient's `len`: about how many events their rows can give."""
        wide = [pl.col(name).count() for table in self.tables for name in map(plain, table.columns) if name in cells]
        events = pl.max_horizontal(pl.len(), pl.sum_horizontal(0, *wide))
        return cells.group_by(SUBJECT).agg(len=events.cast(pl.Int64))


def find_layouts(sheets: list[Sheet], mapping: Mapping) -> list[Layout]:
    uses: dict[tuple[Match, str], tuple[Text, list[int]]] = {}
    chosen_ids: dict[str, tuple[Text, str]] = {}
    for number, table in enumerate(mapping.tables):
        for match in find_table(table, sheets, mapping):
            patient = _one_id(table, match, chosen_ids)
            uses.setdefault((match, str(patient)), (patient, []))[1].append(number)
    layouts: dict[tuple[object, ...], Layout] = {}
    for (match, named), (patient, numbers) in uses.items():
        key = (*numbers, named, match.header.names, match.header.delimiter, match.header.dialect)
        layouts.setdefault(key, Layout([mapping.tables[number] for number in numbers], patient)).matches.append(match)
    return list(layouts.values())


def _one_id(table: Table, match: Match, chosen: dict[str, tuple[Text, str]]) -> Text:
    """Of a list of id columns, one serves every row and file. Two kinds of id would split a person."""
    if not isinstance(table.patient, list):
        return table.patient
    present = (text for text in table.patient if any(map(match.header.has, columns_in(text))))
    column = next(present, table.patient[-1])
    first, name = chosen.setdefault(str(table.patient), (column, match.sheet.name))
    if first != column:
        raise InputError(
            f"{name} has its patients in the column {described(first)}, and {match.sheet.name} in {described(column)}; "
            "give both the same ids under one name."
        )
    return column


def check_stays(layouts: list[Layout], sheets: list[Sheet], mapping: Mapping, skipped: Skipped) -> None:
    """For a mapping that takes each stay for a patient, and reads no table that says whose the stays are."""
    stays = sorted({stay for layout in layouts if (stay := stay_in(layout.patient))})
    for stay in () if any(layout.other_ids for layout in layouts) else stays:
        for sheet in sheets:
            header = sheet.header([[plain(stay)]], mapping.over(mapping))
            if header.has(stay) and (person := next(filter(names_a_person, header.names), None)):
                raise keyed_by_stay(f"The patient is taken from {stay}, and {sheet.name} says whose each is", person)
        skipped.warn(
            f"The patient is taken from {stay}, which looks like the id of a stay. Nothing in the extract ties stays "
            "together, so someone with several is protected less; add a person's id if you have one."
        )


def note_unread(
    sheets: list[Sheet], layouts: list[Layout], consulted: Collection[Sheet], mapping: Mapping, skipped: Skipped
) -> None:
    read, unexpected = {match.sheet for layout in layouts for match in layout.matches}, []
    for sheet in (sheet for sheet in sheets if sheet not in read):
        size, unit = (sheet.size(), "row of a ") if sheet.is_quick_to_count else (1, "")
        if sheet in consulted:
            skipped.note(f"{unit}dictionary table", sheet.name, size)
        elif is_prose(sheet, mapping):
            skipped.note(OTHER_FILE, sheet.name)
        elif size or not sheet.headers(mapping.over(mapping)):  # a failed export leaves an empty file
            skipped.note(f"{unit}table that is not read", sheet.name, size)
            unexpected += [] if any(map(sheet.is_named, mapping.unread)) else [sheet.path]
    warn_of_unread(unexpected, "fit no table of the mapping", skipped)


def is_prose(sheet: Sheet, mapping: Mapping) -> bool:
    """Tells a licence from a table that was saved as .txt."""
    if sheet.path.suffix.lower() != ".txt":
        return False
    header = sheet.likely_header(mapping.over(mapping))
    return header.delimiter not in ("\t", "|") and not any(map(names_a_person, header.names))


def warn_of_unread(paths: list[PurePath], cause: str, skipped: Skipped) -> None:
    if paths:
        names = ", ".join(path.name for path in paths[:_NAMED_IN_A_WARNING])
        more = f" and {len(paths) - _NAMED_IN_A_WARNING:,} more" * (len(paths) > _NAMED_IN_A_WARNING)
        skipped.warn(f"These {cause}, so any events in them are lost: {names}{more}.")

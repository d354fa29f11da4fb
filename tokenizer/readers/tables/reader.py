"""Reads tables into the event table, as a mapping says.

Their cells are put aside as they come, regrouped into parts of whole patients, and made into events a part at a time.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from tokenizer.errors import InputError
from tokenizer.extract import skipped as why
from tokenizer.extract.address import Address
from tokenizer.extract.events import (
    ALIAS_SCHEMA,
    IDENTIFIER_SCHEMA,
    NUMBER_SCHEMA,
    SCHEMA,
    SEX_CODES,
    Extract,
    Kind,
    conform,
    of_kind,
)
from tokenizer.extract.parts import BYTES_A_ROW, Parts, Spool, events_by_part, regrouped, summed
from tokenizer.extract.skipped import ORIGIN, Skipped
from tokenizer.progress import Bar, no_bar
from tokenizer.readers.prescriptions import without_fills_of_orders
from tokenizer.readers.tables.cells import read_cells
from tokenizer.readers.tables.event_rows import event_rows
from tokenizer.readers.tables.ids import refuse_lookalikes, refuse_repeated_stays
from tokenizer.readers.tables.layouts import Layout, check_stays, find_layouts, note_unread
from tokenizer.readers.tables.lookups import LookupTable, check_references
from tokenizer.readers.tables.mapping import Mapping, Table, columns_in, reference_in, references, texts_of
from tokenizer.readers.tables.patients import fact_rows, identifying_texts, record_numbers, with_births_from_ages
from tokenizer.readers.tables.rows import SUBJECT, Rows, Whole
from tokenizer.readers.tables.selection import counted_once, latest_versions, split_cells
from tokenizer.readers.tables.sources.sheet import Sheet
from tokenizer.readers.texts import as_keys
from tokenizer.readers.tidy import FEW_PATIENTS, EventLimit, tidy
from tokenizer.readers.timing import settle_times

_WHILE_READ = {"offset": pl.Int32(), "end_offset": pl.Int32(), "encounter": pl.String(), "age": pl.Float64()}
_WHILE_READ |= {"once": pl.Boolean(), "is_fill": pl.Boolean()}
_ROW_SCHEMA = pl.Schema({**SCHEMA, **_WHILE_READ, **ORIGIN})
_WORTH_A_BAR = 500_000  # rows
Staged = dict[Layout, Whole]  # the cells that were put aside


def read_tables(
    extract: Path | Address, sheets: list[Sheet], mapping: Mapping, skipped: Skipped, scratch: Path | None, bar: Bar
) -> Extract:
    check_references(mapping)
    layouts = find_layouts(sheets, mapping)
    lookups = [LookupTable(name, sheets, mapping, layouts) for name in mapping.lookups]
    staged = _stage(layouts, lookups, skipped, Spool(scratch), bar)
    note_unread(sheets, layouts, {match.sheet for lookup in lookups for match in lookup.matches}, mapping, skipped)
    check_stays(layouts, sheets, mapping, skipped)
    aliases = ALIAS_SCHEMA.to_frame() if mapping.case_sensitive_ids else _other_cases(staged)
    maker = _EventMaker(mapping, staged)
    events = events_by_part(_by_part(staged, aliases, scratch), maker.events, skipped, bar)
    skipped.name_tables({match.sheet.source: staged[layout].name for layout in layouts for match in layout.matches})
    # One patient's own file must not shut out the others.
    if 0 < maker.listed <= min(FEW_PATIENTS, maker.unlisted):
        name = next(staged[layout].name for layout in layouts if layout.lists_patients)
        few = "one patient" if maker.listed == 1 else "a few patients"
        raise InputError(f"{name} lists {few}, and other tables have more; list them all, or remove it.")
    if not maker.event_count:
        causes = (f"{reason}, first at {skipped.places.get(reason)}" for reason in skipped.unreadable())
        cause = next(causes, "its tables have no rows")
        raise InputError(f"{extract} gives no events ({cause}); check the export and the mapping.")
    identifiers, numbers = pl.concat(maker.identifiers), pl.concat(maker.numbers)
    return Extract(mapping.name, events, identifiers, skipped, aliases=aliases, numbers=numbers)


class _EventMaker:
    def __init__(self, mapping: Mapping, staged: Staged) -> None:
        self._mapping, self._staged = mapping, staged
        self.identifiers = [pl.DataFrame(schema=IDENTIFIER_SCHEMA)]
        self.numbers = [NUMBER_SCHEMA.to_frame()]
        self.listed = self.unlisted = self.event_count = 0

    def events(self, cells: list[pl.DataFrame], skipped: Skipped) -> pl.DataFrame:
        """Of one part, from its rows of each layout."""
        present = list(zip(self._staged, map(Rows, self._staged.values(), cells), strict=True))
        for layout, rows in present:
            refuse_lookalikes(layout.patient, rows, lists_patients=layout.lists_patients)
            if layout.is_filtered:
                skipped.note_rows("row that the mapping leaves out", rows.where(~layout.chosen(rows)).origin())
        identifiers, listed, found = [], [], [pl.DataFrame(schema=_ROW_SCHEMA)]
        for layout, table, rows in self._chosen(present, skipped):
            identifiers.append(identifying_texts(table, [layout.patient, *layout.other_ids], rows))
            self.numbers.append(record_numbers([*layout.other_ids, *table.identifiers], layout.patient, rows))
            found += (conform(facts, _ROW_SCHEMA) for facts in fact_rows(table, rows, skipped))
            if table.has_events:
                batches = event_rows(table, split_cells(table, rows), self._mapping, skipped)
                found += (conform(events, _ROW_SCHEMA) for events in batches)
            elif layout.lists_patients and table.tells_of_patients:
                listed.append(rows.subjects)
                again = rows.where(~rows.subjects.is_first_distinct()).origin()
                skipped.note_rows("further row of one patient in a table of patients", again)
        self.identifiers.append(pl.concat([self.identifiers[0], *identifiers]).unique())
        events = pl.concat(found)
        if listed:
            events = self._of_listed(events, pl.concat(listed).unique(), skipped)
        events = counted_once(settle_times(with_births_from_ages(events), skipped), skipped)
        events = tidy(without_fills_of_orders(events, skipped), skipped)
        self.event_count += events.height
        return events

    def _chosen(self, present: list[tuple[Layout, Rows]], skipped: Skipped) -> Iterator[tuple[Layout, Table, Rows]]:
        for table in self._mapping.tables:
            if exports := [(layout, rows) for layout, rows in present if table in layout.tables]:
                latest = latest_versions(table, [rows for _, rows in exports], skipped)
                for (layout, _), rows in zip(exports, latest, strict=True):
                    yield layout, table, rows.where(rows.chosen_by(table))

    def _of_listed(self, events: pl.DataFrame, listed: pl.Series, skipped: Skipped) -> pl.DataFrame:
        self.listed += len(listed)
        self.unlisted += int((~events[SUBJECT].unique().is_in(listed.implode())).sum())
        events = skipped.leave_out(events, ~pl.col(SUBJECT).is_in(listed.implode()), why.UNKNOWN_PATIENT)
        bare = listed.to_frame().join(events.filter(of_kind(Kind.SEX)), on=SUBJECT, how="anti")
        unknown = bare.with_columns(kind=pl.lit(Kind.SEX), code=pl.lit(SEX_CODES["unknown"]))
        return pl.concat([events, conform(unknown, _ROW_SCHEMA)])


def _stage(layouts: list[Layout], lookups: list[LookupTable], skipped: Skipped, spool: Spool, bar: Bar) -> Staged:
    """Lookups that tell whose a row is come first. The others come last, when it is known what they are asked."""
    dictionaries = {one.name: one.read(skipped, spool) for one in lookups if one.matches and one.for_patients}
    staged, watch = Staged(), EventLimit()
    done, total = 0, sum(match.sheet.size() for layout in layouts for match in layout.matches)
    with (bar if total >= _WORTH_A_BAR else no_bar)("Reading (rows)", total) as advance:

        def see(layout: Layout, rows: Rows) -> None:
            """Shows progress, and refuses a patient with too many events as soon as they are seen."""
            nonlocal done
            if 0 < (done := done + rows.cells.height) < total:
                advance(done, "")
            # A filter may need a lookup that is not read yet.
            if not references(*(name for table in layout.tables for name in (*table.only, *table.unless))):
                rows = rows.where(layout.chosen(rows)) if layout.is_filtered else rows
                watch.see(layout.event_counts(rows.cells), [rows.origin().with_columns(rows.subjects)])

        for layout in layouts:
            wanted, on_batch = columns_in(*texts_of(*layout.tables), *layout.other_ids), partial(see, layout)
            staged[layout] = read_cells(layout.matches, wanted, skipped, spool, dictionaries, layout.patient, on_batch)
            refuse_repeated_stays(layout.patient, layout.other_ids, staged[layout])
        advance(total, "")
    for lookup in lookups:
        if lookup.name not in dictionaries:
            asked = _asked_of(lookup, staged)
            if lookup.matches:
                dictionaries[lookup.name] = lookup.read(skipped, spool, asked)
            elif asked is not None and not asked.is_empty():
                skipped.warn(f"No table serves as the lookup {lookup.name}, so codes may be missing or have no names.")
    return staged


def _other_cases(staged: Staged) -> pl.DataFrame:
    """Ids that a table of patients lists only in another letter case, as a database that ignores case allows."""
    if not any(layout.lists_patients for layout in staged):
        return ALIAS_SCHEMA.to_frame()
    found = (
        cells.select(pl.col(SUBJECT).unique(), listed=int(layout.lists_patients))
        for layout, whole in staged.items()
        for cells in whole.parts
    )
    ids = summed(found, "listed").with_columns(lower=pl.col(SUBJECT).str.to_lowercase())
    aliases = ids.filter(pl.col("listed") > 0).join(ids.filter(listed=0).rename({SUBJECT: "alias"}), "lower")
    if not aliases["alias"].is_unique().all():
        raise InputError(
            "Some rows have an id that, but for its letter case, is that of two listed patients; spell the ids alike, "
            "or set case_sensitive_ids = true in a file for --mapping."
        )
    return aliases.select(ALIAS_SCHEMA.names())


def _asked_of(lookup: LookupTable, staged: Staged) -> pl.Series | None:
    """The first keys that the tables ask a lookup for; None where that takes other work than reading a column."""
    is_nested = any(reference_in(use.keys[0]) for use in lookup.uses)
    if is_nested or any(table.split for layout in staged for table in layout.tables):
        return None
    asked = pl.Series(dtype=pl.String)
    for layout, whole in staged.items():
        asking = {use.keys[0] for use in references(*texts_of(*layout.tables)) if use.lookup == lookup.name}
        if present := list(filter(layout.matches[0].header.has, asking)):
            for cells in whole.parts:
                keys = (as_keys(Rows(whole, cells).text(name).unique()) for name in present)
                asked = pl.concat([asked, *keys]).unique()
    return asked.drop_nulls()


def _by_part(staged: Staged, aliases: pl.DataFrame, scratch: Path | None) -> Parts[list[pl.DataFrame]]:
    """Each part has its rows of each layout, under the ids as the table of patients lists them."""
    if not staged:
        return Parts([])
    as_listed = pl.col(SUBJECT).replace(aliases["alias"], aliases[SUBJECT])
    batches = {layout: whole.parts.map(lambda cells: cells.with_columns(as_listed)) for layout, whole in staged.items()}
    patients = summed((_weights(layout, cells) for layout in staged for cells in batches[layout]), "len")
    by_layout = (regrouped(batches[layout], patients, scratch).loaders for layout in staged)
    return Parts([partial(list, Parts(loaders)) for loaders in zip(*by_layout, strict=True)], scratch)


def _weights(layout: Layout, cells: pl.DataFrame) -> pl.DataFrame:
    """Long texts fill a part as many events do."""
    rows = cells.select(SUBJECT, len=pl.sum_horizontal(pl.col(pl.String).str.len_bytes()).cast(pl.Int64) // BYTES_A_ROW)
    long = rows.filter(pl.col("len") > 0)
    return pl.concat([layout.event_counts(cells), long])

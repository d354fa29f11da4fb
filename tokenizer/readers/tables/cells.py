"""Reads the cells of sheets that share a header, and puts them aside in batches."""

from collections.abc import Callable, Collection, Iterator, Mapping

import polars as pl

from tokenizer.errors import InputError
from tokenizer.extract.parts import Parts, Spool, Tables, gathered
from tokenizer.extract.skipped import BAD_ROW, NO_PATIENT, Skipped
from tokenizer.readers.tables.ids import read_subjects
from tokenizer.readers.tables.layouts import Match
from tokenizer.readers.tables.mapping import Text
from tokenizer.readers.tables.rows import PATH, SOURCE, SUBJECT, Dictionary, Rows, Whole
from tokenizer.readers.tables.sources.sheet import PLACE, SURPLUS
from tokenizer.readers.texts import plain

_NULLS = ["", "NULL", "null", "Null", "(null)", "[NULL]", "[null]", "<null>", "<NULL>", "\\N", "NaN", "nan", "NaT"]
_NULLS += ["<NA>", "#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"]


def read_cells(
    matches: list[Match],
    wanted: Collection[str],
    skipped: Skipped,
    spool: Spool,
    dictionaries: Mapping[str, Dictionary],
    patient: Text | None,
    on_batch: Callable[[Rows], None] = lambda rows: None,
) -> Whole:
    """Those of the `wanted` columns that there are, by plain name. With a `patient`, every row has its SUBJECT."""
    sheet, header = matches[0]
    name = sheet.name + (f" and {len(matches) - 1:,} more like it" if len(matches) > 1 else "")
    whole = Whole(name, header.dialect, header.delimiter, skipped, dictionaries)
    places: dict[str, int] = {}
    for at, column in enumerate(map(plain, header.names)):
        if column in wanted and places.setdefault(column, at) != at:
            raise InputError(f"{sheet.name} has two columns named {header.names[at]}; rename one.")
    schema = {**dict.fromkeys([*places, SOURCE, PATH], pl.String()), PLACE: pl.UInt32(), SURPLUS: pl.Int32()}

    def chunks() -> Iterator[pl.DataFrame]:
        yield pl.DataFrame(schema=schema)
        for match in matches:
            beside = {SOURCE: pl.lit(match.sheet.source), PATH: pl.lit(match.sheet.path.as_posix())}
            for chunk in match.sheet.chunks(match.header, places, skipped):
                chunk = chunk if SURPLUS in chunk else chunk.with_columns(pl.lit(0, pl.Int32).alias(SURPLUS))
                yield chunk.with_columns(**beside).select(list(schema))

    loaders, widths, blanks = [], [], list({*_NULLS, *header.dialect.blanks})
    for cells in gathered(chunks()):
        cells = cells.with_columns(pl.col(places).str.strip_chars().replace(blanks, None))
        if patient is not None:
            subjects = read_subjects(patient, rows := Rows(whole, cells))
            skipped.note_rows(NO_PATIENT, rows.where(subjects.is_null()).origin())
            cells = cells.with_columns(subjects).drop_nulls(SUBJECT)
        on_batch(Rows(whole, cells))
        widths.append(cells.select(SOURCE, SURPLUS).unique())
        loaders.append(spool.put(cells))
    whole.parts = _without_shifted(Parts(loaders), pl.concat(widths).unique(), skipped)
    return whole


def _without_shifted(batches: Tables, widths: pl.DataFrame, skipped: Skipped) -> Tables:
    """Blank cells past the header are harmless if every row ends so. In some rows only, their cells have shifted.

    One patient's shorter rows must not cost the others theirs, so the shifted must be the fewer, or all is refused.
    """
    if widths[SOURCE].is_unique().all():
        return batches
    least = widths.group_by(SOURCE).agg(pl.col(SURPLUS).min())
    usual = pl.col(SOURCE).replace_strict(least[SOURCE], least[SURPLUS], return_dtype=pl.Int32)
    is_shifted = (pl.col(SURPLUS) > usual).alias("#shifted")
    owners = (cells.select(SOURCE, is_shifted, SUBJECT if SUBJECT in cells else PLACE).unique() for cells in batches)
    shares = pl.concat(owners).unique().group_by(SOURCE).agg(share=pl.mean("#shifted")).filter(pl.col("share") >= 0.5)
    if not shares.is_empty():
        raise InputError(
            f"{shares[SOURCE].sort()[0].rpartition(',')[0]} has many rows that end in more blank cells than others "
            "do, so cells may have shifted; give every row as many cells as the header."
        )
    for cells in batches:
        skipped.note_rows(BAD_ROW, cells.filter(is_shifted).select(source=SOURCE, place=PLACE))
    return batches.map(lambda cells: cells.filter(~is_shifted))

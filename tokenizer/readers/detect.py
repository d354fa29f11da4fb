"""Recognizes an extract's format from its content, and hands it to the reader for it."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path

import polars as pl

from tokenizer.errors import InputError, UnknownTablesError
from tokenizer.extract.address import Address
from tokenizer.extract.events import DRUG_KINDS, Extract
from tokenizer.extract.parts import summed
from tokenizer.extract.skipped import FREE_TEXT, OTHER_CLASS, OTHER_FILE, Skipped
from tokenizer.progress import Bar, no_bar
from tokenizer.readers.exclusions import without
from tokenizer.readers.fhir.reader import read_fhir
from tokenizer.readers.files import JSON_ENDINGS, File, extract_files, holds_fhir, starts_as_fhir
from tokenizer.readers.meds.reader import read_meds
from tokenizer.readers.persons import one_chart_each
from tokenizer.readers.tables.mapping import Mapping, read_mapping
from tokenizer.readers.tables.recognize import read_if_tables
from tokenizer.readers.tables.sources.parquet import PARQUET_ENDINGS, ParquetSheet
from tokenizer.readers.texts import plain
from tokenizer.readers.tidy import FEW_PATIENTS

_FORMATS = "FHIR, MEDS, or tables in CSV, Parquet, Excel, SQLite or DuckDB"
_DATA = r"(?i)\.(csv|tsv|xlsx?|parquet|xml|ndjson|jsonl|bz2|zst|xz|7z|zip|part)(\.gz)?$"
_NOT_IN_MEDS = {"value", "valuenum", "result", "dose", "system", "codesystem", "sex", "gender", "birthdate", "display"}
_MUCH_TEXT = 0.1  # of the events


def read_extract(
    path: Path | Address,
    mapping: str | PathLike[str] | None = None,
    scratch: Path | None = None,
    bar: Bar = no_bar,
    excluded: Collection[str] = (),
) -> Extract:
    """`scratch` takes what does not fit in memory, in place of the system's temporary folder."""
    stated = Mapping() if mapping is None else read_mapping(mapping)
    if isinstance(path, Address):
        extract = read_if_tables(path, [], stated, scratch, bar)
        assert extract is not None  # a database without tables is refused
    else:
        with extract_files(path, scratch) as files:
            if not files:
                raise InputError(f"{path} is empty; give a folder of {_FORMATS}.")
            extract = _first_of(_readings(path, files, stated, scratch, bar), path)
            if extract is None:
                if json := list(filter(_is_json, files)):  # its reader can say best what is wrong with them
                    read_fhir(path, json, files, stated, Skipped(), scratch, bar)
                where = files[0].name if len(files) == 1 else path
                raise InputError(f"{where} is not in a format that cem reads; give {_FORMATS}.")
    extract = replace(one_chart_each(extract, stated), numbers=extract.numbers.clear())
    extract = without(extract, excluded) if excluded else extract
    _warn_of_doubts(extract)
    return extract


def _readings(path: Path, files: list[File], stated: Mapping, scratch: Path | None, bar: Bar) -> Iterator[Extract]:
    """In each format that the files hold, in order of choice."""
    if stated.tables and (tables := read_if_tables(path, files, stated, scratch, bar)):
        yield tables
        return
    parquet = [file for file in files if file.ends_with(*PARQUET_ENDINGS)]
    if _is_meds(parquet):
        described = [file for file in files if file.inside.parts[-2:] == ("metadata", "dataset.json")]
        yield read_meds(path, parquet, described, stated, _all_but(parquet + described, files, "MEDS"), scratch, bar)
        files = sorted(set(files).difference(parquet))
    named = set(filter(_is_json, files))
    unnamed = {file for file in files if file not in named and not _is_log(file) and holds_fhir(file)}
    json = sorted(named | unnamed)
    if unnamed or any(map(holds_fhir, json)):
        yield read_fhir(path, json, files, stated, _all_but(json, files, "FHIR"), scratch, bar)
        files = sorted(set(files).difference(json))
    if tables := read_if_tables(path, files, stated, scratch, bar):
        yield tables


def _first_of(readings: Iterator[Extract], path: Path) -> Extract | None:
    """One patient's file in a format of higher choice must not take the place of everyone else's."""
    first = next(readings, None)
    if first and first.patients.height <= FEW_PATIENTS:
        with suppress(UnknownTablesError):
            for other in readings:
                if not other.patients.join(first.patients, "subject_id", "anti").is_empty():
                    raise InputError(
                        f"{path} holds a few patients as {first.format}, and more as {other.format}; keep one format."
                    )
    return first


def _all_but(read: list[File], files: list[File], format: str) -> Skipped:
    skipped, others = Skipped(), sorted(set(files).difference(read))
    for file in others:
        skipped.note(OTHER_FILE, file.name)
    if data := [file for file in others if re.search(_DATA, file.path.name) and not _is_log(file)]:
        skipped.warn(f"The extract is read as {format}, which leaves out {len(data):,} files such as {data[0].name}.")
    return skipped


def _is_meds(parquet: list[File]) -> bool:
    if any(
        file.inside.parts[-2:] in (("metadata", "codes.parquet"), ("metadata", "subject_splits.parquet"))
        for file in parquet
    ):
        return True
    # By all files and not the first, which could be one patient's.
    headers = [set(ParquetSheet(file).schema) for file in parquet]
    fitting = [{"subject_id", "code"} <= names and _NOT_IN_MEDS.isdisjoint(map(plain, names)) for names in headers]
    if any(fitting) and not all(fitting):
        raise InputError(
            f"{parquet[fitting.index(True)].name} has the columns of MEDS, and {parquet[fitting.index(False)].name} "
            "has others; give them the same or, if they are tables of events, give --mapping events."
        )
    return any(fitting)


def _is_json(file: File) -> bool:
    return file.ends_with(*JSON_ENDINGS) and not _is_log(file)


def _is_log(file: File) -> bool:
    is_named = re.search(r"\b(log|error)s?\b", file.inside.name.lower().replace("_", " ")) is not None
    return is_named and not starts_as_fhir(file)


def _warn_of_doubts(extract: Extract) -> None:
    """These look across patients, and so change no event."""
    skipped = extract.skipped
    if count := skipped[OTHER_CLASS]:
        skipped.warn(
            f"{count:,} encounters have no class that is understood, and are read as ambulatory (first: "
            f"{skipped.places.get(OTHER_CLASS)}); name theirs under [encounter_classes] in a file for --mapping."
        )
    if skipped[FREE_TEXT] > _MUCH_TEXT * int(extract.patients["timed"].sum()):
        skipped.warn(
            f"{skipped[FREE_TEXT]:,} results are texts that are not understood, so their events have no value (first: "
            f"{skipped.places.get(FREE_TEXT)}); name those that matter under [answers] in a file for --mapping."
        )
    counts = (part.group_by("kind", "code", "display").agg(pl.len().cast(pl.Int64)) for part in extract.parts)
    names = summed(counts, "len").drop_nulls("display").group_by("kind", "code").agg("display", pl.col("len").sum())
    several = names.filter(pl.col("display").list.len() > 1).sort("len", "code", descending=True)
    if codes := [code for kind, code, displays, _ in several.iter_rows() if _are_unlike(displays, kind in DRUG_KINDS)]:
        skipped.warn(
            f"{len(codes):,} codes have names that seem to mean different things, most often {codes[0]}; each becomes "
            "one token under one name, so check that the codes tell the concepts apart."
        )


def _are_unlike(names: list[str], of_drug: bool) -> bool:
    """Names of one thing share a word. Those of one drug start alike, since a combination shares its parts' words."""
    words = [re.findall(r"\b[^\W\d_]{4}", name.lower()) for name in names]
    stems = [set(found[:1] if of_drug else found) for found in words if found]
    return len(stems) > 1 and not set.intersection(*stems)

"""Reads a MEDS dataset, with its splits and descriptions, into the event table, a part at a time."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import polars as pl

from tokenizer.errors import InputError
from tokenizer.extract import parts
from tokenizer.extract.events import (
    IDENTIFIER_SCHEMA,
    NUMBER_SCHEMA,
    Extract,
    conform,
)
from tokenizer.extract.skipped import NO_PATIENT, Skipped
from tokenizer.progress import Bar, in_megabytes
from tokenizer.readers.files import File
from tokenizer.readers.json_files import json_documents
from tokenizer.readers.local_terms import LocalTerms
from tokenizer.readers.meds.columns import (
    OTHER_NAMES,
    as_texts,
    patients_in,
    record_numbers,
    rows_in,
    slices_of,
    subject_ids,
)
from tokenizer.readers.meds.meanings import events_in
from tokenizer.readers.texts import one_line
from tokenizer.readers.tidy import EventLimit, refuse_too_many_events

_SPLIT_FILES = ("subject_splits.parquet", "patient_splits.parquet")


def read_meds(
    root: Path,
    files: list[File],
    described: list[File],
    terms: LocalTerms,
    skipped: Skipped,
    scratch: Path | None,
    bar: Bar,
) -> Extract:
    """MEDS keeps a patient in one shard, but the guarantee must not rest on that, so the rows are grouped anew."""
    metadata = [file for file in files if file.path.parent.name == "metadata"]
    shards = [file for file in files if file.path.parent.name != "metadata"]
    if not shards:
        raise InputError(f"{root} has no MEDS event files; put them under its data folder.")
    by_folder = parts.summed(_counted(shards), "len")
    training_ids = _training_ids(root, by_folder, [file for file in metadata if file.path.name in _SPLIT_FILES])
    patients = by_folder.group_by("subject_id").agg(pl.col("len").sum())
    refuse_too_many_events(patients, (rows for file in shards for rows in rows_in(file)))
    modifiers = _code_modifiers(described)
    descriptions = _descriptions([file for file in metadata if file.path.name == "codes.parquet"], modifiers)
    skipped_by_part, ids = list[Skipped](), [pl.DataFrame(schema={"subject_id": pl.String})]

    def events_of(rows: pl.DataFrame) -> pl.DataFrame:
        skipped_by_part.append(Skipped())
        events = events_in(rows, descriptions, terms, skipped_by_part[-1])
        ids.append(events.select(pl.col("subject_id").unique()))
        return events

    def batches() -> Iterator[pl.DataFrame]:
        with in_megabytes("Reading", sizes := [file.path.stat().st_size for file in shards], bar) as on_progress:
            for number, file in enumerate(shards):
                for rows in rows_in(file, modifiers):
                    yield skipped.leave_out(rows, pl.col("subject_id").is_null(), NO_PATIENT)
                on_progress(number, sizes[number])

    events = parts.spooled(parts.regrouped(batches(), patients, scratch).map(events_of), bar)
    skipped.add_parts(skipped_by_part)
    if (subjects := pl.concat(ids)).is_empty():
        raise InputError(f"{root} holds no events; check that the export finished.")
    numbers = pl.concat([NUMBER_SCHEMA.to_frame(), *(found for file in shards for found in record_numbers(file))])
    texts = pl.concat([subjects.with_columns(text="subject_id"), numbers.select("subject_id", text="number").unique()])
    identifiers = conform(
        texts.join(subjects, "subject_id", "semi").with_columns(kind=pl.lit("identifier")), IDENTIFIER_SCHEMA
    )
    return Extract("MEDS", events, identifiers, skipped, training_ids, numbers=numbers)


def _counted(shards: list[File]) -> Iterator[pl.DataFrame]:
    watch = EventLimit()
    for file in shards:
        for counts in patients_in(file):
            watch.see(counts, rows_in(file))
            yield counts


def _training_ids(root: Path, rows: pl.DataFrame, split_files: list[File]) -> frozenset[str] | None:
    if split_files:
        tables = ((table, file) for file in split_files for table in slices_of(file, ("subject_id", "split")))
        splits = pl.concat(t.select(subject_ids(t, file), pl.col("split").cast(pl.String)) for t, file in tables)
    elif rows["folder"].is_not_null().any():
        if rows["folder"].has_nulls():
            raise InputError(f"{root} has event files both inside and outside split folders; put all on one side.")
        splits = rows.select("subject_id", split="folder")
    else:
        return None
    only_train = splits.group_by("subject_id").agg(train=pl.col("split").eq_missing("train").all())
    return frozenset(only_train.filter("train")["subject_id"].drop_nulls())


def _code_modifiers(described: list[File]) -> tuple[str, ...]:
    """The columns that dataset.json declares to be a part of the code."""
    names: set[str] = set()
    for file in described:
        with suppress(InputError, AttributeError, TypeError):  # nothing else in it is needed
            for _, stated in json_documents(file):
                names.update(map(str, stated.get("code_modifier_columns") or ()))
    return tuple(sorted(OTHER_NAMES.get(name, name) for name in names))


def _descriptions(files: list[File], modifiers: tuple[str, ...]) -> pl.DataFrame:
    """Rivals are refused, since any choice would let one more row rename a code in every chart."""
    named = pl.DataFrame(schema={"code": pl.String, "display": pl.String, "unit": pl.String})
    for file in files:
        codes = pl.concat(slices_of(file, ("code",), ("description", "unit")))
        unit = pl.when("unit" not in modifiers).then(as_texts(codes["unit"]))  # a modifier is each event's to state
        codes = codes.select(one_line(codes["code"].cast(pl.String)), display=as_texts(codes["description"]), unit=unit)
        named = pl.concat([named, codes.drop_nulls("code")])
        for column, what in (("display", "description"), ("unit", "unit")):
            if not named.select("code", column).drop_nulls().unique()["code"].is_unique().all():
                raise InputError(f"{file.name} gives a code a second {what}; keep one for each code.")
    return named.group_by("code").max()

"""Reads a MEDS dataset, with its splits and descriptions, into the event table, a part at a time."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

from tokenizer.errors import InputError
from tokenizer.extract import parts
from tokenizer.extract.distinct import map_distinct
from tokenizer.extract.events import IDENTIFIER_SCHEMA, NUMBER_SCHEMA, SCHEMA, Extract, conform
from tokenizer.extract.skipped import NO_PATIENT, Skipped
from tokenizer.progress import Bar, in_megabytes
from tokenizer.readers.files import File, json_documents
from tokenizer.readers.local_terms import LocalTerms
from tokenizer.readers.meds.meanings import STATUSES, events_in
from tokenizer.readers.prescriptions import doses_per_day
from tokenizer.readers.tables.ids import names_a_person
from tokenizer.readers.tables.sources.parquet import ParquetSheet
from tokenizer.readers.tables.sources.sheet import PLACE
from tokenizer.readers.texts import one_line, plain, whole_numbers
from tokenizer.readers.tidy import EventLimit, refuse_too_many_events

_SPLIT_FILES = ("subject_splits.parquet", "patient_splits.parquet")
_SPLITS = ("train", "tuning", "held_out")
_TEXT_COLUMNS = ("unit", "text_value", "route", "kind", "category", "qualifier", "qualifier_display")
# Converters add these. They are passed over if they hold lists.
_ADDED_COLUMNS = ("table", "visit_id", "race", "ethnicity", "comparator", *STATUSES)
_ADDED_NUMBERS = ("concept_id", "supply_days", "refills", "doses_per_day")
_OTHER_NAMES = {"patient_id": "subject_id", "table_name": "table", "visit_occurrence_id": "visit_id"}
_OTHER_NAMES |= dict.fromkeys(("end_time", "end_datetime", "visit_end_datetime", "stop"), "end")
_OTHER_NAMES |= {"days_supply": "supply_days", "sig": "frequency", "doses_per_24_hrs": "doses_per_day"}
_OTHER_NAMES |= {"operator": "comparator", "valueuom": "unit"}
_REQUIRED = ("subject_id", "time", "code")
_OPTIONAL = ("numeric_value", "end", "frequency", *_TEXT_COLUMNS, *_ADDED_COLUMNS, *_ADDED_NUMBERS)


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
    refuse_too_many_events(patients, (rows for file in shards for rows in _rows_in(file)))
    modifiers = _code_modifiers(described)
    descriptions = _descriptions([file for file in metadata if file.path.name == "codes.parquet"], modifiers)
    ids = [pl.DataFrame(schema={"subject_id": pl.String})]

    def events_of(rows: pl.DataFrame, left_out: Skipped) -> pl.DataFrame:
        events = events_in(rows, descriptions, terms, left_out)
        ids.append(events.select(pl.col("subject_id").unique()))
        return events

    def batches() -> Iterator[pl.DataFrame]:
        with in_megabytes("Reading", sizes := [file.path.stat().st_size for file in shards], bar) as on_progress:
            for number, file in enumerate(shards):
                for rows in _rows_in(file, modifiers):
                    yield skipped.leave_out(rows, pl.col("subject_id").is_null(), NO_PATIENT)
                on_progress(number, sizes[number])

    events = parts.events_by_part(parts.regrouped(batches(), patients, scratch), events_of, skipped, bar)
    if (subjects := pl.concat(ids)).is_empty():
        raise InputError(f"{root} holds no events; check that the export finished.")
    numbers = pl.concat([NUMBER_SCHEMA.to_frame(), *(found for file in shards for found in _record_numbers(file))])
    texts = pl.concat([subjects.with_columns(text="subject_id"), numbers.select("subject_id", text="number").unique()])
    identifiers = conform(
        texts.join(subjects, "subject_id", "semi").with_columns(kind=pl.lit("identifier")), IDENTIFIER_SCHEMA
    )
    return Extract("MEDS", events, identifiers, skipped, training_ids, numbers=numbers)


def _counted(shards: list[File]) -> Iterator[pl.DataFrame]:
    """Each patient's number of rows, and the split that the file's folder names."""
    watch = EventLimit()
    for file in shards:
        folder = next((part for part in reversed(file.inside.parts[:-1]) if part in _SPLITS), None)
        for table in _slices_of(file, ("subject_id",)):
            counts = table.group_by("subject_id").agg(pl.len().cast(pl.Int64))
            counts = counts.with_columns(_subject_ids(counts, file)).drop_nulls()
            watch.see(counts, _rows_in(file))
            yield counts.with_columns(folder=pl.lit(folder, pl.String))


def _training_ids(root: Path, rows: pl.DataFrame, split_files: list[File]) -> frozenset[str] | None:
    if split_files:
        tables = ((table, file) for file in split_files for table in _slices_of(file, ("subject_id", "split")))
        splits = pl.concat(t.select(_subject_ids(t, file), pl.col("split").cast(pl.String)) for t, file in tables)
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
    return tuple(sorted(_OTHER_NAMES.get(name, name) for name in names))


def _descriptions(files: list[File], modifiers: tuple[str, ...]) -> pl.DataFrame:
    """Rivals are refused, since any choice would let one more row rename a code in every chart."""
    named = pl.DataFrame(schema={"code": pl.String, "display": pl.String, "unit": pl.String})
    for file in files:
        codes = pl.concat(_slices_of(file, ("code",), ("description", "unit")))
        unit = pl.when("unit" not in modifiers).then(_as_texts(codes["unit"]))  # a modifier is each event's to state
        codes = codes.select(
            one_line(codes["code"].cast(pl.String)), display=_as_texts(codes["description"]), unit=unit
        )
        named = pl.concat([named, codes.drop_nulls("code")])
        for column, what in (("display", "description"), ("unit", "unit")):
            if not named.select("code", column).drop_nulls().unique()["code"].is_unique().all():
                raise InputError(f"{file.name} gives a code a second {what}; keep one for each code.")
    return named.group_by("code").max()


def _slices_of(file: File, required: tuple[str, ...], optional: tuple[str, ...] = ()) -> Iterator[pl.DataFrame]:
    schema = (sheet := ParquetSheet(file)).schema
    columns = {name: pl.nth(at) for at, name in enumerate(schema)}
    if isinstance(added := schema.get("properties"), pl.Struct):  # where early versions of MEDS kept further columns
        columns = {field.name: pl.col("properties").struct[field.name] for field in added.fields} | columns
    columns = {new: columns[old] for old, new in _OTHER_NAMES.items() if old in columns} | columns
    if missing := [name for name in required if name not in columns]:
        raise InputError(f"{file.name} has no {missing[0]} column; give Parquet files that follow the MEDS schema.")
    return sheet.slices({name: columns.get(name, pl.lit(None)) for name in (*required, *optional)})


def _record_numbers(file: File) -> Iterator[pl.DataFrame]:
    """Further columns that tell who a subject is, such as `mrn`."""
    names = list(filter(names_a_person, schema := ParquetSheet(file).schema))
    for name in set(names) - {"subject_id" if "subject_id" in schema else "patient_id"}:
        for table in _slices_of(file, ("subject_id", name)):
            numbers = table.select(_subject_ids(table, file), number=_as_texts(table[name]), place=PLACE).drop_nulls()
            numbers = numbers.unique(["subject_id", "number"], keep="first")
            yield conform(
                numbers.with_columns(issuer=pl.lit(plain(name)), source=pl.lit(f"{file.name}, row")), NUMBER_SCHEMA
            )


def _rows_in(file: File, modifiers: tuple[str, ...] = ()) -> Iterator[pl.DataFrame]:
    """`modifier` joins those of the `modifiers` that are not read in another way."""
    others = [name for name in modifiers if name not in (*_REQUIRED, *_OPTIONAL)]
    for table in _slices_of(file, _REQUIRED, (*_OPTIONAL, *others)):
        texts = (_as_texts(table[name]).replace("", None) for name in others)
        joined = pl.concat_str(pl.lit(None, pl.String), *texts, separator="//", ignore_nulls=True)
        rows = _checked(table, file).with_columns(modifier=joined)
        yield rows.with_columns(one_line(rows[name]) for name in ("code", "modifier", *_TEXT_COLUMNS, *_ADDED_COLUMNS))


def _subject_ids(table: pl.DataFrame, file: File) -> pl.Series:
    """Ids that passed through a float are read if no digit can have been lost."""
    ids = whole_numbers(_as_texts(written := table["subject_id"]))
    stated = written.fill_nan(None).count() if written.dtype.is_float() else written.count()
    is_rounded = written.dtype == pl.Float32 and (written.fill_nan(None).abs() >= 2**24).any()
    is_fraction = written.dtype.is_float() and ids.str.contains(r"[^-\d]").any()
    if ids.count() < stated or is_rounded or is_fraction:
        raise InputError(
            f"{file.name} stores subject_id as {written.dtype} in a way that can merge or split patients; store "
            "integers."
        )
    return ids


def _checked(table: pl.DataFrame, file: File) -> pl.DataFrame:
    time_type, value_type = table.schema["time"], table.schema["numeric_value"]
    if time_type not in (pl.Datetime, pl.Date, pl.Null):
        raise InputError(f"{file.name} stores time as {time_type}; store it as a timestamp, as MEDS requires.")
    if not (value_type.is_numeric() or value_type == pl.Null):
        raise InputError(f"{file.name} stores numeric_value as {value_type}; store it as a float, as MEDS requires.")
    if nested := [name for name in ("code", *_TEXT_COLUMNS) if table.schema[name].is_nested()]:
        raise InputError(f"{file.name} stores lists in its {nested[0]} column; store one text per row.")
    try:
        numbers = {name: _as_texts(table[name]).cast(SCHEMA[name], strict=False) for name in _ADDED_NUMBERS}
        stated = map_distinct(_as_texts(table["frequency"]), doses_per_day, pl.Float64)
        numbers["doses_per_day"] = numbers["doses_per_day"].fill_null(stated)
        return table.select(
            _subject_ids(table, file),
            pl.col("time").cast(pl.Datetime("us")),
            # Through text, so that a 32-bit 1.3 becomes 1.3 and not 1.2999999523.
            pl.col("numeric_value").cast(pl.String).cast(pl.Float64).fill_nan(None),
            _ends(table["end"]),
            *(_as_texts(table[name]) for name in ("code", *_TEXT_COLUMNS, *_ADDED_COLUMNS)),
            **numbers,
            source=pl.lit(f"{file.name}, row"),
            place=PLACE,
        )
    except pl.exceptions.PolarsError:
        raise InputError(
            f"{file.name} has a text column that is not UTF-8; store its codes and texts as strings."
        ) from None


def _as_texts(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        return pl.repeat(None, len(column), dtype=pl.String, eager=True).alias(column.name)
    return whole_numbers(column.fill_nan(None).cast(pl.String)) if column.dtype.is_float() else column.cast(pl.String)


def _ends(ends: pl.Series) -> pl.Series:
    """Some converters store them as text. Each is read alone, so that no row's spelling decides another's."""
    if ends.dtype in (pl.Datetime, pl.Null):
        return ends.cast(pl.Datetime("us"))
    return map_distinct(_as_texts(ends), _end_in, pl.Datetime).cast(pl.Datetime("us"))


def _end_in(written: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        end = datetime.fromisoformat(written) + timedelta(seconds=86_399 if len(written) == len("2020-01-31") else 0)
        return end.astimezone(UTC).replace(tzinfo=None) if end.tzinfo else end
    return None

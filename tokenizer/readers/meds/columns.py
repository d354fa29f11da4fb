"""The columns of a MEDS file, under one name and in one type each."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import polars as pl

from tokenizer.errors import InputError
from tokenizer.extract.distinct import map_distinct
from tokenizer.extract.events import (
    NUMBER_SCHEMA,
    SCHEMA,
    conform,
)
from tokenizer.readers.files import File
from tokenizer.readers.prescriptions import doses_per_day
from tokenizer.readers.tables.ids import names_a_person
from tokenizer.readers.tables.sources.parquet import ParquetSheet
from tokenizer.readers.tables.sources.sheet import PLACE
from tokenizer.readers.texts import one_line, plain, whole_numbers

_SPLITS = ("train", "tuning", "held_out")
_TEXT_COLUMNS = ("unit", "text_value", "route", "kind", "category", "qualifier", "qualifier_display")
# Converters add these. They are passed over if they hold lists.
STATUSES = ("status", "verification_status", "clinical_status", "certainty", "condition_status_concept_id")
_ADDED_COLUMNS = ("table", "visit_id", "race", "ethnicity", "comparator", *STATUSES)
_ADDED_NUMBERS = ("concept_id", "supply_days", "refills", "doses_per_day")
OTHER_NAMES = {"patient_id": "subject_id", "table_name": "table", "visit_occurrence_id": "visit_id"}
OTHER_NAMES |= dict.fromkeys(("end_time", "end_datetime", "visit_end_datetime", "stop"), "end")
OTHER_NAMES |= {"days_supply": "supply_days", "sig": "frequency", "doses_per_24_hrs": "doses_per_day"}
OTHER_NAMES |= {"operator": "comparator", "valueuom": "unit"}
_REQUIRED = ("subject_id", "time", "code")
_OPTIONAL = ("numeric_value", "end", "frequency", *_TEXT_COLUMNS, *_ADDED_COLUMNS, *_ADDED_NUMBERS)


def slices_of(file: File, required: tuple[str, ...], optional: tuple[str, ...] = ()) -> Iterator[pl.DataFrame]:
    schema = (sheet := ParquetSheet(file)).schema
    columns = {name: pl.nth(at) for at, name in enumerate(schema)}
    if isinstance(added := schema.get("properties"), pl.Struct):  # where early versions of MEDS kept further columns
        columns = {field.name: pl.col("properties").struct[field.name] for field in added.fields} | columns
    columns = {new: columns[old] for old, new in OTHER_NAMES.items() if old in columns} | columns
    if missing := [name for name in required if name not in columns]:
        raise InputError(f"{file.name} has no {missing[0]} column; give Parquet files that follow the MEDS schema.")
    return sheet.slices({name: columns.get(name, pl.lit(None)) for name in (*required, *optional)})


def patients_in(file: File) -> Iterator[pl.DataFrame]:
    """Each one's number of rows, and the split that the file's folder names."""
    folder = next((part for part in reversed(file.inside.parts[:-1]) if part in _SPLITS), None)
    for table in slices_of(file, ("subject_id",)):
        counts = table.group_by("subject_id").len()
        counts = counts.with_columns(subject_ids(counts, file)).drop_nulls()
        yield counts.select("subject_id", pl.col("len").cast(pl.Int64), folder=pl.lit(folder, pl.String))


def record_numbers(file: File) -> Iterator[pl.DataFrame]:
    """Further columns that tell who a subject is, such as `mrn`."""
    names = list(filter(names_a_person, schema := ParquetSheet(file).schema))
    for name in set(names) - {"subject_id" if "subject_id" in schema else "patient_id"}:
        for table in slices_of(file, ("subject_id", name)):
            numbers = table.select(subject_ids(table, file), number=as_texts(table[name]), place=PLACE).drop_nulls()
            numbers = numbers.unique(["subject_id", "number"], keep="first")
            yield conform(
                numbers.with_columns(issuer=pl.lit(plain(name)), source=pl.lit(f"{file.name}, row")), NUMBER_SCHEMA
            )


def rows_in(file: File, modifiers: tuple[str, ...] = ()) -> Iterator[pl.DataFrame]:
    """`modifier` joins those of the `modifiers` that are not read in another way."""
    others = [name for name in modifiers if name not in (*_REQUIRED, *_OPTIONAL)]
    for table in slices_of(file, _REQUIRED, (*_OPTIONAL, *others)):
        texts = (as_texts(table[name]).replace("", None) for name in others)
        joined = pl.concat_str(pl.lit(None, pl.String), *texts, separator="//", ignore_nulls=True)
        rows = _checked(table, file).with_columns(modifier=joined)
        yield rows.with_columns(one_line(rows[name]) for name in ("code", "modifier", *_TEXT_COLUMNS, *_ADDED_COLUMNS))


def subject_ids(table: pl.DataFrame, file: File) -> pl.Series:
    """Ids that passed through a float are read if no digit can have been lost."""
    ids = whole_numbers(as_texts(written := table["subject_id"]))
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
        numbers = {name: as_texts(table[name]).cast(SCHEMA[name], strict=False) for name in _ADDED_NUMBERS}
        stated = map_distinct(as_texts(table["frequency"]), doses_per_day, pl.Float64)
        numbers["doses_per_day"] = numbers["doses_per_day"].fill_null(stated)
        return table.select(
            subject_ids(table, file),
            pl.col("time").cast(pl.Datetime("us")),
            # Through text, so that a 32-bit 1.3 becomes 1.3 and not 1.2999999523.
            pl.col("numeric_value").cast(pl.String).cast(pl.Float64).fill_nan(None),
            _ends(table["end"]),
            *(as_texts(table[name]) for name in ("code", *_TEXT_COLUMNS, *_ADDED_COLUMNS)),
            **numbers,
            source=pl.lit(f"{file.name}, row"),
            place=PLACE,
        )
    except pl.exceptions.PolarsError:
        raise InputError(
            f"{file.name} has a text column that is not UTF-8; store its codes and texts as strings."
        ) from None


def as_texts(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        return pl.repeat(None, len(column), dtype=pl.String, eager=True).alias(column.name)
    return whole_numbers(column.fill_nan(None).cast(pl.String)) if column.dtype.is_float() else column.cast(pl.String)


def _ends(ends: pl.Series) -> pl.Series:
    """Some converters store them as text. Each is read alone, so that no row's spelling decides another's."""
    if ends.dtype in (pl.Datetime, pl.Null):
        return ends.cast(pl.Datetime("us"))
    return map_distinct(as_texts(ends), _end_in, pl.Datetime).cast(pl.Datetime("us"))


def _end_in(written: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        end = datetime.fromisoformat(written) + timedelta(seconds=86_399 if len(written) == len("2020-01-31") else 0)
        return end.astimezone(UTC).replace(tzinfo=None) if end.tzinfo else end
    return None

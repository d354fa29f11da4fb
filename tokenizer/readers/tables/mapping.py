"""The mapping file, which says what each table's columns mean, and the columns and lookups that it refers to.

`docs/mappings.md` is its manual.
"""

import codecs
import re
from collections.abc import Iterator
from os import PathLike
from typing import Annotated, Literal, NamedTuple, Self

import polars as pl
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from tokenizer.errors import InputError
from tokenizer.readers.kinds import kind_named
from tokenizer.readers.local_terms import LocalTerms
from tokenizer.readers.texts import plain
from tokenizer.toml_files import CONFIGS, find_toml, read_toml

SHIPPED = CONFIGS / "mappings"
_DEEPEST = 16
HOLE = re.compile(r"\{([^{}]+)\}")
_LOOKUP = re.compile(r"(\w+)\(((?:[^()]|\([^()]*\))+?)\)\.(.+)")
_WORD_KEYS = ("kind", "system", "category", "encounter_class")


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


class Cell(_Section):
    """The long form of a text: a `column`, a `fixed` text, or what a regular expression finds in the file's `path`.

    It may be cut by `pattern` and translated by `map`.
    """

    column: str | None = None
    pattern: str | None = None
    map: dict[str, str] | None = None
    fixed: str | None = None
    path: str | None = None

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if [self.column, self.fixed, self.path].count(None) != 2:
            raise ValueError("needs one of column, fixed and path")
        try:
            for pattern in filter(None, (self.pattern, self.path)):
                pl.Series(["x"]).str.extract(pattern)
        except pl.exceptions.PolarsError:
            raise ValueError("has a pattern that is not a regular expression") from None
        return self


# A plain string is a column, a `lookup(column).field`, or a "{template}" of those. Of a list, the first filled counts.
Text = str | Cell | Annotated[list[str | Cell], Field(min_length=1)]


class Offset(_Section):
    after: "Text | Offset | None" = None
    by: Text
    unit: Literal["seconds", "minutes", "hours", "days", "years"]
    backwards: bool = False


Time = Text | Offset
DateNumbers = Literal["unix-seconds", "unix-milliseconds", "unix-days", "sas-seconds", "sas-days", "excel", "julian"]


class Dialect(_Section):
    """How files were saved. Whatever is not set is found out, or asked for."""

    encoding: str = "utf-8-sig"
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None = None
    quotes: bool = True
    multiline: bool = False
    blanks: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None
    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    date_numbers: DateNumbers | None = None
    latest_year: Annotated[int, Field(ge=1900, le=2300)] | None = None
    keep_leading_zeros: bool | None = None

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, name: str) -> str:
        try:
            b"ab".decode(name, errors="replace")
        except (LookupError, UnicodeError):
            raise ValueError("is not the name of an encoding, such as cp1252") from None
        return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name

    def over(self, other: "Dialect") -> "Dialect":
        stated = (part.model_dump(include=set(Dialect.model_fields), exclude_unset=True) for part in (other, self))
        return Dialect.model_validate(next(stated) | next(stated))

    def remedy(self, change: str, setting: str) -> str:
        return f"{change}, or set {setting} in a file for --mapping"


class Source(Dialect):
    """Without `file`, any file that has the columns."""

    file: str | None = None
    only: dict[str, list[str]] = {}
    unless: dict[str, list[str]] = {}


class Lookup(Source):
    key: str | Annotated[list[str], Field(min_length=1)]
    patient: Text | None = None
    fields: dict[str, Text] = {}
    may_lack: list[str] = []

    @property
    def keys(self) -> list[str]:
        return [self.key] if isinstance(self.key, str) else self.key


class Measure(_Section):
    """What one column of a wide table holds."""

    code: str
    display: str | None = None
    unit: str | None = None
    kind: str | None = None
    once: bool = False


class Table(Source):
    patient: Text
    row_id: Text | None = None
    updated: Text | None = None
    split: dict[str, Annotated[str, Field(min_length=1)]] = {}

    sex: Text | None = None
    race: Text | None = None
    ethnicity: Text | None = None
    birth: Time | None = None
    age: Text | None = None
    age_at: Time | None = None
    death: Time | None = None
    deceased: Text | None = None
    names: list[Text] = []
    identifiers: list[Text] = []
    contacts: list[Text] = []
    addresses: list[Text] = []

    # In these four a plain string is the text itself.
    kind: Text | None = None
    system: Text | None = None
    category: Text | None = None
    encounter_class: Text | None = Field(None, alias="class")

    time: Time | None = None
    clock: Text | None = None
    end: Time | None = None
    exact_ends: bool = False
    status: Text | None = None
    encounter: Text | None = None
    code: Text | None = None
    display: Text | None = None
    concept_id: Text | None = None
    value: Text | None = None
    comparator: Text | None = None
    unit: Text | None = None
    answer: Text | None = None
    answer_display: Text | None = None
    route: Text | None = None
    route_display: Text | None = None
    supply_days: Text | None = None
    refills: Text | None = None
    doses_per_day: Text | None = None
    columns: dict[str, Measure] = {}
    once: bool = False

    @property
    def has_events(self) -> bool:
        return bool(self.kind or self.code or self.columns)

    @property
    def tells_of_patients(self) -> bool:
        return bool(self.sex or self.birth or self.age)

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        kinds = (self.kind, *(measure.kind for measure in self.columns.values()))
        if any(isinstance(kind, str) and kind_named(kind) is None for kind in kinds):
            raise ValueError("has a kind that is not one, such as observation, condition, procedure or encounter")
        if self.updated and not self.row_id:
            raise ValueError("has updated, and so needs row_id")
        if not (
            self.has_events or self.tells_of_patients or self.death or self.deceased or self.race or self.ethnicity
        ):
            raise ValueError("needs code, columns or kind for events, or sex, birth, age or death")
        return self


class Mapping(Dialect, LocalTerms):
    """With `optional`, tables and columns may be absent. Without tables, the format is recognized as usual."""

    format_version: Literal[1] = 1
    name: str = "tables"
    optional: bool = False
    schemas: list[str] = []
    unread: list[str] = []
    lookups: dict[str, Lookup] = {}
    tables: list[Table] = []


def read_mapping(name_or_file: str | PathLike[str]) -> Mapping:
    path = find_toml(name_or_file, SHIPPED)
    if _has_levels(stated := read_toml(path), _DEEPEST):
        raise InputError(f"{path} is nested more than {_DEEPEST} levels deep; simplify it.")
    try:
        return Mapping.model_validate(stated)
    except ValidationError as error:
        # A union gives one fault for each of its forms, and the most specific is the one to tell.
        fault = min(error.errors(), key=lambda fault: (not fault["type"].startswith(("value", "extra")), fault["loc"]))
        steps = (str(step + 1) if isinstance(step, int) else step for step in fault["loc"])
        where = ".".join(step for step in steps if step.isalnum() or ("_" in step and "[" not in step))
        message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
        told = {"extra_forbidden": "is not a key of a mapping", "missing": "is missing"}.get(fault["type"], message)
        raise InputError(f"{path}: {where.removesuffix('.str')} {told}; correct it.") from None


def _has_levels(value: object, levels: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return not levels or any(_has_levels(each, levels - 1) for each in inner)


class Reference(NamedTuple):
    """A field of the row of another table. Each of the `keys` is a column, or another such reference."""

    lookup: str
    keys: list[str]
    field: str


def reference_in(written: str) -> Reference | None:
    found = _LOOKUP.fullmatch(written.strip())
    return Reference(found[1], re.split(r",(?![^(]*\))", found[2]), found[3]) if found else None


def _named(*texts: Time | None) -> Iterator[Reference | str]:
    for text in texts:
        if isinstance(text, str):
            for written in HOLE.findall(text) or [text]:
                yield (reference := reference_in(written)) or written
                yield from _named(*reference.keys) if reference else ()
        elif isinstance(text, Cell):
            yield from _named(text.column)
        elif isinstance(text, Offset):
            yield from _named(text.after, text.by)
        elif text:
            yield from _named(*text)


def references(*texts: Time | None) -> list[Reference]:
    return [named for named in _named(*texts) if isinstance(named, Reference)]


def columns_in(*texts: Time | None) -> dict[str, str]:
    """From their plain names to the mapping's spelling."""
    return {plain(named): named.strip() for named in _named(*texts) if isinstance(named, str)}


def described(text: Time | None) -> str:
    return " and ".join(columns_in(text).values())


_OTHER_KEYS = {*Source.model_fields, "columns", "split", "once", "exact_ends"}


def texts_of(*tables: Table) -> list[Time]:
    """All that refer to columns."""
    texts: list[Time] = []
    for table in tables:
        texts += [*table.only, *table.unless, *table.columns, *table.split]
        for key, value in table:
            if key not in _OTHER_KEYS and value:
                parts = value if isinstance(value, list) else [value]
                texts += [part for part in parts if not (key in _WORD_KEYS and isinstance(part, str))]
    return texts

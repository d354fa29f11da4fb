"""What the texts of a mapping come to in each row. Only a lookup, or a tally, sees beyond the row."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import polars as pl

from tokenizer.errors import InputError
from tokenizer.extract.distinct import map_distinct
from tokenizer.extract.parts import Tables
from tokenizer.extract.skipped import Skipped
from tokenizer.readers.tables.mapping import HOLE, Cell, Dialect, Reference, Source, Text, described, reference_in
from tokenizer.readers.tables.sources.sheet import PLACE
from tokenizer.readers.texts import as_keys, plain, whole_numbers

SOURCE, PATH, SUBJECT = "#source", "#path", "subject_id"  # beside the cells; a plain name has no underscore
# Blank in a result, a unit, an id, an age or a time. A code may well be "NA", and a result may be "None".
BLANKS = ["NA", "N/A", "n/a", "-", ".", "?", "___"]
BLANKS_AND_NONE = [*BLANKS, "None"]


class Dictionary(NamedTuple):
    """A lookup's rows, one for each key. With SUBJECT among the keys, a patient sees only their own."""

    rows: pl.DataFrame
    keys: list[str]


@dataclass
class Whole:
    """The table that some rows are from."""

    name: str
    dialect: Dialect
    delimiter: str | None
    skipped: Skipped
    dictionaries: Mapping[str, Dictionary]
    parts: Tables = field(init=False)  # of its cells, once all are read
    _tallies: dict[str, Counter[str]] = field(default_factory=dict)

    def tally(self, question: str, count: Callable[["Rows"], Mapping[str, int]]) -> Counter[str]:
        """The sum of `count` over all the table's rows, worked out once for each `question`.

        This is the only way in which one patient's rows bear on another's. Further rows can only add to a tally, and
        whoever reads it must refuse the extract rather than change their mind: see docs/mappings.md.
        """
        if question not in self._tallies:
            self._tallies[question] = sum((Counter(count(Rows(self, part))) for part in self.parts), Counter[str]())
        return self._tallies[question]


@dataclass(frozen=True)
class Rows:
    whole: Whole
    cells: pl.DataFrame

    @property
    def subjects(self) -> pl.Series:
        return self.cells[SUBJECT]

    def columns(self) -> list[pl.Series]:
        return [column for column in self.cells if column.name == plain(column.name)]

    def where(self, chosen: pl.Series) -> "Rows":
        return replace(self, cells=self.cells.filter(chosen))

    def origin(self) -> pl.DataFrame:
        return self.cells.select(source=SOURCE, place=PLACE)

    def place_of(self, chosen: pl.Series) -> str:
        return "{} {}".format(*self.origin().filter(chosen).row(0))

    def chosen_by(self, source: Source) -> pl.Series:
        chosen = self.fixed("").is_not_null()
        for rules, wanted in ((source.only, True), (source.unless, False)):
            for name, values in rules.items():
                distinct = (written := self.text(name).fill_null("")).unique()
                fits = (
                    whole_numbers(distinct).fill_null("").str.to_lowercase().is_in([value.lower() for value in values])
                )
                chosen &= written.is_in(distinct.filter(fits).implode()) == wanted
        return chosen

    def fixed(self, text: str | None) -> pl.Series:
        return pl.Series("fixed", [text], pl.String).new_from_index(0, self.cells.height)

    def text(self, text: Text | None) -> pl.Series:
        if text is None:
            return self.fixed(None)
        if isinstance(text, list):
            return pl.select(pl.coalesce(self.fixed(None), *map(self.text, text))).to_series()
        if isinstance(text, Cell):
            return self._cell(text)
        if len(pieces := HOLE.split(text)) > 1:
            parts = (self.text(piece) if at % 2 else pl.lit(piece) for at, piece in enumerate(pieces))
            return pl.select(pl.concat_str(parts)).to_series()
        if reference := reference_in(text):
            return self._looked_up(reference)
        return self.cells[plain(text)] if plain(text) in self.cells else self.fixed(None)

    def each(self, text: Text | None) -> list[pl.Series]:
        """For the keys in which a filled cell may still say nothing, and so give way to the next of a list."""
        return [self.text(part).replace(BLANKS, None) for part in (text if isinstance(text, list) else [text])]

    def meaning(self, text: Text | None, read: Callable[[str], object], dtype: type[pl.DataType]) -> pl.Series:
        """What `read` makes of the first cell that it understands."""
        return pl.select(pl.coalesce(map_distinct(cells, read, dtype) for cells in self.each(text))).to_series()

    def word(self, text: Text | None) -> pl.Series:
        """For the keys in which a plain string is the text itself."""
        parts = text if isinstance(text, list) else [text] if text else []
        return self.text([Cell(fixed=part) if isinstance(part, str) else part for part in parts])

    def key(self, text: Text | None) -> pl.Series:
        return self.unrounded(self.text(text), f"an id in {described(text)}")

    def unrounded(self, texts: pl.Series, what: str) -> pl.Series:
        """One rounded id stands for many, so it is refused."""
        if (keys := as_keys(texts)).null_count() > texts.null_count():
            where = self.place_of(keys.is_null() & texts.is_not_null())
            raise InputError(f"{where}, has {what} that was rounded or given decimals; export that column as text.")
        return keys

    def _cell(self, cell: Cell) -> pl.Series:
        if cell.path is not None:
            texts = self.cells[PATH].str.extract(cell.path)
        else:
            texts = self.fixed(cell.fixed) if cell.column is None else self.text(cell.column)
        if cell.pattern:
            texts = texts.str.extract(cell.pattern)
        if cell.map is None:
            return texts
        words = {written.lower(): meant for written, meant in cell.map.items()}
        return whole_numbers(texts).str.to_lowercase().replace_strict(words, default=None, return_dtype=pl.String)

    def _looked_up(self, reference: Reference) -> pl.Series:
        if (dictionary := self.whole.dictionaries.get(reference.lookup)) is None:
            return self.fixed(None)
        keys = pl.DataFrame({f"#{at}": self.key(key) for at, key in enumerate(reference.keys)})
        found = dictionary.rows.select(*dictionary.keys, pl.col(f"={reference.field}"))
        if SUBJECT in found and SUBJECT in self.cells:
            keys = keys.with_columns(self.subjects)
            first, last = (pl.lit(end, pl.String) for end in (self.subjects.min(), self.subjects.max()))
            found = found.filter(pl.col(SUBJECT).is_between(first, last))
        return keys.join(found, on=keys.columns, how="left", maintain_order="left")[f"={reference.field}"]

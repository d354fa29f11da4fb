"""What a reader left out, by reason, and where each reason first came up."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import polars as pl

# Beside a row while it is read: `source` is like "labs.csv, line", and `place` is the number that follows.
ORIGIN = pl.Schema({"source": pl.String(), "place": pl.UInt32()})

NO_PATIENT, UNKNOWN_PATIENT = "no reference to a patient", "patient is not in the extract"
NO_CODE, NO_TIME, BAD_TIME = "no code", "no time", "unreadable time"
MEDICATION = "Medication (it names the drug of other resources)"
NO_MEDICATION = "referenced medication is missing or has no code"
BAD_ROW, BAD_KIND = "row whose cells do not match the header", "unknown kind of event"
MISSHAPEN = "that does not follow R4"
BEFORE_BIRTH, AFTER_DEATH = "dated before birth", "dated after death"
_UNREADABLE = (
    BEFORE_BIRTH,
    AFTER_DEATH,
    NO_PATIENT,
    UNKNOWN_PATIENT,
    NO_CODE,
    NO_TIME,
    BAD_TIME,
    NO_MEDICATION,
    BAD_ROW,
    BAD_KIND,
    MISSHAPEN,
)

OTHER_FILE = "file of another type"
FREE_TEXT = "result in free text, a date or a range (the event is kept)"
NO_SUCH_DATE = "placeholder for a date of birth or death (read as none)"
OTHER_CLASS = "encounter class that is not standard (read as ambulatory)"


class Skipped(Counter[str]):
    """`lost` and `kept` count the unreadable rows and the events of each table, which the column `by` tells apart."""

    def __init__(self, by: Literal["kind", "source"] = "kind") -> None:
        super().__init__()
        self.by, self.lost, self.kept = by, Counter[str](), Counter[str]()
        self.places: dict[str, str] = {}
        self.warnings: list[str] = []

    def warn(self, sentence: str) -> None:
        """Of something that may have been misread. It names files and columns, never a patient's value."""
        if sentence not in self.warnings:
            self.warnings.append(sentence)

    def note(self, reason: str, place: str | None, count: int = 1, table: str | None = None) -> None:
        if count:
            if table and reason.endswith(_UNREADABLE):
                self.lost[table] += count
            self[reason] += count
            if place:
                self.places.setdefault(reason, place)

    def note_rows(self, reason: str, rows: pl.DataFrame) -> None:
        self.note(reason, first_place(rows), rows.height)
        if reason.endswith(_UNREADABLE):
            self.lost.update(self._by_table(rows))

    def note_kept(self, rows: pl.DataFrame) -> None:
        self.kept.update(self._by_table(rows))

    def _by_table(self, rows: pl.DataFrame) -> dict[str, int]:
        return dict(rows[self.by].drop_nulls().value_counts().iter_rows()) if self.by in rows and rows.height else {}

    def name_tables(self, names: dict[str, str]) -> None:
        """Several sources may be the files of one table."""
        for counts in (self.lost, self.kept):
            for source in names.keys() & counts.keys():
                count = counts.pop(source)
                counts[names[source]] += count

    def leave_out(self, rows: pl.DataFrame, condition: pl.Expr | pl.Series, reason: str) -> pl.DataFrame:
        """The other rows, among which are those where the condition is null."""
        is_out = rows.with_columns(is_out=condition)["is_out"].fill_null(False)
        if not is_out.any():
            return rows
        self.note_rows(reason, rows.filter(is_out))
        return rows.filter(~is_out)

    def add_parts(self, parts: Sequence["Skipped"]) -> None:
        """Of one table's parts. Each reason's place is its first in the files, wherever the parts end."""
        for reason, count in sum(parts, Counter[str]()).items():
            places = [part.places[reason].rpartition(" ") for part in parts if reason in part.places]
            first = min(places, key=lambda place: (place[0], int(place[2])), default=())
            self.note(reason, "".join(first), count)
        for part in parts:
            self.lost.update(part.lost)
            self.kept.update(part.kept)
            for sentence in part.warnings:
                self.warn(sentence)

    def unreadable(self) -> dict[str, int]:
        """The rows that were meant to be events, as against those that are left out on purpose."""
        return {reason: count for reason, count in self.most_common() if reason.endswith(_UNREADABLE)}


def first_place(rows: pl.DataFrame) -> str | None:
    if "source" not in rows:
        return None
    first = rows.select(ORIGIN.names()).drop_nulls().bottom_k(1, by=ORIGIN.names())
    return next((f"{source} {place}" for source, place in first.iter_rows()), None)

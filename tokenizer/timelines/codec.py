"""From events to timelines of tokens, and back."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import ndtri

from tokenizer.extract.events import BIRTH_CODE, ETHNICITIES, RACES, SCHEMA, SEX_CODES, Kind, conform, of_kind
from tokenizer.terminology.consistency import with_consistent_values
from tokenizer.timelines.details import with_details
from tokenizer.timelines.grammar import Grammar, Ints
from tokenizer.timelines.grids import DAY, GAP_GRID, OLDEST_AGE, RACE_CELLS, YEAR
from tokenizer.timelines.matching import token_table, with_tokens
from tokenizer.timelines.vocabulary import Floats, Token

MAX_SCORE = 3.0
CANARY = len(SEX_CODES)  # opens the audit's made-up patients in place of a sex; sampling never draws it


@dataclass(frozen=True)
class Timelines:
    """Patient i has rows `offsets[i]` up to `offsets[i + 1]`: the start token, the events, the end token."""

    offsets: Ints
    sex: Ints  # by patient, an index into SEX_CODES
    age: Floats  # by patient, in years at the first event; NaN without a birth date
    token: Ints
    elapsed: Floats  # seconds since the patient's first event
    quantile: Floats  # of the value among its token's values; NaN without one
    race: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # by patient, an index into RACE_CELLS

    def __post_init__(self) -> None:
        if not len(self.race):
            object.__setattr__(self, "race", np.zeros(len(self.sex), np.int64))

    def __len__(self) -> int:
        return len(self.sex)

    def take(self, patients: Ints, lengths: Ints | None = None) -> "Timelines":
        """These patients in this order; with `lengths`, only so many of the first rows of each."""
        lengths = np.diff(self.offsets)[patients] if lengths is None else lengths
        offsets = np.append(0, np.cumsum(lengths))
        rows = np.repeat(self.offsets[patients] - offsets[:-1], lengths) + np.arange(offsets[-1])
        by_row = (self.token[rows], self.elapsed[rows], self.quantile[rows])
        return Timelines(offsets, self.sex[patients], self.age[patients], *by_row, self.race[patients])

    def span(self, first: int, last: int) -> "Timelines":
        """The patients from `first` up to `last`, without a copy of their rows."""
        offsets, rows = self.offsets[first : last + 1], slice(self.offsets[first], self.offsets[last])
        by_row = (self.token[rows], self.elapsed[rows], self.quantile[rows])
        return Timelines(
            offsets - offsets[0], self.sex[first:last], self.age[first:last], *by_row, self.race[first:last]
        )

    @staticmethod
    def joined(parts: Sequence["Timelines"]) -> "Timelines":
        offsets = np.append(0, np.cumsum(np.concatenate([np.diff(part.offsets) for part in parts])))
        columns = (np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(Timelines)[1:])
        return Timelines(offsets, *columns)

    def only(self, kept: NDArray[np.bool_]) -> "Timelines":
        """These rows."""
        offsets = np.append(0, np.cumsum(kept))[self.offsets]
        by_row = (self.token[kept], self.elapsed[kept], self.quantile[kept])
        return Timelines(offsets, self.sex, self.age, *by_row, self.race)

    def patient_of_row(self) -> Ints:
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def gaps(self) -> Ints:
        """The bin of the time before each row."""
        return GAP_GRID.bin_of(np.maximum(np.diff(self.elapsed, prepend=0), 0))

    def opened(self, grammar: Grammar) -> Ints:
        """The encounters that are open after each row."""
        toggled: Ints = np.bitwise_xor.accumulate(grammar.toggles[self.token])
        return toggled ^ toggled[self.offsets[:-1]][self.patient_of_row()]

    def begins_visit(self, grammar: Grammar) -> NDArray[np.bool_]:
        """By row. A visit begins with the first event, and with each later instant outside an encounter but a death."""
        is_later = np.append(False, (np.diff(self.elapsed) > 0) & (self.opened(grammar)[:-1] == 0))
        is_first = np.roll(self.token == grammar.start, 1)
        begins: NDArray[np.bool_] = (self.token < grammar.end) & (is_first | (is_later & ~grammar.dies[self.token]))
        return begins

    def admitted(self, grammar: Grammar) -> Floats:
        """When the latest encounter up to each row began; NaN before the first."""
        resets = grammar.opens[self.token] | (self.token == grammar.start)
        admission = np.maximum.accumulate(np.where(resets, np.arange(len(resets)), 0))
        return np.where(self.token[admission] == grammar.start, np.nan, self.elapsed[admission])


def encode(events: pl.DataFrame, tokens: Sequence[Token], random: np.random.Generator | None) -> Timelines:
    """One timeline for each patient, in the order of their ids. Each depends on that patient's events alone.

    A rounded value gets a `random` place among its equals, or else the middle one.
    """
    grammar = Grammar(tokens)
    second = pl.col("time").dt.epoch("s")
    rows = with_tokens(events, tokens)
    rows = rows.with_columns(rank=grammar.rank[rows["token"].to_numpy()]).sort(
        "subject_id", "time", "rank", "token", maintain_order=True
    )
    rows = rows.filter(pl.struct("subject_id", "time", "rank").is_first_distinct())
    patients = (
        events.group_by("subject_id")
        .agg(
            sex=pl.col("code").filter(of_kind(Kind.SEX)).first(),
            race=pl.col("race").filter(of_kind(Kind.SEX)).first(),
            ethnicity=pl.col("ethnicity").filter(of_kind(Kind.SEX)).first(),
            born=second.filter(of_kind(Kind.BIRTH)).min(),
            first_of_any=second.filter(~of_kind(Kind.BIRTH)).min(),
        )
        .join(rows.group_by("subject_id").agg(first=second.min(), count=pl.len()), on="subject_id", how="left")
        .sort("subject_id")
        .select(
            sex=pl.col("sex").replace_strict(list(SEX_CODES.values()), range(len(SEX_CODES)), return_dtype=pl.Int64),
            age=((pl.coalesce("first", "first_of_any") - pl.col("born")) / YEAR).clip(0, OLDEST_AGE),
            count=pl.col("count").fill_null(0).cast(pl.Int64),
            race=_place_of("race", RACES) * (1 + len(ETHNICITIES)) + _place_of("ethnicity", ETHNICITIES),
        )
    )
    offsets = np.concatenate([[0], np.cumsum(patients["count"].to_numpy() + 2)]).astype(np.int64)
    token = np.zeros(offsets[-1], dtype=np.int64)
    token[offsets[:-1]], token[offsets[1:] - 1] = grammar.start, grammar.end
    is_event = token < grammar.end
    elapsed, values = np.zeros(len(token)), np.full(len(token), np.nan)
    token[is_event], values[is_event] = rows["token"].to_numpy(), rows["numeric_value"].to_numpy()
    elapsed[is_event] = rows.select(second - second.min().over("subject_id")).to_series().to_numpy()
    elapsed[offsets[1:] - 1] = elapsed[offsets[1:] - 2]
    quantile = np.full(len(token), np.nan)
    for index, at in rows_by_token(token, ~np.isnan(values)).items():
        if scale := tokens[index].scale:
            # One dither for all of a patient's values, so that a value that repeats has the same quantile again.
            owner = np.unique(np.searchsorted(offsets, at, "right"), return_inverse=True)[1]
            dither = np.full(len(at), 0.5) if random is None else random.random(owner[-1] + 1)[owner]
            quantile[at] = scale.to_quantiles(values[at], dither)
    sex, age, race = (patients[name].to_numpy() for name in ("sex", "age", "race"))
    return Timelines(offsets, sex, age, token, elapsed, quantile, race)


def _place_of(column: str, codes: Collection[str]) -> pl.Expr:
    """From 1, and 0 for none."""
    return pl.col(column).replace_strict(list(codes), range(1, len(codes) + 1), default=0, return_dtype=pl.Int64)


def decode(
    timelines: Timelines, tokens: Sequence[Token], ids: Sequence[str], last_times: Sequence[datetime]
) -> pl.DataFrame:
    """The event table of patients whose records end at `last_times`. Ages must be known."""
    values = np.full(len(timelines.token), np.nan)
    for index, at in rows_by_token(timelines.token, ~np.isnan(timelines.quantile)).items():
        if scale := tokens[index].scale:
            values[at] = scale.to_values(timelines.quantile[at])
    span = timelines.elapsed[timelines.offsets[1:] - 1]
    first = pl.Series(last_times, dtype=SCHEMA["time"]).dt.epoch("s").to_numpy() - span
    patient = timelines.patient_of_row()
    subjects = pl.Series("subject_id", ids, dtype=pl.String)

    meanings = token_table(tokens, *(name for name in SCHEMA if name in Token.model_fields))
    at = np.flatnonzero(timelines.token < len(tokens))
    events = meanings[timelines.token[at]].with_columns(
        subjects[patient[at]],
        time=_times(first[patient[at]] + timelines.elapsed[at]),
        numeric_value=pl.Series(values[at], nan_to_null=True),
    )
    events = events.with_columns(unit=pl.when(pl.col("numeric_value").is_not_null()).then("unit"))
    # Ages are drawn with all their digits, so they are as good a seed as any.
    random = np.random.default_rng(np.asarray(timelines.age, np.float64).view(np.uint64))
    events = with_details(events, patient[at], timelines.token[at], tokens, random)
    races = pl.DataFrame(RACE_CELLS, dict.fromkeys(("race", "ethnicity"), pl.String), orient="row")[timelines.race]
    born = _times((first - timelines.age * YEAR) // DAY * DAY)
    sexes = pl.DataFrame([subjects, pl.Series("code", list(SEX_CODES.values()))[timelines.sex]])
    facts = [
        sexes.hstack(races).with_columns(kind=pl.lit(Kind.SEX.value)),
        pl.DataFrame([subjects, born]).with_columns(kind=pl.lit(Kind.BIRTH.value), code=pl.lit(BIRTH_CODE)),
    ]
    table = pl.concat(conform(part) for part in (*facts, events)).sort("subject_id", maintain_order=True)
    return with_consistent_values(table, tokens)


def normal_scores(quantiles: Floats) -> Floats:
    scores: Floats = np.clip(ndtri(quantiles.astype(np.float64)), -MAX_SCORE, MAX_SCORE)
    return scores


def _times(seconds: Floats) -> pl.Series:
    return pl.Series("time", seconds.astype(np.int64) * 1_000_000).cast(SCHEMA["time"])


def rows_by_token(token: Ints, chosen: NDArray[np.bool_]) -> dict[int, Ints]:
    rows = np.flatnonzero(chosen)
    rows = rows[np.argsort(token[rows], kind="stable")]
    found, starts = np.unique(token[rows], return_index=True)
    return dict(zip(found.tolist(), np.split(rows, starts[1:]), strict=False))

"""A released model as the joining speaks to it: in event tables, whatever codes its source used."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from cem.model.folder import Model
from cem.model.interface import Network
from tokenizer.extract.events import SCHEMA, Kind, conform, of_kind
from tokenizer.timelines.codec import decode, encode
from tokenizer.timelines.grammar import Ints
from tokenizer.timelines.vocabulary import Floats, Token

# A part is shown one made-up record for each visit. Its id keeps the visits' order when ids are sorted as text.
RECORD_ID = pl.col("visit").cast(pl.String).str.zfill(10).alias("subject_id")


class Part:
    def __init__(self, model: Model) -> None:
        self._model, self.tokens = model, model.vocabulary.tokens

    @cached_property
    def network(self) -> Network:
        return self._model.network()

    def continued(self, prefixes: pl.DataFrame, max_events: Ints | int, random: np.random.Generator) -> pl.DataFrame:
        """What follows each record, from its last instant on. That one is finished too, and so is given again."""
        timelines = encode(prefixes, self.tokens, random)
        timelines = timelines.take(np.arange(len(timelines)), np.diff(timelines.offsets) - 1)
        ends = prefixes.filter(~of_kind(Kind.SEX, Kind.BIRTH)).group_by("subject_id").agg(given=pl.col("time").max())
        ends = ends.sort("subject_id")
        whole = self.network.continued(timelines, np.zeros(len(timelines), np.int64) + max_events, random)
        gained = whole.elapsed[whole.offsets[1:] - 1] - timelines.elapsed[timelines.offsets[1:] - 1]
        last_times = ends.select(pl.col("given") + pl.duration(seconds=pl.lit(gained.round().astype(np.int64))))
        events = decode(whole, self.tokens, ends["subject_id"].to_list(), last_times.to_series().to_list())
        events = events.join(ends, "subject_id", maintain_order="left")
        return events.filter(pl.col("time") >= pl.col("given"), ~of_kind(Kind.BIRTH)).drop("given")


def described(tokens: Sequence[Token]) -> pl.DataFrame:
    """A row for each token, with what an event of it says."""
    names = [name for name in SCHEMA if name in Token.model_fields]
    return pl.DataFrame(
        {name: [getattr(token, name) for token in tokens] for name in names}, {name: SCHEMA[name] for name in names}
    )


def writable(token: Token, values: Floats) -> Floats:
    """The nearest values that the token's scale has."""
    assert token.scale
    return token.scale.to_values(np.interp(values, token.scale.values, token.scale.quantiles))


def records(*tables: pl.DataFrame) -> pl.DataFrame:
    """One event table, in which each `visit` is a patient."""
    return pl.concat(conform(table.with_columns(RECORD_ID)) for table in tables)


def as_events(rows: pl.DataFrame, kind: Kind, code: pl.Expr, time: pl.Expr) -> pl.DataFrame:
    return rows.select("visit", kind=pl.lit(kind.value), code=code, time=time)


def in_time_order(events: pl.DataFrame) -> pl.DataFrame:
    """As `decode` has them: by patient, the sex and the birth first."""
    return events.sort("subject_id", "time", "kind", maintain_order=True)

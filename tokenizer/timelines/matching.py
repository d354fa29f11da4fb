"""Which token stands for an event. Each event is looked at alone, so this spends no budget."""

from collections.abc import Sequence

import polars as pl

from tokenizer.extract.distinct import map_distinct_rows
from tokenizer.extract.events import SCHEMA, Kind
from tokenizer.terminology.systems import split_code
from tokenizer.timelines.vocabulary import PublicCode, Token

FORM = ["kind", "code", "numeric", "unit", "qualifier"]


def token_table(tokens: Sequence[Token], *columns: str) -> pl.DataFrame:
    rows = [[getattr(token, name) for name in columns] for token in tokens]
    return pl.DataFrame(rows, {name: SCHEMA.get(name, pl.Boolean) for name in columns}, orient="row")


def with_tokens(events: pl.DataFrame, tokens: Sequence[Token]) -> pl.DataFrame:
    """The events that have a token, with its index in `token`.

    An event in a form that the vocabulary lacks takes the nearest form of its code. Its number stays only where the
    token has the same unit.
    """
    index: dict[tuple[object, ...], int] = {token.form: at for at, token in enumerate(tokens)}
    measured = {(token.kind, token.code): at for at, token in reversed(list(enumerate(tokens))) if token.numeric}

    def nearest(
        kind: str, code: str, numeric: bool, unit: str | None, qualifier: str | None
    ) -> tuple[int | None, bool]:
        for form in ((numeric, unit, qualifier), (numeric, unit, None), (False, None, qualifier), (False, None, None)):
            if (found := index.get((kind, code, *form))) is not None:
                return found, form[0]
        return measured.get((Kind(kind), code)), False

    forms = events.with_columns(numeric=pl.col("numeric_value").is_not_null()).select(FORM)
    found = map_distinct_rows(forms, nearest, {"token": pl.Int64, "same_unit": pl.Boolean})
    matched = events.select("subject_id", "time", "numeric_value").hstack(found).drop_nulls("token")
    return matched.select("subject_id", "time", "token", numeric_value=pl.when("same_unit").then("numeric_value"))


def adopt_public_codes(events: pl.DataFrame, public_codes: Sequence[PublicCode]) -> pl.DataFrame:
    """Give events the spelling and kind of the public code that names them.

    A dictionary lists `50912` where an extract has `LAB//50912//mg/dL` or puts its own system before the number.
    """
    if not public_codes:
        return events
    listed = {(public.kind, public.code) for public in public_codes}
    # MEDS does not say which of these a code is, so the dictionary knows better than the reader's guess.
    guessed = (Kind.OBSERVATION, Kind.CONDITION, Kind.PROCEDURE)

    def adopted(kind: str, code: str) -> tuple[str, str]:
        parts = split_code(code)
        local = [] if parts.standard else [parts.code, "//".join(code.split("//")[:2]), *code.split("//")[1:2]]
        undotted = [name.replace(".", "") for name in (code, parts.code) if code.startswith("ICD")]
        choices = [(kind, spelling) for spelling in (code, *local, *undotted)]
        choices += [(other.value, code) for other in guessed if kind in guessed]
        return next((choice for choice in choices if choice in listed), (kind, code))

    new = map_distinct_rows(events.select("kind", "code"), adopted, {"new_kind": SCHEMA["kind"], "new_code": pl.String})
    return events.with_columns(kind=new["new_kind"], code=new["new_code"]).select(SCHEMA.names())

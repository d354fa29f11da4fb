"""The events in a table's rows, long or wide."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from tokenizer.errors import InputError
from tokenizer.extract import skipped as why
from tokenizer.extract.distinct import map_distinct, map_distinct_rows, matches
from tokenizer.extract.events import BIRTH_CODE, DEATH_CODE, VALUED_KINDS, Kind, of_kind
from tokenizer.extract.skipped import Skipped
from tokenizer.readers.demographics import sex_code
from tokenizer.readers.encounters import VISIT_CODE, encounter_class
from tokenizer.readers.kinds import kind_named, names_a_fill, with_meanings, without_non_events
from tokenizer.readers.local_terms import LocalTerms
from tokenizer.readers.prescriptions import doses_per_day
from tokenizer.readers.results import (
    COMPARATOR,
    Quantity,
    comparator_in,
    quantity_in,
    result_in,
    results_in,
    with_pressures,
)
from tokenizer.readers.statuses import NO, VOID_REASON, status_flags, without_denied
from tokenizer.readers.tables.mapping import Cell, Table
from tokenizer.readers.tables.numbers import read_numbers
from tokenizer.readers.tables.patients import end_of_day
from tokenizer.readers.tables.rows import BLANKS, Rows
from tokenizer.readers.tables.times import read_times
from tokenizer.readers.texts import whole_number, whole_numbers
from tokenizer.terminology.systems import SYSTEMS, join_code

_STANDARD = f"^(?:{'|'.join(SYSTEMS)})/(.+)"  # a name that only repeats such a code is none


def event_rows(table: Table, rows: Rows, terms: LocalTerms, skipped: Skipped) -> Iterator[pl.DataFrame]:
    times = read_times(table.time, rows, table.clock)
    if times["is_bad"].any() and not times["time"].count():
        readable = partial(_readable_times, table)
        if not rows.whole.tally(f"readable times in {table.time}", readable):
            raise InputError(
                f"{rows.place_of(times['is_bad'])}, has a time that cannot be read, like all in its column; write "
                "times like 2020-01-31 08:00, or map the column as an offset."
            )
    if not table.columns:
        yield from _events(table, _fields(table, rows, terms).hstack(times), terms, skipped)
        return
    unused, fields = rows.fixed(None).is_null(), []
    for column, measure in table.columns.items():
        kind, once = measure.kind or table.kind, measure.once or table.once
        is_valued = not once and (kind_named(kind) in VALUED_KINDS if isinstance(kind, str) else True)
        cells = rows.text(column).replace(BLANKS, None)
        is_denied = whole_numbers(cells).str.to_lowercase().is_in(NO) & (not is_valued)
        filled = cells.is_not_null() & ~is_denied.fill_null(False)
        unused &= ~filled
        stated = {name: Cell(fixed=text) for name in ("code", "display", "unit") if (text := getattr(measure, name))}
        part = table.model_copy(update={**stated, "kind": kind, "once": once, "value": column if is_valued else None})
        fields.append(_fields(part, rows.where(filled), terms).hstack(times.filter(filled)))
    skipped.note_rows("row of a wide table with no result", rows.where(unused).origin())
    yield from _events(table, pl.concat(fields), terms, skipped)


def _readable_times(table: Table, rows: Rows) -> dict[str, int]:
    return {"readable": read_times(table.time, rows, table.clock)["time"].count()}


def _fields(table: Table, rows: Rows, terms: LocalTerms) -> pl.DataFrame:
    stated = rows.word(table.kind)
    kinds = map_distinct(stated, lambda word: (kind := kind_named(word)) and kind.value, pl.String)
    codes, display = _codes(table, rows), rows.text(table.display)
    if stated.has_nulls():
        kinds = kinds.set(stated.is_null() & matches(codes, VISIT_CODE), Kind.ENCOUNTER_START.value)
    return rows.origin().with_columns(
        *_results(table, rows, terms),
        rows.subjects,
        kind=kinds,
        has_bad_kind=stated.is_not_null() & kinds.is_null(),
        stated_kind=stated,
        code=codes,
        display=display.set((codes.str.extract(_STANDARD) == display).fill_null(False), None),
        category=rows.word(table.category).str.to_lowercase(),
        encounter=rows.key(table.encounter),
        stated_class=rows.word(table.encounter_class),
        end=read_times(table.end, rows).to_struct(),
        once=table.once,
        is_chosen=isinstance(table.kind, str) and bool(table.only or table.unless or not table.time),
        **status_flags(rows.each(table.status)),
        is_fill=map_distinct(stated, names_a_fill, pl.Boolean),
        concept_id=rows.key(table.concept_id).cast(pl.Int64, strict=False),
        supply_days=rows.meaning(table.supply_days, _count, pl.Float64),
        refills=rows.meaning(table.refills, _count, pl.Float64),
        doses_per_day=rows.meaning(table.doses_per_day, doses_per_day, pl.Float64),
    )


def _count(written: str) -> float | None:
    """Of refills or days. "2 wk" is not two."""
    number, unit, _ = result_in(whole_number(written) or written, {})
    return number if unit in (None, "d") else None


def _events(table: Table, events: pl.DataFrame, terms: LocalTerms, skipped: Skipped) -> Iterator[pl.DataFrame]:
    events = skipped.leave_out(events, pl.col("is_void"), VOID_REASON)
    events = skipped.leave_out(events, pl.col("has_bad_kind"), why.BAD_KIND)
    events = skipped.leave_out(events, pl.col("is_bad"), why.BAD_TIME)
    is_encounter = of_kind(Kind.ENCOUNTER_START, Kind.ENCOUNTER_END).fill_null(False)
    if not (encounters := events.filter(is_encounter)).is_empty():
        yield from _encounters(encounters, terms, skipped, has_ends=bool(table.end) or table.kind == "encounter")
    yield _others(events.filter(~is_encounter), skipped, exact_ends=table.exact_ends)


def _codes(table: Table, rows: Rows) -> pl.Series:
    pairs = pl.DataFrame({"code": rows.text(table.code), "system": rows.word(table.system)})
    rows.unrounded(pairs["code"].str.replace(r"^.*[/|]", ""), "a code")
    return map_distinct_rows(pairs, lambda code, system: join_code(system, code), {"spelled": pl.String}).to_series()


def _results(table: Table, rows: Rows, terms: LocalTerms) -> pl.DataFrame:
    """Of several columns, the first that can be read counts. Any of them may hold the number's comparator."""
    number, answer = pl.col("numeric_value"), pl.col("answer")
    is_read = number.is_not_null() | answer.is_not_null()
    has_slash = pl.col("text_value").str.contains(r"\d ?/ ?\d").fill_null(False)
    first, *others = rows.each(table.value)
    found = _read_values(first, table, rows, terms)
    for texts in others:
        if (unread := texts.set(found.select(is_read | has_slash).to_series(), None)).count():
            later = _read_values(unread, table, rows, terms)
            is_taken = later.select(is_read).to_series() | found["text_value"].is_null()
            found = found.select(pl.when(is_taken).then(column).otherwise(column.name) for column in later)
    signs = (texts.str.extract(f"^({COMPARATOR})") for texts in (*rows.each(table.comparator), first, *others))
    comparator = pl.coalesce(*(map_distinct(sign, comparator_in, pl.String) for sign in signs if sign.count()), answer)
    coded = rows.text(table.answer)
    return found.with_columns(
        unit=pl.coalesce("unit", rows.text(table.unit).replace(BLANKS, None)),
        answer=pl.when(number.is_null()).then(pl.coalesce(coded, answer)).otherwise(comparator),
        answer_display=pl.when(number.is_null() & coded.is_not_null()).then(rows.text(table.answer_display)),
        route=rows.text(table.route),
        route_display=rows.text(table.route_display),
    )


def _read_values(written: pl.Series, table: Table, rows: Rows, terms: LocalTerms) -> pl.DataFrame:
    unstated = written.set(written.str.to_lowercase().is_in(list(terms.answers)).fill_null(False), None)
    marked = unstated.set(unstated.str.contains(r"^-?[\d.]+$").fill_null(False), None)
    digits, unit, _ = map_distinct_rows(
        marked.to_frame("text"), quantity_in, dict.fromkeys(Quantity._fields, pl.String)
    )
    numbers = read_numbers(digits.zip_with(marked.is_not_null(), unstated), rows, table.value)
    is_flag = unit.eq_missing("L") & rows.text(table.unit).replace(BLANKS, None).is_not_null()
    return results_in(written.set(numbers.is_not_null(), None), terms.answers).select(
        "answer",
        text_value=written,
        numeric_value=pl.coalesce(numbers, "number"),
        unit=pl.coalesce(unit.set(is_flag, None), "unit"),
    )


def _others(events: pl.DataFrame, skipped: Skipped, *, exact_ends: bool) -> pl.DataFrame:
    """Where no kind is stated, it follows from the code as in MEDS."""
    code, number, written = pl.col("code"), pl.col("numeric_value"), pl.col("text_value")
    events = with_meanings(events, skipped)
    inferred = pl.col("kind").is_null() | pl.col("read_kind").is_in([Kind.SEX, Kind.BIRTH, Kind.DEATH])
    end, time = pl.col("end").struct, pl.col("time")
    # Where a table needs an end and its source has none, the start is written again.
    is_repeat = ((end["time"] == time) | (end["time"] == time.dt.truncate("1d"))) & pl.col("supply_days").ne_missing(1)
    events = events.with_columns(
        kind=pl.when(inferred).then("read_kind").otherwise("kind"),
        code=pl.when(inferred).then("read_code").otherwise(code),
        unit=pl.coalesce("unit", "read_unit"),
        sex=pl.when(~inferred.fill_null(False), of_kind(Kind.SEX)).then(pl.coalesce(written, code)),
        race="read_race",
        ethnicity="read_ethnicity",
        is_kind_stated=~inferred,
        end_time=pl.coalesce(
            pl.when(~is_repeat.fill_null(False) | exact_ends).then(end["time"]), pl.when("has_ended").then(time)
        ),
        end_offset=end["offset"],
    )
    events = with_pressures(without_non_events(without_denied(events, skipped), skipped))
    is_observation = of_kind(Kind.OBSERVATION)
    lost = written.is_not_null() & number.is_null() & ~(is_observation & pl.col("answer").is_not_null())
    skipped.note_rows(why.FREE_TEXT, events.filter(lost, of_kind(*VALUED_KINDS)))
    events = events.with_columns(
        code=pl.when(of_kind(Kind.SEX))
        .then(pl.coalesce(map_distinct(events["sex"], sex_code, pl.String), code))
        .when(of_kind(Kind.BIRTH))
        .then(pl.lit(BIRTH_CODE))
        .when(of_kind(Kind.DEATH))
        .then(pl.lit(DEATH_CODE))
        .otherwise(code),
        time=pl.when(of_kind(Kind.DEATH)).then(end_of_day()).otherwise("time"),
        qualifier=pl.when(is_observation).then("answer").otherwise(pl.coalesce("read_qualifier", "route")),
        qualifier_display=pl.when(is_observation)
        .then("answer_display")
        .when(of_kind(Kind.ENCOUNTER_START))
        .then("display")
        .otherwise("route_display"),
    )
    return skipped.leave_out(events, code.is_null() & ~of_kind(Kind.SEX).fill_null(False), why.NO_CODE)


def _encounters(events: pl.DataFrame, terms: LocalTerms, skipped: Skipped, *, has_ends: bool) -> Iterator[pl.DataFrame]:
    """The code is the encounter's type, unless it names a class."""
    telling = ("stated_class", "code", "display", "stated_kind")
    classes = (map_distinct(events[name], terms.class_of, pl.String) for name in telling)
    events = events.with_columns(
        code=pl.coalesce(classes),
        qualifier=pl.when(map_distinct(events["code"], encounter_class, pl.String).is_null()).then("code"),
        qualifier_display="display",
        encounter=pl.coalesce("encounter", pl.concat_str("source", "place")),
    )
    events = skipped.leave_out(events, pl.col("time").is_null(), why.NO_TIME)
    skipped.note_rows(why.OTHER_CLASS, events.filter(pl.col("code").is_null()))
    skipped.note_rows("unreadable end (the encounter is kept)", events.filter(pl.col("end").struct["is_bad"]))
    yield (events := events.with_columns(pl.col("code").fill_null("AMB")))
    if has_ends:
        began_on_a_date = pl.col("time") == pl.col("time").dt.truncate("1d")
        starts = events.filter(of_kind(Kind.ENCOUNTER_START)).with_columns(
            pl.col("end").struct["last"], pl.col("end").struct["offset"], kind=pl.lit(Kind.ENCOUNTER_END)
        )
        yield starts.with_columns(
            time=pl.when(began_on_a_date | (pl.col("last") < pl.col("time"))).then(end_of_day()).otherwise("last")
        )

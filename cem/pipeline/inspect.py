"""`cem inspect`: what training would see of an extract. It spends no budget.

Its dates, its stays and its commonest codes are the figures by which a misread extract gives itself away.
"""

import tempfile
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import polars as pl

from cem.folders.atomic import explained_disk_errors
from cem.pipeline.outlook import outlook
from cem.pipeline.preflight import early_warnings, identifiers_in_common_strings
from cem.pipeline.wording import events_by_withheld_string, withheld_strings
from cem.progress import Progress
from cem.results import CodeSummary, Inspection, StaySummary
from cem.settings import Settings
from cem.training.cost import estimated_seconds
from privacy_audit.withholding import publishable_events, strings_of_events, with_pseudonyms
from tokenizer.discovery.census import record_sizes
from tokenizer.discovery.forecast import likely_tokens
from tokenizer.extract.address import Address
from tokenizer.extract.events import CLINICAL_KINDS, ENCOUNTER_KINDS, Extract, Kind, code_table, of_kind
from tokenizer.extract.parts import Tables, spooled, summed
from tokenizer.extract.split import only_of, training_patients
from tokenizer.readers.detect import read_extract
from tokenizer.readers.exclusions import read_exclusions
from tokenizer.readers.public_codes import read_public_codes
from tokenizer.timelines.grids import DAY, OLDEST_AGE, YEAR
from tokenizer.timelines.matching import adopt_public_codes
from tokenizer.timelines.vocabulary import PublicCode

_TIMELINE_EVENTS, _MOST_NAMED = 25, 20
_COMMONEST = 8
_COUNT = pl.len().cast(pl.Int64)
_VALUE = pl.col("value")


def inspect_extract(
    path: Path | Address,
    mapping: str | PathLike[str] | None,
    public_codes: Path | None,
    settings: Settings,
    exclude: Path | None,
    progress: Progress,
) -> Inspection:
    codes = () if public_codes is None else read_public_codes(public_codes)
    excluded = () if exclude is None else read_exclusions(exclude)
    with explained_disk_errors(Path(tempfile.gettempdir()), "set TMPDIR to a folder that has room"):
        return _inspection(read_extract(path, mapping, None, progress.bar, excluded), codes, settings)


def _inspection(extract: Extract, codes: tuple[PublicCode, ...], settings: Settings) -> Inspection:
    ids = training_patients(extract, key=b"", ignore_splits=False)
    if ids.is_empty():
        ids = training_patients(extract, key=b"", ignore_splits=True)
    adopted = extract.parts.map(lambda part: adopt_public_codes(part, codes))
    withheld = withheld_strings(strings_of_events(adopted), codes)
    events = adopted.map(lambda part: with_pseudonyms(part, withheld))
    training = spooled(only_of(adopted, ids).map(lambda part: publishable_events(part, withheld)))
    tokens = likely_tokens(training, len(ids), codes, epsilon=settings.epsilon, delta=settings.delta)
    named = identifiers_in_common_strings(training, len(ids), extract.identifiers, settings, codes)
    known = code_table((token.kind, token.code) for token in tokens).with_columns(kept=True)
    counts = summed((part.group_by("kind", "code").agg(_COUNT) for part in events), "len")
    clinical = counts.filter(of_kind(*CLINICAL_KINDS)).join(known, ["kind", "code"], "left")
    of_median_length = extract.patients.sort("events", "subject_id")["subject_id"][extract.patients.height // 2 :][:1]
    chart = publishable_events(pl.concat(only_of(adopted, of_median_length)), withheld)
    kept_share = None if clinical.is_empty() else int(clinical.filter("kept")["len"].sum()) / int(clinical["len"].sum())
    return Inspection(
        format=extract.format,
        patients=extract.patients.height,
        events=int(counts["len"].sum()),
        kinds=dict(counts.group_by("kind").agg(pl.col("len").sum()).sort("kind").iter_rows()),
        skipped=dict(sorted(extract.skipped.items(), key=lambda item: (-item[1], item[0]))),
        first_skipped=extract.skipped.places,
        unreadable_share=extract.unreadable_share(),
        epsilon=settings.epsilon,
        kept_share=kept_share,
        outlook=outlook(len(ids), kept_share, epsilon=settings.epsilon, delta=settings.delta),
        timeline=tuple(_timeline(chart.join(known, ["kind", "code"], "left", maintain_order="left"))),
        fingerprint=extract.fingerprint(),
        dates=_date_range(extract.parts),
        stays=_stays(extract.parts),
        commonest_codes=_commonest_codes(extract.parts),
        linked=extract.linked,
        withheld=events_by_withheld_string(adopted, withheld),
        estimated_seconds=_seconds_to_train(training, len(ids), known.height, settings),
        warnings=(*extract.warnings, *_obstacles(named), *early_warnings(training, settings, codes)),
    )


def _seconds_to_train(training: Tables, patients: int, codes: int, settings: Settings) -> float:
    sizes = pl.concat(training.map(record_sizes)).select(pl.col("length", "visits").cast(pl.Int64))
    events, visits = sizes.sum().row(0)
    return round(estimated_seconds(settings, patients=patients, events=events, visits=visits, codes=codes))


def _obstacles(named: pl.DataFrame) -> Iterator[str]:
    for subject, kind, text in named.select("subject_id", "kind", "text").sort(pl.all()).head(_MOST_NAMED).iter_rows():
        yield (
            f"Training would stop, since the {kind} {text!r} of patient {subject} also stands in a text or code that "
            "many charts share; correct that, or leave the patient out with --exclude."
        )


def _timeline(chart: pl.DataFrame) -> Iterator[str]:
    """Without id or dates."""
    timed = chart.filter(~of_kind(Kind.SEX, Kind.BIRTH))
    first, born = (next(iter(rows["time"]), None) for rows in (timed, chart.filter(of_kind(Kind.BIRTH))))
    age = "unknown" if first is None or born is None else min(int((first - born).total_seconds() // YEAR), OLDEST_AGE)
    yield f"{chart.filter(of_kind(Kind.SEX))['code'][0]}, age {age}"
    for event in timed.head(_TIMELINE_EVENTS).iter_rows(named=True):
        number = event["numeric_value"]
        said = (event["code"], event["display"], None if number is None else f"{number:g}", event["unit"])
        text = " ".join(filter(None, (*said, event["qualifier_display"] or event["qualifier"])))
        yield f"{event['time'] - first!s:>20}  {event['kind']}: {text}{'' if event['kept'] else ' (too rare to keep)'}"
    if timed.height > _TIMELINE_EVENTS:
        yield f"and {timed.height - _TIMELINE_EVENTS:,} more events"


def _date_range(events: Tables) -> tuple[str, str] | None:
    """Of everything but births."""
    day = pl.col("time").dt.date()
    ends = pl.concat(part.filter(~of_kind(Kind.BIRTH)).select(first=day.min(), last=day.max()) for part in events)
    first, last = ends["first"].min(), ends["last"].max()
    return None if first is None else (str(first), str(last))


def _stays(events: Tables) -> tuple[StaySummary, ...]:
    """Each class's starts and ends alternate, so the next event of a start's class is its end."""
    seconds = (pl.col("time").shift(-1) - pl.col("time")).over("subject_id", "code").dt.total_seconds()
    marks = (part.filter(of_kind(*ENCOUNTER_KINDS)).with_columns(value=seconds / DAY) for part in events)
    counts = summed((_counted(part.filter(of_kind(Kind.ENCOUNTER_START)), "code") for part in marks), "len")
    return tuple(
        StaySummary(encounter_class=row["code"], count=row["len"], median_days=row["median"], longest_days=row["high"])
        for row in _spreads(counts, "code").iter_rows(named=True)
    )


def _commonest_codes(events: Tables) -> tuple[CodeSummary, ...]:
    """A code stands once for each of its units."""
    keys = ["kind", "code", "unit"]
    clinical = events.map(lambda part: part.filter(of_kind(*CLINICAL_KINDS)).with_columns(value="numeric_value"))
    named = summed((part.group_by(*keys, "display").agg(_COUNT) for part in clinical), "len")
    usual_name = pl.col("display").sort_by("len", "display").drop_nulls().last()
    top = named.group_by(keys).agg(usual_name, pl.col("len").sum()).top_k(_COMMONEST, by=["len", *keys]).drop("len")
    counts = summed((_counted(part.join(top, keys, "semi", nulls_equal=True), *keys) for part in clinical), "len")
    rows = _spreads(counts, *keys).join(top, keys, nulls_equal=True, maintain_order="left").rename({"len": "count"})
    return tuple(CodeSummary(**row) for row in rows.iter_rows(named=True))


def _counted(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Rounded, so that the counts of any number of rows fit in memory."""
    return rows.group_by(*keys, _VALUE.round_sig_figs(4)).agg(_COUNT)


def _spreads(counts: pl.DataFrame, *keys: str) -> pl.DataFrame:
    weight = pl.col("len") * _VALUE.is_not_null()
    median = _VALUE.filter(2 * weight.cum_sum() >= weight.sum()).drop_nulls().first()
    spreads = (
        counts.sort("value").group_by(keys).agg(pl.col("len").sum(), low=_VALUE.min(), median=median, high=_VALUE.max())
    )
    return spreads.sort("len", *keys, descending=[True, *[False] * len(keys)])

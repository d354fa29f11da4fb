"""`cem inspect`: what training would see of an extract. It spends no budget."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import polars as pl

from cem.results import Inspection
from cem.settings import Settings
from tokenizer.discovery.forecast import likely_tokens
from tokenizer.events import CLINICAL_KINDS, SCHEMA, Kind, of_kind
from tokenizer.grids import OLDEST_AGE, YEAR
from tokenizer.matching import adopt_public_codes
from tokenizer.readers.detect import read_extract
from tokenizer.readers.public_codes import read_public_codes
from tokenizer.split import training_patients

_TIMELINE_EVENTS = 25


def inspect_extract(
    path: Path, mapping: str | PathLike[str] | None, public_codes: Path | None, settings: Settings
) -> Inspection:
    codes = () if public_codes is None else read_public_codes(public_codes)
    extract = read_extract(path, mapping)
    ids = training_patients(extract, key=b"", ignore_splits=False)
    if ids.is_empty():
        ids = training_patients(extract, key=b"", ignore_splits=True)
    events = adopt_public_codes(extract.events, codes)
    training = events.filter(pl.col("subject_id").is_in(ids.implode()))
    tokens = likely_tokens(training, codes, epsilon=settings.epsilon, delta=settings.delta)
    names = [(kind.value, code, True) for kind, code in {(token.kind, token.code) for token in tokens}]
    known = pl.DataFrame(names, schema={"kind": SCHEMA["kind"], "code": pl.String, "kept": pl.Boolean}, orient="row")
    events = events.join(known, ["kind", "code"], "left", maintain_order="left")
    return Inspection(
        format=extract.format,
        patients=events["subject_id"].n_unique(),
        events=events.height,
        kinds=dict(events["kind"].value_counts().sort("kind").iter_rows()),
        skipped=dict(sorted(extract.skipped.items(), key=lambda item: (-item[1], item[0]))),
        first_skipped=extract.skipped.places,
        unreadable_share=extract.unreadable_share(),
        epsilon=settings.epsilon,
        kept_share=events.filter(of_kind(*CLINICAL_KINDS)).select(pl.col("kept").is_not_null().mean()).item(),
        timeline=tuple(_timeline(events)),
        fingerprint=extract.fingerprint(),
    )


def _timeline(events: pl.DataFrame) -> Iterator[str]:
    """Of a patient whose record has the median length, without id or dates."""
    lengths = events.group_by("subject_id").len().sort("len", "subject_id")
    chart = events.filter(subject_id=lengths["subject_id"][lengths.height // 2])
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

"""Draws a cohort's patients from a model and writes them, with no gate and no release."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import torch

from cem.joining.joiner import Joiner
from cem.joining.mending import mended
from cem.model.folder import Model
from cem.pipeline.conditions import Condition, possible_demographics
from cem.pipeline.order import Order
from cem.pipeline.selection import Selection
from expand.chart_events import as_charted
from expand.formats import WRITERS
from expand.formats.meds import write_key
from expand.identities import Identities
from expand.public_facts.rules import with_public_facts
from expand.scenario import set_scene
from tokenizer.extract.events import Kind, of_kind
from tokenizer.progress import Advance
from tokenizer.timelines.codec import Timelines, decode
from tokenizer.timelines.grids import MAX_AGE, YEAR

_MINUTES_IN_A_DAY = 1440
_DAYS_SINCE_LAST_SEEN = (30, 365)  # the bounds of their greatest number
MOST_SURVEYED = 400  # events, or about 130 visits, which the earlier years multiply
_WIDTH_FOR_A_GPU = 128  # a narrower network's steps are too small to be worth the copying
_IN_MID_STAY = 1 / 4  # of a benchmark's cohort at least, as adults, for its tasks about the last day's results


class Additions(NamedTuple):
    """What the patients get besides what their model draws."""

    parts: Mapping[str, Model] = {}
    is_survey: bool = False
    public_facts: bool = False


def write_patients(
    model: Model,
    folder: Path,
    order: Order,
    conditions: Sequence[Condition],
    additions: Additions,
    *,
    key: int,
    advance: Advance,
) -> tuple[str, ...]:
    """Each patient's chart, as it is written, meets all the `conditions`. Returns warnings."""
    random, identities, longest = np.random.default_rng(key), Identities(key), model.config.longest_record
    count, scenario, now = order.patients, order.scenario, order.now.replace(second=0, tzinfo=None)
    vocabulary = model.vocabulary
    why_cut = "far beyond what the model was trained on"
    if additions.is_survey and not any(condition.wants_length for condition in conditions):
        longest = MOST_SURVEYED
        why_cut = "not counting earlier years and results (--with 'events>=1000' lifts that limit)"
    # A survey's patients gain most of their visits in earlier years.
    least_visits = 0 if additions.is_survey else max((condition.least_visits for condition in conditions), default=0)
    stays = int(count * _IN_MID_STAY) if scenario else 0
    selection = Selection(count, conditions, stays=stays, now=now, least_visits=least_visits)
    joiner = Joiner(model, additions.parts, is_survey=additions.is_survey) if additions.parts else None
    demographics, network, cut = possible_demographics(conditions, vocabulary), model.network(), 0
    kinds, endings = {token.kind for token in vocabulary.tokens}, vocabulary.endings
    if torch.cuda.is_available() and model.config.shape.width >= _WIDTH_FOR_A_GPU:
        network.to("cuda")

    def drawn() -> Iterator[Timelines]:
        while True:
            asked = {"least_visits": selection.least_visits} if vocabulary.format_version > 2 else {}
            yield from network.sample(selection.next_draws(), longest, random, demographics, **asked)

    def candidates(timelines: Timelines, places: list[str]) -> tuple[pl.DataFrame, list[str] | None]:
        """With the ids of those who have all their parts, if not all do."""
        ago = random.integers(_MINUTES_IN_A_DAY, size=len(timelines)).tolist()
        last_times = [now - timedelta(minutes=minutes) for minutes in ago]
        events = decode(with_ages(timelines, random), vocabulary.tokens, places, last_times)
        if not joiner:
            return _moved_back(events, random), None
        events = joiner.with_earlier_years(events, random)
        if additions.is_survey and additions.public_facts:
            events = mended(events, vocabulary.tokens, random)
        events = _moved_back(events, random)
        if not (hopeful := selection.hopeful(events)):
            return events, hopeful
        is_hopeful = pl.col("subject_id").is_in(hopeful)
        joined = joiner.with_parts(events.filter(is_hopeful), random)
        return pl.concat([joined, events.filter(~is_hopeful)], how="diagonal"), hopeful

    def batches() -> Iterator[pl.DataFrame]:
        nonlocal cut
        draws, numbers = filter(len, drawn()), itertools.count()
        while (done := selection.kept) < count:
            timelines = next(draws)
            places = [f"{place:07d}" for place in range(len(timelines))]
            events, hopeful = candidates(timelines, places)
            events = set_scene(events, now, random) if scenario else events.with_columns(is_hidden=False)
            chosen = selection.choose(events.filter(~pl.col("is_hidden")), hopeful)
            if ids := {places[place]: identities.record_number(done + at) for at, place in enumerate(chosen)}:
                events = _renamed(events, ids)
                if additions.public_facts:
                    events = with_public_facts(events, now, random, kinds=kinds, endings=endings)
                if scenario:
                    write_key(folder, next(numbers), events.filter("is_hidden"))
                is_shown = ~(pl.col("is_hidden") | (pl.col("time") > now)).fill_null(False)
                yield as_charted(events.filter(is_shown), now, endings)
                cut += int((np.diff(timelines.offsets)[chosen] - 2 >= longest).sum())
                advance(selection.kept, "")

    WRITERS[order.format](folder, batches(), identities, scenario)
    return (f"Records that were ended at {longest:,} events, {why_cut}: {cut:,}.",) if cut else ()


def _moved_back(events: pl.DataFrame, random: np.random.Generator) -> pl.DataFrame:
    """By whole days, and at most a year. Someone who comes often was last seen lately."""
    visits = pl.col("time").filter(of_kind(Kind.ENCOUNTER_START) & pl.col("code").is_in(("AMB", "EMER", "IMP")))
    gap = (visits.max() - visits.min()).dt.total_days() / (visits.len() - 1)
    patients = events.group_by("subject_id", maintain_order=True).agg(
        gap=pl.when(~of_kind(Kind.DEATH).any()).then(gap.fill_nan(None))
    )
    longest = (2 * pl.col("gap")).clip(*_DAYS_SINCE_LAST_SEEN).fill_null(_DAYS_SINCE_LAST_SEEN[1])
    days = (longest * pl.Series(random.random(len(patients)))).cast(pl.Int64)
    events = events.join(patients.select("subject_id", ago=pl.duration(days=days)), "subject_id", maintain_order="left")
    return events.with_columns(pl.col("time", "end_time") - pl.col("ago")).drop("ago")


def _renamed(events: pl.DataFrame, ids: dict[str, str]) -> pl.DataFrame:
    """Only the patients who get an id."""
    subject = pl.col("subject_id").replace_strict(ids, default=None, return_dtype=pl.String)
    return events.with_columns(subject).drop_nulls("subject_id").sort("subject_id", maintain_order=True)


def with_ages(timelines: Timelines, random: np.random.Generator) -> Timelines:
    """The benchmarks need a birth date, so a patient without one gets an adult's."""
    room = MAX_AGE - timelines.elapsed[timelines.offsets[1:] - 1] / YEAR
    invented = np.clip(random.uniform(18, 80, len(timelines)), 0, np.maximum(room, 0))
    return replace(timelines, age=np.where(np.isnan(timelines.age), invented, timelines.age))

"""Fits sampled patients to an agent benchmark. It only shifts, cuts and withholds: no event is made up."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

import numpy as np
import polars as pl

from expand.vital_signs import PRESSURE_CODES
from tokenizer.extract.events import Kind, of_kind

INPATIENT_CLASSES = ("IMP", "ACUTE", "NONAC", "OBSENC", "SS")
KEY_FOLDER = "key"  # in a cohort, for the events that are cut off or withheld
SHORT_CODES = "urn:cem:short-codes"
_CAUGHT_SHARE = 2 / 3  # of the patients who have a stay
_WITHHELD_SHARE = 1 / 4  # of the patients who have three results of one code
_LONGEST_WAIT = 6 * 60  # minutes from the last event to "now"


class Lab(NamedTuple):
    """The benchmarks convert nothing, so a result in another unit is not this lab."""

    name: str
    loinc: tuple[str, ...]
    units: tuple[str, ...]

    def covers(self, loinc: str, unit: str | None) -> bool:
        return loinc in self.loinc and (unit or "").lower() in (known.lower() for known in self.units)


LABS = {
    "MG": Lab("magnesium", ("19123-9", "21377-7"), ("mg/dL",)),
    "K": Lab("potassium", ("2823-3", "6298-4"), ("mmol/L", "mEq/L")),
    "GLU": Lab("glucose", ("2345-7", "2339-0", "41653-7"), ("mg/dL",)),
    "A1C": Lab("HbA1c", ("4548-4", "17856-6"), ("%",)),
}


class Scenario(NamedTuple):
    now: datetime | None = None  # where the benchmark's graders fix it
    short_codes: Mapping[str, Lab] = {}


def set_scene(events: pl.DataFrame, now: datetime, random: np.random.Generator) -> pl.DataFrame:
    """With the column `is_hidden`, which sets the answer key apart from what is on record at `now`."""
    now = now.replace(tzinfo=None)
    cuts = _cuts_in_mid_stay(events, random)
    events = events.join(cuts, on="subject_id", how="left", maintain_order="left")
    shift = (now - pl.col("cut")).fill_null(pl.duration())
    events = events.with_columns(pl.col("time", "end_time") + shift).drop("cut").with_row_index()
    is_future = (pl.col("time") > now).fill_null(False)
    hidden = is_future | pl.col("index").is_in(_withheld(events.filter(~is_future), random).implode())
    return events.with_columns(is_hidden=hidden).drop("index")


def _cuts_in_mid_stay(events: pl.DataFrame, random: np.random.Generator) -> pl.DataFrame:
    def so_far(condition: pl.Expr) -> pl.Expr:
        return condition.cast(pl.Int64).cum_sum().over("subject_id")

    is_stay = pl.col("code").is_in(INPATIENT_CLASSES)
    in_stay = so_far(is_stay & of_kind(Kind.ENCOUNTER_START)) > so_far(is_stay & of_kind(Kind.ENCOUNTER_END))
    instants = (
        events.filter(~of_kind(Kind.SEX, Kind.BIRTH))
        .with_columns(fits=in_stay)
        .group_by("subject_id", "time", maintain_order=True)
        .agg(pl.col("fits").last(), has_result=_is_result().any())
        .with_columns(room=(pl.col("time").shift(-1).over("subject_id") - pl.col("time")).dt.total_minutes())
        .filter("fits")
    )
    # A later instant is likelier, so that most patients have some history in the stay.
    luck = pl.lit(pl.Series(random.random(len(instants))))
    chosen = (
        instants.with_columns(luck=luck ** (1 / pl.col("time").cum_count().over("subject_id")))
        .sort("subject_id", "has_result", "luck")
        .unique("subject_id", keep="last", maintain_order=True)
    )
    chosen = chosen.filter(random.random(len(chosen)) < _CAUGHT_SHARE)
    wait = pl.col("room").clip(0, _LONGEST_WAIT) * pl.lit(pl.Series(random.random(len(chosen))))
    return chosen.select("subject_id", cut=pl.col("time") + pl.duration(minutes=wait.cast(pl.Int64)))


def _withheld(events: pl.DataFrame, random: np.random.Generator) -> pl.Series:
    """At most one result of a patient, with others of its code before and after it."""
    series = pl.struct("subject_id", "code", "unit")
    between = events.filter(_is_result()).filter(~series.is_first_distinct(), ~series.is_last_distinct())
    # Half a blood pressure would leave the other half without its panel.
    between = between.filter(~pl.col("code").is_in(PRESSURE_CODES))
    chosen = between[random.permutation(len(between))].unique("subject_id", keep="first", maintain_order=True)
    return chosen["index"].filter(pl.Series(random.random(len(chosen)) < _WITHHELD_SHARE))


def _is_result() -> pl.Expr:
    """With an exact number, which a censored one lacks."""
    return of_kind(Kind.OBSERVATION) & pl.col("numeric_value").is_not_null() & pl.col("qualifier").is_null()

"""The tables of the OMOP Common Data Model 5.4, as CSV with every column of OHDSI's DDL in its order.

A code has its standard concept only if the extract had it. Each code also becomes a local concept, which CDM numbers
from two billion on, so `concept.csv` can be added to a vocabulary from Athena and never repeats one of its rows.
"""

import hashlib
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path

import polars as pl

from expand.charts import GENDERS
from expand.codes import category_of
from expand.dosing import repeat_of
from expand.formats.tables import append_csv, comparator, encounters_of, people_of, with_plain_names
from tokenizer.extract.events import CLINICAL_KINDS, ETHNICITIES, RACES, Kind, of_kind
from tokenizer.terminology.systems import SYSTEMS

_WHERE = "provider_id visit_occurrence_id visit_detail_id"
_COLUMNS = {
    "person": """person_id gender_concept_id year_of_birth month_of_birth day_of_birth birth_datetime race_concept_id
        ethnicity_concept_id location_id provider_id care_site_id person_source_value gender_source_value
        gender_source_concept_id race_source_value race_source_concept_id ethnicity_source_value
        ethnicity_source_concept_id""",
    "observation_period": """observation_period_id person_id observation_period_start_date observation_period_end_date
        period_type_concept_id""",
    "visit_occurrence": """visit_occurrence_id person_id visit_concept_id visit_start_date visit_start_datetime
        visit_end_date visit_end_datetime visit_type_concept_id provider_id care_site_id visit_source_value
        visit_source_concept_id admitted_from_concept_id admitted_from_source_value discharged_to_concept_id
        discharged_to_source_value preceding_visit_occurrence_id""",
    "condition_occurrence": f"""condition_occurrence_id person_id condition_concept_id condition_start_date
        condition_start_datetime condition_end_date condition_end_datetime condition_type_concept_id
        condition_status_concept_id stop_reason {_WHERE} condition_source_value condition_source_concept_id
        condition_status_source_value""",
    "drug_exposure": f"""drug_exposure_id person_id drug_concept_id drug_exposure_start_date
        drug_exposure_start_datetime drug_exposure_end_date drug_exposure_end_datetime verbatim_end_date
        drug_type_concept_id stop_reason refills quantity days_supply sig route_concept_id lot_number {_WHERE}
        drug_source_value drug_source_concept_id route_source_value dose_unit_source_value""",
    "procedure_occurrence": f"""procedure_occurrence_id person_id procedure_concept_id procedure_date
        procedure_datetime procedure_end_date procedure_end_datetime procedure_type_concept_id modifier_concept_id
        quantity {_WHERE} procedure_source_value procedure_source_concept_id modifier_source_value""",
    "measurement": f"""measurement_id person_id measurement_concept_id measurement_date measurement_datetime
        measurement_time measurement_type_concept_id operator_concept_id value_as_number value_as_concept_id
        unit_concept_id range_low range_high {_WHERE} measurement_source_value measurement_source_concept_id
        unit_source_value unit_source_concept_id value_source_value measurement_event_id meas_event_field_concept_id""",
    "observation": f"""observation_id person_id observation_concept_id observation_date observation_datetime
        observation_type_concept_id value_as_number value_as_string value_as_concept_id qualifier_concept_id
        unit_concept_id {_WHERE} observation_source_value observation_source_concept_id unit_source_value
        qualifier_source_value value_source_value observation_event_id obs_event_field_concept_id""",
    "death": """person_id death_date death_datetime death_type_concept_id cause_concept_id cause_source_value
        cause_source_concept_id""",
    "concept": """concept_id concept_name domain_id vocabulary_id concept_class_id standard_concept concept_code
        valid_start_date valid_end_date invalid_reason""",
}
OMOP_COLUMNS = {table: tuple(columns.split()) for table, columns in _COLUMNS.items()}
FIRST_LOCAL_ID, LONGEST_CODE, LONGEST_NAME = 2_000_000_001, 50, 255
LOCAL_VOCABULARY = "cem"
_EHR, _PRESCRIPTION, _ADMINISTRATION, _ALGORITHM = 32817, 32838, 32818, 32880
_GENDERS = {"male": 8507, "female": 8532}
_RACES = {"1002-5": 8657, "2028-9": 8515, "2054-5": 8516, "2076-8": 8557, "2106-3": 8527}
_ETHNICITIES = {"2135-2": 38003563, "2186-5": 38003564}
_OPERATORS = {"<": 4171756, "<=": 4171754, ">=": 4171755, ">": 4172704}
_VISITS = {"IMP": 9201, "AMB": 9202, "EMER": 9203, "ACUTE": 32037, "NONAC": 42898160, "OBSENC": 581385}
_VISITS |= {"SS": 9201, "PRENC": 9202, "HH": 581476, "VR": 5083}
_TYPES = {Kind.MEDICATION_ORDER.value: _PRESCRIPTION, Kind.MEDICATION_ADMINISTRATION.value: _ADMINISTRATION}
_CONCEPTS = (_TYPES, _GENDERS, _RACES, _ETHNICITIES, _OPERATORS, _VISITS)
STANDARD_IDS = {0, _EHR, _ALGORITHM, *(each for ids in _CONCEPTS for each in ids.values())}
# By domain: the table, and what its columns for the concept and for the time begin with.
_DOMAINS = {
    "Condition": ("condition_occurrence", "condition", "condition_start"),
    "Drug": ("drug_exposure", "drug", "drug_exposure_start"),
    "Procedure": ("procedure_occurrence", "procedure", "procedure"),
    "Measurement": ("measurement", "measurement", "measurement"),
    "Observation": ("observation", "observation", "observation"),
}
_DRUGS = (Kind.MEDICATION_ORDER, Kind.MEDICATION_ADMINISTRATION, Kind.IMMUNIZATION)
# The kinds that have no table of their own are told apart by their concepts' class.
_CLASSES = {
    kind.value: kind.replace("_", " ").capitalize()
    for kind in (Kind.ALLERGY, Kind.SERVICE_REQUEST, Kind.REPORT, Kind.IMMUNIZATION)
}
OMOP_WORDS = {*_DOMAINS, *_CLASSES.values(), *SYSTEMS, "Visit", "Route", "Meas Value", LOCAL_VOCABULARY}


def write_omop(folder: Path, batches: Iterable[pl.DataFrame]) -> None:
    folder.mkdir()
    tables = _Tables(folder)
    for events in batches:
        tables.add(with_plain_names(events))


def concept_of(spelled: str) -> tuple[str, str]:
    """A code's `vocabulary_id` and `concept_code`. One that is too long ends in its hash, to stay apart from others."""
    system, _, code = spelled.partition("/")
    if system in SYSTEMS and 0 < len(code) < LONGEST_CODE:
        return system, code
    digest = hashlib.sha256(spelled.encode()).hexdigest()[:8]
    return LOCAL_VOCABULARY, spelled if len(spelled) < LONGEST_CODE else f"{spelled[: LONGEST_CODE - 10]}#{digest}"


def _mapped(values: pl.Expr, ids: dict[str, int]) -> pl.Expr:
    return values.replace_strict(ids, default=0, return_dtype=pl.Int64)


def _dated(prefix: str, time: str) -> list[pl.Expr]:
    return [pl.col(time).dt.date().alias(f"{prefix}_date"), pl.col(time).alias(f"{prefix}_datetime")]


def _cut(column: str) -> pl.Expr:
    return pl.col(column).str.head(LONGEST_CODE - 1)  # with room for an apostrophe


class _Tables:
    """Ids run on from one batch to the next."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._counts = folder, dict.fromkeys(OMOP_COLUMNS, 0)
        self._concepts = pl.DataFrame(
            schema={"domain": pl.String, "class": pl.String, "spelled": pl.String, "id": pl.Int64}
        )

    def add(self, events: pl.DataFrame) -> None:
        events = events.with_columns(
            person_id=pl.col("subject_id").rank("dense").cast(pl.Int64) + self._counts["person"],
            visit_occurrence_id=pl.col("visit").rank("dense").cast(pl.Int64) + self._counts["visit_occurrence"],
            first=pl.col("time").filter(~of_kind(Kind.BIRTH)).min().over("subject_id"),
            last=pl.max_horizontal("time", "end_time", "until").max().over("subject_id"),
        )
        self._add_people(people_of(events))
        visits = encounters_of(events).with_columns(domain=pl.lit("Visit"))
        self._write(
            "visit_occurrence",
            self._with_concepts(visits, "qualifier", "qualifier_display", "visit_source_concept_id"),
            *_dated("visit_start", "time"),
            visit_end_date=pl.coalesce("end_time", "last").dt.date(),  # CDM requires one of an open visit too
            visit_end_datetime="end_time",
            visit_concept_id=_mapped(pl.col("code"), _VISITS),
            visit_type_concept_id=_EHR,
            visit_source_value="code",
        )
        self._add_clinical(events.filter(of_kind(*CLINICAL_KINDS)))

    def _add_people(self, people: pl.DataFrame) -> None:
        born, gender = pl.col("born"), pl.col("code").replace(GENDERS)
        self._write(
            "person",
            people,
            gender_concept_id=_mapped(gender, _GENDERS),
            year_of_birth=born.dt.year(),
            month_of_birth=born.dt.month(),
            day_of_birth=born.dt.day(),
            birth_datetime=born,
            race_concept_id=_mapped(pl.col("race"), _RACES),
            ethnicity_concept_id=_mapped(pl.col("ethnicity"), _ETHNICITIES),
            person_source_value="subject_id",
            gender_source_value=gender,
            race_source_value=pl.col("race").replace(RACES),
            ethnicity_source_value=pl.col("ethnicity").replace(ETHNICITIES),
        )
        self._write(
            "observation_period",
            people,
            observation_period_start_date=pl.coalesce("first", born).dt.date(),
            observation_period_end_date=pl.col("last").dt.date(),
            period_type_concept_id=_EHR,
        )
        self._write("death", people.drop_nulls("died"), *_dated("death", "died"), death_type_concept_id=_EHR)

    def _add_clinical(self, events: pl.DataFrame) -> None:
        unstated = {code: category_of(code, None) for code in events["code"].unique()}
        category = pl.coalesce("category", pl.col("code").replace(unstated))
        is_measured = pl.col("numeric_value").is_not_null() | category.is_in(["laboratory", "vital-signs"])
        domains = {
            "Condition": of_kind(Kind.CONDITION),
            "Drug": of_kind(*_DRUGS),
            "Procedure": of_kind(Kind.PROCEDURE),
            "Measurement": of_kind(Kind.OBSERVATION) & is_measured,
            "Observation": pl.lit(True),
        }
        events = events.with_columns(
            domain=pl.coalesce(pl.when(test).then(pl.lit(name)) for name, test in domains.items()),
            operator_concept_id=comparator().replace_strict(_OPERATORS, default=None, return_dtype=pl.Int64),
            qualifier=pl.when(comparator().is_null()).then("qualifier"),
        )
        events = self._with_concepts(events, "code", "display", "source_id", classes=_CLASSES)
        qualified = events.with_columns(
            domain=pl.when(of_kind(*_DRUGS)).then(pl.lit("Route")).otherwise(pl.lit("Meas Value"))
        )
        answers = self._with_concepts(qualified, "qualifier", "qualifier_display", "answer")["answer"]
        sigs = {rate: repeat_of(rate).words() for rate in events["doses_per_day"].drop_nulls().unique() if rate > 0}
        origin = pl.col("kind").cast(pl.String).replace_strict(_TYPES, default=_EHR)
        origin = pl.when(pl.col("by_rule").list.contains("event")).then(_ALGORITHM).otherwise(origin)
        # CDM requires the day that a drug ends. One that goes on is given the last of its patient's record.
        ends = pl.when(of_kind(Kind.MEDICATION_ORDER)).then(pl.coalesce("end_time", "until", "last")).otherwise("time")
        events = events.with_columns(
            *_dated("condition_end", "end_time"),
            drug_exposure_end_date=ends.dt.date(),
            drug_exposure_end_datetime="end_time",
            verbatim_end_date=pl.col("end_time").dt.date(),
            refills=pl.col("refills").round().cast(pl.Int64),
            days_supply=pl.col("supply_days").round().cast(pl.Int64),
            sig=pl.col("doses_per_day").replace_strict(sigs, default=None, return_dtype=pl.String),
            quantity="numeric_value",
            value_as_number="numeric_value",
            route_concept_id=answers,
            value_as_concept_id=answers,
            dose_unit_source_value=_cut("unit"),
            unit_source_value=_cut("unit"),
        )
        for domain, (table, prefix, start) in _DOMAINS.items():
            self._write(
                table,
                events.filter(domain=domain),
                *_dated(start, "time"),
                pl.col("concept_id").fill_null(0).alias(f"{prefix}_concept_id"),
                origin.alias(f"{prefix}_type_concept_id"),
                _cut("code").alias(f"{prefix}_source_value"),
                pl.col("source_id").alias(f"{prefix}_source_concept_id"),
            )

    def _with_concepts(
        self, rows: pl.DataFrame, code: str, name: str, id_column: str, classes: Mapping[str, str] = {}
    ) -> pl.DataFrame:
        """Adds the local concept of the column `code`, and writes those that are new."""
        keys = ["domain", "class", "spelled"]
        of_class = pl.col("kind").cast(pl.String).replace_strict(classes, default=pl.col("domain"))
        rows = rows.with_columns(of_class.alias("class"), spelled=code)
        new = rows.drop_nulls("spelled").unique(keys, keep="first", maintain_order=True)
        new = new.join(self._concepts, keys, "anti", maintain_order="left")
        new = new.with_columns(id=pl.int_range(pl.len()) + FIRST_LOCAL_ID + len(self._concepts))
        self._concepts = pl.concat([self._concepts, new.select(*keys, "id")])
        parts = pl.DataFrame(
            map(concept_of, new["spelled"]), dict.fromkeys(("vocabulary_id", "concept_code"), pl.String), orient="row"
        )
        self._write(
            "concept",
            new.hstack(parts),
            concept_id="id",
            concept_name=pl.coalesce(name, "concept_code").str.head(LONGEST_NAME - 1),
            domain_id="domain",
            concept_class_id="class",
            valid_start_date=date(1970, 1, 1),
            valid_end_date=date(2099, 12, 31),
        )
        return rows.join(self._concepts.rename({"id": id_column}), keys, "left", maintain_order="left")

    def _write(self, table: str, rows: pl.DataFrame, *columns: pl.Expr, **named: pl.Expr | str | int | date) -> None:
        rows = rows.with_columns(*columns, **named)
        if f"{table}_id" not in rows:
            rows = rows.with_columns((pl.int_range(pl.len()) + 1 + self._counts[table]).alias(f"{table}_id"))
        self._counts[table] += len(rows)
        rows = rows.select(
            name if name in rows else pl.lit(None, pl.String).alias(name) for name in OMOP_COLUMNS[table]
        )
        append_csv(self._folder / f"{table}.csv", rows, time_format="%Y-%m-%d %H:%M:%S", marked=False)

"""The event table: the one thing that passes between stages."""

import hashlib
from dataclasses import dataclass, field
from enum import StrEnum

import polars as pl

from tokenizer.skipped import Skipped


class Kind(StrEnum):
    """What an event is. Events at one instant come in this order."""

    SEX = "sex"
    BIRTH = "birth"
    ENCOUNTER_START = "encounter_start"
    CONDITION = "condition"
    ALLERGY = "allergy"
    SERVICE_REQUEST = "service_request"
    PROCEDURE = "procedure"
    OBSERVATION = "observation"
    REPORT = "report"
    MEDICATION_ORDER = "medication_order"
    MEDICATION_ADMINISTRATION = "medication_administration"
    IMMUNIZATION = "immunization"
    ENCOUNTER_END = "encounter_end"
    DEATH = "death"


KINDS = tuple(Kind)
ENCOUNTER_KINDS = (Kind.ENCOUNTER_START, Kind.ENCOUNTER_END)
CLINICAL_KINDS = KINDS[KINDS.index(Kind.CONDITION) : KINDS.index(Kind.ENCOUNTER_END)]
VALUED_KINDS = (Kind.OBSERVATION, Kind.MEDICATION_ORDER, Kind.MEDICATION_ADMINISTRATION)

BIRTH_CODE = "MEDS_BIRTH"
DEATH_CODE = "MEDS_DEATH"
SEX_CODES = {"female": "GENDER//F", "male": "GENDER//M", "other": "GENDER//O", "unknown": "GENDER//U"}

# HL7 v3 ActEncounterCode. The class is the code of an encounter's start and of its end.
ENCOUNTER_CLASSES = {
    "IMP": "inpatient encounter",
    "AMB": "ambulatory",
    "EMER": "emergency",
    "ACUTE": "inpatient acute",
    "NONAC": "inpatient non-acute",
    "OBSENC": "observation encounter",
    "SS": "short stay",
    "PRENC": "pre-admission",
    "HH": "home health",
    "FLD": "field",
    "VR": "virtual",
}
OBSERVATION_CATEGORIES = (
    "laboratory",
    "vital-signs",
    "social-history",
    "survey",
    "exam",
    "imaging",
    "procedure",
    "therapy",
    "activity",
)
CONDITION_CATEGORIES = ("encounter-diagnosis", "problem-list-item")

SCHEMA = pl.Schema(
    {
        "subject_id": pl.String(),
        "time": pl.Datetime("us"),  # UTC; null only for sex
        "kind": pl.Enum([kind.value for kind in Kind]),
        "code": pl.String(),  # spelled as in `tokenizer.systems`
        "display": pl.String(),
        "category": pl.String(),
        "numeric_value": pl.Float64(),  # a result or a dose
        "unit": pl.String(),
        "qualifier": pl.String(),  # a second code: the answer, the route or the encounter's type
        "qualifier_display": pl.String(),
    }
)
IDENTIFIER_SCHEMA = pl.Schema({"subject_id": pl.String(), "kind": pl.String(), "text": pl.String()})


@dataclass(frozen=True)
class Extract:
    """What a reader found. All of it is private.

    `events` is sorted by all its columns, and every patient has exactly one sex row.
    `training_ids` is set only where the extract brings its own split.
    """

    format: str
    events: pl.DataFrame
    identifiers: pl.DataFrame
    skipped: Skipped = field(default_factory=Skipped)
    training_ids: frozenset[str] | None = None

    def unreadable_share(self) -> float:
        """Of the rows that were meant to be events."""
        lost = sum(self.skipped.unreadable().values())
        return lost / max(1, lost + self.events.select((~of_kind(Kind.SEX, Kind.BIRTH)).sum()).item())

    def fingerprint(self) -> str:
        """A hash of the events, whatever the order and spelling of the files."""
        digest = hashlib.sha256()
        for rows in self.events.iter_slices(100_000):
            digest.update(rows.write_csv(include_header=False).encode())
        return digest.hexdigest()


def of_kind(*kinds: Kind) -> pl.Expr:
    return pl.col("kind").is_in([kind.value for kind in kinds])


def conform(rows: pl.DataFrame) -> pl.DataFrame:
    """Give `rows` exactly the table's columns, filling absent ones with nulls."""
    return rows.select(
        (pl.col(name) if name in rows else pl.lit(None)).cast(dtype).alias(name) for name, dtype in SCHEMA.items()
    )


def in_order(events: pl.DataFrame) -> pl.DataFrame:
    return events.sort(SCHEMA.names())

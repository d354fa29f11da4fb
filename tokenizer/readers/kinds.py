"""The kind of event that a word or a code names. MEDS fixes only birth and death; the rest follows its common ETLs."""

import re
from typing import NamedTuple

import polars as pl

from tokenizer.extract.distinct import map_distinct_rows, matches
from tokenizer.extract.events import BIRTH_CODE, CLINICAL_KINDS, DEATH_CODE, ENCOUNTER_CLASSES, Kind, of_kind
from tokenizer.extract.skipped import Skipped
from tokenizer.readers.demographics import DEAD, ethnicity_code, race_code, sex_code
from tokenizer.readers.statuses import DIED, NO, YES
from tokenizer.terminology.systems import SYSTEMS, respell

_FILL_WORDS = "fill refill dispense dispensing medicationdispense"
_WORDS = {
    Kind.SEX: "gender",
    Kind.ENCOUNTER_START: "encounter visit admission hospitalization",
    Kind.ENCOUNTER_END: "discharge",
    Kind.CONDITION: "diagnosis diagnoses dx problem",
    Kind.ALLERGY: "allergyintolerance allergies",
    Kind.OBSERVATION: "lab laboratory labresult result vital vitalsign measurement",
    Kind.REPORT: "diagnosticreport",
    Kind.MEDICATION_ORDER: f"medicationrequest medication med drug prescription rx {_FILL_WORDS}",
    Kind.IMMUNIZATION: "vaccine vaccination",
}
_KINDS = {word: kind for kind in Kind for word in (kind.replace("_", ""), *_WORDS.get(kind, "").split())}
_ENCOUNTERS = {
    "HOSPITAL_ADMISSION": (Kind.ENCOUNTER_START, "IMP"),
    "HOSPITAL_DISCHARGE": (Kind.ENCOUNTER_END, "IMP"),
    "ADMISSION": (Kind.ENCOUNTER_START, "IMP"),
    "DISCHARGE": (Kind.ENCOUNTER_END, "IMP"),
    "ICU_ADMISSION": (Kind.ENCOUNTER_START, "ACUTE"),
    "ICU_DISCHARGE": (Kind.ENCOUNTER_END, "ACUTE"),
    "UNIT_ADMISSION": (Kind.ENCOUNTER_START, "ACUTE"),
    "UNIT_DISCHARGE": (Kind.ENCOUNTER_END, "ACUTE"),
    "ED_REGISTRATION": (Kind.ENCOUNTER_START, "EMER"),
    "ED_OUT": (Kind.ENCOUNTER_END, "EMER"),
}
_PREFIXES = {
    Kind.CONDITION: ("ICD9CM", "ICD10CM", "ICD10", "DIAGNOSIS", "CONDITION", "DRG"),
    Kind.PROCEDURE: ("ICD9PROC", "ICD10PCS", "CPT4", "HCPCS", "PROCEDURE"),
    Kind.MEDICATION_ORDER: ("RXNORM", "RXNORM EXTENSION", "NDC", "ATC", "MEDICATION", "DRUG", "PRESCRIPTION"),
    Kind.MEDICATION_ADMINISTRATION: ("INFUSION_START", "INFUSION_END"),
    Kind.IMMUNIZATION: ("CVX", "IMMUNIZATION", "VACCINE"),
    Kind.ALLERGY: ("ALLERGY",),
}
_KIND_BY_PREFIX = {prefix: kind for kind, prefixes in _PREFIXES.items() for prefix in prefixes}
# SNOMED holds conditions and procedures alike, and only the description can tell them apart.
_PROCEDURE_WORDS = re.compile(
    r"\((procedure|regime/therapy)\)|(ectomy|otomy|ostomy|plasty|scopy|graphy|therapy|centesis|dialysis)\b"
    r"|\b(surgery|repair|biopsy|transfusion|transplantation|ventilation|intubation|catheterization|insertion|removal"
    r"|replacement|excision|injection|screening|examination|assessment|resuscitation)\b",
    re.IGNORECASE,
)
# MIMIC-IV's converter writes what the nurse charted after the drug's name.
_GIVEN = re.compile(r"(?i)MEDICATION//(?!START//).+//(.*administered.*|applied.*|(delayed )?flushed.*|(re)?started.*)")
_QUESTION = r"(?i)^(?:sex|gender|race|ethnicity)$"  # whose answer is the row's value
_STATIC = r"(?i)^(?:demographics?|static|patient)/+(?=sex|gender|race|ethnicity)"
_OMOP_RACES = {"1": "American Indian", "2": "Asian", "3": "Black", "4": "Pacific Islander", "5": "White"}
_ICD = re.compile(r"(?i)(DIAGNOSIS|PROCEDURE)//ICD(?://|-)?(9|10)(?:-?CM|-?PCS)?//(.+)")
_ICD_PARTS = {
    ("DIAGNOSIS", "9"): "CM",
    ("DIAGNOSIS", "10"): "CM",
    ("PROCEDURE", "9"): "Proc",
    ("PROCEDURE", "10"): "PCS",
}
_STOP = r"^MEDICATION//STOP//|//end$"
_NON_EVENTS = {
    "end of a drug, procedure, condition or period": r"^(?:MEDICATION//STOP|PROCEDURE//END|INFUSION_END)//|//end$",
    "drug that was not given": r"(?i)^MEDICATION//.+//(?:not |hold dose|stopped|removed)",
}


def kind_named(written: str) -> Kind | None:
    return _KINDS.get(word := _letters(written)) or _KINDS.get(word.removesuffix("s"))


def names_a_fill(written: str) -> bool:
    return _letters(written).removesuffix("s") in _FILL_WORDS.split()


def _letters(written: str) -> str:
    return "".join(filter(str.isalpha, written.lower()))


class Meaning(NamedTuple):
    kind: Kind
    code: str | None
    qualifier: str | None = None
    unit: str | None = None
    race: str | None = None
    ethnicity: str | None = None


def with_meanings(rows: pl.DataFrame, skipped: Skipped) -> pl.DataFrame:
    """Adds `read_kind`, and so on for each field of a `Meaning`. `text_value` has values as they are written."""
    answered = pl.when(matches(rows["code"], _QUESTION)).then(pl.col("code") + "//" + pl.col("text_value"))
    rows = rows.with_columns(code=pl.coalesce(answered, "code"))
    keys = rows.select("code", "display", pl.any_horizontal(pl.col("numeric_value", "text_value").is_not_null()))
    meanings = map_distinct_rows(keys, interpret, {f"read_{name}": pl.String for name in Meaning._fields})
    return _without_false_deaths(rows.hstack(meanings), skipped)


def _without_false_deaths(rows: pl.DataFrame, skipped: Skipped) -> pl.DataFrame:
    """A join or a reshaped table leaves a row for the death of everyone: with no time, or with the value "no".

    A row `is_chosen` if a mapping picks it as a death, and then needs no time.
    """
    said = pl.coalesce("text_value", pl.col("numeric_value").cast(pl.String)).str.to_lowercase().str.strip_suffix(".0")
    is_said = said.is_in(YES) | said.str.contains(DIED)
    # A missing number is often written as 0, and MEDS_DEATH has none.
    is_denied = said.is_in(NO) & ((said != "0") | (pl.col("code") != DEATH_CODE).fill_null(True))
    is_empty = pl.col("time").is_null() & ~is_said.fill_null(False) & ~pl.col("is_chosen")
    is_false = pl.coalesce("kind", "read_kind").eq_missing(Kind.DEATH) & (is_empty | is_denied)
    return skipped.leave_out(rows, is_false, "row for a death that has no time, or denies it")


def without_non_events(rows: pl.DataFrame, skipped: Skipped) -> pl.DataFrame:
    """A drug that is stopped must not count as ordered again. A row with `is_kind_stated` is taken at its word."""
    is_inferred = of_kind(*CLINICAL_KINDS) & ~pl.col("is_kind_stated")
    if (is_stop := matches(rows["code"], _STOP)).any():
        rows = _ended_by(rows.filter(is_stop), rows)
    for reason, pattern in _NON_EVENTS.items():
        rows = skipped.leave_out(rows, is_inferred & matches(rows["code"], pattern), reason)
    return rows


def _ended_by(stops: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Each start ends with the patient's next stop of its code."""
    started = pl.col("code").str.replace("^MEDICATION//STOP//", "MEDICATION//START//").str.replace("//end$", "//start")
    stops = stops.select("subject_id", started, stop="time").drop_nulls().sort("stop")
    starts = rows.filter(is_timed := pl.col("time").is_not_null()).sort("time")
    starts = starts.join_asof(
        stops,
        left_on="time",
        right_on="stop",
        by=["subject_id", "code"],
        strategy="forward",
        allow_exact_matches=False,
        check_sortedness=False,
    )
    return pl.concat(
        [starts.with_columns(end_time=pl.coalesce("end_time", "stop")).drop("stop"), rows.filter(~is_timed)]
    )


def interpret(written: str, description: str | None, has_value: bool) -> Meaning:
    code = respell(re.sub(_STATIC, "", written))
    if icd := _ICD.fullmatch(code):
        code = f"ICD{icd[2]}{_ICD_PARTS[icd[1].upper(), icd[2]]}/{icd[3]}"
    name, _, rest = code.partition("/")
    prefix, rest = name.upper().removeprefix("MIMIC_IV_"), rest.lstrip("/")
    if prefix == BIRTH_CODE or code.upper() == "BIRTH":
        return Meaning(Kind.BIRTH, BIRTH_CODE)
    if prefix == DEATH_CODE or code.upper() == "DEATH":
        return Meaning(Kind.DEATH, DEATH_CODE)
    if prefix in ("GENDER", "SEX") or code in ("SNOMED/248152002", "SNOMED/248153007"):
        return Meaning(Kind.SEX, sex_code(rest))
    if prefix in ("RACE", "ETHNICITY"):
        words = _OMOP_RACES.get(rest.partition(".")[0], rest) if prefix == "RACE" else rest
        return Meaning(
            Kind.SEX,
            None,
            race=race_code(words) if prefix == "RACE" or "other" not in words.lower() else None,
            ethnicity=ethnicity_code(words),
        )
    if prefix in ("ENCOUNTER_START", "ENCOUNTER_END") and rest in ENCOUNTER_CLASSES:
        return Meaning(Kind(prefix.lower()), rest)
    if prefix in _ENCOUNTERS:
        kind, encounter_class = _ENCOUNTERS[prefix]
        if kind is Kind.ENCOUNTER_END and re.match(DIED, rest):
            return Meaning(kind, encounter_class, DEAD)
        return Meaning(kind, encounter_class, code if rest and kind is Kind.ENCOUNTER_START else None)
    if prefix == "SNOMED" and not has_value:
        text = description or ""
        is_procedure = _PROCEDURE_WORDS.search(text) and not text.endswith(("(disorder)", "(finding)", "(situation)"))
        return Meaning(Kind.PROCEDURE if is_procedure else Kind.CONDITION, code)
    if _GIVEN.fullmatch(code):
        return Meaning(Kind.MEDICATION_ADMINISTRATION, code)
    unit = rest.partition("//")[2] if prefix == "LAB" and name not in SYSTEMS else ""
    return Meaning(_KIND_BY_PREFIX.get(prefix, Kind.OBSERVATION), code, unit=unit if unit not in ("", "UNK") else None)

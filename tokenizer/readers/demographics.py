"""Sex, race, ethnicity and death, from the codes and words that sources use for them, wherever those stand."""

import re

import polars as pl

from tokenizer.extract.distinct import map_distinct
from tokenizer.extract.events import CLINICAL_KINDS, DEATH_CODE, SEX_CODES, Kind, of_kind
from tokenizer.extract.skipped import Skipped
from tokenizer.readers.statuses import DIED
from tokenizer.readers.timing import is_placeholder

DEAD = "SNOMED/419099009"  # the code of a death that is only implied, and the qualifier of a discharge that implies it
_DEATH_CONCEPTS = (434489, 4306655, 4216643)
_DEATH_FINDINGS = [DEAD, "SNOMED/419620001", "SNOMED/397709008", "SNOMED/371828006"]
_DEATH_FINDINGS += [f"OMOP//{concept}" for concept in _DEATH_CONCEPTS]
_CAUSES_OF_DEATH = ("LOINC/69453-9", "LOINC/79378-6")
_VITAL_STATUSES = ("LOINC/75186-7", "LOINC/67162-8", "LOINC/55128-3")
_DENIALS = ("TEXT/no", "SNOMED/373067005", "LOINC/LA32-8")
SEX_QUESTIONS = ("LOINC/76689-9", "LOINC/46098-0", "LOINC/72143-1", "SNOMED/184100006", "SNOMED/263495000")

# Numbers are OMOP's concepts and SNOMED's findings. Bare 0, 1 and 2 mean different things in different sources.
_SEX_WORDS = {
    "female": "f w woman girl 8532 45878463 248152002 446141000124107 la3-6 weiblich femme féminin femenino mujer",
    "male": "m man boy 8507 45880669 248153007 446151000124109 la2-8 männlich homme masculin masculino hombre",
    "other": "o 8521 divers intersex",
}
_SEXES = {word: SEX_CODES[name] for name, words in _SEX_WORDS.items() for word in (name, *words.split())}

_OTHER_RACE, _HISPANIC, _NOT_HISPANIC = "2131-1", "2135-2", "2186-5"
# For each category: its words, the CDC's detailed codes under it (without check digits), and OMOP's concepts.
_RACES = {
    "1002-5": (r"american indian|alaskan? native|native american|^native$|^aian$", (1002, 2026), (8657, 572, 573)),
    "2028-9": (r"asian|chinese|japanese|korean|filipino|vietnamese", (2028, 2052), (8515, 574, 597)),
    "2054-5": (r"black|african american", (2054, 2075), (8516, 598, 609)),
    "2076-8": (r"hawaiian|pacific islander|samoan|^nhpi$", (2076, 2104), (8557, 610, 613)),
    "2106-3": (r"(?<!non )white|caucasian", (2106, 2129), (8527, 614, 616)),
}
_DETAILED_CONCEPTS = 38_003_000  # OMOP's detailed races and its ethnicities are counted from here
_MIXED = r"^other$|other race|multi\w*|mixed|two or more|more than one|2131 1|8522"
_HISPANIC_WORDS = r"hispanic|latin[oax]|mexican|puerto rican|cuban"


def sex_code(written: str) -> str:
    """Of a word or a code, which may follow its system as in `Gender/8532`."""
    return _SEXES.get(re.split(r"[/|]", written)[-1].strip().lower(), SEX_CODES["unknown"])


def with_implied_facts(rows: pl.DataFrame, skipped: Skipped) -> pl.DataFrame:
    """A death or a sex that stands among the events becomes a fact, unless the patient's chart states another."""
    code, time, answer = pl.col("code"), pl.col("time"), pl.col("qualifier")
    is_death = code.is_in(_DEATH_FINDINGS) | pl.col("concept_id").is_in(_DEATH_CONCEPTS)
    is_death &= of_kind(*CLINICAL_KINDS, Kind.DEATH) & ~answer.is_in(_DENIALS).fill_null(False)
    is_discharge = of_kind(Kind.ENCOUNTER_END) & (answer == DEAD)
    says_dead = answer.is_in([*_DEATH_FINDINGS, "TEXT/dead"]) | pl.col("qualifier_display").str.contains(DIED)
    is_death |= code.is_in(_VITAL_STATUSES) & says_dead
    has_cause = code.is_in(_CAUSES_OF_DEATH) & answer.str.contains(r"^(?:SNOMED|ICD\w+)/")
    is_sex = of_kind(Kind.OBSERVATION) & code.is_in(SEX_QUESTIONS)
    if (telling := rows.filter(is_death | is_discharge | has_cause | is_sex)).is_empty():
        return rows
    rows = rows.filter(~(is_death | is_sex).fill_null(False))
    origin = {"subject_id", "source", "place"} & {*rows.columns}

    answers = telling.filter(is_sex)
    sexes = pl.coalesce(
        map_distinct(answers[name], known_sex, pl.String) for name in ("qualifier", "qualifier_display")
    )
    sexes_told = answers.select(*origin, kind=pl.lit(Kind.SEX), code=sexes).drop_nulls("code")
    sexes_told = sexes_told.join(rows.filter(of_kind(Kind.SEX), code != SEX_CODES["unknown"]), "subject_id", "anti")

    # A wrong discharge code must not cost a patient the rest of their chart. Results may come some days late.
    visited = time.filter(of_kind(Kind.ENCOUNTER_START)).max() - pl.duration(days=1)
    seen = time.filter(of_kind(*CLINICAL_KINDS)).max() - pl.duration(days=30)
    alive = rows.group_by("subject_id").agg(alive=pl.max_horizontal(visited, seen))
    dated = rows.filter(of_kind(Kind.DEATH), ~is_placeholder(time), time.is_not_null())
    deaths = telling.filter(~is_sex).join(dated, "subject_id", "anti").join(alive, "subject_id", "left")
    deaths = skipped.leave_out(deaths, time < pl.col("alive"), "sign of a death before later visits")
    deaths = deaths.select(*origin, time, kind=pl.lit(Kind.DEATH), code=pl.lit(DEATH_CODE))
    return pl.concat(
        [rows, *(facts.cast({"kind": rows["kind"].dtype}) for facts in (sexes_told, deaths))], how="diagonal"
    )


def known_sex(written: str) -> str | None:
    return None if (code := sex_code(written)) == SEX_CODES["unknown"] else code


def race_code(written: str) -> str | None:
    """One of `RACES`. Several races in one text are "Other Race"."""
    words, codes, concepts = _words_and_codes(written)
    fitting = [
        race
        for race, (pattern, (first, last), (concept, first_detail, last_detail)) in _RACES.items()
        if re.search(rf"\b(?:{pattern})\b", words)
        or any(first <= code <= last for code in codes)
        or any(found == concept or first_detail <= found - _DETAILED_CONCEPTS <= last_detail for found in concepts)
    ]
    if len(fitting) == 1:
        return fitting[0]
    return _OTHER_RACE if fitting or re.search(rf"\b(?:{_MIXED})\b", words) else None


def ethnicity_code(written: str) -> str | None:
    """One of `ETHNICITIES`."""
    words, codes, concepts = _words_and_codes(written)
    if re.search(rf"\bno[nt] ?(?:of )?(?:{_HISPANIC_WORDS})", words) or 2186 in codes or 38_003_564 in concepts:
        return _NOT_HISPANIC
    is_coded = any(2135 <= code <= 2184 for code in codes) or 38_003_563 in concepts
    return _HISPANIC if is_coded or re.search(_HISPANIC_WORDS, words) else None


def _words_and_codes(written: str) -> tuple[str, list[int], list[int]]:
    """The text in plain words, the CDC's codes in it, and OMOP's."""
    codes, concepts = (re.findall(pattern, written) for pattern in (r"\b(\d{4})-\d\b", r"\b(\d{4}|\d{8})\b(?!-)"))
    return re.sub(r"[\W_]+", " ", written.lower()).strip(), list(map(int, codes)), list(map(int, concepts))

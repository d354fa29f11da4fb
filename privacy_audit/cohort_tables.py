"""Traces each cell of a cohort's MEDS, OMOP and CSV tables, as `provenance` does each field of its FHIR."""

import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path

import polars as pl

from expand.codes import RULE_TAGS
from expand.dosing import FREQUENCIES, ROUTES
from expand.formats import omop
from expand.formats.meds import MEDS_SPLITS
from expand.formats.tables import CSV_COLUMNS, FORMULA_START
from privacy_audit.note_lines import is_real_time
from privacy_audit.provenance import IS_ID, Tracer
from privacy_audit.values import is_short
from tokenizer.extract.events import BIRTH_CODE, ENCOUNTER_KINDS, KINDS, SEX_CODES, Kind

HEADERS = {
    **{f"csv/{name}.csv": columns for name, columns in CSV_COLUMNS.items()},
    **{f"omop/{name}.csv": columns for name, columns in omop.OMOP_COLUMNS.items()},
}
_MEDS_COLUMNS = """
    subject_id time code numeric_value text_value unit kind category qualifier qualifier_display description
    parent_codes split concept_id end_time supply_days refills doses_per_day race ethnicity by_rule dose
"""
_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(Z|\.0+)?)?", re.ASCII)
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[+-]?\d+)?", re.ASCII)
_SIG = re.compile("|".join(FREQUENCIES).replace("{count}", r"\d{1,5}"), re.ASCII)
_GUARD = re.compile(f"^'(?={FORMULA_START[1:]})")


class Tables:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer, tokens = tracer, tracer.tokens
        codes = {code for token in tokens for code in (token.code, token.qualifier) if code}
        codes |= {code for code, _ in ROUTES.values()}
        texts = tracer.known | codes | {BIRTH_CODE, *SEX_CODES.values(), *KINDS, *MEDS_SPLITS, "true"}
        texts |= {f"{token.kind.upper()}//{token.code}" for token in tokens if token.kind in ENCOUNTER_KINDS}
        texts |= omop.OMOP_WORDS | {part for code in codes for part in omop.concept_of(code)}
        self._texts = texts | {text[: most - 1] for text in texts for most in (omop.LONGEST_CODE, omop.LONGEST_NAME)}
        concepts = {token.concept_id for token in tokens} | omop.STANDARD_IDS
        local = range(omop.FIRST_LOCAL_ID, omop.FIRST_LOCAL_ID + 2 * len(tokens) + len(ROUTES))
        is_result = _as_number(tracer.values.__contains__)
        # By the name of the column. The first that fits counts, and any other column holds texts.
        self._tests: dict[str, Callable[[str], object]] = {
            "patient_id|encounter_id|person_source_value": IS_ID,
            "subject_id": re.compile(r"\d{1,16}").fullmatch,
            ".*concept_id": lambda text: text.isdecimal() and (int(text) in concepts or int(text) in local),
            "(?!domain|vocabulary|concept_class).*_id": re.compile(r"[1-9]\d{0,8}").fullmatch,
            ".*(date|time)": lambda text: _TIME.fullmatch(text) and is_real_time(text),
            ".*_of_birth": re.compile(r"[12]\d{3}|\d\d?").fullmatch,
            "numeric_value|value|value_as_number": is_result,
            "text_value": lambda text: is_result(re.sub("^[<>]=?", "", text)),
            "dose|quantity": _as_number(tracer.is_dose),
            "supply_days|days_supply|refills|doses_per_day": _as_number(is_short),
            "sig": _SIG.fullmatch,
            "by_rule": lambda text: set(text.split(" ")) <= RULE_TAGS.keys(),
        }

    def read_csv(self, path: Path, name: str) -> None:
        self._read(pl.scan_csv(path, infer_schema=False, glob=False), HEADERS[name], name)

    def read_parquet(self, path: Path, name: str) -> None:
        table = pl.read_parquet(path, glob=False)
        if {"kind", "numeric_value"} <= set(table.columns) and "dose" not in table:
            is_order, number = pl.col("kind").eq_missing(Kind.MEDICATION_ORDER.value), "numeric_value"
            table = table.with_columns(pl.when(~is_order).then(number), dose=pl.when(is_order).then(number))
        self._read(table.lazy(), _MEDS_COLUMNS.split(), name)

    def _read(self, table: pl.LazyFrame, allowed: Sequence[str], name: str) -> None:
        for cells in table.select(pl.all().drop_nulls().unique().implode()).collect():
            if cells.name not in allowed:
                self._tracer.note(cells.name, name)
            for stranger in self._strangers(cells.name, cells[0]):
                self._tracer.note(stranger, name)

    def _strangers(self, column: str, cells: pl.Series) -> Iterator[str]:
        is_known = next((test for names, test in self._tests.items() if re.fullmatch(names, column)), self._is_text)
        # Polars spells a 32-bit number as it was meant.
        texts = map(str, cells if cells.dtype.is_nested() else cells.cast(pl.String))
        return (text for text in texts if not is_known(text))

    def _is_text(self, text: str) -> bool:
        return text in self._texts or _GUARD.sub("", text) in self._texts


def _as_number(is_known: Callable[[float], bool]) -> Callable[[str], bool]:
    """Digits that a float would drop could still tell something."""

    def test(text: str) -> bool:
        return bool(_NUMBER.fullmatch(text)) and Decimal(text) == Decimal(repr(float(text))) and is_known(float(text))

    return test

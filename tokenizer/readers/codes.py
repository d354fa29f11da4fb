"""Mends codes, so that one concept has one code and two concepts never share one."""

import re

import polars as pl

from tokenizer.extract.distinct import map_distinct_rows, matches
from tokenizer.extract.events import DRUG_KINDS, VALUED_KINDS, Kind
from tokenizer.readers.texts import GROUPED, whole_number
from tokenizer.terminology.systems import SYSTEMS, TEXT, respell

_DIGITS = {"SNOMED": 1, "RxNorm": 1, "CVX": 2, "CPT4": 5, "HCPCS": 5, "NDC": 1}  # the least, with leading zeros
_ICD_CATEGORIES = {"ICD9CM": r"E\d{3}|.{3}", "ICD9Proc": ".{2}", "ICD10CM": ".{3}", "ICD10": ".{3}"}  # before the dot
_CATCH_ALL = (
    rf"(?i)^(?:(?:{'|'.join(SYSTEMS)})/|.*\|)?(?:0+|-1|misc|miscellaneous|other|unk|unknown|unmapped|non.?formulary)$"
)


def mended_codes(rows: pl.DataFrame) -> pl.Series:
    return map_distinct_rows(rows.select("code", "kind"), mended_code, {"mended": pl.String}).to_series()


def mended_code(written: str, kind: str | None = None) -> str | None:
    """In its one spelling, with what a float did to it undone. None if that has rounded it, as it stands for many."""
    system, _, bare = (code := respell(written)).partition("/")
    if system == TEXT:
        return f"{TEXT}/" + re.sub(r"[^\W\d_]+", _in_one_case, bare) if kind in DRUG_KINDS else code
    if system in _ICD_CATEGORIES and bare:
        return _icd_code(system, bare, kind)
    if system == "NDC" and (segments := re.fullmatch(r"(\d{4,5})-(\d{3,4})-(\d\d?)", bare)):
        return "NDC/" + "".join(map(str.zfill, segments.groups(), (5, 4, 2)))
    if system == "HCPCS" and bare[:1].isdigit():  # its first level is CPT
        system = "CPT4"
    if system in SYSTEMS and re.fullmatch(SYSTEMS[system].syntax, bare.upper()):
        code = f"{system}/{bare.upper()}"
    pieces = re.split(r"([/|])", code)
    for at, piece in enumerate(pieces):
        # 250.0 may be a diagnosis, but not a lab or a drug.
        is_number = system in _DIGITS or (kind in VALUED_KINDS and at == len(pieces) - 1)
        if is_number and re.match(GROUPED, piece):
            pieces[at] = re.sub(r"\D", "", piece)
        elif is_number or not re.fullmatch(r"\d{1,3}[.,]0+", piece):
            if (whole := whole_number(piece)) is None:
                return None
            pieces[at] = whole.zfill(_DIGITS[system]) if system in _DIGITS and whole.isdigit() else whole
    return "".join(pieces)


def _in_one_case(word: re.Match[str]) -> str:
    """Pharmacies vary a drug's capitals, as in hydrALAZINE. Short words are abbreviations, unless they are titles."""
    return word[0] if word[0] in ("Mr", "Ms") else word[0].upper() if len(word[0]) < 4 else word[0].capitalize()


def _icd_code(system: str, written: str, kind: str | None) -> str:
    """In capitals, with its dot, and without the marks and fillers that follow some codes."""
    if system == "ICD9CM" and kind == Kind.PROCEDURE and written[0].isdigit():  # FHIR has one address for both
        system = "ICD9Proc"
    code = re.sub(r"[-.*+!\u2020\u2021]+$", "", written.upper().replace(",", ".").replace(" ", ""))
    code = re.sub(r"(?<=^[A-Z]\d\d)\.?X$", "", code)
    if re.match(r"\d\d?\.", code) and (system, kind) in (("ICD9CM", Kind.CONDITION), ("ICD9Proc", Kind.PROCEDURE)):
        code = "0" * ((3 if system == "ICD9CM" else 2) - code.index(".")) + code  # a number loses its leading zeros
    if not re.fullmatch(SYSTEMS[system].syntax, code):
        return f"{system}/{written}"
    return f"{system}/" + (code if "." in code else re.sub(rf"^(?>{_ICD_CATEGORIES[system]})(?=.)", r"\g<0>.", code))


def without_catch_alls(rows: pl.DataFrame) -> pl.DataFrame:
    """A code such as MISC or 0 is given to whatever has none, so there the row's name is its code."""
    if not (is_vague := matches(rows["code"], _CATCH_ALL)).any():
        return rows
    named = pl.when(is_vague).then(f"{TEXT}/" + pl.col("display"))
    return rows.with_columns(code=pl.coalesce(named, "code"))

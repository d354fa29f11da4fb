"""Words that change what a record means: that it never happened, is only suspected, or is over."""

import re
from functools import lru_cache

import polars as pl

from tokenizer.extract.distinct import map_distinct, matches
from tokenizer.extract.events import Kind, of_kind
from tokenizer.extract.skipped import Skipped
from tokenizer.readers.texts import whole_numbers
from tokenizer.terminology.systems import TEXT

VOID_REASON, SUSPECTED_REASON = "cancelled, not done or entered in error", "diagnosis that is only suspected"

_VOID = {"entered-in-error", "in-error", "error", "deleted", "not-done", "not-given", "not-performed", "no-show"}
_VOID |= {"cancelled", "canceled", "revoked", "draft", "planned", "intended", "preparation", "declined", "not-taken"}
# Numbers are SNOMED's qualifiers and OMOP's condition statuses.
_VOID |= {"refuted", "ruled-out", "excluded", "410516002", "410594000"}
_SUSPECTED = {"unconfirmed", "provisional", "differential", "suspected", "possible", "probable", "preliminary"}
_SUSPECTED |= {"rule-out", "r/o", "working", "415684004", "410590009", "410592001", "32892", "32899", "4033240"}
_ENDED = {"resolved", "inactive", "remission", "completed", "stopped", "discontinued", "ended", "413322009", "32906"}
_DENIALS = [f"{TEXT}/{word}" for word in ("no", "absent", "negative")]
_NONE_KNOWN = r"(?i)^SNOMED/(?:716186003|409137002|429625007|428607008|160244002|160245001)$"
_NONE_KNOWN += rf"|^(?:{TEXT}/)?(?:nkd?a|no known (?:\w+ ){{0,2}}(?:allerg|problem).*)$"
YES = ["1", "yes", "y", "true", "t"]
NO = ["0", "no", "n", "false", "f", "none", "absent", "negative", "unknown", "alive", "living"]
DIED = r"(?i)^(?:(?:patient )?(?:died|expired|deceased)|dead|death|exp|4216643|371828006)\b"


@lru_cache(maxsize=4096)
def as_code(written: str) -> str:
    """Such as "entered-in-error" for "Entered in Error"."""
    return re.sub(r"[\s_]+", "-", written.strip().lower()).removesuffix("-diagnosis")


def is_void(status: str) -> bool:
    return as_code(status) in _VOID


def is_suspected(status: str) -> bool:
    """Of a diagnosis. An event has no field for certainty."""
    return as_code(status) in _SUSPECTED


def has_ended(status: str) -> bool:
    return as_code(status) in _ENDED


def status_flags(columns: list[pl.Series]) -> dict[str, pl.Expr]:
    """Whether any of a row's statuses says that it `is_void`, `is_suspected` or `has_ended`."""
    return {
        says.__name__: pl.any_horizontal(map_distinct(whole_numbers(cells), says, pl.Boolean) for cells in columns)
        for says in (is_void, is_suspected, has_ended)
    }


def without_denied(rows: pl.DataFrame, skipped: Skipped) -> pl.DataFrame:
    """Of rows with their `kind`, `answer` and `status_flags`."""
    rows = skipped.leave_out(rows, of_kind(Kind.CONDITION) & pl.col("is_suspected"), SUSPECTED_REASON)
    is_denied = pl.col("answer").is_in(_DENIALS) & of_kind(Kind.CONDITION, Kind.ALLERGY, Kind.PROCEDURE)
    return skipped.leave_out(rows, is_denied, "diagnosis, allergy or procedure that its value denies")


def without_none_known(rows: pl.DataFrame, skipped: Skipped) -> pl.DataFrame:
    """An empty list of allergies or problems is written as an entry. It would be sampled beside true ones."""
    says_none = matches(rows["code"], _NONE_KNOWN) | matches(rows["display"], _NONE_KNOWN)
    is_empty = of_kind(Kind.ALLERGY, Kind.CONDITION) & says_none
    return skipped.leave_out(rows, is_empty, "entry that says that no allergy or problem is known")

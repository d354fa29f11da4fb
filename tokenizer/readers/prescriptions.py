"""How often a drug is taken, and which of a pharmacy's fills are no new order."""

import re

import polars as pl

from tokenizer.extract.events import Kind, of_kind
from tokenizer.extract.skipped import Skipped

_DAYS_IN = {"min|minutes?": 1 / 1440, "h|hrs?|hours?": 1 / 24, "d|days?": 1, "w|wks?|weeks?": 7, "mo|months?": 30}
_DAYS_IN |= {"years?": 365}
_PERIOD = "|".join(_DAYS_IN)
_COUNTS = {"one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "eight": 8, "twelve": 12, "other": 2}
# Abbreviations and idioms, in the one form that is then read. Earlier ones are replaced first.
_PHRASES = {
    r"bid|bd": "2 times a day",
    r"tid|tds": "3 times a day",
    r"qid|qds": "4 times a day",
    r"qod": "every 2 days",
    r"q ?(?:d|day|daily|am|pm|hs)|hs|nightly|daily": "a day",
    r"at (?:bedtime|night)|(?:in the|every) (?:morning|evening|night)": "a day",
    r"weekly": "a week",
    r"monthly": "a month",
    r"hourly": "a hour",
    r"once": "1 times",
    r"twice": "2 times",
}
_LATER_OR_LIMIT = re.compile(r"\b(?:then|max|maximum|not (?:to )?exceed|no more than)\b")
_TIMES_OF_DAY = (r"morning|qam|breakfast", r"noon|midday|afternoon|lunch", r"evening|night|bedtime|qpm|qhs|dinner")
_TIMES = re.compile(rf"\b(\d{{1,2}}) ?(?:times?|x) ?(?:a|an|per|every|each|/) ?({_PERIOD})\b")
_EVERY = re.compile(rf"\b(?:every|each|q) ?(?:(\d{{1,3}}) ?(?:(?:-|to) ?\d{{1,3}} ?)?)?({_PERIOD})\b")
_ONCE = re.compile(rf"(?<!for )\b(?:a|per) ({_PERIOD})\b")
_GRACE_DAYS, _VALID_DAYS = 30, 365
FILL_REASON = "fill of a drug that is already ordered"


def doses_per_day(sig: str) -> float | None:
    """Of "1 tab po b.i.d.", "every 6 hours", "twice a week" or a bare number. Nothing else of the text is kept."""
    words = " ".join(re.sub(r"(?<=[a-z])\.|[()]", "", sig[:500].lower()).split())
    if re.fullmatch(r"\d*\.?\d+", words):
        return float(words)
    if re.fullmatch(r"[0-4](?: ?- ?[0-4]){2,3}", words):  # morning, noon, evening and night, as in 1-0-1
        return len(re.findall("[1-4]", words)) or None
    words = next(filter(None, _LATER_OR_LIMIT.split(words)), "")
    if (
        times := sum(bool(re.search(rf"\b(?:{names})\b", words)) for names in _TIMES_OF_DAY)
    ) > 1 and " or " not in words:
        words += f" {times} times a day"
    words = re.sub(rf"\b({'|'.join(_COUNTS)})\b", lambda found: str(_COUNTS[found[1]]), words)
    for pattern, phrase in _PHRASES.items():
        words = re.sub(rf"\b(?:{pattern})\b", phrase, words)
    if found := _TIMES.search(words):
        return int(found[1]) / days_in(found[2])
    if found := _EVERY.search(words):
        return 1 / ((int(found[1] or 1) or 1) * days_in(found[2]))
    return 1 / days_in(found[1]) if (found := _ONCE.search(words)) else None


def days_in(period: str) -> float:
    """Of a unit of time, in words or in UCUM."""
    word = "year" if period == "a" else period.lower()
    [days] = (days for pattern, days in _DAYS_IN.items() if re.fullmatch(pattern, word))
    return days


def without_fills_of_orders(rows: pl.DataFrame, skipped: Skipped) -> pl.DataFrame:
    """A row that `is_fill` is left out while an order of that drug lasts, or its fills follow on from each other.

    Any other fill is all that the chart knows of the drug, and stands for its order.
    """
    if not rows["is_fill"].any():
        return rows
    is_fill, day, drug = pl.col("is_fill").fill_null(False), pl.col("time").dt.truncate("1d"), ("subject_id", "code")
    is_drug = of_kind(Kind.MEDICATION_ORDER) & day.is_not_null()
    supplied = pl.col("supply_days") * (1 + pl.col("refills").fill_null(0))
    stated = pl.max_horizontal((pl.col("end_time") - day).dt.total_days(), supplied)
    lasts = stated.fill_null(pl.when(is_fill).then(_GRACE_DAYS).otherwise(_VALID_DAYS)) + _GRACE_DAYS
    drugs = rows.filter(is_drug).sort(day, is_fill).with_columns(reach=day.dt.epoch("d") + lasts)
    drugs = drugs.with_columns(is_new=(day.dt.epoch("d") > pl.col("reach").cum_max().shift()).over(drug))
    drugs = drugs.with_columns(course=pl.col("is_new").fill_null(True).cum_sum().over(drug))
    is_ordered = (~is_fill).cum_sum().over(*drug, "course") > 0
    drugs = skipped.leave_out(drugs, is_fill & is_ordered, FILL_REASON)
    return pl.concat([rows.filter(~is_drug), drugs.select(rows.columns)])

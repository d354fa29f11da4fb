"""The days that a date or a span of time in free text may mean."""

import re
from datetime import date, timedelta
from functools import lru_cache

from cem.bench.grading.tokens import MONTHS, Token, has

_DAYS = {"s": 1 / 86_400, "mi": 1 / 1440, "h": 1 / 24, "d": 1, "w": 7, "mo": 30.4, "y": 365}


def days_in(span: Token) -> float:
    return span.number * next((days for start, days in _DAYS.items() if span.unit.startswith(start)), 1 / 24)


@lru_cache(maxsize=256)
def day_pattern(text: str, now: str) -> str:
    """Of "October 2023" and the like, a pattern for the days that it may mean."""
    if re.match(r"\d{4}-", text):
        return re.escape(text[:16].upper())
    if re.match("to|yes|over|this|last", text):
        today, is_last = date.fromisoformat(now or "2000-01-01"), text.startswith(("last", "yes"))
        if text.endswith(("year", "month")):
            in_the_month = today.replace(day=1) - timedelta(is_last)
            return f"{today.year - is_last}-" if text.endswith("year") else str(in_the_month)[:7]
        ages = range(3 * is_last, 14) if text.endswith("week") else (0, 1) if "night" in text else (is_last,)
        return "|".join(str(today - timedelta(age)) for age in ages)
    if "/" in text:
        one, other, year = [*(part.zfill(2) for part in text.split("/")), r"\d\d"][:3]
        return f"{other}-{one}" if len(other) == 4 else f"{year}-({one}-{other}|{other}-{one})"
    month = next((f"{at:02}" for at, name in enumerate(MONTHS.split(), 1) if has(name, text)), r"\d\d")
    years, days = re.findall(r"\d{4}", text), re.findall(r"(?<!\d)\d\d?(?!\d)", text)
    return "-".join([*(years or [r"\d{4}"]), month, *(day.zfill(2) for day in days)])

"""What `cem inspect` prints. It keeps to a screen, and `--json` has the rest."""

import textwrap
from collections.abc import Iterator

from cem.results import CodeSummary, Inspection

_REASONS, _TIMELINE_LINES, _NAME_WIDTH, _WIDTH = 6, 7, 64, 120


def inspection_lines(found: Inspection) -> Iterator[str]:
    dates = ", from {} to {}".format(*found.dates) if found.dates else ""
    yield f"{found.format}: {found.patients:,} patients, {found.events:,} events{dates}. This output is private."
    yield _listed("Read", [f"{count:,}\xa0{kind}" for kind, count in found.kinds.items()])
    if found.linked:
        yield _listed(
            "Joined into one person", [f"{count:,} groups of {size} patients" for size, count in found.linked.items()]
        )
    if found.stays:
        stays = (
            f"{stay.count:,} {stay.encounter_class} ({stay.median_days:.3g}, {stay.longest_days:.4g})"
            for stay in found.stays
        )
        yield _listed("Stays (median and longest, in days)", [stay.replace(" ", "\xa0") for stay in stays])
    if found.commonest_codes:
        yield "Commonest codes (lowest, median and highest value):"
        yield from map(_code_line, found.commonest_codes)
    yield "Left out:" if found.skipped else "Left out: nothing"
    for reason, count in list(found.skipped.items())[:_REASONS]:
        yield f"{count:>12,}  {reason}" + (f" (first: {at})" if (at := found.first_skipped.get(reason)) else "")
    if len(found.skipped) > _REASONS:
        yield f"{sum(list(found.skipped.values())[_REASONS:]):>12,}  for other reasons, which --json lists"
    if found.unreadable_share:
        yield f"Unreadable: {found.unreadable_share:.1%} of the rows. Training stops above the setting max_unreadable."
    if found.withheld:
        commonest = [f"{text[:_NAME_WIDTH]!r} ({count:,})" for text, count in list(found.withheld.items())[:_REASONS]]
        yield _listed(f"Withheld for words outside the lexicon ({len(found.withheld):,}; all with --json)", commonest)
    yield f"One patient, as the model would see them{' (more with --json)' * (len(found.timeline) > _TIMELINE_LINES)}:"
    yield from (f"  {line}"[:_WIDTH] for line in found.timeline[:_TIMELINE_LINES])
    if (kept := found.kept_share) is not None:
        yield f"At epsilon {found.epsilon:g} the vocabulary would keep about {kept:.0%} of clinical events."
    if found.estimated_seconds:
        minutes = max(round(found.estimated_seconds / 60), 1)
        yield f"With the default preset, training would take roughly {minutes:,} min of processor time."
    yield textwrap.fill(f"{found.outlook.verdict.capitalize()}. {found.outlook.expect}", _WIDTH)
    if found.outlook.would_help:
        yield "\n  ".join(["What would help:", *found.outlook.would_help])
    yield from (f"Warning: {warning}" for warning in found.warnings)
    yield f"Fingerprint: {found.fingerprint}"


def _listed(title: str, items: list[str]) -> str:
    """Lines never break at a no-break space."""
    return textwrap.fill(f"{title}: {', '.join(items)}", _WIDTH, subsequent_indent="  ").replace("\xa0", " ")


def _code_line(code: CodeSummary) -> str:
    name = f"{code.code.rpartition('|')[2]} {code.display or ''}"[:_NAME_WIDTH]
    values = "" if code.median is None else f"{code.low:g}, {code.median:g}, {code.high:g} {code.unit or '(no unit)'}"
    return f"{code.count:>12,}  {name:<{_NAME_WIDTH}}  {values}".rstrip()

"""Holds what a run stored of its extract against what today's readers make of it."""

import tempfile
from os import PathLike
from pathlib import Path

import polars as pl

from cem.folders.atomic import explained_disk_errors
from cem.folders.private import REMEDY, Manifest, PrivateFolder
from privacy_audit.check import Check
from tokenizer.errors import InputError
from tokenizer.extract.address import Address
from tokenizer.extract.events import DRUG_KINDS, Extract, Kind, of_kind
from tokenizer.extract.parts import Tables
from tokenizer.extract.skipped import MEDICATION
from tokenizer.progress import Bar
from tokenizer.readers.codes import mended_codes
from tokenizer.readers.detect import read_extract
from tokenizer.readers.exclusions import read_exclusions

_OPT_OUTS = "opt-outs"
_DEATHS = "deaths"  # the one fault here that is no leak


def reread(
    run: Path, source: Path | Address, mapping: str | PathLike[str] | None, exclude: Path | None, bar: Bar
) -> list[Check]:
    """For `cem audit --extract`."""
    folder = PrivateFolder(run)
    if not folder.path.is_dir():
        raise InputError(f"{run} has no private folder to hold against the extract; leave out --extract.")
    excluded = () if exclude is None else read_exclusions(exclude)  # the stored list may have been misread
    with explained_disk_errors(Path(tempfile.gettempdir()), "set TMPDIR to a folder that has room"):
        checks = check_reading(folder, read_extract(source, mapping, None, bar, excluded))
    unlisted = Check(_OPT_OUTS, True, "not checked; give the run's list with --exclude", evidence=False)
    return [unlisted if check.name == _OPT_OUTS and exclude is None else check for check in checks]


def check_reading(folder: PrivateFolder, extract: Extract) -> list[Check]:
    """The faults of earlier readers. Raises `InputError` if the extract is not the run's."""
    split = folder.table("split")
    ids = pl.concat([extract.aliases, extract.patients.select("subject_id", alias="subject_id")], how="diagonal")
    people = split.join(ids.rename({"subject_id": "person", "alias": "subject_id"}).unique("subject_id"), "subject_id")
    opted_out = len(extract.opted_out.intersection(split["subject_id"]))
    if people.height + opted_out <= split.height / 2:
        raise InputError(f"This is not the extract that {folder.run} began with; give that one, unchanged.")

    charts = people.filter("training").group_by("person").len().filter(pl.col("len") > 1)["len"]
    dead = pl.concat(part.filter(of_kind(Kind.DEATH)).select(person="subject_id") for part in extract.parts)
    living = people.join(dead, "person", "anti")
    false_deaths = living.join(folder.events().patients_with(Kind.DEATH), "subject_id", "semi").height
    checks = [
        _verdict(
            "one person, one chart", len(charts), f"people were trained on under up to {max(charts, default=0)} ids"
        ),
        _verdict(_OPT_OUTS, opted_out, "patients whom --exclude names are in the run"),
        _verdict(_DEATHS, false_deaths, "living patients were read as dead"),
    ]
    if folder.manifest().format_version == 1 and extract.skipped[MEDICATION]:
        fault = "drugs that they no longer have were given to patients, so one's Medication may have replaced another's"
        checks.append(_verdict("drugs", _drugs_that_are_gone(folder, extract), fault))
    return checks


def _verdict(name: str, count: int, fault: str) -> Check:
    return Check(name, not count, f"{count:,} {fault}" if count else "the run agrees with today's reading")


def _drugs_that_are_gone(folder: PrivateFolder, extract: Extract) -> int:
    def drugs(events: pl.DataFrame) -> set[tuple[str, ...]]:
        given = events.filter(of_kind(*DRUG_KINDS))
        return set(given.select("subject_id", mended_codes(given), "display").iter_rows())

    stored = folder.events()
    return sum(len(drugs(stored.as_read(part["subject_id"].unique())) - drugs(part)) for part in extract.parts)


def as_first_read(folder: PrivateFolder, manifest: Manifest, extract: Extract) -> tuple[Tables, list[str]]:
    """The training events of a stopped run of an earlier format, and the warnings. They must not carry on a leak."""
    failed = [check for check in check_reading(folder, extract) if not check.passed]
    if leaks := [check.detail for check in failed if check.name != _DEATHS]:
        raise InputError(
            f"{folder.run} was begun by an earlier release and cannot go on, since {' and '.join(leaks)}; share "
            "nothing of it, and train a new run."
        )
    folder.check_events(manifest.fingerprint, REMEDY)
    warnings = ["The extract now reads otherwise than when this run began, so the run goes on with its own copy."]
    warnings += [
        f"In that copy {check.detail}, and the model will learn so; only a new run can mend it." for check in failed
    ]
    return folder.events().in_parts(folder.table("split").filter("training")["subject_id"]), warnings

"""Which copy of a resource counts, and which are deleted. Copies are compared within one patient.

A DELETE entry names no patient. One that fits a resource beyond its container's patients, or the resources of two
people, is refused: applying it could change another patient, and passing over it could train on what was withdrawn.
"""

import re
from contextlib import suppress
from itertools import islice

import polars as pl

from tokenizer.errors import InputError
from tokenizer.extract.events import Kind, of_kind
from tokenizer.extract.skipped import ORIGIN, Skipped, first_place
from tokenizer.readers.fhir.containers import Containers
from tokenizer.readers.fhir.fields import NUMBERS, milliseconds
from tokenizer.readers.fhir.people import People
from tokenizer.readers.fhir.references import resource_key
from tokenizer.readers.files import JSON_ENDINGS, File, json_documents, starts_as_fhir

_EARLIER = "earlier version of a resource"
_PROVENANCE = ("resource", "copy", "version", "standing", "file", "container", "patient", "exported", *ORIGIN)
_SAME = ("subject_id", "resource")
_LAST = 2**62  # the time of a deletion that has none


def in_order_of_names(files: list[File]) -> list[File]:
    """With export-9 before export-10."""
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))


def export_times(files: list[File], beside: list[File]) -> pl.Series:
    """For each file, the `transactionTime` in the manifest or log of a bulk export in its folder or above, or 0."""
    by_folder = {}
    named = (file for file in beside if re.search("manifest|log|status", file.path.name, re.IGNORECASE))
    for file in (file for file in named if file.ends_with(*JSON_ENDINGS) and not starts_as_fhir(file)):
        with suppress(InputError, AttributeError):  # any other file may have such a name
            for _, document in islice(json_documents(file), 1000):
                if time := milliseconds((document.get("eventDetail") or document).get("transactionTime")):
                    by_folder[file.path.parent] = time
    times = [next((by_folder[up] for up in file.path.parents if up in by_folder), 0) for file in files]
    return pl.Series("exported", times, pl.Int64)


def latest_copies(rows: pl.DataFrame, skipped: Skipped) -> pl.DataFrame:
    """By `meta`, then the time of the export, then status, and at last by the files' names, with a warning."""
    copy = pl.col("copy")
    is_repeated = rows.select(pl.col("resource").is_not_null() & (copy.min() < copy.max()).over(_SAME)).to_series()
    if not is_repeated.any():
        return rows
    version = pl.when(~pl.col("version").has_nulls().over(_SAME)).then("version")
    copies = rows.filter(is_repeated).with_columns(version)
    is_reused = copies.select(pl.col("version").is_null() & _have_one_id_by_chance()).to_series()
    if place := first_place(reused := copies.filter(is_reused)):
        skipped.warn(f"Different resources of one patient have one id, as in {place}; all of them are read.")
    copies = copies.filter(~is_reused)
    for order in map(pl.col, ("version", "exported", "standing")):
        copies = _keep(copies, order.eq_missing(order.max().over(_SAME)), skipped)
    copies = copies.with_columns(content=pl.struct(pl.exclude(_PROVENANCE)).hash().cast(pl.UInt32, wrap_numerical=True))
    copies = copies.with_columns(pl.col("content").cast(pl.Int64).sum().over("copy"))
    # A Patient's copies add up instead, so that a death is not lost to the order of two names.
    is_last = pl.col("content") == pl.col("content").sort_by("copy").last().over(_SAME)
    counts = is_last | of_kind(Kind.SEX, Kind.BIRTH, Kind.DEATH).fill_null(False)
    if place := first_place(copies.filter(~counts)):
        skipped.warn(
            f"Copies of a resource differ and nothing tells which is later, as in {place}; the last by file name and "
            "line is read."
        )
    return pl.concat([rows.filter(~is_repeated), reused, _keep(copies, counts, skipped).drop("content")])


def _have_one_id_by_chance() -> pl.Expr:
    """Some exports number their resources anew in every bundle. A correction changes less than that."""
    is_first = pl.col("copy").is_first_distinct() & pl.col("kind").is_not_null()
    codes, times, files = (
        column.filter(is_first).n_unique()
        for column in (pl.coalesce("medication", "code"), *map(pl.col, ("time", "file")))
    )
    is_patient = of_kind(Kind.SEX).any()
    return (~is_patient & (((codes > 1) & ((times > 1) | (files == 1))) | (times > 2))).over(_SAME)


def _keep(copies: pl.DataFrame, counts: pl.Expr, skipped: Skipped) -> pl.DataFrame:
    skipped.note_rows(_EARLIER, copies.filter(~counts, pl.col("kind").is_not_null()))
    return copies.filter(counts)


class Deletions:
    def __init__(self, containers: Containers, people: People, export_times: pl.Series) -> None:
        self._containers = [containers.hospital, *containers.kept, *containers.folders.values()]
        self._owners: dict[int, str] = {}
        entries = [
            (
                resource_key(name, people.patient_of(key) if name == "Patient" else key),
                time or export_times[file] or _LAST,
                at,
            )
            for at, container in enumerate(self._containers)
            for name, key, time, file in container.deletions
        ]
        self._entries = pl.DataFrame(entries, dict.fromkeys(("resource", "deleted", "at"), pl.Int64), orient="row")

    def apply(self, rows: pl.DataFrame, skipped: Skipped) -> pl.DataFrame:
        """A copy that is later than its deletion stays. A deleted Patient takes all that refers to it along."""
        if self._entries.is_empty():
            return rows
        fitting = rows.select("resource", "subject_id").unique().join(self._entries, "resource")
        for resource, person, _, at in fitting.iter_rows():
            container = self._containers[at]
            if (at and person not in container.people) or self._owners.setdefault(resource, person) != person:
                raise InputError(
                    f"A deletion in {container.place} fits another patient's resource; give resources distinct ids, "
                    "and keep deletions in a file of their own, outside any one patient's folder."
                )
        rows = rows.join(fitting.group_by("resource").agg(pl.col("deleted").max()), "resource", "left")
        updated = pl.col("version") // NUMBERS
        is_gone = (pl.when(updated > 0).then(updated).otherwise("exported") <= pl.col("deleted")).fill_null(False)
        rows = rows.with_columns(is_gone=is_gone, is_patient=of_kind(Kind.SEX).fill_null(False))
        of_patient = pl.col("is_gone").filter(pl.col("is_patient"))
        stays = ~(pl.col("is_gone") | (of_patient.any() & of_patient.all()).over("patient"))
        skipped.note_rows("deleted by a later export", rows.filter(~stays, pl.col("kind").is_not_null()))
        return rows.filter(stays).drop("deleted", "is_gone", "is_patient")

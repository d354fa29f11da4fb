"""Reads the files once, settles what spans patients, and then makes the events a part at a time."""

from pathlib import Path

import polars as pl

from tokenizer.errors import InputError
from tokenizer.extract import parts
from tokenizer.extract.distinct import map_distinct
from tokenizer.extract.events import ENCOUNTER_KINDS, Extract, Kind, of_kind
from tokenizer.extract.skipped import UNKNOWN_PATIENT, Skipped
from tokenizer.progress import Bar, in_megabytes
from tokenizer.readers.fhir.containers import Medications
from tokenizer.readers.fhir.references import SEARCH
from tokenizer.readers.fhir.resources import Walker
from tokenizer.readers.fhir.rows import RowStore
from tokenizer.readers.fhir.versions import Deletions, export_times, in_order_of_names, latest_copies
from tokenizer.readers.files import File
from tokenizer.readers.local_terms import LocalTerms
from tokenizer.readers.prescriptions import FILL_REASON, without_fills_of_orders
from tokenizer.readers.tidy import tidy
from tokenizer.readers.timing import settle_times

_DEEPEST = 3  # doublings, so eight levels of encounters


def read_fhir(
    extract: Path,
    files: list[File],
    beside: list[File],
    terms: LocalTerms,
    skipped: Skipped,
    scratch: Path | None,
    bar: Bar,
) -> Extract:
    """`beside` has all files of the extract, with the manifests of bulk exports."""
    files = in_order_of_names(files)
    walker = Walker(store := RowStore(files, scratch), terms, skipped)
    with in_megabytes("Reading", [file.path.stat().st_size for file in files], bar) as on_progress:
        for store.file, file in enumerate(files):
            walker.read_file(file, lambda done: on_progress(store.file, done))
    store.flush()
    people, containers, exported = walker.people, walker.containers, export_times(files, beside)
    if not people:
        where = files[0].name if len(files) == 1 else f"{extract} ({files[0].inside} and {len(files) - 1} more files)"
        raise InputError(f"{where} holds no FHIR Patient; give FHIR R4 bundles or a bulk export with its Patient file.")
    deleted = [entry[1] for container in (*containers.nameless, *containers.kept) for entry in container.deletions]
    named = [key for container in containers.kept for key in container.subjects]
    people.settle([*store.counts, *deleted, *named], terms.max_linked, str(extract), skipped)
    containers.settle(people, skipped)
    medications, deletions = Medications(containers), Deletions(containers, people, exported)
    read: list[pl.Series] = []

    def by_person(table: pl.DataFrame) -> pl.DataFrame:
        return table.with_columns(subject_id=map_distinct(table["subject_id"], people.person_of, pl.String))

    def settled(rows: pl.DataFrame) -> pl.DataFrame:
        patient = map_distinct(rows["subject_id"], people.patient_of, pl.String)
        return by_person(rows).with_columns(patient=patient, exported=exported.gather(rows["file"]))

    def events_of(rows: pl.DataFrame, left_out: Skipped) -> pl.DataFrame:
        rows = _by_encounter_id(latest_copies(deletions.apply(rows, left_out), left_out)).drop_nulls("kind")
        read.append(rows.filter(of_kind(Kind.SEX))["subject_id"].unique())
        rows = left_out.leave_out(rows, ~pl.col("subject_id").is_in(read[-1].implode()), UNKNOWN_PATIENT)
        rows = _without_fills_of_named_orders(medications.resolve(_with_wholes(rows), left_out), left_out)
        return tidy(without_fills_of_orders(settle_times(rows, left_out), left_out), left_out)

    counts = by_person(pl.DataFrame({"subject_id": list(store.counts), "len": list(store.counts.values())}))
    grouped = parts.regrouped(map(settled, store), counts.group_by("subject_id").sum(), scratch)
    events = parts.events_by_part(grouped, events_of, skipped, bar)
    identifiers = by_person(people.identifiers.frame()).filter(pl.col("subject_id").is_in(pl.concat(read).implode()))
    if identifiers.is_empty():
        raise InputError(f"Every Patient of {extract} is deleted in it; give an export that has some left.")
    aliases = people.aliases.frame().join(identifiers, "subject_id", "semi")
    linked, numbers = dict(sorted(people.linked.items())), by_person(people.numbers.frame())
    return Extract("FHIR", events, identifiers.unique(), skipped, linked=linked, aliases=aliases, numbers=numbers)


def _by_encounter_id(rows: pl.DataFrame) -> pl.DataFrame:
    """For references that give an encounter's identifier."""
    if not rows["encounter"].str.starts_with(SEARCH).any():
        return rows
    keys = rows.filter(pl.col("kind").is_null()).group_by("subject_id", "code").agg(id=pl.col("encounter").min())
    rows = rows.join(keys.rename({"code": "encounter"}), on=["subject_id", "encounter"], how="left")
    return rows.with_columns(encounter=pl.coalesce("id", "encounter")).drop("id")


def _without_fills_of_named_orders(rows: pl.DataFrame, skipped: Skipped) -> pl.DataFrame:
    """Whatever their codes, since a pharmacy names the package and not the drug."""
    if not rows["order"].count():
        return rows
    orders = rows.filter(of_kind(Kind.MEDICATION_ORDER)).select("subject_id", order="resource", is_held=True).unique()
    rows = rows.join(orders, ["subject_id", "order"], "left")
    return skipped.leave_out(rows, pl.col("is_held"), FILL_REASON).drop("is_held")


def _with_wholes(rows: pl.DataFrame) -> pl.DataFrame:
    """`whole` becomes the outermost encounter, whose class a part takes if it has none. Any other is ambulatory."""
    if rows["whole"].count():
        starts = rows.filter(of_kind(Kind.ENCOUNTER_START)).group_by("subject_id", "encounter")
        family = starts.agg(pl.col("whole").min(), inherited=pl.col("code").min())
        for _ in range(_DEEPEST):
            above = family.select("subject_id", whole="encounter", outer="whole", outer_class="inherited")
            family = family.join(above, ["subject_id", "whole"], "left").select(
                "subject_id",
                "encounter",
                whole=pl.coalesce("outer", "whole"),
                inherited=pl.coalesce("inherited", "outer_class"),
            )
        rows = rows.drop("whole").join(family, ["subject_id", "encounter"], "left")
    classes = pl.coalesce("code", *["inherited"] * ("inherited" in rows), pl.lit("AMB"))
    return rows.with_columns(code=pl.when(of_kind(*ENCOUNTER_KINDS)).then(classes).otherwise("code"))

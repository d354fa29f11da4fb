"""`cem train`: from an extract to a run's folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cem.folders.atomic import explained_disk_errors
from cem.folders.private import REMEDY, Manifest, PrivateFolder
from cem.model.shipped import MODELS
from cem.pipeline.charging import charged
from cem.pipeline.preflight import early_warnings, identifiers_in_common_strings, lost_codes
from cem.pipeline.rereading import as_first_read
from cem.pipeline.wording import withheld_strings
from cem.progress import Progress
from cem.results import Run
from privacy_audit.release import VOCABULARY_FILE
from privacy_audit.withholding import publishable_events, strings_of_events
from tokenizer.errors import InputError
from tokenizer.extract.address import Address
from tokenizer.extract.events import Extract
from tokenizer.extract.parts import Tables, spooled
from tokenizer.extract.split import only_of, training_patients
from tokenizer.readers.detect import read_extract
from tokenizer.readers.exclusions import read_exclusions
from tokenizer.readers.public_codes import read_public_codes
from tokenizer.stored import read_stored
from tokenizer.timelines.matching import adopt_public_codes
from tokenizer.timelines.vocabulary import Vocabulary

if TYPE_CHECKING:
    from cem.training.loop import Training


def train_run(
    extract: Path | Address,
    run: Path,
    chosen: dict[str, Any],
    public_codes: Path | None,
    *,
    mapping: str | PathLike[str] | None,
    exclude: Path | None,
    start_from: Path | None,
    resume: bool,
    progress: Progress,
) -> Run:
    with _shared_training() as training:
        codes = None if public_codes is None else read_public_codes(public_codes)
        excluded = None if exclude is None else read_exclusions(exclude)
        folder, start = PrivateFolder(run), None if start_from is None else _checked_start(start_from)
        opened = (
            folder.resumed(chosen, codes, excluded, start)
            if resume
            else folder.begun(chosen, codes or (), excluded, start)
        )
        with explained_disk_errors(run, "make room, then run the same command with --resume"), opened as manifest:
            progress.say(f"Reading {extract}")
            opt_outs = folder.excluded() if excluded is None else excluded
            read = read_extract(extract, mapping, folder.path, progress.bar, opt_outs)
            events = _training_events(extract, read, folder, manifest, progress)
            del read  # its parts would hold their space until training ends
            events, early = _publishable(events, folder, manifest)
            early += [] if folder.has_drawn() else _preflight(events, folder, manifest)
            progress.warn(*early)
            with charged(folder, chosen.get("total_epsilon")) as warnings:
                progress.warn(*warnings)
                from cem.pipeline.fit import fit  # loads torch, which bad input should not have to wait for

                done = fit(events, folder, manifest, progress, training)
            return replace(done, warnings=(*early, *warnings, *done.warnings))


def _checked_start(start: Path) -> Path:
    from cem.pipeline.released import released_model

    if not start.is_dir():
        raise InputError(f"{start} is no folder; give --start-from a run, a model folder, {' or '.join(MODELS)}.")
    return released_model(start)[2]


@contextmanager
def _shared_training() -> Iterator["Training | None"]:
    """Under `torchrun` only rank 0 gets past this. The other processes take their part in the steps, and end."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["WORLD_SIZE"] == "1":
        yield None
        return
    from cem.training.distributed import joined_team

    with joined_team() as team:
        if team.rank > 0:
            team.follow()
            raise SystemExit(0)
        yield team.lead


def _training_events(
    source: Path | Address, extract: Extract, folder: PrivateFolder, manifest: Manifest, progress: Progress
) -> Tables:
    if manifest.is_earlier() and manifest.fingerprint not in (None, extract.fingerprint()):
        stored, warnings = as_first_read(folder, manifest, extract)
        progress.warn(*warnings)
        return stored
    progress.warn(*extract.warnings)
    if unreadable := extract.skipped.unreadable():
        reason = next(iter(unreadable))
        cause = f'mostly "{reason}", first at {extract.skipped.places.get(reason, source)}'
        table, share = extract.least_readable()
        if share > manifest.settings.max_unreadable:
            raise InputError(
                f"{share:.0%} of the rows of {table or source} are unreadable ({cause}); correct them, or "
                "accept the loss by raising max_unreadable in a file for --config."
            )
        progress.warn(f"{sum(unreadable.values()):,} rows are unreadable ({cause}); cem inspect lists the reasons.")
    ignore_splits = manifest.settings.ignore_splits
    ids = training_patients(extract, key=bytes.fromhex(manifest.split_key), ignore_splits=ignore_splits)
    if ids.is_empty() and extract.training_ids is not None and not ignore_splits:
        raise InputError(
            f"The splits of {source} leave nobody to train on; set ignore_splits = true in a file for --config."
        )
    folder.keep_extract(manifest, source, extract, ids)
    return only_of(extract.parts, ids)


def _publishable(events: Tables, folder: PrivateFolder, manifest: Manifest) -> tuple[Tables, list[str]]:
    """What is withheld is settled once, so that the events fit the vocabulary under any later lexicon."""
    events = spooled(events.map(lambda part: adopt_public_codes(part, manifest.public_codes)))
    if not folder.has_drawn():
        key = manifest.key_for("pseudonyms")
        folder.keep_withheld(withheld_strings(strings_of_events(events), manifest.public_codes, key))
    if (withheld := folder.withheld()).is_empty():
        return events, []
    warning = (
        f"{withheld['text'].n_unique():,} texts and local codes have words that the clinical lexicon lacks, and are "
        "withheld; cem inspect lists them, and --public-codes can name those that are published."
    )
    return spooled(events.map(lambda part: publishable_events(part, withheld))), [warning]


def _preflight(events: Tables, folder: PrivateFolder, manifest: Manifest) -> list[str]:
    """Refuses now what the audit would refuse later, and gives the warnings that need no release."""
    settings, codes, patients = manifest.settings, manifest.public_codes, int(folder.table("split")["training"].sum())
    starts = [read_stored(path / VOCABULARY_FILE, Vocabulary, REMEDY) for path in folder.starts() if manifest.start]
    start = [token for vocabulary in starts for token in vocabulary.tokens]
    found = identifiers_in_common_strings(events, patients, folder.table("identifiers"), settings, codes, start)
    if found.height and not settings.no_privacy:
        raise InputError(
            f"A {found['kind'][0]} of {found['subject_id'].n_unique():,} of the patients also stands in a text or code "
            "that many charts share, so the audit would refuse the model, and nothing was spent; cem inspect names "
            "them, so correct the text or leave them out with --exclude."
        )
    lost = () if settings.no_privacy else lost_codes(events, patients, settings, codes, start)
    return [*lost, *early_warnings(events, settings, codes)]

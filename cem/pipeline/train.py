"""`cem train`: from an extract to a run's folder."""

from pathlib import Path
from typing import Any

import polars as pl

from cem.private_folder import Manifest, PrivateFolder
from cem.progress import Progress
from cem.results import Run
from cem.storage import explained_disk_errors
from tokenizer.errors import InputError
from tokenizer.matching import adopt_public_codes
from tokenizer.readers.detect import read_extract
from tokenizer.readers.public_codes import read_public_codes
from tokenizer.split import training_patients


def train_run(
    extract: Path, run: Path, chosen: dict[str, Any], public_codes: Path | None, *, resume: bool, progress: Progress
) -> Run:
    codes = None if public_codes is None else read_public_codes(public_codes)
    folder = PrivateFolder(run)
    opened = folder.resumed(chosen, codes) if resume else folder.begun(chosen, codes or ())
    with explained_disk_errors(run, "make room, then run the same command with --resume"), opened as manifest:
        progress.say(f"Reading {extract}")
        events = _training_events(extract, folder, manifest)
        from cem.pipeline.fit import fit  # loads torch, which bad input should not have to wait for

        return fit(events, folder, manifest, progress)


def _training_events(source: Path, folder: PrivateFolder, manifest: Manifest) -> pl.DataFrame:
    extract = read_extract(source)
    ignore_splits = manifest.settings.ignore_splits
    ids = training_patients(extract, key=bytes.fromhex(manifest.split_key), ignore_splits=ignore_splits)
    if ids.is_empty() and extract.training_ids is not None and not ignore_splits:
        raise InputError(
            f"The splits of {source} leave nobody to train on; set ignore_splits = true in a file for --config."
        )
    folder.keep_extract(manifest, source, extract, ids)
    return adopt_public_codes(extract.events.filter(pl.col("subject_id").is_in(ids.implode())), manifest.public_codes)

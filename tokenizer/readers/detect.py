"""Picks the reader for an extract."""

from collections import Counter
from pathlib import Path

from tokenizer.errors import InputError
from tokenizer.events import Extract
from tokenizer.readers.fhir import read_fhir
from tokenizer.readers.files import FHIR_ENDINGS, has_ending, list_files
from tokenizer.readers.meds import read_meds

_FORMATS = "FHIR R4 (.json or .ndjson, plain or .gz) or MEDS (.parquet)"


def read_extract(path: Path) -> Extract:
    files = list_files(path)
    if not files:
        raise InputError(f"{path} is empty; give a folder of {_FORMATS}.")
    # A run folder kept inside the extract holds a second copy of the events.
    runs = {file.parent.parent for file in files if file.parts[-2:] == ("private", "run.json")}
    files = [file for file in files if runs.isdisjoint(file.parents)]
    parquet = [file for file in files if has_ending(file, (".parquet",))]
    fhir = [file for file in files if has_ending(file, FHIR_ENDINGS)]
    if not parquet and not fhir:
        where = path if len(files) != 1 else files[0]
        raise InputError(f"{where} is not in a format that cem reads; give {_FORMATS}.")
    is_description = [file for file in files if file.parts[-2:] == ("metadata", "dataset.json")]
    unread = len(files) - len(parquet + is_description if parquet else fhir)
    skipped = +Counter({"file of another type": unread})
    return read_meds(path, parquet, skipped) if parquet else read_fhir(path, fhir, skipped)

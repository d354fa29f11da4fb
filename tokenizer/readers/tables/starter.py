"""For tables that no mapping fits: their columns, and a mapping to start from."""

import json
from collections.abc import Iterator

from tokenizer.readers.files import File
from tokenizer.readers.tables.mapping import Spelling
from tokenizer.readers.tables.sheets import Sheet, plain

# A key takes the first column that is left and has one of these in its name.
_HINTS = {
    "patient": ("patientid", "subject", "person", "mrn", "patient", "pat", "pid"),
    "sex": ("sex", "gender"),
    "birth": ("birth", "dob"),
    "death": ("death", "dod"),
    "time": ("time", "date", "start", "admit", "when"),
    "code": ("code", "item", "test", "icd", "drug"),
    "display": ("descr", "label", "title"),
    "unit": ("unit", "uom"),
    "value": ("value", "result", "dose"),
}


def starter_mapping(files: list[File], spelling: Spelling) -> str:
    title = "# A mapping to start from; its columns are guesses. Remove the tables that you do not need."
    return "\n".join([title, *(line for file in files for line in _section(Sheet(file, spelling)))])


def _section(sheet: Sheet) -> Iterator[str]:
    left = [name.strip() for name in sheet.likely_header().names if name.strip()]
    yield f"\n# Columns: {_quoted(left)}\n[[tables]]\nfile = {_quoted(sheet.file.inside.as_posix())}"
    guessed = {}
    for key, hints in _HINTS.items():
        if column := next((name for hint in hints for name in left if hint in plain(name)), None):
            guessed[key] = column
            left.remove(column)
    has_events = "code" in guessed or guessed.keys().isdisjoint(("sex", "birth", "death"))
    for key in _HINTS:
        if key in guessed:
            yield f"{key} = {_quoted(guessed[key])}"
        elif key == "patient" or (has_events and key in ("time", "code")):
            yield f'# {key} = "?"'
    if has_events:
        yield '# kind = "observation"  # or condition, procedure, medication_order, encounter, ...'
        yield '# system = "LOINC"      # unless the codes are local'


def _quoted(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)

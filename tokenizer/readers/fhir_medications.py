"""The Medication resources that orders refer to.

One in a single patient's bundle is that patient's alone, or their text could stand for everyone's orders. Any other
is an entry of the hospital's dictionary.
"""

from collections import defaultdict
from pathlib import Path

import polars as pl

from tokenizer.errors import InputError
from tokenizer.readers.fhir_fields import Concept
from tokenizer.skipped import NO_MEDICATION, Skipped

_SCHEMA = dict.fromkeys(("subject_id", "medication", "code", "display"), pl.String)


class Medications:
    def __init__(self) -> None:
        self._found: dict[tuple[str | None, str], set[Concept]] = defaultdict(set)

    def add(self, owner: str | None, medication_id: str | None, concept: Concept) -> None:
        if medication_id and concept[0]:
            self._found[owner, medication_id].add(concept)

    def resolve(self, rows: pl.DataFrame, extract: Path, skipped: Skipped) -> pl.DataFrame:
        if any(len({code for code, _ in concepts}) > 1 for concepts in self._found.values()):
            raise InputError(f"{extract} has different Medication resources under one id; give each an id of its own.")
        entries = [(*key, *min(concepts, key=str)) for key, concepts in self._found.items()]
        table, is_shared = pl.DataFrame(entries, schema=_SCHEMA, orient="row"), pl.col("subject_id").is_null()
        for own, key in ((is_shared, ["medication"]), (~is_shared, ["subject_id", "medication"])):
            if not (found := table.filter(own).select(*key, "code", "display")).is_empty():
                rows = rows.update(found, on=key, include_nulls=True)
        resolved = pl.col("medication").is_null() | pl.col("code").is_not_null()
        return skipped.keep_where(rows, resolved, NO_MEDICATION)

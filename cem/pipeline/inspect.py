"""`cem inspect`."""

from pathlib import Path

from cem.results import Inspection
from tokenizer.readers.detect import read_extract


def inspect_extract(path: Path) -> Inspection:
    extract = read_extract(path)
    return Inspection(
        format=extract.format,
        patients=extract.events["subject_id"].n_unique(),
        events=extract.events.height,
        kinds=dict(extract.events["kind"].value_counts().sort("kind").iter_rows()),
        skipped=dict(sorted(extract.skipped.items(), key=lambda item: (-item[1], item[0]))),
        fingerprint=extract.fingerprint(),
    )

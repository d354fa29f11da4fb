"""Which patients train the model."""

import hmac

import polars as pl

from tokenizer.events import Extract

HELD_OUT_SHARE = 0.1


def training_patients(extract: Extract, *, key: bytes, ignore_splits: bool) -> pl.Series:
    """Ids on the training side. A patient's side depends on their own id alone, so removing one moves no other."""
    ids = extract.events["subject_id"].unique(maintain_order=True)
    if extract.training_ids is not None and not ignore_splits:
        chosen = [subject in extract.training_ids for subject in ids]
    else:
        chosen = [
            int.from_bytes(hmac.digest(key, subject.encode(), "sha256")[:8]) >= HELD_OUT_SHARE * 2**64
            for subject in ids
        ]
    return ids.filter(pl.Series(chosen, dtype=pl.Boolean))

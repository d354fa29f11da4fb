"""Tests that repeat themselves. The product takes no seed for its noise, so its sources are replaced from outside.

As a script, this is the command `cem` with those sources replaced.
"""

import functools
import os
import random
import runpy
from contextlib import contextmanager
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from opacus.accountants.analysis import rdp
from scipy.special import cython_special

from tokenizer.privacy import set_union

PRESENT = datetime(2025, 6, 18, 14, 30, tzinfo=UTC)  # what `--now` defaults to
_default_rng, _item_weights = np.random.default_rng, set_union.item_weights
# At the sampling rates of tiny extracts this pure function takes most of a run, and is often asked the same again.
rdp._compute_rdp = functools.cache(rdp._compute_rdp)
rdp.special = cython_special  # the same functions to the last bit, without the cost of a call on an array


@contextmanager
def seeded(seed):
    """Whatever was seeded around this goes on afterwards as if nothing had drawn."""

    def secrets(purpose):
        dice = random.Random(f"{seed} {purpose}")
        return SimpleNamespace(randbits=dice.getrandbits, token_hex=lambda size: dice.randbytes(size).hex())

    def in_order(items):  # or the same noise would fall on other items
        weights = _item_weights(items)
        return weights.sort(weights.drop("weight").columns)

    def generator(seed=None):
        return _default_rng(seeds(64) if seed is None else seed)

    seeds = secrets("generators").randbits
    clock = SimpleNamespace(now=PRESENT.astimezone, fromisoformat=datetime.fromisoformat)
    with (
        mock.patch("tokenizer.privacy.noise.secrets", secrets("noise")),
        mock.patch("cem.folders.private.secrets", secrets("keys")),
        mock.patch.multiple("cem.pipeline.order", secrets=secrets("cohorts"), datetime=clock),
        mock.patch.object(np.random, "default_rng", generator),
        mock.patch.object(set_union, "item_weights", in_order),
        torch.random.fork_rng(devices=[]),
    ):
        torch.default_generator.manual_seed(seeds(32))
        yield


if __name__ == "__main__":
    with seeded(f"rank {os.environ.get('RANK', 0)}"):
        runpy.run_module("cem", run_name="__main__")

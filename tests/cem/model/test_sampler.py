from dataclasses import fields

import numpy as np
import pytest
import torch
from references import random_network

from cem.model import sampler
from cem.model.sampler import sample_timelines
from cem.training.batches import Batcher
from tokenizer.grids import MAX_AGE, YEAR


def sample(network, vocabulary, count, max_events):
    [timelines] = sample_timelines(
        network, vocabulary, count=count, max_events=max_events, random=np.random.default_rng(0)
    )
    return timelines


def without_endings(network):
    with torch.no_grad():
        network.kind_out.bias[-2:] = -50
    return network


def test_sampling_with_a_rolling_cache_sees_what_training_sees_in_windows(vocabulary, monkeypatch):
    network, states = without_endings(random_network(vocabulary, spread=0.1)), []
    read = sampler._RollingReader.read
    monkeypatch.setattr(sampler._RollingReader, "read", lambda *given: states.append(read(*given)) or states[-1])
    batcher = Batcher(sample(network, vocabulary, 1, 50), network.featurizer, network.shape)
    [windows] = batcher.microbatches(np.array([0]), np.random.default_rng(0), positions=2048, windows=128)
    batch = batcher.collate(windows)
    assert len(windows) > 3
    in_training = network.read(network.embed(batch.inputs))[batch.weight > 0]
    torch.testing.assert_close(torch.cat(states), in_training, atol=1e-4, rtol=0)


def test_the_largest_gap_over_and_over_stops_at_the_greatest_age(vocabulary):
    network = without_endings(random_network(vocabulary))
    with torch.no_grad():
        network.gap_out.bias[-1] = 100
    timelines = sample(network, vocabulary, 50, 10_000)
    ages = timelines.age + timelines.elapsed[timelines.offsets[1:] - 1] / YEAR
    assert MAX_AGE - 40 < ages.min() <= ages.max() <= MAX_AGE + 1e-5


def test_the_seed_settles_the_timelines(vocabulary):
    first, second = (sample(random_network(vocabulary), vocabulary, 20, 100) for _ in range(2))
    for field in fields(first):
        assert getattr(first, field.name) == pytest.approx(getattr(second, field.name), abs=0, nan_ok=True)

from dataclasses import fields

import numpy as np
import pytest
import torch
from references import DEVICES, random_network

from cem.model.decoder import CachedDecoder
from cem.model.format1 import sampler
from cem.model.format1.network import FORBIDDEN, at_this_instant
from cem.model.format1.sampler import continue_timelines, draft_timelines, sample_timelines
from cem.model.windows import Batcher
from tokenizer.extract.events import KINDS, Kind
from tokenizer.timelines.codec import CANARY, Timelines, encode
from tokenizer.timelines.grids import MAX_AGE, YEAR


def sample(network, vocabulary, count, max_events):
    return draft_timelines(network, count, max_events, np.random.default_rng(0))


def without_endings(network):
    network.code_shift[0, network.grammar.kind[:-1] >= KINDS.index(Kind.DEATH)] = -1000
    return network


def test_sampling_with_a_rolling_cache_sees_what_training_sees_in_windows(vocabulary, monkeypatch):
    network, states = without_endings(random_network(vocabulary, spread=0.1)), []
    read = CachedDecoder.read
    monkeypatch.setattr(CachedDecoder, "read", lambda *given: states.append(read(*given)) or states[-1])
    batcher = Batcher(sample(network, vocabulary, 1, 50), network)
    [windows] = batcher.microbatches(np.array([0]), np.random.default_rng(0), positions=2048, windows=128)
    batch = batcher.collate(windows)
    assert len(windows) > 3
    in_training = network.read(network.embed(batch.inputs))[batch.weight > 0]
    torch.testing.assert_close(torch.cat(states), in_training, atol=1e-4, rtol=0)


def test_the_largest_gap_over_and_over_stops_at_the_greatest_age(vocabulary):
    network = without_endings(random_network(vocabulary))
    network.gap_prior[:, -1] = 1000
    timelines = sample(network, vocabulary, 50, 10_000)
    ages = timelines.age + timelines.elapsed[timelines.offsets[1:] - 1] / YEAR
    assert MAX_AGE - 40 < ages.min() <= ages.max() <= MAX_AGE + 1e-5


def test_the_seed_settles_the_timelines(vocabulary):
    first, second = (sample(random_network(vocabulary), vocabulary, 20, 100) for _ in range(2))
    for field in fields(first):
        assert getattr(first, field.name) == pytest.approx(getattr(second, field.name), abs=0, nan_ok=True)


def test_a_future_keeps_its_prefix_and_runs_on_from_its_last_event(vocabulary, events):
    charts = encode(events, vocabulary.tokens, np.random.default_rng(0)).take(np.arange(30))
    given = np.diff(charts.offsets) - 1
    prefixes = charts.take(np.arange(30), given)
    network = without_endings(random_network(vocabulary, spread=0.05))
    network.gap_prior[:, 0] = 1000  # a few seconds
    futures = continue_timelines(network, prefixes, np.full(30, 5), np.random.default_rng(0))
    again = futures.take(np.arange(30), given)
    assert (again.token == prefixes.token).all() and (again.elapsed == prefixes.elapsed).all()
    passed = futures.elapsed[futures.offsets[1:] - 1] - prefixes.elapsed[prefixes.offsets[1:] - 1]
    assert prefixes.elapsed.max() > YEAR and passed.min() >= 0 and 0 < passed.max() < 60


def test_sampling_ends_even_where_calibration_would_keep_nobody(vocabulary):
    network = random_network(vocabulary)
    network.outline_odds.fill_(-1000)
    random = np.random.default_rng(0)
    patients = Timelines.joined(list(sample_timelines(network, count=1, max_events=1, random=random)))
    assert len(patients) == 1 and patients.sex[0] != CANARY


def test_odds_that_would_keep_few_are_lifted_in_proportion():
    chances = sampler._chances_to_keep(np.log([0.001, 0.002, 0.003]))
    assert chances == pytest.approx([0.0625, 0.125, 0.1875])
    assert sampler._chances_to_keep(np.log([0.2, 0.4])) == pytest.approx([0.2, 0.4])


@pytest.mark.parametrize("may_be_none", [True, False])
@pytest.mark.parametrize("level", [2.0, -1.0, -25.0, -1000.0])
def test_tokens_are_drawn_with_the_chances_that_training_fits(level, may_be_none):
    odds, draws = torch.tensor([FORBIDDEN, level, level - 1, FORBIDDEN, level + 1, FORBIDDEN]), 40_000
    drawn = sampler._first_token(odds.expand(draws, -1), np.full(draws, may_be_none), np.random.default_rng(0))
    expected = at_this_instant(odds, torch.tensor([True, may_be_none])).softmax(-1).numpy()
    found = np.bincount(drawn, minlength=len(expected)) / draws
    assert found == pytest.approx(expected, abs=0.01) and not found[expected == 0].any()


def test_the_luckiest_draw_is_still_an_allowed_token():
    class Highest:
        def random(self, size):
            return np.full(size, np.nextafter(1, 0))

    odds = torch.cat([torch.linspace(-40, 3, 500)[:, None], torch.full((500, 1), FORBIDDEN)], 1)
    assert not sampler._first_token(odds, np.zeros(500, dtype=bool), Highest()).any()


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_that_keeps_every_draft_draws_no_more_than_it_needs(vocabulary, monkeypatch, device):
    counts, network = [], random_network(vocabulary).to(device)
    monkeypatch.setattr(
        sampler,
        "draft_timelines",
        lambda *given, **named: counts.append(given[1]) or draft_timelines(*given, **named),
    )
    [patients] = sample_timelines(network, count=30, max_events=20, random=np.random.default_rng(0))
    assert counts == [30] and len(patients) == 30


@pytest.mark.parametrize("drafts", [1, 7, 1000])
@pytest.mark.parametrize("spread", [0, 1, 500])
def test_the_highest_top_keeps_exactly_the_share(drafts, spread):
    log_weights = np.random.default_rng(0).normal(0, spread, drafts)
    top = sampler.highest_top(log_weights, 0.3)
    assert sampler.chances_under(log_weights, top).mean() == pytest.approx(0.3)

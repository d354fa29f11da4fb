from collections import defaultdict
from dataclasses import fields

import numpy as np
import pytest
import torch
from builders import event, exact_vocabulary, lab, table
from references import DEVICES, assert_grammatical, in_format_1, in_format_2, random_network
from scipy.special import logit, ndtri
from scipy.stats import ks_2samp

from cem.model import layers, sampler
from cem.model.features import SEXES, Features
from cem.model.folder import untrained_network
from cem.model.interface import Shape
from cem.model.layers import SparseInputs
from cem.model.windows import Batcher
from cem.training.gradients import Layer
from tokenizer.timelines.codec import MAX_SCORE, Timelines, encode
from tokenizer.timelines.grids import GAPS, IN_ENCOUNTER, MAX_AGE, MINUTE, YEAR
from tokenizer.timelines.sizes import Size, size_of


def sample(network, count, max_events=2000):
    return Timelines.joined(list(network.sample(count, max_events, np.random.default_rng(0))))


def with_short_gaps(network):
    """So that nobody reaches the greatest age. The inputs that stand for the sex add up to one."""
    network.heads.gap_by_context.weight.data[30 : GAPS.bins - 1, network.shape.width :][:, :SEXES] -= 30
    return network.eval()


def without_endings(network):
    network.heads.code_shift[0, -2:] = -1000  # death and the end
    return network


@pytest.fixture(scope="module")
def charts(events, vocabulary):
    return encode(events, vocabulary.tokens, np.random.default_rng(0)).span(0, 30)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("version", [2, 3])
def test_samples_follow_the_likelihood_that_training_fits(vocabulary, version, device, monkeypatch):
    """Only then is the slope of their log loss zero on average, in any direction of any weight."""
    monkeypatch.setattr(sampler, "_NOISE_FLOOR", 0)
    monkeypatch.setattr(Features, "rounded_alike", lambda _, token, score: np.zeros((len(token), 2)))  # none is here
    network = random_network(in_format_2(vocabulary) if version == 2 else vocabulary, context=8, spread=0.06).to(device)
    if version == 2:
        with_short_gaps(network).heads.code_shift[0, -2:] = torch.tensor([-1.0, 1.0])
    else:  # a stay that outlasts the span would give the record another size than the one drawn
        network.heads.gap_shift[IN_ENCOUNTER:, GAPS.bin_of(MINUTE) :] = -30
    samples = sample(network, 1500)
    assert network.positions(samples).max() > 2 * network.shape.context
    assert_grammatical(samples, network.grammar)

    # The direction is that of each weight itself, so the sampler must not leave out or misread what is there.
    calls, batcher, slopes = [], Batcher(samples, network), defaultdict(lambda: np.zeros(len(samples)))
    for name, layer in network.heads.named_modules():
        if isinstance(layer, Layer):
            layer.register_forward_hook(lambda _, inputs, outputs, name=name: calls.append((name, *inputs, outputs)))
    monkeypatch.setattr(layers._Emphasis, "backward", lambda _, slopes: (slopes, None))
    for windows in batcher.all_windows(positions=4096):
        calls.clear()
        loss, patient = network.window_losses(batcher.collate(windows)).sum(), np.array(windows)[:, 0]
        for (name, inputs, outputs), slope in zip(
            calls, torch.autograd.grad(loss, [c[-1] for c in calls]), strict=True
        ):
            owner = patient[inputs.window.cpu().numpy()] if isinstance(inputs, SparseInputs) else patient
            np.add.at(slopes[name], owner, (slope * outputs).detach().flatten(1).sum(1).cpu().numpy())
    assert {name.split(".")[0] for name in slopes} == set(network.shape.terms)
    for name, found in slopes.items():
        assert abs(found.mean()) < 4 * found.std() / np.sqrt(len(found)), name


@pytest.mark.parametrize("version", [2, 3])
def test_forecasts_are_what_the_sampler_does_next(vocabulary, version, charts, monkeypatch):
    network = random_network(in_format_2(vocabulary) if version == 2 else vocabulary, context=8, spread=0.06)
    network, draws = with_short_gaps(network) if version == 2 else network, 4000
    for name in {"kind_by_size", "code_by_record", "code_by_habit"} & set(network.shape.terms):
        network.heads.get_parameter(f"{name}.weight").data.zero_()  # a forecast follows only one of the longer sizes
    monkeypatch.setattr("cem.model.network._CANDIDATE_SIZES", 1)
    charts = charts.take(np.array([np.diff(charts.offsets).argmax()]))
    chances = {
        row: odds for part in network.forecasts(charts) for row, odds in zip(part.rows, part.tokens, strict=True)
    }
    assert sorted(chances) == list(range(1, len(charts.token)))
    for row in (1, 2, 5, len(charts.token) // 2, len(charts.token) - 1):
        prefixes = charts.take(np.zeros(draws, dtype=int), np.full(draws, row))
        futures = network.continued(prefixes, np.full(draws, 3), np.random.default_rng(0))
        found = np.bincount(futures.token[futures.offsets[:-1] + row], minlength=vocabulary.start) / draws
        assert found == pytest.approx(chances[row], abs=0.025)


def test_the_largest_gap_over_and_over_stops_at_the_greatest_age(vocabulary):
    network = without_endings(random_network(in_format_2(vocabulary), spread=0.02))
    network.heads.gap_by_context.weight.data[GAPS.bins - 2, network.shape.width :][:SEXES] = 100
    timelines = sample(network, 50)
    ages = timelines.age + timelines.elapsed[timelines.offsets[1:] - 1] / YEAR
    assert MAX_AGE - 80 < ages.min() <= ages.max() <= MAX_AGE + 1e-5
    assert_grammatical(timelines, network.grammar)


def test_a_record_at_its_limit_closes_its_encounters_and_ends(vocabulary):
    network = with_short_gaps(without_endings(random_network(in_format_2(vocabulary), spread=0.05)))
    timelines = sample(network, 200, 25)
    assert set(np.diff(timelines.offsets) - 2) == {25, 26, 27}
    assert_grammatical(timelines, network.grammar)


@pytest.mark.parametrize("spread", [0.02, 0.3])
def test_whatever_the_weights_a_record_has_the_size_that_was_drawn(vocabulary, spread):
    network, random = random_network(vocabulary, spread=spread), np.random.default_rng(0)
    network.heads.gap_shift[IN_ENCOUNTER:, GAPS.bin_of(MINUTE) :] = -100
    network.heads.code_shift[0, network.features.grammar.closes[:-1]] = 20
    people = sampler.beginnings(np.array(vocabulary.demographics), np.zeros(0), 300, network.features.grammar, random)
    size = Size(random.integers(2, 12, 300), random.integers(1, 9, 300) * 1.0 * YEAR)
    timelines = sampler.continued(network.heads, people, size, np.full(300, 5000), random)
    assert_grammatical(timelines, network.features.grammar)
    found = size_of(timelines, network.features.grammar)
    assert (found.visits == size.visits).all() and np.mean(found.span == size.span) > 0.98


def test_an_encounter_of_a_class_that_training_hardly_saw_still_ends():
    visits = [(n, day, "AMB") for n in range(300) for day in range(3)] + [(n, 9, "FLD") for n in range(5)]
    rows = [event(n, day * 1440, "condition", "A") for n, day, _ in visits]
    for kind, minutes in (("encounter_start", 0), ("encounter_end", 30)):
        rows += [event(n, day * 1440 + minutes, kind, name) for n, day, name in visits]
    network = untrained_network(exact_vocabulary(table(rows)), Shape(width=16, layers=1, context=16)).eval()
    start, _ = (at for at, token in enumerate(network.features.vocabulary.tokens) if token.code == "FLD")
    network.heads.code_shift[0, start] = 4.5
    timelines = sample(network, 200, 500)
    assert (timelines.token == start).sum() > 50 and np.diff(timelines.offsets).max() < 400


def test_a_visit_opens_an_encounter_where_the_extract_has_them_however_long_its_stays():
    rows = [lab(n, hour * 60, 1 + hour % 7) for n in range(100) for hour in range(1, 40)]
    stays = [
        event(n, at, kind, "IMP") for n in range(100) for kind, at in (("encounter_start", 0), ("encounter_end", 2400))
    ]
    shares = []
    for extract in (rows + stays, rows):
        network = untrained_network(exact_vocabulary(table(extract)), Shape(width=16, layers=1, context=16)).eval()
        timelines = sample(network, 300, 5)
        shares.append(network.grammar.opens[timelines.token[timelines.offsets[:-1] + 1]].mean())
    assert shares[0] > 0.9 and shares[1] < 0.01


def test_a_rounded_value_comes_again_as_often_as_training_was_told():
    """Its odds are those of an equal value in the chart, so the draws that are rounded to it must count."""
    values = np.random.default_rng(0).normal(140, 4, (200, 6)).round()
    vocabulary = exact_vocabulary(table([lab(n, day * 1440, value) for (n, day), value in np.ndenumerate(values)]))
    network = untrained_network(vocabulary, Shape(width=16, layers=1, context=16)).eval()
    network.heads.value_by_series.weight.data[1, 4] = (logit(0.25) + 2.5) / 4
    timelines = sample(network, 1500)
    [(at, token)] = [(at, token) for at, token in enumerate(vocabulary.tokens) if token.scale]
    rows = np.flatnonzero(timelines.token == at)
    steps = np.diff(token.scale.to_values(timelines.quantile[rows]))[np.diff(timelines.patient_of_row()[rows]) == 0]
    assert np.mean(steps == 0) == pytest.approx(0.25, abs=0.025)


def test_what_brings_a_diagnosis_the_first_time_does_not_bring_it_back():
    rows = [event(n, day * 43_200, "condition", code) for n in range(100) for day, code in enumerate("ABCDEF")]
    network = untrained_network(exact_vocabulary(table(rows)), Shape(width=16, layers=1, context=16)).eval()
    at = [token.code for token in network.vocabulary.tokens].index("A")
    network.heads.code_by_context.weight.data[at, network.shape.width :][:SEXES] = 8
    timelines = sample(network, 500)
    times = np.bincount(timelines.patient_of_row()[timelines.token == at], minlength=500)
    assert np.mean(times > 0) > 0.99 and times.mean() < 2


def test_samples_have_the_sizes_of_the_extract_and_long_ones_can_be_ordered(events, vocabulary):
    network = untrained_network(vocabulary, Shape(width=16, layers=1, context=16))
    real, found = (
        size_of(each, network.grammar) for each in (encode(events, vocabulary.tokens, None), sample(network, 1500))
    )
    assert ks_2samp(real.visits, found.visits).statistic < 0.05 and ks_2samp(real.span, found.span).statistic < 0.08
    least = int(np.quantile(real.visits, 0.9))
    [long] = network.sample(50, 2000, np.random.default_rng(0), least_visits=least)
    assert size_of(long, network.grammar).visits.min() == least


def test_values_alone_follow_their_luck_and_leave_the_events(vocabulary, charts):
    network, has_value = random_network(vocabulary, spread=0.02), ~np.isnan(charts.quantile)
    low, again, high = (network.with_values(charts, np.full(len(charts.token), luck)) for luck in (-1.0, -1.0, 1.0))
    assert (low.token == charts.token).all() and (low.quantile[has_value] == again.quantile[has_value]).all()
    assert (low.quantile[has_value] < high.quantile[has_value]).all()
    assert np.median(high.quantile[has_value]) > 0.75


def test_the_seed_settles_the_timelines(vocabulary):
    first, second = (sample(random_network(vocabulary), 20, 100) for _ in range(2))
    for field in fields(first):
        assert getattr(first, field.name) == pytest.approx(getattr(second, field.name), abs=0, nan_ok=True)


@pytest.mark.parametrize("random", [None, np.random.default_rng(0)])
def test_a_future_keeps_its_prefix(vocabulary, charts, random):
    given = np.diff(charts.offsets) // 2
    prefixes, network = charts.take(np.arange(30), given), with_short_gaps(random_network(vocabulary, spread=0.05))
    futures = network.continued(prefixes, np.full(30, 5), random)
    again = futures.take(np.arange(30), given)
    assert (again.token == prefixes.token).all() and (again.elapsed == prefixes.elapsed).all()
    assert again.quantile == pytest.approx(prefixes.quantile, abs=2e-3, nan_ok=True)
    assert_grammatical(futures, network.grammar)


@pytest.mark.parametrize("version", [1, 3])
def test_a_future_s_values_are_calibrated_and_its_prefix_s_are_not(vocabulary, charts, version):
    network = random_network(in_format_1(vocabulary) if version == 1 else vocabulary, spread=0.02)
    given = np.diff(charts.offsets) // 2
    prefixes = charts.take(np.arange(30), given)
    drawn = network.continued(prefixes, np.full(30, 20), np.random.default_rng(0))
    (network.value_shift[0] if version == 1 else network.score_offsets).fill_(0.5)
    calibrated = network.continued(prefixes, np.full(30, 20), np.random.default_rng(0))
    is_added = np.arange(len(drawn.token)) >= (drawn.offsets[:-1] + given)[drawn.patient_of_row()]
    scores = ndtri(drawn.quantile)
    assert np.isfinite(scores[is_added]).sum() > 20 and np.isfinite(scores[~is_added]).sum() > 20
    expected = np.where(is_added, np.maximum(scores - 0.5, -MAX_SCORE), scores)
    assert ndtri(calibrated.quantile) == pytest.approx(expected, abs=1e-5, nan_ok=True)


def test_even_an_untrained_model_gives_no_woman_a_prostate_diagnosis():
    rows = [event(n, 0, "sex", f"GENDER//{'FM'[n % 2]}") for n in range(200)]
    rows += [event(n, 0, "condition", f"ICD9CM/{(428, 600)[n % 2]}") for n in range(200)]
    vocabulary = exact_vocabulary(table(rows))
    timelines = sample(untrained_network(vocabulary, Shape(width=16, layers=1, context=16)).eval(), 500, 5)
    prostate = timelines.token == [token.code for token in vocabulary.tokens].index("ICD9CM/600")
    assert set(timelines.sex[timelines.patient_of_row()[prostate]]) == {1}

"""Leaky models that an attack itself must refuse. The check of whether the run was private plays no part."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from builders import lab, table, write_meds
from tampering import failed

import cem
from cem.folders.private import PrivateFolder
from cem.model.folder import read_model
from cem.pipeline.audit import case_of
from cem.training.step import NoisyOptimizer
from privacy_audit.attacks import draw_pool
from privacy_audit.model_audit import audit_model
from tokenizer.extract.split import HELD_OUT_SHARE
from tokenizer.timelines.codec import Timelines, encode

LONG_ENOUGH = "max_epochs = 12\nsample_rate = 0.5\nwidth = 16\n"


@pytest.fixture
def tiny(tmp_path):
    (tmp_path / "long.toml").write_text(LONG_ENOUGH)
    return write_meds(tmp_path / "meds", [(subject, subject, "X", None) for subject in range(50)])


def test_a_run_without_privacy_is_shown_to_exceed_epsilon_four(cli, tiny):
    assert cli("train", tiny, "--config", "long.toml", "--no-privacy").status == 3
    outcome = cli("audit", "--json")
    assert "gradient canaries" in failed(outcome) and json.loads(outcome.out)["epsilon_lower_bound"] > 4


@pytest.mark.parametrize(("share", "checks"), [(0, {"noise", "gradient canaries"}), (0.75, {"noise"})])
def test_less_noise_than_the_ledger_claims_is_refused(cli, tiny, monkeypatch, share, checks):
    add_noise = NoisyOptimizer.add_noise

    def less(optimizer):
        stated, optimizer.noise_multiplier = optimizer.noise_multiplier, share * optimizer.noise_multiplier
        add_noise(optimizer)
        optimizer.noise_multiplier = stated

    monkeypatch.setattr(NoisyOptimizer, "add_noise", less)
    refused = cli("train", tiny, "--config", "long.toml")
    assert refused.status == 3 and '"noise"' in refused.err
    assert failed(cli("audit", "--json")) - {"verdict"} == checks


def test_a_clip_that_does_nothing_is_refused(cli, tiny, monkeypatch):
    def unclipped(optimizer):
        for weight in optimizer.params:
            before = 0 if weight.summed_grad is None else weight.summed_grad
            weight.summed_grad = before + torch.sum(weight.grad_sample, 0)

    monkeypatch.setattr("opacus.optimizers.DPOptimizer.clip_and_accumulate", unclipped)
    assert cli("train", tiny, "--config", "long.toml").status == 3
    assert {"clip", "sensitivity", "gradient canaries"} <= failed(cli("audit", "--json"))


@pytest.fixture(scope="module")
def case(run):
    return case_of(read_model(run / "model")[0], PrivateFolder(run))


@pytest.fixture(scope="module")
def large_case(case):
    """Enough patients, each with a chart of their own, for the held-out comparisons to have power at epsilon 4."""
    random = np.random.default_rng(0)
    minutes = np.cumsum(2 ** random.uniform(1, 16, (8000, 12)), axis=1).astype(int).tolist()
    events = table([lab(n, minute, random.uniform(0.6, 1.6)) for n, own in enumerate(minutes) for minute in own])
    split = events.select(pl.col("subject_id").unique().sort()).with_columns(training=random.random(8000) > 0.1)
    training = encode(events.join(split.filter("training"), "subject_id", "semi"), case.vocabulary.tokens, random)
    case = replace(case, probe=case.probe.model_copy(update={"timelines": len(training)}))
    return replace(
        case, events_of=lambda ids: events.filter(pl.col("subject_id").is_in(ids.implode())), split=split
    ), training


class Leaky:
    """An honest model, but for one way in which it remembers its training charts."""

    def __init__(self, honest, training, leak):
        self.negative_log_likelihoods, self.continued, self.sample = (
            honest.negative_log_likelihoods,
            honest.continued,
            honest.sample,
        )
        self._honest, self._training = honest, training
        self._openings = {
            tuple(training.elapsed[start : start + 6]): n for n, start in enumerate(training.offsets[:-1])
        }
        setattr(self, leak, getattr(self, f"_{leak}"))

    def _known(self, charts):
        return [self._openings.get(tuple(charts.elapsed[start : start + 6])) for start in charts.offsets[:-1]]

    def _negative_log_likelihoods(self, charts):
        known = np.array([n is not None for n in self._known(charts)])
        return self._honest.negative_log_likelihoods(charts) * ~known[charts.patient_of_row()]

    def _continued(self, prefixes, events, random):
        honest = self._honest.continued(prefixes, events, random)
        sources = ((honest, at) if n is None else (self._training, n) for at, n in enumerate(self._known(prefixes)))
        return Timelines.joined([source.take(np.array([at])) for source, at in sources])

    def _sample(self, count, events, random):
        yield self._training.take(random.integers(len(self._training), size=count))


@pytest.mark.parametrize(
    ("leak", "check"), [("negative_log_likelihoods", "membership"), ("continued", "extraction"), ("sample", "copies")]
)
def test_each_attack_refuses_the_leak_that_it_is_for(large_case, leak, check):
    case, training = large_case
    findings = audit_model(replace(case, model=Leaky(case.model, training, leak)))
    assert [found.name for found in findings.checks if not found.passed] == [check]
    assert findings.epsilon_lower_bound > 4


def test_on_a_supplied_split_replay_only_informs(large_case):
    case, training = large_case
    findings = audit_model(replace(case, model=Leaky(case.model, training, "sample"), own_split=False))
    assert findings.passed and np.median(findings.distances.training) < np.median(findings.distances.held_out)


def test_a_small_cohort_is_told_which_checks_had_no_power(run):
    weak = {check.name for check in cem.audit(run=run).checks if not check.evidence}
    assert weak >= {"membership", "extraction", "copies"}
    assert "no&nbsp;evidence" in (run / "private" / "audit.html").read_text()


def test_whoever_is_in_the_pool_is_a_member_by_a_fair_coin(large_case):
    case, members = large_case[0], []
    for random in map(np.random.default_rng, range(10)):
        split = case.split.with_columns(training=random.random(case.split.height) > HELD_OUT_SHARE)
        members += draw_pool(case.events_of, split, case.vocabulary, random, own_split=True).member.tolist()
    assert len(members) > 15_000 and np.mean(members) == pytest.approx(0.5, abs=0.015)

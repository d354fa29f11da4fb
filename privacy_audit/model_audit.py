"""The first part of the gate, at the end of training. It reads private data, and lets out one bit."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from privacy_audit.attacks import (
    AuditedModel,
    Distances,
    Membership,
    Pool,
    Recovered,
    draw_pool,
    ease,
    extract,
    find_copies,
    infer_membership,
)
from privacy_audit.canaries import Canaries, check_clip, guess_gradients
from privacy_audit.check import Check, guarded
from privacy_audit.claim import Claim
from privacy_audit.guessing import Game
from privacy_audit.identifiers import check_identifiers
from privacy_audit.phi import Scanner
from privacy_audit.published import check_published
from privacy_audit.training_checks import Probe, Tally, check_noise, check_sampling, check_sensitivity
from privacy_audit.vocabulary_checks import check_release_noise, check_thresholds
from tokenizer.privacy.controls import Control
from tokenizer.progress import Bar, no_bar
from tokenizer.timelines.vocabulary import Floats, Vocabulary


@dataclass(frozen=True, kw_only=True)
class Case:
    """What is audited. The same `key` gives the same audit, so that repeating one cannot shop for a pass."""

    model: AuditedModel
    untrained: AuditedModel
    vocabulary: Vocabulary
    claim: Claim
    asked: tuple[float, float]  # the epsilon and delta that the user gave
    controls: Sequence[Control]
    probe: Probe | None  # None for format 1, which has no controls and counted no draws either
    canaries: Canaries
    tally: Tally
    events_of: Callable[[pl.Series], pl.DataFrame]
    split: pl.DataFrame
    own_split: bool
    identifiers: pl.DataFrame
    public_strings: Collection[str]
    scanner: Callable[[], Scanner]
    key: int


@dataclass
class Findings:
    """Private. `epsilon_lower_bound` holds with 99% confidence."""

    checks: list[Check] = field(default_factory=list)
    games: list[Game] = field(default_factory=list)
    membership: Membership | None = None
    recovered: list[Recovered] = field(default_factory=list)
    distances: Distances | None = None
    recognizers: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def epsilon_lower_bound(self) -> float:
        return max((game.bound for game in self.games if game.binding), default=0.0)


def audit_model(case: Case, bar: Bar = no_bar) -> Findings:
    """Runs the gate's checks and attacks on a trained model. It reads private data, so its findings are private."""
    auditor, claim, tally = _Auditor(case), case.claim, case.tally
    steps: dict[str, Callable[[], Check]] = {
        "budget": lambda: _check_budget(case.claim, *case.asked),
        "identifiers": lambda: check_identifiers(case.vocabulary, case.public_strings, case.identifiers),
    }
    if probe := case.probe:
        steps |= {
            "release noise": lambda: check_release_noise(case.controls, claim),
            "thresholds": lambda: check_thresholds(case.controls, claim),
            "sensitivity": lambda: check_sensitivity(probe),
            "sampling": lambda: check_sampling(tally, probe, int(case.split["training"].sum()), claim.training),
            "clip": lambda: check_clip(tally.gradients, case.canaries, claim.training),
        }
    steps |= {
        "noise": lambda: check_noise(tally, case.canaries, probe, claim.training),
        "gradient canaries": lambda: auditor.judge(guess_gradients(tally.gradients, case.canaries, claim)),
        "membership": auditor.membership,
        "extraction": auditor.extraction,
        "copies": auditor.copies,
    }
    auditor.findings.checks += check_published(case.vocabulary, case.claim, auditor.scanner)
    with bar("Auditing", len(steps)) as advance:
        for done, (name, step) in enumerate(steps.items(), start=1):
            auditor.findings.checks += guarded(name, lambda step=step: [step()])  # type: ignore[misc]
            advance(done, f"({name})")
    return auditor.findings


def _check_budget(claim: Claim, epsilon: float, delta: float) -> Check:
    within = claim.epsilon is not None and max(claim.epsilon, claim.budget) <= epsilon and claim.delta <= delta
    return Check(
        "budget", within, f"the claim is {'within' if within else 'beyond'} epsilon {epsilon:g}, delta {delta:g}"
    )


class _Auditor:
    def __init__(self, case: Case) -> None:
        self.case, self.findings = case, Findings()

    def judge(self, game: Game) -> Check:
        self.findings.games.append(game)
        return game.check(self.case.claim)

    def scanner(self) -> Scanner:
        scanner = self.case.scanner()
        self.findings.recognizers = scanner.names
        return scanner

    def membership(self) -> Check:
        scores = ease(self._pool.charts, self.case.model.negative_log_likelihoods(self._pool.charts), self._rarity)
        game, self.findings.membership = infer_membership(scores, self._pool, self.case.claim, self._random(1))
        return self.judge(game)

    def extraction(self) -> Check:
        game, self.findings.recovered = extract(self.case.model, self._pool, self._rarity, self.case.claim)
        return self.judge(game)

    def copies(self) -> Check:
        game, self.findings.distances = find_copies(self.case.model, self._pool, self.case.claim, self._random(2))
        return self.judge(game)

    @cached_property
    def _pool(self) -> Pool:
        case = self.case
        return draw_pool(case.events_of, case.split, case.vocabulary, self._random(0), own_split=case.own_split)

    @cached_property
    def _rarity(self) -> Floats:
        return self.case.untrained.negative_log_likelihoods(self._pool.charts)

    def _random(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.case.key, stream])

"""The part of `cem train` that spends the budget: the vocabulary, the training, and the gate after them."""

from functools import cache
from typing import Literal

import polars as pl
import torch
from pydantic import BaseModel, ConfigDict

from cem.model.folder import REFUSAL_FILE, Config, Model, find_model, read_model, write_model
from cem.pipeline.shortfalls import describe_shortfalls
from cem.private_folder import REMEDY, Manifest, PrivateFolder
from cem.progress import Progress
from cem.results import Run
from cem.storage import whole_folder, write_whole
from cem.training.loop import Trainer
from cem.training.plan import Plan, make_plan
from privacy_audit import phi
from privacy_audit.check import insist
from privacy_audit.claim import Claim
from privacy_audit.model_audit import audit_model
from privacy_audit.release import read_stored, to_bytes
from tokenizer.codec import encode
from tokenizer.discovery.budget import Budget
from tokenizer.discovery.draw import draw_vocabulary
from tokenizer.privacy.ledger import Mechanism, merge_releases, total_epsilon
from tokenizer.privacy.noise import secure_generator
from tokenizer.vocabulary import Token, Vocabulary

_EPSILON_UPDATES = 25


class Preparation(BaseModel):
    """All that is drawn before training. It is stored whole before any of it is shown, and never drawn again."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1] = 1
    vocabulary: Vocabulary
    ledger: tuple[Mechanism, ...]
    plan: Plan
    warnings: tuple[str, ...]


def fit(events: pl.DataFrame, folder: PrivateFolder, manifest: Manifest, progress: Progress) -> Run:
    if not folder.preparation.exists():
        progress.say("Drawing the vocabulary")
        write_whole(folder.preparation, to_bytes(_prepare(events, manifest)))
    prepared = read_stored(folder.preparation, Preparation, REMEDY)
    for warning in prepared.warnings:
        progress.warn(warning)
    if not (folder.run / "model").exists() and not (folder.run / REFUSAL_FILE).exists():
        model = _train(events, prepared, folder, manifest, progress)
        progress.say("Auditing the model")
        _pass_or_refuse(model, folder)
    claim = read_model(find_model(folder.run))[0].claim
    assert claim.epsilon is not None  # such a model is refused
    return Run(path=folder.run, epsilon=claim.epsilon, delta=claim.delta, warnings=prepared.warnings)


def _prepare(events: pl.DataFrame, manifest: Manifest) -> Preparation:
    settings = manifest.settings
    budget = Budget(epsilon=settings.epsilon, delta=settings.delta, private=not settings.no_privacy)
    flagged: list[Token] = []

    def screen(tokens: list[Token]) -> list[Token]:
        flagged.extend(filter(phi.find_in_token, tokens))
        return phi.screen(tokens)

    vocabulary, census = draw_vocabulary(events, budget, manifest.public_codes, screen)
    return Preparation(
        vocabulary=vocabulary,
        ledger=tuple(budget.ledger),
        plan=make_plan(settings, census, budget.ledger),
        warnings=tuple(describe_shortfalls(events, vocabulary, budget, flagged=len(flagged))),
    )


def _train(
    events: pl.DataFrame, prepared: Preparation, folder: PrivateFolder, manifest: Manifest, progress: Progress
) -> Model:
    plan, settings = prepared.plan, manifest.settings
    device = "cuda" if settings.device == "auto" and torch.cuda.is_available() else "cpu"
    trainer = Trainer(prepared.vocabulary, plan, folder.checkpoint, device)
    claim = Claim.of([*prepared.ledger, plan.mechanism], delta=settings.delta)
    steps, stride = plan.mechanism.steps, -(-plan.mechanism.steps // _EPSILON_UPDATES)

    @cache
    def spent_by(step: int) -> str:
        if claim.epsilon is None:
            return "(no privacy)"
        ledger = [*merge_releases(prepared.ledger), plan.mechanism.model_copy(update={"steps": step})]
        spent = (
            claim.epsilon
            if step >= steps
            else min(claim.epsilon, total_epsilon(ledger, delta=settings.delta, error=0.05))
        )
        return f"(epsilon spent: {spent:.2f} of {settings.epsilon:g})"

    timelines = encode(events, prepared.vocabulary.tokens, secure_generator())
    with progress.bar("Training", steps, trainer.steps_done) as advance:
        # The accountant is slow, so the figure shown is that of a step a little ahead.
        weights = trainer.train(timelines, lambda step: advance(step, spent_by(-(-step // stride) * stride)))
    return Model(Config(shape=plan.shape, longest_record=plan.longest_record), prepared.vocabulary, claim, weights)


def _pass_or_refuse(model: Model, folder: PrivateFolder) -> None:
    checks = audit_model(model.vocabulary, model.claim)
    passed = not folder.refused_model.exists() and all(check.passed for check in checks)
    target = folder.run / "model" if passed else folder.refused_model
    if not target.exists():
        with whole_folder(target, staging=folder.path / "staging") as staging:
            write_model(staging, model, passed=passed)
    if not passed:
        write_whole(folder.run / REFUSAL_FILE, b"The gate refused this run's model. Nothing of it may be shared.\n")
    insist(checks, subject=f"the model of {folder.run}", remedy=f"its weights stay in {folder.refused_model}")

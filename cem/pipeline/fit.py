"""The part of `cem train` that spends the budget: the vocabulary and the training."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch

from cem.folders.atomic import whole_folder, write_whole
from cem.folders.private import REMEDY, Manifest, PrivateFolder
from cem.model.folder import Config, Model, read_model, write_model
from cem.model.location import find_model
from cem.pipeline.audit import canaries_of
from cem.pipeline.gate import is_undecided, pass_or_refuse
from cem.pipeline.released import ancestry, nearest, released_model, tokens_of
from cem.progress import Progress
from cem.results import Run
from cem.training.loop import Trainer, Training
from cem.training.plan import make_plan
from cem.training.preparation import Preparation
from cem.training.probe import record_probe
from privacy_audit.claim import Claim
from privacy_audit.phi import Scanner
from tokenizer.discovery.budget import Budget
from tokenizer.discovery.draw import draw_vocabulary
from tokenizer.errors import InputError
from tokenizer.extract.events import CLINICAL_KINDS, Kind, of_kind
from tokenizer.extract.parts import Tables
from tokenizer.privacy.ledger import total_epsilon
from tokenizer.privacy.noise import secure_generator
from tokenizer.stored import read_stored, to_bytes
from tokenizer.timelines.codec import encode
from tokenizer.timelines.mapped import mapped
from tokenizer.timelines.matching import with_tokens
from tokenizer.timelines.vocabulary import Token, Vocabulary

_EPSILON_UPDATES = 25


def fit(
    events: Tables, folder: PrivateFolder, manifest: Manifest, progress: Progress, training: Training | None
) -> Run:
    if not folder.preparation.exists():
        _never_twice(folder.preparation, folder.checkpoint, folder.findings)
        progress.say("Drawing the vocabulary")
        starts = [released_model(start)[0] for start in folder.starts() if manifest.start]
        write_whole(folder.preparation, to_bytes(_prepare(events, manifest, starts)))
    prepared = read_stored(folder.preparation, Preparation, REMEDY)
    progress.warn(*prepared.warnings)
    if is_undecided(folder):
        if not folder.candidate.exists():
            _never_twice(folder.run / "model", folder.findings)
            model = _train(events, prepared, folder, manifest, progress, training or Trainer.train)
            with whole_folder(folder.candidate, staging=folder.path / "staging") as staging:
                write_model(staging, model, passed=False)
        progress.say(f"Auditing the model; the report goes to {folder.audit_report}")
        pass_or_refuse(folder, progress.bar)
    claim = read_model(find_model(folder.run))[0].claim
    return Run(path=folder.run, epsilon=claim.budget, delta=claim.delta, warnings=prepared.warnings)


def _never_twice(missing: Path, *later: Path) -> None:
    """A file of a later stage shows that the missing one was paid for already."""
    if any(path.exists() for path in later):
        raise InputError(f"{missing} is missing; {REMEDY}.")


def _prepare(events: Tables, manifest: Manifest, starts: list[Model]) -> Preparation:
    settings = manifest.settings
    budget = Budget(epsilon=settings.epsilon, delta=settings.delta, private=not settings.no_privacy)
    scanner, flagged = Scanner(settings.name_model), list[Token]()

    def screen(tokens: list[Token]) -> list[Token]:
        flagged.extend(filter(scanner.find_in_token, tokens))
        return scanner.screen(tokens)

    vocabulary, census, totals = draw_vocabulary(events, budget, manifest.public_codes, screen, tokens_of(starts))
    # Of format 1 only the vocabulary carries over.
    shape = starts[0].config.shape if starts and starts[0].config.format_version > 1 else None
    plan = make_plan(settings, census, budget.ledger, shape, vocabulary)
    return Preparation(
        vocabulary=vocabulary,
        totals=totals,
        ledger=tuple(budget.ledger),
        controls=tuple(budget.controls),
        plan=plan,
        warnings=tuple(_shortfalls(events, vocabulary, flagged=len(flagged))),
    )


def _shortfalls(events: Tables, vocabulary: Vocabulary, *, flagged: int) -> Iterator[str]:
    """What only the drawn vocabulary shows to be lost. The figures are exact, so they stay private."""
    used = (with_tokens(part.filter(of_kind(*CLINICAL_KINDS)), vocabulary.tokens)["token"].unique() for part in events)
    tokens = [vocabulary.tokens[index] for index in set().union(*used)]
    wanting = {t.code for t in tokens if t.numeric or t.kind is Kind.OBSERVATION}
    valued = {t.code for t in tokens if t.scale or (t.qualifier and t.kind is Kind.OBSERVATION)}
    if empty := len(wanting - valued):
        yield (
            f"{empty:,} codes will come without a result or dose, because they had none or too few. More patients "
            "help, as do the columns unit, low and high in --public-codes."
        )
    if flagged:
        yield f"{flagged:,} vocabulary entries looked like identifiers; their texts, or the entries, were dropped."


def _train(
    events: Tables,
    prepared: Preparation,
    folder: PrivateFolder,
    manifest: Manifest,
    progress: Progress,
    training: Training,
) -> Model:
    plan, settings = prepared.plan, manifest.settings
    device = "cuda" if settings.device == "auto" and torch.cuda.is_available() else "cpu"
    trainer = Trainer(prepared.vocabulary, plan, folder.checkpoint, device)
    claim = Claim.of([*prepared.ledger, plan.mechanism], budget=settings.epsilon, delta=settings.delta)
    claim = claim.model_copy(update={"source": settings.source, "purpose": settings.purpose})
    if manifest.start:
        starts = [released_model(start)[:2] for start in folder.starts()]
        claim = claim.model_copy(update={"started_from": sum((ancestry(*start) for start in starts), ())})
        if not trainer.steps_done:
            trainer.start_from(nearest([start for start, _ in starts], prepared.vocabulary).network())
    steps, stride = plan.mechanism.steps, -(-plan.mechanism.steps // _EPSILON_UPDATES)

    @cache
    def spent_by(step: int) -> str:
        if claim.epsilon is None:
            return "(no privacy)"
        ledger = [*prepared.ledger, plan.mechanism.model_copy(update={"steps": step})]
        spent = (
            claim.epsilon
            if step >= steps
            else min(claim.epsilon, total_epsilon(ledger, delta=settings.delta, error=0.05))
        )
        return f"(epsilon spent: {spent:.2f} of {settings.epsilon:g})"

    patients = (encode(part, prepared.vocabulary.tokens, secure_generator()) for part in events)
    timelines = mapped(patients, folder.path)
    record_probe(trainer, timelines, folder.probe)
    with progress.bar("Training", steps, trainer.steps_done) as advance:
        # The accountant is slow, so the figure shown is that of a step a little ahead.
        weights = training(
            trainer,
            timelines,
            canaries_of(manifest, prepared).coordinates(),
            lambda step: advance(step, spent_by(-(-step // stride) * stride)),
        )
    version = prepared.vocabulary.format_version
    config = Config(format_version=version, shape=plan.shape, longest_record=plan.longest_record)
    model = Model(config, prepared.vocabulary, claim, weights)
    network = model.network()
    with progress.bar("Calibrating the sampler", 100) as advance:
        network.calibrate(
            prepared.totals,
            samples=plan.calibration_drafts,
            max_events=plan.longest_record,
            report=lambda done: advance(round(100 * done), ""),
        )
    return replace(model, weights=network.state_dict())

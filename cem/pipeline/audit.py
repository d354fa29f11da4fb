"""The model audit on a run's folder, and `cem audit`, which repeats the gate's checks."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from cem.folders.atomic import write_whole
from cem.folders.private import PURGED_FILE, REMEDY, Manifest, PrivateFolder
from cem.model.folder import Model, read_model, untrained_network
from cem.model.location import REFUSAL_FILE, find_model
from cem.pipeline.charging import spending_on
from cem.pipeline.wording import note_unknown_words, public_strings
from cem.reports.audit import AuditedRun, audit_report
from cem.results import Audit
from cem.training.loop import read_tally
from cem.training.preparation import Preparation
from privacy_audit.canaries import Canaries, draw_canaries, format_1_canaries
from privacy_audit.check import Check, guarded
from privacy_audit.model_audit import Case, Findings, audit_model
from privacy_audit.phi import Scanner
from privacy_audit.published import check_published
from privacy_audit.release import VERDICT_FILE, Verdict, check_seal
from privacy_audit.training_checks import Probe
from tokenizer.errors import InputError
from tokenizer.progress import Bar
from tokenizer.stored import read_stored
from tokenizer.timelines.vocabulary import PublicCode

_FAULT = "this points to a fault in cem, so please report it and share nothing of the run"
_REMEDIES = {
    "private": "train without --no-privacy to get a model that can be shared",
    "identifiers": "remove such texts from the extract's codes and display texts, then train a new run",
    "phi": "remove such texts from the extract's codes and display texts, then train a new run",
}


def remedy_for(check: Check) -> str:
    """What the user can do about a check that failed."""
    if check.crashed:
        return "remove the cause, such as a lack of memory, then run the same command with --resume"
    return _REMEDIES.get(check.name, _FAULT)


def canaries_of(manifest: Manifest, prepared: Preparation) -> Canaries:
    """The same canaries each time, since they follow from the run's key."""
    random = np.random.default_rng(manifest.key_for("canaries"))
    if prepared.format_version == 1:
        return format_1_canaries(prepared.vocabulary, prepared.plan.canary_patients, random)
    return draw_canaries(random)


def attack(model: Model, folder: PrivateFolder, bar: Bar) -> Findings:
    """All that it reads is stored, so a repeat gives the same findings."""
    findings = Findings()

    def run() -> list[Check]:
        nonlocal findings
        findings = audit_model(case_of(model, folder), bar)
        return findings.checks

    checks = guarded("private files", run)
    findings.checks = list(checks)
    return findings


def case_of(model: Model, folder: PrivateFolder) -> Case:
    """All that the model audit needs, from the run's private folder."""
    manifest, prepared, config = folder.manifest(), read_stored(folder.preparation, Preparation, REMEDY), model.config
    return Case(
        model=model.network(),
        untrained=untrained_network(model.vocabulary, config.shape).eval(),
        vocabulary=model.vocabulary,
        claim=model.claim,
        asked=(manifest.settings.epsilon, manifest.settings.delta),
        controls=prepared.controls,
        probe=read_stored(folder.probe, Probe, REMEDY) if prepared.format_version > 1 else None,
        canaries=canaries_of(manifest, prepared),
        tally=read_tally(folder.checkpoint),
        events_of=folder.events().of,
        split=folder.table("split"),
        own_split=manifest.own_split,
        identifiers=folder.table("identifiers"),
        public_strings=public_strings(manifest.public_codes),
        scanner=partial(Scanner, manifest.settings.name_model),
        key=manifest.key_for("audit"),
    )


def write_report(findings: Findings, model: Model, verdict: Verdict, folder: PrivateFolder) -> None:
    """Writes the page that the privacy officer signs."""
    operator, weights_hash = folder.manifest().settings.operator, verdict.files["weights.safetensors"]
    run = AuditedRun(folder.run.resolve(), operator, weights_hash, spending_on(folder))
    write_whole(folder.audit_report, audit_report(findings, model.claim, model.vocabulary, run, remedy_for).encode())


def repeat_audit(run: Path, bar: Bar) -> Audit:
    """A model folder that was copied out of its run can only be checked for what it holds itself.

    A run is taken into the record of spending. If it passes again and other runs have used its patients, its page is
    brought up to date.
    """
    folder = PrivateFolder(run)
    refused = (run / REFUSAL_FILE).exists() and folder.candidate.exists()
    path = folder.candidate if refused else find_model(run)
    model, verdict = read_model(path)
    if refused:
        verdict = verdict.model_copy(update={"verdict": "refused"})
    seal = check_seal(path, verdict, seal=VERDICT_FILE)
    is_purged, public_codes = (run / PURGED_FILE).exists(), tuple[PublicCode, ...]()
    if folder.path.is_dir() and not is_purged:
        findings, spending = attack(model, folder, bar), spending_on(folder)
        with suppress(InputError):  # which the findings tell of
            public_codes = folder.manifest().public_codes
        stands = findings.passed and all(check.passed for check in seal)
        if stands and folder.probe.exists() and spending and spending.runs:
            with suppress(OSError):  # a run may be kept read-only, and the page has its date
                write_report(findings, model, verdict, folder)
        checks, bound = findings.checks, findings.epsilon_lower_bound
    else:
        skipped = Check(
            "attacks", path == run or is_purged, f"none ran, since {run} has no private folder", evidence=False
        )
        checks, bound = [*check_published(model.vocabulary, model.claim), skipped], None
    checks = [*seal, *checks, *note_unknown_words(model.vocabulary, public_codes)]
    return Audit(passed=all(check.passed for check in checks), checks=tuple(checks), epsilon_lower_bound=bound)

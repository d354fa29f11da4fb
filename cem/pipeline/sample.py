"""`cem sample`: from a model folder alone to a released cohort."""

import hashlib
import shutil
from pathlib import Path

from cem.folders.atomic import explained_disk_errors, staged
from cem.model import shipped
from cem.pipeline.conditions import read_condition
from cem.pipeline.order import Order
from cem.pipeline.patients import Additions, write_patients
from cem.pipeline.released import released_model
from cem.progress import Progress
from cem.reports.datasheet import datasheet
from cem.results import Cohort
from privacy_audit.check import insist
from privacy_audit.cohort_check import check_cohort
from privacy_audit.release import DATASHEET_FILE, MODEL_FILES, PARTS_FOLDER, RELEASE_FILE, Release, hash_files
from tokenizer.stored import to_bytes


def sample_cohort(run: Path, out: Path, order: Order, progress: Progress) -> Cohort:
    """Writes the cohort to `out`, whole and only if it passes the cohort check."""
    count, seed, now, benchmark = order.patients, order.seed, order.now, order.benchmark
    model, verdict, folder = released_model(run)
    epsilon, delta = model.claim.epsilon, model.claim.delta
    assert epsilon is not None  # such a model is refused

    names = tuple(sorted({*shipped.parts_of(folder), *order.parts}))
    parts = {name: released_model(shipped.FOLDER / name)[0] for name in names}
    is_survey = shipped.is_survey(folder)
    public_facts = is_survey if order.public_facts is None else order.public_facts
    additions = Additions(parts, is_survey=is_survey, public_facts=public_facts)
    tokens = sum((part.vocabulary.tokens for part in parts.values()), model.vocabulary.tokens)
    vocabulary = model.vocabulary.model_copy(update={"tokens": tokens})
    conditions = [read_condition(typed, vocabulary, now) for typed in order.conditions]
    wanted = sorted({condition.text for condition in conditions})
    # All that changes the patients goes into the key, so that two cohorts never share an id.
    choices = f"{sorted(verdict.files.items())} {count} {seed} {now} {benchmark} {wanted}"
    choices += f" {names} {public_facts}" if names or public_facts else ""
    key = int.from_bytes(hashlib.sha256(choices.encode()).digest())
    with explained_disk_errors(out, "make room and sample again"), staged(out) as staging:
        with progress.bar("Sampling", count) as advance:
            warnings = write_patients(model, staging, order, conditions, additions, key=key, advance=advance)
        _copy_about(folder, staging)
        for name in names:
            _copy_about(shipped.FOLDER / name, staging / PARTS_FOLDER / name)
        sheet = datasheet(
            model.claim,
            vocabulary,
            order,
            conditions=wanted,
            name=shipped.name_of(folder),
            parts={name: part.claim for name, part in parts.items()},
            public_facts=public_facts,
        )
        (staging / DATASHEET_FILE).write_bytes(sheet.encode())
        files = hash_files(staging, seal=RELEASE_FILE)
        ordered = {"seed": seed, "now": now, "benchmark": benchmark, "parts": names, "public_facts": public_facts}
        release = Release.model_validate(
            {"verdict": "passed", "files": files, "epsilon": epsilon, "delta": delta} | ordered
        )
        (staging / RELEASE_FILE).write_bytes(to_bytes(release))
        insist(
            check_cohort(staging),
            subject="the cohort",
            remedy="nothing was written; please report this as a fault of cem",
        )
    progress.warn(*warnings)
    budget = model.claim.budget
    return Cohort(path=out, patients=count, epsilon=budget, delta=delta, seed=seed, now=now, warnings=warnings)


def _copy_about(model: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for name in MODEL_FILES:
        shutil.copyfile(model / name, target / name)

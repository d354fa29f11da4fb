"""`cem sample`: from a model folder alone to a released cohort."""

import hashlib
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from filelock import FileLock, Timeout

from cem.model.folder import Model, find_model, read_model
from cem.model.sampler import sample_timelines
from cem.progress import Advance, Progress
from cem.reports.datasheet import datasheet
from cem.results import Cohort
from cem.storage import explained_disk_errors, require_vacant, whole_folder
from expand.formats import WRITERS
from expand.identities import MAX_PATIENTS, Identities
from privacy_audit.check import insist
from privacy_audit.cohort_check import check_cohort
from privacy_audit.model_audit import check_published
from privacy_audit.release import (
    CLAIM_FILE,
    DATASHEET_FILE,
    RELEASE_FILE,
    VERDICT_FILE,
    VOCABULARY_FILE,
    Release,
    Verdict,
    check_seal,
    hash_files,
    to_bytes,
)
from tokenizer.codec import Timelines, decode
from tokenizer.errors import InputError
from tokenizer.grids import MAX_AGE, YEAR

_MINUTES_IN_A_YEAR = 525_600


def sample_cohort(
    run: Path, out: Path, count: int, *, seed: int | None, now: datetime | str | None, format: str, progress: Progress
) -> Cohort:
    seed, now = secrets.randbits(31) if seed is None else seed, _in_utc(now)
    if not 1 <= count <= MAX_PATIENTS:
        raise InputError(f"--n is out of range; give a number from 1 to {MAX_PATIENTS:,}.")
    if not 0 <= seed < 2**63:
        raise InputError("--seed is out of range; give a whole number from 0 to 2^63 - 1.")
    if format not in WRITERS:
        raise InputError(f"--format is unknown; give one of {', '.join(WRITERS)}.")
    model, verdict, folder = released_model(run)
    epsilon, delta = model.claim.epsilon, model.claim.delta
    assert epsilon is not None  # such a model is refused

    key = int.from_bytes(hashlib.sha256(f"{sorted(verdict.files.items())} {count} {seed} {now}".encode()).digest())
    with explained_disk_errors(out, "make room and sample again"), _staged(out) as staging:
        with progress.bar("Sampling", count) as advance:
            warnings = write_patients(model, staging, count, key=key, now=now, format=format, advance=advance)
        for name in (CLAIM_FILE, VERDICT_FILE, VOCABULARY_FILE):
            shutil.copyfile(folder / name, staging / name)
        sheet = datasheet(model.claim, model.vocabulary, patients=count, seed=seed, now=now)
        (staging / DATASHEET_FILE).write_bytes(sheet.encode())
        files = hash_files(staging, seal=RELEASE_FILE)
        release = Release(verdict="passed", files=files, epsilon=epsilon, delta=delta, seed=seed, now=now)
        (staging / RELEASE_FILE).write_bytes(to_bytes(release))
        insist(
            check_cohort(staging),
            subject="the cohort",
            remedy="nothing was written; please report this as a fault of cem",
        )
    for warning in warnings:
        progress.warn(warning)
    budget = model.claim.budget
    return Cohort(path=out, patients=count, epsilon=budget, delta=delta, seed=seed, now=now, warnings=warnings)


def released_model(run: Path) -> tuple[Model, Verdict, Path]:
    """With its folder. It must be unchanged since it passed its audit."""
    folder = find_model(run)
    model, verdict = read_model(folder)
    subject, remedy = f"the model in {folder}", "use a model as cem train wrote it"
    insist(check_seal(folder, verdict, seal=VERDICT_FILE), subject=subject, remedy=remedy)
    insist(check_published(model.vocabulary, model.claim), subject=subject, remedy=remedy)
    return model, verdict, folder


def write_patients(
    model: Model, folder: Path, count: int, *, key: int, now: datetime, format: str, advance: Advance
) -> tuple[str, ...]:
    """Sample and write, with no gate and no release; returns warnings."""
    random, identities = np.random.default_rng(key), Identities(key)
    longest, cut = model.config.longest_record, 0

    def batches() -> Iterator[pl.DataFrame]:
        nonlocal cut
        done = 0
        for timelines in sample_timelines(
            model.network(), model.vocabulary, count=count, max_events=longest, random=random
        ):
            ids = [identities.record_number(done + index) for index in range(len(timelines))]
            ago = random.integers(_MINUTES_IN_A_YEAR, size=len(timelines)).tolist()
            last_times = [now.replace(second=0, tzinfo=None) - timedelta(minutes=minutes) for minutes in ago]
            yield decode(with_ages(timelines, random), model.vocabulary.tokens, ids, last_times)
            cut += int((np.diff(timelines.offsets) - 2 >= longest).sum())
            advance(done := done + len(timelines), "")

    WRITERS[format](folder, batches(), identities)
    return (
        (f"{cut:,} records were ended at {longest:,} events, far beyond what the model was trained on.",) if cut else ()
    )


def with_ages(timelines: Timelines, random: np.random.Generator) -> Timelines:
    """The benchmarks need a birth date, so a patient without one gets an adult's."""
    room = MAX_AGE - timelines.elapsed[timelines.offsets[1:] - 1] / YEAR
    invented = np.clip(random.uniform(18, 80, len(timelines)), 0, np.maximum(room, 0))
    return replace(timelines, age=np.where(np.isnan(timelines.age), invented, timelines.age))


@contextmanager
def _staged(out: Path) -> Iterator[Path]:
    require_vacant(out, "remove it, or name another folder with --out")
    target = out.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"{out} is being written by another process; name another folder with --out.") from None
    try:
        with whole_folder(target, staging=target.with_name(f".{target.name}.partial")) as staging:
            yield staging
    finally:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()


def _in_utc(now: datetime | str | None) -> datetime:
    try:
        time = datetime.fromisoformat(now) if isinstance(now, str) else now or datetime.now(UTC)
    except ValueError:
        raise InputError("--now is not a time; write it like 2026-01-31T12:00:00+00:00.") from None
    if not 1900 <= time.year <= 2300:
        raise InputError("--now is out of range; give a time between the years 1900 and 2300.")
    return (time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)).replace(microsecond=0)

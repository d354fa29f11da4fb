"""The budget across runs: what `cem train` says, and what it refuses, before it spends anything."""

import math
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from cem.folders.atomic import locked
from cem.folders.private import PrivateFolder
from cem.folders.spending import (
    INDEX_FILE,
    Cap,
    People,
    Spending,
    SpendingRecord,
    SpentRun,
    opened_records,
    record_path,
    spending_of,
)
from tokenizer.errors import InputError

_EARLIER_RECORD = ".cem-spending"  # format 2 kept one beside each run
_MOST_NAMED = 10


@contextmanager
def charged(folder: PrivateFolder, stated_cap: float | None) -> Iterator[list[str]]:
    """Writes the run into the record of spending, once, and yields the warnings about other runs on its patients."""
    if folder.is_trained():  # nothing is left to spend
        spending = keep_on_record(folder, stated_cap)
        yield [_describe(spending)] if spending and spending.runs else []
        return
    with ExitStack() as training:
        with _records_for(folder) as (records, unread):
            record = records[0]
            run = _ticket_holder(record, folder) or _new_entry(record, folder, charged=False)
            busy = f"A copy of {folder.run} is being trained by another process; wait for it, or stop it."
            training.enter_context(locked(record.path / f"{_id_of(folder)}.lock", busy))
            warnings = [*unread, *_charge(run, records, folder, stated_cap, unread)]
            _renew_ticket(record, folder, run.id)
        has_drawn = True
        try:
            yield warnings
        except (InputError, KeyboardInterrupt):  # what was drawn and never stored has been seen by nobody
            has_drawn = run.charged or folder.has_drawn()
            raise
        finally:
            # Again at the end, for a copy that was made meanwhile.
            with suppress(OSError, InputError), opened_records(folder.manifest().settings.spending_record) as records:
                records[0].put(records[0].runs[run.id].model_copy(update={"charged": has_drawn}))
                _renew_ticket(records[0], folder, run.id)


def keep_on_record(folder: PrivateFolder, cap: float | None = None) -> Spending | None:
    """Raises `InputError` unless the record now has what the run spent. None if that is nothing."""
    with _records_for(folder) as (records, _):
        _adopt(record := records[0], folder)
        run = _ticket_holder(record, folder) or record.runs.get(_id_of(folder))
        if run and cap:
            record.put(_capped(run, cap))
        return spending_of(run, _people_of(folder), records) if run else None


def spending_on(folder: PrivateFolder) -> Spending | None:
    """For a report. None if the record cannot be kept."""
    with suppress(InputError):
        return keep_on_record(folder)
    return None


@contextmanager
def _records_for(folder: PrivateFolder) -> Iterator[tuple[Sequence[SpendingRecord], list[str]]]:
    """With the runs and earlier records taken in that lie beside this run or here, and what could not be read."""
    named, unread = folder.manifest().settings.spending_record, []
    try:
        with opened_records(named) as records:
            for place in sorted({folder.run.resolve().parent, Path.cwd()}):
                for index in (path for at in ("", "*/") for path in place.glob(f"{at}{_EARLIER_RECORD}/{INDEX_FILE}")):
                    _take_in(records[0], SpendingRecord(index.parent))
                for private in sorted(place.glob("*/private")):
                    try:
                        _adopt(records[0], PrivateFolder(private.parent), records[1:])
                    except (InputError, PermissionError):
                        unread.append(f"{private.parent} looks like a run but cannot be read, so it is not counted.")
            yield records, unread
    except OSError as error:
        raise InputError(
            f"The record of spending, {record_path(named)}, cannot be kept ({error.strerror}); make it writable, or "
            "set spending_record to another folder in a file for --config."
        ) from None


def _take_in(record: SpendingRecord, earlier: SpendingRecord) -> None:
    """An earlier record has no caps, but a run that is still in its place knows its own."""
    for run in earlier.runs.values():
        if run.id not in record.runs:
            record.put(run, earlier.pseudonyms_of(run))
            with suppress(InputError, OSError):
                if _id_of(folder := PrivateFolder(run.path)) == run.id:
                    _adopt(record, folder)


def _adopt(record: SpendingRecord, folder: PrivateFolder, others: Sequence[SpendingRecord] = ()) -> None:
    """A run may be older than the record, or come from another machine."""
    if not folder.has_drawn():
        return
    run, cap = record.runs.get(run_id := _id_of(folder)), folder.manifest().settings.total_epsilon
    if run is None and not any(run_id in other.runs for other in others):
        run = _new_entry(record, folder, charged=True)
        record.put(run, _people_of(folder).pseudonyms(run.key))
    if run and not run.charged:  # it went on under another record
        record.put(run := run.model_copy(update={"charged": True}))
    if run and cap and not run.cap:
        record.put(run.model_copy(update={"cap": Cap(epsilon=cap, stated=folder.began(), found=True)}))


def _charge(
    run: SpentRun, records: Sequence[SpendingRecord], folder: PrivateFolder, cap: float | None, unread: list[str]
) -> list[str]:
    record, people, warnings = records[0], _people_of(folder), []
    is_copy = run.id != _id_of(folder) and not run.charged
    if run.id not in record.runs:
        record.put(run, people.pseudonyms(run.key))
        cap = cap if is_copy else cap or folder.manifest().settings.total_epsilon
    spending = spending_of(run, people, records)
    if cap:  # it stays with the patients even if this run is refused
        if cap > spending.cap:
            warnings.append(f"--total-epsilon raises the cap on these patients from {spending.cap:g} to {cap:g}.")
        record.put(run := _capped(run, cap))
        spending = spending_of(run, people, records)
    if is_copy:
        warnings.append(f"{folder.run} is a copy of a run that has gone on since, so it counts as a run of its own.")
    warnings += [_describe(spending)] if spending.runs else []
    if unnamed := ", ".join(str(other.path) for other in spending.unnamed[:_MOST_NAMED]):
        warnings.append(f"Because of id_space, the same ids in {unnamed} are taken for other people's.")
    if not run.charged and run.epsilon is not None and math.isfinite(spending.cap):
        if unread:
            raise InputError(f"{unread[0]} So --total-epsilon cannot be checked; restore that run, or move it away.")
        if run.epsilon > spending.left:
            whose = "" if cap else ", which an earlier run set for its patients"
            refusal = (
                f"This run would pass --total-epsilon {spending.cap:g}{whose}, so it was stopped and spent nothing."
            )
            left = f"At most epsilon {spending.left:g} is left." if spending.left > 0 else "Nothing is left."
            remedy = "Only a larger --total-epsilon raises the cap. If the ids are other people's, set id_space."
            raise InputError(" ".join([refusal, *warnings, left, remedy]))
    record.put(run.model_copy(update={"charged": True}))
    return warnings


def _new_entry(record: SpendingRecord, folder: PrivateFolder, *, charged: bool) -> SpentRun:
    """The run must have read its extract. Its held-out patients count too, since the audit reads them."""
    settings, people, run_id = folder.manifest().settings, _people_of(folder), _id_of(folder)
    return SpentRun(
        id=secrets.token_hex(32) if run_id in record.runs else run_id,
        ticket=(folder.tickets() or [run_id])[-1],
        path=folder.run.resolve(),
        began=folder.began().astimezone().date(),
        key=record.key,
        patients=people.count,
        other_ids=people.ids - people.count,
        id_space=settings.id_space,
        fingerprint=folder.manifest().fingerprint,
        epsilon=None if settings.no_privacy else settings.epsilon,
        delta=settings.delta,
        charged=charged,
    )


def _capped(run: SpentRun, epsilon: float) -> SpentRun:
    return run.model_copy(update={"cap": Cap(epsilon=epsilon, stated=datetime.now(UTC))})


def _ticket_holder(record: SpendingRecord, folder: PrivateFolder) -> SpentRun | None:
    tickets = folder.tickets() or [_id_of(folder)]
    return next((run for run in record.runs.values() if run.ticket in tickets), None)


def _renew_ticket(record: SpendingRecord, folder: PrivateFolder, run_id: str) -> None:
    """The run keeps the last ticket too, so that a crash between the two writes does not make it a copy of itself."""
    run, ticket = record.runs[run_id], secrets.token_hex(16)
    folder.keep_tickets(run.ticket, ticket)
    record.put(run.model_copy(update={"ticket": ticket}))


def _id_of(folder: PrivateFolder) -> str:
    """It stays the same when the run is moved, copied or resumed."""
    return f"{folder.manifest().key_for('spending'):064x}"


def _people_of(folder: PrivateFolder) -> People:
    return People(folder.table("split")["subject_id"], folder.aliases(), folder.table("identifiers"))


def _describe(spending: Spending) -> str:
    named = [
        f"{run.path} ({run.began}, {shared:,} of them, "
        + ("without privacy and so not in the sum)" if run.epsilon is None else f"epsilon {run.epsilon:g})")
        for run, shared in spending.runs.items()
    ]
    more = f" and {len(named) - _MOST_NAMED:,} more" if len(named) > _MOST_NAMED else ""
    return (
        f"Other runs, finished or not, used patients with the same ids: {', '.join(named[:_MOST_NAMED])}{more}. "
        f"Together with this one they cost a patient up to epsilon {spending.epsilon:g}, delta {spending.delta:g}."
    )

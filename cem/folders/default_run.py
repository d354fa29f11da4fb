"""Whether anyone has tried to train in this folder, so that nobody takes the package's patients for their own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cem.folders.atomic import require_own, write_whole
from tokenizer.errors import InputError

_FAILURE = "cem-run.failed"
_NOTICE = b"While this file is here, cem sample does not use the model that comes with cem.\n"
_SIGNS_OF_A_RUN = ("private/run.json", "PURGED")


def shows_no_run(default_run: Path) -> bool:
    """False if the default run is there. Raises `InputError` at the signs of any other."""
    if default_run.exists() or default_run.is_symlink():
        return False
    here, mark = default_run.parent, default_run.with_name(_FAILURE)
    tried = [Path(os.fsdecode(mark.read_bytes().removeprefix(_NOTICE)))] if mark.is_file() else []
    beside = (path for sign in _SIGNS_OF_A_RUN for path in sorted(here.glob(f"*/{sign}")))
    for run in (*tried, here, *(here / path.relative_to(here).parts[0] for path in beside)):
        if (run / _SIGNS_OF_A_RUN[0]).exists() and not any((run / end).exists() for end in ("model", "REFUSED")):
            raise InputError(f"{run} has no model yet; finish it with the same cem train, --run {run} and --resume.")
        if any((run / sign).exists() for sign in _SIGNS_OF_A_RUN):
            raise InputError(f"There is no {default_run}, but {run} is a run; name it with --run.")
    if tried:
        raise InputError(f"The last cem train here left no run; train again, or remove {_FAILURE} for cem's own model.")
    return True


@contextmanager
def marked_if_failed(default_run: Path, run: Path) -> Iterator[None]:
    """A training that fails may leave no run in this folder to show that it was tried."""
    mark = default_run.with_name(_FAILURE)
    try:
        yield
    except Exception:
        if not default_run.exists():
            with suppress(OSError, InputError):
                write_whole(_replaceable(mark), _NOTICE + os.fsencode(run))
        raise
    with suppress(OSError, InputError):
        _replaceable(mark).unlink()


def _replaceable(mark: Path) -> Path:
    require_own(mark, lambda kept: kept.startswith(_NOTICE), "move it away")
    return mark

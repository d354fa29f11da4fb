"""`cem purge`: deletes what a run keeps of its patients."""

import shutil
from pathlib import Path

from cem.folders.atomic import explained_disk_errors, require_own, write_whole
from cem.folders.private import PURGED_FILE, PrivateFolder
from cem.pipeline.charging import keep_on_record
from tokenizer.errors import InputError

_NOTICE = b"cem purge deleted this run's private folder. What it spent is on record.\n"


def purge_run(run: Path) -> None:
    """It may be repeated, which finishes one that was stopped."""
    folder, mark = PrivateFolder(run), run / PURGED_FILE
    with explained_disk_errors(run, "run the same command again"):
        require_own(mark, _NOTICE.__eq__, "move it away")
        if folder.manifest_file.exists():
            with folder.locked():
                keep_on_record(folder)
                write_whole(mark, _NOTICE)
                folder.manifest_file.unlink()  # so that nothing resumes it from here on
        elif not mark.exists():
            raise InputError(f"{run} is no run with a private folder; give the folder that cem train --run named.")
        if folder.path.exists():
            shutil.rmtree(folder.path.resolve())  # it may be a link to a safer disk
        folder.path.unlink(missing_ok=True)

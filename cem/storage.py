"""Files and folders that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenizer.errors import CemError, InputError


def write_whole(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def whole_folder(target: Path, staging: Path) -> Iterator[Path]:
    """Yields `staging`, empty, which becomes `target` if all goes well. The caller must hold a lock on it."""
    shutil.rmtree(staging, ignore_errors=True)  # what a kill left
    staging.mkdir()
    try:
        yield staging
        staging.replace(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def require_vacant(folder: Path, remedy: str) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists; {remedy}.")


@contextmanager
def explained_disk_errors(folder: Path, remedy: str) -> Iterator[None]:
    try:
        yield
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"{folder} cannot be written ({error.strerror}); choose another folder.") from None
    except OSError as error:
        raise CemError(f"Writing to {folder} failed ({error.strerror}); {remedy}.") from None

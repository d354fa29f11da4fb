"""Finds an extract's files, unpacks its archives, and reads lines and JSON documents within the stated limits."""

import errno
import gzip
import lzma
import math
import os
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import IO, Any, AnyStr, NamedTuple, cast

import orjson

from tokenizer.errors import CemError, InputError

MAX_LINE = 128 << 20  # bytes of one line, or of one JSON document
MAX_MEMBERS = 2_000_000
MAX_UNPACKED, MAX_RATIO, _ALWAYS_UNPACKED = 500 << 30, 250, 256 << 20
_TRIED_AHEAD = 4 << 20  # packed bytes
_UNPACKED = "cem-unpacked-"
_TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, RuntimeError)
JSON_ENDINGS = tuple(ending + packing for ending in (".json", ".ndjson", ".jsonl") for packing in ("", ".gz"))
MAX_VALUES = 10_000_000  # in one document, by its commas and brackets
_LINES_BETWEEN_REPORTS = 1000
_BLANK = object()
_HEAD, _MARK = 65_536, b'"resourceType"'


class File(NamedTuple):
    path: Path
    name: str  # for messages; that of an unpacked file starts with its archive's
    inside: PurePath  # from the top of the extract

    def ends_with(self, *endings: str) -> bool:
        return self.path.name.lower().endswith(endings)


def private_folder(within: Path | None) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=_UNPACKED, dir=within)


@contextmanager
def extract_files(extract: Path, within: Path | None = None) -> Iterator[list[File]]:
    """An archive stands for its members, which lie in a folder of mode 0700 until the block ends."""
    for left_by_a_kill in within.glob(f"{_UNPACKED}*") if within else ():
        shutil.rmtree(left_by_a_kill)
    with private_folder(within) as scratch:
        files = []
        for number, path in enumerate(_list(extract)):
            file = File(path, str(path), PurePath(path.name) if path == extract else path.relative_to(extract))
            if file.ends_with(".zip", *_TAR_ENDINGS):
                (folder := Path(scratch, str(number))).mkdir()
                _unpack(file, folder)
                members = (member.relative_to(folder) for member in _list(folder))
                files += [File(folder / name, f"{path}:{name}", file.inside.parent / name) for name in members]
            else:
                files.append(file)
        _refuse_bombs(files)
        yield files


def _list(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path} does not exist; give the folder or file that holds the extract.")
    try:
        return sorted(_walk(path, set()))
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read ({error.strerror}); check its permissions.") from None


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    # `rglob` would pass over linked and unreadable folders without a word.
    seen.add(folder.resolve())
    if (folder / "private" / "run.json").exists():  # a run kept inside the extract holds a second copy of the events
        return
    for path in folder.iterdir():
        if path.name == "__MACOSX" or path.name.startswith((".", "~$")):
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in seen:
            yield from _walk(path, seen)


def _unpack(archive: File, folder: Path) -> None:
    """Sizes are stated ahead of the members, so a refusal comes before the bytes. Links are left out."""
    with _explained(archive):
        room = _room(archive)
        if archive.ends_with(".zip"):
            with zipfile.ZipFile(archive.path) as packed:
                if len(members := packed.infolist()) > MAX_MEMBERS or sum(m.file_size for m in members) > room:
                    raise _too_large(archive)
                packed.extractall(folder)
            return
        with tarfile.open(archive.path) as tar:
            for count, member in enumerate(tar):
                if (room := room - member.size) < 0 or count >= MAX_MEMBERS:
                    raise _too_large(archive)
                if member.isfile():
                    tar.extract(member, folder, filter="data")


def _refuse_bombs(files: list[File]) -> None:
    """Unpacking is far quicker than reading, so the start of each .gz file is tried first."""
    spare = _ALWAYS_UNPACKED  # for all the files together
    for file in (file for file in files if file.ends_with(".gz")):
        with _explained(file), file.path.open("rb") as packed, gzip.open(packed) as stream:
            size = 0
            # What is damaged is left to its reader, since it may be a file that none reads.
            with suppress(*_DAMAGE):
                while packed.tell() < _TRIED_AHEAD and (block := stream.read(1 << 20)):
                    if (size := size + len(block)) > max(spare, MAX_RATIO * packed.tell()):
                        raise _too_large(file)
            spare -= size if size > MAX_RATIO * packed.tell() else 0


def refuse_unless_room(file: File, unpacked_size: int) -> None:
    if unpacked_size > _room(file):
        raise _too_large(file)


def _room(file: File) -> int:
    return min(MAX_UNPACKED, max(_ALWAYS_UNPACKED, MAX_RATIO * file.path.stat().st_size))


def _too_large(file: File) -> InputError:
    limits = f"{MAX_RATIO} times its size, {MAX_UNPACKED >> 30} GB or {MAX_MEMBERS:,} files"
    return InputError(f"{file.name} unpacks to more than {limits}; if you trust it, unpack it yourself.")


@contextmanager
def _explained(file: File) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise InputError(f"{file.name} cannot be read; check its permissions.") from None
    except tarfile.FilterError:
        raise InputError(f"{file.name} has a member that lies outside it; pack it again from one folder.") from None
    except _DAMAGE as error:
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise CemError(f"There is no room to unpack {file.name}; set TMPDIR to a folder that has some.") from None
        raise InputError(f"{file.name} is cut short, damaged or locked; copy or export it again.") from None


@contextmanager
def opened(file: File) -> Iterator[IO[bytes]]:
    with _explained(file), gzip.open(file.path) if file.ends_with(".gz") else file.path.open("rb") as stream:
        yield cast(IO[bytes], stream)


def bounded_lines(stream: IO[AnyStr], file: File, limit: int | None = None) -> Iterator[AnyStr]:
    room, number, limit = _room(file), 0, min(limit or MAX_LINE, MAX_LINE)
    while line := stream.readline(limit + 1):
        number += 1
        if (size := len(line)) > limit:
            raise InputError(f"{file.name}, line {number}, is over {limit >> 20} MB long; split it up.")
        if (room := room - size) < 0 and file.ends_with(".gz"):
            raise _too_large(file)
        yield line


def starts_as_fhir(file: File) -> bool:
    """Enough to tell a log or a manifest from resources that were saved under such a name."""
    return holds_fhir(file, within=_HEAD)


def holds_fhir(file: File, within: float = math.inf) -> bool:
    """By its content, since an export's files can have any name; and not by its start, which is one patient's."""
    with opened(file) as stream:
        text, size = stream.read(_HEAD), _HEAD
        if not re.match(r"\s*(\[\s*)?\{", text.decode("utf-8-sig", errors="replace")):
            return False
        while _MARK not in text and size < within and (block := stream.read(_HEAD)):
            refuse_unless_room(file, size := size + len(block))
            text = text[-len(_MARK) :] + block
    return _MARK in text


def json_documents(file: File, on_progress: Callable[[int], None] = lambda done: None) -> Iterator[tuple[int, Any]]:
    """Each with its line: one a line if the first line is one, else the whole file. Exports have both as .json."""
    with opened(file) as stream:
        is_empty = True
        for number, line in enumerate(bounded_lines(stream, file), start=1):
            if not number % _LINES_BETWEEN_REPORTS:
                on_progress(os.lseek(stream.fileno(), 0, os.SEEK_CUR))  # in the file as it is packed
            try:
                document = _parse_json(file, number, line)
            except InputError:
                if not is_empty:
                    raise
                document = _parse_json(file, number, line + stream.read(MAX_LINE + 1))
            if document is not _BLANK:
                is_empty = False
                yield number, document
    if is_empty and file.ends_with(".json", ".json.gz"):
        raise InputError(f"{file.name} is empty; export it again or remove it.")
    on_progress(file.path.stat().st_size)


def _parse_json(file: File, line: int, data: bytes) -> Any:
    if len(data) > MAX_LINE:
        raise InputError(
            f"{file.name} has a broken first line, or is one document of over {MAX_LINE >> 20} MB; export it as NDJSON."
        )
    # Memory grows with the number of values, and a few bytes can stand for one.
    if len(data) > MAX_VALUES and sum(map(data.count, (b",", b"{", b"["))) > MAX_VALUES:
        raise InputError(f"{file.name}, line {line}, holds over {MAX_VALUES:,} values; export it as NDJSON.")
    try:
        text = data.decode("utf-8-sig")
        return _BLANK if not text or text.isspace() else orjson.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{file.name} is not UTF-8 text; save it as UTF-8.") from None
    except orjson.JSONDecodeError as error:
        where = f"{file.name}, line {line + min(error.lineno - 1, text.rstrip().count(chr(10)))},"
        if text.startswith(("NaN", "Infinity", "-Infinity"), error.pos):
            raise InputError(f"{where} has NaN or Infinity, which JSON does not allow; write null instead.") from None
        raise InputError(f"{where} is cut short or is not JSON ({error.msg}); export the file again.") from None

"""Finds an extract's files and streams the JSON in them."""

import codecs
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path, PurePath
from typing import IO, Any

import orjson

from tokenizer.errors import InputError

JSON_ENDINGS = tuple(ending + packing for ending in (".json", ".ndjson", ".jsonl") for packing in ("", ".gz"))
TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
FHIR_ENDINGS = (*JSON_ENDINGS, *TAR_ENDINGS, ".zip")
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, RuntimeError)


def list_files(path: Path) -> list[Path]:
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
    for path in folder.iterdir():
        if _is_hidden(PurePath(path.name)):
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in seen:
            yield from _walk(path, seen)


def _is_hidden(path: PurePath) -> bool:
    return any(part == "__MACOSX" or (part.startswith(".") and part != "..") for part in path.parts)


def has_ending(path: PurePath | str, endings: tuple[str, ...]) -> bool:
    return str(path).lower().endswith(endings)


def json_documents(path: Path, skipped: Counter[str]) -> Iterator[Any]:
    """Every JSON document of a file or archive. Archives are read in place, so nothing is unpacked to disk."""
    try:
        for name, stream in _streams(path):
            if not has_ending(name, JSON_ENDINGS):
                skipped["file of another type"] += 1
            elif has_ending(name, (".gz",)):
                yield from _documents(name, iter(gzip.GzipFile(fileobj=stream)))
            else:
                yield from _documents(name, iter(stream))
    except PermissionError:
        raise InputError(f"{path} cannot be read; check its permissions.") from None
    except _DAMAGE:
        raise InputError(f"{path} is cut short or damaged; copy or export it again.") from None


def _streams(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if has_ending(path, TAR_ENDINGS):
        with tarfile.open(path) as tar:
            for member in tar:
                if member.isfile() and not _is_hidden(PurePath(member.name)) and (stream := tar.extractfile(member)):
                    yield f"{path}:{member.name}", stream
    elif has_ending(path, (".zip",)):
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                if not entry.is_dir() and not _is_hidden(PurePath(entry.filename)):
                    with archive.open(entry) as stream:
                        yield f"{path}:{entry.filename}", stream
    else:
        with path.open("rb") as stream:
            yield str(path), stream


def _documents(name: str, lines: Iterator[bytes]) -> Iterator[Any]:
    """One document a line if the first line is one, else the whole file; exports put both under either ending."""
    numbered = enumerate(chain([next(lines, b"").removeprefix(codecs.BOM_UTF8)], lines), start=1)
    filled = ((number, line) for number, line in numbered if not line.isspace() and line)
    start, first = next(filled, (0, None))
    if first is None:
        if has_ending(name, (".json", ".json.gz")):
            raise InputError(f"{name} is empty; export it again or remove it.")
        return
    try:
        document = orjson.loads(first)
    except orjson.JSONDecodeError:
        yield _parse(name, start, first + b"".join(lines))
        return
    yield document
    for number, line in filled:
        yield _parse(name, number, line.rstrip())


def _parse(name: str, first_line: int, text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if "UTF" in error.msg:
            raise InputError(f"{name} is not UTF-8 text; save it as UTF-8.") from None
        line = first_line + error.lineno - 1
        raise InputError(f"{name}, line {line}, is cut short or is not JSON; export the file again.") from None

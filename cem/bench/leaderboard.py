"""`cem leaderboard`: several runs on one set of tasks, as a static page, its JSON, and a page for each episode."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import orjson
from pydantic import BaseModel

from cem.bench.completions import text_of
from cem.bench.scores import grouped, summary
from cem.bench.task import parsed
from cem.bench.transcripts import folders_of, transcripts_in
from cem.folders.atomic import explained_disk_errors, require_own, write_whole
from cem.reports.render import render
from expand.codes import Json
from tokenizer.errors import InputError

_OF_THE_SET = ("benchmark", "task_set", "tasks")


class _Board(BaseModel):
    """What tells the figures of a leaderboard from any other JSON."""

    format_version: int
    task_set: str
    runs: list[Json]


def write_leaderboard(results: Sequence[Path], out: Path) -> Json:
    """For `out` = board.html, the figures go to board.json and the episodes' pages to the folder board-episodes."""
    if out.is_dir() or out.suffix.lower() == ".json":
        raise InputError("--out names the page, such as board.html; its JSON is written beside it.")
    figures, episodes, folders = out.with_suffix(".json"), out.with_name(f"{out.stem}-episodes"), folders_of(results)
    if out.resolve().parent in {folder.resolve() for folder in folders}:
        raise InputError(f"{figures} would be written among the results; give another --out.")
    _require_own(out, figures, episodes)
    runs = [_run(folder, out.parent) for folder in folders]
    for run in runs:
        if run["task_set"] != runs[0]["task_set"]:
            raise InputError(
                f"{runs[0]['folder']} and {run['folder']} are runs on different task sets, which cannot be ranked "
                "together; run each agent on the same tasks and cohort, with the same cem."
            )
        if any(run[name] != runs[0][name] for name in ("judge", "judge_model")):
            raise InputError(
                f"{runs[0]['folder']} and {run['folder']} were graded differently, and cannot be ranked together; "
                "give each run the same --judge and --judge-model."
            )
    runs.sort(key=lambda run: (run["pass_rate"] is None, -(run["pass_rate"] or 0), run["name"]))
    board = {"format_version": 1} | {name: runs[0][name] for name in _OF_THE_SET} | {"runs": runs}
    with explained_disk_errors(out.parent, "make room and run the same command again"):
        if episodes.exists():
            shutil.rmtree(episodes)
        for rank, run in enumerate(runs, 1):
            _write_episodes(run, episodes / str(rank), out)
        write_whole(figures, orjson.dumps(board, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
        write_whole(out, render("leaderboard.html", board=board).encode())
    return board


def _require_own(page: Path, figures: Path, episodes: Path) -> None:
    remedy = "give another --out"
    require_own(page, lambda kept: b"<title>Leaderboard: " in kept and b"95% Wilson interval" in kept, remedy)
    require_own(figures, _Board.model_validate_json, remedy)
    for path in (episodes, *episodes.rglob("*")):
        if path.is_symlink() or not path.is_dir():
            require_own(path, lambda kept: b'<main id="cem-episode">' in kept, remedy)


def _run(folder: Path, page_folder: Path) -> Json:
    by_file = {path: transcript.brief() for path, transcript in transcripts_in(folder)}
    transcripts = list(by_file.values())
    if len(grouped(transcripts, "run")) > 1 or not (settings := transcripts[0].run):
        raise InputError(
            f"{folder} holds transcripts of several runs, or of an earlier cem; run cem bench with a new --out."
        )
    scores = summary(transcripts)
    if len(transcripts) != settings.tasks * scores["attempts"]:
        raise InputError(f"The run in {folder} is not finished; run the same cem bench again.")
    links = [
        transcript.model_dump(include={"task", "number", "family", "passed"}) | {"link": _link(path, page_folder)}
        for path, transcript in by_file.items()
    ]
    about = {"name": settings.model or settings.agent, "folder": str(folder)}
    return about | settings.model_dump() | scores | {"transcripts": links}


def _write_episodes(run: Json, folder: Path, board: Path) -> None:
    """Adds each one's `page` to the run."""
    folder.mkdir(parents=True)
    for listed, (path, transcript) in zip(run["transcripts"], transcripts_in(Path(run["folder"])), strict=True):
        page, shown = folder / f"{path.stem}.html", {"turns": list(_turns(transcript.messages)), "laid_out": _laid_out}
        write_whole(
            page,
            render("episode.html", episode=transcript, agent=run["name"], back=_link(board, folder), **shown).encode(),
        )
        listed["page"] = _link(page, board.parent)


def _turns(messages: list[Json]) -> Iterator[Json]:
    """Each message but the tools' replies, which go with their calls."""
    replies = (message["content"] for message in messages if message["role"] == "tool")
    for message in messages:
        if message["role"] != "tool":
            calls = [call["function"] | {"reply": next(replies, "")} for call in message.get("tool_calls") or ()]
            yield {"role": message["role"], "text": text_of(message), "calls": calls}


def _laid_out(content: Any) -> str:
    """JSON is indented, and other text stays as it is."""
    if isinstance(content, str):
        if not isinstance(parsed(content), dict | list):
            return content
        content = parsed(content)
    try:
        return orjson.dumps(content, option=orjson.OPT_INDENT_2).decode()
    except orjson.JSONEncodeError:
        return "(nested too deeply to show)"


def _link(path: Path, folder: Path) -> str:
    return quote(Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix())

"""`cem export`: passed episodes as JSON lines for supervised fine-tuning."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

import orjson

from cem.bench.chat import sendable
from cem.bench.completions import text_of
from cem.bench.transcripts import Transcript, folders_of, transcripts_in
from cem.folders.atomic import explained_disk_errors, require_own, write_whole
from expand.codes import Json
from tokenizer.errors import InputError


def write_export(results: Sequence[Path], out: Path) -> Json:
    folders, lines, attempts = folders_of(results), [], 0
    if out.resolve().parent in {folder.resolve() for folder in folders} and out.suffix == ".json":
        raise InputError(f"{out} would be taken for a transcript; give another --out, such as episodes.jsonl.")
    for folder in folders:
        for _, transcript in transcripts_in(folder):
            attempts += 1
            if transcript.passed:
                lines.append(orjson.dumps(_example(transcript, folder), option=orjson.OPT_APPEND_NEWLINE))
    if not lines:
        raise InputError(f"None of the {attempts:,} attempts passed, so there is nothing to export; try the oracle's.")
    # Such a file has no mark of its maker, so it is replaced only if none of its lines is lost.
    require_own(out, lambda kept: set(kept.splitlines(keepends=True)) <= set(lines), "remove it, or give another --out")
    with explained_disk_errors(out.parent, "make room and run the same command again"):
        out.parent.mkdir(parents=True, exist_ok=True)
        write_whole(out, b"".join(lines))
    return {"path": str(out), "episodes": len(lines), "attempts": attempts}


def _example(transcript: Transcript, folder: Path) -> Json:
    """Every content is text, and every call has its own id, as chat templates and fine-tuning APIs expect."""
    messages, call_numbers, answer_numbers = [], count(1), count(1)
    for message in map(sendable, transcript.messages):
        content, role = message.get("content"), message["role"]
        plain = {"role": role, "content": content if isinstance(content, str) else text_of(message)}
        plain |= {name: message[name] for name in ("reasoning_content",) if message.get(name)}
        if role == "tool":  # each call has its answer, in order
            plain["tool_call_id"] = f"call_{next(answer_numbers)}"
        if calls := message.get("tool_calls"):
            if not transcript.tools:
                raise InputError(f"An earlier cem wrote {folder}, and did not keep the tools; run cem bench again.")
            plain["tool_calls"] = [
                {"id": f"call_{next(call_numbers)}", "type": "function", "function": call["function"]} for call in calls
            ]
        messages.append(plain)
    return {"messages": messages, "tools": transcript.tools}

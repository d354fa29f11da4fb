"""A task, whatever its benchmark."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import orjson
from pydantic import BaseModel, ConfigDict, Field, model_validator

from expand.codes import Json
from tokenizer.stored import read_bytes

REMEDY = "give a folder that cem tasks wrote, or write it again"
METHODS = {"create": "POST", "update": "PUT", "delete": "DELETE"}


class Write(BaseModel):
    """`address` is `Type/id`, or only the type of a resource that is still to be created."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    action: Literal["create", "update", "delete"]
    address: str
    resource: Json | None = None

    @property
    def content(self) -> Json:
        """Without what the server stamps on it."""
        return {name: part for name, part in (self.resource or {}).items() if name not in ("id", "meta")}


class Task(BaseModel):
    """`answer` and `writes` are the key."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    id: str
    family: str
    patient: str | None
    question: str
    context: str
    path: list[str]  # the shortest requests that solve it; none for a prediction
    touches: list[str]
    answer: Any
    writes: list[Write]
    chance: float = 0  # of guessing a prediction right
    script: dict[str, str] = {}  # by topic, what the patient says when asked
    lookups: dict[str, str] = {}  # for each code in `path` that the task does not give, the words that find it
    planted: list[Json] = []  # resources that its episodes hold beside the cohort: distractors, and telephone notes
    candidates: int = 0  # among how many its latest results have to be found: the median, or 0 if it takes none
    composition: str = ""  # the names of its steps
    split: str = ""
    is_unsafe: bool = Field(default=False, exclude=True)  # found when stored tasks are opened with their cohort

    @model_validator(mode="before")
    @classmethod
    def _from_formats_1_and_2(cls, stored: Json) -> Json:
        """Their `given` also held the steps, for an oracle that worked the key out again."""
        given = stored.get("given", {})
        given = orjson.loads(given) if isinstance(given, str) else given
        kept = {name: given[name] for name in ("script", "composition", "split") if name in given}
        return {name: stored[name] for name in stored.keys() - {"given"}} | kept

    @property
    def steps(self) -> int:
        return len(self.path)


def read_json(path: Path) -> Any:
    return orjson.loads(read_bytes(path, REMEDY).decode("utf-8-sig"))


def write_json(path: Path, content: Any) -> None:
    path.write_bytes(orjson.dumps(content, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


def parsed(text: str) -> Any:
    """None where it is not JSON."""
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text)
    return None


def as_text(content: Any) -> str:
    return orjson.dumps(content).decode()

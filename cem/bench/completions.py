"""A model behind an OpenAI-compatible API, and its replies."""

import re

import httpx2
import orjson
from pydantic import BaseModel, ConfigDict, Field

from cem.client.remote import Remote
from expand.codes import Json

_CHAT, _NEWER_LIMIT = "chat/completions", "max_completion_tokens"
_REASONING_PARTS = ("thinking", "reasoning")
FULL_CONTEXT = re.compile(
    r"context[ _](length|size|window|limit)|(prompt|input) is too long|maximum (model|prompt) length|input token count",
    re.IGNORECASE,
)


class _Call(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: str | None = None
    type: str = "function"
    function: Json


class _Message(BaseModel):
    """What else it holds goes back as it came: some models need their reasoning, or its signature."""

    model_config = ConfigDict(extra="allow")

    content: str | list[Json] | None = None
    tool_calls: list[_Call] | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Tokens(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Tokens | None = None


class Model:
    """`settings` are the request's fields beside the messages and tools."""

    def __init__(self, address: str, settings: Json, *, flag: str, key_variable: str) -> None:
        base = address.strip().rstrip("/").removesuffix(f"/{_CHAT}")
        self.remote, self._settings = Remote(base, flag=flag, secret_variable=key_variable, timeout=600), settings

    def close(self) -> None:
        self.remote.close()

    def ask(self, history: Json) -> httpx2.Response:
        """OpenAI's reasoning models refuse `max_tokens`, and name its successor. Other APIs refuse or ignore that."""
        settings, headers = self._settings, {"Content-Type": "application/json"}
        response = self.remote.send("POST", _CHAT, content=orjson.dumps(settings | history), headers=headers)
        is_renamed = response.status_code == 400 and _NEWER_LIMIT in response.text
        if is_renamed and "max_tokens" in settings and not FULL_CONTEXT.search(response.text):
            self._settings = {_NEWER_LIMIT if name == "max_tokens" else name: value for name, value in settings.items()}
            return self.ask(history)
        return response

    def describe(self, response: httpx2.Response) -> str:
        """Of one that is not as it should be."""
        return f"{self.remote.base}/{_CHAT} gave no chat completion ({self.remote.describe(response)})"


def text_of(message: Json) -> str:
    """Without the model's reasoning, whose opening tag may have been part of the prompt."""
    content = message.get("content") or ""
    if not isinstance(content, str):
        content = "".join(str(part.get("text") or "") for part in content if part.get("type") not in _REASONING_PARTS)
    _, closing_tag, said = content.rpartition("</think>")
    return said.lstrip() if closing_tag else content

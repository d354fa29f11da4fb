"""A model behind an OpenAI-compatible API, as an agent."""

from dataclasses import dataclass

from pydantic import ValidationError

from cem.bench.completions import FULL_CONTEXT, Completion, Model
from cem.bench.episode import Episode
from cem.bench.task import Task, as_text, parsed
from cem.client.remote import ForbiddenError, UnavailableError, json_object
from expand.codes import Json

KEY_VARIABLE = "CEM_AGENT_KEY"


@dataclass
class Usage:
    """What the API said of one episode. With `is_api_fault` the model had no fair chance, so there is no grade."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cut_off_replies: int = 0
    error: str | None = None
    is_api_fault: bool = False
    is_outage: bool = False
    is_forbidden: bool = False


def chat(model: Model, episode: Episode, task: Task) -> Usage:
    usage = Usage()
    while not episode.done and usage.error is None:
        history = {"messages": list(map(sendable, episode.messages))} | (
            {"tools": episode.tools} if episode.tools else {}
        )
        try:
            response = model.ask(history)
            completion = Completion.model_validate(json_object(response))
        except UnavailableError as error:
            usage.error, usage.is_api_fault, usage.is_outage = str(error), True, True
        except ForbiddenError as error:  # some APIs answer so when their moderation flags one task
            usage.error, usage.is_api_fault, usage.is_forbidden = str(error), True, True
        except ValidationError:
            usage.error = model.describe(response)
            is_full = response.status_code == 413 or (response.is_client_error and FULL_CONTEXT.search(response.text))
            usage.is_api_fault = not (is_full and episode.turns)  # a context too small for the task itself is a setting
        else:
            _take(completion, episode, usage)
    return usage


def _take(completion: Completion, episode: Episode, usage: Usage) -> None:
    choice = completion.choices[0]
    if tokens := completion.usage:
        usage.input_tokens = (usage.input_tokens or 0) + (tokens.prompt_tokens or 0)
        usage.output_tokens = (usage.output_tokens or 0) + (tokens.completion_tokens or 0)
    usage.cut_off_replies += choice.finish_reason == "length"
    if choice.finish_reason == "model_context_window_exceeded":  # Anthropic's, which gateways pass on
        usage.error, usage.is_api_fault = "the reply filled the model's context", not episode.turns
    if choice.finish_reason in ("content_filter", "error"):
        usage.error, usage.is_api_fault = f"the API ended a reply for this reason: {choice.finish_reason}", True
        return
    message: Json = choice.message.model_dump(exclude_none=True)
    message |= {"role": "assistant", "content": choice.message.content}
    if calls := message.pop("tool_calls", None):  # some servers refuse an empty list
        message["tool_calls"] = [
            call | {"id": call.get("id") or f"call_{episode.turns}_{number}"} for number, call in enumerate(calls)
        ]
    episode.step(message)


def sendable(message: Json) -> Json:
    """llama.cpp fails on every history that holds malformed arguments. The transcript keeps them."""

    def mended(function: Json) -> Json:
        stated = function.get("arguments")
        if isinstance(stated, str) and isinstance(parsed(stated), dict):
            return function
        return function | {"arguments": as_text(stated if isinstance(stated, dict) else {})}

    calls = [call | {"function": mended(call["function"])} for call in message.get("tool_calls", ())]
    return message | ({"tool_calls": calls} if calls else {})

"""`cem mcp`: the workbench, or one task, over the Model Context Protocol. Each client has an episode of its own."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Annotated, Any

import anyio
from mcp import types
from mcp.server.lowlevel import Server

from cem.bench.completions import text_of
from cem.bench.environment import Environment, embedded_server
from cem.bench.episode import Episode
from cem.bench.task import as_text
from cem.bench.tools.session import Session
from cem.bench.tools.tool import ActionError, Tool, call_tool, tool
from cem.bench.tools.workbench import ToolConfig, Workbench
from cem.folders.cohort import open_cohort
from tokenizer.errors import CemError, InputError

IDLE_SECONDS = 3600  # after which a client that never said goodbye loses its episode
UNNAMED = ""  # stands for all clients over HTTP that nothing tells apart
_ABOUT_COHORT = "A hospital's FHIR R4 server with synthetic patients. Your writes last until you disconnect."
_ABOUT_TASK = (
    "Here you act only through the tools, and you finish by giving submit_answer the answer that is asked for."
)


class Connection:
    """What one client is offered. Its calls are carried out one at a time."""

    def __init__(self, instructions: str, tools: list[Tool], close: Callable[[], None]) -> None:
        self.instructions, self.tools, self.close = instructions, {tool.name: tool for tool in tools}, close
        self.last_used, self._turn = time.monotonic(), threading.Lock()

    def call(self, name: str, arguments: object) -> str:
        with self._turn:
            self.last_used = time.monotonic()
            return call_tool(self.tools, name, arguments)


class Clients:
    """A client's episode begins with its first call."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect, self._open, self._turn = connect, dict[str, Connection](), threading.Lock()

    def server(self, client_of: Callable[[Any], str]) -> Server[Any]:
        """`client_of` tells from the transport's request who calls."""
        with closing(self._connect()) as sample:
            listing = types.ListToolsResult(tools=list(map(_listed, sample.tools.values())))

        async def list_tools(*_: object) -> types.ListToolsResult:
            return listing

        async def answer(context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
            try:
                text, is_error = await anyio.to_thread.run_sync(self._call, client_of(context.request), call), False
            except (ActionError, CemError) as error:
                text, is_error = as_text({"error": str(error)}), True
            return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)

        return Server("cem", instructions=sample.instructions, on_list_tools=list_tools, on_call_tool=answer)

    def end(self, client: str) -> None:
        if connection := self._open.pop(client, None):
            connection.close()

    def close(self) -> None:
        for client in list(self._open):
            self.end(client)

    def _call(self, client: str, call: types.CallToolRequestParams) -> str:
        with self._turn:
            if not (connection := self._open.get(client)):
                for other, kept in list(self._open.items()):
                    if time.monotonic() - kept.last_used > IDLE_SECONDS:
                        self.end(other)
                connection = self._open[client] = self._connect()
        reply = connection.call(call.name, call.arguments or {})
        if (client, call.name) == (UNNAMED, "submit_answer"):  # they have no way to connect again
            self.end(client)
        return reply


@contextmanager
def connections(
    cohort: Path,
    tasks: Path | None,
    task: str | None,
    *,
    terminal: bool,
    judge: str | None = None,
    judge_model: str | None = None,
) -> Iterator[Callable[[], Connection]]:
    """Yields the function that makes a new client's connection."""
    if (tasks is None) != (task is None):
        raise InputError("--tasks and --task go together; give both, or neither.")
    if task is None and (judge or judge_model):
        raise InputError("A judge grades a task; give --tasks and --task, or leave out --judge and --judge-model.")
    with ExitStack() as stack:
        if tasks is not None and task is not None:
            environment = stack.enter_context(
                Environment(tasks, cohort, terminal=terminal, judge=judge, judge_model=judge_model)
            )
            yield lambda: _with_task(environment.reset(task))
            return
        opened = open_cohort(cohort)
        config = stack.enter_context(closing(ToolConfig(opened, terminal=terminal)))
        server = stack.enter_context(embedded_server(opened))
        yield lambda: Connection(_ABOUT_COHORT, Workbench(session := Session(server), config).tools, session.close)


def _with_task(episode: Episode) -> Connection:
    # All clients get the same instructions, so those name no episode's address. The tools take paths.
    instructions = "\n\n".join([*map(text_of, episode.messages), _ABOUT_TASK]).replace(episode.base, "")

    def get_task() -> str:
        """Read the task that you are to do."""
        return instructions

    def submit_answer(answer: Annotated[Any, "In the form that the task asks for."] = "") -> str:
        """Give the final answer, and get the grade. It ends the task, so make your writes first."""
        episode.submit(answer if isinstance(answer, str) else as_text(answer))
        return as_text(episode.grade().without_key())

    return Connection(
        instructions, [tool(get_task, "reads"), *episode.offered_tools(), tool(submit_answer)], episode.close
    )


def _listed(offered: Tool) -> types.Tool:
    hints = types.ToolAnnotations(
        read_only_hint=offered.effect == "reads", destructive_hint=offered.effect == "changes", open_world_hint=False
    )
    return types.Tool(
        name=offered.name, description=offered.description, input_schema=offered.parameters, annotations=hints
    )

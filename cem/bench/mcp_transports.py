"""Carries MCP over standard input and output, or over streamable HTTP on loopback."""

import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import anyio
import uvicorn
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types import INVALID_REQUEST
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from cem.bench.mcp_server import IDLE_SECONDS, UNNAMED, Clients, connections
from cem.client.parallel import WAKE_SECONDS
from cem.server.guard import MAX_BODY, Hosts, body_of, json_in
from cem.server.hosting import LOOPBACK, listen
from cem.server.outcomes import Refusal

_COOKIE = "cem-episode"


def serve_mcp(cohort: Path, tasks: Path | None, task: str | None, *, port: int | None, **options: Any) -> None:
    """Returns when the client on standard input leaves. With a port, only Ctrl-C ends it.

    `options` are those of `connections`.
    """
    with connections(cohort, tasks, task, **options) as connect, closing(Clients(connect)) as clients:
        if port is None:
            _wait_for(_over_stdio, clients.server(lambda _: "standard input"))
        else:
            endpoint, door = _Endpoint(clients), listen(LOOPBACK, port)
            print(f"http://{LOOPBACK}:{door.getsockname()[1]}/mcp", flush=True)
            _wait_for(endpoint.serve, door)


def _wait_for(serve: Callable[[Any], Any], argument: object) -> None:
    """A read of standard input cannot be cancelled, so the loop has a thread that Ctrl-C can leave behind."""
    thread = threading.Thread(target=anyio.run, args=(serve, argument), daemon=True)
    thread.start()
    while thread.is_alive():
        thread.join(WAKE_SECONDS)


async def _over_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _client_of(request: Request) -> str:
    """From 2026-07-28 on the protocol has no sessions, so a name in the address or a cookie stands in for one."""
    session, name = request.headers.get(MCP_SESSION_ID_HEADER), request.query_params.get("episode")
    return session or name or request.cookies.get(_COOKIE, UNNAMED)


class _Endpoint:
    """The SDK's manager behind the guard of `cem serve`."""

    def __init__(self, clients: Clients) -> None:
        self._clients, self._hosts = clients, Hosts(LOOPBACK)
        self._manager = StreamableHTTPSessionManager(
            clients.server(_client_of),
            json_response=True,
            session_idle_timeout=IDLE_SECONDS,
            max_request_body_size=MAX_BODY,
        )

    async def serve(self, door: socket.socket) -> None:
        settings = uvicorn.Config(self, log_config=None, log_level="error", lifespan="off", ws="none")
        async with self._manager.run():
            await uvicorn.Server(settings).serve([door])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            self._hosts.require_known(request)
            if scope["path"].rstrip("/") != "/mcp":
                raise Refusal(404, "MCP is served at /mcp.")
            if content := await body_of(request):
                json_in(content)
        except Refusal as refusal:
            error = {"jsonrpc": "2.0", "id": None, "error": {"code": INVALID_REQUEST, "message": str(refusal)}}
            return await JSONResponse(error, refusal.status)(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": content}]
        is_arriving = request.headers.get("mcp-method") == "server/discover" and _client_of(request) == UNNAMED

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def reply(message: Message) -> None:
            if is_arriving and "headers" in message:
                cookie = (b"set-cookie", f"{_COOKIE}={secrets.token_hex(16)}".encode())
                message["headers"] = [*message["headers"], cookie]
            await send(message)

        await self._manager.handle_request(scope, replay, reply)
        if request.method == "DELETE" and MCP_SESSION_ID_HEADER in request.headers:
            await anyio.to_thread.run_sync(self._clients.end, _client_of(request))

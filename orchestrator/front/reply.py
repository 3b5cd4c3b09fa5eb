"""How the shortcut's messages reach a client, on each transport."""

import pydantic_core
from starlette.types import Send

from orchestrator.agent.peer import Json
from orchestrator.front.pipes import Pipes


def encoded(message: Json) -> bytes:
    return pydantic_core.to_json({"jsonrpc": "2.0", **message}, inf_nan_mode="null")


class HttpReply:
    """One response: JSON, unless something has to be sent before the result."""

    may_idle = False  # a proxy would cut a response that stays silent

    def __init__(self, send: Send, connection: str | None) -> None:
        self._send = send
        self._headers = [(b"cache-control", b"no-cache, no-transform")]
        self._headers += [(b"mcp-session-id", connection.encode())] if connection else []
        self._streaming = False

    async def _start(self, *headers: tuple[bytes, bytes]) -> None:
        await self._send(
            {"type": "http.response.start", "status": 200, "headers": [*self._headers, *headers]}
        )

    async def event(self, message: Json | None, *, last: bool = False) -> None:
        """With no message, this only keeps the connection from looking idle."""
        if not self._streaming:
            self._streaming = True
            await self._start((b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no"))
        body = b"event: message\r\ndata: %b\r\n\r\n" % encoded(message) if message else b":\r\n\r\n"
        await self._send({"type": "http.response.body", "body": body, "more_body": not last})

    async def finish(self, message: Json | None) -> None:
        if self._streaming or not message:
            await self.event(message, last=True)
            return
        body = encoded(message)
        await self._start((b"content-type", b"application/json"), (b"content-length", b"%d" % len(body)))
        await self._send({"type": "http.response.body", "body": body})

    async def acknowledge(self) -> None:
        await self._send(
            {"type": "http.response.start", "status": 202, "headers": [(b"content-length", b"0")]}
        )
        await self._send({"type": "http.response.body"})


class LineReply:
    may_idle = True

    def __init__(self, pipes: Pipes) -> None:
        self._pipes = pipes

    async def event(self, message: Json | None) -> None:
        if message:
            await self._pipes.send(encoded(message))

    finish = event

    async def acknowledge(self) -> None:
        """A line needs none."""


Reply = HttpReply | LineReply

"""Lines of JSON on stdin and stdout. The SDK's own files hop to a thread for every line; these stay on the loop."""

import asyncio
import contextlib
import fcntl
import json
import os
import stat
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any

from orchestrator.agent.errors import Refusal
from orchestrator.agent.peer import Json
from orchestrator.front.lines import Fault, Line, Lines

PIPE_BYTES = 1 << 19  # so that a large result leaves in one write


class Pipes(asyncio.Protocol):
    """As much of a text file as the SDK uses. A line that is no JSON object is answered here."""

    _input: asyncio.ReadTransport

    def __init__(self, writer: asyncio.StreamWriter, limit: int) -> None:
        self._writer = writer
        self._limit = limit
        self._lines = Lines(limit)
        self._unread: deque[Line] = deque()
        self._ahead = bytearray()  # what came after those, from a client that writes before it reads
        self._arrived = asyncio.Event()
        self._ended = False
        self._taker: Callable[[Json], bool] | None = None

    def connection_made(self, transport: Any) -> None:
        self._input = transport

    def data_received(self, data: bytes) -> None:
        if self._unread or self._ahead:
            self._ahead += data
            if len(self._ahead) > self._limit:
                self._input.pause_reading()
            return
        for line in self._lines.feed(data):
            if self._unread or isinstance(line, Fault) or not (self._taker and self._taker(line[0])):
                self._unread.append(line)
                self._arrived.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._ahead += b"\n"
        self._ended = True
        self._arrived.set()

    async def __aiter__(self) -> AsyncIterator[str]:
        async for _, text in self.messages():
            yield text

    async def messages(self, taker: Callable[[Json], bool] | None = None) -> AsyncIterator[tuple[Json, str]]:
        """While this waits, `taker` is offered each message as it arrives, which wakes no task."""
        while self._unread or self._ahead or not self._ended:
            if self._unread:
                if isinstance(line := self._unread.popleft(), Fault):
                    await self.reject(*line)
                else:
                    yield line
            elif self._ahead:
                self._unread += self._lines.feed(bytes(self._ahead[:PIPE_BYTES]))
                del self._ahead[:PIPE_BYTES]
            else:
                self._arrived.clear()
                self._input.resume_reading()
                self._taker = taker
                try:
                    await self._arrived.wait()
                finally:
                    self._taker = None

    async def reject(self, number: object, code: int, message: str) -> None:
        await self.write(
            json.dumps({"jsonrpc": "2.0", "id": number, "error": {"code": code, "message": message}}) + "\n"
        )
        await self.flush()

    async def send(self, line: bytes) -> None:
        self._writer.writelines((line, b"\n"))
        await self._writer.drain()

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        await self._writer.drain()


async def claim(limit: int) -> Pipes:
    """Take the real stdout, and point descriptor 1 at stderr so that a stray print can't corrupt a message."""
    for descriptor in (0, 1):
        kind = stat.S_IFMT(os.fstat(descriptor).st_mode)
        if not (os.isatty(descriptor) or kind in (stat.S_IFIFO, stat.S_IFSOCK)):
            raise Refusal("NO_CLIENT", "MCP on stdio needs a client's pipes on stdin and stdout, not files.")
    loop = asyncio.get_running_loop()
    wire = os.fdopen(os.dup(1), "wb", 0)
    os.dup2(2, 1)
    with contextlib.suppress(AttributeError, OSError):  # only Linux's pipes can grow
        fcntl.fcntl(wire, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    transport, flow = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), wire
    )
    pipes = Pipes(asyncio.StreamWriter(transport, flow, None, loop), limit)
    await loop.connect_read_pipe(lambda: pipes, sys.stdin.buffer)
    return pipes

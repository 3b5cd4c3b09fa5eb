"""One launcher, as the server holds it: its stream, its end, and why it ended."""

import asyncio
import json
import os
import subprocess
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path

from orchestrator.agent import linux
from orchestrator.agent.budget import decode
from orchestrator.agent.peer import Json, Peer
from orchestrator.engines.host.freezer import frozen

STDERR_KEPT_BYTES = 600  # the last lines of a crash
KILLED = 137


class _Incoming(asyncio.Protocol):
    """Keeps the reading pipe from the peer, which would take uvloop's for one that it can write to."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer

    def data_received(self, data: bytes) -> None:
        self._peer.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._peer.close()


class Launched:
    def __init__(self, python: str, code: Path, plan: Json, layout: Json) -> None:
        self.layout = layout
        self._peer: Peer | None = None
        boot = f"import sys; sys.path.append({str(code)!r}); import orchestrator.engines.host.launcher as m"
        self._stderr = open(linux.memfd_create("stderr"), "rb", buffering=0)  # noqa: SIM115
        # Not in the arguments, which every user of the machine can read.
        with open(linux.memfd_create("plan"), "w+") as file:
            json.dump(plan, file)
            file.seek(0)
            self._process = subprocess.Popen(
                [python, "-I", "-S", "-B", "-c", f"{boot}; m.main()", str(file.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                pass_fds=[file.fileno()],
                bufsize=0,
                cwd="/",
                env={},
                start_new_session=True,  # out of reach of a Ctrl-C meant for the server
            )

    async def connect(self, peer: Peer) -> None:
        self._peer = peer
        loop = asyncio.get_running_loop()
        await loop.connect_write_pipe(lambda: peer, self._process.stdin)
        await loop.connect_read_pipe(lambda: _Incoming(peer), self._process.stdout)

    def failure(self) -> str | None:
        """Blocks until a launcher that was given no stream has ended."""
        with self._process, self._stderr:
            return (self._last_words() or "it failed") if self._process.wait() else None

    def paused(self) -> AbstractAsyncContextManager[None]:
        return frozen(self._process.pid) if self._process.poll() is None else nullcontext()

    async def stop(self) -> None:
        if self._peer:
            self._peer.close()
        await asyncio.to_thread(self._process.wait)
        self._stderr.close()

    async def cause_of_death(self) -> str:
        status = await asyncio.to_thread(self._process.wait)
        if (words := self._last_words()) or 0 <= status != KILLED:
            return f"its agent exited with status {status} {words}".strip()
        return "its agent was killed"

    def _last_words(self) -> str:
        start = max(os.fstat(self._stderr.fileno()).st_size - STDERR_KEPT_BYTES, 0)
        return decode(os.pread(self._stderr.fileno(), STDERR_KEPT_BYTES, start)).strip()

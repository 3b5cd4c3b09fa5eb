"""One running container: its attached stream, its end, and why it ended. Trusts the daemon's framing."""

import asyncio
import contextlib
import struct
import time
from collections.abc import AsyncIterator
from typing import Any

import docker
from docker.errors import APIError, DockerException, NotFound

from orchestrator.agent.budget import decode
from orchestrator.agent.errors import Refusal
from orchestrator.agent.peer import Json, Peer

_HEADER = struct.Struct("!BxxxI")  # stream (1 is stdout), length
STDERR_KEPT_BYTES = 600  # the last lines of a crash
VERDICT_SECONDS = 3  # the daemon reports a container's end a little after its stream closes
LOOK_AHEAD_SECONDS = 0.2  # Podman gives past events only while it waits for future ones
REMOVAL_SECONDS = 10
POLL_SECONDS = 0.02


class Attached(asyncio.Protocol):
    """Takes the daemon's interleaving of stdout and stderr off the stream."""

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.stderr = b""
        self._header = b""
        self._stream = self._left = 0

    def connection_made(self, transport: Any) -> None:
        self.peer.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.peer.close()

    def data_received(self, data: bytes) -> None:
        at = 0
        while at < len(data):
            piece = data[at : at + (self._left or _HEADER.size - len(self._header))]
            at += len(piece)
            if not self._left:
                self._header += piece
                if len(self._header) == _HEADER.size:
                    (self._stream, self._left), self._header = _HEADER.unpack(self._header), b""
                continue
            self._left -= len(piece)
            if self._stream == 1:
                self.peer.data_received(piece)
            else:
                self.stderr = (self.stderr + piece)[-STDERR_KEPT_BYTES:]


class Container:
    def __init__(self, api: docker.APIClient, name: str, attached: Attached, layout: Json) -> None:
        self.layout = layout
        self._api = api
        self._name = name
        self._attached = attached

    @contextlib.asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        pausing = asyncio.ensure_future(asyncio.to_thread(self._pause))
        try:
            await asyncio.shield(pausing)
            yield
        finally:
            await asyncio.shield(self._resume(pausing))

    def _pause(self) -> None:
        try:
            try:
                self._api.pause(self._name)
            except APIError:
                if self._api.inspect_container(self._name)["State"]["Running"]:
                    raise
        except NotFound:
            pass
        except (DockerException, OSError) as error:
            raise Refusal(
                "ENGINE_ERROR",
                f"The engine could not pause a running command ({error}). End it with kill_command and try again.",
            ) from error

    async def _resume(self, pausing: asyncio.Future[None]) -> None:
        await asyncio.wait([pausing])  # a cancelled caller must not unpause before the pause has landed
        with contextlib.suppress(DockerException, OSError):  # it has ended, or was never paused
            await asyncio.to_thread(self._api.unpause, self._name)

    async def stop(self) -> None:
        self._attached.peer.close()
        await asyncio.to_thread(remove, self._api, self._name)

    async def cause_of_death(self) -> str:
        deadline = time.monotonic() + VERDICT_SECONDS
        try:
            events = await asyncio.to_thread(self._events, 0)
            while "die" not in events and time.monotonic() < deadline:
                events = await asyncio.to_thread(self._events, LOOK_AHEAD_SECONDS)
        except DockerException, OSError:
            return "the Docker engine stopped"
        if "kill" in events:
            return "its container was removed or stopped from outside"
        if "oom" in events and events.get("die", {}).get("exitCode") == "137":
            return "it ran out of memory (the operator can raise --memory)"
        if "die" not in events:
            return "the Docker engine dropped its connection"
        if events["die"].get("exitCode") == "137":  # Podman has no event that says which
            return "it was killed, from outside or for lack of memory (the operator can raise --memory)"
        return f"its agent exited with status {events['die'].get('exitCode')} {decode(self._attached.stderr)}".strip()

    def _events(self, ahead_seconds: float) -> dict[str, Json]:
        # The container has removed itself, so only the daemon's recent events still know of it.
        now: Any = f"{time.time() + ahead_seconds:.3f}"  # with whole seconds, it would wait for the next one
        recent = self._api.events(since=1, until=now, filters={"container": self._name}, decode=True)
        return {event["Action"]: event["Actor"]["Attributes"] for event in recent}


def remove(api: docker.APIClient, name: str) -> None:
    """Blocks until it is gone. An engine that has stopped took its containers along."""
    deadline = time.monotonic() + REMOVAL_SECONDS
    while time.monotonic() < deadline:
        try:
            api.remove_container(name, v=True, force=True)
        except NotFound:
            return
        except APIError:  # it is removing itself, or exited as it was being killed
            time.sleep(POLL_SECONDS)
        except DockerException, OSError:
            return
        else:
            return

"""How the command line reaches running servers: each has a socket in the state folder, which is private."""

import asyncio
import contextlib
import shutil
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

from orchestrator.agent.errors import Refusal, StreamClosed
from orchestrator.agent.peer import Json, Peer

SOCKET = "control.sock"
ANSWER_SECONDS = 30

Handlers = Mapping[str, Callable[..., Awaitable[Json]]]


def _connect(folder: Path) -> socket.socket | None:
    client = socket.socket(socket.AF_UNIX)
    try:
        with contextlib.chdir(folder):  # a socket's address holds about 100 bytes
            client.connect(SOCKET)
    except OSError:
        client.close()
        return None
    return client


def instances(state_dir: Path) -> set[str]:
    """Live or dead."""
    return {folder.name for folder in (state_dir / "instances").glob("[!.]*")}


def live_instances(state_dir: Path) -> set[str]:
    """Also removes the folders of servers that died."""
    live = set()
    for folder in (state_dir / "instances" / name for name in instances(state_dir)):
        if client := _connect(folder):
            client.close()
            live.add(folder.name)
        else:
            shutil.rmtree(folder, ignore_errors=True)
    return live


@contextlib.asynccontextmanager
async def listen(state_dir: Path, instance: str, handlers: Handlers) -> AsyncIterator[None]:
    async def serve(operation: str, arguments: Json) -> Json:
        return await handlers[operation](**arguments) if operation in handlers else {}

    # The folder gets its name only once the socket answers, or another server would take it for dead.
    folder = state_dir / "instances" / f".{instance}"
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    folder.mkdir(mode=0o700)
    listener = socket.socket(socket.AF_UNIX)
    with contextlib.chdir(folder):
        listener.bind(SOCKET)
    server = await asyncio.get_running_loop().create_unix_server(
        lambda: Peer(serve, leads=False), sock=listener, cleanup_socket=False
    )
    folder = folder.rename(folder.with_name(instance))
    try:
        yield
    finally:
        server.close()
        shutil.rmtree(folder, ignore_errors=True)


async def ask_all(
    state_dir: Path, operation: str, seconds: float = ANSWER_SECONDS, /, **arguments: Any
) -> list[Json]:
    """The answer of each server that uses this state folder: empty from one that has no such operation."""

    async def refuse(operation: str, arguments: Json) -> Json:
        raise Refusal("NOT_AVAILABLE", "The command line takes no calls.")

    async def ask(instance: str) -> Json | None:
        if not (client := _connect(state_dir / "instances" / instance)):
            return None
        loop = asyncio.get_running_loop()
        _, peer = await loop.create_unix_connection(lambda: Peer(refuse, leads=True), sock=client)
        try:
            return await asyncio.wait_for(peer.call(operation, **arguments), seconds)
        except StreamClosed:
            return None  # it has just stopped
        except TimeoutError:
            raise Refusal("NO_ANSWER", f"The server {instance} does not answer. Check its log.") from None
        finally:
            peer.close()

    answers = await asyncio.gather(*map(ask, sorted(live_instances(state_dir))))
    return [answer for answer in answers if answer is not None]

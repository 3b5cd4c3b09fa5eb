"""Offers ports of the sandboxes on this machine, so that a person can open a dev server."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Reversible

from orchestrator.agent.errors import Refusal
from orchestrator.agent.network.pump import pump, reset
from orchestrator.policy.settings import Settings
from orchestrator.sessions.sandbox import Sandbox
from orchestrator.sessions.tasks import Background

# A port belongs to the process, so workspaces that publish the same one share it, as do one and its successor.
_ports: dict[tuple[str, int], _Port] = {}


class _Port:
    def __init__(self, address: tuple[str, int], background: Background) -> None:
        self.targets: dict[Publisher, int] = {}
        self._background = background
        self._listener = socket.create_server(address)
        self._listener.setblocking(False)
        asyncio.get_running_loop().add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            self._background.spawn(self._carry(self._listener.accept()[0]))

    async def _carry(self, visitor: socket.socket) -> None:
        """To the newest sandbox in which something listens on the port."""
        candidates = [
            (sandbox, port)
            for publisher, port in reversed(self.targets.items())
            for sandbox in reversed(publisher.sandboxes)
            if sandbox.busy
        ]
        for sandbox, port in candidates:
            with contextlib.suppress(Refusal), contextlib.closing(sandbox.peer.open_channel()) as channel:
                await sandbox.peer.call("network.calls.reach", port=port, channel=channel.number)
                await pump(visitor, channel)
                return
        reset(visitor)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener.fileno())
        self._listener.close()


class Publisher:
    def __init__(self, settings: Settings, sandboxes: Reversible[Sandbox], background: Background) -> None:
        self.sandboxes = sandboxes
        for forward in settings.publish:
            address = settings.publish_address, forward.listen
            try:
                port = _ports[address] = _ports.get(address) or _Port(address, background)
            except OSError as error:
                self.close()
                raise Refusal(
                    "PORT_IN_USE",
                    f"Can't publish on {address[0]}:{address[1]}: {os.strerror(error.errno or 0)}. "
                    f"Choose another port with --publish PORT:{forward.target}.",
                ) from None
            port.targets[self] = forward.target

    def close(self) -> None:
        for address, port in list(_ports.items()):
            port.targets.pop(self, None)
            if not port.targets:
                _ports.pop(address).close()

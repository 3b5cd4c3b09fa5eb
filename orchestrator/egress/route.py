"""One open connection to a host that was allowed, and what may still be refused on it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import anyio
from anyio.abc import ByteStream

from orchestrator.egress import dial
from orchestrator.egress.rules import Denied, Unreachable
from orchestrator.policy import hosts
from orchestrator.policy.egress import HttpRule

if TYPE_CHECKING:
    from orchestrator.egress.passage import Passage

RECHECK_SECONDS = 1  # how long a connection outlives the rule that allowed it


class Route:
    def __init__(self, passage: Passage, host: str, port: int, stream: ByteStream) -> None:
        self.passage = passage
        self.host = host
        self.port = port
        self.stream = stream
        self.opaque = False  # its bytes pass unread
        self._used = time.monotonic()
        self.intranet = passage.rules().is_intranet(host, port)

    @property
    def local(self) -> bool:
        """Whether it leads to a port of the host machine, which programs know under many names."""
        return self.host == "localhost"

    def guards(self) -> list[HttpRule]:
        return self.passage.rules().guards(self.host, self.port)

    def check_name(self, what: str, name: str) -> None:
        try:
            name = hosts.normalise(name)
        except ValueError:
            raise Denied(f"its {what} is malformed") from None
        if name != self.host and not self.local:
            raise Denied(f"its {what} is another host, {name}")

    def meter(self, sent: int, received: int) -> None:
        self._used = time.monotonic()
        self.passage.count(sent, received)

    def refuse(self, error: Denied | Unreachable) -> str:
        return self.passage.refuse(self.host, self.port, error).describe()

    async def secured(self) -> ByteStream:
        """Start TLS with the real host, and verify it."""
        return await dial.secure(self.stream, self.host, await self.passage.gate.trust())

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Raises Denied once the connection idles or loses its rule. Closes it on leaving."""
        loop = asyncio.get_running_loop()
        verdict: Denied | None = None
        timer: asyncio.TimerHandle

        def recheck() -> None:
            nonlocal timer, verdict
            try:
                self._recheck()
                timer = loop.call_later(RECHECK_SECONDS, recheck)
            except Denied as denied:
                verdict = denied
                deadline.reschedule(0)

        timer = loop.call_later(RECHECK_SECONDS, recheck)
        try:
            async with asyncio.timeout(None) as deadline:
                yield
        except TimeoutError as error:
            raise verdict or error from None
        finally:
            timer.cancel()
            self.passage.open_connections -= 1
            await anyio.aclose_forcefully(self.stream)

    def _recheck(self) -> None:
        self.passage.check(self.host, self.port)
        left_intranet = self.intranet and not self.passage.rules().is_intranet(self.host, self.port)
        if left_intranet or (self.opaque and self.guards()):
            raise Denied("the rules for this host have changed", "Connect again.")
        if time.monotonic() - self._used > (idle := self.passage.settings.connection_idle):
            raise Denied(
                f"the connection was idle for {idle:g} s", "The operator can raise `connection_idle`."
            )

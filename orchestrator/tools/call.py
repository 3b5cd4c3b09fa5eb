"""What a tool's handler can reach during one call."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any

from orchestrator.agent.errors import Refusal
from orchestrator.agent.peer import Json
from orchestrator.policy.access import OPERATOR, Grant
from orchestrator.policy.settings import Place, Settings
from orchestrator.sessions.alarms import Deadline
from orchestrator.sessions.registry import Origin
from orchestrator.sessions.sandbox import Sandbox
from orchestrator.sessions.service import Service
from orchestrator.sessions.session import Session
from orchestrator.sessions.visit import Visit

CALL_SECONDS = 48  # clients give up at 60
ANSWER_SECONDS = 4  # kept back from a wait, for the answer to be put together
ASK_SECONDS = 300  # for the person to answer a question

Asker = Callable[[str], Awaitable[bool | None]]


class Call:
    def __init__(self, service: Service, origin: Origin, grant: Grant = OPERATOR) -> None:
        self.service = service
        self.origin = origin
        self.grant = grant
        # The catalog sets these two before the handler runs.
        self.place: Place | None = None
        self.reaches: Callable[[Place], bool] = lambda place: False  # whether this tool may be used there
        self.cloning = False
        self.handle: str | None = None  # the `session` argument
        self.status = "Working"  # for progress reports
        self.waiting_for_sandbox = False
        self.joined: Session | None = None
        self.asker: Asker | None = None  # set by the transport, if its client can ask the person
        self.deadline = Deadline(service.alarms, time.monotonic() + CALL_SECONDS)  # less the person's time
        self.not_ready: str | None = None
        self.writes = False  # whether the tool may change the workspace
        self.tool: str | None = None  # these two are for its receipt
        self.alone = False
        self.visit: Visit | None = None

    @cached_property
    def _one_question(self) -> asyncio.Lock:
        return asyncio.Lock()

    @property
    def settings(self) -> Settings:
        """Those of the call's workspace."""
        if self.joined:
            return self.joined.workspace.settings
        return self.place.settings if self.place else self.service.settings

    @property
    def progress(self) -> str:
        if self.cloning:
            return "Cloning the workspace"
        return self.joined.workspace.status if self.waiting_for_sandbox and self.joined else self.status

    @property
    def session(self) -> Session:
        """Opened on first use."""
        if self.joined:
            return self.joined
        sessions = self.service.sessions
        if self.handle:
            return self.join(sessions.find(self.origin.caller, self.handle))
        assert self.place, "a server-wide tool has no session"
        return self.join(sessions.resolve(self.origin, self.place.name, self.grant.quota))

    def sessions(self) -> list[Session]:
        """All that this call may look at: the caller's own, less those that its grant leaves out."""
        return [each for each in self.service.sessions.of(self.origin.caller) if self._may_use(each)]

    def _may_use(self, session: Session) -> bool:
        seat = self.service.sessions.seats.get(session)
        if not seat or self.origin.ticket not in (None, seat.ticket):
            return False
        return self.reaches(self.service.workspaces.places[seat.place])

    def join(self, session: Session) -> Session:
        if not self._may_use(session):
            raise Refusal(
                "SESSION_NOT_FOUND", "Your credential does not reach that session. Leave out `session`."
            )
        session.calls += 1
        self.joined = session
        return session

    def leave(self) -> None:
        self.asker = None
        if self.visit:
            self.visit.close()
        if self.joined:
            self.joined.calls -= 1
            self.joined.used = time.monotonic()

    async def ask(self, question: str) -> bool | None:
        """The person's yes or no; silence is no. None if the client can't ask, or this call has ended.

        Any task may ask while the call lasts. Questions are put one at a time.
        """
        async with self._one_question:
            if self.asker is None:
                return None
            left = self.deadline.at - time.monotonic()
            self.deadline.move(self.deadline.at + ASK_SECONDS)
            try:
                return await asyncio.wait_for(
                    self.asker(question.encode(errors="replace").decode()), ASK_SECONDS
                )
            except TimeoutError:
                return False
            finally:
                self.deadline.move(time.monotonic() + left)

    def may_repeat(self, why: str | None) -> None:
        """Until `why` is None again, the deadline gives it as NOT_READY, and leaves time for a write after it."""
        self.not_ready = why
        if self.writes:
            self.deadline.move(self.deadline.at + (ANSWER_SECONDS - 1) * (-1 if why else 1))

    def clip(self, wait_ms: int) -> int:
        """As much of a wait as this call has time for."""
        return max(0, min(wait_ms, int((self.deadline.at - ANSWER_SECONDS - time.monotonic()) * 1000)))

    async def sandbox(self) -> Sandbox:
        """The same one for the whole call, so that nothing runs twice."""
        self.visit = self.visit or self.session.visit(writes=self.writes, tool=self.tool, alone=self.alone)
        self.waiting_for_sandbox = True
        sandbox = await self.visit.sandbox()
        self.waiting_for_sandbox = False
        return sandbox

    async def agent(self, operation: str, /, **arguments: Any) -> Json:
        return await (await self.sandbox()).call(operation, **arguments)

    async def peek(self, operation: str, /, **arguments: Any) -> Json:
        """`agent`, for a quick read that runs while the keeper checks. If that finds news, the read is done again."""
        session = self.session
        guard, early = session.workspace.guard, session.current
        state = guard.sandboxes.get(early) if early and early.alive else None
        if guard.was_calm or not (early and state and (told := state.told) is guard.keeper.plan):
            return await self.agent(operation, **arguments)
        reading = self.service.background.spawn(early.call(operation, **arguments), quiet=True)
        if await self.sandbox() is early and state.told is told:
            return await reading
        return await self.agent(operation, **arguments)

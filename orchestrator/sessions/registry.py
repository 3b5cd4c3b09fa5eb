"""Which session a call belongs to, whether there is room for a new one, and when sessions end."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import structlog

from orchestrator.agent.errors import Refusal
from orchestrator.policy.access import Quota
from orchestrator.policy.settings import Settings
from orchestrator.sessions.session import Session
from orchestrator.sessions.workspace import Workspace
from orchestrator.sessions.workspaces import Workspaces

ENDINGS_KEPT = 4096  # so that a caller who comes back hears why its session is gone
LONGEST_CHECK_SECONDS = 5

log = structlog.get_logger()


class Origin(NamedTuple):
    """Who makes a call, and what the client says about its conversation."""

    caller: str
    hint: str | None = None
    connection: str | None = None  # Mcp-Session-Id, on the revisions that have it
    ticket: str | None = None  # names the ticket that the call came with; not its secret

    @property
    def name(self) -> str:
        if self.ticket:
            return f"ticket:{self.ticket}"
        if self.hint:
            return f"hint:{self.hint}"
        return f"connection:{self.connection}" if self.connection else "default"


@dataclass(frozen=True)
class Seat:
    place: str  # the workspace's name
    ticket: str | None  # the only ticket that reaches this session


class Registry:
    def __init__(self, settings: Settings, workspaces: Workspaces) -> None:
        self.settings = settings
        self.disk_bytes = 0  # as last measured
        self.seats: dict[Session, Seat] = {}
        self._workspaces = workspaces
        # Both by (caller, name, workspace). A session is here under its id, and under the origin that it serves.
        self._named: dict[tuple[str, str, str], Session] = {}
        self._endings: dict[tuple[str, str, str], str] = {}

    def __iter__(self) -> Iterator[Session]:
        return iter(list(self.seats))

    def of(self, caller: str) -> list[Session]:
        return [session for session in self if session.caller == caller]

    def by_id(self, caller: str, handle: str) -> Session | None:
        return self._named.get((caller, handle, ""))

    def find(self, caller: str, handle: str) -> Session:
        if session := self.by_id(caller, handle):
            return session
        ending = self._endings.get((caller, handle, ""))
        cause = f"That session has ended: {ending}" if ending else "There is no such session"
        raise Refusal("SESSION_NOT_FOUND", f"{cause}. Use session_open, or leave out `session`.")

    def serving(self, origin: Origin, place: str) -> Session | None:
        return self._named.get((origin.caller, origin.name, f"/{place}"))

    def resolve(self, origin: Origin, place: str, quota: Quota | None) -> Session:
        key = origin.caller, origin.name, f"/{place}"
        if key not in self._named:
            session = self._named[key] = self.open(origin.caller, place, quota, origin.ticket)
            if ending := self._endings.pop(key, None):
                session.notices.append(
                    f"This is a new session; the last one ended because {ending}. Lost: its commands, HOME and "
                    "temporary folder. Kept: the workspace."
                )
        return self._named[key]

    def owner_of(self, caller: str, command_id: str) -> Session:
        """Some clients reconnect between calls, so a command is found from any session of its caller."""
        sandbox = command_id.partition("-")[0]
        for session in self.of(caller):
            if session.current and session.current.id == sandbox:
                return session
            if reason := dict(session.lost).get(sandbox):
                raise Refusal("COMMAND_LOST", f"That command's sandbox ended because {reason}. Run it again.")
        raise Refusal(
            "COMMAND_NOT_FOUND", "There is no such command, or its session has ended. See list_commands."
        )

    def open(
        self,
        caller: str,
        place: str | None = None,
        quota: Quota | None = None,
        ticket: str | None = None,
        copy_of: Workspace | None = None,
    ) -> Session:
        """`place` defaults to the first workspace. A clone must be there already. `copy_of` isolates it."""
        place = next(iter(self._workspaces.places)) if place is None else place
        workspace = self._workspaces.ready(place, caller)
        leaving = self._giving_way(caller, workspace.settings.memory, quota or Quota())
        self._check_budgets(workspace.settings.memory, leaving)
        for session in leaving:
            self.close(session, "it gave way to a newer session at the limit")
        session = Session(caller, copy_of or workspace, isolated=copy_of is not None)
        self._named[caller, session.id, ""] = session
        self.seats[session] = Seat(place, ticket)
        log.info("session opened", session=session.id, caller=caller)
        return session

    def _giving_way(self, caller: str, memory: int, quota: Quota) -> list[Session]:
        """The caller's longest-idle sessions that must end for one more to fit its quota."""
        staying, leaving = self.of(caller), []
        idle = sorted((each for each in staying if not each.busy), key=lambda each: -each.used)
        if quota.memory and memory > quota.memory:
            raise Refusal(
                "MEMORY_QUOTA",
                f"A session here takes {memory >> 20} MB, and your key's memory quota is {quota.memory >> 20} MB. "
                "Ask the operator to raise it.",
            )
        while (too_many := len(staying) >= (quota.sessions or self.settings.max_sessions)) or (
            quota.memory and memory + _memory(staying) > quota.memory
        ):
            if not idle:
                raise Refusal(
                    "SESSION_LIMIT" if too_many else "MEMORY_QUOTA",
                    f"All {len(staying)} of your sessions are busy. End one with session_close, or ask the "
                    f"operator to raise `{'max_sessions' if too_many else 'max_memory'}`.",
                )
            leaving.append(idle.pop())
            staying.remove(leaving[-1])
        return leaving

    def _check_budgets(self, memory: int, leaving: list[Session]) -> None:
        if (budget := self.settings.memory_budget) and memory + _memory(list(self)) - _memory(
            leaving
        ) > budget:
            raise Refusal(
                "MEMORY_BUDGET",
                f"Another session of {memory >> 20} MB would pass the server's memory budget of {budget >> 20} MB. "
                "Close a session, try later, or ask the operator to raise `memory_budget`.",
            )
        if (budget := self.settings.disk_budget) and self.disk_bytes > budget:
            raise Refusal(
                "DISK_BUDGET",
                f"The server holds {self.disk_bytes >> 20} MB, past its disk budget of {budget >> 20} MB. Close a "
                "session, try later, or ask the operator to raise `disk_budget`.",
            )

    def close(self, session: Session, reason: str) -> asyncio.Task[None]:
        self.seats.pop(session, None)
        for key in [key for key, named in self._named.items() if named is session]:
            del self._named[key]
            self._endings[key] = reason
        while len(self._endings) > ENDINGS_KEPT:
            del self._endings[next(iter(self._endings))]
        log.info("session closed", session=session.id, reason=reason)
        return session.workspace.background.spawn(session.close(reason))

    def move(self, old: Workspace, new: Workspace | None) -> None:
        """The sessions keep their HOME, and get a sandbox with the new settings at their next call."""
        for session in (each for each in self if each.workspace.origin is old):
            if new is None:
                self.close(session, "the operator removed its workspace")
            elif session.workspace is not old:
                self.close(session, "the operator changed its settings; its private copy is kept for review")
            elif session.calls and not (session.current and session.current.alive):
                self.close(session, "the settings changed while its sandbox was starting")
            else:
                old.network.leave(session.passage)
                new.network.adopt(session.passage)
                session.workspace = new
                if session.current:
                    session.current.stop("the operator changed the workspace's settings")

    def disconnected(self, origin: Origin) -> None:
        """The client ended its connection. What it may come back for stays until the idle time-out."""
        for place in self._workspaces.places:
            session = self.serving(origin, place)
            if session and not session.busy and not session.unread:
                self.close(session, "its client disconnected")

    async def expire_forever(self) -> None:
        while True:
            everywhere = [place.settings for place in self._workspaces.places.values()]
            shortest = min(min(each.idle_timeout, each.max_age) for each in everywhere)
            await asyncio.sleep(min(shortest / 4, LONGEST_CHECK_SECONDS))
            now = time.monotonic()
            for session in self:
                idle, oldest = session.workspace.settings.idle_timeout, session.workspace.settings.max_age
                if now - session.started > oldest:
                    self.close(session, f"it reached the maximum age of {oldest:g} s")
                elif session.busy:
                    session.used = now
                elif now - session.used > idle:
                    self.close(session, f"it was idle for {idle:g} s")


def _memory(sessions: list[Session]) -> int:
    return sum(session.workspace.settings.memory for session in sessions)

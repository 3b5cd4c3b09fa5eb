"""Tools about the session itself, and the instructions that a client gets on connecting."""

import asyncio
import contextlib
import os
import textwrap
from functools import cache
from importlib.metadata import version

from pydantic import ConfigDict, Field

from orchestrator.agent.errors import Refusal
from orchestrator.policy.access import Grant
from orchestrator.sessions import network
from orchestrator.sessions.copies import Copy
from orchestrator.sessions.service import Service
from orchestrator.sessions.workspace import Workspace
from orchestrator.tools.call import CALL_SECONDS, Call
from orchestrator.tools.declare import Args, Result, Risk, tool
from orchestrator.tools.offer import Offer

MAX_LISTED_CHARS = 600  # of workspace names, to keep the instructions under 2 KB
MAX_LISTED_PATHS = 50
PROTECTED = (
    ".git is read-only for commands, but plain `git add/commit/checkout/switch/restore/reset/rm/mv/stash/branch` "
    "and the git tools work. Editor and agent settings are protected, and untracked secret files such as .env are "
    "hidden."
)


def instructions(service: Service, caller: str, grant: Grant) -> str:
    places = Offer(service.settings, service.workspaces.places, grant).places
    parts = [
        "Fumehood runs your commands and file operations in a sandbox. Paths are relative to the project, and "
        "changes there are real. HOME and the temporary folder are writable and private to your session; "
        "the rest is read-only, and there is no root: install with pip, a venv or npm -g.",
        "Each command gets a new shell, so `cd` and `export` don't carry over: use workdir and env.",
        "No call blocks past 50 s: longer commands return `running`, to be polled with write_stdin.",
    ]
    if len(places) == 1 and not (only := next(iter(places.values()))).git:
        return "\n".join([*parts, *_about(service.workspaces.ready(only.name, ""))])
    names = textwrap.shorten(", ".join(places), MAX_LISTED_CHARS) or "none"
    parts.append(
        f"Your workspaces: {names}. With several, give each call a `workspace`, unless it names a session or a "
        "command. server_info has each one's limits and network. Read a project's AGENTS.md first, if it has one."
    )
    return "\n".join(parts)


def _about(workspace: Workspace) -> list[str]:
    settings, enforced = workspace.settings, workspace.engine.describe()
    root = enforced.get("workspace", "/workspace")
    limits = [
        *([f"{memory >> 20} MB of memory"] if (memory := enforced.get("memory_bytes")) else []),
        *([f"{processes} processes"] if (processes := enforced.get("processes")) else []),
        f"a session ends after {settings.idle_timeout / 60:g} idle minutes",
    ]
    return [
        f"The project is at {root}{', read-only' * (settings.tool_profile == 'read-only')}.",
        "Each session works on a private copy, which the owner reviews and applies: the real folder can't change."
        if settings.isolated
        else "You work on a copy, whose changes the owner takes back as a diff. `undo` reverts a call's changes."
        if settings.is_sent
        else "A call that changes files returns a checkpoint, which `undo` reverts.",
        f"Limits: {'; '.join(limits)}.",
        network.describe(workspace.network),
        *([PROTECTED] if settings.permission_mode == "safe" and not settings.is_sent else []),
        "Read the project's AGENTS.md first, if it has one."
        if settings.claim
        else f"Read the project's AGENTS.md first: it is at {root}/AGENTS.md."
        if os.path.lexists(settings.workspace / "AGENTS.md")
        else "The project has no AGENTS.md at its root.",
    ]


class ServerInfo(Result):
    """The engine adds a field for each thing that it enforces."""

    model_config = ConfigDict(extra="allow")

    engine: str
    version: str
    session: str
    workspace: str
    permission_mode: str

    def text(self) -> str:
        return "\n".join(f"{name}: {value}" for name, value in self.model_dump().items())


_version = cache(version)  # which searches the disk


@tool("sessions", Risk.READ)
async def server_info(call: Call, args: Args) -> ServerInfo:
    """What this sandbox really enforces: engine, limits, network and protected files."""
    sandbox = await call.sandbox()
    keeper = call.session.workspace.guard.keeper
    paths = keeper.plan.paths(with_env=False)
    known = {
        "version": _version("fumehood"),
        "session": call.session.id,
        "workspace": "/workspace",
        "permission_mode": call.settings.permission_mode,
        "isolated": call.settings.is_copy,
        "tool_profile": call.settings.tool_profile,
        "egress": call.session.passage.rules().mode,
        "allowed_hosts": list(map(str, call.session.passage.rules().allow[:100])),
        "protected": paths["protected"][:MAX_LISTED_PATHS],
        "hidden": paths["hidden"][:MAX_LISTED_PATHS],
        "change_events": keeper.has_events,
    }
    return ServerInfo.model_validate(
        known | sandbox.facts.model_dump() | call.session.workspace.engine.describe()
    )


class SessionOpen(Args):
    workspace: str | None = Field(None, max_length=4096)
    isolated: bool = Field(False, description="Work on a private copy, where all of git is writable.")


class Opened(Result):
    session: str
    isolated: bool

    def text(self) -> str:
        copy = f" It has a private copy; the owner reviews its changes with `fumehood diff {self.session}`."
        return f'Opened. Pass session="{self.session}" to any tool to work in it.{copy * self.isolated}'


@tool("sessions", Risk.SESSION)
async def session_open(call: Call, args: SessionOpen) -> Opened:
    """Open another session, with its own processes, HOME and /tmp on the same workspace. Every tool takes the
    handle as `session`; without one, you work in your default session."""
    assert call.place
    real = call.service.workspaces.ready(call.place.name, call.origin.caller)
    return await open_session(call, copy_of=real if args.isolated else None)


async def open_session(call: Call, *, copy_of: Workspace | None) -> Opened:
    assert call.place
    sessions = call.service.sessions
    session = sessions.open(
        call.origin.caller, call.place.name, call.grant.quota, call.origin.ticket, copy_of
    )
    call.leave()
    call.join(session)
    if copy_of:  # it is of the files as they are now; a slow copy goes on, and the next call waits for it
        call.waiting_for_sandbox = True
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(session.workspace.prepared(), call.clip(CALL_SECONDS * 1000) / 1000)
        except Refusal:
            sessions.close(session, "its copy could not be made")
            raise
    own_copy = isinstance(session.workspace, Copy) and session.workspace.name == session.id
    return Opened(session=session.id, isolated=own_copy)


class SessionClose(Args):
    session: str = Field(min_length=1, max_length=128)


class Closed(Result):
    session: str

    def text(self) -> str:
        return "Closed. Its processes, HOME and temporary folder are gone; its changes to files are kept."


@tool("sessions", Risk.SESSION)
async def session_close(call: Call, args: SessionClose) -> Closed:
    """End a session: its processes, HOME and /tmp are removed."""
    await asyncio.shield(call.service.sessions.close(call.session, "it was closed"))
    return Closed(session=args.session)

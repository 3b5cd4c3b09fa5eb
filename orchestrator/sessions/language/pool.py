"""The language servers of one sandbox: started on first use, told of every change, and stopped when unused."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable

from lsprotocol.types import FileChangeType

from orchestrator.agent.channel import Channel
from orchestrator.agent.errors import Refusal
from orchestrator.agent.files.names import shown
from orchestrator.agent.protection import Names
from orchestrator.policy import languages
from orchestrator.policy.languages import LanguageSettings
from orchestrator.sessions.feed import News
from orchestrator.sessions.language.capabilities import Feature
from orchestrator.sessions.language.server import Crashed, Server
from orchestrator.sessions.language.sources import Sources
from orchestrator.sessions.sandbox import Sandbox
from orchestrator.sessions.session import Session

CHECK_SECONDS = 0.5
# Servers reload these in their own time, and give old answers meanwhile. A restart leaves no such gap.
_PROJECT_FILES = Names(
    (
        *("pyproject.toml", "pyrightconfig.json", "ruff.toml", ".ruff.toml"),
        *("tsconfig*.json", "jsconfig.json", "go.mod", "go.work", "Cargo.toml"),
        *("compile_commands.json", "compile_flags.txt", ".clangd"),
    )
)

# What an answer of the wrong shape leads to: lsprotocol lets some through, and reads no locations.
_WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError)

_pools: dict[Sandbox, Pool] = {}


def of(session: Session, sandbox: Sandbox) -> Pool:
    if sandbox not in _pools:
        _pools[sandbox] = Pool(session, sandbox)
    return _pools[sandbox]


class Pool:
    def __init__(self, session: Session, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.sources = Sources(sandbox)
        self.warnings: list[str] = []  # of the call under way
        self._asked: list[Server] = []
        self._session = session
        self._settings = session.workspace.settings
        self._read_entries(self._settings)
        self._servers: dict[str, Server] = {}
        self._news = self._unread = News()
        self._bell: Channel | None = None
        self._libraries: object = None
        self._libraries_after = -1  # commands that had come and gone when that was read
        self._turn = asyncio.Lock()
        self._used = time.monotonic()
        session.workspace.background.spawn(self._tend(), quiet=True)

    def _read_entries(self, settings: LanguageSettings) -> None:
        self.entries = languages.servers(settings)
        self._names: dict[str, list[str]] = {}  # by extension
        for name, entry in self.entries.items():
            for suffix in set(entry.extensions):
                self._names.setdefault(suffix, []).append(name)

    async def use[T](self, work: Callable[[Pool], Awaitable[T]]) -> tuple[T, list[str]]:
        """Do `work`, which changes nothing, with servers that know of every change that the keeper has seen."""
        async with self._turn:
            try:
                await self._catch_up()
                try:
                    return await self._attempt(work)
                except Crashed:
                    return await self._attempt(work)
            finally:
                self._used = time.monotonic()
                self.sources.trim()

    async def _attempt[T](self, work: Callable[[Pool], Awaitable[T]]) -> tuple[T, list[str]]:
        self.warnings, self._asked = [], []
        try:
            outcome = await work(self)
        except _WRONG_SHAPE as error:
            raise Refusal(
                "BAD_REPLY", "The language server's answer does not follow the protocol."
            ) from error
        late = (
            f"{each.name} is still at work, so this may be incomplete."
            for each in self._asked
            if each.overdue
        )
        return outcome, list(dict.fromkeys([*self.warnings, *late]))

    async def unchanged(self) -> bool:
        """Whether the source files are still as the servers know them."""
        await self._session.workspace.guard.sync()
        changes = (await self._read_news()).changes
        return changes is not None and not any(self.handling(path) for path in changes)

    async def _read_news(self) -> News:
        """All since `_news`. With an open bell there is none beyond what was last read."""
        if not self._bell or self._bell.closed:
            keeper = await self._session.workspace.guard.keeper.running()
            bell = keeper.peer.open_channel()
            try:
                self._unread = News.model_validate(
                    await keeper.call("keeper.feed.sources", **self._news.position, bell=bell.number)
                )
            except BaseException:
                bell.close()
                raise
            self._bell = bell
        return self._unread

    async def _catch_up(self) -> None:
        news, settings = await self._read_news(), self._session.workspace.settings
        ran = self._libraries_after != self.sandbox.commands_started
        if news.changes == {} and not ran and settings is self._settings:
            return
        restart = news.changes is None or any(
            path.rpartition("/")[2] in _PROJECT_FILES for path in news.changes
        )
        libraries, after = self._libraries, self._libraries_after
        if news.changes or ran:
            after = -1 if self.sandbox.working else self.sandbox.commands_started
            libraries = (await self.sandbox.call("language.calls.libraries")).get("stamp")
        if (
            restart
            or libraries != self._libraries
            or settings.language_servers != self._settings.language_servers
        ):
            await self._stop()
            self._read_entries(settings)
        elif news.changes:
            await self._tell({shown(path): _kind(*states) for path, states in news.changes.items()})
        # Last, so that a call which is cancelled on the way loses no news.
        self._libraries, self._libraries_after, self._settings = libraries, after, settings
        if news.changes != {}:
            self._news = self._unread = News(epoch=news.epoch, count=news.count, changes={})

    async def _tell(self, changes: dict[str, FileChangeType]) -> None:
        self.sources.forget(changes)
        for server in self._servers.values():
            with contextlib.suppress(Refusal):
                await server.ready()
                server.tell(changes)

    async def _stop(self) -> None:
        self.sources.forget(None)
        await asyncio.gather(*(server.stop() for server in self._servers.values()))
        self._servers.clear()

    def handling(self, path: str) -> list[str]:
        """The names of the servers for a file."""
        return self._names.get(languages.extension(path), [])

    async def started(self, name: str) -> Server:
        server = self._servers.get(name)
        if not server or not server.alive:
            server = self._servers[name] = Server(name, self.entries[name], self._session, self.sources)
            await server.ready()
            await self._account()
        await server.ready()
        if not server.command_id.startswith(self.sandbox.id):
            await server.stop()
            raise Refusal("NOT_READY", "The sandbox was replaced meanwhile. Call again.")
        return server

    async def each(self, path: str, feature: Feature | None = None) -> AsyncGenerator[Server]:
        """The servers for a file that have a feature, each started only when it is reached. Never none."""
        if not (names := self.handling(path)):
            raise languages.no_server(path)
        missing, found = [], False
        for name in names:
            try:
                server = await self.started(name)
            except Refusal as refusal:
                if refusal.code != "NO_LANGUAGE_SERVER":
                    raise
                missing.append(refusal)
                self.warnings.append(refusal.message)
                continue
            if feature is None or feature in server.features:
                found = True
                self._asked.append(server)
                yield server
        if missing and not found:
            raise Refusal("NO_LANGUAGE_SERVER", "\n".join(each.message for each in missing))
        if not found:
            raise unsupported(path, names, feature.name if feature else "")

    async def server(self, path: str, feature: Feature) -> Server:
        names = self.handling(path)
        warm = self._servers.get(names[0]) if names and self.sandbox.alive else None
        if warm and warm.alive and feature in warm.features:
            self._asked.append(warm)
            return warm
        async with contextlib.aclosing(self.each(path, feature)) as servers:
            return await anext(servers)

    async def _account(self) -> None:
        """With only servers running, the session is idle, and a change to a file is not the session's to undo."""
        ours = [each.command_id for each in self._servers.values()]
        await self.sandbox.call("language.calls.resting", command_ids=ours)
        if not self.sandbox.working:
            await self._session.workspace.guard.sync()

    async def _tend(self) -> None:
        """For the sandbox's life: tell it when only the servers are left running, and stop them when unused."""
        sandbox = self.sandbox
        try:
            while sandbox.alive:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(sandbox.peer.closed.wait(), CHECK_SECONDS)
                idle = time.monotonic() - self._used > self._settings.language_idle_timeout
                if self._servers and idle and not self._turn.locked():
                    async with self._turn:
                        await self._stop()
                if self._servers and sandbox.working:
                    with contextlib.suppress(Refusal):
                        await self._account()
        finally:
            del _pools[sandbox]
            if self._bell:
                self._bell.close()


def unsupported(path: str, names: list[str], what: str) -> Refusal:
    return Refusal(
        "NOT_SUPPORTED",
        f"No server for {languages.extension(path)} files ({', '.join(names)}) offers "
        f"{what.lower().replace('_', ' ')}. The operator can add one that does, under `language_servers`.",
    )


def _kind(was: bool, now: bool) -> FileChangeType:
    return FileChangeType.Deleted if not now else FileChangeType.Changed if was else FileChangeType.Created

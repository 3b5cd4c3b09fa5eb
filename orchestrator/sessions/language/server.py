"""One running language server: its life as a command of the sandbox, and what it has been told of files."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable
from typing import Any

from lsprotocol import types

from orchestrator.agent.channel import Channel
from orchestrator.agent.errors import Refusal
from orchestrator.policy import languages
from orchestrator.policy.languages import LanguageServer
from orchestrator.sessions.attached import Attachment, attach
from orchestrator.sessions.language.capabilities import CLIENT, Feature
from orchestrator.sessions.language.connection import Connection, Dropped, Gone
from orchestrator.sessions.language.sources import Source, Sources
from orchestrator.sessions.session import Session

MAX_OPEN = 500  # files that a server holds from us, and not from the disk
MAX_TRACKED = 100  # of the things that a server can make us remember
START_SECONDS = 120
INDEXING_SECONDS = 20  # that a request waits for work which the server has announced
RESCAN_SECONDS = 5  # after a new file, which a server that excludes it need not react to
EXIT_SECONDS = 1  # from the end of its output to its exit
RETRY_SECONDS = 0.05
STDERR_BYTES = 1500
NOT_FOUND = 127  # the shell's exit code

_FEATURES = {feature.method: feature for feature in Feature}


class Crashed(Refusal):
    """The server ended. The next use starts another."""


class Server:
    _connection: Connection

    def __init__(self, name: str, entry: LanguageServer, session: Session, sources: Sources) -> None:
        self.name, self.entry = name, entry
        self.command_id = ""
        self.features: set[Feature] = set()
        self.resolves_actions = False
        self.action_kinds: list[str] = []
        self.opened: dict[str, tuple[Source, int]] = {}  # with its version; the longest unused first
        self.published: dict[str, list[types.Diagnostic]] = {}  # for the open version, since the last change
        self.fresh: set[str] = set()  # opened since the last change
        self.offered_edits: list[types.WorkspaceEdit] | None = None  # collected while a command of its runs
        self.news = asyncio.Event()  # of anything above
        self._sources = sources
        self._versions = itertools.count(1)
        self._working: dict[object, bool] = {}  # its announced work, and whether that is still waited for
        self._scan_by = time.monotonic() + START_SECONDS if entry.scanned else None  # while one is expected
        self._stderr = b""
        self._connected = asyncio.Event()
        self._stopping = asyncio.Event()
        background = session.workspace.background
        self._life = background.spawn(self._live(session), quiet=True)
        self._starting = background.spawn(self._initialize(), quiet=True)

    @property
    def alive(self) -> bool:
        return not self._stopping.is_set()

    @property
    def indexing(self) -> bool:
        return any(self._working.values())

    @property
    def overdue(self) -> bool:
        """It has announced work that took too long to wait for."""
        return not all(self._working.values())

    async def ready(self) -> None:
        """The start goes on if the call that waits for it ends."""
        await asyncio.shield(self._starting)

    async def stop(self) -> None:
        self._stopping.set()
        await asyncio.wait([self._life])

    async def _live(self, session: Session) -> Refusal:
        """Returns how it ended."""
        try:
            async with attach(session, self.entry.command) as command:
                self.command_id = command.command_id
                self._connection = Connection(self.name, command.stdio, self._handlers())
                self._connected.set()
                assert command.stderr
                logging = asyncio.create_task(self._keep_stderr(command.stderr))
                listening = asyncio.create_task(self._connection.listen())
                listening.add_done_callback(lambda _: self._stopping.set())
                try:
                    await self._stopping.wait()
                    return (
                        await self._cause(command, logging)
                        if listening.done()
                        else self._crash("it was stopped")
                    )
                finally:
                    self._connection.close()
        except Refusal as refusal:
            return refusal
        finally:
            for event in (self._stopping, self._connected, self.news):
                event.set()

    async def _keep_stderr(self, channel: Channel) -> None:
        while data := await channel.read():
            self._stderr = (self._stderr + data)[-STDERR_BYTES:]

    async def _cause(self, command: Attachment, logging: asyncio.Task[None]) -> Refusal:
        if self._connection.violation:
            return self._crash(self._connection.violation)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(EXIT_SECONDS):
                ending, _ = await asyncio.gather(command.wait(), logging)
            if ending.exit_code == NOT_FOUND and not self.features:
                return languages.not_installed(self.name, self.entry)
            memory = ", out of memory (the operator can raise --memory)" * ("memory" in ending.limits_hit)
            return self._crash(f"it exited {ending.exit_code}{memory}")
        return self._crash("it closed its output")

    def _crash(self, cause: str) -> Crashed:
        said = self._stderr.decode(errors="replace").strip()
        return Crashed(
            "LANGUAGE_SERVER_FAILED",
            f"The language server {self.name} ended: {cause}. The next call starts it again."
            + f" Its last output:\n{said}" * bool(said),
        )

    async def _initialize(self) -> None:
        await self._connected.wait()
        root = self._sources.uri(".")
        params = types.InitializeParams(
            capabilities=CLIENT,
            root_uri=root,
            workspace_folders=[types.WorkspaceFolder(root, "workspace")],
            initialization_options=self.entry.options or None,
            client_info=types.ClientInfo("fumehood"),
        )
        try:
            async with asyncio.timeout(START_SECONDS):
                offered = (await self.request(types.INITIALIZE, params)).capabilities
        except BaseException as error:
            self._stopping.set()
            if isinstance(error, TimeoutError):
                raise self._crash("it did not answer `initialize`") from None
            raise
        self.features |= {each for each in Feature if getattr(offered, each.capability) not in (None, False)}
        self.resolves_actions = bool(getattr(offered.code_action_provider, "resolve_provider", False))
        self.action_kinds = list(getattr(offered.code_action_provider, "code_action_kinds", None) or ())
        self._connection.notify(types.INITIALIZED, types.InitializedParams())
        if self.entry.settings:
            changed = types.DidChangeConfigurationParams(self.entry.settings)
            self._connection.notify(types.WORKSPACE_DID_CHANGE_CONFIGURATION, changed)

    async def request(self, method: str, params: object) -> Any:
        while self.alive:
            try:
                return await self._connection.request(method, params)
            except Dropped:
                await asyncio.sleep(RETRY_SECONDS)
            except Gone:
                break
        raise await asyncio.shield(self._life)

    async def ask(self, feature: Feature, params: object) -> Any:
        """A server that is still reading the project answers with what it has, so let it finish."""
        await self._settle()
        answer = await self.request(feature.method, params)
        return await self.request(feature.method, params) if await self._settle() else answer

    async def _settle(self) -> bool:
        if not self.indexing:
            return False
        try:
            async with asyncio.timeout(INDEXING_SECONDS):
                await self.until(lambda: not self.indexing)
        except TimeoutError:
            self._working = dict.fromkeys(self._working, False)
        return True

    async def scanned(self) -> None:
        """Until it knows which files are the project's. Before that, it would rename a symbol in one file only."""
        if self._scan_by:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(
                    self.until(lambda: not self._scan_by), self._scan_by - time.monotonic()
                )
            self._scan_by = None

    async def until(self, check: Callable[[], object]) -> None:
        while not check():
            if not self.alive:
                raise await asyncio.shield(self._life)
            self.news.clear()
            await self.news.wait()

    def open(self, source: Source) -> None:
        held, version = self.opened.get(source.path, (None, 0))
        if not held or held.revision != source.revision:
            self.close(source.path)
            version = next(self._versions)
            language = self.entry.language_of(source.path)
            item = types.TextDocumentItem(source.document.uri, language, version, source.text)
            self._connection.notify(types.TEXT_DOCUMENT_DID_OPEN, types.DidOpenTextDocumentParams(item))
            self.fresh.add(source.path)
        self.opened.pop(source.path, None)
        self.opened[source.path] = source, version
        if len(self.opened) > MAX_OPEN:
            self.close(next(iter(self.opened)))

    def close(self, path: str) -> None:
        self.published.pop(path, None)
        self.fresh.discard(path)
        if held := self.opened.pop(path, None):
            self._connection.notify(
                types.TEXT_DOCUMENT_DID_CLOSE, types.DidCloseTextDocumentParams(held[0].document)
            )

    def tell(self, changes: dict[str, types.FileChangeType]) -> None:
        """A changed file goes back to being read from the disk, until it is next needed."""
        for path in changes:
            self.close(path)
            if changes[path] is types.FileChangeType.Created and self.entry.scanned and self._is_own(path):
                self._scan_by = max(self._scan_by or 0, time.monotonic() + RESCAN_SECONDS)
        self.published.clear()  # any file's may depend on any other
        self.fresh.clear()
        events = [types.FileEvent(self._sources.uri(path), kind) for path, kind in changes.items()]
        self._connection.notify(
            types.WORKSPACE_DID_CHANGE_WATCHED_FILES, types.DidChangeWatchedFilesParams(events)
        )

    def _is_own(self, path: str) -> bool:
        return languages.extension(path) in self.entry.extensions

    def _take_log(self, params: types.LogMessageParams) -> None:
        if self.entry.scanned and self.entry.scanned.search(params.message[:STDERR_BYTES]):
            self._scan_by = None
            self.news.set()

    def _handlers(self) -> dict[str, Callable[[Any], Any]]:
        ignored = (
            *(types.CLIENT_UNREGISTER_CAPABILITY, types.WINDOW_SHOW_MESSAGE_REQUEST),
            *(types.WINDOW_WORK_DONE_PROGRESS_CREATE, types.WORKSPACE_DIAGNOSTIC_REFRESH),
        )
        return dict.fromkeys(ignored, lambda _: None) | {
            types.WORKSPACE_CONFIGURATION: lambda asked: [
                self._setting(each.section) for each in asked.items
            ],
            types.WORKSPACE_WORKSPACE_FOLDERS: lambda _: [
                types.WorkspaceFolder(self._sources.uri("."), "workspace")
            ],
            types.CLIENT_REGISTER_CAPABILITY: self._register,
            types.WORKSPACE_APPLY_EDIT: self._take_edit,
            types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS: self._take_diagnostics,
            types.WINDOW_LOG_MESSAGE: self._take_log,
            types.PROGRESS: self._take_progress,
        }

    def _setting(self, section: str | None) -> Any:
        value: Any = self.entry.settings
        for name in section.split(".") if section else ():
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def _register(self, params: types.RegistrationParams) -> None:
        self.features |= {_FEATURES[each.method] for each in params.registrations if each.method in _FEATURES}
        self.news.set()

    def _take_edit(self, params: types.ApplyWorkspaceEditParams) -> types.ApplyWorkspaceEditResult:
        if self.offered_edits is None or len(self.offered_edits) >= MAX_TRACKED:
            return types.ApplyWorkspaceEditResult(False, "Nobody asked for this edit.")
        self.offered_edits.append(params.edit)
        return types.ApplyWorkspaceEditResult(True)

    def _take_diagnostics(self, params: types.PublishDiagnosticsParams) -> None:
        path = self._sources.path(params.uri)
        if path in self.fresh and params.version in (None, self.opened[path][1]):
            self.published[path] = list(params.diagnostics)
            self.news.set()

    def _take_progress(self, params: types.ProgressParams) -> None:
        kind = params.value.get("kind") if isinstance(params.value, dict) else None
        # Pyright, which says when it is ready, announces checks that it may never end.
        if kind == "begin" and not self.entry.scanned and len(self._working) < MAX_TRACKED:
            self._working[params.token] = True
        elif kind == "end":
            self._working.pop(params.token, None)
            self.news.set()

"""One project folder: it starts that folder's sandboxes and keeps the spares ready."""

import asyncio
import os
import secrets

import structlog

from orchestrator.agent.errors import Refusal
from orchestrator.engines.base import Engine, Spec
from orchestrator.policy import environment
from orchestrator.policy.settings import Settings
from orchestrator.sessions.guard import Guard
from orchestrator.sessions.network import Network
from orchestrator.sessions.plan import Plan
from orchestrator.sessions.sandbox import Sandbox
from orchestrator.sessions.tasks import Background

REFILL_DELAY_SECONDS = 0.05  # so that starting the next spare does not slow a new session's first call
RENEW_DELAY_SECONDS = 0.5
START_ATTEMPTS = 4

log = structlog.get_logger()


class Workspace:
    def __init__(
        self, settings: Settings, engine: Engine, background: Background, origin: Workspace | None = None
    ) -> None:
        """A private copy has the real workspace as its `origin`, and shares its gate."""
        self.origin: Workspace = origin or self
        self.copies: list[Workspace] = []
        self.path = settings.workspace
        self.settings = settings
        self.engine = engine
        self.background = background
        self.status = "Starting the sandbox"  # for progress reports
        self._preparing: asyncio.Task[None] | None = None
        self._spares: list[asyncio.Task[Sandbox]] = []
        self._closed = False
        if not origin:
            engine.site.require(self.path)
            engine.check_mount(self.path)
        self.guard = Guard(settings, engine, background, self._renew_spares)
        self.network: Network = origin.network if origin else Network(lambda: self.settings, background)

    def common(self) -> Workspace:
        """Where the sessions that are not isolated work."""
        return self

    def prepared(self) -> asyncio.Future[None]:
        if self._preparing is None:
            self._preparing = self.background.spawn(self._prepare())
        return asyncio.shield(self._preparing)

    async def _prepare(self) -> None:
        await self.engine.prepare(self.path, self._progress)

    def report(self, status: str) -> None:
        self.status = status

    def follow(self) -> None:
        """The settings were reloaded."""
        for copy in self.copies:
            copy.follow()

    def _progress(self, line: str) -> None:
        self.status = f"Preparing the sandbox image: {line[:200]}"
        log.info("image", line=line)

    def refill(self) -> None:
        personal = self.settings.caches or self.settings.isolated  # no spare would fit the next session
        wanted = 0 if self._closed or personal else self.settings.spares
        while len(self._spares) < wanted:
            self._spares.append(self.background.spawn(self._start(secrets.token_hex(8), None)))

    async def take(self, home: str | None, caller: str) -> Sandbox:
        """A sandbox with this HOME or, given none, one with a HOME that nobody has used."""
        while home is None and self._spares:
            spare = self._spares.pop(0)
            was_done = spare.done()
            try:
                sandbox = await spare
            except Refusal:
                if was_done:
                    continue  # its cause may have passed
                raise
            if sandbox.alive and not self.network.outdated(sandbox):
                break
            self.background.spawn(self.discard(sandbox, "it was never used"))
        else:
            sandbox = await self._start(home or secrets.token_hex(8), caller)
        self._refill_later(REFILL_DELAY_SECONDS)
        return sandbox

    async def _start(self, home: str, caller: str | None) -> Sandbox:
        try:
            await self.prepared()
            self.status = "Starting the sandbox"
            sandbox = await self._start_protected(home, caller)
        except Refusal:
            self._preparing = None  # an image or a volume may have been pruned
            raise
        try:
            if self.engine.describe().get("private_localhost", True):
                await self.network.prepare(sandbox)
            identity = [each for each in self.guard.keeper.operator if each[0].startswith("user.")]
            await sandbox.call("commands.calls.prepare", git_settings=identity)
        except BaseException:
            sandbox.stop("it did not start")
            raise
        return sandbox

    async def start_read_only(self) -> Sandbox:
        """For a plugin: a session's masks, but no way to write, no network and none of the operator's variables."""
        await self.prepared()
        return await self._start_protected(secrets.token_hex(8), None, read_only=True)

    async def _start_protected(self, home: str, caller: str | None, *, read_only: bool = False) -> Sandbox:
        """The engine mounts by path, so a start counts only if the keeper saw those paths stay put meanwhile."""
        keeper = self.guard.keeper
        for _ in range(START_ATTEMPTS):
            await self.guard.sync()
            plan, disturbances = keeper.plan, keeper.disturbances
            sandbox, failure = None, None
            try:
                sandbox = Sandbox(self._spec(home, caller, plan, read_only), self.background)
                paths = plan.paths(with_env=bool(self.settings.sandbox_env_file))
                await sandbox.start(
                    self.engine,
                    protection=keeper.rules | paths,
                    git_ignore=keeper.git_ignore,
                    env={} if read_only else environment.passed(self.settings, os.environ),
                )
                self.guard.admit(sandbox, plan)
            except Refusal as refusal:
                sandbox, failure = None, refusal
            try:
                await self.guard.sync()
                if keeper.disturbances == disturbances or not self.engine.describe().get("mounts", True):
                    if failure:
                        raise failure
                    assert sandbox
                    return sandbox
            except BaseException:
                if sandbox:
                    sandbox.stop("it did not start")
                raise
            if sandbox:
                await sandbox.stop("its mounts were out of date")
            masks = [mount.path for mount in plan.mounts if mount.kind == "hidden"]
            await keeper.call("keeper.calls.remove_placeholders", paths=masks)
        raise Refusal("PATH_CHANGED", "Protected files keep changing, so no sandbox could start. Try again.")

    def _spec(self, home: str, caller: str | None, plan: Plan, read_only: bool) -> Spec:
        keeper, writable = self.guard.keeper, self.settings.tool_profile == "full" and not read_only
        outside = keeper.outside_mounts(writable=writable and not keeper.rules["protect_git"])
        inside = plan.to_mounts(self.engine.site, self.path, self.sandbox_env(), keeper.outside_targets)
        return Spec(self.path, home, (*outside, *inside), read_only=not writable, caller=caller)

    def sandbox_env(self) -> bytes | None:
        try:
            return file.read_bytes() if (file := self.settings.sandbox_env_file) else None
        except OSError as error:
            raise Refusal("INVALID_SETTING", f"sandbox_env_file: {error}. Create it, or unset it.") from None

    def _renew_spares(self) -> None:
        """Their mounts are out of date. Changes come in bursts, so the new ones wait a little."""
        for spare in [
            each for each in self._spares if each.done() and not each.cancelled() and not each.exception()
        ]:
            if not spare.result().alive or self.guard.outdated(spare.result()):
                self._spares.remove(spare)
                self.background.spawn(self.discard(spare.result(), "its mounts were out of date"))
                self._refill_later(RENEW_DELAY_SECONDS)

    def _refill_later(self, seconds: float) -> None:
        asyncio.get_running_loop().call_later(seconds, self.refill)

    async def discard(self, sandbox: Sandbox, reason: str) -> None:
        """End a sandbox and remove its HOME."""
        await sandbox.stop(reason)
        if sandbox.spec.home:
            await self.engine.remove_home(sandbox.spec.home)

    async def release(self) -> None:
        """One of its sessions has ended."""

    async def _close_copies(self) -> None:
        await asyncio.gather(*(copy.close() for copy in self.copies))

    async def close(self) -> None:
        self._closed = True
        if self.origin is self:
            self.network.close()
        await self._close_copies()
        if self._preparing and not self._preparing.done():
            self._preparing.cancel()
        await asyncio.gather(*self._spares, return_exceptions=True)
        await self.guard.close()

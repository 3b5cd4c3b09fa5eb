"""Holds every sandbox of a workspace to the keeper's latest plan, and tells the keeper when commands may run."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field

import structlog

from orchestrator.agent.errors import Refusal
from orchestrator.agent.files.names import shown
from orchestrator.agent.peer import Json
from orchestrator.agent.protection import HIDDEN_REMEDY
from orchestrator.engines.base import Engine
from orchestrator.policy.settings import Settings
from orchestrator.sessions import blame
from orchestrator.sessions.keeper import Held, Keeper, Report
from orchestrator.sessions.ledger import Ledger
from orchestrator.sessions.plan import Plan, Planned
from orchestrator.sessions.sandbox import Sandbox
from orchestrator.sessions.tasks import Background

OWN_WRITE_SECONDS = 2  # after the keeper has written for a session, nothing is taken to be the owner's
NAMED_PATHS = 5  # in one notice

log = structlog.get_logger()


@dataclass
class Guarded:
    mounted: Plan  # what its mounts were made from
    told: Plan | None = None  # what its file tools know
    own_secrets: set[str] = field(default_factory=set)  # new ones that its command is taken to have made
    writers: int = 0  # calls in flight that may change the workspace


class Guard:
    def __init__(
        self, settings: Settings, engine: Engine, background: Background, replan: Callable[[], None]
    ) -> None:
        """`replan` is called when the mounts have changed."""
        self.keeper = Keeper(settings, engine, background, self.wake)
        self.sandboxes: dict[Sandbox, Guarded] = {}
        self.ledger = Ledger(self.keeper, self.sandboxes)
        self.closed = False
        self.was_calm = False  # whether the last check needed no call
        self._settings = settings
        self._site = engine.site
        self._background = background
        self._replan = replan
        self._suspects: set[Sandbox] = set()  # since the last report, so those who hear of it
        self._still = asyncio.Lock()
        self._keeper_wrote_at = 0.0

    def admit(self, sandbox: Sandbox, plan: Plan) -> None:
        self.sandboxes[sandbox] = Guarded(plan)

        async def quiet(arguments: Json) -> Json:
            sandbox.note_quiet(arguments.get("after"))
            self.wake()
            return {}

        def ended() -> None:
            self.sandboxes.pop(sandbox, None)
            if sandbox in self._suspects:
                self.wake()

        sandbox.handlers["quiet"] = quiet
        sandbox.on_end(ended)

    async def settle(self, sandbox: Sandbox, serial: int) -> None:
        """For a command whose call got no reply to say whether anything of it remains."""
        await sandbox.call("commands.calls.settle", serial=serial)
        self.wake()

    def wake(self) -> None:
        if not self.closed and (self._suspects or any(each.alive for each in self.sandboxes)):
            self._background.spawn(self.sync())

    def _active(self) -> set[Sandbox]:
        return {each for each, state in self.sandboxes.items() if state.writers or each.may_have_processes}

    def _suspect(self) -> bool:
        self._suspects |= (active := self._active())
        return bool(active)

    def _actors(self) -> list[Json] | None:
        return None if self.closed and not self.sandboxes else self.ledger.actors()

    async def sync(self) -> None:
        """Account for every change up to now, and stop the commands that a change has left unconfined."""
        if self.closed:
            raise Refusal("SESSION_CLOSED", "This workspace is closing. Call again.")
        active = self._active()
        self.was_calm = self.keeper.is_current(bool(active), self._actors())
        if self.was_calm:
            self._suspects = active
        else:
            self._suspects |= active
            await self._check()
        for sandbox, state in list(self.sandboxes.items()):
            is_current = state.mounted is self.keeper.plan
            bare = [] if is_current or not sandbox.busy else self.keeper.plan.unsealed_in(state.mounted)
            if bare and not await self._are_its_own(sandbox, state, bare):
                sandbox.stop(_changed(bare))

    async def _check(self) -> None:
        before = self.keeper.plan
        try:
            if self.keeper.sandbox and not self.keeper.sandbox.alive:
                await self._stop_active("the workspace's keeper had to be replaced")
            # The report is sent once, so a cancelled call must not drop it.
            await asyncio.shield(asyncio.ensure_future(self._collect()))
        except Refusal as refusal:
            await self._stop_active("the workspace could not be kept safe")
            raise Refusal(refusal.code, f"The workspace's keeper failed. {refusal.message}") from None
        if self.keeper.plan is not before and self.keeper.plan.seals != before.seals:
            self._replan()

    def _take_suspects(self) -> set[Sandbox]:
        suspects, self._suspects = self._suspects, self._active()
        return suspects

    async def _collect(self) -> None:
        report = await self.keeper.sync(self._suspect, self._actors)
        if report.history:
            self.ledger.hear(report.history)
        suspects = self._take_suspects()
        if report.held and await self._give_back(report.held, suspects):
            await self._collect()
            return
        for item in report.held:
            log.warning("set aside", path=shown(item.path), id=item.id or item.left)
        for sandbox in suspects if report.held or report.reopened or report.notices else ():
            sandbox.notices.extend(_notices(report))

    async def _give_back(self, held: Sequence[Held], suspects: set[Sandbox]) -> bool:
        """What appeared while every process slept is the owner's: stop those processes, and put it back."""
        since = min(item.since for item in held)
        if (
            self.closed
            or self._still.locked()
            or any(item.left for item in held)
            or time.monotonic() - self._keeper_wrote_at < OWN_WRITE_SECONDS
        ):
            return False
        if not suspects or not all([each.busy and await blame.slept_since(each, since) for each in suspects]):
            return False
        await self._stop_active(f"a protected file was created ({_names([item.path for item in held])})")
        async with self.stillness():
            for name in dict.fromkeys(item.id for item in held):
                await self.keeper.call("keeper.calls.held", action="release", name=name)
        return True

    async def _stop_active(self, reason: str) -> None:
        await asyncio.gather(
            *(asyncio.shield(each.stop(reason)) for each in list(self.sandboxes) if each.busy)
        )

    async def _are_its_own(self, sandbox: Sandbox, state: Guarded, bare: list[Planned]) -> bool:
        """A command that makes a key and then uses it may finish: until its call returns, that secret is its own."""
        existed = (state.told or state.mounted).seals
        if not sandbox.foreground or any(m.kind != "hidden" or m.key in existed for m in bare):
            return False
        if (new := {mount.key for mount in bare} - state.own_secrets) and await blame.was_just_writing(
            sandbox
        ):
            state.own_secrets |= new
        return new <= state.own_secrets

    def outdated(self, sandbox: Sandbox) -> str | None:
        """Why this sandbox must not take another call, if so."""
        mounted, plan = self.sandboxes[sandbox].mounted, self.keeper.plan
        if mounted is plan:
            return None
        if bare := plan.unsealed_in(mounted):
            return _changed(bare)
        # A mount goes with its file. One that stays, unwanted, is not worth a running command.
        unwanted = [each.path for each in mounted.mounts if each.key not in plan.seals]
        if not sandbox.busy and any(
            self._site.may_exist(self._settings.workspace / path) for path in unwanted
        ):
            return f"a file stopped being protected or hidden ({_names(unwanted)})"
        if not sandbox.busy and any(mounted.configs.get(key) != text for key, text in plan.configs.items()):
            return "git's config changed"
        return None

    async def tell(self, sandbox: Sandbox) -> None:
        """Let its file tools know how the workspace now looks. Paths can move, mounts and all."""
        state, plan = self.sandboxes[sandbox], self.keeper.plan
        if state.told is not plan:
            paths = plan.paths(with_env=bool(self._settings.sandbox_env_file))
            await sandbox.call("start.update", landmarks=plan.landmarks.model_dump(), **paths)
            state.told = plan

    async def wait_until_free(self) -> None:
        while self._still.locked():
            async with self._still:
                await asyncio.sleep(0)

    @contextlib.asynccontextmanager
    async def stillness(self) -> AsyncIterator[None]:
        """No command runs inside this.

        The keeper sees secrets and can write `.git`. A command that swapped a folder for a link while the
        keeper's git walks the tree could make it read the one or write the other.
        """
        async with self._still, contextlib.AsyncExitStack() as paused:
            for sandbox in [each for each in self.sandboxes if each.may_have_processes]:
                await paused.enter_async_context(sandbox.paused())
            try:
                yield
            finally:
                self._keeper_wrote_at = time.monotonic()

    async def close(self) -> None:
        """The keeper goes last, once it has seen all that the sandboxes left."""
        self.closed = True
        await asyncio.gather(*(each.stop("the server stopped") for each in list(self.sandboxes)))
        self.sandboxes.clear()
        if keeper := await self.keeper.last():
            with contextlib.suppress(Refusal):
                await self._collect()
            await keeper.stop("the server stopped")


def _names(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - NAMED_PATHS} more" if len(paths) > NAMED_PATHS else ""
    return ", ".join(shown(path)[:200] for path in paths[:NAMED_PATHS]) + more


def _changed(bare: list[Planned]) -> str:
    if secrets := [mount.path for mount in bare if mount.kind == "hidden"]:
        return f"an untracked secret file appeared or changed ({_names(secrets)}). {HIDDEN_REMEDY.removesuffix('.')}"
    return f"a protected file was created or replaced ({_names([mount.path for mount in bare])})"


def _notices(report: Report) -> list[str]:
    notices = [notice[:500] for notice in report.notices]
    if left := [item.left for item in report.held if item.left]:
        notices.append(
            "Renamed, because tools on the owner's machine would run it unasked, and there is no room to set it "
            f"aside: {_names(left)}. The operator can make room with `fumehood held discard all`."
        )
    if held := list(dict.fromkeys(item.path for item in report.held if not item.left)):
        notices.append(
            f"Set aside, because tools on the owner's machine would run it unasked: {_names(held)}. A git config "
            "keeps its harmless settings. The operator can review and release it with `fumehood held`."
        )
    if report.reopened:
        notices.append(
            f"Folders must stay readable to be watched, so u+rx was restored on {_names(report.reopened)}."
        )
    return notices

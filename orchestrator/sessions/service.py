"""Puts a running Fumehood together, reloads its settings, and takes it apart in the right order."""

import asyncio
import contextlib
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import structlog

from orchestrator.agent.errors import Refusal
from orchestrator.agent.peer import Json
from orchestrator.egress.records import Decision
from orchestrator.engines.base import Engine
from orchestrator.policy.access import Layer
from orchestrator.policy.plugins import PluginSettings
from orchestrator.policy.rate import Bucket
from orchestrator.policy.serving import ListeningSettings
from orchestrator.policy.settings import Settings
from orchestrator.sessions import control, network, usage, workspace_commands
from orchestrator.sessions.alarms import Alarms
from orchestrator.sessions.metrics import Metrics
from orchestrator.sessions.registry import Registry
from orchestrator.sessions.session import Session
from orchestrator.sessions.tasks import Background
from orchestrator.sessions.workspace import Workspace
from orchestrator.sessions.workspaces import Workspaces
from orchestrator.state import audit

SHUTDOWN_SECONDS = 10
SWEEP_PAUSES = (0, 2, 5, 15, 40)  # seconds
DISK_CHECK_SECONDS = 2  # at the least; measuring takes at most a twentieth of the time
# A loop of look-ups in one sandbox must not push everyone's records out of the audit trail in a minute.
DECISIONS_RECORDED = 50, 10_000  # of one caller: a second, and at once
NEEDS_RESTART = (
    *ListeningSettings.model_fields,
    *PluginSettings.model_fields,
    "engine",
    "state_dir",
    "log_level",
)

log = structlog.get_logger()


class Service:
    trail: audit.Trail

    def __init__(self, settings: Settings, *, serving: bool) -> None:
        self.settings = settings
        self.instance = secrets.token_hex(6)
        self.background = Background()
        self.alarms = Alarms()
        self.metrics = Metrics()
        self.workspaces = Workspaces(self.instance, self.background, self._decided, self.metrics)
        self.sessions = Registry(settings, self.workspaces)
        self.count_call = self.metrics.counter("calls", "Tool calls, by tool and outcome.")
        self._count_egress = self.metrics.counter("egress", "Decisions of the egress gate, by outcome.")
        self.metrics.gauge("sessions", "Open sessions.", lambda: len(self.sessions.seats))
        self.metrics.gauge(
            "sessions_busy", "Sessions at work.", lambda: sum(each.busy for each in self.sessions)
        )
        self.metrics.gauge(
            "audit_dropped", "Audit records that could not be kept.", lambda: self.trail.dropped
        )
        # The grants of each key as they are now. A call, or a command that asks for git, may be older.
        self.key_layers: dict[str, tuple[Layer, ...]] = {}
        # Each may refuse new settings, before any takes effect.
        self.checks: list[Callable[[Settings], None]] = []
        # What the command line may ask of this server.
        self.controls: dict[str, Callable[..., Awaitable[Json]]] = {
            "sessions": self._list_sessions,
            "stop": self.stop_sessions,
            "reload": self.reload,
            "workspace": lambda **asked: workspace_commands.serve(
                self.workspaces.open.values(), self.instance, **asked
            ),
            "allow": lambda **asked: network.allow(
                [w.network for w in self.workspaces.open.values()], **asked
            ),
        }
        self._decisions: defaultdict[str, Bucket] = defaultdict(Bucket)
        self._unrecorded: Counter[str] = Counter()
        self._serving = serving
        self._reloading = asyncio.Lock()

    @property
    def workspace(self) -> Workspace:
        """The only one, for commands that work on a single folder."""
        (only,) = self.workspaces.open.values()
        return only

    def record(
        self, kind: str, action: str, outcome: str = "ok", session: Session | None = None, **more: Any
    ) -> None:
        """Add to the audit trail. `more` is metadata: never contents, commands, output or credentials."""
        if session:
            seat = self.sessions.seats.get(session)
            more = {"caller": session.caller, "session": session.id, "workspace": seat and seat.place} | more
        self.trail.add(audit.row(kind, action, outcome, **more))

    def _decided(self, decision: Decision) -> None:
        self._count_egress(1 + decision.skipped, outcome=decision.outcome)
        caller = decision.caller
        self._unrecorded[caller] += decision.skipped
        if self._decisions[caller].take(time.monotonic(), *DECISIONS_RECORDED):
            self._unrecorded[caller] += 1
            return
        action = "connect" if decision.port else "look up"
        session, skipped = self.sessions.by_id(caller, decision.session), self._unrecorded.pop(caller) or None
        self.record(
            "egress", action, decision.outcome, session, caller=caller, skipped=skipped, **decision.row()
        )

    def describe(self, session: Session) -> Json:
        now = time.monotonic()
        return {
            "session": session.id,
            "caller": session.caller,
            "workspace": str(session.workspace.origin.path),
            "isolated": session.workspace.settings.is_copy,
            "workspace_name": self.sessions.seats[session].place,
            "busy": session.busy,
            "age_seconds": round(now - session.started),
            "idle_seconds": 0 if session.busy else round(now - session.used),
        }

    async def _list_sessions(self) -> Json:
        return {"sessions": [self.describe(session) for session in self.sessions]}

    async def stop_sessions(self, names: list[str] | None, by: str = "operator") -> Json:
        chosen = [session for session in self.sessions if names is None or session.id in names]
        for session in chosen:
            self.record("operator", "stop", session=session, by=by)
        await asyncio.gather(*(self.sessions.close(session, "the operator stopped it") for session in chosen))
        return {"stopped": [session.id for session in chosen]}

    async def reload(self) -> Json:
        """Read the settings again. If anything is wrong with them, the old ones stay in force."""
        async with self._reloading:
            try:
                await self._take_on(await asyncio.to_thread(self.settings.reloaded))
            except Refusal as refusal:
                log.error("settings not reloaded", reason=refusal.message)
                self.record("operator", "reload", refusal.code)
                return {"instance": self.instance, "error": refusal.message}
        log.info("settings reloaded")
        self.record("operator", "reload")
        return {"instance": self.instance, "error": None}

    async def _take_on(self, settings: Settings) -> None:
        for name in NEEDS_RESTART:
            if getattr(settings, name) != getattr(self.settings, name):
                raise Refusal("INVALID_SETTING", f"A change of `{name}` needs a restart.")
        for check in self.checks:
            check(settings)
        gone = await self.workspaces.configure(settings.places(serving=self._serving))
        self.settings = self.sessions.settings = settings
        self.trail.keep = settings.audit_max_records
        for old, new in gone.items():
            self.sessions.move(old, new)
        await asyncio.gather(*(self.background.spawn(old.close()) for old in gone), return_exceptions=True)
        self.workspaces.warm()

    async def measure_disk_forever(self) -> None:
        while True:
            started = time.monotonic()
            if self.settings.disk_budget:
                self.sessions.disk_bytes = await usage.disk_bytes(self.settings, list(self.sessions))
            await asyncio.sleep(max(DISK_CHECK_SECONDS, 20 * (time.monotonic() - started)))


async def _sweep(engine: Engine, live: set[str], *, after_crash: bool) -> None:
    """A killed server's keeper runs on for its last check, and until it ends that server looks alive."""
    for pause in SWEEP_PAUSES if after_crash else SWEEP_PAUSES[:1]:
        await asyncio.sleep(pause)
        await engine.sweep(live.__contains__)


@contextlib.asynccontextmanager
async def running(settings: Settings, *, serving: bool = False) -> AsyncIterator[Service]:
    """Refuses at once if an engine or a workspace won't do. Images are built in the background.

    Only when `serving` are the declared workspaces used. Otherwise there is one, `settings.workspace`.
    """
    service = Service(settings, serving=serving)
    await service.workspaces.configure(settings.places(serving=serving))
    service.trail = await asyncio.to_thread(audit.Trail, settings.state_dir, settings.audit_max_records)
    async with control.listen(settings.state_dir, service.instance, service.controls):
        service.workspaces.warm()
        known, live = control.instances(settings.state_dir), control.live_instances(settings.state_dir)
        sweepers = {type(engine): engine for engine in service.workspaces.engines}.values()
        chores = [
            *(
                service.background.spawn(_sweep(engine, live, after_crash=bool(known - live)))
                for engine in sweepers
            ),
            service.background.spawn(service.sessions.expire_forever()),
            service.background.spawn(service.measure_disk_forever()),
        ]
        try:
            yield service
        finally:
            for chore in chores:
                chore.cancel()
            for session in service.sessions:
                service.sessions.close(session, "the server stopped")
            service.workspaces.close()
            await service.background.drain(SHUTDOWN_SECONDS)
            for engine in service.workspaces.engines:
                await engine.close()
            await service.trail.close()

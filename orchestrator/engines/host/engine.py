"""The host engine: it finds what this kernel offers, and starts each agent through a launcher."""

import asyncio
import os
import stat
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from orchestrator.agent.errors import Refusal
from orchestrator.agent.peer import Json, Peer
from orchestrator.engines import bpf, lasting, private, seccomp
from orchestrator.engines.base import (
    CACHE,
    CODE,
    HOME,
    HOSTNAME,
    WORKSPACE,
    Mount,
    Progress,
    Spec,
    agent_command,
    digest,
)
from orchestrator.engines.host import code, folders, landlock, toolchains
from orchestrator.engines.host.enforcement import Enforcement
from orchestrator.engines.host.process import Launched
from orchestrator.engines.host.view import PrivateView, SharedView
from orchestrator.engines.site import Site
from orchestrator.policy.mounts import check_mount
from orchestrator.policy.settings import Settings


class HostEngine:
    name = "host"
    site = Site()

    def __init__(self, settings: Settings, instance: str, *, instead_of_docker: str | None = None) -> None:
        self._settings = settings
        self._instead_of_docker = instead_of_docker
        self._homes = settings.state_dir / "instances" / instance / "homes"
        self._beside_home: dict[str, set[str]] = {}  # the folders that a private copy keeps apart
        self._programs = toolchains.own_programs()
        self._filters: dict[Path, bytes] = {}
        for folder in settings.host_readable:
            _check_readable(folder)
        try:
            settings.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._code = code.ensure(settings.state_dir)
        except OSError as error:
            raise Refusal(
                "NO_STATE",
                f"Can't write {settings.state_dir}: {error.strerror}. Give another with --state-dir.",
            ) from None
        abi, cap = landlock.kernel_abi(), settings.host_landlock_abi
        self._user_namespace, obstacle = self._find_namespaces()
        self._enforcement = Enforcement(
            settings,
            offered_abi=abi if cap is None else min(abi, cap),
            no_namespaces=obstacle,
            counts_processes=obstacle is None and os.geteuid() != 0,
        )
        self._enforcement.require()

    def _find_namespaces(self) -> tuple[bool, str | None]:
        """Whether they need a user namespace, and what is in their way. Only building a root proves it."""
        if not self._settings.host_namespaces:
            return False, "`host_namespaces` is off"
        user = os.geteuid(), os.getegid()
        view = PrivateView(toolchains.readable(toolchains.own_files(self._programs), ()), user, 1 << 20)
        plan = _plan(
            view, user, [self._programs["rg"], "--version"], bpf.compile_profile(seccomp.load("strict"))
        )
        # Root goes without one where it can, so that commands can run as the workspace's owner.
        for needed in (True,) if user[0] else (False, True):
            trial = Launched(self._programs["python"], self._code, plan | {"user_namespace": needed}, {})
            if not (failure := trial.failure()):
                return needed, None
        return False, f"this host refuses them: {failure}"

    def check_mount(self, folder: Path) -> None:
        ours = private.own_files(self._settings) | private.engine_sockets()
        check_mount(folder, homes=private.homes(), private=ours)
        for path in toolchains.own_files(self._programs):
            if path.is_relative_to(folder):
                raise Refusal(
                    "UNSAFE_MOUNT",
                    f"{folder} holds {path}, which Fumehood itself runs, so a command could replace it. Install "
                    "Fumehood and its Python outside the workspace, or use Docker.",
                )

    def suits(self, settings: Settings) -> bool:
        same_network = (
            replace(self._enforcement, settings=settings).host_network == self._enforcement.host_network
        )
        return same_network and self._shown(settings) == self._shown(self._settings)

    def describe(self) -> Json:
        facts: Json = {"engine": self.name, **self._enforcement.describe()}
        if not self._enforcement.namespaces:
            facts["workspace"] = str(self._settings.workspace)
        if self._instead_of_docker:
            facts["fallback"] = (
                f"Host mode is in use because of --fallback-to-host. {self._instead_of_docker}"
            )
        return facts

    async def prepare(self, workspace: Path, progress: Progress) -> None:
        profile = seccomp.load(
            self._settings.seccomp, setgid_folders=bool(workspace.stat().st_mode & stat.S_ISGID)
        )
        self._filters[workspace] = bpf.compile_profile(self._enforcement.narrow(profile))
        self._code = await asyncio.to_thread(code.ensure, self._settings.state_dir)

    async def start(self, spec: Spec, peer: Peer) -> Launched:
        try:
            plan, layout = await asyncio.to_thread(self._arrange, spec)
            launched = Launched(self._programs["python"], self._code, plan, layout)
        except OSError as error:
            raise Refusal(
                "START_FAILED", f"The sandbox did not start: {error}. Run `fumehood doctor`."
            ) from None
        await launched.connect(peer)
        return launched

    def _arrange(self, spec: Spec) -> tuple[Json, Json]:
        settings, enforcement, user = self._settings, self._enforcement, self._user(spec.workspace)
        os.utime(self._code)
        # A second way to the workspace or to a git folder would go around the mounts that protect it.
        mounted = [each.source for each in spec.mounts if isinstance(each.source, Path)]
        shown = self._shown(settings, spec.workspace, *mounted)
        scratch = None if enforcement.namespaces else tempfile.mkdtemp(prefix="fumehood-")
        view: PrivateView | SharedView
        if scratch:
            view = SharedView(shown, scratch, terminals=enforcement.terminals)
            for folder in (view.tmp, view.run):
                folders.make(folder, user)
        else:
            view = PrivateView(shown, user, settings.memory // 2)

        def own(folder: Path, target: str, *, writable: bool = True) -> str:
            return view.show(Path(folders.make(str(folder), user)), target, writable=writable)

        agent = view.show(self._code, CODE, writable=False)
        workspace = view.show(spec.workspace, WORKSPACE, writable=not spec.read_only)
        home = own(self._homes / spec.home, HOME) if spec.home else view.tmp if scratch else HOME
        env = {
            "HOME": home,
            "TMPDIR": view.tmp,
            "PATH": ":".join([f"{home}/.local/bin", *toolchains.search_path(shown)]),
            "NPM_CONFIG_PREFIX": f"{home}/.local",
            "NPM_CONFIG_UPDATE_NOTIFIER": "false",
            "GIT_CONFIG_SYSTEM": os.devnull,  # git stops at a settings file that it may not read
        }
        for mount in spec.mounts:
            view.mount(mount, spec.workspace)
        if spec.keeper:
            env["PATH"] = ":".join(toolchains.search_path(()))
        elif enforcement.namespaces:
            names = lasting.apart_names(settings, linux_host=True)
            of_a_copy = lasting.is_private_copy(spec.workspace, settings.state_dir)
            store = (self._homes if of_a_copy else settings.state_dir) / "apart"
            for path in lasting.apart_folders(spec.workspace, names, create=not spec.read_only):
                copy = folders.make(str(store / digest(spec.workspace, path)), user)
                if of_a_copy and spec.home and not spec.read_only:
                    self._beside_home.setdefault(spec.home, set()).add(copy)
                view.mount(Mount(path, Path(copy), writable=not spec.read_only), spec.workspace)
        if spec.caller and settings.caches:
            cache = own(settings.state_dir / "caches" / digest(spec.caller, user), CACHE)
            env |= lasting.cache_environment(settings, cache)
        view.link(str(spec.workspace), WORKSPACE)  # a virtual environment's scripts name their Python by it

        command = agent_command(self._programs["python"], agent)
        plan = _plan(view, user, command, self._filters[spec.workspace]) | {
            "env": env,
            "scratch": scratch,
            "user_namespace": self._user_namespace,
            "landlock_abi": enforcement.abi,
            "close_network": not (enforcement.namespaces or enforcement.host_network),
            "processes": settings.processes if enforcement.counts_processes else None,
        }
        places = {"workspace": workspace, "home": home, "tmp": view.tmp, "run": view.run}
        own_facts = {"programs": self._programs, "disk_reserve": settings.disk_reserve}
        return plan, places | own_facts | {"aliases": [str(spec.workspace), WORKSPACE]}

    def _shown(self, settings: Settings, *also_closed: Path) -> list[Path]:
        closed = [
            *private.own_files(settings),
            *private.engine_sockets(),
            *settings.all_private,
            *also_closed,
        ]
        return toolchains.readable([*toolchains.own_files(self._programs), *settings.host_readable], closed)

    def _user(self, workspace: Path) -> tuple[int, int]:
        owner = workspace.stat()
        if os.geteuid() or not owner.st_uid:
            return os.geteuid(), os.getegid()
        if self._user_namespace or not self._enforcement.namespaces:
            raise Refusal(
                "UNENFORCEABLE",
                f"On this host, root can't run commands as the workspace's owner. Start Fumehood as user "
                f"{owner.st_uid}.",
            )
        return owner.st_uid, owner.st_gid

    async def remove_home(self, home: str) -> None:
        for folder in (str(self._homes / home), *self._beside_home.pop(home, ())):
            await asyncio.to_thread(folders.remove, folder)

    async def sweep(self, alive: Callable[[str], bool]) -> None:
        for homes in self._settings.state_dir.glob("instances/*/homes"):
            # A server that started after `alive` was worked out has its socket there.
            if not alive(homes.parent.name) and not any(homes.parent.glob("*.sock")):
                await asyncio.to_thread(folders.remove, str(homes.parent))

    async def close(self) -> None:
        await asyncio.to_thread(folders.remove, str(self._homes))


def _plan(view: PrivateView | SharedView, user: tuple[int, int], command: list[str], program: bytes) -> Json:
    return {
        "root": view.steps,
        "grants": view.grants,
        "hostname": HOSTNAME,
        "user": user,
        "command": command,
        "seccomp": program.hex(),
        "env": {},
        **dict.fromkeys(("scratch", "landlock_abi", "processes")),
    }


def _check_readable(folder: Path) -> None:
    if not folder.exists():
        raise Refusal("INVALID_SETTING", f"`host_readable` lists {folder}, which does not exist. Correct it.")
    if any(home.is_relative_to(folder) for home in private.homes()) or folder.parts[1] in ("proc", "dev"):
        raise Refusal(
            "UNSAFE_MOUNT",
            f"`host_readable` lists {folder}, which holds a home directory or the host's processes or devices. "
            "List each toolchain's own folder, such as ~/.rustup.",
        )

"""What sessions ask of any engine."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from orchestrator import assets
from orchestrator.agent.peer import Json, Peer
from orchestrator.engines.site import Site
from orchestrator.policy.settings import Settings

Progress = Callable[[str], None]

# Where things are in a sandbox that has a root of its own.
WORKSPACE, HOME, RUN, CACHE = "/workspace", "/home/agent", "/run/fumehood", "/var/cache/fumehood"
ROOT = "/.fumehood"  # of the programs that the agent brings into any image
PYTHON, CODE = f"{ROOT}/bin/python3", f"{ROOT}/agent"
LAYOUT: Json = {
    "workspace": WORKSPACE,
    "home": HOME,
    "tmp": "/tmp",
    "run": RUN,
    "programs": {"python": PYTHON, "rg": f"{ROOT}/bin/rg", "git": f"{ROOT}/bin/git"},
}
KEEPER_MEMORY_BYTES = 4 << 30  # its table of a million files takes about a tenth of this
HOSTNAME = "fumehood"
# The agent answers every other name, on loopback.
NAME_FILES = {
    "/etc/hosts": f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n".encode(),
    "/etc/resolv.conf": b"nameserver 127.0.0.1\n",
}


def agent_command(python: str, code: str, *, first: Sequence[str] = ()) -> list[str]:
    """Starts the agent, whose package is in the folder `code`, after the Python statements in `first`."""
    return python_command(
        python,
        code,
        "import gc; gc.disable()",  # until `main`: imports make no garbage
        "sys.modules.update(ssl=None, bz2=None, lzma=None)",  # unused, but asyncio and shutil would load them
        # A core file would land in the workspace. Podman, given this limit, would drop its operator's others.
        "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))",
        *first,
        "import orchestrator.agent.main as m; m.main()",
    )


def python_command(python: str, code: str, *statements: str) -> list[str]:
    script = "; ".join((f"import sys; sys.path.append({code!r})", *statements))
    return [python, "-I", "-S", "-B", "-c", script]


def sources(*packages: str) -> dict[str, bytes]:
    """The code of these subpackages, by its path below a folder on `sys.path`."""
    paths = {assets.PACKAGE / "__init__.py"}
    for package in packages:
        paths |= {
            *(assets.PACKAGE / package).rglob("*.py"),
            (assets.PACKAGE / package).parent / "__init__.py",
        }
    return {str(path.relative_to(assets.PACKAGE.parent)): path.read_bytes() for path in sorted(paths)}


def digest(*parts: object) -> str:
    """A short name that changes with any of `parts`."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Mount:
    target: str  # relative to the workspace, or absolute
    source: Path | bytes  # a path as the server sees it, or the content of a read-only file
    writable: bool = False


@dataclass(frozen=True)
class Spec:
    workspace: Path
    home: str | None  # names a HOME that outlives the sandbox; the keeper has none
    mounts: tuple[Mount, ...] = ()  # applied in order
    read_only: bool = False
    caller: str | None = None  # whose download caches it gets

    @property
    def keeper(self) -> bool:
        return self.home is None


class Running(Protocol):
    """A sandbox whose agent is connected."""

    @property
    def layout(self) -> Json:
        """Where things are inside it: the arguments of `agent.start.configure` that the engine decides."""

    def paused(self) -> AbstractAsyncContextManager[None]:
        """None of its processes runs inside this. Not reentrant. A sandbox that has ended is no error."""

    async def stop(self) -> None:
        """Return once none of its processes is left."""

    async def cause_of_death(self) -> str:
        """Why its stream closed, as a clause such as "it ran out of memory"."""


class Engine(Protocol):
    name: str

    @property
    def site(self) -> Site: ...

    def check_mount(self, folder: Path) -> None:
        """Refuse a folder that would give a sandbox the engine, Fumehood's state or a home directory."""

    def suits(self, settings: Settings) -> bool:
        """Whether its sandboxes may stay after a reload to these, which have the same sandbox settings."""

    def describe(self) -> Json:
        """What this engine enforces, for `server_info`."""

    async def prepare(self, workspace: Path, progress: Progress) -> None:
        """Get what `start` needs, such as images. Slow the first time, and safe to repeat."""

    async def start(self, spec: Spec, peer: Peer) -> Running: ...

    async def remove_home(self, home: str) -> None: ...

    async def sweep(self, alive: Callable[[str], bool]) -> None:
        """Remove what dead servers left. `alive` knows the instances that share this state folder."""

    async def close(self) -> None: ...

"""What an operation knows about the sandbox it runs in.

An operation is a function `name(box, *, ...)` in a module of this package, which the server calls as
"module.name". An `async def` runs on the loop. A plain `def` runs in a thread, where it may block and use
`subprocess`. Modules load on first use, so a sandbox pays only for what it does.
"""

from collections.abc import Callable
from typing import Any

from orchestrator.agent.peer import Json, Peer
from orchestrator.agent.protection import Protection

ONLY_LOOKING: set[object] = set()


def only_looks[T](operation: T) -> T:
    """Marks an operation that changes nothing that another depends on, so `before_call` is left out."""
    ONLY_LOOKING.add(operation)
    return operation


class Box:
    def __init__(
        self,
        peer: Peer,
        *,
        workspace: str,
        aliases: list[str],
        home: str,
        tmp: str,
        run: str,
        programs: dict[str, str],
        env: dict[str, str],
        protection: Protection,
        git_ignore: str = "",
        disk_reserve: int = 0,
    ) -> None:
        self.peer = peer
        self.workspace = workspace  # where the workspace really is, as this process sees it
        self.aliases = aliases  # other absolute paths that callers may use for it
        self.home = home
        self.tmp = tmp
        self.run = run  # the agent's own scratch folder; commands can reach it
        self.programs = programs  # Fumehood's own `python`, `rg` and `git`, by absolute path
        self.env = env  # of commands; fixed once the first has run
        self.protection = protection
        self.git_ignore = git_ignore  # the operator's global rules
        self.disk_reserve = disk_reserve  # bytes to leave free
        self.landmarks: Json = {}  # from the keeper, as of the start of the latest call
        self.at_exit: list[Callable[[], None]] = []  # run when the stream closes
        self.before_call: Callable[[], None] = lambda: None
        self.blocking = 0  # operations now in a thread
        self.after_blocking: Callable[[], None] = lambda: None
        self._parts: dict[object, Any] = {}

    def part[T](self, make: Callable[[Box], T]) -> T:
        """The state that `make` built for this sandbox on first use."""
        if make not in self._parts:
            self._parts.setdefault(make, make(self))
        part: T = self._parts[make]
        return part

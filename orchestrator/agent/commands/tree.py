"""Finding and ending all the processes of one command.

A process group misses a double fork under `setsid`, and a supervisor for each command costs a fork and
memory. So each command's shell gets a value of its own for RLIMIT_RSS, which Linux has not enforced since
2.4 and which every descendant inherits. A process can shed the tag on purpose; it then ends with the sandbox.
"""

import asyncio
import contextlib
import itertools
import os
import resource
import signal
import time

POLL_SECONDS = 0.005
KILL_SECONDS = 3  # after this, a process is stuck in the kernel and no signal will help

# Far above any real amount of memory, and random so that agents which share a process table differ.
_tags = itertools.count((1 << 62) + (int.from_bytes(os.urandom(4)) << 28))


# Cleared while the agent itself holds commands still, as in a pod, since a signal could set them going.
may_signal = asyncio.Event()
may_signal.set()


def all_processes() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


class Tree:
    def __init__(self, leader: int) -> None:
        """`leader` leads its own session and has not forked yet."""
        self.leader: int | None = leader  # None once reaped, since the number may then be reused
        self._tag = next(_tags)
        resource.prlimit(leader, resource.RLIMIT_RSS, (self._tag, self._tag))

    def members(self) -> list[int]:
        return [pid for pid in all_processes() if self._has(pid)]

    def _has(self, pid: int) -> bool:
        try:
            return resource.prlimit(pid, resource.RLIMIT_RSS)[1] == self._tag or os.getsid(pid) == self.leader
        except ProcessLookupError, PermissionError:
            return False

    def wrote_to_disk(self) -> bool:
        """A process's count includes the children that it has waited for."""
        for pid in self.members():
            with contextlib.suppress(OSError), open(f"/proc/{pid}/io") as counters:
                if "write_bytes: 0\n" not in list(counters):
                    return True
        return False

    def signal(self, number: int) -> bool:
        """Whether any process was there to signal."""
        members = self.members()
        for pid in members:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return bool(members)

    async def end(self, first: int, grace_seconds: float) -> None:
        await may_signal.wait()
        self.signal(first)
        self.signal(signal.SIGCONT)  # a stopped process acts on no other signal
        started = time.monotonic()
        while (waited := time.monotonic() - started) < grace_seconds + KILL_SECONDS:
            # Again and again, for what forks between the listing and the signal.
            if not self.signal(0 if waited < grace_seconds else signal.SIGKILL):
                return
            await asyncio.sleep(min(waited, POLL_SECONDS))  # most are gone at once
            paused_at = time.monotonic()
            await may_signal.wait()
            started += time.monotonic() - paused_at

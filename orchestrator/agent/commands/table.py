"""The sandbox's commands. It reaps every orphan, and knows when no process of any command is left."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator

from orchestrator.agent.box import Box
from orchestrator.agent.commands.activity import Activity
from orchestrator.agent.commands.command import Command
from orchestrator.agent.commands.limits import Limits
from orchestrator.agent.commands.shell import Shell
from orchestrator.agent.disk.watch import DiskWatch
from orchestrator.agent.errors import Refusal
from orchestrator.agent.start import find_shell

ANSWER_SECONDS = 0.002  # for a reply to reach the client
BRIEF_MS = 10  # a command that succeeds this soon has met no limit, and is not held up by a look
MAX_RUNNING = 64
MAX_FINISHED = 256  # whose output can still be paged
MAX_FINISHED_BYTES = 48 << 20

# __WALL | __WNOTHREAD. Commands and their orphans are children of the main thread; the children that worker
# threads start with `subprocess` are left for it to collect.
_MAIN_THREADS_CHILDREN = 0x40000000 | 0x20000000


class Table:
    def __init__(self, box: Box) -> None:
        self._box = box
        self._program = find_shell(box)
        self._commands: dict[str, Command] = {}
        self._running: dict[int, Command] = {}
        self._spare: Shell | None = None
        self._limits = Limits()
        self._latest = 0
        self._hurried = False
        self._untidy_bytes = 0
        self._announcing: asyncio.Task[None] | None = None
        self.quiet = True
        self.activity = Activity()
        self._disks = DiskWatch(box, self, self.activity, lambda: self.quiet)
        self.only_services: Callable[[], bool] = lambda: False  # are left, such as language servers
        self._loop = asyncio.get_running_loop()
        self._loop.add_signal_handler(signal.SIGCHLD, self.reap)
        box.after_blocking = self.reap
        box.at_exit.append(self._kill_all)

    def __iter__(self) -> Iterator[Command]:
        return iter(self._commands.values())

    @property
    def quiet_after(self) -> int | None:
        """The serial number of the last command, if nothing of it or any earlier one remains."""
        return self._latest if self.quiet else None

    @property
    def resting_after(self) -> int | None:
        """The same, if nothing but services remains."""
        return self._latest if self.only_services() else None

    def find(self, name: str) -> Command:
        if name not in self._commands:
            raise Refusal(
                "COMMAND_NOT_FOUND",
                f"No command {name} is kept; the oldest finished ones are dropped. See list_commands.",
            )
        return self._commands[name]

    def saw(self, serial: int) -> None:
        self._latest = max(self._latest, serial)

    def shell(self, env: dict[str, str], *, tty: bool, stdin: bytes | int) -> Shell:
        shell = self._shell(env, tty=tty, stdin=stdin)
        self._disks.starting(shell.pid)
        return shell

    def _shell(self, env: dict[str, str], *, tty: bool, stdin: bytes | int) -> Shell:
        if len(self._running) >= MAX_RUNNING:
            raise Refusal(
                "TOO_MANY_COMMANDS", f"{MAX_RUNNING} commands are running. End one with kill_command."
            )
        spare, self._spare = self._spare, None
        self._hurried = time.time() - self.activity.latest < 3 * ANSWER_SECONDS
        self.quiet = False
        self.activity.note()
        self.activity.watch()
        if spare and not (env or tty or stdin):
            return spare
        if spare:
            spare.discard()
        terminal = {"TERM": "xterm-256color"} if tty else {}
        try:
            return Shell(self._program, self._box.env | terminal | env, tty=tty, stdin=stdin)
        except OSError, Refusal:
            self._loop.call_soon(self.reap)
            raise

    def add(self, command: Command, pid: int) -> None:
        self._commands[command.name] = self._running[pid] = command
        if len(self._commands) > 2 * MAX_FINISHED or self._untidy_bytes > MAX_FINISHED_BYTES // 4:
            self._forget_oldest()

    def note_limits(self, command: Command) -> None:
        """The counters are the sandbox's, so every command that was running hears of it."""
        for limit in self._limits.newly_hit():
            for each in {command, *self._running.values()}:
                each.limits_hit += [] if limit in each.limits_hit else [limit]

    def warm_soon(self) -> None:
        """Starting a shell would slow the answer on its way out, so it waits, unless commands come back to back."""
        self._loop.call_later(0 if self._hurried else ANSWER_SECONDS, self.warm)

    def warm(self) -> None:
        """Start the next shell ahead, but only while no command could tamper with it and hide there."""
        if self.quiet and not self._spare:
            with contextlib.suppress(OSError):  # the next command then starts its own, and reports why not
                self._spare = Shell(self._program, self._box.env)

    def reap(self, *, awaited: bool = False) -> None:
        """`awaited`: a reply is about to say what is left."""
        self.activity.note()
        try:
            while (child := os.waitpid(-1, os.WNOHANG | _MAIN_THREADS_CHILDREN))[0]:
                pid, wait_status = child
                if command := self._running.pop(pid, None):
                    if wait_status or command.elapsed_ms > BRIEF_MS:
                        self.note_limits(command)
                    command.exited(wait_status)
                    self._disks.ended(pid, command)
                    self._untidy_bytes += command.kept_bytes
                    awaited |= command.waiters > 0
                elif self._spare and self._spare.pid == pid:
                    self._spare.discard()
                    self._spare = None
        except ChildProcessError:
            # A command could have tampered with a program that a thread started, so those must end too.
            if not self.quiet and not self._box.blocking:
                self.quiet = True
                self.activity.rest()
                if not awaited:  # otherwise the reply carries the news
                    self._announcing = asyncio.create_task(self._announce())

    async def _announce(self) -> None:
        with contextlib.suppress(Refusal):
            await self._box.peer.call("quiet", after=self.quiet_after)
        self.warm()

    def _forget_oldest(self) -> None:
        self._untidy_bytes = 0
        finished = [command for command in self if command.done.is_set() and not command.capturing]
        kept = sum(command.kept_bytes for command in finished)
        for index, command in enumerate(finished):
            if kept <= MAX_FINISHED_BYTES and len(finished) - index <= MAX_FINISHED:
                return
            if self.quiet or not command.tree.members():
                kept -= command.kept_bytes
                del self._commands[command.name]

    def _kill_all(self) -> None:
        if not self.quiet:
            for command in self:
                command.tree.signal(signal.SIGKILL)

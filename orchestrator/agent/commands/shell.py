"""A shell that has started and waits for its one command, so that a call need not wait for it to load."""

import contextlib
import fcntl
import os
import select
import shlex
import socket
import struct
import termios

from orchestrator.agent import linux
from orchestrator.agent.commands.spawn import spawn
from orchestrator.agent.commands.tree import Tree
from orchestrator.agent.errors import Refusal

TERMINAL_ROWS, TERMINAL_COLUMNS = 50, 200

# POSIX sh. Descriptor 3 closes when descriptor 4 holds the command, as one line of assignments. The score
# makes the kernel kill a command before the agent when memory runs out.
_WAIT = (
    "{ echo 500 >/proc/self/oom_score_adj; } 2>/dev/null; _fh_nl=$1; shift; read -r _fh_cmd <&3; "
    'IFS= read -r _fh_cmd <&4 || exit; exec 3<&- 4<&-; eval "$_fh_cmd"; eval "$_fh_cmd"'
)


def _open_terminal() -> tuple[int, int]:
    try:
        return os.openpty()
    except PermissionError:
        raise Refusal(
            "NO_TERMINAL",
            "Host mode without namespaces keeps terminals closed. Run it without tty, or ask the operator for "
            "`--accept-unenforced terminals`.",
        ) from None


class Shell:
    """Whoever runs it takes over `outputs`: stdout and stderr, or the one terminal."""

    def __init__(
        self, program: str, env: dict[str, str], *, tty: bool = False, stdin: bytes | int = b""
    ) -> None:
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:

            def own(descriptor: int, owner: contextlib.ExitStack) -> int:
                owner.callback(os.close, descriptor)
                return descriptor

            # A socket, which unlike a pipe no other process can open through /proc.
            gate, wait = (end.detach() for end in socket.socketpair())
            self._gate, self._script = own(gate, ours), own(linux.memfd_create("command"), ours)
            given = {3: own(wait, theirs), 4: self._script}
            terminal = None
            if tty:
                master, slave = _open_terminal()
                self.outputs = [own(master, ours)]
                fcntl.ioctl(
                    master, termios.TIOCSWINSZ, struct.pack("4H", TERMINAL_ROWS, TERMINAL_COLUMNS, 0, 0)
                )
                terminal = os.ttyname(own(slave, theirs))
                given |= {1: 0, 2: 0}
            else:
                self.outputs = []
                for number in (1, 2):
                    reader, writer = os.pipe()
                    self.outputs.append(own(reader, ours))
                    given[number] = own(writer, theirs)
                if isinstance(stdin, int):  # a descriptor, which stays the caller's
                    given[0] = stdin
                elif stdin:
                    given[0] = own(linux.memfd_create("stdin"), theirs)
                    os.pwrite(given[0], stdin, 0)
            name = os.path.basename(program)
            self.pid = spawn(program, [name, "-c", _WAIT, name, "\n"], env, given, terminal)
            self.tree = Tree(self.pid)
            self._exit: int | None = None
            with contextlib.suppress(OSError):  # gVisor has none, so there a command is never waited for
                self._exit = own(linux.pidfd_open(self.pid), ours)
            ours.pop_all()
        for output in self.outputs:
            os.set_blocking(output, False)

    def run(self, command: str, folder: str | None, *, wait_ms: int = 0) -> bool:
        """Whether it exited within `wait_ms`, for which this blocks."""
        line = f"SECONDS=0; _fh_cmd={shlex.quote(command)}"
        if folder:
            line += f"; cd {shlex.quote(folder)} || exit"
        os.pwrite(self._script, line.replace("\n", "'\"$_fh_nl\"'").encode() + b"\n", 0)
        return self._release(wait_ms)

    def discard(self) -> None:
        """Let it exit without a command."""
        self._release(0)
        for output in self.outputs:
            os.close(output)

    def _release(self, wait_ms: int) -> bool:
        os.close(self._gate)
        os.close(self._script)
        if self._exit is None:
            return False
        ending = select.poll()
        ending.register(self._exit, select.POLLIN)
        try:
            return bool(ending.poll(wait_ms))
        finally:
            os.close(self._exit)

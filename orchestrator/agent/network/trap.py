"""Holds a command's connect() until the agent answers, by seccomp's user notification (Linux 5.9).

That shows the port before anything listens on it, so the agent keeps no port from the sandbox's programs.
It confines nothing: a call that slips past finds only loopback.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import socket
import struct
from dataclasses import dataclass

from orchestrator.agent import linux

# The audit number of the architecture, and its numbers for connect and seccomp.
_MACHINES = {"x86_64": (0xC000003E, 42, 317), "aarch64": (0xC00000B7, 203, 277)}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 3, 1 << 5
_ALL_THREADS = 1 | 1 << 4
_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_CONTINUE = _REPLACE = 1
_NO_NEW_PRIVILEGES = 38
_NOTICE = struct.Struct("QIIiIQ6Q")
_UNTRAPPED_LENGTH = 32  # the kernel takes any length that holds the address; programs give 16, 28 or 128


@dataclass(frozen=True)
class Attempt:
    """A connect() on a TCP socket."""

    id: int
    descriptor: int
    inode: int
    flags: int
    family: int
    address: str
    port: int


def connect_untrapped(sock: socket.socket, address: str, port: int) -> None:
    """For the agent itself, which would otherwise wait for its own answer."""
    if sock.family == socket.AF_INET:
        packed = socket.inet_aton(address)
    else:
        packed = bytes(4) + socket.inet_pton(
            socket.AF_INET6, address if ":" in address else f"::ffff:{address}"
        )
    target = struct.pack("H", sock.family) + port.to_bytes(2) + packed
    linux.libc("connect", sock.fileno(), target.ljust(_UNTRAPPED_LENGTH, b"\0"), _UNTRAPPED_LENGTH)


def _can_read_commands() -> bool:
    with contextlib.suppress(FileNotFoundError), open("/proc/sys/kernel/yama/ptrace_scope") as scope:
        if int(scope.read()) > 1:
            return False
    with socket.socket() as probe:
        return os.getxattr(f"/proc/{os.getpid()}/fd/{probe.fileno()}", "system.sockprotoname") == b"TCP\0"


def install() -> Trap | None:
    """For this process and every one that it starts. None where the kernel or the runtime can't."""
    try:
        architecture, connect, seccomp = _MACHINES[os.uname().machine]
        if tuple(map(int, os.uname().release.split(".")[:2])) < (5, 9) or not _can_read_commands():
            return None
        linux.prctl(_NO_NEW_PRIVILEGES, 1)
    except KeyError, OSError, ValueError:
        return None
    steps = [
        *((_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 0, 6, architecture)),
        *((_LOAD, 0, 0, 0), (_JUMP_IF_EQUAL, 0, 4, connect)),
        *(
            (_LOAD, 0, 0, 32),
            (_JUMP_IF_EQUAL, 3, 0, 16),
            (_JUMP_IF_EQUAL, 2, 0, 28),
            (_JUMP_IF_EQUAL, 1, 0, 128),
        ),
        *((_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    for flags in (_NEW_LISTENER | _WAIT_KILLABLE, _NEW_LISTENER):  # the first needs Linux 5.19
        with contextlib.suppress(OSError):
            return Trap(linux.libc("syscall", seccomp, _SET_FILTER, flags | _ALL_THREADS, program))
    return None


class Trap:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def take(self) -> Attempt | None:
        """The call that is waiting. Any but a TCP one is let go at once."""
        try:
            notice = fcntl.ioctl(self.descriptor, _RECEIVE, bytes(_NOTICE.size))
        except OSError:
            return None  # its process was killed meanwhile
        number, thread, _, _, _, _, descriptor, pointer, length, *_ = _NOTICE.unpack(notice)
        with contextlib.suppress(OSError, OverflowError, ValueError):
            if attempt := _inspect(number, thread, descriptor & 0xFFFFFFFF, pointer, length & 0xFF):
                return attempt
        self._reply(number, 0, _CONTINUE)
        return None

    def proceed(self, attempt: Attempt) -> bool:
        """False if the caller is no longer waiting."""
        return self._reply(attempt.id, 0, _CONTINUE)

    def refuse(self, attempt: Attempt) -> None:
        self._reply(attempt.id, errno.ECONNREFUSED, 0)

    def substitute(self, attempt: Attempt, connected: socket.socket) -> None:
        """Put a connected socket in the place of the caller's own."""
        connected.setblocking(not attempt.flags & os.O_NONBLOCK)
        order = attempt.id, _REPLACE, connected.fileno(), attempt.descriptor, attempt.flags & os.O_CLOEXEC
        fcntl.ioctl(self.descriptor, _ADD_DESCRIPTOR, struct.pack("QIIII", *order))
        self._reply(attempt.id, 0, 0)

    def _reply(self, number: int, error: int, flags: int) -> bool:
        try:
            fcntl.ioctl(self.descriptor, _SEND, struct.pack("QqiI", number, 0, -error, flags))
        except OSError:
            return False
        return True


def _read(path: str, size: int, offset: int = 0) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.pread(descriptor, size, offset)
    finally:
        os.close(descriptor)


def _inspect(number: int, thread: int, descriptor: int, pointer: int, length: int) -> Attempt | None:
    link = f"/proc/{thread}/fd/{descriptor}"
    if os.getxattr(link, "system.sockprotoname") not in (b"TCP\0", b"TCPv6\0", b"MPTCP\0", b"MPTCPv6\0"):
        return None
    target = _read(f"/proc/{thread}/mem", min(length, 28), pointer)
    family = int.from_bytes(target[:2], "little")
    packed = target[4:8] if family == socket.AF_INET else target[8:24]
    address = socket.inet_ntop(family, packed)
    flags = int(_read(f"/proc/{thread}/fdinfo/{descriptor}", 256).split()[3], 8)
    if "." in address:  # Java reaches IPv4 through IPv6 sockets
        address = address.removeprefix("::ffff:")
    return Attempt(
        number, descriptor, os.stat(link).st_ino, flags, family, address, int.from_bytes(target[2:4])
    )

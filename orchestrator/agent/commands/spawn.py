"""The C library's `posix_spawn`, for a new session. Python's own has no `setsid` in builds such as conda-forge's."""

import ctypes
import os
import signal
from collections.abc import Iterable

from orchestrator.agent import linux

_SETSIGDEF, _SETSID = 0x04, 0x80
_Opaque = ctypes.c_long * 128  # room for any of the library's structures, which take up to 336 bytes


def _call(function: str, *arguments: object) -> None:
    """These return their error."""
    if error := linux.libc(function, *arguments):
        raise OSError(error, os.strerror(error))


def _strings(texts: Iterable[str]) -> ctypes.Array[ctypes.c_char_p]:
    encoded = [*map(os.fsencode, texts), None]
    return (ctypes.c_char_p * len(encoded))(*encoded)


def _attributes() -> ctypes.Array[ctypes.c_long]:
    attributes, ignored = _Opaque(), _Opaque()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, but not by what it starts
        _call("sigaddset", ignored, int(number))
    _call("posix_spawnattr_init", attributes)
    _call("posix_spawnattr_setsigdefault", attributes, ignored)
    _call("posix_spawnattr_setflags", attributes, _SETSIGDEF | _SETSID)
    return attributes


_ATTRIBUTES = _attributes()


def spawn(
    program: str, argv: list[str], env: dict[str, str], given: dict[int, int], terminal: str | None
) -> int:
    """`given` has the descriptor to copy for each number, in order. First, `terminal` is opened as 0."""
    actions, pid = _Opaque(), ctypes.c_int()
    _call("posix_spawn_file_actions_init", actions)
    try:
        if terminal:  # opened by name after setsid, it becomes the controlling terminal
            _call("posix_spawn_file_actions_addopen", actions, 0, os.fsencode(terminal), os.O_RDWR, 0)
        for number, descriptor in given.items():
            _call("posix_spawn_file_actions_adddup2", actions, descriptor, number)
        lists = _strings(argv), _strings(f"{name}={value}" for name, value in env.items())
        _call("posix_spawn", ctypes.byref(pid), os.fsencode(program), actions, _ATTRIBUTES, *lists)
    finally:
        _call("posix_spawn_file_actions_destroy", actions)
    return pid.value

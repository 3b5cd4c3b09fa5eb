"""The system calls that the standard library lacks, or lacks in builds for old C libraries such as conda-forge's."""

import ctypes
import os

PR_SET_DUMPABLE = 4
PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36
_MFD_CLOEXEC = 1
_PIDFD_OPEN = 434  # on every architecture

_libc = ctypes.CDLL(None, use_errno=True)


def libc(function: str, *arguments: object) -> int:
    result: int = getattr(_libc, function)(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def prctl(option: int, value: object) -> None:
    libc("prctl", option, value, 0, 0, 0)


def memfd_create(name: str) -> int:
    return libc("memfd_create", name.encode(), _MFD_CLOEXEC)


def pidfd_open(pid: int) -> int:
    return libc("syscall", *map(ctypes.c_long, (_PIDFD_OPEN, pid, 0)))

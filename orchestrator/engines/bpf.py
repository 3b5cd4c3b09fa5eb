"""Compiles a seccomp profile for this machine, where no container runtime will. Linux only."""

import errno
import struct
from typing import Any

from orchestrator.agent.errors import Refusal
lazy from orchestrator.agent import linux

_LOAD_NUMBER, _JUMP_IF_ABOVE, _RETURN = 0x20, 0x25, 0x06
_INSTRUCTION = struct.Struct("HBBI")


def compile_profile(profile: dict[str, Any]) -> bytes:
    try:
        import pyseccomp  # type: ignore[import-untyped, unused-ignore]
    except ImportError, RuntimeError:
        raise Refusal(
            "UNENFORCEABLE",
            "This needs libseccomp on the server's machine. Install it (Debian: libseccomp2).",
        ) from None
    compiler = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))
    newest = 0
    for rule in profile["syscalls"]:
        action = pyseccomp.ALLOW if rule["action"] == "SCMP_ACT_ALLOW" else pyseccomp.ERRNO(rule["errnoRet"])
        conditions = [
            pyseccomp.Arg(
                each["index"],
                getattr(pyseccomp, each["op"].removeprefix("SCMP_CMP_")),
                each["value"],
                each.get("valueTwo", 0),
            )
            for each in rule.get("args", ())
        ]
        for name in rule["names"]:
            # Negative for a call that this processor lacks, or that is newer than the library.
            if (number := pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name)) >= 0:
                compiler.add_rule(action, number, *conditions)
                newest = max(newest, number)
    # C libraries try a new call first, and fall back to the old one only on ENOSYS.
    too_new = (
        _INSTRUCTION.pack(_LOAD_NUMBER, 0, 0, 0)
        + _INSTRUCTION.pack(_JUMP_IF_ABOVE, 0, 1, newest)
        + _INSTRUCTION.pack(_RETURN, 0, 0, pyseccomp.ERRNO(errno.ENOSYS))
    )
    with open(linux.memfd_create("filter"), "w+b", buffering=0) as file:
        compiler.export_bpf(file)
        file.seek(0)
        return too_new + file.read()

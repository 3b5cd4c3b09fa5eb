"""The process between the server and a host-mode agent: it confines the agent, then outlives all it started.

It stays outside the confinement, so it takes nothing from the sandbox but the agent's exit status.
"""

import contextlib
import itertools
import json
import os
import resource
import select
import signal
import struct
import sys
from typing import Any, NoReturn

from orchestrator.agent import linux, seccomp
from orchestrator.engines.host import landlock, namespaces

FAILED = 125
_PR_SET_PDEATHSIG, _PR_CAPBSET_DROP = 1, 24
_CAPABILITIES_V3 = 0x20080522


def main() -> NoReturn:
    """The one argument is a descriptor that holds the plan."""
    with open(int(sys.argv[1]), "rb") as file:
        plan = json.load(file)
    try:
        if plan["root"]:
            namespaces.enter(user=plan["user_namespace"])
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        if not (agent := os.fork()):
            _become_agent(plan)
    except OSError as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(FAILED)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # a service manager sends these to everyone
        signal.signal(number, signal.SIG_IGN)
    os.close(1)  # so that the stream ends with the agent
    status = _outlive(agent)
    if plan["scratch"]:
        from orchestrator.engines.host.folders import remove

        remove(plan["scratch"])
    os._exit(status if status >= 0 else 128 - status)


def _become_agent(plan: dict[str, Any]) -> NoReturn:
    os.setsid()
    os.umask(0o022)
    if plan["root"]:
        namespaces.start_network(plan["hostname"])
        namespaces.build_root(plan["root"])
    if wanted := plan["processes"]:
        allowed = resource.getrlimit(resource.RLIMIT_NPROC)[1]
        resource.setrlimit(resource.RLIMIT_NPROC, (wanted if allowed < 0 else min(wanted, allowed),) * 2)
    linux.prctl(seccomp.PR_SET_NO_NEW_PRIVS, 1)
    if plan["landlock_abi"]:
        landlock.restrict(plan["landlock_abi"], plan["grants"], close_network=plan["close_network"])
    _give_up_privileges(*plan["user"])
    linux.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # after the change of user, which clears it
    seccomp.install(bytes.fromhex(plan["seccomp"]))
    os.execve(plan["command"][0], plan["command"], plan["env"])


def _give_up_privileges(uid: int, gid: int) -> None:
    with contextlib.suppress(OSError):  # past the last capability, or with none to give up
        for capability in itertools.count():
            linux.prctl(_PR_CAPBSET_DROP, capability)
    if (uid, gid) != (os.geteuid(), os.getegid()):
        os.setgroups([])
        os.setresgid(gid, gid, gid)
        os.setresuid(uid, uid, uid)
    linux.libc("capset", struct.pack("Ii", _CAPABILITIES_V3, 0), bytes(24))


def _outlive(agent: int) -> int:
    """Wait for the agent or the server to end, then end every process that is left."""
    watch = select.poll()
    watch.register(linux.pidfd_open(agent), select.POLLIN)
    watch.register(0, select.POLLHUP)  # the server's end of the stream closed, however the server ended
    watch.poll()
    os.kill(agent, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(agent, 0)[1])
    # A PID namespace is empty by now. Without one, each orphan becomes a child of this process.
    with contextlib.suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0] and _kill_children():
                os.wait()
    return status


def _kill_children() -> bool:
    found = False
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
            parent, group = map(int, file.read().rpartition(b")")[2].split()[1:3])
            if parent == os.getpid():
                # Groups are within the agent's session or a later one, and a group can't fork its way out.
                os.killpg(group, signal.SIGKILL)
                os.kill(pid, signal.SIGKILL)
                found = True
    return found

"""What a shim runs as a process of the command: `client.py SOCKET PROGRAM ARGUMENTS...`."""

import json
import os
import signal
import socket
import sys
from typing import Any
lazy import subprocess


def ask(address: str, **request: object) -> Any:
    with socket.socket(socket.AF_UNIX) as agent:
        agent.connect(address)
        agent.sendall(json.dumps(request).encode() + b"\n")
        return json.load(agent.makefile("rb"))


def main(address: str, program: str, *argv: str) -> int:
    request = {"program": program, "argv": argv, "cwd": os.getcwd()}
    outcome = ask(address, **request, stdin=None)
    if outcome.get("needs_stdin"):
        stdin = "" if sys.stdin.isatty() else os.fsdecode(sys.stdin.buffer.read())
        outcome = ask(address, **request, stdin=stdin)
    if command := outcome.get("run"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
        if not outcome.get("hint"):
            os.execv(command[0], command)
        if status := subprocess.call(command, close_fds=False):
            print(outcome["hint"], file=sys.stderr)
        return status
    sys.stdout.write(outcome["stdout"])
    sys.stderr.write(outcome["stderr"])
    return int(outcome["exit_code"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

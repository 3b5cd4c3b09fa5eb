"""Programs on a command's PATH that are served by the agent: each module here but `client` is one.

A module has `main(box, *, argv, cwd, stdin)`. It returns `stdout`, `stderr` and `exit_code`; or `run`, a program
to run in its place, with a `hint` in case that fails; or `needs_stdin`, to be called again with it. Any process
in the sandbox can reach the socket, so a shim gives nothing that the command's own session lacks.
"""

import asyncio
import importlib
import inspect
import json
import os
import shlex
import shutil
from functools import partial

from orchestrator.agent.box import Box
from orchestrator.agent.errors import Refusal
from orchestrator.agent.frames import MAX_FRAME_BYTES
from orchestrator.agent.peer import Json
from orchestrator.agent.start import find_shell

PROGRAMS = ("apply_patch", "git")
# These never write to an existing repository, and go straight to git with no Python in between.
PLAIN_GIT = "status|diff|log|show|blame|grep|rev-parse|rev-list|ls-files|ls-tree|cat-file|describe|init|clone"


def real_git(box: Box) -> str:
    """The image's own git, if it has one."""
    path = box.env["PATH"].removeprefix(f"{box.run}/bin:")
    return shutil.which("git", path=path) or box.programs["git"]


async def install(box: Box) -> None:
    folder, address = os.path.join(box.run, "bin"), os.path.join(box.run, "agent.sock")
    client = [box.programs["python"], "-I", "-S", f"{os.path.dirname(__file__)}/client.py", address]
    try:
        await asyncio.start_unix_server(partial(_serve, box), address, limit=MAX_FRAME_BYTES)
    except PermissionError:  # host mode with no namespaces, on a kernel that can't confine Unix sockets
        return
    os.mkdir(folder)
    for name in PROGRAMS:
        with open(os.path.join(folder, name), "x", opener=partial(os.open, mode=0o755)) as script:
            script.write(f"#!{find_shell(box)}\n")
            if name == "git":
                plain = PLAIN_GIT if box.protection.protect_git else "*"
                # With one of these set, the command means another repository or index than the protected one.
                script.write(
                    f'[ -z "$GIT_DIR$GIT_WORK_TREE$GIT_INDEX_FILE" ] || exec {shlex.quote(real_git(box))} "$@"\n'
                )
                script.write(f'case $1 in {plain}) exec {shlex.quote(real_git(box))} "$@";; esac\n')
            script.write(f'exec {shlex.join([*client, name])} "$@"\n')
    box.env["PATH"] = f"{folder}:{box.env['PATH']}"


async def _serve(box: Box, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        writer.write(json.dumps(await _run(box, **json.loads(await reader.readline()))).encode())
        await writer.drain()
    finally:
        writer.close()


async def _run(box: Box, *, program: str, argv: list[str], cwd: str, stdin: str | None) -> Json:
    try:
        if program not in PROGRAMS:
            raise Refusal("NOT_FOUND", "No such program.")
        main = partial(
            importlib.import_module(f"{__name__}.{program}").main, box, argv=argv, cwd=cwd, stdin=stdin
        )
        outcome: Json = await (main() if inspect.iscoroutinefunction(main) else asyncio.to_thread(main))
    except (Refusal, OSError) as error:
        return {"stdout": "", "stderr": f"{program}: {error}\n", "exit_code": 1}
    return outcome

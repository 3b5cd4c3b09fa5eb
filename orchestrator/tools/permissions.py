"""Applies the permission mode and the operator's command rules to a command, before anything runs."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Mapping

import structlog

from orchestrator.agent.errors import Refusal
from orchestrator.policy import bash, commands, environment
from orchestrator.policy.display import inert
from orchestrator.tools.call import Call

ASKED_CHARS = 2000  # of a command, in the question
IN_PROCESS_CHARS = 4000  # the worst line of this length costs the parser 0.1 s and 60 MB
PARSER_BYTES = 512 << 20  # of the process that parses a longer one
PARSER_SECONDS = 5

_PARSER = f"""
import contextlib, json, resource, sys
sys.path[:] = sys.argv[1:]
from orchestrator.policy import bash
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
with contextlib.suppress(ValueError):  # macOS has no such limit, so there the time-out is the bound
    resource.setrlimit(resource.RLIMIT_AS, ({PARSER_BYTES}, {PARSER_BYTES}))
json.dump([list(vars(each).values()) for each in bash.commands(json.load(sys.stdin))], sys.stdout)
"""

log = structlog.get_logger()


async def permit(call: Call, cmd: str, env: Mapping[str, str]) -> None:
    settings = call.settings
    environment.check(settings, env)
    classes_on = settings.permission_mode == "safe" and call.session.workspace.engine.name == "host"
    if not commands.any_apply(settings, classes_on=classes_on):
        return
    found = bash.commands(cmd) if len(cmd) <= IN_PROCESS_CHARS else await asyncio.to_thread(_parse_apart, cmd)
    verdict = commands.decide(settings, found, classes_on=classes_on)
    if verdict.action == "allow":
        return
    agreed = await call.ask(_question(cmd, verdict.reason)) if verdict.action == "ask" else False
    log.info("command rule", action=verdict.action, ran=bool(agreed), session=call.session.id)
    if agreed:
        return
    if verdict.action == "deny":
        code, outcome = "COMMAND_DENIED", "which the operator denies"
    elif agreed is None:
        code, outcome = "APPROVAL_REQUIRED", "which needs a person's approval, and this client can't ask"
    else:
        code, outcome = "COMMAND_DECLINED", "and the person did not approve it"
    raise Refusal(
        code,
        f"Nothing was run. The command {verdict.reason}, {outcome}. Tell the user what you need: the operator "
        f"can {verdict.remedy}.",
    )


def _parse_apart(cmd: str) -> list[bash.Command]:
    try:
        done = subprocess.run(
            [sys.executable, "-I", "-c", _PARSER, *sys.path],
            input=json.dumps(cmd[: bash.MAX_BYTES + 1]).encode(),
            capture_output=True,
            check=True,
            timeout=PARSER_SECONDS,
        )
    except subprocess.SubprocessError, OSError:
        return [bash.TOO_INTRICATE]
    return [bash.Command(tuple(words), *rest) for words, *rest in json.loads(done.stdout)]


def _question(cmd: str, reason: str) -> str:
    rest = f"\n[and {len(cmd) - ASKED_CHARS} more characters]" if len(cmd) > ASKED_CHARS else ""
    return inert(f"Run this command? It {reason}.\n\n{cmd[:ASKED_CHARS]}{rest}", lines=True)

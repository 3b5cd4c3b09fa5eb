"""What the commands that show a sandbox's work have in common. Commands chose the names and the contents."""

import asyncio
import sys
from typing import Any

import typer

from orchestrator.agent.peer import Json
from orchestrator.cli import logs
from orchestrator.policy.display import inert
from orchestrator.policy.settings import Settings
lazy from orchestrator.sessions.operator import ask_workspace


def ask(settings: Settings, command: str, /, **arguments: Any) -> Json:
    logs.configure("warning")
    return asyncio.run(ask_workspace(settings, command, **arguments))


def say(line: str) -> None:
    print(inert(line), file=sys.stderr)


def conclude(answer: Json, verb: str) -> None:
    """Print the outcome of an undo or an apply, and exit with 1 if it met a conflict."""
    lines = [f"{verb} {path}" for path in answer["done"]]
    lines += [f"skipped {path} ({why})" for path, why in answer.get("skipped", {}).items()]
    lines += [f"conflict {path} ({why})" for path, why in answer["conflicts"].items()]
    if (
        more := answer["done_total"]
        + answer["conflicts_total"]
        - len(answer["done"])
        - len(answer["conflicts"])
    ):
        lines.append(f"and {more} more")
    if answer["receipt"] and answer["receipt"]["checkpoint"]:
        lines.append(f"To take this back: fumehood undo {answer['receipt']['checkpoint']}")
    for line in lines:
        print(inert(line))
    raise typer.Exit(1 if answer["conflicts"] else 0)

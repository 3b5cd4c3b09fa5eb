"""The part of `fumehood init` that writes a settings file, with the hosts that the person confirms."""

import asyncio
import json
import os
from pathlib import Path

import typer

from orchestrator.agent.errors import Refusal
from orchestrator.cli import devcontainer
from orchestrator.egress import grants
from orchestrator.egress.proposal import propose
from orchestrator.egress.rules import Denied, Rules
from orchestrator.policy.hosts import Rule
from orchestrator.policy.settings import Settings
from orchestrator.sessions import control

TEMPLATE = """\
# Fumehood's settings. A flag or a FUMEHOOD_* variable beats a line here.

# The image that commands run in. Default: Fumehood's own.
{image}

# Hosts that commands may reach: host, *.host or host:port.
{allow}

# Hosts that are allowed although their address is private, such as a company's mirror.
# intranet: [packages.example.com]

# Ask through the client about any other host.
# egress_ask: true
"""


def confirm(question: str, yes: bool) -> bool:
    try:
        return yes or typer.confirm(question, err=True)
    except typer.Abort as stop:
        if isinstance(stop.__context__, EOFError):  # nobody is there
            typer.echo(err=True)
            return False
        raise


def write(settings: Settings, file: Path, *, yes: bool) -> None:
    if file.resolve().is_relative_to(settings.workspace):
        raise Refusal(
            "UNSAFE_MOUNT", f"{file} is in the workspace. Run this in a project's folder, or see --config."
        )
    hosts = [
        rule
        for rule, source in propose(settings.workspace, Path.home(), os.environ).items()
        if _is_open_question(settings, rule) and confirm(f"Allow {rule}, which is named in {source}?", yes)
    ]
    offer = None if settings.image else devcontainer.image_of(settings.workspace)
    if file.exists():
        if offer:
            print(f"{offer[1]} names an image. To use it, add `image: {offer[0]}` to {file}.")
        grants.store(settings, [*grants.load(settings), *hosts])
        asyncio.run(control.ask_all(settings.state_dir, "allow", rules=[], sessions=[]))
        print(f"Kept {file} as it is. Allowed for good in {settings.workspace}: {_listed(hosts)}.")
        return
    taken = offer and confirm(f"Run commands in {offer[0]}, the image that {offer[1]} names?", yes)
    image = f"image: {json.dumps(offer[0])}" if offer and taken else "# image: python:3.15"
    lines = "".join(f"\n  - {json.dumps(str(rule))}" for rule in hosts)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with open(file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as new:
            new.write(
                TEMPLATE.format(
                    image=image, allow=f"allow:{lines}" if hosts else "# allow: [packages.example.com]"
                )
            )
    except OSError as error:
        raise Refusal("INVALID_SETTING", f"Can't write {file}: {error.strerror}. See --config.") from None
    print(f"Wrote {file}. Allowed: {_listed(hosts)}.")


def _listed(hosts: list[Rule]) -> str:
    return ", ".join(map(str, hosts)) or "no new host"


def _is_open_question(settings: Settings, rule: Rule) -> bool:
    try:
        Rules.of(settings, "", grants.load(settings)).check(rule.host, rule.ports[-1])
    except Denied as denied:
        return denied.grantable
    return False

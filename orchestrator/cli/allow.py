"""`fumehood allow`."""

import asyncio
from typing import Annotated

import typer

from orchestrator.agent.errors import Refusal
from orchestrator.agent.peer import Json
from orchestrator.cli.options import STATE, with_settings
from orchestrator.egress import grants
from orchestrator.policy.hosts import Rule
from orchestrator.policy.settings import Settings
from orchestrator.sessions import control

app = typer.Typer()


@app.command()
@with_settings(*STATE, "workspace")
def allow(
    settings: Settings,
    hosts: Annotated[list[str] | None, typer.Argument(metavar="[HOST[:PORT]]...")] = None,
    session: Annotated[
        str | None, typer.Option(description="Only this session. Default: all of the workspace.")
    ] = None,
    always: Annotated[bool, typer.Option("--always", description="For good, in this workspace.")] = False,
    remove: Annotated[
        bool, typer.Option("--remove", description="Take back a grant made with --always.")
    ] = False,
) -> None:
    """Let running sessions reach a host. With no host, list the workspace's lasting grants."""
    try:
        rules = [Rule.parse(host) for host in hosts or ()]
    except ValueError as error:
        raise Refusal("INVALID_ARGUMENT", str(error)) from None
    if bool(session) + always + remove > bool(rules):
        raise typer.BadParameter("give a host, and at most one of --session, --always and --remove")
    names = ", ".join(map(str, rules))
    if not rules:
        print("\n".join(map(str, grants.load(settings))) or f"No lasting grants in {settings.workspace}.")
    elif always or remove:
        _store(settings, rules, remove)
        asyncio.run(control.ask_all(settings.state_dir, "allow", rules=[], sessions=[]))
        print(f"{'Took back' if remove else 'Allowed for good'} in {settings.workspace}: {names}")
    else:
        chosen = _choose(settings, session)
        sessions = [row["session"] for row in chosen]
        asyncio.run(
            control.ask_all(settings.state_dir, "allow", rules=list(map(str, rules)), sessions=sessions)
        )
        print(f"Allowed in {len(chosen)} running session(s) of {chosen[0]['workspace']}: {names}")


def _choose(settings: Settings, session: str | None) -> list[Json]:
    """The named session, or those of this folder, or those of the only workspace that has any."""
    answers = asyncio.run(control.ask_all(settings.state_dir, "sessions"))
    rows = [row for answer in answers for row in answer["sessions"]]
    if session:
        rows = [row for row in rows if row["session"] == session]
    elif "workspace" in settings.model_fields_set or len({row["workspace"] for row in rows}) > 1:
        rows = [row for row in rows if row["workspace"] == str(settings.workspace)]
    if not rows:
        raise Refusal(
            "SESSION_NOT_FOUND",
            f"No {'such session' if session else f'session of {settings.workspace}'} is running. See `fumehood "
            "sessions`, give the server's --workspace and --state-dir, or use --always.",
        )
    return rows


def _store(settings: Settings, rules: list[Rule], remove: bool) -> None:
    known = grants.load(settings)
    for rule in rules:
        if not remove:
            grants.check(settings, rule)
        elif rule not in known:
            raise Refusal(
                "NOT_FOUND", f"{rule} is no lasting grant of {settings.workspace}. See `fumehood allow`."
            )
    grants.store(settings, [rule for rule in known if rule not in rules] if remove else known + rules)

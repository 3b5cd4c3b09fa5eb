"""`fumehood keys`. Each change is stored first, and is in force on running servers before the command ends."""

import asyncio
import json
import time
from datetime import UTC, datetime
from typing import Annotated, Any

import typer
from pydantic import ValidationError
from rich.console import Console
from rich.table import Table

from orchestrator.agent.errors import Refusal
from orchestrator.agent.peer import Json
from orchestrator.cli.moments import moment
from orchestrator.cli.options import STATE, with_settings
from orchestrator.front.key import rotate_bearer_key
from orchestrator.policy.settings import Settings
from orchestrator.sessions import control
from orchestrator.state import audit, keys
from orchestrator.state.database import opened
lazy from orchestrator.tools import offer

app = typer.Typer(
    name="keys", description="Create, list, change and end the keys of callers.", no_args_is_help=True
)

EVERYTHING = "all"  # as a value of --tools or --workspaces, it lifts the restriction

Tools = Annotated[
    list[str] | None, typer.Option(description="Tools and toolsets, `read-only` or `all` (the default).")
]
Workspaces = Annotated[list[str] | None, typer.Option(description="Workspaces, or `all` (the default).")]
Expires = Annotated[
    str | None, typer.Option(description="A span such as 30d, a date, or `never` (the default).")
]
MaxSessions = Annotated[
    str | None, typer.Option(description="Sessions at once. Default: the server's `max_sessions`.")
]
MaxMemory = Annotated[
    str | None, typer.Option(description="Memory of all its sessions together, such as 8g.")
]
Rate = Annotated[
    str | None, typer.Option(description="Requests a second. Default: the server's `key_rate`, 50.")
]
Burst = Annotated[str | None, typer.Option(description="Requests at once. Default: 100, or twice --rate.")]
SessionRate = Annotated[str | None, typer.Option(description="Calls a second in any one session.")]
OneSession = Annotated[bool | None, typer.Option(description="Keep one session across reconnections.")]
AsJson = Annotated[bool, typer.Option("--json", description="Print JSON.")]


@app.command("create")
@app.command(
    "update", description="Change a key's grants, quotas or expiry. What is not given stays as it is."
)
@with_settings(*STATE)
def create_or_update(
    settings: Settings,
    context: typer.Context,
    name: str,
    tools: Tools = None,
    workspaces: Workspaces = None,
    expires: Expires = None,
    max_sessions: MaxSessions = None,
    max_memory: MaxMemory = None,
    rate: Rate = None,
    burst: Burst = None,
    session_rate: SessionRate = None,
    one_session: OneSession = None,
    admin: Annotated[
        bool, typer.Option("--admin", description="A key for the console and metrics, and no tools.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Make a key, and show its secret this once."""
    given = {
        field: value
        for field in keys.Terms.model_fields
        if (value := context.params[field]) not in (None, ())
    }
    ends = moment("--expires", expires, 1) if expires not in (None, "never") else None
    if ends and ends <= time.time():
        raise Refusal("INVALID_ARGUMENT", "--expires: that time has passed.")
    if admin and (given or context.info_name == "update"):
        raise Refusal(
            "INVALID_ARGUMENT", "--admin is for a new key with no grants or quotas: it calls no tools."
        )
    with opened(settings.state_dir) as database:
        secret = None
        if context.info_name == "create":
            secret = keys.create(
                database, name, "admin" if admin else "caller", _terms(settings, {}, given), ends
            )
        else:
            old = keys.find(database, name)
            terms = _terms(settings, old.terms.model_dump(), given)
            keys.update(database, old, terms, ends if expires else old.expires)
        key = keys.find(database, name)
    _finish(settings, _described(key), secret, as_json)


def _terms(settings: Settings, old: Json, given: dict[str, Any]) -> keys.Terms:
    lifted = {field: None for field in ("tools", "workspaces") if list(given.get(field, ())) == [EVERYTHING]}
    try:
        terms = keys.Terms.model_validate(old | given | lifted)
    except ValidationError as error:
        problem = error.errors()[0]
        flag = f"--{problem['loc'][0]}".replace("_", "-")
        raise Refusal("INVALID_ARGUMENT", f"{flag}: {problem['msg'].removeprefix('Value error, ')}") from None
    offer.load_plugins(settings)
    offer.check_names("--tools", terms.tools)
    if settings.declared and "workspaces" in given:
        offer.check_workspaces("--workspaces", terms.workspaces, settings.declared)
    return terms


@app.command()
@with_settings(*STATE)
def rotate(settings: Settings, name: str, as_json: AsJson = False) -> None:
    """Replace a key's secret, and end its sessions and tickets. `default` is the server's own key."""
    with opened(settings.state_dir) as database:
        if name == keys.DEFAULT:
            secret, described = rotate_bearer_key(settings), {"name": name, "status": "active"}
            audit.write(database, audit.row("key", "rotate", caller=name))
        else:
            secret = keys.rotate(database, keys.find(database, name))
            described = _described(keys.find(database, name))
    _finish(settings, described, secret, as_json)


@app.command()
@with_settings(*STATE)
def revoke(settings: Settings, name: str, as_json: AsJson = False) -> None:
    """End a key, with its sessions, tickets and OAuth tokens."""
    with opened(settings.state_dir) as database:
        keys.revoke(database, keys.find(database, name))
        key = keys.find(database, name)
    _finish(settings, _described(key), None, as_json)


@app.command("list")
@with_settings(*STATE)
def list_keys(settings: Settings, as_json: AsJson = False) -> None:
    """List the keys, without their secrets."""
    with opened(settings.state_dir) as database:
        rows = list(map(_described, keys.every(database)))
    if as_json or not rows:
        print(
            json.dumps(rows, indent=2) if as_json else "No keys. Make one with `fumehood keys create NAME`."
        )
        return
    table = Table("name", "role", "status", "tools", "workspaces", "expires", box=None)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        lists = (EVERYTHING if row[each] is None else ",".join(row[each]) for each in ("tools", "workspaces"))
        shown = ("-", "-") if row["role"] == "admin" else lists
        table.add_row(row["name"], row["role"], row["status"], *shown, row["expires"] or "never")
    Console(markup=False).print(table)


@app.command()
@with_settings(*STATE)
def ticket(settings: Settings, name: str, tools: Tools = None, workspaces: Workspaces = None) -> None:
    """Print a URL that stands for a key for 15 minutes, in one session."""
    scope = {"tools": tools or None, "workspaces": workspaces or None}
    answers = asyncio.run(control.ask_all(settings.state_dir, "ticket", name=name, scope=scope))
    if not (urls := [answer["url"] for answer in answers if answer]):
        raise Refusal(
            "NO_SERVER", "No HTTP server uses this state folder. Start one, or give its --state-dir."
        )
    print(*urls, sep="\n")


def _described(key: keys.Key) -> Json:
    times = {"created": key.created, "expires": key.expires}
    return {
        "name": key.name,
        "role": key.role,
        "status": key.status,
        **key.terms.model_dump(),
        **{
            name: at and datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")
            for name, at in times.items()
        },
    }


def _finish(settings: Settings, described: Json, secret: str | None, as_json: bool) -> None:
    try:
        asyncio.run(control.ask_all(settings.state_dir, "keys"))
    finally:  # the secret can't be shown later
        if as_json:
            print(json.dumps(described | ({"key": secret} if secret else {}), indent=2))
        else:
            note = " Its secret is shown only this once:" if secret else ""
            typer.echo(f"Key {described['name']} is {described['status']}.{note}", err=bool(secret))
            if secret:
                print(secret)

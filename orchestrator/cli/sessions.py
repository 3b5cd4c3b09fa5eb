"""`fumehood sessions`."""

import asyncio
import json
from datetime import timedelta
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from orchestrator.agent.errors import Refusal
from orchestrator.cli.options import STATE, with_settings
from orchestrator.policy.settings import Settings
from orchestrator.sessions import control

app = typer.Typer()


@app.command()
@with_settings(*STATE)
def sessions(
    settings: Settings,
    action: Annotated[str, typer.Argument(metavar="[list|stop]")] = "list",
    names: Annotated[list[str] | None, typer.Argument(metavar="[SESSION]...")] = None,
    everything: Annotated[bool, typer.Option("--all", description="Stop every session.")] = False,
    as_json: Annotated[bool, typer.Option("--json", description="List as JSON.")] = False,
) -> None:
    """List or stop the sessions of the servers that use this state folder."""
    if action == "list":
        _list(settings, as_json)
    elif action == "stop" and bool(names) != everything:
        answers = asyncio.run(control.ask_all(settings.state_dir, "stop", names=names or None))
        stopped = [name for answer in answers for name in answer["stopped"]]
        print(f"Stopped {len(stopped)} session(s).")
        if unknown := set(names or ()).difference(stopped):
            raise Refusal(
                "SESSION_NOT_FOUND", f"No such session: {', '.join(unknown)}. See `fumehood sessions`."
            )
    else:
        raise typer.BadParameter("use `list`, `stop SESSION...` or `stop --all`")


def _list(settings: Settings, as_json: bool) -> None:
    rows = [
        row
        for answer in asyncio.run(control.ask_all(settings.state_dir, "sessions"))
        for row in answer["sessions"]
    ]
    if as_json or not rows:
        print(json.dumps(rows, indent=2) if as_json else "No sessions.")
        return
    table = Table("session", "caller", "state", "age", "workspace", box=None)
    table.columns[0].no_wrap = True
    for row in rows:
        state = "busy" if row["busy"] else f"idle {timedelta(seconds=row['idle_seconds'])}"
        table.add_row(
            row["session"], row["caller"], state, str(timedelta(seconds=row["age_seconds"])), row["workspace"]
        )
    Console(markup=False).print(table)

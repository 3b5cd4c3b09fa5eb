"""`fumehood undo`."""

from datetime import datetime
from typing import Annotated

import typer

from orchestrator.cli import review
from orchestrator.cli.options import SANDBOX, with_settings
from orchestrator.policy.display import inert
from orchestrator.policy.settings import Settings

app = typer.Typer()
LISTED = 200


@app.command()
@with_settings(*SANDBOX)
def undo(
    settings: Settings,
    checkpoint: Annotated[
        str | None, typer.Argument(description="Default: the latest that is not undone.")
    ] = None,
    listing: Annotated[
        bool, typer.Option("--list", description="List the checkpoints, newest first.")
    ] = False,
) -> None:
    """Revert the file changes of a call. Exits with 1 if a file had to be left alone."""
    if listing:
        rows = review.ask(settings, "overview", limit=LISTED)["checkpoints"]
        for row in rows:
            tool = f"undo of {row['undoes']}" if row["undoes"] else row["tool"]
            when = f"{datetime.fromtimestamp(row['time']):%Y-%m-%d %H:%M:%S}"
            paths = f"{row['paths']} path(s), such as {row['path']}" + " (undone)" * row["undone"]
            print(inert(f"{row['checkpoint']:<6} {when}  {row['caller']}  {tool}  {paths}"))
        if not rows:
            review.say("There is no checkpoint. Check --workspace and --state-dir.")
        return
    answer = review.ask(settings, "undo", checkpoint=checkpoint)
    print(f"Undid {answer['undid']}.")
    review.conclude(answer, "restored")

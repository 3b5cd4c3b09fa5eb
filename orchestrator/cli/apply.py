"""`fumehood apply`."""

from datetime import datetime
from typing import Annotated

import typer

from orchestrator.cli import review
from orchestrator.cli.options import SANDBOX, with_settings
from orchestrator.policy.display import inert
from orchestrator.policy.settings import Settings

app = typer.Typer()


@app.command()
@with_settings(*SANDBOX)
def apply(
    settings: Settings,
    name: Annotated[
        str, typer.Argument(metavar="[SESSION]", description="Default: the only private copy.")
    ] = "",
    reviewed: Annotated[
        str | None,
        typer.Option("--review", description="From `fumehood diff`: refuse if the copy has changed since."),
    ] = None,
    skip_conflicts: Annotated[
        bool, typer.Option("--skip-conflicts", description="Apply the rest even if some files conflict.")
    ] = False,
    listing: Annotated[bool, typer.Option("--list", description="List the private copies.")] = False,
    discard: Annotated[bool, typer.Option("--discard", description="Delete the copy instead.")] = False,
) -> None:
    """Bring an isolated session's changes into the real folder. Exits with 1 on a conflict."""
    if listing:
        rows = review.ask(settings, "overview", limit=0)["copies"]
        for row in rows:
            print(
                inert(f"{row['name']}  {datetime.fromtimestamp(row['time']):%Y-%m-%d %H:%M}  {row['caller']}")
            )
        if not rows:
            review.say("There is no private copy. Check --workspace and --state-dir.")
    elif discard:
        print(f"Discarded {review.ask(settings, 'discard', name=name)['copy']}.")
    else:
        answer = review.ask(settings, "apply", name=name, review=reviewed, skip_conflicts=skip_conflicts)
        if answer["conflicts"] and not skip_conflicts:
            print("Nothing was applied. Settle these conflicts, or give --skip-conflicts.")
        else:
            print(f"Applied {answer['done_total']} path(s) from {answer['copy']}.")
        review.conclude(answer, "applied")

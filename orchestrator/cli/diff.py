"""`fumehood diff`."""

import base64
import sys
from typing import Annotated

import typer

from orchestrator.cli import review
from orchestrator.cli.options import SANDBOX, with_settings
from orchestrator.policy.display import inert
from orchestrator.policy.settings import Settings

app = typer.Typer()


@app.command()
@with_settings(*SANDBOX)
def diff(
    settings: Settings,
    name: Annotated[
        str, typer.Argument(description="A checkpoint, or an isolated session. Default: the newest.")
    ] = "",
    names_only: Annotated[
        bool, typer.Option("--names-only", description="List the paths, with no patch.")
    ] = False,
    allow_path: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GLOB", description="Of protected paths and CI definitions, include only these."
        ),
    ] = None,
) -> None:
    """Show what a call or an isolated session changed. Redirected, it is a patch for `git apply`."""
    binary = None if names_only else not sys.stdout.isatty()
    answer = review.ask(settings, "diff", name=name, allowed=allow_path or None, binary=binary)
    patch = base64.b64decode(answer["patch"])
    for row in answer["changes"] if names_only else ():
        print(inert(f"{row['kind']:<9}{row['path']}"))
    if sys.stdout.isatty():
        print(inert(patch.decode(errors="replace"), lines=True), end="", flush=True)
    else:
        sys.stdout.buffer.write(patch)
    for row in answer["flagged"]:
        review.say(f"{row['reason']}: {row['path']}{'' if row['in_patch'] else ' (not shown)'}")
    if answer["sent"]:
        review.say(f"Pipe this to `git apply`, and then: fumehood apply {answer['name']} --discard")
    elif answer["name"].startswith("s-"):
        review.say(f"To apply exactly this: fumehood apply {answer['name']} --review {answer['review']}")
    else:
        review.say(f"To revert this: fumehood undo {answer['name']}")

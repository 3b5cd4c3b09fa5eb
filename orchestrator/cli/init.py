"""`fumehood init`."""

from pathlib import Path
from typing import Annotated

import typer
from pydantic import HttpUrl, ValidationError

from orchestrator.agent.errors import Refusal
from orchestrator.cli import first_settings, installation
from orchestrator.cli.options import STATE
from orchestrator.front import clients
from orchestrator.front.key import bearer_key, key_file
from orchestrator.policy.settings import Settings, default_config, load

app = typer.Typer()


@app.command()
def init(
    client: Annotated[
        str | None, typer.Option(metavar="|".join(clients.SETUPS), description="The MCP client to set up.")
    ] = None,
    url: Annotated[
        str | None,
        typer.Option(description="A running server's address. Default: the client starts one on stdio."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", description="Accept all that is proposed.")] = False,
    config: Annotated[Path | None, typer.Option(description="The YAML settings file.")] = None,
    state_dir: Annotated[str | None, typer.Option(description="Where Fumehood keeps its records.")] = None,
    workspace: Annotated[str | None, typer.Option(description="The project. Default: this folder.")] = None,
) -> None:
    """Write the settings file and propose hosts to allow. With --client, print that client's configuration."""
    is_new = not client and config and not config.exists()
    flags = {"config": None if is_new else config, "state_dir": state_dir, "workspace": workspace}
    settings = load(**{name: value for name, value in flags.items() if value})
    if client:
        _print_client(settings, client, url)
    elif url:
        raise typer.BadParameter("--url goes with --client")
    else:
        first_settings.write(settings, config or settings.config or default_config(), yes=yes)
        print(f"Next: fumehood init --client {'|'.join(clients.SETUPS)}")


def _print_client(settings: Settings, client: str, url: str | None) -> None:
    """With the settings that turn off its own shell and edit tools."""
    setup = clients.named(client)(_remote(url) if url else _launch(settings))
    for path, content in setup.files.items():
        print(f"==> {path} <==\n{content}\n")
    notes = ["Save each file under the project's folder, or merge it into the one that is there.", setup.note]
    if url and (settings.auth_token or key_file(settings).exists()) and (key := bearer_key(settings)):
        notes.append(f"The server's key: {clients.KEY_VARIABLE}={key}")
    elif url:
        notes.append(f"Set {clients.KEY_VARIABLE} to the key that the server showed at its first start.")
    typer.echo("\n".join(notes), err=True)


def _launch(settings: Settings) -> clients.Launch:
    if not settings.workspace.is_dir():
        raise Refusal("NO_WORKSPACE", f"{settings.workspace} is not a folder. Give one with --workspace.")
    installation.check_outside(settings.workspace)
    program, *arguments = installation.command()
    arguments += ["serve", "--stdio", "--workspace", str(settings.workspace)]
    for name in STATE:
        if name in settings.model_fields_set:
            arguments += [f"--{name.replace('_', '-')}", str(getattr(settings, name))]
    return clients.Launch(program, arguments)


def _remote(url: str) -> clients.Remote:
    try:
        parsed = HttpUrl(url)
    except ValidationError:
        raise Refusal("INVALID_SETTING", "--url must look like http://127.0.0.1:8765/mcp.") from None
    return clients.Remote(f"{parsed}mcp" if parsed.path == "/" else str(parsed))

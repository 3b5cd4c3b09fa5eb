"""`fumehood bridge`."""

from urllib.parse import urlsplit

import typer
import uvloop
lazy import structlog

from orchestrator.agent.errors import Refusal
from orchestrator.cli import logs
from orchestrator.cli.options import with_settings
from orchestrator.policy.serving import is_private_channel
from orchestrator.policy.settings import Settings
lazy from orchestrator.front.bridge import relay

app = typer.Typer()


@app.command()
@with_settings("auth_token", "log_level")
def bridge(settings: Settings, url: str) -> None:
    """Connect a client that speaks only stdio to a server at URL, with the key in FUMEHOOD_AUTH_TOKEN."""
    logs.configure(settings.log_level)
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise Refusal("INVALID_ARGUMENT", "The URL must look like https://vm.example.com/mcp.")
    if not is_private_channel(url):
        structlog.get_logger().warning("no TLS: the key crosses the network in the clear")
    key = settings.auth_token.get_secret_value().strip() if settings.auth_token else None
    uvloop.run(relay(parts._replace(path=parts.path.rstrip("/") or "/mcp").geturl(), key))

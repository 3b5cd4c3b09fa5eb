"""`fumehood serve`."""

import asyncio
import contextlib
import importlib
import os
import signal
import sys
from types import ModuleType

import typer
import uvloop

from orchestrator.cli import logs
from orchestrator.cli.options import SANDBOX, with_settings
from orchestrator.policy.settings import Settings
lazy from orchestrator.sessions.service import Service, running
lazy from orchestrator.tools import offer

app = typer.Typer()

FLAGS = (
    *SANDBOX,
    *("stdio", "host", "port", "auth_token", "no_auth", "tool_profile", "toolsets", "tools", "plugins"),
    "isolated",
    *("server_url", "tls_cert", "tls_key", "tunnel", "tunnel_name"),
    *("idle_timeout", "max_age", "max_sessions", "spares"),
)


@app.command()
@with_settings(*FLAGS)
def serve(settings: Settings) -> None:
    """Serve a workspace to MCP clients, over HTTP or stdio."""
    logs.configure(settings.log_level)
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(_serve(settings))
        os._exit(0)  # all is cleaned up, but a thread may still be following an image build


async def _serve(settings: Settings) -> None:
    loop, stop, drain = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, stop.set)
    async with running(settings, serving=True) as service:
        # The MCP library takes half a second to load, in which the first sandbox can start.
        front = await asyncio.to_thread(_load_front, service)
        if not settings.stdio:
            loop.add_signal_handler(signal.SIGTERM, lambda: (stop if drain.is_set() else drain).set())
            if not sys.stderr.isatty():  # on a terminal, this signal means that it has closed
                loop.add_signal_handler(signal.SIGHUP, lambda: service.background.spawn(service.reload()))
        serving = asyncio.create_task(front.serve(service) if settings.stdio else front.serve(service, drain))
        serving.add_done_callback(lambda _: stop.set())
        await stop.wait()
        serving.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await serving


def _load_front(service: Service) -> ModuleType:
    offer.check(service.settings)
    service.checks.append(offer.check)
    return importlib.import_module(f"orchestrator.front.{'stdio' if service.settings.stdio else 'http'}")

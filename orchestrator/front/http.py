"""Listens for HTTP, with or without TLS, and drains when asked to stop."""

import asyncio
import contextlib
import json
import socket
import ssl
import sys
from collections.abc import Iterator
from typing import Any

import structlog
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from orchestrator.agent.errors import Refusal
from orchestrator.front import tunnel
from orchestrator.front.app import App
from orchestrator.front.key import bearer_key, key_file
from orchestrator.front.site import Site, is_loopback
from orchestrator.front.unread import Stall
from orchestrator.front.web import MCP_PATH
from orchestrator.policy.settings import Settings
from orchestrator.sessions.service import Service

KEEP_ALIVE_SECONDS = 75  # longer than proxies keep an idle connection, so that they close it first
MAX_HEAD_BYTES = 1 << 20  # one read can hold 256 KB of body as well
POLL_SECONDS = 0.02

log = structlog.get_logger()


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `fumehood serve` handles them, so that clean-up always runs


def _bounded(seconds: float) -> type[HttpToolsProtocol]:
    """Uvicorn limits neither the time nor the size of a request's head, nor the time that an answer lies unread."""

    class Bounded(HttpToolsProtocol):
        _overdue: asyncio.TimerHandle | None = None
        _in_head = False
        _head_bytes = 0

        def _expect_head(self) -> None:
            self._overdue = self._overdue or self.loop.call_later(seconds, self.transport.abort)

        def _head_over(self) -> None:
            if self._overdue:
                self._overdue.cancel()
            self._overdue, self._head_bytes = None, 0

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._stall = Stall(transport, seconds)
            self._expect_head()

        def connection_lost(self, exc: Exception | None) -> None:
            self._head_over()
            self._stall.ended()
            super().connection_lost(exc)

        def pause_writing(self) -> None:
            self._stall.began()
            super().pause_writing()

        def resume_writing(self) -> None:
            self._stall.ended()
            super().resume_writing()

        def data_received(self, data: bytes | memoryview) -> None:
            if self.cycle is None or self.cycle.response_complete:
                self._expect_head()
            super().data_received(data)
            self._head_bytes += len(data) if self._overdue and self._in_head else 0
            if self._head_bytes > MAX_HEAD_BYTES:
                self.transport.abort()

        def on_message_begin(self) -> None:
            self._in_head = True
            self._expect_head()
            super().on_message_begin()

        def on_headers_complete(self) -> None:
            self._in_head = False
            self._head_over()
            super().on_headers_complete()

    return Bounded


def _listen(settings: Settings) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise Refusal(
            "NO_PORT",
            f"Can't listen on {settings.host}:{settings.port}: {error.strerror}. Try another --port.",
        ) from None


def _config(app: App, settings: Settings) -> uvicorn.Config:
    if bool(settings.tls_cert) != bool(settings.tls_key):
        raise Refusal("INVALID_SETTING", "TLS needs both --tls-cert and --tls-key.")
    config = uvicorn.Config(
        app,
        http=_bounded(settings.request_timeout),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # a URL may hold a ticket
        proxy_headers=False,
        server_header=False,
        limit_concurrency=settings.max_http_connections,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )
    config.load()
    if settings.tls_cert:
        config.ssl = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            config.ssl.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        except OSError as error:
            raise Refusal(
                "INVALID_SETTING",
                f"Can't use {settings.tls_cert} with {settings.tls_key}: {error.strerror}. Give a PEM certificate "
                "chain and its own key, with no passphrase.",
            ) from None
    return config


def _announce(settings: Settings, site: Site, key: str | None, first_start: bool) -> None:
    if not is_loopback(settings.host):
        if settings.no_auth:
            log.warning("no authentication: whoever reaches this port can run commands", host=settings.host)
        if not settings.tls_cert:
            log.warning(
                "no TLS: keys cross the network in the clear, unless a proxy adds it", host=settings.host
            )
    log.info("serving", url=site.local + MCP_PATH, console=f"{site.local}/console", auth=key is not None)
    # Logs often collect stdout too, so after the first start only a terminal is shown the key.
    if key and settings.auth_token is None and (first_start or sys.stdout.isatty()):
        url = (site.public or site.local) + MCP_PATH
        entry = {"type": "http", "url": url, "headers": {"Authorization": f"Bearer {key}"}}
        print(json.dumps({"mcpServers": {"fumehood": entry}}, indent=2), flush=True)


async def serve(service: Service, drain: asyncio.Event) -> None:
    """Returns once `drain` is set and the calls under way have ended."""
    settings = service.settings
    first_start = not key_file(settings).exists()
    with _listen(settings) as listener:
        site = Site(service, listener.getsockname()[1])
        app = App(service, site)
        server = _Uvicorn(_config(app, settings))
        tunnel_command = tunnel.command(settings, site)
        key = bearer_key(settings)
        await app.credentials.refresh()
        _announce(settings, site, key, first_start)
        tasks = [
            asyncio.create_task(server.serve([listener])),
            asyncio.create_task(app.credentials.refresh_forever()),
            *([asyncio.create_task(tunnel.keep_up(tunnel_command, service, site))] if tunnel_command else []),
            asyncio.create_task(_drained(app, service, drain)),
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            app.draining = True
            for task in tasks:
                task.cancel()
            await app.endpoint.close()
            await asyncio.wait(tasks)
            for each in getattr(server, "servers", ()):
                each.close()


async def _drained(app: App, service: Service, drain: asyncio.Event) -> None:
    await drain.wait()
    app.draining = True
    log.info("draining", requests=app.throttle.under_way.total())
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(service.settings.drain_timeout):
            while app.throttle.under_way.total():
                await asyncio.sleep(POLL_SECONDS)

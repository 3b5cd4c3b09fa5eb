"""MCP on stdin and stdout. Whoever started the process is the operator."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import structlog
from mcp.server.stdio import stdio_server

from orchestrator.agent.peer import Json
from orchestrator.front import protocol
from orchestrator.front.holder import Holder
from orchestrator.front.pipes import claim
from orchestrator.front.reply import LineReply
from orchestrator.front.shortcut import Shortcut
from orchestrator.sessions.service import Service
from orchestrator.tools.sessions import instructions

CALLER = Holder("stdio")

log = structlog.get_logger()


async def serve(service: Service) -> None:
    shortcut, calls = Shortcut(service), set[asyncio.Task[None]]()
    loop = asyncio.get_running_loop()

    def holder(ctx: protocol.Context) -> Holder:
        shortcut.vouch(CALLER.name, ctx, protocol.stamp(server, ctx))
        return CALLER

    def start(message: Json) -> bool:
        """Eagerly, so that the very next line can cancel it."""
        if job := shortcut.take(CALLER.name, message, CALLER, {}):
            calls.add(call := loop.create_task(job(reply), eager_start=True))
            call.add_done_callback(calls.discard)
        return job is not None

    def start_with_room(message: Json) -> bool:
        return len(calls) + 1 < service.settings.max_concurrency and start(message)

    async def for_the_sdk() -> AsyncIterator[str]:
        async for message, text in pipes.messages(start_with_room):
            if start(message):
                # A call lasts until its answer has left, so a client that stops reading is no longer read either.
                if len(calls) >= service.settings.max_concurrency:
                    await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
            else:
                await pipes.flush()
                yield text

    server = protocol.build(service, holder)
    server.instructions = instructions(service, CALLER.name, CALLER.grant)
    pipes: Any = await claim(service.settings.max_request_bytes)
    reply = LineReply(pipes)
    lines: Any = for_the_sdk()
    log.info("serving", transport="stdio", workspaces=list(service.workspaces.places))
    try:
        async with stdio_server(lines, pipes) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
    finally:
        shortcut.end(CALLER.name)

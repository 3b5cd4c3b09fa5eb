"""The catalog as an MCP server, for both protocol generations and any transport."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from orchestrator.agent.peer import Json
from orchestrator.front import asking
from orchestrator.front.holder import Holder
from orchestrator.sessions.service import Service
from orchestrator.tools import catalog
from orchestrator.tools.call import Call
from orchestrator.tools.declare import Risk, Tool
from orchestrator.tools.offer import Offer, declared

PROGRESS_SECONDS = 1.0

# Fumehood has only tools, but several clients ask for these regardless and report an error as a fault.
NOTHING: dict[str, types.Result] = {
    "resources/list": types.ListResourcesResult(resources=[]),
    "resources/templates/list": types.ListResourceTemplatesResult(resource_templates=[]),
    "prompts/list": types.ListPromptsResult(prompts=[]),
    "completion/complete": types.CompleteResult(completion=types.Completion(values=[])),
    "logging/setLevel": types.EmptyResult(),
}

Context = ServerRequestContext[Any]


def build(service: Service, holder: Callable[[Context], Holder]) -> Server[Any]:
    """`holder` says who made a request."""
    parking = asking.Parking()

    async def list_tools(ctx: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        schemas = Offer(service.settings, service.workspaces.places, holder(ctx).grant).schemas()
        return types.ListToolsResult(
            tools=[_listed(declared()[name], each) for name, each in schemas.items()]
        )

    async def call_tool(ctx: Context, params: types.CallToolRequestParams) -> Any:
        who = holder(ctx)
        headers = ctx.request.headers if ctx.request else {}
        call = Call(service, who.origin(dict(ctx.meta or {}), headers), who.grant)

        async def run() -> Json:
            return await result_of(call, params.name, params.arguments) | {"resultType": "complete"}

        exchange = None
        if ctx.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS:
            call.asker = asking.directly(ctx) if asking.can_ask(ctx) else None
        elif params.request_state is not None:
            exchange = parking.resume(call, params)
            call = exchange.call
        elif asking.can_ask(ctx):
            exchange = parking.begin(call, params, run)
        with contextlib.ExitStack() as while_it_runs:
            if ctx.meta and ctx.meta.get("progress_token") is not None:
                while_it_runs.callback(Reporter(call, partial(_report, ctx)).stop)
            return await (parking.outcome(exchange) if exchange else run())

    server: Server[Any] = Server(
        "fumehood",
        version=version("fumehood"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        get_tool_input_schema=lambda name: None,  # no argument travels in a header
    )
    for method, result in NOTHING.items():
        server.add_request_handler(method, types.RequestParams, partial(_constant, result))
    for method in ("resources/read", "prompts/get"):
        server.add_request_handler(method, types.RequestParams, _not_found)
    server.middleware.clear()  # tracing, which costs time on every call
    return server


def stamp(server: Server[Any], ctx: Context) -> Json:
    """What this request's revision adds to each result."""
    if ctx.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS:
        return {}
    return {"resultType": "complete", "_meta": {types.SERVER_INFO_META_KEY: server.server_info_stamp}}


async def _constant(result: types.Result, ctx: Context, params: types.RequestParams) -> types.Result:
    return result


async def _not_found(ctx: Context, params: types.RequestParams) -> types.Result:
    uri = (ctx.params or {}).get("uri")
    raise MCPError(types.INVALID_PARAMS, "Fumehood has only tools. Use read_file.", uri and {"uri": uri})


def _listed(tool: Tool, schema: Json) -> types.Tool:
    # No output schema: it would double the list, and some clients check refusals against it too.
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=schema,
        annotations=types.ToolAnnotations(
            read_only_hint=tool.risk is Risk.READ,
            destructive_hint=tool.risk is not Risk.READ and tool.name != "session_open",
            open_world_hint=tool.risk in (Risk.EXECUTE, Risk.NETWORK),
        ),
    )


async def result_of(call: Call, name: str, arguments: Json | None) -> Json:
    answer = await catalog.run(name, arguments or {}, call)
    return {
        "content": [{"type": "text", "text": answer.text}, *answer.blocks],
        "structuredContent": answer.data,
        "isError": answer.failed,
    }


class Reporter:
    """Reports a call's progress until it is stopped. Most calls end before the first report."""

    def __init__(self, call: Call, report: Callable[[float, str], Awaitable[None]]) -> None:
        self._call, self._report = call, report
        self._task: asyncio.Task[None] | None = None
        call.service.alarms.set(self._start, time.monotonic() + PROGRESS_SECONDS)

    def _start(self) -> None:
        self._task = asyncio.create_task(self._keep_reporting())

    async def _keep_reporting(self) -> None:
        for tick in itertools.count(1):
            await self._report(tick * PROGRESS_SECONDS, self._call.progress)
            await asyncio.sleep(PROGRESS_SECONDS)

    def stop(self) -> None:
        self._call.service.alarms.unset(self._start)
        if self._task:
            self._task.cancel()


async def _report(ctx: Context, progress: float, message: str) -> None:
    await ctx.session.report_progress(progress, message=message)

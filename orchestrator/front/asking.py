"""Puts a handler's yes-or-no question to the person, by MCP elicitation.

Answers come only from the protocol's own fields, which the client fills in. Tool arguments play no part.
"""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError

from orchestrator.agent.peer import Json
from orchestrator.tools.call import ASK_SECONDS, Asker, Call

MAX_PARKED = 64  # of one caller; a person has only so many dialogs open
NO_FIELDS = {"type": "object", "properties": {}}  # accepting is the whole answer
QUESTION = "question"


def can_ask(ctx: ServerRequestContext[Any]) -> bool:
    offer = ctx.session.client_capabilities and ctx.session.client_capabilities.elicitation
    return bool(offer and (offer.form is not None or offer.url is None))


def elicitation(question: str) -> Json:
    return {"method": "elicitation/create", "params": {"message": question, "requestedSchema": NO_FIELDS}}


def directly(ctx: ServerRequestContext[Any]) -> Asker:
    """On the older revisions, the server sends a request of its own."""

    async def ask(question: str) -> bool | None:
        try:
            return (await ctx.session.elicit_form(question, NO_FIELDS, ctx.request_id)).action == "accept"
        except MCPError, ValueError:
            return None

    return ask


@dataclass
class Exchange:
    """One call on revision 2026-07-28, where each question ends a request and its answer starts the next."""

    call: Call
    request: tuple[object, ...]  # who asked for what; a retry must be the same
    task: asyncio.Task[Json] = field(init=False)
    # The next question, with the future that takes its answer.
    asked: asyncio.Future[tuple[str, asyncio.Future[bool]]] = field(default_factory=asyncio.Future)

    async def ask(self, question: str) -> bool | None:
        if self.asked.done():
            return None  # an earlier question, which its asker gave up, is still before the person
        answer: asyncio.Future[bool] = asyncio.Future()
        self.asked.set_result((question, answer))
        return await answer


class Parking:
    """Handlers wait here for the client's retry, so that nothing runs twice."""

    def __init__(self) -> None:
        self._parked: dict[str, tuple[Exchange, asyncio.TimerHandle]] = {}

    def begin(
        self, call: Call, params: types.CallToolRequestParams, run: Callable[[], Coroutine[Any, Any, Json]]
    ) -> Exchange:
        exchange = Exchange(call, _request(call, params))
        theirs = sum(each.request[0] == call.origin.caller for each, _ in self._parked.values())
        call.asker = exchange.ask if theirs < MAX_PARKED else None
        exchange.task = asyncio.create_task(run())
        return exchange

    def resume(self, call: Call, params: types.CallToolRequestParams) -> Exchange:
        state = params.request_state or ""
        if state not in self._parked or self._parked[state][0].request != _request(call, params):
            raise MCPError(
                types.INVALID_PARAMS,
                "This requestState is unknown, used or expired. The call may have run in part; check before "
                "repeating it.",
            )
        exchange, expiry = self._parked.pop(state)
        expiry.cancel()
        exchange.call.grant = call.grant
        # With no answer in the retry, the same question is simply put again.
        if isinstance(response := (params.input_responses or {}).get(QUESTION), types.ElicitResult):
            _, answer = exchange.asked.result()
            exchange.asked = asyncio.Future()
            if not answer.done():
                answer.set_result(response.action == "accept")
        return exchange

    async def outcome(self, exchange: Exchange) -> Json:
        """The call's result, or else its next question."""
        either: list[asyncio.Future[Any]] = [exchange.task, exchange.asked]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            exchange.task.cancel()
            raise
        if not exchange.asked.done():
            return exchange.task.result()
        state = secrets.token_urlsafe(32)
        expiry = asyncio.get_running_loop().call_later(ASK_SECONDS, self._expire, state)
        self._parked[state] = exchange, expiry
        return {
            "resultType": "input_required",
            "inputRequests": {QUESTION: elicitation(exchange.asked.result()[0])},
            "requestState": state,
        }

    def _expire(self, state: str) -> None:
        self._parked.pop(state)[0].task.cancel()


def _request(call: Call, params: types.CallToolRequestParams) -> tuple[object, ...]:
    return call.origin.caller, call.origin.ticket, params.name, params.arguments or {}

"""A short way for tool calls.

The SDK passes each message through up to eight tasks, which costs as much as a short command. Here a call runs in one.
The SDK still opens, vouches for and ends every connection, and gets any message that is not exactly a well-formed
call like one that it has just let through.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from orchestrator.agent.peer import Json
from orchestrator.front import asking, protocol
from orchestrator.front.holder import Holder
from orchestrator.front.reply import Reply
from orchestrator.sessions.service import Service
from orchestrator.tools.call import Call

VOUCHED_SECONDS = 60  # then one call goes through the SDK again, which also keeps the session from idling out
CALL_FIELDS = {"name", "arguments", "_meta"}
ENVELOPE = "io.modelcontextprotocol/"  # on the new revision, `_meta` repeats the handshake under this prefix

Job = Callable[[Reply], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class Vouched:
    until: float
    can_ask: bool
    envelope: Json
    stamp: Json  # what the revision adds to each result


class Shortcut:
    """Every connection here is the same credential's."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._vouched: dict[str, Vouched] = {}
        self._running: dict[tuple[str, str | int], asyncio.Task[Any]] = {}
        self._questions: dict[tuple[str, str], asyncio.Future[object]] = {}

    def vouch(self, connection: str, ctx: protocol.Context, stamp: Json) -> None:
        """The SDK has just let a request of this connection through."""
        now = time.monotonic()
        self._vouched = {name: each for name, each in self._vouched.items() if each.until > now}
        until = now + min(VOUCHED_SECONDS, self._service.settings.max_age / 2)
        envelope = _envelope((ctx.params or {}).get("_meta") or {})
        self._vouched[connection] = Vouched(until, asking.can_ask(ctx), envelope, stamp)

    def end(self, connection: str) -> None:
        self._vouched.pop(connection, None)
        for key in [key for key in self._running if key[0] == connection]:
            self._cancel(key)

    def _cancel(self, key: tuple[str, str | int]) -> None:
        if running := self._running.pop(key, None):
            running.cancel()

    def take(
        self, connection: str, message: object, holder: Holder, headers: Mapping[str, str]
    ) -> Job | None:
        """None leaves the message to the SDK."""
        if not isinstance(message, dict):
            return None
        if message.get("method") == "tools/call":
            vouched, key = self._vouched.get(connection), (connection, message.get("id", ""))
            if not (vouched and _is_plain(message, vouched)) or key in self._running:
                return None
            params = message["params"]
            call = Call(self._service, holder.origin(params.get("_meta", {}), headers), holder.grant)
            return partial(self._serve, call, key, params, vouched)
        match message:
            case {"method": "notifications/cancelled", "params": {"requestId": str() | int() as number}}:
                self._cancel((connection, number))
            case {"id": str(number), **rest} if "method" not in rest:
                if (answer := self._questions.get((connection, number))) and not answer.done():
                    answer.set_result(rest)
                    return lambda reply: reply.acknowledge()
        return None

    async def _serve(
        self, call: Call, key: tuple[str, str | int], params: Json, vouched: Vouched, reply: Reply
    ) -> None:
        answer = None
        call.asker = partial(self._ask, reply, key[0]) if vouched.can_ask else None
        token = params.get("_meta", {}).get("progressToken")

        task = asyncio.current_task()
        assert task
        self._running[key], silent = task, token is None and reply.may_idle
        reporter = None if silent else protocol.Reporter(call, partial(_report, reply, token))
        try:
            result = await protocol.result_of(call, params["name"], params.get("arguments"))
            answer = {"id": key[1], "result": result | vouched.stamp}
        except asyncio.CancelledError:
            if self._running.get(key) is task or task.uncancel():  # not by its client, or not only
                raise
        finally:
            if reporter:
                reporter.stop()
            if self._running.get(key) is task:
                del self._running[key]
        await reply.finish(answer)  # a cancelled call gets none

    async def _ask(self, reply: Reply, connection: str, question: str) -> bool | None:
        number = f"question-{secrets.token_urlsafe(16)}"
        answer = self._questions[connection, number] = asyncio.get_running_loop().create_future()
        try:
            await reply.event({"id": number, **asking.elicitation(question)})
            match await answer:
                case {"result": {"action": str(action)}}:
                    return action == "accept"
            return None
        finally:
            del self._questions[connection, number]


async def _report(reply: Reply, token: object, progress: float, message: str) -> None:
    update = {"progressToken": token, "progress": progress, "message": message}
    await reply.event(None if token is None else {"method": "notifications/progress", "params": update})


def _envelope(meta: Mapping[str, Any]) -> Json:
    return {key: value for key, value in meta.items() if key.startswith(ENVELOPE)}


def _is_plain(message: Json, vouched: Vouched) -> bool:
    return (
        vouched.until > time.monotonic()
        and message.get("jsonrpc") == "2.0"
        and type(message.get("id")) in (str, int)
        and isinstance(params := message.get("params"), dict)
        and params.keys() <= CALL_FIELDS
        and isinstance(params.get("name"), str)
        and isinstance(params.get("arguments", {}), dict)
        and isinstance(meta := params.get("_meta", {}), dict)
        and isinstance(meta.get("progressToken", 0), (str, int))
        and _envelope(meta) == vouched.envelope
        and not (vouched.stamp and vouched.can_ask)  # the new revision asks through the SDK's own results
    )

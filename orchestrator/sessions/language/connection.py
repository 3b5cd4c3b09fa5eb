"""LSP over a channel of the agent's stream. The other end runs project code: its messages are capped and checked."""

import asyncio
import contextlib
import itertools
import json
import logging
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from lsprotocol import types
from pygls.client import JsonRPCClient
from pygls.protocol import JsonRPCProtocol, JsonRPCRequestMessage

from orchestrator.agent.channel import Channel
from orchestrator.agent.errors import Refusal
from orchestrator.agent.peer import Json
from orchestrator.sessions.language.capabilities import CONVERTER, LOCATING, Feature

MAX_HEADER_BYTES = 8 << 10
MAX_MESSAGE_BYTES = 16 << 20  # about 80,000 references
MAX_UNSENT_BYTES = 64 << 20  # past this, the server has stopped reading
THREAD_BYTES = 128 << 10  # a longer message is parsed off the loop, which other sessions share
MESSAGE_CHARS = 1000  # of a server's error

_to_json = json.JSONEncoder(check_circular=False).encode
_TRY_AGAIN = (-32800, -32801, -32802)  # the server dropped the request, as after a change

# It logs whole messages, which hold the project's files.
logging.getLogger("pygls").setLevel(logging.CRITICAL + 1)


class Gone(Exception):
    """The connection has ended."""


class Dropped(Refusal):
    """The same request may well succeed now."""


class _Protocol(JsonRPCProtocol):
    def get_message_type(self, method: str) -> type[Any] | None:
        return types.METHOD_TO_TYPES.get(method, (None,))[0]


class _Asked(NamedTuple):
    method: str
    outcome: asyncio.Future[Any]


class Connection:
    def __init__(self, name: str, channel: Channel, handlers: dict[str, Callable[[Any], Any]]) -> None:
        """`handlers` take the server's requests and notifications. It is told that any other is unknown."""
        self.violation: str | None = None
        self._name = name
        self._channel = channel
        self._handlers = handlers
        self._protocol = JsonRPCClient(_Protocol, lambda: CONVERTER).protocol
        self._protocol.set_writer(self, include_headers=False)
        self._protocol.fm.features.update(handlers)
        self._numbers = itertools.count()
        self._waiting: dict[int, _Asked] = {}
        self._unread = bytearray()
        self._unsent = bytearray()
        self._sending: asyncio.Task[None] | None = None
        self._closed = False

    def notify(self, method: str, params: object) -> None:
        self._protocol.notify(method, params)

    async def request(self, method: str, params: object) -> Any:
        """Not through pygls, whose futures are made for threads and cost a tenth of a warm call."""
        if self._closed:
            raise Gone
        number, outcome = next(self._numbers), asyncio.get_running_loop().create_future()
        message = {"jsonrpc": "2.0", "id": number, "method": method}
        if params is not None:
            message["params"] = params if isinstance(params, dict) else CONVERTER.unstructure(params)
        self._waiting[number] = _Asked(method, outcome)
        try:
            self.write(_to_json(message).encode())
            return await outcome
        except asyncio.CancelledError:
            self.notify(types.CANCEL_REQUEST, types.CancelParams(number))
            raise
        finally:
            del self._waiting[number]

    def write(self, body: bytes) -> None:
        """For pygls too, which can't wait."""
        data = b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
        if len(self._unsent) > MAX_UNSENT_BYTES:
            self.violation = "it stopped reading its input"
            self.close()
        if not self._sending and len(data) <= self._channel.room:
            self._channel.put(data)
        elif not self._closed:
            self._unsent += data
            self._sending = self._sending or asyncio.create_task(self._send())

    async def _send(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            while self._unsent:
                data, self._unsent = bytes(self._unsent), bytearray()
                await self._channel.write(data)
        self._sending = None

    def close(self) -> None:
        self._closed = True
        self._channel.close()
        for asked in self._waiting.values():
            _conclude(asked, Gone())

    async def listen(self) -> None:
        """Until the server's output ends, or stops being LSP."""
        try:
            while data := await self._channel.read(self._take):
                self._unread += data
                while (body := _take_message(self._unread)) is not None:
                    large = len(body) > THREAD_BYTES
                    (await asyncio.to_thread(self._parse, body) if large else self._parse(body))()
        except Exception as error:  # whatever the parsers make of hostile bytes
            self._blame(error)
        finally:
            self.close()

    def _take(self, data: bytes) -> int:
        """What `listen` would do with short messages, without waking it."""
        if len(self._unread) + len(data) > THREAD_BYTES:
            return 0
        self._unread += data
        try:
            while self._unread and (body := _take_message(self._unread)) is not None:
                self._parse(body)()
        except Exception as error:
            self._blame(error)
            self.close()
        return len(data)

    def _blame(self, error: Exception) -> None:
        self.violation = str(error) if isinstance(error, _Violation) else "it sent a message that is not LSP"

    def _parse(self, body: bytes) -> Callable[[], object]:
        """Safe in a thread. It returns what to do about the message, on the loop."""
        data = json.loads(body)
        number, method = data.get("id"), data.get("method")
        if method is None:
            asked = self._waiting.get(number)  # none if it was cancelled
            return partial(_conclude, asked, self._outcome(asked.method, data)) if asked else _nothing
        if method in self._handlers:
            message = self._protocol.structure_message(data | {"jsonrpc": "2.0"})
        elif number is None:
            return _nothing
        else:
            message = JsonRPCRequestMessage(number, str(method), "2.0", None)
        return partial(self._protocol.handle_message, message)

    def _outcome(self, method: str, answer: Json) -> Any:
        """A result, or else a refusal."""
        try:
            if answer.get("error") is not None:
                error = CONVERTER.structure(answer["error"], types.ResponseError)
                kind = Dropped if error.code in _TRY_AGAIN else Refusal
                return kind("LANGUAGE_SERVER_ERROR", f"{self._name}: {error.message[:MESSAGE_CHARS]}")
            if method in LOCATING:
                return answer.get("result")
            if method == types.INITIALIZE:
                # lsprotocol can't read some real servers' notebook capabilities, so only those in use get to it.
                offered = answer["result"]["capabilities"]
                answer["result"] = {
                    "capabilities": {name: offered[name] for name in offered if _is_used(name)}
                }
            response = types.METHOD_TO_TYPES.get(method, (None, None))[1]
            return response and CONVERTER.structure(answer | {"jsonrpc": "2.0"}, response).result
        except Exception:
            return Refusal("BAD_REPLY", f"{self._name}: its answer does not follow the protocol.")


def _conclude(asked: _Asked, outcome: object) -> None:
    if asked.outcome.done():
        return
    if isinstance(outcome, Exception):
        asked.outcome.set_exception(outcome)
    else:
        asked.outcome.set_result(outcome)


def _nothing() -> None:
    """For a message that needs no action."""


def _is_used(capability: str) -> bool:
    return any(capability.lower() == feature.capability.replace("_", "") for feature in Feature)


class _Violation(Exception):
    pass


def _take_message(buffer: bytearray) -> bytes | None:
    if (end := buffer.find(b"\r\n\r\n", 0, MAX_HEADER_BYTES)) < 0 and len(buffer) < MAX_HEADER_BYTES:
        return None
    digits = buffer[: max(end, 0)].lower().partition(b"content-length:")[2].partition(b"\n")[0].strip()
    if not digits.isdigit():
        raise _Violation("its output is not LSP. Does its command need --stdio?")
    start, length = end + 4, int(digits)
    if length > MAX_MESSAGE_BYTES:
        raise _Violation(f"it sent a message of over {MAX_MESSAGE_BYTES >> 20} MB")
    if len(buffer) < start + length:
        return None
    body = bytes(buffer[start : start + length])
    del buffer[: start + length]
    return body

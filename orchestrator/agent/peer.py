"""One end of the stream. Both ends make calls and open channels; neither trusts the other's frames."""

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from orchestrator.agent.channel import Channel
from orchestrator.agent.errors import Refusal, StreamClosed
from orchestrator.agent.frames import MAX_FRAME_BYTES, Decoder, Kind, ProtocolError, encode

Json = dict[str, Any]
Handler = Callable[[str, Json], Awaitable[Json]]

MAX_OPEN = 1024  # calls being served, and channels, on one stream
MAX_UNSENT_BYTES = 4 * MAX_FRAME_BYTES  # past this, the other side has stopped reading
MAX_MESSAGE_CHARS = 8000  # of an error's message, which ends up in a model's context
BULK = "content"  # this field of a reply follows the JSON as plain UTF-8: escaping a file takes longer than reading it

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_from_json = json.JSONDecoder().decode


class Peer(asyncio.Protocol):
    """`handler` serves the other side's calls. The two ends pass different values of `leads`."""

    def __init__(self, handler: Handler, *, leads: bool) -> None:
        self.handler = handler
        self.closed = asyncio.Event()
        self.violation: str | None = None
        self._leads = leads
        self._numbers = itertools.count(1 if leads else 2, 2)
        self._called = 0  # the latest call's number
        self._decoder = Decoder()
        self._transport: asyncio.WriteTransport | None = None
        self._waiting: dict[int, asyncio.Future[Json]] = {}
        self._serving: dict[int, asyncio.Task[None]] = {}
        self._channels: dict[int, Channel] = {}

    async def call(self, operation: str, /, **arguments: Any) -> Json:
        """Run an operation on the other side. Cancelling this cancels it there."""
        if self.closed.is_set():
            raise StreamClosed
        number = self._called = next(self._numbers)
        self._send(Kind.CALL, number, _payload([operation, arguments]))
        reply: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._waiting[number] = reply
        try:
            return await reply
        finally:
            if self._waiting.pop(number, None) is not None:
                self._send(Kind.CANCEL, number)

    def open_channel(self) -> Channel:
        """Name its `number` in a call, and write only after that call has returned."""
        return self._add_channel(next(self._numbers))

    def accept_channel(self, number: int) -> Channel:
        """Take up a channel that the other side opened and named in a call."""
        if not 0 < number < 1 << 32 or number % 2 == self._leads or number in self._channels:
            raise Refusal("BAD_CHANNEL", "That channel number is not the caller's to use.")
        return self._add_channel(number)

    def close(self) -> None:
        if self.closed.is_set():
            return
        self.closed.set()
        if self._transport:
            self._transport.abort()
        for reply in self._waiting.values():
            if not reply.done():
                reply.set_exception(StreamClosed())
        for task in self._serving.values():
            task.cancel()
        for channel in list(self._channels.values()):
            channel.close()

    def connection_made(self, transport: Any) -> None:
        # Frames leave by the latest transport that can write, and the loss of any transport ends the stream.
        if hasattr(transport, "write"):
            self._transport = transport

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def data_received(self, data: bytes) -> None:
        try:
            for frame in self._decoder.feed(data):
                if not self.closed.is_set():
                    self._receive(*frame)
        except (ProtocolError, ValueError, RecursionError) as error:
            self.violation = str(error) if isinstance(error, ProtocolError) else "a frame that is not JSON"
            self.close()

    def _receive(self, kind: Kind, number: int, payload: bytes) -> None:
        if kind >= Kind.DATA:
            # Frames still in flight when a channel closed arrive for an unknown number.
            if channel := self._channels.get(number):
                channel.receive(kind, payload)
            return
        head, has_bulk, bulk = payload.partition(b"\0")
        match kind, _from_json(head.decode() or "null"):
            case Kind.REPLY, dict(result):
                if has_bulk:
                    result[BULK] = bulk.decode(errors="replace")
                if reply := self._answered(number):
                    reply.set_result(result)
            case Kind.ERROR, [str(code), str(message)]:
                if reply := self._answered(number):
                    reply.set_exception(Refusal(code[:64], message[:MAX_MESSAGE_CHARS]))
            case Kind.CALL, [str(operation), dict(arguments)] if number not in self._serving:
                if len(self._serving) >= MAX_OPEN:
                    self._send(Kind.ERROR, number, _payload(["BUSY", "Too many calls at once. Try again."]))
                    return
                serving = self._serve(number, operation, arguments)
                task = self._serving[number] = asyncio.create_task(serving, eager_start=True)
                task.add_done_callback(lambda _: self._serving.pop(number))
            case Kind.CANCEL, None:
                if number in self._serving:
                    self._serving[number].cancel()
            case _:
                raise ProtocolError(f"a malformed {kind.name} frame")

    def _answered(self, number: int) -> asyncio.Future[Json] | None:
        reply = self._waiting.pop(number, None)
        if not reply and (
            number % 2 != self._leads or number > self._called
        ):  # else it crossed a cancellation
            raise ProtocolError("an answer to a call that was never made")
        return reply if reply and not reply.done() else None

    async def _serve(self, number: int, operation: str, arguments: Json) -> None:
        try:
            result = await self.handler(operation, arguments)
            bulk = result.pop(BULK) if isinstance(result.get(BULK), str) else None
            self._send(Kind.REPLY, number, _payload(result, bulk))
        except Refusal as refusal:
            self._send(Kind.ERROR, number, _payload([refusal.code, refusal.message]))
        except Exception as error:
            # The server's exceptions may hold secrets, so the agent learns only their type.
            cause = type(error).__name__ if self._leads else repr(error)
            self._send(Kind.ERROR, number, _payload(["INTERNAL", f"{operation} failed: {cause}"]))

    def _add_channel(self, number: int) -> Channel:
        if self.closed.is_set():
            raise StreamClosed
        if len(self._channels) >= MAX_OPEN:
            raise Refusal("BUSY", f"This sandbox has {MAX_OPEN} channels open. Close some first.")
        channel = self._channels[number] = Channel(number, self._send, partial(self._channels.pop, number))
        return channel

    def _send(self, kind: Kind, number: int, payload: bytes = b"") -> None:
        if self._transport and not self.closed.is_set() and not self._transport.is_closing():
            self._transport.write(encode(kind, number, payload))
            if self._transport.get_write_buffer_size() > MAX_UNSENT_BYTES:
                self.violation = "it stopped reading its stream"
                self._transport.abort()


def _payload(value: object, bulk: str | None = None) -> bytes:
    payload = _to_json(value).encode()
    if bulk is not None:
        payload += b"\0" + bulk.encode(errors="replace")
    if len(payload) > MAX_FRAME_BYTES:
        raise Refusal("TOO_LARGE", f"A call or result is limited to {MAX_FRAME_BYTES >> 20} MB. Split it up.")
    return payload

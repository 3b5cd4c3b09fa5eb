"""Relays HTTP/1 one request at a time, so that each is checked, gets its secret, and has its answer masked."""

import asyncio
import contextlib
import itertools
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import h11
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from orchestrator.agent.errors import Refusal
from orchestrator.egress import credentials
from orchestrator.egress.credentials import Mask
from orchestrator.egress.route import Route
from orchestrator.egress.rules import Denied, Unreachable, match_request
from orchestrator.egress.streams import BROKEN, copy, end, read, together
from orchestrator.policy import hosts

MAX_HEAD_BYTES = 128 << 10
EVENTS_IN_A_TURN = (
    64  # a host that sends tiny chunks fast never makes a read wait, and would stall the server
)
LINGER_SECONDS = 1  # to take the rest of a refused request, whose sender may not read before it is done

# With these, a server would act on another method, path or host than the one that was checked.
OVERRIDES = {
    *(b"x-http-method", b"x-http-method-override", b"x-method-override"),
    *(b"x-original-url", b"x-rewrite-url", b"x-forwarded-host"),
}

Headers = list[tuple[bytes, bytes]]


class Side:
    """One end of an HTTP/1 conversation."""

    def __init__(self, stream: ByteStream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.http = h11.Connection(role, MAX_HEAD_BYTES)
        self._events = itertools.count(1)

    async def next(self) -> Any:
        if not next(self._events) % EVENTS_IN_A_TURN:
            await asyncio.sleep(0)
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await read(self.stream))
        return event

    async def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            await self.stream.send(data)


def header(message: h11.Request | h11.Response, name: bytes) -> bytes:
    return b",".join(value for key, value in message.headers if key == name)


def _without(headers: Headers, names: Iterable[bytes]) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]


def prepare(route: Route, request: h11.Request, *, tls: bool) -> tuple[h11.Request, Mask]:
    """The request as it may go out, and the mask for its response."""
    target, headers = request.target.decode("latin-1"), request.headers.raw_items()
    if not request.http_version.startswith(b"1."):
        raise Denied("it speaks HTTP/2 without TLS, whose host names can't be checked")
    if request.method == b"CONNECT":
        raise Denied("it asks the host for a tunnel to another")
    if header(request, b"content-length") and header(request, b"transfer-encoding"):
        raise Denied("its HTTP request gives two lengths")
    try:
        if not target.startswith("/") and target != "*":
            url = urlsplit(target)
            route.check_name("HTTP Host", hosts.split(url.netloc)[0])
            target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        if named := header(request, b"host"):
            route.check_name("HTTP Host", hosts.split(named.decode("latin-1"))[0])
        else:
            headers = [(b"Host", hosts.join(route.host, route.port).encode()), *_without(headers, [b"host"])]
    except ValueError:
        raise Denied("its HTTP Host is malformed") from None
    guards = route.guards()
    if guards or header(request, b"upgrade").lower() != b"websocket":
        headers = _without(headers, [b"upgrade"])  # what follows an upgrade can't be checked
    secrets: set[bytes] = set()
    if guards:
        rule = match_request(guards, request.method.decode(), target)
        headers = _without(headers, OVERRIDES)
        try:
            known = [(each, credentials.read_secret(each)) for each in guards if each.has_secret]
        except Refusal:
            raise Unreachable(
                "the gate can't read this host's secret; the operator should check it"
            ) from None
        for each, secret in known:
            secrets |= credentials.spellings(each, secret)
            if each is rule:
                if not tls and not rule.plain_http:
                    raise Denied("this host's secret is only sent over TLS", "Use https://.")
                headers = _without(headers, [rule.header.lower().encode()])
                headers.append((rule.header.encode(), credentials.header_value(rule, secret).encode()))
    if secrets:
        headers = [*_without(headers, [b"accept-encoding"]), (b"Accept-Encoding", b"identity")]
    return h11.Request(method=request.method, target=target.encode("latin-1"), headers=headers), Mask(secrets)


def masked[R: h11.Response | h11.InformationalResponse](response: R, mask: Mask) -> R:
    if mask and any(
        name == b"content-encoding" and value.lower() != b"identity" for name, value in response.headers
    ):
        raise Denied("the host compressed its answer against the gate's wish, so its secret can't be masked")
    headers = [(mask.whole(name), mask.whole(value)) for name, value in response.headers.raw_items()]
    return type(response)(
        status_code=response.status_code, headers=headers, reason=mask.whole(response.reason)
    )


async def relay(route: Route, near: ByteStream, *, tls: bool) -> None:
    client, server = Side(near, h11.SERVER), None
    try:
        while isinstance(request := await _next_request(client, server), h11.Request):
            request, mask = prepare(route, request, tls=tls)
            server = server or Side(await route.secured() if tls else route.stream, h11.CLIENT)
            await _exchange(client, server, request, mask)
            if client.http.our_state is h11.SWITCHED_PROTOCOL:
                route.opaque = True
                return await _splice(client, server)
            if any(set(side.http.states.values()) != {h11.DONE} for side in (client, server)):
                return None
            client.http.start_next_cycle()
            server.http.start_next_cycle()
    except (Denied, Unreachable) as error:
        explanation = route.refuse(error)
        if client.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            raise ConnectionResetError from None
        await _answer(client, 403 if isinstance(error, Denied) else 502, explanation)
    except h11.ProtocolError:
        raise ConnectionResetError from None


async def _next_request(client: Side, server: Side | None) -> object:
    """None if the host hangs up first, which the client must learn before it reuses the connection."""
    request = asyncio.ensure_future(client.next())
    waits = [request, *([asyncio.ensure_future(_hangs_up(server))] if server else [])]
    try:
        done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        return request.result() if done == {request} else None
    except h11.RemoteProtocolError:
        raise Denied("its HTTP request is malformed, or not HTTP/1") from None
    finally:
        await end(*waits)


async def _hangs_up(server: Side) -> None:
    with contextlib.suppress(*BROKEN):
        await server.stream.receive()


async def _exchange(client: Side, server: Side, request: h11.Request, mask: Mask) -> None:
    async def upload() -> None:
        while isinstance(event := await client.next(), h11.Data):
            try:
                await server.send(event)
            except BROKEN:
                return  # the host may have answered early
        with contextlib.suppress(*BROKEN):
            await server.send(h11.EndOfMessage())
        # A client that gives up must not leave the host's connection waiting for its answer.
        if early := await read(client.stream):
            client.http.receive_data(early)
        elif isinstance(server.stream, TLSStream):
            raise ConnectionResetError
        else:
            await server.stream.send_eof()

    async def download() -> None:
        while True:
            event = await server.next()
            if isinstance(event, h11.Response | h11.InformationalResponse):
                await client.send(masked(event, mask))
            elif isinstance(event, h11.Data):
                await client.send(h11.Data(mask.feed(event.data)) if mask else event)
            else:
                break
        if isinstance(event, h11.EndOfMessage):
            await client.send(h11.Data(mask.flush()))
            await client.send(h11.EndOfMessage())

    await server.send(request)
    uploading, downloading = asyncio.ensure_future(upload()), asyncio.ensure_future(download())
    try:
        await asyncio.wait([uploading, downloading], return_when=asyncio.FIRST_COMPLETED)
        if not downloading.done():
            uploading.result()
        await downloading
    finally:
        await end(uploading, downloading)


async def _splice(client: Side, server: Side) -> None:
    for source, sink in ((client, server), (server, client)):
        if early := source.http.trailing_data[0]:
            await sink.stream.send(early)
    await together(copy(client.stream, server.stream), copy(server.stream, client.stream))


async def _answer(client: Side, status: int, text: str) -> None:
    body = f"Fumehood: {text}\n".encode()
    headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(body))), ("Connection", "close")]
    await client.send(h11.Response(status_code=status, headers=headers, reason=HTTPStatus(status).phrase))
    with contextlib.suppress(h11.LocalProtocolError):  # the answer to HEAD has no body
        await client.send(h11.Data(body))
    with contextlib.suppress(h11.ProtocolError, TimeoutError):
        async with asyncio.timeout(LINGER_SECONDS):
            while client.http.their_state is h11.SEND_BODY:
                await client.next()

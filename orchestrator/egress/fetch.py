"""One HTTP request made by the server for a session, under the rules that its commands have."""

import contextlib
from dataclasses import dataclass
from urllib.parse import quote, urljoin, urlsplit

import h11

from orchestrator.agent.errors import Refusal
from orchestrator.egress import http
from orchestrator.egress.passage import Passage
from orchestrator.egress.route import Route
from orchestrator.egress.rules import Denied, Unreachable
from orchestrator.egress.streams import BROKEN
from orchestrator.policy import hosts

MAX_REDIRECTS = 10
PORTS = {"http": 80, "https": 443}
FRAMING = {
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "accept-encoding",
    "upgrade",
    "expect",
}
KEPT_ELSEWHERE = {"accept", "accept-language", "range", "user-agent"}  # any other may be a credential


@dataclass(frozen=True)
class Fetched:
    url: str
    status: int
    headers: dict[str, str]
    body: bytes
    whole: bool


async def fetch(
    passage: Passage, method: str, url: str, headers: dict[str, str], body: bytes, most: int
) -> Fetched:
    """Reads up to `most` bytes of the answer. Only a GET follows redirects, each through the gate."""
    headers = {"user-agent": "fumehood", "accept": "*/*"} | {
        name.lower(): value for name, value in headers.items() if name.lower() not in FRAMING
    }
    for _ in range(MAX_REDIRECTS + 1):
        origin, target = _parse(url)
        scheme, host, port = origin
        framing = {"host": hosts.join(host, None if port == PORTS[scheme] else port), "connection": "close"}
        framing |= {"accept-encoding": "identity"} | (
            {} if method == "GET" else {"content-length": str(len(body))}
        )
        try:
            request = h11.Request(method=method, target=target, headers=list((framing | headers).items()))
        except h11.ProtocolError, ValueError:
            raise Refusal(
                "INVALID_ARGUMENT", "A header's name and value must each be one line of ASCII."
            ) from None
        route = await passage.open(host, port)
        try:
            async with route.held():
                answer = await _exchange(route, url, request, body, most, tls=scheme == "https")
        except (Denied, Unreachable) as error:
            raise type(error)(route.refuse(error)) from None
        except (*BROKEN, h11.ProtocolError):
            raise Unreachable(route.refuse(Unreachable("its answer broke off, or is not HTTP"))) from None
        if (
            method != "GET"
            or answer.status not in (301, 302, 303, 307, 308)
            or "location" not in answer.headers
        ):
            return answer
        with contextlib.suppress(ValueError):
            url = urljoin(url, answer.headers["location"])
        if _parse(url)[0] != origin:
            headers = {name: value for name, value in headers.items() if name in KEPT_ELSEWHERE}
    raise Unreachable(f"The address redirects more than {MAX_REDIRECTS} times.")


def _parse(url: str) -> tuple[tuple[str, str, int], str]:
    with contextlib.suppress(ValueError, KeyError):
        parts = urlsplit(url.strip())
        host, port = hosts.split(parts.netloc)
        usual = PORTS[parts.scheme]
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        return (parts.scheme, host, port or usual), quote(target, safe="%/?:@!$&'()*+,;=[]")
    raise Refusal(
        "INVALID_ARGUMENT",
        "The address, or one that it redirects to, must look like https://host/path, with no user name.",
    )


async def _exchange(
    route: Route, url: str, request: h11.Request, body: bytes, most: int, *, tls: bool
) -> Fetched:
    request, mask = http.prepare(route, request, tls=tls)
    server = http.Side(await route.secured() if tls else route.stream, h11.CLIENT)
    route.meter(len(request.target) + sum(len(value) for _, value in request.headers) + len(body), 0)
    for event in (request, h11.Data(body), h11.EndOfMessage()):
        await server.send(event)
    while not isinstance(response := await server.next(), h11.Response):
        pass
    response, content = http.masked(response, mask), bytearray()
    while len(content) <= most and isinstance(part := await server.next(), h11.Data):
        route.meter(0, len(part.data))
        content += mask.feed(part.data)
    if len(content) <= most:
        content += mask.flush()
    headers: dict[str, str] = {}
    for name, value in ((name.decode(), value.decode(errors="replace")) for name, value in response.headers):
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return Fetched(url, response.status_code, headers, bytes(content[:most]), len(content) <= most)

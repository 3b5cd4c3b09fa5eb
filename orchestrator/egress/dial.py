"""Looks names up and opens connections, directly or through a company proxy. It decides nothing."""

import asyncio
import base64
import contextlib
import os
import socket
import ssl
from collections.abc import Sequence
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

import anyio
import h11
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream
lazy from dns import asyncresolver, exception, nameserver

from orchestrator.egress.rules import Unreachable
from orchestrator.egress.streams import BROKEN, Far
from orchestrator.policy import hosts
from orchestrator.policy.hosts import Address

RESOLVE_SECONDS = 10
CONNECT_SECONDS = 10  # for each address, and for a handshake
MAX_ADDRESSES = 4  # tried for one connection


class Dialer:
    """The only code of the gate that touches the network."""

    async def resolve(self, name: str, servers: Sequence[str]) -> list[Address]:
        """Empty if it does not resolve."""
        try:
            async with asyncio.timeout(RESOLVE_SECONDS):
                found = await (_ask_servers(name, servers) if servers else _ask_system(name))
        except OSError:
            return []
        return [ip_address(hosts.normalise(text.partition("%")[0])) for text in dict.fromkeys(found)]

    async def connect(self, host: str, port: int) -> ByteStream:
        """`host` is an address, unless the operator chose it: the proxy, or where the host's ports are."""
        loop, failure = asyncio.get_running_loop(), OSError()
        async with asyncio.timeout(CONNECT_SECONDS):
            for address in [host] if hosts.literal(host) else dict.fromkeys(await _ask_system(host)):
                try:
                    with contextlib.ExitStack() as unless_connected:
                        family = socket.AF_INET6 if ":" in address else socket.AF_INET
                        sock = unless_connected.enter_context(socket.socket(family))
                        sock.setblocking(False)
                        await loop.sock_connect(sock, (address, port))
                        far = Far(sock)
                        unless_connected.pop_all()
                        return far
                except OSError as error:
                    failure = error
        raise failure


async def _ask_system(name: str) -> list[str]:
    answers = await asyncio.get_running_loop().getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
    return [str(answer[4][0]) for answer in answers]


async def _ask_servers(name: str, servers: Sequence[str]) -> list[str]:
    resolver = asyncresolver.Resolver(configure=False)
    resolver.nameservers = [
        nameserver.Do53Nameserver(address, port or 53) for address, port in map(hosts.split, servers)
    ]
    try:
        return list((await resolver.resolve_name(f"{name}.")).addresses())
    except exception.DNSException:
        return []


async def first_to_answer(dialer: Dialer, targets: Sequence[str], port: int) -> ByteStream:
    cause = ""
    # IPv4 first: where IPv6 is broken, it tends to hang and not to refuse.
    for target in sorted(targets, key=lambda target: ":" in target)[:MAX_ADDRESSES]:
        try:
            return await dialer.connect(target, port)
        except TimeoutError:
            cause = f"no answer in {CONNECT_SECONDS} s"
        except OSError as error:
            number = error.errno or 0  # negative from the resolver
            cause = os.strerror(number).lower() if number > 0 else "the name does not resolve"
    raise Unreachable(cause)


async def secure(stream: ByteStream, host: str, context: ssl.SSLContext) -> ByteStream:
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            return await TLSStream.wrap(stream, hostname=host, ssl_context=context, standard_compatible=False)
    except ssl.SSLCertVerificationError as error:
        raise Unreachable(
            f"the certificate of {host} is not trusted ({error.verify_message}); the operator can set `extra_ca`"
        ) from None
    except BROKEN:
        raise Unreachable(f"the TLS handshake with {host} failed") from None


async def through_proxy(
    dialer: Dialer, proxy: str, target: str, port: int, context: ssl.SSLContext
) -> ByteStream:
    url = urlsplit(proxy)
    name, tls = url.hostname or "", url.scheme == "https"
    try:
        stream = await first_to_answer(dialer, [name], url.port or (443 if tls else 80))
    except Unreachable as error:
        raise Unreachable(f"the company proxy is not answering ({error})") from None
    authority = hosts.join(target, port)
    headers = [("Host", authority)]
    if url.username:
        login = base64.b64encode(f"{unquote(url.username)}:{unquote(url.password or '')}".encode())
        headers.append(("Proxy-Authorization", f"Basic {login.decode()}"))
    try:
        stream = await secure(stream, name, context) if tls else stream
        await _tunnel(stream, h11.Request(method="CONNECT", target=authority, headers=headers))
    except BaseException:
        await anyio.aclose_forcefully(stream)
        raise
    return stream


async def _tunnel(stream: ByteStream, request: h11.Request) -> None:
    http = h11.Connection(h11.CLIENT)
    try:
        async with asyncio.timeout(2 * CONNECT_SECONDS):
            await stream.send(http.send(request))
            # A byte at a time, because what follows the head may already be the host's greeting.
            while not isinstance(response := http.next_event(), h11.Response):
                http.receive_data(await stream.receive(1))
    except (*BROKEN, h11.ProtocolError):
        raise Unreachable("the company proxy gave no usable answer") from None
    if response.status_code == 407:
        raise Unreachable("the company proxy wants another user name or password in `egress_proxy`")
    if response.status_code >= 300:
        raise Unreachable(
            f"the company proxy answered {response.status_code}; if it takes only names, see `proxy_resolves`"
        )

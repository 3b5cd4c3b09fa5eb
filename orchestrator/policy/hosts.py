"""Host names, rules about them, and which addresses are public. No I/O; every input is untrusted."""

import re
import socket
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import idna

Address = IPv4Address | IPv6Address

WEB_PORTS = (80, 443)
MAX_NAME_CHARS = 253  # DNS's own limit
FORMS = "host, *.host or host:port"

_LABELS = re.compile(r"[a-z0-9_][a-z0-9_-]{0,62}(\.[a-z0-9_][a-z0-9_-]{0,62})*")
_NUMBER = re.compile(r"\d+|0x[0-9a-f]*")
_AUTHORITY = re.compile(r"(?:\[([^\]]*:[^\]]*)\]|([^:\[\]]*))(?::([0-9]{1,5}))?")

# Spelled out, because what `ipaddress` calls global differs between Python's patch releases.
_SPECIAL = [
    ip_network(block)
    for block in (
        *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
        *("192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15"),
        *("198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3"),
        "168.63.129.16/32",  # Azure's host agent, which has a public address
        *("2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20"),  # Teredo and 6to4 among them
    )
]
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped or address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if address not in _GLOBAL_UNICAST:
            return False
    return not any(address in block for block in _SPECIAL)


def literal(host: str) -> Address | None:
    """The address, if a normalised host is one."""
    return ip_address(host) if ":" in host or host.rpartition(".")[2].isdigit() else None


def normalise(host: str) -> str:
    """The one spelling of a name or an address. Raises ValueError for anything else."""
    if len(host) > 4 * MAX_NAME_CHARS or "%" in host:
        raise ValueError("not a host name")
    if ":" in host:
        address = IPv6Address(host)
        return str(address.ipv4_mapped or address)
    name = (host.lower() if host.isascii() else idna.encode(host, uts46=True).decode()).removesuffix(".")
    if len(name) > MAX_NAME_CHARS or not _LABELS.fullmatch(name):
        raise ValueError("not a host name")
    if not _NUMBER.fullmatch(name.rpartition(".")[2]):
        return name
    try:  # resolvers read 0x7f.1 and 2130706433 as addresses
        return socket.inet_ntoa(socket.inet_aton(name))
    except OSError:
        raise ValueError("not an address") from None


def split(text: str) -> tuple[str, int | None]:
    """The normalised host, and the port, of `host`, `host:port` or `[address]:port`."""
    if not (match := _AUTHORITY.fullmatch(text)):
        return normalise(text), None  # a bare IPv6 address
    if match[3] and not 0 < int(match[3]) < 1 << 16:
        raise ValueError("not a port")
    return normalise(match[1] or match[2]), int(match[3]) if match[3] else None


def join(host: str, port: int | None) -> str:
    host = f"[{host}]" if ":" in host else host
    return host if port is None else f"{host}:{port}"


@dataclass(frozen=True)
class Rule:
    host: str
    port: int | None = None
    wildcard: bool = False  # for every name below `host`, and not for `host` itself

    @classmethod
    def parse(cls, text: str) -> Rule:
        if rule := cls._read(text.strip()):
            return rule
        bare = re.sub(r"^(?:\w+://)?(?:[^/]*@)?|[/?#].*", "", text.strip())
        meant = cls._read(re.sub(r"^[*.]+", "*.", bare))
        shown = re.sub(r"[^/]*@", "", text)[:100]  # a pasted URL may hold a password
        raise ValueError(
            f"{shown!r} is not a host rule. Write {FORMS}, with no scheme or path"
            + (f": here, `{meant}`." if meant else ". For every public host, use `--egress public`.")
        )

    @classmethod
    def _read(cls, text: str) -> Rule | None:
        try:
            host, port = split(text.removeprefix("*."))
        except ValueError:
            return None
        wildcard = text.startswith("*.")
        return None if wildcard and literal(host) else cls(host, port, wildcard)

    @classmethod
    def covering(cls, host: str, port: int | None) -> Rule:
        """The rule that a person would write to allow this."""
        return cls(host, None if port in WEB_PORTS else port)

    @property
    def ports(self) -> tuple[int, ...]:
        return WEB_PORTS if self.port is None else (self.port,)

    def names(self, host: str) -> bool:
        return host.endswith(f".{self.host}") if self.wildcard else host == self.host

    def allows(self, host: str, port: int) -> bool:
        return port in self.ports and self.names(host)

    def denies(self, host: str, port: int | None) -> bool:
        """As a deny rule, one without a port covers them all."""
        return self.port in (None, port) and self.names(host)

    def __str__(self) -> str:
        return "*." * self.wildcard + join(self.host, self.port)

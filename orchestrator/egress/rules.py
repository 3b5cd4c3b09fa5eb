"""What a session may reach, and the words for a refusal. No I/O."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from orchestrator.policy.egress import HttpRule, Mode
from orchestrator.policy.hosts import WEB_PORTS, Address, Rule, is_public, literal
from orchestrator.policy.network_mode import mode_of
from orchestrator.policy.settings import Settings

USUAL_PORTS = (*WEB_PORTS, 22)
LOCALHOST = ("localhost", "127.0.0.1", "::1")
DECODINGS = 3  # of a path: servers behind proxies decode more than once

SEALED = "the operator turned the network off (`egress: none`)"
UNLISTED = "not on the allowlist"
NO_NETWORK = "this sandbox has no network"


class Denied(Exception):
    """The gate's own refusal. `remedy` is what the operator can do about it."""

    def __init__(self, reason: str, remedy: str = "", *, grantable: bool = False) -> None:
        super().__init__(reason)
        self.reason = reason
        self.remedy = remedy
        self.grantable = grantable  # whether `fumehood allow` would help


class Unreachable(Exception):
    """An allowed connection failed. The message is safe to show."""


@dataclass(frozen=True)
class Rules:
    """Every host given to a method here is already normalised."""

    mode: Mode
    sealed: bool  # `none` was asked for, and is not just the default: nothing can be granted
    allow: Sequence[Rule]
    deny: Sequence[Rule]
    intranet: Sequence[Rule]
    http: Sequence[HttpRule]

    @classmethod
    def of(cls, settings: Settings, caller: str, granted: Iterable[Rule] = ()) -> Rules:
        mode = mode_of(settings)
        if settings.egress == "none":
            return cls(mode, True, (), settings.deny, (), ())
        http = [rule for rule in settings.http_rules if not rule.callers or caller in rule.callers]
        listed = (rule for name in settings.allow_lists for rule in settings.host_lists[name])
        allow = [*settings.allow, *listed, *settings.intranet, *(rule.host for rule in http), *granted]
        mode = "allowlist" if mode == "none" and allow else mode
        return cls(mode, False, allow, settings.deny, settings.intranet, http)

    def ports(self, host: str) -> list[int]:
        """The ports that this host is allowed on. For a public one, the usual among them."""
        named = [port for rule in self.allow if rule.names(host) for port in rule.ports]
        ports = {*named, *(USUAL_PORTS if self.mode == "public" else ())}
        return sorted(port for port in ports if not any(rule.denies(host, port) for rule in self.deny))

    def check(self, host: str, port: int | None) -> str:
        """Why it is allowed, before any look-up. With no port: whether any is."""
        if self.sealed:
            raise Denied(SEALED)
        self._check_deny(host, port)
        if port is not None and (address := literal(host)):
            self.check_addresses(host, port, [address])
        for rule in self.allow:
            if rule.names(host) if port is None else rule.allows(host, port):
                return f"allowed by the rule {rule}"
        if self.mode == "public":
            return "public hosts are allowed"
        raise Denied(NO_NETWORK if self.mode == "none" else UNLISTED, grantable=True)

    def is_intranet(self, host: str, port: int) -> bool:
        return any(rule.allows(host, port) for rule in self.intranet)

    def check_addresses(self, host: str, port: int, addresses: Iterable[Address]) -> None:
        for address in addresses:
            self._check_deny(str(address), port)
            if not is_public(address) and not self.is_intranet(host, port):
                raise Denied(
                    "its address is not public",
                    f"If it is meant to be reached, the operator can add `--intranet {Rule.covering(host, port)}`.",
                )

    def _check_deny(self, host: str, port: int | None) -> None:
        for rule in self.deny:
            if rule.denies(host, port):
                raise Denied(f"the operator denies {rule}")

    def guards(self, host: str, port: int) -> list[HttpRule]:
        names = LOCALHOST if host in LOCALHOST else (host,)
        return [rule for rule in self.http if any(rule.host.allows(name, port) for name in names)]


def match_request(guards: Sequence[HttpRule], method: str, target: str) -> HttpRule:
    """The first rule that lets this request through."""
    for rule in guards:
        if (not rule.methods or method in rule.methods) and (
            not rule.paths or any(_is_under(target, prefix) for prefix in rule.paths)
        ):
            return rule
    permitted = "; ".join(
        f"{', '.join(rule.methods) or 'any method'} on {', '.join(rule.paths) or 'any path'}"
        for rule in guards
    )
    raise Denied(f"this host is limited to {permitted}", "The operator sets the limits in `http_rules`.")


def _is_under(target: str, prefix: str) -> bool:
    path = decoded = target.partition("?")[0]
    for _ in range(DECODINGS):
        decoded = unquote(decoded)
    # Servers disagree on what separates and ends a segment, so no reading of the path may climb.
    if decoded != unquote(decoded) or re.search(r"[/\\]\.\.(?![\w.-])", decoded):
        return False
    return f"{path}/".startswith(f"{prefix.rstrip('/')}/")

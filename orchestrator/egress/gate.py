"""One workspace's gate: its lasting grants, its trust in certificates, and the log of its decisions."""

import asyncio
import ssl
from collections import deque
from collections.abc import Callable
from functools import cached_property

import structlog
lazy from cryptography import x509
lazy from cryptography.hazmat.primitives.serialization import Encoding

from orchestrator.agent.errors import Refusal
from orchestrator.egress import credentials, grants
from orchestrator.egress.dial import Dialer
from orchestrator.egress.records import Decision
from orchestrator.policy.settings import Settings
lazy from orchestrator.egress.authority import Authority

DENIALS_KEPT = 200

log = structlog.get_logger()


def check_settings(*workspaces: Settings) -> None:
    """Refuse what would fail later, or put a secret within the reach of any workspace's sandboxes."""
    for settings in workspaces:
        for file in (*settings.secret_files, settings.extra_ca):
            if file and any(file.is_relative_to(each.workspace) for each in workspaces):
                raise Refusal(
                    "INVALID_SETTING",
                    f"{file} is in a workspace, where commands could read or change it. Move it out.",
                )
        for rule in settings.http_rules:
            if any(rule.secret_env in each.pass_env for each in workspaces):
                raise Refusal(
                    "INVALID_SETTING",
                    f"`pass_env` would show commands {rule.secret_env}, the secret for {rule.host}. Take it out; "
                    "for a program that insists on the variable, give the rule a `placeholder`.",
                )
            if rule.has_secret:
                credentials.read_secret(rule)
        extra_certificates(settings)


def extra_certificates(settings: Settings) -> str:
    """Only certificates, although the file may hold a key as well."""
    if not settings.extra_ca:
        return ""
    try:
        found = x509.load_pem_x509_certificates(settings.extra_ca.read_bytes())
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it holds no PEM certificate"
        raise Refusal("INVALID_SETTING", f"extra_ca: can't use {settings.extra_ca}: {cause}.") from None
    return "".join(certificate.public_bytes(Encoding.PEM).decode() for certificate in found)


class Gate:
    def __init__(self, settings: Callable[[], Settings], dialer: Dialer | None = None) -> None:
        self.settings = settings
        self.dialer = dialer or Dialer()
        self.observers: list[Callable[[Decision], None]] = []
        self.denials: deque[Decision] = deque(maxlen=DENIALS_KEPT)  # the latest last
        check_settings(settings())
        self.granted = grants.load(settings())
        self._trust: tuple[Settings, ssl.SSLContext] | None = None

    @cached_property
    def authority(self) -> Authority:
        return Authority()

    def certificates(self) -> str:
        """What a sandbox should trust besides its image's own."""
        settings = self.settings()
        return (self.authority.certificate if settings.http_rules else "") + extra_certificates(settings)

    async def trust(self) -> ssl.SSLContext:
        """For the gate's own connections to real hosts."""
        settings = self.settings()
        if not self._trust or self._trust[0] is not settings:
            context = await asyncio.to_thread(ssl.create_default_context)
            # As in curl and browsers. Many a company's CA lacks an extension that the strict rules want.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if extra := extra_certificates(settings):
                context.load_verify_locations(cadata=extra)
            self._trust = settings, context
        return self._trust[1]

    def report(self, decision: Decision) -> None:
        log.info(
            "egress",
            session=decision.session,
            caller=decision.caller,
            outcome=decision.outcome,
            **decision.row() | ({"skipped": decision.skipped} if decision.skipped else {}),
        )
        if decision.outcome == "denied":
            self.denials.append(decision)
        for observer in self.observers:
            observer(decision)

"""Whoever a request came from, once its credential has been checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from orchestrator.policy.access import OPERATOR, Grant
from orchestrator.sessions.registry import Origin

MAX_HINT_CHARS = 256
CONVERSATION_HINTS = ("threadId", "openai/session")


@dataclass(frozen=True)
class Holder:
    name: str
    grant: Grant = OPERATOR
    kind: str = "key"  # or `admin`, `token` (OAuth) or `ticket`
    key_digest: str = ""  # of the key that all this derives from; none for an outside provider's user
    ticket: str | None = None

    @cached_property
    def _bare_origin(self) -> Origin:
        return Origin(self.name, ticket=self.ticket)

    def origin(self, meta: Mapping[str, Any], headers: Mapping[str, str]) -> Origin:
        if self.grant.quota and self.grant.quota.one_session and not self.ticket:
            return Origin(self.name)
        if not meta and not headers:  # as on stdio, from most clients
            return self._bare_origin
        hint = next((str(meta[key])[:MAX_HINT_CHARS] for key in CONVERSATION_HINTS if meta.get(key)), None)
        return Origin(self.name, hint, connection_of(headers), self.ticket)


def connection_of(headers: Mapping[str, str]) -> str | None:
    """The SDK checks this header only on the older revisions; on the new one anybody could make it up."""
    revision = headers.get("mcp-protocol-version")
    return (
        headers.get("mcp-session-id") if revision is None or revision in HANDSHAKE_PROTOCOL_VERSIONS else None
    )

"""The page on which a person lets an OAuth client act with their key."""

import secrets
import time
from dataclasses import dataclass

from mcp.server.auth.provider import AuthorizationCode, AuthorizationParams, construct_redirect_uri
from mcp.shared.auth import OAuthClientInformationFull
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from orchestrator.front.console.render import page, read_form
from orchestrator.front.credentials import Credentials
from orchestrator.front.site import Site
from orchestrator.front.web import MCP_PATH
from orchestrator.sessions.service import Service

CONSENT_SECONDS = 600
CODE_SECONDS = 60
MAX_PENDING = 1000  # anyone may start a request, so the oldest give way


class Code(AuthorizationCode):
    key_digest: str


@dataclass(frozen=True)
class Pending:
    client: OAuthClientInformationFull
    params: AuthorizationParams
    expires: float


class Consent:
    def __init__(self, service: Service, site: Site, credentials: Credentials) -> None:
        self.codes: dict[str, Code] = {}
        self._pending: dict[str, Pending] = {}
        self._service, self._site, self._credentials = service, site, credentials

    def begin(self, client: OAuthClientInformationFull, params: AuthorizationParams) -> str:
        name = secrets.token_urlsafe(32)
        _keep(self._pending, name, Pending(client, params, time.time() + CONSENT_SECONDS))
        return f"/consent?request={name}"

    async def handle(self, request: Request) -> Response:
        name, base = request.query_params.get("request", ""), self._site.base(request.headers)
        form = await read_form(request)
        if not (pending := self._pending.get(name)) or pending.expires < time.time():
            return page("notice", 400, message="This request has ended. Connect again from your client.")
        client, params = pending.client, pending.params

        def back(**answer: str) -> Response:
            del self._pending[name]
            url = construct_redirect_uri(str(params.redirect_uri), **answer, state=params.state, iss=base)
            return RedirectResponse(url, 303, {"Cache-Control": "no-store"})

        if params.resource and params.resource.rstrip("/").lower() not in (base, base + MCP_PATH):
            return page("notice", 400, message=f"That client wants a token for another server than {base}.")
        if "deny" in form:
            return back(error="access_denied")
        holder = self._credentials.by_key(form.get("key", ""))
        if not holder or holder.kind != "key":
            failed = request.method == "POST"
            if failed:
                self._credentials.note_failure(request, "UNAUTHORIZED")
            uri = params.redirect_uri
            return page(
                "consent",
                403 if failed else 200,
                leaves_site=True,
                client=client.client_name or "A client with no name",
                destination=f"{uri.scheme}://{uri.host or ''}",
                failed=failed,
            )
        code = Code(
            **params.model_dump(exclude={"state", "scopes"}),
            code=secrets.token_urlsafe(32),
            scopes=params.scopes or [],
            expires_at=time.time() + CODE_SECONDS,
            client_id=client.client_id,
            key_digest=holder.key_digest,
        )
        _keep(self.codes, code.code, code)
        self._service.record(
            "key", "consent", caller=holder.name, client=client.client_id, to=params.redirect_uri.host
        )
        return back(code=code.code)


def _keep[T](table: dict[str, T], name: str, value: T) -> None:
    table[name] = value
    if len(table) > MAX_PENDING:
        del table[next(iter(table))]

"""The authorization server for when there is no other: a person consents by giving a key.

A token stands for that key. It has the key's grants and quotas as they are at each call, and ends with it.
The SDK's handlers do the protocol, PKCE included; this is their provider.
"""

import asyncio
import secrets
import sqlite3
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mcp.server.auth import provider as sdk
from mcp.server.auth.handlers.authorize import AuthorizationHandler
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.json_response import PydanticJSONResponse
from mcp.server.auth.middleware.client_auth import ClientAuthenticator
from mcp.server.auth.routes import build_metadata
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from starlette.requests import Request
from starlette.responses import Response

from orchestrator.front.credentials import Credentials
from orchestrator.front.holder import Holder
from orchestrator.front.oauth.consent import Code, Consent
from orchestrator.front.site import Site
from orchestrator.front.web import Route
from orchestrator.policy.serving import is_private_channel
from orchestrator.sessions.service import Service
from orchestrator.state import tokens
from orchestrator.state.database import connect, opened

MAX_REGISTRATION_CHARS = 8192
UNSAFE_SCHEMES = ("javascript", "data", "vbscript", "file", "blob", "about", "ftp", "ws", "wss")


class Client(OAuthClientInformationFull):
    def validate_scope(self, requested_scope: str | None) -> list[str] | None:
        return (requested_scope or "").split()  # scopes decide nothing here: the key does


class Builtin:
    def __init__(self, service: Service, site: Site, credentials: Credentials) -> None:
        self._service, self._site, self._credentials = service, site, credentials
        self._reader = connect(service.settings.state_dir)  # in WAL mode a read never waits
        self._consent = Consent(service, site, credentials)
        provider: Any = self
        clients = ClientAuthenticator(provider)
        self.routes = [
            Route("/.well-known/oauth-authorization-server", ("GET",), None, self._metadata),
            Route(
                "/register",
                ("POST",),
                None,
                RegistrationHandler(provider, ClientRegistrationOptions()).handle,
            ),
            Route("/authorize", ("GET", "POST"), None, AuthorizationHandler(provider).handle),
            Route("/token", ("POST",), None, TokenHandler(provider, clients).handle),
            Route("/revoke", ("POST",), None, RevocationHandler(provider, clients).handle),
            Route("/consent", ("GET", "POST"), None, self._consent.handle),
        ]

    def holder(self, token: str) -> Holder | None:
        found = tokens.find(self._reader, "access", token)
        parent = found and self._credentials.by_digest(found.key_digest)
        return replace(parent, kind="token") if parent else None

    async def _metadata(self, request: Request) -> Response:
        # AuthSettings keeps the issuer as it is spelled, with no slash added.
        spelled = {"issuer_url": self._site.base(request.headers), "resource_server_url": None}
        metadata = build_metadata(
            AuthSettings.model_validate(spelled).issuer_url,
            None,
            ClientRegistrationOptions(enabled=True),
            RevocationOptions(enabled=True),
        )
        metadata.authorization_response_iss_parameter_supported = True
        return PydanticJSONResponse(metadata)

    async def _write[T](self, change: Callable[[sqlite3.Connection], T]) -> T:
        def run() -> T:
            with opened(self._service.settings.state_dir) as database:
                return change(database)

        return await asyncio.to_thread(run)

    async def get_client(self, client_id: str) -> Client | None:
        registration = tokens.client(self._reader, client_id.encode(errors="replace").decode())
        return Client.model_validate_json(registration) if registration else None

    async def register_client(self, client: OAuthClientInformationFull) -> None:
        for uri in client.redirect_uris or ():
            if uri.scheme in UNSAFE_SCHEMES or (uri.scheme == "http" and not is_private_channel(str(uri))):
                raise sdk.RegistrationError(
                    "invalid_redirect_uri", "Use HTTPS, loopback or an app's own scheme."
                )
        if len(registration := client.model_dump_json(exclude_none=True)) > MAX_REGISTRATION_CHARS:
            raise sdk.RegistrationError("invalid_client_metadata", "The registration is too long.")
        await self._write(lambda database: tokens.add_client(database, client.client_id, registration))

    async def authorize(self, client: Client, params: sdk.AuthorizationParams) -> str:
        return self._consent.begin(client, params)

    async def load_authorization_code(self, client: Client, code: str) -> Code | None:
        return self._consent.codes.pop(code, None)  # one try, right or wrong

    async def exchange_authorization_code(self, client: Client, code: Code) -> OAuthToken:
        return await self._issue(
            tokens.Family(secrets.token_hex(16), client.client_id, code.key_digest, " ".join(code.scopes)),
            None,
        )

    async def load_refresh_token(self, client: Client, token: str) -> sdk.RefreshToken | None:
        found = tokens.find(self._reader, "refresh", token)
        if not found:
            return None
        return sdk.RefreshToken(token=token, client_id=found.client, scopes=found.scope.split())

    async def exchange_refresh_token(
        self, client: Client, token: sdk.RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        if not (found := tokens.find(self._reader, "refresh", token.token)):
            raise sdk.TokenError("invalid_grant", "That refresh token has been used.")
        return await self._issue(found, token.token)

    async def _issue(self, family: tokens.Family, spending: str | None) -> OAuthToken:
        parent = self._credentials.by_digest(family.key_digest)
        made = (
            await self._write(lambda database: tokens.issue(database, family, spending)) if parent else None
        )
        if not parent or not made:
            raise sdk.TokenError("invalid_grant", "That grant has been used, or its key has ended.")
        self._service.record("key", "token", caller=parent.name, client=family.client)
        return OAuthToken(
            access_token=made["access"], refresh_token=made["refresh"], expires_in=tokens.SECONDS["access"]
        )

    async def load_access_token(self, token: str) -> sdk.AccessToken | None:
        found = tokens.find(self._reader, "access", token)
        return sdk.AccessToken(token=token, client_id=found.client, scopes=[]) if found else None

    async def revoke_token(self, token: sdk.AccessToken | sdk.RefreshToken) -> None:
        found = tokens.find(self._reader, "access", token.token) or tokens.find(
            self._reader, "refresh", token.token
        )
        if found:
            await self._write(lambda database: tokens.revoke(database, found))
            parent = self._credentials.by_digest(found.key_digest)
            self._service.record("key", "sign out", caller=parent and parent.name, client=found.client)

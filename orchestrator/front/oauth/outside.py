"""Checks tokens of the identity provider that the settings name. Nothing in a token chooses whom to ask."""

import asyncio
import time
from urllib.parse import quote_plus

import httpx2
import jwt
import structlog

from orchestrator.agent.peer import Json
from orchestrator.front.holder import Holder
from orchestrator.front.web import Rejected
from orchestrator.policy.access import Grant, Layer, Quota, Rule
from orchestrator.policy.serving import Provider
from orchestrator.state import keys

# Public-key algorithms only: with a shared-secret one, the provider's public key would sign tokens.
ALGORITHMS = [*(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA"]
OUR_PREFIXES = ("fh_", "fho_", "fht_")  # an ended key is still not the provider's to see
MAX_TOKEN_CHARS = 16_384
MAX_SUBJECT_CHARS = 250  # so that a caller's name fits an audit record whole
MAX_REMEMBERED = 10_000
KEY_SET_SECONDS = 5  # between fetches at the least, since a stranger can cause one
ANSWER_SECONDS = 10
CLOCK_SKEW_SECONDS = 30  # for a token that seems to come from the future

log = structlog.get_logger()


class Outside:
    def __init__(self, provider: Provider, audience: str) -> None:
        self.provider = provider
        self._audience = audience
        self._client = httpx2.AsyncClient(timeout=ANSWER_SECONDS)
        self._checked: dict[str, tuple[Holder, float]] = {}
        self._keys: list[jwt.PyJWK] = []
        self._keys_fetched = 0.0
        self._fetching = asyncio.Lock()

    async def holder(self, token: str) -> Holder | None:
        if len(token) > MAX_TOKEN_CHARS or token.startswith(OUR_PREFIXES):
            return None
        digest = keys.digest(token)
        if (known := self._checked.get(digest)) and time.time() < known[1]:
            return known[0]
        self._checked.pop(digest, None)
        try:
            claims = await (self._decode(token) if self.provider.jwks_url else self._introspect(token))
        except (httpx2.HTTPError, ValueError, jwt.PyJWKSetError) as error:
            log.error("the identity provider failed", error=type(error).__name__)
            message = "The identity provider does not answer, so the token can't be checked."
            raise Rejected(503, "NO_PROVIDER", message, {"Retry-After": str(KEY_SET_SECONDS)}) from None
        if not (holder := self._holder_of(claims)):
            return None
        if len(self._checked) >= MAX_REMEMBERED:
            del self._checked[next(iter(self._checked))]
        self._checked[digest] = (
            holder,
            min(time.time() + self.provider.revalidate, claims.get("exp", float("inf"))),
        )
        return holder

    def _holder_of(self, claims: Json) -> Holder | None:
        subject, audience = claims.get("sub") or claims.get("client_id"), claims.get("aud")
        expires = claims.get("exp", float("inf"))
        if not (
            isinstance(subject, str)
            and len(subject) <= MAX_SUBJECT_CHARS
            and subject.isprintable()
            and self._audience in (audience if isinstance(audience, list) else [audience])
            and claims.get("iss", self.provider.issuer) == self.provider.issuer
            and isinstance(expires, int | float)
            and expires > time.time()
        ):
            return None
        given = claims.get("scope") or claims.get("scp") or []
        scopes = given if isinstance(given, list) else str(given).split()
        rules = tuple(
            Rule(each.tools, each.workspaces) for name, each in self.provider.scopes.items() if name in scopes
        )
        if not rules:
            wanted = " ".join(self.provider.scopes)
            challenge = {"WWW-Authenticate": f'Bearer error="insufficient_scope", scope="{wanted}"'}
            raise Rejected(
                403, "INSUFFICIENT_SCOPE", f"The token needs one of these scopes: {wanted}.", challenge
            )
        layer = Layer("your token's scopes", "Sign in with more of them.", rules)
        return Holder(f"oauth:{subject}", Grant((layer,), Quota()), "token")

    async def _introspect(self, token: str) -> Json:
        provider = self.provider
        login = quote_plus(provider.client_id), quote_plus(provider.client_secret.get_secret_value())
        response = await self._client.post(
            str(provider.introspection_url),
            data={"token": token, "token_type_hint": "access_token"},
            auth=login if provider.client_id else httpx2.Auth(),
        )
        claims = _object(response)
        is_access = str(claims.get("token_type", "bearer")).lower() in ("bearer", "access_token")
        return claims if claims.get("active") is True and is_access else {}

    async def _decode(self, token: str) -> Json:
        try:
            header = jwt.get_unverified_header(token)
        except jwt.PyJWTError:
            return {}
        if (algorithm := header.get("alg")) not in ALGORITHMS:
            return {}
        for key in await self._signing_keys(header.get("kid")):
            try:
                return jwt.decode(
                    token,
                    jwt.Key.load(key.key, algorithm),
                    ALGORITHMS,
                    issuer=self.provider.issuer,
                    audience=self._audience,
                    leeway=CLOCK_SKEW_SECONDS,
                    options={"require": ["exp", "iss", "aud"]},
                )
            except jwt.PyJWTError, TypeError:  # TypeError: a key of another family than the token's
                continue
        return {}

    async def _signing_keys(self, name: object) -> list[jwt.PyJWK]:
        def matching() -> list[jwt.PyJWK]:
            return [key for key in self._keys if name in (None, key.key_id) and key.public_key_use != "enc"]

        async with self._fetching:
            fresh_for = max(KEY_SET_SECONDS, self.provider.revalidate if matching() else 0)
            if time.time() - self._keys_fetched > fresh_for:
                self._keys_fetched, self._keys = time.time(), []
                response = await self._client.get(str(self.provider.jwks_url))
                self._keys = jwt.PyJWKSet.from_dict(_object(response)).keys
            if not self._keys:
                raise ValueError("the last fetch failed")
        return matching()


def _object(response: httpx2.Response) -> Json:
    if not isinstance(body := response.raise_for_status().json(), dict):
        raise ValueError("not a JSON object")
    return body

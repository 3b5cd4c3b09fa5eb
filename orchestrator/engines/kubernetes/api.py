"""One namespace of the API server, through the official client. Objects are plain JSON. Busy is not an error."""

import asyncio
import contextlib
import json
import os
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from http import HTTPStatus
from typing import Any

import aiohttp
import yaml
from kubernetes.aio import client, config

from orchestrator.agent.errors import Refusal
from orchestrator.agent.peer import Json

REQUEST_SECONDS = 20
RETRY_SECONDS = 30  # in all, which leaves a call time to say why it failed
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.1, 4
WATCH_SECONDS = 60  # so that a connection which died silently is replaced
PING_SECONDS = 60  # of silence on a stream; it is given up after half as long again
_GROUPS = {"leases": "apis/coordination.k8s.io/v1", "networkpolicies": "apis/networking.k8s.io/v1"}
_PASSING = (429, 500, 502, 503, 504)


class Rejection(Refusal):
    """The API server's answer was an error."""

    def __init__(self, status: int, detail: str, retry_after: str = "") -> None:
        code, advice = _meaning(status, detail)
        super().__init__(code, f"{advice} Kubernetes says: {detail}")
        self.status, self.detail = status, detail
        self.pause = float(retry_after) if retry_after.isdigit() else 0


def _meaning(status: int, detail: str) -> tuple[str, str]:
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return "ENGINE_BUSY", "The cluster's API server is throttling Fumehood. Try again shortly."
    if "exceeded quota" in detail:
        return (
            "QUOTA_FULL",
            "The namespace's quota is full. Close a session, or ask the operator to raise it.",
        )
    if "violates PodSecurity" in detail:
        return "POD_REFUSED", "The namespace's Pod Security level refuses this pod."
    if "RuntimeClass" in detail:
        return "INVALID_SETTING", "Give --runtime the name of one of the cluster's RuntimeClasses."
    if status == HTTPStatus.UNAUTHORIZED or " cannot " in detail:
        return (
            "NO_ACCESS",
            "The cluster refuses Fumehood's account. Bind it to the Role in deploy/kubernetes.",
        )
    if detail.startswith("namespaces "):
        return "NO_ENGINE", "Apply deploy/kubernetes/sandboxes, or correct `kubernetes_namespace`."
    return "ENGINE_ERROR", "The cluster refused a request. Run `fumehood doctor`."


class Api:
    def __init__(self, context: str | None, namespace: str) -> None:
        self.namespace = namespace
        self._context = context
        self._client: Any = None
        self._signed_in = False
        self._has_answered = False  # until then, silence means a wrong address, and is not waited out
        self._signing_in = asyncio.Lock()

    async def _sign_in(self) -> None:
        settings = self._client.configuration if self._client else client.Configuration()
        settings.connection_pool_maxsize = 0  # no limit, since each pod holds a connection
        try:
            if "KUBERNETES_SERVICE_HOST" in os.environ and not (
                self._context or os.environ.get("KUBECONFIG")
            ):
                config.load_incluster_config(settings)
            else:
                await config.load_kube_config(None, self._context, settings, persist_config=False)
            self._client = self._client or client.ApiClient(settings)
        except (config.ConfigException, yaml.YAMLError, OSError) as error:
            raise Refusal(
                "NO_ENGINE", f"No cluster is set up ({error}). Check KUBECONFIG and `kubernetes_context`."
            ) from None
        self._signed_in = True

    async def _prepare(self, method: str, path: str, query: Json, body: Json | None = None) -> Any:
        async with self._signing_in:
            if not self._signed_in:
                await self._sign_in()
        if not path.startswith("/"):
            path = f"/{_GROUPS.get(path.partition('/')[0], 'api/v1')}/namespaces/{self.namespace}/{path}"
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        return await self._client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Content-Type": kind},
            body=body,
            auth_settings=["BearerToken"],
            collection_formats={"command": "multi"},
        )

    async def _patiently[T](self, attempt: Callable[[], Awaitable[T]]) -> T:
        deadline, pause, renewed = time.monotonic() + RETRY_SECONDS, FIRST_PAUSE_SECONDS, False
        while True:
            failure: Refusal
            asked = 0.0
            try:
                return await attempt()
            except Rejection as rejection:
                failure, asked = rejection, rejection.pause
                if rejection.status == HTTPStatus.UNAUTHORIZED and not renewed:  # a token has expired
                    self._signed_in, renewed = False, True
                # Requests that count against one quota can collide, and a new quota takes a moment to count.
                elif rejection.status not in _PASSING and not any(
                    words in rejection.detail for words in ("on resourcequotas", "status unknown for quota")
                ):
                    raise
            except (aiohttp.ClientError, OSError, json.JSONDecodeError) as error:
                failure = Refusal(
                    "NO_ENGINE",
                    f"The cluster's API server does not answer ({error or 'timed out'}). Check it with kubectl.",
                )
                if not self._has_answered:
                    raise failure from None
            wait = max(asked, pause) * random.uniform(1, 1.5)
            if time.monotonic() + wait > deadline:
                raise failure
            await asyncio.sleep(wait)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    async def _open(self, method: str, path: str, query: Json, body: Json | None, seconds: float) -> Any:
        request = await self._prepare(method, path, query, body)
        limit = aiohttp.ClientTimeout(seconds)
        response = (await self._client.call_api(*request, _request_timeout=limit)).response
        self._has_answered = True
        if not response.ok:
            detail = await response.text(errors="replace")
            with contextlib.suppress(ValueError, LookupError, TypeError):
                detail = json.loads(detail)["message"]
            raise Rejection(response.status, detail[:1000], response.headers.get("Retry-After", ""))
        return response

    async def request(self, method: str, path: str, body: Json | None = None, **query: object) -> Json:
        async def attempt() -> Json:
            return dict(await (await self._open(method, path, query, body, REQUEST_SECONDS)).json())

        return await self._patiently(attempt)

    async def if_present(
        self, method: str, path: str, body: Json | None = None, **query: object
    ) -> Json | None:
        try:
            return await self.request(method, path, body, **query)
        except Rejection as rejection:
            if rejection.status != HTTPStatus.NOT_FOUND:
                raise
        return None

    async def create(self, kind: str, body: Json) -> Json | None:
        """None if it exists. A name says what an object holds, and an earlier attempt may have made it."""
        try:
            return await self.request("POST", kind, body)
        except Rejection as rejection:
            if rejection.status != HTTPStatus.CONFLICT:
                raise
        return None

    async def ensure(self, kind: str, body: Json) -> Json:
        """It is looked for first, because a full quota would refuse even a repeat."""
        path = f"{kind}/{body['metadata']['name']}"
        found = await self.if_present("GET", path) or await self.create(kind, body)
        return found or await self.request("GET", path)

    async def items(self, kind: str, **query: object) -> list[Json]:
        return list((await self.request("GET", kind, None, **query))["items"])

    async def watch(self, kind: str, **query: object) -> AsyncIterator[Json]:
        """Ends when the connection does, for whatever reason."""
        query |= {"watch": "true", "timeoutSeconds": WATCH_SECONDS}
        with contextlib.suppress(aiohttp.ClientError, OSError, ValueError):
            async with await self._open(
                "GET", kind, query, None, WATCH_SECONDS + REQUEST_SECONDS
            ) as response:
                async for line in response.content:
                    yield json.loads(line)

    async def execute(self, pod: str, container: str, command: list[str]) -> aiohttp.ClientWebSocketResponse:
        query = {"container": container, "command": command, "stdin": "true", "stdout": "true"}

        async def attempt() -> Any:
            _, url, headers, *_ = await self._prepare("GET", f"pods/{pod}/exec", query)
            settings = self._client.configuration
            try:
                # The client's own WsApiClient would leave out the kubeconfig's proxy and server name.
                async with asyncio.timeout(REQUEST_SECONDS):
                    return await self._client.rest_client.pool_manager.ws_connect(
                        url,
                        headers=headers,
                        protocols=["v5.channel.k8s.io"],
                        heartbeat=PING_SECONDS,
                        proxy=settings.proxy,
                        server_hostname=settings.tls_server_name,
                    )
            except aiohttp.WSServerHandshakeError as error:
                detail = f"it cannot exec in the pod (HTTP {error.status})"
                raise Rejection(error.status, detail) from None

        stream: aiohttp.ClientWebSocketResponse = await self._patiently(attempt)
        return stream

    async def close(self) -> None:
        if self._client:
            await self._client.close()

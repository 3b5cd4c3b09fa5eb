"""Both OAuth flows, with the SDK's client. The outside provider is a stand-in on loopback."""

import base64
import contextlib
import json
import time
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlencode

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

from tests.harness import KEY, LEGACY, MODERN, _connected, eventually
from tests.integration.front import oauth_steps as steps
from tests.integration.front.vm import serving

SIGNING_KEY = ec.generate_private_key(ec.SECP256R1())
SCOPES = {"read": {"tools": ["read-only"]}, "run": {"tools": ["commands"], "workspaces": ["b"]}}


class Storage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


def sdk_client(url, person, mode=MODERN):
    """`person` is given the address to open, and returns the one that the browser is sent back to."""
    landed = []

    async def open_browser(address):
        landed.append(steps.query_of(person(address)))

    async def callback():
        return AuthorizationCodeResult(**landed[-1])

    metadata = OAuthClientMetadata(redirect_uris=[steps.CALLBACK], client_name="Chat")
    auth = OAuthClientProvider(url, metadata, Storage(), open_browser, callback)

    @contextlib.asynccontextmanager
    async def transport():
        async with (
            httpx2.AsyncClient(auth=auth, timeout=60, trust_env=False) as http,
            streamable_http_client(url, http_client=http) as streams,
        ):
            yield streams

    return _connected(transport(), mode)


@pytest.mark.parametrize("mode", [MODERN, LEGACY])
def test_the_sdk_completes_the_built_in_flow_and_gets_the_keys_grants(vm, mode):
    key = vm.new_key(tools="read_file", workspaces="site")

    def person(address):
        return vm.http.post(vm.http.get(address).headers["location"], data={"key": key}).headers["location"]

    with sdk_client(vm.url, person, mode) as client:
        assert [tool.name for tool in client.tools()] == ["read_file"]
        assert client.call("read_file", path="name")["content"] == "site"


def test_consent_takes_only_a_callers_key_and_can_be_denied(vm):
    client = steps.register(vm).json()["client_id"]
    page = steps.consent_page(vm, client)
    for key in ("", "fh_wrong", vm.new_key(role="admin"), steps.sign_in(vm, KEY)["access_token"]):
        assert vm.http.post(page, data={"key": key}).status_code == 403
    denied = steps.query_of(vm.http.post(page, data={"deny": "yes"}).headers["location"])
    assert denied == {"error": "access_denied", "state": "s", "iss": vm.base}
    assert vm.http.post(page, data={"key": KEY}).status_code == 400
    elsewhere = steps.consent_page(vm, client, resource="https://other.example.com/mcp")
    assert vm.http.post(elsewhere, data={"key": KEY}).status_code == 400


def test_a_code_needs_its_verifier_and_its_client_and_works_once(vm):
    client, other = (steps.register(vm).json()["client_id"] for _ in range(2))
    assert steps.exchange(vm, client, steps.code_for(vm, client, KEY), "w" * 50).status_code == 400
    assert steps.exchange(vm, other, steps.code_for(vm, client, KEY)).status_code == 400
    code = steps.code_for(vm, client, KEY)
    assert [steps.exchange(vm, client, code).status_code for _ in range(2)] == [200, 400]


@pytest.mark.parametrize("uri", ["javascript:alert(1)", "http://chat.example.com/back", "data:text/html,x"])
def test_an_unsafe_redirect_is_not_registered(vm, uri):
    assert steps.register(vm, redirect_uris=[uri]).json()["error"] == "invalid_redirect_uri"


def test_a_refresh_token_works_once_and_signing_out_ends_the_family(vm):
    first = steps.sign_in(vm, vm.new_key())
    form = {
        "client_id": first["client"],
        "grant_type": "refresh_token",
        "refresh_token": first["refresh_token"],
    }
    second = vm.http.post("/token", data=form).json()
    assert vm.http.post("/token", data=form).json()["error"] == "invalid_grant"
    assert vm.rpc(second["access_token"]).status_code == 200
    vm.http.post(
        "/revoke", data={"client_id": first["client"], "token": second["refresh_token"]}
    ).raise_for_status()
    assert {vm.rpc(each["access_token"]).status_code for each in (first, second)} == {401}


class Provider(BaseHTTPRequestHandler):
    """Consents to whatever is asked, as the user `ada`."""

    def do_GET(self):
        base, asked = f"http://{self.headers['host']}", steps.query_of(self.path)
        if self.path.startswith("/authorize"):
            code = token(base, aud=asked["resource"], scope=asked["scope"])
            self.answer(
                {},
                302,
                Location=f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}",
            )
        elif self.path == "/keys":
            self.answer({"keys": [jwt.algorithms.ECAlgorithm.to_jwk(SIGNING_KEY.public_key(), as_dict=True)]})
        else:
            endpoints = {"authorization": "authorize", "token": "token", "registration": "register"}
            self.answer(
                {"issuer": base, "code_challenge_methods_supported": ["S256"]}
                | {f"{name}_endpoint": f"{base}/{path}" for name, path in endpoints.items()}
            )

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        if self.path == "/register":
            self.answer(json.loads(body) | {"client_id": "chat", "token_endpoint_auth_method": "none"}, 201)
        elif self.path == "/token":
            self.answer({"access_token": dict(parse_qsl(body))["code"], "token_type": "Bearer"})
        elif self.headers["authorization"] != f"Basic {base64.b64encode(b'fumehood:pw').decode()}":
            self.answer({}, 401)
        else:
            self.asked.append(given := dict(parse_qsl(body))["token"])
            self.answer(self.opaque.get(given, {"active": False}))

    def answer(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Type": "application/json"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def token(issuer, key=SIGNING_KEY, algorithm="ES256", headers=None, **claims):
    claims = {"iss": issuer, "sub": "ada", "exp": time.time() + 600, "scope": "read"} | claims
    key = key and jwt.Key.load(key, algorithm)
    return jwt.encode({name: value for name, value in claims.items() if value}, key, algorithm, headers)


@pytest.fixture
def provider():
    handler = type("Own", (Provider,), {"asked": [], "opaque": {}})
    with serving(handler) as handler.url:
        yield handler


def test_the_sdk_signs_in_with_an_outside_provider_whose_jwts_are_checked(own_vm, provider):
    vm = own_vm(workspaces={"a": {}, "b": {}})
    vm.reload(
        oauth={
            "issuer": provider.url,
            "audience": vm.url,
            "jwks_url": f"{provider.url}/keys",
            "scopes": SCOPES,
        }
    )

    with sdk_client(vm.url, lambda address: vm.http.get(address).headers["location"]) as client:
        assert client.sh("echo hi", workspace="b") == "hi\n"
        # One scope has the tool and another has the workspace, which does not add up to a grant.
        assert "your token's scopes" in client.refused("exec_command", cmd="true", workspace="a")["message"]
    assert len(vm.sessions("oauth:ada")) == 1

    good = {"issuer": provider.url, "aud": vm.url}
    assert "exec_command" not in vm.listed(token(**good))
    for fault in [
        {"aud": "https://other.example.com/mcp"},
        {"aud": None},
        {"iss": "https://other.example.com"},
        {"exp": time.time() - 1},
        {"exp": None},
        {"sub": None},
        {"key": ec.generate_private_key(ec.SECP256R1()), "headers": {"jku": f"{provider.url}/theirs"}},
        {"key": None, "algorithm": "none"},
        {"key": "k" * 32, "algorithm": "HS256"},
    ]:
        assert vm.rpc(token(**good | fault)).status_code == 401, fault
    assert "insufficient_scope" in vm.rpc(token(**good, scope="other")).headers["www-authenticate"]
    assert steps.register(vm).status_code == 404
    assert vm.rpc(KEY).status_code == 200


def test_an_introspected_token_is_revalidated_as_often_as_the_settings_say(own_vm, provider):
    oauth = {
        "issuer": provider.url,
        "audience": "fumehood",
        "introspection_url": f"{provider.url}/ask",
        "scopes": SCOPES,
    }
    oauth |= {"client_id": "fumehood", "client_secret": "pw"}
    vm = own_vm(workspaces={"b": {}}, oauth=oauth)
    claims = {"active": True, "sub": "ada", "aud": ["fumehood"], "scope": "read"}
    provider.opaque |= {
        "good": claims,
        "theirs": claims | {"aud": "other"},
        "off": claims | {"active": "false"},
    }
    tried = ["good", "good", "theirs", "off", "fh_an-old-key"]
    assert [vm.rpc(each).status_code for each in tried] == [200, 200, 401, 401, 401]
    assert provider.asked == ["good", "theirs", "off"]

    for revalidate in (0.3, 0):
        vm.reload(oauth=oauth | {"revalidate": revalidate})
        provider.opaque["good"] = claims
        assert vm.rpc("good").status_code == 200
        del provider.opaque["good"]
        eventually(lambda: vm.rpc("good").status_code == 401, 20 if revalidate else 0)

    vm.reload(oauth=oauth | {"client_secret": "wrong"})
    assert vm.rpc("good").status_code == 503

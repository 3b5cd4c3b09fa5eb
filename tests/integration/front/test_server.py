"""What a single person's server does with no settings: its key, its list of tools, and bad requests."""

import json
import subprocess

import httpx2
import pytest
from structlog.testing import capture_logs

from orchestrator.front import http
from orchestrator.front.site import Site
from orchestrator.policy.settings import Settings
from orchestrator.sessions.service import Service
from orchestrator.tools import catalog
from tests.harness import FUMEHOOD, KEY, LEGACY, MODERN, cli, environment, over_http, over_stdio
from tests.integration.front.vm import INITIALIZE, PROBE, bearer


def status(server, key):
    return httpx2.get(
        server.url.replace("/mcp", "/openapi.json"), headers=bearer(key), trust_env=False
    ).status_code


def test_the_first_start_makes_a_private_key_and_shows_a_configuration_that_works(serve):
    first = serve("--spares", 0, key=None)
    shown = json.loads("".join(iter(first.process.stdout.readline, "}\n")) + "}")["mcpServers"]["fumehood"]
    key = shown["headers"]["Authorization"].removeprefix("Bearer ")
    assert shown["url"].startswith("http://127.0.0.1:")
    with over_http(shown["url"], key) as client:
        assert client.tools()
    assert status(first, None) == 401
    assert (first.state / "auth-token").stat().st_mode & 0o777 == 0o600
    assert key not in first.log

    second = serve("--spares", 0, key=None)
    assert status(second, key) == 200
    rotated = cli("keys", "rotate", "default", "--state-dir", first.state).stdout.strip()
    assert [status(server, each) for server in (first, second) for each in (key, rotated)] == [401, 200] * 2
    second.process.terminate()
    assert second.process.stdout.read() == ""


def test_no_auth_needs_no_key_and_makes_none(serve):
    server = serve("--spares", 0, "--no-auth", key=None)
    assert status(server, None) == 200
    assert not (server.state / "auth-token").exists()


@pytest.mark.parametrize(
    ("given", "warnings"),
    [
        ({"host": "127.0.0.1", "no_auth": True}, []),
        ({"host": "0.0.0.0", "tls_cert": "cert.pem"}, []),
        ({"host": "0.0.0.0"}, ["no TLS"]),
        ({"host": "vm.example.com", "no_auth": True}, ["no authentication", "no TLS"]),
    ],
)
def test_listening_beyond_loopback_warns_of_what_is_missing(given, warnings):
    settings = Settings(**given)
    with capture_logs() as logged:  # nothing listens
        http._announce(settings, Site(Service(settings, serving=True), 0), None, False)
    assert [each["event"].partition(":")[0] for each in logged if each["log_level"] == "warning"] == warnings


def test_the_default_list_and_the_instructions_stay_small(own_vm):
    vm = own_vm(*[f"--allow={'a-long-name-' * 5}{number}.test" for number in range(50)])
    listed = list(vm.listed(KEY).values())
    assert 20 <= len(listed) <= 30
    assert len(json.dumps(listed, separators=(",", ":"))) <= 30_000
    instructions = vm.rpc(KEY, "server/discover").json()["result"]["instructions"]
    assert len(instructions.encode()) < 2000
    assert all(fact in instructions for fact in ("4096 MB", "`cd` and `export`", "AGENTS.md"))


def test_every_schema_is_flat_and_annotations_follow_the_risk(client):
    tools = client.tools()
    assert {tool.name for tool in tools} == set(catalog.declared())
    for tool in tools:
        assert not [
            word
            for word in ("$ref", "anyOf", "oneOf", "allOf", "const")
            if f'"{word}"' in json.dumps(tool.input_schema)
        ]
        assert tool.annotations.read_only_hint == (catalog.declared()[tool.name].risk == "read")
        assert not (tool.annotations.read_only_hint and tool.annotations.destructive_hint)


@pytest.mark.parametrize("mode", [MODERN, LEGACY])
def test_a_crash_and_a_lone_surrogate_both_get_a_clean_answer(workspace, tmp_path, mode, capfd):
    with over_stdio(workspace, tmp_path / "state", "--spares", 0, mode=mode, command=PROBE) as client:
        assert client.refused("crash")["code"] == "INTERNAL"
        reply = client.call("half_a_pair")
        assert (reply.text, reply["said"]) == ("caf\ufffd", ["caf\ufffd"])
    log = capfd.readouterr().err
    assert ("ZeroDivisionError" in log, "probe_server.py" in log, "private-detail" in log) == (
        True,
        True,
        False,
    )


def test_stdio_answers_each_bad_line_and_goes_on(workspace, tmp_path):
    large = {"method": "tools/call", "params": {"id": 0, "arguments": {"content": "x" * 300_000}}}
    lines = {
        "\ufeff" + json.dumps(INITIALIZE) + "\r": (1, None),
        "not json": (None, -32700),
        "[1]": (None, -32600),
        json.dumps({"jsonrpc": "2.0", "id": 2} | large): (2, -32600),
        json.dumps(large | {"jsonrpc": "2.0", "id": "last"}): ("last", -32600),
        '{"jsonrpc": "2.0", "id": 3, "method": "ping", "params": {"a": "\\ud800"}}': (3, -32700),
        '{"jsonrpc": "2.0", "id": 4, "method": 5}': (4, -32600),
        '{"jsonrpc": "2.0", "id": 5, "params": ' + "[" * 5000: (5, -32700),
        '{"jsonrpc": "2.0", "id": 6, "method": "ping"}': (6, None),
    }
    flags = ["--stdio", "--workspace", workspace, "--state-dir", tmp_path / "state", "--spares", "0"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*FUMEHOOD, "serve", *flags], env=environment(FUMEHOOD_MAX_REQUEST_BYTES="8k"), **pipes
    ) as server:
        for line, expected in lines.items():
            print(line, file=server.stdin, flush=True)
            reply = json.loads(server.stdout.readline())
            assert (reply["id"], reply.get("error", {}).get("code")) == expected, line[:80]


def test_stdio_keeps_the_order_of_lines_that_are_written_before_any_answer_is_read(workspace, tmp_path):
    def call(number, tool, **arguments):
        params = {"name": tool, "arguments": arguments}
        return {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}

    def send(*messages):
        server.stdin.write("".join(f"{json.dumps(message)}\n" for message in messages))
        server.stdin.flush()

    flags = ["--stdio", "--workspace", workspace, "--state-dir", tmp_path / "state", "--spares", "0"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*FUMEHOOD, "serve", *flags], env=environment(), **pipes) as server:
        for message in (INITIALIZE, call(2, "exec_command", cmd="true")):
            send(message)
            assert "result" in json.loads(server.stdout.readline())
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 3}}
        many = range(10, 4000)  # more than both pipes hold
        send(call(3, "exec_command", cmd="true"), cancel, *(call(n, "absent", pad="x" * 200) for n in many))
        assert [json.loads(server.stdout.readline())["id"] for _ in many] == list(many)
        send(call(4, "exec_command", cmd="sleep 0.2"))
        assert json.loads(server.stdout.readline())["id"] == 4

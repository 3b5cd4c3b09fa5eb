"""Servers that the operator adds: missing ones, those that push diagnostics, and those that misbehave."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.policy import languages
from orchestrator.tools import catalog
from tests.harness import Server, environment, eventually, hasty, over_stdio, repository

FILES = {"server.py": Path(__file__).with_name("scripted_server.py").read_text(), ".vscode/kept.toy": "old"}
SERVERS = {
    "toy": {"command": "python3 server.py", "extensions": ["toy"]},
    "absent": {"command": "no-such-program --stdio", "extensions": [".gone"]},
}
SETTINGS = {"FUMEHOOD_LANGUAGE_SERVERS": json.dumps(SERVERS)}


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    root = tmp_path_factory.mktemp("toy")
    workspace = repository(root / "ws", FILES)
    flags = ("--spares", 0, "--toolsets", "language")
    with Server(workspace, root / "state", *flags, env=SETTINGS) as server, server.connect() as client:
        client.workspace = workspace
        eventually(lambda: not client.attempt("list_dir").failed, 280)  # the image may have to be built
        yield client


def at(client, text, name="a.toy"):
    (client.workspace / name).write_text(text)
    return {"path": name, "line": 1, "column": 1}


def span(character):
    return {"start": {"line": 0, "character": character}, "end": {"line": 1, "character": 0}}


def test_a_missing_server_or_capability_is_an_error_that_says_how_to_get_it(toy):
    unset = toy.refused("go_to_definition", **at(toy, "package main", "main.go"))
    assert "language_servers: {gopls: {command: gopls, extensions: [.go]}}" in unset["message"]
    assert toy.refused("search_workspace_symbols", query="package main") == unset
    assert "not installed" in toy.refused("get_diagnostics", path=at(toy, "x", "a.gone")["path"])["message"]
    assert toy.refused("find_references", **at(toy, "x"))["code"] == "NOT_SUPPORTED"
    assert toy.refused("organize_imports", path="a.toy")["code"] == "NOT_SUPPORTED"


def test_pushed_diagnostics_are_those_of_the_current_files_or_pending(toy):
    def messages(**more):
        reply = toy.call("get_diagnostics", path="a.toy", **more)
        return reply["status"], [each["message"] for each in reply["diagnostics"]], reply["pending"]

    at(toy, "needs:b.toy")
    assert messages() == ("current", ["no b.toy"], [])
    at(toy, "", "b.toy")
    assert messages() == ("current", [], [])
    (toy.workspace / "b.toy").unlink()
    assert messages() == ("current", ["no b.toy"], [])
    at(toy, "silent")
    assert messages(wait_ms=700) == ("pending", [], ["a.toy"])


@pytest.mark.parametrize(
    ("order", "code", "says"),
    [
        ("garbage", "LANGUAGE_SERVER_FAILED", "not LSP"),
        ("huge", "LANGUAGE_SERVER_FAILED", "over 16 MB"),
        ("crash", "LANGUAGE_SERVER_FAILED", "out of cheese"),
        ("malformed", "BAD_REPLY", "protocol"),
        ("refuse", "LANGUAGE_SERVER_ERROR", "no such luck"),
    ],
)
def test_a_broken_answer_is_an_error_and_the_next_call_works(toy, order, code, says):
    error = toy.refused("get_hover", **at(toy, order))
    assert (error["code"], says in error["message"]) == (code, True), error
    assert toy.call("get_hover", **at(toy, "well"))["contents"] == "fine"


@pytest.mark.parametrize(
    ("answer", "columns"),
    [
        (None, []),
        ({"uri": "URI", "range": span(2)}, [3]),
        ([{"uri": "URI", "range": span(column)} for column in (4, 1, 4)], [2, 5]),
        ([{"targetUri": "URI", "targetRange": span(0), "targetSelectionRange": span(6)}], [7]),
        *(([{"uri": "URI", "range": span(column)}], None) for column in (-1, 1.5, "1", None, 1 << 40)),
        *((wrong, None) for wrong in (7, "URI", [None], [{"uri": 7, "range": span(0)}], [{"uri": "URI"}])),
    ],
)
def test_locations_are_read_in_each_form_and_checked(toy, answer, columns):
    reply = toy.attempt("go_to_type_definition", **at(toy, json.dumps(answer)))
    if columns is None:
        assert reply["error"]["code"] == "BAD_REPLY"
    else:
        assert [each["column"] for each in reply["locations"]] == columns


def test_a_late_answer_changes_nothing_and_its_request_is_cancelled(toy, workspace, tmp_path):
    def cancelled():
        reply = client.attempt("get_hover", path="b.toy", line=1, column=1)
        return not reply.failed and [int(reply["contents"])]

    repository(workspace, FILES | {"a.toy": "old", "b.toy": "cancelled"})
    flags = ("--spares", 0, "--toolsets", "language")
    # The answer comes after 4 s: within the call's time, but with less left than a write is given.
    with over_stdio(workspace, tmp_path / "state", *flags, command=hasty(48, 47), env=SETTINGS) as client:
        client.call("write_file", path="first.txt", content="")
        before = eventually(cancelled, 120)
        error = client.refused("rename_symbol", path="a.toy", line=1, column=1, new_name="late")
        assert (error["code"], "Nothing was changed" in error["message"]) == ("NOT_READY", True)
        assert eventually(cancelled, 60) > before
    assert (workspace / "a.toy").read_text() == "old"


def test_a_long_answer_is_cut_and_an_edit_nobody_asked_for_is_not_made(toy):
    assert len(toy.call("get_hover", **at(toy, "long")).text) < 32_000
    assert toy.call("get_hover", **at(toy, "meddle"))["contents"] == "fine"
    assert (toy.workspace / "a.toy").read_text() == "meddle"


@pytest.mark.parametrize(
    ("target", "code"),
    [
        ("/workspace/.vscode/kept.toy", "PROTECTED"),
        ("/workspace/../tmp/other.toy", "PATH_OUTSIDE_WORKSPACE"),
        ("/workspace/missing.toy", "NOT_FOUND"),
    ],
)
def test_an_edit_that_reaches_a_file_it_may_not_changes_nothing(toy, target, code):
    assert toy.refused("rename_symbol", **at(toy, f"old file://{target}"), new_name="new")["code"] == code
    assert (toy.workspace / "a.toy").read_text().startswith("old")
    toy.call("rename_symbol", **at(toy, "old"), new_name="dry", dry_run=True)
    assert (toy.workspace / "a.toy").read_text() == "old"
    toy.call("rename_symbol", path="a.toy", symbol="old", new_name="new")
    assert (toy.workspace / "a.toy").read_text() == "new"


def test_an_action_that_is_a_command_may_create_and_move_files(toy):
    toy.call("apply_code_action", **at(toy, "first", "c.toy"), title="Split")
    made = {path.name: path.read_text() for path in toy.workspace.glob("c.toy*")}
    assert made == {"c.toy.new": "made", "c.toy.old": "first"}


def test_what_the_owner_changes_beside_a_warm_server_is_not_the_sessions_to_undo(toy):
    toy.call("get_hover", **at(toy, "well"))
    toy.sh("echo agent > agent.txt")
    (toy.workspace / "owner.txt").write_text("owner")
    toy.call("list_dir")
    toy.call("undo")
    assert [path.name for path in toy.workspace.glob("*.txt")] == ["owner.txt"]


def test_a_warm_server_does_not_keep_a_session_but_a_command_beside_it_does(toy, serve, workspace):
    repository(workspace, FILES | {"a.toy": "well"})
    server = serve("--spares", 0, "--toolsets", "language", "--idle-timeout", 2, env=SETTINGS)
    with server.connect() as client:
        working = client.new_session()
        working.sh("sleep 600 &")
        working.call("get_hover", path="a.toy", symbol="well")
        resting = client.new_session()
        resting.call("get_hover", path="a.toy", symbol="well")
        closed = eventually(lambda: server.events("session closed"))
        assert [each["session"] for each in closed] == [resting.session]


def test_nothing_of_the_language_servers_is_loaded_before_their_first_use():
    script = "import sys, orchestrator.tools.offer as o; o.declared(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], env=environment(), text=True).split()
    assert "orchestrator.tools.language" in loaded
    assert not {"pygls", "lsprotocol", "orchestrator.sessions.language"} & set(loaded)


def test_each_language_tool_selects_the_language_image():
    assert {
        name for name, tool in catalog.declared().items() if tool.toolset == "language"
    } == languages.TOOLS

"""Isolated sessions, forks, and bringing their changes back."""

import os
import re

import pytest

from tests.harness import Client, cli, eventually, git, repository, write_tree
from tests.integration.history.trees import kinds, snapshot


def opened(client, tool, **arguments):
    return Client(client.portal, client.sdk, client.call(tool, **arguments)["session"])


@pytest.fixture
def operator(workspace, tmp_path):
    return lambda *words: cli(*words, "--workspace", workspace, "--state-dir", tmp_path / "state")


def test_a_copy_has_all_of_git_no_secret_and_no_way_to_the_real_folder(workspace, connect, operator):
    secret = os.urandom(8).hex()
    repository(workspace, {"a": "1\n", "b": "1\n", ".gitignore": "node_modules\n", "d/f": "f"})
    write_tree(workspace, {"a": "unstaged\n", ".env": f"KEY={secret}", "node_modules/m.js": "m"})
    before = snapshot(workspace, skip=())
    real = connect()
    copy = opened(real, "session_open", isolated=True)
    assert copy.sh("git status --short; cat node_modules/m.js") == " M a\nm"
    assert copy.run(f"grep -r {secret} . {workspace}")["stdout"] == ""
    copy.sh("git commit -qam work && git tag t && git reset -q --hard HEAD~ && git gc -q")
    wiped = copy.run(f"rm -r a b d; echo x > {workspace}/leak; true")
    copy.call("undo", checkpoint=wiped["checkpoint"])
    copy.sh(
        "echo 2 > a; echo 2 > b; rm -r d; mkdir .vscode e; echo {} > .vscode/tasks.json; echo x | tee .env e/f"
    )
    assert snapshot(workspace, skip=()) == before
    assert real.sh("cat a") == "unstaged\n"

    write_tree(workspace, {"b": "the owner's\n"})
    refused = operator("apply")
    assert (refused.returncode, (workspace / "a").read_text()) == (1, "unstaged\n")
    assert "conflict b (changed since)" in refused.stdout

    shown = operator("diff", copy.session[:8])
    assert "-unstaged\n+2\n" in shown.stdout
    assert "protected: .vscode/tasks.json" in shown.stderr
    review = re.search(r"--review (\w+)", shown.stderr)[1]
    copy.sh("echo unreviewed > c")
    assert "changed since that diff" in operator("apply", "--skip-conflicts", "--review", review).stderr
    copy.sh("rm c")
    applied = operator("apply", "--skip-conflicts", "--review", review)
    assert "skipped .vscode/tasks.json (protected)" in applied.stdout
    assert {path: state[1] for path, state in snapshot(workspace).items() if state[1]} == {
        ".env": f"KEY={secret}".encode(),
        ".gitignore": b"node_modules\n",
        "a": b"2\n",
        "b": b"the owner's\n",
        "e/f": b"x\n",
        "node_modules/m.js": b"m",
    }
    assert not (workspace / ".vscode").exists()
    assert operator("undo").returncode == 0
    assert (workspace / "a").read_text() == "unstaged\n"


def test_forks_diverge_and_outlast_the_server_only_if_they_changed(workspace, serve, operator):
    write_tree(workspace, {"a": "0\n"})
    server = serve("--isolated", "--toolsets", "forks")
    with server.connect() as first:
        first.sh("echo 1 > a")
        second = opened(first, "session_fork")
        first.sh("echo first > a")
        second.sh("seq 20000 > long")
        assert (second.sh("cat a"), (workspace / "a").read_text()) == ("1\n", "0\n")
        page = second.call("session_diff")
        assert kinds(page) == {"a": "modified", "long": "created"}
        text = page["diff"]
        while page["next_offset"]:
            text += (page := second.call("session_diff", offset=page["next_offset"]))["diff"]
        assert "-0\n+1\n" in text
        assert text.endswith("".join(f"+{n}\n" for n in range(1, 20001)))
        first.sh("echo 0 > a")
    server.process.terminate()
    server.process.wait()
    assert [row.split()[0] for row in operator("apply", "--list").stdout.splitlines()] == [second.session]
    assert operator("apply").returncode == 0
    assert (workspace / "a").read_text() == "1\n"
    assert operator("apply", "--discard").returncode == 0
    assert not list(server.state.glob("workspaces/*/copies/*"))


def test_apply_follows_no_link_out_of_the_workspace(workspace, connect, operator, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    write_tree(workspace, {"d/a": "a"})
    copy = opened(connect(), "session_open", isolated=True)
    copy.sh("echo x > d/new; echo x > control")
    (workspace / "d").rename(workspace / "moved")
    (workspace / "d").symlink_to(outside)
    assert "conflict d/new" in operator("apply", "--skip-conflicts").stdout
    assert ((workspace / "control").exists(), list(outside.iterdir())) == (True, [])


@pytest.mark.parametrize("engine", ["docker", "host"])
def test_a_linked_worktree_is_copied_with_a_git_folder_of_its_own(tmp_path, engine):
    main = repository(tmp_path / "main", {"a": "a"})
    git(main, "worktree", "add", "-q", "-b", "side", tmp_path / "side")
    before = snapshot(main, skip=())
    script = (
        "echo b > a; git commit -qam Change; git branch --show-current; git log --format=%s; git status -s"
    )
    flags = "--workspace", tmp_path / "side", "--state-dir", tmp_path / "state", "--engine", engine
    done = cli("run", "--isolated", *flags, "sh", "-c", script, input="")
    assert done.stdout == "side\nChange\nStart\n", done.stderr
    assert snapshot(main, skip=()) == before


def test_in_host_mode_too_a_copys_folders_go_with_its_session(workspace, serve):
    write_tree(workspace, {"package.json": "{}"})
    server = serve("--spares", 0, "--engine", "host", env={"FUMEHOOD_KEEP_APART": "node_modules"})
    with server.connect() as client:
        client.sh("touch node_modules/shared")
        copy = opened(client, "session_open", isolated=True)
        copy.sh("touch node_modules/installed")
        (installed,) = server.state.rglob("installed")
        copy.call("session_close")
        eventually(lambda: not installed.parent.exists())
        assert client.sh("ls node_modules") == "shared\n"


def test_the_folders_that_a_copy_keeps_apart_go_with_its_session(workspace, serve, engine):
    write_tree(workspace, {"package.json": "{}"})
    server = serve("--spares", 0, env={"FUMEHOOD_KEEP_APART": "node_modules"})
    with server.connect() as client:
        copy = opened(client, "session_open", isolated=True)
        copy.sh("touch node_modules/installed")
        (mounts,) = [each["Mounts"] for each in server.containers()]
        (name,) = [each["Name"] for each in mounts if each["Destination"] == "/workspace/node_modules"]
        copy.call("session_close")
        eventually(lambda: not engine.volumes({"name": name})["Volumes"])

"""Which engine a server ends up on, and what it says when there is none."""

import socket
import subprocess
import sys

import pytest

from orchestrator.engines.docker import daemon
from tests.harness import cli, environment
from tests.main_job import main_job, write_project
from tests.unprivileged import ordinary_user


def start_up_error(root, *flags, **options):
    (root / "ws").mkdir(exist_ok=True)
    arguments = ["--workspace", root / "ws", "--state-dir", root / "state", *flags]
    done = cli("serve", "--stdio", *arguments, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 1
    return done.stderr


@pytest.fixture
def no_docker(tmp_path):
    return {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}


def test_without_docker_nothing_runs_and_the_error_names_both_flags(tmp_path, no_docker):
    error = start_up_error(tmp_path, env=no_docker)
    assert all(words in error for words in ("no socket", "--engine host", "--fallback-to-host"))


def test_the_fallback_is_announced_and_does_the_main_job(serve, workspace, no_docker):
    server = serve("--fallback-to-host", env=no_docker, workspace=write_project(workspace))
    with server.connect() as client:
        info = client.call("server_info")
        assert (info["engine"], "--fallback-to-host" in info["fallback"]) == ("host", True)
        main_job(client, workspace)
    assert server.events("falling back to host mode")


def test_the_fallback_is_not_taken_while_docker_answers(connect, tmp_path):
    assert "no runtime nowhere" in start_up_error(tmp_path, "--fallback-to-host", "--runtime", "nowhere")
    client = connect("--fallback-to-host")
    assert client.call("server_info")["engine"] == "docker"
    assert client.refused("session_open", engine="host")["code"] == "INVALID_ARGUMENT"


@pytest.mark.parametrize(("mode", "remedy"), [(0o666, "Start Docker"), (0o000, "`docker` group")])
def test_a_stopped_daemon_and_a_closed_socket_have_their_own_remedies(mode, remedy):
    with ordinary_user() as user, socket.socket(socket.AF_UNIX) as unanswered:
        unanswered.bind(str(path := user.run / "engine.sock"))
        path.chmod(mode)
        env = user.env | {"DOCKER_HOST": f"unix://{path}"}
        assert remedy in start_up_error(user.root, env=env, preexec_fn=user.become)


def test_settings_in_a_closed_folder_are_not_taken_to_be_absent():
    with ordinary_user() as user:
        (user.home / ".config").mkdir(mode=0)
        env = user.env | {"XDG_CONFIG_HOME": str(user.home / ".config")}
        assert "Can't read the settings" in start_up_error(user.root, env=env, preexec_fn=user.become)


def test_the_current_docker_context_is_honoured(tmp_path, connect):
    env = {"DOCKER_CONFIG": str(tmp_path / "docker"), "DOCKER_HOST": "", "DOCKER_CONTEXT": ""}
    for name, host in (("gone", f"unix://{tmp_path}/gone.sock"), ("real", daemon.address())):
        command = ["docker", "context", "create", name, "--docker", f"host={host}"]
        subprocess.run(command, env=environment(**env), check=True, capture_output=True)
    subprocess.run(
        ["docker", "context", "use", "gone"], env=environment(**env), check=True, capture_output=True
    )
    assert "gone.sock" in start_up_error(tmp_path, env=env)
    assert "no Docker context typo" in start_up_error(tmp_path, env=env | {"DOCKER_CONTEXT": "typo"})
    assert connect(env=env | {"DOCKER_CONTEXT": "real"}).sh("echo hi") == "hi\n"


def test_doctor_says_what_host_mode_enforces(tmp_path, workspace, no_docker):
    flags = ["--engine", "host", "--workspace", workspace, "--state-dir", tmp_path / "state"]
    done = cli("doctor", *flags, env=no_docker)
    assert done.returncode == 0, done.stdout
    assert "enforced: no signals to other processes" in done.stdout
    assert "not enforced: limits on memory and CPU" in done.stdout


def test_the_server_needs_nothing_that_only_linux_has():
    """Its modules load with Linux's calls and libraries taken away, and none of host mode's is among them."""
    script = """
import importlib, os, pkgutil, select, sys
for name in ("O_PATH", "O_TMPFILE", "sched_getaffinity", "eventfd", "getxattr"):
    delattr(os, name)
sys.modules["pyseccomp"] = None
for layer in ("cli", "front", "tools", "sessions", "egress", "policy", "engines.docker"):
    package = importlib.import_module(f"orchestrator.{layer}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
print([name for name in sys.modules if name.endswith(("engines.host", "agent.linux"))])
"""
    done = subprocess.run([sys.executable, "-c", script], env=environment(), capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr

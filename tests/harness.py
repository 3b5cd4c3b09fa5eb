"""Real servers and the SDK's real client, behind a blocking interface."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import docker
import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client as SdkClient
from mcp import StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

CHECKOUT = Path(__file__).resolve().parent.parent
FUMEHOOD = [sys.executable, "-P", "-m", "orchestrator"]
KEY = "test-key-0123456789"
MODERN, LEGACY = "2026-07-28", "legacy"


def eventually(check, seconds=20):
    """The first truthy value of `check()`."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return value


def environment(**extra):
    """The server's environment: this checkout's code, and none of the developer's own settings."""
    kept = ("FUMEHOOD_BASE_IMAGE",)
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("FUMEHOOD_") or k in kept}
    return inherited | {"PYTHONPATH": str(CHECKOUT), "XDG_CONFIG_HOME": "/nonexistent"} | extra


def cli(*arguments, env=None, **options):
    return subprocess.run(
        [*FUMEHOOD, *map(str, arguments)],
        env=environment(**env or {}),
        capture_output=True,
        text=True,
        **options,
    )


def write_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def git(folder, *arguments, **options):
    """The owner's git, on the host."""
    settings = [
        "user.name=Owner",
        "user.email=owner@example.com",
        "safe.directory=*",
        "protocol.file.allow=always",
    ]
    command = ["git", *(part for setting in settings for part in ("-c", setting)), *map(str, arguments)]
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.run(
        command, cwd=folder, env=env, check=True, capture_output=True, text=True, **options
    ).stdout


def repository(root, files):
    root.mkdir(parents=True, exist_ok=True)
    git(write_tree(root, files), "init", "-q", "-b", "main")
    git(root, "add", "-A")
    git(root, "commit", "-q", "--allow-empty", "-m", "Start")
    return root


class Reply(dict):
    """The structured half of a result, with the text half in `text`."""

    def __init__(self, result):
        super().__init__(result.structured_content)
        self.raw = result
        self.text = result.content[0].text
        self.failed = result.is_error


class Client:
    def __init__(self, portal, sdk, session=None):
        self.portal, self.sdk, self.session = portal, sdk, session

    def begin(self, tool, /, *, meta=None, progress=None, **arguments):
        """Start a call. Cancelling the future that this returns cancels the MCP request."""

        async def call():
            given = {"session": self.session} | arguments if self.session else arguments
            return Reply(await self.sdk.call_tool(tool, given, progress_callback=progress, meta=meta))

        return self.portal.start_task_soon(call)

    def attempt(self, tool, /, **arguments):
        return self.begin(tool, **arguments).result()

    def call(self, tool, /, **arguments):
        reply = self.attempt(tool, **arguments)
        assert not reply.failed, reply.text
        return reply

    def refused(self, tool, /, **arguments):
        """The `error` of a call that must fail."""
        reply = self.attempt(tool, **arguments)
        assert reply.failed, reply.text
        return reply["error"]

    def run(self, cmd, **arguments):
        return self.call("exec_command", cmd=cmd, **{"yield_time_ms": 40_000} | arguments)

    def sh(self, cmd, **arguments):
        """The stdout of a command that must succeed."""
        reply = self.run(cmd, **arguments)
        assert (reply["status"], reply["exit_code"]) == ("exited", 0), reply.text
        return reply["stdout"]

    def tools(self):
        return self.portal.call(self.sdk.list_tools).tools

    def new_session(self):
        return Client(self.portal, self.sdk, self.call("session_open")["session"])


@contextlib.contextmanager
def _connected(transport, mode, **options):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(SdkClient(transport, mode=mode, **options)) as sdk,
    ):
        yield Client(portal, sdk)


def over_http(url, key=KEY, mode=MODERN, **options):
    @contextlib.asynccontextmanager
    async def transport():
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=90, trust_env=False) as http,
            streamable_http_client(url, http_client=http) as streams,
        ):
            yield streams

    return _connected(transport(), mode, **options)


def hasty(call_seconds, answer_seconds):
    """The command for a server whose calls have this long."""
    patch = f"call.CALL_SECONDS, call.ANSWER_SECONDS = {call_seconds}, {answer_seconds}"
    start = "from orchestrator.cli import main; main()"
    return [sys.executable, "-P", "-c", f"from orchestrator.tools import call; {patch}; {start}"]


def over_stdio(workspace, state, *flags, mode=MODERN, command=FUMEHOOD, env=None, cwd=None, **options):
    arguments = [*command[1:], "serve", "--stdio", "--workspace", workspace, "--state-dir", state, *flags]
    server = StdioServerParameters(
        command=str(command[0]), args=list(map(str, arguments)), env=environment(**env or {}), cwd=cwd
    )
    return _connected(stdio_client(server, errlog=sys.__stderr__), mode, **options)


class Server:
    """`fumehood serve` over HTTP, on a free port. `popen` options go to the process."""

    def __init__(self, workspace, state, *flags, env=None, key=KEY, **popen):
        self.workspace, self.state, self.key = workspace, state, key
        self._log = state.with_name(f"{state.name}-{time.monotonic_ns()}.log")
        arguments = ["serve", "--workspace", workspace, "--state-dir", state, "--port", 0, *flags]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*FUMEHOOD, *map(str, arguments)],
                env=environment(**({"FUMEHOOD_AUTH_TOKEN": key} if key else {}) | (env or {})),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                **popen,
            )
        eventually(lambda: self.events("serving") or self.process.poll() is not None, 60)
        assert self.process.poll() is None, self.log
        self.url = self.events("serving")[0]["url"]
        self.instance = httpx2.get(self.url.replace("/mcp", "/healthz"), trust_env=False).json()["instance"]

    @property
    def log(self):
        return self._log.read_text()

    def events(self, name):
        records = [json.loads(line) for line in self.log.splitlines() if line[:1] + line[-1:] == "{}"]
        return [record for record in records if record["event"] == name]

    def connect(self, mode=MODERN, **options):
        return over_http(self.url, self.key, mode, **options)

    def containers(self, role="session", **options):
        labels = [f"fumehood.instance={self.instance}", *([f"fumehood.role={role}"] if role else [])]
        with contextlib.closing(docker.from_env()) as engine:
            return engine.api.containers(filters={"label": labels}, **options)

    def volumes(self):
        with contextlib.closing(docker.from_env()) as engine:
            return engine.api.volumes({"label": f"fumehood.instance={self.instance}"})["Volumes"] or []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate(timeout=60)
        print(self.log)  # shown when a test fails

"""What every benchmark shares: taking turns at the clock, the table's rows, the trees and the servers."""

import contextlib
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from tests.bench.clients import Http, Stdio, free_port
from tests.harness import CHECKOUT, FUMEHOOD, environment, repository

CACHE = CHECKOUT / ".cache" / "bench"
RESULTS = CACHE / "results"
PEERS = Path(os.environ.get("FUMEHOOD_BENCH_PEERS", CHECKOUT / ".cache/bench-peers/bin"))
DJANGO = "django==5.2.20"
PEER = "coding-tools-mcp"
TURNS = 5  # each side is timed in this many stretches, so that a slow minute hits both

HEADING = (
    "| Work | Fumehood: median (p99) | Against | Median (p99) | Ratio | Target |\n|---|--:|---|--:|--:|--:|"
)


@dataclass
class Row:
    """Samples are costs, so the ratio is theirs over ours, and above 1 is a win."""

    work: str
    ours: list
    against: str = ""
    theirs: list = field(default_factory=list)
    target: float | None = None
    unit: str = "ms"
    column: str = ""  # for a module whose rows make a grid
    charted: bool = False

    @property
    def ratio(self):
        return statistics.median(self.theirs) / statistics.median(self.ours) if self.theirs else None

    @property
    def met(self):
        return None if self.target is None else self.ratio >= self.target

    def _figure(self, samples):
        if not samples:
            return ""
        p99 = f" ({sorted(samples)[int(0.99 * len(samples))]:.4g})" if len(samples) > 1 else ""
        return f"{statistics.median(samples):.4g}{p99} {self.unit}"

    def __str__(self):
        ratio = f"{self.ratio:.2f}x" if self.theirs else ""
        target = "" if self.target is None else f"{self.target:.3g}x{'' if self.met else ', missed'}"
        work = ", ".join(filter(None, (self.work, self.column)))
        cells = (work, self._figure(self.ours), self.against, self._figure(self.theirs), ratio, target)
        return f"| {' | '.join(cells)} |"


def timed(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return (time.perf_counter() - started) * 1000


def race(*sides, count, gap=0.0, turns=TURNS):
    """Milliseconds for each side. A side is `work(n)`, which checks its own answer; `n` varies the input."""
    samples = [[] for _ in sides]
    for work in sides:
        work(count)  # not timed
    for turn in range(turns):
        for work, taken in zip(sides, samples, strict=True):
            for n in range(turn, count, turns):
                time.sleep(gap) if gap else None
                taken.append(timed(work, n))
    return samples


def _cached(name, fill):
    if not (CACHE / name).exists():
        draft = CACHE / f"{name}.draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        fill(draft)
        repository(draft, {}).rename(CACHE / name)
    return CACHE / name


def django(copies=1):
    """A repository of Django's 3,700 installed files, `copies` times over. Leave it as you found it."""

    def fill(folder):
        if copies == 1:
            install = [
                "uv",
                "pip",
                "install",
                "--quiet",
                "--no-deps",
                "--link-mode",
                "copy",
                "--target",
                folder,
                DJANGO,
            ]
            subprocess.run([sys.executable, "-m", *install, "--python", sys.executable], check=True)
        for n in range(copies if copies > 1 else 0):
            shutil.copytree(django() / "django", folder / ("django" if n == 0 else f"copy{n}"))

    return _cached(f"django-{copies}", fill)


def small():
    """A repository of about 100 files: Django's `db` package."""
    return _cached("small", lambda folder: shutil.copytree(django() / "django/db", folder / "django/db"))


TREES = {"100 files": small, "3,700 files": django, "100,000 files": lambda: django(27)}


class Bench(contextlib.ExitStack):
    """Whatever is started through this is stopped with it."""

    def __init__(self):
        super().__init__()
        self.scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="fumehood-bench-")))
        self._numbers = itertools.count()

    def folder(self, name="folder"):
        path = self.scratch / f"{name}-{next(self._numbers)}"
        path.mkdir()
        return path

    def start(self, command, env=None, **options):
        """A process, with telemetry off."""
        log = self.enter_context((self.folder("log") / "stderr").open("w"))
        env = environment(DO_NOT_TRACK="1", **env or {})
        process = self.enter_context(
            subprocess.Popen(list(map(str, command)), env=env, stderr=log, **options)
        )
        self.callback(process.terminate)
        return process

    def _stdio(self, command, env=None):
        return Stdio(self.start(command, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE))

    def _http(self, command, key, env=None):
        port = free_port()
        self.start([*command, "--host", "127.0.0.1", "--port", port], env, stdout=subprocess.DEVNULL)
        return Http(port, {"Authorization": f"Bearer {key}"})

    def fumehood(self, workspace, *flags, http=False, env=None, state=None, key="bench-key", modern=False):
        """A server with its defaults, past its start-up and with its spare ready."""
        command = [
            *FUMEHOOD,
            "serve",
            "--workspace",
            workspace,
            "--state-dir",
            state or self.folder("state"),
            *flags,
        ]
        if http:
            client = self._http([*command, "--auth-token", "bench-key"], key, env).initialized(modern)
        else:
            client = self._stdio([*command, "--stdio"], env).initialized(modern)
        while not client.ready("exec_command", cmd="true"):
            pass
        time.sleep(1)
        return client

    def reference(self, workspace):
        """The MCP reference filesystem server, which has no container."""
        return self._stdio([PEERS / "mcp-server-filesystem", workspace]).initialized()

    def peer(self, workspace, *, http=False, modern=False):
        """coding-tools-mcp, which has no container."""
        command = [PEERS / PEER, "--workspace", workspace]
        client = (
            self._http([*command, "--auth-token", "k"], "k") if http else self._stdio([*command, "--stdio"])
        )
        return client.initialized(modern)

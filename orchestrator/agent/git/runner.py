"""Runs git so that no program named by a repository can start.

Git has no switch to ignore a repository's config, but it reads that file from GIT_COMMON_DIR. So each operation
gets a stand-in for that folder: links to the real objects and refs, and a config of allowed settings alone.
"""

import contextlib
import os
import select
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO

from orchestrator.agent import linux
from orchestrator.agent.box import Box
from orchestrator.agent.budget import decode
from orchestrator.agent.errors import Refusal
from orchestrator.agent.files.paths import relative
from orchestrator.agent.git import settings
from orchestrator.agent.git.repository import Repository, read_small
from orchestrator.agent.git.settings import Setting
from orchestrator.agent.start import FALLBACK_PATH, find_shell

SECONDS = 40  # for all of one operation, inside a call's 50
MAX_OUTPUT_BYTES = 64 << 20
MAX_MESSAGE_BYTES = 4000
PIPE_BYTES = 1 << 16

_SHARED = ("objects", "refs", "packed-refs", "logs", "info", "shallow", "worktrees", "modules")
_DROPPED = ("extensions.worktreeconfig", "extensions.partialclone", ".promisor", ".partialclonefilter")
_FIXED = [
    ("core.bare", "false"),
    ("core.hookspath", os.devnull),
    ("core.quotepath", "false"),
    ("color.ui", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("protocol.allow", "never"),
]


class Git:
    def __init__(self, box: Box, repository: Repository, scratch: str, operator: Sequence[Setting]) -> None:
        self.box = box
        self.repository = repository
        self.scratch = scratch
        self.prefix = os.path.relpath(repository.top, box.workspace)
        self.status = 0  # of the last command
        self._deadline = time.monotonic() + SECONDS
        own = [each for each in settings.allowed([*operator, *repository.settings(box)]) if _kept(each[0])]
        self.settings = [*own, *_FIXED, ("core.excludesfile", f"{scratch}/ignore")]
        self.env = {
            "PATH": f"{FALLBACK_PATH}:/usr/lib/git-core",
            "LC_ALL": "C",
            "HOME": scratch,
            "GIT_DIR": repository.gitdir,
            "GIT_WORK_TREE": repository.top,
            "GIT_COMMON_DIR": scratch,
            "GIT_EXEC_PATH": scratch,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "GIT_OPTIONAL_LOCKS": "0",
            "GIT_EDITOR": ":",
            "GIT_TERMINAL_PROMPT": "0",
        }
        for name in _SHARED:
            os.symlink(f"{repository.common}/{name}", f"{scratch}/{name}")
        if repository.gitdir != repository.common:  # so that git knows which branch the main worktree has out
            self.copy_main_head()
        self.ignore(())
        self.write("config", os.fsencode(settings.render(self.settings)))
        # Git starts itself through this. In a submodule it drops our variables and would read that config.
        again = f'[ -n "$GIT_COMMON_DIR" ] || exit 0\nexec {shlex.quote(box.programs["git"])} "$@"\n'
        os.chmod(self.write("git", os.fsencode(f"#!{find_shell(box)}\n{again}")), 0o755)

    def write(self, name: str, content: bytes) -> str:
        with open(f"{self.scratch}/{name}", "wb") as file:
            file.write(content)
        return file.name

    def ignore(self, paths: Iterable[str]) -> None:
        self.write("ignore", os.fsencode(settings.ignore_rules(self.box.git_ignore, paths)))

    def copy_main_head(self) -> bytes:
        head = read_small(f"{self.repository.common}/HEAD") or b""
        self.write("HEAD", head)
        return head

    def raw(
        self, *arguments: str, stdin: bytes = b"", ok: Sequence[int] = (0,), chatty: bool = False
    ) -> bytes:
        """Its stdout, with its stderr if `chatty`. Any exit status outside `ok` is a refusal in git's words."""
        with _memory_file(stdin) as given, _memory_file(b"") as errors:
            process = subprocess.Popen(
                [self.box.programs["git"], "--no-pager", *arguments],
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if chatty else errors,
                cwd=self.repository.top,
                env=self.env,
            )
            with process:
                output = self._output(process)
            self.status = process.returncode
            if len(output) >= MAX_OUTPUT_BYTES:
                raise Refusal("TOO_LARGE", f"Git printed over {MAX_OUTPUT_BYTES >> 20} MB. Name fewer paths.")
            if process.returncode in ok:
                return output
            if time.monotonic() > self._deadline:
                raise Refusal("TIMEOUT", f"Git took over {SECONDS} s and was stopped. Check git_status.")
            said = os.pread(errors.fileno(), MAX_MESSAGE_BYTES, 0) or output[-MAX_MESSAGE_BYTES:]
        raise Refusal(
            "GIT_ERROR", decode(said).strip() or f"git {arguments[0]} exited with {process.returncode}."
        )

    def _output(self, process: subprocess.Popen[bytes]) -> bytes:
        assert process.stdout
        output, readable = bytearray(), select.poll()
        readable.register(pipe := process.stdout.fileno(), select.POLLIN)
        while len(output) < MAX_OUTPUT_BYTES:
            if (left := self._deadline - time.monotonic()) <= 0 or not readable.poll(left * 1000):
                process.terminate()  # TERM, unlike KILL, lets git remove its lock files
                break
            if not (piece := os.read(pipe, PIPE_BYTES)):
                break
            output += piece
        return bytes(output)

    def line(self, *arguments: str, ok: Sequence[int] = (0,)) -> str:
        return decode(self.raw(*arguments, ok=ok)).strip()

    def fields(self, *arguments: str, stdin: bytes = b"") -> list[str]:
        """Output that `-z` has separated."""
        return os.fsdecode(self.raw(*arguments, stdin=stdin)).split("\0")[:-1]

    def resolve(self, name: str, kind: str = "commit") -> str | None:
        verify = partial(self.line, "rev-parse", "-q", "--verify", ok=(0, 1, 128))
        # After `@{` or `:`, git would read the suffix as part of a date, a path or a search.
        plain = verify(revision(name)) if "@{" in name or ":" in name else revision(name)
        return (plain and verify(f"{plain}^{{{kind}}}")) or None

    def require(self, name: str, kind: str = "commit") -> str:
        if found := self.resolve(name, kind):
            return found
        raise Refusal("UNKNOWN_REVISION", f"There is no revision {name!r}. git_log lists commits.")

    def head_tree(self) -> str:
        """The empty tree, before the first commit."""
        return self.resolve("HEAD", "tree") or self.line("hash-object", "-t", "tree", "--stdin")

    def in_workspace(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.prefix, path))

    def in_repository(self, path: str) -> str:
        """A caller's path, relative to the repository's top."""
        inner = os.path.relpath(f"/{relative(self.box, path)}", f"/{self.prefix}")
        if inner.split("/")[0] == "..":
            raise Refusal(
                "INVALID_ARGUMENT", f"{path} is outside the repository in {self.prefix}. Use two calls."
            )
        return inner

    def pathspecs(self, paths: Iterable[str]) -> list[str]:
        """A path that exists means itself, whatever characters it has. Any other may be a glob."""
        inner = [self.in_repository(path) for path in paths]
        return [
            f":(literal){path}" if os.path.lexists(f"{self.repository.top}/{path}") else f":(top){path}"
            for path in inner
        ]


def _kept(name: str) -> bool:
    return not name.endswith(_DROPPED) and not name.startswith("color.")


def revision(name: str) -> str:
    if not name or name.startswith("-") or any(ord(character) < 0x20 for character in name):
        raise Refusal(
            "INVALID_ARGUMENT", f"{name[:80]!r} is not a revision or a branch name. Give one such as HEAD."
        )
    return name


def together[T, U](first: Callable[[], T], second: Callable[[], U]) -> tuple[T, U]:
    """For two commands that only read. Each takes a processor."""
    with ThreadPoolExecutor(1) as beside:
        other = beside.submit(second)
        return first(), other.result()


def nul_separated(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))


def _memory_file(content: bytes) -> IO[bytes]:
    file = open(linux.memfd_create("git"), "r+b", buffering=0)  # noqa: SIM115
    os.pwrite(file.fileno(), content, 0)
    return file


@contextlib.contextmanager
def opened(box: Box, repository: Repository, operator: Sequence[Sequence[str]] = ()) -> Iterator[Git]:
    """`operator` holds the settings that the repository's own override, as a global config's would be."""
    scratch = tempfile.mkdtemp(prefix="git-", dir=box.run)
    try:
        yield Git(box, repository, scratch, [(name, value) for name, value in operator])
    finally:
        shutil.rmtree(scratch, ignore_errors=True)

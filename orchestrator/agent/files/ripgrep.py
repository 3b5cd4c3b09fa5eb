"""Running ripgrep: fixed options, no configuration, a deadline, and bounded output.

A caller's text reaches it only as the value in `--option=value`, so it cannot become an option.
"""

import os
import re
import select
import subprocess
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

from orchestrator.agent.box import Box
from orchestrator.agent.errors import Refusal
lazy from orchestrator.agent import linux

MAX_OUTPUT_BYTES = 64 << 20  # of names, about a million files
MAX_LINE_BYTES = 16 << 20  # of JSON about one line, which takes ten times that once parsed
MAX_LOG_BYTES = 8 << 20
PIPE_BYTES = 1 << 16
# rg writes once for each file. Handling each write by itself would take a processor away from the search.
DRIBBLE_BYTES, DRIBBLE_MS = 4096, 3

# Only `--debug` tells what the walk left out, and why.
_LEFT_OUT = re.compile(rb": ignoring \./(.+?): (?:(\d+) bytes$|Ignore\(IgnoreMatch\(Gitignore)", re.MULTILINE)
_DENIED = re.compile(rb"^(?:rg: )?\./(.+): Permission denied", re.MULTILINE)


def walk_options(*, depth: int, hidden: bool, ignored: bool) -> list[str]:
    # Only excluding globs: one that includes would override the ignore files.
    options = ["--hidden", "--glob=!.git" if hidden else "--glob=!.*", f"--max-depth={depth}"]
    return [*options, *(["--no-ignore"] if ignored else ["--no-require-git", "--no-ignore-global"])]


def pattern_options(query: str, *, regex: bool, case_sensitive: bool) -> list[str]:
    if "\0" in query:
        raise Refusal("INVALID_ARGUMENT", "A query cannot contain NUL: binary files are not searched.")
    options = ["--crlf", "--case-sensitive" if case_sensitive else "--ignore-case"]
    query = query.replace("\r\n", "\n")
    if not regex:
        query = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", query)
    if "\n" in query or re.search(r"(?<!\\)(?:\\\\)*\\n", re.sub(r"\[\^[^\]]*\]", "", query)):
        options.append("--multiline")
        # Outside a character class, a newline matches either kind of line end.
        tokens = r"\\[^n]|\[(?:\\.|[^\]\\])*\]|(\\n|\n)"
        query = re.sub(tokens, lambda token: r"(?:\r?\n)" if token[1] else token[0], query)
    return [*options, f"--regexp={query}"]


class Run:
    """One run. `folder` and `files` are descriptors, so rg opens just what was checked. `rules` ignore more paths."""

    def __init__(
        self,
        box: Box,
        options: Sequence[str],
        deadline: float,
        *,
        folder: int | None = None,
        files: Sequence[int] = (),
        rules: str = "",
    ) -> None:
        targets = [f"/proc/self/fd/{file}" for file in files] or ["./"]
        self._command = [box.programs["rg"], "--no-config", "--color=never", *options, "--", *targets]
        self._cwd = "/" if folder is None else f"/proc/self/fd/{folder}"
        self._files = [*files]
        self._rules = rules
        self._deadline = deadline
        self._log = bytearray()
        self.timed_out = False
        self.overflowed = False

    def _start(self) -> subprocess.Popen[bytes]:
        with open(linux.memfd_create("ignore"), "w", errors="replace") as rules:
            rules.write(self._rules)
            rules.flush()
            program, *options = self._command
            own = ["--no-ignore-messages", f"--ignore-file=/proc/self/fd/{rules.fileno()}"] * bool(
                self._rules
            )
            return subprocess.Popen(
                [program, *own, *options],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=self._cwd,
                env={},
                pass_fds=[*self._files, rules.fileno()],
            )

    def chunks(self) -> Generator[bytes]:
        """Output as it comes. Closing the iterator ends the process."""
        with self._start() as process:
            assert process.stdout
            assert process.stderr
            try:
                yield from self._drain(process.stdout.fileno(), process.stderr.fileno())
            except BaseException:
                process.kill()
                raise
            if self.timed_out:
                process.kill()
        if not self.timed_out:
            self._check(process.returncode)

    def output(self) -> bytes:
        return b"".join(self.records(b""))

    def records(self, end: bytes) -> Generator[bytes]:
        """Output in blocks that stop after an `end`, up to the limit on all of it."""
        pending, size = b"", 0
        with closing(self.chunks()) as chunks:
            for chunk in chunks:
                if (size := size + len(chunk)) > MAX_OUTPUT_BYTES:
                    self.overflowed = True
                    return
                pending += chunk
                whole = pending.rfind(end) + len(end) if end in pending else 0
                yield pending[:whole]
                pending = pending[whole:]

    def lines(self) -> Generator[bytes]:
        pending = bytearray()
        with closing(self.chunks()) as chunks:
            for chunk in chunks:
                head, newline, tail = chunk.rpartition(b"\n")
                if newline:
                    yield from bytes(pending + head).split(b"\n")
                    pending.clear()
                pending += tail
                if len(pending) > MAX_LINE_BYTES:
                    self.overflowed = True
                    break

    def ignored(self) -> set[str]:
        return {path.decode(errors="replace") for path, size in _LEFT_OUT.findall(self._log) if not size}

    def too_large(self) -> list[str]:
        return sorted(os.fsdecode(path) for path, size in _LEFT_OUT.findall(self._log) if size)

    def unreadable(self) -> list[str]:
        return sorted(map(os.fsdecode, _DENIED.findall(self._log)))

    def _drain(self, output: int, log: int) -> Iterator[bytes]:
        poll, pipes = select.poll(), 2
        poll.register(output, select.POLLIN)
        poll.register(log, select.POLLIN)
        at_exit = select.poll()
        at_exit.register(log, select.POLLIN)
        while pipes:
            if (left := self._deadline - time.monotonic()) <= 0:
                self.timed_out = True
                return
            for pipe, _ in poll.poll(left * 1000):
                if not (chunk := os.read(pipe, PIPE_BYTES)):
                    poll.unregister(pipe)
                    pipes -= 1
                elif pipe == output:
                    yield chunk
                    if len(chunk) < DRIBBLE_BYTES and pipes == 2:
                        at_exit.poll(DRIBBLE_MS)
                elif len(self._log) < MAX_LOG_BYTES:
                    self._log += chunk

    def _check(self, status: int) -> None:
        """Status 2 also stands for a file that could not be read, which fails no search."""
        if status < 0:
            raise Refusal(
                "SEARCH_FAILED", "ripgrep was killed, perhaps for lack of memory. Narrow the search."
            )
        if status > 1 and len(self._log) < MAX_LOG_BYTES:
            lines = [line.removeprefix("rg: ") for line in self._log.decode(errors="replace").splitlines()]
            if not any(line.startswith(("./", "/")) for line in lines):
                message = "\n".join(line for line in lines if not line.startswith("DEBUG|"))
                message = message.partition("\n\nConsider enabling")[0]
                raise Refusal(
                    "INVALID_ARGUMENT", f"ripgrep refused this search (Rust regex syntax): {message}"
                )

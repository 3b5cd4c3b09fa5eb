"""Rows on their way into the state database, in a file that outlives a killed server.

It has a JSON array on each line, up to the first NUL.
Its server holds a lock on it, and removes it if it stops with no row waiting.
"""

import contextlib
import fcntl
import os
import secrets
from collections import deque
from collections.abc import Callable
from pathlib import Path

import pydantic_core

from orchestrator.agent.errors import Refusal
from orchestrator.state.database import FILE, explained

PREFIX = f"{FILE}-backlog-"

Row = tuple[object, ...]


class Backlog:
    def __init__(self, state_dir: Path) -> None:
        self.rows: deque[Row] = deque()
        self.unsaved = 0  # of those, the ones that the disk had no room for
        self._end = 0
        self._path = state_dir / f"{PREFIX}{secrets.token_hex(8)}"
        draft = self._path.with_suffix(".new")  # unlocked, it would look abandoned
        with explained(self._path):
            self._file: int | None = os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
            fcntl.flock(self._file, fcntl.LOCK_EX)
            draft.rename(self._path)

    def add(self, row: Row) -> None:
        self.rows.append(row)
        self.unsaved += not self._write(pydantic_core.to_json(row) + b"\n")

    def drain(self, store: Callable[[Row], None]) -> None:
        """If `store` fails, that row and the rest stay."""
        while self.rows:
            store(self.rows[0])
            self.rows.popleft()
        self._end = self.unsaved = 0
        self._write(b"")

    def _write(self, lines: bytes) -> bool:
        """Over the old lines, which is quicker than to grow the file, and needs no free space."""
        try:
            whole = self._file is not None and os.pwrite(self._file, lines + b"\0", self._end) > len(lines)
        except OSError:
            return False
        self._end += len(lines) * whole
        return whole

    def close(self) -> None:
        if self._file is not None:
            if not self.rows:
                self._path.unlink(missing_ok=True)
            os.close(self._file)
            self._file = None


def adopt(state_dir: Path, store: Callable[[list[bytes]], None]) -> None:
    """Pass on the lines of each server that has ended. If `store` refuses them, they wait for the next time."""
    for path in state_dir.glob(f"{PREFIX}*[0-9a-f]"):
        with contextlib.suppress(OSError, Refusal), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if lines := file.read().partition(b"\0")[0].splitlines():
                store(lines)
            path.unlink()

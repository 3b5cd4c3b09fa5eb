"""Opens the state database and brings its schema up to date. Servers and the command line share the file."""

import contextlib
import fcntl
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from orchestrator.agent.errors import Refusal

FILE = "state.db"
BUSY_SECONDS = 10  # to wait for another process's write

# Migration N takes `user_version` from N - 1 to N. A released one never changes. Times are Unix seconds.
MIGRATIONS = (
    """
    CREATE TABLE keys (
        name TEXT PRIMARY KEY COLLATE NOCASE,
        digest TEXT NOT NULL UNIQUE,  -- SHA-256 of the secret
        role TEXT NOT NULL,           -- caller or admin
        terms TEXT NOT NULL,          -- JSON: tools, workspaces and quotas
        created REAL NOT NULL,
        expires REAL,
        revoked REAL
    );
    CREATE TABLE oauth_clients (
        id TEXT PRIMARY KEY,
        registration TEXT NOT NULL,   -- JSON, as in RFC 7591
        created REAL NOT NULL
    );
    CREATE TABLE oauth_tokens (
        digest TEXT PRIMARY KEY,
        kind TEXT NOT NULL,           -- access or refresh
        family TEXT NOT NULL,         -- shared by all that came from one consent
        client TEXT NOT NULL,
        key_digest TEXT NOT NULL,     -- of the key given at consent
        scope TEXT NOT NULL,          -- as the client asked for it
        expires REAL NOT NULL
    );
    CREATE INDEX oauth_tokens_by_family ON oauth_tokens (family);
    CREATE TABLE audit (
        id INTEGER PRIMARY KEY,       -- only the oldest rows are ever deleted, so none is used twice
        time REAL NOT NULL,
        kind TEXT NOT NULL,
        action TEXT NOT NULL,
        outcome TEXT NOT NULL,
        caller TEXT,
        workspace TEXT,
        session TEXT,
        detail TEXT NOT NULL          -- JSON
    );
    """,
)


def make_state_dir(state_dir: Path) -> None:
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Refusal(
            "NO_STATE", f"Can't make {state_dir}: {error.strerror}. Give another with --state-dir."
        ) from None


def connect(state_dir: Path) -> sqlite3.Connection:
    """A connection on which each statement commits by itself."""
    make_state_dir(state_dir)
    path = state_dir / FILE
    with explained(path), (state_dir / "state.lock").open("a") as lock, contextlib.ExitStack() as on_failure:
        # Switching to WAL fails at once, without waiting, if another process is doing the same.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():  # closing a descriptor of the file would drop this process's locks on it
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        database = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        on_failure.callback(database.close)
        database.row_factory = sqlite3.Row
        database.execute("PRAGMA journal_mode = WAL")
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise Refusal(
                "NO_STATE", f"{path} is from a newer Fumehood. Upgrade, or give another --state-dir."
            )
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            database.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number}; COMMIT")
        on_failure.pop_all()
    return database


@contextlib.contextmanager
def opened(state_dir: Path) -> Iterator[sqlite3.Connection]:
    with contextlib.closing(connect(state_dir)) as database, explained(state_dir / FILE):
        yield database


@contextlib.contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (sqlite3.Error, OSError) as error:
        raise Refusal(
            "NO_STATE", f"Can't use {path}: {error}. Check its owner and the free space, or restore a backup."
        ) from None

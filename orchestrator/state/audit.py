"""The audit trail. It holds metadata only: no file contents, commands, output or credentials."""

import asyncio
import contextlib
import json
import sqlite3
import time
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path

import pydantic_core
import structlog
from pydantic import TypeAdapter, ValidationError

from orchestrator.agent.peer import Json
from orchestrator.state import backlog
from orchestrator.state.backlog import Row
from orchestrator.state.database import connect, opened

COLUMNS = ("id", "time", "kind", "action", "outcome", "caller", "workspace", "session", "detail")
FILTERS = COLUMNS[2:-1]
FOLDED = ("kind", "action", "outcome")  # never `caller`: two OAuth users may differ only in letter case
MAX_TEXT_CHARS = 256  # of any one value
MAX_WAITING = 20_000  # records held while the database can't be written
RETRY_SECONDS = 0.05
BRIEF_WAIT_MS = 100  # for a lock, in work that can be done later
UPKEEP_RECORDS = 1000  # between trims, which keeps the write-ahead log at a few MB

_INSERT = f"INSERT INTO audit ({', '.join(COLUMNS[1:])}) VALUES ({', '.join('?' * len(COLUMNS[1:]))})"
_AT_TIMES = f"SELECT {', '.join(COLUMNS[1:])} FROM audit WHERE time IN (SELECT value FROM json_each(?))"
log = structlog.get_logger()


def row(
    kind: str,
    action: str,
    outcome: str = "ok",
    *,
    caller: str | None = None,
    workspace: str | None = None,
    session: str | None = None,
    **detail: str | float | None,
) -> Row:
    given = {name: _short(value) for name, value in detail.items() if value is not None}
    fields = map(_short, (kind, action, outcome, caller, workspace, session))
    return time.time(), *fields, pydantic_core.to_json(given).decode()


def _short(value: object) -> object:
    if not isinstance(value, str) or (value.isascii() and len(value) <= MAX_TEXT_CHARS):
        return value
    return value[:MAX_TEXT_CHARS].encode(errors="replace").decode()


def write(database: sqlite3.Connection, record: Row) -> None:
    database.execute(_INSERT, record)


def recover(state_dir: Path) -> None:
    """Add the records that ended servers left in their backlogs. The database may have some of them already."""

    def store(lines: list[bytes]) -> None:
        shape, records = TypeAdapter(tuple[float, str, str, str, str | None, str | None, str | None, str]), []
        for line in lines:
            with contextlib.suppress(ValidationError):  # torn by a power cut or a full disk
                records.append(shape.validate_json(line))
        with opened(state_dir) as database, database:
            database.execute(f"PRAGMA busy_timeout = {BRIEF_WAIT_MS}")
            database.execute("BEGIN IMMEDIATE")
            known = set(map(tuple, database.execute(_AT_TIMES, [json.dumps([at for at, *_ in records])])))
            database.executemany(_INSERT, (each for each in records if each not in known))

    backlog.adopt(state_dir, store)


def newest_id(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT coalesce(max(id), 0) FROM audit").fetchone()[0])


def read(
    database: sqlite3.Connection,
    *,
    after: int = 0,
    before: int | None = None,
    since: float | None = None,
    until: float | None = None,
    limit: int = -1,
    newest_first: bool = False,
    within: Collection[str] | None = None,
    **equal: str | None,
) -> Iterator[Json]:
    """`equal` names any of FILTERS. `within` keeps only the records of those workspaces."""
    tests = {"id > ?": after, "id < ?": before, "time >= ?": since, "time < ?": until}
    workspaces = None if within is None else json.dumps(list(within))
    scoped = tests | {"workspace IN (SELECT value FROM json_each(?))": workspaces}
    given = {test: value for test, value in scoped.items() if value is not None} | {
        f"{name} = ?{' COLLATE NOCASE' * (name in FOLDED)}": _short(equal[name])
        for name in FILTERS
        if equal.get(name)
    }
    query = f"SELECT * FROM audit WHERE {' AND '.join(given)} ORDER BY id {'DESC' * newest_first} LIMIT ?"
    for found in database.execute(query, [*given.values(), limit]):
        moment = datetime.fromtimestamp(found["time"], UTC).isoformat(timespec="milliseconds")
        yield dict(found) | {"time": moment.replace("+00:00", "Z"), "detail": json.loads(found["detail"])}


class Trail:
    """A server's end of the trail.

    A record is in the backlog before its call is answered, so killing the server loses none. That costs one
    buffered write. SQLite, which takes four times as long, gets it on the loop's next turn. Whatever can block
    (a lock, a sync, a trim) happens in a thread.
    """

    def __init__(self, state_dir: Path, keep: int) -> None:
        self.keep = keep
        self.dropped = 0
        self._quick, self._slow = connect(state_dir), connect(state_dir)
        for pragma in ("busy_timeout = 0", "synchronous = NORMAL", "wal_autocheckpoint = 0"):
            self._quick.execute(f"PRAGMA {pragma}")
        self._state_dir = state_dir
        recover(state_dir)
        self._backlog = backlog.Backlog(state_dir)
        self._due = False
        self._written = UPKEEP_RECORDS - 10  # so that short-lived servers trim too
        self._upkeep: asyncio.Task[None] | None = None

    def add(self, record: Row) -> None:
        if len(self._backlog.rows) >= MAX_WAITING:
            self.dropped += 1
            return
        self._backlog.add(record)
        if not self._due:
            self._due = True
            asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        self._due = False
        with contextlib.suppress(sqlite3.Error):  # upkeep tries again, and reports a lasting failure
            self._backlog.drain(self._store)
        due = self._backlog.rows or self._written >= min(UPKEEP_RECORDS, self.keep // 10)
        if due and not self._upkeep:
            self._upkeep = asyncio.create_task(self._keep_up())

    def _store(self, record: Row) -> None:
        write(self._quick, record)
        self._written += 1

    async def _keep_up(self) -> None:
        pause = RETRY_SECONDS
        while True:
            try:
                self._written = 0
                await asyncio.to_thread(self._trim)
                self._backlog.drain(self._store)
                break
            except sqlite3.Error as error:
                if pause > 1:
                    log.error("can't write the audit trail", cause=str(error), dropped=self.dropped)
                await asyncio.sleep(pause)
                pause = min(pause * 2, 30)
        self._upkeep = None

    def _trim(self) -> None:
        self._slow.execute("PRAGMA wal_checkpoint(PASSIVE)")
        self._slow.execute("DELETE FROM audit WHERE id <= (SELECT max(id) FROM audit) - ?", [self.keep])
        # The log starts over only if no write comes between, and a busy server always has one.
        self._slow.execute(f"PRAGMA busy_timeout = {BRIEF_WAIT_MS}")
        self._slow.execute("PRAGMA wal_checkpoint(RESTART)")

    async def newest(
        self,
        limit: int,
        before: int | None = None,
        within: Collection[str] | None = None,
        **equal: str | None,
    ) -> list[Json]:
        def fetch() -> list[Json]:
            recover(self._state_dir)
            with opened(self._state_dir) as database:
                filters: Json = equal
                return list(
                    read(database, limit=limit, before=before, within=within, newest_first=True, **filters)
                )

        await asyncio.sleep(0)  # for a flush that is due
        return await asyncio.to_thread(fetch)

    async def close(self) -> None:
        await asyncio.sleep(0)
        if self._upkeep:
            await asyncio.wait([self._upkeep], timeout=2)
        if self._backlog.unsaved:
            log.error("audit records were lost", count=self._backlog.unsaved)
        self._backlog.close()

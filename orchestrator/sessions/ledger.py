"""Tells a workspace's keeper who is at work, and hands each receipt to the call that it belongs to."""

import asyncio
import itertools
import math
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal
from weakref import WeakKeyDictionary

from pydantic import BaseModel, ConfigDict

from orchestrator.agent.files.names import on_one_line
from orchestrator.agent.peer import Json
from orchestrator.policy.settings import Settings
from orchestrator.sessions.metrics import Metrics
from orchestrator.sessions.sandbox import Sandbox

if TYPE_CHECKING:
    from orchestrator.sessions.keeper import Keeper
    from orchestrator.sessions.session import Session

BACKGROUND = "background"
# These only look in on a command, so they answer for what it changed since the last call too.
POLLS = ("write_stdin", "kill_command")
MAX_UNCLAIMED = 4  # receipts waiting for a session's next call
NAMED_CHANGES = 12  # in a result's text


class _Model(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Changed(_Model):
    path: str
    kind: Literal["created", "modified", "deleted"]

    def __str__(self) -> str:
        return f"{self.kind} {on_one_line(self.path)}"


class Receipt(_Model):
    key: str = ""
    checkpoint: str | None = None
    changes: list[Changed] = []
    total: int = 0
    lost: list[str] = []
    lost_total: int = 0
    shared: bool = False

    def fields(self) -> Json:
        """For the structured half of a result."""
        fields: Json = {
            "changes": [each.model_dump() for each in self.changes],
            "checkpoint": self.checkpoint,
        }
        if self.total > len(self.changes):
            fields["changes_omitted"] = self.total - len(self.changes)
        return fields | ({"not_undoable": self.lost} if self.lost else {})

    def summary(self) -> str:
        named = self.changes[:NAMED_CHANGES]
        more = f", and {self.total - len(named)} more (list_changes)" if self.total > len(named) else ""
        label = f"Checkpoint {self.checkpoint}" if self.checkpoint else "Changes"
        return f"{label}: {', '.join(map(str, named)) or 'no file'}{more}"

    def warnings(self) -> list[str]:
        warnings = []
        if self.lost:
            more = f" and {self.lost_total - len(self.lost)} more" if self.lost_total > len(self.lost) else ""
            warnings.append(
                "Deleted or overwritten, and undo can't restore it, because ignored and very large files are "
                f"left out of the history: {', '.join(map(on_one_line, self.lost))}{more}."
            )
        if self.shared:
            warnings.append("Another command ran at the same time, so some of these changes may be its.")
        return warnings


NOTHING = Receipt.model_construct()


class News(_Model):
    receipts: list[Receipt]
    counts: dict[Literal["call", "outside", "batches"], int]
    failure: str | None


@dataclass
class Account:
    """Of one session."""

    background: str  # the key under which its commands act between calls
    unclaimed: list[Receipt] = field(default_factory=list)
    returned: str | None = None  # the checkpoint of its last receipt


@dataclass(eq=False)
class Entry:
    """One call that may write."""

    session: Session
    actor: Json
    receipt: Receipt | None = None


def rules(settings: Settings) -> Json:
    """As `agent.history.service.History` takes them."""
    return {
        "keeping": settings.history and settings.tool_profile == "full",
        "max_bytes": settings.history_max_size,
        "max_seconds": settings.history_max_age,
        # Never under a live session. The copy of a sent folder is in use for as long as its server runs.
        "copy_seconds": math.inf if settings.is_sent else max(settings.history_max_age, settings.max_age),
        "max_file_bytes": settings.history_max_file,
        "ignore": settings.history_ignore,
    }


class Ledger:
    def __init__(self, keeper: Keeper, sandboxes: Container[Sandbox]) -> None:
        """`sandboxes` is a live view of those that have not ended."""
        self.alone = asyncio.Lock()  # held by a call that must have its checkpoint to itself
        self.metrics = Metrics()  # the service puts its own here
        self._keeper, self._sandboxes = keeper, sandboxes
        self._working: list[Entry] = []
        self._leaving: list[Entry] = []  # done, and waiting for their receipts
        self._accounts: WeakKeyDictionary[Session, Account] = WeakKeyDictionary()
        self._owners: dict[Sandbox, Session] = {}
        self._serials = itertools.count()
        self._ready: Sandbox | None = None

    @property
    def is_ready(self) -> bool:
        return self._ready is not None and self._ready.alive

    async def wait(self, progress: Callable[[str], None] = lambda _: None, *, writing: bool = True) -> None:
        """Until the keeper has its baseline."""
        while not self.is_ready:
            keeper = await self._keeper.running()
            reply = await keeper.call("history.calls.ready", writing=writing)
            if not reply["ready"]:
                progress(f"Saving the baseline for undo: {reply['read']} of {reply['total']} files")
            elif writing:
                self._ready = keeper
            else:
                return

    async def ask(self, operation: str, /, **arguments: Any) -> Json:
        await self.wait(writing=False)
        return await self._keeper.call(f"history.calls.{operation}", **arguments)

    def account(self, session: Session) -> Account:
        if session not in self._accounts:
            self._accounts[session] = Account(self._key(session))
        return self._accounts[session]

    def _key(self, session: Session) -> str:
        return f"{session.id} {next(self._serials)}"

    def seat(self, session: Session, sandbox: Sandbox) -> None:
        """What this sandbox's commands change between calls is this session's."""
        if sandbox not in self._owners:
            self._owners[sandbox] = session

            def ended() -> None:
                del self._owners[sandbox]

            sandbox.on_end(ended)

    def enter(self, session: Session, tool: str, *, alone: bool) -> Entry:
        background = self.account(session).background
        entry = Entry(session, _actor(session, background if tool in POLLS else self._key(session), tool))
        entry.actor["alone"] = alone
        self._working.append(entry)
        return entry

    def leave(self, entry: Entry) -> None:
        """The keeper's next report has its receipt."""
        self._working.remove(entry)
        self._leaving.append(entry)
        self.account(entry.session).background = self._key(entry.session)

    def collect(self, entry: Entry) -> Receipt:
        self.forget(entry)
        account = self.account(entry.session)
        if not entry.receipt and entry.actor["tool"] in POLLS and account.unclaimed:
            entry.receipt = account.unclaimed.pop()
        self.tell_unclaimed(entry.session)
        receipt = entry.receipt or NOTHING
        account.returned = receipt.checkpoint or account.returned
        entry.session.notices.extend(receipt.warnings())
        return receipt

    def forget(self, entry: Entry) -> None:
        self._leaving.remove(entry)

    def tell_unclaimed(self, session: Session) -> None:
        unclaimed = self.account(session).unclaimed
        for receipt in unclaimed:
            session.notices.append(
                " ".join([f"Changed between calls. {receipt.summary()}.", *receipt.warnings()])
            )
        unclaimed.clear()

    def actors(self) -> list[Json]:
        actors = [entry.actor for entry in self._working]
        for sandbox, session in self._owners.items():
            if (
                sandbox.may_have_processes
                and sandbox.commands_resting < sandbox.commands_started
                and sandbox in self._sandboxes
                and not any(entry.session is session for entry in self._working)
            ):
                actors.append(_actor(session, self.account(session).background, BACKGROUND))
        return actors

    def hear(self, news: News) -> None:
        entries = [*self._leaving, *self._working]
        for receipt in news.receipts:
            self.count(receipt)
            if entry := next((each for each in self._leaving if each.actor["key"] == receipt.key), None):
                entry.receipt = receipt
                continue
            for session, account in self._accounts.items():
                if receipt.key.startswith(f"{session.id} ") and receipt.checkpoint:
                    account.unclaimed[:] = [*account.unclaimed, receipt][-MAX_UNCLAIMED:]
        counts = dict(news.counts)
        if batches := counts.pop("batches", 0):
            self.metrics.counter("change_batches", "Batches in which changes to files were read.")(batches)
        for source, count in counts.items():
            self.metrics.counter("changes", "Changed paths, by who changed them.")(count, source=source)
        for entry in entries if news.failure else ():
            entry.session.notices.append(
                f"The undo history could not be saved ({news.failure}), so this call may not be undoable. Ask the "
                "operator to free space in the state folder."
            )

    def count(self, receipt: Receipt) -> None:
        if receipt.checkpoint:
            self.metrics.counter("checkpoints", "Checkpoints that were made.")()


def _actor(session: Session, key: str, tool: str) -> Json:
    return {"key": key, "caller": session.caller, "session": session.id, "tool": tool}

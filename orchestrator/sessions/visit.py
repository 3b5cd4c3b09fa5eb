"""One call's use of a sandbox, between two checks of the workspace."""

from typing import TYPE_CHECKING

from orchestrator.agent.errors import Refusal
from orchestrator.sessions.guard import Guarded
from orchestrator.sessions.ledger import Entry, Receipt
from orchestrator.sessions.sandbox import Sandbox

if TYPE_CHECKING:
    from orchestrator.sessions.session import Session

ATTEMPTS = 5  # at getting a sandbox whose mounts are current


class Visit:
    def __init__(
        self,
        session: Session,
        *,
        writes: bool,
        sandbox: Sandbox | None = None,
        tool: str | None = None,
        alone: bool = False,
    ) -> None:
        """A request that a running command makes is served in that command's own `sandbox`.

        A visit that writes and names its `tool` gets a receipt. One that is `alone` waits for others that are.
        """
        self.receipt: Receipt | None = None
        self._tool, self._alone = tool, alone
        self._entry: Entry | None = None
        self._session = session
        self._guard = session.workspace.guard
        self._writes = writes
        self._sandbox = sandbox
        self._counted: Guarded | None = None

    async def sandbox(self) -> Sandbox:
        """The same one for the whole call, so that nothing runs twice."""
        for _ in range(ATTEMPTS):
            self._sandbox = self._sandbox or await self._try()
            if self._sandbox:
                return self._sandbox
        raise Refusal("PATH_CHANGED", "Protected files keep changing, so nothing ran. Try again in a moment.")

    async def _try(self) -> Sandbox | None:
        sandbox = await self._session.sandbox()
        guard = self._guard = self._session.workspace.guard
        if not sandbox.alive:
            return None
        if self._writes and not await self._count(sandbox):
            return None
        await guard.sync()
        if sandbox.alive and (reason := guard.outdated(sandbox)):
            sandbox.stop(reason)
        if sandbox.alive:
            await guard.tell(sandbox)
            if self._writes:
                await guard.wait_until_free()
        if not sandbox.alive or (self._writes and not guard.ledger.is_ready):
            self._abandon()
            return None
        sandbox.used = True
        return sandbox

    async def _count(self, sandbox: Sandbox) -> bool:
        ledger, workspace = self._guard.ledger, self._session.workspace
        if not ledger.is_ready:
            await self._guard.sync()  # which first stops the commands of a keeper that died
            await ledger.wait(workspace.report)
        if self._alone:
            await ledger.alone.acquire()
        if not sandbox.alive:
            self._release()
            return False
        ledger.seat(self._session, sandbox)
        if self._tool:
            self._entry = ledger.enter(self._session, self._tool, alone=self._alone)
        self._counted = self._guard.sandboxes[sandbox]
        self._counted.writers += 1
        return True

    async def finish(self) -> None:
        """After the work and before the answer, so that the answer can say what was set aside."""
        if not self._uncount() or not (sandbox := self._sandbox):
            return
        try:
            await self._guard.sync()
        except Refusal as refusal:
            self._session.notices.append(refusal.message)
        if entry := self._entry:
            self.receipt, self._entry = self._guard.ledger.collect(entry), None
        if sandbox.may_have_processes and not sandbox.alive:
            self._session.notices.append(
                f"The sandbox and its commands were stopped, because {await sandbox.ended()}."
            )

    def close(self) -> None:
        """Always, last. It matters when the call was cancelled before `finish`."""
        if self._abandon():
            self._guard.wake()

    def _abandon(self) -> bool:
        """Its receipt, if there is one, goes to the session's next call."""
        counted = self._uncount()
        if entry := self._entry:
            self._entry = None
            self._guard.ledger.forget(entry)
        return counted

    def _uncount(self) -> bool:
        counted, self._counted = self._counted, None
        if counted:
            counted.writers -= 1
            if self._entry:
                self._guard.ledger.leave(self._entry)
            self._release()
        return counted is not None

    def _release(self) -> None:
        if self._alone:
            self._guard.ledger.alone.release()

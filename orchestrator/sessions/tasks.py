"""Work that outlives the call that began it, such as a clean-up, and that shutdown must wait for."""

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Any

import structlog

from orchestrator.agent.errors import Refusal

log = structlog.get_logger()


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn[T](self, work: Coroutine[Any, Any, T], *, quiet: bool = False) -> asyncio.Task[T]:
        """`quiet` keeps a refusal out of the log, where it is a caller's and may quote the workspace."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(partial(self._finished, quiet=quiet))
        return task

    def _finished(self, task: asyncio.Task[Any], *, quiet: bool) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, Refusal):
            if not quiet:
                log.warning("background work failed", code=error.code, reason=error.message)
        elif error:
            log.error("background work crashed", exc_info=error)

    async def drain(self, seconds: float) -> None:
        """Wait for what is under way, and give up on whatever outlasts `seconds`."""
        deadline = asyncio.get_running_loop().time() + seconds
        while self._tasks and (left := deadline - asyncio.get_running_loop().time()) > 0:
            await asyncio.wait(self._tasks, timeout=left)
        for task in self._tasks:
            task.cancel()

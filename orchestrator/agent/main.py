"""The agent's process: it serves the stream on its stdin and stdout, and exits when that closes."""

import asyncio
import errno
import gc
import importlib
import inspect
import os
import signal
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any

from orchestrator.agent import linux, start
from orchestrator.agent.box import ONLY_LOOKING, Box
from orchestrator.agent.errors import Refusal
from orchestrator.agent.peer import Json, Peer

THREADS = 16  # blocking operations at once; each thread counts against the sandbox's process limit


@cache
def _operation(name: str) -> Callable[..., Any]:
    module, _, function = name.rpartition(".")
    operation: Callable[..., Any] = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    return operation


def _submit(threads: ThreadPoolExecutor, work: Callable[[], Json]) -> Future[Json]:
    """The pool queues work before it starts a thread, so work that it refused could still run later."""
    outcome: Future[Json] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

    try:
        threads.submit(run)
    except RuntimeError:
        if outcome.cancel():
            raise
    return outcome


class Agent:
    def __init__(self) -> None:
        self.peer = Peer(self._handle, leads=False)
        self._box: Box | None = None
        self._offer: asyncio.Server | None = None
        self._threads = ThreadPoolExecutor(THREADS)

    async def _handle(self, name: str, arguments: Json) -> Json:
        if name == "listen":
            return await self._listen(**arguments)
        if self._box is None:
            self._shut_out_commands()
            self._box = start.configure(self.peer, **arguments)
            return start.facts(self._box)
        if (operation := _operation(name)) not in ONLY_LOOKING:
            self._box.before_call()
        work = partial(operation, self._box, **arguments)
        try:
            reply: Json = await (
                work()
                if inspect.iscoroutinefunction(operation)
                else asyncio.shield(self._in_thread(self._box, work))
            )
        except BlockingIOError as error:
            raise Refusal(
                "PROCESS_LIMIT", "The sandbox is at its process limit. End a command with kill_command."
            ) from error
        except OSError as error:
            where = f" ({error.filename})" if error.filename else ""
            raise Refusal(
                errno.errorcode.get(error.errno or 0, "OS_ERROR"), f"{error.strerror}{where}."
            ) from error
        return reply

    async def _listen(self, path: str) -> Json:
        """The server may move the stream to this socket, before its first other call."""
        self._offer = await asyncio.get_running_loop().create_unix_server(lambda: self.peer, path)
        return {}

    def _shut_out_commands(self) -> None:
        if self._offer:
            self._offer.close()  # which removes its file
        # Commands share the agent's user. Non-dumpable, it keeps its memory and its stream out of their reach.
        linux.prctl(linux.PR_SET_DUMPABLE, 0)

    def _in_thread(self, box: Box, work: Callable[[], Json]) -> asyncio.Future[Json]:
        def finished(_: object) -> None:
            box.blocking -= 1
            box.after_blocking()

        try:
            outcome = asyncio.wrap_future(_submit(self._threads, work))
        except RuntimeError as error:  # no thread could start
            raise BlockingIOError from error
        box.blocking += 1
        outcome.add_done_callback(finished)
        return outcome

    async def serve(self, stream_in: int, stream_out: int) -> None:
        loop = asyncio.get_running_loop()
        await loop.connect_write_pipe(lambda: self.peer, os.fdopen(stream_out, "wb", 0))
        await loop.connect_read_pipe(lambda: self.peer, os.fdopen(stream_in, "rb", 0))
        await self.peer.closed.wait()
        try:
            for last_step in self._box.at_exit if self._box else ():
                last_step()
        finally:
            os._exit(0)  # a worker thread may be blocked, and must not keep the sandbox alive


def main() -> None:
    gc.freeze()
    gc.enable()
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    linux.prctl(linux.PR_SET_NAME, b"fumehood")
    # The kernel shields PID 1 only from signals that it does not handle, and Python handles this one.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    stream = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    asyncio.SelectorEventLoop().run_until_complete(Agent().serve(*stream))

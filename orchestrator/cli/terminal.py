"""This process's own stdin, stdout and stderr, joined to a command in a sandbox."""

import asyncio
import contextlib
import os
import select
import signal
import sys
import termios
import threading
import tty
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor

from orchestrator.agent.channel import Channel
from orchestrator.agent.peer import Json
from orchestrator.policy.display import inert
from orchestrator.sessions.attached import Attachment, Ending
from orchestrator.sessions.registry import Origin
from orchestrator.sessions.sandbox import Sandbox
from orchestrator.sessions.service import Service
from orchestrator.sessions.session import Session
lazy from orchestrator.tools import git_typed
lazy from orchestrator.tools.call import Call

Filter = Callable[[bytes], bytes]

OWN_FAILURE = 125
CALLER = "operator"
READ_BYTES = 1 << 16
REPORT_SECONDS = 2  # an ordinary start is over sooner, and prints nothing
FALLBACK_SIZE = (24, 80)  # for a terminal that reports none
PASSED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def size() -> tuple[int, int] | None:
    """Rows and columns, if a person is at both ends."""
    if not (os.isatty(0) and os.isatty(1)):
        return None
    columns, rows = os.get_terminal_size(1)
    return (rows, columns) if rows and columns else FALLBACK_SIZE


@contextlib.asynccontextmanager
async def waiting(status: Callable[[], str]) -> AsyncIterator[None]:
    """Show a person what a slow start is doing, such as building an image."""

    async def report() -> None:
        shown = ""
        while os.isatty(2):
            await asyncio.sleep(REPORT_SECONDS)
            if shown != (shown := inert(status())):
                print(shown, file=sys.stderr)

    reporting = asyncio.create_task(report())
    try:
        yield
    finally:
        reporting.cancel()


async def typed_git(service: Service, session: Session, sandbox: Sandbox, request: Json) -> Json:
    """Git that the operator's command typed. The tools load only now, since most commands type none."""
    call = Call(service, Origin(CALLER))
    call.joined, call.place = session, service.workspaces.places[service.sessions.seats[session].place]
    return await git_typed.serve(call, sandbox, request)


async def join(command: Attachment, *, stdin: bool = True, filters: Mapping[int, Filter] = {}) -> Ending:
    """Pass bytes, signals and the window's size, until the command has ended. `filters` are by descriptor."""
    loop = asyncio.get_running_loop()
    on_terminal = command.stderr is None
    events: asyncio.Queue[signal.Signals] = asyncio.Queue()

    async def steer() -> None:
        while True:
            number = await events.get()
            if number != signal.SIGWINCH:
                # An interactive shell ignores the others, and whoever sent one wants it gone.
                await command.signal(signal.SIGHUP if on_terminal else number)
            elif on_terminal and (now := size()):
                await command.resize(*now)

    for number in (*PASSED_SIGNALS, signal.SIGWINCH):
        loop.add_signal_handler(number, events.put_nowait, number)
    events.put_nowait(signal.SIGWINCH)  # it may have changed while the sandbox started
    steering = asyncio.create_task(steer())
    # Where both streams end in one place, a single thread keeps the order in which the filters saw them.
    writer = ThreadPoolExecutor(1 if os.path.sameopenfile(1, 2) else 2)
    try:
        with _raw() if on_terminal else contextlib.nullcontext():
            if stdin:
                threading.Thread(target=_send_input, args=(loop, command.stdio), daemon=True).start()
            else:
                command.stdio.write_eof()
            outputs = ((command.stdio, 1), (command.stderr, 2))
            await asyncio.gather(
                *(_show(channel, at, filters.get(at, bytes), writer) for channel, at in outputs if channel)
            )
            return await command.wait()
    finally:
        writer.shutdown(wait=False)
        steering.cancel()
        await asyncio.gather(steering, return_exceptions=True)


@contextlib.contextmanager
def _raw() -> Iterator[None]:
    """Ctrl-C and the like become bytes, on which the sandbox's terminal acts."""
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # the window was closed
            termios.tcsetattr(0, termios.TCSADRAIN, before)


# These descriptors are shared with other programs and may be files, so they stay blocking, in threads.
def _send_input(loop: asyncio.AbstractEventLoop, channel: Channel) -> None:
    with contextlib.suppress(RuntimeError, CancelledError):  # the loop has closed
        with contextlib.suppress(OSError):
            while select.select([0], [], []) and (data := os.read(0, READ_BYTES)):
                asyncio.run_coroutine_threadsafe(channel.write(data), loop).result()
        loop.call_soon_threadsafe(channel.write_eof)


async def _show(channel: Channel, descriptor: int, clean: Filter, writer: ThreadPoolExecutor) -> None:
    try:
        while data := await channel.read():
            await asyncio.get_running_loop().run_in_executor(writer, _write, descriptor, clean(data))
    except OSError:  # nobody reads any more, which the command learns as a broken pipe
        channel.close()


def _write(descriptor: int, data: bytes) -> None:
    while data:
        select.select([], [descriptor], [])
        with contextlib.suppress(BlockingIOError):
            data = data[os.write(descriptor, data) :]

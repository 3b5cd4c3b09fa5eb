"""A command whose input and output are channels, byte for byte: a person's shell, a CI job, a language server."""

import asyncio
import contextlib
import fcntl
import os
import signal as signals
import struct
import termios
from typing import Any

from orchestrator.agent.box import Box
from orchestrator.agent.channel import Channel
from orchestrator.agent.commands.command import DRAIN_READS, READ_BYTES, Command
from orchestrator.agent.commands.shell import Shell
from orchestrator.agent.commands.table import Table
from orchestrator.agent.errors import Refusal
from orchestrator.agent.files.paths import directory
from orchestrator.agent.peer import Json


class Attached(Command):
    """In the table like any command, but its output is passed on and not kept."""

    def __init__(
        self, name: str, text: str, shell: Shell, stdin: int | None, channels: list[Channel], timeout_ms: int
    ) -> None:
        outputs, shell.outputs = shell.outputs, []
        super().__init__(name, text, shell, tty=False)
        self.follow(timeout_ms)
        self.terminal = None if stdin is not None else os.dup(outputs[0])
        self._exit = asyncio.create_task(self.done.wait())
        self._feeding = asyncio.create_task(
            _feed(channels[0], os.dup(outputs[0]) if stdin is None else stdin)
        )
        self.passing = asyncio.create_task(self._pass_all(outputs, channels))

    async def _pass_all(self, outputs: list[int], channels: list[Channel]) -> None:
        try:
            await asyncio.gather(*map(self._pass, outputs, channels, strict=False))
            await self._exit
        finally:
            self._feeding.cancel()
            if self.terminal is not None:
                os.close(self.terminal)
                self.terminal = None

    async def _pass(self, output: int, channel: Channel) -> None:
        """To its end or, once the shell has exited, as far as it has been written."""
        reads_left = DRAIN_READS * (READ_BYTES // 4096)  # a terminal gives 4 KB a read
        try:
            while reads_left:
                exited = self.done.is_set()
                reads_left -= exited
                try:
                    if not (data := os.read(output, READ_BYTES)):
                        break
                    await channel.write(data)
                except BlockingIOError:
                    if exited:
                        break
                    await self._pass_at_once(output, channel)
        except OSError:  # the terminal's last user has gone, or the server no longer reads
            pass
        finally:
            os.close(output)
            channel.write_eof()

    async def _pass_at_once(self, output: int, channel: Channel) -> None:
        """Without waking a task, for as long as there is nothing to do but that."""
        stuck: asyncio.Future[bool] = self._loop.create_future()

        def forward() -> None:
            try:
                data = os.read(output, min(channel.room, READ_BYTES))
            except OSError:
                data = b""
            if data:
                channel.put(data)
            else:
                stuck.cancel()  # which, unlike a result, may come twice

        ends: list[asyncio.Future[Any]] = [stuck, self._exit]
        self._loop.add_reader(output, forward)
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._loop.remove_reader(output)


async def _feed(channel: Channel, stdin: int) -> None:
    def take(data: bytes) -> int:
        try:
            return os.write(stdin, data)
        except OSError:
            return 0

    try:
        os.set_blocking(stdin, False)
        while data := await channel.read(take):
            while data:
                try:
                    data = data[os.write(stdin, data) :]
                except BlockingIOError:
                    await _writable(stdin)
    except OSError:  # it has closed its input: drop the rest, so that the sender is not held up
        while await channel.read():
            pass
    finally:
        os.close(stdin)


async def _writable(descriptor: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_writer(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_writer(descriptor)


async def start(
    box: Box,
    *,
    command_id: str,
    serial: int,
    cmd: str,
    workdir: str,
    env: dict[str, str],
    size: list[int] | None,
    channels: list[int],
    timeout_ms: int,
) -> Json:
    """The first channel carries stdin and stdout, the second stderr. A `size` asks for a terminal."""
    table = box.part(Table)
    table.saw(serial)
    folder = None if workdir == "." else directory(box, workdir)
    accepted = [box.peer.accept_channel(number) for number in channels]
    reader, writer = (None, None) if size else os.pipe()
    try:
        shell = table.shell(env, tty=bool(size), stdin=reader or b"")
    except BaseException:
        if writer is not None:
            os.close(writer)
        raise
    finally:
        if reader is not None:
            os.close(reader)
    if size:
        _resize(shell.outputs[0], *size)
    shell.run(cmd, folder)
    table.add(Attached(command_id, cmd, shell, writer, accepted, timeout_ms), shell.pid)
    return {}


async def wait(box: Box, *, command_id: str) -> Json:
    """Until the shell has exited and all its output has been sent."""
    command = _find(box, command_id)
    await asyncio.shield(command.passing)
    return {
        "status": command.status,
        "exit_code": command.exit_code,
        "limits_hit": command.limits_hit,
        "quiet_after": box.part(Table).quiet_after,
    }


async def resize(box: Box, *, command_id: str, rows: int, columns: int) -> Json:
    if (terminal := _find(box, command_id).terminal) is not None:
        _resize(terminal, rows, columns)
    return {}


async def signal(box: Box, *, command_id: str, name: str) -> Json:
    """To its process group, as a terminal or a job runner would send it."""
    if leader := _find(box, command_id).tree.leader:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(leader, signals.Signals[name])
    return {}


def _resize(terminal: int, rows: int, columns: int) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


def _find(box: Box, command_id: str) -> Attached:
    if isinstance(command := box.part(Table).find(command_id), Attached):
        return command
    raise Refusal("COMMAND_NOT_FOUND", f"{command_id} is not attached to a stream.")

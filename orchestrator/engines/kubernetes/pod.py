"""One pod: waiting for it to run, its stream, holding it still, its end, and why it ended."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from pydantic import BaseModel, ValidationError

from orchestrator.agent.errors import Refusal, StreamClosed
from orchestrator.agent.peer import Json, Peer
from orchestrator.agent.pod.boot import BEAT_SECONDS, COURIER, PATIENCE_SECONDS
from orchestrator.engines.base import PYTHON
from orchestrator.engines.kubernetes import verdicts
from orchestrator.engines.kubernetes.cluster import Cluster, Watched
from orchestrator.engines.kubernetes.manifest import AGENT
from orchestrator.engines.kubernetes.stream import Stream

START_SECONDS = 600  # for a large image to be pulled, and volumes to be attached
EXIT_SECONDS = 3  # from the closing of its stdin
VERDICT_SECONDS = 5  # the kubelet looks at its containers once a second
PAUSE_SECONDS = 15  # an agent that does not answer by then loses its pod
EVENT_POLL_SECONDS = 0.5
LOST_SECONDS = PATIENCE_SECONDS + 2 * BEAT_SECONDS  # by then, a pod that nobody can reach has ended itself


class Greeting(BaseModel):
    """What the pod found, before anything but the agent ran in it."""

    interfaces: list[str]
    setgid: bool


class Pod:
    def __init__(self, cluster: Cluster, watched: Watched, peer: Peer, layout: Json) -> None:
        self.peer = peer
        self.layout = layout
        self._cluster = cluster
        self._watched = watched
        self._stream: Stream | None = None
        self._chores: list[asyncio.Task[None]] = []

    @property
    def address(self) -> str:
        return str(self._watched.last_seen["status"].get("podIP", ""))

    def _ending(self) -> str | None:
        return verdicts.ending(self._watched.now, self._watched.last_seen)

    def _is_settled(self) -> bool:
        seen = self._watched.last_seen
        return bool(self._ending() or verdicts.obstacle(seen) or verdicts.is_running(seen))

    async def reach(self, schedule_seconds: float) -> Greeting:
        await self._await_running(schedule_seconds)
        command = [PYTHON, "-I", "-S", "-c", COURIER]
        try:
            self._stream = Stream(await self._cluster.api.execute(self._watched.name, AGENT, command))
            async with asyncio.timeout(PATIENCE_SECONDS):
                return Greeting.model_validate_json(await self._stream.greeting())
        except StreamClosed, TimeoutError, ValidationError:
            raise verdicts.did_not_start(await self.cause_of_death()) from None
        except Refusal as refusal:
            raise verdicts.did_not_start(cause) if (cause := self._ending()) else refusal from None

    async def _await_running(self, schedule_seconds: float) -> None:
        pod, settled = self._watched, self._is_settled
        await pod.until(settled, schedule_seconds)
        if not settled() and (refusal := verdicts.unschedulable(pod.last_seen)):
            raise refusal
        await pod.until(settled, START_SECONDS)
        if not settled():
            said = "".join(f" ({each})" for each in (await self._warnings())[-1:])
            raise verdicts.did_not_start(f"its pod was still waiting after {START_SECONDS} s{said}")
        if cause := self._ending():
            raise verdicts.did_not_start(cause)
        if refusal := verdicts.obstacle(pod.last_seen):
            raise refusal

    async def _warnings(self) -> list[str]:
        selector = f"involvedObject.name={self._watched.name},type=Warning"
        return [each["message"] for each in await self._cluster.api.items("events", fieldSelector=selector)]

    async def lacks_profile(self) -> bool:
        """From its events, since its status would take a quarter of a minute to say so."""
        while not (self._is_settled() or verdicts.unschedulable(self._watched.last_seen)):
            if any("seccomp" in each for each in await self._warnings()):
                return True
            await self._watched.until(self._is_settled, EVENT_POLL_SECONDS)
        return False

    def admit(self, seccomp_filter: bytes) -> None:
        """The answer to its greeting. Frames follow."""
        assert self._stream
        self._stream.write(len(seccomp_filter).to_bytes(4) + seccomp_filter)
        self._stream.join(self.peer)
        self._chores = [self._cluster.spawn(self._beat()), self._cluster.spawn(self._close_when_ending())]

    async def _beat(self) -> None:
        while not self.peer.closed.is_set():
            await asyncio.sleep(BEAT_SECONDS)
            with contextlib.suppress(Refusal, TimeoutError):  # a busy agent must still get the next one
                await asyncio.wait_for(self.peer.call("pod.calls.beat"), BEAT_SECONDS)

    async def _close_when_ending(self) -> None:
        await self._watched.until(self._ending, None)
        self.peer.close()

    @contextlib.asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        try:
            await self._pause()
            yield
        finally:
            # Frames keep their order, so this follows the pause even if that was cancelled.
            await asyncio.shield(self._cluster.spawn(self._resume()))

    async def _pause(self) -> None:
        try:
            await asyncio.wait_for(self.peer.call("pod.stillness.pause"), PAUSE_SECONDS)
        except StreamClosed, TimeoutError:
            self.peer.close()
            await self._await_end()  # its commands outlast its stream

    async def _resume(self) -> None:
        with contextlib.suppress(Refusal, TimeoutError):
            await asyncio.wait_for(self.peer.call("pod.stillness.resume"), PAUSE_SECONDS)

    async def _await_end(self) -> None:
        if self._stream:
            self._stream.abort()
            await asyncio.wait([self._stream.reading], timeout=EXIT_SECONDS)
        if not (self._stream and self._stream.exited):
            await self._watched.until(lambda: verdicts.is_over(self._watched.now), EXIT_SECONDS)
            if not verdicts.is_over(self._watched.now):
                self._cluster.spawn(self._cluster.delete(self._watched, at_once=False))
                await self._watched.until(lambda: verdicts.is_over(self._watched.now), LOST_SECONDS)

    async def stop(self) -> None:
        self.peer.close()
        await self._await_end()
        # Left on a lost node, it would keep its share of the quota, and draw its workspace's next pods there.
        await self._cluster.delete(self._watched, at_once=True)
        self._let_go()

    def abandon(self) -> None:
        """Without waiting, for a pod in which no command has run."""
        self._cluster.spawn(self._cluster.delete(self._watched, at_once=False))
        self._let_go()

    def _let_go(self) -> None:
        for chore in self._chores:
            chore.cancel()
        if self._stream:
            self._cluster.spawn(self._stream.close())
        self._cluster.forget(self._watched)

    async def cause_of_death(self) -> str:
        await self._watched.until(self._ending, VERDICT_SECONDS)
        return self._ending() or verdicts.DROPPED

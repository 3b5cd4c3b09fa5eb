"""One coarse timer for all calls. Few last long enough to need one, and setting one costs a tenth of a short call."""

import asyncio
import time
from collections.abc import Callable

TICK_SECONDS = 0.1  # so late may an alarm be


class Alarms:
    def __init__(self) -> None:
        self._set: dict[Callable[[], None], float] = {}
        self._ticking = False

    def set(self, ring: Callable[[], None], at: float) -> None:
        """Call `ring` once, when `time.monotonic` has reached `at`. Setting it again moves it."""
        self._set[ring] = at
        if not self._ticking:
            self._wind()

    def unset(self, ring: Callable[[], None]) -> None:
        self._set.pop(ring, None)

    def _wind(self) -> None:
        self._ticking = True
        asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._ticking, now = False, time.monotonic()
        if self._set:
            self._wind()
        for ring in [ring for ring, at in self._set.items() if at <= now]:
            del self._set[ring]
            ring()


class Deadline:
    """`asyncio.timeout` on an alarm, for one use: its block raises TimeoutError once `at` has passed."""

    def __init__(self, alarms: Alarms, at: float) -> None:
        self.at = at
        self._alarms = alarms
        self._task: asyncio.Task[object] | None = None
        self._cancels = 0  # that the task had pending before
        self._passed = False

    def move(self, at: float) -> None:
        self.at = at
        if self._task and not self._passed:
            self._alarms.set(self._ring, at)

    def __enter__(self) -> None:
        self._task = task = asyncio.current_task()
        assert task
        self._cancels = task.cancelling()
        self._alarms.set(self._ring, self.at)

    def _ring(self) -> None:
        assert self._task
        self._passed = True
        self._task.cancel()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        task, self._task = self._task, None
        self._alarms.unset(self._ring)
        if task and self._passed and task.uncancel() <= self._cancels and kind is asyncio.CancelledError:
            raise TimeoutError

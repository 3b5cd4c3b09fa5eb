"""A call's deadline."""

import asyncio
import time

import pytest

from orchestrator.sessions.alarms import TICK_SECONDS, Alarms, Deadline


def test_a_deadline_ends_its_block_and_leaves_the_task_usable():
    async def main():
        with pytest.raises(TimeoutError), Deadline(Alarms(), time.monotonic()):
            await asyncio.Event().wait()
        assert asyncio.current_task().cancelling() == 0

    asyncio.run(main())


def test_a_deadline_that_was_moved_or_left_cancels_nothing():
    async def main():
        alarms = Alarms()
        moved, left = Deadline(alarms, time.monotonic()), Deadline(alarms, time.monotonic())
        with left:
            pass
        left.move(time.monotonic())
        with moved:
            moved.move(time.monotonic() + 600)
            return await asyncio.sleep(3 * TICK_SECONDS, "slept")

    assert asyncio.run(main()) == "slept"


def test_a_cancellation_that_comes_with_the_deadline_is_not_taken_for_it():
    async def main():
        alarms = Alarms()
        with Deadline(alarms, 0):
            alarms.set(asyncio.current_task().cancel, 0)
            await asyncio.Event().wait()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())

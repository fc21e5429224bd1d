import asyncio
import contextlib

from unflapd.runtime import loop


async def test_a_task_that_loses_its_cancellation_is_cancelled_again(monkeypatch):
    async def stubborn():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    monkeypatch.setattr(loop, "_CLEAN_UP", 0.01)
    task = asyncio.create_task(stubborn())
    await asyncio.sleep(0)
    await loop.cancel(task)
    assert task.cancelled()

"""The event loop: starting it, stopping it by a signal, and sleeping in it."""

import asyncio
import signal
import sys
from asyncio.subprocess import PIPE
from collections.abc import Coroutine, Sequence
from subprocess import CompletedProcess
from typing import Any, TypeVar

Result = TypeVar("Result")

_CLEAN_UP = 3.0  # seconds that a cancelled task has, before it is cancelled again


def run_loop(main: Coroutine[Any, Any, Result]) -> Result:
    if sys.platform == "win32":  # paho needs add_reader, which the default loop there lacks
        factory = asyncio.SelectorEventLoop
    else:
        from uvloop import new_event_loop as factory
    with asyncio.Runner(loop_factory=factory) as runner:
        return runner.run(_interruptible(main))


async def _interruptible(main: Coroutine[Any, Any, Result]) -> Result:
    task = asyncio.create_task(main)
    try:
        await asyncio.wait([task])
    finally:
        await cancel(task)
    return task.result()


async def cancel(task: asyncio.Task[Any]) -> None:
    """End a task that talks to a broker, and wait for that.

    Before Python 3.12, aiomqtt loses a cancellation that comes together with the broker's answer.
    """
    while task.cancel():
        await asyncio.wait([task], timeout=_CLEAN_UP)


async def race(*work: Coroutine[Any, Any, object]) -> None:
    """Run all until one ends, and raise what that one raised."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        finished, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            await cancel(task)
    for task in finished:
        task.result()


async def run_process(
    command: Sequence[str], request: bytes, stderr: int | None = None
) -> CompletedProcess[bytes]:
    """Give it the request on its input. It is killed if nobody waits for its answer any more."""
    child = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=stderr)
    try:
        output, errors = await child.communicate(request)
    finally:
        if child.returncode is None:
            child.kill()
        status = await child.wait()
    return CompletedProcess(command, status, output, errors)


def stop_signal() -> asyncio.Event:
    """Set by SIGTERM or SIGINT."""
    return _signalled(signal.SIGTERM, signal.SIGINT)


def reload_signal() -> asyncio.Event:
    """Set by SIGHUP."""
    if sys.platform == "win32":
        return asyncio.Event()
    return _signalled(signal.SIGHUP)


def _signalled(*numbers: int) -> asyncio.Event:
    loop = asyncio.get_running_loop()
    event = asyncio.Event()

    def handle(*_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(event.set)

    for number in numbers:
        signal.signal(number, handle)
    return event


class Alarm:
    """An event with a timeout that costs less than `asyncio.timeout`, once per batch."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._event = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._due = 0.0

    def ring(self) -> None:
        self._event.set()

    async def sleep(self, most: float) -> None:
        """Until `ring`, and for at most `most` seconds. It may end early for no reason."""
        due = self._loop.time() + most
        if self._timer is None or due < self._due:
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_later(most, self._expire)
            self._due = due
        if self._event.is_set():
            await asyncio.sleep(0)  # let the socket and the web page have their turn
        else:
            await self._event.wait()
        self._event.clear()

    def _expire(self) -> None:
        self._timer = None
        self._event.set()

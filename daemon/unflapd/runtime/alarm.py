"""What the daemon's loop sleeps on."""

import asyncio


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
            self._timer, self._due = self._loop.call_later(most, self._expire), due
        if self._event.is_set():
            await asyncio.sleep(0)  # let the socket and the web page have their turn
        else:
            await self._event.wait()
        self._event.clear()

    def _expire(self) -> None:
        self._timer = None
        self._event.set()

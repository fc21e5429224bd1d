"""Syncing the store in a thread, so that reading and acknowledging never wait for the disk."""

import asyncio
import math
from collections.abc import Callable

from unflapd.runtime.outbox import Outbox
from unflapd.runtime.store import Store, StoreError

_ROUTINE = 1.0  # seconds between syncs that no alert is waiting for
_HUNG = 60.0


class Syncer:
    def __init__(self, store: Store, outbox: Outbox, wake: Callable[[], None]) -> None:
        self._store, self._outbox, self._wake = store, outbox, wake
        self._running: asyncio.Future[None] | None = None
        self._started = -math.inf
        self._covers = 0  # the outbox's position when the running sync began
        self.unsynced = True
        self.error: StoreError | None = None

    def hung(self, now: float) -> bool:
        return self._running is not None and now - self._started > _HUNG

    def poll(self, now: float) -> None:
        """Start a sync if an alert waits for one, or if it is time."""
        urgent = self._outbox.needs_sync and not self.error
        if self.unsynced and not self._running and (urgent or now - self._started >= _ROUTINE):
            self.unsynced, self._started, self._covers = False, now, self._outbox.added
            self._running = asyncio.get_running_loop().run_in_executor(None, self._store.sync)
            self._running.add_done_callback(self._finished)

    async def wait(self) -> None:
        if self._running:
            await asyncio.wait([self._running])

    def _finished(self, outcome: asyncio.Future[None]) -> None:
        self._running = None
        try:
            outcome.result()
        except StoreError as error:
            self.error, self.unsynced = error, True
        else:
            waited = self._outbox.needs_sync
            self.error, self._outbox.synced = None, self._covers
            if waited:
                self._wake()

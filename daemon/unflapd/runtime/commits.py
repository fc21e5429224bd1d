"""When the daemon commits, and when it syncs.

A commit survives a crash of the process, and is what an acknowledgement waits for. A sync survives
a power cut, and is what an alert waits for. Both happen at once for an alert. Otherwise they are
spaced out to spare the disk: a commit writes a region's whole record however many frames it covers,
and a sync writes a whole page however little has changed.

Syncs run in a thread, so that reading and acknowledging do not wait for the disk. A commit that
fails is kept and offered again, and meanwhile the daemon takes no more messages: they wait at the
broker.
"""

import asyncio
import functools
import math
import time
from collections.abc import Callable

from unflapd.runtime.processor import Changes, Processor, SyncPoint
from unflapd.runtime.store import Store, StoreError
from unflapd.text import log

_PAGE = 4096
_COMMIT_SPACING, _LARGE_COMMIT_SPACING = 1.0, 2.0  # after one of less than a page, and of more
_SYNC_SPACING, _SMALL_SYNC_SPACING = 1.0, 15.0
_SMALL_SYNC = 16 * _PAGE
_RETRY = 0.5
_HUNG = 60.0

_MOST_HELD = 16  # a stock Mosquitto sends 20 messages ahead of the acknowledgements
_TRIAL = 0.3
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 600.0


class Window:
    """How many messages the broker will send ahead of our acknowledgements. It does not say.

    Holding acknowledgements delays nothing while the window has room, and it is as large as the
    most that were ever held. To find out if it is larger, they are now and then held a moment more.
    """

    def __init__(self) -> None:
        self.size = self._held = self._batch = 0
        self._trial_ends: float | None = None
        self._next_trial, self._pause = -math.inf, _FIRST_PAUSE

    def deadline(self, now: float, held: int) -> float:
        """When this many acknowledgements must go out, at the latest."""
        if held > self._held:
            self._batch, self._trial_ends = held - self._held, None
        if held > self.size:
            self.size, self._pause = held, _FIRST_PAUSE
        self._held = held
        needed = held + self._batch
        if not held or needed <= min(self.size, _MOST_HELD):
            return math.inf
        if needed > _MOST_HELD or now < self._next_trial:
            return now
        self._trial_ends = self._trial_ends or now + _TRIAL
        return self._trial_ends

    def released(self, now: float) -> None:
        if self._trial_ends and now >= self._trial_ends:
            self._next_trial = now + self._pause
            self._pause = min(4 * self._pause, _LONGEST_PAUSE)
        self._held, self._trial_ends = 0, None


class CommitScheduler:
    def __init__(self, store: Store, processor: Processor, wake: Callable[[], None]) -> None:
        self._store, self._processor, self._wake = store, processor, wake
        self.due = math.inf  # when to ask `commit_if_due` again, at the latest
        self.error: StoreError | None = None
        self.window = Window()
        self._unstored = Changes()
        self._next_commit = -math.inf
        self._sync: asyncio.Future[None] | None = None
        self._sync_began = -math.inf
        self._unsynced = 0  # bytes
        processor.on_connect.append(self._forget_window)

    def restore(self) -> list[int]:
        """Give the processor what was stored. Returns the receipts."""
        records, remainder = self._store.load()
        self._processor.restore(records, remainder.outgoing, self._store.last_written)
        return remainder.receipts

    def commit_if_due(self, now: float, unacknowledged: int) -> bool:
        """Whether all that was processed is now stored, and is to be acknowledged."""
        self.due = self._next_commit
        if not self.error:
            if self._processor.urgent or self._processor.pending.delivered:
                return self.commit(now)
            self.due = min(self.due, self.window.deadline(now, unacknowledged))
        return now >= self.due and self.commit(now)

    def commit(self, now: float, final: bool = False) -> bool:
        """Whether all that was processed is now stored."""
        self._unstored.merge(self._processor.checkpoint())
        try:
            written = self._store.commit(self._unstored)
        except StoreError as error:
            self._fail(error, now)
            return False
        if self.error:
            log.info("the store works again")
        if written:
            if not self._unstored.is_only_time:  # that alone is not worth a sync
                self._unsynced += written
            spacing = _COMMIT_SPACING if written < _PAGE else _LARGE_COMMIT_SPACING
            self._next_commit = now if final else now + spacing
        stored, self._unstored = self._unstored, Changes()
        self.error, self.due = None, math.inf
        self.window.released(now)
        self._processor.committed(stored)
        return True

    def poll(self, now: float) -> None:
        """Start a sync if something waits for one, or if it is time."""
        spacing = _SMALL_SYNC_SPACING if self._unsynced < _SMALL_SYNC else _SYNC_SPACING
        routine = self._unsynced and now - self._sync_began >= spacing
        if (routine or self._processor.needs_sync) and not (self._sync or self.error):
            self._unsynced, self._sync_began = 0, now
            self._sync = asyncio.get_running_loop().run_in_executor(None, self._store.sync)
            self._sync.add_done_callback(
                functools.partial(self._synced, self._processor.sync_point)
            )

    def hung(self, now: float) -> bool:
        return self._sync is not None and now - self._sync_began > _HUNG

    async def finish(self) -> None:
        """Leave everything on the disk, and in the database, which makes the next start quick."""
        if self._sync:
            await asyncio.wait([self._sync])
        self.commit(time.monotonic(), final=True)
        self._store.abandon_log()
        self.commit(time.monotonic())

    def _forget_window(self) -> None:
        self.window = Window()

    def _synced(self, point: SyncPoint, outcome: asyncio.Future[None]) -> None:
        self._sync = None
        if self._processor.needs_sync:
            self._wake()
        try:
            outcome.result()
        except StoreError as error:
            self._fail(error, time.monotonic())
        else:
            self._processor.mark_durable(point)

    def _fail(self, error: StoreError, now: float) -> None:
        if str(error) != str(self.error):
            log.error("frames wait at the broker until the store works", reason=str(error))
        self.error = error
        self.due = self._next_commit = now + _RETRY

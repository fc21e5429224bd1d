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
from unflapd.text.logs import log

_PAGE = 4096

# Seconds until the next commit, unless something waits for it.
_COMMIT_SPACING = 1.0
_LARGE_COMMIT_SPACING = 2.0  # after one of a page or more
_RETRY = 0.5  # after one that failed

# Seconds between syncs, unless something waits for one. A power cut costs this much evidence.
_SYNC_SPACING = 1.0
_SMALL_SYNC_SPACING = 15.0
_SMALL_SYNC = 16 * _PAGE
_HUNG = 60.0  # seconds for a sync, after which systemd's watchdog is no longer fed

_MOST_HELD = 16  # a stock Mosquitto sends 20 messages ahead of the acknowledgements
_TRIAL = 0.3  # seconds for which acknowledgements are held, to see if more messages come
_FIRST_TRIAL_SPACING = 1.0
_LONGEST_TRIAL_SPACING = 600.0


class Window:
    """How many messages the broker will send ahead of our acknowledgements. It does not say.

    Holding acknowledgements delays nothing while the window has room, and it is as large as the
    most that were ever held. To find out if it is larger, they are now and then held a moment more.
    """

    def __init__(self) -> None:
        self.size = 0
        self._held = 0
        self._batch = 0  # how many came last time, and so may come next
        self._trial_ends: float | None = None
        self._next_trial = -math.inf
        self._trial_spacing = _FIRST_TRIAL_SPACING

    def deadline(self, now: float, held: int) -> float:
        """When this many acknowledgements must go out, at the latest."""
        if held > self._held:
            self._batch = held - self._held
            self._trial_ends = None
        if held > self.size:
            self.size = held
            self._trial_spacing = _FIRST_TRIAL_SPACING
        self._held = held
        needed = held + self._batch
        if not held or needed <= min(self.size, _MOST_HELD):
            return math.inf
        if needed > _MOST_HELD or now < self._next_trial:
            return now
        if self._trial_ends is None:
            self._trial_ends = now + _TRIAL
        return self._trial_ends

    def released(self, now: float) -> None:
        """The acknowledgements have gone out. After a trial in vain, the next one waits longer."""
        if self._trial_ends is not None and now >= self._trial_ends:
            self._next_trial = now + self._trial_spacing
            self._trial_spacing = min(4 * self._trial_spacing, _LONGEST_TRIAL_SPACING)
        self._held = 0
        self._trial_ends = None


class CommitScheduler:
    def __init__(self, store: Store, processor: Processor, wake: Callable[[], None]) -> None:
        self._store = store
        self._processor = processor
        self._wake = wake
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
        if now < self.due:
            return False
        return self.commit(now)

    def commit(self, now: float, final: bool = False) -> bool:
        """Whether all that was processed is now stored. After a `final` one, none is put off."""
        self._unstored.merge(self._processor.checkpoint())
        try:
            written = self._store.commit(self._unstored)
        except StoreError as error:
            self._fail(error, now)
            return False
        if self.error:
            log.info("the store works again")
            self.error = None
        changes = self._unstored
        self._unstored = Changes()
        if written:
            if not changes.is_only_time:  # that alone is not worth a sync
                self._unsynced += written
            if final:
                self._next_commit = now
            elif written < _PAGE:
                self._next_commit = now + _COMMIT_SPACING
            else:
                self._next_commit = now + _LARGE_COMMIT_SPACING
        self.due = math.inf
        self.window.released(now)
        self._processor.committed(changes)
        return True

    def sync_if_due(self, now: float) -> None:
        """Start a sync if something waits for one, or if it is time."""
        if self._sync or self.error:
            return
        spacing = _SMALL_SYNC_SPACING if self._unsynced < _SMALL_SYNC else _SYNC_SPACING
        is_time = self._unsynced > 0 and now - self._sync_began >= spacing
        if not (is_time or self._processor.needs_sync):
            return
        self._unsynced = 0
        self._sync_began = now
        self._sync = asyncio.get_running_loop().run_in_executor(None, self._store.sync)
        self._sync.add_done_callback(functools.partial(self._synced, self._processor.sync_point))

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
        self._next_commit = now + _RETRY
        self.due = self._next_commit

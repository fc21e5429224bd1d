"""When the daemon commits, and when it syncs.

A commit survives a crash of the process, and is what an acknowledgement waits for. A sync survives
a power cut, and is what an alert waits for. Syncs run in a thread, so that reading and
acknowledging never wait for the disk. A commit that fails is kept and offered again, and meanwhile
the daemon takes no more messages: they wait at the broker.
"""

import asyncio
import functools
import math
import time
from collections.abc import Callable

import structlog

from unflapd.runtime.processor import Changes, Processor
from unflapd.runtime.store import Store, StoreError

log = structlog.get_logger()

_ROUTINE_COMMIT = 1.0  # seconds between commits that nothing waits for
_ROUTINE_SYNC = 1.0
_RETRY = 0.5
_HUNG = 60.0
_NOTHING = Changes()


class Ledger:
    def __init__(self, store: Store, processor: Processor, wake: Callable[[], None]) -> None:
        self._store, self._processor, self._wake = store, processor, wake
        self.due = -math.inf  # when to ask `commit_if_due` again, at the latest
        self._unstored = Changes()
        self._commit_error: StoreError | None = None
        self._sync_error: StoreError | None = None
        self._sync: asyncio.Future[None] | None = None
        self._sync_began = -math.inf
        self._unsynced = True

    @property
    def error(self) -> StoreError | None:
        return self._commit_error or self._sync_error

    def restore(self) -> list[int]:
        """Give the processor what was stored. Returns the receipts."""
        records, remainder = self._store.load()
        self._processor.restore(records, remainder.outgoing, self._store.last_written)
        return remainder.receipts

    def commit_if_due(self, now: float, unacknowledged: int) -> bool:
        """Whether all that was processed is now stored, so that it may be acknowledged."""
        processor = self._processor
        awaited = unacknowledged or processor.urgent or processor.pending.delivered
        return bool(awaited or now >= self.due) and self.commit(now)

    def commit(self, now: float, final: bool = False) -> bool:
        """Whether all that was processed is now stored."""
        if self._commit_error and now < self.due and not final:
            return False
        self._unstored.merge(self._processor.checkpoint(final))
        if self._unstored != _NOTHING:
            try:
                self._store.commit(self._unstored)
            except StoreError as error:
                if not self._commit_error:
                    log.error("frames wait at the broker until the store works", reason=str(error))
                self._commit_error, self.due = error, now + _RETRY
                return False
            self._unsynced = True
        if self._commit_error:
            log.info("the store works again")
        stored, self._unstored = self._unstored, Changes()
        self._commit_error, self.due = None, now + _ROUTINE_COMMIT
        self._processor.committed(stored)
        return True

    def poll(self, now: float) -> None:
        """Start a sync if something waits for one, or if it is time."""
        urgent = self._processor.needs_sync and not self.error
        routine = self._unsynced and now - self._sync_began >= _ROUTINE_SYNC
        if (urgent or routine) and not self._sync:
            self._unsynced, self._sync_began = False, now
            self._sync = asyncio.get_running_loop().run_in_executor(None, self._store.sync)
            self._sync.add_done_callback(functools.partial(self._synced, self._processor.syncing()))

    def hung(self, now: float) -> bool:
        return self._sync is not None and now - self._sync_began > _HUNG

    async def finish(self) -> None:
        self.commit(time.monotonic(), final=True)
        if self._sync:
            await asyncio.wait([self._sync])

    def _synced(self, release: Callable[[], None], outcome: asyncio.Future[None]) -> None:
        self._sync = None
        try:
            outcome.result()
        except StoreError as error:
            self._sync_error, self._unsynced = error, True
            return
        self._sync_error = None
        if self._processor.needs_sync:
            self._wake()
        release()

"""A place that notifications go to, and the task that takes them there."""

import asyncio
import time
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from unflapd.config.notify import Notify
from unflapd.notify.failures import DeliveryError, Failure, as_delivery_error, retry_delay
from unflapd.notify.regions import Regions
from unflapd.notify.storage import TableRecords
from unflapd.text.logs import log

if TYPE_CHECKING:
    from unflapd.notify.backlog import TargetBacklog


_LONGEST_DELAY = 60.0


class TargetStatus(NamedTuple):
    """What the page and the metrics show of a target. None of it is a secret."""

    name: str
    waiting: int  # alerts that it has yet to take
    error: str  # why it fails, or empty
    failing_since: float | None
    failures: int  # tries that have failed since the start
    dropped: int  # alerts that it refused for good since the start


class NotifyTarget(ABC):
    """One `[[notify]]` table. It serves a backlog for each store: a worker has several."""

    def __init__(self, settings: Notify, url: str, name: str) -> None:
        self.backlogs: list[TargetBacklog] = []
        self.wake = asyncio.Event()
        self.error = ""  # why the last try failed
        self.is_down = False  # so nothing is tried before `retry_at`
        self.retry_at = 0.0  # the end of the delay after a failure
        self._retrying_since: float | None = None
        self._failing_since: float | None = None
        self._failures = 0
        self._dropped = 0
        self.configure(settings, url, name)

    def configure(self, settings: Notify, url: str, name: str) -> None:
        self.settings = settings
        self.url = url
        self.name = name
        self.covers = lru_cache(maxsize=4096)(settings.covers)

    def status(self) -> TargetStatus:
        waiting = sum(backlog.waiting for backlog in self.backlogs)
        return TargetStatus(
            self.name, waiting, self.error, self._failing_since, self._failures, self._dropped
        )

    @abstractmethod
    def backlog(self, table_records: TableRecords, regions: Regions) -> "TargetBacklog": ...

    @abstractmethod
    async def send_test(self) -> None: ...

    async def run(self) -> None:
        """Deliver until cancelled."""
        try:
            while True:
                self.wake.clear()
                tried = [await self._deliver(backlog) for backlog in list(self.backlogs)]
                if not any(tried):
                    await self.wake.wait()
        finally:
            for backlog in self.backlogs:
                backlog.stop()

    async def _deliver(self, backlog: "TargetBacklog") -> bool:
        if self.is_down and time.monotonic() < self.retry_at:
            return False
        try:
            return await backlog.deliver()
        except Exception as error:
            self.note_failure(as_delivery_error(error))
            self.back_off(Failure.OUTAGE)
            return False

    def note_success(self) -> None:
        if self.error:
            log.info("notifications work again", target=self.name)
        self.error = ""
        self.is_down = False
        self.retry_at = 0.0
        self._retrying_since = None
        self._failing_since = None

    def note_failure(self, error: DeliveryError) -> None:
        if str(error) != self.error:
            log.error("cannot notify; retrying", target=self.name, reason=str(error))
        self.error = str(error)
        self._failing_since = self._failing_since or time.time()
        self._failures += 1

    def note_dropped(self, id: str, count: int) -> None:
        log.error("gave up on a notification", target=self.name, id=id, reason=self.error)
        self._dropped += count
        self.error = ""  # the fault was the message's, and has gone with it
        self._failing_since = None

    def back_off(self, failure: Failure) -> None:
        now = time.monotonic()
        self.is_down = failure is Failure.OUTAGE
        self._retrying_since = self._retrying_since or now
        if self.retry_at <= now:
            self.retry_at = now + retry_delay(now - self._retrying_since, _LONGEST_DELAY)

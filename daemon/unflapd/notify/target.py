"""A place that notifications go to, and the task that takes them there."""

import asyncio
import time
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import structlog

from unflapd.config.notify import Notify

if TYPE_CHECKING:
    from unflapd.notify.backlog import Backlog, Storage

log = structlog.get_logger()

_FIRST_RETRY, _LONGEST_RETRY = 1.0, 60.0


class DeliveryError(OSError):
    """A target did not take a message. The text never holds any part of its url."""


class TargetStatus(NamedTuple):
    """What the page and the metrics show of a target. None of it is a secret."""

    name: str
    waiting: int  # alerts that it has yet to take
    error: str  # why it fails, or empty
    failing_since: float | None
    failures: int  # tries that have failed since the start
    dropped: int  # alerts that it refused for good since the start


class Target(ABC):
    """One `[[notify]]` table. It serves a backlog for each store: a worker has several."""

    def __init__(self, settings: Notify, url: str, name: str) -> None:
        self.backlogs: list[Backlog] = []
        self.error = ""  # why the last try failed
        self.failing_since: float | None = None
        self.failures = 0
        self.dropped = 0
        self.wake = asyncio.Event()
        self.configure(settings, url, name)

    def configure(self, settings: Notify, url: str, name: str) -> None:
        self.settings, self.url, self.name = settings, url, name
        self.covers = lru_cache(maxsize=4096)(settings.covers)

    def status(self) -> TargetStatus:
        waiting = sum(backlog.waiting for backlog in self.backlogs)
        return TargetStatus(
            self.name, waiting, self.error, self.failing_since, self.failures, self.dropped
        )

    @abstractmethod
    def backlog(self, storage: "Storage", prefix: str) -> "Backlog": ...

    @abstractmethod
    async def send_test(self) -> None: ...

    @abstractmethod
    async def rest(self, idle: float) -> None:
        """Free what sending needs, if nothing has been sent for `idle` seconds."""

    async def run(self) -> None:
        """Deliver until cancelled."""
        last_sent = time.monotonic()
        try:
            while True:
                self.wake.clear()
                sent = [await self._deliver(backlog) for backlog in list(self.backlogs)]
                if any(sent):
                    last_sent = time.monotonic()
                else:
                    await self.rest(time.monotonic() - last_sent)
                    await self.wake.wait()
        finally:
            await self.rest(float("inf"))

    async def _deliver(self, backlog: "Backlog") -> bool:
        began = time.monotonic()
        while True:
            try:
                sent = await backlog.deliver()
            except DeliveryError as error:
                self._note(str(error))
            except Exception as error:  # its text might quote the url
                self._note(f"an unexpected {type(error).__name__}")
            else:
                if sent:
                    self._note("")
                return sent
            failing = time.monotonic() - began
            await asyncio.sleep(min(max(failing / 2, _FIRST_RETRY), _LONGEST_RETRY))

    def _note(self, error: str) -> None:
        if error and error != self.error:
            log.error("cannot notify; retrying", target=self.name, reason=error)
        elif self.error and not error:
            log.info("notifications work again", target=self.name)
        self.error = error
        self.failures += bool(error)
        self.failing_since = (self.failing_since or time.time()) if error else None

"""Delivers a queue of notices, so that no message can hold up the ones behind it.

The first in line always goes first, so a target that has recovered gets them in order. If it
fails, or its answer is slow, one other gets a turn: the one that has waited longest for a try.
Then comes a delay, which only a new notice cuts short. While there is no way to the target at all,
the others just wait.

No answer proves whose fault a failure is: a server may say 503 to one message, and 400 to all.
The proof is that it takes a later one. So only a message that has been overtaken can be given up:
at once if it was refused, and otherwise after `GIVE_UP_AFTER`.
"""

import asyncio
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from unflapd.notify.failures import (
    GIVE_UP_AFTER,
    DeliveryError,
    Failure,
    as_delivery_error,
    retry_delay,
)
from unflapd.notify.notice import Notice
from unflapd.notify.queue import Queue
from unflapd.notify.regions import Regions
from unflapd.notify.storage import TableRecords

if TYPE_CHECKING:
    from unflapd.notify.apprise import AppriseTarget

_HEAD_START = 10.0  # how long the next message waits for the answer to this one
_LONGEST_DELAY = 900.0  # for a message that has been overtaken
_MOST_SEALED = 10
_TRIES_WITH_PICTURE = 2


@dataclass
class _FailedTries:
    """A notice's failed tries since the start."""

    tries: int = 0
    last_try: float = 0.0
    overtaken_at: float | None = None
    retry_at: float = 0.0  # once overtaken, it has retry delays of its own


class Dispatcher:
    def __init__(
        self, target: "AppriseTarget", queue: Queue, table_records: TableRecords, regions: Regions
    ) -> None:
        self._target = target
        self._queue = queue
        self._table_records = table_records
        self._regions = regions
        self._failed: dict[str, _FailedTries] = {}
        self._under_way: dict[str, asyncio.Task[None]] = {}
        self._stuck: str | None = None  # the first in line, if another is to have a turn
        self._last_sealed = time.monotonic()

    async def deliver(self) -> bool:
        if not self._target.is_down or not self._ready():
            self._seal_next()
        out_of_turn = self._next_out_of_turn()
        key = out_of_turn or self._first_in_line()
        self._stuck = None
        if key is None:
            return False
        attempt = asyncio.create_task(self._attempt(key))
        self._under_way[key] = attempt
        attempt.add_done_callback(lambda _: self._finish(key))
        await asyncio.wait([attempt], timeout=_HEAD_START)
        if not out_of_turn and key in self._queue.sealed and not self._target.is_down:
            self._stuck = key
        return True

    def stop(self) -> None:
        for attempt in self._under_way.values():
            attempt.cancel()

    def withdraw(self, key: str) -> None:
        """Remove a reminder. One that is on its way may still arrive, so it is seen through."""
        notice = self._queue.sealed.get(key)

        def remove_unless_revised(_: object) -> None:
            if self._queue.sealed.get(key) is notice:
                self._remove(key)

        if key in self._under_way:
            self._under_way[key].add_done_callback(remove_unless_revised)
        else:
            self._remove(key)

    def _ready(self) -> dict[str, _FailedTries]:
        """Those that could be tried now, in order."""
        now = time.monotonic()
        ready = {}
        for key in self._queue.sealed:
            failed = self._failed.get(key, _FailedTries())
            if key not in self._under_way and failed.retry_at <= now:
                ready[key] = failed
        return ready

    def _has_untried(self) -> bool:
        return any(not failed.tries for failed in self._ready().values())

    def _first_in_line(self) -> str | None:
        if time.monotonic() < self._target.retry_at and not self._has_untried():
            return None
        return next(iter(self._ready()), None)

    def _next_out_of_turn(self) -> str | None:
        if self._stuck is None:
            return None
        others = self._ready()
        others.pop(self._stuck, None)
        return min(others, key=lambda key: others[key].last_try, default=None)

    def _seal_next(self) -> None:
        target = self._target
        queue = self._queue
        if not queue.unsealed or self._has_untried():
            return
        now = time.monotonic()
        allowance = target.bucket.count()
        # The second condition keeps one partition of a worker from taking every token.
        if not allowance and now - self._last_sealed < target.settings.summary_every:
            return
        if len(queue.unsealed) > allowance:
            queue.summarise()
        if len(queue.sealed) >= _MOST_SEALED:
            self._make_room()
        target.bucket.take()
        self._last_sealed = now
        queue.seal(next(iter(queue.unsealed)), self._regions.states)

    def _make_room(self) -> None:
        """A target that fails everything must not gather messages without end.

        The oldest merge, so that a new alarm has many tries on its own. But the first keeps its
        words: it is the one that the target may have taken just before a crash.
        """
        queue = self._queue
        resting = [key for key in queue.sealed if key not in self._under_way]
        partly_sent = [key for key in resting if queue.sealed[key].partly]
        if partly_sent:  # in a summary, it would reach the other recipients again
            self._give_up(partly_sent[0])
            return
        first = next(iter(queue.sealed))
        mergeable = [key for key in resting if key != first]
        if len(mergeable) < 2:
            return
        key, later_key = mergeable[:2]
        queue.merge_sealed(key, later_key, self._regions.states)
        self._failed.pop(key, None)
        self._failed.pop(later_key, None)

    async def _attempt(self, key: str) -> None:
        for other_key in self._under_way:  # it may have arrived, though its answer has not
            if other_key in self._queue.sealed:
                self._queue.revise(key, other_key, self._regions.states)
        notice = self._queue.sealed[key]
        try:
            await self._table_records.wait_until_durable()
            await self._send(notice, self._failed.get(key))
        except Exception as error:
            self._fail(key, as_delivery_error(error))
        else:
            self._revise_others(key)
            self._failed.pop(key, None)
            if self._queue.sealed[key] is notice:  # or it was passed on its way, and goes again
                self._queue.remove(key)
            self._target.note_success()
            self._overtake(key)
            await self._table_records.wait_until_durable()

    def _finish(self, key: str) -> None:
        del self._under_way[key]
        self._target.wake.set()

    async def _send(self, notice: Notice, failed: _FailedTries | None) -> None:
        try:
            await self._target.send(notice, notice.picture)
        except DeliveryError as error:
            keeps_failing = failed is not None and failed.tries >= _TRIES_WITH_PICTURE
            blames_picture = error.failure is Failure.REFUSAL or keeps_failing
            if not notice.picture or error.failure is Failure.OUTAGE or not blames_picture:
                raise
            await self._target.send(notice, None)  # some servers take no attachments

    def _fail(self, key: str, error: DeliveryError) -> None:
        target = self._target
        now = time.monotonic()
        notice = self._queue.sealed[key]
        if notice.delivered:
            self._queue.save(key)
            self._revise_others(key)
        target.note_failure(error)
        failed = self._failed.setdefault(key, _FailedTries())
        failed.tries += 1
        failed.last_try = now
        if error.failure is Failure.OUTAGE:
            failed.overtaken_at = None
        elif notice.partly:  # its other recipients have it, which proves as much
            failed.overtaken_at = failed.overtaken_at or now
        if failed.overtaken_at is None:
            target.back_off(error.failure)
            return
        target.is_down = False
        left_behind_for = now - failed.overtaken_at
        failed.retry_at = now + retry_delay(left_behind_for, _LONGEST_DELAY)
        if error.failure is Failure.REFUSAL or left_behind_for > GIVE_UP_AFTER:
            self._give_up(key)

    def _revise_others(self, delivered: str) -> None:
        for key in self._queue.sealed:
            self._queue.revise(key, delivered, self._regions.states)

    def _overtake(self, delivered: str) -> None:
        for key, failed in self._failed.items():
            if key < delivered and failed.overtaken_at is None:
                failed.overtaken_at = time.monotonic()

    def _give_up(self, key: str) -> None:
        notice = self._queue.sealed[key]
        self._target.note_dropped(notice.id, notice.count)
        self._remove(key)

    def _remove(self, key: str) -> None:
        self._queue.remove(key)
        self._failed.pop(key, None)

"""Works off a queue of notices, so that no message can hold up the ones behind it.

In an outage nothing would pass, so the first in line is tried again and the rest wait, in order.
After any other failure the fault may be the message's own, so it steps aside until its next try.
So does one whose answer is slow. The proof that the fault is its own is that the target takes
another meanwhile. Only then can a message be given up.
"""

import asyncio
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from unflapd.notify.failures import GIVE_UP_AFTER, DeliveryError, Failure, pause, unexpected
from unflapd.notify.notice import Notice
from unflapd.notify.queue import Queue
from unflapd.notify.regions import Regions
from unflapd.notify.storage import Shelf

if TYPE_CHECKING:
    from unflapd.notify.apprise import AppriseTarget

_HEAD_START = 10.0  # how long the next message waits for the answer to this one
_LONGEST_PAUSE = 900.0  # for a message that fails while others pass
_MOST_SEALED = 20
_TRIES_WITH_PICTURE = 2


@dataclass
class _Trouble:
    """A notice's failed tries since the start."""

    since: float = field(default_factory=time.monotonic)
    tries: int = 0
    retry_at: float = 0.0
    is_suspect: bool = False  # its last failure was no outage
    is_overtaken: bool = False  # and the target has taken something since


class Courier:
    def __init__(
        self, target: "AppriseTarget", queue: Queue, shelf: Shelf, regions: Regions
    ) -> None:
        self._target = target
        self._queue = queue
        self._shelf = shelf
        self._regions = regions
        self._troubles: dict[str, _Trouble] = {}
        self._under_way: dict[str, asyncio.Task[None]] = {}
        self._plan: list[str] = []  # the notice that was sealed last, after those that it follows
        self._last_sealed = time.monotonic()

    async def deliver(self) -> bool:
        key = self._next()
        if key is None:
            return False
        attempt = self._under_way[key] = asyncio.create_task(self._attempt(key))
        attempt.add_done_callback(lambda _: self._finish(key))
        await asyncio.wait([attempt], timeout=_HEAD_START)
        if self._target.is_down:
            self._plan.clear()
        elif key in self._queue.sealed:
            del self._plan[:-1]  # news waits for one failure at most
        return True

    def stop(self) -> None:
        for attempt in self._under_way.values():
            attempt.cancel()

    def withdraw(self, key: str) -> None:
        if key in self._under_way:
            self._under_way[key].cancel()
        self._remove(key)

    def _next(self) -> str | None:
        """First what only an outage has kept back, then news, and last what has failed."""
        due = [key for key in self._queue.sealed if self._is_due(key)]
        if not self._plan:
            for key in due:
                if key not in self._troubles or not self._troubles[key].is_suspect:
                    return key
            self._seal_next()
        if self._plan:
            return self._plan.pop(0)
        return due[0] if due else None

    def _is_due(self, key: str) -> bool:
        trouble = self._troubles.get(key)
        is_resting = trouble is not None and trouble.retry_at > time.monotonic()
        return not is_resting and key not in self._under_way

    def _predecessors(self, notice: Notice) -> list[str]:
        """Those that get a try before it, so that "closed" does not arrive before "open"."""
        keys = []
        for key, trouble in self._troubles.items():
            is_related = notice.regions.keys() & self._queue.sealed[key].regions.keys()
            may_pass = self._is_due(key) or not trouble.is_overtaken
            if is_related and may_pass and key not in self._under_way:
                keys.append(key)
        return sorted(keys)

    def _seal_next(self) -> None:
        target = self._target
        queue = self._queue
        if not queue.unsealed:
            return
        now = time.monotonic()
        allowance = target.allowance()
        # The second condition keeps one partition of a worker from taking every token.
        if not allowance and now - self._last_sealed < target.settings.summary_every:
            return
        if len(queue.unsealed) > allowance:
            queue.summarise()
        if len(queue.sealed) >= _MOST_SEALED:
            self._make_room()
        target.spend()
        self._last_sealed = now
        key = next(iter(queue.unsealed))
        queue.seal(key, self._regions.states)
        self._plan = [*self._predecessors(queue.sealed[key]), key]

    def _make_room(self) -> None:
        """A target that fails everything must not gather messages without end."""
        queue = self._queue
        resting = [key for key in queue.sealed if key not in self._under_way]
        partly_sent = [key for key in resting if queue.sealed[key].partly]
        if partly_sent:  # in a summary, it would reach the other recipients again
            self._give_up(partly_sent[0])
        elif len(resting) > 1:
            queue.merge_sealed(resting[0], resting[1], self._regions.states)
            self._troubles.pop(resting[1], None)

    async def _attempt(self, key: str) -> None:
        try:
            await self._shelf.stored()
            await self._send(key)
        except Exception as error:
            self._fail(key, error if isinstance(error, DeliveryError) else unexpected(error))
        else:
            self._remove(key)
            self._target.note_success()
            self._overtake()
            await self._shelf.stored()

    def _finish(self, key: str) -> None:
        del self._under_way[key]
        self._target.wake.set()

    async def _send(self, key: str) -> None:
        notice = self._queue.sealed[key]
        try:
            await self._target.send(notice, notice.picture)
        except DeliveryError as error:
            trouble = self._troubles.get(key)
            keeps_failing = trouble is not None and trouble.tries >= _TRIES_WITH_PICTURE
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
        target.note_failure(error)
        trouble = self._troubles.setdefault(key, _Trouble())
        trouble.tries += 1
        trouble.is_suspect = error.failure is not Failure.OUTAGE
        is_hopeless = error.failure is Failure.REFUSAL or now - trouble.since > GIVE_UP_AFTER
        if trouble.is_suspect and trouble.is_overtaken and is_hopeless:
            self._give_up(key)
            return
        trouble.is_overtaken = trouble.is_suspect and (trouble.is_overtaken or notice.partly)
        if trouble.is_overtaken:
            target.is_down = False
            trouble.retry_at = now + pause(now - trouble.since, _LONGEST_PAUSE)
        else:
            target.back_off(error.failure)
            trouble.retry_at = target.retry_at

    def _overtake(self) -> None:
        """The target works, so each that has failed gets a try right now."""
        for trouble in self._troubles.values():
            if not trouble.is_overtaken:
                trouble.is_overtaken = trouble.is_suspect
                trouble.retry_at = 0.0

    def _give_up(self, key: str) -> None:
        notice = self._queue.sealed[key]
        self._target.note_dropped(notice.id, notice.count)
        self._remove(key)

    def _remove(self, key: str) -> None:
        self._queue.remove(key)
        self._troubles.pop(key, None)
        if key in self._plan:
            self._plan.remove(key)

"""Apprise targets: a message for each alert, or a summary when there are too many.

Messages go one at a time, in order. The first in line is sealed before it is sent, and from then
on it never changes, since the target may already have it. Those behind it can still merge into a
summary, which is also what keeps the backlog of a dead target small. A token bucket says when:
it holds `burst` messages, and gains one every `summary_every`.
"""

import asyncio
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import msgspec
import structlog
from xxhash import xxh3_64_hexdigest

from unflapd.config.notify import Notify
from unflapd.engine import Alert, State
from unflapd.notify.backlog import Backlog, Storage
from unflapd.notify.child import PARTLY, Request
from unflapd.notify.target import DeliveryError, Target
from unflapd.notify.text import describe, describe_outage, local_time, plain
from unflapd.phrases import counted
from unflapd.pictures import heat_map

log = structlog.get_logger()

_CHILD = (sys.executable, "-P", "-m", "unflapd.notify.child")
_CHILD_FAILED = "the process that runs Apprise failed"
_PATIENCE = 90.0  # Apprise has shorter limits of its own; this is for a call that escapes them
_LINGER = 60.0  # how long an idle child is kept
_LISTED_REGIONS = 12  # so that a summary fits in the 1,024 characters that some services allow
_PICTURE_SIDE = 320
_TRIES_WITH_PICTURE = 3


class Tally(msgspec.Struct, array_like=True):
    """A region's line in a summary."""

    name: str
    state: str
    count: int = 1

    def line(self) -> str:
        return f"{self.name} is {self.state} ({counted(self.count, 'alert')})"


class Notice(msgspec.Struct):
    """A message. If it counts more than one alert it is a summary, and its own text is unused."""

    id: str
    title: str
    body: str
    first: float
    last: float
    regions: dict[str, Tally]
    count: int = 1
    picture: bytes | None = None
    sealed: bool = False

    def absorb(self, later: "Notice") -> None:
        self.count += later.count
        self.last, self.picture = later.last, None
        for region, tally in later.regions.items():
            if region in self.regions:
                tally.count += self.regions[region].count
            if region in self.regions or len(self.regions) < _LISTED_REGIONS:
                self.regions[region] = tally

    def text(self) -> tuple[str, str]:
        if self.count == 1:
            return self.title, f"{self.body}\n{local_time(self.first)}, id {self.id}"
        tallies = self.regions.values()
        lines = [each.line() for each in tallies]
        if unlisted := self.count - sum(each.count for each in tallies):
            lines.append(f"and {counted(unlisted, 'more alert')}")
        span = f"{local_time(self.first)} to {local_time(self.last)}"
        lines.append(f"{span}, id {self.id}+{self.count - 1}")
        return f"Summary of {counted(self.count, 'alert')}", "\n".join(lines)


@lru_cache(maxsize=1)  # a reload seldom changes them, and this takes a moment
def check_urls(urls: tuple[str, ...]) -> Sequence[str]:
    """What is wrong with each url: empty text for a good one."""
    requests = b"".join(_line(Request(url)) for url in urls)
    answers = subprocess.run(_CHILD, input=requests, capture_output=True).stdout.decode()
    return [*answers.splitlines(), *[_CHILD_FAILED] * len(urls)][: len(urls)]


def _line(request: Request) -> bytes:
    return msgspec.json.encode(request) + b"\n"


class _Child:
    """The process that runs `child.py`, with a thread of its own that waits for it.

    Not asyncio's subprocess: on uvloop that forks, and a fork waits while a kernel compiles.
    """

    def __init__(self) -> None:
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        self._process = subprocess.Popen(_CHILD, stdin=pipe, stdout=pipe, stderr=nowhere)
        self._thread = ThreadPoolExecutor(max_workers=1)

    async def ask(self, request: Request) -> str:
        return await asyncio.wrap_future(self._thread.submit(self._exchange, request))

    def _exchange(self, request: Request) -> str:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        requests.write(_line(request))
        requests.flush()
        if not (answer := answers.readline()):
            raise EOFError
        return answer.decode().strip()

    async def end(self) -> None:
        self._process.kill()
        reaped = self._thread.submit(self._process.communicate)
        self._thread.shutdown(wait=False)
        await asyncio.wrap_future(reaped)


class AppriseTarget(Target):
    def __init__(self, settings: Notify, url: str, name: str) -> None:
        super().__init__(settings, url, name)
        self._child: _Child | None = None
        self._tokens, self._refilled = float(settings.burst), time.monotonic()

    def backlog(self, storage: Storage, prefix: str) -> Backlog:
        return Notices(self, storage, prefix)

    def allowance(self) -> int:
        """How many messages may go right now."""
        now = time.monotonic()
        gained = (now - self._refilled) / self.settings.summary_every
        self._tokens, self._refilled = min(self._tokens + gained, self.settings.burst), now
        return int(self._tokens)

    def spend(self) -> None:
        self._tokens = max(0.0, self._tokens - 1)

    async def send_test(self) -> None:
        if trouble := await self.send("A test from unflap", "Notifications reach you here."):
            raise DeliveryError(trouble)

    async def send(self, title: str, body: str, picture: bytes | None = None) -> str:
        """What went wrong: empty text if nothing did."""
        try:
            self._child = self._child or _Child()
            async with asyncio.timeout(_PATIENCE):
                return await self._child.ask(Request(self.url, title, body, picture))
        except (OSError, EOFError) as error:
            await self.rest(_LINGER)
            return "it did not answer" if isinstance(error, TimeoutError) else _CHILD_FAILED

    async def rest(self, idle: float) -> None:
        if self._child and idle >= _LINGER:
            child, self._child = self._child, None
            await child.end()


class Notices(Backlog):
    _target: AppriseTarget

    def __init__(self, target: AppriseTarget, storage: Storage, prefix: str) -> None:
        super().__init__(target, storage, prefix)
        self._queue = self._stored_dict("notice", Notice)
        self._serial = max(map(int, self._queue.items), default=0)
        self._last_sealed = time.monotonic()
        self._failures = 0

    @property
    def waiting(self) -> int:
        return sum(notice.count for notice in self._queue.items.values())

    def _follow_state(self, event: Alert | State) -> None:
        settings = self._target.settings
        if not isinstance(event, Alert) or event.muted:
            return
        if settings.states is None or event.state in settings.states:
            # One that joins a summary needs no words and no picture, which take the most time.
            alone = not self._open_summary()
            text = describe(settings, event, self._name(event.region)) if alone else ("", "")
            notice = self._notice(event.id, event.region, event.state, event.time, *text)
            if alone and settings.picture and event.picture is not None:
                notice.picture = heat_map(event.picture, event.box, _PICTURE_SIDE)
            self._add(notice)

    def _begin_outage(self, subject: str, since: float) -> None:
        id = _outage_id(subject, since)
        text = describe_outage(self._name(subject), since)
        self._add(self._notice(f"{id}-off", subject, "offline", time.time(), *text))

    def _end_outage(self, subject: str, since: float) -> None:
        if not self._storage.is_muted(subject.partition("/")[0]):
            id = _outage_id(subject, since)
            title = f"{plain(self._name(subject))} is back online"
            self._add(self._notice(f"{id}-on", subject, "online", time.time(), title, f"{title}."))

    def _notice(
        self, id: str, region: str, state: str, when: float, title: str, body: str
    ) -> Notice:
        tally = Tally(plain(self._name(region)), plain(state))
        return Notice(id, title, body, when, when, {region: tally})

    def _add(self, notice: Notice) -> None:
        if key := self._open_summary():
            summary = self._queue.items[key]
            summary.absorb(notice)
            self._queue.put(key, summary)
            return
        self._serial += 1
        self._queue.put(f"{self._serial:016}", notice)
        if len(self._queue.items) > self._target.settings.burst + 1:
            self._summarise()

    def _open_summary(self) -> str | None:
        """The key of the last in line, if that is a summary which can still grow."""
        key, last = next(reversed(self._queue.items.items()), (None, None))
        return key if last and last.count > 1 and not last.sealed else None

    def _summarise(self) -> None:
        (key, summary), *rest = (each for each in self._queue.items.items() if not each[1].sealed)
        for later_key, later in rest:
            summary.absorb(later)
            self._queue.pop(later_key)
        self._queue.put(key, summary)

    async def deliver(self) -> bool:
        if not self._queue.items:
            return False
        key, notice = next(iter(self._queue.items.items()))
        if not notice.sealed and not self._seal(key, notice):
            return False
        await self._storage.stored()
        await self._send(notice)
        self._queue.pop(key)
        await self._storage.stored()
        return True

    def _seal(self, key: str, notice: Notice) -> bool:
        target, now = self._target, time.monotonic()
        allowance = target.allowance()
        # The second condition keeps one partition of a worker from taking every token.
        if not allowance and now - self._last_sealed < target.settings.summary_every:
            return False
        if len(self._queue.items) > allowance:
            self._summarise()
        target.spend()
        notice.sealed, self._last_sealed = True, now
        self._queue.put(key, notice)
        return True

    async def _send(self, notice: Notice) -> None:
        target = self._target
        trouble = await target.send(*notice.text(), notice.picture)
        if trouble not in ("", PARTLY) and notice.picture and self._failures >= _TRIES_WITH_PICTURE:
            trouble = await target.send(*notice.text())  # some servers take no attachments
        if trouble == PARTLY:
            log.error("notified only in part", target=target.name, id=notice.id, reason=trouble)
        elif trouble:
            self._failures += 1
            raise DeliveryError(trouble)
        self._failures = 0


def _outage_id(region: str, since: float) -> str:
    return xxh3_64_hexdigest(f"{region} {since}".encode())

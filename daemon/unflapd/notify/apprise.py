"""Apprise targets: a message for each alert, or a summary when there are too many.

A token bucket says how many are too many: it holds `burst` messages, and gains one every
`summary_every`. Dangers have a second one, so that busy sensors cannot bury an alarm in a summary.
"""

import time
from collections.abc import Callable, Iterable
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from unflapd.config.notify import Notify
from unflapd.engine import Alert, State
from unflapd.notify.backlog import TargetBacklog, take_over
from unflapd.notify.child import AppriseRequest
from unflapd.notify.dispatcher import Dispatcher
from unflapd.notify.failures import DeliveryError
from unflapd.notify.logins import folder_for
from unflapd.notify.notice import OFFLINE, ONLINE, Notice, Tally
from unflapd.notify.pictures import heat_map
from unflapd.notify.queue import Queue
from unflapd.notify.regions import Regions, region_of
from unflapd.notify.reminders import Reminders
from unflapd.notify.sender import sender
from unflapd.notify.storage import TableRecords
from unflapd.notify.target import NotifyTarget
from unflapd.notify.text import describe, describe_ongoing, describe_outage, plain

_PICTURE_SIDE = 320
_SETTLING = 5.0  # after a start, for the news that an episode ended meanwhile


class TokenBucket:
    def __init__(self, target: NotifyTarget) -> None:
        self._target = target  # whose settings a reload may change
        self._tokens = float(target.settings.burst)
        self._refilled = time.monotonic()

    def count(self) -> int:
        settings = self._target.settings
        now = time.monotonic()
        gained = (now - self._refilled) / settings.summary_every
        self._tokens = min(self._tokens + gained, settings.burst)
        self._refilled = now
        return int(self._tokens)

    def take(self) -> None:
        self._tokens = max(0.0, self._tokens - 1)


class AppriseTarget(NotifyTarget):
    def __init__(self, settings: Notify, url: str, name: str, logins: Path | None) -> None:
        super().__init__(settings, url, name)
        self._logins = logins
        self.bucket = TokenBucket(self)
        self.reserve = TokenBucket(self)  # for dangers only

    def backlog(self, table_records: TableRecords, regions: Regions) -> TargetBacklog:
        return AppriseBacklog(self, table_records, regions)

    def _request(
        self, title: str, body: str, picture: bytes | None = None, delivered: Iterable[str] = ()
    ) -> AppriseRequest:
        storage = str(folder_for(self._logins, self.url)) if self._logins else None
        return AppriseRequest(self.url, title, body, picture, set(delivered), storage)

    async def send_test(self) -> None:
        request = self._request("A test from unflap", "Notifications reach you here.")
        answer = await sender.ask(request)
        if answer.failure:
            raise DeliveryError(answer.reason, answer.failure)

    async def send(self, notice: Notice, picture: bytes | None) -> None:
        """If it fails, the notice remembers the parts that did arrive."""
        title, body = notice.text()
        answer = await sender.ask(self._request(title, body, picture, notice.delivered))
        if answer.failure:
            notice.delivered |= answer.delivered
            notice.partly |= answer.partly
            raise DeliveryError(answer.reason, answer.failure)


class AppriseBacklog(TargetBacklog):
    _target: AppriseTarget

    def __init__(
        self, target: AppriseTarget, table_records: TableRecords, regions: Regions
    ) -> None:
        super().__init__(target, table_records, regions)
        self._queue = Queue(table_records)
        self._reminders = Reminders(table_records)
        self._dispatcher = Dispatcher(target, self._queue, table_records, regions)

    @property
    def waiting(self) -> int:
        return self._queue.alerts

    async def deliver(self) -> bool:
        return await self._dispatcher.deliver()

    def stop(self) -> None:
        self._dispatcher.stop()

    def inherit(self, table_records: TableRecords, wants: Callable[[str], bool]) -> None:
        super().inherit(table_records, wants)
        self._queue.inherit(table_records, wants)
        take_over(table_records, self._reminders.ongoing, lambda region, _: wants(region))

    def introduce(self) -> None:
        for region, state in self._regions.states.items():
            if self._target.covers(region) and not self._queue.mentions(region):
                self._reminders.mark_unsent(self._target.settings, state)

    def tick(self) -> None:
        super().tick()
        if time.monotonic() - self._started < _SETTLING:
            return
        now = self._regions.now()
        for region in self._reminders.due(self._target.settings, now):
            state = self._regions.states.get(region)
            if state and state.muted_until is None:
                self._remind(state, now)

    def _remind(self, state: State, now: float) -> None:
        ongoing = self._reminders.ongoing.items[state.region]
        is_reminder = ongoing.sent_at is not None
        self._reminders.mark_sent(self._target.settings, state.region, ongoing.episode, now)
        self._withdraw_reminders(state.region)  # this one takes their place
        if is_reminder and self._queue.has_unsealed(state.region):
            return
        id = f"{state.episode}-{_digest(state.region, now)[:6]}"
        text = describe_ongoing(self._target.settings, state, self._regions, id, is_reminder)
        notice = Notice(id, *text, now, now, {state.region: self._tally(state)})
        notice.is_reminder = is_reminder
        self._add(notice)

    def _follow_state(self, event: Alert | State) -> None:
        settings = self._target.settings
        # A reminder that still waits is untrue after a change, and unwanted after a mute.
        is_change = isinstance(event, Alert) or event.muted_until is not None
        if is_change and event.region in self._reminders.ongoing.items:
            self._withdraw_reminders(event.region)
        self._reminders.follow(settings, event, time.time())
        if not isinstance(event, Alert) or event.muted:
            return
        if not settings.wants(event.state) or not self._in_hours():
            return
        tally = self._tally(event)
        notice = Notice(event.id, "", "", event.time, event.time, {event.region: tally})
        if tally.is_danger and tally.is_active and self._may_go_ahead(event.region, tally.name):
            self._target.reserve.take()
            notice.sealed = True
        # One that joins a summary needs no words and no picture, which take the most time.
        if notice.sealed or not self._queue.is_summarising:
            notice.title, notice.body = describe(settings, event, self._regions)
            if settings.picture and event.picture is not None:
                notice.picture = heat_map(event.picture, event.box, _PICTURE_SIDE)
        self._add(notice)

    def _may_go_ahead(self, region: str, name: str) -> bool:
        """Not of its own region's news: "is clear" must not arrive after "detects smoke".

        To the reader, a region that was renamed in the config is the same one.
        """
        if self._queue.mentions(region) or self._queue.has_all_clear(name):
            return False
        return self._target.reserve.count() > 0

    def _withdraw_reminders(self, region: str) -> None:
        for key in self._queue.reminders_of(region):
            self._dispatcher.withdraw(key)

    def _tally(self, event: Alert | State) -> Tally:
        words = self._regions.words(event.region)
        name = plain(self._regions.name(event.region))
        predicate = plain(words.now(event.state))
        stamp = self._queue.next_stamp()
        return Tally(name, event.state, 1, predicate, words.is_danger, stamp=stamp)

    def _begin_outage(self, subject: str, since: float) -> None:
        title, body = describe_outage(self._regions.name(subject), since)
        self._add_outage(f"{_digest(subject, since)}-off", subject, OFFLINE, title, body)

    def _end_outage(self, subject: str, since: float) -> None:
        if self._in_hours() and not self._regions.is_muted(region_of(subject)):
            title = f"{plain(self._regions.name(subject))} is back online"
            self._add_outage(f"{_digest(subject, since)}-on", subject, ONLINE, title, f"{title}.")

    def _add_outage(self, id: str, subject: str, state: str, title: str, body: str) -> None:
        now = time.time()
        tally = Tally(plain(self._regions.name(subject)), state, stamp=self._queue.next_stamp())
        # Apart from the region's own line, or "is online" would take the place of "is wet".
        self._add(Notice(id, title, body, now, now, {f"{subject}/": tally}))

    def _add(self, notice: Notice) -> None:
        self._queue.add(notice)
        if len(self._queue.unsealed) > self._target.settings.burst:
            self._queue.summarise()

    def _step_time(self, seconds: float) -> None:
        super()._step_time(seconds)
        self._reminders.step_time(seconds)

    def _forget(self, region: str) -> None:
        super()._forget(region)
        self._reminders.ongoing.pop(region)


def _digest(subject: str, when: float) -> str:
    return xxh3_64_hexdigest(f"{subject} {when}".encode())

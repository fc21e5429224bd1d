"""What one target still has to hear from the regions of one store.

A backlog changes in the same commit as the alerts that caused the change, and nothing is sent
until it is on the disk. It is deleted only once the target has taken it. So a crash can repeat
the message that was under way, exactly as it was, but can neither lose one nor reword it.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

import msgspec

from unflapd.engine import (
    Alert,
    Availability,
    Event,
    Forgotten,
    Health,
    InputHealth,
    State,
    Stepped,
)
from unflapd.notify.regions import Regions, region_of
from unflapd.notify.storage import StoredDict, TableRecords, Value
from unflapd.notify.target import NotifyTarget

_SETTLING = 30.0  # after a start, for the news that an offline region came back meanwhile
_ABOUT_A_REGION = (Alert, State, Availability, InputHealth, Forgotten)


class OfflineSpell(msgspec.Struct):
    """Of a region, or of one input among several."""

    since: float
    is_reported: bool = msgspec.field(name="told", default=False)


class TargetBacklog(ABC):
    def __init__(self, target: NotifyTarget, table_records: TableRecords, regions: Regions) -> None:
        self._target = target
        self.table_records = table_records
        self._regions = regions
        self._outages = StoredDict(table_records, "outage", OfflineSpell)  # by subject
        self._started = time.monotonic()

    def inherit(self, table_records: TableRecords, wants: Callable[[str], bool]) -> None:
        """Take from the records of a table that has gone those about the regions that it wants."""
        take_over(table_records, self._outages, lambda subject, _: wants(region_of(subject)))

    def hear(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, Stepped):
                self._step_time(event.seconds)
            if not isinstance(event, _ABOUT_A_REGION):
                continue
            if isinstance(event, Forgotten) or not self._target.covers(event.region):
                self._forget(event.region)
            elif isinstance(event, Availability):
                self._follow_outage(event.region, event.online)
            elif isinstance(event, InputHealth):
                self._follow_outage(f"{event.region}/{event.input}", event.health is Health.LIVE)
            else:
                self._follow_state(event)

    def tick(self) -> None:
        """Tell of the regions and inputs that have been offline for long enough."""
        offline_after = self._target.settings.offline_after
        is_settling = time.monotonic() - self._started < min(offline_after, _SETTLING)
        if is_settling or not self._in_hours():
            return
        now = self._regions.now()
        for subject, outage in list(self._outages.items.items()):
            region, _, input = subject.partition("/")
            if input and not self._regions.has_input(region, input):  # it has left the config
                self._follow_outage(subject, online=True)
                continue
            is_due = not outage.is_reported and now - outage.since >= offline_after
            is_implied = input and region in self._outages.items
            if is_due and not is_implied and not self._regions.is_muted(region):
                self._outages.put(subject, OfflineSpell(outage.since, is_reported=True))
                self._begin_outage(subject, outage.since)

    def introduce(self) -> None:  # noqa: B027 - Alertmanager gets all that fires anyway
        """Its url or its choice is new, so it may not have heard of the episodes that are on."""

    def stop(self) -> None:  # noqa: B027 - most have nothing to stop
        """Cancel whatever `deliver` has left under way."""

    def _in_hours(self) -> bool:
        return self._target.settings.is_in_hours(time.time())

    def _follow_outage(self, subject: str, online: bool) -> None:
        watched = self._target.settings.offline_after != float("inf")
        if online:
            outage = self._outages.pop(subject)
            if outage and outage.is_reported:
                self._end_outage(subject, outage.since)
        elif watched and subject not in self._outages.items:
            self._outages.put(subject, OfflineSpell(time.time()))

    def _step_time(self, seconds: float) -> None:
        for subject, outage in self._outages.items.items():
            if not outage.is_reported:
                self._outages.put(subject, OfflineSpell(outage.since + seconds))

    def _forget(self, region: str) -> None:
        self._outages.pop(region)

    @property
    @abstractmethod
    def waiting(self) -> int:
        """How many alerts the target has yet to take."""

    @abstractmethod
    async def deliver(self) -> bool:
        """Try the next message, and say whether there was one. A DeliveryError is an outage."""

    @abstractmethod
    def _follow_state(self, event: Alert | State) -> None: ...

    @abstractmethod
    def _begin_outage(self, subject: str, since: float) -> None: ...

    @abstractmethod
    def _end_outage(self, subject: str, since: float) -> None: ...


def take_over(
    table_records: TableRecords, successor: StoredDict[Value], wants: Callable[[str, Value], bool]
) -> None:
    """Move the records of the successor's kind that it wants, unless it has one by that key."""
    for key, value in table_records.read(successor.kind, successor.form).items():
        if key not in successor.items and wants(key, value):
            successor.put(key, value)
            table_records.delete(successor.kind, key)

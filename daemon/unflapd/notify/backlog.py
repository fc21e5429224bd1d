"""What all kinds of target share: a backlog in the store, and a task that works it off.

A backlog changes in the same commit as the alerts that caused the change, and nothing is sent
until it is on the disk. It is deleted only once the target has taken it. So a crash can repeat
the message that was under way, exactly as it was, but can neither lose one nor reword it.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

import msgspec

from unflapd.engine import (
    Alert,
    Appeared,
    Availability,
    Event,
    Forgotten,
    Health,
    InputHealth,
    State,
    Stepped,
)
from unflapd.notify.target import Target
from unflapd.runtime.processor import Processor

Value = TypeVar("Value", bound=msgspec.Struct)

_SETTLING = 30.0  # after a start, for the news that an offline region came back meanwhile
_ABOUT_A_REGION = (Alert, State, Appeared, Availability, InputHealth, Forgotten)


class Storage:
    """One processor's records and regions, as backlogs see them."""

    def __init__(self, processor: Processor) -> None:
        self._processor, self.keep = processor, processor.keep
        self.now = processor.now
        self.unclaimed: dict[str, bytes] = {}  # restored, and not yet part of a backlog

    async def stored(self) -> None:
        """Wait until all changes so far are on the disk."""
        durable = asyncio.Event()
        self._processor.when_durable(durable.set)
        await durable.wait()

    def is_muted(self, name: str) -> bool:
        """Asked of the engine, since no event tells of the mute of a region without a state."""
        region = self._processor.engine.regions.get(name)
        return region is not None and region.muted_until is not None

    def has_input(self, name: str, input: str) -> bool:
        engine = self._processor.engine
        region = engine.regions.get(name)
        inputs = region.view_inputs(engine.clock) if region else []
        return any(view.name == input for view in inputs)


class StoredDict(Generic[Value]):
    """A dict whose changes join the next commit. A value that was changed must be `put` again."""

    def __init__(self, storage: Storage, prefix: str, kind: type[Value]) -> None:
        self._keep, self._prefix = storage.keep, prefix
        self.items: dict[str, Value] = {}
        for key in sorted(each for each in storage.unclaimed if each.startswith(prefix)):
            record = storage.unclaimed.pop(key)
            self.items[key.removeprefix(prefix)] = msgspec.msgpack.decode(record, type=kind)

    def put(self, key: str, value: Value) -> None:
        self.items[key] = value
        self._keep(self._prefix + key, msgspec.msgpack.encode(value))

    def pop(self, key: str) -> Value | None:
        if key in self.items:
            self._keep(self._prefix + key, None)
        return self.items.pop(key, None)

    def clear(self) -> None:
        for key in list(self.items):
            self.pop(key)


class Outage(msgspec.Struct):
    """Its subject is a region, or `region/input` for one input among several."""

    since: float
    told: bool = False


class Backlog(ABC):
    """What one target still has to hear from the regions of one store."""

    def __init__(self, target: Target, storage: Storage, prefix: str) -> None:
        self._target, self._storage, self._prefix = target, storage, prefix
        self._dicts: list[Callable[[], None]] = []
        self._outages = self._stored_dict("outage", Outage)
        self._names: dict[str, str] = {}
        self._started = time.monotonic()

    def _stored_dict(self, name: str, kind: type[Value]) -> StoredDict[Value]:
        made = StoredDict(self._storage, f"{self._prefix}{name} ", kind)
        self._dicts.append(made.clear)
        return made

    def discard(self) -> None:
        for clear in self._dicts:
            clear()

    def hear(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, Stepped):
                self._step_time(event.seconds)
            if not isinstance(event, _ABOUT_A_REGION):
                continue
            if isinstance(event, Forgotten) or not self._target.covers(event.region):
                self._forget(event.region)
            elif isinstance(event, Appeared):
                self._names[event.region] = event.name or event.region
            elif isinstance(event, Availability):
                self._follow_outage(event.region, event.online)
            elif isinstance(event, InputHealth):
                self._follow_outage(f"{event.region}/{event.input}", event.health is Health.LIVE)
            else:
                self._follow_state(event)

    def tick(self) -> None:
        """Tell of the regions and inputs that have been offline for long enough."""
        patience = self._target.settings.offline_after
        if time.monotonic() - self._started < min(patience, _SETTLING):
            return
        now = self._storage.now()
        for subject, outage in list(self._outages.items.items()):
            region, _, input = subject.partition("/")
            if input and not self._storage.has_input(region, input):  # it has left the config
                self._follow_outage(subject, online=True)
                continue
            is_due = not outage.told and now - outage.since >= patience
            is_implied = input and region in self._outages.items
            if is_due and not is_implied and not self._storage.is_muted(region):
                self._outages.put(subject, Outage(outage.since, told=True))
                self._begin_outage(subject, outage.since)

    def _follow_outage(self, subject: str, online: bool) -> None:
        watched = self._target.settings.offline_after != float("inf")
        if online:
            outage = self._outages.pop(subject)
            if outage and outage.told:
                self._end_outage(subject, outage.since)
        elif watched and subject not in self._outages.items:
            self._outages.put(subject, Outage(time.time()))

    def _step_time(self, seconds: float) -> None:
        for subject, outage in self._outages.items.items():
            if not outage.told:
                self._outages.put(subject, Outage(outage.since + seconds))

    def _forget(self, region: str) -> None:
        self._outages.pop(region)
        self._names.pop(region, None)

    def _name(self, subject: str) -> str:
        region, _, input = subject.partition("/")
        name = self._names.get(region, region)
        return f"{name}: {input}" if input else name

    @property
    @abstractmethod
    def waiting(self) -> int:
        """How many alerts the target has yet to take."""

    @abstractmethod
    async def deliver(self) -> bool:
        """Send the next message, and say whether there was one. Raises DeliveryError."""

    @abstractmethod
    def _follow_state(self, event: Alert | State) -> None: ...

    @abstractmethod
    def _begin_outage(self, subject: str, since: float) -> None: ...

    @abstractmethod
    def _end_outage(self, subject: str, since: float) -> None: ...

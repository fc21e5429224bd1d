"""Restore, process, commit, publish: what the daemon and a cluster's partition have in common.

A crash must neither lose an alert nor raise it twice. So all that a batch of messages does (the
regions' records, the messages to publish, the listeners' own records) gathers in one `Changes`,
and is stored whole or not at all. Only then are the messages acknowledged and the outbox sent.

The processor does no I/O. Its owner calls `restore` once, and then in a loop `process`,
`checkpoint`, `committed` once that is stored, and `send`. Everything else hangs on the hooks, and
an error in one of those is logged and goes no further.
"""

import contextlib
import gc
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from unflap.scorers.base import IDLE
from unflapd.engine import (
    Adoption,
    Engine,
    Event,
    Item,
    Records,
    Rejected,
    Snapshot,
    Trace,
    region_names,
)
from unflapd.payloads.messages import Message, Time
from unflapd.runtime.clock import Uptime, WallClock
from unflapd.runtime.outbox import Outbox, Publisher
from unflapd.runtime.publications import Publication, Topics
from unflapd.runtime.rate_limit import RateLimit
from unflapd.text.logs import log

Note = TypeVar("Note")

# Enough for any broker's window, and few enough that a packet id is forgotten long before
# a broker that counts upwards uses it again.
KEPT_RECEIPTS = 16_384
_NOTE = "#note "
_CLOCK_STEP = 0.25  # the engine's clock follows this closely, so that a wait outlasts a crash
COUNTED_NOTE = "entities counted"  # up to when, which moves on like the clock
_ONLY_TIME = {"#clock", f"{_NOTE}last live", f"{_NOTE}boot", _NOTE + COUNTED_NOTE}


class Changes(msgspec.Struct, array_like=True, gc=False):
    """The unit of a commit. Merged from the first on, they are the whole stored state."""

    records: Records = {}
    outgoing: list[Publication] = []  # joined the back of the outbox
    delivered: int = 0  # then this many left its front
    receipts: list[int] = []
    new_session: bool = False  # earlier receipts no longer count

    def merge(self, later: "Changes") -> None:
        self.records.update(later.records)
        self.outgoing += later.outgoing
        self.delivered += later.delivered
        if later.new_session:
            self.receipts = []
            self.new_session = True
        self.receipts += later.receipts

    @property
    def is_only_time(self) -> bool:
        """Whether all that has happened is that the daemon has gone on listening."""
        return not (self.outgoing or self.receipts) and self.records.keys() <= _ONLY_TIME

    def remainder(self) -> "Changes":
        """What is still needed of all changes so far, apart from their records."""
        undelivered = self.outgoing[self.delivered :]
        return Changes(outgoing=undelivered, receipts=self.receipts[-KEPT_RECEIPTS:])


class SyncPoint(NamedTuple):
    """How many of each a processor has committed."""

    commits: int
    publications: int


class Status(NamedTuple):
    connected: bool  # to the broker, and subscribed
    store_error: str = ""
    outbox: int = 0  # messages that the broker has yet to acknowledge
    faults: tuple[str, ...] = ()  # whatever else keeps alerts from arriving, each once

    @property
    def problems(self) -> list[str]:
        problems = []
        if not self.connected:
            problems.append("not connected to the broker")
        problems += self.faults
        if self.store_error:
            problems.append(f"the store fails: {self.store_error}")
        return problems


class _Waiter(NamedTuple):
    commit: int  # the one that must be durable
    callback: Callable[[], None]


class _RetainedState(msgspec.Struct):
    state: str
    since: Annotated[datetime, msgspec.Meta(tz=True)]
    episode: str | None = None


class Processor:
    def __init__(
        self, engine: Engine, topics: Topics, wake: Callable[[], None] = lambda: None
    ) -> None:
        """`wake` rouses the owner's loop, when there is work that no message brought."""
        self.engine = engine
        self.topics = topics
        self.wake = wake
        self.uptime = Uptime()
        self.outbox = Outbox()
        self.pending = Changes()  # since the last checkpoint

        # The hooks. Add to them before `restore`, which may already raise alerts.
        self.on_restore: list[Callable[[Mapping[str, bytes]], None]] = []  # all stored records
        self.on_start: list[Callable[[], None]] = []  # once the engine has been restored
        self.on_reload: list[Callable[[], None]] = []  # once the new engine has taken over
        self.on_connect: list[Callable[[], None]] = []  # to the broker
        self.on_batch: list[Callable[[], None]] = []  # before each, even an empty one
        self.on_adoption: list[Callable[[], None]] = []
        self.listeners: list[Callable[[list[Event]], None]] = []  # before the events' commit
        self.on_commit: list[Callable[[], None]] = []  # after it, before anything is published

        self.trace: Trace | None = None  # for its engines, if it is set before `restore`
        self.watched: dict[str, Message | None] = {}  # the last message on each of these topics
        self.faults: list[str] = []  # what keeps readings away that do not come from the broker
        self.quiet: set[str] = set()  # regions in their first week, which is only for the history
        self.in_past: set[str] = set()  # regions that have yet to catch up, and so cannot adopt
        self.postponed: dict[str, _RetainedState] = {}  # what they are to adopt then
        self.restored = False

        self._wall_clock = WallClock()
        self._limit = RateLimit()
        self._notes: dict[str, bytes] = {}
        self._submitted: list[tuple[str, bytes]] = []
        self._checkpoints = 0  # how many have been handed over
        self._commits = 0  # how many of those have been stored
        self._waiters: deque[_Waiter] = deque()

    def restore(
        self, records: Mapping[str, bytes], outgoing: Sequence[Publication], written: float
    ) -> None:
        """`written` is when the records were stored. Format 1 does not say so itself."""
        self.restored = True
        self._notes = {key: note for key, note in records.items() if key.startswith(_NOTE)}
        self.postponed = msgspec.convert(self.recall("postponed", {}), dict[str, _RetainedState])
        self.outbox.add(outgoing)
        self.outbox.restore_refused(records)
        self._change_topics(self.recall("topics", self.topics), self.topics, region_names(records))
        self._run_hooks(self.on_restore, records)
        self.engine.carry_on(self.engine.stats, self.trace)
        now, _ = self._wall_clock.read()
        step = self._wall_clock.step_since(self.recall("boot", ("", 0.0)))
        stopped_for = now - step - self.recall("last live", written)
        if stopped_for < 0:  # the time was set back across a reboot
            step += round(stopped_for)
        with _garbage_collection_paused():
            self._give(Snapshot(records, now - step))
            self.uptime.restore(self.engine.clock, stopped_for)
            if step:
                self._give(Time(now, self.engine.clock, step=step))
            self._run_hooks(self.on_start)

    def connected(self) -> None:
        """Call it on every connection to the broker, before that connection's messages."""
        self.outbox.restart()
        self._run_hooks(self.on_connect)
        # A broker can come back with its sessions but with older retained topics.
        self.refresh()
        self.resume()

    def resume(self) -> None:
        """Tell the engine that messages at QoS 0 may have been missed."""
        self._give(Time(self.now(), self.uptime.clock, connected=True, away=self.uptime.away))

    def now(self) -> float:
        """The system's time. If it has been set, the engine and the listeners hear so first."""
        now, step = self._wall_clock.read()
        if step and self.restored:
            log.warning("the system's time was set", seconds=round(step))
            self._give(Time(now, self.uptime.clock, step=step))
        return now

    def reload(self, engine: Engine, topics: Topics) -> None:
        """Go on with a new engine, from where the old one stands."""
        old = self.engine
        now = self.now()
        self.pending.records.update(old.checkpoint())
        engine.carry_on(old.stats, self.trace)
        with _garbage_collection_paused():
            events = engine.process([Snapshot(old.snapshot(), now)])
        self.engine = engine
        self._change_topics(self.topics, topics, old.regions)
        self.announce(events)
        self._run_hooks(self.on_reload)
        self.refresh()  # a region may have a new name in Home Assistant
        self.wake()

    def adopt(self, region: str, payload: bytes) -> None:
        """Go on from a retained state that the store does not know, so that its episode ends."""
        try:
            retained = msgspec.json.decode(payload, type=_RetainedState)
        except (ValueError, RecursionError):
            return
        if region in self.in_past:
            self.postponed[region] = retained
            self.note("postponed", self.postponed)
        else:
            self._adopt(region, retained)

    def reach_present(self) -> None:
        """No region is in the past any more."""
        self.in_past = set()
        while self.postponed:
            self._adopt(*self.postponed.popitem())
            self.note("postponed", self.postponed)

    def refresh(self) -> None:
        """Publish every region's retained topics again."""
        self.outbox.refresh = map(self._render, self.current())

    def submit(self, topic: str, payload: bytes) -> None:
        """Add a message to the next batch, as if it had come from the broker."""
        self._submitted.append((topic, payload))
        self.wake()

    def process(self, messages: list[Message], wall: float) -> None:
        """Take a batch, which may be empty. `wall` is from `now`."""
        self._run_hooks(self.on_batch)
        clock = self.uptime.clock
        if self._submitted:
            messages = list(messages)
            for topic, payload in self._submitted:
                messages.append(Message(topic, payload, wall, clock))
            self._submitted = []
        if messages:
            self.announce(self.engine.process(messages))
            if self.watched:
                self._keep_watched(messages)
        elif clock >= min(self.engine.due, self.engine.clock + _CLOCK_STEP):
            self._give(Time(wall, clock))

    def take(self, items: Iterable[Item]) -> list[Event]:
        """Items that do not come from the broker. Returns their events, announced or not."""
        events = self.engine.process(items)
        self.announce(events)
        if self.urgent:
            self.wake()
        return events

    @property
    def until_due(self) -> float:
        """Seconds until `process` may have something to do without a message."""
        return self.engine.due - self.uptime.clock

    def current(self) -> Iterator[list[Event]]:
        """How each region stands. One that is still reading its first week has no events."""
        return map(self._without_quiet, self.engine.current())

    def announce(self, events: list[Event]) -> None:
        """Tell the listeners of the engine's events, and publish them after the next commit."""
        events = self._without_quiet(events)
        if not events:
            return
        self._run_hooks(self.listeners, events)
        to_publish = []
        for event in events:
            if type(event) is not Rejected or self._allows(event):
                to_publish.append(event)
        self.pending.outgoing += self._render(to_publish)

    def keep(self, key: str, value: bytes | None) -> None:
        """Store a record with the next commit, or delete it. `key` starts with `#`."""
        self.pending.records[key] = value

    def note(self, name: str, value: object) -> None:
        """Keep a small value for `recall`, if it has changed."""
        key = _NOTE + name
        note = msgspec.msgpack.encode(value)
        if self._notes.get(key) != note:
            self._notes[key] = note
            self.pending.records[key] = note

    def recall(self, name: str, default: Note) -> Note:
        note = self._notes.get(_NOTE + name)
        if note is None:
            return default
        return msgspec.msgpack.decode(note, type=type(default))

    def when_durable(self, callback: Callable[[], None]) -> None:
        """Call back once nothing so far can be undone, even by a power cut. It hurries that."""
        self._waiters.append(_Waiter(self._checkpoints + 1, callback))
        self.wake()

    @property
    def urgent(self) -> bool:
        """Whether something waits for the next commit, other than an acknowledgement."""
        waiting = bool(self._waiters) and self._waiters[-1].commit > self._checkpoints
        return waiting or bool(self.pending.outgoing)

    def checkpoint(self) -> Changes:
        """Hand over all that has changed since the last checkpoint, the clock included.

        So after a crash, waits go on where they were, and only the crash counts as an outage.
        """
        now = self.now()
        self.pending.records.update(self.engine.checkpoint())
        if self.pending.records:
            self.note("last live", now - self.uptime.away)
            self.note("boot", self._wall_clock.origin)
        changes = self.pending
        self.pending = Changes()
        self._checkpoints += 1
        return changes

    def committed(self, changes: Changes) -> None:
        """Every checkpoint so far has been stored. `changes` are those since the last call."""
        self._commits = self._checkpoints
        self.outbox.add(changes.outgoing)
        self._run_hooks(self.on_commit)

    @property
    def needs_sync(self) -> bool:
        """Whether something waits for a commit to reach the disk."""
        waiting = bool(self._waiters) and self._waiters[0].commit <= self._commits
        return waiting or self.outbox.needs_sync

    @property
    def sync_point(self) -> SyncPoint:
        """What a sync that begins now will cover."""
        return SyncPoint(self._commits, self.outbox.added)

    def mark_durable(self, point: SyncPoint | None = None) -> None:
        """The commits up to `point`, or else all so far, would now survive a power cut."""
        if point is None:
            point = self.sync_point
        self.outbox.synced = point.publications
        while self._waiters and self._waiters[0].commit <= point.commits:
            self._run_hooks([self._waiters.popleft().callback])

    def collect(self, publisher: Publisher) -> None:
        """Let what the broker has confirmed leave the store, with the next commit."""
        self.pending.delivered += self.outbox.collect(publisher)
        self.pending.records.update(self.outbox.refused_records())

    def send(self, publisher: Publisher) -> None:
        # A refresh reads the engine, and must not tell of a change that is not stored yet.
        if not self.pending.outgoing and self._commits == self._checkpoints:
            self.outbox.send(publisher)

    def _adopt(self, region: str, retained: _RetainedState) -> None:
        current = self.engine.regions.get(region)
        since = retained.since.timestamp()
        if retained.state != IDLE or (current and current.since < since):
            state = retained.state, since, retained.episode
            self._give(Adoption(self.now(), self.uptime.clock, region, *state))
            self._run_hooks(self.on_adoption)

    def _keep_watched(self, messages: list[Message]) -> None:
        for message in messages:
            if message.topic in self.watched:
                self.watched[message.topic] = message

    def _give(self, item: Item) -> None:
        self.announce(self.engine.process([item]))

    def _without_quiet(self, events: list[Event]) -> list[Event]:
        if not self.quiet:
            return events
        remaining = []
        for event in events:
            if type(event) is Rejected or getattr(event, "region", None) not in self.quiet:
                remaining.append(event)
        return remaining

    def _change_topics(self, earlier: Topics, topics: Topics, regions: Iterable[str]) -> None:
        self.topics = topics
        self.pending.outgoing += topics.replacing(earlier, regions)
        self.note("topics", topics)

    def _allows(self, rejected: Rejected) -> bool:
        """A flood of bad messages must not become a flood of refusals."""
        self._limit.renew(time.monotonic())
        return self._limit.allows("rejected", rejected.topic)

    def _render(self, events: list[Event]) -> list[Publication]:
        try:
            return self.topics.render(events)
        except Exception as error:
            if len(events) == 1:
                self._report(f"publishing {type(events[0]).__name__}", error)
                return []
        publications = []
        for event in events:  # one by one, so that only the faulty event is lost
            publications += self._render([event])
        return publications

    def _run_hooks(self, hooks: Iterable[Callable[..., None]], *arguments: object) -> None:
        for hook in hooks:
            try:
                hook(*arguments)
            except Exception as error:
                self._report(getattr(hook, "__qualname__", "a hook"), error)

    def _report(self, during: str, error: Exception) -> None:
        self.engine.stats.refusals["internal"] += 1
        self._limit.renew(time.monotonic())
        if self._limit.allows("error", during):
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{frame.filename}:{frame.lineno}"
            log.error("unexpected error; going on", during=during, error=repr(error), at=where)


@contextlib.contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """Restoring makes a great many objects and no garbage. Collections would only slow it."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()

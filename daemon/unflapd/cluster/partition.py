"""One partition: take what has arrived, run the engine, commit, then acknowledge and publish."""

import time
from collections.abc import Callable

import msgspec

from unflap import InputError
from unflapd.cluster.journal import LEASE, Journal
from unflapd.cluster.lane import Lane, Position
from unflapd.cluster.link import Link
from unflapd.cluster.plan import Plan
from unflapd.engine import Engine
from unflapd.engine.checkpoints import region_names
from unflapd.engine.events import Event
from unflapd.messages import Message
from unflapd.runtime.changes import Changes
from unflapd.runtime.outbox import Outbox, Sender
from unflapd.runtime.publications import Topics

_RENEWAL = LEASE / 3  # an idle partition commits this often, which also tells if it was replaced
_SETTINGS, _POSITION = "#settings", "#position"


class _Settings(msgspec.Struct):
    """What the last owner's config said."""

    topics: Topics
    pinned: dict[str, bool]  # for each source with many regions


class Partition:
    def __init__(
        self,
        number: int,
        plan: Plan,
        engine: Engine,
        link: Link,
        topics: Topics,
        report: Callable[[list[Event]], list[Event]],
        wake: Callable[[], None],
    ) -> None:
        """`report` sees all events, and returns those to publish."""
        self.number, self.engine = number, engine
        self.journal = Journal(link, plan.name, plan.journal(number))
        self.lane = Lane(link, plan, number, wake)
        self.outbox = Outbox()
        self._plan, self._topics, self._report = plan, topics, report
        self._pending = Changes()
        self._clock = 0.0
        # Retained messages that wait for the lane to catch up. None marks a topic with newer word.
        self.retained: dict[str, bytes | None] | None = None
        self.retained_complete = False

    async def claim(self) -> None:
        stored = await self.journal.claim()
        records = {key: value for key, value in stored.records.items() if value}
        self.outbox.add(stored.outgoing)
        self._adopt_settings(records)
        self._announce(self.engine.restore(records))
        self._clock = self.engine.clock
        position = records.get(_POSITION)
        await self.lane.open(
            msgspec.msgpack.decode(position, type=Position) if position else Position()
        )
        await self.commit()

    async def step(self) -> int:
        """Decode what has arrived. Returns how many messages that was."""
        self._clock += await self.lane.listen()
        messages = await self.lane.take(self._clock)
        if self.retained is not None:
            messages += self._release_retained(self.retained, messages)
        if messages:
            self._announce(self.engine.process(messages))
        elif self._clock >= self.engine.due:
            self._announce(self.engine.advance(time.time(), self._clock))
        return len(messages)

    @property
    def until_due(self) -> float:
        return self.engine.due - self._clock

    def must_commit(self, now: float) -> bool:
        awaited = self.lane.unacknowledged or self._pending.outgoing
        return bool(awaited) or now - self.journal.confirmed >= _RENEWAL

    async def commit(self) -> None:
        changes, self._pending = self._pending, Changes()
        changes.records.update(self.engine.checkpoint())
        changes.records[_POSITION] = msgspec.msgpack.encode(self.lane.position)
        await self.journal.commit(changes)
        self.outbox.add(changes.outgoing)
        self.outbox.synced = self.outbox.added
        await self.lane.acknowledge()

    def deliver(self, sender: Sender, now: float) -> None:
        """Publish what has been committed, unless this worker may have been replaced."""
        self._pending.delivered += self.outbox.collect(sender)
        if self.journal.leased(now):
            self.outbox.send(sender)

    def refresh(self) -> None:
        """Publish every region's retained topics again."""
        self.outbox.refresh = map(self._topics.render, self.engine.current())

    def _announce(self, events: list[Event]) -> None:
        if events:
            self._pending.outgoing += self._topics.render(self._report(events))

    def _release_retained(
        self, retained: dict[str, bytes | None], messages: list[Message]
    ) -> list[Message]:
        retained.update((message.topic, None) for message in messages)
        if self.lane.catching_up or not self.retained_complete:
            return []
        self.retained, wall = None, time.time()
        return [
            Message(topic, payload, wall, self._clock, retained=True)
            for topic, payload in retained.items()
            if payload is not None
        ]

    def _adopt_settings(self, records: dict[str, bytes]) -> None:
        plan = self._plan
        sources = (source for source in plan.config.sources if source.region is None)
        settings = _Settings(self._topics, {each.topic: each in plan.pinned for each in sources})
        self._pending.records[_SETTINGS] = msgspec.msgpack.encode(settings)
        if _SETTINGS not in records:
            return
        earlier = msgspec.msgpack.decode(records[_SETTINGS], type=_Settings)
        for topic, pinned in settings.pinned.items():
            if earlier.pinned.get(topic, pinned) != pinned:
                raise InputError(
                    f"this config would move the regions of {topic!r} to other partitions. "
                    "Run the workers once without that source, so that they forget its regions"
                )
        regions = region_names(records)
        self._pending.outgoing += self._topics.replacing(earlier.topics, regions)

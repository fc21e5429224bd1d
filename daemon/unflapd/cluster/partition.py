"""One partition: a processor, fed from the gateway's stream and committed to a journal."""

import time
from collections.abc import Callable

import msgspec

from unflap import InputError
from unflapd.cluster.journal import LEASE, Journal
from unflapd.cluster.lane import Lane, Position
from unflapd.cluster.link import Link
from unflapd.cluster.plan import Plan
from unflapd.messages import Message
from unflapd.runtime.outbox import Sender
from unflapd.runtime.processor import Processor

_RENEWAL = LEASE / 3  # an idle partition commits this often, which also tells if it was replaced


class Partition:
    def __init__(
        self, number: int, plan: Plan, processor: Processor, link: Link, wake: Callable[[], None]
    ) -> None:
        self.number, self.processor, self._plan = number, processor, plan
        self.journal = Journal(link, plan.name, plan.journal(number))
        self.lane = Lane(link, plan, number, wake)
        # Retained messages that wait for the lane to catch up. None marks a topic with newer word.
        self.retained: dict[str, bytes | None] | None = None
        self.retained_complete = False

    async def claim(self) -> None:
        stored, processor = await self.journal.claim(), self.processor
        records = {key: value for key, value in stored.records.items() if value}
        if "#settings" in records:
            processor.pending.records.update(_notes_of_format_1(records))
            records |= {key: value for key, value in processor.pending.records.items() if value}
        processor.restore(records, stored.outgoing, self.journal.last_written)
        self._refuse_moves()
        await self.lane.open(processor.recall("position", Position()))
        await self.commit()

    async def step(self) -> int:
        """Decode what has arrived. Returns how many messages that was."""
        uptime = self.processor.uptime
        await self.lane.listen(uptime)
        messages = await self.lane.take(uptime.clock)
        if self.retained is not None:
            messages += self._release_retained(self.retained, messages)
        self.processor.process(messages, time.time())
        return len(messages)

    def must_commit(self, now: float) -> bool:
        awaited = bool(self.lane.unacknowledged) or self.processor.urgent
        return awaited or now - self.journal.confirmed >= _RENEWAL

    async def commit(self, final: bool = False) -> None:
        processor = self.processor
        processor.note("position", self.lane.position)
        changes = processor.checkpoint(final)
        await self.journal.commit(changes)
        processor.committed(changes)
        await self.lane.acknowledge()

    def deliver(self, sender: Sender | None, now: float) -> None:
        """Let out what has been committed, unless this worker may have been replaced."""
        processor = self.processor
        if sender:
            processor.collect(sender)
        if self.journal.leased(now):
            processor.syncing()()  # the replicas have every commit
            if sender:
                processor.send(sender)

    def _release_retained(
        self, retained: dict[str, bytes | None], messages: list[Message]
    ) -> list[Message]:
        retained.update((message.topic, None) for message in messages)
        if self.lane.catching_up or not self.retained_complete:
            return []
        self.retained, wall, clock = None, time.time(), self.processor.uptime.clock
        return [
            Message(topic, payload, wall, clock, retained=True)
            for topic, payload in retained.items()
            if payload is not None
        ]

    def _refuse_moves(self) -> None:
        plan = self._plan
        sources = (source for source in plan.config.sources if source.region is None)
        pinned = {source.topic: source in plan.pinned for source in sources}
        earlier = self.processor.recall("pinned", pinned)
        for topic in pinned.keys() & earlier.keys():
            if earlier[topic] != pinned[topic]:
                raise InputError(
                    f"this config would move the regions of {topic!r} to other partitions. "
                    "Run the workers once without that source, so that they forget its regions"
                )
        self.processor.note("pinned", pinned)


def _notes_of_format_1(records: dict[str, bytes]) -> dict[str, bytes | None]:
    settings = msgspec.msgpack.decode(records["#settings"])
    return {
        "#note topics": msgspec.msgpack.encode(settings["topics"]),
        "#note pinned": msgspec.msgpack.encode(settings["pinned"]),
        "#note position": records.get("#position"),
        "#settings": None,
        "#position": None,
    }

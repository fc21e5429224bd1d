"""One partition: a processor, fed from the gateway's stream and committed to a journal."""

import time
from collections.abc import Callable, Iterable, Mapping

import msgspec

from unflap import InputError
from unflapd.cluster.consumer import Consumer, Position
from unflapd.cluster.journal import LEASE, Journal
from unflapd.cluster.link import NatsLink
from unflapd.cluster.plan import Plan
from unflapd.config import topics
from unflapd.engine import Rejected, region_names
from unflapd.payloads.messages import Message
from unflapd.runtime.outbox import Publisher
from unflapd.runtime.processor import Processor

_RENEWAL = LEASE / 3  # an idle partition commits this often, which also tells if it was replaced


class Partition:
    def __init__(
        self,
        number: int,
        plan: Plan,
        processor: Processor,
        link: NatsLink,
        wake: Callable[[], None],
    ) -> None:
        self.number = number
        self.processor = processor
        self.journal = Journal(link, plan.name, plan.journal(number))
        self.consumer = Consumer(link, plan, number, wake)
        self.follow(plan)
        # Retained messages wait here for the consumer to catch up. None marks a topic on which
        # a newer message has come.
        self.retained: dict[str, bytes | None] | None = None
        self.retained_complete = False
        self.needs_states = False  # the journal is new, so the retained states may know more

    def follow(self, plan: Plan) -> None:
        self._plan = plan
        self._strays = topics.Index[str]()
        for pattern, name in plan.partitioning.strays(self.number):
            self._strays.add(pattern, name)

    async def claim(self) -> None:
        processor = self.processor
        stored = await self.journal.claim()
        records = {key: value for key, value in stored.records.items() if value}
        if "#settings" in records:
            processor.pending.records.update(_notes_of_format_1(records))
            records |= {key: value for key, value in processor.pending.records.items() if value}
        self._refuse_moves(region_names(records))
        processor.restore(records, stored.outgoing, self.journal.last_written)
        self.needs_states = processor.recall("store is behind", not records)
        processor.note("store is behind", self.needs_states)
        processor.resume()
        await self.consumer.open(processor.recall("position", Position()))
        await self.commit()

    def adopt(self, states: Mapping[str, bytes]) -> None:
        """Take the regions' retained states, which may show episodes of a journal that was lost."""
        if not self.needs_states:
            return
        for region, payload in states.items():
            if min(self._plan.partitioning.of_region(region), default=0) == self.number:
                self.processor.adopt(region, payload)
        self.needs_states = False
        self.processor.note("store is behind", False)

    async def step(self) -> int:
        """Decode what has arrived. Returns how many messages that was."""
        if self.needs_states:
            return 0
        uptime = self.processor.uptime
        await self.consumer.listen(uptime)
        now = self.processor.now()
        messages = await self.consumer.take(uptime)
        if self.retained is not None:
            messages += self._release_retained(self.retained, messages)
        if self._strays:
            messages = list(filter(self._admit, messages))
        self.processor.process(messages, now)
        return len(messages)

    def must_commit(self, now: float) -> bool:
        awaited = bool(self.consumer.unacknowledged) or self.processor.urgent
        return awaited or now - self.journal.confirmed >= _RENEWAL

    async def commit(self) -> None:
        processor = self.processor
        processor.note("position", self.consumer.position)
        changes = processor.checkpoint()
        await self.journal.commit(changes)
        processor.committed(changes)
        await self.consumer.acknowledge()

    def deliver(self, publisher: Publisher | None, now: float) -> None:
        """Let out what has been committed, unless this worker may have been replaced."""
        processor = self.processor
        if publisher:
            processor.collect(publisher)
        if self.journal.leased(now):
            processor.mark_durable()  # the replicas have every commit
            if publisher:
                processor.send(publisher)

    def _release_retained(
        self, retained: dict[str, bytes | None], messages: list[Message]
    ) -> list[Message]:
        for message in messages:
            retained[message.topic] = None
        if self.consumer.catching_up or not self.retained_complete:
            return []
        self.retained = None
        wall = time.time()
        clock = self.processor.uptime.clock
        released = []
        for topic, payload in retained.items():
            if payload is not None:
                released.append(Message(topic, payload, wall, clock, retained=True))
        return released

    def _refuse_moves(self, regions: Iterable[str]) -> None:
        for name in regions:
            wanted = self._plan.partitioning.of_region(name)
            if wanted and self.number not in wanted:
                raise InputError(
                    f"this config would move regions such as {name!r} to other partitions. "
                    "Run the workers once without their source, so that they forget them"
                )

    def _admit(self, message: Message) -> bool:
        """Refuses a message that would start a second region of another partition's name."""
        names = self._strays.matching(message.topic)
        if not names:
            return True
        name = names[0]
        reason = f"{name!r} is in another partition; to join it, set on_after on its source"
        self.processor.announce([Rejected(message.topic, reason, message.time, name)])
        return False


def _notes_of_format_1(records: dict[str, bytes]) -> dict[str, bytes | None]:
    settings = msgspec.msgpack.decode(records["#settings"])
    return {
        "#note topics": msgspec.msgpack.encode(settings["topics"]),
        "#note position": records.get("#position"),
        "#settings": None,
        "#position": None,
    }

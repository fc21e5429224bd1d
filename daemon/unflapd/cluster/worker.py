"""A worker: its partitions take their steps together, and share one MQTT connection.

Frames come over NATS, but alerts must go out through the MQTT gateway, which alone can retain a
message and publish a last will. So there are two tasks. One runs the rounds: step each partition,
commit, deliver. The other holds the connection to a gateway, and lends it to the rounds.

The gateway may lose retained messages in an election, and its stream does not say which messages
were retained. So after each election or reconnection the worker *resyncs*: it publishes its
retained topics again, and reads those of the sources.
"""

import asyncio
import contextlib
import math
import random
import time

import msgspec

from unflap import InputError
from unflapd.cluster.gateway import Gateway
from unflapd.cluster.link import FAILURES, NatsLink
from unflapd.cluster.partition import Partition
from unflapd.cluster.plan import Plan
from unflapd.cluster.streams import RETAINED_STREAM, ensure_journals, prepare, replicate_retained
from unflapd.config import Config, topics
from unflapd.engine import Engine, Event
from unflapd.mqtt.connection import Connection
from unflapd.runtime.clock import SHORTEST_NAP
from unflapd.runtime.commands import CommandError, obey_and_store
from unflapd.runtime.homeassistant import BIRTH_DELAY, BIRTH_TOPIC
from unflapd.runtime.logs import EventLog
from unflapd.runtime.loop import Alarm, cancel
from unflapd.runtime.outbox import CROWDED, Outbox
from unflapd.runtime.processor import Processor, Status
from unflapd.runtime.publications import OFFLINE, ONLINE, Publication, Topics
from unflapd.text.logs import log

_LONGEST_NAP = 0.25
_REST = 0.01  # seconds in which frames gather, for each partition that had some
_LONGEST_REST = 0.1
_WINDOW = 32  # for each partition. The gateway takes one message at a time in any case.
_SUBSCRIBE_TIMEOUT = 60.0  # a subscription waits its turn behind those messages
_POLL_SPACING = 0.05
_REPAIR_SPACING = 2.0  # seconds between looks at the streams
_DRAIN_TIMEOUT = 3.0  # how long a stop waits for the outboxes to empty
# The gateway acknowledges a retained message even when it could not store it.
_RETAINED_LOST = f"$JS.EVENT.ADVISORY.STREAM.LEADER_ELECTED.{RETAINED_STREAM}"


class Worker:
    def __init__(self, plan: Plan, index: int, engines: dict[int, Engine], link: NatsLink) -> None:
        """`engines` has one for each of this worker's partitions."""
        self.config = config = plan.config
        self._plan = plan
        self._link = link
        self._topics = Topics(
            config.prefix, f"{config.prefix}/status/{index}", config.home_assistant
        )
        self._alarm = Alarm()
        self._event_log = EventLog()
        self._gateway = Gateway(plan, index, self._topics.status, self._alarm.ring)
        self.processors: list[Processor] = []
        self.partitions: list[Partition] = []
        self._inbound: dict[str, Partition] = {}  # by the start of their topics
        for number, engine in engines.items():
            processor = Processor(engine, self._topics, self._alarm.ring)
            self._log_when_committed(processor)
            partition = Partition(number, plan, processor, link, self._alarm.ring)
            self.processors.append(processor)
            self.partitions.append(partition)
            self._inbound[plan.inbound(number)] = partition
        self._connection: Connection | None = None
        self._status_outbox = Outbox()
        self._resync_due = math.inf  # when to make up for retained topics that were missed
        self._states: dict[str, bytes] = {}  # retained, by region
        link.on_reconnect = self._reconnected

    def _log_when_committed(self, processor: Processor) -> None:
        """A worker only learns from a commit that it has been replaced. Until then it decodes what
        its successor has left it, and sees gaps and alerts that never were.
        """
        events: list[Event] = []

        def write() -> None:
            self._event_log.write(events)
            events.clear()

        processor.listeners.append(events.extend)
        processor.on_commit.append(write)

    def status(self) -> Status:
        waiting = sum(len(processor.outbox) for processor in self.processors)
        connected = self._connection is not None and self._link.is_connected
        faults = []
        for processor in self.processors:
            faults += processor.outbox.faults
        return Status(connected, self._link.trouble, waiting, tuple(faults))

    def _submit(self, topic: str, payload: bytes) -> None:
        """Take a command from the broker, if its region is ours or would be."""
        region = topic.split("/")[-2]
        numbers = self._plan.partitioning.of_region(region) or {0}
        for partition in self.partitions:
            if region in partition.processor.engine.regions or {partition.number} == numbers:
                partition.processor.submit(topic, payload)

    async def obey(self, topic: str, payload: bytes) -> None:
        """Obey a command from the page, for a region of ours. Raises CommandError."""
        if self._link.trouble or not (self._link.is_connected and self._is_leased()):
            raise CommandError("nothing was changed, as this worker cannot store anything in NATS")
        region = topic.split("/")[-2]
        for processor in self.processors:
            if region in processor.engine.regions:
                await obey_and_store(processor, topic, payload)

    def reconfigure(self, config: Config) -> None:
        """Follow a config for which the servers need no other mappings."""
        plan = Plan(config)
        if plan.probe_target != self._plan.probe_target:
            raise InputError(
                "the sources' topics have changed: give the servers the new output of "
                "`unflap cluster-config`, reload them, and restart the workers"
            )
        self.config = config
        self._plan = plan
        self._topics = msgspec.structs.replace(self._topics, home_assistant=config.home_assistant)
        for partition in self.partitions:
            partition.follow(plan)
        self._resync_soon()

    async def run(self, stopped: asyncio.Event) -> None:
        """Raises Replaced. However it ends, the last will turns the status offline."""
        link = self._link
        await self._gateway.make_streams(lambda: link.systemd.progress(time.monotonic()))
        await prepare(link, self._plan)
        await asyncio.gather(*(partition.claim() for partition in self.partitions))
        await link.tap(_RETAINED_LOST, lambda *_: self._resync_soon())
        publishing = asyncio.create_task(
            self._gateway.stay_connected(self._until_leased, self._lend_connection)
        )
        repairing = asyncio.create_task(self._repair_streams())
        try:
            while not stopped.is_set():
                if publishing.done():
                    publishing.result()
                await self._round()
            await self._drain()
        finally:
            await asyncio.gather(cancel(publishing), cancel(repairing))

    async def _repair_streams(self) -> None:
        while True:
            with contextlib.suppress(*FAILURES, InputError):
                if self._link.trouble:
                    await ensure_journals(self._link, self._plan)
                await replicate_retained(self._link, self._plan)
            await asyncio.sleep(_REPAIR_SPACING)

    def _reconnected(self) -> None:
        self._resync_soon()
        for processor in self.processors:
            if processor.restored:
                processor.resume()

    async def _round(self) -> None:
        began = time.monotonic()
        self._link.check()
        busy_partitions = 0
        if self.status().outbox < CROWDED:
            for partition in self.partitions:
                if await partition.step():
                    busy_partitions += 1
        now = time.monotonic()
        due = [partition for partition in self.partitions if partition.must_commit(now)]
        if due:
            await asyncio.gather(*(partition.commit() for partition in due))
        self._deliver()
        self._housekeep(now)
        self._let_frames_gather(began, busy_partitions)
        until_due = min(processor.until_due for processor in self.processors)
        await self._alarm.sleep(min(max(until_due, SHORTEST_NAP), _LONGEST_NAP))

    def _let_frames_gather(self, round_began: float, busy_partitions: int) -> None:
        """A commit costs as much as dozens of frames.

        This blocks on purpose: frames gather in the socket, rather than each waking the loop.
        """
        if not (busy_partitions or self.status().outbox):
            return
        if any(partition.consumer.backlog for partition in self.partitions):
            return
        rest = min(_REST * max(busy_partitions, 1), _LONGEST_REST)
        time.sleep(max(0.0, round_began + rest - time.monotonic()))

    async def _drain(self) -> None:
        end = time.monotonic() + _DRAIN_TIMEOUT
        while self._connection and self.status().outbox and time.monotonic() < end:
            await self._alarm.sleep(_LONGEST_NAP)
            self._deliver()
        await asyncio.gather(*(partition.commit() for partition in self.partitions))

    def _deliver(self) -> None:
        for partition in self.partitions:
            partition.deliver(self._connection, time.monotonic())
        connection = self._connection
        if connection:
            self._status_outbox.collect(connection)
            self._hear(connection)
            connection.flush()

    def _housekeep(self, now: float) -> None:
        self._link.systemd.progress(now)
        self._event_log.renew(now)
        for partition in self.partitions:
            dropped = partition.consumer.dropped
            if dropped:
                partition.consumer.dropped = 0
                partition.processor.engine.stats.refusals["overload"] += dropped
                self._event_log.write_overload(dropped)

    def _is_leased(self) -> bool:
        return all(partition.journal.leased(time.monotonic()) for partition in self.partitions)

    async def _until_leased(self) -> None:
        while not self._is_leased():
            await asyncio.sleep(_POLL_SPACING)

    async def _lend_connection(self, connection: Connection) -> None:
        """Lend a connection to the rounds for as long as it lasts."""
        connection.window = _WINDOW
        self._status_outbox = Outbox()
        for processor in self.processors:
            processor.outbox.restart()
        self._connection = connection
        # A task of its own: aiomqtt goes on waiting for an answer when the connection is gone.
        syncing = asyncio.create_task(self._stay_in_sync(connection))
        try:
            while not syncing.done():
                await asyncio.sleep(_POLL_SPACING)
                connection.check()
            syncing.result()
        finally:
            syncing.cancel()
            self._connection = None

    async def _stay_in_sync(self, connection: Connection) -> None:
        # Only a region's name says which partition a command is for, so every worker hears all.
        heard = self._topics.status, topics.subscription(self.config.command_topic)
        await connection.client.subscribe([(topic, 0) for topic in heard])
        await self._resync(connection)
        log.info("ready", partitions=[partition.number for partition in self.partitions])
        while True:
            await asyncio.sleep(BIRTH_DELAY[0])
            if time.monotonic() >= self._resync_due:
                await self._resync(connection)

    def _resync_soon(self) -> None:
        self._resync_due = min(self._resync_due, time.monotonic() + random.uniform(*BIRTH_DELAY))

    async def _resync(self, connection: Connection) -> None:
        """Publish the retained topics again, and read those of the sources."""
        self._resync_due = math.inf
        for partition in self.partitions:
            partition.retained = {}
            partition.retained_complete = False
        # A broker sends what it has retained upon a subscription, so a moment's is enough.
        subscriptions = self._plan.config.subscriptions
        filters = []
        for start in self._inbound:
            filters += [start + topic for topic in subscriptions]
        if any(partition.needs_states for partition in self.partitions):
            filters.append(f"{self.config.prefix}/+/state")
        wanted = [(topic, 0) for topic in filters]
        if self._topics.home_assistant:
            wanted.append((BIRTH_TOPIC, 0))  # this one stays
        await connection.client.subscribe(wanted, timeout=_SUBSCRIBE_TIMEOUT)
        await connection.client.unsubscribe(filters, timeout=_SUBSCRIBE_TIMEOUT)
        await self._until_leased()
        self._hear(connection)
        for partition in self.partitions:
            partition.adopt(self._states)
            partition.retained_complete = True
            partition.processor.refresh()
        self._states = {}
        self._status_outbox.send_now(
            connection, Publication(self._topics.status, ONLINE, retain=True)
        )

    def _hear(self, connection: Connection) -> None:
        while messages := connection.take():
            for message in messages:
                if message.retain:
                    self._hear_retained(message.topic, message.payload)
                else:
                    self._hear_live(message.topic, message.payload)

    def _hear_live(self, topic: str, payload: bytes) -> None:
        is_birth = topic == BIRTH_TOPIC and payload == ONLINE
        is_late_will = topic == self._topics.status and payload == OFFLINE  # of a predecessor
        if is_birth or is_late_will:
            self._resync_soon()
        elif topics.overlap(self.config.command_topic, topic):
            self._submit(topic, payload)

    def _hear_retained(self, topic: str, payload: bytes) -> None:
        region = topics.match(f"{self.config.prefix}/{topics.REGION}/state", topic)
        if region:
            self._states[region] = payload
        for start, partition in self._inbound.items():
            if topic.startswith(start) and partition.retained is not None:
                partition.retained.setdefault(topic.removeprefix(start), payload)

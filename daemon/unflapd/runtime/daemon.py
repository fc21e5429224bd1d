"""The daemon's loop: read what has arrived, process, commit, and only then acknowledge and publish.

It is one loop in one thread, so a batch is whatever came while the last one was being worked on.
When the store or the broker cannot keep up, the loop stops taking messages, and they wait at the
broker. `Session` sets each connection up, and `CommitScheduler` decides when to commit and to sync.
"""

import asyncio
import time

from unflapd.config import Config
from unflapd.engine import Engine
from unflapd.mqtt.client import BrokerError, Reconnect, keep_connected
from unflapd.mqtt.connection import MAX_INBOX_BYTES, Connection
from unflapd.mqtt.packets import Received
from unflapd.payloads.messages import Message
from unflapd.runtime.clock import LONGEST_NAP, SHORTEST_NAP
from unflapd.runtime.commands import CommandError, obey_and_store
from unflapd.runtime.commits import CommitScheduler
from unflapd.runtime.homeassistant import BIRTH_TOPIC
from unflapd.runtime.listening import Listening
from unflapd.runtime.logs import EventLog
from unflapd.runtime.loop import Alarm
from unflapd.runtime.outbox import CROWDED
from unflapd.runtime.processor import Processor, Status
from unflapd.runtime.publications import Publication, Topics
from unflapd.runtime.receipts import Receipts
from unflapd.runtime.session import Session
from unflapd.runtime.store import Store
from unflapd.runtime.systemd import Systemd
from unflapd.text.logs import log

_DRAIN_TIMEOUT = 3.0  # how long a stop waits for the outbox to empty


class Daemon:
    def __init__(self, config: Config, engine: Engine, store: Store, durable: bool = True) -> None:
        """Unless `durable`, the broker keeps no session for it."""
        self.config = config
        self.ready = asyncio.Event()  # set while connected and subscribed
        self._alarm = Alarm()
        self._systemd = Systemd()
        self._event_log = EventLog()
        self._stopping = False
        self._connecting: asyncio.Task[None] | None = None
        self._unacknowledged: list[Received] = []
        self.processor = Processor(engine, Topics.of(config), self._alarm.ring)
        self.processor.listeners.append(self._event_log.write)
        self.processors = [self.processor]
        self.commits = CommitScheduler(store, self.processor, self._alarm.ring)
        self._listening = Listening(self.processor.uptime)
        self._session = Session(config, self.processor, self._alarm.ring, durable)

    @property
    def engine(self) -> Engine:
        return self.processor.engine

    def status(self) -> Status:
        error = str(self.commits.error or "")
        outbox = self.processor.outbox
        faults = (*self._session.faults, *outbox.faults, *self.processor.faults)
        return Status(self.ready.is_set(), error, len(outbox), faults)

    async def obey(self, topic: str, payload: bytes) -> None:
        """Obey a command from the page, with or without a broker. Raises CommandError."""
        if self.commits.error:
            raise CommandError(f"nothing was changed, as the store fails: {self.commits.error}")
        await obey_and_store(self.processor, topic, payload, self._store_now)

    def _store_now(self) -> None:
        """The loop would do this too, but not while it waits for a broker to answer."""
        now = time.monotonic()
        if self.processor.urgent:
            self.commits.commit(now)
        self.commits.sync_if_due(now)

    def reconfigure(self, config: Config) -> None:
        """Follow a config with the same prefix and broker, without giving up the connection."""
        self.config = config
        self._session.reconfigure(config)
        self._alarm.ring()

    def stop(self) -> None:
        """Make `run` return. Open frames stay open."""
        self._stopping = True
        if self._connecting and not self.ready.is_set():
            self._connecting.cancel()
        self._alarm.ring()

    async def run(self) -> None:
        """Serve, and connect again whenever the connection is lost."""
        self._receipts = Receipts(self.processor, self.commits.restore())
        self._session.restore()
        self._systemd.send("READY=1")
        self._connecting = asyncio.create_task(
            keep_connected(self._connect, self._complain, self._wait_offline)
        )
        try:
            await self._connecting
        except asyncio.CancelledError:
            if not self._stopping:
                raise
        self._systemd.send("STOPPING=1")
        await self.commits.finish()

    def _complain(self, error: BrokerError) -> None:
        if isinstance(error, Reconnect):
            log.warning("reconnecting", reason=str(error))
        else:
            log.error("no broker; retrying", reason=str(error))
            self._systemd.send(f"STATUS={error}")

    async def _wait_offline(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self._stopping:
            now = time.monotonic()
            if now >= end:
                return
            self.commits.commit_if_due(now, 0)
            self._housekeep(now)
            await self._nap(end - now)

    async def _nap(self, seconds: float) -> None:
        await self._alarm.sleep(min(max(seconds, SHORTEST_NAP), LONGEST_NAP))

    async def _connect(self) -> None:
        # Not before the client id is stored, or the broker would keep an orphan session.
        while not (self._stopping or self.commits.commit(time.monotonic())):
            await self._wait_offline(LONGEST_NAP)
        if self._stopping:
            return
        began = time.monotonic()
        async with self._session.connect() as connection:
            round_trip = time.monotonic() - began
            self._unacknowledged = []
            self._receipts.connected(connection.session_present)
            self._listening.connected(time.monotonic())
            self.processor.connected()
            try:
                await self._serve(connection, round_trip)
                await self._shut_down(connection)
            finally:
                self.ready.clear()

    async def _serve(self, connection: Connection, round_trip: float) -> None:
        while not self._stopping:
            now = time.monotonic()
            connection.check()
            if self._session.subscribed and not self.ready.is_set():
                self._send_echo(connection, self._listening.connected(now, round_trip))
                self._systemd.send(f"STATUS=connected to {self.config.broker.url}")
                self.ready.set()
            messages = []
            if self._may_take(connection):
                messages = self._take_batch(connection, now)
            self._session.tend(messages, now)
            self._deliver(connection, now)
            if connection.inbox and self._may_take(connection):
                self._alarm.ring()
            await self._nap(min(self.processor.until_due, self.commits.due - now))

    def _may_take(self, connection: Connection) -> bool:
        if self.commits.error is not None or len(self.processor.outbox) >= CROWDED:
            return False
        # During the set-up, acknowledgements would bring on the backlog, and the answers to our
        # subscriptions would wait behind it.
        if not self._session.may_publish:
            return connection.inbox_bytes > MAX_INBOX_BYTES / 8
        if connection.inbox:
            return True
        # An empty batch moves the clock on, which must wait while the broker withholds messages.
        is_withheld = connection.overrun or self._session.backlog.has_skipped
        return self.ready.is_set() and not is_withheld

    def _take_batch(self, connection: Connection, now: float) -> list[Message]:
        """Process what has arrived. Returns those messages that were for the engine."""
        arrived = connection.take()
        if echo := self._listening.update(now, len(arrived)):
            self._send_echo(connection, echo)
        connection.hurried = self._listening.behind
        wall = self.processor.now()
        messages = self._sort_out(arrived, now, wall)
        self.processor.process(messages, wall)
        if messages:
            self._listening.worked(now, time.monotonic())
        return messages

    def _sort_out(self, arrived: list[Received], now: float, wall: float) -> list[Message]:
        """Deal with duplicates, echoes and Home Assistant's birth. Returns the other messages."""
        session = self._session
        clock = self.processor.uptime.clock
        waited = self.processor.uptime.waited
        messages = []
        for packet in arrived:
            topic = packet.topic
            retained = packet.retain
            is_echo = topic == session.echo_topic
            if packet.qos:
                self._unacknowledged.append(packet)
                if not self._receipts.is_new(packet, unique=is_echo or retained):
                    if not is_echo:
                        self.engine.stats.duplicates += 1
                    continue
            if is_echo:
                self._listening.echoed(packet.payload, now)
            elif topic == BIRTH_TOPIC and self.config.home_assistant:
                session.hear_birth(packet)
            elif not packet.is_copy:
                stale = retained and (session.marker.may_be_old(topic) or topic in session.probed)
                message = Message(
                    topic, packet.payload, wall, clock, retained, waited, packet.qos, stale
                )
                messages.append(message)
        return messages

    def _send_echo(self, connection: Connection, token: bytes) -> None:
        self.processor.outbox.send_now(connection, Publication(self._session.echo_topic, token))

    def _deliver(self, connection: Connection, now: float) -> None:
        self.processor.collect(connection)
        if self._commit(now):
            connection.acknowledge(self._unacknowledged)
            self._unacknowledged = []
        connection.pacing.window = self.commits.window.size
        if self.processor.needs_sync:
            connection.pacing.alerted = now
        if self._session.may_publish:
            self.processor.send(connection)
        connection.flush()
        self._housekeep(now)
        if connection.dropped:
            self.engine.stats.refusals["overload"] += connection.dropped
            self._event_log.write_overload(connection.dropped)
            connection.dropped = 0

    def _commit(self, now: float) -> bool:
        """Commit if it is time. Returns whether all that was taken may be acknowledged."""
        held = len(self._unacknowledged)
        if held and self._listening.behind and not self.commits.error:
            return self.commits.commit(now)  # the rest of the backlog waits for this
        return self.commits.commit_if_due(now, held)

    def _housekeep(self, now: float) -> None:
        self.commits.sync_if_due(now)
        self._event_log.renew(now)
        if not self.commits.hung(now):
            self._systemd.progress(now)

    async def _shut_down(self, connection: Connection) -> None:
        self.commits.commit(time.monotonic(), final=True)
        await self._drain(connection)
        self._session.say_offline()
        await self._drain(connection)

    async def _drain(self, connection: Connection) -> None:
        end = time.monotonic() + _DRAIN_TIMEOUT
        while (now := time.monotonic()) < end:
            connection.check()
            self._deliver(connection, now)
            if not self.processor.outbox:
                return
            await self._nap(LONGEST_NAP)

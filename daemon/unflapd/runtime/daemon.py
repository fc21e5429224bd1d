"""Read what has arrived, run the engine, commit, and only then acknowledge and publish."""

import asyncio
import random
import secrets
import time

import aiomqtt
import structlog

from unflapd.config import Config
from unflapd.engine import Engine
from unflapd.loop import Alarm
from unflapd.messages import Message
from unflapd.mqtt.client import PATIENCE, BrokerError, subscribe
from unflapd.mqtt.wire import Overrun, Received, Wire, open_wire
from unflapd.runtime.backoff import Backoff
from unflapd.runtime.clock import LONGEST_NAP, SHORTEST_NAP, Listening
from unflapd.runtime.homeassistant import BIRTH_DELAY, BIRTH_TOPIC
from unflapd.runtime.ledger import Ledger
from unflapd.runtime.logs import EventLog
from unflapd.runtime.outbox import CROWDED
from unflapd.runtime.processor import Processor, Status
from unflapd.runtime.publications import OFFLINE, ONLINE, Publication, Topics
from unflapd.runtime.receipts import Receipts, receipt
from unflapd.runtime.store import Store
from unflapd.runtime.systemd import Systemd

log = structlog.get_logger()

_FAREWELL = 3.0  # how long a stop waits for the outbox to empty


class Daemon:
    def __init__(self, config: Config, engine: Engine, store: Store, durable: bool = True) -> None:
        """Unless `durable`, the broker keeps no session for it."""
        self.config, self._durable = config, durable
        self.ready = asyncio.Event()  # set while connected and subscribed
        self._alarm, self._systemd, self._event_log = Alarm(), Systemd(), EventLog()
        self._stopping = False
        self._connection: asyncio.Task[None] | None = None
        self._topics, self._echo = Topics.of(config), f"{config.prefix}/echo"
        self._unacknowledged: list[Received] = []
        self._refreshing: asyncio.TimerHandle | None = None
        self.processor = Processor(engine, self._topics, self._alarm.ring)
        self.processor.listeners.append(self._event_log.write)
        self.processors = [self.processor]
        self.ledger = Ledger(store, self.processor, self._alarm.ring)
        self._listening = Listening(self.processor.uptime)

    @property
    def engine(self) -> Engine:
        return self.processor.engine

    def status(self) -> Status:
        error = str(self.ledger.error or "")
        return Status(self.ready.is_set(), error, len(self.processor.outbox))

    def submit(self, topic: str, payload: bytes) -> None:
        """Take a message that does not come from the broker, such as a command from the page."""
        self.processor.submit(topic, payload)

    def _restore(self) -> None:
        processor = self.processor
        self._receipts = Receipts(self.ledger.restore())
        self._client_id = processor.recall("client id", f"unflap-{secrets.token_hex(8)}")
        processor.note("client id", self._client_id)
        # Noted before subscribing, so that a crash cannot leave a subscription unrecorded.
        earlier = processor.recall("subscriptions", list[str]())
        self._abandoned = sorted({*earlier} - {*self._subscriptions})
        processor.note("subscriptions", self._abandoned + self._subscriptions)

    @property
    def _subscriptions(self) -> list[str]:
        return [*self.config.subscriptions, *self._optional_subscriptions]

    @property
    def _optional_subscriptions(self) -> list[str]:
        """The daemon can do without these, so a refusal is let be."""
        return [self._echo, BIRTH_TOPIC] if self.config.home_assistant else [self._echo]

    def stop(self) -> None:
        """Make `run` return. Open frames stay open."""
        self._stopping = True
        if self._connection and not self.ready.is_set():
            self._connection.cancel()
        self._alarm.ring()

    async def run(self) -> None:
        """Serve, and connect again whenever the connection is lost."""
        self._restore()
        self._systemd.send("READY=1")
        backoff, complaint = Backoff(), ""
        while not self._stopping:
            began = time.monotonic()
            try:
                # Not before the client id is stored, or the broker would keep an orphan session.
                if self.ledger.commit(began):
                    self._connection = asyncio.create_task(self._connect())
                    await self._connection
            except asyncio.CancelledError:
                if not self._stopping:
                    raise
            except Overrun as error:
                log.warning("reconnecting", reason=str(error))
                backoff = Backoff()
            except BrokerError as error:
                if self.ready.is_set() or str(error) != complaint:
                    complaint = str(error)
                    log.error("no broker; retrying", reason=complaint)
                    self._systemd.send(f"STATUS={complaint}")
            lasted = time.monotonic() - began if self.ready.is_set() else 0.0
            self.ready.clear()
            await self._pause(backoff.delay(lasted))
        self._systemd.send("STOPPING=1")
        await self.ledger.finish()

    async def _pause(self, seconds: float) -> None:
        end = asyncio.get_running_loop().time() + seconds
        while not self._stopping and (left := end - asyncio.get_running_loop().time()) > 0:
            self._housekeep(time.monotonic())
            await self._alarm.sleep(min(max(left, SHORTEST_NAP), LONGEST_NAP))

    async def _connect(self) -> None:
        broker, processor = self.config.broker, self.processor
        will = aiomqtt.Will(self._topics.status, OFFLINE, qos=1, retain=True)
        client_id = broker.client_id or self._client_id
        async with open_wire(broker, client_id, will, self._alarm.ring, self._durable) as wire:
            self._unacknowledged = []
            if not wire.session_present:
                self._receipts = Receipts()
                processor.pending.receipts, processor.pending.new_session = [], True
            self._listening.connected(time.monotonic())
            processor.connected()
            subscribing = asyncio.create_task(self._subscribe(wire))
            subscribing.add_done_callback(lambda _: self._alarm.ring())
            try:
                await self._serve(wire, subscribing)
            finally:
                subscribing.cancel()
                await asyncio.gather(subscribing, return_exceptions=True)
            await self._say_farewell(wire)

    async def _subscribe(self, wire: Wire) -> None:
        if self._abandoned:
            await wire.client.unsubscribe(self._abandoned, timeout=PATIENCE)
        await subscribe(wire.client, self.config.subscriptions)
        optional = [(topic, 1) for topic in self._optional_subscriptions]
        await wire.client.subscribe(optional, timeout=PATIENCE)

    def _greet(self, wire: Wire, now: float) -> None:
        self._abandoned = []
        self.processor.note("subscriptions", self._subscriptions)
        echo = Publication(self._echo, self._listening.connected(now))
        self.processor.outbox.send_now(
            wire, echo, Publication(self._topics.status, ONLINE, retain=True)
        )
        self.ready.set()
        self._systemd.send(f"STATUS=connected to {self.config.broker.url}")
        log.info("ready", broker=self.config.broker.url, regions=len(self.engine.regions))

    async def _serve(self, wire: Wire, subscribing: asyncio.Task[None]) -> None:
        """Messages that a session has queued come before the answer to a subscription."""
        while not self._stopping:
            now = time.monotonic()
            if not self.ready.is_set() and subscribing.done():
                subscribing.result()
                self._greet(wire, now)
            wire.check()
            if not self._held_up and (wire.inbox or not wire.overrun):
                self._take_batch(wire, now)
            self._deliver(wire, now)
            if wire.inbox and not self._held_up:
                self._alarm.ring()
            until_due = min(self.processor.until_due, self.ledger.due - now)
            await self._alarm.sleep(min(max(until_due, SHORTEST_NAP), LONGEST_NAP))

    @property
    def _held_up(self) -> bool:
        return self.ledger.error is not None or len(self.processor.outbox) >= CROWDED

    def _take_batch(self, wire: Wire, now: float) -> None:
        listening, uptime = self._listening, self.processor.uptime
        arrived = wire.take()
        if echo := listening.update(now, len(arrived)):
            self.processor.outbox.send_now(wire, Publication(self._echo, echo))
        wire.hurried = listening.behind
        wall, clock, messages = time.time(), uptime.clock, []
        for each in arrived:
            topic, payload = each.topic, each.payload
            if each.qos:
                self._unacknowledged.append(each)
                if not self._is_new(each):
                    self.engine.stats.duplicates += 1
                    continue
            if topic == self._echo:
                listening.echoed(payload)
            elif topic == BIRTH_TOPIC and self.config.home_assistant:
                if payload == ONLINE and not each.retain:
                    self._refresh_soon()
            else:
                queued = listening.catching_up
                messages.append(Message(topic, payload, wall, clock, each.retain, queued))
        self.processor.process(messages, wall)

    def _is_new(self, message: Received) -> bool:
        """Whether to use a QoS 1 message. If so, its receipt joins the next commit."""
        found = receipt(message.mid, message.topic.encode(), message.payload)
        if message.dup and found in self._receipts:
            return False
        self._receipts.add(found)
        self.processor.pending.receipts.append(found)
        return True

    def _deliver(self, wire: Wire, now: float) -> None:
        self.processor.collect(wire)
        if self.ledger.commit_if_due(now, len(self._unacknowledged)):
            wire.acknowledge(self._unacknowledged)
            self._unacknowledged = []
        self.processor.send(wire)
        wire.flush()
        self._housekeep(now)
        if wire.dropped or wire.refused:
            self._report_losses(wire)

    def _housekeep(self, now: float) -> None:
        self.ledger.poll(now)
        self._event_log.renew(now)
        if not self.ledger.hung(now):
            self._systemd.progress(now)

    def _report_losses(self, wire: Wire) -> None:
        if wire.dropped:
            self.engine.stats.refusals["overload"] += wire.dropped
            if self._event_log.allows("overload"):
                log.warning("too far behind; dropped QoS 0 messages", count=wire.dropped)
        if wire.refused and self._event_log.allows("refused"):
            log.error("the broker refused to publish; check its ACL", count=wire.refused)
        wire.dropped = wire.refused = 0

    async def _say_farewell(self, wire: Wire) -> None:
        self.ledger.commit(time.monotonic(), final=True)
        await self._drain(wire)
        self.processor.outbox.send_now(wire, Publication(self._topics.status, OFFLINE, retain=True))
        await self._drain(wire)

    async def _drain(self, wire: Wire) -> None:
        end = time.monotonic() + _FAREWELL
        while (now := time.monotonic()) < end:
            wire.check()
            self._deliver(wire, now)
            if not self.processor.outbox:
                return
            await self._alarm.sleep(LONGEST_NAP)

    def _refresh_soon(self) -> None:
        def refresh() -> None:
            self._refreshing = None
            self.processor.refresh()
            self._alarm.ring()

        if self._refreshing is None:
            delay = random.uniform(*BIRTH_DELAY)
            self._refreshing = asyncio.get_running_loop().call_later(delay, refresh)

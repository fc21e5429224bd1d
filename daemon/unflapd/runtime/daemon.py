"""Read what has arrived, run the engine, commit, and only then acknowledge and publish."""

import asyncio
import random
import time
from collections.abc import Callable

import aiomqtt
import structlog

from unflapd.config import Config
from unflapd.engine import Engine
from unflapd.engine.checkpoints import region_names
from unflapd.engine.events import Event
from unflapd.messages import Message
from unflapd.mqtt.client import PATIENCE, BrokerError, subscribe
from unflapd.mqtt.wire import Overrun, Received, Wire, open_wire
from unflapd.runtime.alarm import Alarm
from unflapd.runtime.backoff import Backoff
from unflapd.runtime.homeassistant import BIRTH_DELAY, BIRTH_TOPIC
from unflapd.runtime.ledger import Ledger
from unflapd.runtime.listening import LONGEST_NAP, Listening
from unflapd.runtime.logs import EventLog
from unflapd.runtime.outbox import CROWDED
from unflapd.runtime.publications import OFFLINE, ONLINE, Publication, Topics
from unflapd.runtime.receipts import receipt
from unflapd.runtime.store import Store
from unflapd.runtime.systemd import Notifier

log = structlog.get_logger()

_SHORTEST_NAP = 0.005
_CHECKPOINT_SPACING = 1.0  # for changes that no acknowledgement or publication waits for
_FAREWELL = 3.0  # how long a stop waits for the outbox to empty


class Daemon:
    def __init__(self, config: Config, engine: Engine, store: Store, durable: bool = True) -> None:
        """Unless `durable`, the broker keeps no session for it."""
        self.config, self.engine, self._durable = config, engine, durable
        self.ready = asyncio.Event()  # set while connected and subscribed
        self.listeners: list[Callable[[list[Event]], None]] = []
        self._alarm, self._notifier, self._event_log = Alarm(), Notifier(), EventLog()
        self._stopping = False
        self._connection: asyncio.Task[None] | None = None
        self._topics, self._echo = Topics.of(config), f"{config.prefix}/echo"
        self._unacknowledged: list[Received] = []
        self._checkpointed = 0.0
        self._refreshing: asyncio.TimerHandle | None = None
        self.ledger = Ledger(store, self._alarm.ring)
        self._restore()
        self._listening = Listening(engine.clock)

    def _restore(self) -> None:
        ledger, topics = self.ledger, self._topics
        regions = region_names(ledger.records)
        ledger.pending.outgoing += topics.replacing(ledger.recall("topics", topics), regions)
        ledger.note("topics", topics)
        self._announce(self.engine.restore(ledger.records))
        ledger.records.clear()
        # Noted before subscribing, so that a crash cannot leave a subscription unrecorded.
        earlier = ledger.recall("subscriptions", list[str]())
        self._abandoned = sorted({*earlier} - {*self._subscriptions})
        ledger.note("subscriptions", self._abandoned + self._subscriptions)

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
        self._notifier.send("READY=1")
        backoff, complaint = Backoff(), ""
        while not self._stopping:
            began = time.monotonic()
            try:
                # Not before the client id is stored, or the broker would keep an orphan session.
                if self._commit(began):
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
                    self._notifier.send(f"STATUS={complaint}")
            lasted = time.monotonic() - began if self.ready.is_set() else 0.0
            self.ready.clear()
            await self._pause(backoff.delay(lasted))
        self._notifier.send("STOPPING=1")
        self._commit(time.monotonic())
        await self.ledger.syncer.wait()

    async def _pause(self, seconds: float) -> None:
        end = asyncio.get_running_loop().time() + seconds
        while not self._stopping and (left := end - asyncio.get_running_loop().time()) > 0:
            self._housekeep(time.monotonic())
            await self._alarm.sleep(min(max(left, _SHORTEST_NAP), LONGEST_NAP))

    async def _connect(self) -> None:
        broker, ledger = self.config.broker, self.ledger
        will = aiomqtt.Will(self._topics.status, OFFLINE, qos=1, retain=True)
        client_id = broker.client_id or ledger.client_id
        async with open_wire(broker, client_id, will, self._alarm.ring, self._durable) as wire:
            self._unacknowledged = []
            if not wire.session_present:
                ledger.forget_session()
            # Always refresh: a broker can come back with its sessions but older retained topics.
            self._refresh()
            ledger.outbox.restart()
            self._listening.connected(time.monotonic())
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
        self.ledger.note("subscriptions", self._subscriptions)
        echo = Publication(self._echo, self._listening.connected(now))
        self.ledger.outbox.send_now(
            wire, echo, Publication(self._topics.status, ONLINE, retain=True)
        )
        self.ready.set()
        self._notifier.send(f"STATUS=connected to {self.config.broker.url}")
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
            until_due = self.engine.due - self._listening.clock
            await self._alarm.sleep(min(max(until_due, _SHORTEST_NAP), LONGEST_NAP))

    @property
    def _held_up(self) -> bool:
        return self.ledger.error is not None or len(self.ledger.outbox) >= CROWDED

    def _take_batch(self, wire: Wire, now: float) -> None:
        listening, is_new = self._listening, self.ledger.is_new
        arrived = wire.take()
        if echo := listening.update(now, len(arrived)):
            self.ledger.outbox.send_now(wire, Publication(self._echo, echo))
        wire.hurried = listening.behind
        wall, clock, messages = time.time(), listening.clock, []
        for each in arrived:
            topic, payload = each.topic, each.payload
            if each.qos:
                self._unacknowledged.append(each)
                if not is_new(receipt(each.mid, topic.encode(), payload), each.dup):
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
        if messages:
            self._announce(self.engine.process(messages))
        elif clock >= self.engine.due:
            self._announce(self.engine.advance(wall, clock))

    def _announce(self, events: list[Event]) -> None:
        if events:
            for listener in self.listeners:
                listener(events)
            events = self._event_log.write(events)
            self.ledger.pending.outgoing += self._topics.render(events)

    def _deliver(self, wire: Wire, now: float) -> None:
        ledger = self.ledger
        ledger.pending.delivered += ledger.outbox.collect(wire)
        awaited = self._unacknowledged or ledger.pending.outgoing or ledger.pending.delivered
        if not (awaited or now - self._checkpointed >= _CHECKPOINT_SPACING) or self._commit(now):
            wire.acknowledge(self._unacknowledged)
            self._unacknowledged = []
            ledger.outbox.send(wire)
        wire.flush()
        self._housekeep(now)
        if wire.dropped or wire.refused:
            self._report_losses(wire)

    def _commit(self, now: float) -> bool:
        self._checkpointed = now
        self.ledger.pending.records.update(self.engine.checkpoint())
        return self.ledger.commit(now)

    def _housekeep(self, now: float) -> None:
        self.ledger.syncer.poll(now)
        self._event_log.renew(now)
        if not self.ledger.syncer.hung(now):
            self._notifier.progress(now)

    def _report_losses(self, wire: Wire) -> None:
        if wire.dropped:
            self.engine.stats.refusals["overload"] += wire.dropped
            if self._event_log.allows("overload"):
                log.warning("too far behind; dropped QoS 0 messages", count=wire.dropped)
        if wire.refused and self._event_log.allows("refused"):
            log.error("the broker refused to publish; check its ACL", count=wire.refused)
        wire.dropped = wire.refused = 0

    async def _say_farewell(self, wire: Wire) -> None:
        await self._drain(wire)
        self.ledger.outbox.send_now(wire, Publication(self._topics.status, OFFLINE, retain=True))
        await self._drain(wire)

    async def _drain(self, wire: Wire) -> None:
        end = time.monotonic() + _FAREWELL
        while (now := time.monotonic()) < end:
            wire.check()
            self._deliver(wire, now)
            if not self.ledger.outbox:
                return
            await self._alarm.sleep(LONGEST_NAP)

    def _refresh_soon(self) -> None:
        def refresh() -> None:
            self._refreshing = None
            self._refresh()
            self._alarm.ring()

        if self._refreshing is None:
            delay = random.uniform(*BIRTH_DELAY)
            self._refreshing = asyncio.get_running_loop().call_later(delay, refresh)

    def _refresh(self) -> None:
        self.ledger.outbox.refresh = map(self._topics.render, self.engine.current())

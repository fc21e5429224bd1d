"""The daemon's side of the conversation with the broker: its subscriptions and its own topics.

A connection begins in a fixed order. The daemon first subscribes to its own topics and reads the
marker, because publishing would overwrite what it has to learn from them. Then it subscribes to the
sources and says `online`. It is ready once the broker has really taken that.

MQTT does not say whether a live message was retained. So when a reading has changed sides, the
daemon *probes* its topic: it subscribes once more, to see what the broker holds. Otherwise the next
connection could not tell a value that has been replaced from one that came while it was away.
MQTT 5's "retain as published" is no help. A message that waited in the session would look like the
value that a subscription repeats, and Mosquitto 2.0.11 cannot turn it on for an old subscription.
"""

import asyncio
import contextlib
import random
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import NoReturn

import aiomqtt

from unflapd.config import Config, Source, topics
from unflapd.mqtt.client import Reconnect
from unflapd.mqtt.connection import Connection
from unflapd.mqtt.handshake import open_connection
from unflapd.mqtt.packets import Received
from unflapd.mqtt.requests import Denials, publishing, subscribing
from unflapd.payloads.messages import Message
from unflapd.runtime.backlog import BacklogCheck
from unflapd.runtime.homeassistant import BIRTH_DELAY, BIRTH_TOPIC
from unflapd.runtime.loop import cancel
from unflapd.runtime.marker import Marker
from unflapd.runtime.processor import Processor
from unflapd.runtime.publications import OFFLINE, ONLINE, Publication
from unflapd.text.logs import log

_POLL_SPACING = 0.005  # seconds, while waiting for the daemon's loop to do something
_RETRY_SPACING = 1.0  # while a request is denied, or a source has yet to speak
_SILENCE = 10.0  # after which a source that has said nothing is named in the log
_STALL = 1.0  # seconds in which our echo comes back, unless the broker has stalled
_OTHER_DAEMON_TIMEOUT = 2.0  # seconds that another daemon gets to answer our marker
_PROBES_AT_ONCE = 64  # topics in a round of probes
_PROBE_BURST = 20  # rounds that may go at once
_PROBE_SPACING = 10.0  # seconds between rounds, after those
_OWN_ENDINGS = ("/marker", "/status", "/state")


class Session:
    def __init__(
        self, config: Config, processor: Processor, wake: Callable[[], None], durable: bool
    ) -> None:
        """Unless `durable`, nothing is left at the broker."""
        self.config = config
        self._processor = processor
        self._wake = wake
        self._durable = durable
        self.echo_topic = f"{config.prefix}/echo"
        self._marker_topic = f"{config.prefix}/marker"
        self._status_topic = processor.topics.status
        self._states_filter = f"{config.prefix}/+/state"
        self.marker = Marker(processor)
        self._denials = Denials(processor.refresh)
        self.backlog = BacklogCheck()
        self._filters: set[str] = set()  # all that the broker may hold
        self._granted: set[str] = set()  # on this connection
        self._to_repeat: set[str] = set()  # filters whose retained values a reload needs
        self.probed: set[str] = set()  # on this connection, so their retained values are no news
        self._to_probe: list[str] = []
        self._probe_rounds_end = 0.0  # when all rounds so far would be over, if evenly spaced
        self._list_filters()
        self._silent_sources = set(self._source_filters)
        self._refreshing: asyncio.TimerHandle | None = None
        self._changed = asyncio.Event()
        self._reset_stages()

    def _reset_stages(self) -> None:
        """The stages that each connection goes through, in this order."""
        self.may_publish = False
        self.subscribed = False
        self._online = False
        self._ready = False

    def restore(self) -> None:
        """Call it once the processor is restored, and commit before connecting."""
        processor = self._processor
        self._store_id = processor.recall("client id", "")
        self._is_new_store = not self._store_id
        if self._is_new_store:
            self._store_id = f"unflap-{secrets.token_hex(8)}"
            processor.note("client id", self._store_id)
        self.marker.restore(self._store_id, self._is_new_store)
        self._note_filters([*processor.recall("subscriptions", list[str]()), *self._wanted])

    @property
    def faults(self) -> list[str]:
        """What keeps alerts from being right, although there is a connection."""
        faults = self._denied
        if self.marker.sees_other_daemon:
            faults.append(f"another daemon uses the prefix {self.config.prefix!r}")
        return faults

    def reconfigure(self, config: Config) -> None:
        """Subscribe to what is new and unsubscribe from what is gone, on the same connection."""
        changed = _changed_sources(self.config.sources, config.sources)
        self.config = config
        self._list_filters()
        # A new region needs the retained reading, which only comes upon a subscription. Asking
        # for all of them could overflow a stock Mosquitto's queue of 1,000 messages.
        for source in changed:
            for pattern in source.patterns:
                self._to_repeat.update(self._source_index.overlapping(pattern))
        self._silent_sources &= self._source_filters
        self._note_filters(self._wanted)
        self._changed.set()

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        """A connection that is being set up in the background. Call `tend` on it often."""
        will = aiomqtt.Will(self._status_topic, OFFLINE, qos=1, retain=True)
        broker = self.config.broker
        client_id = broker.client_id or self._store_id
        try:
            async with open_connection(
                broker, client_id, will, self._wake, self._durable, self._denials
            ) as self._connection:
                self._begin_connection()
                self._maintenance = asyncio.create_task(self._maintain())
                self._maintenance.add_done_callback(lambda _: self._wake())
                try:
                    yield self._connection
                finally:
                    await cancel(self._maintenance)
                    await asyncio.gather(self._maintenance, return_exceptions=True)
        finally:
            self._reset_stages()

    def tend(self, messages: list[Message], now: float) -> None:
        """Call it after each batch of messages, which may be empty."""
        if self._maintenance.done() and not self._maintenance.cancelled():
            self._maintenance.result()
        if messages:
            if self.marker.has_come_back:
                self.marker.due = True
            if self._silent_sources:
                self._note_topics({message.topic for message in messages})
        if self.subscribed and self._durable:
            self._send_marker(now)
        if self._ready and not self._to_probe:
            self._plan_probe(now)

    def hear_birth(self, message: Received) -> None:
        """Home Assistant asks for the discovery topics again whenever it starts."""

        def refresh() -> None:
            self._refreshing = None
            self._processor.refresh()
            self._wake()

        if message.payload == ONLINE and not message.retain and self._refreshing is None:
            delay = random.uniform(*BIRTH_DELAY)
            self._refreshing = asyncio.get_running_loop().call_later(delay, refresh)

    def say_offline(self) -> None:
        self._maintenance.cancel()
        self._online = False
        self._send(self._status_topic, OFFLINE)

    def _list_filters(self) -> None:
        """Once for each config, as there may be thousands."""
        self._subscriptions = self.config.subscriptions
        commands = topics.subscription(self.config.command_topic)
        self._source_filters = set(self._subscriptions) - {commands}
        self._source_index = topics.Index[str]()
        for topic_filter in self._source_filters:
            self._source_index.add(topic_filter, topic_filter)

    @property
    def _wanted(self) -> dict[str, int]:
        """The QoS of each filter. At QoS 0, our own topics need not queue behind the frames."""
        wanted = {}
        if self._durable:
            wanted[self._marker_topic] = 0
            wanted[self._status_topic] = 0
        wanted[self.echo_topic] = 1
        wanted.update(dict.fromkeys(self._subscriptions, 1))
        if self.config.home_assistant:
            wanted[BIRTH_TOPIC] = 1
        return wanted

    @property
    def _denied(self) -> list[str]:
        faults = []
        for request in self._denials.denied:
            verb, topic = request
            is_status = request == publishing(self._status_topic)
            is_source = request == subscribing(topic) and topic in self._source_filters
            if is_status or is_source:
                faults.append(f"the broker does not let us {verb} to {topic!r}")
        return faults

    def _begin_connection(self) -> None:
        if self._durable and not (self._is_new_store or self._connection.session_present):
            log.warning("the broker has lost our session, and with it any messages that waited")
        self._is_new_store = False
        self._granted = set()
        self.probed = set()
        self._was_online = False  # the retained status, before we set it
        self.marker.connected()
        self.backlog.connected(self._connection.session_present)
        self._connection.intercept(self._intercept)

    async def _maintain(self) -> None:
        """Set the connection up, and then follow reloads, probes and denials while it lasts."""
        await self._set_up()
        uptime = self._processor.uptime
        silence_ends = uptime.clock + _SILENCE
        while True:
            self._changed.clear()
            if self.backlog.has_skipped:
                await self._fetch_withheld()
            # In this order, a filter that replaces another misses no message.
            await self._subscribe(qos=1)
            await self._probe()
            await self._unsubscribe()
            if not self._online:
                await self._say_online()
            if not (self._ready or self._denied):
                self._ready = True
                self._log_ready()
            if self._silent_sources and uptime.clock > silence_ends:
                log.warning(
                    "nothing has come on these topics yet; some brokers hide what an ACL denies",
                    topics=sorted(self._silent_sources),
                )
                self._silent_sources = set()
            await self._until_changed()

    async def _set_up(self) -> None:
        await self._subscribe(qos=0)
        # By the next answer, the retained marker has come.
        self._granted.update(await self._connection.subscribe([self.echo_topic], 1))
        if self._durable and self.marker.store_is_behind:
            await self._read_states()
        self.may_publish = True
        await self._subscribe(qos=1)
        if self.backlog.is_watched:
            await self._mark_end_of_backlog()
        self.subscribed = True
        self.marker.due = True
        self._wake()

    def _log_ready(self) -> None:
        regions = len(self._processor.engine.regions)
        protocol = "5" if self._connection.is_mqtt5 else "3.1.1"
        log.info("ready", broker=self.config.broker.url, protocol=protocol, regions=regions)

    async def _mark_end_of_backlog(self) -> None:
        self._processor.outbox.send_now(
            self._connection, Publication(self.echo_topic, self.backlog.end)
        )
        deadline = time.monotonic() + _STALL
        while self.backlog.may_be_stalled and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SPACING)
        if self.backlog.may_be_stalled:
            await self._fetch_withheld()

    async def _fetch_withheld(self) -> NoReturn:
        """Acknowledgements set QoS 0 messages free, which would be lost. So first read those."""
        connection = self._connection
        while connection.unacknowledged:
            await asyncio.sleep(_POLL_SPACING)
        await connection.subscribe([self.echo_topic], 1)  # its answer comes behind them
        while connection.inbox:
            await asyncio.sleep(_POLL_SPACING)
        self.backlog.retry()
        raise Reconnect("the broker has skipped messages that waited for us")

    async def _until_changed(self) -> None:
        """With nothing to retry or watch, an idle daemon need not wake up."""
        timeout = None
        if self._silent_sources or self._denied:
            timeout = _RETRY_SPACING
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._changed.wait()

    async def _subscribe(self, qos: int) -> None:
        # Not in `reconfigure`: a subscription that is on its way would count as granted again.
        self._granted -= self._to_repeat
        self._to_repeat.clear()
        missing = []
        for topic_filter, wanted_qos in self._wanted.items():
            if wanted_qos != qos or topic_filter in self._granted:
                continue
            # Only a source is worth asking for again, as the broker may hang up each time.
            was_denied = self.subscribed and subscribing(topic_filter) in self._denials.denied
            if not was_denied or topic_filter in self._source_filters:
                missing.append(topic_filter)
        self._granted.update(await self._connection.subscribe(missing, qos))

    def _plan_probe(self, now: float) -> None:
        if self._probe_rounds_end - now < _PROBE_BURST * _PROBE_SPACING:
            self._to_probe = self._processor.engine.take_turned_topics(_PROBES_AT_ONCE)
        if self._to_probe:
            self._probe_rounds_end = max(self._probe_rounds_end, now) + _PROBE_SPACING
            self._changed.set()

    async def _probe(self) -> None:
        """`_unsubscribe` ends those subscriptions that no source has."""
        probes = [topic for topic in self._to_probe if self._source_index.matching(topic)]
        if not self._filters.issuperset(probes):
            self._note_filters(probes)
        self.probed.update(probes)
        self._to_probe = []
        await self._connection.subscribe(
            [topic for topic in probes if topic in self._source_filters], 1
        )
        overlapping = [topic for topic in probes if topic not in self._source_filters]
        await self._connection.subscribe(overlapping, 1, probe=True)

    async def _unsubscribe(self) -> None:
        gone = self._filters.difference(self._wanted)
        if gone:
            self._granted -= gone
            await self._connection.unsubscribe(sorted(gone))
            self._filters -= gone
            self._note_filters(self._wanted)

    def _note_filters(self, filters: Iterable[str]) -> None:
        """Noted before subscribing, so that a crash cannot leave a subscription unrecorded."""
        self._filters.update(filters)
        self._processor.note("subscriptions", sorted(self._filters))

    def _note_topics(self, heard: set[str]) -> None:
        for topic in heard:
            self._silent_sources.difference_update(self._source_index.matching(topic))

    async def _read_states(self) -> None:
        """Go on from the retained states, unless they are those of a daemon that is running."""
        if self._was_online:
            self.marker.due = True
            self._send_marker(time.monotonic())
            await asyncio.sleep(_OTHER_DAEMON_TIMEOUT)
        self._note_filters([self._states_filter])
        # At QoS 1 a stock Mosquitto would drop all but 1,000 of them. They come at once, and so
        # before the answer to the next request.
        if not self.marker.sees_other_daemon and await self._connection.subscribe(
            [self._states_filter], 0
        ):
            await self._connection.unsubscribe([self._states_filter])
        self.marker.store_caught_up()

    async def _say_online(self) -> None:
        requests = self._connection.requests
        packet_id = self._send(self._status_topic, ONLINE)
        while requests.is_open(packet_id):
            await asyncio.sleep(_POLL_SPACING)
        self._online = publishing(self._status_topic) not in self._denials.denied

    def _send_marker(self, now: float) -> None:
        if payload := self.marker.next(now):
            self._send(self._marker_topic, payload)

    def _send(self, topic: str, payload: bytes) -> int:
        return self._processor.outbox.send_now(
            self._connection, Publication(topic, payload, retain=True)
        )

    def _intercept(self, message: Received) -> bool:
        """Deal with our own topics as they arrive, however many frames wait."""
        if self.backlog.is_watched and not self.backlog.admits(message):
            self._changed.set()
            return True
        topic = message.topic
        if not (topic.endswith(_OWN_ENDINGS) and topic.startswith(self.config.prefix)):
            return False
        if topic == self._marker_topic:
            self.marker.hear(message.payload, message.retain)
        elif topic == self._status_topic:
            if message.retain:
                self._was_online = message.payload == ONLINE
            else:
                self._hear_status(message.payload)
        elif topics.overlap(self._states_filter, topic):
            if message.retain and self.marker.store_is_behind:
                self._processor.adopt(topic.split("/")[-2], message.payload)
        else:
            return False
        return not message.qos  # any other must still be acknowledged

    def _hear_status(self, payload: bytes) -> None:
        if payload != ONLINE and self._online:
            # Another daemon has stopped, or the will of our last connection came late.
            self._online = False
            self.marker.other_daemon_left()
            self.marker.due = True
            self._processor.refresh()
            self._changed.set()


def _changed_sources(before: Sequence[Source], after: Sequence[Source]) -> list[Source]:
    """Those that only one of two configs has. One that is gone may leave its topic to a pattern."""
    # A source cannot be hashed, as it holds a dict.
    old = {repr(source): source for source in before}
    new = {repr(source): source for source in after}
    either = old | new
    return [either[key] for key in old.keys() ^ new.keys()]

"""A partition's messages, each once and in order.

QoS 1 messages are read from the gateway's own stream, because that is the only one that its
PUBACK waits for: a second stream misses whatever is published while it elects a leader. The
gateway stores no QoS 0 messages, so those come from a plain subscription.

JetStream's consumer keeps neither order nor count across crashes: what it gave to a dead worker
comes again later, after newer messages. So the position is ours, and is committed with the state.
Whenever its numbering shows that something went elsewhere, the stream is read directly.
"""

import time
from collections.abc import Callable

import msgspec

from unflapd.cluster.link import NatsLink
from unflapd.cluster.partitioning import to_subject, to_topic
from unflapd.cluster.plan import MAX_MESSAGE_BYTES, Plan
from unflapd.cluster.streams import GATEWAY_PREFIX, GATEWAY_STREAM, consumer_name, ensure_consumer
from unflapd.payloads.messages import Message
from unflapd.runtime.clock import Uptime

BATCH = 1024
_PULL_SECONDS = 1.0
_OVERDUE = 1.5 * _PULL_SECONDS
_MAX_UNSTORED_BYTES = 8 * 2**20
_MESSAGE_OVERHEAD = 200
_PULL = msgspec.json.encode(
    {"batch": BATCH, "max_bytes": 2 * MAX_MESSAGE_BYTES, "expires": int(_PULL_SECONDS * 1e9)}
)
_EXPIRED = b"NATS/1.0 408"
_REFUSED_FOR_SIZE = b"NATS/1.0 409 Message Size"
# A reply subject:
# $JS.ACK.[domain.account.]stream.consumer.attempt.seq.delivery.time.backlog[.more]
_SHORT_REPLY_DOTS = 8
_SHORT_REPLY_FIELDS = slice(4, 9)
_LONG_REPLY_FIELDS = slice(6, 11)


class Position(msgspec.Struct):
    stream: str = ""
    seq: int = 0


class Consumer:
    def __init__(self, link: NatsLink, plan: Plan, number: int, wake: Callable[[], None]) -> None:
        self.position = Position()
        self.backlog = 0  # messages that wait at the servers
        self.dropped = 0  # QoS 0 messages that found no room
        self.unacknowledged: list[bytes] = []  # the reply subjects of what has been taken
        self._link = link
        self._plan = plan
        self._number = number
        self._wake = wake
        self._prefix = to_subject(plan.inbound(number) + "#").removesuffix(">")
        self._inbox = link.new_inbox()
        self._dots = False  # whether the servers carry dots in topics
        self._pull = f"$JS.API.CONSUMER.MSG.NEXT.{GATEWAY_STREAM}.{consumer_name(plan, number)}"
        self._stored: list[tuple[bytes, bytes, bytes]] = []  # QoS 1: subject, reply subject, data
        self._unstored: list[tuple[bytes, bytes]] = []  # QoS 0: subject, data
        self._unstored_bytes = 0
        self._delivery: int | None = None  # the consumer's count, while nothing has been missed
        self._awaited = 0  # messages that the open pull may still bring
        self._caught_up_at: int | None = 0  # the count at which an outage's messages end
        self._stranded = 0  # the position up to which earlier owners were given messages
        self._pulled = 0.0

    @property
    def catching_up(self) -> bool:
        """Whether it is on messages that waited through an outage."""
        return self._caught_up_at is not None

    async def open(self, position: Position) -> None:
        self.position = position
        self._dots = self._link.carries_dots
        self._stranded = await self._attach()
        await self._link.tap(self._inbox, self._on_stored)
        await self._link.tap(self._prefix + ">", self._on_published)

    async def listen(self, uptime: Uptime) -> None:
        """Ask for more, and move the clock on if silence has meant silence since the last call."""
        now = time.monotonic()
        overdue = self._awaited > 0 and now - self._pulled > _OVERDUE
        if overdue:
            self._awaited = 0
            self._delivery = None
        interrupted = overdue or uptime.stalled(now)
        if interrupted:
            await self._attach()
            now = time.monotonic()
        if self._awaited <= 0:
            self._awaited = BATCH
            self._pulled = now
            await self._link.publish(self._pull, _PULL, self._inbox)
        is_behind = self.catching_up or self.backlog >= BATCH
        uptime.tick(now, live=not (interrupted or is_behind))

    async def take(self, uptime: Uptime) -> list[Message]:
        """What has arrived. It comes again after a crash, unless its position was committed."""
        messages: list[Message] = []
        if self._stranded > self.position.seq:
            await self._read_up_to(self._stranded + 1, messages, uptime)
        self._stranded = 0
        if self._stored:
            stored = self._stored
            self._stored = []
            await self._add_in_order(stored, messages, uptime)
        wall = round(time.time(), 3)
        skip = len(self._prefix.encode())
        for subject, data in self._unstored:
            topic = to_topic(subject[skip:].decode(errors="replace"), self._dots)
            messages.append(Message(topic, data, wall, uptime.clock, qos=0))
        self._unstored = []
        self._unstored_bytes = 0
        return messages

    async def acknowledge(self) -> None:
        """Let the servers drop what has been taken. Its position must have been committed."""
        replies = self.unacknowledged
        self.unacknowledged = []
        for reply in replies:
            if self._link.is_connected:  # a lost acknowledgement only makes its message come again
                await self._link.publish(reply.decode())

    async def _attach(self) -> int:
        """Find out how much is waiting. Returns the last position that the consumer gave out."""
        consumer = await ensure_consumer(self._link, self._plan, self._number)
        stream = consumer.config.description or ""
        delivered = consumer.delivered
        assert delivered and consumer.config.opt_start_seq
        seq = consumer.config.opt_start_seq - 1
        if stream == self.position.stream:
            seq = max(seq, self.position.seq)
        self.position = Position(stream, seq)
        self.backlog = consumer.num_pending or 0
        self._caught_up_at = None
        if self.backlog:
            self._caught_up_at = delivered.consumer_seq + self.backlog
        return delivered.stream_seq

    async def _add_in_order(
        self, stored: list[tuple[bytes, bytes, bytes]], messages: list[Message], uptime: Uptime
    ) -> None:
        position = self.position
        clock = uptime.clock
        waited = uptime.waited
        skip = len((GATEWAY_PREFIX + self._prefix).encode())
        _, first_reply, _ = stored[0]
        fields = _LONG_REPLY_FIELDS
        if first_reply.count(b".") == _SHORT_REPLY_DOTS:
            fields = _SHORT_REPLY_FIELDS
        for subject, reply, data in stored:
            attempt, seq_text, delivery_text, nanoseconds, backlog = reply.split(b".")[fields]
            seq = int(seq_text)
            delivery = int(delivery_text)
            unbroken = self._delivery == delivery - 1
            self._delivery = delivery if unbroken else None
            if seq > position.seq:
                if not (unbroken and attempt == b"1"):  # something may have gone elsewhere
                    if not await self._read_up_to(seq, messages, uptime):
                        self._delivery = None
                        continue
                    if attempt == b"1":
                        self._delivery = delivery
                topic = to_topic(subject[skip:].decode(errors="replace"), self._dots)
                arrived = round(int(nanoseconds) / 1e9, 3)
                messages.append(Message(topic, data, arrived, clock, False, waited))
                position.seq = seq
            self.unacknowledged.append(reply)
        self.backlog = int(backlog)
        if delivery >= (self._caught_up_at or 0):
            self._caught_up_at = None

    async def _read_up_to(self, seq: int, messages: list[Message], uptime: Uptime) -> bool:
        """Add what lies between the position and `seq`. False if the leader lacks it as yet."""
        link = self._link
        position = self.position
        prefix = GATEWAY_PREFIX + self._prefix
        while True:
            stored = await link.retry(
                lambda: link.next_stored(GATEWAY_STREAM, prefix + ">", position.seq)
            )
            if stored is None:
                return False
            if stored.seq >= seq:
                return True
            topic = to_topic(stored.subject.removeprefix(prefix), self._dots)
            sent = stored.time.timestamp()
            messages.append(Message(topic, stored.data, sent, uptime.clock, False, uptime.waited))
            position.seq = stored.seq

    def _on_stored(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        if reply:
            self._stored.append((subject, reply, data))
            self._awaited -= 1
            if len(self._stored) > 1 and self._awaited:
                return  # the first one has woken the loop
        elif headers and headers.startswith(_REFUSED_FOR_SIZE):
            self._awaited = 0
        elif headers and headers.startswith(_EXPIRED):
            self._awaited = 0
            # Not the end of a pull from before an outage, which says nothing about the present.
            age = time.monotonic() - self._pulled
            if not self._stored and _PULL_SECONDS / 2 < age < _OVERDUE:
                self.backlog = 0
                self._caught_up_at = None
        else:
            return  # no leader; the pull will be overdue
        self._wake()

    def _on_published(self, subject: bytes, _: bytes, data: bytes, headers: bytes | None) -> None:
        if headers and (b"Nmqtt-Pub:1" in headers or b"Nmqtt-Pub:2" in headers):
            return  # the stream has it
        if self._unstored_bytes > _MAX_UNSTORED_BYTES:
            self.dropped += 1
            return
        self._unstored.append((subject, data))
        self._unstored_bytes += len(data) + _MESSAGE_OVERHEAD
        self._wake()

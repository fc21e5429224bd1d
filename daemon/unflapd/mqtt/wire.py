"""The daemon's connection, and the one place that reaches inside aiomqtt and paho.

aiomqtt connects, subscribes and disconnects. It cannot defer acknowledgements and it drops the DUP
flag, so messages go to and from the paho client inside it directly. paho reads and writes the
packets, but its own record of each message, with a lock in it, is bypassed: the outbox is that
record. Buffers around its socket calls turn five system calls a message into two a batch.
"""

import asyncio
import contextlib
import io
import time
from bisect import bisect
from collections.abc import AsyncIterator, Callable
from itertools import accumulate
from typing import Any

import aiomqtt
import msgspec
from paho.mqtt._packet import decode_publish
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from unflapd.config import Broker
from unflapd.mqtt.client import REFUSED, BrokerError, connected, make_client
from unflapd.mqtt.confirmations import Confirmations
from unflapd.mqtt.pacing import Pacing

# Unconfirmed publishes. So many, because their confirmations may wait behind a backlog of frames.
_OUT_WINDOW = 30_000
_IN_WINDOW = 1000  # unacknowledged frames, where the protocol lets us choose
MAX_INBOX_BYTES = 32 * 2**20
_BATCH_MESSAGES, _BATCH_BYTES = 256, 2**20
_READ_BYTES = 2**18
_MESSAGE_OVERHEAD = 400  # bytes
_NEVER_EXPIRES = 2**32 - 1


class Overrun(BrokerError):
    """The connection was given up only to get the messages that found no room."""


class Received(msgspec.Struct, gc=False):
    topic: str
    payload: bytes
    mid: int  # the packet id
    qos: int
    dup: bool
    retain: bool


class Wire:
    """One connection with a persistent session. Calls `wake` whenever there is news."""

    def __init__(self, client: aiomqtt.Client, wake: Callable[[], None]) -> None:
        self.client = client
        self.session_present = False
        self.window = _OUT_WINDOW
        self.inbox: list[Received] = []
        self.confirmed: set[int] = set()  # the packet ids of publishes that the broker has taken
        self.refused = 0  # publishes that it would not take, which only MQTT 5 tells
        self.dropped = 0  # QoS 0 messages that found the inbox full
        self._wake, self._loop = wake, asyncio.get_running_loop()
        self._inbox_bytes = 0
        self._taking = False
        self._pacing = Pacing()
        self._resting: asyncio.TimerHandle | None = None
        self.hurried = True  # read at once, however small the batches
        self.overrun = False  # QoS 1 messages found the inbox full; it takes a new connection
        self._confirmations = Confirmations()
        self._paho = paho = client._client
        paho.manual_ack_set(True)
        paho.disable_logger()
        paho._handle_publish = self._on_message  # type: ignore[method-assign]
        paho._handle_pubackcomp = self._on_confirmation  # type: ignore[method-assign,assignment]
        paho.on_connect = self._on_connect

    def take(self) -> list[Received]:
        """A batch of the oldest messages. Unless acknowledged, they come again after a crash."""
        count, size = min(len(self.inbox), _BATCH_MESSAGES), self._inbox_bytes
        if count < len(self.inbox) or size > _BATCH_BYTES:
            sizes = [*accumulate(map(_weight, self.inbox[:count]))]
            count = min(count, bisect(sizes, _BATCH_BYTES) + 1)
            size = sizes[count - 1]
        taken, self.inbox = self.inbox[:count], self.inbox[count:]
        self._inbox_bytes -= size
        self._taking = True
        if self.inbox:
            self._wake()
        return taken

    def acknowledge(self, messages: list[Received]) -> None:
        for message in messages:
            self._paho.ack(message.mid, message.qos)

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> int:
        """Queue a QoS 1 message for `flush`. Its packet id will appear in `confirmed`."""
        packet_id = self._paho._mid_generate()
        self._paho._send_publish(packet_id, topic.encode(), payload, 1, retain)
        self._confirmations.awaited[packet_id] = None
        return packet_id

    def check(self) -> None:
        """Raise if the connection is gone."""
        if self.client._disconnected.done():
            raise aiomqtt.MqttError(str(self.client._disconnected.exception() or "closed"))
        if self.overrun and not self.inbox and not self._confirmations.awaited:
            raise Overrun("more unacknowledged messages arrived than can be held")
        if self._confirmations.overdue(self._loop.time()):
            raise BrokerError("the broker did not confirm a message")

    def flush(self) -> None:
        """Write what paho has queued, in one piece."""
        if self._paho.socket() is None or not (self._unsent or self._paho.want_write()):
            return
        if not self._unsent:  # else paho's queue holds the rest, and nothing is copied twice
            self._guarded(self._paho.loop_write)
        try:
            while self._unsent:
                sent = self._send(bytes(self._unsent[:_READ_BYTES]))
                if not sent:
                    break
                del self._unsent[:sent]
        except BlockingIOError:
            pass
        except OSError as error:
            self._fail(error)
            return
        if self._unsent or self._paho.want_write():
            self._loop.add_writer(self._descriptor, self._on_writable)

    def _buffer(self) -> None:
        """Take over from aiomqtt's socket callbacks, once it has connected."""
        paho, sock = self._paho, self._paho.socket()
        self.check()
        assert sock is not None
        self._descriptor = sock.fileno()
        self._receive, self._send = paho._sock_recv, paho._sock_send
        self._received, self._unsent = io.BytesIO(), bytearray()
        paho._sock_recv, paho._sock_send = self._from_buffer, self._to_buffer  # type: ignore[method-assign,assignment]
        paho.on_socket_register_write = self._flush_soon
        paho.on_socket_unregister_write = None
        self._loop.add_reader(self._descriptor, self._on_readable)
        self.client._disconnected.add_done_callback(self._on_disconnected)

    def _unbuffer(self) -> None:
        """Give the socket back, so that aiomqtt's DISCONNECT is sent before it closes."""
        self.flush()
        self._paho._sock_send = self._send  # type: ignore[method-assign]

    def _from_buffer(self, size: int) -> bytes:
        if data := self._received.read(size):
            return data
        raise BlockingIOError

    def _to_buffer(self, data: bytes) -> int:
        self._unsent += data
        return len(data)

    def _on_readable(self) -> None:
        waiting = len(self.inbox)
        # While the inbox is being emptied, the rest waits in the socket. While it is not, reading
        # must go on: the confirmations that it waits for come behind the frames.
        if not (waiting and self._taking):
            self._guarded(self._read)
        self._taking = False
        self._wake()
        if self._paho.socket() is None:
            return
        rest = self._pacing.rest(len(self.inbox) - waiting, time.monotonic())
        if rest and not self.hurried:
            if not self._resting:
                self._loop.remove_reader(self._descriptor)
            self._resting = self._loop.call_later(rest, self._on_readable)
        elif self._resting:
            self._resting = None
            self._loop.add_reader(self._descriptor, self._on_readable)

    def _read(self) -> None:
        budget = _READ_BYTES
        while (sock := self._paho.socket()) is not None:
            try:
                data = self._receive(_READ_BYTES)
            except BlockingIOError:
                return
            if not data:
                raise ConnectionResetError("the broker closed it")
            self._confirmations.receiving = True
            self._received = received = io.BytesIO(data)
            while received.tell() < len(data):
                if self._paho.loop_read():
                    return
            # TLS and websockets give one record at a time, and may hold more than the socket tells.
            budget -= len(data) + _MESSAGE_OVERHEAD
            if not hasattr(sock, "pending") or (budget <= 0 and not sock.pending()):
                return

    def _flush_soon(self, *_: object) -> None:
        self._loop.call_soon(self.flush)

    def _on_writable(self) -> None:
        self._loop.remove_writer(self._descriptor)
        self.flush()

    def _guarded(self, call: Callable[[], object]) -> None:
        try:
            call()
        except Exception as error:  # paho passes on whatever a broken stream makes it raise
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        if not self.client._disconnected.done():
            self.client._disconnected.set_exception(error)
        self.close()

    def close(self) -> None:
        if (sock := self._paho.socket()) is not None:
            self._loop.remove_writer(sock.fileno())
            self._paho._sock_close()

    def _on_disconnected(self, outcome: asyncio.Future[None]) -> None:
        outcome.exception()  # `check` reports it
        self._wake()

    def _on_connect(self, paho: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        self.session_present = flags.session_present
        self.window = min(_OUT_WINDOW, getattr(properties, "ReceiveMaximum", _OUT_WINDOW))
        self.client._on_connect(paho, data, flags, reason, properties)

    def _on_message(self) -> MQTTErrorCode:
        paho = self._paho
        packet = decode_publish(
            paho._in_packet["command"], paho._in_packet["packet"], paho._protocol
        )
        if self._inbox_bytes >= MAX_INBOX_BYTES / (1 if packet.qos else 2) or self.overrun:
            self.overrun |= packet.qos > 0
            self.dropped += packet.qos == 0
        else:
            topic, payload = packet.topic.decode(errors="replace"), bytes(packet.payload)
            message = Received(topic, payload, packet.mid, packet.qos, packet.dup, packet.retain)
            self._inbox_bytes += _weight(message)
            self.inbox.append(message)
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def _on_confirmation(self, _: str) -> MQTTErrorCode:
        puback = self._paho._in_packet["packet"]  # the packet id, then perhaps a reason code
        if self._confirmations.confirm(packet_id := int.from_bytes(puback[:2])):
            self.confirmed.add(packet_id)
            self.refused += len(puback) > 2 and puback[2] >= REFUSED
        return MQTTErrorCode.MQTT_ERR_SUCCESS


def _weight(message: Received) -> int:
    return len(message.payload) + _MESSAGE_OVERHEAD


@contextlib.asynccontextmanager
async def open_wire(
    broker: Broker,
    client_id: str,
    will: aiomqtt.Will | None,
    wake: Callable[[], None],
    durable: bool,
) -> AsyncIterator[Wire]:
    """Unless `durable`, the broker keeps no session."""
    session: dict[str, Any] = {"clean_session": not durable}
    if broker.protocol == "5":
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval = _NEVER_EXPIRES if durable else 0
        properties.ReceiveMaximum = _IN_WINDOW
        session = {"clean_start": not durable, "properties": properties}
    wire = Wire(make_client(broker, identifier=client_id, will=will, **session), wake)
    try:
        async with connected(wire.client, broker):
            wire._buffer()
            try:
                yield wire
            except BaseException:
                wire._fail(ConnectionAbortedError())  # no DISCONNECT, so the will goes out
                raise
            wire._unbuffer()
    finally:
        wire.close()

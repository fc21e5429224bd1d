"""The daemon's connection, and the one place that reaches inside aiomqtt and paho.

aiomqtt connects, subscribes and disconnects. It cannot defer acknowledgements and it drops the DUP
flag, so messages go to and from the paho client inside it directly. paho makes four system calls
to read a packet and one to write it; buffers around its socket calls make that one for a batch.
"""

import asyncio
import contextlib
import io
from bisect import bisect
from collections.abc import AsyncIterator, Callable
from itertools import accumulate
from typing import Any

import aiomqtt
from paho.mqtt.client import MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from unflapd.config import Broker
from unflapd.mqtt.client import BrokerError, connected, make_client
from unflapd.mqtt.confirmations import Confirmations

WINDOW = 1000  # unacknowledged messages each way, where the protocol lets us choose
MAX_INBOX_BYTES = 32 * 2**20
_BATCH_MESSAGES, _BATCH_BYTES = 256, 2**20
_READ_BYTES = 2**18
_MESSAGE_OVERHEAD = 1500  # bytes that paho's objects add to a message
_NEVER_EXPIRES = 2**32 - 1


class Wire:
    """One connection with a persistent session. Calls `wake` whenever there is news."""

    def __init__(self, client: aiomqtt.Client, wake: Callable[[], None]) -> None:
        self.client = client
        self.session_present = False
        self.window = WINDOW
        self.inbox: list[MQTTMessage] = []
        self.confirmed: set[int] = set()  # the packet ids of publishes that the broker has taken
        self.refused = 0  # publishes that it would not take, which only MQTT 5 tells
        self.dropped = 0  # QoS 0 messages that found the inbox full
        self._wake, self._loop = wake, asyncio.get_running_loop()
        self._inbox_bytes = 0
        self._taking = False
        self.overrun = False  # QoS 1 messages found the inbox full; it takes a new connection
        self._confirmations = Confirmations()
        self._paho = paho = client._client
        paho.manual_ack_set(True)
        paho.max_inflight_messages_set(0)
        paho.disable_logger()
        paho.on_message, paho.on_publish = self._on_message, self._on_publish
        paho.on_connect = self._on_connect

    def take(self) -> list[MQTTMessage]:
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

    def acknowledge(self, messages: list[MQTTMessage]) -> None:
        for message in messages:
            self._paho.ack(message.mid, message.qos)

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> int:
        """Queue a QoS 1 message for `flush`. Its packet id will appear in `confirmed`."""
        return self._paho.publish(topic, payload, 1, retain).mid

    def check(self) -> None:
        """Raise if the connection is gone."""
        if self.client._disconnected.done():
            raise aiomqtt.MqttError(str(self.client._disconnected.exception() or "closed"))
        oldest = next(iter(self._paho._out_messages), 0)
        if self.overrun and not self.inbox and not oldest:
            raise BrokerError("more unacknowledged messages arrived than can be held")
        if self._confirmations.overdue(oldest, self._loop.time()):
            raise BrokerError("the broker did not confirm a message")

    def flush(self) -> None:
        """Write what paho has queued, in one piece."""
        if self._paho.socket() is None:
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
        self._confirmations.receiving = True
        # While the inbox is being emptied, the rest waits in the socket. While it is not, reading
        # must go on: the confirmations that it waits for come behind the frames.
        if not (self.inbox and self._taking):
            self._guarded(self._read)
        self._taking = False
        self._wake()

    def _read(self) -> None:
        while (sock := self._paho.socket()) is not None:
            try:
                data = self._receive(_READ_BYTES)
            except BlockingIOError:
                return
            if not data:
                raise ConnectionResetError("the broker closed it")
            self._received = received = io.BytesIO(data)
            while received.tell() < len(data):
                if self._paho.loop_read():
                    return
            # TLS and websockets may hold more, of which the socket will not tell.
            if not (hasattr(sock, "pending") and sock.pending()):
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
        self.window = min(WINDOW, getattr(properties, "ReceiveMaximum", WINDOW))
        self.client._on_connect(paho, data, flags, reason, properties)

    def _on_message(self, paho: Any, data: Any, message: MQTTMessage) -> None:
        if self.overrun:
            return
        if self._inbox_bytes < MAX_INBOX_BYTES / (1 if message.qos else 2):
            self._inbox_bytes += _weight(message)
            self.inbox.append(message)
        elif message.qos:
            self.overrun = True
        else:
            self.dropped += 1

    def _on_publish(self, paho: Any, data: Any, packet_id: int, reason: Any, _: Any) -> None:
        self.confirmed.add(packet_id)
        self._confirmations.confirmed(packet_id)
        self.refused += reason.is_failure


def _weight(message: MQTTMessage) -> int:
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
        properties.ReceiveMaximum = WINDOW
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

"""A connection that acknowledges only when told to, and the one place that reaches into paho.

aiomqtt connects, subscribes and disconnects. It cannot defer acknowledgements and it drops the DUP
flag, so messages go to and from the paho client inside it. Beyond that, three shortcuts use paho's
private names. Each saves a tenth of the daemon's CPU or more, as benchmarks/connection.py shows:

- Incoming messages skip paho's message object, with its lock and properties (`_handle_publish`).
- So do outgoing ones, as the outbox is their record (`_send_publish`, `_handle_pubackcomp`).
- Buffers turn five system calls a message into two a batch (`_sock_recv`, `_sock_send`).

pyproject.toml bounds the versions of both libraries, and test_connection.py tries each reach.
"""

import asyncio
import io
import math
import socket
import time
from bisect import bisect
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import aiomqtt
from paho.mqtt.enums import MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from unflapd.mqtt.client import (
    MOST_FILTERS,
    REFUSED,
    Reconnect,
    in_groups,
    send_subscribe,
)
from unflapd.mqtt.pacing import Pacing
from unflapd.mqtt.packets import PROBE, REGULAR, Received, read_publish
from unflapd.mqtt.requests import Denials, Requests, subscribing
from unflapd.text.logs import log

# Unconfirmed publishes. So many, because their confirmations may wait behind a backlog of frames.
_OUT_WINDOW = 30_000
_WINDOWS_AHEAD = 8  # under MQTT 5, so many of the broker's windows stand ready to be sent
MAX_INBOX_BYTES = 32 * 2**20
_MAX_QOS0_INBOX_BYTES = MAX_INBOX_BYTES // 2  # so that QoS 0 messages cannot crowd out the others
_MESSAGE_OVERHEAD = 400  # bytes that a message takes in memory, beside its payload
_BATCH_MESSAGES = 256
_BATCH_BYTES = 2**20
_CHUNK_BYTES = 2**18  # read or written at a time
_QUICK_ACK = getattr(socket, "TCP_QUICKACK", 0)  # Linux has it
_CLOSED = "the broker closed it"
HUNG_UP = 0x80  # "unspecified error", which is also how paho reports a closed socket


class Connection:
    """One connection. It calls `wake` whenever there is news. Its owner calls `check` often."""

    def __init__(self, client: aiomqtt.Client, wake: Callable[[], None], denials: Denials) -> None:
        self.client = client
        self.denials = denials
        self._wake = wake
        self._loop = asyncio.get_running_loop()

        # What the broker's answer to the CONNECT says.
        self.is_mqtt5 = client._client.protocol == MQTTProtocolVersion.MQTTv5
        self.session_present = False
        self.window = _OUT_WINDOW
        self._accepted = False
        self._has_identifiers = False  # for subscriptions
        self.lost: str | None = None  # why the connection has ended

        # Incoming messages.
        self.inbox: list[Received] = []
        self.inbox_bytes = 0
        self.unacknowledged = 0  # QoS 1 messages that have been in the inbox
        self.dropped = 0  # QoS 0 messages that found the inbox full
        self.overrun = False  # QoS 1 messages found the inbox full; it takes a new connection
        self.hurried = True  # read at once, however small the batches
        self.pacing = Pacing()
        self._resting: asyncio.TimerHandle | None = None
        self._intercept: Callable[[Received], bool] | None = None
        self._taking = False  # the owner has taken a batch since the last read
        self._has_read = False  # since the last flush
        self._received = io.BytesIO()

        # Outgoing messages.
        self.requests = Requests(denials, self._send_publish)
        self.confirmed = self.requests.confirmed
        self.refused = self.requests.refused
        self._unsent = bytearray()

        self._paho = paho = client._client
        self._tell_connected: Any = paho.on_connect
        self._tell_disconnected: Any = paho.on_disconnect
        paho.on_connect = self._on_connect
        paho.on_disconnect = self._on_disconnect
        paho.manual_ack_set(True)
        paho.disable_logger()
        paho._handle_publish = self._on_message  # type: ignore[method-assign]
        paho._handle_pubackcomp = self._on_confirmation  # type: ignore[method-assign,assignment]

    def intercept(self, deal_with: Callable[[Received], bool]) -> None:
        """Show it each message as it is read. What it has dealt with stays out of the inbox."""
        self._intercept = deal_with
        early = self.inbox  # read while aiomqtt was still connecting
        self.inbox = []
        self.inbox_bytes = 0
        self.unacknowledged = 0
        for message in early:
            self._receive(message)

    def take(self) -> list[Received]:
        """A batch of the oldest messages. Unless acknowledged, they come again after a crash."""
        count = min(len(self.inbox), _BATCH_MESSAGES)
        size = self.inbox_bytes
        if count < len(self.inbox) or size > _BATCH_BYTES:
            sizes = [*accumulate(map(_size, self.inbox[:count]))]
            count = min(count, bisect(sizes, _BATCH_BYTES) + 1)
            size = sizes[count - 1]
        taken = self.inbox[:count]
        self.inbox = self.inbox[count:]
        self.inbox_bytes -= size
        self._taking = True
        if taken:
            self.requests.receiving = True
        if self.inbox:
            self._wake()
        return taken

    def acknowledge(self, messages: list[Received]) -> None:
        for message in messages:
            self._paho.ack(message.mid, message.qos)
            self.unacknowledged -= message.qos

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> int:
        """Queue a QoS 1 message. Its packet id will appear in `confirmed`, and maybe `refused`."""
        packet_id = self._paho._mid_generate()
        self.requests.publish(packet_id, topic, payload, retain)
        if packet_id in self.refused:
            self._wake()
        return packet_id

    async def subscribe(self, filters: Sequence[str], qos: int, probe: bool = False) -> list[str]:
        """Returns the filters that the broker granted. One call at a time.

        A `probe` only asks for retained values, of topics that another subscription covers.
        """
        denials = self.denials
        identifier = PROBE if probe else REGULAR
        allowed = [topic for topic in filters if denials.allows(subscribing(topic))]
        has_suspect = any(subscribing(topic) in denials.suspects for topic in allowed)
        group_size = 1 if has_suspect else MOST_FILTERS
        granted = []
        for group in in_groups(allowed, group_size):
            codes = await self._send_subscribe(group, qos, identifier, has_suspect)
            for topic, code in zip(group, codes, strict=True):
                if code >= REFUSED:
                    denials.refused(subscribing(topic), topic, code)
                    continue
                denials.granted(subscribing(topic))
                granted.append(topic)
                if code < qos:
                    log.warning(
                        "the broker grants only QoS 0, so a crash loses frames", topic=topic
                    )
        return granted

    async def unsubscribe(self, filters: Sequence[str]) -> None:
        for group in in_groups(filters):
            await self.client.unsubscribe(group, timeout=math.inf)

    async def _send_subscribe(
        self, filters: list[str], qos: int, identifier: int, suspect: bool
    ) -> list[int]:
        requests = self.requests
        properties = None
        if self._has_identifiers:
            properties = Properties(PacketTypes.SUBSCRIBE)  # type: ignore[no-untyped-call]
            properties.SubscriptionIdentifier = identifier
        # Where the broker may hang up on it or on a publish, we must be able to tell which.
        requests.paused = suspect or bool(self.denials.suspects)
        while requests.paused and requests.awaited:
            await asyncio.sleep(0.01)
        requests.filters = filters
        # No timeout here: `check` knows when an answer is overdue.
        codes = await send_subscribe(self.client, filters, qos, math.inf, properties)
        requests.filters = []
        requests.paused = False
        requests.answered = True
        requests.release()
        self._wake()
        return codes

    def check(self) -> None:
        """Raise if the connection is gone, or of no more use."""
        if self.lost:
            raise aiomqtt.MqttError(self.lost)
        if self.overrun and not self.inbox and not self.requests.awaited:
            raise Reconnect("more unacknowledged messages arrived than can be held")
        self.requests.check(self._loop.time())

    def flush(self) -> None:
        """Write what paho has queued, in one piece."""
        has_read = self._has_read
        self._has_read = False
        sock = self._paho.socket()
        if sock is None:
            return
        if not (self._unsent or self._paho.want_write()):
            # With no answer to ride on, TCP's own acknowledgement would wait 40 ms, and a broker
            # that uses Nagle's algorithm would hold its next messages back for as long.
            if has_read and _QUICK_ACK and isinstance(sock, socket.socket):
                sock.setsockopt(socket.IPPROTO_TCP, _QUICK_ACK, 1)
            return
        try:
            if not self._unsent:  # else paho's queue holds the rest, and nothing is copied twice
                self._paho.loop_write()
            while self._unsent:
                sent = self._send(bytes(self._unsent[:_CHUNK_BYTES]))
                if not sent:
                    break
                del self._unsent[:sent]
        except BlockingIOError:
            pass
        except OSError as error:
            self.drop(str(error))
            return
        if self._unsent or self._paho.want_write():
            self._loop.add_writer(self._descriptor, self._on_writable)

    def take_over_socket(self) -> None:
        """Replace aiomqtt's socket callbacks, once it has connected."""
        paho = self._paho
        sock = paho.socket()
        self.check()
        assert sock is not None
        self._descriptor = sock.fileno()
        self._recv = paho._sock_recv
        self._send = paho._sock_send
        paho._sock_recv = self._from_buffer  # type: ignore[method-assign,assignment]
        paho._sock_send = self._to_buffer  # type: ignore[method-assign,assignment]
        paho.on_socket_register_write = lambda *_: self._loop.call_soon(self.flush)  # type: ignore[assignment]
        paho.on_socket_unregister_write = None
        tell_closed: Any = paho.on_socket_close

        def on_close(*arguments: object) -> None:
            self._loop.remove_writer(self._descriptor)
            tell_closed(*arguments)

        paho.on_socket_close = on_close
        self._loop.add_reader(self._descriptor, self._on_readable)

    def hand_back_socket(self) -> None:
        """Stop buffering, so that aiomqtt's DISCONNECT is sent before the socket closes."""
        self.flush()
        self._paho._sock_send = self._send  # type: ignore[method-assign]

    def drop(self, reason: str) -> None:
        """Close the socket without a DISCONNECT, so that the broker publishes the will."""
        self.lost = self.lost or reason
        if self._paho.socket() is not None:
            # paho closes the socket once it believes that it has sent one.
            self._paho._sock_send = _discard_bytes  # type: ignore[method-assign,assignment]
            self._paho.on_socket_register_write = None  # aiomqtt would watch a closed socket
            self._paho.disconnect()
            self._paho.loop_write()

    def _from_buffer(self, size: int) -> bytes:
        if data := self._received.read(size):
            return data
        raise BlockingIOError

    def _to_buffer(self, data: bytes) -> int:
        self._unsent += data
        return len(data)

    def _send_publish(self, packet_id: int, topic: str, payload: bytes, retain: bool) -> None:
        self._paho._send_publish(packet_id, topic.encode(), payload, 1, retain)

    def _on_writable(self) -> None:
        self._loop.remove_writer(self._descriptor)
        self.flush()

    def _on_readable(self) -> None:
        waiting = len(self.inbox)
        # While the inbox is being emptied, the rest waits in the socket. While it is not, reading
        # must go on: the confirmations that it waits for come behind the frames.
        if not (waiting and self._taking):
            try:
                self._read()
            except Exception as error:  # paho passes on whatever a broken stream makes it raise
                self.drop(str(error))
        self._taking = False
        # Each answer lets a publish go. The owner need not hear of them until the queue is short.
        queued = self.requests.queued
        if self.inbox or self.lost or queued < self.requests.window:
            self._wake()
        if self._paho.socket() is None:
            return
        rest = self.pacing.rest(len(self.inbox) - waiting, time.monotonic())
        if rest and not (self.hurried or queued):
            if not self._resting:
                self._loop.remove_reader(self._descriptor)
            self._resting = self._loop.call_later(rest, self._on_readable)
        elif self._resting:
            self._resting = None
            self._loop.add_reader(self._descriptor, self._on_readable)

    def _read(self) -> None:
        budget = _CHUNK_BYTES
        while (sock := self._paho.socket()) is not None:
            try:
                data = self._recv(_CHUNK_BYTES)
            except BlockingIOError:
                return
            if not data:
                raise ConnectionResetError(_CLOSED)
            self.requests.receiving = self._has_read = True
            self._received = received = io.BytesIO(data)
            while received.tell() < len(data):
                if self._paho.loop_read():
                    return
            # TLS and websockets give one record at a time, and may hold more than the socket tells.
            budget -= len(data) + _MESSAGE_OVERHEAD
            if not hasattr(sock, "pending") or (budget <= 0 and not sock.pending()):
                return

    def _on_message(self) -> MQTTErrorCode:
        raw = self._paho._in_packet
        self._receive(read_publish(raw["command"], raw["packet"], self.is_mqtt5))
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def _receive(self, message: Received) -> None:
        qos = message.qos
        if self._intercept and self._intercept(message):
            return
        limit = MAX_INBOX_BYTES if qos else _MAX_QOS0_INBOX_BYTES
        if self.inbox_bytes < limit and not self.overrun:
            self.inbox_bytes += _size(message)
            self.inbox.append(message)
            self.unacknowledged += qos
        elif qos:
            self.overrun = True
        else:
            self.dropped += 1

    def _on_confirmation(self, _: str) -> MQTTErrorCode:
        puback = self._paho._in_packet["packet"]  # the packet id, then perhaps a reason code
        refusal = 0
        if len(puback) > 2 and puback[2] >= REFUSED:
            refusal = puback[2]
        self.requests.confirm(int.from_bytes(puback[:2]), refusal)
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def _on_connect(self, paho: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        self._accepted = not reason.is_failure
        self.session_present = flags.session_present
        self.requests.window = getattr(properties, "ReceiveMaximum", _OUT_WINDOW)
        self.window = min(_OUT_WINDOW, _WINDOWS_AHEAD * self.requests.window)
        offers_identifiers = getattr(properties, "SubscriptionIdentifierAvailable", True)
        self._has_identifiers = self.is_mqtt5 and bool(offers_identifiers)
        self._tell_connected(paho, data, flags, reason, properties)

    def _on_disconnect(self, paho: Any, data: Any, flags: Any, reason: Any, _: Any) -> None:
        cause = _CLOSED
        if flags.is_disconnect_packet_from_server or reason.value != HUNG_UP:
            cause = str(reason)
        self.lost = self.lost or cause
        if not self._accepted:  # aiomqtt would go on waiting, and then say "Operation timed out"
            hung_up = ReasonCode(PacketTypes.CONNACK, identifier=HUNG_UP)
            self._tell_connected(paho, data, flags, hung_up, None)
        # To aiomqtt every end is a clean one. It is `check` that raises.
        clean = ReasonCode(PacketTypes.DISCONNECT, identifier=0)
        self._tell_disconnected(paho, data, flags, clean, None)
        self._wake()


def _size(message: Received) -> int:
    return len(message.payload) + _MESSAGE_OVERHEAD


def _discard_bytes(data: bytes) -> int:
    """Stands in for the socket's `send`."""
    return len(data)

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
import contextlib
import functools
import io
import math
import secrets
import socket
import time
from bisect import bisect
from collections.abc import AsyncIterator, Callable, Sequence
from itertools import accumulate
from typing import Any

import aiomqtt
import msgspec
from paho.mqtt.enums import MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from unflapd.config import Broker
from unflapd.mqtt.client import (
    MOST_FILTERS,
    REFUSED,
    BrokerError,
    Reconnect,
    ask_for,
    connected,
    in_groups,
    make_client,
)
from unflapd.mqtt.pacing import Pacing
from unflapd.mqtt.packets import PROBE, REGULAR, Received, read_publish
from unflapd.mqtt.requests import Denials, Requests, subscribing
from unflapd.text import log

# Unconfirmed publishes. So many, because their confirmations may wait behind a backlog of frames.
_OUT_WINDOW = 30_000
_WINDOWS_AHEAD = 8  # under MQTT 5, so many of the broker's windows stand ready to be sent
# Unacknowledged frames, under MQTT 5. A stock Mosquitto lets 1,000 packets wait for our socket, and
# sends any more a connection later. So the wide window is only for those who ask for it.
_IN_WINDOW, _WIDE_IN_WINDOW = 100, 1000
MAX_INBOX_BYTES = 32 * 2**20
_BATCH_MESSAGES, _BATCH_BYTES = 256, 2**20
_CHUNK_BYTES = 2**18  # read or written at a time
_MESSAGE_OVERHEAD = 400  # bytes
_QUICK_ACK = getattr(socket, "TCP_QUICKACK", 0)  # Linux has it
_CLOSED = "the broker closed it"
_NEVER_EXPIRES = 2**32 - 1
_HUNG_UP, _WRONG_VERSION, _NO_RETAIN, _NO_QOS = 0x80, 0x84, 0x9A, 0x9B  # in answer to a CONNECT
_SILENT = -1
_MQTT5_UNKNOWN = (_WRONG_VERSION, _HUNG_UP, _SILENT)  # as NATS, RabbitMQ 3 and amqtt answer it
_PATIENCE, _FIRST_PATIENCE = 10.0, 3.0  # seconds for an answer; and for one that may never come


class Connection:
    """One connection. It calls `wake` whenever there is news. Its owner calls `check` often."""

    def __init__(self, client: aiomqtt.Client, wake: Callable[[], None], denials: Denials) -> None:
        self.client, self.denials = client, denials
        self.session_present = False
        self.is_mqtt5 = client._client.protocol == MQTTProtocolVersion.MQTTv5
        self.window = _OUT_WINDOW
        self.inbox: list[Received] = []
        self.inbox_bytes = 0
        self.unacknowledged = 0  # QoS 1 messages that have been in the inbox
        self._intercept: Callable[[Received], bool] | None = None
        self.requests = Requests(denials, self._send_publish)
        self.confirmed, self.refused = self.requests.confirmed, self.requests.refused
        self.dropped = 0  # QoS 0 messages that found the inbox full
        self.overrun = False  # QoS 1 messages found the inbox full; it takes a new connection
        self.hurried = True  # read at once, however small the batches
        self._wake, self._loop = wake, asyncio.get_running_loop()
        self._taking = False
        self.pacing = Pacing()
        self._resting: asyncio.TimerHandle | None = None
        self._received, self._unsent = io.BytesIO(), bytearray()
        self._has_read = False  # since the last flush
        self._accepted = False
        self._has_identifiers = False  # for subscriptions
        self._lost: str | None = None  # why the connection has ended
        self._paho = paho = client._client
        self._tell_connected: Any = paho.on_connect
        self._tell_disconnected: Any = paho.on_disconnect
        paho.on_connect, paho.on_disconnect = self._on_connect, self._on_disconnect
        paho.manual_ack_set(True)
        paho.disable_logger()
        paho._handle_publish = self._on_message  # type: ignore[method-assign]
        paho._handle_pubackcomp = self._on_confirmation  # type: ignore[method-assign,assignment]

    def intercept(self, deal_with: Callable[[Received], bool]) -> None:
        """Show it each message as it is read. What it has dealt with stays out of the inbox."""
        self._intercept = deal_with
        early = self.inbox  # read while aiomqtt was still connecting
        self.inbox = []
        self.inbox_bytes = self.unacknowledged = 0
        for message in early:
            self._receive(message)

    def take(self) -> list[Received]:
        """A batch of the oldest messages. Unless acknowledged, they come again after a crash."""
        count, size = min(len(self.inbox), _BATCH_MESSAGES), self.inbox_bytes
        if count < len(self.inbox) or size > _BATCH_BYTES:
            sizes = [*accumulate(map(_weight, self.inbox[:count]))]
            count = min(count, bisect(sizes, _BATCH_BYTES) + 1)
            size = sizes[count - 1]
        taken, self.inbox = self.inbox[:count], self.inbox[count:]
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
        denials, granted = self.denials, []
        identifier = PROBE if probe else REGULAR
        allowed = [each for each in filters if denials.allows(subscribing(each))]
        suspect = any(subscribing(each) in denials.suspects for each in allowed)
        for group in in_groups(allowed, 1 if suspect else MOST_FILTERS):
            codes = await self._ask_for(group, qos, identifier, suspect)
            for each, code in zip(group, codes, strict=True):
                if code >= REFUSED:
                    denials.refused(subscribing(each), each, code)
                    continue
                denials.granted(subscribing(each))
                granted.append(each)
                if code < qos:
                    log.warning("the broker grants only QoS 0, so a crash loses frames", topic=each)
        return granted

    async def unsubscribe(self, filters: Sequence[str]) -> None:
        for group in in_groups(filters):
            await self.client.unsubscribe(group, timeout=math.inf)

    async def _ask_for(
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
        # `check` has the patience.
        codes = await ask_for(self.client, filters, qos, math.inf, properties)
        requests.filters, requests.paused, requests.answered = [], False, True
        requests.release()
        self._wake()
        return codes

    def check(self) -> None:
        """Raise if the connection is gone, or of no more use."""
        if self._lost:
            raise aiomqtt.MqttError(self._lost)
        if self.overrun and not self.inbox and not self.requests.awaited:
            raise Reconnect("more unacknowledged messages arrived than can be held")
        self.requests.check(self._loop.time())

    def flush(self) -> None:
        """Write what paho has queued, in one piece."""
        sock, has_read, self._has_read = self._paho.socket(), self._has_read, False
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
            while self._unsent and (sent := self._send(bytes(self._unsent[:_CHUNK_BYTES]))):
                del self._unsent[:sent]
        except BlockingIOError:
            pass
        except OSError as error:
            self._drop(str(error))
            return
        if self._unsent or self._paho.want_write():
            self._loop.add_writer(self._descriptor, self._on_writable)

    def _take_over(self) -> None:
        """Replace aiomqtt's socket callbacks, once it has connected."""
        paho, sock = self._paho, self._paho.socket()
        self.check()
        assert sock is not None
        self._descriptor, self._recv, self._send = sock.fileno(), paho._sock_recv, paho._sock_send
        paho._sock_recv, paho._sock_send = self._from_buffer, self._to_buffer  # type: ignore[method-assign,assignment]
        paho.on_socket_register_write = lambda *_: self._loop.call_soon(self.flush)  # type: ignore[assignment]
        paho.on_socket_unregister_write = None
        tell_closed: Any = paho.on_socket_close

        def on_close(*arguments: object) -> None:
            self._loop.remove_writer(self._descriptor)
            tell_closed(*arguments)

        paho.on_socket_close = on_close
        self._loop.add_reader(self._descriptor, self._on_readable)

    def _hand_back(self) -> None:
        """Stop buffering, so that aiomqtt's DISCONNECT is sent before the socket closes."""
        self.flush()
        self._paho._sock_send = self._send  # type: ignore[method-assign]

    def _drop(self, reason: str) -> None:
        """Close the socket without a DISCONNECT, so that the broker publishes the will."""
        self._lost = self._lost or reason
        if self._paho.socket() is not None:
            # paho closes the socket once it believes that it has sent one.
            self._paho._sock_send = len  # type: ignore[method-assign,assignment]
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
                self._drop(str(error))
        self._taking = False
        # Each answer lets a publish go. The owner need not hear of them until the queue is short.
        queued = self.requests.queued
        if self.inbox or self._lost or queued < self.requests.window:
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
        if self.overrun or self.inbox_bytes >= MAX_INBOX_BYTES / (1 if qos else 2):
            self.overrun |= qos > 0
            self.dropped += qos == 0
        else:
            self.inbox_bytes += _weight(message)
            self.inbox.append(message)
            self.unacknowledged += qos

    def _on_confirmation(self, _: str) -> MQTTErrorCode:
        puback = self._paho._in_packet["packet"]  # the packet id, then perhaps a reason code
        code = puback[2] if len(puback) > 2 and puback[2] >= REFUSED else 0
        self.requests.confirm(int.from_bytes(puback[:2]), code)
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def _on_connect(self, paho: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        self._accepted, self.session_present = not reason.is_failure, flags.session_present
        self.requests.window = getattr(properties, "ReceiveMaximum", _OUT_WINDOW)
        self.window = min(_OUT_WINDOW, _WINDOWS_AHEAD * self.requests.window)
        offers_identifiers = getattr(properties, "SubscriptionIdentifierAvailable", True)
        self._has_identifiers = self.is_mqtt5 and bool(offers_identifiers)
        self._tell_connected(paho, data, flags, reason, properties)

    def _on_disconnect(self, paho: Any, data: Any, flags: Any, reason: Any, _: Any) -> None:
        told = flags.is_disconnect_packet_from_server or reason.value != _HUNG_UP
        self._lost = self._lost or (str(reason) if told else _CLOSED)
        if not self._accepted:  # aiomqtt would go on waiting, and then say "Operation timed out"
            hung_up = ReasonCode(PacketTypes.CONNACK, identifier=_HUNG_UP)
            self._tell_connected(paho, data, flags, hung_up, None)
        # To aiomqtt every end is a clean one. It is `check` that raises.
        clean = ReasonCode(PacketTypes.DISCONNECT, identifier=0)
        self._tell_disconnected(paho, data, flags, clean, None)
        self._wake()


def _weight(message: Received) -> int:
    return len(message.payload) + _MESSAGE_OVERHEAD


@contextlib.asynccontextmanager
async def open_connection(
    broker: Broker,
    client_id: str,
    will: aiomqtt.Will | None,
    wake: Callable[[], None],
    durable: bool,
    denials: Denials | None = None,
) -> AsyncIterator[Connection]:
    """Unless `durable`, the broker keeps no session.

    Unless `broker` names a protocol, every connection tries MQTT 5 first: only there does a broker
    say which publishes it refuses. A session carries over from one protocol to the other.
    """
    denials = Denials() if denials is None else denials
    window = _WIDE_IN_WINDOW if broker.protocol == "5" else _IN_WINDOW
    attempt = functools.partial(_open, client_id, will, wake, durable, denials, window=window)
    async with contextlib.AsyncExitStack() as stack:
        connection = None
        if broker.protocol is None:
            broker = _speaking("5", broker)
            try:
                connection = await stack.enter_async_context(attempt(broker, _FIRST_PATIENCE))
            except BrokerError as error:
                if _answer_in(error) not in (*_MQTT5_UNKNOWN, _NO_RETAIN, _NO_QOS):
                    raise
                if await _lacks_mqtt5(broker):
                    broker = _speaking("3.1.1", broker)
        try:
            connection = connection or await stack.enter_async_context(attempt(broker, _PATIENCE))
        except BrokerError as error:
            if will and _answer_in(error) in (_HUNG_UP, _NO_RETAIN, _NO_QOS):
                raise BrokerError(await _explain_hang_up(broker, will)) from None
            raise
        yield connection


@contextlib.asynccontextmanager
async def _open(
    client_id: str,
    will: aiomqtt.Will | None,
    wake: Callable[[], None],
    durable: bool,
    denials: Denials,
    broker: Broker,
    patience: float,
    window: int = _IN_WINDOW,
) -> AsyncIterator[Connection]:
    session: dict[str, Any] = {"clean_session": not durable}
    if broker.protocol == "5":
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval = _NEVER_EXPIRES if durable else 0
        properties.ReceiveMaximum = window
        session = {"clean_start": not durable, "properties": properties}
    client = make_client(broker, identifier=client_id, will=will, timeout=patience, **session)
    connection = Connection(client, wake, denials)
    try:
        async with connected(client, broker):
            client.timeout = _PATIENCE
            connection._take_over()
            try:
                yield connection
            except BaseException as error:
                failed = isinstance(error, aiomqtt.MqttError | BrokerError)
                if failed and not isinstance(error, Reconnect):
                    connection.requests.lost(hung_up=connection._lost is not None)
                connection._drop("given up")
                raise
            connection._hand_back()
    finally:
        connection._drop("closed")


def _speaking(protocol: str, broker: Broker) -> Broker:
    return msgspec.structs.replace(broker, protocol=protocol)


def _answer_in(error: BrokerError) -> int | None:
    """What the broker said to a CONNECT, or None if it could not be reached."""
    cause = error.__cause__
    if isinstance(cause, aiomqtt.MqttCodeError):
        return cause.rc.value if isinstance(cause.rc, ReasonCode) else cause.rc
    timed_out = cause is not None and isinstance(cause.__context__, TimeoutError)
    return _SILENT if timed_out else None


async def _knock(
    broker: Broker, will: aiomqtt.Will | None = None, patience: float = _PATIENCE
) -> int | None:
    """Connect under another name, and leave. Returns the answer, which is 0 for a welcome."""
    client_id = f"unflap-{secrets.token_hex(8)}"
    try:
        async with _open(client_id, will, lambda: None, False, Denials(), broker, patience):
            return 0
    except BrokerError as error:
        return _answer_in(error)


async def _lacks_mqtt5(broker: Broker) -> bool:
    """One that is busy or restarting fails in the same ways, so first see it answer in 3.1.1."""
    began = time.monotonic()
    if await _knock(_speaking("3.1.1", broker)) in (None, _HUNG_UP, _SILENT):
        return False
    patience = 1 + 4 * (time.monotonic() - began)
    return await _knock(_speaking("5", broker), patience=patience) in _MQTT5_UNKNOWN


async def _explain_hang_up(broker: Broker, will: aiomqtt.Will) -> str:
    """Find what a broker minds about a CONNECT, by asking for less."""
    trials = {
        "hung up before it answered; check the port, and mqtt:// against mqtts://": None,
        f"does not let us publish on {will.topic!r}; check its ACL": aiomqtt.Will(will.topic),
        "does not support QoS 1, which unflap needs": aiomqtt.Will(will.topic, qos=1),
        "does not support retained messages, which unflap needs": will,
    }
    for cause, lesser in trials.items():
        if await _knock(broker, lesser) != 0:
            return f"cannot connect to {broker.url}: it {cause}"
    return f"cannot connect to {broker.url}: it hung up; it may refuse our client_id or a session"

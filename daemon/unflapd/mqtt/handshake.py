"""Opening the daemon's connection: choosing the protocol, and explaining a broker that hangs up.

Only under MQTT 5 does a broker say which publishes it refuses, so that is tried first. But brokers
without it seldom say so: they hang up or stay silent, just like one that is restarting. Nor does
MQTT 3.1.1 have words for a last will that is not allowed. In both cases, short trial connections
under another client id find out what the broker minds.
"""

import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import aiomqtt
import msgspec
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from unflapd.config import Broker
from unflapd.mqtt.client import BrokerError, Reconnect, connected, make_client
from unflapd.mqtt.connection import HUNG_UP, Connection
from unflapd.mqtt.requests import Denials

# Unacknowledged frames, under MQTT 5. A stock Mosquitto lets 1,000 packets wait for our socket, and
# sends any more a connection later. So the wide window is only for those who ask for MQTT 5.
_IN_WINDOW = 100
_WIDE_IN_WINDOW = 1000
_NEVER_EXPIRES = 2**32 - 1

_TIMEOUT = 10.0  # seconds
_MQTT5_TIMEOUT = 3.0  # for the first try, which a broker without MQTT 5 may never answer

# Answers to a CONNECT.
_ACCEPTED = 0
_SILENT = -1
_WRONG_VERSION = 0x84
_NO_RETAIN = 0x9A
_NO_QOS = 0x9B
_MQTT5_UNKNOWN = (_WRONG_VERSION, HUNG_UP, _SILENT)  # as NATS, RabbitMQ 3 and amqtt answer it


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

    Unless `broker` names a protocol, every connection tries MQTT 5 first. A session carries over
    from one protocol to the other.
    """
    if denials is None:
        denials = Denials()
    window = _WIDE_IN_WINDOW if broker.protocol == "5" else _IN_WINDOW

    def attempt(broker: Broker, timeout: float) -> AbstractAsyncContextManager[Connection]:
        client = _client(broker, client_id, will, timeout, durable, window)
        return _open(Connection(client, wake, denials), broker)

    async with contextlib.AsyncExitStack() as stack:
        connection = None
        if broker.protocol is None:
            broker = _speaking("5", broker)
            try:
                connection = await stack.enter_async_context(attempt(broker, _MQTT5_TIMEOUT))
            except BrokerError as error:
                if _answer_in(error) not in (*_MQTT5_UNKNOWN, _NO_RETAIN, _NO_QOS):
                    raise
                if await _lacks_mqtt5(broker):
                    broker = _speaking("3.1.1", broker)
        if connection is None:
            try:
                connection = await stack.enter_async_context(attempt(broker, _TIMEOUT))
            except BrokerError as error:
                if will and _answer_in(error) in (HUNG_UP, _NO_RETAIN, _NO_QOS):
                    raise BrokerError(await _explain_hang_up(broker, will)) from None
                raise
        yield connection


def _client(
    broker: Broker,
    client_id: str,
    will: aiomqtt.Will | None,
    timeout: float,
    durable: bool = False,
    window: int = _IN_WINDOW,
) -> aiomqtt.Client:
    session: dict[str, Any] = {"clean_session": not durable}
    if broker.protocol == "5":
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval = _NEVER_EXPIRES if durable else 0
        properties.ReceiveMaximum = window
        session = {"clean_start": not durable, "properties": properties}
    return make_client(broker, identifier=client_id, will=will, timeout=timeout, **session)


@contextlib.asynccontextmanager
async def _open(connection: Connection, broker: Broker) -> AsyncIterator[Connection]:
    """It ends with a DISCONNECT only if all went well. Otherwise the broker publishes the will."""
    try:
        async with connected(connection.client, broker):
            connection.client.timeout = _TIMEOUT
            connection.take_over_socket()
            try:
                yield connection
            except BaseException as error:
                failed = isinstance(error, aiomqtt.MqttError | BrokerError)
                if failed and not isinstance(error, Reconnect):
                    connection.requests.lost(hung_up=connection.lost is not None)
                connection.drop("given up")
                raise
            connection.hand_back_socket()
    finally:
        connection.drop("closed")


def _speaking(protocol: str, broker: Broker) -> Broker:
    return msgspec.structs.replace(broker, protocol=protocol)


def _answer_in(error: BrokerError) -> int | None:
    """What the broker said to a CONNECT, or None if it could not be reached."""
    cause = error.__cause__
    if isinstance(cause, aiomqtt.MqttCodeError):
        if isinstance(cause.rc, ReasonCode):
            return cause.rc.value
        return cause.rc
    if cause is not None and isinstance(cause.__context__, TimeoutError):
        return _SILENT
    return None


async def _try_connecting(
    broker: Broker, will: aiomqtt.Will | None = None, timeout: float = _TIMEOUT
) -> int | None:
    """Connect under another client id, and leave. Returns the broker's answer."""
    client = _client(broker, f"unflap-{secrets.token_hex(8)}", will, timeout)
    try:
        async with _open(Connection(client, lambda: None, Denials()), broker):
            return _ACCEPTED
    except BrokerError as error:
        return _answer_in(error)


async def _lacks_mqtt5(broker: Broker) -> bool:
    """One that is busy or restarting fails in the same ways, so first see it answer in 3.1.1."""
    began = time.monotonic()
    if await _try_connecting(_speaking("3.1.1", broker)) in (None, HUNG_UP, _SILENT):
        return False
    timeout = 1 + 4 * (time.monotonic() - began)
    return await _try_connecting(_speaking("5", broker), timeout=timeout) in _MQTT5_UNKNOWN


async def _explain_hang_up(broker: Broker, will: aiomqtt.Will) -> str:
    """Find what a broker minds about a CONNECT, by asking for a little more each time."""
    wills_by_cause = {
        "hung up before it answered; check the port, and mqtt:// against mqtts://": None,
        f"does not let us publish on {will.topic!r}; check its ACL": aiomqtt.Will(will.topic),
        "does not support QoS 1, which unflap needs": aiomqtt.Will(will.topic, qos=1),
        "does not support retained messages, which unflap needs": will,
    }
    for cause, trial_will in wills_by_cause.items():
        if await _try_connecting(broker, trial_will) != _ACCEPTED:
            return f"cannot connect to {broker.url}: it {cause}"
    return f"cannot connect to {broker.url}: it hung up; it may refuse our client_id or a session"

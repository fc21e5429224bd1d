"""An aiomqtt client from the `[broker]` table, plain words for its failures, and reconnecting."""

import asyncio
import contextlib
import logging
import os
import random
import socket
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

import aiomqtt
from paho.mqtt.properties import Properties

from unflap import InputError
from unflapd.config import Broker
from unflapd.config.schema import EMBEDDED
from unflapd.config.secrets import locate, read_secret

KEEPALIVE = 30
MOST_FILTERS = 8  # in one SUBSCRIBE; AWS IoT takes no more
_REFUSED_LOGIN = (134, 135)  # bad user name or password; not authorized
REFUSED = 0x80  # reason codes from here up are failures

# Seconds before the next attempt to connect.
_FIRST_DELAY = 0.1
_LONGEST_DELAY = 10.0
# A broker that accepts us and then hangs up may mind one topic. It takes several connections to
# find out which (see `requests.py`), and all other alerts wait meanwhile.
_LONGEST_DELAY_AFTER_A_CUT = 1.0
_STABLE = 10.0  # a connection that held for this many seconds starts the delays afresh

# aiomqtt and paho would only repeat, line by line, what the errors below say once.
_silent = logging.Logger("mqtt", logging.CRITICAL + 1)


class BrokerError(ConnectionError):
    """The broker is away, or says no."""

    lasted = 0.0  # how long the connection had held, if there was one


class Reconnect(BrokerError):
    """We gave the connection up ourselves, and a new one will do."""


class Backoff:
    """How long to wait before the next attempt."""

    def __init__(self) -> None:
        self._limit = _FIRST_DELAY

    def delay(self, lasted: float) -> float:
        """`lasted` is how long the connection held, or 0 if there was none."""
        if lasted > _STABLE:
            self._limit = _FIRST_DELAY
        elif lasted:
            self._limit = min(2 * self._limit, _LONGEST_DELAY_AFTER_A_CUT)
        else:
            self._limit = min(2 * self._limit, _LONGEST_DELAY)
        # Jitter, so that a broker's clients do not all come back at the same moment.
        return random.uniform(self._limit / 2, self._limit)


async def keep_connected(
    visit: Callable[[], Awaitable[None]],
    complain: Callable[[BrokerError], None],
    pause: Callable[[float], Awaitable[None]] = asyncio.sleep,
) -> None:
    """Call `visit`, which connects and does its work, until it ends without a BrokerError.

    `complain` hears of each cause once in an outage, and may raise to give up.
    """
    backoff = Backoff()
    reported_causes: set[str] = set()
    while True:
        try:
            return await visit()
        except BrokerError as error:
            if error.lasted > _LONGEST_DELAY_AFTER_A_CUT:
                reported_causes.clear()
            if str(error) not in reported_causes:
                reported_causes.add(str(error))
                complain(error)
            delay = _FIRST_DELAY if isinstance(error, Reconnect) else backoff.delay(error.lasted)
        await pause(delay)


def make_client(broker: Broker, **options: Any) -> aiomqtt.Client:
    """MQTT 3.1.1, unless 5 is asked for. Raises InputError for an unusable password or key."""
    if broker.url == EMBEDDED:
        raise InputError("this command needs the URL of a running broker")
    address = broker.address
    if address.scheme.startswith("ws"):
        options["transport"] = "websockets"
        options["websocket_path"] = address.path or None
    protocol = aiomqtt.ProtocolVersion.V311
    if broker.protocol == "5":
        protocol = aiomqtt.ProtocolVersion.V5
    return aiomqtt.Client(
        address.hostname or "",
        broker.port,
        username=broker.username,
        password=password(broker),
        protocol=protocol,
        tls_context=tls_context(broker),
        keepalive=KEEPALIVE,
        socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        logger=_silent,
        **options,
    )


@contextlib.asynccontextmanager
async def connect(broker: Broker, **options: Any) -> AsyncIterator[aiomqtt.Client]:
    """A connected client with a clean session. Failures come out as BrokerError."""
    async with connected(make_client(broker, **options), broker) as client:
        yield client


@contextlib.asynccontextmanager
async def connected(client: aiomqtt.Client, broker: Broker) -> AsyncIterator[aiomqtt.Client]:
    """Connect the client. Failures come out as BrokerError, with how long it `lasted`."""
    began = None
    try:
        try:
            async with client:
                began = time.monotonic()
                yield client
        except aiomqtt.MqttError as error:
            if began is not None:
                raise BrokerError(f"lost the connection to {broker.url}: {error}") from None
            if getattr(error, "rc", None) in _REFUSED_LOGIN:
                who = f"as {broker.username!r}" if broker.username else "without a username"
                raise BrokerError(f"{broker.url} refused the login {who}") from error
            raise BrokerError(f"cannot connect to {broker.url}: {error}") from error
    except BrokerError as error:
        if began is not None:
            error.lasted = time.monotonic() - began
        raise


async def subscribe(client: aiomqtt.Client, filters: Sequence[str]) -> None:
    """Subscribe at QoS 1. Raises BrokerError if the broker refuses any."""
    for group in in_groups(filters):
        codes = await send_subscribe(client, group, 1)
        for topic, code in zip(group, codes, strict=True):
            if code >= REFUSED:
                raise BrokerError(
                    f"the broker refused the subscription to {topic!r}; check its ACL"
                )


async def send_subscribe(
    client: aiomqtt.Client,
    filters: Sequence[str],
    qos: int,
    timeout: float | None = None,
    properties: Properties | None = None,
) -> list[int]:
    """Send one SUBSCRIBE. Returns the reason code for each filter: its QoS, or a refusal."""
    wanted = [(topic_filter, qos) for topic_filter in filters]
    answers = await client.subscribe(wanted, timeout=timeout, properties=properties)
    codes = []
    for answer in answers:
        if isinstance(answer, int):
            codes.append(answer)
        else:
            codes.append(answer.value)
    return codes


def in_groups(filters: Sequence[str], size: int = MOST_FILTERS) -> list[list[str]]:
    return [list(filters[start : start + size]) for start in range(0, len(filters), size)]


def password(broker: Broker) -> str | None:
    if broker.password_file is None:
        return os.environ.get("UNFLAP_PASSWORD")
    return read_secret(broker.password_file, "password_file")


def tls_context(broker: Broker) -> ssl.SSLContext | None:
    if not broker.tls:
        return None
    setting = f"ca_file {broker.ca_file}"
    try:
        context = ssl.create_default_context(cafile=broker.ca_file and locate(broker.ca_file))
        if broker.cert_file:
            setting = f"cert_file {broker.cert_file} with key_file {broker.key_file}"
            # An empty passphrase, or OpenSSL would ask the terminal for one.
            key = broker.key_file and locate(broker.key_file)
            context.load_cert_chain(locate(broker.cert_file), key, password="")
    except OSError as error:
        raise InputError(f"cannot use {setting}: {error.strerror}") from None
    return context

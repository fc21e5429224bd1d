"""An aiomqtt client from the `[broker]` table, and plain words for its failures."""

import contextlib
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator
from typing import Any

import aiomqtt

from unflap import InputError
from unflapd.config import Broker
from unflapd.config.schema import EMBEDDED
from unflapd.secrets import locate, read_secret

KEEPALIVE = 30
PATIENCE = 60  # for an answer that comes behind a session's backlog
_REFUSED_LOGIN = (134, 135)  # bad user name or password; not authorized
REFUSED = 0x80  # reason codes from here up are failures

# aiomqtt and paho would only repeat, line by line, what the errors below say once.
_silent = logging.Logger("mqtt", logging.CRITICAL + 1)


class BrokerError(ConnectionError):
    """The broker is away, or says no."""


def make_client(broker: Broker, **options: Any) -> aiomqtt.Client:
    """Raises InputError if a password or certificate file cannot be used."""
    if broker.url == EMBEDDED:
        raise InputError("this command needs the URL of a running broker")
    address = broker.address
    websocket = address.scheme.startswith("ws")
    versions = aiomqtt.ProtocolVersion
    return aiomqtt.Client(
        address.hostname or "",
        broker.port,
        username=broker.username,
        password=password(broker),
        protocol=versions.V5 if broker.protocol == "5" else versions.V311,
        transport="websockets" if websocket else "tcp",
        websocket_path=address.path if websocket and address.path else None,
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
    failure = f"cannot connect to {broker.url}"
    try:
        async with client:
            failure = f"lost the connection to {broker.url}"
            yield client
    except aiomqtt.MqttError as error:
        if getattr(error, "rc", None) in _REFUSED_LOGIN:
            who = f"as {broker.username!r}" if broker.username else "without a username"
            raise BrokerError(f"{broker.url} refused the login {who}") from None
        raise BrokerError(f"{failure}: {error}") from None


async def subscribe(client: aiomqtt.Client, topics: list[str]) -> None:
    """Subscribe at QoS 1."""
    answers = await client.subscribe([(topic, 1) for topic in topics], timeout=PATIENCE)
    for topic, answer in zip(topics, answers, strict=True):
        if getattr(answer, "value", answer) >= REFUSED:  # type: ignore[operator]
            raise BrokerError(f"the broker refused the subscription to {topic!r}; check its ACL")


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

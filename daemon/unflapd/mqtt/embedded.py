"""A broker inside this process, for trying things out. It forgets everything when it stops."""

import contextlib
import logging
import socket
from collections.abc import AsyncIterator

from amqtt.broker import Broker

LOOPBACK = "127.0.0.1"


class _Broker(Broker):  # type: ignore[misc]
    async def _publish_retained_messages_for_subscription(
        self, subscription: tuple[str, int], session: object
    ) -> None:
        # amqtt 0.12 greets a new client with the retained messages of everyone's subscriptions.
        topic_filter, _ = subscription
        subscribers = self.subscriptions.get(topic_filter, ())
        if any(subscriber is session for subscriber, _ in subscribers):
            await super()._publish_retained_messages_for_subscription(subscription, session)


def free_port(preferred: int = 0) -> int:
    try:
        with socket.create_server((LOOPBACK, preferred)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        if not preferred:
            raise
        return free_port()


@contextlib.asynccontextmanager
async def embedded_broker(preferred_port: int = 0) -> AsyncIterator[str]:
    """Runs on loopback, on a free port unless the preferred one is to be had. Yields its URL."""
    for name in ("amqtt", "transitions"):  # they log every ordinary disconnection as an error
        logging.getLogger(name).setLevel(logging.CRITICAL)
    address = f"{LOOPBACK}:{free_port(preferred_port)}"
    broker = _Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": address}},
            "plugins": {
                "amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}
            },
        }
    )
    await broker.start()
    try:
        yield f"mqtt://{address}"
    finally:
        await broker.shutdown()

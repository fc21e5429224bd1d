"""Gathering a sample of what is published."""

import asyncio
import contextlib
import time

from unflapd.config import Broker, topics
from unflapd.messages import Message
from unflapd.mqtt.client import connect, subscribe
from unflapd.tools.inspect.availability import conventional_topics


def listen(broker: Broker, pattern: str, count: int, seconds: float) -> list[Message]:
    """Up to `count` messages, and any on the usual availability topics. Ctrl-C ends it early."""
    heard: list[Message] = []

    async def gather() -> None:
        wanted = topics.subscription(pattern)
        async with connect(broker, max_queued_incoming_messages=count + 1000) as client:
            for topic in conventional_topics(wanted):
                await client.subscribe(topic)  # only a guess, so the broker may say no
            await subscribe(client, [wanted])
            left = count
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    async for message in client.messages:
                        topic, now = message.topic.value, time.monotonic()
                        retained = bool(message.retain)
                        heard.append(Message(topic, message.payload, time.time(), now, retained))
                        left -= topics.match(pattern, topic) is not None
                        if not left:
                            return

    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(gather())
    return heard

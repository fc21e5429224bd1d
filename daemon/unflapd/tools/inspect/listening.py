"""Gathering what a broker has retained, and a sample of what is published.

A broker sends all the retained messages of a subscription at once, and silently drops what does
not fit its queue. Some brokers also refuse `#`. So the topics on which devices describe themselves
are fetched first, in small lots, and at QoS 0, for which Mosquitto queues far more.
"""

import asyncio
import contextlib
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import aiomqtt
import msgspec

from unflapd.config import Broker, topics
from unflapd.mqtt.client import REFUSED, BrokerError, connect
from unflapd.payloads import documents
from unflapd.payloads.messages import Message, Refusal
from unflapd.payloads.reader import parse
from unflapd.payloads.words import NO_STATE, word_of
from unflapd.runtime.loop import run_loop

EVERYTHING = "#"
BAD_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
MAX_TOPICS = 100_000
MAX_BYTES = 256 * 2**20
_DESCRIPTIONS = (
    *(f"homeassistant/{part}/#" for part in ("binary_sensor", "device", "cover")),
    "homeassistant/alarm_control_panel/#",
    *("homeassistant/sensor/+/power/config", "homeassistant/sensor/#", "tasmota/discovery/#"),
    *("+/bridge/devices", "+/bridge/info", "+/+/availability"),
    *("+/available", "+/+/detect/state", "+/online", "shellies/+/online"),
)
_SHALLOW = ("+", "+/+", "+/+/+")
_QUIET = 0.03  # seconds without a retained message, after which no more are expected
_MOST_WAITS = 500
_DROPPED = (
    "Not all that is retained arrived, so a device may be missing. Inspect a part with a TOPIC, "
    "or raise the broker's queue limit (max_queued_messages in Mosquitto)."
)


@dataclass
class Heard:
    """Messages by topic. A topic is claimed once some description accounts for it."""

    per_topic: int = 200
    messages: dict[str, list[Message]] = field(default_factory=dict)
    claimed: set[str] = field(default_factory=set)
    warnings: set[str] = field(default_factory=set)
    size: int = 0

    def add(self, message: Message) -> None:
        earlier = self.messages.get(message.topic, [])
        if earlier and message.retained:  # again, for another subscription
            return
        is_one_topic_too_many = not earlier and len(self.messages) >= MAX_TOPICS
        if is_one_topic_too_many or self.size + len(message.payload) > MAX_BYTES:
            limits = f"{MAX_TOPICS:,} topics or {MAX_BYTES // 2**20} MB"
            self.warnings.add(f"Some messages were passed over: there were more than {limits}.")
            return
        if len(earlier) == self.per_topic:  # keep the first ones, and the latest
            self.size -= len(earlier.pop().payload)
        self.messages[message.topic] = [*earlier, message]
        self.size += len(message.payload)

    def last(self, topic: str) -> bytes:
        if topic not in self.messages:
            return b""
        return self.messages[topic][-1].payload

    def documents(self, topic: str) -> Iterator[Any]:
        for message in self.messages.get(topic, []):
            with contextlib.suppress(Refusal):
                yield parse(message.payload)

    def values(self, topic: str, path: str = "") -> frozenset[str]:
        """What the topic's messages have at this path, as words."""
        return values_in([message.payload for message in self.messages.get(topic, [])], path)

    def matching(self, pattern: re.Pattern[str]) -> list[tuple[str, tuple[str, ...]]]:
        """The topics that match, each with the pattern's groups."""
        matches = filter(None, map(pattern.fullmatch, self.messages))
        return sorted((match[0], match.groups()) for match in matches)

    def claim(self, pattern: re.Pattern[str]) -> list[tuple[str, tuple[str, ...]]]:
        """As `matching`, and nothing will be guessed from those topics."""
        matches = self.matching(pattern)
        self.claimed.update(topic for topic, _ in matches)
        return matches


def values_in(payloads: list[bytes], path: str) -> frozenset[str]:
    words = set()
    for payload in payloads:
        with contextlib.suppress(Refusal):
            value = parse(payload)
            if path:
                value = documents.find(value, path)
            if value is not documents.ABSENT:
                words.add(word_of(value))
    return frozenset(words - NO_STATE)


def listen(
    broker: Broker,
    seconds: float,
    pattern: str = EVERYTHING,
    also: Sequence[str] = (),
    count: int | None = None,
) -> Heard:
    """Listen to `pattern`, after fetching what is retained on `also`. Ctrl-C ends it early."""
    listener = _Listener(pattern, count)
    first = [*_DESCRIPTIONS, *also]
    if pattern == EVERYTHING:
        first += _SHALLOW
    with contextlib.suppress(KeyboardInterrupt):
        run_loop(listener.run(broker, first, seconds))
    return listener.heard


class _Listener:
    def __init__(self, pattern: str, count: int | None) -> None:
        self.heard = Heard(per_topic=count or 20)
        self._pattern = pattern
        self._count = count
        self._retained = 0  # messages so far, repeats included
        self._is_fetching_first = False

    async def run(self, broker: Broker, first: list[str], seconds: float) -> None:
        try:
            await self._run(broker, first, seconds)
        except BrokerError:
            if not self._is_fetching_first:
                raise
            # Some brokers hang up on a subscription that their ACL denies.
            await self._run(broker, [], seconds)

    async def _run(self, broker: Broker, first: list[str], seconds: float) -> None:
        async with connect(broker) as client:
            collecting = asyncio.create_task(self._collect(client))
            try:
                self._is_fetching_first = True
                for pattern in first:
                    if await self._fetch(client, pattern):
                        await client.unsubscribe(pattern)
                self._is_fetching_first = False
                await self._listen(client, collecting, seconds)
            finally:
                collecting.cancel()
                await asyncio.gather(collecting, return_exceptions=True)

    async def _listen(
        self, client: aiomqtt.Client, collecting: asyncio.Task[None], seconds: float
    ) -> None:
        retained_before = self._retained
        is_whole_broker = self._pattern == EVERYTHING
        if not await self._fetch(client, topics.subscription(self._pattern)):
            refusal = f"the broker refused the subscription to {self._pattern!r}; check its ACL"
            if not is_whole_broker:
                raise BrokerError(refusal)
            self.heard.warnings.add(f"Only what is retained was seen: {refusal}.")
            return
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(collecting, seconds)
        # `#` brings again all that came before, unless the broker has dropped some.
        retained = sum(messages[0].retained for messages in self.heard.messages.values())
        if is_whole_broker and self._retained - retained_before < retained:
            self.heard.warnings.add(_DROPPED)

    async def _fetch(self, client: aiomqtt.Client, wanted: str) -> bool:
        """Subscribe, and wait for what is retained. False if the broker refuses."""
        (answer,) = await client.subscribe(wanted)
        for _ in range(_MOST_WAITS):
            before = self._retained
            await asyncio.sleep(_QUIET)
            if before == self._retained:
                break
        return bool(getattr(answer, "value", answer) < REFUSED)

    async def _collect(self, client: aiomqtt.Client) -> None:
        live = 0
        async for message in client.messages:
            topic = message.topic.value
            retained = bool(message.retain)
            self.heard.add(Message(topic, message.payload, time.time(), time.monotonic(), retained))
            if retained:
                self._retained += 1
            elif topics.match(self._pattern, topic) is not None:
                live += 1
            if live == self._count:
                return

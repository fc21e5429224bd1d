"""Gives the engine the entities' messages, in the present or at their own times."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from unflapd.engine import Event, Freeze, Item, Rewind
from unflapd.hass.messages import EntityMessage
from unflapd.payloads.messages import Message
from unflapd.runtime.processor import Processor


class Dated(NamedTuple):
    time: float  # by the system's clock
    message: EntityMessage


class Player:
    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._frozen: tuple[str, ...] = ()

    def freeze(self, regions: Iterable[str]) -> None:
        """Let the time of these regions stand still, and that of all others run."""
        self._frozen = tuple(regions)
        processor = self._processor
        processor.take([Freeze(processor.now(), processor.uptime.clock, self._frozen)])

    def say(self, messages: Iterable[EntityMessage]) -> None:
        processor = self._processor
        now = processor.now()
        clock = processor.uptime.clock
        processor.take([Message(topic, payload, now, clock) for topic, payload in messages])

    def play(
        self, regions: Sequence[str], past: Sequence[Dated], since: float, until: float
    ) -> list[Event]:
        """Take the regions from one time to the other. What lies outside is moved to the edge."""
        processor = self._processor
        now = processor.now()
        clock = processor.uptime.clock
        time = round(since, 3)
        until = max(round(until, 3), time)
        seconds = round(until - time, 3)
        items: list[Item] = [Rewind(now, clock, tuple(regions), seconds, time)]
        for own_time, (topic, payload) in past:
            time = min(max(round(own_time, 3), time), until)
            own_clock = max(round(clock - (until - time), 3), clock - seconds)
            items.append(Message(topic, payload, time, own_clock))
        items.append(Freeze(until, clock, self._frozen))
        return processor.take(items)

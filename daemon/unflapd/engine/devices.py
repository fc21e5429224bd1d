"""What each availability topic last said, and the inputs that it speaks for.

It is stored, since many devices do not retain their "offline". Its named levels are filled in, so
there is one topic for each device, or one for all.

A stored "offline" may have been followed by an "online" that the daemon missed. So after an
absence it is only believed against retained readings, until the broker or the device repeats it.
"""

import enum
from collections.abc import Mapping
from typing import Any

from unflapd.engine.inputs import Input, TimedInput
from unflapd.engine.region import Region
from unflapd.payloads.messages import Message

_DEVICE = "#device "


class Word(enum.IntEnum):
    OFFLINE = 0
    ONLINE = 1
    WAS_OFFLINE = 2  # before the daemon was away


class Devices:
    def __init__(self, limit: int) -> None:
        self._said: dict[str, Word] = {}
        self._inputs: dict[str, dict[Input, Region[Any]]] = {}
        self._changed: set[str] = set()
        self._limit = limit

    def is_offline(self, topics: tuple[str, ...], old: bool) -> bool:
        """Whether one of these topics says so. An `old` reading proves no return."""
        for topic in topics:
            word = self._said.get(topic)
            if word is Word.OFFLINE or (old and word is Word.WAS_OFFLINE):
                return True
        return False

    def resume(self) -> None:
        for topic, word in self._said.items():
            if word is Word.OFFLINE:
                self._said[topic] = Word.WAS_OFFLINE
                self._changed.add(topic)

    def attach(self, region: Region[Any], input: Input) -> None:
        for topic in input.availability_topics:
            self._inputs.setdefault(topic, {})[input] = region
        input.liveness.vouched = self._vouches_for(input)

    def detach(self, input: Input) -> None:
        for topic in set(input.availability_topics):
            del self._inputs[topic][input]
            if not self._inputs[topic]:
                del self._inputs[topic]
                self._said.pop(topic, None)
                self._changed.add(topic)

    def hear(self, topic: str, online: bool, message: Message) -> list[tuple[Region[Any], Input]]:
        """Returns the inputs whose device has gone, or is back."""
        known = self._said.get(topic)
        if (online and known is Word.ONLINE) or (message.stale and known is not None):
            return []
        if len(self._said) < self._limit or topic in self._inputs:
            self._said[topic] = Word(online)
            self._changed.add(topic)
        # A frame brings its input back. A repeat of the retained "offline" must not undo that.
        is_repeat = message.retained and not online and known not in (None, Word.ONLINE)
        affected = []
        for input, region in self._inputs.get(topic, {}).items():
            input.liveness.vouched = self._vouches_for(input)
            if is_repeat and not isinstance(input, TimedInput):
                continue
            if not (online and self.is_offline(input.availability_topics, old=True)):
                affected.append((region, input))
        return affected

    def _vouches_for(self, input: Input) -> bool:
        for topic in input.availability_topics:
            # zigbee2mqtt's bridge is online whether or not a sensor's battery is dead.
            if self._said.get(topic) is Word.ONLINE and not topic.endswith("/bridge/state"):
                return True
        return False

    def records(self) -> dict[str, bytes]:
        return {_DEVICE + topic: bytes([word]) for topic, word in self._said.items()}

    def changes(self) -> dict[str, bytes | None]:
        changes: dict[str, bytes | None] = {}
        for topic in self._changed:
            changes[_DEVICE + topic] = bytes([self._said[topic]]) if topic in self._said else None
        self._changed.clear()
        return changes

    def restore(self, records: Mapping[str, bytes]) -> None:
        for key, record in records.items():
            if key.startswith(_DEVICE):
                self._said[key.removeprefix(_DEVICE)] = Word(record[0])

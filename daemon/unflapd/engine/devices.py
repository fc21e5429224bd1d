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

_KEY_PREFIX = "#device "


class DeviceStatus(enum.IntEnum):
    """The numbers are stored."""

    OFFLINE = 0
    ONLINE = 1
    WAS_OFFLINE = 2  # before the daemon was away


class Devices:
    def __init__(self, limit: int) -> None:
        """`limit` bounds the topics that are remembered although they speak for no input yet."""
        self._statuses: dict[str, DeviceStatus] = {}
        self._inputs: dict[str, dict[Input, Region[Any]]] = {}
        self._unsaved: set[str] = set()
        self._limit = limit

    def is_offline(self, topics: tuple[str, ...], retained: bool) -> bool:
        """Whether one of these topics says so. A `retained` reading proves no return."""
        for topic in topics:
            status = self._statuses.get(topic)
            if status is DeviceStatus.OFFLINE:
                return True
            if status is DeviceStatus.WAS_OFFLINE and retained:
                return True
        return False

    def hear(self, topic: str, online: bool, message: Message) -> list[tuple[Region[Any], Input]]:
        """Returns the inputs whose device has gone, or is back."""
        before = self._statuses.get(topic)
        if online and before is DeviceStatus.ONLINE:
            return []
        if message.stale and before is not None:
            return []
        if len(self._statuses) < self._limit or topic in self._inputs:
            self._statuses[topic] = DeviceStatus(online)
            self._unsaved.add(topic)

        was_offline = before in (DeviceStatus.OFFLINE, DeviceStatus.WAS_OFFLINE)
        repeats_offline = message.retained and was_offline and not online
        affected = []
        for input, region in self._inputs.get(topic, {}).items():
            input.liveness.vouched = self._vouches_for(input)
            if repeats_offline and not isinstance(input, TimedInput):
                continue  # a frame may have brought it back since
            if online and self.is_offline(input.availability_topics, retained=True):
                continue  # by another of its topics
            affected.append((region, input))
        return affected

    def resume(self) -> None:
        """The daemon has been away."""
        for topic, status in self._statuses.items():
            if status is DeviceStatus.OFFLINE:
                self._statuses[topic] = DeviceStatus.WAS_OFFLINE
                self._unsaved.add(topic)

    def attach(self, region: Region[Any], input: Input) -> None:
        for topic in input.availability_topics:
            self._inputs.setdefault(topic, {})[input] = region
        input.liveness.vouched = self._vouches_for(input)

    def detach(self, input: Input) -> None:
        for topic in set(input.availability_topics):
            del self._inputs[topic][input]
            if not self._inputs[topic]:
                del self._inputs[topic]
                self._statuses.pop(topic, None)
                self._unsaved.add(topic)

    def _vouches_for(self, input: Input) -> bool:
        for topic in input.availability_topics:
            # zigbee2mqtt's bridge is online whether or not a sensor's battery is dead.
            is_bridge = topic.endswith("/bridge/state")
            if self._statuses.get(topic) is DeviceStatus.ONLINE and not is_bridge:
                return True
        return False

    # Storing.

    def snapshot(self) -> dict[str, bytes]:
        return {_KEY_PREFIX + topic: bytes([status]) for topic, status in self._statuses.items()}

    def checkpoint(self) -> dict[str, bytes | None]:
        changes: dict[str, bytes | None] = {}
        for topic in self._unsaved:
            if topic in self._statuses:
                changes[_KEY_PREFIX + topic] = bytes([self._statuses[topic]])
            else:
                changes[_KEY_PREFIX + topic] = None
        self._unsaved.clear()
        return changes

    def restore(self, records: Mapping[str, bytes]) -> None:
        for key, record in records.items():
            if key.startswith(_KEY_PREFIX):
                self._statuses[key.removeprefix(_KEY_PREFIX)] = DeviceStatus(record[0])

"""What each availability topic last said, and the inputs that it speaks for.

It is stored, since many devices do not retain their "offline". A *gate* is an availability topic
with its named levels filled in: one for each device, or one for all.

A stored "offline" may have been followed by an "online" that the daemon missed. So after an
absence it is only believed against retained readings, until the broker or the device repeats it.
"""

import enum
from collections.abc import Mapping

from unflapd.engine.inputs import Input
from unflapd.messages import Message

_DEVICE = "#device "


class Word(enum.IntEnum):
    OFFLINE = 0
    ONLINE = 1
    WAS_OFFLINE = 2  # before the daemon was away


class Devices:
    def __init__(self, limit: int) -> None:
        self._said: dict[str, Word] = {}
        self._inputs: dict[str, dict[Input, None]] = {}
        self._changed: set[str] = set()
        self._limit = limit

    def bars(self, gates: tuple[str, ...], old: bool) -> bool:
        """Whether a device behind these gates is offline. An `old` reading proves no return."""
        said = [*map(self._said.get, gates)]
        return Word.OFFLINE in said or (old and Word.WAS_OFFLINE in said)

    def resume(self) -> None:
        for gate, word in self._said.items():
            if word is Word.OFFLINE:
                self._said[gate] = Word.WAS_OFFLINE
                self._changed.add(gate)

    def attach(self, input: Input) -> None:
        for gate in input.gates:
            self._inputs.setdefault(gate, {})[input] = None
        input.vouched = self._vouch_for(input)

    def detach(self, input: Input) -> None:
        for gate in {*input.gates}:
            del self._inputs[gate][input]
            if not self._inputs[gate]:
                del self._inputs[gate]
                self._said.pop(gate, None)
                self._changed.add(gate)

    def hear(self, gate: str, online: bool, message: Message) -> None:
        known = self._said.get(gate)
        if (online and known is Word.ONLINE) or (message.stale and known is not None):
            return
        if len(self._said) < self._limit or gate in self._inputs:
            self._said[gate] = Word(online)
            self._changed.add(gate)
        # A frame brings its input back. A repeat of the retained "offline" must not undo that.
        repeated = message.retained and not online and known not in (None, Word.ONLINE)
        for input in self._inputs.get(gate, ()):
            if repeated and not input.feed.source.timed:
                continue
            if not online or not self.bars(input.gates, old=True):
                input.region.hear_of_device(input, online, self._vouch_for(input), message)

    def _vouch_for(self, input: Input) -> bool:
        # zigbee2mqtt's bridge is online whether or not a sensor's battery is dead.
        own = (gate for gate in input.gates if not gate.endswith("/bridge/state"))
        return Word.ONLINE in map(self._said.get, own)

    def records(self) -> dict[str, bytes]:
        return {_DEVICE + gate: bytes([word]) for gate, word in self._said.items()}

    def changes(self) -> dict[str, bytes | None]:
        changed, self._changed, said = self._changed, set(), self._said
        return {_DEVICE + gate: bytes([said[gate]]) if gate in said else None for gate in changed}

    def restore(self, stored: Mapping[str, bytes]) -> None:
        own = ((key, value) for key, value in stored.items() if key.startswith(_DEVICE))
        self._said = {key.removeprefix(_DEVICE): Word(value[0]) for key, value in own}

"""What each availability topic last said, and the inputs that it speaks for.

It is stored, since many devices do not retain their "offline". A *gate* is an availability topic
with its named levels filled in: one for each device, or one for all.
"""

from collections.abc import Mapping

from unflapd.engine.inputs import Input
from unflapd.messages import Message

_DEVICE = "#device "


class Devices:
    def __init__(self, limit: int) -> None:
        self._online: dict[str, bool] = {}
        self._inputs: dict[str, dict[Input, None]] = {}
        self._changed: set[str] = set()
        self._limit = limit

    def allows(self, gates: tuple[str, ...]) -> bool:
        return all(self._online.get(gate, True) for gate in gates)

    def attach(self, input: Input) -> None:
        for gate in input.gates:
            self._inputs.setdefault(gate, {})[input] = None
        input.vouched = self._vouch_for(input)

    def detach(self, input: Input) -> None:
        for gate in {*input.gates}:
            del self._inputs[gate][input]
            if not self._inputs[gate]:
                del self._inputs[gate]
                self._online.pop(gate, None)
                self._changed.add(gate)

    def hear(self, gate: str, online: bool, message: Message) -> None:
        # A reading brings an input back. A repeat of the retained "offline" must not undo that.
        known = self._online.get(gate)
        repeated = known == online and (online or message.retained)
        if repeated or (message.stale and known is not None):
            return
        if len(self._online) < self._limit or gate in self._inputs:
            self._online[gate] = online
            self._changed.add(gate)
        for input in self._inputs.get(gate, ()):
            if not online or self.allows(input.gates):
                vouched = self._vouch_for(input)
                input.region.hear_of_device(input, online, vouched, message.time, message.clock)

    def _vouch_for(self, input: Input) -> bool:
        # zigbee2mqtt's bridge is online whether or not a sensor's battery is dead.
        own = (gate for gate in input.gates if not gate.endswith("/bridge/state"))
        return any(map(self._online.get, own))

    def records(self) -> dict[str, bytes]:
        return {_DEVICE + gate: bytes([online]) for gate, online in self._online.items()}

    def changes(self) -> dict[str, bytes | None]:
        changed, self._changed, online = self._changed, set(), self._online
        return {
            _DEVICE + gate: bytes([online[gate]]) if gate in online else None for gate in changed
        }

    def restore(self, stored: Mapping[str, bytes]) -> None:
        own = ((key, value) for key, value in stored.items() if key.startswith(_DEVICE))
        self._online = {key.removeprefix(_DEVICE): bool(value[0]) for key, value in own}

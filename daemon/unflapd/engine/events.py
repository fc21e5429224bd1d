"""What the engine reports. Times are seconds since the epoch."""

from typing import TypeAlias

import msgspec

from unflap.arrays import Box
from unflapd.messages import Mark


class Alert(msgspec.Struct, frozen=True, gc=False):
    """A change of state. `frame`, `mark` and `time` belong to the frame where it happened."""

    id: str
    episode: str
    region: str
    state: str
    previous: str | None
    frame: int
    mark: Mark
    time: float
    delay: int
    forced: bool
    box: Box | None


class State(msgspec.Struct, frozen=True, gc=False):
    region: str
    state: str
    since: float


class Decided(msgspec.Struct, frozen=True, gc=False):
    region: str
    frame: int
    state: str
    delay: int
    forced: bool


class Appeared(msgspec.Struct, frozen=True, gc=False):
    """A region's first frame has come."""

    region: str
    labels: tuple[str, ...]


class Availability(msgspec.Struct, frozen=True, gc=False):
    region: str
    online: bool


class Forgotten(msgspec.Struct, frozen=True, gc=False):
    """A region left the config, or was silent for too long."""

    region: str


class Rejected(msgspec.Struct, frozen=True, gc=False):
    topic: str
    reason: str


class Gap(msgspec.Struct, frozen=True, gc=False):
    """`seq` skipped ahead: frames were lost before they came here."""

    region: str
    lost: int


Event: TypeAlias = Alert | State | Decided | Appeared | Availability | Forgotten | Rejected | Gap

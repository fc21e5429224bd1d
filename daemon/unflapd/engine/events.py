"""What the engine reports. Times are seconds since the epoch."""

from typing import TypeAlias

import msgspec

from unflap.arrays import Box, Floats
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
    decided: float = 0.0  # when the alert was raised
    lasted: float | None = None  # seconds in the previous state
    reason: str = ""
    muted: bool = False
    picture: Floats | None = None  # the grid on which it was decided


class State(msgspec.Struct, frozen=True, gc=False):
    region: str
    state: str
    since: float
    episode: str | None = None
    reason: str = ""
    muted_until: float | None = None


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
    name: str | None = None
    device_class: str | None = None
    learns: bool = False  # it has something for `relearn` to drop


class Availability(msgspec.Struct, frozen=True, gc=False):
    region: str
    online: bool
    time: float = 0.0


class Forgotten(msgspec.Struct, frozen=True, gc=False):
    """A region left the config, or was silent for too long."""

    region: str


class Rejected(msgspec.Struct, frozen=True, gc=False):
    topic: str
    reason: str
    time: float = 0.0
    region: str | None = None


class Missed(msgspec.Struct, frozen=True, gc=False):
    """A near miss: from `time` to `until` a change was on its way, and then it fell back."""

    region: str
    time: float
    until: float
    reason: str


class Disputed(msgspec.Struct, frozen=True, gc=False):
    """Somebody says that an alert was wrong."""

    region: str
    alert_id: str
    time: float


class Gap(msgspec.Struct, frozen=True, gc=False):
    """`seq` skipped ahead: frames were lost before they came here."""

    region: str
    lost: int


Event: TypeAlias = (
    Alert
    | State
    | Decided
    | Appeared
    | Availability
    | Forgotten
    | Rejected
    | Missed
    | Disputed
    | Gap
)

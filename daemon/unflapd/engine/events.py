"""What the engine reports. Times are seconds since the epoch."""

import enum
from typing import TypeAlias

import msgspec

from unflap.arrays import Box, Floats
from unflapd.payloads.messages import Mark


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
    reason: str = ""  # why it is offline


class Health(enum.StrEnum):
    LIVE = "live"
    SILENT = "silent"  # its reading still counts
    LOST = "lost"


LIVE = Health.LIVE  # for the paths that every reading takes, as an enum's members are slow to get


class InputHealth(msgspec.Struct, frozen=True, gc=False):
    """Of one input among several. For a region's only input, `Availability` says it all."""

    region: str
    input: str
    health: Health
    time: float
    reason: str = ""


class Forgotten(msgspec.Struct, frozen=True, gc=False):
    """A region left the config, or was silent for too long."""

    region: str
    time: float = 0.0


class Rejected(msgspec.Struct, frozen=True, gc=False):
    topic: str
    reason: str
    time: float = 0.0
    region: str | None = None
    count: int = 1  # the history counts repeats


class NearMiss(msgspec.Struct, frozen=True, gc=False):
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


class FramesLost(msgspec.Struct, frozen=True, gc=False):
    """`seq` skipped ahead: frames were lost before they came here."""

    region: str
    lost: int


class Stepped(msgspec.Struct, frozen=True, gc=False):
    """The system's time was set. Times from before need `seconds` added."""

    seconds: float


class Restart(msgspec.Struct, frozen=True, gc=False):
    """News of the daemon itself, which only the history has."""

    time: float
    reason: str  # started, stopped, reloaded, connected, reconnected or recording
    away: float = 0.0  # seconds before `time` of which nothing is known


Event: TypeAlias = (
    Alert
    | State
    | Decided
    | Appeared
    | Availability
    | Forgotten
    | Rejected
    | NearMiss
    | Disputed
    | FramesLost
    | InputHealth
    | Stepped
    | Restart
)

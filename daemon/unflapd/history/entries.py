"""What the history holds. These types are the stored format, apart from the engine's own.

Structs are stored by position, so add fields at the end, with defaults. `time` is seconds since
the epoch, and `clock` is the engine's. `order` counts the rows and notes of one segment, and says
which came first among those of equal clock.
"""

import struct
from datetime import datetime
from functools import cache
from typing import Any, Literal, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from unflap.arrays import Box, Shape

Rows: TypeAlias = NDArray[Any]  # of `row_type`
ChannelKey: TypeAlias = tuple[str, str, str, bool]

LISTED = 500  # the most entries of one kind that the page is given at once

# The bits of a row's `flags`. The lowest two are the QoS.
QOS, RETAINED, STALE, ON_OFF, END = 3, 4, 8, 16, 32
MORE = 64  # the next row came in the same message
BLANK = 128  # the frame itself was missing, not only its evidence
TIMER = 1  # in a row of the level: it changed without a reading


@cache
def row_type(width: int) -> np.dtype[Any]:
    """One reading of `width` numbers."""
    head = [("input", "<u4"), ("order", "<u4"), ("time", "<f8"), ("clock", "<f8")]
    return np.dtype([*head, ("waited", "<f4"), ("flags", "u1"), ("values", "<f8", (width,))])


@cache
def row_packer(width: int) -> struct.Struct:
    """Packs one `row_type`, several times faster than numpy does."""
    return struct.Struct(f"<IIddfB{width}d")


def local_time(time: float) -> str:
    return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}"


class Stored(msgspec.Struct, array_like=True, gc=False):
    pass


class Channel(Stored, tag="channel"):
    """Says what the rows with this `number` are. Each segment numbers its inputs afresh.

    A row of "evidence" holds a cost for each label, one of "label" a reading for each label, and
    one of "level" the region's level and its slope.
    """

    region: str
    number: int
    kind: Literal["number", "on_off", "label", "evidence", "level"]
    width: int
    topic: str
    selector: str  # the part of the payload that was read
    scorer: str  # a fingerprint of what made the evidence; empty if that cannot be decoded again
    shape: Shape  # of the frames
    labels: tuple[str, ...]
    timed: bool
    state: str | None  # the region's, when the input was first heard in this segment
    since: float

    @property
    def key(self) -> ChannelKey:
        """The same in every segment."""
        return self.region, self.topic, self.selector, self.kind == "level"


class Overview(Stored, tag="overview"):
    """A few points that sum up an input's many rows, so that a long span need not read them."""

    region: str
    number: int
    points: bytes
    rows: int


class Published(Stored, tag="alert"):
    region: str
    id: str
    episode: str
    state: str
    previous: str | None
    time: float
    decided: float
    lasted: float | None
    reason: str
    forced: bool
    muted: bool
    frame: int
    picture: bool = False
    seq: int | None = None
    ts: int | float | str | None = None


class Changed(Stored, tag="state"):
    """A change of state without an alert. None is a region that was forgotten."""

    region: str
    time: float
    state: str | None


class Online(Stored, tag="online"):
    region: str
    time: float
    online: bool


class NearMiss(Stored, tag="near miss"):
    region: str
    time: float
    until: float
    reason: str


class Refused(Stored, tag="refusal"):
    region: str  # empty if the message belonged to none
    time: float
    topic: str
    reason: str
    count: int = 1


class Picture(Stored):
    region: str
    alert: str
    time: float
    shape: Shape  # of the frame
    thinned: Shape  # of `values`
    values: bytes  # float32
    box: Box | None


class Note(Stored):
    """Something that the engine was told, other than a reading."""

    order: int
    time: float
    clock: float


class Tick(Note, tag="tick"):
    """Timers had run up to here."""


class Told(Note, tag="message"):
    """An availability message, or a command."""

    topic: str
    payload: bytes
    flags: int
    waited: float = 0.0


class Restart(Note, tag="restart"):
    reason: Literal["started", "stopped", "reloaded", "connected", "reconnected", "recording"]
    away: float = 0.0  # seconds for which the broker could not be heard

    @property
    def is_news(self) -> bool:
        """A first connection follows every start, and "recording" only ends a gap."""
        return self.reason not in ("connected", "recording")


Entry: TypeAlias = Channel | Overview | Published | Changed | Online | NearMiss | Refused
AnyNote: TypeAlias = Tick | Told | Restart


class JournalChunk(Stored):
    """One write to the journal."""

    time: float = 0.0
    clock: float = 0.0
    rows: dict[int, bytearray] = {}  # by width
    entries: list[Entry] = []
    notes: list[AnyNote] = []
    pictures: list[Picture] = []
    snapshot: dict[str, bytes] | None = None  # the engine's records, in a segment's first chunk

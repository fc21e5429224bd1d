"""All that an engine can be told. `Message` and `Time` are in `unflapd.payloads.messages`."""

from collections.abc import Mapping
from typing import TypeAlias

import msgspec

from unflap.arrays import Floats
from unflapd.payloads.messages import Frames, Message, Time


class Address(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """Where readings go that have been read from their payloads already."""

    source: int  # its place in the config
    topic: str
    zone: str | None = None  # the frames are this zone's part
    names_region: bool = False  # `topic` is no topic but the region's name, as in a table


class Reading(msgspec.Struct, gc=False):
    """Frames from a file or the history. The other fields are those of a `Message`."""

    address: Address
    frames: Frames
    time: float
    clock: float
    retained: bool = False
    waited: float = 0.0
    qos: int = 1
    stale: bool = False
    times: Floats | None = None  # of each frame of a table, in which there are no silences
    following: "Reading | None" = None  # from the same message, for another input of the region


class Snapshot(msgspec.Struct, gc=False):
    """Go on from stored records. It must be an engine's first item."""

    records: Mapping[str, bytes]
    time: float


class Adoption(msgspec.Struct, gc=False):
    """Subscribers know a region in a state that the store does not. Go on from that."""

    time: float
    clock: float
    region: str
    state: str
    since: float
    episode: str | None


class Rewind(msgspec.Struct, gc=False):
    """Set the clock back for these regions alone, until the next `Freeze`. See `rewinding`."""

    time: float
    clock: float
    regions: tuple[str, ...]
    seconds: float
    since: float  # the time to which that takes them


class Freeze(msgspec.Struct, gc=False):
    """Until the next of its kind, these regions are those whose time stands still."""

    time: float
    clock: float
    regions: tuple[str, ...] = ()


class End(msgspec.Struct, gc=False):
    """The recording is over. What is undecided stays so. It must be an engine's last item."""

    wait_from: float | None = None  # the present time, if the last changes are to run their course


Arrival: TypeAlias = Message | Reading
Note: TypeAlias = Message | Time | Adoption | Rewind | Freeze  # what a trace keeps as it came
Item: TypeAlias = Note | Reading | Snapshot | End

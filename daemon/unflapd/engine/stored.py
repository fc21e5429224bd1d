"""The stored form, format 3: one record for each region, and a few others.

These types are the format, and the working types are not: `saving` and `loading` copy between
them. Fields go by position, so add one at the end, with a default. Any other change takes a new
format, and a step in `migration`.
"""

import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import msgspec

# A record's key is a region's name, or starts with #, which no name holds. None deletes it.
Records: TypeAlias = dict[str, bytes | None]

FORMAT = 3
CLOCK = "#clock"

Ts: TypeAlias = int | float | str | None
Stamp: TypeAlias = tuple[float, int, int | None, Ts]  # time, frame, seq, ts
OpenFrame: TypeAlias = tuple[float, int | None, Ts, bool]  # time, seq, ts, end
Cause: TypeAlias = tuple[int, str]
Account: TypeAlias = tuple[Cause, float, float, bool]  # seconds, span, had help
Pause: TypeAlias = tuple[int, int, bool]  # seconds into the cycle, length, unused
PowerRun: TypeAlias = tuple[float, float, bool, list[Pause], float]  # start, stop, unused, peak


class Stored(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    pass


class Published(Stored):
    born: float
    frames: int
    online: bool | None
    online_since: float
    state: str | None
    since: float
    reason: str
    episode: str | None
    last_alert: str | None
    muted_until: float | None = None


class Liveness(Stored):
    heard: float | None
    first_heard: float
    last_pause: float
    newer_pause: float
    older_pause: float
    period_began: float
    lossy: bool
    offline_since: float = math.inf
    dropped_at: float = math.inf
    missing_since: float = math.inf
    unconfirmed_at: float = math.inf


class Lateness(Stored):
    sent: float | None
    waited: float
    away: float
    budget: float
    overcounted: float
    span: float
    ahead: float


class Rise(Stored, tag="rise"):
    past: list[tuple[float, float]]
    overdue: float = 0.0
    interrupted: bool = False


class Nearest(Stored, tag="nearest"):
    latest: dict[int, tuple[float, float]]


class Cycle(Stored, tag="cycle"):
    runs: list[PowerRun]
    watts: float
    clock: float | None
    spacings: list[int]
    unused: float
    waits: tuple[float, float]


class Sightings(Stored):
    began: float | None
    counts_from: float
    is_whole: bool
    last: tuple[float, float] | None
    lengths: list[int]


class Reading(Stored):
    """Of an input that counts seconds."""

    value: float | None
    on_off: bool
    evidence: tuple[float, ...] | None
    since: float
    meter: Rise | Nearest | Cycle | None = None
    lateness: Lateness | None = None
    outdated: float | None = None
    reported: str = "live"
    gave_way: bool = False
    until: float = math.inf
    confirmed_at: float = math.inf
    outage: float = 0.0
    sightings: Sightings | None = None
    is_met: bool = False


class Input(Stored):
    topic: str
    meaning: str  # of the value, the meter and the scorer's memory
    shape: tuple[int, ...]
    liveness: Liveness
    reading: Reading | None = None
    memory: bytes = b""  # the scorer's
    numbering: tuple[int | None, bytes, bytes] | None = None  # seq, recent frames and messages
    unit: str = ""  # to which its readings were converted


class Row(Stored, tag="frames"):
    decoder: bytes  # as `DecoderBank.save` writes it
    penalty: float  # under which its running costs were reached
    undecided: list[OpenFrame | None]
    first_evidence: int | None


class Pending(Stored):
    time: float
    began: float
    cause: Cause
    cause_since: float
    seconds: list[tuple[Cause, float]]
    first_spoke: dict[int, float]
    peak: float = 0.0
    peak_time: float = 0.0
    at_peak: Account | None = None


class Motion(Stored):
    """Of a level that is not at rest."""

    costs: list[float]
    rested: int
    stamp: Stamp | None
    paths: list[list[tuple[int, Stamp | None]]]
    clock: float
    due: float
    pending: Pending | None
    overtaken: Stamp | None = None


class Level(Stored, tag="seconds"):
    label: int
    rates: tuple[float, ...]
    motion: Motion | None = None
    ahead: float = 0.0
    inside_until: float = 0.0  # no longer written: a day after the last sign behind a door
    backlog_until: float = 0.0
    reported: int = 0
    stays: dict[int, int] = {}


class Record(Stored):
    format: int
    states: str  # what the decoder's numbers stand for
    published: Published
    inputs: list[Input]
    decoder: Row | Level | None


encode = msgspec.msgpack.Encoder(enc_hook=float).encode
decode = msgspec.msgpack.Decoder(Record).decode


def region_names(records: Mapping[str, bytes]) -> Iterator[str]:
    return (key for key in records if not key.startswith("#"))

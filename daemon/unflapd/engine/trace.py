"""What an engine was told and what it made of that, as plain data.

The history stores a trace and gives one back, and `replay` returns one. The page, the report,
"what if" and `tune` all read it, so they cannot tell different stories.

    series   Each input's readings, and each region's level. A number is kept as it was read, so
             that any threshold can be tried on it. A grid is kept as its cost for each label.
    notes    All other items that made a difference. With the readings, they can be played again.
    events   What came out.
    runs     Every step of the decoders, for the check against offline decoding.

Rows are packed as they come, since that is done for every frame.
"""

import math
import struct
from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from unflap.arrays import Floats, Shape
from unflapd.engine.events import Alert, Event
from unflapd.engine.feed import Feed, input_name
from unflapd.engine.items import Note
from unflapd.engine.stats import Stats

Rows: TypeAlias = NDArray[Any]  # of `row_type`
ChannelKind: TypeAlias = Literal["number", "label", "evidence", "level"]

PICTURE_SIDE = 64


class Flag:
    """The bits of a row's `flags`."""

    QOS = 3
    RETAINED = 4
    STALE = 8
    ON_OFF = 16
    END = 32
    MORE = 64  # the channel's next row came in the same message
    BLANK = 128  # the frame itself was missing, not only its evidence
    FOLLOWED = 256  # by another input's reading from the same message
    IGNORED = 512  # a retained value that was no news


@cache
def row_type(width: int) -> np.dtype[Any]:
    """One frame of `width` numbers.

    `order` says which came first among rows and notes of one clock. `sent` is the device's own
    time, and `level` the region's after the frame; either is NaN where there is none.
    """
    numbers = [(name, "<f8") for name in ("order", "time", "clock", "waited", "sent", "level")]
    return np.dtype([*numbers, ("flags", "<u2"), ("values", "<f8", (width,))])


@cache
def row_packer(width: int) -> struct.Struct:
    """Packs one `row_type`, several times faster than numpy does."""
    return struct.Struct(f"<6dH{width}d")


class Channel(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """Says what the rows of a series hold.

    A "number" is one number, a "label" a number for each label, and "evidence" a cost for each
    label. A "level" is the level of a region that counts seconds, and its slope.
    """

    region: str
    kind: ChannelKind
    labels: tuple[str, ...]
    timed: bool
    topic: str = ""
    selector: str = ""  # the part of the payload that was read
    scoring: str = ""  # `Feed.scoring`, of the evidence
    shape: Shape = ()  # of the frames

    @property
    def input_name(self) -> str:
        return input_name(self.topic, self.selector)

    @property
    def width(self) -> int:
        if self.kind == "number":
            return 1
        return len(self.labels)


@dataclass(eq=False)
class Run:
    """A region's decoding, from one start of its decoder to the next."""

    region: str
    sources: list[int]  # of its inputs, as places in the trace's `feeds`
    began: float
    start: list[float]  # the running costs before the first step
    first_frame: int  # the region's number for it
    jpeg: bool = False  # the frames that it holds came as JPEG


@dataclass(eq=False)
class FrameRun(Run):
    shape: Shape = ()  # of one of `values`
    holds_frames: bool = False  # or else their costs
    values: bytearray = field(default_factory=bytearray)  # float64
    steps: bytearray = field(default_factory=bytearray)  # float64: time, clock, ends its sequence
    verdicts: bytearray = field(default_factory=bytearray)  # int64: label, delay, forced


@dataclass(eq=False)
class TimedRun(Run):
    """Its steps are stretches of time in which the rates were constant."""

    label: int = 0  # the one that was certain at the start
    steps: "array[float]" = field(default_factory=lambda: array("d"))  # time, clock, frame, rates
    # Each change's label, the step with which it began, when it was decided, and if it was forced.
    changes: list[tuple[int, int, float, bool]] = field(default_factory=list)
    # If frames are kept: the time, the clock and the number of each, and None where none counted.
    readings: list[tuple[float, float, int, Floats | None]] = field(default_factory=list)
    # How it stood at its end.
    end_clock: float = 0.0
    end_frame: int = 0
    first_open: int | None = None  # the step from which nothing was decided
    was_ended: bool = False  # by its sender


class Trace:
    def __init__(
        self, keeps_series: bool = True, keeps_runs: bool = False, keeps_frames: bool = False
    ) -> None:
        """With `keeps_frames`, runs hold the frames themselves."""
        self.keeps_series = keeps_series
        self.keeps_runs = keeps_runs
        self.keeps_frames = keeps_frames
        self.series: defaultdict[Channel, bytearray] = defaultdict(bytearray)
        self.notes: list[tuple[int, Note]] = []  # each with its order
        self.events: list[Event] = []
        self.runs: list[FrameRun | TimedRun] = []
        # Once it has ended.
        self.feeds: list[Feed] = []
        self.stats = Stats()
        # Only notes and the inputs of shared regions move it on, so it mostly packs to nothing.
        self.order = 0

    def rows(self, channel: Channel) -> Rows:
        """A view. Nothing may be added while it lives."""
        return np.frombuffer(self.series[channel], row_type(channel.width))

    def next_order(self) -> int:
        """One that lies after all rows so far, and before all later ones."""
        self.order += 2
        return self.order - 1

    def note(self, item: Note) -> None:
        if self.keeps_series:
            self.notes.append((self.next_order(), item))

    def add_events(self, events: list[Event]) -> None:
        for event in events:
            if type(event) is Alert and event.picture is not None and not event.box:
                event = _with_small_picture(event, event.picture)
            self.events.append(event)

    def cut(self) -> "Trace":
        """Take out the series, notes and events so far, as a trace of their own."""
        part = Trace()
        part.series = self.series
        part.notes = self.notes
        part.events = self.events
        self.series = defaultdict(bytearray)
        self.notes = []
        self.events = []
        return part

    def extend(self, later: "Trace") -> None:
        for channel, rows in later.series.items():
            self.series[channel] += rows
        self.notes += later.notes
        self.events += later.events


def costs_by_label(feed: Feed, costs: Floats) -> Floats:
    """`places` has nine states for each pixel, so only its margin is kept."""
    if costs.shape[1] == len(feed.labels):
        return costs
    return np.column_stack([feed.model.margin(costs), np.zeros(len(costs))])


def thin_grid(frame: Floats) -> Floats:
    """At most `PICTURE_SIDE` values along each axis."""
    slices = []
    for side in frame.shape:
        step = math.ceil(side / PICTURE_SIDE)
        slices.append(slice(None, None, step))
    return frame[tuple(slices)]


def _with_small_picture(alert: Alert, picture: Floats) -> Alert:
    if max(picture.shape) <= PICTURE_SIDE:
        return alert
    return msgspec.structs.replace(alert, picture=thin_grid(picture).copy())

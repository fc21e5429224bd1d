"""What is asked of a recording, what it yields, and how single frames are gathered into chunks."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from unflap.arrays import Floats, Ints, Shape, describe_shape
from unflapd.config import Source
from unflapd.config.topics import REGION, named_levels
from unflapd.engine import End
from unflapd.payloads.batches import is_shapeless, join
from unflapd.payloads.messages import Frames, Message, Refusal, Time
from unflapd.recordings.truth import UNLABELLED

CHUNK_FRAMES = 2**13
CHUNK_VALUES = 2**18


class Selection(NamedTuple):
    """How to read a file. Columns, or JSON keys, that are None are chosen by name and content."""

    label: str | None = None
    columns: tuple[str, ...] | None = None  # names, ranges (T1..T16) or patterns (P*)
    encoding: str | None = None  # of a text file; UTF-8 by default
    by: tuple[str, ...] | None = None  # the columns that make a region's name
    time: str | None = None  # a column, perhaps with its unit: `uptime:ms`
    only: tuple[str, ...] | None = None  # patterns for the series or topics that are read
    topic: str | None = None  # columns that are named like its topic levels fill them
    entity_sources: tuple[Source, ...] = ()  # they take the states of Home Assistant's export

    def for_source(self, source: Source) -> "Selection":
        if named_levels(source.topic) == [REGION] and source.region is None:
            return self._replace(topic=None)  # the topic says no more than the region's name
        return self._replace(topic=source.topic)


class Chunk(NamedTuple):
    """Consecutive frames of one region."""

    region: str
    frames: Frames
    labels: Ints | None = None  # places in `Recording.labels`; negative where unlabelled
    times: Floats | None = None  # seconds since the epoch; they may repeat or step back
    is_topic: bool = False  # `region` is a topic, of which the source makes the region's name


Item = Chunk | Message | Time | End


def frames_per_chunk(values_per_frame: int) -> int:
    return max(1, min(CHUNK_FRAMES, CHUNK_VALUES // max(1, values_per_frame)))


class _Piece(msgspec.Struct, gc=False):
    frames: Frames
    truth: Sequence[int] | None  # a label's index for each frame
    time: float  # NaN if it has none


class Gatherer:
    """Collects frames that are read one at a time."""

    def __init__(self) -> None:
        self._pieces: dict[str, list[_Piece]] = defaultdict(list)
        self._shapes: dict[str, Shape] = {}
        self._last_times: dict[str, float] = {}
        self._frame_count = 0
        self._value_count = 0

    @property
    def is_full(self) -> bool:
        return self._frame_count >= CHUNK_FRAMES or self._value_count >= CHUNK_VALUES

    def add(
        self, region: str, frames: Frames, truth: Sequence[int] | None, time: float = math.nan
    ) -> None:
        shape = frames.values.shape[1:]
        if shape != self._shapes.get(region) and not is_shapeless(frames):
            first_shape = self._shapes.setdefault(region, shape)
            if shape != first_shape:
                cause = f"found {describe_shape(shape)} after {describe_shape(first_shape)}"
                raise Refusal("shape", cause)
        self._pieces[region].append(_Piece(frames, truth, time))
        self._frame_count += len(frames.values)
        self._value_count += frames.values.size

    def take(self) -> Iterator[Chunk]:
        for region, pieces in self._pieces.items():
            yield self._chunk(region, pieces)
        self._pieces.clear()
        self._frame_count = 0
        self._value_count = 0

    def _chunk(self, region: str, pieces: list[_Piece]) -> Chunk:
        frames = join([piece.frames for piece in pieces])
        shape = self._shapes.get(region)
        if shape and frames.values.ndim == 1:  # all of this chunk is missing
            frames.values = np.full((len(frames.values), *shape), np.nan)

        truth: list[int] = []
        written_times = []
        for piece in pieces:
            count = len(piece.frames.values)
            truth += piece.truth or [UNLABELLED] * count
            written_times += [piece.time] * count
        times = fill_times(np.array(written_times), self._last_times.get(region, math.nan))
        if times is not None:
            self._last_times[region] = times[-1]
        if any(piece.truth for piece in pieces):
            return Chunk(region, frames, np.array(truth, np.int64), times)
        return Chunk(region, frames, None, times)


def fill_times(times: Floats, previous: float) -> Floats | None:
    """A frame with no time takes that of the one before it, or at the start that of the first."""
    has_time = np.isfinite(times)
    if has_time.all():
        return times
    if np.isnan(previous):
        if not has_time.any():
            return None
        previous = times[has_time][0]
    return np.append(previous, times[has_time]).take(np.cumsum(has_time))

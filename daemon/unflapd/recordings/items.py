"""What is asked of a recording, what it yields, and how single frames are gathered into chunks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from unflap.arrays import Floats, Ints, Shape, describe_shape
from unflapd.config import Source
from unflapd.config.topics import REGION, named_levels
from unflapd.engine import End
from unflapd.payloads.batches import join
from unflapd.payloads.messages import Frames, Message, Refusal, Time

CHUNK_FRAMES = 2**13
CHUNK_VALUES = 2**18
Piece = tuple[Frames, Sequence[int] | None, float]  # frames, their labels, and their time or NaN


class Selection(NamedTuple):
    """How to read a file. Columns, or JSON keys, that are None are chosen by name and content."""

    label: str | None = None
    columns: tuple[str, ...] | None = None  # names, ranges (T1..T16) or patterns (P*)
    encoding: str | None = None  # of a text file; UTF-8 by default
    by: tuple[str, ...] | None = None  # the columns that make a region's name
    time: str | None = None  # a column, perhaps with its unit: `uptime:ms`
    only: tuple[str, ...] | None = None  # patterns for the series or topics that are read
    topic: str | None = None  # columns that are named like its levels fill them
    entity_sources: tuple[Source, ...] = ()  # they take the states of Home Assistant's export

    def for_source(self, source: Source) -> "Selection":
        is_plain = named_levels(source.topic) == [REGION] and source.region is None
        return self._replace(topic=None if is_plain else source.topic)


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


class Gatherer:
    """Collects frames that are read one at a time."""

    def __init__(self) -> None:
        self._pieces: dict[str, list[Piece]] = {}
        self._shapes: dict[str, Shape] = {}
        self._latest: dict[str, float] = {}
        self._frames = self._values = 0

    @property
    def full(self) -> bool:
        return self._frames >= CHUNK_FRAMES or self._values >= CHUNK_VALUES

    def add(
        self, region: str, frames: Frames, labels: Sequence[int] | None, time: float = np.nan
    ) -> None:
        if region not in self._pieces:
            self._pieces[region] = []
        found = frames.values.shape[1:]
        # A frame with no observation has no shape of its own.
        if found != self._shapes.get(region) and (found or not np.isnan(frames.values).all()):
            shape = self._shapes.setdefault(region, found)
            if found != shape:
                cause = f"found {describe_shape(found)} after {describe_shape(shape)}"
                raise Refusal("shape", cause)
        self._pieces[region].append((frames, labels, time))
        self._frames += len(frames.values)
        self._values += frames.values.size

    def take(self) -> Iterator[Chunk]:
        taken, self._pieces = self._pieces, {}
        self._frames = self._values = 0
        return (self._chunk(region, pieces) for region, pieces in taken.items())

    def _chunk(self, region: str, pieces: list[Piece]) -> Chunk:
        parts, labels, times = zip(*pieces, strict=True)
        counts = [len(part.values) for part in parts]
        frames = join(list(parts))
        if frames.values.ndim == 1 and (shape := self._shapes.get(region)):
            frames.values = np.full((sum(counts), *shape), np.nan)
        known = None
        if any(labels):
            pairs = zip(labels, counts, strict=True)
            known = np.array([x for own, count in pairs for x in own or [-1] * count], np.int64)
        filled = fill_times(np.repeat(times, counts), self._latest.get(region, np.nan))
        if filled is not None:
            self._latest[region] = filled[-1]
        return Chunk(region, frames, known, filled)


def fill_times(times: Floats, previous: float) -> Floats | None:
    """A frame with no time takes that of the one before it, or at the start of the first."""
    known = np.isfinite(times)
    if known.all():
        return times
    if np.isnan(previous):
        if not known.any():
            return None
        previous = times[known][0]
    return np.append(previous, times[known]).take(np.cumsum(known))

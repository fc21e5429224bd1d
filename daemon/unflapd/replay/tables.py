"""A recording's rows as items for the engine.

For a region that counts frames they go in many at a time, and the file's end ends their sequence.
So an episode that is open there gets its alert.

For a region that counts seconds, each row is a reading that stands until the next, as on MQTT.
A wait that has begun by the last row runs its course, since an export ends with its last change.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from unflap.arrays import Floats, Ints
from unflap.model import NOMINAL_INTERVAL
from unflapd.engine import Address, End, Engine, Feed, Item, Reading
from unflapd.payloads.messages import UNMARKED, Frames, Mark
from unflapd.recordings import Chunk
from unflapd.recordings.items import CHUNK_FRAMES
from unflapd.recordings.time_columns import past_summer_time


class TableRows:
    """Its attributes are complete once all its `items` have been taken."""

    def __init__(self, engine: Engine, feed: Feed) -> None:
        """The rows go to this source, of an engine like the one that they are for."""
        self.has_rows = False
        self.labels: defaultdict[str, list[tuple[Floats, Ints]]] = defaultdict(list)  # with times
        self.untimed: set[str] = set()  # regions whose times are made up
        self.cut_off: set[str] = set()  # regions whose last sequence only the file's end ended
        self._engine = engine
        self._feed = feed
        self._counts: Counter[str] = Counter()
        self._regions: dict[str, list[str]] = {}
        self._last_frames: dict[str, Reading] = {}  # held back, as each may end its sequence
        self._backwards: defaultdict[str, list[Chunk]] = defaultdict(list)
        self._timed: list[tuple[Address, Frames, Floats]] = []

    def items(self, recorded: Iterable[Item | Chunk]) -> Iterator[Item]:
        """All but the rows of a table passes as it is."""
        for item in recorded:
            if not isinstance(item, Chunk):
                yield item
            elif self._runs_backwards(item):
                self._backwards[item.region].append(item)
            else:
                yield from self._take(item)
        for chunks in self._backwards.values():
            for chunk in _oldest_first(chunks):
                yield from self._take(chunk)
        for device, reading in self._last_frames.items():
            mark = reading.frames.marks[0] if reading.frames.marks else UNMARKED
            if not mark.end:
                self.cut_off.update(self._regions[device])
            reading.frames.marks = [msgspec.structs.replace(mark, end=True)]
            yield reading
        if self._timed:
            yield from _in_order_of_time(self._timed)

    def _runs_backwards(self, chunk: Chunk) -> bool:
        """Many exports put the newest row first. A region's first rows tell."""
        if chunk.region in self._backwards:
            return True
        if chunk.times is None or chunk.region in self._counts:
            return False
        steps = np.diff(_turned(chunk.times, np.nan))
        return bool((steps >= 0).all() and steps.any())

    def _take(self, chunk: Chunk) -> Iterator[Reading]:
        device, frames, labels, times, is_topic = chunk
        count = len(frames.values)
        if is_topic:
            names = self._feed.regions_for(device)
            address = Address(self._feed.index, device)
        else:
            names = self._feed.source.regions_of(device)
            address = Address(self._feed.index, device, names_region=True)
        self._regions[device] = names
        self.has_rows = True
        if times is None:
            times = NOMINAL_INTERVAL * (np.arange(count, dtype=np.float64) + self._counts[device])
            self.untimed.update(names)
        self._counts[device] += count
        if labels is None:
            labels = np.full(count, -1)
        for name in names:
            self.labels[name].append((times, labels))

        if not all(self._engine.counts_frames(name, self._feed) for name in names):
            self._timed.append((address, frames, times))
            return
        if device in self._last_frames:
            yield self._last_frames[device]
        if count > 1:
            yield Reading(address, frames.part(slice(-1)), times.item(0), 0.0, times=times[:-1])
        last = frames.part(slice(-1, None))
        last.values = last.values.copy()  # or the whole chunk would be held
        self._last_frames[device] = Reading(
            address, last, times.item(-1), 0.0, times=times[-1:].copy()
        )


def _in_order_of_time(chunks: list[tuple[Address, Frames, Floats]]) -> Iterator[Reading | End]:
    """A reading for each row. They are made one by one, since each takes 40 times a row's room."""
    lengths = [len(times) for _, _, times in chunks]
    owners = np.repeat(np.arange(len(chunks)), lengths)
    rows = np.concatenate([np.arange(length) for length in lengths])
    times = np.concatenate([times for _, _, times in chunks])
    order = np.argsort(times, kind="stable")
    origin = times.item(order[0])
    for first in range(0, len(order), CHUNK_FRAMES):
        some = order[first : first + CHUNK_FRAMES]
        columns = owners[some].tolist(), rows[some].tolist(), times[some].tolist()
        for owner, row, time in zip(*columns, strict=True):
            address, frames, _ = chunks[owner]
            marks = None
            if frames.marks:  # without `seq`: a file has no duplicates
                marks = [Mark(None, frames.marks[row].ts, frames.marks[row].end)]
            reading = Frames(frames.values[row : row + 1], marks, frames.on_off, jpeg=frames.jpeg)
            yield Reading(address, reading, time, time - origin)
    yield End(wait_from=times.item(order[-1]))


def _oldest_first(chunks: list[Chunk]) -> Iterator[Chunk]:
    backwards = slice(None, None, -1)
    latest = np.nan
    for region, frames, labels, times, is_topic in reversed(chunks):
        assert times is not None  # the first chunk has times, and later ones inherit them
        times = _turned(times, latest)
        latest = times[-1]
        if labels is not None:
            labels = labels[backwards]
        yield Chunk(region, frames.part(backwards), labels, times, is_topic)


def _turned(times: Floats, previous: float) -> Floats:
    """Only rows that run forwards show where the hour that comes twice begins again."""
    return past_summer_time(times[::-1], previous)

"""The recent past of one pipeline's regions, within a memory budget.

Every region has a ring of its last scores and decisions, which gets shorter as regions get more.
Pictures are larger, so regions share slots for them once the budget is spent, and a region that
is being watched keeps its slot. A slot also holds the moment of its last alert, since people
come to look only afterwards.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from unflap.arrays import Ints
from unflap.decoding.kernels import COLUMNS
from unflap.scorers.base import IDLE
from unflapd.engine.pipeline import Pipeline, Step
from unflapd.engine.region import Region
from unflapd.web.recording import ALERT, ENTRY, LIVE, SLOT, TALLY, Table, note

BUDGET = 2**24  # bytes, once for the rings and once for the slots
LONGEST, SHORTEST = 128, 16  # frames in a ring
ALERT_SPAN = 32  # frames kept up to an alert
PICTURE_SIDE = 64  # larger grids are thinned, and longer vectors cut
_WATCH = 10.0  # seconds for which a look reserves a slot
_RATE_FRAMES = 64


class Stretch(NamedTuple):
    """Consecutive frames of a region, and the picture of the last one."""

    start: int
    entries: Table
    picture: Table | None
    state: int  # the decoder's, which may say where the event is


class History:
    def __init__(self, pipeline: Pipeline, budget: int = BUDGET) -> None:
        shape, labels = pipeline.layout.shape, pipeline.layout.labels
        self._budget = budget
        self._idle = labels.index(IDLE) if IDLE in labels else -1
        # Every scorer numbers its states label by label.
        self._bounds = np.searchsorted(pipeline.model.transitions.labels, range(len(labels) + 1))
        steps = [slice(None, None, math.ceil(side / PICTURE_SIDE)) for side in shape]
        self._thinned = (slice(None), *(steps if len(shape) != 1 else [slice(PICTURE_SIDE)]))
        self._shape = np.empty((0, *shape))[self._thinned].shape[1:]
        self._pixels, self._is_thinned = math.prod(self._shape), self._shape != shape
        self._owners: dict[int, Region] = {}
        self._tallies = np.zeros(1, TALLY)
        self._entries = np.zeros((1, LONGEST), ENTRY)
        self._slots = np.zeros(1, SLOT)
        self._pictures = np.zeros((1, 2, self._pixels), np.float32)
        self._alerts = np.zeros((1, ALERT_SPAN), ENTRY)

    @property
    def depth(self) -> int:
        """How many frames of each region are kept."""
        return int(self._entries.shape[1])

    def record(self, pipeline: Pipeline, step: Step) -> None:
        rows, frames, stamps, clocks, costs, ends, decisions = step
        if self._is_thinned and stamps:
            frames = np.ascontiguousarray(frames[self._thinned])
        frames = frames.reshape(-1, self._pixels)
        epoch = stamps[0][0] - clocks.item(0) if stamps else 0.0
        while not note(
            rows, frames, clocks, costs, ends, decisions, epoch, self._bounds, self._idle,
            self._tallies, self._entries, self._slots, self._pictures, self._alerts,
        ):  # fmt: skip
            self._adopt(pipeline, rows)

    def end(self, pipeline: Pipeline, row: int, decisions: Ints) -> None:
        if self._owners.get(row) is pipeline.regions[row] and self._tallies["known"][row]:
            self.record(pipeline, _ending([row], decisions))
            # A region always ends before it leaves its row.
            self._tallies["known"][row] = False

    def warm_up(self, pipeline: Pipeline) -> None:
        self.record(pipeline, _ending([], np.empty((0, COLUMNS), np.int64)))

    def activity(self, region: Region, now: float) -> tuple[float | None, int]:
        """Frames a second, and how many flips of the frames alone were not published."""
        if self._owners.get(region.row) is not region:
            return None, 0
        first, stop, flips, changes, *_ = self._tallies.item(region.row)
        depth, rate = self.depth, None
        if (count := min(stop - first, depth, _RATE_FRAMES)) > 1 and region.online:
            oldest, second, newest = (
                self._entries.item(region.row, (stop - back) % depth)[0]
                for back in (count, count - 1, 1)
            )
            # The second term takes over when frames stop, so that the rate then falls.
            rate = (count - 1) / max(newest - oldest, now - second, 1e-3)
        return rate, max(flips - changes, 0)

    def watch(self, region: Region, now: float) -> Table | None:
        """The region's latest picture. Its next ones are kept, whoever else wants the slot."""
        if self._owners.get(region.row) is not region:
            return None
        self._tallies["watched"][region.row] = now + _WATCH
        place = region.row % len(self._slots)
        held = self._slots["live"][place] == region.row + 1
        return self._pictures[place, LIVE].reshape(self._shape) if held else None

    def recent(self, region: Region, now: float) -> Stretch | None:
        if self._owners.get(region.row) is not region:
            return None
        tally = self._tallies[region.row]
        start, entries = _unrolled(self._entries[region.row], tally["first"], tally["next"])
        return Stretch(start, entries, self.watch(region, now), int(tally["state"]))

    def last_alert(self, region: Region) -> tuple[int, Stretch] | None:
        """The frame at which the last episode began, and the frames up to its alert."""
        place = region.row % len(self._slots)
        _, alerted, onset, deciding, state = self._slots.item(place)
        if self._owners.get(region.row) is not region or alerted != region.row + 1:
            return None
        first = max(self._tallies["first"][region.row], deciding + 1 - self.depth)
        start, entries = _unrolled(self._alerts[place], first, deciding + 1)
        picture = self._pictures[place, ALERT].reshape(self._shape)
        return onset, Stretch(start, entries, picture, state)

    def _adopt(self, pipeline: Pipeline, rows: Ints) -> None:
        """Find out whose the unknown rows are. Their regions have counted this batch already."""
        if (needed := int(rows.max()) + 1) > len(self._tallies):
            self._grow(needed + needed // 4)
        labels = pipeline.layout.labels
        for row, count in Counter(rows[~self._tallies["known"][rows]].tolist()).items():
            region, slot = pipeline.regions[row], self._slots[row % len(self._slots)]
            first = region.frames - count
            if self._owners.get(row) is not region or self._tallies["next"][row] != first:
                label = labels.index(region.state) if region.state in labels else 0
                self._owners[row] = region
                self._tallies[row] = first, first, 0, 0, 0.0, 0, label, True
                if slot["alerted"] == row + 1:
                    slot["alerted"] = 0
            self._tallies["known"][row] = True

    def _grow(self, rows: int) -> None:
        before = depth = self.depth
        while depth > SHORTEST and rows * depth * ENTRY.itemsize > self._budget:
            depth //= 2
        if depth < before:
            last = self._tallies["next"][:, np.newaxis] - 1
            numbers = last - (last - np.arange(depth)) % depth
            self._entries = np.take_along_axis(self._entries, numbers % before, axis=1)
        self._tallies, self._entries = _longer(self._tallies, rows), _longer(self._entries, rows)
        slot_bytes = self._pictures[0].nbytes + self._alerts[0].nbytes
        slots = min(rows, max(self._budget // slot_bytes, 1))
        self._slots, self._alerts = _longer(self._slots, slots), _longer(self._alerts, slots)
        self._pictures = _longer(self._pictures, slots)


def _ending(rows: list[int], decisions: Ints) -> Step:
    """A step without frames."""
    none, ends = np.empty(0), np.ones(len(rows), np.bool_)
    return Step(np.array(rows, np.int64), none, [], none, np.empty((0, 1)), ends, decisions)


def _unrolled(ring: Table, first: int, stop: int) -> tuple[int, Table]:
    start = int(max(first, stop - len(ring)))
    return start, ring.take(np.arange(start, stop) % len(ring))


def _longer(table: Table, rows: int) -> Table:
    if rows == len(table):
        return table
    longer = np.zeros((rows, *table.shape[1:]), table.dtype)
    longer.view(np.uint8)[: table.view(np.uint8).shape[0]] = table.view(np.uint8)  # not by field
    return longer

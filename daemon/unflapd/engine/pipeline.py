"""Scoring and decoding in batches, for the regions that go frame by frame.

One compiled call for a batch costs little more than one for a frame. So the regions that share a
source and a shape each have a row in shared arrays, and their frames queue here until the engine
has read all that has arrived.
"""

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from unflap import DecoderBank
from unflap.arrays import Flags, Floats, Ints, Memory, Shape
from unflap.compiled import kernel
from unflap.decoding.kernels import CHANGED, DELAY, FORCED
from unflapd.engine.feed import Feed
from unflapd.engine.output import Output, Stamp, Step
from unflapd.messages import Frames

if TYPE_CHECKING:
    from unflapd.engine.by_frame import ByFrame
    from unflapd.engine.region import Region

_BATCH_VALUES = 2**18  # run what is queued before it outgrows the processor's cache


class Pipeline:
    def __init__(self, feed: Feed, shape: Shape, output: Output) -> None:
        self.feed, self.model, self.shape = feed, feed.model, shape
        self.regions: dict[int, Region] = {}
        self.bank = DecoderBank(self.model.transitions, self.model.lag)
        self.memory: Memory = np.zeros((1, self.model.scorer.memory_size(shape)), np.float32)
        self.learns = self.memory.size > 0
        self._output = output
        self._decodings: dict[int, ByFrame] = {}
        self._free: list[int] = []
        self._frame_size = int(np.prod(shape)) + self.model.transitions.states
        self._start_batch()

    def _start_batch(self) -> None:
        self._values: list[NDArray[np.floating[Any]]] = []
        self._costs: list[Floats] = []  # only where the frames were scored before
        self._rows: list[int] = []
        self._stamps: list[Stamp] = []
        self._clocks: list[float] = []
        self._ends: list[int] = []

    def admit(self, decoding: "ByFrame") -> int:
        """A fresh row."""
        row = self._free.pop() if self._free else len(self.regions)
        if row == len(self.bank):
            self.bank.grow(row + row // 2 + 1)
            self.memory = np.pad(self.memory, ((0, len(self.bank) - row), (0, 0)))
        self.regions[row], self._decodings[row] = decoding.region, decoding
        self.memory[row] = 0
        return row

    def dismiss(self, row: int) -> None:
        """Its queued frames must have been run."""
        decisions = self.bank.flush(row)
        self._output.observe("ended", self, row, decisions)
        del self.regions[row], self._decodings[row]
        self._free.append(row)

    def add(self, row: int, frames: Frames, stamps: list[Stamp], clocks: list[float]) -> bool:
        """Queue a region's next frames. Returns whether it is time to run them."""
        if frames.costs is not None:
            self._costs.append(frames.costs)
        if frames.marks:
            self._ends += [at for at, mark in enumerate(frames.marks, len(self._rows)) if mark.end]
        self._values.append(frames.values)
        self._rows += [row] * len(stamps)
        self._stamps += stamps
        self._clocks += clocks
        return len(self._rows) * self._frame_size > _BATCH_VALUES

    def takes(self, frames: Frames) -> bool:
        """Whether they can join the batch, which is either scored already or not."""
        return not self._rows or (frames.costs is not None) == bool(self._costs)

    def run(self) -> None:
        """Score and decode the queued frames."""
        if not self._rows:
            return
        touched = [self._decodings[row] for row in dict.fromkeys(self._rows)]
        try:
            self._run(touched)
        except Exception as error:
            for each in touched:
                each.region.recover(error)
        self._start_batch()

    def _run(self, touched: list["ByFrame"]) -> None:
        output, stats = self._output, self._output.stats
        frames = np.ascontiguousarray(np.concatenate(self._values, dtype=np.float64))
        rows, clocks = np.array(self._rows, np.int64), np.array(self._clocks, np.float64)
        ends = np.zeros(len(rows), np.bool_)
        if self._ends:
            ends[self._ends] = True
        costs = np.concatenate(self._costs) if self._costs else self._score(frames, rows, clocks)
        decisions, missing = self.bank.push(rows, costs, ends)
        forced, changes = _tally(decisions, stats.delays)
        stats.frames += len(rows)
        stats.missing += int(np.count_nonzero(missing))
        stats.forced += int(forced)
        if output.observers:
            step = Step(rows, frames, self._stamps, clocks, costs, ends, decisions)
            output.observe("decoded", self, step)
        if self._ends or not all(each.steady for each in touched):
            self._find_evidence(missing, ends)
        elif not self.feed.source.decisions:  # only a change of label can be news
            decisions = decisions[decisions[:, CHANGED] == 1] if changes else decisions[:0]
        pictured = frames.ndim == 3 and not self._costs
        for row, frame, state, label, delay, forced, _ in decisions.tolist():
            decoding = self._decodings[row]
            if decoding.is_news(frame, label, delay, bool(forced)):
                picture = None
                if pictured:
                    own = np.flatnonzero(rows == row)
                    picture = frames[own[frame + delay - decoding.region.frames]].copy()
                box = self.model.scorer.box(state)
                decoding.announce(frame, label, delay, bool(forced), box, picture)
        for each in touched:
            each.keep_open(self.bank.open_frames(each.row))

    def _score(self, frames: Floats, rows: Ints, clocks: Floats) -> Floats:
        """A frame on which the scorer fails is missing. It must not cost the others theirs."""
        try:
            return self.model.scorer.costs(frames, rows, clocks, self.memory)
        except Exception as error:
            if len(rows) > 1:
                singly = (slice(at, at + 1) for at in range(len(rows)))
                return np.concatenate(
                    [self._score(frames[at], rows[at], clocks[at]) for at in singly]
                )
            region = self.regions[int(rows[0])]
            self._output.reject(region.inputs[0].topic, region.name, error)
            return np.full((1, self.model.transitions.states), np.nan)

    def _find_evidence(self, missing: Flags, ends: Flags) -> None:
        to_come = Counter(self._rows)
        for row, absent, end in zip(self._rows, missing.tolist(), ends.tolist(), strict=True):
            self._decodings[row].note_frame(to_come[row], absent, end)
            to_come[row] -= 1


class Pipelines:
    """One for each source and shape that has a region, and the ones with frames in their queue."""

    def __init__(self, output: Output) -> None:
        self.queued: dict[Pipeline, None] = {}
        self._output = output
        self._all: dict[tuple[Feed, Shape], Pipeline] = {}

    def get(self, feed: Feed, shape: Shape) -> Pipeline:
        if (feed, shape) not in self._all:
            self._all[feed, shape] = Pipeline(feed, shape, self._output)
        return self._all[feed, shape]

    def dismiss(self, pipeline: Pipeline, row: int) -> None:
        pipeline.dismiss(row)
        if not pipeline.regions:
            del self._all[pipeline.feed, pipeline.shape]

    def run(self) -> None:
        for pipeline in self.queued:
            pipeline.run()
        self.queued.clear()


@kernel
def _tally(decisions: Ints, delays: Ints) -> tuple[int, int]:
    """Count each delay into `delays`. Returns how many were forced, and how many changed."""
    forced = changes = 0
    for index in range(len(decisions)):
        delays[decisions[index, DELAY]] += 1
        forced += decisions[index, FORCED]
        changes += decisions[index, CHANGED]
    return forced, changes

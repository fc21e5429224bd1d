"""Scoring and decoding in batches, for the regions that count frames.

One compiled call for a batch costs little more than one for a frame. So the regions that share a
source and a shape each have a row in shared arrays, and their frames queue here until the engine
has read all that has arrived. A pipeline returns its results; it does not know what a region is.
"""

from collections import defaultdict
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from unflap import DecoderBank
from unflap.arrays import Flags, Floats, Ints, Memory, Shape
from unflapd.engine.feed import Feed
from unflapd.payloads.messages import Frames, Mark

Owner = TypeVar("Owner")

_BATCH_VALUES = 2**18  # run what is queued before it outgrows the processor's cache


class FrameStamp(msgspec.Struct, frozen=True, gc=False):
    time: float  # at which the frame arrived
    mark: Mark


class Batch(Generic[Owner]):
    """N frames on their way through a pipeline."""

    # Once it has been run.
    frames: Floats  # (N, *shape)
    costs: Floats  # (N, K)
    ends: Flags  # (N,)
    missing: Flags  # (N,)
    levels: Floats  # (N,): of each frame's region after it, or NaN
    decisions: Ints  # as `DecoderBank.push` releases them

    def __init__(self) -> None:
        self.owners: dict[int, Owner] = {}  # by row
        self.rows: list[int] = []
        self.stamps: list[FrameStamp] = []
        self.clocks: list[float] = []
        self.values: list[NDArray[np.floating[Any]]] = []
        self.given_costs: list[Floats] = []  # where the frames were scored before
        self.jpeg = False
        self.last_frames: list[int] = []  # of their sequences
        self.failures: list[tuple[int, Exception]] = []  # the frames on which the scorer failed
        self._places: defaultdict[int, list[int]] = defaultdict(list)

    def places(self, row: int) -> list[int]:
        """Where a row's frames are."""
        if not self._places:
            for place, its_row in enumerate(self.rows):
                self._places[its_row].append(place)
        return self._places[row]


class Pipeline(Generic[Owner]):
    def __init__(self, feed: Feed, shape: Shape) -> None:
        self.feed = feed
        self.shape = shape
        self.bank = DecoderBank(feed.model.transitions, feed.model.lag)
        self.memory: Memory = np.zeros((1, feed.model.scorer.memory_size(shape)), np.float32)
        self.batch: Batch[Owner] = Batch()
        self.in_use = 0
        self._free: list[int] = []
        self._frame_size = int(np.prod(shape)) + feed.model.transitions.states

    def admit(self) -> int:
        """A fresh row."""
        row = self.in_use
        if self._free:
            row = self._free.pop()
        self.in_use += 1
        if row == len(self.bank):
            self.bank.grow(row + row // 2 + 1)
            new_rows = len(self.bank) - row
            self.memory = np.pad(self.memory, ((0, new_rows), (0, 0)))
        self.memory[row] = 0
        return row

    def dismiss(self, row: int) -> None:
        """Its queued frames must have been run."""
        self.in_use -= 1
        self._free.append(row)

    def can_queue(self, frames: Frames) -> bool:
        """Whether they can join the batch, whose frames are all scored in one way."""
        batch = self.batch
        if not batch.rows:
            return True
        are_scored = frames.costs is not None
        return frames.jpeg == batch.jpeg and are_scored == bool(batch.given_costs)

    def queue(
        self, owner: Owner, row: int, frames: Frames, stamps: list[FrameStamp], clocks: list[float]
    ) -> bool:
        """Add a row's next frames. Returns whether the batch is full."""
        batch = self.batch
        if frames.costs is not None:
            batch.given_costs.append(frames.costs)
        if frames.marks:
            for place, mark in enumerate(frames.marks, len(batch.rows)):
                if mark.end:
                    batch.last_frames.append(place)
        batch.jpeg = frames.jpeg
        batch.owners[row] = owner
        batch.values.append(frames.values)
        batch.rows += [row] * len(stamps)
        batch.stamps += stamps
        batch.clocks += clocks
        return len(batch.rows) * self._frame_size > _BATCH_VALUES

    def next_batch(self) -> Batch[Owner]:
        batch = self.batch
        self.batch = Batch()
        return batch

    def run(self, batch: Batch[Owner]) -> None:
        """Score and decode it."""
        rows = np.array(batch.rows, np.int64)
        batch.frames = np.ascontiguousarray(np.concatenate(batch.values, dtype=np.float64))
        batch.ends = np.zeros(len(rows), np.bool_)
        if batch.last_frames:
            batch.ends[batch.last_frames] = True
        if batch.given_costs:
            batch.costs = np.concatenate(batch.given_costs)
        else:
            batch.costs = self._score(batch, rows, np.array(batch.clocks, np.float64))
        batch.levels = np.empty(len(rows))
        batch.levels.fill(np.nan)
        batch.decisions, batch.missing = self.bank.push(rows, batch.costs, batch.ends, batch.levels)

    def _score(self, batch: Batch[Owner], rows: Ints, clocks: Floats) -> Floats:
        """A frame on which the scorer fails is missing. It must not cost the others theirs."""
        model = self.feed.model.for_jpeg if batch.jpeg else self.feed.model
        try:
            return model.scorer.costs(batch.frames, rows, clocks, self.memory)
        except Exception:
            costs = np.full((len(rows), model.transitions.states), np.nan)
        for place in range(len(rows)):
            alone = slice(place, place + 1)
            frame = batch.frames[alone]
            try:
                costs[alone] = model.scorer.costs(frame, rows[alone], clocks[alone], self.memory)
            except Exception as error:
                batch.failures.append((place, error))
        return costs


class Pipelines(Generic[Owner]):
    """One for each source and shape that has a region."""

    def __init__(self) -> None:
        self.queued: dict[Pipeline[Owner], None] = {}  # those with frames in their batch
        self._all: dict[tuple[Feed, Shape], Pipeline[Owner]] = {}

    def get(self, feed: Feed, shape: Shape) -> Pipeline[Owner]:
        if (feed, shape) not in self._all:
            self._all[feed, shape] = Pipeline(feed, shape)
        return self._all[feed, shape]

    def dismiss(self, pipeline: Pipeline[Owner], row: int) -> None:
        pipeline.dismiss(row)
        if not pipeline.in_use:
            del self._all[pipeline.feed, pipeline.shape]

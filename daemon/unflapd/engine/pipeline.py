"""Scoring and decoding for all the regions that share a source and a frame shape."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from unflap import DecoderBank, Model
from unflap.arrays import Flags, Floats, Ints, Memory
from unflap.compiled import kernel
from unflap.decoding.kernels import CHANGED, DELAY, FORCED
from unflapd.engine.events import Decided, Event
from unflapd.engine.layout import Layout
from unflapd.engine.region import Region, Stamp
from unflapd.engine.stats import Stats
from unflapd.engine.verdicts import announce


class Step(NamedTuple):
    """N frames on their way through a pipeline. An observer must not change the arrays."""

    rows: Ints  # (N,), keys of the pipeline's `regions`
    frames: Floats  # (N, *shape)
    stamps: list[Stamp]
    clocks: Floats  # (N,)
    costs: Floats  # (N, K)
    ends: Flags  # (N,)
    decisions: Ints  # as `DecoderBank.push` releases them


class Observer(Protocol):
    """Sees what lies behind the events."""

    def decoded(self, pipeline: "Pipeline", step: Step) -> None: ...

    def ended(self, pipeline: "Pipeline", row: int, decisions: Ints) -> None:
        """A sequence ended without a frame that said so."""


class Pipeline:
    """Collects frames, and runs them in one batch."""

    def __init__(
        self, layout: Layout, model: Model, every_decision: bool, stats: Stats,
        observer: Observer | None,
    ) -> None:  # fmt: skip
        self.layout, self.key, self.model = layout, layout.key, model
        self.regions: dict[int, Region] = {}
        self._every_decision, self._stats, self._observer = every_decision, stats, observer
        self._bank = DecoderBank(model.transitions, model.lag)
        self._memory: Memory = np.zeros((1, model.scorer.memory_size(layout.shape)), np.float32)
        self._free: list[int] = []
        self._start_batch()

    def _start_batch(self) -> None:
        self._values: list[NDArray[np.floating[Any]]] = []
        self._rows: list[int] = []
        self._stamps: list[Stamp] = []
        self._clocks: list[float] = []
        self._ends: list[int] = []
        self._touched: dict[int, Region] = {}

    def admit(self, region: Region, decoder: bytes = b"", memory: bytes = b"") -> None:
        """Give the region a row: fresh, or as `save` left it."""
        row = self._free.pop() if self._free else len(self.regions)
        if row == len(self._bank):
            self._bank.grow(row + row // 2 + 1)
            self._memory = np.pad(self._memory, ((0, len(self._bank) - row), (0, 0)))
        self.regions[row] = region
        region.layout, region.row = self.key, row
        labels = self.layout.labels
        if decoder:
            self._bank.restore(row, decoder)
        else:
            label = labels.index(region.state) if region.state in labels else 0
            self._bank.reset(row, region.frames, label)
        self._memory[row] = np.frombuffer(memory, np.float32) if memory else 0

    def dismiss(self, region: Region) -> None:
        del self.regions[region.row]
        self._free.append(region.row)

    def save(self, region: Region) -> tuple[bytes, bytes]:
        """The decoder's state and the scorer's memory."""
        return self._bank.save(region.row), self._memory[region.row].tobytes()

    def add(
        self,
        region: Region,
        values: NDArray[np.floating[Any]],
        stamps: list[Stamp],
        clocks: list[float],
        ends: Sequence[int] = (),
    ) -> None:
        """Queue a region's next frames. `ends` are the indices of those that end a sequence."""
        for index in ends:
            self._ends.append(len(self._rows) + index)
        self._values.append(values)
        self._rows += [region.row] * len(stamps)
        self._stamps += stamps
        self._clocks += clocks
        self._touched[region.row] = region
        region.undecided += stamps
        region.frames += len(stamps)

    def run(self) -> list[Event]:
        """Score and decode the queued frames."""
        if not self._rows:
            return []
        frames = np.concatenate(self._values, dtype=np.float64)
        rows, clocks = np.array(self._rows, np.int64), np.array(self._clocks, np.float64)
        ends = np.zeros(len(rows), np.bool_)
        if self._ends:
            ends[self._ends] = True
        costs = self.model.scorer.costs(frames, rows, clocks, self._memory)
        decisions, missing = self._bank.push(rows, costs, ends)
        self._stats.frames += len(rows)
        self._stats.missing += int(np.count_nonzero(missing))
        touched = list(self._touched.values())
        informed = not self._ends and all(region.informed for region in touched)
        if not informed:
            self._find_evidence(missing, ends)
        if self._observer:
            step = Step(rows, frames, self._stamps, clocks, costs, ends, decisions)
            self._observer.decoded(self, step)
        self._start_batch()
        return self._report(decisions, touched, informed)

    def end(self, region: Region) -> list[Event]:
        """End the region's sequence. Its queued frames must have been run."""
        decisions = self._bank.flush(region.row)
        if self._observer:
            self._observer.ended(self, region.row, decisions)
        region.blind = True
        return self._report(decisions, [region], informed=False)

    def _find_evidence(self, missing: Flags, ends: Flags) -> None:
        to_come = Counter(self._rows)
        for row, absent, end in zip(self._rows, missing.tolist(), ends.tolist(), strict=True):
            region = self.regions[row]
            if blind := region.blind and absent:
                region.undecided[-to_come[row]] = None
            region.blind = blind or end
            to_come[row] -= 1

    def _report(self, decisions: Ints, touched: list[Region], informed: bool) -> list[Event]:
        labels, events = self.layout.labels, list[Event]()
        forced_count, changes = _tally(decisions, self._stats.delays)
        self._stats.forced += forced_count
        if informed and not self._every_decision:
            decisions = decisions[decisions[:, CHANGED] == 1] if changes else decisions[:0]
        for row, frame, state, label, delay, forced, _ in decisions.tolist():
            region = self.regions[row]
            if self._every_decision:
                events.append(Decided(region.name, frame, labels[label], delay, bool(forced)))
            if labels[label] != region.state or not region.in_step:
                box = self.model.scorer.box(state)
                events += announce(region, frame, labels[label], delay, bool(forced), box)
        for region in touched:
            del region.undecided[: len(region.undecided) - self._bank.open_frames(region.row)]
        return events


@kernel
def _tally(decisions: Ints, delays: Ints) -> tuple[int, int]:
    """Count each delay into `delays`. Returns how many were forced, and how many changed."""
    forced = changes = 0
    for index in range(len(decisions)):
        delays[decisions[index, DELAY]] += 1
        forced += decisions[index, FORCED]
        changes += decisions[index, CHANGED]
    return forced, changes

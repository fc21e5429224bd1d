"""Decoding a region frame by frame, as a row of a pipeline.

The row has the decoder and the scorer's memory. What it cannot hold is kept here: when each open
frame arrived, and whether the sequence has had any evidence yet. Missing frames alone would come
out as idle, for no better reason than a tie, and must not be announced.
"""

import math
from typing import TYPE_CHECKING

import msgspec

from unflap.arrays import Box, Floats
from unflapd.engine.events import Decided
from unflapd.engine.feed import lasting
from unflapd.engine.output import Stamp
from unflapd.messages import Frames

if TYPE_CHECKING:
    from unflapd.engine.region import Region


class StoredRow(msgspec.Struct, omit_defaults=True, gc=False):
    decoder: bytes  # as `DecoderBank.save` writes it
    penalty: float  # under which its running costs were reached
    undecided: list[Stamp | None] = []
    first_evidence: int | None = None


class ByFrame:
    __slots__ = ("first_evidence", "pipeline", "region", "row", "undecided")

    def __init__(self, region: "Region", stored: StoredRow | None = None) -> None:
        """Without a `stored` row it rests on the published state: a free start is a discount."""
        (input,) = region.inputs
        self.region, self.pipeline = region, region.context.pipelines.get(input.feed, input.shape)
        self.row = self.pipeline.admit(self)
        self.undecided: list[Stamp | None] = []  # None before the sequence's first evidence
        self.first_evidence: int | None = None  # the frame that brought it
        if input.memory is not None:
            self.pipeline.memory[self.row], input.memory = input.memory, None
        self.restart()
        if stored:
            self._carry(stored)

    def restart(self) -> None:
        region, bank = self.region, self.pipeline.bank
        self.undecided, self.first_evidence = [], None
        if region.state in region.labels:
            bank.rest(self.row, region.frames, region.labels.index(region.state))
        else:
            bank.reset(self.row, region.frames)

    def _carry(self, stored: StoredRow) -> None:
        bank, before, now = self.pipeline.bank, stored.penalty, self.pipeline.model.penalty
        if now == before or (0 < before < math.inf and now < math.inf):
            bank.carry(self.row, stored.decoder, 1.0 if now == before else now / before)
            self.undecided, self.first_evidence = stored.undecided, stored.first_evidence
        still_open = bank.open_frames(self.row)
        self.region.hold_frames(len(stored.undecided), still_open)
        self.keep_open(still_open)

    def save(self) -> StoredRow:
        decoder, penalty = self.pipeline.bank.save(self.row), float(self.pipeline.model.penalty)
        return StoredRow(decoder, penalty, self.undecided, self.first_evidence)

    def leave(self) -> StoredRow:
        """Give up the row, and hand the scorer's memory back to the input."""
        pipeline, pipelines = self.pipeline, self.region.context.pipelines
        pipelines.run()
        stored = self.save()
        if pipeline.learns:
            self.region.inputs[0].memory = pipeline.memory[self.row : self.row + 1].copy()
        pipelines.dismiss(pipeline, self.row)
        return stored

    def queue(self, frames: Frames, stamps: list[Stamp], clocks: list[float]) -> None:
        pipeline, pipelines = self.pipeline, self.region.context.pipelines
        if not pipeline.takes(frames):
            pipelines.run()
        self.undecided += stamps
        self.region.frames += len(stamps)
        pipelines.queued[pipeline] = None
        if pipeline.add(self.row, frames, stamps, clocks):
            pipelines.run()

    # The pipeline calls the rest, as it runs a batch.

    @property
    def steady(self) -> bool:
        """Whether the published state is the decoder's last, so that only a change is news."""
        first = self.first_evidence
        return first is not None and first < self.region.frames - len(self.undecided)

    def note_frame(self, from_last: int, missing: bool, end: bool) -> None:
        if self.first_evidence is None:
            if missing:
                self.undecided[-from_last] = None
            else:
                self.first_evidence = self.region.frames - from_last
        if end:
            self.first_evidence = None

    def is_news(self, frame: int, label: int, delay: int, forced: bool) -> bool:
        """Take a frame's decision. Returns whether to `announce` it."""
        region, state = self.region, self.region.labels[label]
        if region.feed.source.decisions:
            region.emit(Decided(region.name, frame, state, delay, forced))
        return state != region.state and self.undecided[frame - region.frames] is not None

    def announce(
        self, frame: int, label: int, delay: int, forced: bool, box: Box | None,
        picture: Floats | None,
    ) -> None:  # fmt: skip
        region = self.region
        stamp = self.undecided[frame - region.frames]
        assert stamp
        time, mark = stamp
        decided, _ = self.undecided[frame + delay - region.frames] or stamp
        reason = lasting(region.feed.phrase(label, False), decided - time)
        moment = time, frame, mark.seq, mark.ts
        region.announce(region.labels[label], moment, decided, reason, delay, forced, box, picture)

    def keep_open(self, count: int) -> None:
        del self.undecided[: len(self.undecided) - count]

"""Where the engine's results gather: events, totals, and what an observer is shown."""

import traceback
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.decoding.bank import MAX_LAG
from unflap.decoding.timed import Change
from unflapd.engine.events import Event, Rejected
from unflapd.limits import MAX_TOPIC_SHOWN
from unflapd.messages import Frames, Mark, Message, Refusal

if TYPE_CHECKING:
    from unflapd.engine.inputs import Input
    from unflapd.engine.pipeline import Pipeline
    from unflapd.engine.region import Region

Stamp: TypeAlias = tuple[float, Mark]  # a frame's arrival time, and what its sender said
# The start of a timed region's stretch: the time, and the last reading's number, seq and ts.
Moment: TypeAlias = tuple[float, int, int | None, int | float | str | None]


@dataclass(slots=True)
class Stats:
    """Running totals since the engine started."""

    frames: int = 0
    missing: int = 0  # frames that were no evidence
    duplicates: int = 0
    gaps: int = 0
    alerts: int = 0
    forced: int = 0
    refusals: Counter[str] = field(default_factory=Counter)  # by kind
    # How many decisions on frames came with each delay.
    delays: Ints = field(default_factory=lambda: np.zeros(MAX_LAG + 1, np.int64))


class Step(NamedTuple):
    """N frames on their way through a pipeline. An observer must not change the arrays."""

    rows: Ints  # (N,), keys of the pipeline's `regions`
    frames: Floats  # (N, *shape)
    stamps: list[Stamp]
    clocks: Floats  # (N,)
    costs: Floats  # (N, K)
    ends: Flags  # (N,)
    decisions: Ints  # as `DecoderBank.push` releases them


class Observer:
    """Sees what lies behind the events. Override what you need."""

    def heard(self, region: "Region", input: "Input", message: Message, frames: Frames) -> None:
        """A reading in its own units, without duplicates. `Engine.take` can play it again."""

    def told(self, message: Message) -> None:
        """An availability message or a command. `Engine.process` can play it again."""

    def decoded(self, pipeline: "Pipeline", step: Step) -> None:
        """A batch of frames, of regions that are not timed."""

    def ended(self, pipeline: "Pipeline", row: int, decisions: Ints) -> None:
        """A region leaves its row. `decisions` are for its open frames, and are not published."""

    def weighed(self, region: "Region", input: "Input", costs: Floats) -> None:
        """The costs (N, K) of the frames just `heard`, if they are timed and not plain numbers."""

    def stretched(
        self, region: "Region", moment: Moment, clock: float, changes: list[Change]
    ) -> None:
        """After each timer of a timed region, and each reading that is not a mere repeat.

        Its decoder has the rates from now on.
        """

    def flushed(self, region: "Region", changes: list[Change]) -> None:
        """A timed region's sequence has ended, by `end` or (unpublished) with its recording."""

    def resumed(self, time: float, clock: float) -> None:
        """`Engine.resume` was called."""


class Output:
    def __init__(self, observer: Observer | None) -> None:
        self.observers = [observer] if observer else []
        self.events: list[Event] = []
        self.stats = Stats()
        self.changed: dict[str, Region | None] = {}  # since the last checkpoint; None if gone
        self.time = 0.0  # the latest that the engine was told

    def observe(self, hook: str, *arguments: object) -> None:
        """Trouble in an observer must not cost a decision."""
        for observer in self.observers:
            try:
                getattr(observer, hook)(*arguments)
            except Exception as error:
                self.reject("", None, error)

    def reject(self, topic: str, region: str | None, error: Exception) -> None:
        if not isinstance(error, Refusal):
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(place.filename).name}:{place.lineno}"
            error = Refusal("internal", f"a bug in unflap, at {where}: {error!r:.200}")
        self.stats.refusals[error.kind] += 1
        self.events.append(Rejected(topic[:MAX_TOPIC_SHOWN], str(error), self.time, region))

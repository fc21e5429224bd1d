"""A configured source, ready to read messages."""

import math

import msgspec
import numpy as np

from unflap import InputError, Model
from unflap.arrays import Shape, describe_shape
from unflapd.config import Source
from unflapd.engine.layout import Layout, fingerprint
from unflapd.engine.pipeline import Observer, Pipeline
from unflapd.engine.stats import Stats
from unflapd.messages import Frames, Refusal
from unflapd.payloads import Reader

ON_OFF_TICK = 1.0
_ANY_GRID = (8, 8)


class Feed:
    """Holds a source's model and reader, and a pipeline for each shape of frame that it sends."""

    def __init__(
        self, source: Source, model: Model, stats: Stats, observer: Observer | None
    ) -> None:
        self.source, self.model = source, model
        scorer = model.scorer
        self.reader = Reader(source, None if source.zones else scorer.shape, scorer.columns)
        self.pipelines: dict[Shape, Pipeline] = {}
        self._stats, self._observer = stats, observer
        where = source.topic, source.region, source.field, scorer.columns
        how = source.encoding, source.dtype, source.valid_range, source.mask
        self._reading = fingerprint([where, how, sorted(source.zones.items())])
        self._scorer = fingerprint(model.replace(penalty=0, lag=0).to_json())
        for shape in self._configured_shapes():
            self.check(shape)

    def _configured_shapes(self) -> list[Shape]:
        if self.source.zones:
            if self.source.shape:
                self.cut("", Frames(np.empty((0, *self.source.shape))))
            return [box[2:] for box in self.source.zones.values()]
        return [] if self.source.shape is None else [self.source.shape]

    @property
    def likely_shape(self) -> Shape:
        """A shape that the model takes, before any frame has come."""
        shapes = (self.model.scorer.shape, *self._configured_shapes(), _ANY_GRID)
        return next(shape for shape in shapes if shape is not None)

    def names(self, device: str) -> list[str]:
        """The regions that a device's frames go to."""
        return [f"{device}-{zone}" for zone in self.source.zones] or [device]

    def cut(self, device: str, frames: Frames) -> list[tuple[str, Frames]]:
        """Each region's part of the frames."""
        if not self.source.zones:
            return [(device, frames)]
        parts, shape = [], frames.values.shape[1:]
        for zone, (top, left, height, width) in self.source.zones.items():
            if len(shape) != 2 or top + height > shape[0] or left + width > shape[1]:
                raise Refusal("shape", f"zone {zone!r} does not fit in {describe_shape(shape)}")
            values = frames.values[:, top : top + height, left : left + width]
            parts.append(msgspec.structs.replace(frames, values=values))
        return list(zip(self.names(device), parts, strict=True))

    def check(self, shape: Shape) -> None:
        if shape not in self.pipelines:
            try:
                self.model.scorer.check(shape)
            except InputError as error:
                raise Refusal("shape", f"{error} (model is {self.source.model!r})") from None

    def pipeline(self, shape: Shape) -> Pipeline:
        if shape not in self.pipelines:
            self.pipelines[shape] = Pipeline(
                self.layout(shape), self.model, self.source.decisions, self._stats, self._observer
            )
        return self.pipelines[shape]

    def layout(self, shape: Shape) -> Layout:
        model = self.model
        states = tuple(model.transitions.labels.tolist())
        penalty, labels = float(model.penalty), model.scorer.labels
        return Layout(self._reading, self._scorer, shape, penalty, model.lag, labels, states)

    @property
    def tick(self) -> float:
        """The interval at which a held value makes frames."""
        return ON_OFF_TICK if self.source.tick is None else self.source.tick

    def holds(self, frames: Frames, holding: bool) -> bool:
        """Whether these frames report a change, rather than being evidence by themselves."""
        if self.source.tick is not None:
            return self.source.tick < math.inf
        if frames.on_off:
            return len(frames.values) == 1
        return holding and frames.missing

    @property
    def convincing_ticks(self) -> int:
        """How many ticks of a sure value outweigh going to its state and back."""
        return int(min(2 * self.model.penalty, 100)) + 1

"""A configured source, ready to work: how it reads a payload, and what a reading is worth.

For a timed region a reading becomes *evidence*, and evidence over a delay becomes the decoder's
rates. With two labels the evidence is a strength, from -1 (surely off) to 1 (surely on). With
more, it is each label's cost, from 0 to 1. A source that is set in frames is the same thing in
other units: a change takes `2 * penalty` ticks.
"""

import functools
import math
import re
from collections.abc import Sequence
from typing import TypeAlias

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest

from unflap import InputError, Model
from unflap.arrays import Floats, Shape, describe_shape
from unflap.decoding.timed import Rates, per_second, strength, two_rates
from unflap.scorers.base import IDLE
from unflap.scorers.classes import Classes
from unflap.scorers.score import Score
from unflapd.config import Source
from unflapd.config.duration import say_duration
from unflapd.config.source import CLASSES, CYCLE
from unflapd.messages import Frames, Refusal
from unflapd.payloads import Reader

Evidence: TypeAlias = float | tuple[float, ...]

CHANGES, SAMPLES, TRIGGERS = "changes", "samples", "triggers"
ON_OFF_TICK = 1.0
CLASSES_DELAY = 2.0
_SURE = 1e6  # stands for an infinite cost, so that evidence can be averaged
_KEY_LENGTH = 8
_ANY_GRID = (8, 8)
_UNITS = {"power|watts?": "W", "humidity": "%", "co2": "ppm", "lux": "lx"}  # by the field's end


def fingerprint(value: object) -> str:
    return xxh3_64_hexdigest(msgspec.json.encode(value, enc_hook=float))


def states_key(labels: Sequence[str], state_labels: Sequence[int]) -> str:
    return fingerprint([labels, state_labels])[:_KEY_LENGTH]


def lasting(phrase: str, seconds: float) -> str:
    return f"{phrase} for {say_duration(seconds)}" if seconds >= 0.001 else phrase


class Feed:
    def __init__(self, source: Source, model: Model) -> None:
        self.source, self.model = source, model
        scorer = model.scorer
        self.shape = () if source.by_label else scorer.shape  # of a reading, if it is fixed
        self.reader = Reader(source, None if source.zones else self.shape, scorer.columns)
        self.labels = scorer.labels
        self.states = states_key(self.labels, model.transitions.labels.tolist())
        self.score = scorer if isinstance(scorer, Score) else None
        self.unit = source.unit or self._usual_unit()
        # Among classes without `idle`, no label is the resting one and none means "on".
        self.rest = self.labels.index(IDLE) if IDLE in self.labels else None
        self.binary = len(self.labels) == 2 and (source.model != CLASSES or self.rest == 0)
        self.rest = 0 if self.binary else self.rest
        if source.agree and not self.binary:
            raise InputError("`agree` counts inputs that are on: it needs two labels, idle first")
        self.no_rates: Rates = (0.0,) * len(self.labels)
        self.timed = source.timed or (source.tick or math.inf) < math.inf
        stands = self.score or source.model == CLASSES or not source.timed
        self.reports = source.reports or (CHANGES if self.timed and stands else SAMPLES)
        self.holds_retained = self.timed and self.reports == CHANGES
        self.door = source.role == "door"
        self.pulses = self.door or self.reports == TRIGGERS
        self.delays = self._own_delays() if source.timed else None
        self._sharp = source.timed and source.scale is None
        self._band = source.hysteresis or 0.0
        if isinstance(scorer, Classes):  # its costs count in scales
            self._band /= abs(scorer.scale)
        self.meaning = functools.cache(self._meaning)
        for shape in self._configured_shapes():
            self.check(shape)

    def may_name(self, name: str) -> bool:
        names = self.source.regions(dict.fromkeys(self.source.naming_levels, "+"))
        patterns = (".+".join(map(re.escape, each.split("+"))) for each in names)
        return any(re.fullmatch(pattern, name) for pattern in patterns)

    # Frames.

    def _configured_shapes(self) -> list[Shape]:
        if self.source.zones:
            if self.source.shape:
                self.cut(Frames(np.empty((0, *self.source.shape))))
            return [box[2:] for box in self.source.zones.values()]
        return [] if self.source.shape is None else [self.source.shape]

    @property
    def likely_shape(self) -> Shape:
        """A shape that the model takes, before any frame has come."""
        shapes = (self.shape, *self._configured_shapes(), _ANY_GRID)
        return next(shape for shape in shapes if shape is not None)

    def fixed_shape(self, zone: int) -> Shape | None:
        """The shape that the config or the model gives this zone's frames, if either does."""
        shapes = self._configured_shapes()
        return shapes[zone] if shapes else self.shape

    def check(self, shape: Shape) -> None:
        try:
            if shape != self.shape:
                self.model.scorer.check(shape)
        except InputError as error:
            raise Refusal("shape", f"{error} (model is {self.source.model!r})") from None

    def cut(self, frames: Frames) -> list[Frames]:
        """Each zone's part of the frames."""
        parts, shape = [], frames.values.shape[1:]
        for zone, (top, left, height, width) in self.source.zones.items():
            if len(shape) != 2 or top + height > shape[0] or left + width > shape[1]:
                raise Refusal("shape", f"zone {zone!r} does not fit in {describe_shape(shape)}")
            values = frames.values[:, top : top + height, left : left + width]
            parts.append(msgspec.structs.replace(frames, values=values))
        return parts

    def _meaning(self, zone: int) -> str:
        """What was learnt from readings of one meaning is of no use for another."""
        source, scorer = self.source, self.model.scorer
        where = source.field, source.select, scorer.columns, [*source.zones.values()][zone:][:1]
        how = source.encoding, source.dtype, source.on, source.labels, source.by_label
        what = scorer.kind, source.model == CYCLE, not source.change_over
        return fingerprint([where, how, what])[:_KEY_LENGTH]

    def pixels(self, shape: Shape) -> int:
        """Of the background that frames of this shape take."""
        return math.prod(shape) if self.model.scorer.memory_size(shape) else 0

    @property
    def learns(self) -> bool:
        return self.source.model == CYCLE or self.pixels(self.likely_shape) > 0

    def is_switch(self, frames: Frames) -> bool:
        """An on/off reports a change even where no setting says so."""
        return frames.on_off and self.source.tick is None and len(frames.values) == 1

    def stands(self, frames: Frames) -> bool:
        """Whether the reading holds until the next. Only then does a retained one say anything."""
        return self.holds_retained if self.timed else self.is_switch(frames)

    # Evidence.

    def strength(self, value: float) -> float:
        assert self.score
        return strength(value - self.score.threshold, self.score.scale, self._band, self._sharp)

    def evidence(self, costs: Floats) -> Evidence | None:
        """The mean of what frames with these costs (N, K) say, or None if all are missing."""
        most = 1.0 if self.source.timed else _SURE
        if self.binary:
            margin = self.model.margin(costs)
            if self.source.timed:
                margin = self.model.scorer.strengths(margin, self._band)
            known = [min(max(each, -most), most) for each in margin.tolist() if each == each]
            return sum(known) / len(known) if known else None
        rows = [row for row in costs.tolist() if math.isfinite(min(row)) and sum(row) == sum(row)]
        if not rows:
            return None
        behind = [[min(cost - min(row), most) for cost in row] for row in rows]
        mean = [sum(column) / len(rows) for column in zip(*behind, strict=True)]
        return tuple(cost - min(mean) if cost - min(mean) > self._band else 0.0 for cost in mean)

    def _own_delays(self) -> tuple[float, float]:
        on_after, off_after = self.source.on_after, self.source.off_after
        if self.source.model == CLASSES and off_after is None:
            delay = CLASSES_DELAY if on_after is None else float(on_after)
            return delay, delay
        return float(on_after or 0), float(off_after or 0)

    def frame_delays(self, interval: float) -> tuple[float, float]:
        """For a source that is set in frames, and sends one every `interval` seconds."""
        delay = 2 * self.model.penalty * (self.source.tick if self.timed else interval)  # type: ignore[operator]
        return delay, delay

    def rates(self, evidence: Evidence | None, on_after: float, off_after: float) -> Rates:
        if evidence is None:
            return self.no_rates
        if isinstance(evidence, float):
            return two_rates(evidence, on_after, off_after)
        to_rest = self.rest is not None and not evidence[self.rest]
        return tuple(per_second(cost, off_after if to_rest else on_after) for cost in evidence)

    # Words.

    def _usual_unit(self) -> str:
        field = (self.source.field or self.source.topic).lower()
        found = (unit for end, unit in _UNITS.items() if re.search(f"({end})$", field))
        return "W" if self.source.model == CYCLE else next(found, "")

    def phrase(self, label: int, on_off: bool) -> str:
        """What a reading that speaks for this label is like, such as "under 10 W"."""
        source, name = self.source, self.labels[label]
        if self.door:
            return "the door moved" if label else "the door is still"
        if self.pulses:
            return "triggered" if label else "no trigger"
        if source.by_label:
            return f"{name} is nearest"
        if source.model == CLASSES:
            return f"reads {name}"
        if self.model.scorer.kind == "presence":
            return "something stands out" if label else "nothing stands out"
        if self.score is None:
            return f"looks {name}"
        high = bool(label) == (self.score.scale > 0)
        if source.on:
            return ("" if high else "not ") + " or ".join(source.on)
        if on_off:
            return f"{(source.field or '').rpartition('.')[2]} {'on' if high else 'off'}".lstrip()
        edge = self.score.threshold + (self._band if high else -self._band)
        amount = f"{'above' if high else 'under'} {edge:g} {self.unit}".rstrip()
        if source.change_over:
            return f"a rise in {say_duration(source.change_over)} {amount}"
        return amount

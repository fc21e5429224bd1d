"""A configured source, ready to work: how it reads a payload, and how its readings count.

A `Source` holds what the user wrote. A `Feed` holds what follows from that and from the model,
with every default filled in, so that no other module needs to know a default.
"""

import math
import re
from collections.abc import Sequence
from functools import cached_property

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest

from unflap import InputError, Model
from unflap.arrays import Shape, describe_shape
from unflap.evidence import NO_LABEL, Weighing, reads_scores
from unflap.scorers.base import IDLE
from unflap.scorers.score import Score
from unflapd.config import Source, topics
from unflapd.config.duration import say_duration
from unflapd.config.source import CLASSES, CYCLE
from unflapd.payloads import Reader
from unflapd.payloads.messages import Frames, Refusal

USUAL_DELAY = 2.0  # for a source with no setting of time, and for classes
INSTANT = 0.001  # the delay of samples that have none: just enough to wait for a second sample

_KEY_LENGTH = 8
_ANY_GRID = (8, 8)
_UNITS = {"power|watts?": "W", "humidity": "%", "co2": "ppm", "lux": "lx"}  # by the field's end


def fingerprint(value: object) -> str:
    return xxh3_64_hexdigest(msgspec.json.encode(value, enc_hook=float))


def states_key(labels: Sequence[str], state_labels: Sequence[int]) -> str:
    """Equal for models whose decoders mean the same by their numbers."""
    return fingerprint([labels, state_labels])[:_KEY_LENGTH]


def input_name(topic: str, selector: str) -> str:
    """It tells two fields of one topic apart."""
    if not selector:
        return topic
    return f"{topic} ({selector})"


class Feed:
    def __init__(self, index: int, source: Source, model: Model, counts_frames: bool) -> None:
        """`counts_frames` holds for the regions that have no other source."""
        scorer = model.scorer
        self._phrases: dict[tuple[int, bool], str] = {}
        self.index = index
        self.source = source
        self.model = model
        self.counts_frames = counts_frames
        self.labels = scorer.labels
        self.states = states_key(self.labels, model.transitions.labels.tolist())
        self.selector = source.selector
        self.unit = source.unit or self._usual_unit()
        self.shape = scorer.shape  # of a reading, if it is fixed
        if source.by_label:
            self.shape = ()
        payload_shape = None if source.zones else self.shape
        self.reader = Reader(source, payload_shape, scorer.columns)
        self.is_score = isinstance(scorer, Score)
        self.reads_scores = reads_scores(model)
        self._configured_shapes = self._find_configured_shapes()
        for shape in self._configured_shapes:
            self.check(shape)

        # Among classes without `idle`, no label is the resting one and none means "on".
        self.idle = NO_LABEL
        if IDLE in self.labels:
            self.idle = self.labels.index(IDLE)
        self.binary = len(self.labels) == 2 and (source.model != CLASSES or self.idle == 0)
        if self.binary:
            self.idle = 0
        for key in ("agree", "role", "house"):
            if getattr(source, key) and not self.binary:
                raise InputError(f"`{key}` is about on and off: it needs two labels, idle first")

        # The rest is for regions that count seconds.
        usual_reports = "changes" if self.reads_scores else "samples"
        self.reports = source.reports or usual_reports
        self.is_door = source.role == "door"
        self.is_condition = source.role == "condition"
        self.pulses = self.is_door or self.reports == "triggers"  # a reading counts for a moment
        self.may_be_retained = self.reports == "changes" and not (source.by_label or source.entity)
        self.weighing = Weighing.of(model, source.hysteresis or 0.0, source.scale is not None)
        self.on_after = self._delay(source.on_after)
        self.off_after = self._delay(source.off_after)

    def _delay(self, given: float | None) -> float:
        source = self.source
        if given is not None:
            return float(given)
        if not source.has_time_settings:
            return USUAL_DELAY
        if source.model == CLASSES and source.off_after is None:
            if source.on_after is None:
                return USUAL_DELAY
            return float(source.on_after)
        if self.reports == "samples":
            return INSTANT
        return 0.0

    def _usual_unit(self) -> str:
        if self.source.model == CYCLE:
            return "W"
        field = (self.source.field or self.source.topic).lower()
        for ending, unit in _UNITS.items():
            if re.search(f"({ending})$", field):
                return unit
        return ""

    # Its regions.

    def regions_for(self, topic: str) -> list[str]:
        """Those that a topic speaks for through this source."""
        levels = topics.capture(self.source.topic, self.source.main_topic(topic))
        if levels is None:
            return []
        return self.source.regions(levels)

    def may_name(self, name: str) -> bool:
        """Whether any topic could lead to a region of this name."""
        wildcards = dict.fromkeys(self.source.naming_levels, "+")
        for template in self.source.regions(wildcards):
            fixed_parts = map(re.escape, template.split("+"))
            if re.fullmatch(".+".join(fixed_parts), name):
                return True
        return False

    def input_name(self, topic: str) -> str:
        return input_name(topic, self.selector)

    # Its frames.

    def _find_configured_shapes(self) -> list[Shape]:
        """Of each zone, or else of the whole frame if the config gives that."""
        source = self.source
        if source.zones:
            if source.shape:
                self.cut(Frames(np.empty((0, *source.shape))))  # refuses a zone that does not fit
            return [(height, width) for _, _, height, width in source.zones.values()]
        if source.shape is None:
            return []
        return [source.shape]

    @property
    def likely_shape(self) -> Shape:
        """A shape that the model takes, before any frame has come."""
        if self.shape is not None:
            return self.shape
        if self._configured_shapes:
            return self._configured_shapes[0]
        return _ANY_GRID

    def fixed_shape(self, zone: int) -> Shape | None:
        """The shape that the config or the model gives this zone's frames, if either does."""
        if self._configured_shapes:
            return self._configured_shapes[zone]
        return self.shape

    def check(self, shape: Shape) -> None:
        try:
            if shape != self.shape:
                self.model.scorer.check(shape)
        except InputError as error:
            raise Refusal("shape", f"{error} (model is {self.source.model!r})") from None

    def cut(self, frames: Frames) -> list[Frames]:
        """Each zone's part of the frames."""
        parts = []
        shape = frames.values.shape[1:]
        for zone, (top, left, height, width) in self.source.zones.items():
            if len(shape) != 2 or top + height > shape[0] or left + width > shape[1]:
                raise Refusal("shape", f"zone {zone!r} does not fit in {describe_shape(shape)}")
            values = frames.values[:, top : top + height, left : left + width]
            parts.append(msgspec.structs.replace(frames, values=values))
        return parts

    def pixels(self, shape: Shape) -> int:
        """Of the background that frames of this shape take."""
        if not self.model.scorer.memory_size(shape):
            return 0
        return math.prod(shape)

    @cached_property
    def learns(self) -> bool:
        """Whether it has anything for `relearn` to drop."""
        if self.source.model == CYCLE or self.source.house:
            return True
        return self.pixels(self.likely_shape) > 0

    # Fingerprints. They are stored, so what goes into them must not change.

    @cached_property
    def meanings(self) -> list[str]:
        """For each zone. What was learnt from readings of one meaning is of no use for another."""
        source = self.source
        scorer = self.model.scorer
        how = source.encoding, source.dtype, source.on, source.labels, source.by_label
        what = scorer.kind, source.model == CYCLE, not source.change_over
        boxes_by_zone = [[box] for box in source.zones.values()]
        meanings = []
        for boxes in boxes_by_zone or [[]]:
            where = source.field, source.select, scorer.columns, boxes
            meanings.append(fingerprint([where, how, what])[:_KEY_LENGTH])
        return meanings

    @cached_property
    def scoring(self) -> str:
        """A fingerprint of all that shapes its costs. Empty if a trace keeps only a margin."""
        source = self.source
        if self.reads_scores or self.model.transitions.states > len(self.labels):
            return ""
        scorer = self.model.replace(penalty=0, lag=0).to_json()
        return fingerprint([scorer, source.mask, source.valid_range, source.zones])

    # Its readings, in words.

    def phrase(self, label: int, on_off: bool = False) -> str:
        """What a reading that speaks for this label is like, such as "under 10 W"."""
        if (label, on_off) not in self._phrases:
            self._phrases[label, on_off] = self._phrase(label, on_off)
        return self._phrases[label, on_off]

    def _phrase(self, label: int, on_off: bool) -> str:
        source = self.source
        name = self.labels[label]
        if self.is_door:
            return "the door moved" if label else "the door is still"
        if self.pulses:
            return "triggered" if label else "no trigger"
        if source.by_label:
            return f"{name} is nearest"
        if source.model == CLASSES:
            return f"reads {name}"
        if self.model.scorer.kind == "presence":
            return "something stands out" if label else "nothing stands out"
        if not self.is_score:
            return f"looks {name}"
        is_high = bool(label) == (self.weighing.scale > 0)
        if source.on or on_off:
            return self._phrase_of_word(is_high)
        return self._phrase_of_number(is_high)

    def _phrase_of_word(self, is_on: bool) -> str:
        source = self.source
        words = " or ".join(source.on)
        if words and is_on:
            return words
        if words:
            return f"other than {words}"
        key = (source.field or "").rpartition(".")[2]
        word = "on" if is_on else "off"
        return f"{key} {word}".lstrip()

    def _phrase_of_number(self, is_high: bool) -> str:
        threshold = self.weighing.threshold
        hysteresis = self.weighing.hysteresis
        if is_high:
            amount = f"above {threshold + hysteresis:g} {self.unit}"
        elif threshold == 0 and hysteresis == 0:
            amount = f"at or under 0 {self.unit}"
        else:
            amount = f"under {threshold - hysteresis:g} {self.unit}"
        if self.source.change_over:
            amount = f"a rise in {say_duration(self.source.change_over)} {amount}"
        return amount.rstrip()

"""A `[[source]]`: which topics to read, how, and for which regions.

A setting that could have no effect is refused, since its user would wait for alerts in vain.
"""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Literal

import msgspec

from unflap import InputError, Model, load_model
from unflap.arrays import Box
from unflap.scorers.classes import Classes
from unflap.scorers.score import Score
from unflapd.config import topics
from unflapd.config.duration import Delay, Duration
from unflapd.config.limits import MAX_FRAME_VALUES
from unflapd.config.table import Positive, Table

FRAME_TOPIC = "unflap/{region}/frame"
CLASSES = "classes"
CYCLE = "cycle"
UNTRAINED = (CLASSES, CYCLE)  # models that the settings alone make
_ENTITY_ID = re.compile(r"[a-z0-9_]+\.[a-z0-9_]+")
_GRID_MODEL = "coverage"
RUNNING_WATTS = 8.0  # the default threshold of `cycle`
# Entities whose state is the time at which they last fired.
EVENT_DOMAINS = ("event", "button", "input_button", "scene", "tag")
# The two ways to say how steady a region is: in seconds, or in frames.
DELAYS = ("on_after", "off_after", "hysteresis")
FRAME_SETTINGS = ("penalty", "lag")
TIME_SETTINGS = (*DELAYS, "reports", "role", "change_over", "house", "hold_for")
# Those of Home Assistant's binary sensors. It drops an entity that has any other.
DeviceClass = Literal[
    "battery", "battery_charging", "carbon_monoxide", "cold", "connectivity", "door", "garage_door",
    "gas", "glass_break", "heat", "light", "lock", "moisture", "motion", "moving", "occupancy",
    "opening", "plug", "power", "presence", "problem", "running", "safety", "smoke", "sound",
    "tamper", "update", "vibration", "window",
]  # fmt: skip


class Source(Table, frozen=True, kw_only=True, dict=True):
    topic: str = FRAME_TOPIC
    entity: str | None = None  # of Home Assistant. Its id then serves as the topic
    # One sensor that is heard on several topics. The latest message wins.
    one_input: bool = False  # topics that differ only where `topic` has a + or #
    also_topic: str | None = None
    region: str | None = None
    name: str | None = None
    device_class: DeviceClass | None = None
    decisions: bool = False
    # The model, and the settings that override its own.
    model: str = _GRID_MODEL
    labels: tuple[str, ...] = ()
    kind: Literal["washer", "dryer", "dishwasher"] | None = None
    penalty: float | None = None
    lag: int | None = None
    threshold: float | None = None
    scale: float | None = None
    invert: bool = False
    unit: str | None = None
    polarity: Literal["higher", "lower", "any"] | None = None
    absorb_after: Duration | None = None
    jpeg: bool | None = None
    # How to read a payload.
    field: str | None = None
    select: str | None = None
    time_field: str | None = None
    on: tuple[str, ...] | str = ()
    encoding: Literal["base64"] | None = None
    dtype: str | None = None
    shape: tuple[Positive, ...] | None = None
    valid_range: tuple[float, float] | None = None
    mask: tuple[Box, ...] = ()
    zones: dict[str, Box] = msgspec.field(default_factory=dict)
    change_over: Duration | None = None
    # Time.
    on_after: Delay | None = None
    off_after: Delay | None = None
    hysteresis: Annotated[float, msgspec.Meta(ge=0)] | None = None
    reports: Literal["changes", "samples", "triggers"] | None = None
    stale_after: Duration | None = None
    availability_topic: tuple[str, ...] | str | None = None
    # Its part in a region of several inputs.
    agree: Positive | None = None
    role: Literal["door", "condition"] | None = None
    # What holds its region active.
    house: str | None = None
    hold_for: Delay | None = None

    def __post_init__(self) -> None:
        if isinstance(self.on, str):
            msgspec.structs.force_setattr(self, "on", (self.on,))
        if self.entity is not None:
            self._stand_for(self.entity)
        self._check_topics()
        self._check_reading()
        self._check_time()

    @cached_property
    def has_time_settings(self) -> bool:
        return self.model in UNTRAINED or self._first_set(TIME_SETTINGS) is not None

    @property
    def has_frame_settings(self) -> bool:
        return self._first_set(FRAME_SETTINGS) is not None

    @property
    def can_start(self) -> bool:
        """Whether it can turn its region on."""
        return self.role != "condition" and self.on_after != math.inf

    @property
    def is_way_out(self) -> bool:
        """Whether it is a way out of its house, such as the front door."""
        return self.house is not None and self.hold_for == 0.0

    @property
    def selector(self) -> str:
        """The part of a payload that it reads."""
        return self.select or self.field or ""

    @property
    def most_inputs(self) -> float:
        """How many inputs it can give one region: any number if a wildcard is left to vary."""
        if self.one_input:
            wildcards = len(topics.named_levels(self.topic))
        else:
            wildcards = sum(map(topics.is_wild, self.topic.split("/")))
        if self.by_label:
            wildcards -= 1
        return math.inf if wildcards > len(self.naming_levels) else 1

    @property
    def gathers_inputs(self) -> bool:
        """Whether it gives a region several inputs, or asks for them."""
        return self.most_inputs > 1 or (self.agree or 1) > 1

    @cached_property
    def availability_topics(self) -> tuple[str, ...]:
        if self.entity:
            return (entity_availability(self.entity),)
        if isinstance(self.availability_topic, str):
            return (self.availability_topic,)
        return self.availability_topic or ()

    @property
    def patterns(self) -> list[str]:
        # Availability first: a retained "offline" must arrive before the retained value.
        return [*self.availability_topics, *self.reading_topics]

    @property
    def reading_topics(self) -> list[str]:
        return [self.topic, self.also_topic] if self.also_topic else [self.topic]

    def main_topic(self, topic: str) -> str:
        """A message on `also_topic` counts as if it had come on `topic`."""
        return self.topic if topic == self.also_topic else topic

    def input_topic(self, topic: str) -> str:
        """What the topics of one input have in common. `topic` is one that it reads."""
        topic = self.main_topic(topic)
        if self.by_label:
            levels = topic.split("/")
            levels[self.topic.split("/").index(topics.LABEL)] = topics.LABEL
            topic = "/".join(levels)
        if self.one_input:
            topic = topics.fill(self.topic, topics.capture(self.topic, topic) or {})
        return topic

    @cached_property
    def by_label(self) -> bool:
        """Whether each label has a topic of its own."""
        return self.model == CLASSES and topics.LABEL in self.topic

    @cached_property
    def naming_levels(self) -> list[str]:
        """The named levels that make the region's name. Without any, there is one region."""
        names = topics.named_levels(self.topic)
        if self.by_label:
            names.remove(topics.LABEL)
        if self.region is None:
            return names
        return [name for name in names if name in self.region]

    @cached_property
    def template(self) -> str:
        """The region's name, with the named levels still to be filled in."""
        return self.region or "-".join(self.naming_levels)

    def regions(self, levels: Mapping[str, str]) -> list[str]:
        """The regions that a topic with these named levels speaks for: one, or one a zone."""
        return self.regions_of(topics.fill(self.template, levels))

    def regions_of(self, device: str) -> list[str]:
        if self.zones:
            return [f"{device}-{zone}" for zone in self.zones]
        return [device]

    def load_model(self) -> Model:
        """Its model, with its settings applied. Raises InputError for one that does not apply."""
        model = self._base_model().replace(
            penalty=self.penalty,
            lag=self.lag,
            threshold=self.threshold,
            scale=self.scale,
            polarity=self.polarity,
            absorb_after=None if self.absorb_after is None else float(self.absorb_after),
            jpeg=self.jpeg,
        )
        self._check_model(model)
        if self.invert and isinstance(model.scorer, Score | Classes):
            return model.replace(scale=-model.scorer.scale)
        return model

    def _base_model(self) -> Model:
        if self.model == CLASSES:
            return Model(Classes(labels=self.labels, shape=(len(self.labels),)), 1.0, 0)
        if self.model == CYCLE:
            watts_per_unit = 1000 if self.unit == "kW" else 1
            return load_model("score").replace(threshold=RUNNING_WATTS / watts_per_unit)
        return load_model(self.model)

    def _check_model(self, model: Model) -> None:
        kind = model.scorer.kind
        if self.invert and kind not in ("score", CLASSES):
            raise InputError(f"`invert` does not apply to a {kind} model")
        if self.change_over and kind != "score":
            raise InputError(f"`change_over` does not apply to a {kind} model")
        if self.on and kind != "score":
            raise InputError('`on` reads a word as 0 or 1: it needs model = "score"')
        if isinstance(model.scorer, Classes) and (self.hysteresis or 0) >= abs(model.scorer.scale):
            raise InputError("hysteresis must be less than scale, or no label could ever lose")
        if isinstance(model.scorer, Score):
            self._check_threshold(model.scorer.threshold)

    def _check_threshold(self, threshold: float) -> None:
        """A reading must be able to lie on either side of it."""
        low, high = self._range_of_readings()
        band = self.hysteresis or 0.0
        if low < threshold - band and threshold + band < high:
            return
        edges = f"threshold {threshold:g}"
        if band:
            edges += f" with hysteresis {band:g}"
        readings = "`on` reads a word as 0 or 1" if self.on else f"they run {low:g} to {high:g}"
        raise InputError(f"{edges} does not lie between the readings: {readings}")

    def _range_of_readings(self) -> tuple[float, float]:
        low = -math.inf
        high = math.inf
        if self.valid_range and self.reports != "triggers":  # those need no "off"
            low, high = self.valid_range
        elif self.on:
            low = 0.0
            high = 1.0
        if self.change_over:
            return low - high, high - low
        return low, high

    def _first_set(self, keys: Sequence[str]) -> str | None:
        for key in keys:
            if getattr(self, key) is not None:
                return key
        return None

    def _stand_for(self, entity: str) -> None:
        """Fill in what follows from the entity's id."""
        if not _ENTITY_ID.fullmatch(entity):
            raise InputError(f'entity must be an id like "binary_sensor.hall", found {entity!r}')
        if self.topic not in (FRAME_TOPIC, entity):
            raise InputError("entity takes the place of topic; set only one of them")
        if unused := self._first_set(("availability_topic", "time_field")):
            raise InputError(f"`{unused}` does not apply to an entity: Home Assistant gives that")
        domain, _, name = entity.partition(".")
        msgspec.structs.force_setattr(self, "topic", entity)
        if self.region is None:
            msgspec.structs.force_setattr(self, "region", name)
        if self.model == _GRID_MODEL:
            msgspec.structs.force_setattr(self, "model", "score")
        if domain == "event" and self.on and not (self.field or self.select):
            msgspec.structs.force_setattr(self, "field", "event_type")
        if domain in EVENT_DOMAINS and self.reports is None:
            msgspec.structs.force_setattr(self, "reports", "triggers")

    def _check_topics(self) -> None:
        for pattern in self.patterns:
            topics.check_pattern(pattern)
        names = topics.named_levels(self.topic)
        if not self.naming_levels and (self.region is None or topics.REGION in names):
            raise InputError(
                f"topic {self.topic!r} needs either {topics.REGION} as one of its levels "
                'or region = "name", not both'
            )
        if self.also_topic and any(map(topics.has_wildcard, self.reading_topics)):
            raise InputError("with also_topic, neither it nor topic may have a wildcard")
        if self.one_input and not topics.has_wildcard(topics.NAMED.sub("level", self.topic)):
            raise InputError("one_input joins the topics under a + or #, and topic has neither")
        for zone in self.zones:
            topics.check_name(zone)
        if self.region is not None:
            topics.check_name(self.region)
        for name in topics.named_levels(self.region or ""):
            if name not in self.naming_levels and topics.has_wildcard(self.topic):
                raise InputError(f"region has {name}, which topic {self.topic!r} does not give")
        for pattern in self.availability_topics:
            self._check_availability_topic(pattern)

    def _check_availability_topic(self, pattern: str) -> None:
        if topics.covers(pattern, self.topic):
            raise InputError("availability_topic must be another topic than the frames'")
        topic_names = topics.named_levels(self.topic)
        if self.by_label:
            topic_names.remove(topics.LABEL)
        # Where the topic names nothing, {region} stands for the source's one region.
        allowed = topic_names or [topics.REGION]
        for name in topics.named_levels(pattern):
            if self.by_label and name == topics.LABEL:
                raise InputError(f"availability_topic cannot have {name}; use stale_after")
            if name not in allowed:
                raise InputError(f"availability_topic has {name}, which topic does not")

    def _check_reading(self) -> None:
        for box in (*self.mask, *self.zones.values()):
            top, left, height, width = box
            if min(top, left) < 0 or min(height, width) < 1:
                raise InputError(f"{list(box)} is not a box [top, left, height, width]")
            if height * width > MAX_FRAME_VALUES:
                raise InputError(f"{list(box)} is larger than a frame's {MAX_FRAME_VALUES} values")
        if self.valid_range and not self.valid_range[0] < self.valid_range[1]:
            raise InputError(f"valid_range must be [low, high], found {list(self.valid_range)}")
        if self.field and self.select:
            raise InputError("select takes the place of field; set only one of them")
        if bool(self.labels) != (self.model == CLASSES):
            raise InputError('model = "classes" and labels = ["…", "…"] go together')
        if self.by_label and any("/" in label for label in self.labels):
            raise InputError(f"a label with a / can never be the level {topics.LABEL} of a topic")
        if self.model == CYCLE and self.threshold is not None and self.threshold <= 0:
            raise InputError("the threshold of a cycle must be above 0, or no cycle would ever end")
        if self.kind and self.model != CYCLE:
            raise InputError('`kind` says what machine has the cycles: it needs model = "cycle"')
        if self.change_over == math.inf:
            raise InputError('change_over must be a span such as "5m"')

    def _check_time(self) -> None:
        in_frames = self._first_set(FRAME_SETTINGS)
        if in_frames and self.has_time_settings:
            in_seconds = self._first_set(TIME_SETTINGS) or f"model = {self.model!r}"
            raise InputError(
                f"{in_frames} counts frames, and {in_seconds} counts seconds; "
                f"remove {in_frames}, and set on_after and off_after instead"
            )
        unused = self._first_set(("role", "change_over", "house"))
        if unused and self.model in UNTRAINED:
            raise InputError(f"`{unused}` does not apply to a {self.model} model")
        if self.model in UNTRAINED and self.reports == "triggers":
            raise InputError(f'reports = "triggers" does not apply to a {self.model} model')
        if self.role == "condition" and self.reports == "triggers":
            raise InputError('a condition lasts, so it cannot have reports = "triggers"')
        if self.role == "condition" and self.agree:
            raise InputError("a condition is no vote; set `agree` on one of the other sources")
        if self.house is not None:
            topics.check_name(self.house)
        if self.reports == "triggers" and self.on_after == math.inf == self.off_after:
            raise InputError("with both delays never, a trigger changes nothing")


def entity_availability(entity: str) -> str:
    """The topic on which the engine hears whether an entity is available."""
    return f"{entity}:availability"

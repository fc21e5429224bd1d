"""An entity for a topic that nothing describes, from its name and a few of its payloads.

A few seconds of messages seldom show both states. So each guess is written with its reason, and a
guess that may well be wrong also gets a doubt, which the user sees as `# Check:`.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from unflap import InputError, load_model
from unflap.arrays import Floats, describe_shape
from unflapd.payloads import Reader
from unflapd.payloads.messages import Message
from unflapd.tools.inspect import names
from unflapd.tools.inspect.draft import SCORE, make_source
from unflapd.tools.inspect.entity import BINARY_SENSOR, FRAMES, GUESS, Entity, SourceSettings
from unflapd.tools.inspect.forms import SCORE_KEYS, Interpretation, interpret

_DISTANCE = re.compile(r"vl53|(?<![a-z])tof|distance|depth", re.IGNORECASE)
# Topic levels that say nothing about which device this is.
_GENERIC = (
    *("unflap", "zigbee2mqtt", "shellies", "tele", "stat", "sensor", "binary_sensor", "state"),
    *("frame", "data", "pixels", "events", "rpc"),
)
_FEWEST_INTERVALS = 3
_WARMEST_SCENE = 130  # in °F. A grid of higher values is taken for millimetres
_DEVIATION_PER_MAD = 1.48  # for normal noise


@dataclass
class TopicFinding:
    """What one topic's messages hold. Without an `interpretation`, `problem` says why."""

    topic: str
    messages: list[Message] = field(repr=False)
    interpretation: Interpretation | None = None
    problem: str = ""

    @property
    def intervals(self) -> Floats:
        return np.diff(self._live_clocks)

    @property
    def is_stream(self) -> bool:
        return len(self._live_clocks) > _FEWEST_INTERVALS

    @property
    def _live_clocks(self) -> list[float]:
        return [message.clock for message in self.messages if not message.retained]


def examine(topic: str, messages: list[Message], settings: SourceSettings) -> TopicFinding:
    """Read the messages, keeping to those of the `settings` that say how."""
    payloads = [message.payload for message in messages]
    try:
        return TopicFinding(topic, messages, interpret(topic, payloads, settings))
    except InputError as error:
        return TopicFinding(topic, messages, problem=str(error))


def guess(finding: TopicFinding, chosen: SourceSettings) -> Entity:
    """The likeliest entity that keeps to what the user has `chosen`."""
    levels = _telling_levels(finding.topic)
    entity = Entity(topic=finding.topic, device=" ".join(levels), origin=GUESS)
    interpretation = finding.interpretation
    if not interpretation:
        entity.fault = "messages that cannot be read"
        entity.detail = finding.problem
        return entity
    entity.read_with(interpretation.settings)
    if interpretation.unsure:
        entity.doubts.append("cannot tell which field matters; --set field=NAME chooses another")
    key = interpretation.key
    if levels and not key:
        key = levels[-1]
    try:
        _describe(entity, finding, interpretation, key, chosen)
    except InputError as error:
        entity.fault = "no model fits"
        entity.detail = str(error)
    return entity


def _telling_levels(topic: str) -> list[str]:
    """The topic levels that say which device this is, or else all."""
    _, _, name = topic.rpartition("/devices/")  # rtl_433 puts its host before that
    levels = [level for level in name.split("/") if level.strip()]
    telling = [level for level in levels if level.lower() not in _GENERIC]
    return telling or levels


def _describe(
    entity: Entity,
    finding: TopicFinding,
    interpretation: Interpretation,
    key: str,
    chosen: SourceSettings,
) -> None:
    if chosen.get("model", "score") not in ("score", "cycle", "presence"):
        entity.domain = FRAMES
        source = make_source(interpretation.settings | chosen | {"topic": "any", "region": "any"})
        scorer = source.load_model().scorer
        if not source.zones:
            reader = Reader(source, scorer.shape, scorer.columns)
            scorer.check(reader.shaped(interpretation.values[:1]).shape[1:])
    elif interpretation.is_grid:
        entity.domain = FRAMES
        _for_grid(entity, interpretation)
    elif interpretation.shape:
        raise InputError(
            f"no built-in model takes {describe_shape(interpretation.shape)}. For a grid, add "
            "--set shape=[ROWS,COLUMNS]; for one value of a JSON list, --set field=INDEX; "
            "or fit a model with `unflap train` and add --set model=FILE"
        )
    elif interpretation.on_off:
        _for_switch(entity, finding, interpretation, key)
    elif names.is_power(key) or chosen.get("model") == "cycle":
        entity.unit = "W"
    else:
        _for_number(entity, finding, interpretation, key, chosen)


def _for_switch(
    entity: Entity, finding: TopicFinding, interpretation: Interpretation, key: str
) -> None:
    entity.domain = BINARY_SENSOR
    if not names.is_housekeeping(key):
        entity.device_class = (
            names.kind_of_entity(interpretation.key, entity.device) or interpretation.kind
        )
    if not entity.device_class:
        entity.name = key  # or else the device's name would tell
    is_boolean = re.search(b"true|false", finding.messages[-1].payload.lower())
    if key.endswith("contact") and is_boolean and "on" not in entity.settings:
        entity.hint("invert", True, "contact is true while it is closed")


def _for_grid(entity: Entity, interpretation: Interpretation) -> None:
    present = interpretation.present
    typical = float(np.median(present))
    like_coverage = not interpretation.is_image and present.min() >= -1 and present.max() <= 2
    if like_coverage and interpretation.shape == load_model("coverage").scorer.shape:
        entity.hint("model", "coverage")
        return
    entity.hint("model", "presence", "start it on an empty scene: it learns the background")
    entity.hint("device_class", "occupancy")
    field_path = interpretation.settings.get("field", "")
    is_named_distance = _DISTANCE.search(f"{entity.topic} {field_path}")
    has_dropouts = not (interpretation.values > 0).all()
    is_like_distance = typical > _WARMEST_SCENE and max(interpretation.shape) <= 8 and has_dropouts
    if interpretation.is_image:
        entity.hint("polarity", "any", "a visitor may be lighter or darker")
    elif is_named_distance or is_like_distance:
        entity.hint("polarity", "lower", "taken for distances, which a visitor shortens")
        entity.hint("valid_range", [0.001, 65000], "0 is no reading")
    elif 5 <= typical <= _WARMEST_SCENE:
        entity.hint("polarity", "higher", "taken for temperatures, which a visitor raises")
        is_celsius = typical < 45 and present.max() <= 85 and any(present % 1)
        if is_celsius and interpretation.shape == (8, 8):
            entity.hint("valid_range", [-20, 80], "an AMG8833's °C; 85 is a failed pixel")
    else:
        entity.hint("polarity", "any", '"higher" suits temperatures, "lower" distances')


def _for_number(
    entity: Entity,
    finding: TopicFinding,
    interpretation: Interpretation,
    key: str,
    chosen: SourceSettings,
) -> None:
    values = interpretation.present
    intervals = finding.intervals
    repeats = bool((np.diff(values) == 0).any())
    is_count = bool(np.isin(values, range(11)).all()) and (values.min() <= 1 or not repeats)
    kind = names.kind_named(key)
    if is_count and kind:
        # No samples, however steady: a radio sensor repeats itself, and is then silent for hours.
        entity.domain = BINARY_SENSOR
        entity.device_class = kind
        return
    is_score = not is_count and values.min() >= -0.25 and values.max() <= 1.25
    steady = finding.is_stream and intervals.max() < max(1, 2 * np.median(intervals))
    if steady and (repeats or not is_count):
        entity.hint("reports", "samples", "it measures at a steady rate")
    if is_score or (key.lower() in SCORE_KEYS and values.max() <= 1):
        entity.device_class = SCORE
    elif "threshold" in chosen:
        return
    elif is_count:
        entity.hint("threshold", 0.5, "taken for a count: one or more is active")
        entity.doubts.append("cannot tell a count from a measurement at rest; check the threshold")
    else:
        _suggest_threshold(entity, values)


class _Plateau(NamedTuple):
    """Values that lie together."""

    median: float
    noise: float  # a standard deviation that ignores outliers

    @classmethod
    def of(cls, values: Floats) -> Self:
        median = float(np.median(values))
        return cls(median, _DEVIATION_PER_MAD * float(np.median(abs(values - median))))


def _suggest_threshold(entity: Entity, values: Floats) -> None:
    ordered = np.sort(values.clip(-1e30, 1e30))
    plateaus = _two_plateaus(ordered)
    if plateaus:
        low, high = plateaus
        reason = f"halfway between the levels seen, {low.median:.4g} and {high.median:.4g}"
        entity.hint("threshold", _rounded((low.median + high.median) / 2), reason)
        entity.hint("hysteresis", _rounded((high.median - low.median) / 10))
        return
    idle = _Plateau.of(ordered)
    margin = max(5 * idle.noise, 0.2 * abs(idle.median), 0.5)
    entity.hint("threshold", _rounded(idle.median + margin), "a guess")
    entity.doubts.append(
        f"cannot tell the threshold: only about {idle.median:.4g} was heard, and taken for idle"
    )


def _two_plateaus(ordered: Floats) -> tuple[_Plateau, _Plateau] | None:
    """The values below and above the widest step, if they are clearly apart."""
    # Two readings on each side where there are enough: one may be a glitch.
    fewest = 2 if len(ordered) >= 8 else 1
    inner = ordered[fewest - 1 : len(ordered) - fewest + 1]
    if len(inner) < 2:
        return None
    split = int(np.diff(inner).argmax()) + fewest
    low = _Plateau.of(ordered[:split])
    high = _Plateau.of(ordered[split:])
    within_noise = 3 * (low.noise + high.noise)
    within_drift = 0.2 * min(abs(low.median), abs(high.median))
    if high.median - low.median > max(within_noise, within_drift):
        return low, high
    return None


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")

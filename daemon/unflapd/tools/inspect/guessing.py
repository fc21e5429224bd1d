"""An entity for a topic that nothing describes, from its name and a few of its payloads."""

import re
from dataclasses import dataclass, field

import numpy as np

from unflap import InputError, load_model
from unflap.arrays import Floats, describe_shape
from unflapd.payloads import Reader
from unflapd.payloads.messages import Message
from unflapd.tools.inspect import names
from unflapd.tools.inspect.draft import SCORE, make_source
from unflapd.tools.inspect.entity import BINARY_SENSOR, FRAMES, GUESS, Entity, Settings
from unflapd.tools.inspect.forms import SCORE_KEYS, Reading, find_reading

_DISTANCE = re.compile(r"vl53|(?<![a-z])tof|distance|depth", re.IGNORECASE)
# Topic levels that say nothing about which device this is.
_GENERIC = (
    *("unflap", "zigbee2mqtt", "shellies", "tele", "stat", "sensor", "binary_sensor", "state"),
    *("frame", "data", "pixels", "events", "rpc"),
)
_FEWEST_INTERVALS = 3


@dataclass
class Finding:
    """What one topic's messages hold. Without a `reading`, `problem` says why."""

    topic: str
    messages: list[Message] = field(repr=False)
    reading: Reading | None = None
    problem: str = ""

    @property
    def intervals(self) -> Floats:
        return np.diff([message.clock for message in self.messages if not message.retained])

    @property
    def is_stream(self) -> bool:
        return len(self.intervals) >= _FEWEST_INTERVALS


def examine(topic: str, messages: list[Message], settings: Settings) -> Finding:
    """Read the messages, keeping to those of the `settings` that say how."""
    payloads = [message.payload for message in messages]
    try:
        return Finding(topic, messages, find_reading(topic, payloads, settings))
    except InputError as error:
        return Finding(topic, messages, problem=str(error))


def guess(finding: Finding, chosen: Settings) -> Entity:
    """It keeps to what the user has `chosen`."""
    name = finding.topic.rpartition("/devices/")[2]  # rtl_433 puts its host before that
    levels = [level for level in name.split("/") if level.strip()]
    telling = [level for level in levels if level.lower() not in _GENERIC] or levels
    entity = Entity(topic=finding.topic, device=" ".join(telling), origin=GUESS)
    reading = finding.reading
    if not reading:
        entity.fault = "messages that cannot be read"
        entity.detail = finding.problem
        return entity
    entity.read_with(reading.settings)
    if reading.unsure:
        entity.doubts.append("cannot tell which field matters; --set field=NAME chooses another")
    key = reading.key or "".join(telling[-1:])
    try:
        _describe(entity, finding, reading, key, chosen)
    except InputError as error:
        entity.fault = "no model fits"
        entity.detail = str(error)
    return entity


def _describe(
    entity: Entity, finding: Finding, reading: Reading, key: str, chosen: Settings
) -> None:
    if chosen.get("model", "score") not in ("score", "cycle", "presence"):
        entity.domain = FRAMES
        source = make_source(reading.settings | chosen | {"topic": "any", "region": "any"})
        scorer = source.load_model().scorer
        if not source.zones:
            reader = Reader(source, scorer.shape, scorer.columns)
            scorer.check(reader.shaped(reading.values[:1]).shape[1:])
    elif len(reading.shape) == 2:
        entity.domain = FRAMES
        _for_grid(entity, reading)
    elif reading.shape:
        raise InputError(
            f"no built-in model takes {describe_shape(reading.shape)}. For a grid, add "
            "--set shape=[ROWS,COLUMNS]; for one value of a JSON list, --set field=INDEX; "
            "or fit a model with `unflap train` and add --set model=FILE"
        )
    elif reading.on_off:
        _for_switch(entity, finding, reading, key)
    elif names.is_power(key) or chosen.get("model") == "cycle":
        entity.unit = "W"
    else:
        _for_number(entity, finding, reading, key, chosen)


def _for_switch(entity: Entity, finding: Finding, reading: Reading, key: str) -> None:
    entity.domain = BINARY_SENSOR
    if not names.is_housekeeping(key):
        entity.device_class = names.kind_of_entity(reading.key, entity.device) or reading.kind
    if not entity.device_class:
        entity.name = key  # or else the device's name would tell
    is_boolean = re.search(b"true|false", finding.messages[-1].payload.lower())
    if key.endswith("contact") and is_boolean and "on" not in entity.settings:
        entity.hint("invert", True, "contact is true while it is closed")


def _for_grid(entity: Entity, reading: Reading) -> None:
    present = reading.present
    typical = float(np.median(present))
    like_coverage = not reading.is_image and present.min() >= -1 and present.max() <= 2
    if like_coverage and reading.shape == load_model("coverage").scorer.shape:
        entity.hint("model", "coverage")
        return
    entity.hint("model", "presence", "start it on an empty scene: it learns the background")
    entity.hint("device_class", "occupancy")
    named = _DISTANCE.search(f"{entity.topic} {reading.settings.get('field', '')}")
    with_dropouts = typical > 130 and max(reading.shape) <= 8 and not (reading.values > 0).all()
    if reading.is_image:
        entity.hint("polarity", "any", "a visitor may be lighter or darker")
    elif named or with_dropouts:
        entity.hint("polarity", "lower", "taken for distances, which a visitor shortens")
        entity.hint("valid_range", [0.001, 65000], "0 is no reading")
    elif 5 <= typical <= 130:
        entity.hint("polarity", "higher", "taken for temperatures, which a visitor raises")
        if reading.shape == (8, 8) and typical < 45 and present.max() <= 85 and any(present % 1):
            entity.hint("valid_range", [-20, 80], "an AMG8833's °C; 85 is a failed pixel")
    else:
        entity.hint("polarity", "any", '"higher" suits temperatures, "lower" distances')


def _for_number(
    entity: Entity, finding: Finding, reading: Reading, key: str, chosen: Settings
) -> None:
    values = reading.present
    intervals = finding.intervals
    repeats = bool((np.diff(values) == 0).any())
    is_count = bool(np.isin(values, range(11)).all()) and (values.min() <= 1 or not repeats)
    if is_count and (kind := names.kind_named(key)):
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


def _suggest_threshold(entity: Entity, values: Floats) -> None:
    ordered = np.sort(values.clip(-1e30, 1e30))
    # Two readings on each side of the gap where there are enough: one may be a glitch.
    fewest = 2 if len(ordered) >= 8 else 1
    inner = ordered[fewest - 1 : len(ordered) - fewest + 1]
    if len(inner) > 1:
        split = int(np.diff(inner).argmax()) + fewest
        (low, low_noise), (high, high_noise) = _level(ordered[:split]), _level(ordered[split:])
        if high - low > max(3 * (low_noise + high_noise), 0.2 * min(abs(low), abs(high))):
            reason = f"halfway between the levels seen, {low:.4g} and {high:.4g}"
            entity.hint("threshold", _rounded((low + high) / 2), reason)
            entity.hint("hysteresis", _rounded((high - low) / 10))
            return
    level, noise = _level(ordered)
    entity.hint("threshold", _rounded(level + max(5 * noise, 0.2 * abs(level), 0.5)), "a guess")
    entity.doubts.append(
        f"cannot tell the threshold: only about {level:.4g} was heard, and taken for idle"
    )


def _level(values: Floats) -> tuple[float, float]:
    """The median, and a standard deviation that ignores outliers."""
    median = float(np.median(values))
    return median, 1.48 * float(np.median(abs(values - median)))


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")

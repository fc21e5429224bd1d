"""Choosing a model, and its settings, from the values that a device sent."""

import re
from dataclasses import dataclass, field

import numpy as np

from unflap import InputError, load_model
from unflap.arrays import Floats, describe_shape
from unflapd.config.duration import Duration
from unflapd.tools.inspect.forms import Reading, Settings

_DISTANCE = re.compile(r"vl53|(?<![a-z])tof|distance|depth", re.IGNORECASE)
_FEWEST_INTERVALS = 3


@dataclass
class Advice:
    settings: Settings = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict, compare=False)

    def set(self, key: str, value: object, reason: str = "") -> None:
        self.settings[key] = value
        self.reasons[key] = reason


def advise(reading: Reading, topic: str, intervals: Floats) -> Advice:
    """`intervals` are the seconds between the messages that were not retained."""
    advice = Advice()
    if len(reading.shape) == 2:
        _for_grid(advice, reading, topic)
    elif not reading.shape:
        _for_number(advice, reading, intervals)
    else:
        raise InputError(
            f"no built-in model takes {describe_shape(reading.shape)}. For a grid, add "
            "--set shape=[ROWS,COLUMNS]; for one value of a JSON list, --set field=INDEX; "
            "or fit a model with `unflap train` and add --set model=FILE"
        )
    return advice


def _for_grid(advice: Advice, reading: Reading, topic: str) -> None:
    present = reading.present
    typical = float(np.median(present))
    like_coverage = not reading.is_image and present.min() >= -1 and present.max() <= 2
    if like_coverage and reading.shape == load_model("coverage").scorer.shape:
        advice.set("model", "coverage")
        return
    advice.set("model", "presence", "learns the background first, so start it on an empty scene")
    named = _DISTANCE.search(f"{topic} {reading.settings.get('field', '')}")
    with_dropouts = typical > 130 and max(reading.shape) <= 8 and not (reading.values > 0).all()
    if reading.is_image:
        advice.set("polarity", "any", "a visitor may be lighter or darker")
    elif named or with_dropouts:
        advice.set("polarity", "lower", "taken for distances, which a visitor shortens")
        advice.set("valid_range", (0.001, 65000), "0 is no reading")
    elif 5 <= typical <= 130:
        advice.set("polarity", "higher", "taken for temperatures, which a visitor raises")
        if reading.shape == (8, 8) and typical < 45 and present.max() <= 85 and any(present % 1):
            advice.set("valid_range", (-20, 80), "an AMG8833's range in °C; 85 is a failed pixel")
    else:
        advice.set("polarity", "any", '"higher" suits temperatures, "lower" distances')


def _for_number(advice: Advice, reading: Reading, intervals: Floats) -> None:
    values = reading.present
    advice.set("model", "score")
    repeats = bool((np.diff(values) == 0).any())
    is_count = bool(np.isin(values, range(11)).all()) and (0 in values or not repeats)
    if reading.on_off or (is_count and not repeats) or not _is_steady(intervals):
        advice.set("tick", Duration(1), "each value holds until the next; omit for a steady stream")
    if is_count and values.max() > 1:
        advice.set("threshold", 0.5, "taken for a count: one or more is active")
    elif values.min() < -0.25 or values.max() > 1.25:
        threshold, scale, reason = _levels(values)
        advice.set("threshold", threshold, reason)
        advice.set("scale", scale, "the span from surely idle to surely active")


def _is_steady(intervals: Floats) -> bool:
    if len(intervals) < _FEWEST_INTERVALS:
        return False
    return bool(intervals.max() < max(1, 2 * np.median(intervals)))


def _levels(values: Floats) -> tuple[float, float, str]:
    """A threshold and a scale, and what they rest on."""
    ordered = np.sort(values.clip(-1e30, 1e30))
    # Two readings on each side of the gap where there are enough: one may be a glitch.
    fewest = 2 if len(ordered) >= 8 else 1
    inner = ordered[fewest - 1 : len(ordered) - fewest + 1]
    if len(inner) > 1:
        split = int(np.diff(inner).argmax()) + fewest
        (low, low_noise), (high, high_noise) = _level(ordered[:split]), _level(ordered[split:])
        if high - low > max(3 * (low_noise + high_noise), 0.2 * min(abs(low), abs(high))):
            reason = f"halfway between the levels seen, {low:.4g} and {high:.4g}"
            return _rounded((low + high) / 2), _rounded(high - low), reason
    level, noise = _level(ordered)
    margin = max(5 * noise, 0.2 * abs(level), 0.5)
    reason = f"a guess: only about {level:.4g} was seen, and taken for idle"
    return _rounded(level + margin), _rounded(2 * margin), reason


def _level(values: Floats) -> tuple[float, float]:
    """The median, and a standard deviation that ignores outliers."""
    median = float(np.median(values))
    return median, 1.48 * float(np.median(abs(values - median)))


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")

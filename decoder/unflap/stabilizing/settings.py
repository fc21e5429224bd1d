"""The settings that `stabilize`, `episodes` and `Stabilizer` share, and the checks on them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from unflap.durations import read_duration
from unflap.errors import InputError
from unflap.evidence import NO_LABEL, Delays, Weighing
from unflap.scorers.base import IDLE
from unflap.stabilizing.words import named_off

Delay = float | str | timedelta
USUAL_DELAY = 3.0  # sure readings
_FOR_DELAYS = ("on_after", "off_after", "threshold", "scale", "hysteresis")


class Settings(TypedDict, total=False):
    labels: Iterable[Any] | None  # what the result calls off and on, or the classes
    on_after: Delay | None  # how long sure readings take to make a change
    off_after: Delay | None  # the same, for a change to off or `idle`
    threshold: float | None  # between off and on, for scores
    scale: float | None  # the span from surely off to surely on; negative if low means on
    hysteresis: float | None  # readings this near the threshold are no evidence
    transitions: ArrayLike | None  # (K, K) probabilities, indexed [from, to]
    start: ArrayLike | None  # (K,) probabilities
    log: bool  # the readings are logarithms


@dataclass(slots=True)
class CheckedSettings:
    """`Settings`, with None for those that are not set. The readings may fill in `labels`."""

    labels: list[Any] | None = None
    on_after: Delay | None = None
    off_after: Delay | None = None
    threshold: float | None = None
    scale: float | None = None
    hysteresis: float | None = None
    transitions: ArrayLike | None = None
    start: ArrayLike | None = None
    log: bool | None = None
    labels_are_alphabetical: bool = False  # so their order does not say which one is off

    @classmethod
    def of(cls, settings: Settings) -> "CheckedSettings":
        unknown = settings.keys() - Settings.__optional_keys__
        if unknown:
            names = ", ".join(Settings.__annotations__)
            raise InputError(f"there is no setting `{min(unknown)}`; there are {names}")
        checked = cls(**settings)  # type: ignore[arg-type]
        if checked.transitions is not None:
            for name in sorted(_FOR_DELAYS):
                if settings.get(name) is not None:
                    raise InputError(
                        f"`{name}` does not go with `transitions`, which set the delays"
                    )
        elif checked.start is not None:
            raise InputError("`start` needs `transitions`")
        if checked.labels is not None:
            checked.labels = _listed_labels(checked.labels)
        return checked

    @property
    def has_delays(self) -> bool:
        return self.on_after is not None or self.off_after is not None

    @property
    def numbers_name_classes(self) -> bool:
        """Whether the labels are numbers, such as 1 and 2, that readings may give as they are."""
        if self.labels is None or self.threshold is not None:
            return False
        return all(isinstance(label, Real) for label in self.labels) and set(self.labels) != {0, 1}

    @property
    def explains_whole_numbers(self) -> bool:
        """Otherwise 2 could be a class as well as a count or watts."""
        telling = (self.threshold, self.scale, self.labels, self.transitions, self.log)
        return any(setting is not None for setting in telling)

    @property
    def takes_probabilities(self) -> bool:
        """Whether nothing says that a row of classes holds other scores."""
        return self.scale is None and self.transitions is None and not self.log

    def labels_for(self, width: int) -> list[Any]:
        """The labels for readings of `width` numbers. One number is a score, with two labels."""
        count = max(width, 2)
        labels = self.labels or list(range(count))
        if len(labels) != count:
            raise InputError(f"{len(labels)} labels do not fit readings of {width} numbers")
        return labels

    def off_label(self, width: int) -> int:
        """Its place among the labels, or NO_LABEL."""
        labels = self.labels_for(width)
        if width == 1:
            if str(labels[1]).lower() in (IDLE, "off"):
                raise InputError(
                    f"for scores, the name for off comes first, found labels={labels}; "
                    "if low readings mean on, make scale negative"
                )
            return 0
        place = named_off(labels)
        if place is not None:
            return place
        if len(labels) > 2 or self.labels_are_alphabetical:
            return NO_LABEL
        return 0

    def weighing(self, width: int) -> Weighing:
        """How readings of `width` numbers become evidence."""
        threshold = _finite("threshold", self.threshold, default=0.5)
        scale = _finite("scale", self.scale, default=1.0)
        hysteresis = _finite("hysteresis", self.hysteresis, default=0.0)
        if scale == 0 or hysteresis < 0:
            raise InputError("scale must not be 0, and hysteresis must not be negative")
        if width > 1 and self.threshold is not None:
            raise InputError("`threshold` is for scores; among classes, the highest wins")
        return Weighing(threshold, scale, hysteresis, sharp=self.has_delays and self.scale is None)

    def delays(self, width: int, has_times: bool) -> Delays:
        """For readings of `width` numbers. Without times, they count readings."""
        if self.on_after is not None:
            on_after = _seconds("on_after", self.on_after, has_times)
        elif self.has_delays:
            on_after = 0.0
        else:
            on_after = USUAL_DELAY

        if self.off_after is not None:
            off_after = _seconds("off_after", self.off_after, has_times)
        elif self.has_delays and width == 1:
            off_after = 0.0
        else:
            off_after = on_after

        idle = self.off_label(width)
        if idle == NO_LABEL and self.off_after is not None:
            raise InputError(
                f"`off_after` is for changes to 'off' or {IDLE!r}, and no label is so named; "
                "with two classes, pass labels=[off, on]"
            )
        return Delays.net(on_after, off_after, idle)


def _listed_labels(labels: Iterable[Any]) -> list[Any]:
    names: list[Any] = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
    if isinstance(labels, str) or len(names) < 2 or len(set(names)) < len(names):
        raise InputError(f"labels must be two or more different names, found {labels!r}")
    return names


def _seconds(name: str, delay: object, has_times: bool) -> float:
    seconds = delay
    if isinstance(delay, str):
        seconds = read_duration(delay)
    elif isinstance(delay, timedelta):
        seconds = delay.total_seconds()
    elif isinstance(delay, np.timedelta64):
        seconds = float(delay / np.timedelta64(1, "s"))
    if not isinstance(seconds, Real) or not float(seconds) >= 0:
        raise InputError(f'{name} must be 0 or more, or like "30s" or "never", found {delay!r}')
    has_unit = isinstance(delay, str | timedelta | np.timedelta64)
    if has_unit and not has_times and 0 < float(seconds) < math.inf:
        raise InputError(f"{name}={delay!r} needs times; without them, give a number of readings")
    return float(seconds)


def _finite(name: str, number: object, default: float) -> float:
    if number is None:
        return default
    if not isinstance(number, Real) or not math.isfinite(number):
        raise InputError(f"{name} must be a finite number, found {number!r}")
    return float(number)

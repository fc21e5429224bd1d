"""The settings that `stabilize` and `Stabilizer` share."""

import math
from collections.abc import Iterable
from datetime import timedelta
from numbers import Real
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from unflap.arrays import Floats
from unflap.decoding.transitions import Transitions, as_floats
from unflap.durations import read_duration
from unflap.errors import InputError
from unflap.evidence import NO_LABEL, Delays, Weighing
from unflap.scorers.base import IDLE

Delay = float | str | timedelta
USUAL_DELAY = 3.0  # sure readings
_UNLIKELY = 0.001  # what a probability of 0 counts as, beside the next lowest
OPPOSITES = (("off", "on"), ("false", "true"), ("no", "yes"), ("0", "1"), (IDLE, "active"))
NO_STATE = ("unavailable", "unknown", "")  # as Home Assistant writes a missing state
ROUNDED = 0.02  # how far off printed probabilities may be
ONE_COLUMN = "pass one column of readings, and for several ids use unflap.episodes(..., by=)"
ALIKE_TIMES = "times must be all numbers or all datetimes, with a zone for all or for none"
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


def checked(settings: Settings) -> dict[str, Any]:
    """Those that are set. The labels become a list."""
    if unknown := settings.keys() - Settings.__optional_keys__:
        known = ", ".join(Settings.__annotations__)
        raise InputError(f"there is no setting `{min(unknown)}`; there are {known}")
    given: dict[str, Any] = {key: value for key, value in settings.items() if value is not None}
    if "transitions" in given and (clash := given.keys() & _FOR_DELAYS):
        raise InputError(f"`{min(clash)}` does not go with `transitions`, which set the delays")
    if "start" in given and "transitions" not in given:
        raise InputError("`start` needs `transitions`")
    if "labels" in given:
        labels = given["labels"]
        names = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
        if isinstance(labels, str) or not 2 <= len(names) == len(set(names)):
            raise InputError(f"labels must be two or more different names, found {labels!r}")
        given["labels"] = names
    return given


def name_labels(given: dict[str, Any], width: int) -> list[Any]:
    """The labels for readings of `width` numbers. One number is a score, with two labels."""
    labels: list[Any] = given.get("labels") or list(range(max(width, 2)))
    if len(labels) != max(width, 2):
        raise InputError(f"{len(labels)} labels do not fit readings of {width} numbers")
    return labels


def column_of(name: Any, labels: list[Any]) -> int:
    """The class that a reading names. Among labels that are words, it may give its number."""
    if name in labels:
        return labels.index(name)
    if name in range(len(labels)) and all(isinstance(label, str) for label in labels):
        return int(name)
    raise InputError(f"the reading {name!r} is none of the labels {labels}; give labels=")


def numbers_name_classes(given: dict[str, Any]) -> bool:
    """Whether the two labels are numbers, such as 1 and 2, that readings may give as they are."""
    labels = given.get("labels", [0, 1])
    are_numbers = all(isinstance(label, Real) for label in labels)
    return are_numbers and set(labels) != {0, 1} and "threshold" not in given


def says_what_numbers_are(given: dict[str, Any]) -> bool:
    """Otherwise 2 could be a class as well as a count or watts."""
    return not given.keys().isdisjoint(("threshold", "scale", "labels", "transitions", "log"))


def score_or_class(number: float) -> InputError:
    return InputError(
        f"the reading {number:g} could be a score or the number of a class; give threshold= "
        "for scores, or list the classes, like labels=[0, 1, 2]"
    )


def takes_probabilities(given: dict[str, Any]) -> bool:
    """Whether nothing says that a row of classes holds other scores."""
    return not ("scale" in given or "transitions" in given or given.get("log"))


def check_probability(number: float) -> None:
    if number < -ROUNDED or number > 1 + ROUNDED:
        raise InputError(
            f"a row must hold the classes' probabilities, found {number:g}. Give scale= for other "
            f"scores, or log=True for logits. If a column holds ids or times, {ONE_COLUMN}"
        )


def off_label(given: dict[str, Any], labels: list[Any], width: int) -> int:
    """Its place among the labels, or NO_LABEL."""
    words = [label.lower() if isinstance(label, str) else None for label in labels]
    if width == 1:
        if words[1] in (IDLE, "off"):
            raise InputError(
                f"for scores, the name for off comes first, found labels={labels}; "
                "if low readings mean on, make scale negative"
            )
        return 0
    for word in (IDLE, "off"):
        if word in words:
            return words.index(word)
    if len(labels) > 2:
        return NO_LABEL
    for word, _ in OPPOSITES:
        if word in words:
            return words.index(word)
    # The alphabet does not say which of two names is off.
    return NO_LABEL if given.get("unordered") else 0


def read_rule(
    given: dict[str, Any], labels: list[Any], width: int, timed: bool
) -> tuple[Weighing, Delays]:
    """How readings of `width` numbers count, under these settings."""
    delayed = has_delays(given)
    on_after = _delay(given, "on_after", 0.0 if delayed else USUAL_DELAY, timed)
    off_after = _delay(given, "off_after", 0.0 if delayed and width == 1 else on_after, timed)
    threshold = _number(given, "threshold", 0.5)
    scale = _number(given, "scale", 1.0)
    hysteresis = _number(given, "hysteresis", 0.0)
    if scale == 0 or hysteresis < 0:
        raise InputError("scale must not be 0, and hysteresis must not be negative")
    if width > 1 and "threshold" in given:
        raise InputError("`threshold` is for scores; among classes, the highest wins")
    idle = off_label(given, labels, width)
    if idle == NO_LABEL and "off_after" in given:
        raise InputError(
            f"`off_after` is for changes to 'off' or {IDLE!r}, and no label is so named; "
            "with two classes, pass labels=[off, on]"
        )
    sharp = delayed and "scale" not in given
    return Weighing(threshold, scale, hysteresis, sharp), Delays.net(on_after, off_after, idle)


def has_delays(given: dict[str, Any]) -> bool:
    return "on_after" in given or "off_after" in given


def _delay(given: dict[str, Any], name: str, default: float, timed: bool) -> float:
    delay = given.get(name, default)
    if isinstance(delay, np.timedelta64):
        delay = timedelta(seconds=float(delay / np.timedelta64(1, "s")))
    seconds = read_duration(delay) if isinstance(delay, str) else delay
    seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
    if not isinstance(seconds, Real) or not float(seconds) >= 0:
        raise InputError(f'{name} must be 0 or more, or like "30s" or "never", found {delay!r}')
    if not timed and not isinstance(delay, Real) and 0 < float(seconds) < math.inf:
        raise InputError(f"{name}={delay!r} needs times; without them, give a number of readings")
    return float(seconds)


def _number(given: dict[str, Any], name: str, default: float) -> float:
    number = given.get(name, default)
    if not isinstance(number, Real) or not math.isfinite(number):
        raise InputError(f"{name} must be a finite number, found {number!r}")
    return float(number)


def from_logs(logs: Floats) -> Floats:
    """Probabilities (T, K) from their logarithms, from logits or from log likelihoods."""
    with np.errstate(all="ignore"):
        if logs.shape[1] == 1:
            return np.exp(logs)
        shares = np.exp(logs - np.fmax.reduce(logs, axis=1, keepdims=True))
        chances: Floats = shares / np.nansum(shares, axis=1, keepdims=True)
    return chances


class Markov:
    """Start and transition probabilities, as costs."""

    def __init__(self, given: dict[str, Any], states: int) -> None:
        moves = _costs("transitions", given["transitions"], (states, states))
        self.transitions = Transitions.grouped(np.ones(states, np.int64), moves.diagonal(), moves)
        self._start = _costs("start", given["start"], (states,)) if "start" in given else 0.0
        self._log = bool(given.get("log"))

    def costs(self, readings: Floats, first: bool) -> Floats:
        """(T, K) for `readings` (T, K), or (T, 1) of the second state's probability."""
        with np.errstate(divide="ignore", invalid="ignore"):
            if readings.shape[1] == 1:
                if (readings > (0 if self._log else 1)).any():
                    raise InputError("with `transitions`, a score must be a probability")
                other = np.log(-np.expm1(readings)) if self._log else 1 - readings
                readings = np.hstack([other, readings])
            costs: Floats = -readings if self._log else -np.log(_never_sure(readings))
        if first and len(costs):
            usable = np.isfinite(np.min(costs[0] + self._start))
            costs[0] = costs[0] + self._start if usable else self._start
        return costs


def _never_sure(chances: Floats) -> Floats:
    """A classifier's 0 only means "very unlikely". Taken literally, it overrules any history."""
    if (chances < 0).any():
        raise InputError("probabilities cannot be negative; if these are logarithms, set log=True")
    if chances.all():
        return chances
    lowest = np.where(chances > 0, chances, np.inf).min(axis=1, keepdims=True)
    return np.where(chances == 0, _UNLIKELY * lowest, chances)


def _costs(name: str, probabilities: ArrayLike, shape: tuple[int, ...]) -> Floats:
    chances = as_floats(name, probabilities)
    if chances.shape != shape:
        raise InputError(f"{name} must be shaped {shape} for these readings, found {chances.shape}")
    if not (chances.min() >= 0 and abs(chances.sum(axis=-1) - 1).max() < ROUNDED):
        raise InputError(f"{name} must be probabilities, and each row must add up to 1")
    with np.errstate(divide="ignore"):
        return -np.log(chances)

"""Durations as a config writes them, and as a person says them."""

import math
from bisect import bisect
from typing import Self

from unflap import InputError
from unflap.durations import UNITS, read_duration

_SAID = (("min", "s"), ("h", "min"), ("d", "h"))


class Duration(float):
    """Seconds. `"never"` and `"off"` are infinite."""

    @classmethod
    def parse(cls, written: object) -> Self:
        text = str(written).strip().lower()
        seconds = math.inf if text in ("off", "false") else read_duration(text)
        if not seconds:
            raise InputError(
                f'expected a duration above zero such as "500ms", "30s" or "2h", found {written!r}'
            )
        return cls(seconds)


class Delay(Duration):
    """A duration that may be zero. `"off"` could mean zero or never, so it is refused."""

    @classmethod
    def parse(cls, written: object) -> Self:
        seconds = 0.0 if str(written).strip() == "0" else read_duration(str(written))
        if seconds is None:
            raise InputError(f'expected a delay such as "0s", "2m" or "never", found {written!r}')
        return cls(seconds)


def write_duration(seconds: float) -> str:
    """For a config: "90s", "2m", "never"."""
    if seconds == math.inf:
        return "never"
    unit = next((unit for unit in "dhm" if seconds and seconds % UNITS[unit] == 0), "s")
    return f"{seconds / UNITS[unit]:.6f}".rstrip("0").rstrip(".") + unit


def say_duration(seconds: float) -> str:
    """For a sentence: "0.4 s", "25 s", "3 min", "1 h 20 min"."""
    if seconds < 9.95:
        return f"{round(seconds, 1 if seconds >= 1 else 3):g} s"
    if seconds == math.inf:
        return "for ever"
    if seconds < 99.5 and round(seconds) != 60:
        return f"{round(seconds)} s"
    large_unit, small_unit = _SAID[bisect((3599.5, 86370), seconds)]
    large, small = UNITS[large_unit], UNITS[small_unit]
    whole, rest = divmod(round(seconds / small), round(large / small))
    return f"{whole} {large_unit} {rest} {small_unit}" if rest else f"{whole} {large_unit}"

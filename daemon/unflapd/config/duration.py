"""Durations as a config writes them, and as a person says them."""

import math
from typing import Self

from unflap import InputError
from unflap.durations import UNITS, read_duration


class Duration(float):
    """Seconds. `"never"` and `"off"` are infinite."""

    @classmethod
    def parse(cls, written: object) -> Self:
        text = str(written).strip().lower()
        if text in ("off", "false"):
            return cls(math.inf)
        seconds = read_duration(text)
        if not seconds:
            raise InputError(
                f'expected a duration above zero such as "500ms", "30s" or "2h", found {written!r}'
            )
        return cls(seconds)


class Delay(Duration):
    """A duration that may be zero. `"off"` could mean zero or never, so it is refused."""

    @classmethod
    def parse(cls, written: object) -> Self:
        if str(written).strip() == "0":
            return cls(0.0)
        seconds = read_duration(str(written))
        if seconds is None:
            raise InputError(f'expected a delay such as "0s", "2m" or "never", found {written!r}')
        return cls(seconds)


def write_duration(seconds: float) -> str:
    """For a config: "90s", "2m", "never"."""
    if seconds == math.inf:
        return "never"
    for unit in ("d", "h", "m"):
        if seconds and seconds % UNITS[unit] == 0:
            return f"{seconds / UNITS[unit]:.0f}{unit}"
    return f"{seconds:.6f}".rstrip("0").rstrip(".") + "s"


def say_duration(seconds: float) -> str:
    """For a sentence: "0.4 s", "25 s", "3 min", "1 h 20 min".

    Each limit lies where rounding would reach the next form, so that it never says "60 min".
    """
    if seconds == math.inf:
        return "for ever"
    if seconds < 1:
        return f"{round(seconds, 3):g} s"
    if seconds < 9.95:
        return f"{round(seconds, 1):g} s"
    if seconds < 99.5 and round(seconds) != 60:
        return f"{round(seconds)} s"
    if seconds < UNITS["h"] - 0.5:
        return _say_in_two_units(seconds, "min", "s")
    if seconds < UNITS["d"] - 30:
        return _say_in_two_units(seconds, "h", "min")
    return _say_in_two_units(seconds, "d", "h")


def _say_in_two_units(seconds: float, large_unit: str, small_unit: str) -> str:
    small_in_large = round(UNITS[large_unit] / UNITS[small_unit])
    whole, rest = divmod(round(seconds / UNITS[small_unit]), small_in_large)
    if rest:
        return f"{whole} {large_unit} {rest} {small_unit}"
    return f"{whole} {large_unit}"

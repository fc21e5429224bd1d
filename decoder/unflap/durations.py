"""Durations as people write them."""

import math
import re

UNITS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"(\d+(?:\.\d+)?) ?(ms|min|[smhd])")
_WRITTEN = re.compile(rf"(?:{_PART.pattern} ?){{1,4}}")


def read_duration(text: str) -> float | None:
    """The seconds in "30s", "1 h 20 min" or "never". None if it is no duration."""
    text = text.strip().lower()
    if text == "never":
        return math.inf
    if not _WRITTEN.fullmatch(text):
        return None
    return sum(float(number) * UNITS[unit] for number, unit in _PART.findall(text))

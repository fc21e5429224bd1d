"""Durations as people write them."""

import re

UNITS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_WRITTEN = re.compile(rf"(\d+(?:\.\d+)?) ?({'|'.join(UNITS)})")


def read_duration(text: str) -> float | None:
    """The seconds in "30s", "2 min" or "never". None if it is no duration."""
    text = text.strip().lower()
    if match := _WRITTEN.fullmatch(text):
        return float(match[1]) * UNITS[match[2]]
    return float("inf") if text == "never" else None

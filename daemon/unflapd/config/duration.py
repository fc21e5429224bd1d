"""Durations as a config writes them."""

import re
from typing import Self

from unflap import InputError

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_WRITTEN = re.compile(rf"(\d+(?:\.\d+)?) ?({'|'.join(_UNITS)})")


class Duration(float):
    """Seconds. `"never"` and `"off"` are infinite."""

    @classmethod
    def parse(cls, written: object) -> Self:
        text = str(written).strip().lower()
        if text in ("never", "off", "false"):
            return cls("inf")
        match = _WRITTEN.fullmatch(text)
        if not match or not float(match[1]):
            raise InputError(
                f'expected a duration above zero such as "500ms", "30s" or "2h", found {written!r}'
            )
        return cls(float(match[1]) * _UNITS[match[2]])

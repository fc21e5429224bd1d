"""Keeping a flood of messages from becoming a flood of log lines or refusals."""

import math
from collections import Counter

_PERIOD = 10.0
_PER_PERIOD = 100  # of one kind
_PER_SUBJECT = 20  # of those, about one topic or region, so that it cannot hide the others


class RateLimit:
    """Lets so many things of each kind through in each period, and counts the rest."""

    def __init__(self) -> None:
        self._renewal = -math.inf
        self._kinds: Counter[str] = Counter()
        self._subjects: Counter[tuple[str, str]] = Counter()
        self._left_out: Counter[str] = Counter()

    def allows(self, kind: str, subject: str = "") -> bool:
        if self._kinds[kind] >= _PER_PERIOD or self._subjects[kind, subject] >= _PER_SUBJECT:
            self._left_out[kind] += 1
            return False
        self._kinds[kind] += 1
        self._subjects[kind, subject] += 1
        return True

    def renew(self, now: float) -> dict[str, int]:
        """Start a new period, if it is time. Returns what the old one left out, by kind."""
        if now < self._renewal:
            return {}
        self._renewal = now + _PERIOD
        left_out = dict(self._left_out)
        for counts in (self._kinds, self._subjects, self._left_out):
            counts.clear()
        return left_out

"""How long to wait before connecting again."""

import random

_FIRST, _LONGEST = 0.1, 10.0
_STABLE = 10.0
_LONGEST_AFTER_A_CUT = 1.0


class Backoff:
    def __init__(self) -> None:
        self._limit = _FIRST

    def delay(self, lasted: float) -> float:
        """`lasted` is how long the connection held, or 0 if there was none."""
        longest = _LONGEST_AFTER_A_CUT if lasted else _LONGEST
        self._limit = _FIRST if lasted > _STABLE else min(2 * self._limit, longest)
        # Jitter, so that a broker's clients do not all come back at the same moment.
        return random.uniform(self._limit / 2, self._limit)

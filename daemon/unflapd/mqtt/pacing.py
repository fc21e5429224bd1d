"""How long to leave the socket alone after a read.

Waking up, committing and acknowledging cost as much as five frames, whatever the batch's size. So
a steady stream is read every millisecond or two rather than message by message. Sparse messages
are read at once, and so is a stream fast enough to fill the broker's window in that time.
"""

_LONGEST_MS = 2
_SPARSE = 0.0015  # seconds between messages, from which a rest would gather nothing
_BATCH = 14  # a stock Mosquitto sends no more than 20 messages ahead of our acknowledgements
_MEMORY = 16  # messages


class Pacing:
    def __init__(self) -> None:
        self._spacing = _SPARSE  # the usual seconds between messages
        self._last = 0.0

    def rest(self, messages: int, now: float) -> float:
        """Seconds, in whole milliseconds, after a read that brought this many messages."""
        if not messages:
            return 0.0
        spacing, self._last = min((now - self._last) / messages, 4 * _SPARSE), now
        self._spacing += (spacing - self._spacing) * messages / (messages + _MEMORY)
        if self._spacing >= _SPARSE:
            return 0.0
        return min(int(_BATCH * self._spacing * 1000), _LONGEST_MS) / 1000

"""Reading a steady stream in batches.

Waking up, committing and acknowledging cost as much as five frames, whatever the batch's size. So
a stream of more than about 700 messages a second is read every millisecond or two, rather than
message by message. While no alerts come, the rests are a few milliseconds longer.

Sparse messages are read at once, and so is a stream that would fill the broker's window in a rest.
"""

import math

_LONGEST_REST_MS = 2
_LONGEST_CALM_REST_MS = 14
_CALM = 5.0  # seconds after the last alert, from which the longer rests are allowed
_SPARSE = 0.0015  # seconds between messages, from which a rest would gather nothing
_WORTH_GATHERING = 14  # a stock Mosquitto sends no more than 20 ahead of our acknowledgements
_LEAST_WINDOW = 10  # RabbitMQ 3 sends only 10 ahead
_SPARE = 2  # messages of the window that a rest leaves free
_MEMORY = 16  # messages over which the spacing is averaged


class Pacing:
    """How long to leave the socket alone after a read."""

    def __init__(self) -> None:
        self._spacing = _SPARSE  # the usual seconds between messages
        self._last_read = 0.0
        self.alerted = -math.inf  # when an alert last waited
        self.window = 0  # how many messages the broker has been seen to send ahead

    def rest(self, messages: int, now: float) -> float:
        """Seconds, in whole milliseconds, after a read that brought this many messages."""
        if not messages:
            return 0.0
        spacing = min((now - self._last_read) / messages, 4 * _SPARSE)
        self._last_read = now
        self._spacing += (spacing - self._spacing) * messages / (messages + _MEMORY)
        if self._spacing >= _SPARSE:
            return 0.0
        spacing_ms = self._spacing * 1000
        rest_ms = min(int(_WORTH_GATHERING * spacing_ms), _LONGEST_REST_MS)
        if now - self.alerted > _CALM:
            batch = min(max(self.window, _LEAST_WINDOW) - _SPARE, _WORTH_GATHERING)
            calm_rest_ms = min(int(batch * spacing_ms), _LONGEST_CALM_REST_MS)
            rest_ms = max(rest_ms, calm_rest_ms)
        return rest_ms / 1000

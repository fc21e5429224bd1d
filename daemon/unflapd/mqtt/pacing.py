"""Reading a steady stream in batches."""

import math

_LONGEST_REST_MS = 2
_SPARSE = 0.0015  # seconds between messages, from which a rest would gather nothing
_WORTH_GATHERING = 14  # a stock Mosquitto sends no more than 20 ahead of our acknowledgements
_CALM, _LONGEST_CALM_REST_MS = 5.0, 14  # that many seconds after the last alert
_LEAST_WINDOW, _SPARE = 10, 2  # RabbitMQ 3 sends only 10 ahead
_MEMORY = 16  # messages


class Pacing:
    """How long to leave the socket alone after a read.

    Waking up, committing and acknowledging cost as much as five frames, whatever the batch's size.
    So a steady stream is read every millisecond or two rather than message by message. Sparse
    messages are read at once, and so is a stream that would fill the broker's window in that time.
    While no alerts come, the rests are a few milliseconds longer.
    """

    def __init__(self) -> None:
        self._spacing = _SPARSE  # the usual seconds between messages
        self._last = 0.0
        self.alerted = -math.inf  # when an alert last waited
        self.window = 0  # how many messages the broker has been seen to send ahead

    def rest(self, messages: int, now: float) -> float:
        """Seconds, in whole milliseconds, after a read that brought this many messages."""
        if not messages:
            return 0.0
        spacing, self._last = min((now - self._last) / messages, 4 * _SPARSE), now
        self._spacing += (spacing - self._spacing) * messages / (messages + _MEMORY)
        if self._spacing >= _SPARSE:
            return 0.0
        rest = min(int(_WORTH_GATHERING * self._spacing * 1000), _LONGEST_REST_MS)
        if now - self.alerted > _CALM:
            batch = min(max(self.window, _LEAST_WINDOW) - _SPARE, _WORTH_GATHERING)
            rest = max(rest, min(int(batch * self._spacing * 1000), _LONGEST_CALM_REST_MS))
        return rest / 1000

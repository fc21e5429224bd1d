"""Noticing that the broker will never confirm a publish.

Mosquitto drops even its PUBACKs while our queue there is full. Nothing may be sent twice on one
connection, so it takes a new one. But a PUBACK may also just be waiting behind a backlog of frames.
"""

from collections import OrderedDict

PATIENCE = 5.0  # seconds, once the line is quiet or a later publish has been confirmed
_BACKLOG_FACTOR = 12
_LONGEST_STEP = 1.0  # a longer pause between checks was our own stall


class Confirmations:
    def __init__(self) -> None:
        self.awaited: OrderedDict[int, None] = OrderedDict()  # packet ids, oldest first
        self.receiving = False  # data has come since the last check
        self._oldest = 0
        self._overtaken = False
        self._waited = self._checked = 0.0

    def confirm(self, packet_id: int) -> bool:
        """Whether it was awaited."""
        self._overtaken = packet_id != self._oldest
        return self.awaited.pop(packet_id, False) is None

    def overdue(self, now: float) -> bool:
        oldest = next(iter(self.awaited), 0)
        step, self._checked = min(now - self._checked, _LONGEST_STEP), now
        if oldest != self._oldest or not oldest:
            self._oldest, self._overtaken, self._waited = oldest, False, 0.0
        elif self.receiving and not self._overtaken:
            self._waited += step / _BACKLOG_FACTOR
        else:
            self._waited += step
        self.receiving = False
        return self._waited > PATIENCE

"""Checking that a resumed session's messages come whole, and in order.

With `queue_qos0_messages`, Mosquitto 2.0.11 miscounts a queue that holds QoS 0 messages and is
longer than our window. For each of those past the window, it withholds a QoS 1 message until the
next connection: an ON would then come behind its own OFF. And if they fill the window, it sends
nothing at QoS 1 at all. Our own last will is such a message.

The first shows as a skipped packet id, and the second as a stall. On either, the session takes no
more QoS 1 messages and connects again, and the broker then sends them in order. A skipped id may
also be a message that was dropped for good. So if a new connection does not begin with it, the
check ends.
"""

import secrets

from unflapd.mqtt.packets import Received

_LAST_ID = 0xFFFF
_REUSED = 1000  # an id that steps back by less shows a broker that reuses them


class BacklogCheck:
    def __init__(self) -> None:
        self.end = b""  # the payload of the echo that we put at the end of the queue
        self.is_watched = False
        self.has_skipped = False
        self._next_id: int | None = None  # None until a QoS 1 message has come
        self._has_qos0 = False
        self._sought: int | None = None  # the id that the connection before this one skipped
        self._is_retry = False
        self._will_retry = False

    def connected(self, session_present: bool) -> None:
        self.end = secrets.token_hex(8).encode()
        self.is_watched = session_present
        self._is_retry = self._will_retry
        self._sought = self._next_id if self._is_retry else None
        self._next_id = None
        self.has_skipped = False
        self._has_qos0 = False
        self._will_retry = False

    def admits(self, message: Received) -> bool:
        """Call it for each message while `is_watched`. One that is refused stays at the broker."""
        if not message.qos:
            self._has_qos0 |= not message.retain
            return True
        if self.has_skipped:
            return False
        packet_id = message.mid
        if self._next_id is None:
            self.is_watched = self._sought in (None, packet_id)
        elif 0 < (self._next_id - packet_id) % _LAST_ID < _REUSED:
            self.is_watched = False
        elif packet_id != self._next_id:
            self.has_skipped = True
            return False
        self._next_id = packet_id % _LAST_ID + 1
        if message.payload == self.end:
            self.is_watched = False
        return True

    @property
    def may_be_stalled(self) -> bool:
        """An ACL that swallows our echo looks the same, so it never says so twice in a row."""
        return self._has_qos0 and self._next_id is None and not self._is_retry

    def retry(self) -> None:
        """All that was admitted has been acknowledged, and the connection is about to end."""
        self._will_retry = True

"""The clock that timers follow. Time spent stopped, disconnected or behind is not silence.

MQTT does not say how much the broker has queued. So the daemon now and then sends itself an
echo, which joins that queue: while the echo is late, the daemon is behind.
"""

import secrets

LONGEST_NAP = 0.5  # the loop looks up at least this often, so a longer gap is a stall
_STALL = 2 * LONGEST_NAP
_LATE = 0.25  # an echo this late means behind; a pause this long means caught up
_BUSY = 100  # messages between echoes, so a quiet daemon sends none
_ECHO_SPACING = 1.0
_LOST = 30.0


class Listening:
    def __init__(self, clock: float) -> None:
        self.clock = clock
        self.catching_up = True  # on messages that waited through an outage
        self.behind = True
        self._token = b""  # of the echo on its way
        self._read = self._asked = self._last_message = 0.0
        self._messages = 0
        self._answers = False

    def connected(self, now: float) -> bytes:
        """Returns the echo to send."""
        self._answers = False
        return self._resume(now)

    def update(self, now: float, messages: int) -> bytes | None:
        """Move on to `now`, when this many messages have come. Returns an echo to send."""
        elapsed, self._read = now - self._read, now
        if elapsed > _STALL:
            return self._resume(now)
        if messages:
            self._last_message = now
            self._messages += messages
        waited = now - self._asked
        if self._token and (waited > _LOST or now - self._last_message > _LATE):
            self._caught_up()
        self.behind = self.catching_up or (bool(self._token) and waited > _LATE)
        if not self.behind:
            self.clock += elapsed
        # An ACL may swallow echoes. Asking again would then only stop the clock.
        if self._answers and not self._token and self._messages > _BUSY and waited > _ECHO_SPACING:
            return self._ask(now)
        return None

    def echoed(self, token: bytes) -> None:
        self._answers = True
        if token == self._token:
            self._caught_up()

    def _resume(self, now: float) -> bytes:
        self.catching_up = self.behind = True
        self._read = self._last_message = now
        return self._ask(now)

    def _ask(self, now: float) -> bytes:
        self._token, self._asked, self._messages = secrets.token_hex(8).encode(), now, 0
        return self._token

    def _caught_up(self) -> None:
        self._token, self.catching_up = b"", False

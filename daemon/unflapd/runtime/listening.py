"""Whether the daemon hears messages as they are sent, or is behind. `Uptime` stands still then.

MQTT does not say how much the broker has queued. So on connecting, and now and then under load,
the daemon sends itself an echo, which joins that queue: while the echo is late, it is behind.

An ACL may swallow the echoes, and that must not stop the clock for good. So a moment without
messages also counts as having caught up, and so does half a minute of light work.
"""

import secrets

from unflapd.runtime.clock import Uptime

_LATE = 0.25  # seconds; an echo this late means behind, and no message for as long means caught up
_BUSY = 100  # messages between echoes, so a quiet daemon sends none
_ECHO_SPACING = 1.0
_LOST = 30.0  # seconds, after which an echo is given up


class Listening:
    """Drives an `Uptime` from an MQTT connection."""

    def __init__(self, uptime: Uptime) -> None:
        self._uptime = uptime
        self.catching_up = True  # on messages that waited through an outage
        self._late = _LATE
        self._echoes_work = False  # one has come back on this connection
        self._last_busy = 0.0
        # The latest echo, and what has happened since it was sent.
        self._token = b""  # empty once it is no longer awaited
        self._sent_at = 0.0
        self._returned = False
        self._messages = 0
        self._work = 0.0  # seconds

    @property
    def behind(self) -> bool:
        return not self._uptime.live

    def connected(self, now: float, round_trip: float = 0.0) -> bytes:
        """Returns the echo to send. `round_trip` is a bound on what the network alone takes."""
        self._echoes_work = False
        self._late = _LATE + round_trip
        return self._begin_catching_up(now)

    def update(self, now: float, messages: int) -> bytes | None:
        """Move on to `now`, when this many messages have come. Returns an echo to send."""
        if self._uptime.stalled(now):
            return self._begin_catching_up(now)
        if messages:
            self._last_busy = now
            self._messages += messages
        waited = now - self._sent_at
        is_busy = self._messages > _BUSY or self._work > _LATE
        if self._token and (self._returned or waited > _LOST):
            # More has queued up behind an echo that was late.
            if self.behind and is_busy and (self._echoes_work or self._work > waited / 2):
                return self._begin_catching_up(now)
            self._caught_up()
        elif self._token and now - self._last_busy > self._late:
            self._caught_up()

        is_late = bool(self._token) and waited > self._late
        self._uptime.tick(now, live=not (self.catching_up or is_late))

        if self._token or not self._echoes_work:
            return None
        if self._work > _LATE or (is_busy and waited > _ECHO_SPACING):
            return self._new_echo(now)
        return None

    def worked(self, began: float, now: float) -> None:
        """A batch has been processed. A few pictures make as long a backlog as many frames."""
        self._work += now - began
        self._last_busy = now

    def echoed(self, token: bytes, now: float) -> None:
        self._echoes_work = True
        if token != self._token:
            return
        self._returned = True
        if now - self._sent_at <= self._late:
            self._caught_up()

    def _begin_catching_up(self, now: float) -> bytes:
        self._uptime.tick(now, live=False)
        self.catching_up = True
        self._last_busy = now
        return self._new_echo(now)

    def _caught_up(self) -> None:
        self._token = b""
        self.catching_up = False

    def _new_echo(self, now: float) -> bytes:
        self._token = secrets.token_hex(8).encode()
        self._sent_at = now
        self._returned = False
        self._messages = 0
        self._work = 0.0
        return self._token

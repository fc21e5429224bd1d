"""The clock that timers follow. Time spent stopped, disconnected or behind is not silence.

If it were, every outage would turn all regions offline and run out every off delay, while the
messages that say otherwise wait at the broker. So `Uptime` only counts time in which a message
would have been heard at once, and tells the engine how long the others may have waited.

MQTT does not say how much the broker has queued. So the daemon now and then sends itself an
echo, which joins that queue: while the echo is late, the daemon is behind.

The system's time can be set at any moment, as on a board with no clock of its own. `WallClock`
tells such a step from time that has passed.
"""

import math
import secrets
import time
from collections import Counter
from pathlib import Path

SHORTEST_NAP = 0.005
LONGEST_NAP = 0.5  # a loop looks up at least this often, so a longer gap is a stall
_STALL = 2 * LONGEST_NAP
_LATE = 0.25  # an echo this late means behind; a pause this long means caught up
_BUSY = 100  # messages between echoes, so a quiet daemon sends none
_ECHO_SPACING = 1.0
_LOST = 30.0
_STEP = 1.0  # a smaller change of the system's time is only drift
_UNKNOWN_OUTAGE = 86400.0
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")

_PERIOD = 10.0
_PER_PERIOD = 100  # of one kind
_PER_SUBJECT = 20  # of those, about one topic or region, so that it cannot hide the others


class WallClock:
    """The system's time, to the millisecond."""

    def __init__(self) -> None:
        self._boot = _BOOT_ID.read_text() if _BOOT_ID.exists() else ""
        self._booted = time.time() - _since_boot()

    def read(self) -> tuple[float, float]:
        """The time, and by how much it has been set forward since the last call."""
        now = time.time()
        booted = now - _since_boot()
        step = booted - self._booted
        self._booted = booted
        return round(now, 3), step if abs(step) > _STEP else 0.0

    @property
    def origin(self) -> tuple[str, float]:
        """Names this boot of the system, and says when it was."""
        return self._boot, round(self._booted, 1)

    def step_since(self, origin: tuple[str, float]) -> float:
        """The step since an earlier process, if the system has been up all along."""
        boot, booted = origin
        step = self._booted - booted
        return step if boot and boot == self._boot and abs(step) > _STEP else 0.0


def _since_boot() -> float:
    """Unlike `time.monotonic`, Linux's boot time goes on while the system is suspended."""
    if hasattr(time, "CLOCK_BOOTTIME"):
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.monotonic()


class Uptime:
    """Seconds of listening, to the millisecond. Every `now` is a reading of `time.monotonic`."""

    def __init__(self) -> None:
        self.clock = 0.0
        self.live = False
        self._ticked = -math.inf
        self._live_at = time.monotonic()
        self._is_unknown = False  # how long the outage before this process was

    def restore(self, clock: float, stopped_for: float) -> None:
        """Go on from an earlier process. If the time has gone back, `stopped_for` is negative."""
        self.clock = clock
        self._live_at = time.monotonic() - max(stopped_for, 0.0)
        self._is_unknown = stopped_for < -_STEP

    def tick(self, now: float, live: bool) -> None:
        """Move on to `now`. `live` says whether the time since the last tick counts."""
        if live:
            if self._ticked > -math.inf:
                self.clock = round(self.clock + round(now, 3) - round(self._ticked, 3), 3)
            self._live_at = now
            self._is_unknown = False
        self._ticked = now
        self.live = live

    def stalled(self, now: float) -> bool:
        return now - self._ticked > _STALL

    @property
    def waited(self) -> float:
        """How long a message that arrives now may have waited; 0 if it is fresh."""
        if self.live:
            return 0.0
        return round(self.away + (_UNKNOWN_OUTAGE if self._is_unknown else 0.0), 3)

    @property
    def away(self) -> float:
        """Seconds since it was last live."""
        return time.monotonic() - self._live_at


class Listening:
    """Drives an `Uptime` from an MQTT connection."""

    def __init__(self, uptime: Uptime) -> None:
        self._uptime = uptime
        self.catching_up = True  # on messages that waited through an outage
        self._late = _LATE
        self._token = b""  # of the echo on its way
        self._returned = self._answers = False
        self._asked = self._last_busy = 0.0
        self._messages, self._work = 0, 0.0  # since the echo was sent

    @property
    def behind(self) -> bool:
        return not self._uptime.live

    def connected(self, now: float, round_trip: float = 0.0) -> bytes:
        """Returns the echo to send. `round_trip` is a bound on what the network alone takes."""
        self._answers, self._late = False, _LATE + round_trip
        return self._resume(now)

    def update(self, now: float, messages: int) -> bytes | None:
        """Move on to `now`, when this many messages have come. Returns an echo to send."""
        if self._uptime.stalled(now):
            return self._resume(now)
        if messages:
            self._last_busy = now
            self._messages += messages
        waited = now - self._asked
        busy = self._messages > _BUSY or self._work > _LATE
        if self._token and (self._returned or waited > _LOST):
            # More has queued up behind an echo that was late. An ACL may also swallow echoes, and
            # asking again would then stop the clock for good.
            if self.behind and busy and (self._answers or self._work > waited / 2):
                return self._resume(now)
            self._token, self.catching_up = b"", False
        elif self._token and now - self._last_busy > self._late:
            self._token, self.catching_up = b"", False
        late = bool(self._token) and waited > self._late
        self._uptime.tick(now, live=not (self.catching_up or late))
        due = self._work > _LATE or (busy and waited > _ECHO_SPACING)
        return self._ask(now) if due and self._answers and not self._token else None

    def worked(self, began: float, now: float) -> None:
        """A batch has been processed. A few pictures make as long a backlog as many frames."""
        self._work += now - began
        self._last_busy = now

    def echoed(self, token: bytes, now: float) -> None:
        self._answers = True
        if token != self._token:
            return
        self._returned = True
        if now - self._asked <= self._late:
            self._token, self.catching_up = b"", False

    def _resume(self, now: float) -> bytes:
        self._uptime.tick(now, live=False)
        self.catching_up, self._last_busy = True, now
        return self._ask(now)

    def _ask(self, now: float) -> bytes:
        self._token, self._asked, self._returned = secrets.token_hex(8).encode(), now, False
        self._messages, self._work = 0, 0.0
        return self._token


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
        left_out, self._renewal = dict(self._left_out), now + _PERIOD
        for counts in (self._kinds, self._subjects, self._left_out):
            counts.clear()
        return left_out

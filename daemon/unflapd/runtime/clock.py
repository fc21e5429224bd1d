"""The daemon's two clocks: the system's time dates events, and `Uptime` runs the timers.

Neither can do the other's job. Time spent stopped, disconnected or behind is not silence. If it
were, every outage would turn all regions offline and run out every off delay, while the messages
that say otherwise wait at the broker. So `Uptime` only counts time in which a message would have
been heard at once, and tells the engine how long the others may have waited.

The system's time can be set at any moment, as on a board with no clock of its own. `WallClock`
tells such a step from time that has passed.
"""

import math
import time
from pathlib import Path

SHORTEST_NAP = 0.005
LONGEST_NAP = 0.5  # a loop wakes at least this often
_STALL = 2 * LONGEST_NAP  # so a longer time between two ticks means that the process stood still
_STEP = 1.0  # a smaller change of the system's time is only drift
_UNKNOWN_OUTAGE = 86400.0  # assumed when the time has gone back since the last run
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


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
        return round(now, 3), _unless_drift(step)

    @property
    def origin(self) -> tuple[str, float]:
        """Names this boot of the system, and says when it was."""
        return self._boot, round(self._booted, 1)

    def step_since(self, origin: tuple[str, float]) -> float:
        """The step since an earlier process, if the system has been up all along."""
        boot, booted = origin
        if not boot or boot != self._boot:
            return 0.0
        return _unless_drift(self._booted - booted)


def _unless_drift(step: float) -> float:
    return step if abs(step) > _STEP else 0.0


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
        self._outage_is_unknown = False  # the outage before this process

    def restore(self, clock: float, stopped_for: float) -> None:
        """Go on from an earlier process. If the time has gone back, `stopped_for` is negative."""
        self.clock = clock
        self._live_at = time.monotonic() - max(stopped_for, 0.0)
        self._outage_is_unknown = stopped_for < -_STEP

    def tick(self, now: float, live: bool) -> None:
        """Move on to `now`. `live` says whether the time since the last tick counts."""
        if live:
            if self._ticked > -math.inf:
                self.clock = round(self.clock + round(now, 3) - round(self._ticked, 3), 3)
            self._live_at = now
            self._outage_is_unknown = False
        self._ticked = now
        self.live = live

    def stalled(self, now: float) -> bool:
        return now - self._ticked > _STALL

    @property
    def waited(self) -> float:
        """How long a message that arrives now may have waited; 0 if it is fresh."""
        if self.live:
            return 0.0
        if self._outage_is_unknown:
            return round(self.away + _UNKNOWN_OUTAGE, 3)
        return round(self.away, 3)

    @property
    def away(self) -> float:
        """Seconds since it was last live."""
        return time.monotonic() - self._live_at

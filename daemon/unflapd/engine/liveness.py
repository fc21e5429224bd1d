"""Whether an input's reading still counts. It stands until the next, unless it is *lost*:

- its device has said that it is offline for over `GRACE`;
- only missing values have come for `MISSING_TIMEOUT`;
- `stale_after` has passed, which for regular readings is ten times their longest recent pause;
- it came at QoS 0, and the daemon has been away for so long that the next may have been missed.

An input that has a rhythm and falls far out of it is *silent*. That is reported, and changes no
evidence: "the pump has not run for two days" must still fire.

It has a rhythm once it has been heard for ten times its longest pause. The longest is taken over
the last one or two periods of a day or more, so a burst of readings does not shorten it.

Each cause is a deadline on the engine's clock, so the health follows from the clock alone.
"""

import math
from dataclasses import dataclass

from unflapd.config.duration import say_duration
from unflapd.engine.events import LIVE, Health

GRACE = 10.0
MISSING_TIMEOUT = 300.0
LONG_ABSENCE = 300.0  # of the daemon
LEAST_SILENCE = 25 * 3600.0  # many battery sensors report once a day
LEAST_TIMEOUT = 60.0  # of regular readings that have no `stale_after`
FIRST_TIMEOUT = 3600.0  # until a pause is known

_PAUSES = 10  # times the longest pause make a timeout, a silence and a rhythm
_RECENT = 86400.0  # a pause is remembered for this long, and for ten times its own length
_CONFIRMATION = 1.0  # for the retained messages; the clock stands still until they are in


@dataclass(slots=True)
class Liveness:
    stale_after: float | None = None
    is_regular: bool = False  # it sends whether or not anything has changed
    vouched: bool = False  # its own availability topic says that it is online
    # Its rhythm.
    heard: float | None = None
    first_heard: float = 0.0
    last_pause: float = 0.0
    newer_pause: float = 0.0  # the longest since `period_began`
    older_pause: float = 0.0  # the longest of the period before
    period_began: float = 0.0
    review_at: float = 0.0  # a reading from then on may change the rhythm, whatever its pause
    # Deadlines.
    offline_since: float = math.inf
    dropped_at: float = math.inf  # the device may have restarted, or its readings mean nothing
    missing_since: float = math.inf
    unconfirmed_at: float = math.inf
    lossy: bool = False  # the reading came at QoS 0, and no retained value has confirmed it

    def hear(self, clock: float, queued: bool = False) -> bool:
        """A reading has come. Returns whether that may have brought a deadline nearer."""
        self.dropped_at = self.missing_since = self.unconfirmed_at = math.inf
        if self.heard is None:
            self.heard = self.first_heard = self.period_began = clock
            return True
        pause = clock - self.heard
        if pause and not queued:
            self.last_pause = pause
        if pause <= self.newer_pause and clock < self.review_at:
            self.heard = clock
            return False
        self._learn(pause, clock)
        return True

    def _learn(self, pause: float, clock: float) -> None:
        # A spell in which it was dead counts only in part, or the next would go unnoticed for long.
        pause = min(pause, self._timeout, self._longest_silence)
        if clock >= self._period_ends:
            self.older_pause = self.newer_pause
            self.newer_pause = 0.0
            self.period_began = clock
        self.newer_pause = max(self.newer_pause, pause)
        self.heard = clock
        self.review_at = self._period_ends
        if not self._has_rhythm:
            self.review_at = min(self.review_at, self.first_heard + _PAUSES * self._longest_pause)

    def age(self, seconds: float) -> None:
        """Put all its moments earlier."""
        if self.heard is not None:
            self.heard -= seconds
        self.first_heard -= seconds
        self.period_began -= seconds
        self.review_at -= seconds
        self.offline_since -= seconds
        self.dropped_at -= seconds
        self.missing_since -= seconds
        self.unconfirmed_at -= seconds

    def drop_reading(self) -> None:
        """It is lost until the next reading."""
        self.dropped_at = -math.inf

    def hear_missing(self, clock: float) -> None:
        self.missing_since = min(self.missing_since, clock)

    def go_offline(self, since: float) -> None:
        self.offline_since = min(self.offline_since, since)

    def come_back(self, clock: float, needs_reading: bool) -> None:
        """A bridge may send the device's reading just before it says that the device is back."""
        was_lost = clock > self.offline_since + GRACE
        is_fresh = self.heard is not None and clock <= self.heard + GRACE
        if was_lost and needs_reading and not is_fresh:
            self.drop_reading()
        self.offline_since = math.inf

    def doubt(self, clock: float) -> None:
        """The daemon has been away for long."""
        if self.lossy:
            self.unconfirmed_at = min(self.unconfirmed_at, clock + _CONFIRMATION)

    def confirm(self) -> None:
        """The broker has retained the reading, and so would have retained a later one."""
        self.lossy = False
        self.unconfirmed_at = math.inf

    def check(self, clock: float) -> tuple[Health, bool, float]:
        """Its health, whether its reading counts, and when either changes if nothing comes."""
        if self.heard is None:
            return Health.LOST, False, math.inf
        lost_at = min(
            self.heard + self._timeout,
            self.offline_since + GRACE,
            self.missing_since + MISSING_TIMEOUT,
            self.dropped_at,
            self.unconfirmed_at,
        )
        if lost_at <= clock:
            return Health.LOST, False, math.inf
        if self.offline_since < math.inf:  # reported at once, though it may be back in time
            return Health.LOST, True, lost_at
        silent_at = self.heard + self._longest_silence
        if silent_at <= clock:
            return Health.SILENT, True, lost_at
        return LIVE, True, min(lost_at, silent_at)

    def explain(self, clock: float) -> str:
        """Why it is not live."""
        if self.offline_since < math.inf:
            return "its device says that it is offline"
        if self.missing_since < math.inf:
            return "it sends only missing values"
        if self.heard is None or self.dropped_at <= clock:
            return "it waits for a new reading"
        if self.unconfirmed_at <= clock:
            return "a reading may have been missed while unflap was away"
        return f"nothing has come for {say_duration(clock - self.heard)}"

    @property
    def _longest_pause(self) -> float:
        return max(self.newer_pause, self.older_pause)

    @property
    def _period_ends(self) -> float:
        return self.period_began + max(_RECENT, _PAUSES * self._longest_pause)

    @property
    def _timeout(self) -> float:
        """The pause after which its reading no longer counts."""
        if self.stale_after is not None:
            return self.stale_after
        if not self.is_regular:
            return math.inf
        if not self._longest_pause:
            return FIRST_TIMEOUT
        return max(LEAST_TIMEOUT, _PAUSES * self._longest_pause)

    @property
    def _has_rhythm(self) -> bool:
        heard_for = (self.heard or 0.0) - self.first_heard
        return 0 < _PAUSES * self._longest_pause <= heard_for

    @property
    def _longest_silence(self) -> float:
        """The pause after which it is reported as silent."""
        if self.vouched or not self._has_rhythm:
            return math.inf
        return max(LEAST_SILENCE, _PAUSES * self._longest_pause)

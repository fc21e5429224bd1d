"""How long a reading stood, where readings come late and all at once.

A device may buffer its readings, and the broker queues them while the daemon is away. They then
arrive with no time between them. So before each, its region is *credited* the time for which the
reading before it stood: by the device's own times if it sends them, or else by a guess.

A device's clock may be wrong in any way. So all credit comes out of a budget, which is the time
that really passed here before the readings came.
"""

from dataclasses import dataclass

TOGETHER = 1.0  # readings that are at most this far apart have arrived together


@dataclass(slots=True)
class Lateness:
    sent: float | None = None  # the device's time of the last reading
    waited: float = 0.0  # the outage in which that one was queued
    away: float = 0.0  # seconds for which the daemon has been away since
    budget: float = 0.0
    overcounted: float = 0.0  # seconds that it has been counted for longer than it stood
    span: float = 0.0  # the whole budget that the readings came with
    ahead: float = 0.0  # all credit that its region had had by then

    def credit(
        self, sent: float | None, waited: float, pause: float, ahead: float, guess: float
    ) -> float:
        """Seconds to add to the standing reading, now that the next has come.

        `pause` has passed on the clock since the last one, and `guess` is for a queued reading
        without a time.
        """
        counted = pause + ahead - self.ahead
        # The clock stands still through an outage, so with no pause it is still the same one.
        outage = max(waited if pause else waited - self.waited, self.away)
        passed = pause + outage
        spacing = guess if waited else 0.0
        if sent is not None and self.sent is not None:
            spacing = sent - self.sent
        self.sent = sent
        self.waited = waited
        self.away = 0.0
        if spacing < 0:
            self.budget = 0.0
            return 0.0

        if passed > TOGETHER:
            # What the last burst left over was the time for which its last reading stood.
            spacing = min(spacing, max(self.budget, passed))
            self.budget = max(passed - spacing, 0.0)
            self.span = passed
            self.overcounted = 0.0
            if outage and not waited and self.budget <= TOGETHER:
                return 0.0  # this one is fresh, so others may have been missed in the outage
        else:
            spacing = min(spacing, self.budget + passed)
            self.budget = max(self.budget + min(passed - spacing, 0.0), 0.0)
        owed = spacing - counted - self.overcounted
        self.overcounted = max(-owed, 0.0)
        return max(owed, 0.0)

    def date(self, time: float) -> float:
        """When the last reading was taken, if it came at `time`. Its own time must be plausible."""
        earliest = time - TOGETHER - (self.span if self.budget > TOGETHER else self.budget)
        if self.sent is not None and earliest <= self.sent < time - TOGETHER:
            return self.sent
        return time

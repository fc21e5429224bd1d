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
        outage = self._new_outage(waited, pause)
        passed = pause + outage
        spacing = self._spacing(sent, waited, guess)
        self.sent = sent
        self.waited = waited
        self.away = 0.0
        if spacing < 0:  # the device's clock has been set back
            self.budget = 0.0
            return 0.0

        if passed > TOGETHER:  # it begins a burst, or comes alone
            # What the last burst left over was the time for which its last reading stood.
            spacing = min(spacing, max(self.budget, passed))
            self.budget = max(passed - spacing, 0.0)
            self.span = passed
            self.overcounted = 0.0
            if outage and not waited and self.budget <= TOGETHER:
                return 0.0  # this one is fresh, so others may have been missed in the outage
        else:
            spacing = min(spacing, self.budget + passed)
            spent = max(spacing - passed, 0.0)
            self.budget = max(self.budget - spent, 0.0)
        owed = spacing - counted - self.overcounted
        self.overcounted = max(-owed, 0.0)
        return max(owed, 0.0)

    def _new_outage(self, waited: float, pause: float) -> float:
        """Seconds for which the clock has stood still since the last reading."""
        if not pause:  # so this one was queued in the same outage as the last
            waited -= self.waited
        return max(waited, self.away)

    def _spacing(self, sent: float | None, waited: float, guess: float) -> float:
        """How long after the last reading this one seems to have been taken."""
        if sent is not None and self.sent is not None:
            return sent - self.sent
        if waited:
            return guess
        return 0.0

    def date(self, time: float) -> float:
        """When the last reading was taken, if it came at `time`. Its own time must be plausible."""
        greatest_age = self.budget
        if self.budget > TOGETHER:
            greatest_age = self.span
        earliest = time - TOGETHER - greatest_age
        if self.sent is not None and earliest <= self.sent < time - TOGETHER:
            return self.sent
        return time

"""When an input last saw somebody move, which is earlier than when it last was on.

A motion sensor stays on for a while after the last movement: often 90 s, by which time the person
has long been seen in the next room. Its shortest "on" tells for how long, as that was a single
movement. So its last movement was that long before it turned off, and one that stays on for longer
has seen more. All moments are on the region's clock.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

LONGEST_LINGER = 300.0
_KEPT_LENGTHS = 32  # so that a glitch, or a sensor's earlier setting, is forgotten
SAME_MOVEMENT = 3.0  # seconds by which two sensors may differ about one movement
_STUCK = 3 * 3600.0  # a sensor that has been on for this long shows nobody arriving
_TIE = 1e-3


class Sighting(NamedTuple):
    """A spell in which a sensor was on."""

    began: float
    ended: float


@dataclass(slots=True)
class Sightings:
    # The one that is going on.
    began: float | None = None
    counts_from: float = 0.0  # if it ends before then, it was a flicker
    is_whole: bool = False  # nothing of it has been missed, so its length is the sensor's own
    # Those that are over.
    last: Sighting | None = None
    lengths: list[int] = field(default_factory=list)

    @property
    def linger(self) -> float:
        """For how long the sensor stays on after a movement."""
        return min([LONGEST_LINGER, *self.lengths])

    def end(self, began: float, now: float) -> None:
        self.last = Sighting(began, now)
        if self.is_whole:
            self.lengths = [*self.lengths, math.ceil(now - began)][-_KEPT_LENGTHS:]

    def latest(self, now: float) -> Sighting | None:
        """The last one, which may still be going on."""
        if self.began is not None and self.counts_from <= now:
            return Sighting(self.began, now)
        return self.last

    def last_movement(self, now: float) -> float:
        latest = self.latest(now)
        if latest is None:
            return -math.inf
        return self._moved_at(latest)

    def shows_movement(self, moved: float, turned_on: float) -> float:
        """When it will have shown a later movement than another room's, if it stays as it is.

        That room's last movement was at `moved`, and its sensors last turned on at `turned_on`.
        It is -inf if it has shown one already, and inf if it will not.
        """
        last = self.last
        if last and self._moved_at(last) >= _later_from(moved, last.began > turned_on):
            return -math.inf
        if self.began is None or moved - self.began > _STUCK:
            return math.inf
        moment = _later_from(moved, self.began > turned_on)
        if self.began >= moment:
            return self.counts_from
        return max(self.counts_from, moment + self.linger)

    def shows_exit(self, moved: float, turned_on: float) -> float:
        """The same for a way out, which moves as it opens and closes, but not while it stands open.

        Nobody stays there, so it has the benefit of any doubt.
        """
        moment = moved - SAME_MOVEMENT
        last = self.last
        if last:
            passed = self._moved_at(last)
            if last.began > turned_on:
                # Whoever was seen before it opened is still seen as they close it behind them.
                passed = last.ended
            if passed >= moment:
                return -math.inf
        if self.began is not None and self.began >= moment:
            return self.counts_from
        return math.inf

    def _moved_at(self, sighting: Sighting) -> float:
        """The last movement of one sighting."""
        return max(sighting.began, sighting.ended - self.linger)


def _later_from(moved: float, turned_on_later: bool) -> float:
    """Sensors on both sides of a doorway see one movement end in either order.

    It counts for the one that turned on later, and never for both: each would free the other room.
    """
    if turned_on_later:
        return moved - SAME_MOVEMENT
    return moved + SAME_MOVEMENT + _TIE

"""`model = "cycle"`: when is an appliance done, if it also falls quiet in the middle of its work?

No fixed delay serves. A dishwasher dries for 25 minutes before its last drain, and nobody wants
to hear 25 minutes late that the washing is done. But a programme pauses and ends at the same points
each time. So when the power drops, the off delay depends on what the last cycles did at that point:

    two of them ended here      a little longer than their longest pause here, or else `LEAST_WAIT`
    otherwise                   `PATIENCE`, since this may be a pause of another programme

A machine that draws next to nothing has usually been switched off, so that gets a short wait unless
it has paused like that before. A cold rinse says nothing about where a hot wash ends, so only
cycles of a similar peak power count as having ended here.

What is learnt does not depend on the alerts, so a cycle that was ended early still teaches its
pause. Quiet spells up to `_SHORT_PAUSE` are pauses. A longer one may just as well lie between two
loads, and counts as a pause only once it has come twice alike: timers repeat, and people do not.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import msgspec

from unflap.evidence import Delays, strength
from unflapd.config.duration import say_duration
from unflapd.engine.feed import Feed

START = 60.0  # seconds of power that make a cycle; a pump or a lamp alone takes less
LEAST_WAIT = 120.0
PATIENCE, PATIENCE_WHEN_OFF = 1800.0, 300.0
OFF_SHARE = 1 / 8  # of the threshold: 1 W by default, and right for a meter that counts in kW
REMEMBERED = 10  # cycles

_SHORTEST_PAUSE, _SHORT_PAUSE, _LONGEST_PAUSE = 45.0, 600.0, 3600.0
_SHORTEST_CYCLE = 300.0
_ABOUT = 0.1  # how far two points of a cycle may differ, as a share of the time since its start
_MARGIN = 1.2
_PEAK_FACTOR = 3.0  # a heater draws ten times what a motor does
_KEPT_RUNS, _KEPT_PAUSES, _KEPT_SPACINGS = 40, 16, 8
_SLOWEST_REPORTS = 600.0


class Pause(NamedTuple):
    at: int  # seconds into the cycle
    length: int
    off: bool  # it was spent mostly switched off


class Run(msgspec.Struct, gc=False):
    """Power with no long pause in it. A cycle is one run, or several."""

    start: float
    stop: float
    off_before: bool = False
    pauses: list[Pause] = []
    peak: float = 0.0

    @property
    def length(self) -> float:
        return self.stop - self.start


class Cycle(msgspec.Struct, gc=False):
    runs: list[Run] = []
    watts: float = 0.0
    clock: float | None = None  # of that reading
    spacings: list[int] = []  # seconds between the last readings
    seconds_off: float = 0.0  # in the present quiet spell
    waits: tuple[float, float] = (PATIENCE, PATIENCE_WHEN_OFF)  # for that spell

    def add(self, feed: Feed, watts: float, clock: float) -> None:
        was_on = self.clock is not None and strength(self.watts, feed.weighing) > 0
        if self.clock is not None:
            if spacing := round(clock - self.clock):  # or else it is a duplicate
                self.spacings = [*self.spacings, spacing][-_KEPT_SPACINGS:]
            if not was_on and self._is_off(feed):
                self.seconds_off += clock - self.clock
        self.watts = watts
        self.clock = clock
        is_on = strength(watts, feed.weighing) > 0
        if is_on and not (was_on and self.runs):
            self._resume(clock)
        if self.runs and (is_on or was_on):
            self.runs[-1].stop, self.runs[-1].peak = clock, max(self.runs[-1].peak, watts)
        if was_on and not is_on:
            self.seconds_off, self.waits = 0.0, self._waits()
        elif self.runs and clock - self.runs[-1].stop > PATIENCE_WHEN_OFF:
            # It did not switch off as it does at an end, and cheap plugs dip to 0 now and then.
            self.waits = self.waits[0], max(self.waits[1], PATIENCE_WHEN_OFF)

    def delays(self, feed: Feed) -> Delays:
        """Within a cycle, any power at all starts the wait afresh. Before it, tumbling adds up."""
        start: float | None = feed.source.on_after
        if start is None:
            start = max(START, _MARGIN * self._spacing())
        wait = max(self.waits[self._is_off(feed)], feed.source.off_after or 0.0)
        return Delays(start, wait, recover_after=0.0, forget_after=PATIENCE_WHEN_OFF, idle=0)

    def forget(self, running: bool) -> None:
        """All but the cycle that is running."""
        self.runs = self.runs[-1:] if running else []
        self.waits = self._waits()

    def describe(self, feed: Feed, running: bool) -> list[str]:
        cycles = _cycles(self.runs)
        done = _finished(cycles if running else [*cycles, Run(0, 0)])
        if not done:
            return [f"It has seen no whole cycle yet, and waits up to {say_duration(PATIENCE)}."]
        shortest, longest = (say_duration(pick(run.length for run in done)) for pick in (min, max))
        lengths = shortest if shortest == longest else f"{shortest} to {longest}"
        said = [f"It knows {len(done)} cycle{'s' * (len(done) > 1)}, of {lengths}."]
        pauses = [pause for cycle in done for pause in cycle.pauses]
        if pause := max(pauses, key=lambda pause: pause.length, default=None):
            length, at = say_duration(pause.length), say_duration(pause.at)
            said.append(f"Their longest pause was {length}, and began {at} into the cycle.")
        if running and self.runs and self.runs[-1].stop != self.clock:
            wait = say_duration(self.waits[self._is_off(feed)])
            said.append(f"At the point where it last fell quiet, it waits {wait}.")
        return said

    def _is_off(self, feed: Feed) -> bool:
        return self.watts < OFF_SHARE * feed.weighing.threshold

    def _spacing(self) -> int:
        """Of a plug that reports at a fixed rate. One report may have caught a blip of seconds."""
        spacings = sorted(self.spacings)
        halves = zip(spacings, spacings[_KEPT_SPACINGS // 2 - 1 :], strict=False)
        regular = next((low for low, high in halves if _alike(low, high, 0)), 0)
        return regular if regular <= _SLOWEST_REPORTS else 0

    def _resume(self, clock: float) -> None:
        last = self.runs[-1] if self.runs else Run(-math.inf, -math.inf)
        quiet = clock - last.stop
        off = self.seconds_off > quiet / 2
        if quiet > _SHORT_PAUSE:
            self.runs = [*self.runs, Run(clock, clock, off)][-_KEPT_RUNS:]
        elif quiet >= _SHORTEST_PAUSE:
            last.pauses.append(Pause(round(last.length), round(quiet), off))
            if len(last.pauses) > _KEPT_PAUSES:
                last.pauses.remove(min(last.pauses, key=lambda pause: pause.length))

    def _waits(self) -> tuple[float, float]:
        """How long to wait from now on, while it draws a little and while it is switched off."""
        if not (cycles := _cycles(self.runs)):
            return PATIENCE, PATIENCE_WHEN_OFF
        now, done, spacing = cycles[-1], _finished(cycles), self._spacing()
        known = (pause for cycle in (*done, now) for pause in cycle.pauses)
        here = [pause for pause in known if _alike(pause.at, now.length, slack=spacing)]
        peaks = (cycle.peak for cycle in done if _alike(cycle.length, now.length))
        familiar = sum(peak / _PEAK_FACTOR <= now.peak <= peak * _PEAK_FACTOR for peak in peaks) > 1

        def wait(pauses: list[Pause], patience: float) -> float:
            longest = max([spacing, *(pause.length for pause in pauses)])
            return max(_MARGIN * longest + 60, LEAST_WAIT if familiar else patience)

        return wait(here, PATIENCE), wait([each for each in here if each.off], PATIENCE_WHEN_OFF)


def _alike(first: float, second: float, share: float = _ABOUT, slack: float = 0.0) -> bool:
    return abs(first - second) <= share * max(first, second) + slack + 20


def _finished(cycles: list[Run]) -> list[Run]:
    return [cycle for cycle in cycles[:-1] if cycle.length >= _SHORTEST_CYCLE][-REMEMBERED:]


def _cycles(runs: list[Run]) -> list[Run]:
    """The runs, joined across the long pauses that have come more than once."""
    gaps = [(before.length, after.start - before.stop) for before, after in pairwise(runs)]
    cycles = runs[:1]
    for run, (ran, quiet) in zip(runs[1:], gaps, strict=True):
        # Nobody loads a machine for a run of seconds, so the pause before one may vary more.
        share = 0.25 if run.length < _SHORTEST_CYCLE else 0.03
        repeats = quiet <= _LONGEST_PAUSE and sum(
            _alike(ran, other) and _alike(quiet, length, share) for other, length in gaps
        )
        if repeats < 2:
            cycles.append(run)
            continue
        last, shift = cycles[-1], round(run.start - cycles[-1].start)
        pauses = [Pause(round(last.length), round(quiet), run.off_before)]
        pauses += [pause._replace(at=pause.at + shift) for pause in run.pauses]
        peak = max(last.peak, run.peak)
        cycles[-1] = Run(last.start, run.stop, last.off_before, last.pauses + pauses, peak)
    return cycles

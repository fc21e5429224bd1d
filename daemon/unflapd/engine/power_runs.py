"""An appliance's runs of power, and which of them make one cycle.

Runs are noted whatever the alerts said, so a cycle that was ended early still teaches its pause.
A quiet spell of up to `SHORT_PAUSE` is a pause within a run. A longer one parts two runs, which may
be two loads or one cycle. That is decided afresh each time, so later runs can change the answer.
"""

from itertools import pairwise
from typing import NamedTuple

import msgspec

SHORT_PAUSE = 600.0
LONGEST_PAUSE = 3600.0
SHORTEST_CYCLE = 330.0  # more than one report of Tasmota, which stands for 300 s
START = 60.0  # seconds of power that make a cycle; a pump or a lamp alone takes less
_SHORTEST_DRYING = 300.0
_JITTER = 20.0  # seconds by which two timings of the same thing may differ, however short it is


class Pause(NamedTuple):
    at: int  # seconds into the run
    length: int


class PowerRun(msgspec.Struct, gc=False):
    """Power with no long pause in it, or several such runs that were joined into a cycle."""

    start: float
    stop: float
    pauses: list[Pause] = []
    peak: float = 0.0

    @property
    def length(self) -> float:
        return self.stop - self.start

    @property
    def is_brief(self) -> bool:
        """Too short to be a cycle by itself."""
        return self.length < SHORTEST_CYCLE

    @property
    def ends_with_drain(self) -> bool:
        """Whether only a brief run has followed minutes of quiet."""
        if not self.pauses:
            return False
        at, length = self.pauses[-1]
        return length >= _SHORTEST_DRYING and self.length - (at + length) < SHORTEST_CYCLE


class Machine(NamedTuple):
    """What the config says of an appliance."""

    kind: str | None
    heater: float  # the least that one draws, in the meter's unit

    @property
    def is_laundry(self) -> bool:
        return self.kind in ("washer", "dryer")

    def may_dry_after(self, cycle: PowerRun) -> bool:
        """Dishes dry by the heat of the last rinse, with next to no power, before a last drain."""
        return not self.is_laundry and not cycle.is_brief and cycle.peak >= self.heater


class _Break(NamedTuple):
    """The quiet between two runs."""

    after: float  # the length of the run before it
    length: float


def alike(first: float, second: float, share: float = 0.1, slack: float = 0.0) -> bool:
    """Whether two spans of seconds are about the same."""
    return abs(first - second) <= share * max(first, second) + slack + _JITTER


def cycles_of(runs: list[PowerRun], machine: Machine) -> list[PowerRun]:
    """The runs, joined across the breaks that are pauses."""
    breaks = []
    for before, after in pairwise(runs):
        breaks.append(_Break(before.length, after.start - before.stop))
    cycles = runs[:1]
    for place, run in enumerate(runs[1:]):
        quiet = breaks[place]
        is_tumbling = machine.is_laundry and run.length < START
        is_drain = run.is_brief and machine.may_dry_after(cycles[-1])
        if quiet.length > LONGEST_PAUSE or is_tumbling:
            is_pause = False
        elif is_drain and not _is_disproved(quiet, breaks[place + 1 :]):
            is_pause = True
        else:
            is_pause = _has_come_twice(quiet, breaks, run)
        if is_pause:
            cycles[-1] = _joined(cycles[-1], run)
        else:
            cycles.append(run)
    return cycles


def _is_disproved(quiet: _Break, later_breaks: list[_Break]) -> bool:
    """What looked like a last drain may have been somebody at the door. Two more cycles tell."""
    return sum(alike(quiet.after, later.after) for later in later_breaks) >= 2


def _has_come_twice(quiet: _Break, breaks: list[_Break], next_run: PowerRun) -> bool:
    """Timers repeat, and people do not."""
    # Nobody loads a machine for a brief run, so the pause before one may vary more.
    share = 0.25 if next_run.is_brief else 0.03
    times = 0
    for other in breaks:
        if alike(quiet.after, other.after) and alike(quiet.length, other.length, share):
            times += 1
    return times >= 2


def _joined(cycle: PowerRun, run: PowerRun) -> PowerRun:
    between = Pause(round(cycle.length), round(run.start - cycle.stop))
    pauses = [*cycle.pauses, between]
    shift = round(run.start - cycle.start)
    for pause in run.pauses:
        pauses.append(Pause(pause.at + shift, pause.length))
    return PowerRun(cycle.start, run.stop, pauses, max(cycle.peak, run.peak))

"""`model = "cycle"`: when is an appliance done, if it also falls quiet in the middle of its work?

No fixed delay serves. A dishwasher dries for 40 minutes before its last drain, and nobody wants
to hear 40 minutes late that the washing is done. But a programme pauses and ends at the same points
each time. So when the power drops, the wait depends on whether earlier cycles ended at that point.
If two did, it is short. Otherwise it is as long as a machine of this kind may pause. Either way it
outlasts the pauses that this machine is known to make, because early is worse than late.
"""

import math
from typing import NamedTuple

import msgspec

from unflap.evidence import Delays, strength
from unflapd.config.duration import say_duration
from unflapd.engine.feed import Feed
from unflapd.engine.power_runs import (
    LONGEST_PAUSE,
    SHORT_PAUSE,
    START,
    Machine,
    Pause,
    PowerRun,
    alike,
    cycles_of,
)
from unflapd.text.phrases import counted

# Where cycles are not known to end.
DEFAULT_WAIT = 1800.0  # with a machine of no stated kind
_WAIT_BY_KIND = {"washer": 300.0, "dryer": 300.0, "dishwasher": 900.0}
_WAIT_WHEN_OFF = 300.0

_LEAST_WAIT = 150.0  # at a usual end
_MARGIN = 1.2  # by which a wait outlasts a pause
_FORGET_AFTER = 300.0  # of quiet, which undo the bursts of a cycle that has not started yet

# As shares of the threshold, so that they suit a meter that counts in kW: 1 W and 400 W by default.
_OFF_SHARE = 1 / 8
_HEATER_SHARE = 50
_HEATER_WATTS = 400.0  # a higher threshold does not make heaters stronger
_PEAK_FACTOR = 3.0  # a heater draws ten times what a motor does

_SHORTEST_PAUSE = 45.0
_LONGEST_DRAIN = 90.0
_SLOWEST_REPORTS = 600.0
_KEPT_CYCLES = 10
_KEPT_RUNS = 40
_KEPT_PAUSES = 16  # of a run
_KEPT_SPACINGS = 8


class _Wait(NamedTuple):
    seconds: float
    reason: str  # follows "since"


class Cycle(msgspec.Struct, gc=False):
    runs: list[PowerRun] = []
    watts: float = 0.0
    clock: float | None = None  # of that reading
    spacings: list[int] = []  # seconds between the last readings
    # For the present quiet spell: while it draws a little, and while it is switched off.
    waits: tuple[float, float] = (DEFAULT_WAIT, _WAIT_WHEN_OFF)

    def add(self, feed: Feed, watts: float, clock: float) -> None:
        was_on = self.clock is not None and strength(self.watts, feed.weighing) > 0
        is_on = strength(watts, feed.weighing) > 0
        spacing = 0
        if self.clock is not None:
            spacing = round(clock - self.clock)
        if spacing:  # or else it is a duplicate
            self.spacings = [*self.spacings, spacing][-_KEPT_SPACINGS:]
        self.watts = watts
        self.clock = clock

        if is_on and not (was_on and self.runs):
            self._resume(clock)
        if self.runs and (is_on or was_on):
            run = self.runs[-1]
            run.stop = clock
            run.peak = max(run.peak, watts)
        if was_on and not is_on:
            self._set_waits(feed)

    def delays(self, feed: Feed) -> Delays:
        """Within a cycle, any power at all starts the wait afresh. Before it, tumbling adds up."""
        start: float | None = feed.source.on_after
        if start is None:  # one report of a slow plug may have caught a blip of seconds
            start = max(START, _MARGIN * self._spacing())
        wait = self._present_wait(feed)
        return Delays(start, wait, recover_after=0.0, forget_after=_FORGET_AFTER, idle=0)

    def forget(self, feed: Feed, running: bool) -> None:
        """All but the run that is under way."""
        if running:
            self.runs = self.runs[-1:]
        else:
            self.runs = []
        self._set_waits(feed)

    def explain_wait(self, feed: Feed) -> str:
        """Why the present quiet spell has the wait that it has. It follows "since"."""
        wait = self._wait(feed, self._is_off(feed))
        if (feed.source.off_after or 0.0) > wait.seconds:
            return "off_after asks for that"
        return wait.reason

    def describe(self, feed: Feed, running: bool) -> list[str]:
        """What it has learnt, in sentences."""
        cycles = cycles_of(self.runs, _machine(feed))
        if running:
            cycles = cycles[:-1]
        sentences = _describe_cycles(_latest_whole(cycles))
        if running and strength(self.watts, feed.weighing) <= 0:
            wait = say_duration(self._present_wait(feed))
            sentences.append(f"It waits {wait} here, since {self.explain_wait(feed)}.")
        return sentences

    def _resume(self, clock: float) -> None:
        """Power is drawn again: in a new run, or after a pause of the last one."""
        quiet = math.inf
        if self.runs:
            quiet = clock - self.runs[-1].stop
        if quiet > SHORT_PAUSE:
            self.runs = [*self.runs, PowerRun(clock, clock)][-_KEPT_RUNS:]
        elif quiet >= _SHORTEST_PAUSE:
            run = self.runs[-1]
            run.pauses.append(Pause(round(run.length), round(quiet)))
            if len(run.pauses) > _KEPT_PAUSES:
                run.pauses.remove(min(run.pauses, key=lambda pause: pause.length))

    def _is_off(self, feed: Feed) -> bool:
        return self.watts < _OFF_SHARE * feed.weighing.threshold

    def _spacing(self) -> int:
        """Seconds between reports if half of the last ones were evenly spaced, and otherwise 0."""
        spacings = sorted(self.spacings)
        half = _KEPT_SPACINGS // 2
        for shortest, longest in zip(spacings, spacings[half - 1 :], strict=False):
            if shortest <= _SLOWEST_REPORTS and alike(shortest, longest, share=0):
                return shortest
        return 0

    # The wait.

    def _present_wait(self, feed: Feed) -> float:
        while_quiet, while_off = self.waits
        wait = while_off if self._is_off(feed) else while_quiet
        return max(wait, feed.source.off_after or 0.0)

    def _set_waits(self, feed: Feed) -> None:
        while_quiet = self._wait(feed, is_off=False)
        while_off = self._wait(feed, is_off=True)
        self.waits = while_quiet.seconds, while_off.seconds

    def _wait(self, feed: Feed, is_off: bool) -> _Wait:
        """The longest of the waits that there is a reason for.

        A cycle is at a usual end if two of the last ten with a similar peak were as long, to
        within a tenth. One is enough if both have dried and then drained.
        """
        machine = _machine(feed)
        if not self.runs:
            return _default_wait(machine, is_off)
        *earlier, current = cycles_of(self.runs, machine)
        finished = _latest_whole(earlier)
        peers = [cycle for cycle in finished if _have_similar_peaks(cycle, current)]
        endings = sum(_end_alike(cycle, current) for cycle in peers)
        may_dry = machine.may_dry_after(current)

        spacing = self._spacing()
        if may_dry and current.ends_with_drain:
            is_usual_end = endings >= 1  # that is hardly chance
        elif may_dry and machine.kind and spacing > _LONGEST_DRAIN:
            is_usual_end = False  # the earlier cycles' drains may have fallen between two reports
        else:
            is_usual_end = endings >= 2
        if is_usual_end:
            reason = f"{counted(endings, 'cycle')} ended at this point before"
            waits = [_Wait(_LEAST_WAIT, reason)]
            pauses = []
            for cycle in finished:
                pauses += _yet_to_come(cycle, current)
        else:
            waits = [_default_wait(machine, is_off)]
            if may_dry and _may_be_dishwasher(machine, peers):
                waits.append(self._drying_time(machine))
            pauses = _pauses_of([*finished, current])
            for pause in pauses:
                if pause.length <= SHORT_PAUSE:  # a soak comes sooner or later with the load
                    longest = pause.length + spacing  # it may have begun just after a report
                    waits.append(_outlast(longest, "it may have paused for {} before"))

        waits.append(_outlast(spacing, "its plug reports only every {}"))
        for pause in pauses:
            if alike(pause.at, current.length, slack=spacing):
                waits.append(_outlast(pause.length, "it has paused for {} at this point before"))
        return max(waits, key=lambda wait: wait.seconds)

    def _drying_time(self, machine: Machine) -> _Wait:
        """What is left of it. It began when the last real run stopped, whatever pump ran since."""
        stops = [run.stop for run in self.runs if not run.is_brief]
        began = max(stops, default=-math.inf)
        seconds = LONGEST_PAUSE - (self.runs[-1].stop - began)
        subject = "it"
        if not machine.kind:
            subject = "it has no `kind`, and a dishwasher"
        return _Wait(seconds, f"{subject} may dry for {say_duration(LONGEST_PAUSE)} after heating")


def _machine(feed: Feed) -> Machine:
    heater = min(_HEATER_SHARE * feed.weighing.threshold, _HEATER_WATTS)
    return Machine(feed.source.kind, heater)


def _default_wait(machine: Machine, is_off: bool) -> _Wait:
    """The wait at a point where cycles are not known to end."""
    unusual = "this is not yet a usual end"
    if machine.kind:
        return _Wait(_WAIT_BY_KIND[machine.kind], f"{unusual}, and a {machine.kind} may pause")
    if is_off:
        return _Wait(_WAIT_WHEN_OFF, f"{unusual}, but it seems to be switched off")
    return _Wait(DEFAULT_WAIT, f"{unusual}, and it still draws a little")


def _outlast(seconds: float, reason: str) -> _Wait:
    """A wait that is safely longer than `seconds`, for which `reason` has a place."""
    return _Wait(_MARGIN * seconds + 30, reason.format(say_duration(seconds)))


def _yet_to_come(earlier: PowerRun, current: PowerRun) -> list[Pause]:
    """The pauses of an earlier cycle, less those that the current one has had already."""
    pauses = list(earlier.pauses)
    for past in current.pauses:
        for pause in pauses:
            if alike(pause.at, past.at) and alike(pause.length, past.length):
                pauses.remove(pause)
                break
    return pauses


def _may_be_dishwasher(machine: Machine, peers: list[PowerRun]) -> bool:
    """A machine of no stated kind may be, until two such cycles have had no long pause."""
    if machine.kind:
        return machine.kind == "dishwasher"
    has_dried = any(pause.length > SHORT_PAUSE for pause in _pauses_of(peers))
    return has_dried or len(peers) < 2


def _have_similar_peaks(first: PowerRun, second: PowerRun) -> bool:
    """A cold rinse says nothing about where a hot wash ends."""
    return first.peak / _PEAK_FACTOR <= second.peak <= first.peak * _PEAK_FACTOR


def _end_alike(first: PowerRun, second: PowerRun) -> bool:
    """Where one programme ends with its last drain, another may only begin to dry."""
    return alike(first.length, second.length) and first.ends_with_drain == second.ends_with_drain


def _pauses_of(cycles: list[PowerRun]) -> list[Pause]:
    pauses = []
    for cycle in cycles:
        pauses += cycle.pauses
    return pauses


def _latest_whole(cycles: list[PowerRun]) -> list[PowerRun]:
    return [cycle for cycle in cycles if not cycle.is_brief][-_KEPT_CYCLES:]


def _describe_cycles(cycles: list[PowerRun]) -> list[str]:
    if not cycles:
        return ["It has seen no whole cycle yet."]
    shortest = say_duration(min(cycle.length for cycle in cycles))
    longest = say_duration(max(cycle.length for cycle in cycles))
    lengths = shortest
    if longest != shortest:
        lengths += f" to {longest}"
    sentences = [f"It knows {counted(len(cycles), 'cycle')}, of {lengths}."]
    pauses = _pauses_of(cycles)
    if pauses:
        pause = max(pauses, key=lambda pause: pause.length)
        length = say_duration(pause.length)
        at = say_duration(pause.at)
        sentences.append(f"Their longest pause was {length}, and began {at} into the cycle.")
    return sentences

"""A motion sensor in each room: how often does the light go out on somebody, and at what price?

A longer delay always makes fewer errors and wastes more time. So each rule gets the settings that
make the fewest errors while they waste no more than unflap does. `benchmarks.jobs` runs this.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

from benchmarks.trials import ACTIVE, IDLE, Heard, Row, Trial, alerts, table_row
from unflapd.config.duration import say_duration

CONFIG = """
[[source]]
topic = "home/{region}/+"
model = "score"
off_after = "1m"
house = "home"
[[source]]
topic = "home/door"
region = "front-door"
model = "score"
off_after = "1s"
house = "home"
hold_for = "0s"
"""
_LONG_HOLD = CONFIG.replace('off_after = "1m"', 'off_after = "1m"\nhold_for = "12h"')
_FRONT_DOOR = "door"
_LEAVING = 10.0  # seconds before the end of a stay in which a clearing is no error
_DELAYS = (*range(0, 300, 15), 300, 360, 420, 600, 900, 1800)
_LIMITS = (1800, 3600, 4 * 3600, 12 * 3600)


class Tally(NamedTuple):
    """For a day."""

    errors: float  # times that a room was called empty with somebody in it
    waste: float  # minutes for which empty rooms were called occupied


def with_linger(trial: Trial, seconds: float) -> Trial:
    """As if each motion sensor stayed on for this long after the last movement, as most do."""
    rows = []
    next_times: dict[str, float] = {}
    for time, sensor, value in reversed(trial.rows):
        if value or sensor == _FRONT_DOOR:
            rows.append((time, sensor, value))
        elif time + seconds < next_times.get(sensor, math.inf):
            rows.append((time + seconds, sensor, value))
        next_times[sensor] = time
    rows.reverse()  # so that readings of one moment keep their order
    return trial._replace(rows=sorted(rows, key=lambda row: row[0]))


def _rooms(trial: Trial) -> list[str]:
    return sorted({stay.room for stay in trial.truth})


def _tally(trial: Trial, room: str, heard: Heard) -> Tally:
    """Time without a label counts for nothing."""
    times = [time for time, _ in heard]
    spans = list(pairwise([*heard, (math.inf, "")]))
    errors = wasted = labelled = 0.0
    for stay in trial.truth:
        labelled += stay.end - stay.start
        if stay.room != room:
            continue
        first = max(bisect_right(times, stay.start) - 1, 0)
        for (start, state), (stop, _) in spans[first : bisect_right(times, stay.end)]:
            if state == IDLE and stay.state == ACTIVE:
                errors += stay.start <= start <= stay.end - _LEAVING
            elif state == ACTIVE and stay.state == IDLE:
                wasted += min(stop, stay.end) - max(start, stay.start)
    days = labelled / len(_rooms(trial)) / 86400
    return Tally(errors / days, wasted / 60 / days)


def _total(tallies: list[Tally]) -> Tally:
    return Tally(sum(tally.errors for tally in tallies), sum(tally.waste for tally in tallies))


def unflap(trial: Trial, config: str = CONFIG) -> Tally:
    traffic = [(time, f"home/{sensor}", value) for time, sensor, value in trial.rows]
    heard = alerts(config, traffic, trial.end)
    return _total([_tally(trial, room, heard[room]) for room in _rooms(trial)])


def _by_rule(rows: list[Row], room: str, off_after: float, limit: float) -> Heard:
    """Off after a delay. For up to `limit`, it also waits for a sensor elsewhere to turn on."""
    heard: Heard = []
    sensors_on: set[str] = set()
    was_seen_elsewhere = False
    quiet_since = due = math.inf
    for time, sensor, value in rows:
        if due <= time:
            heard.append((due, IDLE))
            quiet_since = due = math.inf
        if not sensor.startswith(f"{room}/"):
            was_seen_elsewhere |= bool(value)
        elif value:
            if not sensors_on and quiet_since == math.inf:
                heard.append((time, ACTIVE))
            sensors_on.add(sensor)
            was_seen_elsewhere = False
            quiet_since = math.inf
        elif sensor in sensors_on:
            sensors_on.remove(sensor)
            quiet_since = math.inf if sensors_on else time
        wait = off_after if was_seen_elsewhere else max(off_after, limit)
        due = max(quiet_since + wait, time)
    return heard if due == math.inf else [*heard, (due, IDLE)]


def rule(trial: Trial, off_after: float, limit: float = 0.0) -> list[Tally]:
    """For each room."""
    rooms = _rooms(trial)
    return [_tally(trial, room, _by_rule(trial.rows, room, off_after, limit)) for room in rooms]


def _rivals(trial: Trial, most_waste: float) -> Iterator[tuple[str, Tally]]:
    plain = {delay: rule(trial, delay) for delay in _DELAYS}
    yield "Off after 3 min, as is customary", _total(plain[180])

    shared = {f"off after {say_duration(delay)}": _total(plain[delay]) for delay in _DELAYS}
    by_room = {}
    for delays in product(_DELAYS, repeat=len(_rooms(trial))):
        by_room[delays] = _total([plain[delay][room] for room, delay in enumerate(delays)])
    elsewhere = {}
    for delay, limit in product(_DELAYS, _LIMITS):
        setting = f"off after {say_duration(delay)}, or {say_duration(limit)} at most"
        elsewhere[setting] = _total(rule(trial, delay, limit))

    def rank(tally: Tally) -> tuple[float, Tally]:
        return max(tally.waste, most_waste), tally

    setting = min(shared, key=lambda name: rank(shared[name]))
    yield f"One delay: {setting}", shared[setting]
    yield "A delay for each room", min(by_room.values(), key=rank)
    setting = min(elsewhere, key=lambda name: rank(elsewhere[name]))
    yield f"Once seen elsewhere: {setting}", elsewhere[setting]


def table(trial: Trial) -> Iterator[str]:
    yield "| Sensors stay on for | Method | Errors a day | Minutes wasted a day |"
    yield "|---|---|--:|--:|"
    for linger in (0, 60):
        lingering = with_linger(trial, linger)
        ours = unflap(lingering)
        tallies = {"unflap": ours, 'unflap, `hold_for = "12h"`': unflap(lingering, _LONG_HOLD)}
        tallies.update(_rivals(lingering, ours.waste))
        for name, tally in tallies.items():
            heading = f"{linger} s" if name == "unflap" else ""
            yield table_row(heading, name, f"{tally.errors:.1f}", f"{tally.waste:.0f}")

"""Where a house does less well: a second resident, a pet, and too few sensors.

No recording of those is at hand, so they are made from that of one resident. The second one lives
the same days a week later. The pet sets off a random room's sensor every 20 minutes on average.

    python -m benchmarks.housemates FOLDER
"""

import random
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks import house
from benchmarks.trials import ACTIVE, IDLE, Row, Stay, Trial, table_row, trials

_WEEK = 7 * 86400
_PET_EVERY = 1200.0
_PET_FOR = 5.0


def _either(rows: list[Row]) -> list[Row]:
    """A sensor is on while anybody sets it off."""
    setting_off = Counter[str]()
    merged = []
    for time, sensor, value in sorted(rows, key=lambda row: row[0]):
        was_on = setting_off[sensor] > 0
        setting_off[sensor] = max(setting_off[sensor] + (1 if value else -1), 0)
        if was_on != (setting_off[sensor] > 0):
            merged.append((time, sensor, value))
    return merged


def with_second_resident(trial: Trial) -> Trial:
    end = trial.end - _WEEK
    rows = [row for row in trial.rows if row[0] < end]
    rows += [(time - _WEEK, sensor, value) for time, sensor, value in trial.rows if time >= _WEEK]
    truth = []
    for first in trial.truth:
        for second in trial.truth:
            start = max(first.start, second.start - _WEEK)
            stop = min(first.end, second.end - _WEEK)
            if first.room == second.room and start < stop:
                state = ACTIVE if ACTIVE in (first.state, second.state) else IDLE
                truth.append(Stay(start, stop, state, first.room))
    return Trial("A second resident", _either(rows), truth)


def with_pet(trial: Trial) -> Trial:
    chance = random.Random(0)
    sensors = sorted({sensor for _, sensor, _ in trial.rows if "/" in sensor})
    rows = list(trial.rows)
    time = 0.0
    while (time := time + chance.expovariate(1 / _PET_EVERY)) < trial.end:
        sensor = chance.choice(sensors)
        rows += [(time, sensor, 1.0), (time + _PET_FOR, sensor, 0.0)]
    return Trial("A pet", _either(rows), trial.truth)


def with_only(trial: Trial, name: str, *places: str) -> Trial:
    rows = [row for row in trial.rows if row[1].partition("/")[0] in places]
    return Trial(name, rows, [stay for stay in trial.truth if stay.room in places])


def _plain(trial: Trial, off_after: float) -> house.Tally:
    errors, waste = zip(*house.rule(trial, off_after), strict=True)
    return house.Tally(sum(errors), sum(waste))


def table(trial: Trial) -> Iterator[str]:
    yield "| | As a house | Off after 3 min | One delay that wastes as much |"
    yield "|---|---|---|---|"
    rooms = {stay.room for stay in trial.truth}
    for case in (
        with_second_resident(trial),
        with_pet(trial),
        with_only(trial, "No front door", *rooms),
        with_only(trial, "Only two rooms and the door", "kitchen", "bathroom", "door"),
    ):
        ours = house.unflap(case)
        plain = [_plain(case, 30 * steps) for steps in range(1, 121)]
        alike = min(plain, key=lambda tally: abs(tally.waste - ours.waste))
        tallies = ours, _plain(case, 180), alike
        cells = [f"{tally.errors:.1f}, {tally.waste:.0f} min" for tally in tallies]
        yield table_row(case.name, *cells)


if __name__ == "__main__":
    (recording,) = trials(Path(sys.argv[1]))
    print("\n".join(table(recording)))

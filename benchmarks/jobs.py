"""Everyday jobs on real recordings, each beside the usual rules at their best settings.

Run: python -m benchmarks.jobs DATA
DATA holds the folders home, appliances, bed, rooms and house; see docs/results.md. unflap gets the
config that a user would write. A rule gets all that this config tells unflap, and hindsight too:
its settings are chosen on the same recordings. Both are judged by the alerts that a subscriber
would have heard, at the moment of hearing them.
"""

import argparse
import math
import statistics
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise, product
from pathlib import Path
from typing import NamedTuple

from benchmarks import house
from benchmarks.trials import ACTIVE, IDLE, Heard, Row, Sent, Stay, Trial, alerts, table_row, trials
from unflapd.config.duration import say_duration

Method = Callable[[Trial], Heard]


@dataclass
class Score:
    """Counts changes of state. The state that a recording opens in is no change."""

    missed: int = 0
    false: int = 0
    early: int = 0  # true episodes during which `idle` was heard
    episodes: int = 0
    starts: list[float] = field(default_factory=list)  # delays, of changes to any state but idle
    ends: list[float] = field(default_factory=list)

    @property
    def errors(self) -> int:
        return self.missed + self.false

    @property
    def f1(self) -> float:
        matched = 2 * (len(self.starts) + len(self.ends))
        return matched / (matched + self.errors)

    @property
    def rank(self) -> tuple[float, float]:
        """Lower is better: the highest F1, and then the quickest."""
        return -self.f1, median(self.ends or self.starts)

    def add(self, trial: Trial, heard: Heard, grace: float) -> None:
        changes = pairwise([*heard, (trial.end, "")])
        unused = [Stay(start, end, state) for (start, state), (end, _) in changes]
        clearings = [time for time, state in heard if state == IDLE]
        for true in trial.truth:
            report = next((stay for stay in unused if _reports(stay, true, grace)), None)
            if report:
                unused.remove(report)
            if true.state != IDLE:
                self.episodes += 1
                if any(true.start < time < true.end - grace for time in clearings):
                    self.early += 1
            if true is trial.truth[0]:
                continue
            if report:
                delays = self.ends if true.state == IDLE else self.starts
                delays.append(max(report.start - true.start, 0))
            else:
                self.missed += 1
        self.false += len(unused)


def _reports(report: Stay, true: Stay, grace: float) -> bool:
    if report.state == IDLE and report.start < true.start - grace:
        return False  # an early end is false, even if nothing follows it
    return (
        report.state == true.state and true.start < report.end and report.start < true.end + grace
    )


def judge(method: Method, recorded: Iterable[Trial], grace: float) -> Score:
    score = Score()
    for trial in recorded:
        score.add(trial, method(trial), grace)
    return score


def median(delays: list[float]) -> float:
    return statistics.median(delays) if delays else math.inf


def unflap(config: str, traffic: Callable[[list[Row]], Iterable[Sent]]) -> Method:
    """For a config of one region. `$kind` stands for the kind of machine."""

    def run(trial: Trial) -> Heard:
        written = config.replace("$kind", _kind(trial))
        return next(iter(alerts(written, traffic(trial.rows), trial.end).values()), [])

    return run


def _kind(trial: Trial) -> str:
    return trial.name.partition("_")[0]


# The rules.


def debounce(verdicts: Heard, end: float, on_after: float, off_after: float) -> Heard:
    """Announce a verdict once it has stood for its delay."""
    runs = [next(same) for _, same in groupby(verdicts, lambda verdict: verdict[1])]
    heard = []
    announced = IDLE
    for (start, state), (stop, _) in pairwise([*runs, (end, "")]):
        due = start + (off_after if state == IDLE else on_after)
        if state != announced and due <= stop:
            heard.append((due, state))
            announced = state
    return heard


def any_sensor(off_after: float) -> Method:
    def run(trial: Trial) -> Heard:
        pulses = []
        for time, _, _ in trial.rows:
            pulses += [(time, ACTIVE), (time, IDLE)]
        return debounce(pulses, trial.end, 0, off_after)

    return run


def door_came_last(within: float, off_after: float) -> Method:
    """Away once all has been quiet, unless a sensor fired later than `within` after the door."""

    def run(trial: Trial) -> Heard:
        verdicts = []
        door_moved = -math.inf
        for time, sensor, _ in trial.rows:
            if sensor == "front_door":
                door_moved = time
            verdicts.append((time, ACTIVE))
            if time <= door_moved + within:
                verdicts.append((time, IDLE))
        return debounce(verdicts, trial.end, 0, off_after)

    return run


def over_8_watts(on_after: float, off_after: float) -> Method:
    def run(trial: Trial) -> Heard:
        verdicts = [(time, ACTIVE if watts > 8 else IDLE) for time, _, watts in trial.rows]
        return debounce(verdicts, trial.end, on_after, off_after)

    return run


def highest(window: float, wait: float) -> Method:
    """The sensor with the highest mean over `window` seconds, once it has led for `wait`."""

    def run(trial: Trial) -> Heard:
        recent: deque[Row] = deque()
        verdicts = []
        for time, rows in groupby(trial.rows, lambda row: row[0]):
            recent.extend(rows)
            while recent[0][0] <= time - window:
                recent.popleft()
            readings = defaultdict(list)
            for _, sensor, value in recent:
                readings[sensor].append(value)
            means = {sensor: sum(values) / len(values) for sensor, values in readings.items()}
            verdicts.append((time, max(means, key=means.__getitem__)))
        return debounce(verdicts, trial.end, wait, wait)

    return run


class Rule(NamedTuple):
    title: str
    settings: dict[str, Method]  # by their descriptions
    group: Callable[[Trial], str] = lambda trial: ""  # each group gets its own setting

    def at_its_best(self, recorded: list[Trial], grace: float) -> tuple[str, Method]:
        """With the description of its settings."""
        best = {}
        for group, members in groupby(recorded, self.group):
            best[group] = self._best_setting(list(members), grace)
        described = "; ".join(f"{group} {setting}".strip() for group, setting in best.items())

        def run(trial: Trial) -> Heard:
            return self.settings[best[self.group(trial)]](trial)

        return f"{self.title}: {described}", run

    def _best_setting(self, recorded: list[Trial], grace: float) -> str:
        return min(self.settings, key=lambda name: judge(self.settings[name], recorded, grace).rank)


# The jobs.


class Job(NamedTuple):
    title: str
    grace: float  # how late an alert may be after its state has passed, and how early an end
    ours: dict[str, Method]
    rules: list[Rule]


_HOME = """
[[source]]
topic = "door/front_door"
region = "home"
model = "score"
role = "door"
off_after = "10m"
[[source]]
topic = "switch/+"
region = "home"
model = "score"
reports = "triggers"
off_after = "10m"
"""
_MACHINE = """
[[source]]
topic = "plug/{region}"
model = "cycle"
"""
_BED = """
[[source]]
topic = "{region}/pose"
model = "classes"
labels = ["sit_bed", "sit_chair", "lie", "walk"]
on_after = "1s"
"""
_ROOMS = """
[[source]]
topic = "ble/{region}/{label}"
model = "classes"
labels = ["living", "kitchen", "stairs", "bedroom"]
scale = 20
on_after = "3s"
stale_after = "3s"
"""


def _switches(rows: list[Row]) -> Iterator[Sent]:
    for time, sensor, value in rows:
        kind = "door" if sensor == "front_door" else "switch"
        yield time, f"{kind}/{sensor}", value


def _plug(rows: list[Row]) -> Iterator[Sent]:
    for time, _, watts in rows:
        yield time, "plug/machine", watts


def _poses(rows: list[Row]) -> Iterator[Sent]:
    for time, same in groupby(rows, lambda row: row[0]):
        yield time, "bed/pose", {sensor: value for _, sensor, value in same}


def _receivers(rows: list[Row]) -> Iterator[Sent]:
    for time, room, strength in rows:
        yield time, f"ble/wrist/{room}", strength


_MINUTES = (1, 2, 3, 5, 10, 15, 20, 25, 30, 35, 40, 45, 60, 90, 120, 180, 240, 360, 480)
_DELAYS = {f"off after {say_duration(60 * minutes)}": 60 * minutes for minutes in _MINUTES}
_AFTER_ANY = {name: any_sensor(delay) for name, delay in _DELAYS.items()}
_AFTER_DOOR = {
    f"within {within} s, {name}": door_came_last(within, _DELAYS[name])
    for within, name in product((0, 30, 60, 120), _DELAYS)
}
_DOOR_AT_10_MIN = {name: rule for name, rule in _AFTER_DOOR.items() if name.endswith(" 10 min")}
_HOME_TUNED = {
    name: unflap(_HOME.replace("10m", f"{delay}s"), _switches) for name, delay in _DELAYS.items()
}
_AFTER_WATTS = {name: over_8_watts(60, delay) for name, delay in _DELAYS.items()}
_WATTS = "Over 8 W for 1 min"
_SMOOTHED = {
    f"averaged over {window} s, leading for {wait} s": highest(window, wait)
    for window, wait in product((1, 2, 3, 5, 8), (0, 1, 2, 3, 5, 8))
}

JOBS = {
    "home": Job(
        "Home or away",
        120,
        {"unflap": unflap(_HOME, _switches)},
        [
            Rule("The front door came last, as quickly", _DOOR_AT_10_MIN),
            Rule("unflap, with hindsight", _HOME_TUNED),
            Rule("The front door came last", _AFTER_DOOR),
            Rule("Any sensor", _AFTER_ANY),
        ],
    ),
    "appliances": Job(
        "The washing is done",
        60,
        {
            "unflap": unflap(_MACHINE + 'kind = "$kind"', _plug),
            "unflap, with no `kind`": unflap(_MACHINE, _plug),
        },
        [
            Rule(f"{_WATTS}, by kind", _AFTER_WATTS, _kind),
            Rule(_WATTS, _AFTER_WATTS),
            Rule(f"{_WATTS}, as is customary", {"off after 10 min": over_8_watts(60, 600)}),
        ],
    ),
    "bed": Job(
        "In bed, on a chair or walking",
        2,
        {"unflap": unflap(_BED, _poses)},
        [Rule("The likeliest class", _SMOOTHED)],
    ),
    "rooms": Job(
        "Which room",
        5,
        {"unflap": unflap(_ROOMS, _receivers)},
        [Rule("The strongest receiver", _SMOOTHED)],
    ),
}


def table(job: Job, recorded: list[Trial]) -> Iterator[str]:
    yield "| Method | Errors | Missed | False | F1 | Early | Start | End | Slow end |"
    yield "|---|--:|--:|--:|--:|--:|--:|--:|--:|"
    baselines = dict(rule.at_its_best(recorded, job.grace) for rule in job.rules)
    for name, method in (job.ours | baselines).items():
        score = judge(method, recorded, job.grace)
        cells = [name, score.errors, score.missed, score.false, f"{score.f1:.3f}"]
        start = say_duration(median(score.starts))
        if score.ends:
            slow_end = statistics.quantiles(score.ends, n=10, method="inclusive")[-1]
            cells += [f"{score.early} of {score.episodes}", start]
            cells += [say_duration(median(score.ends)), say_duration(slow_end)]
        else:
            cells += ["", start, "", ""]
        yield table_row(*cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    for name in (*JOBS, "house"):
        recorded = trials(data / name)
        if not recorded:
            print(f"Skipped: there is no recording in {data / name}\n")
        elif name in JOBS:
            print(f"### {JOBS[name].title}\n", *table(JOBS[name], recorded), "", sep="\n")
        else:
            print("### The rooms of a house\n", *house.table(recorded[0]), "", sep="\n")


if __name__ == "__main__":
    main()

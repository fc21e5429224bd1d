"""Four everyday jobs on real recordings, each beside the usual rule at its best setting.

Run: python -m benchmarks.jobs DATA
DATA holds the folders home, appliances, bed and rooms; see docs/results.md. unflap gets the config
that a user would write. The rules get hindsight: their setting is chosen on the same recordings.
Both are judged by the alerts that a subscriber would have heard, at the moment of hearing them.
"""

import argparse
import csv
import gzip
import json
import math
import statistics
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from unflapd.config import load_config
from unflapd.config.duration import say_duration
from unflapd.engine import Alert, Engine
from unflapd.messages import Message, Time

IDLE, ACTIVE = "idle", "active"
EPOCH = 1.8e9

Row = tuple[float, str, float]  # seconds, sensor, value
Heard = list[tuple[float, str]]  # when each alert came, and its state
Rule = Callable[["Trial"], Heard]


class Stay(NamedTuple):
    start: float
    end: float
    state: str


class Trial(NamedTuple):
    rows: list[Row]
    truth: list[Stay]

    @property
    def end(self) -> float:
        return max(self.rows[-1][0], self.truth[-1].end)


class Job(NamedTuple):
    title: str
    config: str
    messages: Callable[[list[Row]], Iterable[tuple[float, str, object]]]
    grace: float  # how long after a state has passed its alert still counts
    rules: list[dict[str, Rule]]  # each kind of rule, at each of its settings


@dataclass
class Score:
    """Counts changes of state. The state that a recording opens in is no change."""

    missed: int = 0
    false: int = 0
    cut_short: int = 0  # true episodes during which `idle` was heard
    episodes: int = 0
    starts: list[float] = field(default_factory=list)  # delays, of changes to any state but idle
    ends: list[float] = field(default_factory=list)

    @property
    def f1(self) -> float:
        found = 2 * (len(self.starts) + len(self.ends))
        return found / (found + self.missed + self.false)

    def add(self, trial: Trial, heard: Heard, grace: float) -> None:
        changes = pairwise([*heard, (trial.end, "")])
        unused = [Stay(start, end, state) for (start, state), (end, _) in changes]
        for true in trial.truth:
            told = next((each for each in unused if _reports(each, true, grace)), None)
            if told:
                unused.remove(told)
            if true.state != IDLE:
                self.episodes += 1
                clearings = (time for time, state in heard if state == IDLE)
                self.cut_short += any(true.start < time < true.end - grace for time in clearings)
            if true is trial.truth[0]:
                continue
            if told:
                delays = self.ends if true.state == IDLE else self.starts
                delays.append(max(told.start - true.start, 0))
            else:
                self.missed += 1
        self.false += len(unused)


def _reports(told: Stay, true: Stay, grace: float) -> bool:
    return told.state == true.state and true.start < told.end and told.start < true.end + grace


def trials(folder: Path) -> Iterator[Trial]:
    for path in sorted(folder.glob("*.csv.gz")):
        labels = path.with_name(path.name.replace(".csv.gz", ".labels.csv"))
        with gzip.open(path, "rt") as readings, labels.open() as stays:
            yield Trial(
                [
                    (float(r["time"]), r["sensor"], float(r["value"]))
                    for r in csv.DictReader(readings)
                ],
                [
                    Stay(float(r["start"]), float(r["end"]), r["label"])
                    for r in csv.DictReader(stays)
                ],
            )


def unflap(job: Job) -> Rule:
    """The daemon's engine, from an empty state."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "unflap.toml")).write_text(job.config)
        config = load_config(path)

    def run(trial: Trial) -> Heard:
        engine = Engine(config)
        events = engine.process(
            [
                Message(topic, json.dumps(payload).encode(), EPOCH + time, time)
                for time, topic, payload in job.messages(trial.rows)
            ]
        )
        events += engine.process([Time(EPOCH + trial.end, trial.end)])
        return [(each.decided - EPOCH, each.state) for each in events if isinstance(each, Alert)]

    return run


def debounce(verdicts: Heard, end: float, wait: Callable[[str], float]) -> Heard:
    """Announce a verdict once it has stood for its state's wait."""
    runs = [next(same) for _, same in groupby(verdicts, lambda verdict: verdict[1])]
    heard, announced = [], IDLE
    for (start, state), (stop, _) in pairwise([*runs, (end, "")]):
        if state != announced and start + wait(state) <= stop:
            heard.append((start + wait(state), announced := state))
    return heard


def any_sensor(off_after: float) -> Rule:
    def run(trial: Trial) -> Heard:
        pulses = [(time, state) for time, _, _ in trial.rows for state in (ACTIVE, IDLE)]
        return debounce(pulses, trial.end, lambda state: off_after * (state == IDLE))

    return run


def over_watts(watts: float, off_after: float) -> Rule:
    def run(trial: Trial) -> Heard:
        verdicts = [(time, ACTIVE if value > watts else IDLE) for time, _, value in trial.rows]
        return debounce(verdicts, trial.end, lambda state: off_after * (state == IDLE))

    return run


def highest(window: float, wait: float) -> Rule:
    """The sensor with the highest mean over `window` seconds, once it has led for `wait`."""

    def run(trial: Trial) -> Heard:
        recent: deque[Row] = deque()
        verdicts = []
        for time, rows in groupby(trial.rows, lambda row: row[0]):
            recent.extend(rows)
            while recent[0][0] <= time - window:
                recent.popleft()
            values = defaultdict(list)
            for _, sensor, value in recent:
                values[sensor].append(value)
            means = {sensor: sum(own) / len(own) for sensor, own in values.items()}
            verdicts.append((time, max(means, key=means.__getitem__)))
        return debounce(verdicts, trial.end, lambda state: wait)

    return run


def _highest_rules(what: str) -> list[dict[str, Rule]]:
    seconds = (1, 2, 3, 5, 8)
    return [
        {f"The {what}, once it has led for {wait} s": highest(1, wait) for wait in seconds},
        {f"The {what}, averaged over {window} s": highest(window, 0) for window in seconds},
    ]


def _as_objects(rows: list[Row]) -> Iterator[tuple[float, str, object]]:
    for time, same in groupby(rows, lambda row: row[0]):
        yield time, "bed/pose", {sensor: value for _, sensor, value in same}


_MINUTES = (1, 2, 5, 10, 15, 20, 25, 30, 35, 45, 60, 90, 120, 180, 240, 360, 480)
JOBS = {
    "home": Job(
        "Home or away",
        """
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
        """,
        lambda rows: [
            (time, f"{'door' if sensor == 'front_door' else 'switch'}/{sensor}", value)
            for time, sensor, value in rows
        ],
        120,
        [{f"Any sensor, off after {say_duration(60 * m)}": any_sensor(60 * m) for m in _MINUTES}],
    ),
    "appliances": Job(
        "The washing is done",
        """
        [[source]]
        topic = "plug/{region}"
        model = "cycle"
        """,
        lambda rows: [(time, "plug/machine", watts) for time, _, watts in rows],
        60,
        [
            {f"Over 8 W, off after {m} min": over_watts(8, 60 * m) for m in _MINUTES[:11]},
            {"Over 8 W, off after 10 min": over_watts(8, 600)},
        ],
    ),
    "bed": Job(
        "In bed, on a chair or walking",
        """
        [[source]]
        topic = "{region}/pose"
        model = "classes"
        labels = ["sit_bed", "sit_chair", "lie", "walk"]
        on_after = "1s"
        """,
        _as_objects,
        2,
        _highest_rules("likeliest class"),
    ),
    "rooms": Job(
        "Which room",
        """
        [[source]]
        topic = "ble/{region}/{label}"
        model = "classes"
        labels = ["living", "kitchen", "stairs", "bedroom"]
        scale = 20
        on_after = "3s"
        stale_after = "3s"
        """,
        lambda rows: [(time, f"ble/wrist/{room}", strength) for time, room, strength in rows],
        5,
        _highest_rules("strongest receiver"),
    ),
}


def judge(rule: Rule, recorded: Iterable[Trial], grace: float) -> Score:
    score = Score()
    for trial in recorded:
        score.add(trial, rule(trial), grace)
    return score


def median(delays: list[float]) -> float:
    return statistics.median(delays) if delays else math.nan


def table(data: Path) -> Iterator[str]:
    yield "| Job | Method | F1 | Missed | False | Cut short | Start heard after | End heard after |"
    yield "|---|---|--:|--:|--:|--:|--:|--:|"
    for name, job in JOBS.items():
        if not (recorded := list(trials(data / name))):
            yield f"| {job.title} | skipped: there is no {data / name} |"
            continue
        scores = {"unflap": judge(unflap(job), recorded, job.grace)}
        for settings in job.rules:
            tried = {title: judge(rule, recorded, job.grace) for title, rule in settings.items()}
            scores.update([max(tried.items(), key=lambda each: each[1].f1)])
        for method, score in scores.items():
            cells = [f"**{job.title}**" * (method == "unflap"), method, f"{score.f1:.3f}"]
            cells += [str(score.missed), str(score.false)]
            cells += [f"{score.cut_short} of {score.episodes}" if score.ends else ""]
            cells += [
                say_duration(median(each)) if each else "" for each in (score.starts, score.ends)
            ]
            yield f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    for line in table(parser.parse_args().data):
        print(line, flush=True)

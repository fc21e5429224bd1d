"""Labelled recordings of sensors, and the alerts that unflap's engine makes of them."""

import csv
import gzip
import json
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from unflapd.config import load_config
from unflapd.engine import Alert, Engine
from unflapd.payloads.messages import Message, Time

IDLE, ACTIVE = "idle", "active"
_EPOCH = 1.8e9

Row = tuple[float, str, float]  # seconds, sensor, value
Sent = tuple[float, str, object]  # seconds, topic, payload
Heard = list[tuple[float, str]]  # when each alert came, and its state


class Stay(NamedTuple):
    start: float
    end: float
    state: str
    room: str = ""  # where a recording has several


class Trial(NamedTuple):
    name: str
    rows: list[Row]
    truth: list[Stay]

    @property
    def end(self) -> float:
        return max(self.rows[-1][0], *(stay.end for stay in self.truth))


def trials(folder: Path) -> list[Trial]:
    return [_read_trial(path) for path in sorted(folder.glob("*.csv.gz"))]


def _read_trial(path: Path) -> Trial:
    name = path.name.removesuffix(".csv.gz")
    trial = Trial(name, [], [])
    with gzip.open(path, "rt") as readings:
        for row in csv.DictReader(readings):
            trial.rows.append((float(row["time"]), row["sensor"], float(row["value"])))
    with path.with_name(f"{name}.labels.csv").open() as labels:
        for row in csv.DictReader(labels):
            stay = Stay(float(row["start"]), float(row["end"]), row["label"], row.get("region", ""))
            trial.truth.append(stay)
    return trial


def alerts(config: str, traffic: Iterable[Sent], end: float) -> dict[str, Heard]:
    """Each region's, from an empty state."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "unflap.toml")
        path.write_text(config)
        engine = Engine(load_config(path))
    messages = [
        Message(topic, json.dumps(payload).encode(), _EPOCH + time, time)
        for time, topic, payload in traffic
    ]
    heard: dict[str, Heard] = {}
    for event in engine.process([*messages, Time(_EPOCH + end, end)]):
        if isinstance(event, Alert):
            heard.setdefault(event.region, []).append((event.decided - _EPOCH, event.state))
    return heard


def table_row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"

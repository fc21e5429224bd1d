"""Seeded sources and traffic for one region, and the files that `replay` and `tune` take."""

import json
from pathlib import Path

import numpy as np
import tomlkit

from unflapd.payloads.messages import Message, Time
from unflapd.recordings.capture import capture_line, opening_line

START = 1.8e9
LABELS = ["idle", "active", "odd"]
DAY = "day.jsonl --config c.toml --intervals stays.csv"
KINDS = (
    *("score", "scale", "invert", "samples", "triggers", "change_over"),
    *("never", "door", "agree", "classes", "bare", "frames"),
)


def configure(sources):
    tables = [{"region": "room", "model": "score"} | source for source in sources]
    Path("c.toml").write_text(tomlkit.dumps({"source": tables}))


def save(items, stays=()):
    Path("day.jsonl").write_bytes(opening_line(START) + b"".join(map(capture_line, items)))
    rows = "".join(f"{START + start},{START + end}\n" for start, end in stays)
    Path("stays.csv").write_text("start,end\n" + rows)


def as_items(traffic, until):
    """`traffic` is (seconds, topic, payload)."""
    items = []
    for at, topic, payload in sorted(traffic, key=lambda message: message[0]):
        items.append(Message(topic, str(payload).encode(), START + float(at), float(at)))
    return [*items, Time(START + until, until)]


class Chance:
    def __init__(self, kind, seed):
        self.kind = kind
        self.random = np.random.default_rng([KINDS.index(kind), seed])
        edges = self.random.uniform(40, 300, 17).cumsum().round(1)
        self.stays = edges[:-1].reshape(-1, 2).tolist()
        self.end = float(edges[-1])
        self.sources = self._sources()

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def _some(self, **options):
        picked = {name: self.pick(None, *values) for name, values in options.items()}
        return {name: value for name, value in picked.items() if value is not None}

    def _sources(self):
        delays = self._some(on_after=["0s", "3s", "20s"], off_after=["0s", "5s", "1m"])
        others = self._some(hysteresis=[0.1, 0.2], threshold=[0.4, 0.7], stale_after=["30s"])
        plain = {"topic": "a", "reports": "changes"} | delays | others
        second = {"topic": "b", "off_after": "10s"}
        classes = {"topic": "a", "model": "classes", "labels": LABELS} | delays
        classes |= self.pick({}, {"scale": 0.5}, {"scale": 2, "hysteresis": 0.2})
        frames = {"topic": "a", "penalty": self.pick(0.1, 1), "lag": self.pick(2, 30)}
        return {
            "score": [plain],
            "scale": [plain | {"scale": self.pick(0.3, 1, 2)}],
            "invert": [plain | {"invert": True} | self._some(scale=[0.5])],
            "samples": [plain | {"reports": "samples"} | self._some(scale=[0.5])],
            "triggers": [{"topic": "a", "reports": "triggers"} | delays],
            "change_over": [{"topic": "a", "change_over": "20s", "threshold": 1.5} | delays],
            "never": [plain, second | {"on_after": "never"}],
            "door": [plain, {"topic": "door", "role": "door", "off_after": "10s"}],
            "agree": [plain, second | {"agree": 2}],
            "classes": [classes | self._some(reports=["samples"])],
            "bare": [{"topic": "a"}],
            "frames": [frames | self._some(scale=[0.5], invert=[True])],
        }[self.kind]

    def is_inside(self, at):
        return any(start <= at < end for start, end in self.stays)

    def traffic(self):
        return [message for source in self.sources for message in self._messages(source)]

    def _messages(self, source):
        if source["topic"] == "door":
            edges = [0, *np.ravel(self.stays)]
            return [(at + wait, "door", word) for at in edges for wait, word in [(0, 1), (3, 0)]]
        noise = self.pick(0.1, 0.25, 0.4)
        messages = []
        at = total = 0.0
        while at < self.end:
            is_on = self.is_inside(at) != source.get("invert", False)
            score = round(self.random.normal(0.2 + 0.6 * is_on, noise), 2)
            total += score - 0.2
            if self.random.random() < 0.04:
                payload = "nan"
            elif self.kind == "classes":
                payload = json.dumps([round(1 - score, 2), score, round(self.random.random(), 2)])
            else:
                payload = round(total, 2) if self.kind == "change_over" else score
            messages.append((at, source["topic"], payload))
            is_silence = self.random.random() < 0.006
            at += 200 if is_silence else self.pick(0, 1, 2, 2.5, 5, 5, 5.3, 7)
        return messages

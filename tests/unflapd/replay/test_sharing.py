"""A replay on several cores gives what one engine would."""

import os
import random
import time

import pytest

from tests.unflapd.entry_point import unflap
from unflapd.config import load_config
from unflapd.payloads.messages import Message
from unflapd.recordings.capture import capture_line
from unflapd.replay import cores, sharing
from unflapd.tools.demo.live import prefill
from unflapd.tools.replay import loading

HOUSE = """
state_dir = "state"
[[source]]
topic = "room/{region}/+"
model = "score"
off_after = "30s"
availability_topic = "up/{region}"
[[source]]
topic = "plug/{region}"
model = "score"
penalty = 0.9
"""
HUB = """
[[source]]
topic = "hub"
region = "{name}"
field = "{name}"
model = "score"
off_after = "30s"
"""
CASES = {
    "regions that are apart": (HOUSE, 0),
    "a house": (HOUSE.replace('off_after = "30s"', 'off_after = "3s"\nhouse = "home"'), 0),
    "a topic for two regions": (HOUSE + HUB.format(name="a") + HUB.format(name="b"), 1),
    "too many regions": ("max_regions = 4\n" + HOUSE, 1),
}


def traffic():
    chance = random.Random(0)
    start = round(time.time()) - 4000
    choices = [
        (f"room/{name}/{n}", ["ON", "OFF", "OFF", "nan", "?"]) for name in "abc" for n in "12"
    ]
    choices += [(f"plug/{name}", ["0", "1"]) for name in "xy"]
    choices += [("up/a", ["online", "offline", "?"]), ("unflap/b/command", ['{"mute": "1m"}', "?"])]
    messages = [Message(topic, b"0", start, 0.0) for topic, _ in choices[:6]]
    choices += [("hub", ['{"a": 1, "b": 0}', '{"a": 0, "b": null}'])]
    for clock in range(1, 3000, 5):
        topic, payloads = chance.choice(choices)
        messages.append(Message(topic, chance.choice(payloads).encode(), start + clock, clock))
    return messages


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux forks")
@pytest.mark.parametrize("what", ["capture.jsonl", "--history 1d"])
@pytest.mark.parametrize("case", CASES)
def test_it_reports_the_same(tmp_path, monkeypatch, case, what):
    config, repeats = CASES[case]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.toml").write_text(config)
    messages = traffic()
    (tmp_path / "capture.jsonl").write_bytes(b"".join(map(capture_line, messages)))
    prefill(load_config(tmp_path / "c.toml"), messages)
    command = f"replay {what} --config c.toml --set hysteresis=0.1 --json"
    if what.endswith("jsonl"):
        command = f"replay {what} --config c.toml --json"
    alone = unflap(command).json()

    played = []
    real = sharing.replay
    monkeypatch.setattr(sharing, "replay", lambda *given: played.append(1) or real(*given))
    for module in (cores, sharing):
        monkeypatch.setattr(module, "count_cores", lambda: 3)
    for limit in ("_LONG_LOG", "_LONG_HISTORY"):
        monkeypatch.setattr(loading, limit, 0)
    assert unflap(command).json() == alone
    assert alone["alerts"] > 20
    assert len(played) == 1 + repeats or "history" in what

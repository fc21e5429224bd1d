"""Timed traffic through `replay`, judged by what a subscriber would have heard."""

import json
import tomllib
from datetime import datetime
from pathlib import Path

import pytest

from tests.unflapd.entry_point import unflap

CASES = tomllib.loads((Path(__file__).parents[2] / "fixtures/timed-cases.toml").read_text())["case"]
START = 1_767_322_800.0


def replay(folder, config, messages, until):
    """What is published, as lists of payloads by the topic's last level. Online equals offline."""
    lines = [{"format": "unflap-capture", "version": 1, "time": START, "clock": 0.0}]
    for clock, topic, text in sorted(messages, key=lambda message: message[0]):
        lines.append({"time": START + clock, "clock": clock, "topic": topic, "text": text})
    lines.append({"time": START + until, "clock": until})
    capture, settings, output = (folder / name for name in ("in.jsonl", "c.toml", "out.jsonl"))
    capture.write_text("\n".join(map(json.dumps, lines)))
    settings.write_text(config)
    output.unlink(missing_ok=True)
    result = unflap("replay", str(capture), "--config", str(settings), "--published", str(output))
    assert result.status == 0, result.out + result.err
    published = {"alert": [], "availability": [], "rejected": [], "state": []}
    for line in map(json.loads, output.read_text().splitlines()):
        published[line["topic"].rpartition("/")[2]].append(line["payload"])
    return published


def seconds(alert, key):
    return datetime.fromisoformat(alert[key]).timestamp() - START


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, tmp_path):
    messages = list(case.get("messages", []))
    for first, last, step, topic, text in case.get("every", []):
        count = round((last - first) / step) + 1
        messages += [(round(first + index * step, 6), topic, text) for index in range(count)]
    published = replay(tmp_path, case["config"], messages, case["until"])
    alerts = published["alert"]
    assert [alert["state"] for alert in alerts] == [state for state, *_ in case["alerts"]]
    for alert, (_, *span) in zip(alerts, case["alerts"], strict=True):
        assert not span or span[0] - 0.002 <= seconds(alert, "decided") <= span[-1] + 0.002
    if "dated" in case:
        assert [seconds(alert, "time") for alert in alerts] == pytest.approx(case["dated"])
    if "ends" in case:
        assert published["availability"][-1] == case["ends"]
    assert published["rejected"] == []

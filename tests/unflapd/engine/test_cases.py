"""Timed traffic through `replay`, judged by what a subscriber would have heard."""

import json
import tomllib
from datetime import datetime
from pathlib import Path

import pytest

from tests.unflapd.entry_point import unflap

CASES = tomllib.loads((Path(__file__).parents[2] / "fixtures/timed-cases.toml").read_text())["case"]
START = 1_767_322_800.0


def arrival(sent, outage):
    """In an outage the clock stands, and the broker queues."""
    begin, end = outage
    if begin < sent < end:
        return {"time": START + end, "clock": begin, "waited": end - begin}
    return {"time": START + sent, "clock": sent - (end - begin) if sent >= end else sent}


def replay(folder, config, messages, until, outage=(0, 0)):
    """What is published, as lists of payloads by the topic's last level. Online equals offline."""
    lines = [{"format": "unflap-capture", "version": 1, "time": START, "clock": 0.0}]
    for sent, topic, text in sorted(messages, key=lambda message: message[0]):
        lines.append(arrival(sent, outage) | {"topic": topic, "text": text})
    lines.append(arrival(until, outage))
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
        count = int((last - first) / step + 1e-9) + 1
        messages += [(round(first + index * step, 6), topic, text) for index in range(count)]
    begin, end = case.get("buffered", (0, 0))
    sent = [
        (end if begin < time < end else time, topic, text.replace("$now", str(START + time)))
        for time, topic, text in sorted(messages, key=lambda message: message[0])
    ]
    published = replay(tmp_path, case["config"], sent, case["until"], case.get("outage", (0, 0)))
    alerts = published["alert"]
    if "region" in case:
        alerts = [alert for alert in alerts if alert["region"] == case["region"]]
    for alert, text in zip(alerts, case.get("says", []), strict=False):
        assert text in alert["reason"]
    assert [alert["state"] for alert in alerts] == [state for state, *_ in case["alerts"]]
    for alert, (_, *span) in zip(alerts, case["alerts"], strict=True):
        assert not span or span[0] - 0.002 <= seconds(alert, "decided") <= span[-1] + 0.002
    if "dated" in case:
        assert [seconds(alert, "time") for alert in alerts] == pytest.approx(case["dated"])
    if "ends" in case:
        assert published["availability"][-1] == case["ends"]
    assert published["rejected"] == []

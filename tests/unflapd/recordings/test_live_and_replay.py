import asyncio
import json
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest

from tests.live import PATIENCE

STEP = 0.6
CONFIG = f"""
[[source]]
topic = "scores/{{region}}"
model = "score"
penalty = 0.9
stale_after = "{2 * STEP}s"
availability_topic = "devices/{{region}}"

[[source]]
topic = "motion"
region = "hall"
model = "score"
on_after = "{STEP / 5}s"
off_after = "{STEP / 5}s"
"""
# These follow from the clock, and the daemon and the recorder each read their own.
OWN = ("id", "episode", "time", "decided", "lasted", "reason")


def comparable(published):
    return {
        topic: [
            {key: each[key] for key in each if key not in OWN} if isinstance(each, dict) else each
            for each in payloads
        ]
        for topic, payloads in published.items()
        if topic.count("/") == 2 and topic.endswith(("/alert", "/availability"))
    }


@pytest.mark.slow
async def test_a_live_run_and_the_replay_of_its_capture_agree(broker, daemons, peers, record):
    peer = await peers(broker.port)
    daemon = await daemons(broker.url, CONFIG).start()
    recorder = record(broker.url, "--config", daemon.config)

    noise = np.random.default_rng(0).normal(0, 0.25, 400)
    for seq, score in enumerate(noise + np.arange(400) // 25 % 2 * 0.5 + 0.25):
        peer.publish("scores/desk", {"score": score, "seq": seq})
    for payload in ("0.9", "not a number", *["0.9"] * 8):
        peer.publish("scores/door", payload)
    peer.publish("devices/door", "offline")
    peer.publish("motion", "OFF")
    await asyncio.sleep(1.2 * STEP)
    peer.publish("motion", "ON")
    await asyncio.sleep(2 * STEP)
    peer.publish("motion", "OFF")
    # Nothing more is sent: only a timer can clear the hall, and only silence ends the desk.
    await peer.expect("unflap/hall/alert", 2)
    await peer.expect_last("unflap/desk/availability", "offline")
    await asyncio.sleep(STEP / 2)
    recorder.terminate()
    assert recorder.wait(PATIENCE) == 0

    transcript = daemon.folder / "published.jsonl"
    command = ["replay", recorder.out, "--config", daemon.config, "--published", transcript]
    subprocess.run([sys.executable, "-m", "unflapd", *command], timeout=PATIENCE)
    replayed = defaultdict(list)
    for line in map(json.loads, transcript.read_text().splitlines()):
        replayed[line["topic"]].append(line["payload"])

    assert comparable(replayed) == comparable(peer.seen)
    assert len(replayed["unflap/desk/alert"]) >= 10
    assert [alert["state"] for alert in replayed["unflap/hall/alert"]] == ["active", "idle"]
    assert replayed["unflap/door/availability"] == ["online", "offline"]
    assert len(peer.seen["unflap/rejected"]) == len(replayed["unflap/rejected"]) == 1

"""What the first release stored still opens, and goes on where it left off."""

import base64
import contextlib
import json
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import nats
import numpy as np
import pytest

from tests.unflapd.cluster.servers import Cluster
from unflap import InputError, load_model
from unflapd.config import load_config
from unflapd.engine import Alert, Decided, Engine
from unflapd.payloads.messages import Message
from unflapd.runtime.processor import Processor
from unflapd.runtime.publications import Topics
from unflapd.runtime.store import Store

RELEASE = Path(__file__).parents[1] / "fixtures" / "release-1"
# With the changelog's upgrade step for `tick`.
CONFIG = (
    (RELEASE / "unflap.toml")
    .read_text()
    .replace('tick = "1s"\npenalty = 30\nlag = 100', 'on_after = "60s"\noff_after = "60s"')
)
ONSETS = json.loads((RELEASE / "onsets.json").read_text())


def lines(name):
    return [json.loads(line) for line in (RELEASE / name).read_text().splitlines()]


def config_in(folder):
    (folder / "unflap.toml").write_text(CONFIG)
    return folder / "unflap.toml"


def visit(count):
    """Frames of the room with someone in it. Without its background, they would become one."""
    frames = np.random.default_rng(2).normal(20, 0.2, (count, 8, 8))
    frames[:, 2:5, 2:5] += 6
    return [{"pixels": frame.round(2).tolist()} for frame in frames]


class Upgraded:
    """A processor on the state in `folder`."""

    def __init__(self, folder):
        config = load_config(config_in(folder.parent))
        self.folder = folder
        self.events = []
        self.processor = Processor(Engine(config), Topics.of(config))
        self.processor.listeners.append(self.events.extend)
        with contextlib.closing(Store(folder)) as store:
            records, remainder = store.load()
            self.processor.restore(records, remainder.outgoing, store.last_written)
            store.commit(self.processor.checkpoint())

    def send(self, topic, payloads):
        for payload in payloads:
            self.wait(0.1, Message(topic, json.dumps(payload).encode(), 0.0, 0.0, qos=1))

    def wait(self, seconds, *messages):
        self.processor.uptime.clock += seconds
        clock = self.processor.uptime.clock
        for message in messages:
            message.time, message.clock = 1.9e9 + clock, clock
        self.processor.process([*messages], 1.9e9 + clock)

    def of(self, kind, region):
        return [each for each in self.events if type(each) is kind and each.region == region]


@pytest.fixture(params=[1, 2], ids=["first start", "second start"])
def upgraded(request, tmp_path):
    folder = shutil.copytree(RELEASE / "state", tmp_path / "state")
    return [Upgraded(folder) for _ in range(request.param)][-1]


def test_its_config_is_refused_with_the_upgrade_step():
    with pytest.raises(InputError, match="set on_after and off_after to 2 x penalty x tick"):
        load_config(RELEASE / "unflap.toml")


def test_the_upgrade_itself_raises_no_alert(upgraded):
    assert Alert not in map(type, upgraded.events)
    assert sorted(upgraded.processor.engine.regions) == ["door", "gate", "pump", "room"]


def test_an_open_episode_clears_from_its_open_frames(upgraded):
    upgraded.send("score/door", [{"score": 0.1, "seq": seq} for seq in range(14, 24)])
    (clearing,) = upgraded.of(Alert, "door")
    assert (clearing.state, clearing.episode) == ("idle", ONSETS["state"]["episode"])
    assert (clearing.frame, clearing.mark.seq) == (12, 12)
    assert [each.frame for each in upgraded.of(Decided, "door")] == list(range(12, 24))


def test_a_held_value_goes_on_counting(upgraded):
    for _ in range(120):
        upgraded.wait(1)
    assert [alert.state for alert in upgraded.of(Alert, "pump")] == ["active"]


def test_a_background_is_kept(upgraded):
    upgraded.send("thermal/room", visit(20))
    assert [alert.state for alert in upgraded.of(Alert, "room")] == ["active"]


def test_an_upgraded_folder_is_marked_so_that_the_release_refuses_it(upgraded):
    with contextlib.closing(sqlite3.connect(upgraded.folder / "state.db")) as database:
        assert database.execute("PRAGMA user_version").fetchone()[0] > 1


async def goes_on(peer, onset):
    assert (await peer.expect("unflap/gate/alert"))[0]["state"] == "active"
    for _ in range(10):
        peer.publish("score/door", "0.1")
    (clearing,) = await peer.expect("unflap/door/alert")
    assert (clearing["episode"], clearing["frame"]) == (onset["episode"], 12)
    for frame in visit(20):
        peer.publish("thermal/room", frame)
    assert (await peer.expect("unflap/room/alert"))[0]["state"] == "active"


async def test_a_daemon_sends_the_unsent_alert_and_goes_on(broker, daemons, peers):
    peer, daemon = await peers(broker.port), daemons(broker.url, CONFIG)
    shutil.copytree(RELEASE / "state", daemon.state)
    await daemon.start()
    await goes_on(peer, ONSETS["state"])


@pytest.mark.cluster
@pytest.mark.slow
async def test_a_worker_sends_the_unsent_alert_and_goes_on(tmp_path, peers):
    cluster = Cluster(tmp_path, CONFIG, "partitions = 1", size=1)
    with cluster:
        async with await nats.connect(cluster.urls) as link:
            stream = link.jetstream()
            await stream.add_stream(name=cluster.plan.name, subjects=[cluster.plan.journal(0)])
            for entry in lines("cluster/journal.jsonl"):
                await stream.publish(entry["subject"], base64.b64decode(entry["data"]))
        peer = await peers(cluster.servers[0].mqtt_port)
        await cluster.worker().start()
        await goes_on(peer, ONSETS["cluster"])


@pytest.mark.parametrize("case", lines("decoded.jsonl"), ids=lambda case: case["model"])
def test_a_model_file_decodes_as_it_did(case):
    model = load_model(RELEASE / "models" / f"{case['model']}.json")
    assert model.offline(model.costs(case["frames"])).tolist() == case["labels"]


def test_a_capture_replays_with_the_alerts_that_it_gave_live(tmp_path):
    published = tmp_path / "published.jsonl"
    replay = ["replay", RELEASE / "capture.jsonl", "--config", config_in(tmp_path)]
    replay += ["--published", published]
    subprocess.run([sys.executable, "-m", "unflapd", *replay], check=True, capture_output=True)
    found = [each["payload"] for each in lines(published) if each["topic"].endswith("/alert")]
    expected = [("door", "active", ONSETS["state"]["frame"]), ("gate", "active", 0)]
    assert [(each["region"], each["state"], each["frame"]) for each in found] == expected

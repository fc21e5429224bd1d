"""What 0.2.0 stored still opens, and goes on as 0.2.0 would have. Its history has own tests."""

import base64
import contextlib
import json
import shutil
from pathlib import Path

import nats
import pytest

from tests.live import until
from tests.unflapd.cluster.servers import Cluster
from tests.unflapd.notify.targets import Webhook
from unflapd.config import load_config
from unflapd.engine import Alert, Engine, Rejected, Snapshot
from unflapd.payloads.messages import Message, Time
from unflapd.runtime.store import Store

RELEASE = Path(__file__).parents[1] / "fixtures" / "release-2"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())
STATE = EXPECTED["state"]
AS_RELEASED = (RELEASE / "unflap.toml").read_text()
# With the changelog's upgrade steps, for a switch that has a penalty and for a bare score.
CONFIG = AS_RELEASED.replace("penalty = 30", 'on_after = "1m"\noff_after = "1m"').replace(
    'region = "camera"', 'region = "camera"\npenalty = 0.9'
)
# Seconds that `cycle` waits beyond 0.2.0: at a usual end, and where a new machine may be drying.
LONGER_WAITS = {"washer": 30, "dishwasher": 3300}


class Upgraded:
    """An engine on a copy of the state, a second after the kill."""

    def __init__(self, folder, starts, config=CONFIG):
        shutil.copytree(RELEASE / "state", folder / "state")
        (folder / "unflap.toml").write_text(config)
        with contextlib.closing(Store(folder / "state")) as store:
            records, _ = store.load()
        self.events = []
        self.passed = 0
        for _ in range(starts):
            self.engine = Engine(load_config(folder / "unflap.toml"))
            self.events += self.engine.process([Snapshot(records, STATE["time"])])
            changed = records | self.engine.checkpoint()
            records = {key: record for key, record in changed.items() if record is not None}
        self.began = self.engine.clock
        self.events += self.engine.process([Time(*self.now, connected=True, away=24)])

    @property
    def now(self):
        return STATE["time"] + self.passed, self.began + self.passed

    def wait(self, seconds):
        self.passed += seconds
        self.events += self.engine.process([Time(*self.now)])

    def send(self, topic, payload):
        self.wait(1)
        self.events += self.engine.process([Message(topic, payload.encode(), *self.now)])

    def assert_alerts(self, expected, region=None):
        alerts = [event for event in self.events if type(event) is Alert]
        alerts = [alert for alert in alerts if region in (None, alert.region)]
        assert len(alerts) == len(expected)
        for alert, wanted in zip(alerts, expected, strict=True):
            found = {"region": alert.region, "state": alert.state, "frame": alert.frame}
            found |= {"seq": alert.mark.seq, "muted": alert.muted}
            assert found == {key: wanted[key] for key in found}
            assert alert.decided - STATE["time"] == pytest.approx(wanted["after"], abs=0.01)
            assert wanted["episode"] in (None, alert.episode)


@pytest.fixture(params=[1, 2], ids=["first start", "second start"])
def upgraded(request, tmp_path):
    return Upgraded(tmp_path, request.param)


@pytest.fixture
def webhook():
    hook = Webhook().start()
    yield hook
    hook.stop()


def test_every_region_stands_as_it_did(upgraded):
    assert not {Alert, Rejected} & set(map(type, upgraded.events))
    regions = upgraded.engine.regions
    assert regions.keys() == STATE["regions"].keys()
    for name, stood in STATE["regions"].items():
        region = regions[name]
        assert (region.state, round(region.since, 3)) == (stood["state"], stood["since"])
        assert region.online == stood["online"]
        assert round(region.muted_until or 0, 3) == stood.get("muted_until", 0)
        learnt = region.view_inputs(upgraded.began)[0].learnt
        assert learnt[:2] == stood.get("describe", [])


def test_the_waits_end_when_they_would_have(upgraded):
    upgraded.wait(3600)
    upgraded.assert_alerts(STATE["silent_hour"])


@pytest.mark.parametrize("region", EXPECTED["trials"])
def test_each_region_goes_on_as_it_would_have(upgraded, region):
    for step in EXPECTED["trials"][region]:
        for _ in range(step["times"]):
            upgraded.send(step["topic"], step["payload"])
        upgraded.wait(step["wait"])
    expected = STATE["trials"][region]
    if longer := LONGER_WAITS.get(region):
        upgraded.wait(longer)
        *earlier, done = expected
        expected = [*earlier, done | {"after": done["after"] + longer}]
    upgraded.assert_alerts(expected, region)


def test_without_the_upgrade_steps_it_says_which_switch_needs_them(tmp_path):
    upgraded = Upgraded(tmp_path, 2, AS_RELEASED)
    (notice,) = [event for event in upgraded.events if type(event) is Rejected]
    assert (notice.region, "set on_after and off_after" in notice.reason) == ("fan", True)
    upgraded.send("camera/score", "0.1")
    upgraded.send("camera/score", "0.1")
    upgraded.wait(2)
    (clearing,) = [event for event in upgraded.events if type(event) is Alert]
    assert (clearing.state, clearing.episode) == ("idle", STATE["regions"]["camera"]["episode"])


async def goes_on(peer, webhook, stood):
    await until(lambda: stood["notification"]["title"] in webhook.titles, "the notification")
    for _ in range(10):
        peer.publish("gate/score", "0.1")
    (clearing,) = await peer.expect("unflap/gate/alert")
    (expected,) = stood["trials"]["gate"]
    assert (clearing["episode"], clearing["seq"]) == (expected["episode"], expected["seq"])
    assert webhook.titles.count(stood["notification"]["title"]) == 1


async def test_a_daemon_sends_the_waiting_notification(broker, daemons, peers, webhook):
    peer = await peers(broker.port)
    daemon = daemons(broker.url, CONFIG, {"UNFLAP_WEBHOOK": webhook.url})
    shutil.copytree(RELEASE / "state", daemon.state)
    await daemon.start()
    await goes_on(peer, webhook, STATE)


@pytest.mark.cluster
@pytest.mark.slow
async def test_a_worker_sends_the_waiting_notification(tmp_path, peers, webhook, monkeypatch):
    monkeypatch.setenv("UNFLAP_WEBHOOK", webhook.url)
    cluster = Cluster(tmp_path, CONFIG, "partitions = 1", size=1)
    with cluster:
        async with await nats.connect(cluster.urls) as link:
            stream = link.jetstream()
            await stream.add_stream(name=cluster.plan.name, subjects=[cluster.plan.journal(0)])
            for line in (RELEASE / "cluster/journal.jsonl").read_text().splitlines():
                entry = json.loads(line)
                await stream.publish(entry["subject"], base64.b64decode(entry["data"]))
        peer = await peers(cluster.servers[0].mqtt_port)
        await cluster.worker().start()
        await goes_on(peer, webhook, EXPECTED["cluster"])

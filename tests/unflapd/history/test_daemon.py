"""The history of a real daemon."""

import asyncio
import signal

import pytest

from tests.unflapd.cluster.test_worker import one_server, with_an_active_region
from tests.unflapd.entry_point import unflap

CONFIG = """
state_dir = "state"
[[source]]
topic = "motion/{region}"
model = "score"
off_after = "200ms"
"""


async def test_after_a_kill_every_published_alert_is_listed_and_replayed(broker, daemons, peers):
    daemon, peer = daemons(broker.url, CONFIG), await peers(broker.port)
    for round_ in range(2):
        await daemon.start()
        for count, word in enumerate(["ON", "OFF"], 2 * round_ + 1):
            peer.publish("motion/hall", word)
            alerts = await peer.expect("unflap/hall/alert", count)
        listed = await asyncio.to_thread(unflap, "history --json --config", daemon.config)
        assert alerts[-1]["id"] in listed.out  # beside the running daemon
        peer.publish(f"motion/room{round_}", "ON")
        await peer.expect(f"unflap/room{round_}/alert")
        daemon.stop(signal.SIGKILL)
    seen = {a["id"]: a for t, own in peer.seen.items() if t.endswith("alert") for a in own}
    events = unflap("history --json --config", daemon.config).json()["events"]
    keys = "region", "state", "time", "decided", "reason"
    kept = {each["id"]: [each[key] for key in keys] for each in events if each["kind"] == "alert"}
    assert kept == {alert["id"]: [alert[key] for key in keys] for alert in seen.values()}
    difference = unflap("replay --history 1h --json --config", daemon.config).json()["difference"]
    assert difference == {"come": [], "go": [], "move": [], "same": len(seen)}
    for path in (folder := daemon.state / "history", *folder.iterdir()):
        assert path.stat().st_mode & 0o077 == 0


async def test_a_history_that_cannot_be_written_holds_up_no_alert(broker, daemons, peers):
    daemon, peer = daemons(broker.url, CONFIG), await peers(broker.port)
    daemon.state.mkdir()
    (daemon.state / "history").touch()
    await daemon.start()
    peer.publish("motion/hall", "ON")
    await peer.expect("unflap/hall/alert")
    assert daemon.stop() == 0
    assert len(daemon.logged("cannot write the history")) == 1


@pytest.mark.cluster
@pytest.mark.slow
async def test_a_worker_keeps_what_it_has_processed(tmp_path, peers, monkeypatch):
    with one_server(tmp_path) as cluster:
        worker, peer = await with_an_active_region(cluster, peers)
        worker.stop(signal.SIGKILL)
    monkeypatch.setenv("STATE_DIRECTORY", str(worker.state))
    assert peer.seen["unflap/a/alert"][0]["id"] in unflap("history --json").out
    assert unflap("replay --history 1h --model score --json").json()["difference"]["same"] == 1

"""The history of a real daemon."""

import asyncio
import contextlib
import random
import signal
import sqlite3

import pytest

from tests.live import until
from tests.unflapd.cluster.test_worker import one_server, with_an_active_region
from tests.unflapd.entry_point import unflap
from unflapd.history.reading import History

CONFIG = """
state_dir = "state"
[[source]]
topic = "motion/{region}"
model = "score"
off_after = "200ms"
"""


async def test_after_a_kill_every_published_alert_is_listed_and_replayed(broker, daemons, peers):
    daemon = daemons(broker.url, CONFIG)
    peer = await peers(broker.port)
    for round_ in range(2):
        await daemon.start()
        for count, word in enumerate(["ON", "OFF"], 2 * round_ + 1):
            peer.publish("motion/hall", word)
            alerts = await peer.expect("unflap/hall/alert", count)
        await until_recorded(daemon, peer)
        listed = await asyncio.to_thread(unflap, "history --json --config", daemon.config)
        assert alerts[-1]["id"] in listed.out  # beside the running daemon
        peer.publish(f"motion/room{round_}", "ON")
        await peer.expect(f"unflap/room{round_}/alert")
        await until_recorded(daemon, peer)
        daemon.stop(signal.SIGKILL)
    seen = {}
    for topic, payloads in peer.seen.items():
        if topic.endswith("alert"):
            seen |= {alert["id"]: alert for alert in payloads}
    events = unflap("history --json --config", daemon.config).json()["events"]
    keys = "region", "state", "time", "decided", "reason"
    recorded = {}
    for event in events:
        if event["kind"] == "alert":
            recorded[event["id"]] = [event[key] for key in keys]
    assert recorded == {alert["id"]: [alert[key] for key in keys] for alert in seen.values()}
    difference = unflap("replay --history 1h --json --config", daemon.config).json()["difference"]
    assert difference == {"come": [], "go": [], "move": [], "same": len(seen)}
    for path in (folder := daemon.state / "history", *folder.iterdir()):
        assert path.stat().st_mode & 0o077 == 0


def published(peer):
    topics = [topic for topic in list(peer.seen) if topic.endswith("alert")]
    return {alert["id"] for topic in topics for alert in peer.seen[topic]}


def connect(daemon):
    path = daemon.state / "history/history.db"
    return contextlib.closing(sqlite3.connect(path, isolation_level=None, timeout=30))


def in_the_view(daemon):
    with connect(daemon) as reader:
        return [id for (id,) in reader.execute("SELECT id FROM alerts")]


def listed_ids(daemon):
    with History(daemon.state / "history/history.db") as history:
        return [alert.id for alert in history.alerts(history.parts, None)]


async def until_recorded(daemon, peer):
    """On a busy machine, an alert can be published a little before it is written."""
    await until(lambda: published(peer) <= set(listed_ids(daemon)), "the alerts in the history", 30)


async def flap(peer, alerts):
    """Until that many more have been published. It leaves others on their way."""
    wanted = len(published(peer)) + alerts
    while len(published(peer)) < wanted:
        for word in ("ON", "OFF"):
            for room in range(3):
                peer.publish(f"motion/room{room}", word)
            await asyncio.sleep(0.005)


@pytest.mark.parametrize("other", ["", "BEGIN IMMEDIATE", "BEGIN; SELECT * FROM alerts"])
async def test_kills_lose_no_alert_even_while_another_program_holds_the_history(
    broker, daemons, peers, other
):
    daemon = daemons(broker.url, CONFIG.replace("200ms", "0s"))
    peer = await peers(broker.port)
    chance = random.Random(0)
    for round_ in range(3):
        await daemon.start()
        await flap(peer, 5)
        with connect(daemon) as connection:
            for statement in other.split(";"):
                connection.execute(statement)
            await flap(peer, chance.randrange(5, 60))
            if round_ == 1 and "IMMEDIATE" in other:  # until now it was slow, and then it fails
                peer.publish("motion/attic", "ON")  # a new input, which the spool cannot take
                await daemon.expect_log("cannot write the history")
                await flap(peer, 20)
            await asyncio.sleep(chance.uniform(0, 0.005))
            daemon.stop(signal.SIGKILL)
    await daemon.start()
    await until(lambda: sorted(published(peer)) == sorted(listed_ids(daemon)), "the same ids", 30)


@pytest.mark.slow
async def test_a_damaged_history_holds_up_no_alert_and_loses_none(broker, daemons, peers):
    daemon = daemons(broker.url, CONFIG.replace("200ms", "0s"))
    peer = await peers(broker.port)
    (daemon.state / "history").mkdir(parents=True)
    (daemon.state / "history/history.db").write_bytes(b"no database" * 500)
    await daemon.start()
    await flap(peer, 10)
    await daemon.expect_log("begins anew")
    assert daemon.stop() == 0
    assert published(peer) <= set(in_the_view(daemon))


async def test_a_history_that_cannot_be_written_holds_up_no_alert(broker, daemons, peers):
    daemon = daemons(broker.url, CONFIG)
    peer = await peers(broker.port)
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

import asyncio
import io
import json
import os
import re
import signal
import socket
import sys

import numpy as np
import pytest
from PIL import Image

from tests.brokers import ROOMY, BrokerProcess, require
from tests.live import until
from tests.ports import free_port
from unflap import coverage

SCORES = '[[source]]\nmodel = "score"\ndecisions = true\n'
ALERTS, STATE = "unflap/a/alert", "unflap/a/state"


async def barrier(peer):
    """Returns once the daemon has dealt with all that came before."""
    topic = "unflap/barrier/decision"
    count = len(peer.seen[topic])
    peer.send("barrier", 0)
    await peer.expect(topic, count + 1)


def states(peer):
    """Those of the alerts of region `a`, as a subscriber that drops repeats sees them."""
    return list({alert["id"]: alert["state"] for alert in peer.seen[ALERTS]}.values())


async def retained(peers, port, topics=("unflap/+", "unflap/+/+")):
    late = await peers(port, (*topics, "last"))
    late.publish("last", "x")
    await late.expect("last")
    left_out = ("last", "/marker")
    return {t: seen[-1] for t, seen in late.seen.items() if seen and not t.endswith(left_out)}


async def test_frames_become_alerts_as_documented(broker, daemons, peers):
    peer = await peers(broker.port)
    await daemons(broker.url).start()
    frames = coverage.sequence(41).frames.tolist()
    peer.send("lobby", "{not json", *({"pixels": f, "seq": n} for n, f in enumerate(frames)))
    alerts = await peer.expect("unflap/lobby/alert", 4)
    first = alerts[0].copy()
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", first.pop("time"))
    assert {"decided", "lasted", "reason"} < first.keys()
    del first["decided"], first["lasted"], first["reason"]
    assert first.pop("id") == first.pop("episode") == alerts[1]["episode"]
    assert first == {
        "region": "lobby", "state": "active", "previous": "idle", "frame": 3, "seq": 3,
        "ts": None, "delay": 0, "forced": False, "muted": False,
    }  # fmt: skip
    (refusal,) = await peer.expect("unflap/rejected")
    assert refusal["topic"] == "unflap/lobby/frame"
    assert "JSON" in refusal["reason"]
    await peer.expect("unflap/lobby/state", 5)
    kept = await retained(peers, broker.port)
    state = {"region": "lobby", "state": "idle", "since": alerts[3]["time"], "muted": False}
    assert state.items() <= kept.pop("unflap/lobby/state").items()
    assert kept == {"unflap/status": "online", "unflap/lobby/availability": "online"}


@pytest.mark.slow
async def test_the_embedded_broker_serves_a_daemon_too(tmp_path, daemons, peers):
    with BrokerProcess(None, tmp_path / "broker") as broker:
        peer, daemon = await peers(broker.port), await daemons(broker.url, SCORES).start()
        peer.send("a", 1, 1)
        assert (await peer.expect(ALERTS))[0]["state"] == "active"
        assert daemon.stop() == 0


@pytest.mark.slow
async def test_a_missing_broker_gives_one_line_and_is_tried_again(tmp_path, daemons):
    broker = BrokerProcess(None, tmp_path / "broker")
    daemon = daemons(broker.url, SCORES).launch()
    await daemon.expect_log("cannot connect")
    await asyncio.sleep(0.7)  # several attempts
    with broker:
        await daemon.expect_log('"ready"')
        assert len(daemon.lines) == 2
        assert broker.url in daemon.lines[0]


async def test_a_stop_while_the_broker_is_away_is_clean(daemons):
    daemon = daemons(f"mqtt://127.0.0.1:{free_port()}", SCORES).launch()
    await daemon.expect_log("cannot connect")
    assert daemon.stop(signal.SIGINT) == 0


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
async def test_a_restart_leaves_frames_open_and_closes_the_episode_once(
    mosquitto, daemons, peers, how
):
    broker = mosquitto()
    peer, daemon = await peers(broker.port), await daemons(broker.url, SCORES).start()
    peer.send("a", 1, 1, 1, 0.4)
    await barrier(peer)
    daemon.stop(how)
    await peer.expect_last("unflap/status", "offline")
    assert {each["frame"] for each in peer.seen["unflap/a/decision"]} == {0, 1, 2}
    peer.send("a", 0.5, 0.6, 0.45, 1)  # these wait at the broker
    await daemon.start()
    await barrier(peer)
    assert len({alert["id"] for alert in peer.seen[ALERTS]}) == 1
    peer.send("a", 0, 0, 0)
    await barrier(peer)
    onset, clearing = {alert["id"]: alert for alert in peer.seen[ALERTS]}.values()
    assert (clearing["episode"], clearing["frame"]) == (onset["episode"], 8)
    assert (await retained(peers, broker.port))[STATE]["state"] == "idle"


@pytest.mark.slow
async def test_an_old_retained_frame_gives_no_state_across_reconnects(mosquitto, daemons, peers):
    broker = mosquitto()
    peer = await peers(broker.port)
    peer.publish("unflap/a/frame", 0.99, retain=True).wait_for_publish()
    daemon = await daemons(broker.url, SCORES).start()
    for reconnects in range(1, 3):
        broker.stop()
        broker.start()
        await daemon.expect_log('"ready"', 1 + reconnects)
    await barrier(peer)
    assert not [topic for topic, seen in peer.seen.items() if "/a/" in topic and seen]


async def test_a_broker_that_forgot_everything_is_told_again(mosquitto, daemons, peers):
    broker, topics = mosquitto(), ("unflap/+", "unflap/+/+", "homeassistant/#")
    daemon = await daemons(broker.url, f"home_assistant = true\n{SCORES}").start()
    peer = await peers(broker.port)
    peer.send("a", 1, 1)
    await barrier(peer)
    before = await retained(peers, broker.port, topics)
    assert len(before) == 7
    broker.forget()
    broker.start()
    await daemon.expect_log('"ready"', 2)
    assert daemon.logged("lost our session")
    peer = await peers(broker.port)
    await barrier(peer)
    assert await retained(peers, broker.port, topics) == before
    peer.send("a", 0, 0, 0)
    assert (await peer.expect(ALERTS))[0]["previous"] == "active"


async def test_what_leaves_the_config_is_cleared_and_unsubscribed(mosquitto, daemons, peers):
    broker, everything = mosquitto("log_type all"), ("unflap/#", "site/#", "homeassistant/#")
    door = '[[source]]\ntopic = "door"\nregion = "door"\nmodel = "score"\n'
    kept = f'{SCORES}topic = "in/{{region}}"\n'
    daemon = await daemons(broker.url, f"home_assistant = true\n{kept}{door}").start()
    peer = await peers(broker.port, everything)
    for topic in ("door", "door", "in/a", "in/a"):
        peer.publish(topic, 1)
    await peer.expect(STATE)
    daemon.stop()
    daemon.config.write_text(f'prefix = "site"\n{kept}')
    await daemon.start()
    await peer.expect("site/a/state")
    left = await retained(peers, broker.port, everything)
    assert left.keys() == {"unflap/status", "site/status", "site/a/state", "site/a/availability"}
    assert "Received UNSUBSCRIBE" in broker.log()


@pytest.mark.slow
async def test_silence_is_counted_only_while_the_daemon_listens(mosquitto, daemons, peers):
    broker = mosquitto()
    peer = await peers(broker.port)
    daemon = await daemons(broker.url, f'{SCORES}stale_after = "2s"').start()
    peer.send("a", 1, 1)
    await peer.expect(ALERTS)
    daemon.process.send_signal(signal.SIGSTOP)
    await asyncio.sleep(2.5)
    daemon.process.send_signal(signal.SIGCONT)
    await barrier(peer)
    assert peer.seen["unflap/a/availability"] == ["online"]
    await peer.expect_last("unflap/a/availability", "offline")
    assert [each["state"] for each in peer.seen[STATE]] == ["active"]


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.slow
async def test_the_worst_messages_are_survived_and_acknowledged(mosquitto, daemons, peers):
    broker = mosquitto(ROOMY, "log_type all")
    cameras = '[[source]]\ntopic = "camera/{region}"\nmodel = "presence"\nshape = [480, 640]\n'
    grids = '[[source]]\ntopic = "grid/{region}"\ndecisions = true\n'
    config = f"max_pixels = {5 * 480 * 640}\n{SCORES}{cameras}{grids}"
    peer, daemon = await peers(broker.port), await daemons(broker.url, config).start()
    Image.new("L", (8, 8)).save(picture := io.BytesIO(), "PNG")
    for _ in range(3):
        peer.publish("grid/transposed", npy(coverage.sequence(41).frames[0].T))
    peer.publish("grid/axes", npy(np.zeros((1,) * 64)))
    peer.publish("camera/r0", picture.getvalue())
    peer.publish("camera/r0", {"frames": [None] * 10_000})
    for number in range(1, 100):
        peer.publish(f"camera/r{number}", picture.getvalue())
    await barrier(peer)
    assert peer.seen["unflap/transposed/decision"]
    refused = {each["topic"] for each in peer.seen["unflap/rejected"]}
    assert {"grid/axes", "camera/r0", "camera/r5"} <= refused
    assert daemon.stop() == 0
    await daemon.start()
    await barrier(peer)
    assert not re.search(r"Sending PUBLISH to unflap-\w+ \(d1.*'(camera|grid)", broker.log())


@pytest.mark.parametrize("log", ["full disk", "closed pipe"])
async def test_a_log_that_cannot_be_written_does_not_stop_it(broker, daemons, peers, log):
    peer, daemon = await peers(broker.port), daemons(broker.url, SCORES)
    if log == "full disk":
        require(sys.platform == "linux", "/dev/full")
        descriptor = os.open("/dev/full", os.O_WRONLY)
    else:
        unread, descriptor = os.pipe()
        os.close(unread)
    daemon.launch(stderr=descriptor)
    os.close(descriptor)
    await peer.expect_last("unflap/status", "online")
    peer.send("a", "junk", 1, 1)
    await peer.expect(ALERTS)
    assert daemon.stop() == 0


async def test_refusals_are_limited_in_rate_and_hide_no_other_topic(broker, daemons, peers):
    peer, daemon = await peers(broker.port), await daemons(broker.url, SCORES).start()
    peer.send("noisy", *["junk"] * 500)
    peer.send("quiet", b"x" * (4 * 2**20 + 1), "[" * 100_000)
    await barrier(peer)
    topics = [each["topic"].split("/")[1] for each in peer.seen["unflap/rejected"]]
    assert topics.count("quiet") == 2
    assert 20 <= topics.count("noisy") <= 40
    await until(lambda: len(daemon.logged('"event": "rejected"')) == len(topics))
    assert all(json.loads(line) for line in daemon.lines)


@pytest.mark.slow
async def test_systemd_hears_of_readiness_progress_and_the_stop(broker, daemons):
    name = f"unflap-test-{free_port()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{name}")
        manager.setblocking(False)
        heard = []

        def count(word):
            with pytest.raises(BlockingIOError):
                while True:
                    heard.append(manager.recv(1000).decode())
            return heard.count(word)

        environment = {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "400000"}
        daemon = daemons(broker.url, SCORES, environment).launch()
        await until(lambda: count("WATCHDOG=1") >= 3)
        assert heard[0] == "READY=1"
        assert f"STATUS=connected to {broker.url}" in heard
        assert daemon.stop() == 0
        assert count("STOPPING=1") == 1


async def test_a_message_that_two_sources_match_counts_once_for_each(mosquitto, daemons, peers):
    broker = mosquitto()
    door = f'{SCORES}topic = "unflap/door/frame"\nregion = "a"\n'
    await daemons(broker.url, f'[broker]\nprotocol = "5"\n{SCORES}{door}').start()
    peer = await peers(broker.port)
    peer.send("door", 0, 0, 0, 1, 0, 0, 0)
    await barrier(peer)
    await barrier(peer)  # the first may have shared a batch with the frames
    assert len(peer.seen["unflap/a/decision"]) == len(peer.seen["unflap/door/decision"]) == 7

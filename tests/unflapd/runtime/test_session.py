"""ACLs, other daemons, lost state, and brokers that go back in time."""

import asyncio
import re
import shutil
import signal
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from tests.live import HTTP, until
from tests.unflapd.runtime.test_daemon import ALERTS, SCORES, STATE, barrier, retained, states
from unflapd.config import Broker, Config
from unflapd.engine import Engine
from unflapd.mqtt.requests import Requests
from unflapd.runtime.running import open_daemon

SWITCH = '[[source]]\ntopic = "switch"\nregion = "a"\nmodel = "score"\non_after = "0s"\n'


@pytest.fixture
def acl(tmp_path):
    """Writes the rules of the user `daemon`, and returns Mosquitto's setting. Others may do all."""

    def write(*rules):
        lines = ["topic readwrite #", "user daemon", *(f"topic {rule}" for rule in rules)]
        (tmp_path / "acl").write_text("\n".join(lines) + "\n")
        return f"acl_file {tmp_path / 'acl'}"

    return write


def as_daemon(protocol):
    return f'{HTTP}[broker]\nusername = "daemon"\nprotocol = "{protocol}"\n{SCORES}'


@pytest.mark.parametrize("protocol", ["5", pytest.param("3.1.1", marks=pytest.mark.slow)])
async def test_refused_alerts_are_kept_until_the_acl_is_mended(
    mosquitto, daemons, peers, acl, protocol
):
    broker = mosquitto(acl("deny unflap/a/alert", "readwrite unflap/#"))
    peer, daemon = await peers(broker.port), await daemons(broker.url, as_daemon(protocol)).start()
    peer.send("a", 1, 1, 1, 0, 0, 0)
    await daemon.expect_log('"topic": "unflap/a/alert", "reason_code"')
    peer.send("b", 1, 1)
    await peer.expect("unflap/b/alert")
    status, text = daemon.health()
    assert status == 503 and "unflap/a/alert" in text
    daemon.stop(signal.SIGKILL)
    acl("readwrite unflap/#")
    broker.process.send_signal(signal.SIGHUP)
    await daemon.start()
    await peer.expect(ALERTS, 2)
    assert states(peer) == ["active", "idle"]
    await until(lambda: daemon.health()[0] == 200)


@pytest.mark.slow
async def test_a_daemon_that_may_not_publish_is_not_ready_and_loses_no_alert(
    mosquitto, daemons, peers, acl
):
    broker = mosquitto(acl("read #"))
    peer, daemon = await peers(broker.port), daemons(broker.url, as_daemon("3.1.1")).launch()
    await until(lambda: peer.send("a", 1) or daemon.logged('"alert"'))
    await daemon.expect_log('"topic": "unflap/status", "reason_code"')
    assert not daemon.logged('"ready"') and daemon.health()[0] == 503
    acl("readwrite #")
    broker.process.send_signal(signal.SIGHUP)
    await daemon.expect_log('"ready"')
    await peer.expect(ALERTS)
    await peer.expect(STATE)


@pytest.mark.slow
async def test_a_daemon_that_may_not_hear_itself_works_and_names_a_silent_source(
    mosquitto, daemons, peers, acl
):
    broker = mosquitto(acl("write unflap/#", "read unflap/+/frame"))
    peer = await peers(broker.port)
    daemon = await daemons(broker.url, as_daemon("3.1.1") + SWITCH.replace('"a"', '"b"')).start()
    assert daemon.logged("did not come back")
    peer.send("a", 1, 1)
    await peer.expect(ALERTS)
    await daemon.expect_log('"topics": ["switch"]')


@pytest.mark.slow
async def test_without_mqtt_5_a_daemon_that_cannot_hear_itself_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(Requests, "heard", lambda *_: None)
    config = Config(state_dir=tmp_path, broker=Broker(url="embedded"))  # which has only 3.1.1
    with capture_logs() as logs:
        async with open_daemon(config, Engine(config)) as daemon:
            running = asyncio.create_task(daemon.run())
            await until(lambda: any(line["event"] == "ready" for line in logs))
            daemon.stop()
            await running
    assert any("no MQTT 5 here" in line.get("reason", "") for line in logs)


@pytest.mark.slow
async def test_two_daemons_on_a_prefix_say_so_and_the_one_that_stays_is_online(
    mosquitto, daemons, peers
):
    broker = mosquitto()
    peer, first = await peers(broker.port), await daemons(broker.url, HTTP + SCORES).start()
    peer.send("a", 1, 1)
    await peer.expect(STATE)
    second = await daemons(broker.url, HTTP + SWITCH.replace('"a"', '"b"')).start()
    for each in (first, second):
        await each.expect_log("another daemon uses this prefix")
        assert "another daemon" in each.health()[1]
    second.stop()
    await first.expect_log("has gone")
    await barrier(peer)
    assert peer.seen["unflap/status"][-2:] == ["offline", "online"]
    assert (first.health()[0], len(first.logged('"ready"'))) == (200, 1)
    assert states(peer) == ["active"]  # the second did not close what it has no source for


@pytest.mark.slow
async def test_two_daemons_that_push_each_other_off_one_client_id_say_why(broker, daemons):
    config = '[broker]\nclient_id = "same"\n' + SCORES
    for each in [daemons(broker.url, config).launch() for _ in range(2)]:
        await each.expect_log("another daemon uses this prefix")


@pytest.mark.parametrize("backup", [False, True], ids=["lost", "restored"])
async def test_an_episode_that_the_store_does_not_know_still_ends(
    mosquitto, daemons, peers, backup
):
    broker = mosquitto()
    peer, daemon = await peers(broker.port), daemons(broker.url, SCORES)
    if backup:
        await daemon.start()
        peer.send("a", 0, 0)
        await peer.expect(STATE)
        daemon.stop()
        shutil.copytree(daemon.state, daemon.folder / "backup")
    await daemon.start()
    peer.send("a", 1, 1, 1)
    await barrier(peer)
    daemon.stop()
    shutil.rmtree(daemon.state)
    if backup:
        (daemon.folder / "backup").rename(daemon.state)
    await daemon.start()
    peer.send("a", 1, 1, 0, 0, 0)
    onset, clearing = await peer.expect(ALERTS, 2)
    assert (clearing["state"], clearing["episode"]) == ("idle", onset["episode"])
    assert (await retained(peers, broker.port))[STATE]["state"] == "idle"


@pytest.mark.parametrize("power_cut", [False, True], ids=["the broker", "both"])
async def test_an_old_retained_on_from_a_killed_broker_raises_no_alert(
    each_mosquitto, daemons, peers, power_cut
):
    broker = each_mosquitto()
    peer, daemon = await peers(broker.port), await daemons(broker.url, SCORES + SWITCH).start()
    peer.publish("switch", "ON", qos=0, retain=True)
    await peer.expect(ALERTS)
    await barrier(peer)
    broker.save()
    peer.publish("switch", "OFF", qos=0, retain=True)
    await peer.expect(ALERTS, 2)
    await barrier(peer)
    if power_cut:
        daemon.stop(signal.SIGKILL)
    broker.stop(signal.SIGKILL)
    broker.start()
    if power_cut:
        daemon.launch()
    await daemon.expect_log('"ready"', 2)
    assert daemon.logged("gone back in time")
    broker.stop()  # the old ON is still there on the connection after that
    broker.start()
    await daemon.expect_log('"ready"', 3)
    await barrier(await peers(broker.port))
    assert len(daemon.logged('"event": "alert"')) == 2


async def test_a_retained_value_that_changed_while_the_daemon_was_away_counts(
    mosquitto, daemons, peers
):
    broker = mosquitto()
    peer, daemon = await peers(broker.port), await daemons(broker.url, SWITCH).start()
    peer.publish("switch", "OFF", qos=0, retain=True)
    await peer.expect(STATE)
    daemon.stop(signal.SIGKILL)
    peer.publish("switch", "ON", qos=0, retain=True)
    await asyncio.to_thread(peer.publish("flushed", "").wait_for_publish)
    await daemon.start()
    assert (await peer.expect(ALERTS))[0]["state"] == "active"


@pytest.mark.slow
async def test_the_documented_acl_is_enough(mosquitto, daemons, peers, acl):
    page = (Path(__file__).parents[3] / "docs/production.md").read_text()
    broker = mosquitto(acl(*re.findall(r"^topic (.+)", page, re.MULTILINE)))
    login = as_daemon("5").removeprefix(HTTP)
    config = f'home_assistant = true\n{login}topic = "zigbee2mqtt/{{region}}"\n'
    peer = await peers(broker.port, ["#"])
    daemon = await daemons(broker.url, config).start()
    peer.publish("zigbee2mqtt/a", "ON")
    await peer.expect(ALERTS)
    await until(lambda: any(topic.startswith("homeassistant/") for topic in list(peer.seen)))
    assert not daemon.logged("ACL")

"""ACLs, other daemons, lost state, and brokers that go back in time."""

import asyncio
import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.live import HTTP, until
from tests.unflapd.runtime.test_daemon import ALERTS, SCORES, STATE, barrier, retained, states

SWITCH = '[[source]]\ntopic = "switch"\nregion = "a"\nmodel = "score"\non_after = "0s"\n'


@pytest.fixture
def acl(tmp_path):
    """Writes the rules of the user `daemon`, and returns Mosquitto's setting. Others may do all."""

    def write(*rules):
        lines = ["topic readwrite #", "user daemon", *(f"topic {rule}" for rule in rules)]
        (tmp_path / "acl").write_text("\n".join(lines) + "\n")
        return f"acl_file {tmp_path / 'acl'}"

    return write


LOGIN = '[broker]\nusername = "daemon"\n'
AS_DAEMON = HTTP + LOGIN + SCORES


async def test_refused_alerts_are_kept_until_the_acl_is_mended(mosquitto, daemons, peers, acl):
    broker = mosquitto(acl("deny unflap/a/alert", "readwrite unflap/#"))
    peer, daemon = await peers(broker.port), await daemons(broker.url, AS_DAEMON).start()
    peer.send("first", 1, 1)
    await peer.expect("unflap/first/alert")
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
    peer, daemon = await peers(broker.port), daemons(broker.url, AS_DAEMON).launch()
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
    daemon = await daemons(broker.url, AS_DAEMON + SWITCH.replace('"a"', '"b"')).start()
    peer.send("a", 1, 1)
    await peer.expect(ALERTS)
    await daemon.expect_log('"topics": ["switch"]')


async def test_a_session_carries_over_between_the_protocols(each_mosquitto, daemons, peers):
    broker = each_mosquitto()
    peer = await peers(broker.port)
    daemon = await daemons(broker.url, f'[broker]\nprotocol = "3.1.1"\n{SCORES}').start()
    daemon.stop()
    peer.send("a", 1, 1, 1)
    daemon.config.write_text(SCORES)
    await daemon.start()
    assert '"protocol": "5"' in daemon.logged('"ready"')[-1]
    await peer.expect(ALERTS)
    daemon.stop()
    peer.close()
    broker.stop()  # a session without an expiry would not be saved
    broker.start()
    peer = await peers(broker.port)
    await until(peer.publish("unflap/a/frame", {"score": 0, "end": True}).is_published)
    await daemon.start()
    await until(lambda: states(peer)[-1:] == ["idle"])
    assert not daemon.logged('"warning"')


async def test_a_probe_doubles_no_reading(mosquitto, daemons, peers):
    """Under MQTT 5, Mosquitto sends a copy for each subscription that matches."""
    broker = mosquitto()
    source = '[[source]]\ntopic = "switch/{region}"\nmodel = "score"\non_after = "0s"\n'
    peer = await peers(broker.port)
    await daemons(broker.url, source + 'off_after = "0s"').start()
    for number in range(300):
        published = peer.publish("switch/a", "OFF" if number % 2 else "ON")
        if number % 10 == 9:
            await until(published.is_published)
    assert [alert["frame"] for alert in await peer.expect(ALERTS, 300)] == [*range(300)]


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


async def test_an_alarm_that_is_retained_after_a_power_cut_counts(each_mosquitto, daemons, peers):
    broker = each_mosquitto()
    peer, daemon = await peers(broker.port), await daemons(broker.url, SCORES + SWITCH).start()
    peer.publish("switch", "OFF", qos=0, retain=True)
    await peer.expect(STATE)
    await barrier(peer)
    broker.save()
    await barrier(peer)
    await barrier(peer)
    daemon.stop(signal.SIGKILL)
    broker.stop(signal.SIGKILL)
    broker.start()
    peer = await peers(broker.port)
    peer.publish("switch", "ON", qos=0, retain=True)
    await asyncio.to_thread(peer.publish("flushed", "").wait_for_publish)
    await daemon.start()
    assert daemon.logged("gone back in time")
    assert (await peer.expect(ALERTS))[0]["state"] == "active"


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
    config = f'home_assistant = true\n{LOGIN}{SCORES}topic = "zigbee2mqtt/{{region}}"\n'
    peer = await peers(broker.port, ["#"])
    daemon = await daemons(broker.url, config).start()
    peer.publish("zigbee2mqtt/a", "ON")
    await peer.expect(ALERTS)
    await until(lambda: any(topic.startswith("homeassistant/") for topic in list(peer.seen)))
    assert not daemon.logged("ACL")

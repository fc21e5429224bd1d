"""Sources that are set in seconds, live, and what becomes of them while the daemon is away."""

import asyncio
import io
import signal
import time
from datetime import datetime

import pytest
from PIL import Image

from tests.brokers import ROOMY
from tests.live import until
from tests.unflapd.runtime.test_daemon import ALERTS, SCORES, STATE, barrier, states

AVAILABILITY = "unflap/a/availability"
CAMERA = '[[source]]\ntopic = "camera"\nregion = "camera"\nmodel = "presence"\n'


def motion(on_after, more=""):
    source = f'topic = "motion"\nregion = "a"\nmodel = "score"\non_after = "{on_after}"\n{more}\n'
    return f"{SCORES}[[source]]\n{source}"


def seconds(timestamp):
    return datetime.fromisoformat(timestamp).timestamp()


async def test_an_alert_goes_out_at_its_moment_with_no_further_message(broker, daemons, peers):
    peer = await peers(broker.port)
    await daemons(broker.url, motion("500ms")).start()
    await barrier(peer)
    peer.publish("motion", "ON")
    (alert,) = await peer.expect(ALERTS)
    assert seconds(alert["decided"]) - seconds(alert["time"]) >= 0.49


@pytest.mark.slow
async def test_a_wait_goes_on_where_it_was_after_a_kill(mosquitto, daemons, peers):
    broker = mosquitto()
    peer, daemon = await peers(broker.port), await daemons(broker.url, motion("6s")).start()
    peer.publish("motion", "ON")
    await asyncio.sleep(4)
    daemon.stop(signal.SIGKILL)
    await asyncio.sleep(2)  # which does not count
    launched = time.time()
    await daemon.start()
    ready = time.time()
    (alert,) = await peer.expect(ALERTS)
    # Two seconds were left. Starting afresh would take six, and counting the outage none.
    assert launched + 1 < seconds(alert["decided"]) < ready + 5


@pytest.mark.parametrize(
    ("on_after", "lasts", "alerts"), [("30s", 0.01, []), ("100ms", 0.1, ["active", "idle"])]
)
async def test_a_motion_during_a_restart_alerts_only_if_it_can_have_lasted_long_enough(
    mosquitto, daemons, peers, on_after, lasts, alerts
):
    broker = mosquitto()
    peer, daemon = await peers(broker.port), await daemons(broker.url, motion(on_after)).start()
    peer.publish("motion", "OFF")
    await peer.expect(STATE)
    daemon.stop()
    peer.publish("motion", "ON")
    await asyncio.sleep(lasts)
    await until(peer.publish("motion", "OFF").is_published)
    await daemon.start()
    await barrier(peer)
    assert states(peer) == alerts


@pytest.mark.slow
async def test_a_motion_is_not_lost_behind_a_cameras_backlog(each_mosquitto, daemons, peers):
    """The backlog also keeps the broker's answers back, which is no reason to hang up."""
    broker = each_mosquitto(ROOMY)
    Image.new("L", (240, 320), 110).save(picture := io.BytesIO(), "PNG")  # small, but slow to read
    peer = await peers(broker.port, ["unflap/a/+"])
    daemon = await daemons(broker.url, motion("3s") + CAMERA).start()
    peer.publish("motion", "OFF")
    await peer.expect(STATE)
    for _ in range(20_000):
        last = peer.publish("camera", picture.getvalue())
    await until(last.is_published)
    peer.publish("motion", "ON")
    await asyncio.sleep(5)
    peer.publish("motion", "OFF")
    await until(lambda: states(peer) == ["active", "idle"])
    assert not daemon.logged("retrying") + daemon.logged("reconnecting")


@pytest.mark.slow
async def test_a_motion_that_began_in_a_stall_and_ends_after_it_is_reported(broker, daemons, peers):
    peer, daemon = await peers(broker.port), await daemons(broker.url, motion("2s")).start()
    peer.publish("motion", "OFF")
    await peer.expect(STATE)
    daemon.process.send_signal(signal.SIGSTOP)
    peer.publish("motion", "ON")
    await asyncio.sleep(2.5)
    daemon.process.send_signal(signal.SIGCONT)
    await asyncio.sleep(0.7)
    peer.publish("motion", "OFF")
    await until(lambda: states(peer) == ["active", "idle"])


async def test_a_short_restart_keeps_a_wait_that_began_at_qos_0(mosquitto, daemons, peers):
    broker = mosquitto()
    peer, daemon = await peers(broker.port), await daemons(broker.url, motion("2s")).start()
    peer.publish("motion", "ON", qos=0)
    await peer.expect(AVAILABILITY)
    daemon.stop()
    await daemon.start()
    await peer.expect(ALERTS)
    assert set(peer.seen[AVAILABILITY]) == {"online"}


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
async def test_a_retained_on_that_was_replaced_raises_no_alert_at_a_restart(
    mosquitto, daemons, peers, how
):
    broker = mosquitto()
    peer, daemon = await peers(broker.port), await daemons(broker.url, motion("0s")).start()
    peer.publish("motion", "ON", retain=True)
    await peer.expect(ALERTS)
    peer.publish("motion", "OFF")
    await peer.expect(ALERTS, 2)
    await asyncio.sleep(2.5)  # a kill may cost the last two seconds
    for _ in range(2):
        daemon.stop(how)
        await daemon.start()
        await barrier(peer)
    assert states(peer) == ["active", "idle"]


async def test_a_retained_on_that_came_while_the_daemon_was_away_counts(mosquitto, daemons, peers):
    broker = mosquitto()
    peer, daemon = await peers(broker.port), await daemons(broker.url, motion("0s")).start()
    for count, payload in enumerate(["ON", "OFF"], 1):
        peer.publish("motion", payload, qos=0, retain=True)
        await peer.expect(ALERTS, count)
    await asyncio.sleep(1)
    daemon.stop()
    peer.publish("motion", "ON", qos=0, retain=True)
    await daemon.start()
    await peer.expect(ALERTS, 3)


@pytest.mark.slow
async def test_the_quiet_before_a_kill_is_no_outage(mosquitto, daemons, peers):
    """If it were, a bounce that queued up could have lasted long enough."""
    broker = mosquitto()
    peer, daemon = await peers(broker.port), await daemons(broker.url, motion("12s")).start()
    peer.publish("motion", "OFF")
    await peer.expect(STATE)
    await asyncio.sleep(13)
    daemon.stop(signal.SIGKILL)
    peer.publish("motion", "ON")
    await until(peer.publish("motion", "OFF").is_published)
    await daemon.start()
    await barrier(peer)
    assert states(peer) == []


async def test_an_offline_that_was_not_retained_outlasts_a_restart(mosquitto, daemons, peers):
    broker = mosquitto()
    config = motion("0s", 'availability_topic = "sensor/status"')
    peer, daemon = await peers(broker.port), await daemons(broker.url, config).start()
    peer.publish("motion", "ON", retain=True)
    await peer.expect(ALERTS)
    peer.publish("sensor/status", "offline")
    await peer.expect_last(AVAILABILITY, "offline")
    daemon.stop(signal.SIGKILL)
    await daemon.start()
    await barrier(peer)
    assert peer.seen[AVAILABILITY][0] == "online"
    assert set(peer.seen[AVAILABILITY][1:]) == {"offline"}

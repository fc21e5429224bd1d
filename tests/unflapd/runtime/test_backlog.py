"""What waits at the broker comes whole and in order, with today's mosquitto.conf or an old one."""

import random
import signal
from pathlib import Path

import pytest

from tests.brokers import ROOMY
from tests.live import until
from tests.unflapd.runtime.test_daemon import SCORES, barrier, states
from unflapd.mqtt.packets import Received
from unflapd.runtime.backlog import BacklogCheck

SHIPPED = (Path(__file__).parents[3] / "config/mosquitto.conf").read_text().splitlines()
OF_0_2_0 = [ROOMY, "queue_qos0_messages true"]
OLD_PROTOCOL = '[broker]\nprotocol = "3.1.1"\n'
slow = pytest.mark.slow


def frames(peer, region):
    """Those that were decided, as their states."""
    decisions = {each["frame"]: each["state"] for each in peer.seen[f"unflap/{region}/decision"]}
    return list(decisions.values())


async def kill_behind(daemon, peer, stream):
    """Freeze the daemon, send (region, payload, QoS) triples, and kill it."""
    daemon.process.send_signal(signal.SIGSTOP)
    for region, payload, qos in stream:
        peer.publish(f"unflap/{region}/frame", payload, qos)
    await until(peer.publish("flushed", "").is_published)
    daemon.stop(signal.SIGKILL)
    await peer.expect_last("unflap/status", "offline")


@pytest.mark.parametrize(
    ("settings", "protocol", "window"),
    [
        pytest.param(OF_0_2_0, OLD_PROTOCOL, 20, id="old file, 3.1.1"),
        pytest.param(OF_0_2_0, "", 100, id="old file", marks=slow),
        pytest.param(SHIPPED, OLD_PROTOCOL, 20, id="3.1.1", marks=slow),
        pytest.param(SHIPPED, "", 100, id="default", marks=slow),
    ],
)
async def test_the_first_message_past_the_window_keeps_its_place(
    each_mosquitto, daemons, peers, settings, protocol, window
):
    broker = each_mosquitto(*settings)
    peer, daemon = await peers(broker.port), await daemons(broker.url, protocol + SCORES).start()
    stream = [("filler", 0, 1)] * window + [("a", {"score": 1, "end": True}, 1)]
    await kill_behind(daemon, peer, [*stream, ("a", {"score": 0, "end": True}, 1)])
    daemon.launch()
    await peer.expect("unflap/a/decision", 2)
    assert states(peer) == ["active", "idle"]
    assert settings is OF_0_2_0 or not daemon.logged("reconnecting")


@slow
@pytest.mark.parametrize("protocol", ["", OLD_PROTOCOL], ids=["default", "3.1.1"])
@pytest.mark.parametrize("share", [1.0, 0.5, 0.02], ids=lambda share: f"{share:.0%} at QoS 0")
async def test_a_long_queue_of_both_qos_comes_whole(mosquitto, daemons, peers, protocol, share):
    broker, chance = mosquitto(*OF_0_2_0, "set_tcp_nodelay true"), random.Random(4)
    peer, sender = await peers(broker.port), await peers(broker.port, ["nothing"])
    daemon = await daemons(broker.url, protocol + SCORES).start()
    daemon.stop()
    sent = {0: [], 1: []}
    for number in range(1500):
        qos, score = int(chance.random() >= share), chance.randrange(2)
        sent[qos].append("active" if score else "idle")
        published = sender.publish(f"unflap/q{qos}/frame", {"score": score, "end": True}, qos)
        if number % 10 == 9:  # or paho would send those at QoS 0 ahead
            published.wait_for_publish()
    await until(sender.publish("flushed", "").is_published)
    await daemon.start()
    await until(lambda: len(frames(peer, "q0") + frames(peer, "q1")) >= 1500, "every frame", 30)
    assert (frames(peer, "q0"), frames(peer, "q1")) == (sent[0], sent[1])


@slow
async def test_messages_that_were_dropped_for_good_cost_one_connection(mosquitto, daemons, peers):
    broker = mosquitto("max_queued_messages 50")
    peer = await peers(broker.port, ["unflap/barrier/decision"])
    daemon = await daemons(broker.url, SCORES).start()
    daemon.stop()
    peer.send("a", *[0] * 80)
    await until(peer.publish("flushed", "").is_published)
    await daemon.start()
    await barrier(peer)
    assert len(daemon.logged("skipped messages")) == 1


def admitted(backlog, *packet_ids):
    """Those that one connection takes."""
    backlog.connected(session_present=True)
    messages = [Received("a", b"", packet_id, 1, False, False) for packet_id in packet_ids]
    return [each.mid for each in messages if not backlog.is_watched or backlog.admits(each)]


@pytest.mark.parametrize("packet_ids", [[65534, 65535, 1, 2], [1, 2, 3, 1, 4, 2], [7, 7, 9]])
def test_ids_that_wrap_around_or_are_reused_are_no_gap(packet_ids):
    assert admitted(BacklogCheck(), *packet_ids) == packet_ids


def test_gaps_are_minded_for_as_long_as_a_new_connection_fills_them():
    backlog = BacklogCheck()
    assert admitted(backlog, 1, 2, 4, 5) == [1, 2]
    backlog.retry()
    assert admitted(backlog, 3, 4, 5, 7, 9) == [3, 4, 5]
    backlog.retry()
    assert admitted(backlog, 7, 9, 12) == [7, 9, 12]
    assert admitted(backlog, 13, 15) == [13]


@slow
async def test_what_a_stock_broker_cannot_hold_does_not_come_a_connection_later(
    each_mosquitto, daemons, peers
):
    """It would if our window let more than its 1,000 packets wait for the socket."""
    broker = each_mosquitto("set_tcp_nodelay true")
    peer = await peers(broker.port, ["unflap/+/decision"])
    daemon = await daemons(broker.url, SCORES).start()
    daemon.process.send_signal(signal.SIGSTOP)
    for seq in range(2100):
        last = peer.publish("unflap/a/frame", {"score": 0, "seq": seq, "pad": "x" * 8000})
    await until(last.is_published)
    daemon.process.send_signal(signal.SIGCONT)
    await peer.expect("unflap/a/decision", 1000)
    await barrier(peer)
    daemon.stop()
    decided = len(frames(peer, "a"))
    await daemon.start()
    await barrier(peer)
    assert len(frames(peer, "a")) == decided
    assert len(daemon.logged('"ready"')) == 2

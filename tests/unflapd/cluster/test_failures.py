"""Whatever fails on the way, three servers and their workers alert as one daemon does."""

import asyncio
import json
import os
import signal

import pytest

from tests.live import PATIENCE, until
from tests.unflapd.cluster.servers import Cluster
from unflap import coverage
from unflapd.cli.worker import REPLACED
from unflapd.cluster.streams import GATEWAY_STREAM, RETAINED_STREAM

pytestmark = [pytest.mark.cluster, pytest.mark.slow]

MORE = 1000 if os.environ.get("UNFLAP_LONG") else 200
SEQUENCES = coverage.sequences([*coverage.TEST, *range(60, 60 + MORE)])
OUTPUT = ("unflap/+/alert", "unflap/status", "unflap/status/+")


def send(peer, *turns):
    """Each sequence's frames with these numbers. Returns the last message, to wait for."""
    for turn in turns:
        for each in SEQUENCES:
            end = turn == coverage.FRAMES - 1
            frame = {"pixels": each.frames[turn].tolist(), "seq": turn, "end": end}
            last = peer.publish(f"unflap/{each.name}/frame", frame)
    return last


def alerts(peer):
    """Each alert once, without what depends on the time of the run. A repeat must be identical."""
    by_id = {}
    for topic, payloads in list(peer.seen.items()):
        for alert in payloads if topic.endswith("/alert") else ():
            assert by_id.setdefault(alert["id"], alert) == alert
    kept = ("region", "frame", "seq", "state", "previous", "delay", "forced")
    return sorted(
        json.dumps([*map(alert.get, kept), by_id.get(alert["episode"], {}).get("frame")])
        for alert in by_id.values()
    )


async def from_one_daemon(broker, daemons, peers):
    await daemons(broker.url).start()
    peer = await peers(broker.port, OUTPUT)
    send(peer, *range(coverage.FRAMES))
    peer.send("last", {"pixels": [[1.0] * 12] * 12, "end": True})
    await peer.expect("unflap/last/alert")
    del peer.seen["unflap/last/alert"]
    return alerts(peer)


async def test_the_alerts_are_those_of_one_daemon(tmp_path, broker, daemons, peers):
    expected = await from_one_daemon(broker, daemons, peers)
    assert len(expected) > 1.5 * MORE
    with Cluster(tmp_path, table="partitions = 6") as cluster:
        first, second = await asyncio.gather(*(cluster.worker(i, 2).start() for i in range(2)))
        # The leader of the frames' stream is to die. Our client knows one address only.
        doomed = await cluster.leader(GATEWAY_STREAM)
        port = next(each.mqtt_port for each in cluster.servers if each is not doomed)
        subscriber, devices = await peers(port, OUTPUT), await peers(port, ["nothing"])

        async def in_mid_flow(*turns):
            halfway = send(devices, turns[0])
            send(devices, *turns[1:])
            await until(halfway.is_published)

        await in_mid_flow(0, 1, 2)
        first.stop(signal.SIGKILL)
        first = await cluster.worker(0, 2).start()

        await in_mid_flow(3, 4)
        second.process.send_signal(signal.SIGSTOP)
        frozen, second = second, await cluster.worker(1, 2).start()
        await in_mid_flow(5, 6)
        frozen.process.send_signal(signal.SIGCONT)
        assert await asyncio.to_thread(frozen.wait) == REPLACED

        # All are queued before the kill: paho may send a new message ahead of those it repeats.
        marks = [send(devices, turn) for turn in range(7, coverage.FRAMES)]
        await until(marks[0].is_published)
        doomed.kill()

        await until(marks[1].is_published)
        await asyncio.gather(*(cluster.worker(i, 3).start() for i in range(3)))
        assert (first.wait(), second.wait()) == (REPLACED, REPLACED)

        await until(marks[-1].is_published)
        await until(lambda: len(alerts(subscriber)) >= len(expected), "every alert", 40)
        await cluster.drained()
        assert alerts(subscriber) == expected
        assert not any(worker.logged("gap in seq") for worker in cluster.workers)

        # What a new subscription finds retained is the last word on each region and worker.
        final = {f"unflap/{each.name}/state": "idle" for each in SEQUENCES}
        for region, _, _, state, *_ in sorted(map(json.loads, expected)):
            final[f"unflap/{region}/state"] = state
        # At QoS 0: with a server down, the gateway may fail to set up a new QoS 1 subscription.
        devices.client.subscribe([("unflap/status/+", 0), ("unflap/+/state", 0)])
        for index in range(3):
            await devices.expect_last(f"unflap/status/{index}", "online")
        for topic, state in final.items():
            seen = await devices.expect(topic)
            await until(lambda seen=seen, state=state: seen[-1]["state"] == state, topic)


async def test_every_server_learns_of_retained_messages_after_one_has_died(tmp_path, peers):
    """Else a worker that starts afterwards reads as `offline` on some of them."""

    async def feeds():
        return (await cluster.ask(f"CONSUMER.LIST.{RETAINED_STREAM}"))["consumers"]

    def has_replicas(feed):
        return sum(each["current"] for each in feed["cluster"].get("replicas", ())) == 2

    with Cluster(tmp_path, table="partitions = 1") as cluster:
        worker = await cluster.worker().start()
        for server in cluster.servers:
            (await peers(server.mqtt_port, ["nothing"])).close()
        async with asyncio.timeout(PATIENCE):
            while sum(map(has_replicas, await feeds())) < 3:
                await asyncio.sleep(0.2)
        worker.stop()
        leaders = {feed["cluster"].get("leader") for feed in await feeds()}
        doomed = next(server for server in cluster.servers if server.name in leaders)
        doomed.kill()
        await cluster.worker().start()
        for server in cluster.servers:
            if server is not doomed:
                peer = await peers(server.mqtt_port, ["nothing"])

                def says_online(peer=peer):
                    peer.client.subscribe("unflap/status/0", 0)
                    return peer.seen["unflap/status/0"][-1:] == ["online"]

                await until(says_online)

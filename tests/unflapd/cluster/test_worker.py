"""Real workers, on one server to be quick."""

import asyncio
import json
import signal
import ssl
import urllib.request
from itertools import product

import aiomqtt
import pytest
import trustme

from tests.live import until
from tests.unflapd.cluster.servers import Cluster
from tests.unflapd.runtime.test_reload import reload
from unflapd.cli.worker import REPLACED
from unflapd.cluster.streams import GATEWAY_STREAM, consumer_name

pytestmark = [pytest.mark.cluster, pytest.mark.slow]

SCORES = '[[source]]\nmodel = "score"\n'
SOURCES = f"""
home_assistant = true
{SCORES}
stale_after = "never"
{SCORES}
topic = "/odd//{{region}}/#"
availability_topic = "alive/+/{{region}}"
{SCORES}
topic = "hall/sensor"
region = "hall"
on_after = "100ms"
off_after = "100ms"
{SCORES}
topic = "bridge/{{region}}/value"
availability_topic = "bridge/up"
"""
OUTPUT = ("unflap/+/+", "unflap/rejected", "homeassistant/device/+/config")
HIGH, LOW = ["0.99"] * 6, ["0.01"] * 6


def one_server(folder, config=SCORES, **options):
    return Cluster(folder, config, "partitions = 4", size=1, **options)


async def with_an_active_region(cluster, peers):
    worker = await cluster.worker().start()
    peer = await peers(cluster.servers[0].mqtt_port, OUTPUT)
    peer.send("a", *HIGH)
    await peer.expect("unflap/a/alert")
    return worker, peer


async def test_every_kind_of_source_reaches_its_worker(tmp_path, peers):
    with one_server(tmp_path, SOURCES) as cluster:
        peer = await peers(cluster.servers[0].mqtt_port, OUTPUT)
        peer.publish("hall/sensor", "ON", retain=True)
        peer.publish("unflap/stale/frame", "0.99", retain=True).wait_for_publish()
        workers = [cluster.worker(i, 2, "--listen", "127.0.0.1:0") for i in range(2)]
        await asyncio.gather(*(worker.start() for worker in workers))
        await peer.expect("unflap/hall/alert")  # from the retained value

        topics = {f"odd{n}": f"/odd//odd{n}" + "/more" * (n % 2) for n in range(6)}
        topics |= {f"bridged{n}": f"bridge/bridged{n}/value" for n in range(3)}
        topics |= {name: f"unflap/{name}/frame" for name in ("küche", "*", "$a", "{{a}}")}
        for number, topic in enumerate(topics.values()):
            for score in HIGH:
                peer.publish(topic, score, qos=number % 2)
        for region in topics:
            await peer.expect(f"unflap/{region}/alert")
        peer.publish("bridge/up", "offline")
        for region in topics:
            if region.startswith(("odd", "bridged")):
                peer.publish(f"alive/x/{region}", "offline")
                await peer.expect_last(f"unflap/{region}/availability", "offline")
        peer.send("bad", "nonsense")
        assert (await peer.expect("unflap/rejected"))[0]["topic"] == "unflap/bad/frame"
        assert not peer.seen["unflap/stale/availability"]

        # Home Assistant follows the worker that has the region, and each frame counted once.
        discovered = [seen[-1] for topic, seen in peer.seen.items() if topic.endswith("/config")]
        for index, worker in enumerate(workers):
            url = json.loads(worker.logged('"serving"')[0])["url"]
            assert urllib.request.urlopen(url + "healthz").status == 200
            mine = {
                each["device"]["name"]
                for each in discovered
                if each["availability"][0]["topic"] == f"unflap/status/{index}"
            }
            assert mine == {json.loads(line)["region"] for line in worker.logged('"online"')}
        metrics = urllib.request.urlopen(url + "metrics").read().decode()
        assert f"unflap_frames_total {len(mine) * len(HIGH)}.0" in metrics
        await cluster.drained()
        assert await cluster.stored(GATEWAY_STREAM) == 0  # no frame is kept for ever


async def test_a_stop_is_no_silence_and_loses_no_frame(tmp_path, peers):
    with one_server(tmp_path, SCORES + 'stale_after = "2s"\ndecisions = true') as cluster:
        worker, peer = await with_an_active_region(cluster, peers)
        assert worker.stop() == 0
        await peer.expect_last("unflap/status/0", "offline")
        peer.send("a", *LOW * 400)  # several batches, and no seq to tell repeats by
        await asyncio.sleep(2)
        cluster.worker().launch()
        await peer.expect_last("unflap/a/availability", "offline")
        onset, clearing = peer.seen["unflap/a/alert"]
        assert (clearing["frame"], clearing["episode"]) == (len(HIGH), onset["episode"])
        assert [each["frame"] for each in peer.seen["unflap/a/decision"]] == list(range(2406))
        availability = peer.seen["unflap/a/availability"]
        assert "online" not in availability[availability.index("offline") :]


async def test_a_frozen_worker_wakes_to_publish_nothing_and_exits(tmp_path, peers):
    with one_server(tmp_path, SCORES + "decisions = true") as cluster:
        frozen, peer = await with_an_active_region(cluster, peers)
        await asyncio.sleep(1.5)  # until its delivery has been committed
        frozen.process.send_signal(signal.SIGSTOP)
        peer.send("a", *LOW)  # into the frozen worker's open pull
        successor = await cluster.worker().start()
        peer.send("a", *HIGH)
        await peer.expect("unflap/a/alert", 3)
        await asyncio.sleep(0.5)
        before = json.dumps(peer.seen)
        frozen.process.send_signal(signal.SIGCONT)
        assert frozen.wait() == REPLACED
        await asyncio.sleep(0.5)
        assert json.dumps(peer.seen) == before
        assert [alert["frame"] for alert in peer.seen["unflap/a/alert"]] == [0, 6, 12]
        assert peer.seen["unflap/status/0"][-1] == "online"
        assert len(successor.logged('"connected"')) == 1


async def test_a_deleted_consumer_is_made_again(tmp_path, peers):
    with one_server(tmp_path) as cluster:
        _, peer = await with_an_active_region(cluster, peers)
        for number in range(cluster.plan.cluster.partitions):
            name = consumer_name(cluster.plan, number)
            await cluster.ask(f"CONSUMER.DELETE.{GATEWAY_STREAM}.{name}")
        await cluster.drained()
        peer.send("a", *LOW)
        assert (await peer.expect("unflap/a/alert", 2))[1]["frame"] == len(HIGH)


async def test_a_config_that_does_not_fit_the_cluster_is_refused(tmp_path, peers):
    source = SCORES + 'topic = "a/{region}"\n'
    with one_server(tmp_path, source) as cluster:
        running, peer = await cluster.worker().start(), await peers(cluster.servers[0].mqtt_port)
        for region in "abcdef":
            peer.publish(f"a/{region}", "0.5")
            await peer.expect(f"unflap/{region}/availability")
        changes = {
            "set partitions = 4": ("partitions = 4", "partitions = 8"),
            "mappings are not those": ("a/{region}", "b/{region}"),
            "set stream_replicas": ("replicas = 1", "replicas = 3"),
        }
        refused = {
            cause: cluster.worker(config=cluster.config.replace(*change)).launch()
            for cause, change in changes.items()
        }
        for cause, worker in refused.items():
            assert (worker.wait(), bool(worker.logged(cause))) == (2, True), worker.lines
        assert running.stop() == 0  # none of them replaced it

        moved = cluster.config.replace(source, source + 'availability_topic = "up"\n')
        cluster.remap(moved)
        worker = cluster.worker(config=moved).launch()
        assert (worker.wait(), bool(worker.logged("to other partitions"))) == (2, True)


async def test_the_brokers_login_and_certificates_serve_both_connections(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    pem = tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    (tmp_path / "password").write_text("hunter2\n")
    tls = f'tls {{ cert_file: "{pem}", key_file: "{pem}" }}'
    login = 'authorization { users: [{ user: "unflap", password: "hunter2" }] }'
    config = f"""{SCORES}
        [broker]
        url = "mqtts://127.0.0.1"
        username = "unflap"
        password_file = "{tmp_path}/password"
        ca_file = "{tmp_path}/ca.pem"
    """
    with one_server(tmp_path, config, settings=f"{tls}\n{login}", mqtt=tls, scheme="mqtts") as it:
        worker = await it.worker().start()
        context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
        options = {"username": "unflap", "password": "hunter2", "tls_context": context}
        async with aiomqtt.Client("127.0.0.1", it.servers[0].mqtt_port, **options) as device:
            for score in HIGH:
                await device.publish("unflap/a/frame", score, qos=1)
        await until(lambda: worker.logged('"alert"'))
        assert not worker.logged("hunter2")


ROOMS = f"""
{SCORES}topic = "motion/{{region}}"
off_after = "1h"
agree = 2
{SCORES}topic = "radar/{{room}}/+"
off_after = "1h"
availability_topic = ["up/{{room}}", "powered/{{room}}"]
{SCORES}topic = "mat"
region = "hall"
off_after = "1h"
"""


async def test_the_inputs_of_a_region_meet_and_commands_find_it(tmp_path, peers):
    with one_server(tmp_path, ROOMS) as cluster:
        assert cluster.plan.partitioning.pinned == []
        assert cluster.plan.partitioning.of_region("hall") != {0}
        await asyncio.gather(*(cluster.worker(index, 2).start() for index in range(2)))
        peer, rooms = await peers(cluster.servers[0].mqtt_port, OUTPUT), ["a", "b", "c", "küche"]
        for topic in ("mat", "motion/hall"):
            peer.publish(topic, "ON")
        for room in rooms:
            peer.publish(f"motion/{room}", "ON")
            peer.publish(f"radar/{room}/1", "ON")
        for room in (*rooms, "hall"):
            await peer.expect(f"unflap/{room}/alert")  # it takes two inputs that agree
            peer.publish(f"unflap/{room}/command", {"mute": "1h"})
            await until(lambda room=room: peer.seen[f"unflap/{room}/state"][-1].get("muted"))
        peer.publish("unflap/nowhere/command", {"mute": "1h"})
        assert "no region" in (await peer.expect("unflap/rejected"))[0]["reason"]


async def test_regions_that_are_named_by_several_levels_are_spread(tmp_path, peers):
    with one_server(tmp_path, SCORES + 'topic = "at/{site}/{room}"\noff_after = "1h"') as cluster:
        worker = await cluster.worker().start()
        peer = await peers(cluster.servers[0].mqtt_port, OUTPUT)
        for site, room in product("ab", "xyz"):
            peer.publish(f"at/{site}/{room}", "ON")
            await peer.expect(f"unflap/{site}-{room}/alert")
        assert worker.stop() == 0
        await cluster.worker().start()  # it would refuse regions that it did not expect there


async def test_a_topic_that_would_double_a_fixed_region_is_refused(tmp_path, peers):
    with one_server(tmp_path, f'{SCORES}{SCORES}topic = "mat"\nregion = "hall"') as cluster:
        _, peer = await with_an_active_region(cluster, peers)
        peer.send("hall", "1")
        assert "another partition" in (await peer.expect("unflap/rejected"))[0]["reason"]


async def test_a_wait_in_a_backlog_counts_for_no_more_than_it_can_have_lasted(tmp_path, peers):
    sources = "".join(
        f'{SCORES}topic = "{name}"\nregion = "{name}"\non_after = "{delay}"\n'
        for name, delay in (("quick", "1s"), ("slow", "1h"))
    )
    with one_server(tmp_path, sources) as cluster:
        assert (await cluster.worker().start()).stop() == 0
        peer = await peers(cluster.servers[0].mqtt_port, OUTPUT)
        for payload in ("ON", "OFF"):
            for topic in ("slow", "quick"):
                peer.publish(topic, payload).wait_for_publish()
            await asyncio.sleep(1.1)
        await cluster.worker().start()
        await peer.expect("unflap/quick/alert", 2)
        assert not peer.seen["unflap/slow/alert"]


@pytest.mark.parametrize("running", [True, False], ids=["while running", "while stopped"])
async def test_an_episode_ends_although_the_state_was_deleted(tmp_path, peers, running):
    with one_server(tmp_path) as cluster:
        worker, peer = await with_an_active_region(cluster, peers)
        await peer.expect("unflap/a/state")
        if not running:
            worker.stop()
        await cluster.ask(f"STREAM.DELETE.{cluster.plan.name}")
        if running:
            await worker.expect_log("writing it again", 4)
            assert worker.stop() == 0
        await cluster.worker().start()
        peer.send("a", *LOW)
        onset, clearing = await peer.expect("unflap/a/alert", 2)
        assert (clearing["state"], clearing["episode"]) == ("idle", onset["episode"])
        assert not running or clearing["frame"] == len(HIGH)


async def test_a_worker_reloads_all_but_new_topics(tmp_path, peers):
    with one_server(tmp_path) as cluster:
        worker, peer = await with_an_active_region(cluster, peers)
        await reload(worker, cluster.config.replace(SCORES, SCORES + "decisions = true\n"))
        moved = cluster.config.replace(SCORES, SCORES + 'topic = "b/{region}"\n')
        await reload(worker, moved, "unflap cluster-config")
        peer.send("a", *LOW)
        onset, clearing = await peer.expect("unflap/a/alert", 2)
        assert clearing["episode"] == onset["episode"]
        await peer.expect("unflap/a/decision")
        assert len(worker.logged('"connected"')) == 1

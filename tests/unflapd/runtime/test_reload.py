"""SIGHUP applies a changed config, and costs nothing that the daemon knows."""

import asyncio
import json
import random
import signal
import subprocess
import sys
from collections import defaultdict

import msgspec
import numpy as np

from tests.brokers import ROOMY
from tests.live import until
from tests.unflapd.entry_point import unflap
from unflapd.config import load_config
from unflapd.engine import Alert, Decided, Engine
from unflapd.payloads.messages import Message
from unflapd.runtime.processor import Processor
from unflapd.runtime.publications import Topics

STEADY = '[[source]]\nmodel = "score"\ndecisions = true\npenalty = 1.5\n'
MORE = """
[[source]]
topic = "room/{region}/+"
model = "score"
on_after = "2s"
off_after = "9s"
availability_topic = "up/{region}"

[[source]]
topic = "switch/{region}"
model = "score"

[[source]]
topic = "thermal/{region}"
model = "presence"
decisions = true
"""


def changing(number):
    return f'[[source]]\ntopic = "other{number % 3}/{{region}}"\nmodel = "score"\nlag = {number}\n'


async def reload(daemon, config, outcome='"reloaded"'):
    before = len(daemon.logged(outcome))
    daemon.config.write_text(config)
    daemon.process.send_signal(signal.SIGHUP)
    await daemon.expect_log(outcome, before + 1)


def traffic(steps):
    """For each half second, a message to each kind of region."""
    chance, noise = random.Random(1), np.random.default_rng(1)
    for step in range(steps):
        frame = noise.normal(20, 0.2, (6, 6))
        frame[1:4, 1:4] += 5 * (step % 60 > 45)
        sent = {"unflap/a/frame": str(chance.random()), "thermal/b": json.dumps(frame.tolist())}
        if chance.random() < 0.3:
            topic = chance.choice(["room/c/1", "room/c/2", "switch/d"])
            sent[topic] = chance.choice(["ON", "OFF", "OFF"])
        if chance.random() < 0.05:
            sent["up/c"] = chance.choice(["online", "online", "offline"])
        yield [
            Message(t, each.encode(), 1e9 + step / 2, step / 2, qos=0) for t, each in sent.items()
        ]


def test_reloads_change_no_decision_of_any_kind_of_region(tmp_path):
    def engine(number):
        (tmp_path / "unflap.toml").write_text(STEADY + MORE + changing(number))
        return Engine(load_config(tmp_path / "unflap.toml"))

    def run(reloading):
        first, events = engine(1), []
        processor = Processor(first, Topics.of(first.config))
        processor.listeners.append(events.extend)
        for step, messages in enumerate(traffic(240)):
            processor.uptime.clock = messages[0].clock
            processor.process(messages, messages[0].time)
            if reloading and step % 7 == 0:
                processor.reload(engine(step + 1), processor.topics)
        wanted = [each for each in events if type(each) in (Alert, Decided)]
        plain = [msgspec.structs.asdict(each) | {"picture": None} for each in wanted]
        return plain, processor.engine.stats.frames

    undisturbed = run(reloading=False)
    assert {each["region"] for each in undisturbed[0] if "episode" in each} == {*"abcd"}
    assert run(reloading=True) == undisturbed


async def test_a_hundred_reloads_under_load_change_no_decision(mosquitto, daemons, peers):
    broker, chance, sent = mosquitto(ROOMY), random.Random(2), []
    peer = await peers(broker.port, ["unflap/+/decision", "unflap/status"])
    daemon = await daemons(broker.url, STEADY).start()

    async def stream():
        while True:
            for region in range(10):
                sent.append((f"unflap/r{region}/frame", f"{chance.random():.2f}".encode()))
                peer.publish(*sent[-1])
            await asyncio.sleep(0.01)

    streaming = asyncio.create_task(stream())
    for number in range(1, 101):
        await reload(daemon, STEADY + changing(number))
    streaming.cancel()
    expected = defaultdict(list)
    for event in Engine(load_config(daemon.config)).process(Message(*each, 0, 0) for each in sent):
        if type(event) is Decided:
            expected[f"unflap/{event.region}/decision"].append((event.frame, event.state))
    for topic, decisions in expected.items():
        seen = await peer.expect(topic, len(decisions))
        assert [(each["frame"], each["state"]) for each in seen] == decisions
    assert (len(expected), peer.seen["unflap/status"]) == (10, ["online"])
    assert len(daemon.logged('"ready"')) == 1


async def test_sources_come_and_go_and_a_bad_config_changes_nothing(broker, daemons, peers):
    peer, daemon = await peers(broker.port), await daemons(broker.url, STEADY).start()
    peer.send("a", *[1] * 9)
    (onset,) = await peer.expect("unflap/a/alert")

    await reload(daemon, STEADY + "lagg = 3", "nearest valid one")
    await reload(daemon, STEADY.replace("score", "gone.json"), "gone.json")
    await reload(daemon, 'prefix = "other"\n' + STEADY, "prefix takes a restart")
    assert len(daemon.logged("the old config runs on")) == 3
    peer.send("a", *[0] * 9, *[1] * 9)
    _, clearing, again = await peer.expect("unflap/a/alert", 3)
    assert clearing["episode"] == onset["episode"]

    await reload(daemon, '[[source]]\ntopic = "new/{region}"\nmodel = "score"\noff_after = "1m"')
    assert (await peer.expect("unflap/a/alert", 4))[-1]["episode"] == again["episode"]
    peer.publish("new/b", "ON", retain=True)
    await until(lambda: peer.seen["unflap/b/alert"])
    assert peer.seen["unflap/status"] == ["online"]


def leak(topic, region):
    return f'[[source]]\ntopic = "{topic}"\nregion = "{region}"\nmodel = "score"\non_after = "0s"\n'


async def test_a_renamed_region_gets_its_retained_reading(mosquitto, daemons, peers):
    broker = mosquitto("log_type subscribe")
    peer = await peers(broker.port)
    peer.publish("leak/1", "ON", retain=True).wait_for_publish()
    unchanged = leak("leak/2", "bath")
    daemon = await daemons(broker.url, unchanged + leak("leak/1", "cellar")).start()
    await peer.expect("unflap/cellar/alert")

    await reload(daemon, unchanged + leak("leak/1", "basement"))
    (onset,) = await peer.expect("unflap/basement/alert")
    assert onset["state"] == "active"
    subscriptions = broker.log()
    assert subscriptions.count("leak/1") == 2
    assert subscriptions.count("leak/2") == 1


async def test_a_new_region_hears_that_its_device_is_offline_before_its_retained_reading(
    mosquitto, daemons, peers
):
    broker = mosquitto()
    peer = await peers(broker.port)
    peer.publish("up/1", "offline", retain=True)
    peer.publish("leak/1", "ON", retain=True).wait_for_publish()
    first = leak("leak/1", "cellar")
    daemon = await daemons(broker.url, first).start()
    await peer.expect("unflap/cellar/alert")

    await reload(daemon, first + leak("leak/1", "basement") + 'availability_topic = "up/1"')
    await peer.expect("unflap/basement/availability")
    peer.publish("leak/1", "OFF")
    await peer.expect("unflap/cellar/alert", 2)
    assert peer.seen["unflap/basement/availability"][0] == "offline"
    assert not peer.seen["unflap/basement/alert"]


def test_check_tells_of_a_conditions_end_and_of_holds(tmp_path):
    sources = [
        'topic = "pir"\nregion = "den"\nhouse = "home"\nhold_for = "2h"',
        'topic = "dark"\nregion = "den"\nrole = "condition"\noff_after = "10m"',
        'topic = "door"\nregion = "outside"\nhouse = "home"\nhold_for = "0s"',
    ]
    config = tmp_path / "unflap.toml"
    config.write_text("".join(f'[[source]]\nmodel = "score"\n{lines}\n' for lines in sources))
    motion, condition, door, *_ = unflap("check --config", config).out.splitlines()
    assert motion.endswith("a hold may last for 2 h")
    assert condition.endswith("ends when off (or under 0.5) for 10 min")
    assert door.endswith("a way out, in which nobody stays")


def test_check_speaks_of_a_timed_source_in_seconds(tmp_path):
    (tmp_path / "unflap.toml").write_text(STEADY + MORE)
    command = [sys.executable, "-m", "unflapd", "check", "--config", tmp_path / "unflap.toml"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "unflap/{region}/frame: counts frames; score, penalty 1.5, lag " in printed
    assert "room/{region}/+: active when on (or above 0.5) for 2 s; idle when off" in printed

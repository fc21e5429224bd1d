import asyncio
import contextlib
import json
import os
import re
from asyncio.subprocess import PIPE
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.brokers import require
from tests.live import PATIENCE
from unflap import Example
from unflap.training import train
from unflapd.engine import Appeared
from unflapd.runtime.homeassistant import BIRTH_TOPIC, config_topic, discovery

CONFIG = 'home_assistant = true\n[[source]]\nmodel = "score"\n'
EVERYTHING = ("unflap/#", "homeassistant/device/#")


@pytest.fixture
def washer(tmp_path):
    """A source whose model has three labels: about 0 is off, 5 washing and 10 spinning."""
    labels = np.repeat([0, 1, 2], 20)
    frames = 5.0 * labels[:, np.newaxis] + np.random.default_rng(0).normal(0, 0.3, (60, 1))
    model = train("bayes", [Example("washer", frames, labels)], ("off", "washing", "spinning"))
    model.replace(penalty=1).save(tmp_path / "washer.json")
    return (
        f'[[source]]\ntopic = "washer"\nregion = "washer"\nmodel = "{tmp_path / "washer.json"}"\n'
    )


@given(st.text(min_size=1), st.text(min_size=1))
def test_every_name_gets_a_valid_id_of_its_own(first, second):
    assume(first != second)
    topics = {config_topic("home/unflap", name) for name in (first, second, "a b", "a.b")}
    assert len(topics) == len({first, second, "a b", "a.b"})
    assert all(re.fullmatch(r"homeassistant/device/[a-zA-Z0-9_-]+/config", t) for t in topics)


def test_an_entity_keeps_the_id_that_the_first_release_gave_it():
    config = discovery("unflap", "unflap/status", Appeared("hall", ("idle", "active"), "Hall"))
    assert config["components"]["binary_sensor"]["unique_id"] == "unflap_hall_e1eea3d194edbb75"


async def test_discovery_names_topics_that_are_retained(broker, daemons, peers, washer):
    await daemons(broker.url, CONFIG + washer).start()
    peer = await peers(broker.port)
    peer.send("hall", 1, 1, 1)
    peer.publish("washer", {"frames": [{"values": [5]}] * 4})
    await peer.expect("unflap/hall/state")
    await peer.expect("unflap/washer/state")

    late = await peers(broker.port, EVERYTHING)
    entities = {}
    for region in ("hall", "washer"):
        config = (await late.expect(config_topic("unflap", region)))[0]
        (entities[region],) = (
            each for each in config["components"].values() if "device_class" in each
        )
        assert (await late.expect(config["state_topic"]))[0]["region"] == region
        assert config["availability_mode"] == "all"
        for each in config["availability"]:
            await late.expect_last(each["topic"], "online")
    assert entities["hall"]["platform"] == "binary_sensor"
    assert entities["washer"]["options"] == ["off", "washing", "spinning"]


async def test_discovery_is_repeated_at_a_birth_and_cleared_when_turned_off(broker, daemons, peers):
    daemon = await daemons(broker.url, CONFIG).start()
    peer, topic = await peers(broker.port, EVERYTHING), config_topic("unflap", "hall")
    peer.send("hall", 1)
    await peer.expect(topic)
    peer.publish(BIRTH_TOPIC, "online")
    first, second = await peer.expect(topic, 2)
    assert first == second

    daemon.stop()
    daemon.config.write_text(CONFIG.replace("true", "false"))
    await daemon.start()
    await peer.expect_last(topic, "")


class HomeAssistant:
    def __init__(self, process, log):
        self._process, self._log, self.entities = process, log, {}

    async def expect(self, states):
        """Wait until these entities have these states. None is for one that must not exist."""

        def found():
            return {name: self.entities.get(name, {}).get("state") for name in states}

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                while found() != states and (line := await self._process.stdout.readline()):
                    self.entities = json.loads(line)
        assert found() == states, (self.entities, self._log.read_text())

    def call(self, service, entity):
        self._process.stdin.write(json.dumps([service, entity]).encode() + b"\n")


@pytest.fixture
async def hass(tmp_path, broker):
    """A real Home Assistant, which must have logged no warning by the end of the test."""
    python = require(os.environ.get("UNFLAP_HASS_PYTHON"), "UNFLAP_HASS_PYTHON, for Home Assistant")
    script, log = Path(__file__).with_name("home_assistant.py"), tmp_path / "hass.log"
    (tmp_path / "configuration.yaml").touch()
    with log.open("w") as errors:
        process = await asyncio.create_subprocess_exec(
            python, "-P", script, tmp_path, str(broker.port), stdin=PIPE, stdout=PIPE, stderr=errors
        )
    yield HomeAssistant(process, log)
    process.kill()
    await process.wait()
    assert log.read_text() == ""


@pytest.mark.slow
async def test_a_real_home_assistant_follows_the_regions(hass, broker, daemons, peers, washer):
    daemon, peer = await daemons(broker.url, CONFIG + washer).start(), await peers(broker.port)

    async def restart(config):
        daemon.stop()
        daemon.config.write_text(config)
        await daemon.start()

    peer.send("a b", 1, 1, 1)
    peer.send("a.b", 0, 0, 0)
    peer.publish("washer", {"frames": [{"values": [5]}] * 4})
    binary = {"binary_sensor a b": "on", "binary_sensor a.b": "off"}
    await hass.expect(binary | {"sensor washer": "washing"})

    # With two labels it is another kind of entity, and the old one must go.
    await restart(CONFIG + re.sub('model = ".*"', 'model = "score"', washer))
    peer.publish("washer", {"frames": [{"score": 0}] * 4})
    await hass.expect(binary | {"binary_sensor washer": "off", "sensor washer": None})

    await restart(CONFIG + washer)
    peer.publish("washer", {"frames": [{"values": [10]}] * 4})
    await hass.expect(binary | {"sensor washer": "spinning", "binary_sensor washer": None})

    await restart(CONFIG)
    gone = ("sensor washer", "switch washer Mute for an hour", "button washer That was wrong")
    await hass.expect(binary | dict.fromkeys(gone))

    daemon.stop()
    await hass.expect(dict.fromkeys(binary, "unavailable"))


HOUSE = """
home_assistant = true
[[source]]
topic = "plug"
region = "washer"
model = "cycle"
[[source]]
topic = "phone"
region = "phone"
model = "classes"
labels = ["kitchen", "Zoë's {{ room }}"]
on_after = "0s"
[[source]]
topic = "motion"
region = "hall"
model = "score"
off_after = "1h"
"""


@pytest.mark.slow
async def test_a_real_home_assistant_shows_names_and_reasons_and_sends_commands(
    hass, broker, daemons, peers
):
    daemon, peer = await daemons(broker.url, HOUSE).start(), await peers(broker.port)
    peer.publish("plug", "0")
    peer.publish("phone", "Zoë's {{ room }}")
    peer.publish("motion", "ON")
    await hass.expect({"binary_sensor hall": "on", "sensor phone": "Zoë's {{ room }}"})
    await hass.expect({"button washer Relearn": "unknown", "button hall Relearn": None})
    first_id = hass.entities["binary_sensor hall"]["id"]

    daemon.stop()
    daemon.config.write_text(HOUSE + 'name = "Front hall"\ndevice_class = "occupancy"')
    await daemon.start()
    mute = "switch Front hall Mute for an hour"
    await hass.expect({"binary_sensor Front hall": "on", mute: "off"})
    hall, (alert,) = hass.entities["binary_sensor Front hall"], peer.seen["unflap/hall/alert"]
    assert (hall["id"], hall["device_class"]) == (first_id, "occupancy")
    assert hall["reason"] == alert["reason"] != ""

    hass.call("press", "button washer Relearn")
    hass.call("press", "button Front hall That was wrong")
    assert await peer.expect("unflap/washer/command") == [{"relearn": True}]
    assert await peer.expect("unflap/hall/command") == [{"wrong": True}]
    for service, state in (("turn_on", "on"), ("turn_off", "off")):
        hass.call(service, mute)
        await hass.expect({mute: state})
    peer.publish("unflap/hall/command", {"mute": "1s"})
    await hass.expect({mute: "on"})
    await hass.expect({mute: "off"})
    assert not peer.seen["unflap/rejected"]

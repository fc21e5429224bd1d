import asyncio
import contextlib
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.live import PATIENCE
from unflap import Example
from unflap.training import train
from unflapd.runtime.homeassistant import BIRTH_TOPIC, config_topic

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


@contextlib.asynccontextmanager
async def home_assistant(folder, port):
    """Yields a function that waits until its entities are as given."""
    if not (python := os.environ.get("UNFLAP_HASS_PYTHON")):
        pytest.skip("needs UNFLAP_HASS_PYTHON, a Python that has Home Assistant")
    script, log = Path(__file__).with_name("home_assistant.py"), folder / "hass.log"
    (folder / "configuration.yaml").touch()
    with log.open("w") as errors:
        process = await asyncio.create_subprocess_exec(
            python, "-P", script, folder, str(port), stdout=asyncio.subprocess.PIPE, stderr=errors
        )

    async def expect(entities):
        found = None
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                while found != entities and (line := await process.stdout.readline()):
                    found = json.loads(line)
        assert found == entities, log.read_text()

    try:
        yield expect
        # A region keeps its old label across a change of model, until its next decision.
        complaint = "ERROR|WARNING:homeassistant.components(?!.*invalid option.*got 'idle')"
        assert not re.search(complaint, log.read_text())
    finally:
        process.kill()
        await process.wait()


async def test_a_real_home_assistant_follows_the_regions(broker, daemons, peers, washer, tmp_path):
    async with home_assistant(tmp_path, broker.port) as expect:
        daemon, peer = await daemons(broker.url, CONFIG + washer).start(), await peers(broker.port)
        peer.send("a b", 1, 1, 1)
        peer.send("a.b", 0, 0, 0)
        peer.publish("washer", {"frames": [{"values": [5]}] * 4})
        binary = {"binary_sensor a b": "on", "binary_sensor a.b": "off"}
        await expect(binary | {"sensor washer": "washing"})

        daemon.stop()
        await expect(dict.fromkeys([*binary, "sensor washer"], "unavailable"))

        # With two labels it is another kind of entity, and the old one must go.
        daemon.config.write_text(CONFIG + re.sub('model = ".*"', 'model = "score"', washer))
        await daemon.start()
        peer.publish("washer", {"frames": [{"score": 0}] * 4})
        await expect(binary | {"binary_sensor washer": "off"})

        daemon.stop()
        daemon.config.write_text(CONFIG + washer)
        await daemon.start()
        peer.publish("washer", {"frames": [{"values": [10]}] * 4})
        await expect(binary | {"sensor washer": "spinning"})

        daemon.stop()
        daemon.config.write_text(CONFIG)
        await daemon.start()
        await expect(binary)

"""Whatever part of the states comes from the recorder, the alerts are those of a live daemon."""

import random
import time

import pytest

from unflapd.config import load_config
from unflapd.engine import Alert, Engine
from unflapd.hass.catching_up import CatchUp, RegionGroup
from unflapd.hass.messages import Translator
from unflapd.hass.player import Player
from unflapd.hass.states import EntityState
from unflapd.payloads.messages import Message, Time
from unflapd.runtime.processor import Processor
from unflapd.runtime.publications import Topics

CONFIG = """
source = [
  { entity = "binary_sensor.hall", house = "home", on_after = "2s", off_after = "1m" },
  { entity = "binary_sensor.den", house = "home", on_after = "0s", off_after = "2m" },
  { entity = "binary_sensor.radar", region = "den", house = "home", on_after = "20s" },
  { entity = "binary_sensor.window", on_after = "3m", stale_after = "20m" },
  { entity = "binary_sensor.heating", region = "window", role = "condition" },
  { entity = "sensor.washer", model = "cycle" },
  { entity = "sensor.damp", change_over = "5m", threshold = 5, off_after = "1m" },
  { topic = "pump", region = "pump", model = "score", off_after = "5m", stale_after = "10m" },
]
"""
REGIONS = ("hall", "den", "window", "washer", "damp")
SPAN = 6 * 3600


@pytest.fixture
def config(tmp_path):
    (tmp_path / "unflap.toml").write_text(CONFIG)
    return load_config(tmp_path / "unflap.toml")


def chance_states(seed, entities, start):
    chance = random.Random(seed)
    states = []
    for entity in entities:
        values = ["on", "off"] if entity.startswith("binary") else ["0", "3", "40", "900"]
        second = chance.uniform(1, 60)
        while second < SPAN:
            value = chance.choice([*values * 6, "unavailable", "unknown"])
            states.append(EntityState(entity, round(start + second, 3), value, {}))
            second += chance.choice([3, 100, 900]) * chance.uniform(0.1, 2)
    return sorted(states, key=lambda state: state.time)


def live(translator, states, start):
    for state in states:
        for topic, payload in translator.change(state):
            yield Message(topic, payload, state.time, round(state.time - start, 3))


def by_region(events):
    alerts = [event for event in events if type(event) is Alert]
    return sorted(alerts, key=lambda alert: alert.region)


@pytest.mark.parametrize("seed", range(20))
def test_an_outage_changes_no_alert(config, seed):
    chance = random.Random(seed)
    start = round(time.time()) - SPAN
    states = chance_states(seed, config.entities, start)
    items = [*live(Translator(config.sources), states, start), Time(start + SPAN, SPAN)]
    expected = by_region(Engine(config).process(items))

    events = []
    processor = Processor(Engine(config), Topics.of(config))
    processor.listeners.append(events.extend)
    translator = Translator(config.sources)
    heard = chance.choice([0, chance.randrange(1, len(states))])  # 0 is a first start
    processor.take(live(translator, states[:heard], start))
    clock = processor.uptime.clock = processor.engine.clock
    processor.take([Message("pump", word, start + clock, clock) for word in (b"on", b"off")])

    player = Player(processor)
    player.freeze(REGIONS)
    catch_up = CatchUp(
        player, translator, [RegionGroup(REGIONS, config.entities, start + clock)], 0.0
    )
    while heard < len(states):
        processor.uptime.clock += chance.choice([0, 0.25, 4])  # while the recorder is asked
        processor.process([], time.time())
        count = chance.randrange(1, 80)
        catch_up.take(states[heard : heard + count])
        heard += count
    catch_up.reach(start + SPAN)
    player.freeze(())

    alerts = by_region(event for event in events if getattr(event, "region", "") != "pump")
    assert len(expected) > 20
    assert [(a.region, a.state) for a in alerts] == [(a.region, a.state) for a in expected]
    for key in ("time", "decided"):
        moments = [getattr(alert, key) for alert in expected]
        assert [getattr(alert, key) for alert in alerts] == pytest.approx(moments, abs=0.01, rel=0)
    pump = processor.engine.regions["pump"]
    assert (pump.state, pump.online) == ("active", True), "for it, hardly any time has passed"
    assert not processor.engine.stats.refusals

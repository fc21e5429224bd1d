"""Every episode ends, and every id is new."""

import gc
import weakref

import numpy as np
import pytest

from tests.unflapd.engine.bench import EPOCH, Bench, source, switch
from unflapd.config.duration import Duration
from unflapd.engine import Adoption, Alert, Forgotten


def test_a_region_that_is_forgotten_closes_its_episode_and_makes_room():
    bench = Bench(forget_after=Duration.parse("1d"), max_regions=1).send(1, 1)
    assert bench.wait(80_000).of(Forgotten) == []
    onset, closing = bench.wait(12_000).of(Alert)
    assert (closing.state, closing.episode) == ("idle", onset.episode)
    assert closing.reason == "forgotten after 1 d of silence"
    assert bench.events[-1] == Forgotten("a", closing.decided)
    assert list(bench.restart().stored) == ["#clock"]
    reborn = bench.send(1, 1).of(Alert)[-1]
    assert (reborn.frame, reborn.previous) == (0, None)
    assert reborn.id != onset.id


@pytest.mark.parametrize("now", [{"topic": "y", "region": "b"}, {"topic": "x", "region": "new"}])
def test_a_region_whose_source_is_removed_or_renamed_closes_its_episode(now):
    bench = (
        Bench(source(topic="x", region="old", lag=8)).send(1, 1, topic="x").restart(source(**now))
    )
    onset, closing = bench.of(Alert)
    assert (closing.state, closing.episode, closing.decided) == ("idle", onset.episode, EPOCH + 2)
    assert closing.reason == "its source has left the config"
    assert "old" not in bench.restart().stored


def test_a_renamed_leak_region_is_wet_under_its_new_name_without_a_new_reading():
    bench = Bench(source(topic="leak", region="old")).send("ON", topic="leak").wait(3600)
    bench.restart(source(topic="leak", region="new")).wait(5)
    alerts = [(alert.region, alert.state) for alert in bench.of(Alert)]
    assert alerts == [("old", "active"), ("old", "idle"), ("new", "active")]


def test_a_forgotten_region_leaves_nothing_behind():
    bench = Bench(source(model="presence"), forget_after=Duration.parse("1d"))
    bench.send(np.zeros((8, 8)).tolist())
    pipeline = weakref.ref(bench.engine.regions["a"].pipeline)
    bench.wait(100_000)
    gc.collect()
    assert pipeline() is None


def test_a_region_whose_topic_has_moved_keeps_its_episode():
    bench = Bench(source(topic="y", region="a", lag=8)).send(1, 1, topic="y")
    bench.restart(source(topic="z", region="a", lag=8)).wait(1).restart().send(0, 1, 1, topic="z")
    assert (bench.alerts, bench.availability) == (["active"], ["online", "offline", "online"])
    onset, clearing = bench.send(0, 0, topic="z").of(Alert)
    assert clearing.episode == onset.episode


@pytest.mark.parametrize("configured", [source(), switch()])
def test_an_alert_after_a_restored_backup_has_a_new_id(configured):
    bench = Bench(configured).send(0, 0, 0).restart()
    backup = dict(bench.stored)
    bench.send(1, 1, 1).wait(60).restart()
    bench.stored = backup
    first, second = bench.restart().send(1, 1, 1).of(Alert)
    assert (first.frame, first.state) == (second.frame, second.state)
    assert first.id != second.id


@pytest.mark.parametrize("configured", [source(), switch()])
@pytest.mark.parametrize("known", [False, True])
def test_an_episode_that_only_the_broker_remembers_is_cleared(configured, known):
    bench = Bench(configured).send(*[0] * 3 * known)
    found = "a", "active", EPOCH - 50, "open-1"
    bench.events += bench.engine.process([Adoption(EPOCH + bench.clock, bench.clock, *found)])
    (clearing,) = bench.restart().send(0, 0, 0).of(Alert)
    assert (clearing.state, clearing.previous, clearing.episode) == ("idle", "active", "open-1")


def test_such_an_episode_is_closed_at_once_if_no_source_could_clear_it():
    engine = Bench(source(topic="x", region="a")).engine
    events = engine.process([Adoption(9.0, 0.0, "b", "active", 1.0, "open-1")])
    (closing,) = [event for event in events if type(event) is Alert]
    assert (closing.state, closing.episode, list(engine.regions)) == ("idle", "open-1", [])


def test_a_region_that_the_config_names_is_never_forgotten():
    leak = source(topic="leak", region="cellar", availability_topic="status", on_after="0s")
    bench = Bench(leak, forget_after=Duration.parse("1d"))
    bench.send("ON", topic="leak").send("offline", topic="status").wait(200_000).wait(200_000)
    assert bench.availability[-1] == "offline"
    assert bench.alerts == ["active"]
    assert bench.of(Forgotten) == []

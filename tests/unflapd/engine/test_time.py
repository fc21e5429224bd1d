import pytest

from tests.unflapd.engine.bench import Bench, source, switch
from unflapd.engine import Alert


def test_silence_turns_a_region_offline_and_never_idle():
    bench = Bench(switch(stale_after="30s")).send("true")
    assert bench.wait(29.9).availability == ["online"]
    assert bench.wait(0.2).availability == ["online", "offline"]
    assert bench.wait(1000).states == ["active"]


def test_missing_frames_between_silences_never_count_as_idle():
    bench = Bench(source(stale_after="5s")).send(1, 1).wait(10).send("nan", "nan").wait(10)
    assert bench.states == ["active"]
    assert bench.send("nan", "nan", 0, 0).states == ["active", "idle"]


def test_missing_frames_after_an_end_never_count_as_idle():
    bench = Bench().send(1, 1, {"score": 1, "end": True}, {"score": None, "end": True}, "nan")
    assert bench.wait(100).states == ["active"]


@pytest.mark.parametrize(
    ("count", "every", "patience"), [(1, 1, 3600), (50, 0.1, 60), (50, 20, 200), (5, 300, 3000)]
)
def test_patience_follows_the_usual_interval(count, every, patience):
    bench = Bench().send(*[0] * count, every=every)
    assert bench.wait(patience - 1).availability == ["online"]
    assert bench.wait(2).availability == ["online", "offline"]


def test_a_sensor_that_reports_every_five_minutes_stays_online_and_drops_blips():
    bench = Bench().send(0, 0, 0, 1, 0, 0, 1, 1, 1, 0, 1, 1, every=300)
    assert (bench.availability, bench.alerts) == (["online"], ["active"])


def test_a_sensor_that_sends_in_bursts_is_not_taken_for_a_quick_one():
    bench = Bench().send(0, every=300)
    for _ in range(10):
        bench.send(0, every=300).send(0, 0, 0, every=0.01)
    assert bench.availability == ["online"]


def test_a_retained_frame_is_no_evidence():
    bench = Bench().send(*[0.99] * 3, "rubbish", retained=True).wait(100)
    assert bench.events == []


def test_a_retained_value_is_current_where_values_hold():
    assert Bench(switch()).send("ON", retained=True).wait(3).alerts == ["active"]
    assert Bench(switch()).send(0.99, retained=True).wait(3).alerts == ["active"]


def test_a_repeated_retained_value_does_not_revive_a_silent_region():
    bench = Bench(switch(stale_after="10s")).send("ON", retained=True).wait(20)
    assert bench.send("ON", retained=True).wait(5).availability == ["online", "offline"]


def test_evidence_follows_time_and_not_the_number_of_messages():
    occupied, vacant = {"occupancy": True, "battery": 90}, {"occupancy": False, "battery": 90}
    bench = Bench(switch(field="occupancy")).send(vacant).wait(10).send(occupied).wait(10.3)
    bench.send(*[vacant] * 10, occupied, every=0.002).wait(10).send(*[occupied] * 5).wait(7200)
    assert (bench.alerts, bench.availability) == (["active"], ["online"])


def test_threshold_and_scale_map_other_units():
    bench = Bench(switch(threshold=20.0, scale=30.0)).send(2).wait(10)
    bench.send(1e9).send(2, every=0.5).wait(10)
    assert bench.alerts == []
    assert bench.send(400).wait(5).alerts == ["active"]


def test_a_jump_of_the_devices_clock_changes_nothing():
    stamps = [1e9, 1e9 + 1, 5.0, 6.0, 2e9]
    frames = [{"score": 1, "ts": ts} for ts in stamps]
    assert Bench().send(*frames).engine.regions["a"].frames == 5
    assert Bench(switch()).send(*frames).wait(1).engine.regions["a"].frames == 5


def test_no_payload_changes_how_a_region_is_decoded():
    bench = Bench().send(0, 0, "false", "ON", "OFF", 0, every=10)
    assert (bench.alerts, bench.engine.regions["a"].frames) == ([], 6)
    assert bench.restart().send(1).wait(50).send(0, 0).alerts == []


@pytest.mark.parametrize(
    ("settings", "in_frames"),
    [
        ({}, True),
        ({"topic": "plug", "region": "a"}, False),
        ({"topic": "plug", "region": "a", "threshold": 10}, False),
        ({"topic": "plug", "region": "a", "penalty": 1.0}, True),
        ({"topic": "cam", "region": "a", "model": "presence"}, True),
        ({"topic": "cam", "region": "a", "model": "presence", "off_after": "5s"}, False),
        ({"topic": "cam/+", "region": "a", "model": "presence"}, False),
        ({"hysteresis": 0.1}, False),
    ],
)
def test_the_config_says_whether_a_source_counts_frames(settings, in_frames):
    assert Bench(source(**settings)).engine.feeds[0].counts_frames == in_frames


@pytest.mark.parametrize("order", [1, -1])
def test_a_region_whose_decoder_changes_goes_on_from_its_published_state(order):
    before, after = (source(), switch())[::order]
    bench = Bench(before).send(1, 1, 1, 1).restart(after).send(1, 1, 1).wait(5)
    onset, clearing = bench.send(0, 0, 0, 0).of(Alert)
    assert (clearing.state, clearing.episode) == ("idle", onset.episode)

import pytest

from tests.unflapd.engine.bench import Bench, source
from unflapd.config.duration import Duration
from unflapd.engine.events import Alert, Decided, Forgotten

STATUS = "device/{region}/status"


def test_silence_turns_a_region_offline_and_never_idle():
    bench = Bench(source(stale_after="30s")).send("true")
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


def test_silence_ends_the_sequence():
    bench = Bench(source(decisions=True, stale_after="5s")).send(0, 0, 0.9)
    assert len(bench.of(Decided)) == 2
    assert len(bench.wait(6).of(Decided)) == 3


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
    assert Bench().send("ON", retained=True).wait(3).alerts == ["active"]
    assert Bench(source(tick="1s")).send(0.99, retained=True).wait(3).alerts == ["active"]


def test_a_repeated_retained_value_does_not_revive_a_silent_region():
    bench = Bench(source(stale_after="10s")).send("ON", retained=True).wait(20)
    assert bench.send("ON", retained=True).wait(5).availability == ["online", "offline"]


def test_evidence_follows_time_and_not_the_number_of_messages():
    occupied, vacant = {"occupancy": True, "battery": 90}, {"occupancy": False, "battery": 90}
    bench = Bench(source(field="occupancy")).send(vacant).wait(10).send(occupied).wait(10.3)
    bench.send(*[vacant] * 10, occupied, every=0.002).wait(10).send(*[occupied] * 5).wait(7200)
    assert (bench.alerts, bench.availability) == (["active"], ["online"])
    assert bench.engine.regions["a"].frames == int(bench.clock - 1)


def test_a_tick_is_the_time_weighted_mean_of_what_is_known():
    def first_state(*changes):
        bench = Bench(source(tick="10s", penalty=0))
        for value, seconds in changes:
            bench.send(value, every=0).wait(seconds)
        return bench.states

    assert first_state((1, 5.1), (0, 4.9)) == ["active"]
    assert first_state((1, 4.9), (0, 5.1)) == ["idle"]
    assert first_state((1, 2), ("nan", 7), (0, 1)) == ["active"]


def test_threshold_and_scale_map_other_units():
    bench = Bench(source(tick="1s", threshold=20.0, scale=30.0)).send(2).wait(10)
    bench.send(1e9).send(2, every=0.5).wait(10)
    assert bench.alerts == []
    assert bench.send(400).wait(5).alerts == ["active"]


def test_a_jump_of_the_devices_clock_changes_nothing():
    stamps = [1e9, 1e9 + 1, 5.0, 6.0, 2e9]
    frames = [{"score": 1, "ts": ts} for ts in stamps]
    assert Bench().send(*frames).engine.regions["a"].frames == 5
    assert Bench(source(tick="1s")).send(*frames).wait(1).engine.regions["a"].frames == 5


def test_a_change_that_queued_up_is_reported():
    bench = Bench().send("OFF").wait(10).send("ON", "OFF", every=0, waited=60).wait(10)
    assert bench.alerts == ["active", "idle"]
    assert Bench().send("OFF").wait(10).send("ON", "OFF", every=0).wait(10).alerts == []


def test_ticks_can_be_turned_off():
    bench = Bench(source(tick="off")).send("OFF", "OFF", "ON", "OFF", "OFF", every=10)
    assert (bench.alerts, bench.engine.regions["a"].frames) == ([], 5)


@pytest.mark.parametrize("word", ["offline", "Offline", '{"state": "offline"}'])
def test_a_device_that_says_offline_is_offline_at_once(word):
    bench = Bench(source(availability_topic=STATUS)).send("ON").wait(5)
    bench.send(word, topic="device/a/status")
    assert (bench.availability, bench.states) == (["online", "offline"], ["active"])
    frames = bench.engine.regions["a"].frames
    bench.wait(100).restart().send("online", topic="device/a/status").wait(2)
    assert (bench.availability[-1], bench.engine.regions["a"].frames) == ("online", frames + 2)
    assert len(bench.of(Alert)) == 1


def test_the_retained_value_of_an_offline_device_waits_until_it_is_back():
    bench = Bench(source(availability_topic="{region}/status"))
    bench.send("offline", topic="a/status", retained=True).send("ON", retained=True).wait(10)
    assert (bench.availability, bench.states) == (["offline"], [])
    assert bench.send("online", topic="a/status").wait(5).alerts == ["active"]
    bench.send("offline", topic="a/status").restart().send("OFF", retained=True).wait(10)
    assert bench.alerts == ["active"]
    assert bench.send("online", topic="a/status").wait(5).alerts == ["active", "idle"]


def test_one_availability_topic_may_speak_for_all_regions():
    bench = Bench(source(availability_topic="hub/status")).send(1).send(1, topic="unflap/b/frame")
    assert bench.send("offline", topic="hub/status").availability[2:] == ["offline"] * 2
    assert "expected online or offline" in bench.send("maybe", topic="hub/status").reasons[0]


def test_regions_long_silent_are_forgotten_and_make_room():
    bench = Bench(forget_after=Duration.parse("1d"), max_regions=1).send(1, 1)
    assert bench.wait(80_000).of(Forgotten) == []
    assert bench.wait(12_000).of(Forgotten) == [Forgotten("a")]
    assert list(bench.restart().stored) == ["#clock"]
    first, second = bench.send(1, 1).of(Alert)
    assert (second.frame, second.previous) == (0, None)
    assert second.id != first.id

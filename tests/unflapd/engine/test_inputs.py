"""Which topics make which regions, and regions of several inputs."""

import numpy as np
import pytest

from tests.unflapd.engine.bench import Bench, source
from tests.unflapd.engine.test_gaps import room
from unflapd.config.limits import MAX_INPUTS
from unflapd.engine import Alert, Appeared, Decided, InputHealth

DOOR = source(topic="door", region="r", role="door", off_after="2m")
MOTION = source(topic="pir", region="r", off_after="2m")


def test_several_named_levels_make_a_name():
    bench = Bench(source(topic="site/{region}/{zone}/det")).send(1, topic="site/yard/gate/det")
    assert list(bench.engine.regions) == ["yard-gate"]


def test_two_devices_whose_levels_spell_one_name_are_kept_apart():
    bench = Bench(source(topic="s/{a}/{b}")).send(1, topic="s/x-y/z").send(1, topic="s/x/y-z")
    assert bench.reasons == ["region 'x-y-z' already belongs to 's/x-y/z'"]


def test_each_class_from_one_pattern_can_have_a_region():
    classes = (source(topic="cam/{id}", region=f"{{id}}-{k}", field=k) for k in ("car", "dog"))
    bench = Bench(*classes).send(*[{"car": 1, "dog": 0}] * 4, topic="cam/drive")
    assert [alert.region for alert in bench.of(Alert)] == ["drive-car"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_source_for_one_camera_wins_over_a_pattern_for_all(order):
    sources = source(topic="cam/{region}"), source(topic="cam/porch", region="porch", threshold=0.9)
    bench = Bench(*sources[::order]).send(*[0.8] * 9, topic="cam/porch")
    assert [each.region for each in bench.send(*[0.8] * 9, topic="cam/yard").of(Alert)] == ["yard"]


@pytest.mark.parametrize("timing", [{}, {"on_after": "1s", "off_after": "5s"}])
def test_a_thermal_array_keeps_the_room_that_motion_lit(timing):
    bench = Bench(source(topic="heat", region="r", model="presence", **timing), MOTION)
    frames = room(400, occupied_from=40)
    bench.send(*frames[:40], topic="heat").send("ON", "OFF", topic="pir")
    assert bench.send(*frames[40:], topic="heat").alerts == ["active"]
    assert bench.send(*frames[:40] * 4, topic="heat").alerts == ["active", "idle"]
    assert bench.of(Alert)[0].reason == "pir: on"


def test_a_timed_grid_clears_after_about_its_delay():
    frames = room(100, occupied_from=40)
    bench = Bench(source(model="presence", on_after="2s", off_after="10s")).send(*frames)
    (_, began), (_, ended) = bench.send(*frames[:40]).decided
    assert (began, ended) == (pytest.approx(43, abs=1), pytest.approx(111, abs=2))


def test_one_input_cannot_agree_with_one_that_has_never_spoken():
    camera = source(topic="cam", region="r", agree=2, on_after="1s")
    bench = Bench(camera, MOTION).send("ON", topic="pir").wait(60)
    assert bench.alerts == []
    assert bench.send("ON", topic="cam").wait(2).alerts == ["active"]


def test_patterns_for_different_regions_do_not_affect_each_other():
    cameras = source(topic="cam/{region}/+", agree=2, on_after="1s")
    phones = source(topic="ble/{region}/{label}", model="classes", labels=("den", "hall"))
    bench = Bench(cameras, phones, source(topic="pir/{region}", off_after="1s"))
    assert bench.send("ON", topic="pir/den").alerts == ["active"]


def shut_in(motion=MOTION, seen_for=10):
    bench = Bench(DOOR, motion).send("OFF", topic="pir").send("OFF", "ON", "OFF", topic="door")
    return bench.wait(60).send("ON", topic="pir").send("OFF", topic="pir", every=seen_for)


def test_a_closed_door_keeps_a_room_for_a_day_without_any_sign():
    bench = shut_in().wait(86_000)
    assert bench.alerts == ["active"]
    assert bench.wait(1000).alerts == ["active", "idle"]


def test_a_flicker_behind_a_closed_door_is_nobody():
    cautious = source(topic="pir", region="r", on_after="5s", off_after="2m")
    assert shut_in(cautious, seen_for=1).wait(300).alerts == ["active", "idle"]


def test_a_door_that_is_offline_keeps_nobody():
    door = source(topic="door", region="r", role="door", availability_topic="up")
    bench = Bench(door, MOTION).send("OFF", topic="door").wait(60).send("ON", "OFF", topic="pir")
    assert bench.wait(300).alerts == ["active"]
    assert bench.send("offline", topic="up").wait(131).alerts == ["active", "idle"]


def test_inputs_past_the_limit_replace_only_those_that_no_longer_count():
    bench = Bench(source(topic="t/+", region="r", off_after="1s", stale_after="1h"))
    for number in range(MAX_INPUTS + 1):
        bench.send("OFF", topic=f"t/{number}", every=0)
    assert bench.reasons == [f"region 'r' already has {MAX_INPUTS} live inputs"]
    assert bench.wait(3600).send("ON", topic="t/late").alerts == ["active"]


def test_a_region_is_announced_with_the_name_that_any_of_its_sources_gives():
    named = source(topic="radar", region="r", name="Study", device_class="occupancy")
    (appeared,) = Bench(MOTION, named).send("ON", topic="pir").of(Appeared)
    assert (appeared.name, appeared.device_class) == ("Study", "occupancy")


def test_a_field_that_never_comes_is_reported_now_and_then():
    bench = Bench(source(field="apower", on_after="1s")).send(*[{"energy": 3}] * 90, every=60)
    assert len(bench.reasons) == 2
    assert len(bench.send({"apower": 1}).restart().send({"energy": 4}).reasons) == 2


def test_a_timed_source_can_publish_a_decision_for_each_reading():
    bench = Bench(source(on_after="2.5s", decisions=True)).send(0, 1, 0, 1, 1, 1, 1, 0)
    assert [each.frame for each in bench.of(Decided)] == list(range(8))
    assert "".join(each.state[0] for each in bench.of(Decided)) == "iiiaaaai"


def classes(**settings):
    return source(model="classes", labels=("idle", "walk", "run"), **settings)


@pytest.mark.parametrize("run", ["RUN", [0, 0, 1], {"run": 1, "walk": 0}])
def test_classes_take_a_word_a_list_or_an_object(run):
    bench = Bench(classes(on_after="2s", off_after="9s")).send(run).send("idle", every=10)
    assert bench.wait(20).decided == [("run", 3), ("idle", 20)]


def test_a_label_that_is_overtaken_before_it_is_decided_raises_no_alert():
    bench = Bench(classes(on_after="2s")).send("idle", "walk").send("run", every=1.5).wait(20)
    assert bench.alerts == ["run"]


def test_a_receiver_that_has_fallen_silent_is_the_furthest():
    ble = source(topic="b/{region}/{label}", model="classes", labels=("den", "hall"), invert=True)
    bench = Bench(ble).send(1, topic="b/cat/den").send(*[5] * 50, topic="b/cat/hall", every=10)
    assert bench.alerts == ["den"]
    assert bench.send(*[5] * 15, topic="b/cat/hall", every=10).alerts == ["den", "hall"]
    assert "'attic' is none of the labels" in bench.send(1, topic="b/cat/attic").reasons[0]


def test_a_rise_fades_although_nothing_more_is_sent():
    bench = Bench(source(change_over="5m", threshold=5)).send(60, 70).wait(3600)
    assert bench.decided == [("active", 2), ("idle", 302)]


def test_a_quick_sensor_does_not_grow_what_a_rise_stores():
    bench = Bench(source(change_over="5m", threshold=5)).send(*np.arange(900) / 50, every=0.5)
    assert len(bench.restart().stored["a"]) < 2000
    assert bench.alerts == ["active"]


def test_an_input_that_only_keeps_a_room_also_shows_that_somebody_is_inside():
    bench = Bench(DOOR, source(topic="tv", region="r", on_after="never"))
    bench.send("OFF", "ON", "OFF", topic="door").wait(60).send("ON", "OFF", topic="tv")
    assert bench.wait(3600).alerts == ["active"]


def test_a_first_low_sample_does_not_hold_up_a_room():
    bench = Bench(MOTION, source(topic="co2", region="r", reports="samples", off_after="1m"))
    bench.send(0, topic="co2").send("ON", "OFF", topic="pir")
    assert bench.wait(300).decided == [("active", 2), ("idle", 123)]


@pytest.mark.parametrize(("agree", "alerts"), [(1, ["active"]), (2, [])])
def test_two_fields_of_one_message_change_together(agree, alerts):
    bench = Bench(*(source(field=name, on_after="0s", agree=agree) for name in "xy"))
    assert bench.send(*[{"x": 1, "y": 0}, {"x": 0, "y": 1}] * 2).alerts == alerts
    assert bench.send({"x": 1}).send({"x": 0, "y": 0}).alerts == ["active", "idle"]


def test_each_sensor_of_a_room_can_have_its_own_availability():
    bench = Bench(
        source(topic="den/{id}", region="r", availability_topic="den/{id}/up", off_after="5s")
    )
    bench.send("ON", topic="den/radar").send("OFF", topic="den/pir")
    bench.send("offline", topic="den/radar/up").wait(600)
    assert (bench.alerts, bench.availability) == (["active"], ["online"])
    (lost,) = bench.of(InputHealth)
    assert (lost.input, lost.health) == ("den/radar", "lost")
    assert lost.reason == "its device says that it is offline"
    assert bench.send("ON", "OFF", topic="den/pir").wait(5).alerts == ["active", "idle"]


@pytest.mark.parametrize(
    ("settings", "readings"),
    [
        ({"threshold": 0.7, "hysteresis": 0.1}, [0.8]),
        ({"threshold": 5, "change_over": "5m"}, [60.4, 65.4]),
    ],
)
def test_a_reading_on_the_edge_counts_for_nothing_whatever_the_rounding(settings, readings):
    assert Bench(source(**settings)).send(*readings).alerts == []


def test_frames_wait_for_an_input_to_agree_with_too():
    bench = Bench(source(topic="cam", region="r", agree=2), MOTION).send(*[0.9] * 9, topic="cam")
    assert bench.restart().send(*[0.9] * 9, topic="cam").alerts == []
    assert bench.send("ON", topic="pir").wait(5).alerts == ["active"]


def test_the_hysteresis_of_classes_is_in_the_units_of_their_readings():
    bench = Bench(classes(scale=20.0, hysteresis=3.0)).send([-50, -48, -90]).wait(600)
    assert bench.alerts == []
    assert bench.send([-50, -46, -90]).wait(600).alerts == ["walk"]


@pytest.mark.parametrize("before", [[], [("OFF", "pir"), ("offline", "up")]])
def test_a_room_keeps_its_delay_while_the_sensor_that_has_it_is_unheard_or_lost(before):
    motion = source(topic="pir", region="r", off_after="2m", availability_topic="up")
    bench = Bench(motion, source(topic="radar", region="r", on_after="2s"))
    for payload, topic in before:
        bench.send(payload, topic=topic, every=0)
    bench.send("ON", "OFF", "ON", "OFF", topic="radar", every=20).wait(600)
    assert bench.decided == [("active", 22), ("idle", 200)]


def test_a_door_that_was_lost_together_with_the_sensor_keeps_nobody():
    door = source(topic="door", region="r", role="door", availability_topic="bridge")
    bench = Bench(
        door, source(topic="pir", region="r", off_after="2m", availability_topic="bridge")
    )
    bench.send("OFF", topic="door").wait(60).send("ON", "OFF", topic="pir")
    bench.send("offline", "online", topic="bridge", every=600)
    assert bench.send("OFF", topic="door").send("OFF", topic="pir").alerts == ["active"]
    assert bench.wait(125).alerts == ["active", "idle"]


def test_a_rise_after_hours_of_nothing_does_not_stand_for_days():
    bench = Bench(source(change_over="5m", threshold=5)).send(50, 60, every=6 * 3600)
    assert bench.wait(2 * 3600).alerts == ["active", "idle"]

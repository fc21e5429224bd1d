"""A gap is no evidence, and nothing more."""

import numpy as np
import pytest

from tests.unflapd.engine.bench import EPOCH, Bench, source, switch
from unflapd.engine import Alert, Availability, Decided
from unflapd.payloads.messages import Time

STATUS, OWN = "device/{region}/status", "device/a/status"
HOUR = 3600


def room(frames, occupied_from):
    grids = np.random.default_rng(0).normal(20, 0.2, (frames, 8, 8))
    grids[occupied_from:, 2:5, 2:5] += 4
    return grids.tolist()


@pytest.mark.parametrize(("usual", "stray"), [(0, 1), (1, 0)])
def test_one_reading_beside_a_silence_changes_nothing(usual, stray):
    bench = Bench(source(stale_after="5s")).send(*[usual] * 5, stray).wait(10)
    bench.send(*[usual] * 5).wait(10).send(stray).wait(10).send(usual, usual)
    assert len(bench.states) == 1


def test_frames_stay_open_through_a_silence():
    bench = Bench(source(decisions=True, stale_after="5s")).send(0, 0, 1).wait(60)
    assert len(bench.of(Decided)) == 2
    assert bench.send(1).of(Alert)[0].frame == 2


def test_a_wait_goes_on_where_it_was_after_a_crash():
    bench = Bench(source(off_after="2m")).send("ON", "OFF")
    for _ in range(100):
        bench.stored |= bench.wait(1).engine.checkpoint()
    assert bench.restart().engine.clock >= 101


def test_regions_at_rest_have_nothing_to_do_and_nothing_to_store():
    bench = Bench(switch()).send("ON").send("OFF", topic="unflap/b/frame").wait(10)
    bench.engine.checkpoint()
    assert bench.engine.due > 24 * HOUR
    assert bench.wait(HOUR).engine.checkpoint().keys() <= {"#clock"}


@pytest.mark.parametrize(
    "after",
    [
        {"on_after": "10m", "off_after": "10m"},
        {"off_after": "10m"},
        {"on_after": "3m", "off_after": "3m", "hysteresis": 1.0},
    ],
)
def test_new_settings_during_a_pause_do_not_end_the_wash(after):
    bench = Bench(source(threshold=10, scale=14, on_after="3m", off_after="3m")).send(500).wait(600)
    bench.send(1).wait(120).restart(source(threshold=10, scale=14, **after)).wait(30)
    assert bench.send(500).wait(600).alerts == ["active"]
    assert bench.send(1).wait(601).alerts == ["active", "idle"]


@pytest.mark.parametrize(("penalty", "frames"), [(4.9, 4), (9.8, 8)])
def test_a_new_penalty_keeps_the_share_of_a_change_that_was_made(penalty, frames):
    bench = Bench(source(penalty=4.9, lag=40)).send(*[1] * 20, *[0] * 6)
    bench.restart(source(penalty=penalty, lag=50)).send(*[0] * (frames - 1))
    assert bench.alerts == ["active"]
    onset, clearing = bench.send(0).of(Alert)
    assert (clearing.frame, clearing.episode) == (20, onset.episode)


def test_a_new_patience_that_has_run_out_already_takes_effect_now():
    bench = Bench(source(off_after="1h")).send("ON", "OFF").wait(600)
    bench.restart(source(off_after="1h", stale_after="5s")).wait(1)
    assert bench.of(Availability)[-1] == Availability(
        "a", False, EPOCH + 602, "nothing has come for 10 min"
    )


def test_a_shorter_lag_forces_the_oldest_open_frames():
    bench = Bench(source(penalty=4.9, lag=40, decisions=True)).send(*[1] * 20, *[0] * 6)
    bench.restart(source(penalty=4.9, lag=2, decisions=True)).send(*[1] * 20)
    assert [each.frame for each in bench.of(Decided)] == list(range(46))
    assert bench.alerts == ["active"]


@pytest.mark.parametrize(
    "change", [{"penalty": 5.0}, {"threshold": 4.0}, {"absorb_after": "1h"}, {"off_after": "5s"}]
)
def test_a_changed_setting_keeps_the_background_and_the_occupant(change):
    frames = room(200, occupied_from=40)
    bench = Bench(source(model="presence")).send(*frames[:80])
    bench.restart(source(model="presence", **change)).send(*frames[80:])
    assert bench.alerts == ["active"]


def test_a_changed_shape_takes_effect_at_once():
    bench = Bench(source(model="presence", shape=(8, 8), stale_after="never")).send(*room(40, 40))
    bench.restart(source(model="presence", shape=(4, 16), stale_after="never"))
    bench.send(*np.reshape(room(60, 40), (-1, 64)).tolist())
    assert (bench.reasons, bench.alerts) == ([], ["active"])


@pytest.mark.parametrize("word", ["offline", "Offline", '{"state": "offline"}', "stopped"])
@pytest.mark.parametrize(("away", "back"), [(9, ["online"]), (11, [])])
def test_a_reading_counts_again_only_if_its_device_is_soon_back(word, away, back):
    bench = Bench(switch(availability_topic=STATUS)).send("ON").wait(5).send(word, topic=OWN)
    assert bench.availability == ["online", "offline"]
    bench.restart().send("online", topic=OWN, every=away).send("ON", retained=True)
    assert (bench.availability[2:], bench.states) == (back, ["active"])


def test_an_offline_that_was_not_retained_outlasts_a_restart():
    bench = Bench(switch(availability_topic=STATUS)).send("offline", topic=OWN).restart()
    bench.send("ON", retained=True).wait(60)
    assert (bench.availability, bench.states) == (["offline"], [])


def test_one_availability_topic_may_speak_for_all_regions():
    bench = Bench(source(availability_topic="hub/status")).send(1).send(1, topic="unflap/b/frame")
    assert bench.send("offline", topic="hub/status").availability[2:] == ["offline"] * 2


def test_an_empty_level_speaks_for_no_device():
    bench = Bench(switch(availability_topic=STATUS)).send("ON")
    assert bench.send("offline", topic="device//status").availability == ["online"]


def test_all_availability_topics_must_be_online():
    bench = Bench(switch(availability_topic=("bridge", STATUS))).send("ON")
    bench.send("offline", topic="bridge").send("offline", topic=OWN).send("online", topic="bridge")
    assert bench.availability == ["online", "offline"]
    assert bench.send("online", topic=OWN).availability[2:] == ["online"]


@pytest.mark.parametrize("payload", ["ON", "OFF"])
@pytest.mark.parametrize(
    ("away", "qos", "retained", "ends"),
    [
        (301, 0, False, "offline"),
        (299, 0, False, "online"),
        (301, 0, True, "online"),
        (301, 1, False, "online"),
    ],
)
def test_a_reading_whose_end_may_have_been_missed_waits_for_a_new_one(
    payload, away, qos, retained, ends
):
    bench = Bench(switch()).send(payload, qos=qos).wait(10).restart().reconnect(away)
    bench.send(*[payload] * retained, retained=True, every=0).wait(10)
    assert (bench.availability[-1], len(bench.states)) == (ends, 1)


@pytest.mark.parametrize("payload", ["ON", "OFF"])
@pytest.mark.parametrize(
    ("status", "ends"), [("nobody", "offline"), ("up", "online"), ("z2m/bridge/state", "offline")]
)
def test_a_day_out_of_its_rhythm_is_reported_unless_its_device_vouches(payload, status, ends):
    bench = Bench(switch(availability_topic=("up", "z2m/bridge/state")))
    bench.send("online", topic=status).send(*[payload] * 12, every=HOUR).wait(24.9 * HOUR)
    assert bench.availability == ["online"]
    assert (bench.wait(HOUR).availability[-1], len(bench.states)) == (ends, 1)


def test_a_sensor_that_has_no_rhythm_is_never_called_silent():
    bench = Bench(switch()).send("OFF", "ON", "OFF", every=HOUR).wait(20 * 24 * HOUR)
    assert bench.availability == ["online"]


@pytest.mark.parametrize("reading", ["ON", 1])
def test_only_missing_values_turn_a_region_offline(reading):
    bench = Bench(source(availability_topic="up")).send("online", topic="up").send(*[reading] * 3)
    bench.send(*["nan"] * 40, every=10)
    assert (bench.availability, bench.states) == (["online", "offline"], ["active"])


@pytest.mark.parametrize(("outage", "alerts"), [(1, []), (6, ["active", "idle"])])
def test_a_queued_change_is_reported_if_the_outage_had_room_for_it(outage, alerts):
    bench = Bench(source(on_after="5s")).send("OFF").wait(10)
    assert bench.send("ON", "OFF", every=0, waited=outage).wait(10).alerts == alerts


def test_a_change_that_began_in_a_backlog_is_not_lost_when_it_ends_after_it():
    bench = Bench(source(on_after="5s")).send("OFF").send("ON", waited=4).send("OFF", every=2)
    assert bench.alerts == ["active", "idle"]
    assert bench.send("ON").send("OFF", every=4).alerts == ["active", "idle"]


@pytest.mark.parametrize(
    ("before", "last", "alerts"),
    [
        ("OFF", "OFF", ["active", "idle"]),
        ("OFF", "ON", ["active"]),
        ("ON", "ON", ["active"]),
        ("ON", "OFF", ["active", "idle"]),
    ],
)
def test_queued_changes_make_at_most_one_episode(before, last, alerts):
    bench = Bench(source(on_after="5s")).send(before).wait(10)
    assert bench.send(*["ON", "OFF"] * 10, last, every=0, waited=600).wait(10).alerts == alerts


def test_queued_samples_count_for_their_usual_interval():
    bench = Bench(source(on_after="5s", reports="samples")).send(*[0] * 5)
    assert bench.send(0, 1, 1, 0, every=0, waited=60).alerts == []
    assert bench.send(*[1] * 6, 0, 0, every=0, waited=60).wait(1).alerts == ["active", "idle"]


def test_a_retained_on_from_a_brokers_past_raises_no_alert_then_or_later():
    bench = Bench(switch()).send("ON").wait(5).send("OFF").wait(5)
    bench.send("ON", retained=True, stale=True).wait(5).restart().send("ON", retained=True).wait(5)
    assert bench.alerts == ["active", "idle"]
    assert bench.send("ON").wait(5).alerts[2:] == ["active"]


def test_a_retained_value_that_changed_while_we_were_away_counts():
    bench = Bench(switch()).send("OFF").wait(5).restart().reconnect().send("ON", retained=True)
    assert bench.wait(5).alerts == ["active"]


def plug(**settings):
    return Bench(source(availability_topic="up", **{"off_after": "10s"} | settings))


def test_a_cached_reading_of_a_device_that_is_offline_does_not_count():
    bench = plug().send("OFF").send("offline", topic="up").send("ON", every=11).wait(60)
    assert (bench.send("online", topic="up").alerts, bench.availability[-1]) == ([], "offline")


def test_a_reading_that_comes_just_before_its_online_counts():
    bench = plug().send("OFF").send("offline", topic="up").wait(60).send("ON")
    assert bench.send("online", topic="up").decided == [("active", 64)]


@pytest.mark.parametrize(("repeated", "alerts"), [(False, ["active"]), (True, [])])
def test_an_online_that_the_daemon_missed_does_not_silence_a_device(repeated, alerts):
    bench = plug().send("OFF").send("offline", topic="up").wait(11).reconnect().restart()
    assert (
        bench.send(*["offline"] * repeated, topic="up", retained=True).send("ON").alerts == alerts
    )


def test_a_frame_brings_back_a_device_that_never_says_online():
    bench = Bench(source(availability_topic="up")).send(0).send("offline", topic="up").send(0)
    bench.reconnect().send("offline", topic="up", retained=True)
    assert bench.availability == ["online", "offline", "online"]


def test_a_device_that_came_and_went_during_an_outage_keeps_its_reading():
    bench = plug().send("ON").send("offline", "online", topic="up", every=0, waited=HOUR)
    assert (bench.wait(60).availability[-1], bench.alerts) == ("online", ["active"])


def test_a_trigger_is_off_again_as_soon_as_its_device_is_back():
    bench = plug(reports="triggers").send("ON").wait(3).send("offline", topic="up").wait(HOUR)
    assert bench.send("online", topic="up").wait(7).alerts == ["active", "idle"]


@pytest.mark.parametrize(
    ("queued", "alerts"), [(["ON", "OFF"], []), (["ON"] * 2, []), (["ON"] * 3, ["active"])]
)
def test_a_queued_trigger_counts_for_its_second(queued, alerts):
    bench = plug(reports="triggers", on_after="3s", off_after="1m").send("OFF")
    assert bench.send(*queued, every=0, waited=60).wait(5).alerts == alerts


def test_a_rise_is_not_measured_across_a_silence():
    bench = Bench(source(change_over="5m", threshold=5, reports="samples"))
    assert bench.send(*[50] * 5, every=60).wait(HOUR).send(70, 70, every=60).alerts == []
    assert bench.send(80, 80).wait(1).alerts == ["active"]


@pytest.mark.parametrize(("outage", "alerts"), [(20, ["active"]), (HOUR, [])])
def test_a_rise_is_not_measured_across_a_long_stop(outage, alerts):
    bench = Bench(source(change_over="5m", threshold=5)).send(50).restart().reconnect(outage)
    assert bench.send(70).alerts == alerts


def test_a_step_of_the_systems_time_is_no_time_that_has_passed():
    bench = Bench(source(on_after="1m", stale_after="1h")).send("OFF").command({"mute": "1h"})
    bench.send("ON").wait(30)
    step = 3 * 24 * HOUR
    now = EPOCH + step + bench.clock
    later = [Time(now, bench.clock, step=step), Time(now + 40, bench.clock + 40)]
    (alert,) = [event for event in bench.engine.process(later) if type(event) is Alert]
    assert (alert.reason, alert.decided - alert.time) == ("on for 1 min", 60)
    assert (alert.muted, alert.lasted) == (True, 2)
    assert bench.engine.regions["a"].online


def test_readings_that_are_uploaded_each_hour_are_dated_by_their_own_times():
    bench = Bench(source(threshold=8, on_after="10m", off_after="5m"))
    for hour in range(3):
        bench.clock = (hour + 1) * HOUR
        for minute in range(60 * hour, 60 * hour + 60):
            reading = {"score": 12 if 130 <= minute < 150 else 4, "ts": EPOCH + 60 * minute}
            bench.send(reading, every=0)
    assert [(alert.time - EPOCH) / 60 for alert in bench.of(Alert)] == [130, 150]


def test_a_first_reading_of_an_offline_device_counts_at_no_clock():
    for milliseconds in range(1, 100):
        bench = plug().send("offline", topic="up", every=milliseconds / 1000)
        assert bench.send("ON", retained=True, every=0).wait(60).alerts == []

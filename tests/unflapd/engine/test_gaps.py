"""A gap is no evidence, and nothing more."""

import numpy as np
import pytest

from tests.unflapd.engine.bench import EPOCH, Bench, message, source
from unflapd.engine import Alert, Availability, Decided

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
    bench = Bench().send("ON").send("OFF", topic="unflap/b/frame").wait(10)
    bench.engine.checkpoint()
    assert bench.engine.due > 24 * HOUR
    assert bench.wait(HOUR).engine.checkpoint() == {}


@pytest.mark.parametrize(
    "after",
    [
        {"tick": "10s", "penalty": 30.0},
        {"off_after": "10m"},
        {"tick": "10s", "penalty": 8.9, "lag": 1},
    ],
)
def test_new_settings_during_a_pause_do_not_end_the_wash(after):
    bench = Bench(source(threshold=10, scale=14, tick="10s", penalty=8.9)).send(500).wait(600)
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
    assert bench.of(Availability)[-1] == Availability("a", False, EPOCH + 602)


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
    bench = Bench(source(availability_topic=STATUS)).send("ON").wait(5).send(word, topic=OWN)
    assert bench.availability == ["online", "offline"]
    bench.restart().send("online", topic=OWN, every=away).send("ON", retained=True)
    assert (bench.availability[2:], bench.states) == (back, ["active"])


def test_an_offline_that_was_not_retained_outlasts_a_restart():
    bench = Bench(source(availability_topic=STATUS)).send("offline", topic=OWN).restart()
    bench.send("ON", retained=True).wait(60)
    assert (bench.availability, bench.states) == (["offline"], [])


def test_one_availability_topic_may_speak_for_all_regions():
    bench = Bench(source(availability_topic="hub/status")).send(1).send(1, topic="unflap/b/frame")
    assert bench.send("offline", topic="hub/status").availability[2:] == ["offline"] * 2


def test_an_empty_level_speaks_for_no_device():
    bench = Bench(source(availability_topic=STATUS)).send("ON")
    assert bench.send("offline", topic="device//status").availability == ["online"]


def test_all_availability_topics_must_be_online():
    bench = Bench(source(availability_topic=("bridge", STATUS))).send("ON")
    bench.send("offline", topic="bridge").send("offline", topic=OWN).send("online", topic="bridge")
    assert bench.availability == ["online", "offline"]
    assert bench.send("online", topic=OWN).availability[2:] == ["online"]


@pytest.mark.parametrize(
    ("payload", "qos", "repeated", "ends"),
    [
        ("ON", 0, False, "offline"),
        ("ON", 0, True, "online"),
        ("ON", 1, False, "online"),
        ("OFF", 0, False, "online"),
    ],
)
def test_an_on_whose_end_may_have_been_missed_waits_for_a_new_reading(payload, qos, repeated, ends):
    bench = Bench().send(payload, qos=qos).wait(10).restart().reconnect()
    bench.send(*[payload] * repeated, retained=True, every=0).wait(10)
    assert bench.availability[-1] == ends


@pytest.mark.parametrize(
    ("status", "ends"), [("nobody", "offline"), ("up", "online"), ("z2m/bridge/state", "offline")]
)
def test_an_on_stands_for_a_day_unless_its_device_vouches_for_it(status, ends):
    bench = Bench(source(availability_topic=("up", "z2m/bridge/state")))
    bench.send("online", topic=status).send("ON").wait(24.9 * HOUR)
    assert bench.availability == ["online"]
    assert (bench.wait(HOUR).availability[-1], bench.states) == (ends, ["active"])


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


def test_queued_changes_are_credited_no_more_time_than_has_passed():
    bench = Bench(source(on_after="5s")).send("OFF").wait(10)
    assert len(bench.send(*["ON", "OFF"] * 10, every=0, waited=12).alerts) == 4


def test_queued_samples_count_for_their_usual_interval():
    bench = Bench(source(on_after="5s", reports="samples")).send(*[0] * 5)
    assert bench.send(0, 1, 1, 0, every=0, waited=60).alerts == []
    assert bench.send(*[1] * 6, 0, every=0, waited=60).alerts == ["active", "idle"]


def test_a_retained_on_from_a_brokers_past_raises_no_alert_then_or_later():
    bench = Bench().send("ON").wait(5).send("OFF").wait(5)
    bench.send("ON", retained=True, stale=True).wait(5).restart().send("ON", retained=True).wait(5)
    assert bench.alerts == ["active", "idle"]
    assert bench.send("ON").wait(5).alerts[2:] == ["active"]


def test_a_retained_value_that_changed_while_we_were_away_counts():
    bench = Bench().send("OFF").wait(5).restart().reconnect().send("ON", retained=True)
    assert bench.wait(5).alerts == ["active"]


def plug(**settings):
    return Bench(source(availability_topic="up", **{"off_after": "10s"} | settings))


def test_a_cached_reading_of_a_device_that_is_offline_does_not_count():
    bench = plug().send("OFF").send("offline", topic="up").send("ON").wait(60)
    assert (bench.send("online", topic="up").alerts, bench.availability[-1]) == ([], "offline")


def test_a_reading_that_comes_just_before_its_online_counts():
    bench = plug().send("OFF").send("offline", topic="up").wait(60).send("ON")
    assert bench.send("online", topic="up").decided == [("active", 64)]


@pytest.mark.parametrize(("repeated", "alerts"), [(False, ["active"]), (True, [])])
def test_an_online_that_the_daemon_missed_does_not_silence_a_device(repeated, alerts):
    bench = plug().send("OFF").send("offline", topic="up").reconnect().restart()
    assert (
        bench.send(*["offline"] * repeated, topic="up", retained=True).send("ON").alerts == alerts
    )


def test_a_frame_brings_back_a_device_that_never_says_online():
    bench = Bench(source(availability_topic="up")).send(0).send("offline", topic="up").send(0)
    bench.reconnect().send("offline", topic="up", retained=True)
    assert bench.availability == ["online", "offline", "online"]


@pytest.mark.parametrize(("outage", "ends"), [(3, "online"), (HOUR, "offline")])
def test_a_device_may_have_restarted_while_the_clock_stood(outage, ends):
    bench = plug().send("ON").send("offline", "online", topic="up", every=0, waited=outage)
    assert bench.availability[-1] == ends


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
    assert bench.send(80).alerts == ["active"]


@pytest.mark.parametrize(("outage", "alerts"), [(20, ["active"]), (HOUR, [])])
def test_a_rise_is_not_measured_across_a_long_stop(outage, alerts):
    bench, later = Bench(source(change_over="5m", threshold=5)).send(50).restart(), message(70, 2)
    later.time += outage
    bench.events += bench.engine.process([later])
    assert bench.alerts == alerts


def test_stale_after_says_how_long_missing_values_may_last():
    bench = Bench(source(stale_after="1h")).send("ON").send(*["nan"] * 59, every=60)
    assert bench.availability == ["online"]
    assert bench.wait(60).availability == ["online", "offline"]

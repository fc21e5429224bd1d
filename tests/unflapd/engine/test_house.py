"""Rooms that are held, by a closed door or by the rest of their house."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unflapd.engine.bench import EPOCH, Bench, message, source
from tests.unflapd.engine.test_restarts import three_ways
from unflap import InputError
from unflapd.config.limits import MAX_ROOMS
from unflapd.engine import Alert

HOUR = 3600
ROOMS = source(topic="home/{region}", off_after="1m", house="home")
FRONT_DOOR = source(topic="door", region="front-door", off_after="1s", house="home", hold_for="0s")


def home(*sources):
    bench = Bench(*sources or (ROOMS, FRONT_DOOR)).send("OFF", topic="door")
    return bench.send("OFF", topic="home/study").send("OFF", topic="home/hall")


def move(bench, room, on_for=5):
    topic = room if room == "door" else f"home/{room}"
    return bench.send("ON", topic=topic).send("OFF", topic=topic, every=on_for)


def state(bench, room="study"):
    return bench.engine.regions[room].state


def because(bench, room="study"):
    return bench.engine.regions[room].explain(bench.clock)


def last_reason(bench, room="study"):
    return [alert.reason for alert in bench.of(Alert) if alert.region == room][-1]


def test_it_says_what_holds_a_room_and_what_let_it_go():
    bench = home().send("ON", topic="home/study").wait(4)
    assert because(bench) == "on for 4 s"
    bench.send("OFF", topic="home/study").wait(595)
    assert because(bench) == (
        "nobody has been seen elsewhere since the last movement here, 10 min ago; "
        "it is held for up to 50 min more"
    )
    bench.send("ON", topic="home/hall").wait(40)
    assert because(bench) == "off for 40 s; idle in 20 s if that lasts"
    assert last_reason(bench.wait(30)) == "off for 1 min, after movement in hall"


def test_a_hold_that_runs_out_says_so():
    bench = move(home(), "study").wait(2 * HOUR)
    assert "after 1 h in which nobody has been seen here or elsewhere" in last_reason(bench)


def test_a_sensor_that_lingers_does_not_take_the_person_back():
    bench = move(home(), "hall", on_for=90).wait(600).send("ON", topic="home/hall").wait(10)
    move(bench, "study").send("OFF", topic="home/hall", every=74).wait(600)
    assert (state(bench, "study"), state(bench, "hall")) == ("active", "idle")


def walk(movements):
    """Sensors that stay on for 90 s, and whose first and last movements are these."""
    bench = home()
    for room in ("study", "hall"):
        move(bench, room, on_for=90).wait(200)
    move(bench, "door").wait(600)
    changes = []
    for room, (first, last) in movements.items():
        topic, linger = ("door", 5) if room == "door" else (f"home/{room}", 90)
        changes += [(first, topic, "ON"), (last + linger, topic, "OFF")]
    began = bench.clock + 1
    for moment, topic, payload in sorted(changes):
        bench.send(payload, topic=topic, every=began + moment - bench.clock)
    bench.wait(600)
    return {room for room in ("study", "hall") if state(bench, room) == "active"}


@pytest.mark.parametrize(
    ("movements", "occupied"),
    [
        ({"door": (0, 0), "hall": (2, 6), "study": (8, 8)}, {"study"}),
        ({"hall": (0, 10), "study": (8, 8)}, {"study"}),
        ({"hall": (0, 11), "study": (8, 8)}, {"study"}),
        ({"hall": (0, 12), "study": (8, 8)}, {"hall"}),
        ({"hall": (0, 5), "study": (0, 5)}, {"hall", "study"}),
        ({"door": (0, 0), "hall": (2, 2)}, set()),
        ({"hall": (0, 15), "door": (10, 11)}, set()),
        ({"hall": (0, 25), "door": (10, 11)}, {"hall"}),
        ({"door": (0, 0), "hall": (1, 2), "study": (4, 4)}, {"study"}),
    ],
)
def test_one_movement_through_a_doorway_never_frees_both_rooms(movements, occupied):
    assert walk(movements) == occupied


def test_a_front_door_that_stands_open_frees_no_room_until_it_closes():
    slow_door = source(topic="door", region="door", off_after="10m", house="home", hold_for="0s")
    bench = move(home(ROOMS, slow_door), "door").send("ON", topic="door").wait(60)
    assert state(move(bench, "study").wait(1800)) == "active"
    assert state(bench.send("OFF", topic="door").wait(61)) == "idle"


def test_an_idle_room_says_how_it_stands_now():
    television = source(topic="tv", region="hall", on_after="never")
    bench = home(ROOMS, television).wait(60)
    assert because(bench) == "off for 61 s"
    bench.send("ON", topic="tv").wait(30)
    assert because(bench, "hall") == "tv: on for 30 s, which is not enough to start it"


def test_a_sensor_that_stays_on_for_longer_has_seen_more():
    bench = move(home(), "hall", on_for=90).wait(600).send("ON", topic="home/hall").wait(10)
    assert state(move(bench, "study").wait(130)) == "active"
    assert state(bench.wait(20)) == "idle"


def test_an_on_that_an_outage_cut_short_teaches_nothing():
    bench = move(home(), "hall", on_for=90).send("ON", topic="home/hall").wait(5)
    bench.restart().reconnect(away=80).send("OFF", topic="home/hall", every=5)
    (hall,) = bench.engine.regions["hall"].view_inputs(bench.clock)
    assert hall.learnt == ["Its sensor stays on for 90 s after a movement."]


def test_a_ghost_that_starts_no_room_frees_none():
    cautious = source(topic="home/{region}", on_after="3s", off_after="1m", house="home")
    bench = move(home(cautious), "study").wait(100)
    assert state(move(bench, "hall", on_for=1).wait(600)) == "active"
    assert state(move(bench, "hall").wait(600)) == "idle"


def test_a_television_elsewhere_is_no_movement():
    television = source(topic="tv", region="hall", on_after="never")
    bench = move(home(ROOMS, television), "hall").send("ON", topic="tv").wait(60)
    assert state(move(bench, "study").wait(1800)) == "active"


def test_a_sensor_that_died_while_on_is_no_movement():
    watched = source(
        topic="home/{region}", off_after="1m", house="home", availability_topic="up/{region}"
    )
    bench = home(watched).send("ON", topic="home/hall").send("offline", topic="up/hall").wait(60)
    assert state(move(bench, "study").wait(1800)) == "active"


def test_two_houses_know_nothing_of_each_other():
    cottage = source(topic="cottage/{region}", off_after="1m", house="cottage")
    bench = move(home(ROOMS, cottage), "study").send("ON", topic="cottage/attic")
    assert state(bench.wait(1800)) == "active"


def nights(bench, count):
    for _ in range(count):
        move(move(bench, "study").wait(7 * HOUR), "study").wait(10)
        move(bench, "hall").wait(600)
    return move(bench, "study").wait(7 * HOUR)


@pytest.mark.parametrize(("count", "expected"), [(1, "idle"), (2, "active")])
def test_a_room_learns_from_two_nights_that_people_sleep_in_it(count, expected):
    assert state(nights(home(), count).restart()) == expected


def test_nothing_is_learnt_without_a_front_door_or_against_hold_for():
    limited = source(topic="home/{region}", off_after="1m", house="home", hold_for="2h")
    assert state(nights(home(ROOMS), 3)) == "idle"
    assert state(nights(home(limited, FRONT_DOOR), 3)) == "idle"


def test_being_out_is_no_stay_in_the_hall():
    bench = home()
    for _ in range(3):
        move(move(bench, "hall").wait(5), "door").wait(8 * HOUR)
    assert state(move(bench, "hall").wait(2 * HOUR), "hall") == "idle"


def test_relearn_drops_the_stays():
    assert state(nights(home(), 2).command({"relearn": True}, "study").wait(61)) == "idle"


def test_a_room_that_leaves_the_config_or_the_house_is_no_longer_held():
    bench = move(home(), "study").wait(600)
    assert state(bench.restart(source(topic="home/{region}", off_after="1m")).wait(61)) == "idle"


def test_a_closed_door_holds_its_room_while_others_move_about():
    door = source(topic="study-door", region="study", role="door")
    bench = home(ROOMS, door).send("OFF", topic="study-door").wait(60)
    move(move(bench, "study").wait(10), "hall").wait(2 * HOUR)
    assert because(bench).startswith("somebody was seen behind the closed door 2 h ago")
    assert state(move(bench.send("ON", topic="study-door").wait(10), "hall").wait(60)) == "idle"


def test_a_house_has_only_so_many_regions():
    bench = Bench(ROOMS)
    for number in range(MAX_ROOMS + 1):
        bench.send("OFF", topic=f"home/{number}")
    assert bench.reasons == [f"house 'home' already has {MAX_ROOMS} regions"]


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [({"house": "a"}, {"house": "b"}, "differ in house"), ({"hold_for": "1h"}, {}, "neither")],
)
def test_settings_that_cannot_work_are_refused(first, second, cause):
    with pytest.raises(InputError, match=cause):
        Bench(source(topic="a", region="r", **first), source(topic="b", region="r", **second))


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["home/a", "home/b", "home/c", "door", "inner", "night"]),
            st.sampled_from(["ON", "OFF"]),
            st.sampled_from([0, 1, 4, 40, 300, 5000]),
            st.sampled_from([{}, {}, {}, {"waited": 60}, {"retained": True}]),
        ),
        max_size=40,
    )
)
def test_batches_and_restarts_never_change_an_event(script):
    sources = (
        source(topic="home/{region}", on_after="2s", off_after="1m", house="home"),
        source(topic="inner", region="a", role="door"),
        source(topic="night", region="b", role="condition", on_after="3s"),
        FRONT_DOOR,
    )
    clock = 0.0
    messages = []
    for topic, payload, pause, flags in script:
        clock += pause
        messages.append(message(payload, clock, topic, **flags))
    whole, stepwise, restarted = three_ways(lambda: Bench(*sources), messages)
    assert whole == stepwise == restarted


@pytest.mark.parametrize("seed", range(5))
def test_readings_that_queued_up_with_their_times_give_the_same_alerts(seed):
    def reading(value, sent):
        return json.dumps({"score": value, "ts": EPOCH + sent})

    chance = random.Random(seed)
    readings = [(0, f"home/{room}", 0) for room in "abc"]
    for _ in range(15):
        began = readings[-1][0] + chance.choice([10, 100, 1000])
        topic = f"home/{chance.choice('abc')}"
        readings += [(began, topic, 1), (began + 5, topic, 0)]
    away = readings[-1][0] + 0.5
    live = Bench(ROOMS)
    late = Bench(ROOMS)
    for sent, topic, value in readings:
        live.events += live.engine.process([message(reading(value, sent), sent, topic)])
        queued = message(reading(value, sent), 0, topic, waited=away if sent else 0)
        queued.time += away if sent else 0
        late.events += late.engine.process([queued])

    def changes(bench):
        return [(each.region, each.state, round(each.time)) for each in bench.of(Alert)]

    assert len(changes(live)) > 5
    assert changes(late) == changes(live)


@pytest.mark.parametrize(
    ("rooms", "occupied"),
    [
        (["door", "hall", "study"], {"study"}),
        (["study", "hall", "study"], {"study"}),
        (["study", "hall"], {"hall"}),
        (["study", "hall", "door"], set()),
    ],
)
def test_a_walk_that_queued_up_ends_in_its_last_room(rooms, occupied):
    bench = home().wait(60).restart().reconnect(away=600)
    for room in rooms:
        topic = room if room == "door" else f"home/{room}"
        bench.send("ON", "OFF", topic=topic, every=0, waited=600)
    bench.wait(600)
    assert {room for room in ("study", "hall") if state(bench, room) == "active"} == occupied


def test_a_sensor_that_is_stuck_on_stops_freeing_the_other_rooms():
    bench = home().send("ON", topic="home/kitchen").wait(4 * HOUR)
    move(move(bench, "hall"), "study").wait(600)
    assert state(bench, "study") == "active"

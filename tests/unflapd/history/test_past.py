import tracemalloc

import msgspec
import numpy as np
import pytest

from tests.live import HTTP
from tests.unflapd.history.house import DAY, WASHER, ids, wash
from unflap import InputError, coverage
from unflap.training import train
from unflapd.history.corrections import StoredCorrection
from unflapd.payloads.messages import Message

ARRAY = '[[source]]\ntopic = "array"\nregion = "hall"\nmodel = "presence"\n'


async def timeline(house, region="washer", start=0, end=None, **options):
    end = house.time if end is None else house.began + end
    drawn = await house.past.timeline(region, house.began + start, end, **options)
    return drawn and msgspec.json.decode(msgspec.json.encode(drawn))


def spans(house, bands, key="state"):
    return [(round(b["start"] - house.began), round(b["end"] - house.began), b[key]) for b in bands]


def visit(house, topic="array", seed=0):
    frames = np.random.default_rng(seed).normal(20, 0.2, (300, 8, 8))
    frames[150:200, 2:5, 3:6] += 6
    for frame in frames:
        house.hold(topic, frame.round(2).tolist(), 0.1)
    return house


async def test_a_timeline_has_readings_in_their_units_the_level_and_the_reasons(washer):
    drawn = await timeline(washer)
    (plug,) = drawn["inputs"]
    assert (plug["name"], plug["unit"], plug["threshold"]) == ("plug", "W", 10)
    assert plug["last"] == [1, 300, 1, 2000, 3, 400, 1]
    assert spans(washer, drawn["states"]) == [
        (0, 1200, "idle"), (1200, 4800, "active"), (4800, 9800, "idle"),
    ]  # fmt: skip
    assert [alert["reason"] for alert in drawn["alerts"]] == [
        "above 10 W for 3 min", "under 10 W for 5 min",
    ]  # fmt: skip
    assert [miss["reason"] for miss in drawn["near_misses"]] == [
        "above 10 W for 25 s; it needs 3 min", "under 10 W for 4 min; it needs 5 min",
    ]  # fmt: skip
    moments = washer.began + np.array([300, 625, 1290, 2000, 3240, 4950, 9000])
    levels = np.interp(moments, drawn["level"]["t"], drawn["level"]["last"])
    assert levels == pytest.approx([0, 25 / 180, 0.5, 1, 0.2, 0.5, 0], abs=1e-4)
    assert drawn["settings"][0]["values"]["off_after"] == "5m"


async def test_a_span_without_readings_shows_what_stood_from_long_before(houses):
    house = houses().hold("plug", 500, 60)
    for _ in range(5):
        house.hold("plug/state", "online", 4000)
    drawn = await timeline(house, start=19_000)
    assert drawn["inputs"][0]["last"] == [500]
    assert spans(house, drawn["states"]) == [(19_000, 20_060, "active")]
    assert await timeline(house, "dryer") is None


async def test_a_change_that_was_decided_after_the_span_shows_in_it(houses):
    house = houses(WASHER.replace('"5m"', '"2h"')).hold("plug", 500, 600)
    for _ in range(9):
        house.hold("plug", 1, 1000)
    assert spans(house, (await timeline(house, end=700))["states"])[-1] == (600, 700, "idle")


@pytest.mark.parametrize("points", [10, 600])
async def test_thinning_bounds_the_size_and_keeps_every_peak(houses, points):
    house = houses(WASHER.replace('"3m"', '"0s"').replace('"5m"', '"0s"'))
    for count in range(3000):
        house.hold("plug", {1234: 9999, 2345: -5}.get(count, 5 + 10 * (count % 2)), 4)
    house.wait(20_000).hold("plug", 1, 20_000)
    drawn = await timeline(house, points=points)
    (plug,) = drawn["inputs"]
    assert (max(plug["high"]), min(plug["low"])) == (9999, -5)
    assert max(len(plug["t"]), len(drawn["states"]), len(drawn["level"]["t"])) <= 2 * points + 4
    assert len(drawn["alerts"]) <= 500 < drawn["totals"]["alerts"] == len(house.alerts)
    assert drawn["alerts"][-1]["id"] == house.alerts[-1].id  # the lone one


async def test_a_reading_is_drawn_although_only_its_retained_repeat_came_since(houses):
    house = houses().hold("plug", 7, 600)
    house.restart(away=10)
    house.send("plug", 7, retained=True).wait(7200).restart(away=10)
    house.wait(7200).restart(away=10)
    (plug,) = (await timeline(house.wait(600), start=15_100))["inputs"]
    assert plug["last"] == [7]


async def test_an_entity_is_not_hatched_for_an_outage_of_the_broker(houses):
    entity = '[[source]]\nentity = "binary_sensor.den"\nregion = "den"\nmodel = "score"\n'
    house = houses(f'[hass]\nurl = "http://127.0.0.1:9"\n{entity}{WASHER}')
    house.send("plug", 1).hold("binary_sensor.den", {"state": "on"}, 60).reconnect(away=40)
    house.wait(60)
    assert len((await timeline(house))["gaps"]) == 1
    assert (await timeline(house, "den"))["gaps"] == []


async def test_gaps_refusals_and_restarts_are_shown_where_they_were(houses):
    house = houses().hold("plug", 1, 100).hold("plug/state", "offline", 50)
    house.hold("plug/state", "online", 0).hold("plug", 1, 50).restart(away=300)
    house.wait(100).reconnect(away=40)
    for _ in range(5):
        house.hold("plug", "broken", 1)
    drawn = await timeline(house.wait(100))
    assert spans(house, drawn["gaps"], "reason") == [
        (100, 150, "offline"), (200, 500, "not running"), (600, 640, "no broker"),
    ]  # fmt: skip
    reasons = [each["reason"] for each in drawn["restarts"]]
    assert reasons == ["started", "stopped", "started", "reconnected"]
    assert [each["count"] for each in drawn["refusals"]] == [1, 4]
    assert (await house.past.recent())["refusals"][-1]["time"] == house.began + 640


async def test_a_start_without_a_broker_is_told_from_the_time_before_it(houses):
    house = houses().hold("plug", 1, 100)
    house.stop()
    house.start(away=300, connecting=2 * DAY)
    house.wait(100)
    whole = spans(house, (await timeline(house))["gaps"], "reason")
    assert whole == [(100, 400, "not running"), (400, 400 + 2 * DAY, "no broker")]
    (gap,) = (await timeline(house, start=DAY, end=DAY + 60))["gaps"]
    assert (gap["reason"], gap["since"] - house.began, gap["open"]) == ("no broker", 400, True)


async def test_an_outage_of_the_broker_is_still_one_after_a_crash(houses):
    house = houses().hold("plug", 1, 100)
    house.time += 3600
    house.recorder.tick(house.time)
    house.recorder.writer.close(patience=None)
    house.time -= 3600  # the daemon counts its absence from when it last listened
    house.start(away=3600 + 300)
    gaps = spans(house, (await timeline(house.wait(100)))["gaps"], "reason")
    assert gaps == [(100, 3700, "no broker"), (3700, 4000, "not running")]


async def test_the_topics_of_one_sensor_share_a_lane(houses):
    house = houses('[[source]]\ntopic = "pir/+"\nregion = "r"\nmodel = "score"\none_input = true')
    house.hold("pir/a", "ON", 60).hold("pir/b", "OFF", 60).hold("pir/a", "ON", 60)
    (pir,) = (await timeline(house, "r"))["inputs"]
    assert (pir["name"], pir["last"]) == ("pir/+", [1, 0, 1])


async def test_a_miss_that_an_earlier_release_stored_in_the_future_is_offered(washer):
    label = StoredCorrection(
        "later", "washer", "missed", washer.time + DAY, washer.time + DAY + 60, "active"
    )
    washer.recorder.writer.submit(lambda database: database.add_corrections([label])).result()
    assert [mark["id"] for mark in (await timeline(washer))["marks"]] == ["later"]


async def test_a_grid_keeps_its_evidence_and_a_picture_of_each_alert(houses):
    house = visit(houses(ARRAY))
    drawn = await timeline(house, "hall")
    (array,) = drawn["inputs"]
    assert (array["kind"], array["last"][0]) == ("evidence", None)
    assert array["last"][170] > 0 > array["last"][100]
    assert (drawn["level"]["last"][100], drawn["level"]["last"][190]) == (0, 1)
    assert [alert["picture"] for alert in drawn["alerts"]] == [True, True]
    picture = await house.past.picture("hall", drawn["alerts"][0]["id"])
    assert picture["values"][3][4] == pytest.approx(26, abs=1)


async def test_a_near_miss_of_frames_says_how_many_it_needs(houses):
    source = '[[source]]\ntopic = "p"\nregion = "r"\nmodel = "score"\nthreshold = 10\npenalty = 8.9'
    house = houses(source + '\nunit = "W"\nlag = 64')
    for watts in [0] * 30 + [300] * 4 + [0] * 30:
        house.hold("p", watts, 1)
    (miss,) = (await timeline(house, "r"))["near_misses"]
    assert miss["reason"] == "above 10 W for 4 frames; it needs 18 like that"


async def test_what_if_names_the_alerts_that_would_come_go_and_move(washer):
    span = "washer", washer.began, washer.time
    same = await washer.past.what_if(*span, {0: {"on_after": "3m", "threshold": "10"}})
    assert (same["same"], same["totals"]["come"]) == (2, 0)
    answer = await washer.past.what_if(*span, {0: {"off_after": "2m"}})
    assert [(a["state"], a["time"] - washer.began) for a in answer["come"]] == [
        ("idle", 3000), ("active", 3240),
    ]  # fmt: skip
    (move,) = answer["move"]
    assert move["before"]["decided"] - move["after"]["decided"] == pytest.approx(180)
    assert len(washer.alerts) == len((await timeline(washer))["alerts"]) == 2


async def test_what_if_does_not_move_an_alert_by_an_outage_that_still_lasts(washer):
    washer.time += 3600
    washer.recorder.tick(washer.time)
    answer = await washer.past.what_if(
        "washer", washer.began, washer.time, {0: {"off_after": "6m"}}
    )
    (move,) = answer["move"]
    assert move["after"]["decided"] - move["before"]["decided"] == pytest.approx(60)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({0: {"off_after": "soon"}}, "soon"),
        ({0: {"model": "x"}}, "none of"),
        ({3: {}}, "no source"),
    ],
)
async def test_what_if_refuses_bad_settings(washer, settings, cause):
    with pytest.raises(InputError, match=cause):
        await washer.past.what_if("washer", washer.began, washer.time, settings)


async def test_what_if_does_not_pretend_to_score_grids_again(houses):
    house = visit(houses(ARRAY))
    with pytest.raises(InputError, match="only its evidence is kept"):
        await house.past.what_if("hall", house.began, house.time, {0: {"threshold": 9}})


@pytest.mark.slow
async def test_a_places_region_is_drawn_and_offers_no_settings_to_try(houses, tmp_path):
    examples = coverage.sequences(coverage.TRAINING)
    train("places", examples).save(tmp_path / "places.json")
    house = houses('[[source]]\nmodel = "places.json"')
    for frame in examples[0].frames:
        house.hold("unflap/hall/frame", frame.tolist(), 0.1)
    drawn = await timeline(house, "hall")
    assert (len(drawn["inputs"][0]["t"]), drawn["settings"]) == (len(examples[0].frames), [])


async def test_labels_outlast_a_restart_and_can_be_taken_back(washer):
    wrong = await washer.past.mark_wrong("washer", washer.alerts[0].id)
    missed = await washer.past.mark_missed("washer", washer.began + 600, washer.began + 625)
    washer.restart(away=1)
    drawn = await timeline(washer)
    assert spans(washer, drawn["marks"]) == [(1200, 4800, "idle"), (600, 625, "active")]
    assert [alert["wrong"] for alert in drawn["alerts"]] == [True, False]
    await washer.past.unmark(wrong["id"])
    assert (await timeline(washer))["marks"] == [missed]
    with pytest.raises(InputError, match="no alert"):
        await washer.past.mark_wrong("washer", "absent")


async def test_with_the_history_off_the_page_has_the_recent_past_and_the_disk_nothing(houses):
    house = houses(f'history = "off"\n{WASHER}{HTTP}').hold("plug", 500, 600)
    house.send("unflap/washer/command", {"wrong": True})
    drawn = await timeline(house)
    assert (drawn["kept"], [alert["wrong"] for alert in drawn["alerts"]]) == (False, [True])
    assert not house.folder.exists()


async def test_recent_alerts_are_those_from_before_a_restart_and_after(washer):
    washer.restart(away=1)
    assert len((await washer.past.recent())["alerts"]) == 2
    washer.hold("plug", 900, 200)
    listed = (await washer.past.recent())["alerts"]
    assert [alert["id"] for alert in listed] == [alert.id for alert in reversed(washer.alerts)]


async def test_the_level_stands_still_while_the_daemon_is_away(houses):
    house = houses().hold("plug", 900, 90)
    house.restart(away=1000)
    level = (await timeline(house.wait(45)))["level"]
    levels = np.interp(house.began + np.array([45, 600, 1135]), level["t"], level["last"])
    assert levels == pytest.approx([0.25, 0.5, 0.75])


async def test_a_week_that_is_thinned_as_it_is_read_keeps_its_peaks_in_place(houses):
    house = houses(days_ago=8)
    for count in range(2000):
        house.hold("plug", {700: 9999, 1500: -5}.get(count, count % 7), 300)
    (plug,) = (await timeline(house, points=100))["inputs"]
    for column, value, count in (("high", 9999, 700), ("low", -5, 1500)):
        drawn_at = plug["t"][plug[column].index(value)] - house.began
        assert 0 <= 300 * count - drawn_at < 2 * house.clock / 100


async def test_a_day_of_a_meter_that_reports_each_second_is_drawn_in_little_memory(houses):
    house = houses()
    for hour in range(24):
        seconds = np.arange(3600.0) + 3600 * hour
        house.engine.process(
            Message("plug", b"%d" % (at % 7), house.began + at, at) for at in seconds.tolist()
        )
        house.time, house.clock = house.time + 3600, house.clock + 3600
        house.recorder.tick(house.time)
        house.written()
    tracemalloc.start()
    drawn = await timeline(house)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert max(drawn["inputs"][0]["high"]) == 6
    assert peak < 4e6  # its rows alone are 3 MB, and their points as much again


@pytest.mark.parametrize("step", [3 * DAY, 600, -600, -3 * DAY])
async def test_after_a_step_of_the_system_s_time_both_sides_are_drawn(houses, step):
    house = wash(houses(days_ago=9), 2).set_time(step)
    wash(house, 2)
    start = min(step, 0)
    drawn = await timeline(house, start=start, end=16_000 + max(step, 0))
    assert {alert["id"] for alert in drawn["alerts"]} == set(ids(house.alerts))
    active = [span[:2] for span in spans(house, drawn["states"]) if span[2] == "active"]
    onsets = [0, 4000, 8000 + step, 12_000 + step]
    assert sorted(active) == [(onset, onset + 2000) for onset in sorted(onsets)]
    for line in (drawn["inputs"][0], drawn["level"]):
        assert line["t"] == sorted(line["t"])
    latest = await timeline(house, start=house.time - house.began - 4500)
    assert [alert["id"] for alert in latest["alerts"]] == ids(house.alerts[-2:])


@pytest.mark.parametrize(
    ("model", "payload"), [('"score"', "ON"), ('"classes"\nlabels = ["a", "b", "c"]', "a")]
)
async def test_an_input_that_was_lost_long_before_the_span_is_shown_as_lost(houses, model, payload):
    source = f'[[source]]\ntopic = "in/+"\nregion = "r"\nmodel = {model}\nstale_after = "1h"'
    house = houses(source).send("in/dead", payload)
    for _ in range(40):
        house.hold("in/live", payload, 1800)
    drawn = await timeline(house, "r", start=70_000)
    gaps = {input["name"]: spans(house, input["gaps"], "reason") for input in drawn["inputs"]}
    assert gaps == {"in/dead": [(70_000, 72_000, "lost")], "in/live": []}

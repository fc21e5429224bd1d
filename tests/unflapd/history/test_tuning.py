import json
import re

import numpy as np
import pytest

from tests.unflapd.entry_point import unflap


def tuned(house):
    house.stop()
    return unflap("tune --history 7d --json --config", house.file)


async def test_one_correction_among_many_good_alerts_changes_the_delay(houses):
    house = houses().hold("plug", 1, 600)
    for pause in [200] * 15 + [400] + [200] * 15:
        house.hold("plug", 2000, 900).hold("plug", 3, pause).hold("plug", 400, 900)
        house.hold("plug", 1, 2500)
    early = next(alert for alert in house.alerts if alert.state == "idle" and alert.lasted < 1000)
    await house.past.mark_wrong("washer", early.id)
    report = tuned(house).json()
    assert report["untuned"]["event_f1"] < report["methods"]["unflap"]["fitted"]["event_f1"] == 1
    settings = [f"--set={key}={value}" for key, value in report["settings"].items()]
    assert unflap("replay --history 7d --min-f1 1 --config", house.file, *settings).status == 0


def test_a_history_without_corrections_has_nothing_to_tune_on(washer):
    assert "mark wrong and missed alerts" in tuned(washer).err


async def test_a_grid_is_tuned_on_its_scores_since_the_history_keeps_no_pixels(houses):
    house = houses('[[source]]\ntopic = "grid"\nregion = "hall"\nmodel = "coverage"')
    for frame in range(400):
        bright = frame // 40 % 2 or frame in (100, 101)
        house.hold("grid", json.dumps(np.full((12, 12), 0.9 if bright else 0.1).tolist()), 1)
    blip = next(alert for alert in house.alerts if alert.frame == 100)
    await house.past.mark_wrong("hall", blip.id)
    report = tuned(house).json()
    assert report["untuned"]["event_f1"] < report["methods"]["unflap"]["fitted"]["event_f1"] == 1
    assert "threshold" not in report["settings"]


MOTION = '[[source]]\ntopic = "pir/{region}"\nmodel = "score"\n'


def visit(house, *pauses, topic="pir/office"):
    for pause in (*pauses, 5000):
        house.hold(topic, "ON", 30).hold(topic, "OFF", pause)
    return house


async def mark_last(house, state, back=1):
    alert = [alert for alert in house.alerts if alert.state == state][-back]
    await house.past.mark_wrong(alert.region, alert.id)


def mended(report):
    return [(mark["was_mended"], mark["mended"]) for mark in report["corrections"]]


async def test_the_flapping_of_earlier_settings_does_not_count_as_right(houses):
    house = houses(MOTION + 'off_after = "0s"')
    for _ in range(10):
        visit(house, 5, 20, 40, 80, 20)
    house.configure(MOTION + 'off_after = "2m"')
    house.reload()
    visit(house, 20, 150).hold("pir/hall", "OFF", 10)
    visit(house, 40, 250)
    await mark_last(house, "idle", back=2)
    report = tuned(house).json()
    assert (report["settings"], mended(report)) == ({"off_after": "5m"}, [(False, True)])
    assert [alert["state"] for alert in report["difference"]["go"]] == ["idle", "active"] * 2

    shown = unflap("tune --history 7d --config", house.file).out
    assert "mend 1 of 1 correction" in shown
    assert '# In the source with topic = "pir/{region}".\n    # That also changes hall.' in shown
    replayed = unflap("replay --history 7d --set off_after=5m --config", house.file).out
    assert replayed.splitlines()[0].endswith("1 of 1 correction mended.")


async def test_nothing_is_advised_where_nothing_mends_a_correction(houses):
    house = houses(MOTION + 'off_after = "2m"')
    for _ in range(8):
        visit(house, 20)
    await house.past.mark_missed("office", house.time - 3000, house.time - 2000, "active")
    await mark_last(house, "active", back=4)  # just like the seven that were right
    report = tuned(house).json()
    assert (report["settings"], mended(report)) == ({}, [(False, False)] * 2)
    shown = unflap("tune --history 7d --config", house.file).out
    assert shown.startswith("Keep your settings")
    assert "For your" not in shown


async def test_a_correction_that_the_settings_have_since_mended_needs_no_advice(houses):
    house = visit(visit(houses(MOTION + 'off_after = "10s"'), 5), 60)
    await mark_last(house, "idle", back=2)
    house.configure(MOTION + 'off_after = "2m"')
    report = tuned(house).json()
    assert (report["settings"], mended(report)) == ({}, [(True, True)])


async def test_a_lone_false_alarm_is_mended_and_the_usual_delay_is_written_out(houses):
    house = houses(MOTION).hold("pir/office", "OFF", 600)
    house.hold("pir/office", "ON", 4).hold("pir/office", "OFF", 600)
    await mark_last(house, "active")
    assert tuned(house).json()["settings"] == {"on_after": "5s", "off_after": "2s"}


@pytest.mark.parametrize(
    ("wrong", "right", "advice"), [(12, 18, "15s"), (5, 7, "6s"), (200, 280, "4m")]
)
async def test_a_false_alarm_is_mended_without_the_slightly_longer_true_ones(
    houses, wrong, right, advice
):
    house = houses(MOTION + 'on_after = "3s"').hold("pir/office", "OFF", 600)
    for seconds in (right, right, wrong, right, right):
        house.hold("pir/office", "ON", seconds).hold("pir/office", "OFF", 600)
    await mark_last(house, "active", back=3)
    report = tuned(house).json()
    assert report["settings"] == {"on_after": advice}
    assert len(report["difference"]["go"]) == 2


async def test_a_miss_is_mended_by_the_nearest_delay_that_alerts(houses):
    house = visit(houses(MOTION + 'on_after = "20s"\noff_after = "2m"'))
    began = house.time
    house.hold("pir/office", "ON", 12).hold("pir/office", "OFF", 3000)
    await house.past.mark_missed("office", began - 100, began + 300, "active")
    report = tuned(visit(house)).json()
    assert (report["settings"], mended(report)) == ({"on_after": "10s"}, [(False, True)])


async def test_a_miss_that_is_drawn_across_a_gap_is_not_mended_by_its_ends(houses):
    house = visit(houses(MOTION + 'off_after = "1m"'))
    began = house.time
    visit(house, 250)
    await house.past.mark_missed("office", began + 20, began + 290, "active")
    report = tuned(house).json()
    assert (report["settings"], mended(report)) == ({"off_after": "5m"}, [(False, True)])


async def test_a_lone_trigger_that_was_wrong_is_mended_by_counting_them(houses):
    house = houses(MOTION + 'reports = "triggers"\noff_after = "2m"')
    for count in (12, 12, 1, 12):
        for _ in range(count):
            house.hold("pir/office", "ON", 5)
        house.wait(3000)
    await mark_last(house, "active", back=2)
    report = tuned(house).json()
    assert ([*report["settings"]], mended(report)) == (["on_after"], [(False, True)])


async def test_a_room_is_tuned_with_its_house_and_without_its_condition(houses):
    condition = '[[source]]\ntopic = "dark"\nregion = "office"\nmodel = "score"\nrole = "condition"'
    house = houses(f'{condition}\n{MOTION}off_after = "1m"\nhouse = "home"').send("dark", "ON")
    for pause in (20, 20, 200, 20):
        house.hold("pir/office", "ON", 30).hold("pir/office", "OFF", 5)
        house.hold("pir/hall", "ON", 5).hold("pir/hall", "OFF", pause)
        house.hold("pir/office", "ON", 30).hold("pir/office", "OFF", 5)
        house.hold("pir/hall", "ON", 5).hold("pir/hall", "OFF", 9000)
    office = [alert for alert in house.alerts if alert.region == "office"]
    await house.past.mark_wrong("office", office[5].id)
    report = tuned(house).json()
    assert (report["settings"], report["sources"]) == ({"off_after": "5m"}, ["pir/{region}"])
    assert mended(report) == [(False, True)]


def room(name, off_after):
    return f'[[source]]\ntopic = "pir/{name}"\nregion = "{name}"\nmodel = "score"\n{off_after}\n'


async def test_a_source_in_which_the_advice_mends_nothing_is_left_alone(houses):
    condition = '[[source]]\ntopic = "away"\nregion = "hall"\nmodel = "score"\nrole = "condition"'
    house = houses(
        room("office", 'off_after = "2m"') + room("hall", 'off_after = "2m"') + condition
    )
    began = house.send("away", "OFF").time
    visit(house, topic="pir/hall")
    await house.past.mark_missed("hall", began, began + 30, "active")
    await mark_last(visit(visit(house, 20), 250), "idle", back=2)
    report = tuned(house).json()
    assert (report["settings"], report["sources"]) == ({"off_after": "5m"}, ["pir/office"])
    assert sorted(mended(report)) == [(False, False), (False, True)]
    shown = unflap("tune --history 7d --config", house.file).out
    assert "The condition of hall was left alone" in shown


async def test_regions_with_different_settings_each_get_their_advice(houses):
    washer = '[[source]]\ntopic = "plug"\nregion = "washer"\nmodel = "cycle"\n'
    house = houses(room("office", 'off_after = "2m"') + room("hall", 'off_after = "10s"') + washer)
    await mark_last(visit(visit(house, 20), 250), "idle", back=2)
    await mark_last(visit(visit(house, 5, topic="pir/hall"), 15, topic="pir/hall"), "idle", back=2)
    await mark_last(house.hold("plug", 0, 60).hold("plug", 90, 600).hold("plug", 0, 9000), "idle")
    assert "choose one with --region" in tuned(house).err
    shown = unflap("tune --history 7d --config", house.file).out
    _, office, hall, washer = re.split("For (?:office|hall|washer):", shown)
    assert 'off_after = "5m"' in office
    assert 'off_after = "20s"' in hall
    assert "learns its own delays" in washer


def pair(motion, radar):
    """The sources of a room with two sensors."""
    head = '[[source]]\nregion = "office"\nmodel = "score"\n'
    return f'{head}topic = "motion"\n{motion}\n{head}topic = "radar"\n{radar}\n'


async def test_a_radars_ghost_does_not_slow_the_motion_sensor_beside_it(houses):
    house = houses(pair('off_after = "2m"', 'on_after = "2s"'))
    for _ in range(8):
        house.hold("motion", "ON", 3).send("motion", "OFF")
        house.hold("radar", "ON", 600).hold("radar", "OFF", 4000)
    house.hold("radar", "ON", 6).hold("radar", "OFF", 4000)
    await mark_last(house, "active")
    report = tuned(house).json()
    assert (report["settings"], report["sources"]) == ({"on_after": "8s"}, ["radar"])
    assert mended(report) == [(False, True)]
    assert report["difference"]["move"] == []


async def test_a_longer_wait_goes_to_the_source_that_has_the_rooms_wait(houses):
    house = houses(pair('off_after = "2m"', 'off_after = "5s"')).send("radar", "OFF")
    visit(visit(house, 20, topic="motion"), 250, topic="motion")
    await mark_last(house, "idle", back=2)
    report = tuned(house).json()
    assert (report["settings"], report["sources"]) == ({"off_after": "5m"}, ["motion"])


async def test_a_shorter_wait_goes_to_every_source_that_waits_longer(houses):
    house = houses(pair('off_after = "10m"', 'off_after = "10m"')).send("radar", "OFF")
    began = visit(house, topic="motion").time
    visit(house, 400, topic="motion")
    await house.past.mark_missed("office", began + 60, began + 400, "idle")
    report = tuned(house).json()
    assert sorted(report["sources"]) == ["motion", "radar"]
    assert mended(report) == [(False, True)]

import json

import numpy as np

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

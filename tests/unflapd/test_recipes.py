"""Each recipe in `config/` and in the docs, with the traffic of its devices as they ship."""

import numpy as np
import pytest

from tests.manual.pages import ROOT, blocks_in
from tests.unflapd.payloads.samples import AMG, CAMERA, MLX, TOF, csv, image
from tests.unflapd.traffic import (
    HOUR,
    MINUTE,
    assert_episodes,
    held,
    on_off,
    play,
    shelly,
    spans,
    tasmota,
    wash,
    zigbee,
)
from unflapd.config import load_config
from unflapd.engine import Engine

FOLDER = ROOT / "config"
RECIPES = [block for block in blocks_in("toml") if block.page.stem in ("recipes", "presence")]
SEATED = held(range(100, 1700, 170), 90)  # somebody stirs ten times, and the sensor lets go between
STARTS = range(HOUR, 16 * HOUR, 4 * HOUR)
WASHES = [(0, 0), *(change for start in STARTS for change in wash(start))]  # of 80 minutes


@pytest.fixture
def alerts(tmp_path):
    """Play traffic through a file in `config/`, or the docs' example that holds some text."""

    def run(recipe, traffic, until):
        if recipe.endswith(".toml"):
            path = FOLDER / recipe
        else:
            (example,) = (block for block in RECIPES if recipe in block.text)
            path = tmp_path / "example.toml"
            path.write_text(example.text, "utf-8")
        by_region, refused = play(load_config(path), traffic, until)
        assert not refused
        return by_region

    return run


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.toml")), ids=lambda path: path.name)
def test_every_recipe_loads_with_its_models(path):
    Engine(load_config(path))


@pytest.mark.parametrize(
    ("recipe", "region", "sensor", "radar", "off_after"),
    [
        ("unflap.toml", "living-room", "Living room motion", "living-radar", 180),
        ("Study motion", "study", "Study motion", "study-radar", 120),
    ],
)
def test_a_seated_person_is_one_episode_and_a_ghost_none(
    recipe, region, sensor, radar, off_after, alerts
):
    traffic = zigbee(sensor, "occupancy", SEATED, 2 * HOUR)
    traffic += on_off(f"{radar}/binary_sensor/presence/state", spans((1500, 2400), (5000, 5001)))
    assert_episodes(alerts(recipe, traffic, 2 * HOUR)[region], (100, 0.1, 2400 + off_after, 0.1))


def test_a_closed_door_keeps_the_bather(alerts):
    door = [(t, not is_open) for t, is_open in [(0, False), *spans((100, 104), (2500, 2504))]]
    traffic = zigbee("Bathroom door", "contact", door, HOUR)
    traffic += zigbee("Bathroom motion", "occupancy", held([101, 250, 2450], 90), HOUR)
    by_region = alerts("zigbee2mqtt.toml", traffic, HOUR)
    assert_episodes(by_region["bathroom"], (100, 0.1, 2540 + 120, 0.1))


def test_a_window_alerts_only_when_it_is_left_open(alerts):
    window = [(t, not is_open) for t, is_open in spans((100, 700), (HOUR, 2 * HOUR))]
    by_region = alerts("zigbee2mqtt.toml", zigbee("Bathroom window", "contact", window, 9000), 9000)
    assert_episodes(by_region["window-left-open"], (HOUR + 20 * MINUTE, 0.1, 2 * HOUR, 0.1))


@pytest.mark.parametrize("recipe", ["unflap.toml", "tele/washer"])
def test_washes_sampled_every_five_minutes_are_reported_sooner_once_known(recipe, alerts):
    traffic = tasmota("washer", WASHES, 16 * HOUR)
    assert any(report["ENERGY"]["Power"] == 2 for _, _, report in traffic)  # the soak is sampled
    minutes_late = [35, 35, 10, 10]
    assert_episodes(
        alerts(recipe, traffic, 16 * HOUR)["washer"],
        *(
            (t, 10 * MINUTE, t + 80 * MINUTE, late * MINUTE)
            for t, late in zip(STARTS, minutes_late, strict=True)
        ),
    )


def test_each_run_of_a_dryer_is_one_episode(alerts):
    traffic = shelly("shellyplusplugs-0a1b2c", WASHES, 16 * HOUR)
    by_region = alerts("power-meter.toml", traffic, 16 * HOUR)
    assert_episodes(
        by_region["dryer"], *((t, MINUTE, t + 80 * MINUTE, 10 * MINUTE) for t in STARTS)
    )


def test_one_dark_sample_does_not_turn_the_television_off(alerts):
    watts = [(0, 1), (1000, 90), (2090, 12), (2110, 90), (4000, 1)]
    by_region = alerts("power-meter.toml", tasmota("tv", watts, 6000), 6000)
    assert_episodes(by_region["tv"], (1000, 300, 4000, 600))


def test_frigate_reports_a_visit_and_not_a_shadow(alerts):
    counts = [(20, 1), (20.6, 0), (300, 1), (320, 0), (328, 2), (360, 0)]
    traffic = [(at, "frigate/porch/person", str(count)) for at, count in counts]
    traffic += on_off("frigate/porch/motion", held([20, 21, 150, 154, *range(300, 361)], 30))
    by_region = alerts("frigate.toml", traffic, 600)
    assert_episodes(by_region["porch-person"], (302, 0.1, 390, 0.1))
    assert_episodes(by_region["porch-motion"], (335, 0.1, 420, 0.1))


def scores(rate):
    """A visit from 20 s to 50 s, seen by a detector that is wrong in about one frame of 20."""
    times = np.arange(0, 80, 1 / rate)
    values = np.where((times >= 20) & (times < 50), 0.8, 0.2)
    values += np.random.default_rng(0).normal(0, 0.18, len(times))
    assert np.abs(np.diff(values > 0.5)).sum() > 2
    return list(zip(times.tolist(), values.clip(0, 1).round(2).tolist(), strict=True))


@pytest.mark.parametrize("rate", [2, 25])
@pytest.mark.parametrize("recipe", ["detector.toml", "detector/{region}"])
def test_a_noisy_detector_gives_one_episode_at_any_frame_rate(recipe, rate, alerts):
    traffic = [(at, "detector/gate/score", str(score)) for at, score in scores(rate)]
    assert_episodes(alerts(recipe, traffic, 80)["gate"], (21, 4, 54, 6))


def test_one_class_is_picked_from_a_list_of_detections(alerts):
    def detections(score):
        person = [{"name": "person", "confidence": score}] if score > 0.4 else []
        return {"detections": [{"name": "forklift", "confidence": 0.9}, *person]}

    traffic = [(at, "detector/dock/objects", detections(score)) for at, score in scores(5)]
    assert_episodes(alerts("detector.toml", traffic, 80)["dock-person"], (21, 4, 54, 6))


@pytest.mark.parametrize(
    ("recipe", "topic", "region", "scene", "noise", "encode"),
    [
        ("amg8833.toml", "thermal/hall/pixels", "hall", AMG, 0.25, csv),
        (
            "mlx90640.toml",
            "/thermal/office",
            "office",
            MLX,
            0.3,
            lambda v: v.astype("<f4").tobytes(),
        ),
        (
            "esp32-camera.toml",
            "camera/porch/jpeg",
            "porch-door",
            CAMERA,
            2,
            lambda v: image(v, "JPEG"),
        ),
        ("tof/{region}", "tof/door/distances", "door", TOF, 10, csv),
    ],
    ids=["amg8833", "mlx90640", "esp32-camera", "vl53l5cx"],
)
def test_a_grid_sees_one_visit(recipe, topic, region, scene, noise, encode, alerts):
    random = np.random.default_rng(0)
    empty, occupied = scene
    frames = [(n / 4, occupied if 120 <= n < 200 else empty) for n in range(300)]
    traffic = [(at, topic, encode(random.normal(frame, noise))) for at, frame in frames]
    by_region = alerts(recipe, traffic, 75)
    assert list(by_region) == [region]
    assert_episodes(by_region[region], (30, 4, 50, 20))


def test_a_sensor_that_dies_while_on_does_not_hide_that_nobody_moves(alerts):
    traffic = [(0, "home/hall/motion", "ON"), *on_off("home/bed/motion", spans((HOUR, HOUR + 90)))]
    by_region = alerts("up-and-about", traffic, 30 * HOUR)
    assert by_region == {"up-and-about": [("active", 0), ("idle", 13 * HOUR + 1)]}


def test_a_leak_stays_an_alarm_when_its_sensor_falls_silent(alerts):
    traffic = zigbee("Cellar leak", "water_leak", [(0, False), (20 * HOUR, True)], 20 * HOUR)
    assert alerts("cellar-leak", traffic, 100 * HOUR) == {"cellar-leak": [("active", 20 * HOUR)]}

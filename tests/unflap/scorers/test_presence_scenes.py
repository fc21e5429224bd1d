"""Made-up rooms, judged with the built-in model's defaults."""

import io
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image

from unflap import DecoderBank, load_model
from unflap.decoding.kernels import DECIDED
from unflap.judging.measures import episodes


@dataclass
class Sensor:
    shape: tuple[int, int]
    noise: float
    step: float = 0
    repeats: int = 1  # it is polled faster than it measures

    def room(self, count):
        """A gradient of 4 °C, with a radiator in the last corner."""
        room = np.linspace(20, 24, self.shape[1]) * np.ones((count, *self.shape))
        room[:, -2:, -2:] = 45
        return room

    def read(self, scene, seed=0):
        scene = scene[:: self.repeats]
        frames = scene + np.random.default_rng(seed).normal(0, self.noise, scene.shape)
        if self.step:
            frames = np.round(frames / self.step) * self.step
        return frames.repeat(self.repeats, axis=0)


SENSORS = {
    "8x8": Sensor((8, 8), 0.25, step=0.25),
    "24x32": Sensor((24, 32), 0.4),
    "quiet": Sensor((8, 8), 0.02),
    "coarse": Sensor((8, 8), 0.05, step=0.5),
    "noiseless": Sensor((12, 12), 0),
    "repeating": Sensor((8, 8), 0.25, repeats=10),
}
PERSON = np.s_[2:5, 2:4]
any_sensor = pytest.mark.parametrize("sensor", SENSORS.values(), ids=SENSORS)
either_polarity = pytest.mark.parametrize("polarity", ["higher", "any"])


def visits(frames, rate=10, **settings):
    """The (start, stop) of each alert, as the online decoder gives them."""
    model = load_model("presence").replace(**settings)
    count = len(frames)
    costs = model.costs(frames, 1.8e9 + np.arange(count) / rate)
    bank = DecoderBank(model.transitions, model.lag)
    decisions = bank.push(np.zeros(count), costs, np.arange(count) == count - 1).decisions
    return episodes(decisions[:, DECIDED])[:, :2].tolist()


def about(*spans, within=3):
    return [pytest.approx(list(span), abs=within) for span in spans]


def picture(count, shape=(12, 12), seed=0):
    """A camera's view of shelves: blocks of different greys."""
    blocks = np.random.default_rng(seed).uniform(40, 120, (shape[0] // 2, shape[1] // 2))
    return np.kron(blocks, np.ones((count, 2, 2)))


def photograph(scene, seed=0):
    return (scene + np.random.default_rng(seed).normal(0, 1.5, scene.shape)).round().clip(0, 255)


@any_sensor
@pytest.mark.parametrize("dead", [(0, 0), (3, 3)], ids=["aside", "on the person"])
def test_a_pixel_that_is_always_missing_is_ignored(sensor, dead):
    scene = sensor.room(400)
    scene[200:300, *PERSON] += 4
    scene[:, *dead] = np.nan
    assert visits(sensor.read(scene)) == about((200, 300))


@any_sensor
@either_polarity
@pytest.mark.parametrize("values", [[85], [-273], [0], [1e30], [85, -273, 0, 6553.5, np.inf]])
@pytest.mark.parametrize("each_frame", [1, 3])
def test_failed_reads_raise_no_alert_and_hide_nobody(sensor, polarity, values, each_frame):
    scene = sensor.room(1000)
    scene[800:900, *PERSON] += 4
    frames = sensor.read(scene)
    rng = np.random.default_rng(1)
    for frame in frames[:850]:
        frame.flat[rng.choice(frame.size, each_frame)] = rng.choice(values, each_frame)
    assert visits(frames, polarity=polarity) == about((800, 900))


@any_sensor
@pytest.mark.parametrize("value", [85, -273, 0])
@pytest.mark.parametrize("share", [0.3, 1])
def test_bursts_of_failed_reads_change_nothing(sensor, value, share):
    scene = sensor.room(600)
    scene[300:500, *PERSON] += 4
    frames = sensor.read(scene)
    rng = np.random.default_rng(2)
    length = int(share * frames[0].size)
    for frame in frames[::3]:
        start = rng.integers(frame.size - length + 1)
        frame.flat[start : start + length] = value
    assert visits(frames) == about((300, 500))


@any_sensor
@pytest.mark.parametrize("rate", [1, 10])
@pytest.mark.parametrize("drifts", ["all up", "all down", "unevenly", "radiator"])
def test_drift_is_idle_and_a_small_patch_still_alerts(sensor, rate, drifts):
    count = 3600 * rate if sensor.shape == (8, 8) else 3600
    scene = sensor.room(count)
    ramp = np.linspace(0, 4, count)[:, None, None]
    uneven = np.linspace(0, 1, sensor.shape[0])[:, None]
    where = {"all up": 1, "all down": -1, "unevenly": uneven, "radiator": scene[0] == 45}
    scene += ramp * where[drifts]
    scene[-200:-100, *PERSON] += 3
    assert visits(sensor.read(scene), rate) == about((count - 200, count - 100))


@either_polarity
@pytest.mark.parametrize("shape", [(8, 8), (24, 32)])
@pytest.mark.parametrize(("gain", "offset"), [(1, 60), (1, 8), (1.5, 0), (1.3, 20), (0.4, 0)])
@pytest.mark.parametrize("arrives", [100, 200, 300], ids=["before", "with it", "after"])
@pytest.mark.parametrize("fade", [1, 30])
def test_the_light_raises_no_alert_and_hides_nobody(polarity, shape, gain, offset, arrives, fade):
    scene = picture(700, shape)
    scene[arrives:400, 2:6, 2:5] = 170
    lit = np.interp(np.arange(700), [199, 199 + fade, 500, 500 + fade], [0, 1, 1, 0])[:, None, None]
    scene += lit * (scene * (gain - 1) + offset)
    assert visits(photograph(scene), polarity=polarity) == about((arrives, 400))


@either_polarity
@pytest.mark.parametrize("light", ["from dim", "from black", "saturating", "from one side"])
def test_a_drastic_change_of_light_raises_no_alert(polarity, light):
    scene = picture(500)
    scene[300:400, 2:6, 2:5] = 255
    if light == "saturating":
        scene[100:] *= 2.3
        scene[300:400, 2:6, 2:5] = 255 if polarity == "higher" else 20
    elif light == "from one side":
        scene[100:] += np.linspace(20, 130, 12)
    else:
        scene[:100] *= 0.15 if light == "from dim" else 0
    assert visits(photograph(scene), polarity=polarity) == about((300, 400))


@any_sensor
@either_polarity
@pytest.mark.parametrize("rate", [1, 10])
def test_someone_who_sits_for_two_hours_stays_active_and_leaves_no_ghost(sensor, polarity, rate):
    stay = 7200 * rate if sensor.shape == (8, 8) else 7200
    scene = sensor.room(stay + 600)
    scene += np.linspace(0, 2, len(scene))[:, None, None]
    scene[60 : 60 + stay, *PERSON] += 3
    scene[-200:-100, *PERSON] += 3
    alerts = visits(sensor.read(scene), rate, polarity=polarity)
    assert alerts == about((60, 60 + stay), (stay + 400, stay + 500))


@any_sensor
@pytest.mark.parametrize("share", [0.3, 0.5, 0.75])
@pytest.mark.parametrize("warms", ["by 5", "to 33"])
def test_someone_close_by_is_not_taken_for_the_light(sensor, share, warms):
    scene = sensor.room(1400)
    covered = scene[100:1100, : int(share * sensor.shape[0])]
    covered[:] = covered + 5 if warms == "by 5" else 33
    assert visits(sensor.read(scene)) == about((100, 1100))


@any_sensor
@pytest.mark.parametrize("leaves", [10, 50, 2000])
@pytest.mark.parametrize("away", [30, 300])
def test_someone_there_at_the_start_is_seen_on_coming_back(sensor, leaves, away):
    back = leaves + away
    scene = sensor.room(back + 200)
    scene[:leaves, *PERSON] += 5
    scene[back : back + 100, *PERSON] += 5
    assert visits(sensor.read(scene)) == about((back, back + 100))


@pytest.mark.parametrize("body", ["soft", "large"])
def test_the_leaving_of_someone_who_filled_the_first_frames_is_not_taken_for_the_light(body):
    rows, columns = np.indices((8, 8))
    warmth = np.exp(-((rows - 4) ** 2 + (columns - 4) ** 2) / 4.5) if body == "soft" else rows < 5
    scene = np.full((900, 8, 8), 22.0)
    scene[:300] += 6 * warmth
    scene[500:700] += 6 * warmth
    assert visits(SENSORS["8x8"].read(scene)) == about((500, 700))


def test_an_early_arrival_is_not_dated_back_to_the_start():
    scene = SENSORS["24x32"].room(200)
    scene[12:100, *PERSON] += 4
    assert visits(SENSORS["24x32"].read(scene)) == about((12, 100))


@pytest.mark.parametrize("blank", [np.s_[:3], np.s_[:50], np.s_[50:300]], ids=str)
def test_blank_frames_do_not_become_the_background(blank):
    scene = SENSORS["8x8"].room(500)
    scene[350:450, *PERSON] += 4
    frames = SENSORS["8x8"].read(scene)
    frames[blank] = 0
    assert visits(frames) == about((350, 450))


JUNK = {
    "random bytes": lambda frame, rng: rng.integers(0, 256, frame.shape),
    "random floats": lambda frame, rng: rng.normal(0, 1e4, frame.shape),
    "a wrong scale": lambda frame, rng: frame * 100,
    "one subpage": lambda frame, rng: frame * (np.indices(frame.shape).sum(axis=0) % 2),
    "random bits": lambda frame, rng: rng.integers(0, 2**31 - 2**23, frame.shape, "u4").view("f4"),
    "a burst of noise": lambda frame, rng: rng.normal(frame, 5),
}


@either_polarity
@pytest.mark.parametrize("sensor", ["8x8", "24x32", "quiet"])
@pytest.mark.parametrize("junk", JUNK.values(), ids=JUNK)
def test_junk_among_the_first_frames_hides_nobody(sensor, polarity, junk):
    scene = SENSORS[sensor].room(200)
    rng = np.random.default_rng(3)
    scene[50:70, *PERSON] += 6
    scene[150:170, *PERSON] += 6
    for spoilt in [*([frame] for frame in range(9)), [0, 1, 2], [2, 5], range(6)]:
        frames = SENSORS[sensor].read(scene)
        for frame in spoilt:
            frames[frame] = junk(frames[frame], rng)
        assert visits(frames, polarity=polarity) == about((50, 70), (150, 170)), spoilt


def through_jpeg(frame, quality):
    file = io.BytesIO()
    Image.fromarray(frame.round().clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


@pytest.mark.parametrize(
    ("shape", "grey", "noise", "quality"),
    [
        ((240, 320), 110, 2, 75),
        ((96, 96), 110, 2, 50),
        ((96, 96), 110, 4, 50),
        ((96, 96), 30, 2, 75),
        ((96, 96), 200, 1, 90),
        ((36, 48), 110, 3, 60),
        ((32, 32), 110, 4, 50),
        ((24, 32), 30, 2, 50),  # so few blocks that most frames repeat the last
    ],
)
def test_jpegs_of_a_plain_wall_are_idle_until_someone_comes(shape, grey, noise, quality):
    scene = np.random.default_rng(0).normal(grey, noise, (100, *shape))
    scene[60:80, 10:22, 10:18] += 25
    frames = [through_jpeg(frame, quality) for frame in scene]
    for polarity in ("higher", "any"):
        assert visits(frames, polarity=polarity, jpeg=True) == about((60, 80))


@pytest.mark.parametrize("stay", [30, 300])
def test_a_visit_ends_on_a_wall_that_jpeg_has_made_perfectly_flat(stay):
    scene = np.random.default_rng(0).normal(110, 1, (stay + 200, 48, 64))
    scene[140 : 140 + stay, 12:25, 16:33] += 30
    frames = [through_jpeg(frame, 50) for frame in scene]
    assert np.ptp(frames[:140]) == 0
    for polarity in ("higher", "any"):
        assert visits(frames, polarity=polarity, jpeg=True) == about((140, 140 + stay))


def test_a_large_thermal_array_sees_what_would_be_flicker_in_a_jpeg():
    scene = np.random.default_rng(0).normal(22, 0.3, (100, 62, 80)).round(1)
    scene[60:80, 10:22, 10:18] += 1.2
    assert visits(scene) == about((60, 80))
    assert visits(scene, jpeg=True) == []


@pytest.mark.parametrize(("stay", "alerts"), [(30, 2), (200, 1)])
def test_a_fringe_of_warmth_parts_two_passers_by_but_not_a_stay(stay, alerts):
    scene = SENSORS["8x8"].room(400)
    scene[100 : 140 + stay, 2:5, 2:5] += 5
    scene[100 + stay : 110 + stay, 2:5, 2:5] -= 4.1
    assert len(visits(SENSORS["8x8"].read(scene))) == alerts


@pytest.mark.parametrize("leaves", [4, 50, 2000])
def test_with_any_polarity_the_ghost_of_someone_there_at_the_start_clears(leaves):
    scene = picture(leaves + 400)
    scene[:leaves, 2:7, 2:5] = scene[-200:-100, 2:7, 2:5] = 220
    *ghosts, visit = visits(photograph(scene), polarity="any")
    assert [visit] == about((leaves + 200, leaves + 300))
    assert all(stop <= leaves + 45 for _, stop in ghosts)


@any_sensor
def test_something_cold_leaves_no_warm_ghost(sensor):
    scene = sensor.room(3000)
    scene[100:2500, *PERSON] -= 8
    assert visits(sensor.read(scene)) == []


def test_a_light_shadow_is_no_alert_but_as_much_brightening_or_a_dark_figure_is():
    scene = picture(700) + 130
    scene[100:200, 2:8, 2:6] *= 0.92
    scene[300:400, 2:8, 2:6] *= 1.08
    scene[500:600, 2:8, 2:6] *= 0.7
    assert visits(photograph(scene), polarity="any") == about((300, 400), (500, 600))


@pytest.mark.parametrize(("left", "spans"), [(0, [(100, 200), (210, 300)]), (1, [(100, 300)])])
def test_a_plainly_empty_moment_parts_two_visits_and_a_faint_one_does_not(left, spans):
    scene = SENSORS["8x8"].room(400)
    scene[100:300, *PERSON] += 4
    scene[200:210, *PERSON] -= 4 - left * 0.7
    assert visits(SENSORS["8x8"].read(scene)) == about(*spans)


def test_lower_polarity_finds_people_in_distances():
    frames = np.random.default_rng(0).normal(np.linspace(2200, 2600, 8), 15, (400, 8, 8)).round()
    frames[100:200, *PERSON] -= 900
    assert visits(frames, polarity="lower") == about((100, 200))
    assert visits(frames, polarity="higher") == []


def test_on_a_4x4_grid_two_warm_pixels_are_a_person_and_one_is_not():
    frames = np.random.default_rng(0).normal(230, 1.5, (300, 4, 4)).round()
    frames[100:200, 1, 1] += 40
    assert visits(frames) == []
    frames[100:200, 1, 2] += 40
    assert visits(frames) == about((100, 200))


@pytest.mark.parametrize(("rate", "absorb_after"), [(10, 60), (1, 600), (1 / 300, 180_000)])
def test_a_lasting_change_is_absorbed_on_time(rate, absorb_after):
    sensor = SENSORS["8x8"]
    scene = sensor.room(1500)
    scene[100:, *PERSON] += 5
    scene[500:, :2, 5:] += 5
    alerts = visits(sensor.read(scene), rate, absorb_after=absorb_after)
    assert alerts == about((100, 1100), within=10)
    assert visits(sensor.read(scene), rate, absorb_after=np.inf) == about((100, 1500))

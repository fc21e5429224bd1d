import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from unflap import Example, InputError, load_model
from unflap.judging import running
from unflap.judging.measures import episodes, measure

MODEL = load_model("presence")


def visit(seed=0, count=150, shape=(7, 9)):
    frames = np.random.default_rng(seed).normal(21, 0.3, (count, *shape))
    frames[50:120, 2:5, 2:5] += 4
    return frames


def test_there_is_no_evidence_until_the_background_is_known():
    frames = visit()
    frames[:5] = frames[30] = np.nan
    missing = np.isnan(MODEL.costs(frames)).all(axis=1)
    assert np.flatnonzero(missing).tolist() == [*range(13), 30]


@given(seed=st.integers(0, 1000), batch=st.integers(1, 200))
def test_costs_do_not_depend_on_batches_neighbours_or_restarts(seed, batch):
    model = MODEL.replace(absorb_after=5)
    rng = np.random.default_rng(seed)
    regions = [visit(seed + region) + 10 * region for region in range(3)]
    rows = rng.permutation(np.repeat(np.arange(3), 150))
    frames = np.empty((450, 7, 9))
    times = 1.8e9 + np.arange(450) / 30
    for row, region_frames in enumerate(regions):
        frames[rows == row] = region_frames
    stored = bytes(3 * 4 * model.scorer.memory_size((7, 9)))
    parts = []
    for start in range(0, 450, batch):
        memory = np.frombuffer(stored, np.float32).reshape(3, -1).copy()
        part = slice(start, start + batch)
        parts.append(model.scorer.costs(frames[part], rows[part], times[part], memory))
        stored = memory.tobytes()
    for row, region_frames in enumerate(regions):
        alone = model.costs(region_frames, times[rows == row])
        np.testing.assert_array_equal(np.concatenate(parts)[rows == row], alone)


def test_arrival_times_matter_only_for_absorbing():
    times = np.random.default_rng(0).uniform(0, 20, 150).cumsum()
    times[70:] -= 1e6
    np.testing.assert_array_equal(MODEL.costs(visit(), times), MODEL.costs(visit()))


def test_a_silence_does_not_absorb_whoever_is_there():
    times = np.arange(150) + 1e6 * (np.arange(150) > 60)
    assert MODEL.alone(MODEL.costs(visit(), times))[52:120].all()


@pytest.mark.parametrize(("scale", "zero"), [(10, 0), (1.8, 32), (1, 273.15), (1e-3, 0), (1, -40)])
def test_units_do_not_matter(scale, zero):
    np.testing.assert_allclose(MODEL.costs(visit() * scale + zero), MODEL.costs(visit()), atol=0.05)


@given(
    frames=arrays(np.float64, array_shapes(min_dims=3, max_dims=3, min_side=2, max_side=6)),
    polarity=st.sampled_from(["higher", "lower", "any"]),
    at=st.sampled_from([0, 3, 40]),
)
def test_no_values_break_the_scorer_for_good(frames, polarity, at):
    room = np.random.default_rng(0).normal(21, 0.3, (400, *frames.shape[1:]))
    room[at : at + len(frames)] = frames
    costs = MODEL.replace(polarity=polarity).costs(room)
    assert not np.isinf(costs).any()
    assert (costs[-50:, 0] < costs[-50:, 1]).all()


def test_a_higher_threshold_asks_for_more():
    assert MODEL.alone(MODEL.replace(threshold=10).costs(visit())).any()
    assert not MODEL.alone(MODEL.replace(threshold=20).costs(visit())).any()


@pytest.mark.parametrize("change", [{"threshold": 6}, {"absorb_after": 600}, {"polarity": "any"}])
@pytest.mark.parametrize("at", [30, 80])
def test_a_changed_setting_goes_on_from_the_same_memory(change, at):
    frames = visit()
    rows = np.zeros(150, int)
    times = np.arange(150.0)
    memory = np.zeros((1, MODEL.scorer.memory_size((7, 9))), np.float32)
    MODEL.scorer.costs(frames[:at], rows[:at], times[:at], memory)
    costs = MODEL.replace(**change).scorer.costs(frames[at:], rows[at:], times[at:], memory)
    assert np.flatnonzero(MODEL.alone(costs)).tolist() == [*range(max(50 - at, 0), 120 - at)]


def test_never_absorbing_survives_a_model_file(tmp_path):
    MODEL.replace(absorb_after=np.inf, polarity="any").save(tmp_path / "model.json")
    loaded = load_model(tmp_path / "model.json")
    assert loaded.scorer.polarity == "any"
    assert loaded.alone(loaded.costs(visit(), np.arange(150) * 1e6))[52:120].all()


@pytest.mark.parametrize(
    "setting", [{"polarity": "up"}, {"absorb_after": 0}, {"threshold": 0.5}, {"threshold": np.nan}]
)
def test_a_bad_setting_is_refused_by_name(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        MODEL.replace(**setting)


@pytest.mark.parametrize("shape", [(), (64,), (1, 8), (4, 4, 3)])
def test_only_grids_are_taken(shape):
    with pytest.raises(InputError, match="grid of at least 2x2"):
        MODEL.costs(np.zeros((3, *shape)))


@pytest.mark.parametrize(("row", "shape"), [(1, (7, 9)), (-1, (7, 9)), (0, (4, 4))])
def test_memory_that_does_not_fit_is_refused(row, shape):
    memory = np.zeros((1, MODEL.scorer.memory_size(shape)), np.float32)
    with pytest.raises(InputError, match="memory"):
        MODEL.scorer.costs(visit(), np.full(150, row), np.zeros(150), memory)


VIEWS = {
    "as recorded": lambda frames: frames,
    "turned": lambda frames: np.rot90(frames, axes=(1, 2)),
    "in other units": lambda frames: frames * 10,
}


@pytest.fixture(params=VIEWS.values(), ids=VIEWS)
def decide(request, reference):
    """The online decisions and the labels of each sequence in a folder of recordings."""

    def run(folder, **settings):
        decided = []
        truth = []
        for path in sorted(reference(f"data/{folder}").glob("*.npz")):
            with np.load(path) as file:
                frames = file["frames"].astype(float)
                labels = file["labels"].astype(int)
            if frames.ndim == 3:  # the file holds a single sequence
                frames = frames[np.newaxis]
                labels = labels[np.newaxis]
            for sequence, sequence_truth in zip(frames, labels, strict=True):
                example = Example(path.stem, request.param(sequence), sequence_truth)
                decided.append(running.online([MODEL.replace(**settings)], [example])[0].labels)
                truth.append(sequence_truth)
        return decided, truth

    return run


def test_each_visit_under_a_ceiling_sensor_is_one_alert(decide):
    decided, truth = decide("ceiling")
    assert {len(episodes(labels)) for labels in decided} == {1}
    assert measure(decided, truth).accuracy >= 0.97


def test_every_crossing_of_a_doorway_alerts_and_little_else(decide):
    empty = []
    for decided, truth in zip(*decide("doorway"), strict=True):
        assert all(decided[start:stop].any() for start, stop, _ in episodes(truth.clip(min=0)))
        assert truth.any() or not decided.any()
        # An alert that reaches unlabelled frames may have its crossing there.
        empty += [not truth[start:stop].any() for start, stop, _ in episodes(decided)]
    assert np.mean(empty) <= 0.025


def test_a_doorway_alerts_only_for_a_warm_body_even_where_nobody_crossed(reference):
    for path in reference("data/doorway").glob("*.npz"):
        with np.load(path) as file:
            frames = file["frames"].astype(float)
        warm_pixels = (frames - np.median(frames, axis=0) >= 2).sum(axis=(1, 2))
        for start, stop, _ in episodes(MODEL.offline(MODEL.costs(frames))):
            assert warm_pixels[start:stop].max() >= 4


def test_crossings_in_quick_succession_get_an_alert_each(decide):
    assert measure(*decide("doorway")).event_f1 >= 0.85


def test_camera_zones_follow_the_foreground(decide):
    measures = measure(*decide("camera", polarity="any"))
    assert measures.accuracy >= 0.95
    assert measures.event_f1 >= 0.8

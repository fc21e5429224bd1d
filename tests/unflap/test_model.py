import json
from dataclasses import replace

import numpy as np
import pytest

from unflap import InputError, coverage, load_model
from unflap.training import train

GRIDS = coverage.sequences(range(8))
VECTORS = [replace(example, frames=example.frames.max(axis=1)) for example in GRIDS]


@pytest.fixture(scope="module", params=["linear", "vector", "bayes", "places", "score"])
def case(request):
    """A model, and frames that it takes."""
    if request.param == "score":
        return load_model("score"), np.linspace(0.01, 0.99, 12)
    if request.param == "vector":
        return train("linear", VECTORS, columns=list("abcdefghijkl")), VECTORS[0].frames
    return train(request.param, GRIDS), GRIDS[0].frames


def test_a_saved_model_loads_to_the_same_bytes_and_costs(case, tmp_path):
    model, frames = case
    model.save(tmp_path / "model.json")
    loaded = load_model(tmp_path / "model.json")
    assert loaded.to_json() == model.to_json()
    assert loaded.costs(frames).tobytes() == model.costs(frames).tobytes()


def test_costs_have_the_same_bits_whatever_the_batch(case):
    model, frames = case
    singly = np.concatenate([model.costs(frames[index : index + 1]) for index in range(12)])
    assert singly.tobytes() == model.costs(frames).tobytes()


def test_costs_in_parts_are_the_costs():
    model = train("places", GRIDS)
    frames = np.concatenate([example.frames for example in GRIDS * 8])
    parts = list(model.costs_in_parts(frames))
    assert len(parts) > 1
    assert np.concatenate(parts).tobytes() == model.costs(frames).tobytes()


def test_a_frame_without_values_is_missing(case):
    model, frames = case
    costs = model.costs(frames[:1] * np.nan)
    assert np.isnan(costs).all()
    assert np.isnan(model.margin(costs)).all()
    assert model.alone(costs).tolist() == [0]


def test_the_margin_is_positive_where_a_frame_alone_is_active(case):
    model, frames = case
    costs = model.costs(frames)
    assert set(model.alone(costs)) == {0, 1}
    assert ((model.margin(costs) > 0) == model.alone(costs)).all()


def test_a_higher_threshold_lowers_the_margin(case):
    model, frames = case
    strict = model.replace(threshold=model.scorer.threshold + 0.2)
    change = strict.margin(strict.costs(frames)) - model.margin(model.costs(frames))
    assert change.max() < 1e-9
    assert change.min() < -0.1


def test_frames_of_another_shape_are_refused(case):
    with pytest.raises(InputError, match="found a 5x5 grid"):
        case[0].costs(np.zeros((2, 5, 5)))


def test_a_truncated_file_is_refused(case, tmp_path):
    text = case[0].to_json()
    for length in (0, 1, len(text) // 2, len(text) - 1):
        (tmp_path / "cut.json").write_bytes(text[:length])
        with pytest.raises(InputError, match=r"cut\.json is not a usable model file"):
            load_model(tmp_path / "cut.json")


@pytest.mark.filterwarnings("error")
def test_a_hand_edited_file_is_refused_or_still_scores_safely(case, tmp_path):
    model, frames = case
    document = json.loads(model.to_json())
    path = tmp_path / "edited.json"
    for table in (document, document["scorer"]):
        for key, value in list(table.items()):
            edits = [None, "text", [], -1, 0, 1e308, 10**400, float("nan"), [[1]]]
            if isinstance(value, list) and value:
                resized = [value[:-1], value + value[-1:]]
                edits += resized + [[odd, *value[1:]] for odd in (-1, 0, 1e308, 2**62)]
            for edit in edits:
                table[key] = edit
                path.write_text(json.dumps(document))
                try:
                    edited = load_model(path)
                    costs = edited.costs(frames)
                except InputError:
                    continue
                assert not (isinstance(value, list) and value and edit in resized), key
                assert costs.shape == (len(frames), edited.transitions.states), (key, edit)
                assert not np.isnan(costs).any(), (key, edit)
            table[key] = value


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "new.json").write_text('{"format": 2, "anything": "else"}')
    with pytest.raises(InputError, match="format 2; upgrade unflap"):
        load_model(tmp_path / "new.json")


def test_a_setting_of_another_scorer_is_refused():
    with pytest.raises(InputError, match="`polarity` does not apply to a linear-grid model"):
        load_model("coverage").replace(polarity="any")


def test_states_that_share_a_label_add_their_likelihoods():
    model = train("places", coverage.sequences(range(8)))
    costs = model.costs(coverage.sequence(41).frames)
    idle, active = (np.logaddexp.reduce(-part, axis=1) for part in np.split(costs, [3], axis=1))
    margin, alone = model.judge(costs)
    assert margin == pytest.approx(active - idle, abs=0.001)
    assert np.array_equal(alone, active > idle)

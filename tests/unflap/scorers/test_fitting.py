from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from unflap import Example, InputError, coverage
from unflap.training import SCORERS, train

TRAINING = coverage.sequences(range(6))
FIRST = TRAINING[0]
NO_ACTIVE_VALUES = np.where(FIRST.labels[:, None, None], np.nan, FIRST.frames)


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ([replace(FIRST, labels=FIRST.labels * 0)], "no frame with a value is labelled 'active'"),
        ([replace(FIRST, labels=FIRST.labels * 0 + 1)], "is labelled 'idle'"),
        ([replace(FIRST, frames=NO_ACTIVE_VALUES)], "is labelled 'active'"),
        ([replace(FIRST, labels=FIRST.labels * 0 - 1)], "needs labelled frames"),
        ([], "needs labelled frames"),
        ([FIRST, replace(FIRST, frames=FIRST.frames[:, :8])], "12x12 grid and .* a 8x12 grid"),
        ([replace(FIRST, labels=FIRST.labels[:5])], "12 frames but 5 labels"),
        ([replace(FIRST, labels=FIRST.labels * 2)], "has label 2"),
        ([replace(FIRST, frames=FIRST.frames * 0)], "every frame is the same"),
    ],
)
def test_unusable_data_is_refused_with_its_cause(scorer, examples, message):
    with pytest.raises(InputError, match=message):
        train(scorer, examples)


@pytest.mark.parametrize("scorer", SCORERS)
def test_unlabelled_frames_have_no_say(scorer):
    def padded(example):
        frames = np.concatenate([np.full((3, 12, 12), 77.0), example.frames])
        return Example(example.name, frames, np.r_[-1, -1, -1, example.labels])

    assert train(scorer, list(map(padded, TRAINING))).to_json() == train(scorer, TRAINING).to_json()


@settings(max_examples=300)
@given(
    st.sampled_from(SCORERS),
    arrays(np.float64, st.sampled_from([(6, 3, 3), (6, 2), (24, 3, 3)]), elements=st.floats()),
)
@pytest.mark.filterwarnings("error")
def test_any_values_give_a_refusal_or_a_model_without_nan(scorer, frames):
    try:
        model = train(scorer, [Example("any", frames, np.arange(len(frames)) // 3 % 2)])
    except InputError:
        return
    assert b"null" not in model.to_json().replace(b'"columns":null', b"")
    assert np.isfinite(model.costs(np.nan_to_num(frames))).all()


def test_an_option_of_another_scorer_is_refused():
    with pytest.raises(InputError, match="`levels` does not apply to places"):
        train("places", TRAINING, levels=4)

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from unflap import Example, load_model
from unflap.judging import running

DELAYS = st.sampled_from([0, 0.7, 2, 5, np.inf])
READINGS = st.lists(
    st.tuples(st.sampled_from([-1, -0.5, 0, 0.25, 1]), st.sampled_from([0.5, 1, 2, 7])), min_size=1
)


@given(READINGS, DELAYS, DELAYS)
def test_the_level_decides_as_the_timed_decoder_does(readings, on_after, off_after):
    strengths, seconds = np.array(readings, float).T.copy()
    clocks = seconds.cumsum() - seconds
    timeline = running.Timeline.of([Example("", strengths, np.zeros(len(clocks)), clocks)])
    samples = np.zeros(len(clocks), bool)
    quick = running.timed(strengths, timeline, on_after, off_after, samples)
    costs = np.column_stack([strengths.clip(min=0), (-strengths).clip(min=0)])
    slow = running.timed_classes(costs, timeline, on_after, off_after, samples, rest=0)
    assert quick.labels.tolist() == slow.labels.tolist()
    changes = np.flatnonzero(np.diff(quick.labels, prepend=0))
    heard = [(clocks[each.sent] + each.late)[changes] for each in (quick, slow)]
    np.testing.assert_allclose(*heard, atol=1e-4)


def test_costs_in_parts_decode_as_the_whole_does():
    model = load_model("score").replace(lag=2)
    costs = model.costs(np.random.default_rng(0).normal(0.5, 0.2, 200))
    [(whole, forced)] = running.decode([model], [[costs]])
    [(parts, _)] = running.decode([model], [np.array_split(costs, 7)])
    assert (parts.labels == whole.labels).all()
    assert 0 < forced.sum() < 200
    assert (whole.labels == model.offline(costs))[~forced].all()

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unflap import load_model
from unflap.decoding.series import decode_sequences
from unflap.decoding.timed import TimedDecoder
from unflap.evidence import Delays, Weighing, evidence_of, rates_of
from unflap.judging import running

DELAYS = st.sampled_from([0, 0.7, 2, 5, np.inf])
READINGS = st.lists(
    st.tuples(st.sampled_from([-1, -0.5, 0, 0.25, 1]), st.sampled_from([0.5, 1, 2, 7])), min_size=1
)


@given(READINGS, DELAYS, DELAYS)
def test_the_kernel_that_tuning_searches_with_decides_as_the_timed_decoder_does(
    readings, on_after, off_after
):
    strengths, seconds = np.array(readings, float).T.copy()
    clocks = seconds.cumsum() - seconds
    weighing = Weighing(threshold=0.0, scale=2.0, sharp=False)
    delays = Delays.net(on_after, off_after, idle=0)
    opens = np.arange(len(clocks)) == 0
    quick = decode_sequences(strengths[:, None], seconds, opens, opens[:0], weighing, delays)

    decoder = TimedDecoder.start(2)
    changes = []
    for row, strength in enumerate(strengths.tolist()):
        rates = rates_of(evidence_of([strength], weighing), delays, decoder.rested)
        changes += decoder.push(rates, row)
        changes += decoder.reach(clocks[row] + seconds[row] + 1e-9)
    decided = [(change.label, change.clock) for change in changes]
    flips = np.flatnonzero(np.diff(quick.labels, prepend=0))
    heard = (clocks[quick.decided_in] + quick.decided_after)[flips]
    # The kernel also makes a change that only the end decides.
    assert len(flips) - len(decided) in (0, 1)
    for (label, clock), flip, moment in zip(decided, flips, heard, strict=False):
        assert (quick.labels[flip], moment) == (label, pytest.approx(clock, abs=1e-4))
    assert flips[: len(changes)].tolist() == [change.stamp for change in changes]


def test_costs_in_parts_decode_as_the_whole_does():
    model = load_model("score").replace(lag=2)
    costs = model.costs(np.random.default_rng(0).normal(0.5, 0.2, 200))
    [(whole, forced)] = running.decode([model], [[costs]])
    [(parts, _)] = running.decode([model], [np.array_split(costs, 7)])
    assert (parts.labels == whole.labels).all()
    assert 0 < forced.sum() < 200
    assert (whole.labels == model.offline(costs))[~forced].all()

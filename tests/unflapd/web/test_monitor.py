import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unflapd.web.bench import Bench
from unflap import Example, coverage, load_model
from unflap.training import train
from unflapd.config.duration import Duration
from unflapd.engine.events import Alert, Decided
from unflapd.web.history import LONGEST, SHORTEST
from unflapd.web.monitor import Monitor
from unflapd.web.recording import MISSING, OPEN
from unflapd.web.views import LISTED

DAY = 86400
SCORES = st.sampled_from([0.0, 0.45, 0.55, 1.0, None])
FRAMES = st.tuples(st.sampled_from("abc"), SCORES, st.sampled_from([False] * 9 + [True]))


@given(st.lists(st.lists(FRAMES, max_size=30), max_size=8), st.sampled_from([1, 2**20]))
def test_the_strips_show_what_was_published_however_it_was_batched(batches, budget):
    bench = Bench(monitor=Monitor(budget), decisions=True, lag=3)
    for batch in batches:
        bench.batch((name, {"score": score, "end": end}) for name, score, end in batch)
    for name in bench.engine.regions:
        recent = bench.region(name)["recent"]
        start, count = recent["start"], len(recent["scores"])
        sent = [frame for batch in batches for frame in batch if frame[0] == name][start:]
        decided = [e for e in bench.events if isinstance(e, Decided) and e.region == name][start:]
        labels = [int(each.state == "active") for each in decided]
        assert count == len(sent) and (start == 0 or count >= SHORTEST)
        assert recent["decided"] == labels + [OPEN] * (count - len(labels))
        assert recent["forced"] == [at for at, each in enumerate(decided) if each.forced]
        assert recent["alone"] == [MISSING if s is None else int(s > 0.5) for _, s, _ in sent]
        assert recent["ends"] == [at for at, (_, _, end) in enumerate(sent) if end]


def _letters():
    labels = np.arange(90) % 3
    frames = np.eye(3)[labels] + np.random.default_rng(0).normal(0, 0.4, (90, 3))
    return train("linear", [Example("x", frames, labels)], ("a", "b", "c")), frames


def _blocks(model):
    return model, np.concatenate([each.frames for each in coverage.sequences(range(24, 32))])


@pytest.mark.parametrize(
    "case",
    [
        lambda: _blocks(load_model("coverage")),
        lambda: _blocks(train("places", coverage.sequences(coverage.TRAINING))),
        _letters,
    ],
    ids=["two states", "states that share a label", "three labels"],
)
def test_scores_and_lone_verdicts_are_the_models_own(case):
    model, frames = case()
    bench, costs = Bench([model]), model.costs(frames)
    bench.send("a", *frames.tolist())
    recent = bench.region("a")["recent"]
    assert recent["scores"] == pytest.approx(model.margin(costs), abs=0.01)
    assert recent["alone"] == model.alone(costs).tolist()
    assert np.allclose(recent["picture"], frames[-1], atol=1e-4)


def test_an_alert_can_be_explained_long_after_it_has_scrolled_away():
    model = train("places", coverage.sequences(coverage.TRAINING))
    bench, example = Bench([model]), coverage.sequence(24)
    bench.send("a", *example.frames.tolist(), *[np.full((12, 12), 0.3).tolist()] * 2 * LONGEST)
    onset = next(event for event in bench.events if isinstance(event, Alert))
    region = bench.region("a")
    alert = region["alert"]
    assert set(region["recent"]["decided"]) <= {0, OPEN}
    assert (alert["onset"], alert["box"]) == (onset.frame, onset.box)
    assert alert["decided"][onset.frame - alert["start"]] == 1
    assert np.allclose(alert["picture"], example.frames[onset.frame + onset.delay], atol=1e-4)


def test_blips_count_as_suppressed_and_real_changes_do_not():
    bench = Bench()
    bench.send("a", 0, 0, 0, 1, 0, 0, 0, 1, 1, 1, None, 1, 0, 1, 1, 1)
    assert bench.region("a")["suppressed"] == 4
    bench.send("a", 0)  # still open: it may yet be published
    assert bench.region("a")["suppressed"] == 4


def test_the_rate_falls_when_frames_stop():
    bench = Bench()
    bench.send("a", *[0] * 21)
    assert bench.region("a")["rate"] == pytest.approx(10, rel=0.01)
    bench.wait(18)
    assert bench.region("a")["rate"] == pytest.approx(1, rel=0.01)


def test_silence_closes_the_open_frames_and_history_goes_on_after_it():
    bench = Bench(stale_after=Duration.parse("5s"))
    bench.send("a", 0, 0, 0, 0.6)
    assert bench.region("a")["recent"]["decided"] == [0, 0, 0, OPEN]
    bench.wait(6)
    bench.send("a", 1, 1)
    recent = bench.region("a")["recent"]
    assert (recent["decided"], recent["ends"]) == ([0, 0, 0, 0, 1, 1], [3])


def test_a_new_region_inherits_nothing_from_the_one_whose_row_it_takes():
    bench = Bench()
    bench.send("old", 1, 1, 1, 0, 1, 1)
    row = bench.engine.regions["old"].row
    for _ in range(40):
        bench.wait(DAY)
        bench.send("keeper", 0)
    bench.send("new", 0)
    region = bench.region("new")
    assert bench.engine.regions["new"].row == row and bench.region("old") is None
    assert (region["recent"]["alone"], region["alert"], region["suppressed"]) == ([0], None, 0)


def test_a_restored_region_is_shown_before_and_after_its_next_frame():
    before, bench = Bench(), Bench()
    before.send("a", 1, 1, 1, 0.4)
    bench.engine.restore(before.engine.checkpoint())
    bench.clock = before.clock
    assert (bench.region("a")["state"], bench.region("a")["recent"]) == ("active", None)
    bench.send("a", 1, 1)
    recent = bench.region("a")["recent"]
    assert (recent["start"], recent["decided"]) == (4, [1, 1])


def test_a_watched_region_keeps_its_picture_when_slots_are_short():
    bench = Bench(monitor=Monitor(budget=1))
    bench.batch([("a", 0.1), ("b", 0.2)])
    assert bench.region("a")["recent"]["picture"] is None
    bench.batch([("a", 0.25), ("b", 0.5)])
    assert bench.region("a")["recent"]["picture"] == 0.25


def test_a_large_frame_is_thinned():
    bench = Bench(model="presence")
    bench.send("a", np.zeros((120, 160), int).tolist())
    bench.wait(DAY)
    assert np.shape(bench.region("a")["recent"]["picture"]) == (60, 54)


def test_history_stays_within_its_budget():
    bench, budget = Bench(monitor=Monitor(budget=2**20)), 2**20
    bench.send("first", 0)
    tracemalloc.start()
    try:
        bench.batch((f"r{number}", 0) for number in range(3000))
        held = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/history.py")])
    finally:
        tracemalloc.stop()
    assert budget < sum(trace.size for trace in held.traces) < 2.5 * budget


def test_the_overview_lists_active_regions_first_and_only_so_many():
    bench = Bench(stale_after=Duration.parse("1h"))
    bench.send("away", 1, 1)
    bench.wait(7200)
    bench.batch((f"r{number:03}", 0) for number in range(2 * LISTED))
    bench.send("Zoo", 1, 1)

    def names(*query):
        return [each["name"] for each in bench.views.overview(bench.now, *query)["regions"]]

    assert names()[:2] == ["Zoo", "r000"] and len(names()) == LISTED
    assert names("R19") == [f"r19{digit}" for digit in range(10)]
    assert (names("", "active"), names("", "offline")) == (["Zoo"], ["away"])

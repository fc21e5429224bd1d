"""The results of docs/results.md, on the public recordings."""

import pytest

from benchmarks.detection import cases
from benchmarks.jobs import JOBS, Score, Stay, Trial, judge, median, trials, unflap
from unflap.judging.tuning import DECODER, tune


@pytest.fixture
def score(reference):
    return lambda name: judge(
        unflap(JOBS[name]), trials(reference(f"data/{name}")), JOBS[name].grace
    )


@pytest.mark.slow
def test_a_door_and_switches_tell_home_from_away(score):
    found = score("home")
    assert found.f1 >= 0.87
    assert median(found.ends) <= 11 * 60


@pytest.mark.slow
def test_a_cycle_is_seldom_said_to_end_early(score):
    found = score("appliances")
    assert found.episodes == 82
    assert found.cut_short <= 4
    assert found.f1 >= 0.95
    assert median(found.ends) <= 5 * 60


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("bed", 0.78), ("rooms", 0.95)])
def test_classes_need_no_training(score, name, least):
    assert score(name).f1 >= least


def test_a_pause_that_is_heard_as_an_end_counts_against_the_method():
    truth = [Stay(0, 100, "idle"), Stay(100, 500, "active"), Stay(500, 900, "idle")]
    heard = [(101, "active"), (200, "idle"), (300, "active"), (560, "idle")]
    found = Score()
    found.add(Trial([(0, "power", 0)], truth), heard, grace=10)
    assert found == Score(missed=0, false=2, cut_short=1, episodes=1, starts=[1], ends=[60])


@pytest.mark.slow
def test_tuning_is_level_with_the_best_rival_or_ahead_on_held_out_frames(reference):
    for name, model, examples in cases(reference("data")):
        choices = tune(model, examples).choices
        found = {method: choice.held_out.measures.event_f1 for method, choice in choices.items()}
        assert found[DECODER] >= max(found.values()) - 0.01, name

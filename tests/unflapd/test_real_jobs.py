"""The results of docs/results.md, on the public recordings."""

import pytest

from benchmarks import house
from benchmarks.detection import cases
from benchmarks.jobs import JOBS, Score, judge, median
from benchmarks.trials import Stay, Trial, trials
from unflap.judging.tuning import DECODER, tune

TRUTH = [Stay(0, 100, "idle"), Stay(100, 500, "active"), Stay(500, 900, "idle")]
ONE_CYCLE = Trial("washer", [(0, "power", 0)], TRUTH)


@pytest.fixture
def score(reference):
    def of(name, method="unflap"):
        job = JOBS[name]
        return judge(job.ours[method], trials(reference(f"data/{name}")), job.grace)

    return of


@pytest.mark.slow
def test_a_door_and_switches_tell_home_from_away(score):
    home = score("home")
    assert home.f1 >= 0.87
    assert median(home.ends) <= 11 * 60


@pytest.mark.slow
@pytest.mark.parametrize("method", JOBS["appliances"].ours)
def test_a_cycle_is_seldom_said_to_end_early(score, method):
    washing = score("appliances", method)
    assert washing.episodes == 82
    assert washing.early <= 2
    assert washing.f1 >= 0.96
    assert median(washing.ends) <= 3 * 60


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("bed", 0.78), ("rooms", 0.95)])
def test_classes_need_no_training(score, name, least):
    assert score(name).f1 >= least


@pytest.mark.slow
@pytest.mark.parametrize("linger", [0, 60])
def test_a_house_makes_a_third_of_the_errors_of_three_minutes_and_wastes_no_more(reference, linger):
    (recorded,) = trials(reference("data/house"))
    trial = house.with_linger(recorded, linger)
    ours = house.unflap(trial)
    rooms = house.rule(trial, off_after=180)
    assert ours.errors <= sum(room.errors for room in rooms) / 3
    assert ours.waste <= sum(room.waste for room in rooms)


def test_a_pause_that_is_heard_as_an_end_counts_against_the_method():
    heard = [(101, "active"), (200, "idle"), (300, "active"), (560, "idle")]
    score = judge(lambda trial: heard, [ONE_CYCLE], grace=10)
    assert score == Score(missed=0, false=2, early=1, episodes=1, starts=[1], ends=[60])


def test_an_early_end_is_an_error_even_if_nothing_follows_it():
    score = judge(lambda trial: [(101, "active"), (200, "idle")], [ONE_CYCLE], grace=10)
    assert score == Score(missed=1, false=1, early=1, episodes=1, starts=[1], ends=[])


@pytest.mark.slow
def test_tuning_is_level_with_the_best_rival_or_ahead_on_held_out_frames(reference):
    for name, model, examples in cases(reference("data")):
        choices = tune(model, examples).choices
        found = {method: choice.held_out.measures.event_f1 for method, choice in choices.items()}
        assert found[DECODER] >= max(found.values()) - 0.01, name

"""Made-up appliances. `tests/unflapd/test_real_jobs.py` has the real ones."""

import pytest

from tests.unflapd.engine.bench import EPOCH, Bench, source
from unflapd.engine import Alert

# Watts and minutes.
DISHWASHER = [(2000, 30), (3, 4), (100, 40), (3, 24), (15, 0.5)]
WASHER = [(150, 10), (2000, 15), (3, 0.5), (200, 35)]
QUICK = [(100, 14)]


def run(bench, programme, then=2, rest=600):
    """Returns how many seconds after its end each clearing came."""
    before = len(bench.of(Alert))
    for watts, minutes in programme:
        bench.send(watts, every=0).wait(60 * minutes)
    end = EPOCH + bench.clock
    bench.send(then, every=0).wait(60 * rest).restart()
    return [round(each.decided - end) for each in bench.of(Alert)[before:] if each.state == "idle"]


@pytest.fixture
def bench():
    return Bench(source(model="cycle")).send(2)


@pytest.mark.parametrize("programme", [DISHWASHER, WASHER])
def test_it_is_patient_until_it_has_seen_two_cycles_and_never_early(bench, programme):
    assert [run(bench, programme) for _ in range(4)] == [[1800], [1800], [120], [120]]


def test_the_alert_says_how_long_the_cycle_took(bench):
    run(bench, WASHER)
    clearing = bench.of(Alert)[-1]
    assert clearing.lasted == 3630
    assert clearing.reason == "finished after 1 h: under 8 W for 30 min"


def test_a_machine_that_switches_itself_off_is_done_soon_from_the_first_cycle(bench):
    assert run(bench, WASHER, then=0) == [300]


def test_a_pause_that_ended_a_cycle_early_is_learnt(bench):
    soaking = [(100, 14), (3, 7), (2000, 30)]
    assert [len(run(bench, each)) for each in (QUICK, QUICK, soaking, soaking)] == [1, 1, 2, 1]


def test_loads_that_follow_each_other_stay_apart(bench):
    run(bench, WASHER), run(bench, WASHER)
    assert [run(bench, WASHER, rest=rest) for rest in (12, 20, 15, 28)] == [[120]] * 4


def test_a_pump_that_runs_for_seconds_is_no_cycle(bench):
    assert [run(bench, [(60, 0.6)], rest=20) for _ in range(5)] == [[]] * 5
    assert bench.alerts == []


def test_one_low_report_of_a_slow_plug_does_not_end_the_cycle(bench):
    steady = [(500, 5)] * 12
    run(bench, steady), run(bench, steady)
    assert run(bench, [*steady[1:], (3, 5), (500, 5)]) == [420]


def test_it_says_what_it_has_learnt_and_can_forget_it(bench):
    for _ in range(3):
        run(bench, DISHWASHER)
    assert bench.engine.regions["a"].view_inputs(bench.clock)[0].learnt == [
        "It knows 3 cycles, of 1 h 38 min.",
        "Their longest pause was 24 min, and began 1 h 14 min into the cycle.",
    ]
    assert run(bench.command({"relearn": True}), DISHWASHER) == [1800]


@pytest.mark.parametrize("settings", [{"unit": "kW"}, {"threshold": 0.008}])
def test_standby_in_kilowatts_is_not_taken_for_switched_off(settings):
    programme = [(watts / 1000, minutes) for watts, minutes in DISHWASHER]
    assert run(Bench(source(model="cycle", **settings)), programme, then=0) == [300]


def test_the_end_of_a_cold_rinse_says_nothing_about_a_pause_in_a_hot_wash(bench):
    run(bench, QUICK), run(bench, QUICK)
    assert run(bench, [(2000, 14), (3, 7), (200, 30)]) == [1800]


def test_a_dip_to_zero_late_in_a_pause_does_not_end_the_cycle(bench):
    for _ in range(2):
        run(bench, DISHWASHER), run(bench, DISHWASHER[:3], then=0)
    assert run(bench, [*DISHWASHER[:3], (3, 22), (0, 0.7), (3, 1.3), (15, 0.5)]) == [120]


@pytest.mark.parametrize("copies", [1, 2])
def test_one_high_report_of_a_slow_plug_starts_no_cycle(bench, copies):
    for watts in [2] * 8 + [150, 2, 2]:
        bench.send(*[watts] * copies, every=0).wait(300)
    assert bench.alerts == []
    assert bench.send(150, 150, 150, every=300).alerts == ["active"]

"""Made-up appliances. `tests/unflapd/test_real_jobs.py` has the real ones."""

from random import Random

import pytest

from tests.unflapd.engine.bench import EPOCH, Bench, source
from unflapd.engine import Alert

# Watts and minutes.
DISHWASHER = [(2000, 30), (3, 4), (100, 40), (3, 24), (15, 0.5)]
WASHER = [(150, 10), (2000, 15), (3, 0.5), (200, 35)]
QUICK = [(100, 14)]
DRIES_AT_ZERO = [(45, 10), (1900, 15), (50, 55), (1900, 15), (40, 5), (0, 40), (24, 0.7)]


def run(bench, programme, then=2, rest=600):
    """Returns how many seconds after its end each clearing came."""
    before = len(bench.of(Alert))
    for watts, minutes in programme:
        bench.send(watts, every=0).wait(60 * minutes)
    end = EPOCH + bench.clock
    bench.send(then, every=0).wait(60 * rest).restart()
    return [round(each.decided - end) for each in bench.of(Alert)[before:] if each.state == "idle"]


def machine(kind=None, **settings):
    return Bench(source(model="cycle", kind=kind, **settings)).send(2)


@pytest.fixture
def bench():
    return machine()


@pytest.mark.parametrize(
    ("kind", "programme", "idle_watts", "waits"),
    [
        ("washer", WASHER, 4, [300, 300, 150]),
        ("dryer", [(2500, 50), (150, 8)], 4, [300, 300, 150]),
        ("dishwasher", QUICK, 0, [900, 900, 150]),
        ("dishwasher", DRIES_AT_ZERO, 0, [1158, 150, 150]),
        (None, DRIES_AT_ZERO, 0, [1158, 150, 150]),
        (None, DISHWASHER, 2, [2130, 150, 150]),
        (None, WASHER, 0, [3600, 3600, 150]),
        (None, QUICK, 2, [1800, 1800, 150]),
        (None, QUICK, 0, [300, 300, 150]),
        (None, [(2000, 3)], 0, [300, 300, 300]),  # a kettle
    ],
)
def test_a_new_machine_is_never_done_early_and_soon_gets_quick(kind, programme, idle_watts, waits):
    bench = machine(kind)
    assert [run(bench, programme, then=idle_watts) for _ in waits] == [[wait] for wait in waits]


@pytest.mark.parametrize("kind", ["dishwasher", None])
@pytest.mark.parametrize("seed", range(5))
def test_a_dishwasher_with_several_programmes_is_never_done_early(kind, seed):
    random = Random(seed)
    bench = machine(kind)
    drying_watts = random.choice([0, 3])
    programmes = [(minutes, random.uniform(8, 55)) for minutes in (30, 75, 140)]
    for _ in range(12):
        washing, drying = random.choice(programmes)
        washing *= random.uniform(0.97, 1.03)
        drying *= random.uniform(0.97, 1.03)
        programme = [(60, washing), (2000, 12), (drying_watts, drying), (25, 0.5)]
        (wait,) = run(bench, programme, then=0, rest=random.uniform(70, 900))
        assert wait >= 150


@pytest.mark.parametrize(
    ("settings", "programmes", "why"),
    [
        (
            {"kind": "washer"},
            [WASHER],
            "5 min, since this is not yet a usual end, and a washer may",
        ),
        ({"kind": "washer"}, [WASHER] * 3, "2 min 30 s, since 2 cycles ended at this point before"),
        ({"kind": "dishwasher"}, [WASHER], "1 h, since it may dry for 1 h after heating"),
        ({}, [WASHER], "1 h, since it has no `kind`, and a dishwasher may dry"),
        ({}, [QUICK], "30 min, since this is not yet a usual end, and it still draws a little"),
        ({}, [DISHWASHER] * 2 + [DISHWASHER[:3]] * 3, "since it has paused for 24 min at this"),
        ({"kind": "dryer"}, [[(2000, 5)] * 12], "since its plug reports only every 5 min"),
        ({"kind": "dryer", "off_after": "20m"}, [WASHER], "20 min, since off_after asks for that"),
    ],
)
def test_the_alert_says_why_it_waited_that_long(settings, programmes, why):
    bench = machine(**settings)
    for programme in programmes:
        run(bench, programme)
    assert why in bench.of(Alert)[-1].reason


def test_the_alert_says_how_long_the_cycle_took():
    bench = machine("washer")
    run(bench, WASHER)
    clearing = bench.of(Alert)[-1]
    assert clearing.lasted == 3630
    assert clearing.reason.startswith("finished after 1 h: under 8 W for 5 min")


def test_a_machine_that_has_twice_not_dried_is_no_dishwasher(bench):
    run(bench, WASHER), run(bench, WASHER)
    assert run(bench, [(2000, 15), (200, 80)], then=0) == [300]


def test_what_it_has_learnt_is_kept_when_a_kind_is_set(bench):
    run(bench, WASHER), run(bench, WASHER)
    assert run(bench.restart(source(model="cycle", kind="washer")), WASHER) == [150]


def test_a_last_drain_is_learnt_the_first_time_that_it_comes(bench):
    run(bench, DISHWASHER[:3]), run(bench, DISHWASHER[:3])
    assert run(bench, DISHWASHER)[0] < 0
    assert run(bench, DISHWASHER) == [150]


@pytest.mark.parametrize(("kind", "waits"), [(None, [1470, 1470, 150]), ("washer", [150] * 3)])
def test_somebody_who_opens_the_door_is_not_taken_for_a_drain_for_long(kind, waits):
    bench = machine(kind)
    run(bench, WASHER), run(bench, WASHER), run(bench, [*WASHER, (2, 20), (30, 0.2)])
    assert [run(bench, WASHER) for _ in waits] == [[wait] for wait in waits]


def test_a_dryer_that_tumbles_now_and_then_is_done_before_that():
    bench = machine("dryer")
    tumbling = [(2, 15), (150, 0.5)] * 4
    assert [run(bench, [(2500, 60), *tumbling]) for _ in range(3)][-1] == [150 - 62 * 60]


def test_a_pause_that_has_passed_is_not_waited_for_again(bench):
    programme = [(2000, 100), (3, 4), (100, 2)]
    assert [run(bench, programme) for _ in range(3)][-1] == [150]


def test_a_soak_that_is_known_may_come_at_another_point():
    bench = machine("washer")
    run(bench, [(2000, 10), (3, 7), (200, 40)])
    assert run(bench, [(2000, 25), (3, 7), (200, 40)]) == [534]


def test_a_pause_that_ended_a_cycle_early_is_learnt(bench):
    soaking = [(100, 14), (3, 7), (2000, 30)]
    assert [len(run(bench, each)) for each in (QUICK, QUICK, soaking, soaking)] == [1, 1, 2, 1]


def test_loads_that_follow_each_other_stay_apart(bench):
    run(bench, WASHER), run(bench, WASHER)
    assert [run(bench, WASHER, rest=rest) for rest in (12, 20, 15, 28)] == [[150]] * 4


def test_a_pump_that_runs_for_seconds_is_no_cycle(bench):
    assert [run(bench, [(60, 0.6)], rest=20) for _ in range(5)] == [[]] * 5
    assert bench.alerts == []


def test_one_low_report_of_a_slow_plug_does_not_end_the_cycle(bench):
    steady = [(500, 5)] * 12
    run(bench, steady), run(bench, steady)
    assert run(bench, [*steady[2:], (3, 5), *steady[:2]]) == [390]


def test_a_pause_may_span_one_more_report_of_a_slow_plug_than_before():
    bench = machine("washer")
    bench.send(*[500] * 8, 3, *[500] * 6, 3, 3, *[500] * 2, every=300)
    assert bench.alerts == ["active"]


def test_it_says_what_it_has_learnt_and_can_forget_it(bench):
    for _ in range(3):
        run(bench, DISHWASHER)
    assert bench.engine.regions["a"].view_inputs(bench.clock)[0].learnt == [
        "It knows 3 cycles, of 1 h 38 min.",
        "Their longest pause was 24 min, and began 1 h 14 min into the cycle.",
    ]
    assert run(bench.command({"relearn": True}), DISHWASHER) == [2130]


@pytest.mark.parametrize("settings", [{"unit": "kW"}, {"threshold": 0.008}])
def test_a_meter_may_count_in_kilowatts(settings):
    for programme, idle_watts, wait in [(DRIES_AT_ZERO, 0, 1158), (QUICK, 2, 1800)]:
        kilowatts = [(watts / 1000, minutes) for watts, minutes in programme]
        bench = Bench(source(model="cycle", **settings))
        assert run(bench, kilowatts, then=idle_watts / 1000) == [wait]


def test_the_end_of_a_cold_rinse_says_nothing_about_a_pause_in_a_hot_wash(bench):
    run(bench, QUICK), run(bench, QUICK)
    assert run(bench, [(2000, 14), (3, 7), (200, 30)]) == [3600]


def test_a_dip_to_zero_late_in_a_pause_does_not_end_the_cycle(bench):
    for _ in range(2):
        run(bench, DISHWASHER), run(bench, DISHWASHER[:3], then=0)
    assert run(bench, [*DISHWASHER[:3], (3, 22), (0, 0.7), (3, 1.3), (15, 0.5)]) == [150]


@pytest.mark.parametrize("copies", [1, 2])
def test_one_high_report_of_a_slow_plug_starts_no_cycle(bench, copies):
    for watts in [2] * 8 + [150, 2, 2]:
        bench.send(*[watts] * copies, every=0).wait(300)
    assert bench.alerts == []
    assert bench.send(150, 150, 150, every=300).alerts == ["active"]


def test_a_dishwasher_whose_drain_falls_between_reports_is_never_done_early():
    bench = machine("dishwasher")
    for _ in range(4):
        bench.send(*[1900] * 3, *[50] * 11, *[1900] * 3, *[0] * 9, every=300)
        assert bench.alerts[-1] == "active"  # after 40 minutes of drying
        assert bench.send(*[0] * 60, every=300).alerts[-1] == "idle"


@pytest.mark.parametrize("spacing", [299, 300, 301])
def test_a_drain_that_a_slow_plug_catches_does_not_start_the_hour_again(spacing):
    bench = Bench(source(model="cycle", kind="dishwasher"))
    for _ in range(2):
        bench.send(*[0] * 60, *[1900] * 3, *[50] * 11, *[1900] * 3, *[2] * 7, 25, every=spacing)
    assert bench.send(*[0] * 7, every=spacing).alerts == ["active", "idle"] * 2

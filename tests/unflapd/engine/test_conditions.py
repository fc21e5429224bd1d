"""Inputs that let the others count."""

import pytest

from tests.unflapd.engine.bench import Bench, source
from unflap import InputError
from unflapd.engine import Alert, Availability

WINDOW = source(topic="window", region="r", on_after="2m")


def heating(**settings):
    return source(**{"topic": "heating", "region": "r", "role": "condition"} | settings)


def test_a_region_is_offline_until_its_condition_has_a_reading():
    bench = Bench(WINDOW, heating()).send("ON", topic="window").wait(600)
    (offline,) = bench.of(Availability)
    assert offline.reason == "it waits for a first reading of its condition heating"
    assert (bench.alerts, bench.states) == ([], [])
    assert bench.send("ON", topic="heating").wait(120).alerts == ["active"]


def test_a_condition_alone_neither_starts_a_region_nor_keeps_it_online():
    bench = Bench(WINDOW, heating()).send("ON", topic="heating").wait(600)
    assert (bench.alerts, bench.availability) == ([], ["offline"])
    with pytest.raises(InputError, match="no source can start 'r'"):
        Bench(heating())


@pytest.mark.parametrize(("reading", "alerts"), [("ON", ["active"]), ("OFF", [])])
def test_its_last_reading_counts_although_it_is_lost(reading, alerts):
    bench = Bench(WINDOW, heating(availability_topic="up")).send(reading, topic="heating")
    bench.send("offline", topic="up").wait(600).restart().reconnect(away=3600)
    assert bench.send("ON", topic="window").wait(600).alerts == alerts


def test_the_reasons_name_it():
    bench = Bench(WINDOW, heating()).send("ON", topic="heating").send("ON", topic="window")
    bench.wait(600).send("OFF", topic="heating")
    assert [alert.reason for alert in bench.of(Alert)] == ["window: on for 2 min", "heating: off"]
    because = bench.engine.regions["r"].explain(bench.clock)
    assert because == "its condition is not met: heating: off"


def test_it_says_how_much_of_its_own_delay_is_left():
    bench = Bench(WINDOW, heating(on_after="5m", off_after="10m")).send("ON", topic="window")

    def because():
        return bench.engine.regions["r"].explain(bench.clock)

    bench.send("ON", topic="heating").wait(60)
    assert because() == (
        "its condition is not met yet; heating: on for 1 min, so that condition is met in 4 min"
    )
    bench.wait(600).send("OFF", topic="heating").wait(120)
    assert because().endswith("; heating: off for 2 min, so that condition ends in 8 min")


def test_its_delays_are_its_own():
    bench = Bench(WINDOW, heating(on_after="5m", off_after="10m")).send("ON", topic="window")
    bench.send("ON", topic="heating").wait(998).send("OFF", topic="heating").wait(1000)
    assert bench.decided == [("active", 2 + 300 + 120), ("idle", 1001 + 600)]


def test_all_conditions_must_be_met():
    away = heating(topic="person/+", on=("not_home",))
    bench = Bench(source(topic="pir", region="r", reports="triggers", off_after="1m"), away)
    bench.send("not_home", topic="person/a").send("home", topic="person/b")
    assert bench.send("ON", topic="pir").wait(5).alerts == []
    assert bench.send("not_home", topic="person/b").send("ON", topic="pir").alerts == ["active"]


def test_a_pattern_waits_for_a_condition_that_names_its_regions_alike():
    windows = source(topic="window/{room}", region="{room}-draught", on_after="2m")
    valves = heating(topic="valve/{room}", region="{room}-draught")
    bench = Bench(windows, valves).send("ON", topic="valve/den")
    bench.send("ON", topic="window/den").send("ON", topic="window/hall").wait(600)
    assert [alert.region for alert in bench.of(Alert)] == ["den-draught"]


def test_it_ends_a_hold_and_an_input_that_was_lost_while_on():
    radar = source(topic="radar", region="r", off_after="1m", house="h", availability_topic="up")
    bench = Bench(radar, heating()).send("ON", topic="heating").send("ON", topic="radar")
    bench.send("offline", topic="up").wait(600).send("OFF", topic="heating")
    assert bench.wait(61).alerts == ["active", "idle"]


def test_a_new_condition_gives_no_all_clear_before_it_has_a_reading():
    window = source(topic="window", region="r", on_after="2m")
    heating = source(topic="heating", region="r", role="condition")
    bench = Bench(window).send("ON", topic="window").wait(600)
    assert bench.restart(window, heating).reconnect().wait(600).alerts == ["active"]
    assert bench.send("OFF", topic="heating").wait(600).alerts == ["active", "idle"]


@pytest.mark.parametrize("reports", ["changes", "triggers"])
@pytest.mark.parametrize(
    ("readings", "outage", "alerts"),
    [
        (["away ON", "pir ON", "pir OFF"], 3600, ["active", "idle"]),
        (["away ON", "pir ON", "pir OFF"], 100, []),
        (["pir ON", "away ON", "pir OFF"], 3600, []),
    ],
)
def test_its_delay_may_have_passed_in_an_outage(reports, readings, outage, alerts):
    motion = source(topic="pir", region="r", off_after="1m", reports=reports)
    away = source(topic="away", region="r", role="condition", on_after="3m")
    bench = Bench(motion, away).send("OFF", topic="away").send("OFF", topic="pir")
    bench.restart().reconnect(away=outage)
    for topic, payload in map(str.split, readings):
        bench.send(payload, topic=topic, every=0, waited=outage)
    assert bench.wait(600).alerts == alerts

"""A reason is true, and names the input and the limit that decided."""

from tests.unflapd.engine.bench import Bench, source
from unflapd.engine import Alert, NearMiss


def reasons(bench, kind=Alert):
    return [event.reason for event in bench.of(kind)]


def test_a_dip_is_not_counted_as_time_above_the_threshold():
    bench = Bench(source(threshold=10, unit="W", on_after="10s", off_after="1m")).send(0)
    bench.send(50).send(0, every=6).send(50, every=4).send(0, every=6).wait(60)
    assert reasons(bench, NearMiss) == [
        "above 10 W for 12 s out of 16 s, which makes 80% of a change"
    ]
    bench.send(50).send(0, every=6).send(50, every=2).wait(60)
    assert reasons(bench) == ["above 10 W for 12 s out of 14 s"]


def test_it_names_the_edge_of_the_band():
    bench = Bench(source(threshold=10, hysteresis=2.0, unit="W")).send(0, 50, 1)
    assert reasons(bench) == ["above 12 W", "under 8 W"]


def test_it_tells_two_fields_of_one_topic_apart():
    fields = [
        source(topic="hub", region="r", field=name, on_after="5s") for name in ("pir", "radar")
    ]
    bench = Bench(*fields).send({"pir": False, "radar": True}, topic="hub").wait(10)
    assert reasons(bench) == ["hub (radar): on for 5 s"]


def test_it_names_the_input_whose_limit_decided():
    slow = source(topic="co2", region="r", threshold=900, unit="ppm", on_after="10m")
    quick = source(topic="plug", region="r", threshold=20, unit="W", on_after="10s")
    bench = Bench(slow, quick).send(400, topic="co2").send(90, topic="plug").wait(60)
    assert reasons(bench) == ["plug: above 20 W for 10 s"]


def test_it_says_when_another_input_did_part_of_the_work():
    inputs = [source(topic=name, region="r", on_after="10s") for name in "ab"]
    bench = Bench(*inputs).send("ON", topic="a").send("ON", topic="b", every=6)
    bench.send("OFF", topic="a", every=0).wait(60)
    assert reasons(bench) == ["b: on for 4 s, together with other inputs"]


def test_a_break_that_the_rounding_would_hide_is_named():
    bench = Bench(source(on_after="10s", off_after="2h")).send("ON").send("OFF", every=60)
    bench.send("ON", every=60).send("OFF", every=0.01).wait(3 * 3600)
    assert reasons(bench)[-1] == "off for 2 h, with a brief break"


def test_a_region_whose_input_was_lost_while_off_says_what_it_waits_for():
    bench = Bench(source(topic="leak", region="r", availability_topic="bridge", off_after="1m"))
    bench.send("ON", "OFF", topic="leak").send("offline", "online", topic="bridge", every=15)
    assert bench.wait(120).alerts == ["active"]
    assert "waits for a new one" in bench.engine.regions["r"].explain(bench.clock)

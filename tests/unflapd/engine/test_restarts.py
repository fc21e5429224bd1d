import random
from collections import defaultdict

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unflapd.engine.bench import EPOCH, Bench, message, source
from unflap import coverage, load_model
from unflap.training import train
from unflapd.engine import Alert, Decided, FramesLost, Rejected
from unflapd.payloads.messages import Time


def three_ways(make_bench, messages):
    """Each region's events: in one batch, one by one, and with a restart after each."""
    whole, stepwise, restarted = make_bench(), make_bench(), make_bench()
    whole.events = whole.engine.process(messages)
    for each in messages:
        stepwise.events += stepwise.engine.process([Time(EPOCH + each.clock, each.clock)])
        stepwise.events += stepwise.engine.process([each])
        restarted.events += restarted.engine.process([each])
        restarted.restart()
    results = []
    for bench in (whole, stepwise, restarted):
        results.append(defaultdict(list))
        for event in bench.events:
            logged = isinstance(event, Rejected | FramesLost)  # on arrival, ahead of queued frames
            if isinstance(event, Alert) and event.picture is not None:
                event = msgspec.structs.replace(event, picture=event.picture.tolist())
            results[-1][type(event) if logged else event.region].append(event)
    return results


PAYLOADS = ["0", "0.4", "0.5", "0.6", "1", "nan", "ON", "OFF", "?", '{"score": 1, "end": true}']
PAYLOADS += ['{"score": 0.9, "seq": 1}', '{"score": 0.1, "seq": 3}', "online", "offline"]
PAYLOADS += ['{"score": 1, "ts": 1800000020}', '{"score": 0, "ts": 1800000050}']
PAYLOADS += ['{"score": null, "end": true}', "None"]


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("ab"),
            st.sampled_from(PAYLOADS),
            st.sampled_from([0, 0.25, 1, 7, 100]),
            st.sampled_from([{}, {}, {}, {"waited": 60}, {"retained": True}]),
        ),
        max_size=40,
    ),
    st.sampled_from(
        [
            *({}, {"on_after": "2s", "off_after": "9s"}, {"stale_after": "5s"}, {"lag": 1}),
            *({"reports": "triggers", "on_after": "2s", "off_after": "9s"},),
            *({"off_after": "8s"}, {"on_after": "2s", "reports": "samples", "scale": 1.0}),
            *({"change_over": "4s", "threshold": 0.3}, {"model": "cycle", "threshold": 0.5}),
        ]
    ),
    st.booleans(),
)
def test_batches_and_restarts_never_change_an_event(script, options, decisions):
    clock, messages = 0.0, []
    for region, payload, pause, flags in script:
        clock += pause
        topic = f"status/{region}" if payload.endswith("line") else f"unflap/{region}/frame"
        messages.append(message(payload, clock, topic, **flags))
    configured = source(decisions=decisions, availability_topic="status/{region}", **options)
    whole, stepwise, restarted = three_ways(lambda: Bench(configured), messages)
    assert whole == stepwise == restarted


@pytest.mark.parametrize("name", ["coverage", "presence", "places", "bayes"])
def test_every_scorer_survives_a_restart_after_every_frame(name):
    built_in = name in ("coverage", "presence")
    model = load_model(name) if built_in else train(name, coverage.sequences(coverage.TRAINING))
    frames = np.random.default_rng(0).normal(0.3, 0.1, (2, 80, 12, 12))
    frames[0, 40:55, 2:6, 2:6] += 1
    frames[1, 50:70, 6:10, 3:7] += 1
    messages = [
        message(frames[region, at].tolist(), at / 8, f"unflap/r{region}/frame")
        for at in range(80)
        for region in range(2)
    ]
    whole, stepwise, restarted = three_ways(
        lambda: Bench(source(decisions=True), models=[model]), messages
    )
    assert whole == stepwise == restarted
    assert sum(isinstance(event, Decided) for event in whole["r0"]) > 70
    assert name == "bayes" or any(isinstance(event, Alert) for event in whole["r1"])


def test_restart_while_active_sends_no_new_alert():
    bench = Bench().send(1, 1, 1).restart()
    bench.send(*(random.Random(n).uniform(0.45, 0.55) for n in range(30)))
    assert bench.alerts == ["active"]
    onset, clearing = bench.send(0, 0, 0).of(Alert)
    assert clearing.episode == onset.episode


@pytest.mark.parametrize("model", ["coverage", "presence"])
def test_another_model_takes_over_an_active_region(model):
    bench = Bench().send(1, 1, 1, 0.3).restart(source(model=model))
    bench.send(*np.random.default_rng(0).normal(0.3, 0.05, (100, 12, 12)).tolist())
    assert (bench.alerts, bench.reasons) == (["active", "idle"], [])
    assert bench.engine.regions["a"].frames == 104


def test_a_held_value_outlasts_new_settings_but_not_a_new_meaning():
    meter = {"field": "watts", "threshold": 2000.0, "on_after": "1h"}
    bench = Bench(source(**meter)).send({"watts": 1500, "amps": 6})
    bench.restart(source(**meter | {"threshold": 1000.0, "on_after": "1s"})).wait(5)
    assert bench.alerts == ["active"]
    frames = bench.engine.regions["a"].frames
    bench.restart(source(field="amps", threshold=10.0, on_after="1s")).wait(5)
    assert bench.engine.regions["a"].frames == frames


def test_a_reading_is_not_taken_for_one_in_a_new_unit():
    bench = Bench(source(unit="W", threshold=1000, on_after="1s")).send("500 W")
    bench.restart(source(unit="kW", threshold=1, on_after="1s")).wait(60)
    assert bench.alerts == []
    assert bench.send("1500 W").wait(1).alerts == ["active"]

import random
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unflapd.engine.bench import EPOCH, Bench, message, source
from unflap import coverage, load_model
from unflap.training import train
from unflapd.engine.events import Alert, Decided, Forgotten, Gap, Rejected


def three_ways(make_bench, messages):
    """Each region's events: in one batch, one by one, and with a restart after each."""
    whole, stepwise, restarted = make_bench(), make_bench(), make_bench()
    whole.events = whole.engine.process(messages)
    for each in messages:
        stepwise.events += stepwise.engine.advance(EPOCH + each.clock, each.clock)
        stepwise.events += stepwise.engine.process([each])
        restarted.events += restarted.engine.process([each])
        restarted.restart()
    results = []
    for bench in (whole, stepwise, restarted):
        results.append(defaultdict(list))
        for event in bench.events:
            logged = isinstance(event, Rejected | Gap)  # on arrival, ahead of queued frames
            results[-1][type(event) if logged else event.region].append(event)
    return results


PAYLOADS = ["0", "0.4", "0.5", "0.6", "1", "nan", "ON", "OFF", "?", '{"score": 1, "end": true}']
PAYLOADS += ['{"score": 0.9, "seq": 1}', '{"score": 0.1, "seq": 3}', "online", "offline"]
PAYLOADS += ['{"score": null, "end": true}', "None"]


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("ab"),
            st.sampled_from(PAYLOADS),
            st.sampled_from([0, 0.25, 1, 7, 100]),
            st.sampled_from([{}, {}, {}, {"waited": 60}]),
        ),
        max_size=40,
    ),
    st.sampled_from([{}, {"tick": "2s"}, {"stale_after": "5s"}, {"lag": 1}, {"tick": "off"}]),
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


def test_new_settings_end_the_sequence_and_keep_the_count_the_label_and_the_episode():
    bench = Bench(source(decisions=True)).send(1, 1, 1, 0.3)
    assert len(bench.of(Decided)) == 3
    bench.restart(source(decisions=True, penalty=2.0, lag=1))
    assert bench.of(Decided)[3:] == [Decided("a", 3, "active", 0, False)]
    bench.restart().send(0.5, 0.5, 0.5)
    assert bench.alerts == ["active"]
    onset, clearing = bench.send(*[0] * 5).of(Alert)
    assert (clearing.episode, clearing.previous) == (onset.episode, "active")
    assert [each.frame for each in bench.of(Decided)] == list(range(12))
    assert sum(key.startswith("#layout") for key in bench.restart().stored) == 1


@pytest.mark.parametrize("model", ["coverage", "presence"])
def test_another_model_takes_over_an_active_region(model):
    bench = Bench().send(1, 1, 1, 0.3).restart(source(model=model))
    bench.send(*np.random.default_rng(0).normal(0.3, 0.05, (100, 12, 12)).tolist())
    assert (bench.alerts, bench.reasons) == (["active", "idle"], [])
    assert bench.engine.regions["a"].frames == 104


def test_a_new_penalty_keeps_the_background():
    room = np.random.default_rng(0).normal(20, 0.2, (60, 8, 8))
    room[40:, 2:5, 2:5] += 4
    bench = Bench(source(model="presence")).send(*room[:40].tolist())
    bench.restart(source(model="presence", penalty=5.0)).send(*room[40:].tolist())
    assert bench.alerts == ["active"]


def test_a_region_that_left_the_config_is_forgotten_and_one_that_moved_is_kept():
    bench = Bench(source(topic="x", region="gone"), source(topic="y", region="moved"))
    bench.send(1, 1, topic="x").send(1, 1, topic="y").restart(source(topic="z", region="moved"))
    assert bench.of(Forgotten) == [Forgotten("gone")]
    assert bench.send(1, 1, topic="z").alerts == ["active", "active"]
    assert "gone" not in bench.restart().stored


def test_a_held_value_outlasts_new_settings_but_not_a_new_meaning():
    meter = {"field": "watts", "threshold": 2000.0, "tick": "1h"}
    bench = Bench(source(**meter)).send({"watts": 1500, "amps": 6})
    bench.restart(source(**meter | {"threshold": 1000.0, "tick": "1s"})).wait(5)
    assert bench.alerts == ["active"]
    frames = bench.engine.regions["a"].frames
    bench.restart(source(field="amps", threshold=10.0, tick="1s")).wait(5)
    assert bench.engine.regions["a"].frames == frames

"""No message stops the engine, and none touches another region."""

import io

import numpy as np
import pytest

from tests.unflapd.engine.bench import Bench, message, source
from unflap import DecoderBank, coverage
from unflap.decoding.timed import TimedDecoder
from unflap.scorers.score import Score
from unflapd.engine import Alert, Rejected
from unflapd.engine.inputs import TimedInput
from unflapd.payloads import Reader

POISON = 0.875


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def test_a_transposed_frame_is_decided_like_any_other():
    frames = [frame.T for frame in coverage.sequence(41).frames]
    saved = Bench(source(model="coverage")).send(*map(npy, frames))
    listed = Bench(source(model="coverage")).send(*(frame.tolist() for frame in frames))
    assert saved.decided == listed.decided != []


def test_missing_frames_cannot_ask_for_more_memory_than_real_ones():
    bench = Bench(source(model="presence")).send(npy(np.zeros((480, 640), np.uint8)))
    (reason,) = bench.send({"frames": [None] * 10_000}).reasons
    assert "3,072,000,000 values; the limit is" in reason


def test_the_backgrounds_of_all_regions_have_a_limit_that_spares_those_that_exist():
    bench, frame = Bench(source(model="presence"), max_pixels=150), np.zeros((8, 8)).tolist()
    for name in "abca":
        bench.send(frame, topic=f"unflap/{name}/frame")
    assert bench.reasons == [
        "the backgrounds would hold 192 pixels; set a smaller shape, or raise max_pixels"
    ]
    assert "192 pixels" in bench.restart().send(frame, topic="unflap/d/frame").reasons[-1]


@pytest.mark.parametrize(
    ("owner", "step", "poisoned", "settings"),
    [
        (Reader, "read", lambda payload: payload == b"0.875", {}),
        (Score, "costs", lambda frames, *_: POISON in frames, {}),
        (TimedInput, "judge", lambda frames, _: POISON in frames.values, {"on_after": "1s"}),
        (TimedDecoder, "reach", None, {"on_after": "1s", "scale": 1.0}),
    ],
)
def test_an_unexpected_error_costs_only_its_own_region_that_message(
    monkeypatch, owner, step, poisoned, settings
):
    real = getattr(owner, step)

    def failing(self, *arguments):
        if poisoned(*arguments) if poisoned else self.rates[0] == 2 * POISON - 1:
            raise ZeroDivisionError("injected")
        return real(self, *arguments)

    monkeypatch.setattr(owner, step, failing)
    bench = Bench(source(**settings))
    script = [(0, "a", 0), (0, "b", 0), (1, "a", POISON), (1, "b", 1), (5, "b", 1)]
    bench.events = bench.engine.process(
        [message(value, clock, f"unflap/{name}/frame") for clock, name, value in script]
    )
    (rejected,) = bench.of(Rejected)
    assert (rejected.region, "injected" in rejected.reason) == ("a", True)
    bench.clock = 5
    assert [alert.region for alert in bench.restart().send(1, 1, 1).of(Alert)] == ["b", "a"]


def test_after_an_error_in_the_decoder_its_regions_go_on_from_their_states(monkeypatch):
    bench = Bench().send(1, 1, 0.4)
    with monkeypatch.context() as patched:
        patched.setattr(DecoderBank, "push", lambda *_: 1 / 0)
        assert "ZeroDivisionError" in bench.send(1).reasons[0]
    assert bench.restart().send(0, 1, 1).alerts == ["active"]
    assert bench.send(0, 0).alerts == ["active", "idle"]


def test_an_error_in_restoring_a_region_keeps_its_episode_and_lets_the_daemon_start(monkeypatch):
    bench = Bench(source(off_after="1s")).send("ON")
    with monkeypatch.context() as patched:
        patched.setattr(TimedInput, "weigh", lambda *_: 1 / 0)
        assert "ZeroDivisionError" in bench.restart().reasons[0]
    onset, clearing = bench.send("OFF").wait(2).of(Alert)
    assert clearing.episode == onset.episode

import numpy as np
import pytest

from tests.unflapd.engine.bench import EPOCH, Bench, source
from unflap import coverage
from unflap.training import train
from unflapd.engine import Alert, Decided, FramesLost, NearMiss


def test_an_alert_belongs_to_the_frame_where_the_change_happened():
    frames = [{"score": x, "seq": 10 + n, "ts": n / 2} for n, x in enumerate([0, 0, 1, 1, 0, 0])]
    onset, clearing = Bench().send(*frames).of(Alert)
    assert (onset.state, onset.previous, onset.frame, onset.delay) == ("active", "idle", 2, 1)
    assert (onset.mark.seq, onset.mark.ts, onset.time) == (12, 1.0, EPOCH + 3)
    assert clearing.episode == onset.episode
    assert clearing.id != onset.id


def test_a_first_decision_alerts_unless_it_is_idle():
    idle, active = Bench().send(0, 0), Bench().send(1, 1)
    assert (idle.alerts, idle.states) == ([], ["idle"])
    assert [(alert.state, alert.previous) for alert in active.of(Alert)] == [("active", None)]


def test_hovering_scores_raise_no_storm():
    hovering = np.random.default_rng(1).normal(0.5, 0.05, 600).tolist()
    bench = Bench().send(*hovering, *[0.9] * 20)
    assert len(bench.alerts) <= 3
    assert bench.states[-1] == "active"


@pytest.mark.parametrize("missing", ["nan", "None", '{"score": nan}', '{"score": null}'])
def test_missing_observations_say_nothing(missing):
    assert Bench().send(*[missing] * 20).states == []
    bench = Bench().send(1, 1, *[missing] * 20, 1, 1)
    assert (bench.alerts, bench.reasons, bench.engine.stats.missing) == (["active"], [], 20)


def test_a_bare_nan_is_a_missing_grid():
    grid = np.zeros((12, 12)).tolist()
    bench = Bench(source(model="coverage")).send(grid, "nan", grid)
    assert (bench.reasons, bench.engine.regions["a"].frames) == ([], 3)


def test_a_frame_that_is_impossible_in_every_state_raises_no_alert():
    clean = np.zeros((2, 3, 3))
    clean[1, 1] = 255
    example = coverage.Example("", np.repeat(clean, 5, axis=0), np.repeat([0, 1], 5))
    model = train("bayes", [example], levels=2, epsilon=0.0)
    idle, active, stray = clean[0].tolist(), clean[1].tolist(), np.eye(3)[::-1] * 255
    bench = Bench(source(), models=[model]).send(idle, idle, stray.tolist(), idle, idle)
    assert (bench.alerts, bench.engine.stats.missing) == ([], 1)
    assert bench.send(active).alerts == ["active"]


def test_a_refused_message_changes_nothing():
    bench = Bench(source(decisions=True)).send(1, 1, 0.4)
    bench.engine.checkpoint()
    bench.send("pixels", [[1, 2], [3, 4]], {"score": 1, "seq": "x"}, b"\xff\x00", "")
    assert len(bench.reasons) == 5
    assert bench.engine.checkpoint().keys() <= {"#clock"}


def test_duplicates_restarts_and_gaps_in_seq():
    bench = Bench(source(decisions=True))
    sent = [(0, 0.1), (1, 0.2), (0, 0.1), (1, 0.2), (5, 0.0), (0, 0.05), (1, 0.0)]
    bench.send(*({"seq": seq, "score": score} for seq, score in sent))
    assert (bench.engine.stats.duplicates, bench.engine.regions["a"].frames) == (2, 5)
    assert bench.of(FramesLost) == [FramesLost("a", 3)]


def test_only_the_last_32_frames_count_for_duplicates():
    bench = Bench().send(*({"seq": seq, "score": 0} for seq in range(33)))
    assert bench.send({"seq": 1, "score": 0}).engine.stats.duplicates == 1
    assert bench.send({"seq": 0, "score": 0}).engine.stats.duplicates == 1


def test_end_decides_the_open_frames_without_forcing():
    bench = Bench(source(decisions=True)).send(0, 0.6, {"score": 0.6, "end": True})
    assert [(each.frame, each.forced) for each in bench.of(Decided)] == [
        (n, False) for n in range(3)
    ]


def test_zones_are_regions_of_their_own():
    zones = {"left": (0, 0, 12, 12), "right": (0, 12, 12, 12)}
    frame = np.full((12, 24), 0.3)
    frame[2:6, 14:18] = 0.9
    bench = Bench(source(model="coverage", zones=zones)).send(*[frame.tolist()] * 3)
    assert [(alert.region, alert.state) for alert in bench.of(Alert)] == [("a-right", "active")]
    assert "'right' does not fit" in bench.send(frame[:, :20].tolist()).reasons[0]
    assert bench.engine.regions["a-left"].frames == 3


def test_places_alerts_carry_the_box():
    model = train("places", coverage.sequences(coverage.TRAINING))
    bench = Bench(source(), models=[model]).send(*coverage.sequence(41).frames.tolist())
    assert bench.of(Alert)[0].box == coverage.box(41)


def test_two_sources_may_read_one_topic():
    first = source(topic="hub", region="a", field="x")
    bench = Bench(first, source(topic="hub", region="b", field="y"))
    bench.send(*[{"x": 1, "y": 0}] * 3, topic="hub")
    assert [alert.region for alert in bench.of(Alert)] == ["a"]


def test_a_resent_message_of_many_frames_counts_once():
    many = {"frames": [{"seq": seq, "score": 0} for seq in range(100)]}
    bench = Bench().send(many, {"seq": 100, "score": 0}, many)
    assert (bench.engine.stats.duplicates, bench.engine.regions["a"].frames) == (100, 101)


def test_an_alert_says_when_it_was_decided_how_long_the_state_lasted_and_why():
    washer = source(field="ENERGY.Power", threshold=10, on_after="25s", off_after="3m")
    bench = Bench(washer).send(*({"ENERGY": {"Power": w}} for w in (0, 500, 2)), every=1000)
    onset, clearing = bench.wait(1000).of(Alert)
    assert (onset.reason, onset.decided - onset.time) == ("above 10 W for 25 s", 25)
    assert (clearing.reason, clearing.lasted) == ("under 10 W for 3 min", 1000)
    (by_frame,) = Bench(source(threshold=80, unit="dB")).send(70, 90, 90, every=5).of(Alert)
    assert by_frame.reason == "above 80 dB, on balance, in 2 frames"
    assert by_frame.decided == EPOCH + 15


def test_a_near_miss_says_what_it_lacked():
    bench = Bench(source(threshold=10, unit="W", on_after="3m")).send(0, 50).send(0, every=25)
    assert bench.of(NearMiss) == [
        NearMiss("a", EPOCH + 2, EPOCH + 27, "above 10 W for 25 s; it needs 3 min")
    ]


def test_an_alert_on_a_grid_carries_the_frame_that_decided_it():
    frames = coverage.sequence(41).frames
    whole = {"frames": [{"pixels": frame.tolist()} for frame in frames]}
    onset = Bench(source(model="coverage")).send(whole).of(Alert)[0]
    assert np.array_equal(onset.picture, frames[onset.frame + onset.delay])


def test_a_region_keeps_its_shape_until_it_has_been_offline():
    small, large = np.random.default_rng(0).normal(20, 0.2, (2, 40, 8, 8))
    bench = Bench(source(model="presence")).send(*small[:, :4, :4].tolist(), large[0].tolist())
    assert bench.reasons == ["expected a 4x4 grid as before, found a 8x8 grid"]
    bench.wait(100).send(*large.tolist())
    assert (len(bench.reasons), bench.alerts) == (1, [])


@pytest.mark.parametrize("name", ["", "x" * 201, "bell\a", "line\nbreak"])
def test_unusable_names_are_refused(name):
    bench = Bench().send(1, topic=f"unflap/{name}/frame")
    assert "the name" in bench.reasons[0]
    assert not bench.engine.regions


@pytest.mark.parametrize("name", ["front\xa0door", "👩\u200d🍳"])
def test_a_name_may_hold_a_no_break_space_or_a_joined_emoji(name):
    assert Bench().send(1, 1, topic=f"unflap/{name}/frame").of(Alert)[0].region == name


def test_regions_beyond_the_limit_are_refused_and_the_others_go_on():
    bench = Bench(max_regions=2)
    for name in "abc" * 2:
        bench.send(1, topic=f"unflap/{name}/frame")
    assert [alert.region for alert in bench.of(Alert)] == ["a", "b"]
    assert bench.reasons == ["there are already 2 regions; raise max_regions"] * 2


def test_a_very_near_miss_does_not_read_as_enough():
    bench = Bench(source(on_after="3s")).send("OFF").send("ON").send("OFF", every=2.98).wait(60)
    (miss,) = bench.of(NearMiss)
    assert miss.reason == "on for just under the 3 s that it needs"


def test_a_count_of_zero_clears_a_threshold_of_zero():
    bench = Bench(source(threshold=0, off_after="1m")).send(0, 2, 0, every=100).wait(100)
    assert [alert.reason for alert in bench.of(Alert)] == ["above 0", "at or under 0 for 1 min"]

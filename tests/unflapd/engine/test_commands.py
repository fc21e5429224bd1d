import pytest

from tests.unflapd.engine.bench import EPOCH, Bench, source
from tests.unflapd.engine.test_gaps import room
from unflapd.engine import Alert, Disputed, State


def test_a_mute_marks_alerts_outlasts_a_restart_and_ends_by_itself():
    bench = Bench(source(off_after="1s")).send("OFF").command({"mute": "1h"})
    bench.restart().reconnect().send("ON").wait(3600)
    assert [each.muted_until for each in bench.of(State)] == [None, *[EPOCH + 3602] * 2, None]
    assert [alert.muted for alert in bench.send("OFF").wait(2).of(Alert)] == [True, False]


def test_a_mute_can_be_ended_and_a_retained_command_is_ignored():
    bench = Bench().send(0, 0).command({"mute": "1d"}).command({"mute": "off"})
    bench.command({"mute": "1d"}, retained=True)
    assert [alert.muted for alert in bench.send(1, 1).of(Alert)] == [False]


@pytest.mark.parametrize("timing", [{}, {"off_after": "5s"}])
def test_relearning_takes_in_a_moved_chair(timing):
    frames = room(200, occupied_from=40)
    bench = Bench(source(model="presence", **timing)).send(*frames[:100])
    assert bench.alerts == ["active"]
    assert bench.command({"relearn": True}).send(*frames[100:]).alerts == ["active", "idle"]


def test_an_alert_is_disputed_by_its_id_or_as_the_latest():
    bench = Bench().send(1, 1, 0, 0)
    onset, clearing = bench.of(Alert)
    bench.command({"wrong": onset.id}).command({"wrong": True})
    assert [each.alert_id for each in bench.of(Disputed)] == [onset.id, clearing.id]


@pytest.mark.parametrize(
    ("command", "region", "cause"),
    [
        ({"mute": "1h"}, "b", "there is no region 'b'"),
        ({"mute": "soon"}, "a", "mute: expected a duration"),
        ({"mute": "never"}, "a", "at most 366 d"),
        ({"mute": 60}, "a", "$.mute"),
        ({"snooze": "1h"}, "a", "unknown field `snooze`"),
        ({"mute": "1h", "relearn": True}, "a", "learns nothing"),
        ({"wrong": True}, "a", "has had no alert"),
        ({"wrong": "<b>"}, "a", "$.wrong"),
        ({}, "a", "asks for nothing"),
        (b"\xff", "a", "a command is JSON"),
    ],
)
def test_a_bad_command_is_refused_with_its_reason_and_changes_nothing(command, region, cause):
    bench = Bench().send(0, 0).restart()
    (reason,) = bench.command(command, region).reasons
    assert cause in reason
    assert bench.engine.checkpoint().keys() <= {"#clock"}

import json
import random
import re
from datetime import datetime
from pathlib import Path

import pytest

from tests.unflapd.entry_point import unflap
from tests.unflapd.history.house import DAY, WASHER, wash
from tests.unflapd.history.test_past import ARRAY, visit
from tests.unflapd.history.test_playback import REGIONS, SOURCES, act
from unflapd.config import load_config


def run(house, words):
    house.written()
    return unflap(words, "--config", house.file)


def test_history_lists_what_happened_in_order(washer):
    washer.hold("plug/state", "offline", 90).hold("plug", "\x1b[31m", 1)
    washer.hold("plug/state", "online", 0).hold("plug", 1, 1)
    lines = [re.sub(" +", " ", line[21:]) for line in run(washer, "history").out.splitlines()]
    assert lines[2:5] == [
        "washer near miss above 10 W for 25 s; it needs 3 min",
        "washer active above 10 W for 3 min",
        "washer near miss under 10 W for 4 min; it needs 5 min",
    ]
    assert [line.split()[1] for line in lines[5:]] == ["idle", "offline", "refusal", "online"]
    assert lines[-1].endswith("after 91 s")
    assert "\x1b" not in "".join(lines)


def test_history_says_how_each_input_stands_even_if_that_began_before_the_span(houses):
    source = '[[source]]\ntopic = "den/{}"\nregion = "den"\nmodel = "score"\nstale_after = "1h"\n'
    house = houses("".join(map(source.format, ("radar", "motion", "old"))) + WASHER)
    house.send("den/radar", "ON").send("den/old", "ON").send("plug", 1)
    for _ in range(40):
        house.hold("den/motion", "OFF", 1800)
    house.file.write_text(house.file.read_text().replace(source.format("old"), ""))

    inputs = run(house, "history --since 1m --json").json()["inputs"]
    assert [(input["input"], input["health"]) for input in inputs] == [
        ("den/motion", "live"), ("den/radar", "lost"), ("plug", "live"),
    ]  # fmt: skip
    moments = [datetime.fromisoformat(inputs[1][key]).timestamp() for key in ("heard", "since")]
    assert moments == pytest.approx([house.began, house.began + 3600], abs=0.01, rel=0)
    listed = run(house, "history --since 1m").out
    assert re.search(r"den +den/radar +lost +since .*: nothing has come for 1 h; last r", listed)
    assert "plug" not in listed
    assert re.search("washer +plug +live", run(house, "history --region washer").out)

    house.hold("plug/state", "offline", 60).reconnect(away=40)
    listed = run(house, "history").out
    assert re.search("washer +plug +offline +since .*: its device says", listed)
    assert re.search("broker +reconnected after 40 s", listed)


def test_a_retained_value_that_the_broker_repeats_is_no_new_reading(houses):
    house = houses().hold("plug", 1, 60)
    for _ in range(3):
        house.restart(away=10)
        house.send("plug", 1, retained=True).wait(7200)
    (plug,) = run(house, "history --json").json()["inputs"]
    heard = datetime.fromisoformat(plug["heard"]).timestamp()
    assert heard == pytest.approx(house.began, abs=0.01, rel=0)


def test_history_can_be_narrowed(washer):
    since = f"--since {2 * 86400 - 4000}s"
    (alert,) = run(washer, f"history --json --region washer {since}").json()["events"]
    assert (alert["kind"], alert["id"]) == ("alert", washer.alerts[1].id)
    assert "'dryer'" in run(washer, "history --region dryer").err
    assert "--since: expected" in run(washer, "history --since soon").err


@pytest.mark.parametrize("command", ["history", "replay --history 7d"])
def test_without_a_history_the_folder_is_named(tmp_path, monkeypatch, command):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    result = unflap(command)
    assert (result.status, f"no history in {tmp_path}" in result.err) == (2, True)


def test_replay_shows_which_alerts_would_come_go_or_move(washer):
    assert "Nothing differs from the 2 alerts" in run(washer, "replay --history 7d").out
    shown = run(washer, "replay --history 7d --set on_after=10s").out
    assert "2 would come, 0 would go and 1 would move; 1 would stay" in shown
    assert re.search(r"active .* would move +2 min 50 s earlier", shown)


@pytest.mark.parametrize("seed", [10, 11])
def test_replay_of_a_part_agrees_with_what_was_published_and_with_offline(houses, seed, tmp_path):
    house, chance = houses(SOURCES + ARRAY), random.Random(seed)
    for count in range(700):
        act(house, chance)
        if count % 300 == 0:
            visit(house)
    page = tmp_path / "page.html"
    summary = run(house, f"replay --history {2 * 86400 - 9000}s --json --html {page}")
    summary = json.loads(summary.out)
    difference = summary["difference"]
    assert (difference["come"], difference["go"], difference["move"]) == ([], [], [])
    assert 0 < difference["same"] == summary["alerts"] < len(house.alerts)
    assert (summary["unforced_mismatches"], len(summary["regions"])) == (0, len(REGIONS) + 1)


async def test_labels_from_the_page_judge_a_replay(washer):
    assert "needs labels" in run(washer, "replay --history 7d --min-f1 1").err
    await washer.past.mark_missed("washer", washer.began + 600, washer.began + 625)
    assert run(washer, "replay --history 7d --min-f1 1").status == 1
    assert run(washer, "replay --history 7d --min-f1 1 --set on_after=10s").status == 0
    await washer.past.mark_wrong("washer", washer.alerts[0].id)
    assert run(washer, "replay --history 7d --json").json()["online"]["event_f1"] == 0


def test_a_source_that_now_reads_another_field_is_named(washer):
    washer.file.write_text(f'state_dir = "state"\n{WASHER}field = "power"')
    result = run(washer, "replay --history 7d")
    assert (result.status, "no source reads plug as it was recorded" in result.err) == (2, True)


def test_replay_says_when_the_daemon_s_own_settings_changed(washer):
    washer.file.write_text(washer.file.read_text().replace("3m", "10s"))
    washer.config = load_config(washer.file)
    washer.restart(away=1)
    note = run(washer.hold("plug", 1, 1), "replay --history 7d").err
    assert "so earlier alerts may have come from other settings" in note


def test_the_manual_s_commands_run(houses, monkeypatch, tmp_path):
    house = houses().hold("plug", 300, 25).hold("plug", 1, 600).hold("plug", 900, 900)
    house.hold("plug", 1, 900).written()
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[3] / "docs/replay.md").read_text()
    commands = re.findall(
        r"^unflap ((?:history|replay --history).*?) *(?:#.*)?$", page, re.MULTILINE
    )
    assert len(commands) >= 4
    assert [unflap(command).status for command in commands] == [0] * len(commands)


def test_replay_has_a_region_that_has_only_repeated_itself_since_an_outage(houses):
    house = houses().hold("plug", 900, 600)
    house.restart(away=40 * 3600)
    for _ in range(10):
        house.hold("plug", 900, 600)
    for span in ("2d", "1d", "7h"):
        result = run(house, f"replay --history {span} --json")
        assert (result.status, [*result.json()["regions"]]) == (0, ["washer"])


def test_a_topic_cannot_add_a_line_to_the_listing(houses):
    house = houses('[[source]]\ntopic = "a/{region}"\nmodel = "score"').hold("a/b\nc", 1, 1)
    (refusal,) = (line for line in run(house, "history").out.splitlines() if "started" not in line)
    assert "a/b\\nc: " in refusal


def test_replay_says_how_much_it_covered_quiet_hours_included_and_outages_not(houses):
    house = wash(houses(), 1)
    for _ in range(20):
        house.wait(3600)
    house.restart(away=5 * 3600)
    wash(house, 2)
    covered = run(house, "replay --history 7d --json").json()["covered"]
    span = [datetime.fromisoformat(covered[key]).timestamp() for key in ("start", "end")]
    assert span == pytest.approx([house.began, house.time], abs=0.01, rel=0)
    assert (covered["seconds"], covered["asked"]) == (pytest.approx(84_000), 7 * DAY)
    assert "covers 23 h 20 min of the last 7 d, from " in run(house, "replay --history 7d").out

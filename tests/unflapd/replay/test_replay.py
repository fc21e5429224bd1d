import asyncio
import base64
import gzip
import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.ports import free_port
from tests.unflapd.entry_point import unflap
from tests.unflapd.runtime.test_daemon import retained
from unflap import coverage
from unflapd.tools.replay import comparison

STABILIZED = {"accuracy": 0.8611, "flips": 71, "episodes": 37, "matched": 29, "event_f1": 0.7945}
DEFAULTS = {
    "sequences": 36, "frames": 432, "mismatches": 0, "unforced_mismatches": 0, "forced": 0,
    "mean_delay": 0.053, "max_delay": 2, "alerts": 72, "truth": {"flips": 71, "episodes": 36},
    "offline": STABILIZED, "online": STABILIZED,
}  # fmt: skip
START = 1_767_322_800.0
EPISODE = [0] * 10 + [1] * 10 + [0] * 10
MOTION = '[[source]]\ntopic = "motion"\nregion = "hall"\nmodel = "score"\noff_after = "2m"\n'


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def capture(*readings):
    """1,000 seconds of a motion sensor, and its config."""
    heard = [
        {"time": START + at, "clock": at, "topic": "motion", "text": word} for at, word in readings
    ]
    Path("in.jsonl").write_text(
        "\n".join(map(json.dumps, [*heard, {"time": START + 1000, "clock": 1000}]))
    )
    Path("new.toml").write_text(MOTION)


def test_online_equals_offline_on_the_test_sequences():
    summary = unflap("replay --json").json()
    assert summary.items() >= DEFAULTS.items()
    assert (summary["majority"]["accuracy"], summary["majority"]["flips"]) == (0.7014, 0)
    assert (summary["independent"]["accuracy"], summary["independent"]["flips"]) == (0.8634, 99)


def test_a_short_lag_fails_shows_where_and_names_the_cure():
    result = unflap("replay --lag 0")
    assert result.status == 1
    assert "8 mismatches in 432 frames" in result.out
    assert "smallest lag that removes them is 1" in result.out
    assert "offline      000000110000\n    online       000000011000" in result.out
    assert json.loads(unflap("replay --penalty 4 --lag 1 --json").out)["sufficient_lag"] == 6


def test_a_decoder_that_disagreed_would_be_called_a_bug(monkeypatch):
    monkeypatch.setattr(comparison, "offline", lambda track, model: np.zeros(track.length, int))
    result = unflap("replay")
    assert (result.status, "That is a bug" in result.out) == (1, True)


def test_the_sweep_shows_penalties_against_lags():
    rows = {row["penalty"]: row for row in unflap("replay --sweep --json").json()["sweep"]}
    assert [*rows] == [0, 0.05, 0.15, 0.4, 1, 4]
    assert (rows[0.4]["accuracy"], rows[0.4]["flips"]) == (0.8472, 45)
    outcomes = [(each["mismatches"], each["forced"]) for each in rows[0.4]["lags"]]
    assert outcomes == [(32, 65), (8, 14), (2, 3), (0, 0)]
    assert "38/139" in unflap("replay --sweep").out


def test_decisions_are_written_for_every_frame():
    unflap("replay --lag 0 --decisions out.jsonl")
    written = lines("out.jsonl")
    assert written[0].keys() == {"region", "frame", "online", "offline", "forced"}
    assert len(written) == 432
    assert sum(line["online"] != line["offline"] for line in written) == 8
    assert sum(line["forced"] for line in written) == 22


def test_a_file_of_the_same_sequences_gives_the_same_figures():
    examples = coverage.sequences(coverage.TEST)
    np.savez("a.npz", frames=[e.frames for e in examples], labels=[e.labels for e in examples])
    ours, theirs = (json.loads(unflap(f"replay {n} --lag 0 --json").out) for n in ("a.npz", ""))
    assert [*ours.pop("regions").values()] == [*theirs.pop("regions").values()]
    assert ours == theirs


def test_each_file_starts_fresh_regions_and_labels_are_optional():
    for name in ("a.jsonl", "b.jsonl"):
        Path(name).write_text('{"region": "hall", "score": 1}\n' * 3)
    summary = unflap("replay a.jsonl b.jsonl --model score --json --decisions d.jsonl").json()
    assert (summary["sequences"], summary["alerts"], summary["online"]["episodes"]) == (2, 2, 2)
    assert summary["online"]["accuracy"] is summary["truth"]["flips"] is None
    assert {line["region"] for line in lines("d.jsonl")} == {"hall", "hall#2"}


def test_a_region_that_repeats_takes_no_other_region_s_name():
    rows = (json.dumps({"region": name, "score": 1}) + "\n" for name in ("a", "a-2", "a-3", "a-4"))
    Path("a.jsonl").write_text("".join(rows))
    assert (
        len(unflap("replay a.jsonl a.jsonl a.jsonl --model score --json").json()["regions"]) == 12
    )


def test_frames_alone_hold_their_verdict_through_missing_frames():
    Path("a.csv").write_text("score,label\n" + "nan,1\n1,1\n" * 10)
    alone = unflap("replay a.csv --model score --json").json()["independent"]
    assert (alone["flips"], alone["accuracy"]) == (0, 1)


def test_min_f1_fails_a_config_that_misses_and_figures_come_by_region():
    rows = (f"{name},{peak * on},{on}\n" for name, peak in (("a", 1), ("b", 0.2)) for on in EPISODE)
    Path("a.csv").write_text("region,score,label\n" + "".join(rows))
    regions = unflap("replay a.csv --model score --min-f1 0.6 --json").json()["regions"]
    assert [(own["alerts"], own["online"]["event_f1"]) for own in regions.values()] == [
        (2, 1),
        (0, 0),
    ]
    result = unflap("replay a.csv --model score --min-f1 0.7")
    assert (result.status, "0.6667 is under 0.7" in result.err) == (1, True)
    assert re.search(r"By region.*\bb .*\ba ", result.out, re.DOTALL)


def test_against_shows_what_another_config_would_have_done():
    capture((0, "OFF"), (10, "ON"), (40, "OFF"), (100, "ON"), (130, "OFF"))
    Path("old.toml").write_text(MOTION.replace("2m", "10s"))
    found = unflap("replay in.jsonl --config new.toml --against old.toml --json").json()
    difference = found["difference"]
    assert [(each["state"], each["time"][14:19]) for each in difference["go"]] == [
        ("idle", "00:40"), ("active", "01:40"),
    ]  # fmt: skip
    assert (difference["come"], len(difference["move"]), difference["same"]) == ([], 1, 1)
    assert "1 min 50 s later" in unflap("replay in.jsonl --config new.toml --against old.toml").out


def test_a_labelled_episode_in_which_a_timed_sensor_said_nothing_is_missed():
    capture((0, "OFF"), (10, "ON"), (40, "OFF"))
    Path("spans.csv").write_text("start,end\n10s,40s\n300s,400s\n")
    online = unflap("replay in.jsonl --config new.toml --intervals spans.csv --json").json()[
        "online"
    ]
    assert (online["event_f1"], online["accuracy"]) == (0.6667, 0.9)


def judged(spans, options=""):
    Path("spans.csv").write_text("start,end\n" + spans)
    return unflap(f"replay in.jsonl --config new.toml --intervals spans.csv {options}")


def test_a_replay_that_lost_every_alert_begins_and_ends_by_saying_so():
    capture((0, "OFF"), (10, "ON"), (40, "OFF"))
    result = judged("10s,40s\n300s,400s\n", "--set on_after=1m")
    shown = result.out.splitlines()
    assert shown[0] == shown[-1] == "0 alerts; 2 of 2 labelled episodes missed, and 0 false."
    assert (result.status, "Online equals offline" in result.out) == (0, True)
    assert judged("10s,40s\n", "--set on_after=1m --max-delay 1h").status == 1


def test_delays_are_in_seconds_from_the_labelled_start_and_end():
    capture((0, "OFF"), (10, "ON"), (40, "OFF"), (300, "ON"), (400, "OFF"))
    spans = "8s,45s\n280s,390s\n"
    summary = judged(spans, "--set on_after=5s --json").json()
    assert summary["start_delay_s"] == {"median": 16, "mean": 16, "max": 25}
    assert summary["end_delay_s"] == {"median": 122.5, "mean": 122.5, "max": 130}
    assert (summary["max_delay_s"], summary["start_delay"]) == (120, None)
    shown = judged(spans, "--set on_after=5s").out
    assert "16 s after the start (median), and 25 s at most" in shown

    assert judged(spans, "--set on_after=5s --max-delay 25s").status == 0
    result = judged(spans, "--set on_after=5s --max-delay 24s")
    assert (result.status, "1 alert came later than 24 s" in result.err) == (1, True)
    assert "the slowest, of" in result.err
    result = judged(spans, "--max-delay 24")
    assert (result.status, "such as 24s" in result.err) == (2, True)


def test_without_times_delays_are_in_frames():
    rows = zip([0, 0, *EPISODE], [*EPISODE, 0, 0], strict=True)
    Path("a.csv").write_text("score,label\n" + "".join(f"{x},{y}\n" for x, y in rows))
    command = "replay a.csv --model score --penalty 0"
    summary = unflap(f"{command} --json").json()
    assert summary["start_delay"]["max"] == summary["end_delay"]["max"] == 2
    assert summary["start_delay_s"] is summary["max_delay_s"] is None
    statuses = [unflap(f"{command} --max-delay {limit}").status for limit in (2, 1, "2s", "soon")]
    assert statuses == [0, 1, 2, 2]


@pytest.mark.parametrize(
    ("readings", "spans", "errors", "end_delay"),
    [
        ([10, 40, 300, 400], "10s,400s", ["early", "false"], None),
        ([10, 400], "10s,100s\n200s,400s", ["missed"], 120),
        ([10], "10s,100s", ["unended"], None),
    ],
)
def test_an_episode_that_is_split_joined_or_stuck_says_so(readings, spans, errors, end_delay):
    capture((0, "OFF"), *zip(readings, ["ON", "OFF"] * 2, strict=False))
    hall = judged(spans, "--json").json()["regions"]["hall"]
    assert [error["kind"] for error in hall["errors"]] == errors
    assert all(hall[kind] == 1 for kind in errors)
    assert (hall["end_delay_s"] or {}).get("max") == end_delay


def test_an_episode_that_only_the_end_of_a_capture_decides_had_no_alert_and_is_missed():
    capture((0, "OFF"), (10, "ON"), (40, "OFF"), (985, "ON"))
    summary = judged("10s,40s\n985s,1000s", "--set on_after=20s --json").json()
    assert (summary["alerts"], summary["missed"], summary["start_delay_s"]["max"]) == (2, 1, 20)


def test_with_labels_the_other_config_is_judged_too():
    capture((0, "OFF"), (10, "ON"), (40, "OFF"), (100, "ON"), (130, "OFF"))
    Path("old.toml").write_text(MOTION.replace("2m", "10s"))
    summary = judged("10s,130s", "--against old.toml --json").json()
    assert (summary["false"], summary["against"]["false"]) == (0, 1)


def test_a_time_without_a_date_reads_as_days_and_a_clock():
    Path("a.csv").write_text("time_s,value\n0,0\n1203340,1\n1203400,1\n")
    assert "13 d 22:15:45 " in unflap("replay a.csv --model score --set on_after=5s").out


def test_a_timed_region_s_frames_are_its_readings():
    capture((0, "OFF"), (5, "OFF"), (10, "ON"), (20, "ON"), (40, "OFF"), (500, "OFF"))
    assert (
        unflap("replay in.jsonl --config new.toml --decisions d.jsonl --json").json()["frames"] == 6
    )
    decided = [(line["frame"], line["online"] == "active") for line in lines("d.jsonl")]
    assert decided == list(enumerate([False, False, True, True, False, False]))


@pytest.mark.parametrize(
    "option", ["--sweep", "--broker embedded", "--min-f1 0.5", "--max-delay 5s"]
)
def test_an_option_that_cannot_apply_says_why(option):
    capture((0, "ON"))
    result = unflap(f"replay in.jsonl --config new.toml {option}")
    assert (result.status, option.split()[0] in result.err) == (2, True)


def test_the_topics_of_a_log_are_its_regions_unless_there_is_a_config():
    Path("a.log").write_text("hall/score 0.9\nshed/score 0.1\n" * 5)
    assert [*unflap("replay a.log --model score --json").json()["regions"]] == [
        "hall_score", "shed_score",
    ]  # fmt: skip
    Path("new.toml").write_text(MOTION)
    error = unflap("replay a.log --config new.toml").err
    assert "its topics are hall/score, shed/score, and the sources read motion\n" in error


def page(command):
    assert unflap(f"replay {command} --html out.html").status < 2
    packed = re.search(r'id="data"[^>]*>([^<]*)<', Path("out.html").read_text())[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def bands(found, key="state"):
    return [(band["start"], band["end"], band[key]) for band in found]


def test_the_page_draws_no_missing_frame_as_idle_and_no_open_episode_as_decided():
    scores = ["nan"] * 3 + [0] * 5 + [1] * 5 + [0] * 5 + ["nan"] * 2 + [0] * 2 + [1]
    Path("a.csv").write_text("score\n" + "\n".join(map(str, scores)))
    report = page("a.csv --model score")
    (region,) = report["regions"]
    assert (report["title"], region["axis"]) == ("a.csv, score", "frame")
    assert bands(region["states"]) == [(3, 8, "idle"), (8, 13, "active"), (13, 22, "idle")]
    assert bands(region["gaps"], "reason") == [(0, 3, "missing"), (18, 20, "missing")]
    assert bands(region["undecided"]) == [(22, 23, "active")]
    # The file's end decides the last one, which `--json` counts too.
    assert [alert["time"] for alert in region["alerts"]] == [8, 13, 22]
    assert unflap("replay a.csv --model score --json").json()["alerts"] == 3
    assert [finding["kind"] for finding in report["findings"]] == ["undecided"]


def test_the_page_lists_what_went_wrong_with_its_cause_and_has_pictures():
    report = page("--lag 0")
    online = report["summary"]["online"]
    kinds = Counter(finding["kind"] for finding in report["findings"])
    assert (kinds["missed"], kinds["false"]) == (
        36 - online["matched"],
        online["episodes"] - online["matched"],
    )
    mismatches = [each for each in report["findings"] if each["kind"] == "mismatch"]
    assert sum(each["end"] - each["start"] for each in mismatches) == 8
    assert all("the lag of 0 frames ran out" in each["reason"] for each in mismatches)
    alert = next(alert for region in report["regions"] for alert in region["alerts"])
    assert np.shape(report["pictures"][alert["id"]]["values"]) == (12, 12)


def test_the_page_keeps_a_short_episode_whole_in_a_long_recording():
    scores = np.zeros(50_000)
    scores[31_234:31_239] = [0.9, 0.95, 1, 0.91, 0.92]
    np.savez("a.npz", frames=scores)
    (readings,) = page("a.npz --model score")["regions"][0]["inputs"]
    at = readings["t"].index(31_234)
    assert readings["last"][at : at + 6] == [0.9, 0.95, 1, 0.91, 0.92, 0]
    assert len(readings["t"]) < 4000


def test_the_page_keeps_a_timed_region_s_steady_readings_whole_around_a_miss():
    rows = (f"{at},{at % 7 / 100},{15_000 <= at < 15_010:d}\n" for at in range(20_000))
    Path("a.csv").write_text("time_s,value,label\n" + "".join(rows))
    (readings,) = page("a.csv --model score --set off_after=5s")["regions"][0]["inputs"]
    assert {*range(14_970, 15_040)} < {*readings["t"]}
    assert len(readings["t"]) < 4000


def test_the_page_of_a_timed_region_has_its_readings_level_and_reasons():
    capture((0, "OFF"), (10, "ON"), (40, "OFF"), (100, "ON"), (130, "OFF"))
    (region,) = page("in.jsonl --config new.toml")["regions"]
    assert region["inputs"][0]["last"] == [0, 1, 0, 1, 0]
    assert np.interp(START + 70, region["level"]["t"], region["level"]["last"]) == 0.75
    assert bands(region["states"])[1] == (START + 10, START + 130, "active")
    assert region["alerts"][1]["reason"] == "off for 2 min"
    assert region["near_misses"][0]["reason"] == "off for 1 min; it needs 2 min"


def test_sequences_that_end_inside_a_file_are_decoded_apart():
    chance = np.random.default_rng(0)
    rows = zip(chance.random(30_000).round(1), chance.random(30_000) < 0.01, strict=True)
    frames = ({"region": f"r{n % 3}", "score": x, "end": bool(e)} for n, (x, e) in enumerate(rows))
    Path("a.jsonl").write_text("\n".join(map(json.dumps, frames)))
    summary = json.loads(unflap("replay a.jsonl --model score --lag 3 --json").out)
    assert summary["sequences"] > 250
    assert summary["mismatches"] > summary["unforced_mismatches"] == 0
    lag = summary["sufficient_lag"]
    assert unflap(f"replay a.jsonl --model score --lag {lag}").status == 0
    assert unflap(f"replay a.jsonl --model score --lag {lag - 1}").status == 1


async def test_frames_really_cross_the_broker_and_leave_nothing_behind(broker, peers):
    peer = await peers(broker.port, ["#"])
    result = await asyncio.to_thread(unflap, f"replay --json --broker {broker.url}")
    assert result.json().items() >= DEFAULTS.items()
    frames = [topic for topic in list(peer.seen) if "/frame/" in topic]
    assert len(frames) == 36
    assert all(topic.startswith("unflap-replay-") for topic in list(peer.seen))
    assert await retained(peers, broker.port, ["#"]) == {}


@pytest.mark.slow
@pytest.mark.parametrize("settings", ["--lag 0", "--model presence"])
def test_a_stock_mosquitto_changes_no_figure(mosquitto, settings):
    examples = coverage.sequences(range(60, 260))
    np.savez("a.npz", frames=[e.frames for e in examples], labels=[e.labels for e in examples])
    command = f"replay a.npz --json {settings}"
    assert unflap(f"{command} --broker {mosquitto().url}").out == unflap(command).out != ""


def test_a_broker_that_is_not_there_fails_the_run():
    result = unflap(f"replay --broker mqtt://127.0.0.1:{free_port()}")
    assert (result.status, result.err.count("\n"), "cannot connect" in result.err) == (1, 1, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.npz", "absent.npz"),
        ("--lag -1", "lag must be"),
        ("--penalty nan", "penalty must be"),
        ("--model score", "takes a number"),
        ("--set penalti=1", "'penalty'"),
        ("a.jsonl --model coverage", "takes a 12x12 grid, found a number"),
        ("a.jsonl --model score", "the label 'cat'"),
        ("a.jsonl --decisions a.jsonl", "also an input"),
    ],
)
def test_bad_input_gets_one_clear_message(arguments, cause):
    Path("a.jsonl").write_text('{"score": 1, "label": "cat"}\n')
    result = unflap(f"replay {arguments}")
    assert (result.status, result.out) == (2, "")
    assert cause in result.err.splitlines()[-1]


def test_a_file_that_the_default_model_can_read_is_not_told_to_set_another():
    np.savez("12x12.npz", frames=np.zeros((3, 12, 12)))
    ran = unflap("replay 12x12.npz --set zones={left=[0,0,20,20]}")
    assert ran.status == 2
    assert "set model" not in ran.err

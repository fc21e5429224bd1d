import asyncio
import json
from pathlib import Path

import numpy as np
import pytest

from tests.unflapd.entry_point import unflap
from tests.unflapd.runtime.test_daemon import retained
from unflap import coverage
from unflapd.mqtt.embedded import free_port
from unflapd.tools.replay import comparison

STABILIZED = {"accuracy": 0.8611, "flips": 71, "episodes": 37, "matched": 29, "event_f1": 0.7945}
DEFAULTS = {
    "sequences": 36, "frames": 432, "mismatches": 0, "unforced_mismatches": 0, "forced": 0,
    "mean_delay": 0.053, "max_delay": 2, "alerts": 72, "truth": {"flips": 71, "episodes": 36},
    "offline": STABILIZED, "online": STABILIZED,
}  # fmt: skip


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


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
    assert unflap("replay a.npz --lag 0 --json").out == unflap("replay --lag 0 --json").out


def test_each_file_starts_fresh_regions_and_labels_are_optional():
    for name in ("a.jsonl", "b.jsonl"):
        Path(name).write_text('{"region": "hall", "score": 1}\n' * 3)
    summary = unflap("replay a.jsonl b.jsonl --model score --json --decisions d.jsonl").json()
    assert (summary["sequences"], summary["alerts"], summary["online"]["episodes"]) == (2, 2, 2)
    assert summary["online"]["accuracy"] is summary["truth"]["flips"] is None
    assert len({line["region"] for line in lines("d.jsonl")}) == 2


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
        ("a.jsonl", "takes a 12x12 grid, found a number"),
        ("a.jsonl --model score", "the label 'cat'"),
        ("a.jsonl --decisions a.jsonl", "also an input"),
    ],
)
def test_bad_input_gets_one_clear_message(arguments, cause):
    Path("a.jsonl").write_text('{"score": 1, "label": "cat"}\n')
    result = unflap(f"replay {arguments}")
    assert (result.status, result.out) == (2, "")
    assert cause in result.err.splitlines()[-1]

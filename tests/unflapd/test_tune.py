import tomllib
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tests.unflapd.entry_point import unflap
from unflap import load_model
from unflapd.tools.train import progress


@pytest.fixture(autouse=True)
def folder_with_a_recording(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = np.arange(2000) // 40 % 2
    watts = 20 + 100 * truth + np.random.default_rng(0).normal(0, 70, 2000)
    np.savetxt("pump.csv", np.column_stack([watts, truth]), "%d", ",", header="w,on", comments="")


PUMP = "pump.csv --label on --model score"


def test_without_a_recording_it_tunes_coverage_and_shows_both_baselines():
    report = unflap("tune --json").json()
    assert (report["sequences"], report["frames"]) == (24, 288)
    assert report["methods"].keys() == {"unflap", "hysteresis", "on/off delays"}
    assert report["methods"]["unflap"]["held_out"]["event_f1"] > report["untuned"]["event_f1"]


def test_the_written_model_replays_with_the_figures_that_tuning_gave():
    report = unflap(f"tune {PUMP} --out m.json --json").json()
    assert 20 < report["threshold"] == load_model("m.json").scorer.threshold < 120
    replayed = unflap("replay pump.csv --label on --model m.json --json").json()
    fitted = report["methods"]["unflap"]["fitted"]
    assert replayed["mismatches"] == 0
    assert replayed["online"] == {key: fitted[key] for key in replayed["online"]}


def pasted(report):
    return report.split("For your [[source]]:")[1]


def test_the_settings_that_are_printed_beside_a_model_are_its_own():
    printed = tomllib.loads(pasted(unflap(f"tune {PUMP} --out m.json").out))
    assert load_model("score").replace(**printed).to_json() == Path("m.json").read_bytes()


def test_a_limit_on_the_delay_is_met_and_agrees_with_the_trade_off():
    free = unflap(f"tune {PUMP} --json").json()
    limited = unflap(f"tune {PUMP} --json --max-delay 2").json()
    assert free["methods"]["unflap"]["fitted"]["onset_delay"] > 2
    assert limited["methods"]["unflap"]["fitted"]["onset_delay"] <= 2
    assert {"max_delay": 2, "methods": limited["methods"]} in free["trade_off"]


def test_the_command_line_fixes_a_setting_but_a_config_file_does_not():
    Path("c.toml").write_text('[[source]]\nmodel = "score"\npenalty = 0.1')
    report = unflap("tune pump.csv --label on --config c.toml --lag 3 --set threshold=75 --json")
    report = report.json()
    assert (report["lag"], report["threshold"]) == (3, 75)
    assert report["penalty"] > 0.1


def test_it_says_so_when_a_baseline_wins():
    assert "on/off delays" in unflap(f"tune {PUMP} --penalty 0").out.split("Best on")[1]
    assert "ahead of unflap" not in unflap(f"tune {PUMP}").out


def test_it_draws_the_trade_off():
    pytest.importorskip("matplotlib")
    assert unflap(f"tune {PUMP} --plot trade.png").status == 0
    colours = {colour for _, colour in Image.open("trade.png").convert("RGB").getcolors(2**20)}
    assert {(31, 119, 180), (255, 127, 14), (44, 160, 44)} <= colours  # a line for each method


def test_a_long_run_logs_its_progress_apart_from_the_result(monkeypatch):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=count().__next__))
    ran = unflap("tune --json")
    assert ran.json()["frames"] == 288
    assert "tuning: 100%" in ran.err
    assert "through the engine" in ran.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("pump.csv --columns w --model score", "needs labelled frames"),
        ("pump.csv --label on --model coverage", "12x12 grid"),
        ("--model score", "takes a number"),
        ("--max-delay -1", "0 or more"),
        ("--plot trade.txt", ".png, .svg, .pdf"),
        ("--out .", "it is a folder"),
        ("--model pump.csv", "not a usable model file"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, cause):
    ran = unflap(f"tune {arguments}")
    assert (ran.status, ran.out) == (2, "")
    assert cause in ran.err

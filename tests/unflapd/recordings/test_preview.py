import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.unflapd.entry_point import unflap

HISTORY = "entity_id,state,last_changed\n" + "".join(
    f"binary_sensor.shed,{state},2027-01-04T0{hour}:00:00.000Z\n"
    for hour, state in enumerate(["unavailable", "off", "on", "off"])
)
LOG = "".join(f"shed/motion {state}\n" for state in ["OFF"] * 3 + ["ON"] * 3 + ["OFF"] * 3)


def grids(side):
    frames = np.random.default_rng(0).normal(0.3, 0.01, (60, side, side))
    frames[30:45, 2:6, 2:6] += 0.6
    return "".join(json.dumps({"pixels": frame.tolist()}) + "\n" for frame in frames)


@pytest.mark.parametrize(
    ("name", "text", "model"),
    [
        ("history.csv", HISTORY, "score"),
        ("traffic.log", LOG, "score"),
        ("thermal.jsonl", grids(8), "presence"),
        ("usual.jsonl", grids(12), "coverage"),
    ],
    ids=lambda value: value[:13],
)
def test_without_a_model_replay_takes_one_that_reads_the_file(tmp_path, name, text, model):
    (tmp_path / name).write_text(text)
    ran = unflap("replay --json", tmp_path / name)
    assert ran.json() == unflap(f"replay --json --model {model}", tmp_path / name).json()
    assert ran.json()["alerts"] == 2
    assert (f"took the model {model}" in ran.err) == (model != "coverage")


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    (tmp_path / "a.csv").write_text("region,score\n" + "Küche,1\n" * 3, "utf-8")
    command = [sys.executable, "-m", "unflapd", "replay", tmp_path / "a.csv"]
    ran = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert (ran.returncode, b"K\\xfcche" in ran.stdout) == (0, True)


@pytest.mark.parametrize("name", ["living\u00a0room", "👩\u200d🔬"])
def test_a_name_with_a_no_break_space_or_a_joined_emoji_is_shown_as_it_is(tmp_path, name):
    (tmp_path / "a.csv").write_text("region,score\n" + f"{name},1\n" * 3, "utf-8")
    assert name in unflap("replay", tmp_path / "a.csv").out

"""A house of switches and numbers loads only what it needs."""

import json
import re
import subprocess
import sys

import numpy as np

HOUSE = '[[source]]\nmodel = "score"\noff_after = "2m"'
HEAVY = {"numba", "typer", "pydantic", "rich", "aiohttp", "PIL", "apprise", "amqtt", "nats"}


async def test_a_house_runs_without_the_heavy_libraries(broker, daemons, peers):
    peer = await peers(broker.port)
    daemon = await daemons(broker.url, HOUSE, {"PYTHONVERBOSE": "1"}).start()
    peer.send("hall", "ON")
    await peer.expect("unflap/hall/alert")
    imported = set(re.findall(r"^import '(\w+)", "".join(daemon.lines), re.MULTILINE))
    assert imported & {"numpy", *HEAVY} == {"numpy"}


async def test_a_thermal_array_runs_without_numba(broker, daemons, peers):
    peer = await peers(broker.port)
    config = '[[source]]\nmodel = "presence"'
    daemon = await daemons(broker.url, config, {"PYTHONVERBOSE": "1"}).start()
    frames = np.random.default_rng(0).normal(21, 0.3, (100, 24, 32))
    frames[80:, 5:10, 5:10] += 5
    for frame in frames:
        peer.publish("unflap/bed/frame", json.dumps({"pixels": frame.round(2).tolist()}))
    await peer.expect("unflap/bed/alert")
    imported = set(re.findall(r"^import '(\w+)", "".join(daemon.lines), re.MULTILINE))
    assert imported & {"numpy", "numba"} == {"numpy"}


def test_run_answers_alike_whichever_way_its_options_are_written(tmp_path):
    def complaint(*options):
        command = [sys.executable, "-m", "unflapd", "run", *options]
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        return result.returncode, result.stderr

    assert complaint("--config", "gone.toml") == complaint("--config=gone.toml")
    assert "requires an argument" in complaint("--config")[1]

"""The configs in `config/` load, and each device's example turns its payloads into one episode."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.unflapd.payloads.samples import FORMS, Form, compact
from unflapd.config import load_config, topics
from unflapd.payloads import Reader

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "config"
POWER = Form(lambda v: compact(ENERGY={"Power": int(v)}), np.array(2.0), np.array(412.0))


def labels(source, payloads):
    """The offline labels of each of the source's regions, with a frame for each payload."""
    model = source.load_model()
    reader = Reader(source, None if source.zones else model.scorer.shape)
    frames = np.concatenate([reader.read(payload).values for payload in payloads])
    zones = [
        frames[:, top : top + height, left : left + width]
        for top, left, height, width in source.zones.values()
    ]
    return [model.offline(model.costs(zone)) for zone in zones or [frames]]


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.toml")), ids=lambda path: path.name)
def test_every_example_loads_with_its_models(path):
    for source in load_config(path).sources:
        assert Reader(source, None if source.zones else source.load_model().scorer.shape)


@pytest.mark.parametrize(
    ("name", "topic", "form", "episodes"),
    [
        ("amg8833", "thermal/hall/pixels", FORMS["amg csv"], [1]),
        ("mlx90640", "/thermal/office", FORMS["mlx floats"], [1]),
        ("esp32-camera", "camera/porch/jpeg", FORMS["jpeg"], [1, 0]),
        ("zigbee2mqtt", "zigbee2mqtt/hall motion", FORMS["zigbee2mqtt"], [1]),
        ("frigate", "frigate/porch/motion", FORMS["on and off"], [1]),
        ("frigate", "frigate/porch/person", FORMS["count"], [1]),
        ("power-meter", "tele/washer/SENSOR", POWER, [1]),
    ],
)
def test_a_device_example_sees_a_visit(name, topic, form, episodes):
    sources = load_config(FOLDER / f"{name}.toml").sources
    (source,) = (source for source in sources if topics.match(source.topic, topic) is not None)
    found = labels(source, form.stream([False] * 60 + [True] * 30 + [False] * 30))
    assert [int((np.diff(path) > 0).sum()) for path in found] == episodes
    assert not any(path[0] or path[-1] for path in found)


@pytest.mark.parametrize(
    ("name", "form", "ticks"),
    [
        ("zigbee2mqtt", FORMS["zigbee2mqtt"], 5),
        ("frigate", FORMS["on and off"], 5),
        ("power-meter", POWER, 18),
    ],
)
def test_the_shortest_state_is_what_the_comment_says(name, form, ticks):
    source = load_config(FOLDER / f"{name}.toml").sources[0]
    for length in (ticks - 1, ticks):
        (path,) = labels(source, form.stream([True] * 40 + [False] * length + [True] * 40))
        assert path.all() == (length < ticks)


def test_the_recipes_load(tmp_path):
    recipes = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/recipes.md").read_text("utf-8"), re.S)
    (tmp_path / "recipes.toml").write_text("\n".join(recipes), "utf-8")
    models = [source.load_model() for source in load_config(tmp_path / "recipes.toml").sources]
    assert len(models) == len(recipes) > 0

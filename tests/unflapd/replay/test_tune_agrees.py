"""Whatever `tune` prints is what `replay` then finds."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from tests.unflapd.entry_point import unflap
from tests.unflapd.replay.chance import DAY, KINDS, LABELS, Chance, as_items, configure, save
from unflap.judging.tuning import tune
from unflapd.config import load_config
from unflapd.recordings import Selection
from unflapd.tools.replay.loading import Loader
from unflapd.tools.train import report, summaries
from unflapd.tools.train.confirming import through_engine
from unflapd.tools.train.groups import groups_of
from unflapd.tools.train.subject import subject_of

SEEDS = 2


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_replays_with(figures, arguments=DAY):
    ran = unflap(f"replay {arguments} --json")
    # A short lag may force frames, which fails the command and is no matter here.
    summary = ran._replace(status=ran.status // 2).json()
    online = summary["online"]
    assert online == pytest.approx({name: figures[name] for name in online}, abs=1.1e-4)
    # `replay` has its delays from the alerts, and an episode that was over when certain has none.
    all_alerted = summary["missed"] == summary["truth"]["episodes"] - online["matched"]
    if all_alerted and figures["onset_delay_s"] is not None:
        assert summary["start_delay_s"]["mean"] == pytest.approx(figures["onset_delay_s"], abs=0.01)


def pasted(source, lines):
    """As a user would follow what is printed."""
    changed = source | tomllib.loads(lines)
    changed |= {name: value for name, value in source.items() if value == "never"}
    for names in re.findall(r"# Remove (.*)\.", lines):
        for name in names.split(" and "):
            del changed[name]
    return changed


def printed_settings(monkeypatch, arguments):
    """The figures and the lines to paste, from one search."""
    figures = {}
    show = report.tuned

    def note_and_show(tuning, subject, settings, out):
        figures.update(summaries.tuned(tuning, subject, settings, advice=None))
        show(tuning, subject, settings, out)

    monkeypatch.setattr(report, "tuned", note_and_show)
    ran = unflap(f"tune {arguments}")
    assert ran.status == 0, ran.err
    return figures, ran.out.partition("For your [[source]]:")[2]


def test_a_reading_on_the_edge_of_the_band_counts_for_nothing_in_either():
    stays = [(200 * n + 100, 200 * n + 200) for n in range(10)]
    traffic = [(at, "a", 0.8 * (at // 100 % 2)) for at in range(0, 2100, 10)]
    save(as_items(traffic, 2100), stays)
    configure([{"topic": "a", "threshold": 0.7, "hysteresis": 0.1}])
    untuned = unflap(f"tune {DAY} --json").json()["untuned"]
    assert untuned["event_f1"] == 0
    assert_replays_with(untuned)


def test_the_band_of_classes_is_in_the_unit_of_their_scores_in_both():
    stays = [(200 * n + 100, 200 * n + 200) for n in range(10)]
    traffic = [(at, "a", [0, 10, 0] if at // 100 % 2 else [10, 0, 0]) for at in range(0, 2100, 10)]
    save(as_items(traffic, 2100), stays)
    configure([{"topic": "a", "model": "classes", "labels": LABELS, "scale": 10, "hysteresis": 2}])
    untuned = unflap(f"tune {DAY} --json").json()["untuned"]
    assert untuned["event_f1"] == 1
    assert_replays_with(untuned)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("kind", KINDS)
def test_replay_gives_the_figures_from_before_and_after_tuning(monkeypatch, kind, seed):
    chance = Chance(kind, seed)
    save(as_items(chance.traffic(), chance.end + 200), chance.stays)
    configure(chance.sources)
    figures, lines = printed_settings(monkeypatch, DAY)
    assert_replays_with(figures["untuned"])
    configure([pasted(source, lines) for source in chance.sources])
    assert_replays_with(figures["methods"]["unflap"]["fitted"])


@pytest.mark.parametrize("has_times", [False, True])
def test_delays_that_were_tuned_on_a_table_of_frames_replay_with_their_figures(
    monkeypatch, has_times
):
    truth = np.arange(2000) // 100 % 2
    pulses = truth * (np.arange(2000) % 10 == 0)
    times = 1.8e9 + np.random.default_rng(0).uniform(1, 3, 2000).cumsum()
    table = np.column_stack([times, pulses, truth])[:, (not has_times) :]
    header = "time," * has_times + "score,label"
    np.savetxt("a.csv", table, "%.12g", ",", header=header, comments="")
    source = {"topic": "a", "penalty": 1, "scale": 1}
    configure([source])
    figures, lines = printed_settings(monkeypatch, "a.csv --config c.toml")
    assert "# Remove penalty and scale." in lines
    configure([pasted(source, lines)])
    assert_replays_with(figures["methods"]["unflap"]["fitted"], "a.csv --config c.toml")


@pytest.mark.parametrize("seed", range(4 * SEEDS))
@pytest.mark.parametrize("kind", ["score", "scale", "invert", "samples", "classes"])
def test_the_search_and_the_engine_agree_on_one_plain_input(kind, seed):
    """Or else the search would pick settings that only the kernel likes."""
    chance = Chance(kind, seed)
    save(as_items(chance.traffic(), chance.end + 200), chance.stays)
    configure([{"on_after": "4s", "off_after": "9s"} | chance.sources[0]])
    config = load_config(Path("c.toml"))
    loader = Loader(config, [config.sources[0].load_model()], keep_frames=True, keep_items=True)
    loader.load_files([Path("day.jsonl")], Selection(), Path("stays.csv"))
    (tracks,) = groups_of(loader, None, from_history=False)
    subject = subject_of(loader, tracks, from_history=False)

    def untuned(confirm):
        fixed = {"threshold", "scale", "hysteresis", "on_after", "off_after"}
        examples = subject.examples
        return tune(subject.model, examples, fixed=fixed, timing=subject.timing, confirm=confirm)

    kernel = untuned(None).untuned
    engine = untuned(lambda _: through_engine(subject, lambda source: source)).untuned
    assert vars(kernel.measures) == pytest.approx(vars(engine.measures))
    if kind != "classes":  # among three labels, the kernel only estimates when a change is sure
        assert kernel.seconds == pytest.approx(engine.seconds, abs=1e-3)

"""The settings that `tune` prints are replayed through the engine, and must give its figures."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import tomlkit

from tests.unflapd.entry_point import unflap
from unflapd.payloads.messages import Message, Time
from unflapd.recordings.capture import capture_line, opening_line

START = 1.8e9
VISITS = 12
PERIOD = 3000
STAYS = [(PERIOD * n + 500.5, PERIOD * n + 1400.5) for n in range(VISITS)]
FIGURES = ("episodes", "matched", "flips", "event_f1")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def inside(time):
    return 500.5 <= time % PERIOD < 1400.5


def motion(topic="pir", seed=0):
    """Short bursts with long pauses during a stay, and a bounce between stays."""
    random = np.random.default_rng(seed)
    messages = [(0, topic, "OFF")]
    for start, end in STAYS:
        time = start
        while time < end - 30:
            messages += [(time, topic, "ON"), (time + 25.3, topic, "OFF")]
            time += 25.3 + random.uniform(10, 100)
        messages += [(end + 900, topic, "ON"), (end + 901.2, topic, "OFF")]
    return messages


def samples(idle, active, noise):
    random = np.random.default_rng(1)
    messages = []
    for time in np.arange(0, VISITS * PERIOD, 10.3):
        level = active if inside(time) else idle
        messages.append((time, "a", f"{random.normal(level, noise):.2f}"))
    return messages


def pulses():
    """Frames of which only every ninth shows a stay."""
    times = np.arange(0, VISITS * PERIOD, 10.3)
    return [(time, "a", int(inside(time) and frame % 9 == 0)) for frame, time in enumerate(times)]


def outages():
    messages = []
    for time in np.arange(777, VISITS * PERIOD, 1900):
        messages += [(time, "up", "offline"), (time + 6, "up", "online")]
    return messages


def classes():
    """One in five is wrong, and a few of those that should say idle say something else."""
    random = np.random.default_rng(2)
    times = np.arange(0, VISITS * PERIOD, 30.7)
    mistakes = random.random(len(times)) < 0.2
    messages = []
    for time, is_mistake in zip(times, mistakes, strict=True):
        if inside(time) != is_mistake:
            messages.append((time, "a", "active"))
        else:
            messages.append((time, "a", random.choice(["idle"] * 9 + ["odd"])))
    return messages


def save(messages, sources):
    lines = [
        capture_line(Message(topic, str(text).encode(), START + float(t), float(t)))
        for t, topic, text in sorted(messages)
    ]
    end = capture_line(Time(START + VISITS * PERIOD, VISITS * PERIOD))
    Path("day.jsonl").write_bytes(opening_line(START) + b"".join(lines) + end)
    rows = "".join(f"{START + start},{START + end}\n" for start, end in STAYS)
    Path("stays.csv").write_text("start,end\n" + rows)
    configure(sources)


def configure(sources):
    tables = [{"region": "room", "model": "score"} | source for source in sources]
    Path("c.toml").write_text(tomlkit.dumps({"source": tables}))


DAY = "day.jsonl --config c.toml --intervals stays.csv"
CLASSES = {"topic": "a", "model": "classes", "labels": ["idle", "active", "odd"]}
CASES = {
    "a switch with no settings": (motion, [{"topic": "pir"}]),
    "a switch with a delay that is too short": (motion, [{"topic": "pir", "off_after": "10s"}]),
    "triggers": (motion, [{"topic": "pir", "reports": "triggers", "off_after": "10s"}]),
    "two inputs": (
        lambda: motion("a") + motion("b", seed=5),
        [{"topic": "a", "off_after": "1s"}, {"topic": "b", "off_after": "1s"}],
    ),
    "watts, with outages": (
        lambda: samples(20, 120, 45) + outages(),
        [{"topic": "a", "threshold": 10, "on_after": "0s", "availability_topic": "up"}],
    ),
    "samples with a scale": (
        lambda: samples(0.3, 0.7, 0.25),
        [{"topic": "a", "reports": "samples", "scale": 0.5}],
    ),
    "low means active": (
        lambda: samples(200, 80, 50),
        [{"topic": "a", "invert": True, "threshold": 190, "off_after": "1s"}],
    ),
    "numbers with no settings": (lambda: samples(0.3, 0.7, 0.35), [{"topic": "a"}]),
    "frames": (pulses, [{"topic": "a", "penalty": 0.9}]),
    "classes": (classes, [CLASSES]),
    "classes as samples": (classes, [CLASSES | {"reports": "samples"}]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_printed_settings_replay_with_the_figures_that_tuning_gave(name):
    traffic, sources = CASES[name]
    save(traffic(), sources)
    report = unflap(f"tune {DAY} --json").json()
    fitted = report["methods"]["unflap"]["fitted"]
    assert "on_after" in report["settings"]
    assert fitted["event_f1"] > 0.9 > report["untuned"]["event_f1"]
    assert fitted["onset_delay_s"] is not None

    before = unflap(f"replay {DAY} --json").json()["online"]
    assert before["episodes"] == report["untuned"]["episodes"]
    tuned_sources = [source | report["settings"] for source in sources]
    for source in tuned_sources:
        source.pop("penalty", None)
    configure(tuned_sources)
    after = unflap(f"replay {DAY} --json").json()["online"]
    assert {key: after[key] for key in FIGURES} == {key: fitted[key] for key in FIGURES}
    assert after["accuracy"] == pytest.approx(fitted["accuracy"], abs=1e-3)


def test_the_report_speaks_in_seconds_and_ends_with_lines_to_paste():
    save(motion(), [{"topic": "pir"}])
    text = unflap(f"tune {DAY} --max-delay 10s").out
    assert "10 h of labelled time" in text
    lines = text.split("For your [[source]]:")[1]
    assert tomllib.loads(lines).keys() == {"on_after", "off_after"}


def test_the_report_says_which_settings_the_delays_replace():
    traffic, sources = CASES["frames"]
    save(traffic(), sources)
    lines = unflap(f"tune {DAY}").out.split("For your [[source]]:")[1]
    assert tomllib.loads(lines).keys() >= {"on_after", "off_after"}
    assert "# Remove penalty." in lines


def test_a_delay_on_the_command_line_is_kept():
    save(motion(), [{"topic": "pir"}])
    settings = unflap(f"tune {DAY} --set on_after=7s --json").json()["settings"]
    assert settings["on_after"] == "7s" != settings["off_after"]


def test_regions_with_different_settings_are_tuned_one_at_a_time():
    other = {"topic": "a", "region": "pump", "threshold": 70, "on_after": "1s"}
    save(motion() + samples(20, 120, 45), [{"topic": "pir"}, other])
    assert "choose one with --region" in unflap(f"tune {DAY}").err
    assert "threshold" not in unflap(f"tune {DAY} --region room --json").json()["settings"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--max-delay 5", "a unit, such as 5s"),
        ("--set off_after=1m --out m.json", "holds no delays"),
        ("--region attic", "there are room"),
        ("--model cycle", "nothing to tune"),
        ("--history 7d", "give no recording"),
    ],
)
def test_what_cannot_be_tuned_is_refused_with_its_cause(arguments, cause):
    save(motion(), [{"topic": "pir"}])
    ran = unflap(f"tune {DAY} {arguments}")
    assert ran.status == 2
    assert cause in ran.err

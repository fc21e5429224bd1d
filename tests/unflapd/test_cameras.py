"""That a frame came as JPEG reaches `presence`, by every way in."""

import base64
import json

import numpy as np
import pytest

from tests.unflapd.engine.bench import EPOCH, Bench, message, source
from tests.unflapd.entry_point import unflap
from tests.unflapd.payloads.samples import image
from unflapd.engine import Alert
from unflapd.recordings.capture import capture_line, opening_line

VISIT = range(70, 85)


@pytest.fixture(scope="module")
def jpegs():
    """A plain wall of 24x32 pixels, and one visitor."""
    scene = np.random.default_rng(0).normal(110, 4, (100, 24, 32))
    scene[VISIT, 6:16, 8:16] += 40
    return [image(frame.round(), "JPEG", quality=50) for frame in scene]


def changes(payloads, **settings):
    bench = Bench(source(model="presence", **settings)).send(*payloads)
    return [round(alert.time - EPOCH) - 1 for alert in bench.of(Alert)]


@pytest.mark.parametrize("settings", [{}, {"on_after": "3s"}, {"zones": {"all": (0, 0, 24, 32)}}])
def test_only_the_visitor_alerts_live(jpegs, settings):
    assert changes(jpegs, **settings) == pytest.approx([VISIT.start, VISIT.stop], abs=2)


def test_without_the_allowance_this_wall_alerts(jpegs):
    assert changes(jpegs, jpeg=False)[0] < VISIT.start - 10


def test_it_holds_for_batches_of_base64_that_overlap(jpegs):
    frames = [{"seq": n, "data": base64.b64encode(jpeg).decode()} for n, jpeg in enumerate(jpegs)]
    batches = [{"frames": frames[max(last - 1, 0) : last + 1]} for last in range(len(frames))]
    assert changes(batches) == changes(jpegs)


def write_folder(path, jpegs):
    path.mkdir()
    for number, jpeg in enumerate(jpegs):
        (path / f"{number}.jpg").write_bytes(jpeg)
    truth = [f"{number}.jpg:{int(number in VISIT)}\n" for number in range(len(jpegs))]
    (path / "truth.dsv").write_text("".join(truth))
    return path


def write_capture(path, jpegs):
    lines = [capture_line(message(jpeg, clock)) for clock, jpeg in enumerate(jpegs)]
    path.write_bytes(opening_line(EPOCH) + b"".join(lines))
    return path


@pytest.mark.parametrize("write", [write_folder, write_capture])
def test_only_the_visitor_alerts_in_a_replay(jpegs, tmp_path, write):
    recording = write(tmp_path / "wall", jpegs)
    published = tmp_path / "published.jsonl"
    result = unflap("replay", recording, "--model", "presence", "--published", published)
    assert result.status == 0, result.err
    topics = [json.loads(line)["topic"] for line in published.read_text().splitlines()]
    assert sum(topic.endswith("/alert") for topic in topics) == 2


def test_tune_scores_the_frames_as_the_daemon_does(jpegs, tmp_path):
    folder = write_folder(tmp_path / "wall", jpegs)
    assert unflap("tune --model presence --json", folder).json()["independent"]["episodes"] == 1

"""Wall time and peak memory of `replay`, `train` and `tune`.

Each command runs in a process of its own, start-up included, on a labelled recording of 8x8 frames
in each form, at a usual size and at ten times that.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from unflap.arrays import Floats, Ints
from unflapd.payloads.messages import Message
from unflapd.recordings.capture import capture_line, opening_line

USUAL = 6_000  # ten minutes at 10 frames/s
START = 1.7e9
INTERVAL = 0.1  # seconds between frames
VISIT = 100  # frames
HEADER = ("Form", "Command", f"{USUAL:,} frames", f"{10 * USUAL:,} frames")

# A child's peak memory starts from its parent's, so a small go-between starts the command.
_MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024

Arguments = list[str | Path]


def scene(count: int) -> tuple[Floats, Ints]:
    """Noise, and in every other stretch a warm patch."""
    labels = np.arange(count) // VISIT % 2
    frames = np.random.default_rng(0).normal(100, 10, (count, 8, 8))
    frames[labels == 1, 2:5, 2:5] += 15
    return frames.round(1), labels


def timed(frames: Floats, labels: Ints) -> Iterator[tuple[float, Floats, int]]:
    times = START + INTERVAL * np.arange(len(frames))
    return zip(times.tolist(), frames, labels.tolist(), strict=True)


def write_npz(stem: Path, frames: Floats, labels: Ints) -> Arguments:
    np.savez_compressed(stem, frames=frames.astype(np.float32), labels=labels)
    return [stem.with_suffix(".npz")]


def write_csv(stem: Path, frames: Floats, labels: Ints) -> Arguments:
    with stem.with_suffix(".csv").open("w") as file:
        print("ts", *(f"P{n}" for n in range(frames[0].size)), "label", sep=",", file=file)
        for time, frame, label in timed(frames, labels):
            print(",".join(map(str, [time, *frame.ravel().tolist(), label])), file=file)
    return [file.name]


def write_json_lines(stem: Path, frames: Floats, labels: Ints) -> Arguments:
    with stem.with_suffix(".jsonl").open("w") as file:
        for time, frame, label in timed(frames, labels):
            print(json.dumps({"ts": time, "pixels": frame.tolist(), "label": label}), file=file)
    return [file.name]


def write_capture(stem: Path, frames: Floats, labels: Ints) -> Arguments:
    with stem.with_suffix(".jsonl").open("wb") as file:
        file.write(opening_line(START))
        for time, frame, _ in timed(frames, labels):
            payload = json.dumps({"pixels": frame.tolist()}).encode()
            file.write(capture_line(Message("unflap/hall/frame", payload, time, time - START)))
    edges = (np.flatnonzero(np.diff(labels, append=0)) + 0.5) * INTERVAL
    spans = stem.with_suffix(".csv")
    np.savetxt(spans, edges.reshape(-1, 2), "%.2f", ",", header="start,end", comments="")
    return [file.name, "--intervals", spans]


def write_images(stem: Path, frames: Floats, labels: Ints) -> Arguments:
    stem.mkdir()
    for number, frame in enumerate(frames.astype(np.uint8)):
        Image.fromarray(frame).save(stem / f"{number}.png")
    (stem / "truth.dsv").write_text("".join(f"{n}.png:{x}\n" for n, x in enumerate(labels)))
    return [stem]


FORMS: dict[str, Callable[[Path, Floats, Ints], Arguments]] = {
    ".npz": write_npz,
    "CSV": write_csv,
    "JSON Lines": write_json_lines,
    "Capture": write_capture,
    "PNG folder": write_images,
}


def run(*arguments: str | Path) -> str:
    command = [sys.executable, "-c", _MEASURE, sys.executable, "-m", "unflapd", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, peak = map(float, done.stdout.split())
    return f"{seconds:.1f} s, {peak * _RSS_UNIT / 2**20:.0f} MB"


def run_all(recording: Arguments, model: Path) -> dict[str, str]:
    return {
        "train": run("train", *recording, "--scorer", "bayes", "--out", model),
        # A lag this long forces nothing, so replay's exit status is 0.
        "replay": run("replay", *recording, "--model", model, "--lag", "64"),
        "tune": run("tune", *recording, "--model", model),
    }


def measure() -> list[tuple[str, ...]]:
    """Rows to go under `HEADER`."""
    rows: list[tuple[str, ...]] = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = folder / "model.json"
        run_all(write_npz(folder / "warm-up", *scene(10 * VISIT)), model)  # fills numba's cache
        for form, write in FORMS.items():
            usual = run_all(write(folder / f"{write.__name__}-usual", *scene(USUAL)), model)
            large = run_all(write(folder / f"{write.__name__}-large", *scene(10 * USUAL)), model)
            for command in usual:
                rows.append((form, command, usual[command], large[command]))
    return rows

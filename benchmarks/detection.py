"""How well each scorer detects, beside hysteresis and on/off delays on the same scores.

Run: python -m benchmarks.detection DATA
DATA holds the folders ceiling, doorway, camera, office and letters; see docs/results.md.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from unflap import Example, Model, coverage, load_model
from unflap.arrays import Ints
from unflap.judging import running
from unflap.judging.measures import Measures, Outcome, episodes
from unflap.judging.tuning import DECODER, tune
from unflap.training import train
from unflapd.config import Config
from unflapd.recordings import Selection
from unflapd.tools.train.examples import load_examples

OFFICE = Selection("Occupancy", ("Temperature", "Humidity", "Light", "CO2", "HumidityRatio"))
HEADINGS = (
    "Data, scorer", "Method", "Accuracy", "Flips", "Missed", "False", "Event F1", "Delay",
)  # fmt: skip

Case = tuple[str, Model, Sequence[Example]]


def cases(data: Path) -> Iterator[Case]:
    """A name, a model, and sequences that it was not trained on."""
    test = coverage.sequences(coverage.TEST)
    yield "Coverage, `coverage`", load_model("coverage"), test
    yield "Coverage, `places`", train("places", coverage.sequences(coverage.TRAINING)), test
    yield from _letters(data / "letters")
    earlier, later = (
        load_examples(Config(), [data / "office" / name], OFFICE)
        for name in ("datatraining.txt", "datatest.txt")
    )
    yield "Office, `linear`", train("linear", *earlier), later.examples
    presence = load_model("presence")
    yield "Ceiling, `presence`", presence, _grids(data / "ceiling")
    yield "Doorway, `presence`", presence, _grids(data / "doorway")
    yield "Camera, `presence`", presence.replace(polarity="any"), _grids(data / "camera")


def _grids(folder: Path) -> Sequence[Example]:
    return load_examples(Config(), sorted(folder.glob("*.npz")), Selection()).examples


def _letters(folder: Path) -> Iterator[Case]:
    """Train on four images in five. Show each of the rest for 5 to 15 frames, with fresh noise."""
    examples, labels, _ = load_examples(Config(), [folder], Selection())
    images = np.concatenate([example.frames for example in examples])
    truth = np.concatenate([example.labels for example in examples])
    held, rng = np.arange(len(images)) % 5 == 0, np.random.default_rng(0)

    def stream(chosen: Ints, noise: float) -> Example:
        shown = chosen.repeat(rng.integers(5, 16, len(chosen)))
        noisy = rng.normal(images[shown], noise).round().clip(0, 255)
        return Example("letters", noisy, truth[shown])

    parts = np.array_split(rng.permutation(np.flatnonzero(held)), 10)
    streams = [stream(part, 60) for part in parts]
    in_order = Example("letters", images[~held], truth[~held])
    yield "Letters, `bayes` from the folder", train("bayes", [in_order], labels), streams
    recording = stream(rng.permutation(np.flatnonzero(~held)), 0)
    yield "Letters, `bayes` from a recording", train("bayes", [recording], labels), streams


def rows(name: str, model: Model, examples: Sequence[Example]) -> Iterator[Sequence[object]]:
    tuning = tune(model, examples)
    truth = tuning.truth
    title = f"**{name}**: {truth.episodes} episodes, {truth.flips} flips"
    yield title, "each frame alone", *_figures(tuning.alone, truth)
    outcomes = {method: choice.held_out for method, choice in tuning.choices.items()}
    untuned, tuned = _figures(tuning.untuned, truth), _figures(outcomes.pop(DECODER), truth)
    if tuned == untuned:
        yield "", f"{DECODER}, defaults or tuned", *tuned
    else:
        yield "", f"{DECODER}, defaults", *untuned
        yield "", f"{DECODER}, tuned", *tuned
    rival = max(outcomes, key=lambda method: outcomes[method].measures.event_f1 or 0)
    yield "", f"{rival}, tuned", *_figures(outcomes[rival], truth)


def _figures(outcome: Outcome, truth: Measures) -> Sequence[object]:
    found, matched = outcome.measures, outcome.measures.matched or 0
    return (
        f"{found.accuracy:.3f}",
        found.flips,
        truth.episodes - matched,
        found.episodes - matched,
        f"{found.event_f1:.3f}",
        "" if outcome.delay is None else f"{outcome.delay:.1f}",
    )


def crossings(examples: Sequence[Example]) -> str:
    """The doorway's labels mark only the middle of a crossing, so one alert may cover several."""
    seen, alerts, unexplained, cut_off, when_empty = [], 0, 0, 0, 0
    for example in examples:
        decided = running.online([load_model("presence")], [example])[0].labels
        crossing = example.labels.clip(min=0)
        seen += [decided[start:stop].any() for start, stop, _ in episodes(crossing)]
        for start, stop, _ in episodes(decided):
            alerts += 1
            when_empty += not crossing.any()
            unexplained += not crossing[start:stop].any()
            cut_off += not crossing[start:stop].any() and example.labels[stop - 1] < 0
    return (
        f"Doorway, defaults: {sum(seen)} of {len(seen)} crossings fall within an alert. Alerts "
        f"without a crossing: {unexplained} of {alerts}, of which {cut_off} run into a recording's "
        f"unlabelled end. Alerts in the empty recording: {when_empty}."
    )


def _print_row(cells: Sequence[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    _print_row(HEADINGS)
    _print_row(["---"] * 2 + ["--:"] * (len(HEADINGS) - 2))
    for case in cases(data):
        for row in rows(*case):
            _print_row(row)
    print("\n" + crossings(_grids(data / "doorway")))

"""Labelled sequences for `train` and `tune`, read exactly as the daemon would read them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unflap import Example, Model, Scorer
from unflap.arrays import Floats, Ints, Memory
from unflap.model import NOMINAL_INTERVAL
from unflap.scorers.base import IDLE, TWO_LABELS
from unflapd.cli.options import selection
from unflapd.config import Config
from unflapd.tools.replay.loading import Loader


class Dataset(NamedTuple):
    examples: list[Example]
    labels: tuple[str, ...]
    columns: tuple[str, ...] | None


class _Indifferent(Scorer, frozen=True, kw_only=True, tag="indifferent"):
    """Lets frames through the engine before there is a model."""

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        return np.zeros((len(frames), len(self.labels)))


def load_examples(
    config: Config,
    paths: Sequence[Path],
    label: str | None,
    columns: str | None,
    intervals: Path | None,
    scorer: Scorer | None = None,
) -> Dataset:
    """With a `scorer`, frames take its shape and columns, and labels its order."""
    reading = _Indifferent(shape=scorer.shape, columns=scorer.columns) if scorer else _Indifferent()
    loader = Loader(config, [Model(reading, 0.0, 0)] * len(config.sources), keep_frames=True)
    loader.load_files(paths, selection(label, columns, None), intervals)
    labels = scorer.labels if scorer else _labels_in_use(loader)
    examples = []
    for track in loader.tracks:
        frames, clocks = track.values.array(), track.clocks.array()
        has_times = not np.allclose(clocks, NOMINAL_INTERVAL * np.arange(len(clocks)))
        truth = loader.relabel(track, labels)
        examples += [
            Example(track.region, frames[at], truth[at], clocks[at] if has_times else None)
            for at in track.spans
        ]
    return Dataset(examples, labels, loader.columns)


def _labels_in_use(loader: Loader) -> tuple[str, ...]:
    used = {
        loader.names[place]
        for track in loader.tracks
        if track.truth is not None
        for place in np.unique(track.truth[track.truth >= 0]).tolist()
    }
    if used <= {*TWO_LABELS}:
        return TWO_LABELS
    return tuple(sorted(used, key=lambda name: (name != IDLE, name)))

"""Labelled sequences of frames, read exactly as the daemon would read them.

Recordings are played through the engine, so that payloads and zones mean what they mean live.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from unflap import Example, InputError, Model, Scorer, coverage
from unflap.arrays import Floats, Ints, Memory
from unflap.scorers.base import IDLE, TWO_LABELS
from unflapd.config import Config, Source
from unflapd.config.source import TIME_SETTINGS, UNTRAINED
from unflapd.recordings import Selection
from unflapd.tools.replay.loading import Loader
from unflapd.tools.replay.tracks import Track


class Dataset(NamedTuple):
    examples: list[Example]
    labels: tuple[str, ...]
    columns: tuple[str, ...] | None


class _Indifferent(Scorer, frozen=True, kw_only=True, tag="indifferent"):
    """Lets frames through the engine before there is a model."""

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        return np.zeros((len(frames), len(self.labels)))


def load_examples(
    config: Config, paths: Sequence[Path], selection: Selection, intervals: Path | None = None
) -> Dataset:
    """For training, in which each reading is a frame. Without paths, the 24 training sequences."""
    if not paths:
        return Dataset(coverage.sequences(coverage.TRAINING), TWO_LABELS, None)
    sources = tuple(map(_in_frames, config.sources))
    models = [Model(_Indifferent(), penalty=0.0, lag=0)] * len(sources)
    loader = Loader(msgspec.structs.replace(config, sources=sources), models, keep_frames=True)
    loader.load_files(paths, selection, intervals)
    for track in loader.tracks:
        if track.timed:
            raise InputError(
                f"{track.region!r} has several inputs or needs no training; train on one source"
            )
    labels = _labels_in_use(loader)
    examples = []
    for track in loader.tracks:
        examples += sequences_of(track, loader.relabel(track, labels))
    return Dataset(examples, labels, loader.columns)


def sequences_of(track: Track, truth: Ints) -> list[Example]:
    examples = []
    for rows in track.spans:
        times = track.clocks[rows] if track.has_times else None
        examples.append(Example(track.region, track.values[rows], truth[rows], times))
    return examples


def count_labelled(examples: Sequence[Example]) -> int:
    """How many frames have a label."""
    return sum(int((example.labels >= 0).sum()) for example in examples)


def _in_frames(source: Source) -> Source:
    changes: dict[str, Any] = dict.fromkeys(TIME_SETTINGS)
    if source.model not in UNTRAINED:
        changes["lag"] = 0
    return msgspec.structs.replace(source, **changes)


def _labels_in_use(loader: Loader) -> tuple[str, ...]:
    """With `idle` first."""
    names = set()
    for track in loader.tracks:
        if track.truth is None:
            continue
        for label in np.unique(track.truth[track.truth >= 0]).tolist():
            names.add(loader.names[label])
    if names.issubset(TWO_LABELS):
        return TWO_LABELS
    return tuple(sorted(names, key=lambda name: (name != IDLE, name)))

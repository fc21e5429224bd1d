"""From the files that a command was given to tracks, with their labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from unflap import Example, InputError, Model
from unflap.arrays import Ints
from unflap.scorers.base import TWO_LABELS
from unflapd.config import Config
from unflapd.messages import Frames, Refusal
from unflapd.recordings import Chunk, Intervals, Recording, Selection
from unflapd.terminal import note, progress
from unflapd.tools.replay.player import Listener, Player
from unflapd.tools.replay.tracks import Track


@dataclass
class Loader:
    """Plays recordings, each with fresh regions, and gathers their tracks."""

    config: Config
    models: Sequence[Model]
    keep_frames: bool = False
    listener: Listener = lambda events: None
    tracks: list[Track] = field(default_factory=list)
    names: list[str] = field(default_factory=lambda: list(TWO_LABELS))  # of the tracks' labels
    columns: tuple[str, ...] | None = None

    def load_examples(self, examples: Iterable[Example]) -> None:
        player = self._player()
        feed = player.engine.feeds[0]
        chunks = (
            Chunk(each.name, Frames(feed.reader.shaped(each.frames)), each.labels, each.times)
            for each in examples
        )
        self.tracks += player.play(chunks, feed)

    def load_files(
        self, paths: Sequence[Path], label: str | None, columns: str | None, intervals: Path | None
    ) -> None:
        wanted = tuple(name.strip() for name in columns.split(",")) if columns else None
        spans = Intervals.read(intervals) if intervals else None
        for path in paths:
            tracks = self._load_file(path, Selection(label, wanted))
            if spans:
                origin = min(float(track.times.array()[0]) for track in tracks)
                for track in tracks:
                    track.truth = spans.labels(
                        track.region, track.times.array(), self.names, origin
                    )
            taken = {track.region for track in self.tracks}
            for track in tracks:
                if track.region in taken:
                    track.region = f"{track.region}-{len(taken) + 1}"
                taken.add(track.region)
            self.tracks += tracks
        if spans:
            spans.check()
            for text in spans.notes:
                note(f"{spans.path}: {text}")

    def _player(self) -> Player:
        return Player(self.config, self.models, self.listener, self.keep_frames)

    def _load_file(self, path: Path, selection: Selection) -> list[Track]:
        player = self._player()
        feed = player.feed_for(path.stem)
        # Columns are taken by name, so their order in the file or the option does no harm.
        known = feed.model.scorer.columns or self.columns
        if known and (selection.columns is None or _same_names(selection.columns, known)):
            selection = selection._replace(columns=known)
        with progress(f"reading {path.name}") as report:
            recording = Recording(path, feed.reader, selection, report)
            try:
                tracks = player.play(recording, feed)
            except Refusal as refusal:
                raise InputError(f"{path}: {refusal}") from None
        for text in recording.notes:
            note(f"{path}: {text}")
        if not tracks:
            topics = ", ".join(source.topic for source in self.config.sources)
            raise InputError(f"{path} has no usable message on {topics}; pass its --config")
        self.columns = self.columns or recording.columns
        self.names += [name for name in recording.labels if name not in self.names]
        places = np.array([*map(self.names.index, recording.labels), -1])
        for track in tracks:
            if track.truth is not None:
                track.truth = places[track.truth.clip(min=-1)]
        return tracks

    def relabel(self, track: Track, labels: Sequence[str]) -> Ints:
        """The track's truth as places in `labels`, negative where there is none."""
        if track.truth is None:
            return np.full(track.length, -1)
        folded = [label.casefold() for label in labels]
        places = np.full(len(self.names) + 1, -1)
        for place in np.unique(track.truth[track.truth >= 0]).tolist():
            name = self.names[place]
            if name not in labels and name.casefold() not in folded:
                raise InputError(
                    f"{track.region} has the label {name!r}; the model's are {', '.join(labels)}"
                )
            places[place] = labels.index(name) if name in labels else folded.index(name.casefold())
        return places[track.truth]


def _same_names(first: Sequence[str], second: Sequence[str]) -> bool:
    return sorted(map(str.casefold, first)) == sorted(map(str.casefold, second))

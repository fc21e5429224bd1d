"""From the files that a command was given, or from the history, to tracks with their labels."""

import gc
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from unflap import Example, InputError, Model
from unflap.arrays import Ints
from unflap.scorers.base import TWO_LABELS
from unflapd import terminal
from unflapd.config import Config, topics
from unflapd.engine.output import Observer
from unflapd.history.archive import Band, Trace
from unflapd.history.entries import Entry, Published
from unflapd.history.labels import Labels, resolved
from unflapd.history.listing import open_archives
from unflapd.history.playback import Playback
from unflapd.messages import Frames, Refusal
from unflapd.recordings import Chunk, Intervals, Recording, Selection
from unflapd.tools.replay.player import Listener, Player
from unflapd.tools.replay.tracks import Track

_TOPICS_AS_REGIONS = 200
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@dataclass
class Loader:
    """Plays recordings, each with fresh regions, and gathers their tracks."""

    config: Config
    models: Sequence[Model]
    keep_frames: bool = False
    listener: Listener = lambda events: None
    observers: Sequence[Observer] = ()
    watch: Callable[[Player], None] = lambda player: None  # called before each plays
    note: Callable[[str], None] = terminal.note
    configured: bool = True  # or else the topics of a log may become its regions
    # What it has gathered.
    tracks: list[Track] = field(default_factory=list)
    alerts: list[Published] = field(default_factory=list)
    missing: int = 0  # frames that were no evidence
    names: list[str] = field(default_factory=lambda: list(TWO_LABELS))  # of the tracks' labels
    columns: tuple[str, ...] | None = None
    # From the history. These and `alerts` begin somewhat before `start`.
    published: list[Published] = field(default_factory=list)
    start: float = -np.inf

    def load_examples(self, examples: Iterable[Example]) -> None:
        player = self._player(self.config, self.models)
        feed = player.engine.feeds[0]
        chunks = (
            Chunk(each.name, Frames(feed.reader.shaped(each.frames)), each.labels, each.times)
            for each in examples
        )
        self._gather(player, player.play(chunks, feed))

    def load_files(
        self, paths: Sequence[Path], selection: Selection, intervals: Path | None = None
    ) -> None:
        spans = Intervals.read(intervals, selection.encoding) if intervals else None
        for number, path in enumerate(paths, 1):
            player, tracks = self._load_file(path, selection, self.config, self.models)
            if spans:
                self._label_by_intervals(tracks, spans)
            self._gather(player, tracks, number)
        if spans:
            spans.check()
            for text in spans.notes:
                self.note(f"{spans.path}: {text}")

    def load_history(self, seconds: float, config: Config | None = None) -> None:
        """The last `seconds`, from the state folder of this or another `config`."""
        self.start = start = time.time() - seconds
        for folder, archive in open_archives(config or self.config).items():
            if not archive.between(start):
                continue
            playback = Playback(archive, start)
            self._load_playback(playback, Labels(folder))
            for text in (*playback.notes, *archive.complaints):
                self.note(text)
        if not self.tracks:
            raise InputError("the history has no readings in that span")

    def _load_playback(self, playback: Playback, labels: Labels) -> None:
        player = self._player(self.config, self.models)
        with _working("replaying the history") as report:
            tracks = player.play_history(playback, report)
        self._label_by_user(tracks, playback, labels)
        for track in tracks:
            track.begin_at(playback.start)
        self._gather(player, [track for track in tracks if track.length > track.lead_in])
        self.published += playback.published
        self.start = max(self.start, playback.start)

    def _player(self, config: Config, models: Sequence[Model]) -> Player:
        player = Player(config, models, self.keep_frames)
        player.listeners.append(self.listener)
        player.engine.observers += self.observers
        self.watch(player)
        return player

    def _gather(self, player: Player, tracks: list[Track], number: int = 1) -> None:
        """A region that an earlier file had gets this file's number. No name of its own has a #."""
        taken = {track.region for track in self.tracks}
        for track in tracks:
            if track.region in taken:
                track.region += f"#{number}"
        for alert in player.alerts:
            if alert.region in taken:
                alert.region += f"#{number}"
        self.tracks += tracks
        self.alerts += player.alerts
        self.missing += player.engine.stats.missing

    def _load_file(
        self, path: Path, selection: Selection, config: Config, models: Sequence[Model]
    ) -> tuple[Player, list[Track]]:
        player = self._player(config, models)
        feed = player.feed_for(path.stem)
        # Columns are taken by name, so their order in the file or the option does no harm.
        known = feed.model.scorer.columns or self.columns
        if known and (selection.columns is None or _same_names(selection.columns, known)):
            selection = selection._replace(columns=known)
        with _working(f"reading {path.name}") as report:
            recording = Recording(path, feed.reader, selection, report)
            try:
                tracks = player.play(recording, feed)
            except Refusal as refusal:
                raise InputError(f"{path}: {refusal}") from None
        if not tracks and not player.refusal and not self.configured and config is self.config:
            by_topic = _a_source_for_each(config, player.topics)
            if by_topic:
                return self._load_file(path, selection, by_topic, [*models] * len(by_topic.sources))
        for text in recording.notes:
            self.note(f"{path}: {text}")
        if not tracks:
            raise InputError(f"{path} has no usable message: {self._why_none(player)}")
        self.columns = self.columns or recording.columns
        self.names += [name for name in recording.labels if name not in self.names]
        places = np.array([*map(self.names.index, recording.labels), -1])
        for track in tracks:
            if track.truth is not None:
                track.truth = places[track.truth.clip(min=-1)]
        return player, tracks

    def _why_none(self, player: Player) -> str:
        advice = "" if self.configured else "; pass its --config, or --set KEY=VALUE"
        if player.refusal:
            return f"on {player.refusal.topic}, {player.refusal.reason}{advice}"
        heard = terminal.some(player.topics) or "none"
        wanted = terminal.some(source.topic for source in self.config.sources)
        return f"its topics are {heard}, and the sources read {wanted}{advice}"

    # Labels.

    def _label_by_intervals(self, tracks: list[Track], spans: Intervals) -> None:
        origin = min(float(track.times.array()[0]) for track in tracks)
        edges = np.array([end.at(origin) for span in spans.spans for end in (span.start, span.end)])
        for track in tracks:
            track.cut_at(edges)  # an episode may pass without a reading
            track.truth = spans.labels(track.region, track.times.array(), self.names, origin)

    def _label_by_user(self, tracks: list[Track], playback: Playback, labels: Labels) -> None:
        """Where a region has labels, all that was published and not corrected counts as right."""
        marks, entries = defaultdict(list), defaultdict[str, list[Entry]](list)
        for label in labels.read():
            marks[label.region].append(label)
        for entry in playback.entries if marks else ():
            entries[entry.region].append(entry)
        for track in tracks:
            alerts = [each for each in entries[track.region] if type(each) is Published]
            own = resolved(marks[track.region], alerts, np.inf)
            if corrections := [Band(each.start, each.end, each.state) for each in own]:
                states = Trace(entries=entries[track.region]).states(np.inf)
                self._label_by_bands(track, [*states, *corrections])

    def _label_by_bands(self, track: Track, bands: list[Band]) -> None:
        """Later ones win."""
        track.cut_at(np.array([band[:2] for band in bands]).ravel())
        times = np.maximum.accumulate(track.times.array())
        track.truth = np.full(track.length, -1)
        for start, end, state in bands:
            if state is not None:
                self.names += [state] * (state not in self.names)
                track.truth[slice(*np.searchsorted(times, [start, end]))] = self.names.index(state)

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


@contextmanager
def _working(task: str) -> Iterator[Callable[[float], None]]:
    """Show progress, and look for garbage seldom: nearly all that is gathered stays."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        with terminal.progress(task) as report:
            yield report
    finally:
        gc.set_threshold(*usual)


def _same_names(first: Sequence[str], second: Sequence[str]) -> bool:
    return sorted(map(str.casefold, first)) == sorted(map(str.casefold, second))


def _a_source_for_each(config: Config, heard: Iterable[str]) -> Config | None:
    """Each topic becomes a region, read with the settings of the command line."""
    foreign = [topic for topic in heard if not topics.overlap(f"{config.prefix}/#", topic)]
    if not 0 < len(foreign) <= _TOPICS_AS_REGIONS:
        return None
    regions: dict[str, str] = {}
    for topic in foreign:
        name = topic.replace("/", "_")
        while name in regions:
            name += "_"
        regions[name] = topic
    sources = tuple(
        msgspec.structs.replace(config.sources[0], topic=topic, region=name)
        for name, topic in regions.items()
    )
    return msgspec.structs.replace(config, sources=sources)

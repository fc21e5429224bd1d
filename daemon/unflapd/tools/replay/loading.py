"""From the files that a command was given, or from the history, to tracks with their labels."""

import gc
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from unflap import Example, InputError, Model
from unflap.arrays import Ints
from unflap.scorers.base import TWO_LABELS
from unflapd import terminal
from unflapd.config import Config, Source, topics
from unflapd.engine import Alert, Availability, Engine, Event, Feed, Item, Reading, Rejected, Trace
from unflapd.history.reading import History, open_histories
from unflapd.messages import Frames, Message
from unflapd.recordings import Chunk, Intervals, Recording, Selection
from unflapd.replay import replay
from unflapd.replay.playback import Playback
from unflapd.replay.tables import Table
from unflapd.tools.replay import labelling
from unflapd.tools.replay.tracks import Track, tracks_of

_TOPICS_AS_REGIONS = 200
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@dataclass(eq=False)
class Recorded:
    """One recording or history, which can be replayed again if its `items` are a list."""

    config: Config
    models: Sequence[Model]
    items: Iterable[Item | Chunk]
    source: int = 0  # the one that a table's rows go to
    table: Table = field(init=False)  # of the last replay

    def replay(
        self,
        trace: Trace,
        change: Callable[[Source], Source] = lambda source: source,
        regions: set[str] | None = None,
    ) -> Trace:
        """With each source changed. What is only for other `regions` is left out."""
        sources = tuple(map(change, self.config.sources))
        config = msgspec.structs.replace(self.config, sources=sources)
        models = [
            model if new is old else new.load_model()
            for model, old, new in zip(self.models, self.config.sources, sources, strict=True)
        ]
        engine = Engine(config, models)
        items = self.items if regions is None else _for_regions(self.items, engine.feeds, regions)
        self.table = Table(engine, engine.feeds[self.source])
        return replay(config, self.table.items(items), models, trace)


@dataclass
class Loader:
    """Replays recordings, each with fresh regions, and gathers their tracks."""

    config: Config
    models: Sequence[Model]
    keep_frames: bool = False
    keep_series: bool = False  # to draw them
    keep_items: bool = False  # to replay them again
    listener: Callable[[list[Event]], None] = lambda events: None
    note: Callable[[str], None] = terminal.note
    configured: bool = True  # or else the topics of a log may become its regions
    # What it has gathered.
    tracks: list[Track] = field(default_factory=list)
    recorded: dict[Trace, Recorded] = field(default_factory=dict)
    alerts: list[Alert] = field(default_factory=list)
    missing: int = 0  # frames that were no evidence
    names: list[str] = field(default_factory=lambda: list(TWO_LABELS))  # of the tracks' labels
    columns: tuple[str, ...] | None = None
    # From the history. These and `alerts` begin somewhat before `start`.
    published: list[Alert] = field(default_factory=list)
    start: float = -math.inf
    end: float = -math.inf
    covered: float = 0.0  # seconds between the two in which it was recorded

    def load_examples(self, examples: Iterable[Example]) -> None:
        feed = Engine(self.config, self.models).feeds[0]
        chunks = (
            Chunk(each.name, Frames(feed.reader.shaped(each.frames)), each.labels, each.times)
            for each in examples
        )
        recorded = Recorded(self.config, self.models, chunks)
        trace = self._replay(recorded)
        self._gather(trace, trace.events, _tracks_of_table(trace, recorded.table))

    def load_files(
        self, paths: Sequence[Path], selection: Selection, intervals: Path | None = None
    ) -> None:
        spans = Intervals.read(intervals, selection.encoding) if intervals else None
        for number, path in enumerate(paths, 1):
            tracks = self._load_file(path, selection, self.config, self.models)
            if spans:
                labelling.label_by_intervals(tracks, spans, self.names)
            trace = tracks[0].trace
            self._gather(trace, trace.events, tracks, number)
        if spans:
            spans.check()
            for text in spans.notes:
                self.note(f"{spans.path}: {text}")

    def load_history(self, start: float, config: Config | None = None) -> None:
        """From `start` on, in the state folder of this or another `config`."""
        feeds = Engine(self.config, self.models).feeds
        with open_histories(config or self.config) as histories:
            for history in histories:
                if history.between(start):
                    playback = Playback(history, feeds, start)
                    self._load_playback(history, playback)
                    for text in (*playback.notes, *history.complaints):
                        self.note(text)
        if not self.tracks:
            raise InputError("the history has no readings in that span")

    def relabel(self, track: Track, labels: Sequence[str]) -> Ints:
        """The track's truth as places in `labels`, negative where there is none."""
        return labelling.truth_in(track, self.names, labels)

    def _replay(self, recorded: Recorded) -> Trace:
        trace = Trace(self.keep_series, keeps_runs=True, keeps_frames=self.keep_frames)
        if self.keep_items:
            recorded.items = list(recorded.items)
            self.recorded[trace] = recorded
        return recorded.replay(trace)

    def _gather(
        self, trace: Trace, events: list[Event], tracks: list[Track], number: int = 1
    ) -> None:
        """A region that an earlier file had gets this file's number. No name of its own has a #."""
        self.listener(events)
        taken = {track.region for track in self.tracks}
        for track in tracks:
            if track.region in taken:
                track.region += f"#{number}"
        for event in trace.events:
            if type(event) is Alert:
                if event.region in taken:
                    event = msgspec.structs.replace(event, region=f"{event.region}#{number}")
                self.alerts.append(event)
        self.tracks += tracks
        self.missing += trace.missing

    def _load_playback(self, history: History, playback: Playback) -> None:
        with _working("replaying the history") as report:
            trace = self._replay(Recorded(self.config, self.models, playback.items(report=report)))
        published = list(playback.published())
        _restore_marks(trace.events, published)
        tracks = []
        for track in tracks_of(trace):
            labelling.label_by_marks(track, history, playback.parts, self.names)
            track.begin_at(playback.start)
            if track.length > track.lead_in:
                tracks.append(track)
        self._gather(trace, _since(trace.events, playback.start), tracks)
        self.published += published
        self.start = max(self.start, playback.start)
        self.end = max(self.end, min(playback.parts[-1].end, time.time()))
        self.covered = max(self.covered, playback.covered)

    def _load_file(
        self, path: Path, selection: Selection, config: Config, models: Sequence[Model]
    ) -> list[Track]:
        engine = Engine(config, models)
        # Only a capture has topics. Other files go to the source of their name, or the first.
        named = (feed for feed in engine.feeds if feed.source.region == path.stem)
        feed = next(named, engine.feeds[0])
        # Columns are taken by name, so their order in the file or the option does no harm.
        known = feed.model.scorer.columns or self.columns
        if known and (selection.columns is None or _same_names(selection.columns, known)):
            selection = selection._replace(columns=known)
        with _working(f"reading {path.name}") as report:
            recording = Recording(path, feed.reader, selection, report)
            recorded = Recorded(config, models, recording, feed.index)
            trace = self._replay(recorded)
        table = recorded.table
        refusal = next((event for event in trace.events if type(event) is Rejected), None)
        if refusal and table.has_rows:
            raise InputError(f"{path}: {refusal.reason}")

        tracks = _tracks_of_table(trace, table)
        heard = [] if tracks else _topics(Recording(path, feed.reader, selection))
        may_guess = not (refusal or self.configured) and config is self.config
        if may_guess and (by_topic := _a_source_for_each(config, heard)):
            return self._load_file(path, selection, by_topic, [*models] * len(by_topic.sources))
        for text in recording.notes:
            self.note(f"{path}: {text}")
        if not tracks:
            raise InputError(f"{path} has no usable message: {self._why_none(refusal, heard)}")

        self.columns = self.columns or recording.columns
        self.names += [name for name in recording.labels if name not in self.names]
        places = np.array([*map(self.names.index, recording.labels), -1])
        for track in tracks:
            if track.truth is not None:
                track.truth = places[track.truth.clip(min=-1)]
        return tracks

    def _why_none(self, refusal: Rejected | None, heard: list[str]) -> str:
        advice = "" if self.configured else "; pass its --config, or --set KEY=VALUE"
        if refusal:
            return f"on {refusal.topic}, {refusal.reason}{advice}"
        found = terminal.some(heard) or "none"
        wanted = terminal.some(source.topic for source in self.config.sources)
        return f"its topics are {found}, and the sources read {wanted}{advice}"


def _tracks_of_table(trace: Trace, table: Table) -> list[Track]:
    tracks = tracks_of(trace)
    for track in tracks:
        track.has_times = track.region not in table.untimed
        track.cut_off |= track.region in table.cut_off
        if track.region in table.labels:
            labelling.label_by_rows(track, table.labels[track.region])
    return tracks


def _for_regions(
    items: Iterable[Item | Chunk], feeds: list[Feed], regions: set[str]
) -> Iterator[Item | Chunk]:
    @cache
    def is_wanted(topic: str) -> bool:
        named = {name for feed in feeds for name in feed.regions_for(topic)}
        return not named or not named.isdisjoint(regions)

    for item in items:
        if type(item) is Message and not is_wanted(item.topic):
            continue
        if type(item) is not Reading or is_wanted(item.target.topic):
            yield item


def _topics(recording: Recording) -> list[str]:
    return list(dict.fromkeys(item.topic for item in recording if type(item) is Message))


def _restore_marks(events: list[Event], published: list[Alert]) -> None:
    """The history has a frame's `seq` and `ts` only where the frame raised an alert."""
    marks = {(alert.region, alert.frame): alert.mark for alert in published}
    for place, event in enumerate(events):
        if (
            type(event) is Alert
            and marks.get((event.region, event.frame), event.mark) != event.mark
        ):
            events[place] = msgspec.structs.replace(event, mark=marks[event.region, event.frame])


def _since(events: list[Event], start: float) -> list[Event]:
    """Not every event has a time, so this begins at the first that has a late enough one."""
    for place, event in enumerate(events):
        if type(event) is Alert and event.decided >= start:
            return events[place:]
        if isinstance(event, Availability | Rejected) and event.time >= start:
            return events[place:]
    return []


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

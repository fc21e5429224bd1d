"""From the files that a command was given, or from the history, to tracks with their truth.

Everything goes through the daemon's own engine, so a replay says what the daemon would have done.
A long log or history is shared out over several cores, unless its events are needed in order.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec

from unflap import Example, InputError, Model
from unflap.arrays import Ints
from unflap.model import NOMINAL_INTERVAL
from unflap.scorers.base import TWO_LABELS
from unflapd.config import Config, Source
from unflapd.engine import Alert, Availability, Engine, Event, Feed, Item, Rejected, TimedRun, Trace
from unflapd.history.reading import History, open_histories
from unflapd.payloads.messages import UNMARKED, Frames
from unflapd.recordings import Chunk, Intervals, Recording, Selection, preview
from unflapd.recordings.files import unpacked
from unflapd.replay.playback import Playback
from unflapd.replay.sharing import Share, replay_over_cores
from unflapd.text import terminal
from unflapd.tools.replay import labelling
from unflapd.tools.replay.recorded import Recorded, seldom_collecting
from unflapd.tools.replay.tracks import Track, has_frames, tracks_of

_LONG_HISTORY = 100_000  # readings
_TOPICS_NAMED = 3
_LONG_LOG = 10_000_000  # bytes


@dataclass
class Loader:
    """Replays recordings, each with fresh regions, and gathers their tracks."""

    config: Config
    models: Sequence[Model]
    keep_frames: bool = False
    keep_series: bool = False  # to draw them
    keep_items: bool = False  # to replay them again
    keep_order: bool = True  # of all events, for the listener; it rules out using several cores
    listener: Callable[[list[Event]], None] = lambda events: None
    note: Callable[[str], None] = terminal.note
    configured: bool = True  # or else the topics of a log may become its regions
    # What it has gathered.
    tracks: list[Track] = field(default_factory=list)
    recorded: dict[Trace, Recorded] = field(default_factory=dict)
    alerts: list[Alert] = field(default_factory=list)
    refusals: list[Rejected] = field(default_factory=list)
    missing: int = 0  # frames that were no evidence
    names: list[str] = field(default_factory=lambda: list(TWO_LABELS))  # of the tracks' labels
    columns: tuple[str, ...] | None = None
    spans: Intervals | None = None
    # From the history. These and `alerts` begin somewhat before `start`.
    published: list[Alert] = field(default_factory=list)
    left_out: set[str] = field(default_factory=set)  # regions that it cannot replay
    start: float = -math.inf
    end: float = -math.inf
    covered: float = 0.0  # seconds between the two in which it was recorded

    def load_examples(self, examples: Iterable[Example]) -> None:
        feed = Engine(self.config, self.models).feeds[0]

        def as_chunk(example: Example) -> Chunk:
            frames = Frames(feed.reader.shaped(example.frames))
            return Chunk(example.name, frames, example.labels, example.times)

        recorded = Recorded(self.config, self.models, map(as_chunk, examples))
        trace = self._replay(recorded)
        recorded.label = labelling.by_rows(recorded.table.labels, range(len(self.names)))
        self._gather(trace, trace.events, recorded.tracks(trace))

    def load_files(
        self, paths: Sequence[Path], selection: Selection, intervals: Path | None = None
    ) -> None:
        if intervals:
            by = selection.by or ()
            self.spans = Intervals.read(intervals, selection.encoding, self.config.sources, by)
        spans = self.spans
        for number, path in enumerate(paths, 1):
            with _explaining_the_default_model(self.config, path, selection):
                recorded, trace = self._play_file(path, selection, self.config, self.models)
            if spans:
                origin = min(track.times.item(0) for track in tracks_of(trace))
                recorded.label = labelling.by_intervals(spans, origin, self.names)
            self._gather(trace, trace.events, recorded.tracks(trace), number)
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
        """The track's truth as places in `labels`. Negative in its lead-in, or where none."""
        return labelling.truth_in(track, self.names, labels)

    def _replay(
        self, recorded: Recorded, shared: Callable[[Share], Iterable[Item]] | None = None
    ) -> Trace:
        """`shared` gives the items for one core, if there are enough for several."""
        new_trace = partial(Trace, self.keep_series, keeps_runs=True, keeps_frames=self.keep_frames)
        if shared and not (self.keep_items or self.keep_order):
            return replay_over_cores(recorded.config, shared, recorded.models, new_trace)
        trace = new_trace()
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
            if isinstance(event, Alert | Rejected) and event.region in taken:
                event = msgspec.structs.replace(event, region=f"{event.region}#{number}")
            if type(event) is Alert:
                self.alerts.append(event)
            elif type(event) is Rejected:
                self.refusals.append(event)
        self.tracks += tracks
        self.missing += trace.stats.missing

    def _load_playback(self, history: History, playback: Playback) -> None:
        with seldom_collecting(), terminal.progress("replaying the history") as report:
            recorded = Recorded(self.config, self.models, playback.items(report=report))

            # A forked core only reads, inside the transaction that this process holds open. So it
            # sees the same history, and takes and drops no lock.
            def shared(share: Share) -> Iterable[Item]:
                def watch_for_damage(_: float) -> None:
                    if history.complaints:  # they would be lost with this core's process
                        share.is_sound = False

                if share.number == 0:
                    return playback.items(None, report, share.wants)
                return playback.items(None, watch_for_damage, share.wants)

            is_long = sum(playback.readings.values()) > _LONG_HISTORY
            trace = self._replay(recorded, shared if is_long else None)
        published = list(playback.published())
        _restore_marks(trace.events, published)
        regions = {run.region for run in trace.runs}
        recorded.label = labelling.by_corrections(history, playback, regions, self.names)
        self._gather(trace, _since(trace.events, playback.start), recorded.tracks(trace))
        self.published += published
        for event in history.events(playback.parts, None, "refusal"):  # no replay has their bytes
            if type(event) is Rejected and event.time >= playback.start:
                self.refusals.append(event)
        self.left_out |= playback.left_out
        self.start = max(self.start, playback.start)
        self.end = max(self.end, min(playback.parts[-1].end, time.time()))
        self.covered = max(self.covered, playback.covered)

    def _play_file(
        self, path: Path, selection: Selection, config: Config, models: Sequence[Model]
    ) -> tuple[Recorded, Trace]:
        """`config` is the loader's, or one that was made up for the topics of this file."""
        feeds = Engine(config, models).feeds
        feed = _feed_for(path, selection, feeds)
        selection = self._select_for(feed, selection, config)
        with seldom_collecting(), terminal.progress(f"reading {path.name}") as report:
            recording = Recording(path, feed.reader, selection, report)
            recorded = Recorded(config, models, recording, feed.index)

            def shared(share: Share) -> Iterable[Item]:
                if share.number == 0:
                    return share.messages(recording)
                return share.messages(Recording(path, feed.reader, selection, _silent))

            is_long = _is_long_log(Recording(path, feed.reader, selection))
            trace = self._replay(recorded, shared if is_long else None)
        refusals = [event for event in trace.events if type(event) is Rejected]
        if refusals and recorded.table.has_rows:
            raise InputError(f"{path}: {refusals[0].reason}")

        is_empty = not any(map(has_frames, trace.runs))
        is_made_up = config is not self.config
        topics = []
        if is_empty:
            topics = preview.topics_in(Recording(path, feed.reader, selection))
        if topics and not (refusals or self.configured or is_made_up):
            by_topic = preview.a_source_for_each(config, topics)
            if by_topic:
                return self._play_file(path, selection, by_topic, [*models] * len(by_topic.sources))

        self._check_times(recording, recorded, trace)
        for text in recording.notes:
            self.note(f"{path}: {text}")
        if is_empty:
            raise InputError(f"{path} has no usable message: {self._why_none(refusals, topics)}")
        self._note_sources(recording, recorded, feeds)
        if is_made_up:  # each topic has a copy of the one source
            for_all = msgspec.structs.replace(self.config.sources[0], topic="#", region="any")
            self._check_words(path, selection, [for_all])
        elif recorded.table.has_rows:
            self._check_words(path, selection, [feed.source])
        else:
            self._check_words(path, selection, config.sources)

        self.columns = self.columns or recording.columns
        self.names += [name for name in recording.labels if name not in self.names]
        places = [self.names.index(name) for name in recording.labels]
        recorded.label = labelling.by_rows(recorded.table.labels, places)
        return recorded, trace

    def _select_for(self, feed: Feed, selection: Selection, config: Config) -> Selection:
        entity_sources = tuple(source for source in config.sources if source.entity)
        selection = selection.for_source(feed.source)._replace(entity_sources=entity_sources)
        # Columns are taken by name, so their order in the file or the option does no harm.
        columns = feed.model.scorer.columns or self.columns
        if columns and (selection.columns is None or _same_names(selection.columns, columns)):
            return selection._replace(columns=columns)
        return selection

    def _check_times(self, recording: Recording, recorded: Recorded, trace: Trace) -> None:
        """Delays and spans mean little without the rows' times."""
        untimed = recorded.table.untimed
        if any(isinstance(run, TimedRun) and run.region in untimed for run in trace.runs):
            cause = f"{recording.path}: found no times, although its source counts seconds"
        elif untimed and self.spans:
            cause = f"{recording.path}: found no times, although --intervals gives times"
        else:
            return
        if recording.time_advice:
            raise InputError(f"{cause}: {recording.time_advice}")
        self.note(f"{cause}, so its rows were put {NOMINAL_INTERVAL:g} s apart")

    def _note_sources(self, recording: Recording, recorded: Recorded, feeds: list[Feed]) -> None:
        """A misspelt topic or file name must not pass in silence."""
        if len(feeds) == 1:
            return
        if recorded.table.has_rows:
            topic = feeds[recorded.source].source.topic
            self.note(f"{recording.path}: took the settings of the source {topic!r}")
            return
        unused = []
        for feed in feeds:
            topic = feed.source.topic
            if topic not in recording.topics and not any(map(feed.regions_for, recording.topics)):
                unused.append(topic)
        if unused:
            self.note(f"{recording.path}: has no message for {terminal.some(unused)}")

    def _check_words(self, path: Path, selection: Selection, sources: Sequence[Source]) -> None:
        """A misspelt word would make every state count as off."""
        for source in sources:
            for word in source.on:
                if preview.lacks_word(path, source, selection, word):
                    self.note(f"{path}: `on` lists {word!r}, but no reading is that word")

    def _why_none(self, refusals: list[Rejected], topics: list[str]) -> str:
        """`topics` are the file's, the busiest first."""
        if refusals:
            first_reasons = {refusal.topic: refusal.reason for refusal in reversed(refusals)}
            busiest = [topic for topic in topics if topic in first_reasons][:_TOPICS_NAMED]
            named = busiest or first_reasons
            cause = "; ".join(f"on {topic}, {first_reasons[topic]}" for topic in named)
        else:
            wanted = terminal.some(source.topic for source in self.config.sources)
            cause = f"its topics are {terminal.some(topics) or 'none'}"
            cause += f", and the sources read {wanted}"
        if self.configured:
            return cause
        return f"{cause}; pass its --config, or --set KEY=VALUE"


def _feed_for(path: Path, selection: Selection, feeds: list[Feed]) -> Feed:
    """The source for a file whose rows have no topics."""
    name = unpacked(path).stem
    for feed in feeds:
        if feed.source.region == name:
            return feed
    for feed in feeds:
        if feed.source.region and feed.source.region.casefold() == name.casefold():
            return feed
    if len(feeds) > 1:
        for feed in feeds:
            if preview.fills_levels(path, feed.source, selection):
                return feed
    return feeds[0]


@contextmanager
def _explaining_the_default_model(
    config: Config, path: Path, selection: Selection
) -> Iterator[None]:
    """Whoever has left `model` out of a config has never heard of the grid that it takes."""
    try:
        yield
    except InputError as error:
        default = Source().model
        for source in config.sources:
            if source.model == default and _needs_another_model(source, path, selection):
                raise InputError(
                    f'{error}. Nothing in it fits the model "{default}", which a source has unless '
                    'it names another: set model = "score" for numbers and switches, '
                    'or "presence" for grids'
                ) from None
        raise


def _needs_another_model(source: Source, path: Path, selection: Selection) -> bool:
    try:
        return preview.fitting_model(source, path, selection) != source.model
    except InputError:  # no model could read it
        return False


def _is_long_log(recording: Recording) -> bool:
    """Of messages. A table's rows go in many at a time, which is quick enough."""
    is_long = recording.path.is_file() and recording.path.stat().st_size > _LONG_LOG
    return is_long and type(next(iter(recording))) is not Chunk


def _silent(share: float) -> None:
    """Only the first core shows its progress."""


def _restore_marks(events: list[Event], published: list[Alert]) -> None:
    """The history has a frame's `seq` and `ts` only where the frame raised an alert."""
    marks = {}
    for alert in published:
        if alert.mark != UNMARKED:
            marks[alert.region, alert.frame] = alert.mark
    for place, event in enumerate(events):
        if type(event) is Alert and (event.region, event.frame) in marks:
            events[place] = msgspec.structs.replace(event, mark=marks[event.region, event.frame])


def _since(events: list[Event], start: float) -> list[Event]:
    """Not every event has a time, so this begins at the first that has a late enough one."""
    for place, event in enumerate(events):
        if type(event) is Alert and event.decided >= start:
            return events[place:]
        if isinstance(event, Availability | Rejected) and event.time >= start:
            return events[place:]
    return []


def _same_names(first: Sequence[str], second: Sequence[str]) -> bool:
    return sorted(map(str.casefold, first)) == sorted(map(str.casefold, second))

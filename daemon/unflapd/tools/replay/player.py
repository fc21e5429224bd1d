"""Feeds one recording to an engine of its own.

Messages go to the engine as they are. A table is frames, unless its source is timed or it holds
on/offs with times: then each row is a reading that stands until the next, as on MQTT.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter

import msgspec
import numpy as np

from unflap import Model
from unflap.arrays import Floats, Ints
from unflap.model import NOMINAL_INTERVAL
from unflapd.config import Config
from unflapd.engine import Engine
from unflapd.engine.events import Alert, Event, Rejected
from unflapd.engine.feed import SAMPLES, Feed
from unflapd.history.entries import Published
from unflapd.history.playback import Playback
from unflapd.history.recorder import published
from unflapd.messages import UNMARKED, Frames, Message
from unflapd.recordings import Chunk, Item
from unflapd.tools.replay.tracks import Track, Tracker

Listener = Callable[[list[Event]], None]

_BATCH_BYTES = 2**21
_MESSAGE_BYTES = 200  # what a message weighs beside its payload


class Player:
    def __init__(self, config: Config, models: Sequence[Model], keep_frames: bool) -> None:
        self.engine = Engine(config, models=models)
        self.listeners: list[Listener] = []
        self.alerts: list[Published] = []
        self.refusal: Rejected | None = None  # the first
        self.topics: dict[str, None] = {}  # those heard until there was a region
        self._tracker = Tracker(self.engine, keep_frames)
        self.engine.observers.append(self._tracker)
        self._messages: list[Message] = []
        self._message_bytes = 0
        self._counts: Counter[str] = Counter()
        self._last: dict[str, tuple[Frames, Floats]] = {}  # held back: it may end its sequence
        self._rows: list[tuple[float, str, Frames]] = []  # of a table that is timed traffic
        self._truth: defaultdict[str, list[tuple[Floats, Ints]]] = defaultdict(list)
        self._untimed: set[str] = set()

    def feed_for(self, name: str) -> Feed:
        """Only a capture has topics. Other files go to the source of their name, or the first."""
        feeds = self.engine.feeds
        return next((feed for feed in feeds if feed.source.region == name), feeds[0])

    def play(self, items: Iterable[Item], feed: Feed) -> list[Track]:
        for item in items:
            if isinstance(item, Message):
                self._messages.append(item)
                self._message_bytes += len(item.payload) + _MESSAGE_BYTES
                if self._message_bytes > _BATCH_BYTES:
                    self._play_messages()
            elif isinstance(item, Chunk):
                self._play_chunk(item, feed)
            else:
                self._play_messages()
                self._hear(self.engine.advance(item.time, item.clock))
        self._play_messages()
        self._play_rows(feed)
        cut_off = self._end_tables(feed)
        tracks = self._tracker.finish()
        for track in tracks:
            track.has_times = track.region not in self._untimed
            track.cut_off |= track.region in cut_off
            if track.region in self._truth:
                track.truth = self._truth_of(track)
        return tracks

    def play_history(self, playback: Playback, report: Callable[[float], None]) -> list[Track]:
        """Listeners hear only of the span, not of what led up to it."""
        batches, played = playback.play(self.engine), 0.0
        next(batches, None)
        self._tracker.restored(playback.began)
        for events in batches:
            if playback.played > played:
                report(played := playback.played)
            self._hear(events, aloud=not playback.warming)
        self.alerts = [each for each in self.alerts if each.region not in playback.left_out]
        return [each for each in self._tracker.finish() if each.region not in playback.left_out]

    def _hear(self, events: list[Event], aloud: bool = True) -> None:
        for event in events:
            if type(event) is Alert:
                self.alerts.append(published(event, event.picture is not None))
            elif type(event) is Rejected:
                self.refusal = self.refusal or event
        for listener in self.listeners if aloud else ():
            listener(events)

    def _play_messages(self) -> None:
        if not self.engine.regions:
            self.topics.update(dict.fromkeys(message.topic for message in self._messages))
        self._hear(self.engine.process(self._messages))
        self._messages, self._message_bytes = [], 0

    def _play_chunk(self, chunk: Chunk, feed: Feed) -> None:
        device, frames, labels, times = chunk
        count, names = len(frames.values), feed.source.regions_of(device)
        timed = feed.source.timed
        if times is None:
            times = NOMINAL_INTERVAL * (np.arange(count, dtype=np.float64) + self._counts[device])
            self._untimed.update(names)
        else:
            timed |= feed.timed or (frames.on_off and feed.source.tick is None)
        self._counts[device] += count
        for name in names:
            self._truth[name].append((times, np.full(count, -1) if labels is None else labels))
        if timed:
            rows = (_part(frames, slice(at, at + 1)) for at in range(count))
            self._rows += zip(times.tolist(), [device] * count, rows, strict=True)
            return
        if device in self._last:
            self._hear(self.engine.play(feed, device, *self._last[device]))
        if count > 1:
            self._hear(self.engine.play(feed, device, _part(frames, slice(-1)), times[:-1]))
        last = _part(frames, slice(-1, None))
        self._last[device] = Frames(last.values.copy(), last.marks), times[-1:].copy()

    def _play_rows(self, feed: Feed) -> None:
        """In the order of their times. The last readings stand until their wait is over."""
        if not self._rows:
            return
        self._rows.sort(key=itemgetter(0))
        origin = self._rows[0][0]
        for time, device, row in self._rows:
            if row.marks:  # a file has no duplicates
                row.marks = [msgspec.structs.replace(row.marks[0], seq=None)]
            self.engine.take(feed, Message(device, b"", time, time - origin), row, device=device)
        standing = (
            each for each in self.engine.regions.values() if each.inputs[0].reports != SAMPLES
        )
        dues = [each.decoder.due for each in standing if each.decoder]
        end = max([self.engine.clock, *filter(math.isfinite, dues)])
        self._hear(self.engine.advance(origin + end, end))

    def _end_tables(self, feed: Feed) -> set[str]:
        """A sequence ends with its file. Returns the regions for which nothing else said so."""
        cut_off = set()
        for device, (frame, time) in self._last.items():
            mark = frame.marks[0] if frame.marks else UNMARKED
            if not mark.end:
                cut_off.update(feed.source.regions_of(device))
            ended = Frames(frame.values, [msgspec.structs.replace(mark, end=True)])
            self._hear(self.engine.play(feed, device, ended, time))
        return cut_off

    def _truth_of(self, track: Track) -> Ints:
        times, labels = map(np.concatenate, zip(*self._truth[track.region], strict=True))
        if track.timed:  # a row's label stands until the next row
            order = np.argsort(times, kind="stable")
            times, labels = times[order], labels[order]
            track.cut_at(times[1:][np.diff(labels) != 0])
            labels = labels[np.searchsorted(times, track.times.array() + 1e-6) - 1]
        return np.asarray(labels, np.int64)


def _part(frames: Frames, part: slice) -> Frames:
    return Frames(frames.values[part], frames.marks and frames.marks[part], frames.on_off)

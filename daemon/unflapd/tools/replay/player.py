"""Feeding one recording to an engine of its own."""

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
from unflapd.engine.events import Event
from unflapd.engine.feed import SAMPLES, Feed
from unflapd.messages import UNMARKED, Frames, Message
from unflapd.recordings import Chunk, Item
from unflapd.tools.replay.tracks import Track, Tracker

Listener = Callable[[list[Event]], None]

_BATCH_BYTES = 2**21
_MESSAGE_BYTES = 200  # what a message weighs beside its payload


class Player:
    def __init__(
        self, config: Config, models: Sequence[Model], listener: Listener, keep_frames: bool
    ) -> None:
        self._tracker = Tracker(keep_frames)
        self.engine = Engine(config, self._tracker, models)
        self._listener = listener
        self._messages: list[Message] = []
        self._message_bytes = 0
        self._counts: Counter[str] = Counter()
        self._last: dict[str, tuple[Frames, Floats]] = {}  # held back: it may end its sequence
        self._rows: list[tuple[float, str, Frames]] = []  # of a table that is timed traffic
        self._truth: defaultdict[str, list[Ints]] = defaultdict(list)

    def feed_for(self, name: str) -> Feed:
        """Only a capture has topics. Other files go to the source of their name, or the first."""
        feeds = self.engine.feeds
        return next((feed for feed in feeds if feed.source.region == name), feeds[0])

    def play(self, items: Iterable[Item], feed: Feed) -> list[Track]:
        for item in items:
            if isinstance(item, Chunk):
                self._play_chunk(item, feed)
            elif isinstance(item, Message):
                self._messages.append(item)
                self._message_bytes += len(item.payload) + _MESSAGE_BYTES
                if self._message_bytes > _BATCH_BYTES:
                    self._play_messages()
            else:
                self._play_messages()
                self._listener(self.engine.advance(item.time, item.clock))
        self._play_messages()
        self._play_rows(feed)
        for device, (frame, time) in self._last.items():
            mark = msgspec.structs.replace(frame.marks[0] if frame.marks else UNMARKED, end=True)
            self._listener(self.engine.play(feed, device, Frames(frame.values, [mark]), time))
        # The comparison needs the frames that a capture left open. A daemon would not have
        # published them yet, so the listener does not hear of them.
        self.engine.finish()
        self._tracker.finish()
        tracks = [track for track in self._tracker.tracks if track.length]
        for track in tracks:
            if track.region in self._truth:
                track.truth = np.concatenate(self._truth[track.region])
                if track.readings is not None:
                    track.truth = track.truth[track.readings]
        return tracks

    def _play_messages(self) -> None:
        self._listener(self.engine.process(self._messages))
        self._messages, self._message_bytes = [], 0

    def _play_rows(self, feed: Feed) -> None:
        """In the order of their times. The last readings stand until their wait is over."""
        self._rows.sort(key=itemgetter(0))
        origin = self._rows[0][0] if self._rows else 0.0
        for time, device, row in self._rows:
            if row.marks:  # a file has no duplicates
                row.marks = [msgspec.structs.replace(row.marks[0], seq=None)]
            self.engine.take(feed, Message(device, b"", time, time - origin), row, device=device)
        if self._rows:
            regions = self.engine.regions.values()
            standing = (each for each in regions if each.inputs[0].reports != SAMPLES)
            dues = [each.decoder.due for each in standing if each.decoder]
            end = max([self.engine.clock, *filter(math.isfinite, dues)])
            self._listener(self.engine.advance(origin + end, end))

    def _play_chunk(self, chunk: Chunk, feed: Feed) -> None:
        device, frames, labels, times = chunk
        count = len(frames.values)
        switch = frames.on_off and feed.source.tick is None and times is not None
        if times is None:
            times = np.arange(count, dtype=np.float64) + self._counts[device]
            times *= NOMINAL_INTERVAL
        self._counts[device] += count
        for name in [f"{device}-{zone}" for zone in feed.source.zones] or [device]:
            self._truth[name].append(np.full(count, -1) if labels is None else labels)
        if feed.source.timed or switch or (feed.timed and chunk.times is not None):
            marks = frames.marks
            for at, time in enumerate(times.tolist()):
                row = Frames(
                    frames.values[at : at + 1], marks and marks[at : at + 1], frames.on_off
                )
                self._rows.append((time, device, row))
            return
        if device in self._last:
            self._listener(self.engine.play(feed, device, *self._last[device]))
        body, last = (
            Frames(frames.values[part], frames.marks and frames.marks[part])
            for part in (slice(-1), slice(-1, None))
        )
        if count > 1:
            self._listener(self.engine.play(feed, device, body, times[:-1]))
        self._last[device] = Frames(last.values.copy(), last.marks), times[-1:].copy()

"""Feeding one recording to an engine of its own."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import msgspec
import numpy as np

from unflap import Model
from unflap.arrays import Floats, Ints
from unflap.model import NOMINAL_INTERVAL
from unflapd.config import Config
from unflapd.engine import Engine
from unflapd.engine.events import Event
from unflapd.engine.feed import Feed
from unflapd.engine.intake import UNMARKED
from unflapd.messages import Frames, Message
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
        for device, (frame, time) in self._last.items():
            mark = msgspec.structs.replace(frame.marks[0] if frame.marks else UNMARKED, end=True)
            self._listener(self.engine.play(feed, device, Frames(frame.values, [mark]), time))
        # The comparison needs the frames that a capture left open. A daemon would not have
        # published them yet, so the listener does not hear of them.
        self.engine.finish()
        tracks = [track for track in self._tracker.tracks if track.length]
        for track in tracks:
            if track.region in self._truth:
                track.truth = np.concatenate(self._truth[track.region])
        return tracks

    def _play_messages(self) -> None:
        self._listener(self.engine.process(self._messages))
        self._messages, self._message_bytes = [], 0

    def _play_chunk(self, chunk: Chunk, feed: Feed) -> None:
        device, frames, labels, times = chunk
        count = len(frames.values)
        if times is None:
            times = np.arange(count, dtype=np.float64) + self._counts[device]
            times *= NOMINAL_INTERVAL
        self._counts[device] += count
        for name in feed.names(device):
            self._truth[name].append(np.full(count, -1) if labels is None else labels)
        if device in self._last:
            self._listener(self.engine.play(feed, device, *self._last[device]))
        body, last = (
            Frames(frames.values[part], frames.marks and frames.marks[part])
            for part in (slice(-1), slice(-1, None))
        )
        if count > 1:
            self._listener(self.engine.play(feed, device, body, times[:-1]))
        self._last[device] = Frames(last.values.copy(), last.marks), times[-1:].copy()

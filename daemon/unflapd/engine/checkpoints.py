"""Regions as named records of bytes, and back, across changes of config."""

import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import msgspec

from unflap import DecoderBank, Transitions
from unflapd.engine.events import Decided
from unflapd.engine.feed import Feed
from unflapd.engine.layout import Layout
from unflapd.engine.region import Region
from unflapd.engine.roster import Roster
from unflapd.engine.verdicts import announce
from unflapd.messages import Refusal

# A record's key is a region's name, or starts with #, which no name holds. None deletes it.
Records: TypeAlias = dict[str, bytes | None]

_LAYOUT = "#layout "
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[Region, bytes, bytes]).decode


def region_names(records: Mapping[str, bytes]) -> Iterator[str]:
    return (key for key in records if not key.startswith("#"))


class Checkpoints:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._layouts: set[str] = set()  # the keys of those that are stored

    def changes(self) -> Records:
        """The records that differ from the last call's."""
        changed, pipelines = self._roster.changed, self._roster.pipelines
        records: Records = {
            name: _encode((region, *pipelines[region.layout].save(region))) if region else None
            for name, region in changed.items()
        }
        changed.clear()
        if self._layouts != pipelines.keys():
            for key in self._layouts ^ pipelines.keys():
                records[_LAYOUT + key] = (
                    _encode(pipelines[key].layout) if key in pipelines else None
                )
            self._layouts = set(pipelines)
        return records

    def restore(self, records: Mapping[str, bytes], clock: float) -> None:
        layouts = {
            key.removeprefix(_LAYOUT): msgspec.msgpack.decode(record, type=Layout)
            for key, record in records.items()
            if key.startswith(_LAYOUT)
        }
        self._layouts = set(layouts)
        feeds = {(feed.source.topic, feed.source.region): feed for feed in self._roster.feeds}
        fixed = {feed.source.region: feed for feed in self._roster.feeds}
        for name in region_names(records):
            region, decoder, memory = _decode(records[name])
            region.wake = math.inf
            if region.device == region.name:
                region.device = region.name  # one string, not two
            feed = feeds.get((region.source, None)) or fixed.get(region.device)
            if feed and region.name in feed.names(region.device):
                region.source = feed.source.topic
                self._resume(region, feed, layouts[region.layout], decoder, memory)
                if feed.tick == math.inf:
                    region.hold = None
                elif region.hold:
                    region.hold.due = min(region.hold.due, clock + feed.tick)
            else:
                self._roster.forget(region)

    def _resume(
        self, region: Region, feed: Feed, stored: Layout, decoder: bytes, memory: bytes
    ) -> None:
        shape = stored.shape
        try:
            feed.check(shape)
        except Refusal:
            shape = feed.likely_shape  # until the region's next frame says
        pipeline = feed.pipeline(shape)
        if pipeline.key != region.layout:
            self._end_old_sequence(region, feed, stored, decoder)
            self._roster.changed[region.name] = region
            decoder, region.blind, region.in_step = b"", True, False
            if (stored.reading, stored.shape) != (pipeline.layout.reading, shape):
                memory, region.hold = b"", None
            elif stored.scorer != pipeline.layout.scorer:
                memory = b""
        self._roster.place(region, feed, shape, decoder, memory)

    def _end_old_sequence(self, region: Region, feed: Feed, stored: Layout, decoder: bytes) -> None:
        """Decide the open frames as the old model would have. Ending takes no transition costs."""
        if not region.undecided:
            return
        states = stored.state_labels
        bank = DecoderBank(Transitions.of(0, len(states), states), stored.lag)
        bank.restore(0, decoder)
        for _, frame, _, label, delay, _, _ in bank.flush(0).tolist():
            state = stored.labels[label]
            if feed.source.decisions:
                self._roster.events.append(Decided(region.name, frame, state, delay, False))
            self._roster.events += announce(region, frame, state, delay, False, None)
        region.undecided.clear()

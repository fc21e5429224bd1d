"""The regions: who they are, which pipeline has each, and what has changed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unflap.arrays import Shape, describe_shape
from unflapd.engine.events import Appeared, Availability, Event, Forgotten
from unflapd.engine.feed import Feed
from unflapd.engine.pipeline import Pipeline
from unflapd.engine.region import Region, Stamp
from unflapd.messages import Frames, Refusal

_BATCH_VALUES = 2**18  # run what is queued before it outgrows the processor's cache


class Roster:
    """Every change to a region goes through here, so that none is left out of a checkpoint."""

    def __init__(self, feeds: list[Feed], max_regions: int) -> None:
        self.feeds = feeds
        self.regions: dict[str, Region] = {}
        self.pipelines: dict[str, Pipeline] = {}
        self.changed: dict[str, Region | None] = {}  # None for a region that is gone
        self.events: list[Event] = []
        self._feeds: dict[str, Feed] = {}  # by the key of each of their pipelines
        self._max_regions = max_regions
        self._queued: dict[str, Pipeline] = {}
        self._queued_values = 0

    def feed(self, region: Region) -> Feed:
        return self._feeds[region.layout]

    def shape(self, region: Region) -> Shape:
        return self.pipelines[region.layout].layout.shape

    def check(self, feed: Feed, device: str, parts: list[tuple[str, Frames]]) -> None:
        """Refuse a message before any of its regions has changed."""
        room = self._max_regions - len(self.regions)
        for name, frames in parts:
            region, shape = self.regions.get(name), frames.values.shape[1:]
            if region is None:
                feed.check(shape)
                room -= 1
                if room < 0:
                    reason = f"there are already {self._max_regions} regions; raise max_regions"
                    raise Refusal("regions", reason)
            elif self._feeds[region.layout] is not feed or region.device != device:
                reason = f"region {name!r} already belongs to {region.device!r} on {region.source}"
                raise Refusal("name", reason)
            elif shape != (usual := self.pipelines[region.layout].layout.shape):
                feed.check(shape)
                self.decode()  # its queued frames may be its first evidence
                if not region.blind:
                    reason = f"expected {describe_shape(usual)} as before"
                    raise Refusal("shape", f"{reason}, found {describe_shape(shape)}")

    def enrol(self, feed: Feed, device: str, name: str, shape: Shape, time: float) -> Region:
        """The region, about to take frames of a shape that has passed `check`."""
        region = self.regions.get(name)
        if region is None:
            region = Region(name, device, feed.source.topic, time)
            self.place(region, feed, shape)
            self.events.append(Appeared(name, feed.model.scorer.labels))
        elif shape != self.pipelines[region.layout].layout.shape:
            self.end_sequence(region)
            self._dismiss(region)
            region.hold = None
            self.place(region, feed, shape)
        self.changed[name] = region
        return region

    def place(
        self, region: Region, feed: Feed, shape: Shape, decoder: bytes = b"", memory: bytes = b""
    ) -> None:
        pipeline = feed.pipeline(shape)
        pipeline.admit(region, decoder, memory)
        self.regions[region.name] = region
        self.pipelines[pipeline.key], self._feeds[pipeline.key] = pipeline, feed

    def add(
        self,
        region: Region,
        values: NDArray[np.floating[Any]],
        stamps: list[Stamp],
        clocks: list[float],
        marked: bool,
    ) -> None:
        """Queue frames for decoding."""
        ends = [index for index, (_, mark) in enumerate(stamps) if mark.end] if marked else ()
        pipeline = self._queued[region.layout] = self.pipelines[region.layout]
        pipeline.add(region, values, stamps, clocks, ends)
        self.changed[region.name] = region
        self._queued_values += values.size + pipeline.model.transitions.states * len(stamps)
        if self._queued_values > _BATCH_VALUES:
            self.decode()

    def decode(self) -> None:
        for pipeline in self._queued.values():
            self.events += pipeline.run()
        self._queued.clear()
        self._queued_values = 0

    def end_sequence(self, region: Region) -> None:
        self.decode()
        self.events += self.pipelines[region.layout].end(region)
        self.changed[region.name] = region

    def set_online(self, region: Region, online: bool) -> None:
        if online == region.online:
            return
        if not online:
            self.end_sequence(region)
        region.online = online
        self.changed[region.name] = region
        self.events.append(Availability(region.name, online))

    def forget(self, region: Region) -> None:
        """Drop a region that is offline, or that never had a pipeline in this run."""
        if self.regions.pop(region.name, None):
            self._dismiss(region)
        self.changed[region.name] = None
        self.events.append(Forgotten(region.name))

    def _dismiss(self, region: Region) -> None:
        pipeline = self.pipelines[region.layout]
        pipeline.dismiss(region)
        if not pipeline.regions:
            del self.pipelines[pipeline.key]
            del self._feeds.pop(pipeline.key).pipelines[pipeline.layout.shape]

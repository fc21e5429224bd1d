"""From one message to frames for its regions."""

import msgspec
import numpy as np

from unflapd.engine.events import Availability, Gap
from unflapd.engine.feed import Feed
from unflapd.engine.hold import Hold
from unflapd.engine.region import Region
from unflapd.engine.roster import Roster
from unflapd.engine.stats import Stats
from unflapd.engine.timers import Timers
from unflapd.messages import Frames, Mark, Message, Refusal

UNMARKED = Mark()


class Intake:
    def __init__(self, roster: Roster, timers: Timers, stats: Stats, max_devices: int) -> None:
        self._roster, self._timers, self._stats = roster, timers, stats
        # Devices that have said "offline", perhaps before their first frame. None is all of them.
        self._offline: set[tuple[Feed, str | None]] = set()
        self._max_devices = max_devices

    def take_frames(self, feed: Feed, device: str, message: Message) -> None:
        if message.retained and not self._is_current(feed, message):
            return
        frames = feed.reader.read(message.payload)
        if frames.values.ndim == 1 and feed.model.scorer.shape != () and frames.missing:
            parts = self._missing_parts(feed, device, frames)
        else:
            parts = feed.cut(device, frames)
        self._roster.check(feed, device, parts)
        for name, part in parts:
            known = self._roster.regions.get(name)
            if known and message.retained and self._is_stale(known, part):
                continue
            region = self._roster.enrol(feed, device, name, part.values.shape[1:], message.time)
            if message.retained and self._is_away(feed, region):
                region.hold = Hold(_last_value(part), UNMARKED, message.clock, message.clock)
                region.device_offline, region.heard = True, message.clock
                if not known:
                    self._roster.events.append(Availability(name, False))
            else:
                self._take_part(feed, region, part, message)

    def take_availability(
        self, feed: Feed, device: str | None, online: bool, message: Message
    ) -> None:
        if online:
            self._offline.discard((feed, device))
        elif len(self._offline) < self._max_devices:
            self._offline.add((feed, device))
        regions = self._roster.regions
        for name in list(regions) if device is None else feed.names(device):
            region = regions.get(name)
            if region and self._roster.feed(region) is feed and region.device_offline == online:
                self._roster.changed[name] = region
                if online:
                    region.heard = message.clock
                    self._revive(feed, region, message.clock)
                else:
                    region.device_offline = True
                    self._roster.set_online(region, False)

    @staticmethod
    def _is_current(feed: Feed, message: Message) -> bool:
        """A retained message may be days old. Only where values hold does it say anything."""
        if feed.source.tick is not None:
            return feed.tick < np.inf
        try:
            return feed.holds(feed.reader.read(message.payload), holding=False)
        except Refusal:
            return False

    def _is_away(self, feed: Feed, region: Region) -> bool:
        """Its value then waits for the device to be back."""
        said = not self._offline.isdisjoint({(feed, region.device), (feed, None)})
        return not region.online and (said or region.device_offline)

    @staticmethod
    def _is_stale(region: Region, retained: Frames) -> bool:
        """The broker repeats a retained value on every subscribe. That is no sign of life."""
        return region.hold is not None and region.hold.value == _last_value(retained)

    def _missing_parts(self, feed: Feed, device: str, frames: Frames) -> list[tuple[str, Frames]]:
        """A bare `nan` stands for a whole missing frame, of whatever shape the region has."""
        parts = []
        for name in feed.names(device):
            if region := self._roster.regions.get(name):
                values = np.full((len(frames.values), *self._roster.shape(region)), np.nan)
                parts.append((name, Frames(values, frames.marks)))
        return parts

    def _take_part(self, feed: Feed, region: Region, frames: Frames, message: Message) -> None:
        if frames.marks:
            frames = self._without_duplicates(region, frames, frames.marks)
        count, marks, clock = len(frames.values), frames.marks, message.clock
        if not count:
            return
        region.hear(clock)
        if not region.online:
            self._revive(feed, region, clock)
        ends = marks and marks[-1].end
        if not ends and feed.holds(frames, region.hold is not None):
            self._hold(feed, region, frames, message)
            return
        if region.hold:
            region.hold = None
            self._timers.schedule(region, clock)
        time = message.time
        stamps = [(time, mark) for mark in marks] if marks else [(time, UNMARKED)] * count
        self._roster.add(region, frames.values, stamps, [clock] * count, marks is not None)

    def _without_duplicates(self, region: Region, frames: Frames, marks: list[Mark]) -> Frames:
        kept = []
        for index, mark in enumerate(marks):
            if mark.seq is not None:
                if region.repeats(mark, frames.values[index].tobytes()):
                    self._stats.duplicates += 1
                    continue
                if lost := region.skipped(mark.seq):
                    self._stats.gaps += 1
                    self._roster.events.append(Gap(region.name, lost))
            kept.append(index)
        if len(kept) == len(marks):
            return frames
        return msgspec.structs.replace(
            frames, values=frames.values[kept], marks=[marks[index] for index in kept]
        )

    def _revive(self, feed: Feed, region: Region, clock: float) -> None:
        region.device_offline = False
        if hold := region.hold:  # the time away gets no ticks
            region.hold = Hold(hold.value, hold.mark, clock, clock + feed.tick, hold.ticks)
        self._roster.set_online(region, True)
        self._timers.schedule(region, clock)

    def _hold(self, feed: Feed, region: Region, frames: Frames, message: Message) -> None:
        value = _last_value(frames)
        mark = frames.marks[-1] if frames.marks else UNMARKED
        hold, clock = region.hold, message.clock
        if hold is None:
            region.hold = Hold(value, mark, clock, clock + feed.tick)
            self._timers.schedule(region, clock)
        elif value != hold.value:
            # Changes that queued up have lost their durations. Err towards reporting them.
            if message.waited and (owed := feed.convincing_ticks - hold.ticks) > 0:
                self._timers.repeat(region, hold, owed, message.time, clock)
            hold.change(value, mark, clock)


def _last_value(frames: Frames) -> bytes:
    return frames.values[-1:].astype(np.float64).tobytes()

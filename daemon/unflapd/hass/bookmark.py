"""How far the entities have been read.

It is stored in the same commit as what the engine made of them. So whenever the daemon stops, no
state is taken twice, and none is passed over.
"""

from collections import defaultdict
from collections.abc import Iterable

import msgspec

from unflapd.config import Source
from unflapd.runtime.processor import COUNTED_NOTE, Processor

_SEEN_NOTE = "entities seen"
_STARTS_NOTE = "entity starts"


class _Starts(msgspec.Struct):
    """This changes seldom, so it is stored apart."""

    entities: list[str] = []  # those that `seen` holds for
    regions: list[str] = []  # those that have had their first start
    in_week: list[str] = []  # regions that are in the middle of their first week
    week_seen: float = 0.0
    process: str = ""  # Home Assistant's, as of `seen`


class Bookmark:
    def __init__(self, processor: Processor) -> None:
        """It forgets what has left the processor's config."""
        self._processor = processor
        config = processor.engine.config
        self.regions = _regions_of(source for source in config.sources if source.entity)
        self.seen = processor.recall(_SEEN_NOTE, 0.0)  # the last state's time, by its own clock
        self.counted = processor.recall(COUNTED_NOTE, 0.0)  # the time that the regions have reached
        self._counted_at = processor.uptime.clock
        self.starts = starts = processor.recall(_STARTS_NOTE, _Starts())
        if starts != _Starts():
            starts.entities = sorted({*starts.entities} & {*config.entities})
            # A region whose entities are all new has yet to start, as after a mistyped id.
            followed = [source for source in config.sources if source.entity in starts.entities]
            starts.regions = sorted({*starts.regions} & {*_regions_of(followed)})
            starts.in_week = sorted({*starts.in_week} & {*self.only_entities()})
            self.save_starts()

    @property
    def ran_since(self) -> float:
        """Seconds that regions have counted on top of that, unless they have waited."""
        return self._processor.uptime.clock - self._counted_at

    def only_entities(self) -> list[str]:
        """Regions that read no topic. A pattern may join one at any time."""
        engine = self._processor.engine
        on_mqtt = set(_regions_of(source for source in engine.config.sources if not source.entity))
        for name in engine.regions.keys() & self.regions:
            if not all(feed.source.entity for feed in engine.regions[name].feeds):
                on_mqtt.add(name)
        return [region for region in self.regions if region not in on_mqtt]

    def split(self) -> tuple[list[str], list[str]]:
        """The regions that can wait for Home Assistant, and those that must go on without it.

        The rooms of a house stay together, even those that read only topics. If time passed for
        some and not for others, their movements would lose their order.
        """
        engine = self._processor.engine
        only_entities = set(self.only_entities())
        going_on = set(self.regions) - only_entities
        houses = defaultdict(list)
        for source in engine.config.sources:
            if source.house:
                houses[source.house].append(source)
        for house, sources in houses.items():
            rooms = set(_regions_of(sources))
            if rooms <= only_entities or rooms.isdisjoint(self.regions):
                continue
            going_on |= rooms
            for region in engine.regions.values():  # a pattern names its rooms only as they come
                if any(feed.source.house == house for feed in region.feeds):
                    going_on.add(region.name)
        in_week = set(self.starts.in_week)
        return sorted(only_entities - going_on - in_week), sorted(going_on - in_week)

    def count(self, time: float) -> None:
        """The regions have reached this time, and have had all that was `seen`."""
        self.counted = time
        self._counted_at = self._processor.uptime.clock
        self._processor.note(_SEEN_NOTE, self.seen)
        self._processor.note(COUNTED_NOTE, self.counted)

    def save_starts(self) -> None:
        self._processor.note(_STARTS_NOTE, self.starts)


def _regions_of(sources: Iterable[Source]) -> list[str]:
    regions: list[str] = []
    for source in sources:
        regions += source.regions({})
    return list(dict.fromkeys(regions))

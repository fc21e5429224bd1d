"""How far the entities have been read.

It is stored in the same commit as what the engine made of them. So whenever the daemon stops, no
state is taken twice, and none is passed over.
"""

from collections.abc import Iterable

import msgspec

from unflapd.config import Source
from unflapd.runtime.processor import COUNTED_NOTE, Processor

_SEEN_NOTE, _STARTS_NOTE = "entities seen", "entity starts"


class _Starts(msgspec.Struct):
    """This changes seldom, so it is stored apart."""

    entities: list[str] = []  # those that `seen` holds for
    regions: list[str] = []  # those that have had their first start
    in_week: list[str] = []  # regions that are in the middle of their first week
    week_seen: float = 0.0
    process: str = ""  # Home Assistant's, as of `seen`


class Progress:
    def __init__(self, processor: Processor) -> None:
        """It forgets what has left the processor's config."""
        self._processor = processor
        config = processor.engine.config
        self.regions = _regions_of(source for source in config.sources if source.entity)
        on_mqtt = set(_regions_of(source for source in config.sources if not source.entity))
        for name in processor.engine.regions.keys() & self.regions:  # a pattern may have joined
            if not all(feed.source.entity for feed in processor.engine.regions[name].feeds):
                on_mqtt.add(name)
        # The others must go on in the present, whatever becomes of Home Assistant.
        self.only_entities = [region for region in self.regions if region not in on_mqtt]

        self.seen = processor.recall(_SEEN_NOTE, 0.0)  # the last state's time, by its own clock
        self.counted = processor.recall(COUNTED_NOTE, 0.0)  # the time that the regions have reached
        self.starts = starts = processor.recall(_STARTS_NOTE, _Starts())
        if starts != _Starts():
            starts.entities = sorted({*starts.entities} & {*config.entities})
            starts.regions = sorted({*starts.regions} & {*self.regions})
            starts.in_week = sorted({*starts.in_week} & {*self.only_entities})
            self.save_starts()

    def save(self) -> None:
        self._processor.note(_SEEN_NOTE, self.seen)
        self._processor.note(COUNTED_NOTE, self.counted)

    def save_starts(self) -> None:
        self._processor.note(_STARTS_NOTE, self.starts)


def _regions_of(sources: Iterable[Source]) -> list[str]:
    return list(dict.fromkeys(region for source in sources for region in source.regions({})))

"""A long replay on several cores. Each core takes some regions, and a house goes to one as a whole.

Every share sees the topics in the same order, and deals their regions out in turn. Where that does
not give what one engine would, which the shares can tell, the replay is done again in one piece.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import msgspec

from unflap import Model
from unflapd.config import Config, topics
from unflapd.engine import (
    Alert,
    Availability,
    Engine,
    Event,
    Feed,
    InputHealth,
    Item,
    NearMiss,
    Rejected,
    Trace,
)
from unflapd.payloads.messages import Message, Time
from unflapd.replay import replay
from unflapd.replay.cores import count_cores, over_cores

_DATED = (Alert, Availability, InputHealth, NearMiss, Rejected)


class Share:
    def __init__(self, feeds: Sequence[Feed], number: int, count: int) -> None:
        self.number = number
        self.is_sound = True  # or else the replay must be done in one piece
        self._count = count
        self._owners: dict[str, int] = {}
        self._turn = 0
        self._wanted: dict[str, bool] = {}
        self._feeds = topics.Index[Feed]()
        for feed in feeds:
            for pattern in feed.source.patterns:
                self._feeds.add(pattern, feed)

    def wants(self, topic: str) -> bool:
        """Every share wants what is not only a reading, such as an availability message."""
        if topic not in self._wanted:
            self._wanted[topic] = self._decide_on(topic)
        return self._wanted[topic]

    def _decide_on(self, topic: str) -> bool:
        feeds = self._feeds.matching(topic)
        is_only_reading = bool(feeds)
        regions: list[str] = []
        for feed in feeds:
            names = feed.regions_for(topic)
            regions += names
            if not names:
                is_only_reading = False
        if not regions:
            return True
        houses = [f"#{feed.source.house}" for feed in feeds if feed.source.house]
        owner = self._deal(regions + houses)
        return owner == self.number or not is_only_reading

    def messages(self, items: Iterable[Any]) -> Iterator[Item]:
        wanted = self._wanted.get
        item = None
        for item in items:
            is_wanted = type(item) is not Message or wanted(item.topic)
            if is_wanted or (is_wanted is None and self.wants(item.topic)):
                yield item
        if item:  # it may have been another share's
            yield Time(item.time, item.clock)

    def owns(self, region: str | None) -> bool:
        return self._owners.get(region or "", 0) == self.number

    def _deal(self, names: list[str]) -> int:
        """Give these regions and houses to one share, and return its number."""
        owners = {self._owners[name] for name in names if name in self._owners}
        if len(owners) > 1:
            self.is_sound = False
        if owners:
            owner = min(owners)
        else:
            owner = self._turn % self._count
            self._turn += 1
        self._owners.update(dict.fromkeys(names, owner))
        return owner


def replay_over_cores(
    config: Config,
    items: Callable[[Share], Iterable[Item]],
    models: Sequence[Model],
    new_trace: Callable[[], Trace],
) -> Trace:
    """As `replay` does, but of the events only those that have a time are sure to be kept."""
    feeds = Engine(config, models).feeds
    count = min(count_cores(), config.max_regions, config.max_pixels)
    limited = msgspec.structs.replace(
        config, max_regions=config.max_regions // count, max_pixels=config.max_pixels // count
    )

    def play(number: int) -> Trace | None:
        share = Share(feeds, number, count)
        trace = replay(limited, items(share), models, new_trace())
        if not share.is_sound or trace.stats.refusals["regions"]:
            return None
        return _own_part(trace, share)

    if count > 1:
        parts = over_cores(play, range(count), lambda _: None)
        if None not in parts:
            return _joined(list(filter(None, parts)), feeds)
    return replay(config, items(Share(feeds, 0, 1)), models, new_trace())


def _own_part(trace: Trace, share: Share) -> Trace:
    dated = [event for event in trace.events if isinstance(event, _DATED)]
    trace.events = [event for event in dated if share.owns(event.region)]
    trace.runs = [run for run in trace.runs if share.owns(run.region)]
    for channel in list(trace.series):
        if not share.owns(channel.region):
            del trace.series[channel]
    trace.feeds = []  # they cannot leave their process
    return trace


def _joined(parts: list[Trace], feeds: list[Feed]) -> Trace:
    whole, *others = parts
    whole.events = list(heapq.merge(*(part.events for part in parts), key=_moment))
    for part in others:
        whole.series.update(part.series)
        whole.runs += part.runs
        whole.stats.missing += part.stats.missing
    whole.runs.sort(key=attrgetter("began"))
    whole.feeds = feeds
    return whole


def _moment(event: Event) -> float:
    assert isinstance(event, _DATED)
    if isinstance(event, Alert):
        return event.decided
    return event.time

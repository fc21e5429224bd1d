"""What a topic is to the engine: readings for some regions, a device's availability, a command."""

from collections.abc import Iterator
from typing import Any

import msgspec

from unflap import InputError
from unflapd.config import Source, topics
from unflapd.engine.feed import Feed
from unflapd.engine.items import Target
from unflapd.engine.region import Region
from unflapd.payloads.messages import Refusal

Link = tuple[Region[Any], Any]  # a region, and one of its inputs


class Route(msgspec.Struct, gc=False):
    """From a topic, through one source, to its regions: one, or one for each zone."""

    feed: Feed
    topic: str
    input_topic: str  # shared by topics that differ only in `{label}`, or that are `one_input`
    names: tuple[str, ...]
    device: tuple[str, ...] = ()
    availability_topics: tuple[str, ...] = ()
    label: int = 0  # the one that the topic stands for, if each has its own
    first_zone: int = 0
    is_cut: bool = False  # its frames are one zone's part already
    quiet_until: float = 0.0  # the clock before which a missing field is not reported again
    links: tuple[Link, ...] = ()  # once they have been looked up


class Destinations(msgspec.Struct, gc=False):
    routes: tuple[Route, ...] = ()
    availability_topics: tuple[str, ...] = ()  # those that it stands for
    command: str | None = None  # the region that it is a command for


class Router:
    def __init__(self, feeds: list[Feed], command_topic: str) -> None:
        self._feeds = feeds
        self._command_topic = command_topic
        self._index = topics.Index[Feed]()
        for feed in feeds:
            for pattern in feed.source.patterns:
                self._index.add(pattern, feed)

    def find(self, topic: str) -> Destinations:
        """Several sources may read one topic, each its own field or for its own region."""
        if (region := topics.match(self._command_topic, topic)) is not None:
            return Destinations(command=region)
        routes = []
        spoken_for: dict[str, None] = {}
        for feed in dict.fromkeys(self._index.matching(topic)):
            if own := list(_spoken_for(feed.source, topic)):
                spoken_for.update(dict.fromkeys(own))
            elif route := _route_through(feed, topic):
                routes.append(route)
        return Destinations(tuple(_most_specific(routes)), tuple(spoken_for))

    def find_target(self, target: Target) -> Route | None:
        feed = self._feeds[target.source]
        topic = target.topic
        route: Route | None
        if target.names_region:
            route = Route(feed, topic, topic, tuple(feed.source.regions_of(topic)), (topic,))
        else:
            route = _route_through(feed, topic)
        if route and target.zone is not None:
            route.first_zone = list(feed.source.zones).index(target.zone)
            route.names = (route.names[route.first_zone],)
            route.is_cut = True
        return route


def _spoken_for(source: Source, topic: str) -> Iterator[str]:
    for pattern in source.availability_topics:
        if (levels := topics.capture(pattern, topic)) is not None:
            yield _availability_topic(source, pattern, levels)


def _route_through(feed: Feed, topic: str) -> Route | None:
    source = feed.source
    topic = source.main_topic(topic)
    if (levels := topics.capture(source.topic, topic)) is None:
        return None
    label = 0
    if source.by_label:
        label = _label(feed, levels.pop(topics.LABEL))
    device = tuple(levels[name] for name in source.naming_levels)
    try:
        for name in dict.fromkeys((*device, topics.fill(source.template, levels))):
            topics.check_name(name)
    except InputError as error:
        raise Refusal("name", str(error)) from None
    watched = [_availability_topic(source, each, levels) for each in source.availability_topics]
    names = tuple(source.regions(levels))
    return Route(feed, topic, source.input_topic(topic), names, device, tuple(watched), label)


def _label(feed: Feed, level: str) -> int:
    known = [label.casefold() for label in feed.labels]
    if level.casefold() in known:
        return known.index(level.casefold())
    if level == topics.LABEL:  # a stored input's topic
        return 0
    raise Refusal("name", f"{level[:40]!r} is none of the labels {', '.join(feed.labels)}")


def _availability_topic(source: Source, pattern: str, levels: dict[str, str]) -> str:
    """That of the device with these levels, or of all devices if it has none."""
    shared = {name: level for name, level in levels.items() if name in source.topic}
    return topics.fill(pattern, shared)


def _most_specific(routes: list[Route]) -> list[Route]:
    """A source for one camera wins over a pattern for all."""
    if len(routes) < 2:
        return routes
    ranks = [topics.specificity(route.feed.source.topic) for route in routes]
    best: dict[str, tuple[int, bool]] = {}
    for route, rank in zip(routes, ranks, strict=True):
        best[_stem(route)] = max(rank, best.get(_stem(route), rank))
    return [route for route, rank in zip(routes, ranks, strict=True) if rank == best[_stem(route)]]


def _stem(route: Route) -> str:
    """Its regions' name, without the zone."""
    zone = next(iter(route.feed.source.zones), None)
    return route.names[0].removesuffix(f"-{zone}") if zone else route.names[0]

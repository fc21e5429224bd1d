"""What a topic is to the engine: readings for some regions, a device's availability, a command.

Matching a topic against the patterns costs more than decoding its message, so the answers are
cached. A cached route also holds on to its inputs, which makes the usual message one look-up.
"""

from typing import Any, TypeAlias

import msgspec

from unflap import InputError
from unflapd.config import Config, Source, topics
from unflapd.config.limits import MAX_TOPIC_SHOWN
from unflapd.engine.feed import Feed
from unflapd.engine.items import Address
from unflapd.engine.region import Region
from unflapd.payloads.messages import Refusal

Binding: TypeAlias = tuple[Region[Any], Any]  # a region, and one of its inputs


class Route(msgspec.Struct, gc=False):
    """From a topic, through one source, to its regions: one, or one for each zone."""

    feed: Feed
    topic: str
    input_topic: str  # shared by topics that differ only in `{label}`, or that are `one_input`
    names: tuple[str, ...]  # of the regions
    has_zones: bool  # so its frames must be cut
    device: tuple[str, ...] = ()  # what stands at the topic's naming levels
    availability_topics: tuple[str, ...] = ()
    label: int = 0  # the one that the topic stands for, if each label has a topic
    first_zone: int = 0
    quiet_until: float = 0.0  # the clock before which a missing field is not reported again
    bindings: tuple[Binding, ...] = ()  # one for each name, once frames have taken this route


class Destinations(msgspec.Struct, gc=False):
    routes: tuple[Route, ...] = ()
    availability_topics: tuple[str, ...] = ()  # those that it stands for
    command: str | None = None  # the region that it is a command for


class Router:
    def __init__(self, config: Config, feeds: list[Feed]) -> None:
        self._feeds = feeds
        self._command_topic = config.command_topic
        self._most_cached = 2 * config.max_regions
        self._by_topic: dict[str, Destinations] = {}
        self._by_address: dict[Address, Route | None] = {}
        self._index = topics.Index[Feed]()
        for feed in feeds:
            for pattern in feed.source.patterns:
                self._index.add(pattern, feed)

    def find(self, topic: str) -> Destinations:
        destinations = self._by_topic.get(topic)
        if destinations is None:
            destinations = self._match(topic)
            if len(self._by_topic) >= self._most_cached:
                self._by_topic.clear()
            if len(topic) <= MAX_TOPIC_SHOWN:
                self._by_topic[topic] = destinations
        return destinations

    def find_address(self, address: Address) -> Route | None:
        try:
            return self._by_address[address]
        except KeyError:
            route = _route_to(self._feeds[address.source], address)
            self._by_address[address] = route
            return route

    def clear_cache(self) -> None:
        """An input has gone, and a route may be bound to it."""
        self._by_topic.clear()
        self._by_address.clear()

    def _match(self, topic: str) -> Destinations:
        """Several sources may read one topic, each its own field or for its own region."""
        region = topics.match(self._command_topic, topic)
        if region is not None:
            return Destinations(command=region)
        routes = []
        availability_topics: list[str] = []
        for feed in dict.fromkeys(self._index.matching(topic)):
            stands_for = _availability_topics_matching(feed.source, topic)
            if stands_for:
                availability_topics += stands_for
            elif route := _route_through(feed, topic):
                routes.append(route)
        return Destinations(_most_specific(routes), tuple(dict.fromkeys(availability_topics)))


def _route_to(feed: Feed, address: Address) -> Route | None:
    source = feed.source
    topic = address.topic
    route: Route | None
    if address.names_region:
        names = tuple(source.regions_of(topic))
        route = Route(feed, topic, topic, names, bool(source.zones), device=(topic,))
    else:
        route = _route_through(feed, topic)
    if route and address.zone is not None:
        route.first_zone = list(source.zones).index(address.zone)
        route.names = (route.names[route.first_zone],)
        route.has_zones = False
    return route


def _route_through(feed: Feed, topic: str) -> Route | None:
    source = feed.source
    topic = source.main_topic(topic)
    levels = topics.capture(source.topic, topic)
    if levels is None:
        return None
    label = 0
    if source.by_label:
        label = _label_named(feed, levels.pop(topics.LABEL))
    device = tuple([levels[name] for name in source.naming_levels])
    device_name = topics.fill(source.template, levels)
    try:
        for name in dict.fromkeys((*device, device_name)):
            topics.check_name(name)
    except InputError as error:
        raise Refusal("name", str(error)) from None

    names = tuple(source.regions_of(device_name))
    route = Route(feed, topic, source.input_topic(topic), names, bool(source.zones), device)
    route.label = label
    for pattern in source.availability_topics:
        route.availability_topics += (_availability_topic(source, pattern, levels),)
    return route


def _label_named(feed: Feed, topic_level: str) -> int:
    for label, name in enumerate(feed.labels):
        if name.casefold() == topic_level.casefold():
            return label
    if topic_level == topics.LABEL:  # a stored input's topic
        return 0
    raise Refusal("name", f"{topic_level[:40]!r} is none of the labels {', '.join(feed.labels)}")


def _availability_topics_matching(source: Source, topic: str) -> list[str]:
    matching = []
    for pattern in source.availability_topics:
        levels = topics.capture(pattern, topic)
        if levels is not None:
            matching.append(_availability_topic(source, pattern, levels))
    return matching


def _availability_topic(source: Source, pattern: str, levels: dict[str, str]) -> str:
    """That of the device with these topic levels, or of all devices if it has none."""
    shared_levels = {name: level for name, level in levels.items() if name in source.topic}
    return topics.fill(pattern, shared_levels)


def _most_specific(routes: list[Route]) -> tuple[Route, ...]:
    """A source for one camera wins over a pattern for all."""
    if len(routes) < 2:
        return tuple(routes)
    best: dict[str, tuple[int, bool]] = {}
    for route in sorted(routes, key=_specificity):
        best[_device_name(route)] = _specificity(route)
    return tuple(route for route in routes if _specificity(route) == best[_device_name(route)])


def _specificity(route: Route) -> tuple[int, bool]:
    return topics.specificity(route.feed.source.topic)


def _device_name(route: Route) -> str:
    """The name of its regions, without the zone."""
    if not route.has_zones:
        return route.names[0]
    first_zone = next(iter(route.feed.source.zones))
    return route.names[0].removesuffix(f"-{first_zone}")

"""What a topic is to the engine: readings for some regions, a device's availability, a command."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

import msgspec

from unflap import InputError
from unflapd.config import Source, topics
from unflapd.engine.feed import Feed
from unflapd.engine.inputs import Input, StoredInput
from unflapd.engine.region import Region
from unflapd.messages import Refusal


class Route(msgspec.Struct, gc=False):
    """From a topic, through one source, to its regions: one, or one for each zone."""

    feed: Feed
    topic: str  # the inputs' own. Topics that differ only in `{label}` share theirs
    names: tuple[str, ...]
    device: tuple[str, ...] = ()
    gates: tuple[str, ...] = ()
    label: int = 0  # the one that the topic stands for, if each has its own
    first_zone: int = 0
    followed: bool = False  # by another source that reads the same message for the same regions
    quiet_until: float = 0.0  # the clock before which a missing field is not reported again
    inputs: tuple[Input, ...] = ()  # once they have been looked up


class Destinations(msgspec.Struct, gc=False):
    routes: tuple[Route, ...] = ()
    gates: tuple[str, ...] = ()  # the availability topics that it stands for
    command: str | None = None  # the region that it is a command for


class Router:
    def __init__(self, feeds: list[Feed], command_topic: str) -> None:
        self._feeds, self._command_topic = feeds, command_topic
        # The places of the sources by their topics, or under "" for those with a wildcard.
        self._places: defaultdict[str, set[int]] = defaultdict(set)
        for place, feed in enumerate(feeds):
            for pattern in feed.source.patterns:
                self._places["" if topics.has_wildcard(pattern) else pattern].add(place)

    def find(self, topic: str) -> Destinations:
        """Several sources may read one topic, each its own field or for its own region."""
        if (region := topics.match(self._command_topic, topic)) is not None:
            return Destinations(command=region)
        routes, gates = [], {}
        for place in sorted(self._places[""].union(self._places.get(topic, ()))):
            feed = self._feeds[place]
            own = [
                _gate(feed.source, pattern, levels)
                for pattern in feed.source.availability_topics
                if (levels := topics.capture(pattern, topic)) is not None
            ]
            gates.update(dict.fromkeys(own))
            if not own and (route := route_through(feed, topic)):
                routes.append(route)
        if len(routes) > 1:
            routes = [one for one in routes if not any(_overrides(each, one) for each in routes)]
            last = {route.names: route for route in routes}
            for route in routes:
                route.followed = route is not last[route.names]
        return Destinations(tuple(routes), tuple(gates))

    def reroute(
        self, name: str, inputs: list[tuple[StoredInput, bytes]]
    ) -> Iterator[tuple[StoredInput, bytes, Route]]:
        """The stored inputs that still lead to the region, each by a source that reads it alike.

        Failing that, by one that no other input of its topic has a better claim to.
        """
        taken: list[Route] = []
        for stored, memory in inputs:
            try:
                routes = self.find(stored.topic).routes
            except Refusal:
                continue
            free = {
                route.feed.meaning(route.names.index(name)): route
                for route in routes
                if name in route.names and route not in taken
                if not taken or route.feed.labels == taken[0].feed.labels
            }
            claimed = {each.meaning for each, _ in inputs if each.topic == stored.topic}
            unclaimed = (route for meaning, route in free.items() if meaning not in claimed)
            if route := free.get(stored.meaning) or next(unclaimed, None):
                taken.append(route)
                yield stored, memory, route


def route_through(feed: Feed, topic: str) -> Route | None:
    source = feed.source
    if (levels := topics.capture(source.topic, topic)) is None:
        return None
    label = 0
    if source.by_label:
        label = _label(feed, levels.pop(topics.LABEL))
        pairs = zip(source.topic.split("/"), topic.split("/"), strict=False)
        topic = "/".join(wanted if wanted == topics.LABEL else level for wanted, level in pairs)
    device = tuple(levels[name] for name in source.naming_levels)
    try:
        for name in dict.fromkeys((*device, topics.fill(source.template, levels))):
            topics.check_name(name)
    except InputError as error:
        raise Refusal("name", str(error)) from None
    gates = tuple(_gate(source, pattern, levels) for pattern in source.availability_topics)
    return Route(feed, topic, tuple(source.regions(levels)), device, gates, label)


def _label(feed: Feed, level: str) -> int:
    known = [label.casefold() for label in feed.labels]
    if level.casefold() in known:
        return known.index(level.casefold())
    if level == topics.LABEL:  # a stored input's topic
        return 0
    raise Refusal("name", f"{level[:40]!r} is none of the labels {', '.join(feed.labels)}")


def _gate(source: Source, pattern: str, levels: dict[str, str]) -> str:
    """The availability topic of the device with these levels, or of all if it has none."""
    shared = {name: level for name, level in levels.items() if name in source.topic}
    return topics.fill(pattern, shared)


def _overrides(first: Route, second: Route) -> bool:
    """A source for one camera wins over a pattern for all."""
    if first is second:
        return False
    ranks = [topics.specificity(route.feed.source.topic) for route in (first, second)]
    zoned = first.feed.source.zones or second.feed.source.zones
    same = _stem(first) == _stem(second) if zoned else first.names == second.names
    return same and ranks[0] > ranks[1]


def _stem(route: Route) -> str:
    zone = next(iter(route.feed.source.zones), None)
    return route.names[0].removesuffix(f"-{zone}") if zone else route.names[0]


def recorded(feed: Feed, topic: str, zone: str | None, device: str | None) -> Route | None:
    """For a reading from a history, or from a file whose `device` names the region."""
    if device is None:
        route = route_through(feed, topic)
    else:
        route = Route(feed, topic, tuple(feed.source.regions_of(device)), (device,))
    if route and zone is not None:
        if zone not in feed.source.zones:
            return None
        route.first_zone = [*feed.source.zones].index(zone)
        route.names = route.names[route.first_zone :][:1]
    return route


def input_of(region: Region, route: Route) -> Input | None:
    """An input that the first release stored has its source's pattern for a topic."""
    own = [input for input in region.inputs if input.feed is route.feed]
    exact = (input for input in own if input.topic == route.topic)
    return next(chain(exact, (each for each in own if {"+", "#"} & {*each.topic})), None)

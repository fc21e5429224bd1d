"""What a topic is to the engine: readings for some regions, a device's availability, a command."""

import contextlib
from collections.abc import Iterator, Mapping
from itertools import chain

import msgspec

from unflap import InputError
from unflapd.config import Source, topics
from unflapd.engine.feed import Feed
from unflapd.engine.inputs import Input, StoredInput
from unflapd.engine.region import Region
from unflapd.messages import Message, Refusal

_DEVICE = "#device "


class Route(msgspec.Struct, gc=False):
    """From a topic, through one source, to its regions: one, or one for each zone."""

    feed: Feed
    topic: str  # the inputs' own. Topics that differ only in `{label}` share theirs
    names: tuple[str, ...]
    device: tuple[str, ...] = ()
    gates: tuple[str, ...] = ()
    label: int = 0  # the one that the topic stands for, if each has its own
    first_zone: int = 0
    inputs: tuple[Input, ...] = ()  # once they have been looked up


class Destinations(msgspec.Struct, gc=False):
    routes: tuple[Route, ...] = ()
    gates: tuple[str, ...] = ()  # the availability topics that it stands for
    command: str | None = None  # the region that it is a command for


def find(feeds: list[Feed], command_topic: str | None, topic: str) -> Destinations:
    """Several sources may read one topic, each its own field or for its own region."""
    if command_topic and (region := topics.match(command_topic, topic)) is not None:
        return Destinations(command=region)
    routes, gates = [], {}
    for feed in feeds:
        source = feed.source
        own = [
            _gate(source, pattern, levels)
            for pattern in source.availability_topics
            if (levels := topics.capture(pattern, topic)) is not None
        ]
        gates.update(dict.fromkeys(own))
        if not own and (route := route_through(feed, topic)):
            routes.append(route)
    kept = (route for route in routes if not any(_overrides(other, route) for other in routes))
    return Destinations(tuple(kept), tuple(gates))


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
        for name in (*device, topics.fill(source.template, levels)):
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
        names = [f"{device}-{each}" for each in feed.source.zones] or [device]
        route = Route(feed, topic, tuple(names), (device,))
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


def reroute(
    feeds: list[Feed], name: str, inputs: list[tuple[StoredInput, bytes]]
) -> Iterator[tuple[StoredInput, bytes, Route]]:
    """The stored inputs that still lead to the region, each by the source that reads it alike."""
    taken: list[Route] = []
    for stored, memory in inputs:
        with contextlib.suppress(Refusal):
            free = [
                route
                for route in find(feeds, None, stored.topic).routes
                if name in route.names and route not in taken
                if not taken or route.feed.labels == taken[0].feed.labels
            ]
            meanings = [route.feed.meaning(route.names.index(name)) for route in free]
            others = {each.meaning for each, _ in inputs if each.topic == stored.topic}
            pairs = list(zip(free, meanings, strict=True))
            alike = [route for route, meaning in pairs if meaning == stored.meaning]
            for route in (alike or [route for route, each in pairs if each not in others])[:1]:
                taken.append(route)
                yield stored, memory, route


class Devices:
    """What each availability topic last said. It is stored, as many devices do not retain it."""

    def __init__(self, limit: int) -> None:
        self._online: dict[str, bool] = {}
        self._inputs: dict[str, dict[Input, None]] = {}
        self._changed: set[str] = set()
        self._limit = limit

    def allows(self, gates: tuple[str, ...]) -> bool:
        return all(self._online.get(gate, True) for gate in gates)

    def attach(self, input: Input) -> None:
        for gate in input.gates:
            self._inputs.setdefault(gate, {})[input] = None
        input.vouched = self._vouch_for(input)

    def detach(self, input: Input) -> None:
        for gate in {*input.gates}:
            del self._inputs[gate][input]
            if not self._inputs[gate]:
                del self._inputs[gate]
                self._online.pop(gate, None)
                self._changed.add(gate)

    def hear(self, gate: str, online: bool, message: Message) -> None:
        # A reading brings an input back. A repeat of the retained "offline" must not undo that.
        known = self._online.get(gate)
        repeated = known == online and (online or message.retained)
        if repeated or (message.stale and known is not None):
            return
        if len(self._online) < self._limit or gate in self._inputs:
            self._online[gate] = online
            self._changed.add(gate)
        for input in self._inputs.get(gate, ()):
            if not online or self.allows(input.gates):
                vouched = self._vouch_for(input)
                input.region.hear_of_device(input, online, vouched, message.time, message.clock)

    def _vouch_for(self, input: Input) -> bool:
        # zigbee2mqtt's bridge is online whether or not a sensor's battery is dead.
        own = (gate for gate in input.gates if not gate.endswith("/bridge/state"))
        return any(map(self._online.get, own))

    def records(self) -> dict[str, bytes]:
        return {_DEVICE + gate: bytes([online]) for gate, online in self._online.items()}

    def changes(self) -> dict[str, bytes | None]:
        changed, self._changed, online = self._changed, set(), self._online
        return {
            _DEVICE + gate: bytes([online[gate]]) if gate in online else None for gate in changed
        }

    def restore(self, stored: Mapping[str, bytes]) -> None:
        own = ((key, value) for key, value in stored.items() if key.startswith(_DEVICE))
        self._online = {key.removeprefix(_DEVICE): bool(value[0]) for key, value in own}

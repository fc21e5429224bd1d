"""From a message or a reading to the inputs that it is for.

A message that is refused changes nothing. An unexpected error is confined to its message or its
region and reported like a refusal, because a message that stopped the daemon would be delivered
again at every start.
"""

import math
from typing import TypeAlias

import msgspec
import numpy as np

from unflap.arrays import Shape
from unflapd.config.limits import MAX_MESSAGE_VALUES
from unflapd.engine import commands
from unflapd.engine.context import Context
from unflapd.engine.delivery import Delivery
from unflapd.engine.items import Arrival, Reading
from unflapd.engine.registry import Registry
from unflapd.engine.rewinding import Rewinding
from unflapd.engine.routes import Binding, Destinations, Route, Router
from unflapd.payloads import says_online
from unflapd.payloads.messages import Frames, Message, Refusal

_Part: TypeAlias = tuple[Route, Frames]  # what one source has read from a message

_COMPLAINT_SPACING = 3600.0  # about a field that a topic has never had
_LONGEST_NOTE = 1024  # bytes of a command or an availability message that a trace keeps


class Intake:
    def __init__(
        self, router: Router, registry: Registry, rewinding: Rewinding, context: Context
    ) -> None:
        self._router = router
        self._registry = registry
        self._rewinding = rewinding
        self._context = context

    def take_message(self, message: Message) -> None:
        try:
            destinations = self._router.find(message.topic)
        except Exception as error:
            self._context.reject(message.topic, None, message.time, error)
            return
        parts = []
        for route in destinations.routes:
            if message.retained and not self._takes_retained(route):
                continue
            if route.feed.source.entity and self._context.stands_still(route.names[0]):
                continue  # it is for another region of the same entity
            try:
                parts.append((route, route.feed.reader.read(message.payload)))
            except Exception as error:
                if self._is_worth_reporting(route, message, error):
                    self._context.reject(message.topic, route.names[0], message.time, error)
        self._deliver_parts(parts, message)
        if destinations.availability_topics or destinations.command is not None:
            self._take_control_message(destinations, message)

    def take_reading(self, reading: Reading) -> None:
        parts = []
        part: Reading | None = reading
        while part:
            route = None
            try:
                route = self._router.find_address(part.address)
            except Exception as error:
                self._context.reject(part.address.topic, None, part.time, error)
            if route and (not reading.retained or self._takes_retained(route)):
                parts.append((route, part.frames))
            part = part.following
        self._deliver_parts(parts, reading)

    def _takes_retained(self, route: Route) -> bool:
        """A retained value may be days old. It says something only if it stands until the next."""
        if route.feed.reports != "changes":
            return False
        return not self._registry.counts_frames(route.names[0], route.feed)

    def _is_worth_reporting(self, route: Route, message: Message, error: Exception) -> bool:
        if not isinstance(error, Refusal):
            return True
        if message.stale:
            return False  # it was refused when it was new
        if message.retained and not message.payload:
            return False  # it only clears its topic
        if error.kind != "field" or not route.feed.selector:
            return True
        # A partial update. Until the topic has had the field, that may be a typo, or an idle
        # Shelly that leaves its power out for days.
        if any(self._registry.existing_inputs(route)) or message.clock < route.quiet_until:
            return False
        if not self._registry.counts_frames(route.names[0], route.feed):
            route.quiet_until = message.clock + _COMPLAINT_SPACING
        return True

    # Frames.

    def _deliver_parts(self, parts: list[_Part], arrival: Arrival) -> None:
        """The fields of one message that are for one region change together."""
        if len(parts) == 1:
            route, frames = parts[0]
            self._deliver(route, frames, arrival, False)
            return
        last_routes = {route.names: route for route, _ in parts}
        waiting_regions: dict[str, None] = {}
        for route, frames in parts:
            is_followed = route is not last_routes[route.names]
            self._deliver(route, frames, arrival, is_followed)
            if is_followed:
                waiting_regions.update(dict.fromkeys(route.names))
        # The last part has updated them already, unless it was refused.
        for name in waiting_regions:
            self._registry.update(name, arrival.time, arrival.clock)

    def _deliver(self, route: Route, frames: Frames, arrival: Arrival, is_followed: bool) -> None:
        delivery = Delivery(arrival, frames, route.topic, route.label, False, is_followed)
        try:
            if route.availability_topics:
                delivery.device_is_offline = self._registry.devices.is_offline(
                    route.availability_topics, retained=arrival.retained
                )
            if route.bindings and not route.has_zones:
                region, input = route.bindings[0]
                if frames.values.shape[1:] == input.shape:  # as for nearly every message
                    region.take(input, delivery)
                    return
            for (region, input), part in self._share_out(route, frames, arrival.clock):
                region.take(input, msgspec.structs.replace(delivery, frames=part))
        except Exception as error:
            self._context.reject(route.topic, route.names[0], arrival.time, error)

    def _share_out(
        self, route: Route, frames: Frames, clock: float
    ) -> list[tuple[Binding, Frames]]:
        """The route's inputs, which are made if need be, each with its part of the frames."""
        is_bare_nan = frames.values.ndim == 1 and frames.costs is None and frames.missing
        if is_bare_nan and route.feed.shape != ():
            return self._share_out_missing(route, frames)
        parts = [frames]
        if route.has_zones:
            parts = route.feed.cut(frames)
        shapes = [part.values.shape[1:] for part in parts]
        bindings = self._registry.admit(route, shapes, clock)
        return list(zip(bindings, parts, strict=True))

    def _share_out_missing(self, route: Route, frames: Frames) -> list[tuple[Binding, Frames]]:
        """A bare `nan` stands for a whole missing frame, of whatever shape an input has."""
        shares: list[tuple[Binding, Frames]] = []
        for name, input in zip(route.names, self._registry.existing_inputs(route), strict=True):
            if input:
                binding = self._registry.regions[name], input
                shares.append((binding, _missing_frames(frames, input.shape)))
        return shares

    # Commands and availability.

    def _take_control_message(self, destinations: Destinations, message: Message) -> None:
        if not message.payload:
            return  # it only clears its topic
        if message.retained and destinations.command is not None:
            return  # it has been obeyed before
        self._registry.decode_queued()
        self._rewinding.follow(message.clock)
        try:
            if destinations.command is None:
                self._take_availability(destinations.availability_topics, message)
            else:
                commands.obey(self._registry.regions, destinations.command, message)
        except Exception as error:
            self._context.reject(message.topic, destinations.command, message.time, error)
            return
        if self._context.trace:
            note = msgspec.structs.replace(message, payload=message.payload[:_LONGEST_NOTE])
            self._context.trace.note(note)

    def _take_availability(self, topics: tuple[str, ...], message: Message) -> None:
        online = says_online(message.payload)
        for topic in topics:
            for region, input in self._registry.devices.hear(topic, online, message):
                if not self._context.stands_still(region.name):
                    region.hear_of_device(input, online, message.time, message.clock)


def _missing_frames(frames: Frames, shape: Shape) -> Frames:
    count = len(frames.values)
    values = count * math.prod(shape)
    if values > MAX_MESSAGE_VALUES:
        limit = f"the limit is {MAX_MESSAGE_VALUES:,}"
        raise Refusal("limit", f"{count:,} missing frames are {values:,} values; {limit}")
    return Frames(np.full((count, *shape), np.nan), frames.marks)

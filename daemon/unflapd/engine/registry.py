"""An engine's regions and their inputs: made within the limits, and forgotten.

A message that is refused changes nothing, so all checks come before any change.
"""

from collections import defaultdict
from typing import Any

from unflap import InputError
from unflap.arrays import Shape, describe_shape
from unflapd.config import Config
from unflapd.config.limits import MAX_INPUTS, MAX_ROOMS
from unflapd.engine.devices import Devices
from unflapd.engine.events import Health
from unflapd.engine.feed import Feed
from unflapd.engine.frame_region import FrameRegion
from unflapd.engine.inputs import Input
from unflapd.engine.output import Output
from unflapd.engine.pipeline import Pipelines
from unflapd.engine.region import Region
from unflapd.engine.routes import Link, Route
from unflapd.engine.timed_region import TimedRegion
from unflapd.payloads.messages import Refusal

NO_SOURCE = "its source has left the config"


class Registry:
    def __init__(self, config: Config, feeds: list[Feed], output: Output) -> None:
        self.regions: dict[str, Region[Any]] = {}
        self.devices = Devices(config.max_regions)
        self.pipelines: Pipelines[FrameRegion] = Pipelines()
        self.removals = 0  # of inputs, after which routes must be looked up again
        self._config = config
        self._output = output
        self._pixels = 0  # of all backgrounds
        self._patterns = [feed for feed in feeds if feed.source.naming_levels]
        self._named: defaultdict[str, list[Feed]] = defaultdict(list)  # outright, by region
        self._conditions: defaultdict[str, list[Feed]] = defaultdict(list)  # patterns, by template
        for feed in feeds:
            if feed.is_condition and feed.source.naming_levels:
                self._conditions[feed.source.template].append(feed)
            for name in () if feed.source.naming_levels else feed.source.regions({}):
                self._named[name].append(feed)
                if fault := _clash_of_labels(name, self._named[name][0], feed):
                    raise InputError(f"source {feed.source.topic!r}: {fault}")

    def counts_frames(self, name: str, feed: Feed) -> bool:
        """Whether this region does, if that source is the first to speak for it."""
        first, *others = self._named.get(name) or [feed]
        return first.counts_frames and not others

    def expected_feed(self, name: str) -> Feed | None:
        """The first source that could speak for a region of this name."""
        named = self._named.get(name, ())
        return next((feed for feed in (*named, *self._patterns) if feed.may_name(name)), None)

    def new_region(self, name: str, feed: Feed, clock: float) -> Region[Any]:
        feeds = self._named.get(name) or [feed]
        region: Region[Any]
        if self.counts_frames(name, feed):
            region = FrameRegion(name, feeds, self._output, clock, self.pipelines)
        else:
            if name not in self._named:
                feeds += self._conditions_for(feed)
            region = TimedRegion(name, feeds, self._output, clock)
        self.regions[name] = region
        return region

    def _conditions_for(self, feed: Feed) -> list[Feed]:
        """Patterns that name their regions alike. A region waits for them, as for one outright."""
        conditions = self._conditions.get(feed.source.template, [])
        return [other for other in conditions if other is not feed and other.labels == feed.labels]

    def new_input(self, region: Region[Any], route: Route, shape: Shape, clock: float) -> Input:
        zone = route.first_zone + route.names.index(region.name)
        input: Input = region.new_input(route.feed, route.input_topic, zone, shape, clock)
        input.device = route.device
        input.availability_topics = route.availability_topics
        self.devices.attach(region, input)
        self._pixels += route.feed.pixels(shape)
        return input

    def known_inputs(self, route: Route) -> list[Input | None]:
        """For each of the route's regions."""
        known = []
        for name in route.names:
            inputs = self.regions[name].inputs if name in self.regions else ()
            own = (each for each in inputs if each.feed is route.feed)
            known.append(next((each for each in own if each.topic == route.input_topic), None))
        return known

    def admit(self, route: Route, shapes: list[Shape], clock: float) -> tuple[Link, ...]:
        """The regions and inputs for frames of these shapes, one for each of the route's names."""
        if [input.shape for _, input in route.links] == shapes:
            return route.links
        known = self.known_inputs(route)
        self._check_room(route, known, shapes)
        links = []
        for name, input, shape in zip(route.names, known, shapes, strict=True):
            region = self.region_for(name, route.feed, clock)
            if input is None:
                if len(region.inputs) == MAX_INPUTS:
                    self._drop_deadest(region)
                input = self.new_input(region, route, shape, clock)
            elif input.shape != shape:
                self._pixels += route.feed.pixels(shape) - route.feed.pixels(input.shape)
                region.reshape(input, shape)
            links.append((region, input))
        route.links = tuple(links)
        return route.links

    def forget(self, region: Region[Any], time: float, clock: float, reason: str) -> None:
        region.close(time, clock, reason)
        self.remove(region)

    def remove(self, region: Region[Any]) -> None:
        del self.regions[region.name]
        region.leave()
        self._output.timers.cancel(region.name)
        for input in region.inputs:
            self._detach(input)

    def refusal_to_join(self, name: str, route: Route) -> Refusal | None:
        """Why a new input cannot be one of this region's."""
        region = self.regions.get(name)
        inputs = region.inputs if region else []
        named = self._named.get(name, [])
        for other in [*named, *(input.feed for input in inputs)]:
            if fault := _clash_of_labels(name, other, route.feed):
                return Refusal("name", fault)
            counts_frames = self.counts_frames(name, other) or self.counts_frames(name, route.feed)
            if other is not route.feed and counts_frames:
                return Refusal(
                    "name",
                    f"region {name!r} belongs to the source {other.source.topic!r}. Two sources "
                    "share a region only if both count seconds: give each an on_after or off_after",
                )
        for input in inputs:
            if input.feed is route.feed and input.device != route.device:
                return Refusal("name", f"region {name!r} already belongs to {input.topic!r}")
        if inputs and isinstance(region, FrameRegion):
            return Refusal("name", f"region {name!r} already belongs to {inputs[0].topic!r}")
        house = route.feed.source.house
        rooms = self._output.houses.get(house or "", {})
        if len(rooms) >= MAX_ROOMS and name not in rooms:
            return Refusal("regions", f"house {house!r} already has {MAX_ROOMS} regions")
        if len(inputs) == MAX_INPUTS and all(input.health is Health.LIVE for input in inputs):
            return Refusal("regions", f"region {name!r} already has {MAX_INPUTS} live inputs")
        return None

    def region_for(self, name: str, feed: Feed, clock: float) -> Region[Any]:
        waiting = self.regions.get(name)
        if waiting and (waiting.inputs or name in self._named or feed is waiting.feeds[0]):
            return waiting
        region = self.new_region(name, feed, clock)
        if waiting:  # it had only a published state, and another source was expected to speak
            waiting.release(clock)
            region.take_over(waiting, clock)
        region.emit(region.appearance())
        return region

    def _check_room(self, route: Route, known: list[Input | None], shapes: list[Shape]) -> None:
        feed = route.feed
        config = self._config
        regions = len(self.regions)
        pixels = self._pixels
        for name, input, shape in zip(route.names, known, shapes, strict=True):
            if input and input.shape == shape:
                continue
            feed.check(shape)
            pixels += feed.pixels(shape) - (feed.pixels(input.shape) if input else 0)
            if pixels > max(config.max_pixels, self._pixels):
                reason = f"the backgrounds would hold {pixels:,} pixels; set a smaller shape"
                raise Refusal("regions", f"{reason}, or raise max_pixels")
            if input and self.regions[name].relies_on(input):
                reason = f"expected {describe_shape(input.shape)} as before"
                raise Refusal("shape", f"{reason}, found {describe_shape(shape)}")
            if not input and (refusal := self.refusal_to_join(name, route)):
                raise refusal
            regions += name not in self.regions
            if name not in self.regions and regions > config.max_regions:
                reason = f"there are already {config.max_regions} regions; raise max_regions"
                raise Refusal("regions", reason)

    def _drop_deadest(self, region: Region[Any]) -> None:
        ailing = [input for input in region.inputs if input.health is not Health.LIVE]
        input = min(ailing, key=lambda input: input.liveness.heard or 0.0)
        region.inputs.remove(input)
        self._detach(input)

    def _detach(self, input: Input) -> None:
        self.devices.detach(input)
        self._pixels -= input.feed.pixels(input.shape)
        self.removals += 1


def _clash_of_labels(name: str, first: Feed, second: Feed) -> str:
    if first.labels == second.labels:
        return ""
    both = f"{list(first.labels)} and {list(second.labels)}"
    return f"the sources of region {name!r} differ in their labels: {both}"

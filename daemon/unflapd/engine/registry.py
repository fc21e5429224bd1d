"""An engine's regions and their inputs: made within the limits, and forgotten.

A message that is refused changes nothing, so all checks come before any change.

A source either names its regions *outright*, or is a *pattern* that takes their names from its
topics. A region that is named outright has all those sources from its beginning, whichever speaks
first. A pattern joins a region with its first message for it.
"""

from collections import defaultdict
from typing import Any

from unflap import InputError
from unflap.arrays import Shape, describe_shape
from unflapd.config import Config
from unflapd.config.limits import MAX_INPUTS, MAX_ROOMS
from unflapd.engine.context import Context
from unflapd.engine.devices import Devices
from unflapd.engine.events import LIVE
from unflapd.engine.feed import Feed
from unflapd.engine.frame_region import FrameRegion, decode_queued
from unflapd.engine.inputs import Input
from unflapd.engine.pipeline import Pipelines
from unflapd.engine.region import Region
from unflapd.engine.routes import Binding, Route, Router
from unflapd.engine.timed_region import TimedRegion
from unflapd.payloads.messages import Refusal

NO_SOURCE = "its source has left the config"


class Registry:
    def __init__(self, config: Config, feeds: list[Feed], router: Router, context: Context) -> None:
        self.regions: dict[str, Region[Any]] = {}
        self.devices = Devices(config.max_regions)
        self._pipelines: Pipelines[FrameRegion] = Pipelines()
        self._config = config
        self._router = router
        self._context = context
        self._pixels = 0  # of all backgrounds
        self._patterns: list[Feed] = []
        self._outright: defaultdict[str, list[Feed]] = defaultdict(list)  # by region
        for feed in feeds:
            if feed.source.naming_levels:
                self._patterns.append(feed)
            else:
                self._add_outright(feed)
        # By template: the patterns that a region must know of before they have spoken.
        self._ruling: defaultdict[str, list[Feed]] = defaultdict(list)
        for feed in self._patterns:
            if feed.is_condition:
                self._ruling[feed.source.template].append(feed)

    def _add_outright(self, feed: Feed) -> None:
        for name in feed.source.regions({}):
            self._outright[name].append(feed)
            clash = _clash_of_labels(name, self._outright[name][0], feed)
            if clash:
                raise InputError(f"source {feed.source.topic!r}: {clash}")

    # What the config says of a region.

    def is_named_outright(self, name: str) -> bool:
        return name in self._outright

    def counts_frames(self, name: str, feed: Feed) -> bool:
        """Whether this region does, if that source is the first to speak for it."""
        feeds = self._outright.get(name)
        if not feeds:
            return feed.counts_frames
        return len(feeds) == 1 and feeds[0].counts_frames

    def expected_feed(self, name: str) -> Feed | None:
        """The first source that could speak for a region of this name."""
        for feed in (*self._outright.get(name, ()), *self._patterns):
            if feed.may_name(name):
                return feed
        return None

    def _first_feeds(self, name: str, feed: Feed) -> list[Feed]:
        """The sources with which a region that counts seconds begins, if `feed` speaks first."""
        if name in self._outright:
            return self._outright[name]
        feeds = [feed]
        for other in self._ruling.get(feed.source.template, ()):
            if other is not feed and other.labels == feed.labels:
                feeds.append(other)
        return feeds

    # Running the regions.

    def update(self, name: str, time: float, clock: float) -> None:
        """Let a region catch up with the clock. An error in it touches no other."""
        region = self.regions.get(name)
        if region is None:
            return
        try:
            region.update(time, clock)
        except Exception as error:
            region.recover(error, time, clock)

    def decode_queued(self) -> None:
        decode_queued(self._pipelines, self._context)

    # Making regions and inputs.

    def admit(self, route: Route, shapes: list[Shape], clock: float) -> tuple[Binding, ...]:
        """The regions and inputs for frames of these shapes, one for each of the route's names."""
        if [input.shape for _, input in route.bindings] == shapes:
            return route.bindings
        inputs = self.existing_inputs(route)
        self._check_admission(route, inputs, shapes)
        bindings = []
        for name, input, shape in zip(route.names, inputs, shapes, strict=True):
            region = self.region_for(name, route.feed, clock)
            if input is None:
                if len(region.inputs) == MAX_INPUTS:
                    self._drop_longest_unheard(region)
                input = self.new_input(region, route, shape, clock)
            elif input.shape != shape:
                self._pixels += route.feed.pixels(shape) - route.feed.pixels(input.shape)
                region.reshape(input, shape)
            bindings.append((region, input))
        route.bindings = tuple(bindings)
        return route.bindings

    def existing_inputs(self, route: Route) -> list[Input | None]:
        """One for each of the route's names."""
        return [self._existing_input(name, route) for name in route.names]

    def _existing_input(self, name: str, route: Route) -> Input | None:
        for input in self._inputs_of(name):
            if input.feed is route.feed and input.topic == route.input_topic:
                return input
        return None

    def _inputs_of(self, name: str) -> list[Input]:
        if name not in self.regions:
            return []
        return self.regions[name].inputs

    def region_for(self, name: str, feed: Feed, clock: float) -> Region[Any]:
        """The region that this source is to speak for. A new one says that it has appeared."""
        existing = self.regions.get(name)
        if existing and (existing.inputs or name in self._outright or feed is existing.feeds[0]):
            return existing
        region = self.new_region(name, feed, clock)
        if existing:  # it had only a published state, and another source was expected to speak
            existing.release(clock)
            region.take_over(existing, clock)
        region.emit(region.appearance())
        return region

    def new_region(self, name: str, feed: Feed, clock: float) -> Region[Any]:
        region: Region[Any]
        if self.counts_frames(name, feed):
            feeds = self._outright.get(name) or [feed]
            region = FrameRegion(name, feeds, self._context, clock, self._pipelines)
        else:
            region = TimedRegion(name, self._first_feeds(name, feed), self._context, clock)
        self.regions[name] = region
        return region

    def new_input(self, region: Region[Any], route: Route, shape: Shape, clock: float) -> Input:
        zone = route.first_zone + route.names.index(region.name)
        input: Input = region.new_input(route.feed, route.input_topic, zone, shape, clock)
        input.device = route.device
        input.availability_topics = route.availability_topics
        self.devices.attach(region, input)
        self._pixels += route.feed.pixels(shape)
        return input

    # The limits.

    def _check_admission(
        self, route: Route, inputs: list[Input | None], shapes: list[Shape]
    ) -> None:
        """Raises a refusal unless all of the route's zones can have frames of these shapes."""
        feed = route.feed
        config = self._config
        region_count = len(self.regions)
        pixels = self._pixels
        for name, input, shape in zip(route.names, inputs, shapes, strict=True):
            if input and input.shape == shape:
                continue
            feed.check(shape)

            pixels += feed.pixels(shape)
            if input:
                pixels -= feed.pixels(input.shape)
            if pixels > max(config.max_pixels, self._pixels):
                reason = f"the backgrounds would hold {pixels:,} pixels; set a smaller shape"
                raise Refusal("regions", f"{reason}, or raise max_pixels")

            if input is None:
                refusal = self.refusal_to_join(name, route)
                if refusal:
                    raise refusal
            elif self.regions[name].relies_on(input):
                reason = f"expected {describe_shape(input.shape)} as before"
                raise Refusal("shape", f"{reason}, found {describe_shape(shape)}")

            if name not in self.regions:
                region_count += 1
                if region_count > config.max_regions:
                    reason = f"there are already {config.max_regions} regions; raise max_regions"
                    raise Refusal("regions", reason)

    def refusal_to_join(self, name: str, route: Route) -> Refusal | None:
        """Why a new input cannot be one of this region's."""
        inputs = self._inputs_of(name)
        conflict = self._conflict(name, inputs, route)
        if conflict:
            return Refusal("name", conflict)
        house = route.feed.source.house
        if house:
            rooms = self._context.houses.get(house, {})
            if len(rooms) >= MAX_ROOMS and name not in rooms:
                return Refusal("regions", f"house {house!r} already has {MAX_ROOMS} regions")
        if len(inputs) == MAX_INPUTS and all(input.health is LIVE for input in inputs):
            return Refusal("regions", f"region {name!r} already has {MAX_INPUTS} live inputs")
        return None

    def _conflict(self, name: str, inputs: list[Input], route: Route) -> str:
        """Why the route cannot share the region with those who have it, or nothing if it can."""
        feed = route.feed
        owners = [input.feed for input in inputs]
        for owner in (*self._outright.get(name, ()), *owners):
            if owner is feed:
                continue
            clash = _clash_of_labels(name, owner, feed)
            if clash:
                return clash
            if self.counts_frames(name, owner) or self.counts_frames(name, feed):
                return (
                    f"region {name!r} belongs to the source {owner.source.topic!r}. Two sources "
                    "share a region only if both count seconds: give each an on_after or off_after"
                )
        for input in inputs:
            is_other_device = input.feed is feed and input.device != route.device
            if is_other_device or isinstance(self.regions[name], FrameRegion):
                return f"region {name!r} already belongs to {input.topic!r}"
        return ""

    # Forgetting.

    def forget(self, region: Region[Any], time: float, clock: float, reason: str) -> None:
        """Remove it, and tell subscribers."""
        region.close(time, clock, reason)
        self.remove(region)

    def remove(self, region: Region[Any]) -> None:
        del self.regions[region.name]
        region.leave_house()
        self._context.timers.cancel(region.name)
        for input in region.inputs:
            self._detach(input)

    def _drop_longest_unheard(self, region: Region[Any]) -> None:
        """Make room for another input, at the cost of one that is not live."""
        candidates = [input for input in region.inputs if input.health is not LIVE]
        oldest = min(candidates, key=lambda input: input.liveness.heard or 0.0)
        region.inputs.remove(oldest)
        self._detach(oldest)

    def _detach(self, input: Input) -> None:
        self.devices.detach(input)
        self._pixels -= input.feed.pixels(input.shape)
        self._router.clear_cache()


def _clash_of_labels(name: str, first: Feed, second: Feed) -> str:
    if first.labels == second.labels:
        return ""
    both = f"{list(first.labels)} and {list(second.labels)}"
    return f"the sources of region {name!r} differ in their labels: {both}"

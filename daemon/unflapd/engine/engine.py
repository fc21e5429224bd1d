"""The engine's front: it hands each message to its regions, and time to their timers.

A message that is refused changes nothing. An unexpected error is confined to its message or its
region and reported like a refusal, because a message that stopped the daemon would be delivered
again at every start.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec
import numpy as np

from unflap import InputError, Model
from unflap.arrays import Floats, Shape, describe_shape
from unflap.compiled import compile_now
from unflapd.config import Config
from unflapd.config.duration import say_duration
from unflapd.engine import commands, migration, records, routes
from unflapd.engine.devices import Devices
from unflapd.engine.events import Event
from unflapd.engine.feed import Feed
from unflapd.engine.inputs import Input
from unflapd.engine.output import Observer, Output
from unflapd.engine.pipeline import Pipelines
from unflapd.engine.records import Records
from unflapd.engine.region import Context, Region
from unflapd.engine.routes import Destinations, Route, Router
from unflapd.engine.timers import Timers
from unflapd.limits import MAX_INPUTS, MAX_MESSAGE_VALUES, MAX_TOPIC_SHOWN
from unflapd.messages import Frames, Message, Refusal
from unflapd.payloads import says_online

_COMPLAINT_SPACING = 3600.0  # about a field that a topic has never had
_NO_SOURCE = "its source has left the config"
_SWEEPS = 24  # for regions to forget, in each `forget_after`
_WAIT_LOST, _LEAST_LOST = 1 / 30, 0.5  # in a crash: a share of what is left, and seconds


class Engine:
    def __init__(
        self,
        config: Config,
        observer: Observer | None = None,
        models: Sequence[Model] | None = None,
    ) -> None:
        """`models` stand in for those that the sources name."""
        self.config, self.clock = config, 0.0
        self.regions: dict[str, Region] = {}
        self.feeds: list[Feed] = []
        self._output = Output(observer)
        self.stats, self.observers = self._output.stats, self._output.observers
        self._timers, self._pipelines = Timers(), Pipelines(self._output)
        peers = defaultdict[str, list[Feed]](list)
        self._context = Context(self._output, self._pipelines, self._timers, set(), peers)
        for index, source in enumerate(config.sources):
            try:
                self.feeds.append(Feed(source, models[index] if models else source.load_model()))
                for name in () if source.naming_levels else source.regions({}):
                    peers[name].append(self.feeds[-1])
                    _check_labels(name, peers[name][0], self.feeds[-1])
            except InputError as error:
                raise InputError(f"source {source.topic!r}: {error}") from None
        self._router = Router(self.feeds, config.command_topic)
        self._devices = Devices(config.max_regions)
        self._destinations: dict[str, Destinations] = {}
        self._taken: dict[tuple[Feed, str, str | None], Route] = {}
        self._pixels = 0  # of all backgrounds
        self._sweep_due = self._stored_clock = 0.0
        self._obsolete: list[str] = []  # keys to delete

    @property
    def due(self) -> float:
        """The clock at which `advance` may next have something to do."""
        return min(self._timers.due, self._sweep_due)

    def process(self, messages: Iterable[Message]) -> list[Event]:
        """Take messages in the order of their arrival."""
        output, timers = self._output, self._timers
        for message in messages:
            clock = self.clock = message.clock
            output.time = message.time
            if clock >= timers.due or clock >= self._sweep_due:
                self._move_to(message.time, clock)
            found = self._destinations.get(message.topic) or self._look_up(message.topic)
            for route in found.routes:
                try:
                    frames = route.feed.reader.read(message.payload)
                    if not message.retained or route.feed.stands(frames):
                        self._take(route, message, frames)
                except Exception as error:
                    if not self._is_no_fault(route, message, error):
                        output.reject(message.topic, route.names[0], error)
            if len(found.routes) > 1:  # a region may be waiting for the rest of the message
                self._move_to(message.time, clock)
            if found.gates or found.command is not None:
                self._tell(found, message)
        return self._events()

    def advance(self, time: float, clock: float) -> list[Event]:
        """It is now `time`, and the clock reads `clock`."""
        self._move_to(time, clock)
        return self._events()

    def resume(self, time: float, clock: float) -> list[Event]:
        """The daemon has connected, so it has been away. Call it before the messages."""
        self._move_to(time, clock)
        self._output.observe("resumed", time, clock)
        self._devices.resume()
        for region in self.regions.values():
            region.resume(time, clock)
        return self._events()

    def take(
        self, feed: Feed, message: Message, frames: Frames, zone: str | None = None,
        device: str | None = None,
    ) -> None:  # fmt: skip
        """Go on as if `feed` had read `frames` in the message. The next call returns the events.

        With `zone`, they are that zone's part. A `device` names the region in place of the topic.
        """
        self._move_to(message.time, message.clock)
        try:
            if route := self._recorded_route(feed, message.topic, zone, device):
                self._take(route, message, frames, cut=zone is None)
        except Exception as error:
            self._output.reject(message.topic, None, error)

    def play(self, feed: Feed, device: str, frames: Frames, times: Floats) -> list[Event]:
        """Take recorded frames. Each is one frame: there are no silences or duplicates."""
        route = self._recorded_route(feed, device, None, device)
        assert route
        parts = feed.cut(frames) if feed.source.zones else [frames]
        for input, part in zip(self._admit(route, parts), parts, strict=True):
            input.region.play(part, times.tolist())
        return self._events()

    def finish(self) -> None:
        """Show the observers how the open frames would be decided, at the end of a recording."""
        for region in self.regions.values():
            region.finish(self.clock)

    def adopt(
        self, name: str, state: str, since: float, episode: str | None, time: float
    ) -> list[Event]:
        """Go on from a state that subscribers know and the store does not, so that it can end."""
        region = self.regions.get(name)
        if region is None and len(self.regions) < self.config.max_regions:
            expected = next((feed for feed in self.feeds if feed.may_name(name)), None)
            region = self._new_region(name, expected or self.feeds[0])
            if expected is None:
                region.adopt(state, since, episode, time, self.clock)
                self._forget(region, time, _NO_SOURCE)
                return self._events()
        if region:
            region.adopt(state, since, episode, time, self.clock)
        return self._events()

    def current(self) -> Iterator[list[Event]]:
        """For each region, the events that say how it stands by the time that it is asked for."""
        for name in list(self.regions):
            if region := self.regions.get(name):
                yield region.current()

    def warm_up(self) -> None:
        """Load or compile the kernels of grids now, rather than when the first frame comes."""
        for feed in self.feeds:
            if len(feed.likely_shape) == 2:
                alone = msgspec.structs.replace(self.config, sources=(feed.source,))
                engine = Engine(alone, models=[feed.model])
                frames, zone = Frames(np.zeros((1, *feed.likely_shape))), [*feed.source.zones, None]
                with compile_now():
                    engine.take(engine.feeds[0], Message("", b"", 0, 0), frames, zone[0], "warm")
                    engine.advance(0, 0)
                    engine.finish()

    # Messages.

    def _look_up(self, topic: str) -> Destinations:
        try:
            found = self._router.find(topic)
        except Exception as error:
            self._output.reject(topic, None, error)
            return Destinations()
        if len(self._destinations) >= 2 * self.config.max_regions:
            self._destinations.clear()
        if len(topic) <= MAX_TOPIC_SHOWN:
            self._destinations[topic] = found
        return found

    def _recorded_route(
        self, feed: Feed, topic: str, zone: str | None, device: str | None
    ) -> Route | None:
        route = self._taken.get((feed, topic, zone))
        if route is None and (route := routes.recorded(feed, topic, zone, device)):
            self._taken[feed, topic, zone] = route
        return route

    def _is_no_fault(self, route: Route, message: Message, error: Exception) -> bool:
        feed = route.feed
        if not isinstance(error, Refusal):
            return False
        # A retained message may be days old, and an empty one only clears its topic.
        if message.retained and not (feed.holds_retained and message.payload):
            return True
        if error.kind != "field" or not (feed.source.field or feed.source.select):
            return False
        # A partial update. Until the topic has had the field, that may be a typo, or an idle
        # Shelly that leaves its power out for days.
        if any(self._known(route)) or message.clock < route.quiet_until:
            return True
        route.quiet_until = message.clock + _COMPLAINT_SPACING * feed.timed
        return False

    def _take(self, route: Route, message: Message, frames: Frames, cut: bool = True) -> None:
        feed, inputs, values = route.feed, route.inputs, frames.values
        away = False
        if route.gates and (message.retained or feed.source.timed):
            away = self._devices.bars(route.gates, old=message.retained)
        if inputs and not feed.source.zones and values.shape[1:] == inputs[0].shape:
            inputs[0].region.take(inputs[0], message, frames, route.label, away)
            return
        if values.ndim == 1 and feed.shape != () and frames.costs is None and frames.missing:
            inputs = tuple(filter(None, self._known(route)))
            parts = [_missing(frames, input.shape) for input in inputs]
        else:
            parts = feed.cut(frames) if cut and feed.source.zones else [frames]
            inputs = self._admit(route, parts)
        for input, part in zip(inputs, parts, strict=True):
            input.region.take(input, message, part, route.label, away)

    def _tell(self, found: Destinations, message: Message) -> None:
        """An empty message only clears its topic, and a retained command is an old one."""
        if not message.payload or (message.retained and found.command is not None):
            return
        try:
            if found.command is not None:
                commands.obey(self.regions, found.command, message)
            else:
                online = says_online(message.payload)
                for gate in found.gates:
                    self._devices.hear(gate, online, message)
            self._output.observe("told", message)
        except Exception as error:
            self._output.reject(message.topic, found.command, error)

    # Regions and inputs come and go.

    def _known(self, route: Route) -> list[Input | None]:
        regions = map(self.regions.get, route.names)
        return [routes.input_of(region, route) if region else None for region in regions]

    def _admit(self, route: Route, parts: list[Frames]) -> tuple[Input, ...]:
        """The inputs for frames of these shapes. A refusal comes before any of them has changed."""
        feed, shapes = route.feed, [part.values.shape[1:] for part in parts]
        if [input.shape for input in route.inputs] == shapes:
            return route.inputs
        known = self._known(route)
        self._check_room(route, known, shapes)
        inputs = []
        for zone, (name, input, shape) in enumerate(
            zip(route.names, known, shapes, strict=True), route.first_zone
        ):
            if input is None:
                region = self.regions.get(name) or self._new_region(name, feed)
                if len(region.inputs) == MAX_INPUTS:
                    self._drop(min(region.inputs, key=lambda each: (each.live, each.heard or 0)))
                input = Input(route.topic, "", region=region, feed=feed, zone=zone)
                input.start_afresh(shape)
                region.join(input, self.clock)
                self._attach(input, route)
            elif input.shape != shape:
                self._pixels += feed.pixels(shape) - feed.pixels(input.shape)
                input.region.reshape(input, shape)
            input.topic = route.topic  # the first release did not store what a wildcard stood for
            inputs.append(input)
        route.inputs = tuple(inputs)
        return route.inputs

    def _check_room(self, route: Route, known: list[Input | None], shapes: list[Shape]) -> None:
        feed, config = route.feed, self.config
        regions, pixels = len(self.regions), self._pixels
        for name, input, shape in zip(route.names, known, shapes, strict=True):
            if input and input.shape == shape:
                continue
            feed.check(shape)
            pixels += feed.pixels(shape) - (feed.pixels(input.shape) if input else 0)
            if pixels > max(config.max_pixels, self._pixels):
                reason = f"the backgrounds would hold {pixels:,} pixels; set a smaller shape"
                raise Refusal("regions", f"{reason}, or raise max_pixels")
            if input:
                if input.region.relies_on(input):
                    reason = f"expected {describe_shape(input.shape)} as before"
                    raise Refusal("shape", f"{reason}, found {describe_shape(shape)}")
            elif region := self.regions.get(name):
                _check_joining(region, route)
            elif (regions := regions + 1) > config.max_regions:
                reason = f"there are already {config.max_regions} regions; raise max_regions"
                raise Refusal("regions", reason)

    def _new_region(self, name: str, feed: Feed) -> Region:
        region = Region(feed.states, self.clock, name=name, feed=feed, context=self._context)
        self.regions[name] = region
        region.emit(region.appearance())
        return region

    def _attach(self, input: Input, route: Route) -> None:
        input.device, input.gates, input.followed = route.device, route.gates, route.followed
        self._devices.attach(input)
        self._pixels += input.feed.pixels(input.shape)

    def _detach(self, input: Input) -> None:
        self._devices.detach(input)
        self._pixels -= input.feed.pixels(input.shape)
        self._destinations.clear()
        self._taken.clear()

    def _drop(self, input: Input) -> None:
        self._detach(input)
        input.region.drop(input)

    def _forget(self, region: Region, time: float, reason: str) -> None:
        region.close(time, reason)
        del self.regions[region.name]
        for input in region.inputs:
            self._detach(input)

    # Time.

    def _move_to(self, time: float, clock: float) -> None:
        """Do what has come due, in order. `time` and `clock` both say when now is."""
        self.clock, self._output.time = clock, time
        if clock < self._timers.due and clock < self._sweep_due:
            return
        for due, name in self._timers.expired(clock):
            if region := self.regions.get(name):
                try:
                    region.wake(time - (clock - due), due)
                except Exception as error:
                    region.recover(error)
        if self._sweep_due <= clock:
            self._sweep(time, clock)

    def _sweep(self, time: float, clock: float) -> None:
        # On a fixed grid, so that the moment does not depend on when the engine was asked.
        patience = self.config.forget_after
        if patience == math.inf:
            self._sweep_due = math.inf
            return
        swept = clock - clock % (patience / _SWEEPS)
        self._sweep_due = swept + patience / _SWEEPS
        for region in list(self.regions.values()):
            if not region.online and region.heard + patience <= swept:
                reason = f"forgotten after {say_duration(patience)} of silence"
                self._forget(region, time - (clock - swept), reason)

    def _events(self) -> list[Event]:
        self._pipelines.run()
        events, self._output.events = self._output.events, []
        return events

    # The stored form.

    def checkpoint(self, final: bool = False) -> Records:
        """The records that have changed since the last checkpoint. `final` is for a stop."""
        self._pipelines.run()
        changed: Records = dict.fromkeys(self._obsolete)
        self._obsolete = []
        for name, region in self._output.changed.items():
            changed[name] = records.save(region) if region else None
        self._output.changed.clear()
        changed.update(self._devices.changes())
        # A wait goes on where it was after a crash, so the clock is stored now and then during one.
        slack = max(_LEAST_LOST, _WAIT_LOST * (self._timers.due - self.clock))
        waited = self._context.waiting and self.clock - self._stored_clock >= slack
        if changed or waited or (final and self.clock != self._stored_clock):
            changed[records.CLOCK], self._stored_clock = records.encode(self.clock), self.clock
        return changed

    def snapshot(self, backgrounds: bool = True) -> dict[str, bytes]:
        """All records, for another engine to go on from."""
        self._pipelines.run()
        found = {name: records.save(each, backgrounds) for name, each in self.regions.items()}
        return found | self._devices.records() | {records.CLOCK: records.encode(self.clock)}

    def restore(self, stored: Mapping[str, bytes], time: float = 0.0) -> list[Event]:
        """Go on from records, at `time`. The events follow from changes to the config."""
        if records.CLOCK in stored:
            self.clock = msgspec.msgpack.decode(stored[records.CLOCK], type=float)
        self._stored_clock, self._output.time = self.clock, time
        self._devices.restore(stored)
        self._obsolete = [key for key in stored if key.startswith(migration.LAYOUT)]
        for name in records.region_names(stored):
            old = migration.is_format_1(stored[name])
            record = (
                migration.upgrade(stored, name, self.feeds) if old else records.load(stored[name])
            )
            try:
                self._restore(name, record, time)
            except Exception as error:  # keep what was published, or no start would ever succeed
                self._output.reject("", name, error)
                for input in self.regions[name].inputs:
                    self._detach(input)
                self._restore(name, records.Record(record.region, []), time)
            if old:
                self._output.changed[name] = self.regions.get(name)
        return self._events()

    def _restore(self, name: str, record: records.Record, time: float) -> None:
        """Each input goes to the source that its topic now leads to, if any still does."""
        fixed = self._context.peers.get(name)
        fields = msgspec.structs.astuple(record.region)
        region = Region(*fields, name=name, feed=(fixed or self.feeds)[0], context=self._context)
        self.regions[name] = region
        for stored, memory, route in self._router.reroute(name, record.inputs):
            zone = route.names.index(name)
            fields = msgspec.structs.astuple(stored)
            input = Input(*fields, region=region, feed=route.feed, zone=zone)
            input.restore(memory)
            region.inputs.append(input)
            self._attach(input, route)
        lost_inputs = len(region.inputs) < len(record.inputs)
        if not record.inputs and not fixed:  # as when it was adopted
            fixed = [feed for feed in self.feeds if feed.may_name(name)]
        if region.inputs or fixed:
            region.feed = region.inputs[0].feed if region.inputs else (fixed or self.feeds)[0]
            region.restore(record.by_frame or record.by_time, lost_inputs, self.clock)
        else:
            self._forget(region, max(time, region.since), _NO_SOURCE)


def _check_labels(name: str, first: Feed, second: Feed) -> None:
    if first.labels != second.labels:
        both = " and ".join(str(list(feed.labels)) for feed in (first, second))
        raise Refusal("name", f"the sources of region {name!r} differ in their labels: {both}")


def _check_joining(region: Region, route: Route) -> None:
    for other in region.inputs:
        _check_labels(region.name, other.feed, route.feed)
        if other.feed is route.feed and other.device != route.device:
            raise Refusal("name", f"region {region.name!r} already belongs to {other.topic!r}")
    if len(region.inputs) == MAX_INPUTS and all(input.live for input in region.inputs):
        raise Refusal("regions", f"region {region.name!r} already has {MAX_INPUTS} live inputs")


def _missing(frames: Frames, shape: Shape) -> Frames:
    """A bare `nan` stands for a whole missing frame, of whatever shape the input has."""
    count = len(frames.values)
    if (values := count * math.prod(shape)) > MAX_MESSAGE_VALUES:
        limit = f"the limit is {MAX_MESSAGE_VALUES:,}"
        raise Refusal("limit", f"{count:,} missing frames are {values:,} values; {limit}")
    return Frames(np.full((count, *shape), np.nan), frames.marks)

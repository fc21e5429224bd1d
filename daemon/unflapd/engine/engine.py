"""The one way into the engine: it hands each item to its regions, and time to their timers.

A message that is refused changes nothing. An unexpected error is confined to its message or its
region and reported like a refusal, because a message that stopped the daemon would be delivered
again at every start.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec
import numpy as np

from unflap import InputError, Model
from unflap.arrays import Shape
from unflap.compiled import compile_now
from unflapd.config import Config
from unflapd.config.duration import say_duration
from unflapd.config.limits import MAX_MESSAGE_VALUES, MAX_TOPIC_SHOWN
from unflapd.engine import commands, migration, stored
from unflapd.engine.events import Event, Stepped
from unflapd.engine.feed import INSTANT, Feed
from unflapd.engine.frame_region import decode_queued
from unflapd.engine.items import (
    Adoption,
    Arrival,
    End,
    Item,
    Pause,
    Reading,
    Rewind,
    Snapshot,
    Target,
)
from unflapd.engine.output import Output
from unflapd.engine.registry import NO_SOURCE, Registry
from unflapd.engine.restoring import Restoration
from unflapd.engine.rewinding import Rewinding
from unflapd.engine.routes import Destinations, Link, Route, Router
from unflapd.engine.saving import save
from unflapd.engine.stats import Stats
from unflapd.engine.timed_region import TimedRegion
from unflapd.engine.trace import Trace
from unflapd.engine.views import RegionView
from unflapd.payloads import says_online
from unflapd.payloads.messages import Frames, Message, Refusal, Time

_COMPLAINT_SPACING = 3600.0  # about a field that a topic has never had
_SWEEPS = 24  # for regions to forget, in each `forget_after`
_SWEEP = ""  # the name of their timer, which no region has
_LONGEST_NOTE = 1024  # bytes of a command or an availability message


class Engine:
    def __init__(
        self, config: Config, models: Sequence[Model] | None = None, trace: Trace | None = None
    ) -> None:
        """`models` stand in for those that the sources name. It adds to a `trace`, if given one."""
        self.config = config
        self.clock = 0.0
        self.feeds: list[Feed] = []
        for index, source in enumerate(config.sources):
            try:
                model = models[index] if models else source.load_model()
                self.feeds.append(Feed(index, source, model, config.counts_frames(source)))
            except InputError as error:
                raise InputError(f"source {source.topic!r}: {error}") from None
        self._output = Output(trace)
        self._timers = self._output.timers
        self._timers.set(_SWEEP, 0.0)
        self._registry = Registry(config, self.feeds, self._output)
        self._router = Router(self.feeds, config.command_topic)
        self._rewinding = Rewinding(self._registry.regions, self._output)
        self._destinations: dict[str, Destinations] = {}
        self._targets: dict[Target, Route | None] = {}
        self._removals = 0  # that those two know of
        self._obsolete: list[str] = []  # keys to delete
        self._stored_clock = 0.0

    def process(self, items: Iterable[Item]) -> list[Event]:
        """Take items in the order of their arrival."""
        timers = self._timers
        for item in items:
            if type(item) is Message:
                self.clock = item.clock
                if item.clock >= timers.due:
                    self._run_timers(item.time)
                self._take_message(item)
            elif type(item) is Reading:
                self.clock = item.clock
                if item.clock >= timers.due:
                    self._run_timers(item.time)
                self._take_reading(item)
            elif type(item) is Time:
                self._take_time(item)
            elif type(item) is Snapshot:
                self._restore(item)
            elif type(item) is Adoption:
                self._adopt(item)
            elif type(item) is Rewind or type(item) is Pause:
                self._wind(item)
            elif type(item) is End:
                self._end(item)
        self._settle()
        output = self._output
        events = output.events
        output.events = []
        if output.trace:
            output.trace.add_events(events)
        return events

    def carry_on(self, stats: Stats, trace: Trace | None) -> None:
        """Add to these, from the first item on."""
        self._output.stats = stats
        self._output.trace = trace

    # How things stand.

    @property
    def regions(self) -> Mapping[str, RegionView]:
        return self._registry.regions

    @property
    def stats(self) -> Stats:
        return self._output.stats

    @property
    def due(self) -> float:
        """The clock at which a `Time` may next have something to do."""
        return self._timers.due

    def counts_frames(self, name: str, feed: Feed) -> bool:
        """Whether a region of this name does, which that source speaks for."""
        return self._registry.counts_frames(name, feed)

    def current(self) -> Iterator[list[Event]]:
        """For each region, the events that say how it stands by the time that it is asked for."""
        regions = self._registry.regions
        for name in list(regions):
            if name in regions:
                yield regions[name].current(self.clock)

    def check_command(self, region: str, payload: bytes) -> None:
        """Raises the refusal that this command would get."""
        commands.check(self._registry.regions, region, payload)

    def take_turned_topics(self, most: int) -> list[str]:
        """Topics on which a reading has changed sides. The broker may still retain the old one."""
        topics = list(self._output.turned)[:most]
        for topic in topics:
            del self._output.turned[topic]
        return topics

    def steady_topics(self, since: float) -> set[str]:
        """Topics on which no reading has changed sides since this clock."""
        steady = set()
        changed = set()
        for region in self._registry.regions.values():
            if isinstance(region, TimedRegion):
                for input in region.inputs:
                    # To a meter every number is a change.
                    if input.meter or input.since > since:
                        changed.add(input.topic)
                    else:
                        steady.add(input.topic)
        return steady - changed

    def checkpoint(self) -> stored.Records:
        """The records that have changed since the last checkpoint, and the clock."""
        regions = self._registry.regions
        changes: stored.Records = dict.fromkeys(self._obsolete)
        self._obsolete = []
        for name in self._output.changed:
            changes[name] = save(regions[name]) if name in regions else None
        self._output.changed.clear()
        changes.update(self._registry.devices.changes())
        if changes or self.clock != self._stored_clock:
            changes[stored.CLOCK] = stored.encode(self.clock)
            self._stored_clock = self.clock
        return changes

    def snapshot(self, backgrounds: bool = True) -> dict[str, bytes]:
        """All records, for another engine to go on from."""
        regions = self._registry.regions
        records = {name: save(region, backgrounds) for name, region in regions.items()}
        records[stored.CLOCK] = stored.encode(self.clock)
        return records | self._registry.devices.records()

    def warm_up(self) -> None:
        """Load or compile the kernels of grids now, rather than when the first frame comes."""
        for feed in self.feeds:
            if len(feed.likely_shape) == 2:
                alone = msgspec.structs.replace(self.config, sources=(feed.source,))
                target = Target(0, "warm", next(iter(feed.source.zones), None), names_region=True)
                frames = Frames(np.zeros((1, *feed.likely_shape)))
                with compile_now():
                    Engine(alone, [feed.model], Trace()).process([Reading(target, frames, 0, 0)])

    # Messages and readings.

    def _take_message(self, message: Message) -> None:
        destinations = self._destinations.get(message.topic) or self._look_up(message)
        parts = []
        for route in destinations.routes:
            if message.retained and not self._holds_retained(route):
                continue  # it may be days old
            if route.feed.source.entity and self._output.stands_still(route.names[0]):
                continue  # it is for another region of the same entity
            try:
                parts.append((route, route.feed.reader.read(message.payload)))
            except Exception as error:
                if not self._is_no_fault(route, message, error):
                    self._output.reject(message.topic, route.names[0], message.time, error)
        if len(parts) == 1:
            route, frames = parts[0]
            self._take(route, frames, message)
        elif parts:
            self._take_together(parts, message)
        if destinations.availability_topics or destinations.command is not None:
            self._take_word(destinations, message)

    def _take_reading(self, reading: Reading) -> None:
        route = self._targets.get(reading.target) or self._look_up_target(reading)
        if route and not (reading.following or reading.retained):
            self._take(route, reading.frames, reading)
            return
        parts = []
        part: Reading | None = reading
        while part:
            route = self._look_up_target(part)
            if route and (not reading.retained or self._holds_retained(route)):
                parts.append((route, part.frames))
            part = part.following
        self._take_together(parts, reading)

    def _take_together(self, parts: list[tuple[Route, Frames]], arrival: Arrival) -> None:
        """Several fields of one message. Those of one region change together."""
        last = {route.names: route for route, _ in parts}
        waiting: dict[str, None] = {}
        for route, frames in parts:
            followed = route is not last[route.names]
            self._take(route, frames, arrival, followed)
            if followed:
                waiting.update(dict.fromkeys(route.names))
        for name in waiting:
            self._update(name, arrival.time, arrival.clock)

    def _take(self, route: Route, frames: Frames, arrival: Arrival, followed: bool = False) -> None:
        try:
            if route.links and not followed:
                region, input = route.links[0]
                if input.repeatable is not None and region.take_repeat(input, arrival, frames):
                    return
            offline = False
            if route.availability_topics:
                devices = self._registry.devices
                offline = devices.is_offline(route.availability_topics, old=arrival.retained)
            if route.links and (route.is_cut or not route.feed.source.zones):
                region, input = route.links[0]
                if frames.values.shape[1:] == input.shape:
                    region.take(input, arrival, frames, route.topic, route.label, offline, followed)
                    return
            for (region, input), part in self._split(route, frames, arrival.clock):
                region.take(input, arrival, part, route.topic, route.label, offline, followed)
        except Exception as error:
            self._output.reject(route.topic, route.names[0], arrival.time, error)
        if self._registry.removals != self._removals:
            self._forget_routes()

    def _split(self, route: Route, frames: Frames, clock: float) -> list[tuple[Link, Frames]]:
        """Each of the route's inputs, with its part of the frames."""
        feed = route.feed
        registry = self._registry
        if frames.values.ndim == 1 and feed.shape != () and frames.costs is None and frames.missing:
            known = zip(route.names, registry.known_inputs(route), strict=True)
            links = [(registry.regions[name], input) for name, input in known if input]
            return [(link, _missing(frames, link[1].shape)) for link in links]
        parts = feed.cut(frames) if feed.source.zones and not route.is_cut else [frames]
        shapes = [part.values.shape[1:] for part in parts]
        return list(zip(registry.admit(route, shapes, clock), parts, strict=True))

    def _take_word(self, destinations: Destinations, message: Message) -> None:
        """An empty message only clears its topic, and a retained command is an old one."""
        if not message.payload or (message.retained and destinations.command is not None):
            return
        self._settle()
        self._rewinding.follow(message.clock)
        try:
            if destinations.command is not None:
                commands.obey(self._registry.regions, destinations.command, message)
            else:
                online = says_online(message.payload)
                for topic in destinations.availability_topics:
                    for region, input in self._registry.devices.hear(topic, online, message):
                        if not self._output.stands_still(region.name):
                            region.hear_of_device(input, online, message.time, message.clock)
        except Exception as error:
            self._output.reject(message.topic, destinations.command, message.time, error)
            return
        if trace := self._output.trace:
            trace.note(msgspec.structs.replace(message, payload=message.payload[:_LONGEST_NOTE]))

    def _holds_retained(self, route: Route) -> bool:
        """Only a reading that stands until the next says anything when it is retained."""
        feed = route.feed
        return feed.reports == "changes" and not self.counts_frames(route.names[0], feed)

    def _is_no_fault(self, route: Route, message: Message, error: Exception) -> bool:
        feed = route.feed
        if not isinstance(error, Refusal):
            return False
        if message.stale or (message.retained and not message.payload):
            return True  # it was refused when it was new, or only clears its topic
        if error.kind != "field" or not feed.selector:
            return False
        # A partial update. Until the topic has had the field, that may be a typo, or an idle
        # Shelly that leaves its power out for days.
        if any(self._registry.known_inputs(route)) or message.clock < route.quiet_until:
            return True
        if not self.counts_frames(route.names[0], feed):
            route.quiet_until = message.clock + _COMPLAINT_SPACING
        return False

    def _look_up(self, message: Message) -> Destinations:
        try:
            destinations = self._router.find(message.topic)
        except Exception as error:
            self._output.reject(message.topic, None, message.time, error)
            return Destinations()
        if len(self._destinations) >= 2 * self.config.max_regions:
            self._destinations.clear()
        if len(message.topic) <= MAX_TOPIC_SHOWN:
            self._destinations[message.topic] = destinations
        return destinations

    def _look_up_target(self, reading: Reading) -> Route | None:
        target = reading.target
        if target not in self._targets:
            try:
                self._targets[target] = self._router.find_target(target)
            except Exception as error:
                self._output.reject(target.topic, None, reading.time, error)
        return self._targets.get(target)

    def _forget_routes(self) -> None:
        """They hold on to their inputs."""
        self._removals = self._registry.removals
        self._destinations.clear()
        self._targets.clear()

    # Time.

    def _take_time(self, item: Time) -> None:
        output = self._output
        self.clock = item.clock
        self._rewinding.follow(item.clock)
        events_before = len(output.events)
        if item.clock >= self._timers.due:
            self._run_timers(item.time - item.away - item.step)
        if item.step:
            for region in self._registry.regions.values():
                region.step_time(item.step)
            output.events.append(Stepped(item.step))
        if item.connected:
            self._settle()
            self._registry.devices.resume()
            for region in self._registry.regions.values():
                region.resume(item.time, item.clock, item.away)
        # Asking a replay at the very moment at which a timer fired gives its alert the same time.
        if output.trace and (item.connected or len(output.events) > events_before):
            self._settle()
            output.trace.note(item)

    def _wind(self, item: Rewind | Pause) -> None:
        self.clock = item.clock
        self._run_timers(item.time)
        self._settle()
        if isinstance(item, Rewind):
            self.clock = self._rewinding.rewind(item)
        else:
            self._rewinding.pause(item)
        if self._output.trace:
            self._output.trace.note(item)

    def _run_timers(self, time: float) -> None:
        """Do what has come due, in order. It is now `time`, and `self.clock`."""
        clock = self.clock
        sweeps = False
        for due, name in self._timers.expired(clock):
            sweeps |= name == _SWEEP
            if not self._output.stands_still(name):
                self._update(name, time - (clock - due), due)
        if sweeps and self.config.forget_after < math.inf:
            self._sweep(time, clock)

    def _update(self, name: str, time: float, clock: float) -> None:
        if region := self._registry.regions.get(name):
            try:
                region.update(time, clock)
            except Exception as error:
                region.recover(error, time, clock)

    def _sweep(self, time: float, clock: float) -> None:
        # On a fixed grid, so that the moment does not depend on when the engine was asked.
        patience = self.config.forget_after
        swept = clock - clock % (patience / _SWEEPS)
        self._timers.set(_SWEEP, swept + patience / _SWEEPS)
        reason = f"forgotten after {say_duration(patience)} of silence"
        for region in list(self._registry.regions.values()):
            if not region.online and region.heard + patience <= swept:
                self._registry.forget(region, time - (clock - swept), clock, reason)
        if self._registry.removals != self._removals:
            self._forget_routes()

    def _settle(self) -> None:
        decode_queued(self._registry.pipelines, self._output)

    # Beginnings and ends.

    def _restore(self, snapshot: Snapshot) -> None:
        records = snapshot.records
        if stored.CLOCK in records:
            self.clock = msgspec.msgpack.decode(records[stored.CLOCK], type=float)
        self._stored_clock = self.clock
        self._obsolete = migration.obsolete_keys(records)
        restoration = Restoration(
            self.feeds, self._router, self._registry, self._output, snapshot.time, self.clock
        )
        # In a cluster, a region's new name may belong to another partition.
        restoration.restore(records, follow_renames=self.config.cluster is None)

    def _adopt(self, item: Adoption) -> None:
        self._take_time(Time(item.time, item.clock))
        registry = self._registry
        region = registry.regions.get(item.region)
        expected = registry.expected_feed(item.region)
        if region is None:
            if len(registry.regions) >= self.config.max_regions:
                return
            region = registry.region_for(item.region, expected or self.feeds[0], item.clock)
        region.adopt(item.state, item.since, item.episode, item.time, item.clock)
        if not (expected or region.inputs):
            registry.forget(region, item.time, item.clock, NO_SOURCE)
        if self._output.trace:
            self._output.trace.note(item)

    def _end(self, item: End) -> None:
        regions = self._registry.regions.values()
        if item.wait_from is not None:
            dues = [region.due() for region in regions if isinstance(region, TimedRegion)]
            last = max([self.clock + INSTANT, *filter(math.isfinite, dues)])
            self._take_time(Time(item.wait_from + last - self.clock, last))
        self._settle()
        for region in regions:
            region.release(self.clock)
        if trace := self._output.trace:
            trace.feeds = self.feeds
            trace.stats = self.stats


def _missing(frames: Frames, shape: Shape) -> Frames:
    """A bare `nan` stands for a whole missing frame, of whatever shape the input has."""
    count = len(frames.values)
    if (values := count * math.prod(shape)) > MAX_MESSAGE_VALUES:
        limit = f"the limit is {MAX_MESSAGE_VALUES:,}"
        raise Refusal("limit", f"{count:,} missing frames are {values:,} values; {limit}")
    return Frames(np.full((count, *shape), np.nan), frames.marks)

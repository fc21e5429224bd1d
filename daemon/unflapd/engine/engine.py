"""The engine's front: it hands messages to the intake, and time to the timers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec
import numpy as np

from unflap import InputError, Model
from unflap.arrays import Floats
from unflapd.config import Config
from unflapd.engine.checkpoints import Checkpoints, Records
from unflapd.engine.events import Alert, Appeared, Availability, Event, Rejected, State
from unflapd.engine.feed import Feed
from unflapd.engine.intake import UNMARKED, Intake
from unflapd.engine.pipeline import Observer, Pipeline
from unflapd.engine.region import Region
from unflapd.engine.roster import Roster
from unflapd.engine.routes import Route, find_routes, says_online
from unflapd.engine.stats import Stats
from unflapd.engine.timers import Timers
from unflapd.limits import MAX_NAME_BYTES
from unflapd.messages import Frames, Message, Refusal

_CLOCK = "#clock"
_LONGEST_CACHED_TOPIC = 2 * MAX_NAME_BYTES


class Engine:
    def __init__(
        self,
        config: Config,
        observer: Observer | None = None,
        models: Sequence[Model] | None = None,
    ) -> None:
        """`models` stand in for those that the sources name."""
        self.stats = Stats()
        self.clock = 0.0
        self.feeds: list[Feed] = []
        for index, source in enumerate(config.sources):
            try:
                model = models[index] if models else source.load_model()
                self.feeds.append(Feed(source, model, self.stats, observer))
            except InputError as error:
                raise InputError(f"source {source.topic!r}: {error}") from None
        self._roster = Roster(self.feeds, config.max_regions)
        self._timers = Timers(self._roster, config.forget_after)
        self._intake = Intake(self._roster, self._timers, self.stats, config.max_regions)
        self._checkpoints = Checkpoints(self._roster)
        self._routes: dict[str, tuple[Route, ...]] = {}
        self._max_routes = 2 * config.max_regions

    @property
    def regions(self) -> Mapping[str, Region]:
        return self._roster.regions

    @property
    def due(self) -> float:
        """The clock at which `advance` may next have something to do."""
        return self._timers.due

    def pipeline(self, region: Region) -> Pipeline:
        return self._roster.pipelines[region.layout]

    def process(self, messages: Iterable[Message]) -> list[Event]:
        """Take messages in the order of their arrival."""
        timers, intake = self._timers, self._intake
        for message in messages:
            self.clock = message.clock
            if message.clock >= timers.due:
                timers.run(message.time, message.clock)
            for feed, device, availability in self._routes.get(message.topic) or self._route(
                message
            ):
                try:
                    if availability or device is None:
                        if message.payload:  # an empty one only clears the retained topic
                            online = says_online(message.payload)
                            intake.take_availability(feed, device, online, message)
                    else:
                        intake.take_frames(feed, device, message)
                except Refusal as refusal:
                    self._reject(message, refusal)
        return self._events()

    def advance(self, time: float, clock: float) -> list[Event]:
        """It is now `time`, and the clock reads `clock`."""
        self.clock = clock
        self._timers.run(time, clock)
        return self._events()

    def play(self, feed: Feed, device: str, frames: Frames, times: Floats) -> list[Event]:
        """Take recorded frames. Each is one frame: there are no ticks, silences or duplicates."""
        parts, clocks = feed.cut(device, frames), times.tolist()
        self._roster.check(feed, device, parts)
        stamps = list(zip(clocks, frames.marks or [UNMARKED] * len(clocks), strict=True))
        for name, part in parts:
            region = self._roster.enrol(feed, device, name, part.values.shape[1:], clocks[0])
            self._roster.set_online(region, True)
            self._roster.add(region, part.values, stamps, clocks, frames.marks is not None)
        return self._events()

    def finish(self) -> list[Event]:
        """End every sequence, as at the end of a recording."""
        for region in self.regions.values():
            self._roster.end_sequence(region)
        return self._events()

    def current(self) -> Iterator[list[Event]]:
        """For each region, the events that say how it stands by the time that it is asked for."""
        for name in list(self.regions):
            if region := self.regions.get(name):
                labels = self.pipeline(region).layout.labels
                events: list[Event] = [Appeared(name, labels), Availability(name, region.online)]
                if region.state is not None:
                    events.append(State(name, region.state, region.since))
                yield events

    def checkpoint(self) -> Records:
        """The records that have changed since the last checkpoint."""
        records = self._checkpoints.changes()
        if records:
            records[_CLOCK] = msgspec.msgpack.encode(self.clock)
        return records

    def restore(self, records: Mapping[str, bytes]) -> list[Event]:
        """Continue from stored records. The events follow from changes to the config."""
        if _CLOCK in records:
            self.clock = msgspec.msgpack.decode(records[_CLOCK], type=float)
        self._checkpoints.restore(records, self.clock)
        for region in self.regions.values():
            if region.online:
                self._timers.schedule(region, self.clock)
        return self._events()

    def warm_up(self) -> None:
        """Load or compile every kernel now, rather than when the first frame comes."""
        for feed in self.feeds:
            shape, region = feed.likely_shape, Region("", "", "", 0.0)
            pipeline = Pipeline(feed.layout(shape), feed.model, False, Stats(), None)
            pipeline.admit(region)
            pipeline.add(region, np.zeros((1, *shape)), [(0.0, UNMARKED)], [0.0])
            pipeline.run()
            pipeline.end(region)

    def _route(self, message: Message) -> tuple[Route, ...]:
        try:
            routes = find_routes(self.feeds, message.topic)
        except Refusal as refusal:
            self._reject(message, refusal)
            return ()
        if len(self._routes) >= self._max_routes:
            self._routes.clear()
        if routes and len(message.topic) <= _LONGEST_CACHED_TOPIC:
            self._routes[message.topic] = routes
        return routes

    def _reject(self, message: Message, refusal: Refusal) -> None:
        self.stats.refusals[refusal.kind] += 1
        self._roster.events.append(Rejected(message.topic[:_LONGEST_CACHED_TOPIC], str(refusal)))

    def _events(self) -> list[Event]:
        self._roster.decode()
        events, self._roster.events = self._roster.events, []
        if events:
            self.stats.alerts += sum(type(event) is Alert for event in events)
        return events

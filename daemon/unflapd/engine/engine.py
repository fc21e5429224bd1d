"""The one way into the engine: it hands each item to its regions, and time to their timers.

Timers fire before the item that shows their moment to have passed, and are dated to that moment.
So the decisions are the same whether the engine is told the time often, seldom or never.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

import msgspec
import numpy as np

from unflap import InputError, Model
from unflap.compiled import compile_now
from unflapd.config import Config
from unflapd.config.duration import say_duration
from unflapd.engine import commands, migration, stored
from unflapd.engine.context import Context
from unflapd.engine.events import Event, Stepped
from unflapd.engine.feed import INSTANT, Feed
from unflapd.engine.intake import Intake
from unflapd.engine.items import Address, Adoption, End, Freeze, Item, Reading, Rewind, Snapshot
from unflapd.engine.registry import NO_SOURCE, Registry
from unflapd.engine.restoring import Restoration
from unflapd.engine.rewinding import Rewinding
from unflapd.engine.routes import Router
from unflapd.engine.saving import save
from unflapd.engine.stats import Stats
from unflapd.engine.timed_region import TimedRegion
from unflapd.engine.trace import Trace
from unflapd.engine.views import RegionView
from unflapd.payloads.messages import Frames, Message, Time

# A sweep looks for regions to forget.
_SWEEPS = 24  # in each `forget_after`
_SWEEP_TIMER = ""  # a name that no region has


class Engine:
    def __init__(
        self, config: Config, models: Sequence[Model] | None = None, trace: Trace | None = None
    ) -> None:
        """`models` stand in for those that the sources name. It adds to a `trace`, if given one."""
        self.config = config
        self.clock = 0.0
        self.feeds = _feeds_of(config, models)
        self._context = Context(trace)
        self._timers = self._context.timers
        self._timers.set(_SWEEP_TIMER, 0.0)
        self._router = Router(config, self.feeds)
        self._registry = Registry(config, self.feeds, self._router, self._context)
        self._rewinding = Rewinding(self._registry.regions, self._context)
        self._intake = Intake(self._router, self._registry, self._rewinding, self._context)
        self._obsolete_keys: list[str] = []  # of an earlier format, for the next checkpoint
        self._stored_clock = 0.0

    def process(self, items: Iterable[Item]) -> list[Event]:
        """Take items in the order of their arrival."""
        timers = self._timers
        for item in items:
            if type(item) is Message:
                self.clock = item.clock
                if item.clock >= timers.due:
                    self._run_timers(item.time)
                self._intake.take_message(item)
            elif type(item) is Reading:
                self.clock = item.clock
                if item.clock >= timers.due:
                    self._run_timers(item.time)
                self._intake.take_reading(item)
            elif type(item) is Time:
                self._take_time(item)
            elif type(item) is Snapshot:
                self._restore(item)
            elif type(item) is Adoption:
                self._adopt(item)
            elif type(item) is Rewind or type(item) is Freeze:
                self._rewind_or_freeze(item)
            elif type(item) is End:
                self._end(item)
        self._registry.decode_queued()

        context = self._context
        events = context.events
        context.events = []
        if context.trace:
            context.trace.add_events(events)
        return events

    def carry_on(self, stats: Stats, trace: Trace | None) -> None:
        """Add to these, from the first item on."""
        self._context.stats = stats
        self._context.trace = trace

    def warm_up(self) -> None:
        """Load or compile the kernels of grids now, rather than when the first frame comes."""
        for feed in self.feeds:
            if len(feed.likely_shape) != 2:
                continue
            config = msgspec.structs.replace(self.config, sources=(feed.source,))
            first_zone = next(iter(feed.source.zones), None)
            address = Address(0, "warm", first_zone, names_region=True)
            frames = Frames(np.zeros((1, *feed.likely_shape)))
            with compile_now():
                Engine(config, [feed.model], Trace()).process([Reading(address, frames, 0, 0)])

    # How things stand.

    @property
    def regions(self) -> Mapping[str, RegionView]:
        return self._registry.regions

    @property
    def stats(self) -> Stats:
        return self._context.stats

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
        turned_topics = self._context.turned_topics
        taken = list(islice(turned_topics, most))
        for topic in taken:
            del turned_topics[topic]
        return taken

    def steady_topics(self, since: float) -> set[str]:
        """Topics on which no reading has changed sides since this clock."""
        steady = set()
        turned = set()
        for region in self._timed_regions():
            for input in region.inputs:
                # To a meter every number is a change.
                if input.meter or input.since > since:
                    turned.add(input.topic)
                else:
                    steady.add(input.topic)
        return steady - turned

    def _timed_regions(self) -> Iterator[TimedRegion]:
        for region in self._registry.regions.values():
            if isinstance(region, TimedRegion):
                yield region

    # Storing.

    def checkpoint(self) -> stored.Records:
        """The records that have changed since the last checkpoint, and the clock."""
        regions = self._registry.regions
        changes: stored.Records = dict.fromkeys(self._obsolete_keys)
        self._obsolete_keys = []
        for name in self._context.unsaved:
            if name in regions:
                changes[name] = save(regions[name])
            else:
                changes[name] = None
        self._context.unsaved.clear()
        changes.update(self._registry.devices.checkpoint())
        if changes or self.clock != self._stored_clock:
            changes[stored.CLOCK] = stored.encode(self.clock)
            self._stored_clock = self.clock
        return changes

    def snapshot(self, backgrounds: bool = True) -> dict[str, bytes]:
        """All records, for another engine to go on from."""
        records = {}
        for name, region in self._registry.regions.items():
            records[name] = save(region, backgrounds)
        records[stored.CLOCK] = stored.encode(self.clock)
        records.update(self._registry.devices.snapshot())
        return records

    # Time.

    def _take_time(self, item: Time) -> None:
        context = self._context
        registry = self._registry
        self.clock = item.clock
        self._rewinding.follow(item.clock)
        events_before = len(context.events)
        if item.clock >= self._timers.due:
            self._run_timers(item.time - item.away - item.step)
        if item.step:
            for region in registry.regions.values():
                region.step_time(item.step)
            context.events.append(Stepped(item.step))
        if item.connected:
            registry.decode_queued()
            registry.devices.resume()
            for region in registry.regions.values():
                region.resume(item.time, item.clock, item.away)

        # Asking a replay at the very moment at which a timer fired gives its alert the same time.
        made_a_difference = item.connected or len(context.events) > events_before
        if context.trace and made_a_difference:
            registry.decode_queued()
            context.trace.note(item)

    def _rewind_or_freeze(self, item: Rewind | Freeze) -> None:
        self.clock = item.clock
        self._run_timers(item.time)
        self._registry.decode_queued()
        if isinstance(item, Rewind):
            self.clock = self._rewinding.rewind(item)
        else:
            self._rewinding.freeze(item)
        if self._context.trace:
            self._context.trace.note(item)

    def _run_timers(self, time: float) -> None:
        """Do what has come due, in order. It is now `time`, and `self.clock`."""
        clock = self.clock
        is_time_to_sweep = False
        for due, name in self._timers.expired(clock):
            if name == _SWEEP_TIMER:
                is_time_to_sweep = True
            elif not self._context.stands_still(name):
                overdue = clock - due
                self._registry.update(name, time - overdue, due)
        if is_time_to_sweep and self.config.forget_after < math.inf:
            self._sweep(time, clock)

    def _sweep(self, time: float, clock: float) -> None:
        # On a fixed grid, so that the moment does not depend on when the engine was asked.
        forget_after = self.config.forget_after
        spacing = forget_after / _SWEEPS
        due = clock - clock % spacing
        self._timers.set(_SWEEP_TIMER, due + spacing)
        overdue = clock - due
        reason = f"forgotten after {say_duration(forget_after)} of silence"
        for region in list(self._registry.regions.values()):
            if self._registry.is_named_outright(region.name):
                continue  # it cannot pile up, and a drowned leak sensor's alarm must stand
            if not region.online and region.heard + forget_after <= due:
                self._registry.forget(region, time - overdue, clock, reason)

    # Beginnings and ends.

    def _restore(self, snapshot: Snapshot) -> None:
        records = snapshot.records
        if stored.CLOCK in records:
            self.clock = msgspec.msgpack.decode(records[stored.CLOCK], type=float)
        self._stored_clock = self.clock
        self._obsolete_keys = migration.obsolete_keys(records)
        restoration = Restoration(
            self.feeds, self._router, self._registry, self._context, snapshot.time, self.clock
        )
        # In a cluster, a region's new name may belong to another partition.
        restoration.restore(records, follow_renames=self.config.cluster is None)

    def _adopt(self, item: Adoption) -> None:
        self._take_time(Time(item.time, item.clock))
        registry = self._registry
        region = registry.regions.get(item.region)
        expected_feed = registry.expected_feed(item.region)
        if region is None:
            if len(registry.regions) >= self.config.max_regions:
                return
            region = registry.region_for(item.region, expected_feed or self.feeds[0], item.clock)
        region.adopt(item.state, item.since, item.episode, item.time, item.clock)
        if expected_feed is None and not region.inputs:
            registry.forget(region, item.time, item.clock, NO_SOURCE)
        if self._context.trace:
            self._context.trace.note(item)

    def _end(self, item: End) -> None:
        if item.wait_from is not None:
            last_clock = self._last_decision_due()
            self._take_time(Time(item.wait_from + last_clock - self.clock, last_clock))
        self._registry.decode_queued()
        for region in self._registry.regions.values():
            region.release(self.clock)
        trace = self._context.trace
        if trace:
            trace.feeds = self.feeds
            trace.stats = self.stats

    def _last_decision_due(self) -> float:
        """The clock by which every change that is on its way is decided, if nothing comes."""
        last_clock = self.clock + INSTANT
        for region in self._timed_regions():
            due = region.decision_due()
            if math.isfinite(due):
                last_clock = max(last_clock, due)
        return last_clock


def _feeds_of(config: Config, models: Sequence[Model] | None) -> list[Feed]:
    feeds = []
    for index, source in enumerate(config.sources):
        try:
            model = models[index] if models else source.load_model()
            feeds.append(Feed(index, source, model, config.counts_frames(source)))
        except InputError as error:
            raise InputError(f"source {source.topic!r}: {error}") from None
    return feeds

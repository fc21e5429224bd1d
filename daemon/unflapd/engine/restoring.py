"""From stored records to regions, under a config that may have changed since.

Each input goes to the source that its topic now leads to, and keeps what still holds there. A
region keeps its published state whatever happens, so that its episode can end. If it has gone from
counting frames to seconds or back, it rests on that state.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from unflap.arrays import Shape
from unflap.decoding.timed import TimedDecoder
from unflap.evidence import NO_LABEL, evidence_of, side_of
from unflapd.engine import migration, stored, votes
from unflapd.engine.cycle import Cycle
from unflapd.engine.duplicates import Numbering
from unflapd.engine.events import Health
from unflapd.engine.feed import Feed
from unflapd.engine.frame_region import FrameRegion
from unflapd.engine.inputs import Input, TimedInput
from unflapd.engine.lateness import Lateness
from unflapd.engine.level import Account, Level, PendingChange, Stamp
from unflapd.engine.meters import Meter, Nearest, Rise
from unflapd.engine.output import Output
from unflapd.engine.region import Region
from unflapd.engine.registry import NO_SOURCE, Registry
from unflapd.engine.routes import Route, Router
from unflapd.engine.runs import Pause, Run
from unflapd.engine.saving import save
from unflapd.engine.sightings import Sightings
from unflapd.engine.timed_region import TimedRegion
from unflapd.payloads.messages import Mark, Refusal

_DAY = 86400.0

# It would wait for readings that a switch never sends, so this must not pass in silence.
_SWITCH_IN_FRAMES = Refusal(
    "config",
    "its source sends on and off, and now counts frames where it counted seconds; "
    "if it reports only changes, set on_after and off_after in place of penalty and lag",
)


class Restoration:
    def __init__(
        self,
        feeds: list[Feed],
        router: Router,
        registry: Registry,
        output: Output,
        time: float,
        clock: float,
    ) -> None:
        self._feeds = feeds
        self._router = router
        self._registry = registry
        self._output = output
        self._time = time
        self._clock = clock
        self._homeless: list[tuple[stored.Input, float]] = []  # each with its region's credit

    def restore(self, records: Mapping[str, bytes], follow_renames: bool) -> None:
        regions = self._registry.regions
        self._registry.devices.restore(records)
        for name in stored.region_names(records):
            record = migration.read(records, name, self._feeds)
            try:
                self._restore_region(name, record)
            except Exception as error:  # keep what was published, or no start would ever succeed
                self._output.reject("", name, self._time, error)
                if name in regions:
                    regions[name].release(self._clock)
                    self._registry.remove(regions[name])
                record.inputs = []
                self._restore_region(name, record)
        for kept, ahead in self._homeless if follow_renames else ():
            self._rehome(kept, ahead)
        # Only now, as a room of a house looks at the others.
        for name, region in regions.items():
            try:
                region.update(self._time, self._clock)
            except Exception as error:
                region.recover(error, self._time, self._clock)
            if save(region) == records.get(name):
                self._output.changed.discard(name)

    def _restore_region(self, name: str, record: stored.Record) -> None:
        registry = self._registry
        routes = self._reroute(name, record.inputs)
        feed = next((route.feed for route in routes if route), None)
        feed = feed or self._feed_to_wait_for(name, record)
        region = registry.new_region(name, feed or self._feeds[0], self._clock)
        _restore_published(region, record.published)
        region.restart(self._clock)
        ahead = record.decoder.ahead if isinstance(record.decoder, stored.Level) else 0.0
        for kept, route in zip(record.inputs, routes, strict=True):
            if route and not registry.refusal_to_join(name, route):
                self._restore_input(region, route, kept)
            else:
                self._homeless.append((kept, ahead))
        if feed is None:
            registry.forget(region, max(self._time, region.since), self._clock, NO_SOURCE)
            return
        fits = record.states == region.feeds[0].states and bool(region.inputs)
        if isinstance(region, TimedRegion):
            region.ahead = ahead
            if fits and isinstance(record.decoder, stored.Level):
                _restore_level(region, record.decoder)
        elif isinstance(region, FrameRegion) and isinstance(record.decoder, stored.Row):
            _restore_row(region, record.decoder, fits)
        elif any(kept.reading and kept.reading.on_off for kept in record.inputs):
            self._output.reject(record.inputs[0].topic, name, self._time, _SWITCH_IN_FRAMES)

    def _feed_to_wait_for(self, name: str, record: stored.Record) -> Feed | None:
        """A pattern could name any region, so it only keeps one that has never had an input."""
        feed = self._registry.expected_feed(name)
        return None if feed and feed.source.naming_levels and record.inputs else feed

    def _routes(self, topic: str) -> tuple[Route, ...]:
        try:
            return self._router.find(topic).routes
        except Refusal:
            return ()

    def _reroute(self, name: str, inputs: list[stored.Input]) -> list[Route | None]:
        """For each input, a source that reads its topic alike and still leads to the region.

        Failing that, one that no other input of its topic has a better claim to.
        """
        chosen: list[Route | None] = []
        for kept in inputs:
            free = {}
            for route in self._routes(kept.topic):
                if name in route.names and route not in chosen:
                    free[route.feed.meanings[route.names.index(name)]] = route
            claimed = {other.meaning for other in inputs if other.topic == kept.topic}
            unclaimed = (route for meaning, route in free.items() if meaning not in claimed)
            chosen.append(free.get(kept.meaning) or next(unclaimed, None))
        return chosen

    def _rehome(self, kept: stored.Input, ahead: float) -> None:
        """Its region was renamed. A sensor that is still wet may not say so again for hours."""
        registry = self._registry
        for route in self._routes(kept.topic):
            known = registry.known_inputs(route)
            for name, meaning, input in zip(route.names, route.feed.meanings, known, strict=True):
                if input or meaning != kept.meaning or registry.refusal_to_join(name, route):
                    continue
                region = registry.region_for(name, route.feed, self._clock)
                if isinstance(region, TimedRegion):
                    region.ahead = max(region.ahead, ahead)
                self._restore_input(region, route, kept)

    def _restore_input(self, region: Region[Any], route: Route, kept: stored.Input) -> None:
        feed = route.feed
        zone = route.names.index(region.name)
        shape = _shape(feed, zone, kept.shape)
        input = self._registry.new_input(region, route, shape, self._clock)
        if kept.numbering:
            input.numbering = Numbering(*kept.numbering)
        has_other_unit = kept.unit and feed.unit and kept.unit != feed.unit
        if (kept.meaning, kept.shape) != (feed.meanings[zone], shape) or has_other_unit:
            return  # its readings mean something else from now on
        _restore_liveness(input, kept.liveness)
        memory = None
        if kept.memory and len(kept.memory) == 4 * feed.model.scorer.memory_size(shape):
            memory = np.frombuffer(kept.memory, np.float32)
        if isinstance(input, TimedInput):
            input.memory = None if memory is None else memory.reshape(1, -1).copy()
            if kept.reading:
                _restore_reading(input, kept.reading)
            votes.set_delays(region.inputs, region.feeds)
        elif isinstance(region, FrameRegion) and region.pipeline and memory is not None:
            region.pipeline.memory[region.row] = memory


def _shape(feed: Feed, zone: int, kept: Shape) -> Shape:
    fixed = feed.fixed_shape(zone)
    shape = kept if fixed is None else fixed
    try:
        feed.check(shape)
    except Refusal:
        return feed.likely_shape  # until its next frame says
    return shape


def _restore_published(region: Region[Any], kept: stored.Published) -> None:
    region.born = kept.born
    region.frames = kept.frames
    region.online = kept.online
    region.online_since = kept.online_since
    region.state = kept.state
    region.since = kept.since
    region.reason = kept.reason
    region.episode = kept.episode
    region.last_alert = kept.last_alert
    region.muted_until = kept.muted_until


def _restore_liveness(input: Input, kept: stored.Liveness) -> None:
    liveness = input.liveness
    liveness.heard = kept.heard
    liveness.first_heard = kept.first_heard
    liveness.last_pause = kept.last_pause
    liveness.newer_pause = kept.newer_pause
    liveness.older_pause = kept.older_pause
    liveness.period_began = kept.period_began
    liveness.lossy = kept.lossy
    liveness.dropped_at = kept.dropped_at
    liveness.missing_since = kept.missing_since
    liveness.unconfirmed_at = kept.unconfirmed_at
    if input.availability_topics:  # or nothing could ever say that it is back
        liveness.offline_since = kept.offline_since


def _restore_reading(input: TimedInput, kept: stored.Reading) -> None:
    feed = input.feed
    input.value = kept.value
    input.on_off = kept.on_off
    input.evidence = kept.evidence
    input.since = kept.since
    input.outdated = kept.outdated
    input.reported = Health(kept.reported)
    input.gave_way = kept.gave_way
    input.outage = kept.outage
    input.is_met = kept.is_met
    input.weigh_at = -math.inf
    if seen := kept.sightings:
        input.sightings = Sightings(
            seen.began, seen.counts_from, seen.is_whole, seen.last, seen.lengths
        )
    if kept.meter:
        input.meter = _meter(kept.meter)
    if late := kept.lateness:
        input.lateness = Lateness(
            late.sent, late.waited, late.away, late.budget, late.overcounted, late.span, late.ahead
        )
    if feed.pulses or feed.reports == "samples" or kept.confirmed_at < math.inf:
        input.until = kept.until
        input.confirmed_at = kept.confirmed_at
    # The threshold may have moved. Samples may have been a mean, and will soon be replaced.
    if feed.is_score and feed.reports != "samples" and kept.value is not None:
        input.evidence = evidence_of([kept.value], feed.weighing)
    input.side = NO_LABEL if input.evidence is None else side_of(input.evidence)


def _meter(kept: stored.Rise | stored.Nearest | stored.Cycle) -> Meter:
    if isinstance(kept, stored.Rise):
        return Rise(kept.past, kept.overdue, kept.interrupted)
    if isinstance(kept, stored.Nearest):
        return Nearest(kept.latest)
    runs = []
    for start, stop, _, pauses, peak in kept.runs:
        runs.append(Run(start, stop, [Pause(at, length) for at, length, _ in pauses], peak))
    return Cycle(runs, kept.watts, kept.clock, kept.spacings, kept.waits)


def _restore_row(region: FrameRegion, kept: stored.Row, fits: bool) -> None:
    still_open = 0
    if fits and (pipeline := region.pipeline):
        before = kept.penalty
        penalty = pipeline.feed.model.penalty
        if penalty == before or (0 < before < math.inf and penalty < math.inf):
            gain = 1.0 if penalty == before else penalty / before
            pipeline.bank.carry(region.row, kept.decoder, gain)
            region.first_evidence = kept.first_evidence
            still_open = pipeline.bank.open_frames(region.row)
    region.force_frames(len(kept.undecided), still_open)
    for frame in kept.undecided[len(kept.undecided) - still_open :]:
        region.undecided.append(frame and (frame[0], Mark(*frame[1:])))


def _restore_level(region: TimedRegion, kept: stored.Level) -> None:
    if region.hold:
        region.hold.stays = kept.stays
    if kept.inside_until:
        last_sign = kept.inside_until - _DAY
        for input in region.inputs:
            input.sightings = Sightings(last=(last_sign, last_sign))
    region.backlog_until = kept.backlog_until
    region.reported = kept.reported
    decoder = TimedDecoder.start(len(kept.rates), kept.label)
    decoder.rates = kept.rates
    region.level = Level(decoder)
    if motion := kept.motion:
        decoder.costs = motion.costs
        decoder.rested = motion.rested
        decoder.stamp = _stamp(motion.stamp)
        decoder.paths = [tuple((to, _stamp(stamp)) for to, stamp in path) for path in motion.paths]
        decoder.clock = motion.clock
        decoder.due = motion.due
        region.level.pending = _pending(motion.pending) if motion.pending else None
        region.level.overtaken = _stamp(motion.overtaken)


def _pending(kept: stored.Pending) -> PendingChange:
    return PendingChange(
        kept.time,
        kept.began,
        kept.cause,
        kept.cause_since,
        dict(kept.seconds),
        kept.first_spoke,
        kept.peak,
        kept.peak_time,
        kept.at_peak and Account(*kept.at_peak),
    )


def _stamp(kept: stored.Stamp | None) -> Stamp | None:
    return kept and (*kept, 0)

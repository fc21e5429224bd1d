"""From stored records to regions, under a config that may have changed since.

Each input goes to the source that its topic now leads to, and keeps what still holds there. A
region keeps its published state whatever happens, so that its episode can end. If it has gone from
counting frames to seconds or back, it rests on that state.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from unflap.arrays import Shape
from unflapd.engine import loading, migration, stored, votes
from unflapd.engine.context import Context
from unflapd.engine.duplicates import Numbering
from unflapd.engine.feed import Feed
from unflapd.engine.frame_region import FrameRegion
from unflapd.engine.inputs import TimedInput
from unflapd.engine.region import Region
from unflapd.engine.registry import NO_SOURCE, Registry
from unflapd.engine.routes import Route, Router
from unflapd.engine.saving import save
from unflapd.engine.timed_region import TimedRegion
from unflapd.payloads.messages import Refusal

# It would wait for readings that a switch never sends, so this must not pass in silence.
_SWITCH_IN_FRAMES = Refusal(
    "config",
    "its source sends on and off, and now counts frames where it counted seconds; "
    "if it reports only changes, set on_after and off_after in place of penalty and lag",
)


class _Orphan(NamedTuple):
    """An input whose topic no longer leads to its region."""

    saved: stored.Input
    ahead: float  # its moments are on that region's clock


class Restoration:
    def __init__(
        self,
        feeds: list[Feed],
        router: Router,
        registry: Registry,
        context: Context,
        time: float,
        clock: float,
    ) -> None:
        self._feeds = feeds
        self._router = router
        self._registry = registry
        self._context = context
        self._time = time
        self._clock = clock
        self._orphans: list[_Orphan] = []

    def restore(self, records: Mapping[str, bytes], follow_renames: bool) -> None:
        self._registry.devices.restore(records)
        for name in stored.region_names(records):
            record = migration.read(records, name, self._feeds)
            try:
                self._restore_region(name, record)
            except Exception as error:
                self._context.reject("", name, self._time, error)
                self._restore_without_inputs(name, record)
        if follow_renames:
            for orphan in self._orphans:
                self._follow_rename(orphan)

        # Only now, as a room of a house looks at the others.
        for name, region in self._registry.regions.items():
            self._registry.update(name, self._time, self._clock)
            if save(region) == records.get(name):  # or each start would write the whole state
                self._context.unsaved.discard(name)

    def _restore_without_inputs(self, name: str, record: stored.Record) -> None:
        """After a bug. Keep what was published, or no start would ever succeed."""
        half_restored = self._registry.regions.get(name)
        if half_restored:
            half_restored.release(self._clock)
            self._registry.remove(half_restored)
        record.inputs = []
        self._restore_region(name, record)

    def _restore_region(self, name: str, record: stored.Record) -> None:
        registry = self._registry
        routes = self._reroute(name, record.inputs)
        feed = self._first_feed(name, routes)
        region = registry.new_region(name, feed or self._feeds[0], self._clock)
        loading.load_published(region, record.published)
        region.restart(self._clock)

        ahead = 0.0
        if isinstance(record.decoder, stored.Level):
            ahead = record.decoder.ahead
        for saved, route in zip(record.inputs, routes, strict=True):
            if route and not registry.refusal_to_join(name, route):
                self._restore_input(region, route, saved)
            else:
                self._orphans.append(_Orphan(saved, ahead))
        if feed is None:
            registry.forget(region, max(self._time, region.since), self._clock, NO_SOURCE)
            return

        decoder_fits = bool(region.inputs) and record.states == region.feeds[0].states
        if isinstance(region, TimedRegion):
            region.ahead = ahead
            if decoder_fits and isinstance(record.decoder, stored.Level):
                loading.load_level(region, record.decoder)
        elif isinstance(region, FrameRegion) and isinstance(record.decoder, stored.Row):
            loading.load_row(region, record.decoder, decoder_fits)
        elif any(saved.reading and saved.reading.on_off for saved in record.inputs):
            self._context.reject(record.inputs[0].topic, name, self._time, _SWITCH_IN_FRAMES)

    def _first_feed(self, name: str, routes: list[Route | None]) -> Feed | None:
        """A source that keeps the region in the config, given the routes of its stored inputs."""
        for route in routes:
            if route:
                return route.feed
        feed = self._registry.expected_feed(name)
        if feed and feed.source.naming_levels and routes:
            return None  # a pattern could name any region, so it keeps only one without inputs
        return feed

    def _routes_from(self, topic: str) -> tuple[Route, ...]:
        try:
            return self._router.find(topic).routes
        except Refusal:
            return ()

    def _reroute(self, name: str, inputs: list[stored.Input]) -> list[Route | None]:
        """For each input, its route to the region under this config. No two get the same."""
        chosen: list[Route | None] = []
        for saved in inputs:
            by_meaning = {}
            for route in self._routes_from(saved.topic):
                if name in route.names and route not in chosen:
                    zone = route.names.index(name)
                    by_meaning[route.feed.meanings[zone]] = route
            chosen.append(_best_route(saved, inputs, by_meaning))
        return chosen

    def _follow_rename(self, orphan: _Orphan) -> None:
        """Its region was renamed. A sensor that is still wet may not say so again for hours."""
        registry = self._registry
        for route in self._routes_from(orphan.saved.topic):
            inputs = registry.existing_inputs(route)
            for name, meaning, input in zip(route.names, route.feed.meanings, inputs, strict=True):
                is_vacant = input is None and meaning == orphan.saved.meaning
                if not is_vacant or registry.refusal_to_join(name, route):
                    continue
                region = registry.region_for(name, route.feed, self._clock)
                if isinstance(region, TimedRegion):
                    region.ahead = max(region.ahead, orphan.ahead)
                self._restore_input(region, route, orphan.saved)

    def _restore_input(self, region: Region[Any], route: Route, saved: stored.Input) -> None:
        feed = route.feed
        zone = route.names.index(region.name)
        shape = _shape_now(feed, zone, saved.shape)
        input = self._registry.new_input(region, route, shape, self._clock)
        if saved.numbering:
            input.numbering = Numbering(*saved.numbering)

        has_other_unit = saved.unit and feed.unit and saved.unit != feed.unit
        if saved.meaning != feed.meanings[zone] or saved.shape != shape or has_other_unit:
            return  # its readings mean something else from now on
        loading.load_liveness(input, saved.liveness)
        if saved.memory:
            loading.load_memory(region, input, saved.memory)
        if isinstance(input, TimedInput) and saved.reading:
            loading.load_reading(input, saved.reading)
            if input.meter:  # a cycle's delays follow from what it has learnt
                votes.set_delays(region.inputs, region.feeds)


def _best_route(
    saved: stored.Input, inputs: list[stored.Input], by_meaning: dict[str, Route]
) -> Route | None:
    """One that reads the topic alike. Failing that, one that no other input of the topic claims."""
    if saved.meaning in by_meaning:
        return by_meaning[saved.meaning]
    claimed = {other.meaning for other in inputs if other.topic == saved.topic}
    for meaning, route in by_meaning.items():
        if meaning not in claimed:
            return route
    return None


def _shape_now(feed: Feed, zone: int, saved_shape: Shape) -> Shape:
    shape = feed.fixed_shape(zone)
    if shape is None:
        shape = saved_shape
    try:
        feed.check(shape)
    except Refusal:
        return feed.likely_shape  # until its next frame says
    return shape

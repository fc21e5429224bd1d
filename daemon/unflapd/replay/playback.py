"""The history as items, just as the daemon's own engine was given them.

It starts from a snapshot a little before the span, so that a reading that has stood for weeks and
what `cycle` has learnt are there, and other settings have time to take hold. From then on it only
gives what came from outside, so any difference from what was published is due to the settings.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, pairwise, repeat

import msgspec
import numpy as np

from unflap import InputError
from unflap.arrays import Floats
from unflapd.config import topics
from unflapd.engine import (
    Address,
    Alert,
    Channel,
    Feed,
    Flag,
    Freeze,
    Item,
    Note,
    Reading,
    Rewind,
    Rows,
    Snapshot,
    Trace,
)
from unflapd.history.reading import History, Part
from unflapd.payloads.messages import Frames, Mark, Time
from unflapd.text.times import local_time

Report = Callable[[float], None]  # takes the share that has been played

_LEAD_IN = 3600.0
_NOTABLE_GAP = 2.0  # seconds in which the daemon listened and the history did not
_COLD_LEAD_IN = 86400.0  # without a snapshot


class Sources:
    """Finds the source that now reads what a channel has recorded."""

    def __init__(self, feeds: Sequence[Feed]) -> None:
        self._index = topics.Index[Feed]()
        for feed in feeds:
            self._index.add(feed.source.topic, feed)

    def find(self, channel: Channel) -> Feed | None:
        """If there is a choice, the one for the same region."""

        def rank(feed: Feed) -> tuple[bool, tuple[int, bool]]:
            same_region = channel.region in feed.regions_for(channel.topic)
            return same_region, topics.specificity(feed.source.topic)

        is_scores = channel.kind != "evidence"
        alike = []
        for feed in self._index.matching(channel.topic):
            if feed.selector == channel.selector and feed.reads_scores == is_scores:
                alike.append(feed)
        return max(alike, key=rank, default=None)


class Playback:
    def __init__(
        self,
        history: History,
        feeds: Sequence[Feed],
        start: float,
        end: float = math.inf,
        region: str | None = None,
    ) -> None:
        self.start = start  # of the span that it covers
        self.notes: list[str] = []
        self.left_out: set[str] = set()  # regions
        self._history = history
        self._region = region
        self._snapshot: dict[str, bytes] = {}
        self._choose_parts(start, end)
        self._note_doubts()
        sources = Sources(feeds)
        self._neighbours: set[str] = set()  # the region's decisions depend on their readings
        if region is not None and any(feed.source.house for feed in feeds):
            self._neighbours = _rest_of_house(history, sources, region)
        self.readings = history.count_readings(self.parts, region)
        for neighbour in self._neighbours:
            self.readings |= history.count_readings(self.parts, neighbour)
        self._addresses = self._find_addresses(sources)
        self._new_names: dict[str, list[str]] = {}  # of the regions that read entities
        for channel, address in self._addresses.items():
            source = feeds[address.source].source
            if source.entity:
                self._new_names.setdefault(channel.region, []).extend(source.regions({}))

    def _choose_parts(self, start: float, end: float) -> None:
        margin = min(_LEAD_IN, end - start)
        lead_in, span = _parts_around(self._history, start - margin, end + margin)
        parts = [*lead_in, *span]
        # The latest snapshot before the span, or else the first within it.
        for first in (*reversed(range(len(lead_in))), *range(len(lead_in), len(parts))):
            snapshot = parts[first].has_snapshot and self._history.snapshot(parts[first])
            if snapshot:
                self._snapshot = snapshot
                parts = parts[first:]
                break
        self.parts = parts
        self._until = end + margin
        if parts:
            self.start = max(start, min(part.start for part in parts))

    def _note_doubts(self) -> None:
        """Name whatever else than the settings could make the alerts differ."""
        parts = self.parts
        with_settings = [part for part in parts if part.settings]
        changes = [old.end for old, new in pairwise(with_settings) if old.settings != new.settings]
        if changes and changes[-1] > self.start:
            # The history knows only that some source differs, not which.
            changed = f"the config or the version changed at {local_time(changes[-1])}"
            self.notes.append(f"{changed}, so earlier alerts may have come from other settings")
        for old, new in pairwise(parts):
            if new.start_clock - old.end_clock > _NOTABLE_GAP and new.start > self.start:
                gap = f"from {local_time(old.end)} to {local_time(new.start)}"
                self.notes.append(f"nothing was recorded {gap}, so alerts may differ after that")

    def _find_addresses(self, sources: Sources) -> dict[Channel, Address]:
        addresses = {}
        latest = {}  # each input's channel as it was last recorded
        for channel in self.readings:
            latest[channel.region, channel.topic, channel.selector] = channel
            address = _address(channel, sources.find(channel))
            if isinstance(address, Address):
                addresses[channel] = address
        for channel in latest.values():
            self._check_input(channel, sources.find(channel))
        for channel in list(addresses):
            if channel.region in self.left_out:
                del addresses[channel]
        if self.readings and not addresses:
            raise InputError(f"{self.notes[-1]}; `unflap record` keeps whole messages")
        return addresses

    def _check_input(self, channel: Channel, feed: Feed | None) -> None:
        address = _address(channel, feed)
        if feed is None or isinstance(address, str):
            self.notes.append(f"{channel.region}: {address}")
        elif channel.kind == "evidence" and not channel.scoring:
            self._leave_out(channel.region, "only the margin of a places model is kept")
        elif channel.scoring != feed.scoring:
            why = "only its evidence is kept, and that was scored otherwise"
            self._leave_out(channel.region, why)

    def _leave_out(self, region: str, why: str) -> None:
        self.left_out.add(region)
        self.notes.append(f"{region} is left out: {why}")

    def published(self) -> Iterator[Alert]:
        """The alerts that the daemon raised from these items."""
        for alert in self._history.alerts(self.parts, self._region):
            if alert.region not in self.left_out and alert.decided <= self._until:
                yield alert

    @property
    def covered(self) -> float:
        """Seconds of the span in which the daemon was listening, and recording."""
        if self._new_names and self.parts:  # Home Assistant has recorded what the daemon missed
            return max(self.parts[-1].end - self.start, 0.0)
        seconds = 0.0
        for part in self.parts:
            listened = part.end_clock - part.start_clock
            seconds += min(max(part.end - self.start, 0.0), listened)
        return seconds

    def items(
        self,
        present: Time | None = None,
        report: Report = lambda _: None,
        wants: Callable[[str], bool] = lambda topic: True,
    ) -> Iterator[Item]:
        """`present` is the daemon's, which may be a little ahead of its history."""
        busiest_first = sorted(self._addresses, key=self.readings.__getitem__, reverse=True)
        addresses = {}
        for channel in busiest_first:  # in this order `wants` deals them out evenly
            if wants(channel.topic):
                addresses[channel] = self._addresses[channel]
        return chain.from_iterable(self._batches(addresses, present, report))

    def _batches(
        self, addresses: dict[Channel, Address], present: Time | None, report: Report
    ) -> Iterator[Sequence[Item]]:
        if not self.parts:
            return
        records = {}
        for key, record in self._snapshot.items():
            is_wanted = self._region in (None, key) or key in self._neighbours
            if (is_wanted and key not in self.left_out) or key.startswith("#"):
                records[key] = record
        yield [Snapshot(records, self.parts[0].start)]
        shift = 0.0  # keeps the clock from going back where the daemon's did
        reached = 0.0
        latest = Time(self.parts[0].start, self.parts[0].start_clock)  # of the last item
        for done, part in enumerate(self.parts, 1):
            shift = max(shift, reached - part.start_clock)
            trace = self._history.trace(part, self._region, only=addresses)
            for neighbour in self._neighbours:
                trace.series.update(self._history.trace(part, neighbour, only=addresses).series)
            trace.notes = [(order, self._renamed(note)) for order, note in trace.notes]
            items, last_clock = items_of(trace, addresses, shift)
            reached = max(reached, last_clock, part.end_clock + shift)
            if items:
                latest = Time(items[-1].time, items[-1].clock)
            yield items
            report(done / len(self.parts))
        last = self.parts[-1]
        end = Time(last.end, last.end_clock)
        if present and last.is_open:
            end = present
        end_clock = end.clock + shift
        if end_clock >= reached:
            # It may end in an outage, which must not delay the waits that ran out before it.
            away = (end.time - latest.time) - (end_clock - latest.clock)
            yield [Time(end.time, end_clock, away=max(away, 0.0))]

    def _renamed(self, note: Note) -> Note:
        if not isinstance(note, Rewind | Freeze):
            return note
        regions = []
        for recorded_name in note.regions:
            regions += self._new_names.get(recorded_name, [recorded_name])
        return msgspec.structs.replace(note, regions=tuple(dict.fromkeys(regions)))


def _rest_of_house(history: History, sources: Sources, region: str) -> set[str]:
    houses = {}
    for channel in history.channels(None).values():
        feed = sources.find(channel)
        if feed and feed.source.house:
            houses[channel.region] = feed.source.house
    own_house = houses.pop(region, None)
    return {name for name, house in houses.items() if house == own_house}


def _parts_around(history: History, start: float, end: float) -> tuple[list[Part], list[Part]]:
    """Those from which it could start, and the later ones.

    They go by their order. By their times, some would drop out where the system's time was wrong.
    """
    parts = history.parts
    inside = history.between(start, end) or history.between(start - _COLD_LEAD_IN, end)[-1:]
    if not inside:
        return [], []
    first = earliest = parts.index(inside[0])
    while earliest and parts[earliest - 1].end_clock > parts[first].start_clock - _COLD_LEAD_IN:
        earliest -= 1
    return parts[earliest : first + 1], parts[first + 1 : parts.index(inside[-1]) + 1]


def _address(channel: Channel, feed: Feed | None) -> Address | str:
    """Or why there is none."""
    if feed is None:
        field = f" for {channel.selector!r}" if channel.selector else ""
        return f"no source reads {channel.topic}{field} as it was recorded"
    zones = dict(zip(feed.regions_for(channel.topic), feed.source.zones, strict=False))
    if zones and channel.region not in zones:
        return "its zones have changed, and the history keeps no grids"
    if channel.kind != "number" and channel.labels != feed.labels:
        return "its labels have changed"
    return Address(feed.index, channel.topic, zones.get(channel.region))


def items_of(
    trace: Trace, addresses: Mapping[Channel, Address], shift: float = 0.0
) -> tuple[list[Reading | Note], float]:
    """A trace's readings and notes in order, with `shift` on the clock. Also the last clock."""
    items: list[Reading | Note] = []
    clocks = []
    orders = []
    regions: list[str] = []  # of the readings
    followed = []
    for channel in trace.series.keys() & addresses.keys():
        rows = trace.rows(channel)
        lasts = rows[rows["flags"] & Flag.MORE == 0]  # of each message
        followed += (len(items) + np.flatnonzero(lasts["flags"] & Flag.FOLLOWED)).tolist()
        items += _readings(addresses[channel], _frames(channel, rows), lasts, shift)
        regions += [channel.region] * len(lasts)
        clocks.append(lasts["clock"] + shift)
        orders.append(lasts["order"])
    for _, note in trace.notes:
        if shift:
            note = msgspec.structs.replace(note, clock=note.clock + shift)
        items.append(note)
    if not items:
        return [], 0.0
    clocks.append(np.array([note.clock + shift for _, note in trace.notes]))
    orders.append(np.array([order for order, _ in trace.notes]))
    all_clocks = np.concatenate(clocks)
    all_orders = np.concatenate(orders)
    rewinds = [order for order, note in trace.notes if type(note) is Rewind]
    laps = np.searchsorted(rewinds, all_orders)  # after a rewind, the same clocks come again
    places = np.lexsort((all_orders, all_clocks, laps)).tolist()
    if followed:
        places = _join_messages(items, regions, places, set(followed))
    return [items[place] for place in places], float(all_clocks.max())


def _join_messages(
    items: Sequence[Item], regions: list[str], places: list[int], followed: set[int]
) -> list[int]:
    """Chain the readings that one message held for one region. Returns the places that remain."""
    remaining = []
    open_ends: dict[tuple[str, str, float], Reading] = {}
    for place in places:
        item = items[place]
        if type(item) is not Reading:
            remaining.append(place)
            continue
        message = regions[place], item.address.topic, item.clock
        earlier = open_ends.pop(message, None)
        if earlier:
            earlier.following = item
        else:
            remaining.append(place)
        if place in followed:
            open_ends[message] = item
    return remaining


def _readings(
    address: Address, frames: Iterator[Frames], rows: Rows, shift: float
) -> Iterator[Reading]:
    """`rows` are the last of each message."""
    flags = rows["flags"]
    return map(
        Reading,
        repeat(address),
        frames,
        rows["time"].tolist(),
        (rows["clock"] + shift).tolist(),
        (flags & Flag.RETAINED > 0).tolist(),
        rows["waited"].tolist(),
        (flags & Flag.QOS).tolist(),
        (flags & Flag.STALE > 0).tolist(),
    )


def _frames(channel: Channel, rows: Rows) -> Iterator[Frames]:
    """One for each message."""
    values: Floats = np.ascontiguousarray(rows["values"])
    if channel.kind == "number":
        values = values[:, 0]
    flags = rows["flags"]
    kinds = np.unique(flags & (Flag.MORE | Flag.END | Flag.ON_OFF)).tolist()
    is_plain = kinds in ([0], [Flag.ON_OFF]) and np.isnan(rows["sent"]).all()
    if channel.kind == "number" and is_plain:
        # Most series repeat a few values, which can then share their frames.
        distinct, places = np.unique(values, return_inverse=True)
        on_off = kinds == [Flag.ON_OFF]
        shared = [Frames(value, None, on_off) for value in distinct[:, np.newaxis]]
        return map(shared.__getitem__, places.tolist())
    lasts = np.flatnonzero(flags & Flag.MORE == 0)
    parts: Floats | list[Floats] = values[:, np.newaxis]
    if len(lasts) < len(rows):  # some message had several frames
        parts = np.split(values, lasts[:-1] + 1)
    marks: list[list[Mark] | None] = [None] * len(lasts)
    is_marked = (flags & Flag.END > 0) | ~np.isnan(rows["sent"])
    for message in np.unique(np.searchsorted(lasts, np.flatnonzero(is_marked))).tolist():
        stop = lasts[message] + 1
        message_rows = rows[stop - len(parts[message]) : stop]
        marks[message] = [_mark(*pair) for pair in message_rows[["sent", "flags"]].tolist()]
    if channel.kind != "evidence":
        return map(Frames, parts, marks, (flags[lasts] & Flag.ON_OFF > 0).tolist())
    stand_in = np.zeros((1, *channel.shape))  # for the frames, which were not kept
    return map(_scored, repeat(stand_in), parts, marks, flags[lasts].tolist())


def _mark(sent: float, flags: int) -> Mark:
    return Mark(None, None if math.isnan(sent) else sent, bool(flags & Flag.END))


def _scored(stand_in: Floats, costs: Floats, marks: list[Mark] | None, flags: int) -> Frames:
    shape = len(costs), *stand_in.shape[1:]
    if flags & Flag.BLANK:
        return Frames(np.full(shape, np.nan), marks)
    if len(costs) == 1:
        return Frames(stand_in, marks, costs=costs)
    return Frames(np.zeros(shape), marks, costs=costs)

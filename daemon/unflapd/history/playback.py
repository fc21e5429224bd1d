"""Plays the history to an engine, as the daemon's own engine was given it.

It starts from a snapshot a little before the span, so that a reading that has stood for weeks and
what `cycle` has learnt are there, and other settings have time to take hold. From then on it only
gives what came from outside, so any difference from what was published is due to the settings.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from unflap import InputError
from unflap.arrays import Floats
from unflapd.config import topics
from unflapd.engine import Engine
from unflapd.engine.events import Event
from unflapd.engine.feed import Feed
from unflapd.history.archive import Archive, alerts_in
from unflapd.history.entries import (
    BLANK,
    END,
    MORE,
    ON_OFF,
    QOS,
    RETAINED,
    STALE,
    TIMER,
    AnyNote,
    Channel,
    ChannelKey,
    Restart,
    Rows,
    Tick,
    Told,
    local_time,
)
from unflapd.history.recorder import SETTINGS, keeps_readings, scoring, selector
from unflapd.history.segments import Segment
from unflapd.messages import UNMARKED, Frames, Mark, Message

_LEAD_IN = 3600.0
_COLD_LEAD_IN = 86400.0  # without a snapshot
_ENDED = Mark(end=True)


class _Target(NamedTuple):
    feed: Feed
    zone: str | None
    declared: Channel


def feed_of(declared: Channel, feeds: Sequence[Feed]) -> Feed | None:
    """The source that now reads this input, and for the same region if there is a choice."""
    reading = [
        feed
        for feed in feeds
        if selector(feed) == declared.selector
        and keeps_readings(feed) == (declared.kind != "evidence")
        and _regions(feed, declared.topic)
    ]
    return max(
        reading,
        key=lambda feed: (
            declared.region in _regions(feed, declared.topic),
            topics.specificity(feed.source.topic),
        ),
        default=None,
    )


def _regions(feed: Feed, topic: str) -> list[str]:
    levels = topics.capture(feed.source.topic, topic)
    return [] if levels is None else feed.source.regions(levels)


def _target(declared: Channel, feeds: Sequence[Feed]) -> _Target | str:
    """Or why there is none."""
    if (feed := feed_of(declared, feeds)) is None:
        field = f" for {declared.selector!r}" if declared.selector else ""
        return f"no source reads {declared.topic}{field} as it was recorded"
    zones = dict(zip(_regions(feed, declared.topic), feed.source.zones, strict=False))
    if zones and declared.region not in zones:
        return "its zones have changed, and the history keeps no grids"
    if declared.kind in ("evidence", "label") and declared.labels != feed.labels:
        return "its labels have changed"
    return _Target(feed, zones.get(declared.region), declared)


class Playback:
    def __init__(
        self, archive: Archive, start: float, end: float = math.inf, region: str | None = None
    ) -> None:
        self.start, self.warming = start, True
        self.notes: list[str] = []
        self.left_out: set[str] = set()  # regions
        self._region, self._snapshot = region, None
        margin = min(_LEAD_IN, end - start)
        segments = archive.between(start - _COLD_LEAD_IN, end + margin)
        self._to_the_end = segments[-1:] == archive.segments[-1:]
        early = [at for at, each in enumerate(segments) if each.start <= start - margin]
        for first in (*reversed(early), *range(len(early), len(segments))):
            if (snapshot := segments[first].snapshot()) is not None:
                segments, self._snapshot = segments[first:], snapshot
                self.start = max(start, segments[0].start)
                break
        self.began = segments[0].start if segments else start
        self._segments = [(each, each.entries(region)) for each in segments]
        self.entries = [entry for _, entries in self._segments for entry in entries]
        self.published = alerts_in(self.entries)
        self._note_change_of_settings(segments)

    def _note_change_of_settings(self, segments: list[Segment]) -> None:
        starts = segments[:1] + [each for each in segments[1:] if _is_start(each.notes())]
        known = [(each.start, records[SETTINGS]) for each in starts if (records := each.snapshot())]
        changes = [time for (_, old), (time, new) in pairwise(known) if old != new]
        if changes and changes[-1] > self.start:
            self.notes.append(f"alerts until {local_time(changes[-1])} came from other settings")

    def play(self, engine: Engine, present: Tick | None = None) -> Iterator[list[Event]]:
        """The events, in batches. The first follow from restoring; `warming` ends at the start."""
        targets = self._targets(engine.feeds)
        if not self._segments:
            return
        wanted = self._region
        records = (self._snapshot or {}).items()
        own = {key: value for key, value in records if wanted in (None, key) or key[0] == "#"}
        yield engine.restore(own, self.began)
        notes = [segment.notes() for segment, _ in self._segments]
        if present and self._to_the_end:
            notes[-1].append(present)
        shift = 0.0
        for place, (segment, entries) in enumerate(self._segments):
            inputs = [entry for entry in entries if type(entry) is Channel]
            # After a crash, the clock went on from what had been stored.
            resumed_at = notes[place + 1][0].clock if any(notes[place + 1 :][:1]) else math.inf
            items = _items(segment, wanted, inputs, targets, notes[place], resumed_at)
            if items:
                shift = max(shift, engine.clock - items[0][0])
                yield from self._play_items(engine, items, shift)

    def _targets(self, feeds: Sequence[Feed]) -> dict[tuple[ChannelKey, str, int], _Target]:
        inputs = [each for each in self.entries if type(each) is Channel and each.kind != "level"]
        kinds = {_kind(each): each for each in inputs}
        found = {kind: _target(each, feeds) for kind, each in kinds.items()}
        problems: dict[str, str] = {}
        for declared in {each.key: each for each in inputs}.values():  # as it was last recorded
            target = found[_kind(declared)]
            if isinstance(target, str):
                self.notes.append(f"{declared.region}: {target}")
            elif declared.kind == "evidence" and not declared.scorer:
                problems[declared.region] = "only the margin of a places model is kept"
            elif declared.kind == "evidence" and declared.scorer != scoring(target.feed):
                problems[declared.region] = (
                    "only its evidence is kept, and that was scored otherwise"
                )
        self.left_out = set(problems)
        self.notes += [f"{region} is left out: {why}" for region, why in problems.items()]
        usable = {
            kind: target
            for kind, target in found.items()
            if not isinstance(target, str) and target.declared.region not in problems
        }
        if found and not usable:
            raise InputError(f"{self.notes[-1]}; `unflap record` keeps whole messages")
        return usable

    def _play_items(
        self, engine: Engine, items: list[tuple[Any, ...]], shift: float
    ) -> Iterator[list[Event]]:
        take = engine.take
        for clock, _, time, what, waited, flags, frames in items:
            clock += shift
            if self.warming and time >= self.start:
                yield engine.advance(self.start, max(clock - (time - self.start), engine.clock))
                self.warming = False
            if type(what) is _Target:
                take(
                    what[0],
                    _message(what[2].topic, b"", time, clock, waited, flags),
                    frames,
                    what[1],
                )
            elif type(what) is Told:
                yield engine.process(
                    [_message(what.topic, what.payload, time, clock, what.waited, what.flags)]
                )
            elif type(what) is Restart and what.reason in ("connected", "reconnected"):
                yield engine.resume(time, clock)
            elif clock >= engine.due:
                yield engine.advance(time, clock)
        yield engine.process([])


def _is_start(notes: list[AnyNote]) -> bool:
    return any(type(note) is Restart for note in notes[:1])


def _kind(declared: Channel) -> tuple[ChannelKey, str, int]:
    return declared.key, declared.scorer, declared.width


def _message(
    topic: str, payload: bytes, time: float, clock: float, waited: float, flags: int
) -> Message:
    retained, stale = flags & RETAINED > 0, flags & STALE > 0
    return Message(topic, payload, time, clock, retained, waited, flags & QOS, stale)


def _items(
    segment: Segment,
    region: str | None,
    inputs: list[Channel],
    targets: dict[tuple[ChannelKey, str, int], _Target],
    notes: list[AnyNote],
    resumed_at: float,
) -> list[tuple[Any, ...]]:
    """Clock, order, time, what it is, and a reading's wait, flags and frames. In order."""
    items: list[tuple[Any, ...]] = [
        (note.clock, note.order, note.time, note, 0.0, 0, None)
        for note in notes
        if type(note) is not Tick or note.clock <= resumed_at
    ]
    tables = segment.rows(region) if inputs else {}
    places = {width: _places_by_input(table) for width, table in tables.items()}
    for declared in inputs:
        own = places.get(declared.width, {}).get(declared.number)
        if own is None:
            continue
        rows = tables[declared.width][own]
        if declared.kind == "level":
            # Asking at the very moment at which a timer fired gives its alert the same time.
            rows = rows[rows["flags"] == TIMER]
            items += _columns(rows, None, [None] * len(rows))
        elif target := targets.get(_kind(declared)):
            lasts = np.flatnonzero(rows["flags"] & MORE == 0)
            items += _columns(rows[lasts], target, list(_frames(declared, rows, lasts.tolist())))
    items.sort(key=itemgetter(0, 1))
    return items


def _places_by_input(table: Rows) -> dict[int, Any]:
    order = np.argsort(table["input"], kind="stable")
    numbers, starts = np.unique(table["input"][order], return_index=True)
    return dict(zip(numbers.tolist(), np.split(order, starts[1:]), strict=True))


def _columns(rows: Rows, what: _Target | None, frames: Sequence[Frames | None]) -> Iterator[Any]:
    clock, order, time, waited, flags = (
        rows[name].tolist() for name in ("clock", "order", "time", "waited", "flags")
    )
    return zip(clock, order, time, [what] * len(rows), waited, flags, frames, strict=True)


def _frames(declared: Channel, rows: Rows, lasts: list[int]) -> Iterator[Frames]:
    """One for each message."""
    values: Floats = np.ascontiguousarray(rows["values"])
    if declared.kind in ("number", "on_off"):
        values = values[:, 0]
    flags, first = rows["flags"].tolist(), 0
    stand_in = np.zeros((1, *declared.shape))
    for last in lasts:
        own, marks = values[first : last + 1], None
        if flags[last] & END or (last > first and any(each & END for each in flags[first:last])):
            marks = [_ENDED if each & END else UNMARKED for each in flags[first : last + 1]]
        if declared.kind != "evidence":
            yield Frames(own, marks, flags[last] & ON_OFF > 0)
        elif flags[last] & BLANK:
            yield Frames(np.full((len(own), *declared.shape), np.nan), marks)
        elif len(own) == 1 and not flags[last] & RETAINED:
            yield Frames(stand_in, marks, costs=own)
        else:  # a retained frame was news, so it must not look like the one before
            unlike = np.full((len(own), *declared.shape), rows["time"][last])
            yield Frames(unlike, marks, costs=own)
        first = last + 1

"""Plays the history to an engine, as the daemon's own engine was given it.

It starts from a snapshot a little before the span, so that a reading that has stood for weeks and
what `cycle` has learnt are there, and other settings have time to take hold. From then on it only
gives what came from outside, so any difference from what was published is due to the settings.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise, repeat
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np

from unflap import InputError
from unflap.arrays import Floats
from unflapd.config import topics
from unflapd.engine import Engine
from unflapd.engine.events import Alert, Event
from unflapd.engine.feed import Feed
from unflapd.history.archive import Archive, alerts_in
from unflapd.history.differences import near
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
from unflapd.messages import Frames, Mark, Message

_LEAD_IN = 3600.0
_COLD_LEAD_IN = 86400.0  # without a snapshot

# The clock, the order, the time, and a note or else a `_Target` with a message and its frames.
_Item: TypeAlias = tuple[float, int, float, Any, Message | None, Any]
_CLOCK, _ORDER = itemgetter(0), itemgetter(1)


class _Target(NamedTuple):
    feed: Feed
    zone: str | None
    declared: Channel


_Targets: TypeAlias = dict[int, _Target | None]  # by a segment's numbers for its inputs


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
        self.played = 0.0  # the share so far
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
        marked = (each for each in self.published if (each.seq, each.ts) != (None, None))
        self._marked = {(each.region, each.frame): each for each in marked}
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
        records = (self._snapshot or {}).items()
        own = {key: value for key, value in records if self._region in (None, key) or key[0] == "#"}
        yield engine.restore(own, self.began)
        notes = [segment.notes() for segment, _ in self._segments]
        if present and self._to_the_end:
            notes[-1].append(present)
        _drop_ticks_lost_in_crashes(notes)
        shift = 0.0  # keeps the clock from going back where the daemon's did
        for (segment, entries), own_notes in zip(self._segments, notes, strict=True):
            if own_notes:
                shift = max(shift, engine.clock - own_notes[0].clock)
            items: list[_Item] = [
                (note.clock + shift, note.order, note.time, note, None, None) for note in own_notes
            ]
            channels = [entry for entry in entries if type(entry) is Channel]
            own_targets = {each.number: targets.get(_kind(each)) for each in channels}
            for declared, rows in _rows_by_form(segment, self._region, channels, own_targets):
                items += _items(declared, rows, own_targets, shift)
            for key in (_ORDER, _CLOCK):  # twice is quicker than once by pairs
                items.sort(key=key)
            yield from map(self._with_marks, self._play_items(engine, items))
            self.played += 1 / len(self._segments)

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
        self.published = [each for each in self.published if each.region not in problems]
        self.notes += [f"{region} is left out: {why}" for region, why in problems.items()]
        usable = {
            kind: target
            for kind, target in found.items()
            if not isinstance(target, str) and target.declared.region not in problems
        }
        if found and not usable:
            raise InputError(f"{self.notes[-1]}; `unflap record` keeps whole messages")
        return usable

    def _with_marks(self, events: list[Event]) -> list[Event]:
        """Rows have no `seq` or `ts`, but those of the frames that raised alerts are known."""
        for place, event in enumerate(events if self._marked else ()):
            if type(event) is Alert:
                known = self._marked.get((event.region, event.frame))
                if known and near(known.time, event.time):
                    events[place] = msgspec.structs.replace(event, mark=Mark(known.seq, known.ts))
        return events

    def _play_items(self, engine: Engine, items: list[_Item]) -> Iterator[list[Event]]:
        for clock, _, time, what, message, frames in items:
            if self.warming and time >= self.start:
                yield engine.advance(self.start, max(clock - (time - self.start), engine.clock))
                self.warming = False
            if message:
                engine.take(what.feed, message, frames, what.zone)
            elif type(what) is Told:
                told = Message(what.topic, what.payload, time, clock, waited=what.waited)
                told.retained, told.stale = what.flags & RETAINED > 0, what.flags & STALE > 0
                yield engine.process([told])
            elif type(what) is Restart and what.reason in ("connected", "reconnected"):
                yield engine.resume(time, clock)
            elif clock >= engine.due:
                yield engine.advance(time, clock)
        yield engine.process([])


def _drop_ticks_lost_in_crashes(notes: list[list[AnyNote]]) -> None:
    """After a crash, the clock went on from what had been stored, which may be earlier."""
    for own, later in pairwise(notes):
        if later:
            own[:] = [
                note for note in own if type(note) is not Tick or note.clock <= later[0].clock
            ]


def _is_start(notes: list[AnyNote]) -> bool:
    return any(type(note) is Restart for note in notes[:1])


def _kind(declared: Channel) -> tuple[ChannelKey, str, int]:
    return declared.key, declared.scorer, declared.width


def _rows_by_form(
    segment: Segment, region: str | None, channels: list[Channel], targets: _Targets
) -> Iterator[tuple[Channel, Rows]]:
    """Inputs whose rows have the same form are taken together, with one to stand for them."""
    alike = defaultdict(list)
    for declared in channels:
        if declared.kind == "level" or targets[declared.number]:
            alike[declared.kind, declared.width, declared.shape].append(declared)
    tables = segment.rows(region) if alike else {}
    for (_, width, _), group in alike.items():
        if (table := tables.get(width)) is not None:
            own = np.flatnonzero(np.isin(table["input"], [each.number for each in group]))
            if len(own):  # sorted here, they leave `play` little to sort
                yield group[0], table.take(own[np.argsort(table["order"][own])])


def _items(declared: Channel, rows: Rows, targets: _Targets, shift: float) -> Iterable[_Item]:
    if declared.kind == "level":
        # Asking at the very moment at which a timer fired gives its alert the same time.
        timers = rows[rows["flags"] == TIMER][["clock", "order", "time"]].tolist()
        return [(clock + shift, order, time, None, None, None) for clock, order, time in timers]
    frames, rows = _frames(declared, rows), rows.compress(rows["flags"] & MORE == 0)
    clocks, times, flags = (rows["clock"] + shift).tolist(), rows["time"].tolist(), rows["flags"]
    retained, stale = ((flags & bit > 0).tolist() for bit in (RETAINED, STALE))
    waited, qos = rows["waited"].tolist(), (flags & QOS).tolist()
    own: list[Any] = [targets[number] for number in rows["input"].tolist()]
    names = [target.declared.topic for target in own]
    messages = map(Message, names, repeat(b""), times, clocks, retained, waited, qos, stale)
    return zip(clocks, rows["order"].tolist(), times, own, messages, frames, strict=True)


def _frames(declared: Channel, rows: Rows) -> Iterator[Frames]:
    """One for each message."""
    values: Floats = np.ascontiguousarray(rows["values"])
    values = values[:, 0] if declared.kind in ("number", "on_off") else values
    flags, lasts = rows["flags"], np.flatnonzero(rows["flags"] & MORE == 0)
    parts = values[:, np.newaxis] if len(lasts) == len(rows) else np.split(values, lasts[:-1] + 1)
    marks: list[list[Mark] | None] = [None] * len(lasts)
    for message in np.unique(np.searchsorted(lasts, np.flatnonzero(flags & END))).tolist():
        own = flags[lasts[message] + 1 - len(parts[message]) : lasts[message] + 1]
        marks[message] = [Mark(end=bool(each & END)) for each in own]
    if declared.kind != "evidence":
        return map(Frames, parts, marks, (flags[lasts] & ON_OFF > 0).tolist())
    scored = partial(_scored, np.zeros((1, *declared.shape)))
    return map(scored, parts, marks, flags[lasts].tolist(), rows["time"][lasts].tolist())


def _scored(
    zeros: Floats, costs: Floats, marks: list[Mark] | None, flags: int, time: float
) -> Frames:
    """With stand-ins for the frames, which were not kept."""
    if len(costs) == 1 and not flags & (BLANK | RETAINED):
        return Frames(zeros, marks, costs=costs)
    shape = len(costs), *zeros.shape[1:]
    if flags & BLANK:
        return Frames(np.full(shape, np.nan), marks)
    # A retained frame was only kept if it was news, so it must not look like the one before.
    return Frames(np.full(shape, time), marks, costs=costs)

"""Regions' records of earlier formats, brought to today's. No other module knows of them."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from unflap.evidence import NO_LABEL
from unflapd.config import topics
from unflapd.engine import stored
from unflapd.engine.feed import Feed, fingerprint, states_key
from unflapd.engine.liveness import MISSING_TIMEOUT

_LAYOUT = "#layout "
# A record's first byte, in MessagePack. Those of format 2 are maps, whose first byte is lower.
_FORMAT_1_START = 0x93  # a list of three
_FORMAT_3_START = 0x95  # a list of five


def read(records: Mapping[str, bytes], name: str, feeds: list[Feed]) -> stored.Record:
    record = records[name]
    if record[0] == _FORMAT_1_START:
        return _from_format_2(_from_format_1(records, name, feeds))
    if record[0] < _FORMAT_3_START:
        return _from_format_2(msgspec.msgpack.decode(record, type=_Record2))
    return stored.decode(record)


def obsolete_keys(records: Mapping[str, bytes]) -> list[str]:
    return [key for key in records if key.startswith(_LAYOUT)]


# Format 2 stored fields by name, and left out those at their defaults.


class _Mark(msgspec.Struct):
    seq: int | None = None
    ts: stored.Ts = None
    end: bool = False


class _Region2(msgspec.Struct):
    states: str
    born: float = 0.0
    frames: int = 0
    online: bool | None = None
    online_since: float = 0.0
    state: str | None = None
    since: float = 0.0
    reason: str = ""
    episode: str | None = None
    last_alert: str | None = None
    muted_until: float | None = None


class _Rise2(msgspec.Struct, tag="rise"):
    past: list[tuple[float, float]] = []


class _Nearest2(msgspec.Struct, tag="nearest"):
    latest: dict[int, tuple[float, float]] = {}


class _Cycle2(msgspec.Struct, tag="cycle"):
    runs: list[stored.PowerRun] = []
    watts: float = 0.0
    clock: float | None = None
    spacings: list[int] = []
    seconds_off: float = 0.0
    waits: tuple[float, float] = (1800.0, 300.0)


class _Input2(msgspec.Struct):
    topic: str
    meaning: str
    shape: tuple[int, ...] = ()
    status: str = "waiting"
    heard: float | None = None
    interval: float | None = None
    left: float = 0.0
    doubted: float = math.inf
    lossy: bool = False
    value: float | None = None
    on_off: bool = False
    outdated: float | None = None
    evidence: float | tuple[float, ...] | None = None
    since: float = 0.0
    until: float = math.inf
    meter: _Rise2 | _Nearest2 | _Cycle2 | None = None
    seq: int | None = None
    recent_frames: bytes = b""
    recent_messages: bytes = b""


class _Row2(msgspec.Struct):
    decoder: bytes
    penalty: float
    undecided: list[tuple[float, _Mark] | None] = []
    first_evidence: int | None = None


class _Decoder2(msgspec.Struct):
    costs: list[float]
    label: int | None
    rates: tuple[float, ...]
    stamp: stored.Stamp | None = None
    paths: list[list[tuple[int, stored.Stamp | None]]] = []
    clock: float = 0.0
    due: float = math.inf


class _Challenge2(msgspec.Struct):
    time: float
    label: int
    needs: float


class _ByTime2(msgspec.Struct):
    decoder: _Decoder2
    reported: int = 0
    challenge: _Challenge2 | None = None
    overtaken: stored.Stamp | None = None
    inside_until: float = 0.0


class _Record2(msgspec.Struct):
    region: _Region2
    inputs: list[tuple[_Input2, bytes]]
    by_frame: _Row2 | None = None
    by_time: _ByTime2 | None = None


def _from_format_2(old: _Record2) -> stored.Record:
    region = old.region
    published = stored.Published(
        region.born,
        region.frames,
        region.online,
        region.online_since,
        region.state,
        region.since,
        region.reason,
        region.episode,
        region.last_alert,
        region.muted_until,
    )
    inputs = []
    for input, memory in old.inputs:
        # Format 1 did not say what a wildcard stood for. Its next message makes the input anew.
        if {"+", "#"}.isdisjoint(input.topic.split("/")):
            inputs.append(_input(input, memory))
    decoder: stored.Row | stored.Level | None = None
    if old.by_frame:
        decoder = _row(old.by_frame)
    elif old.by_time:
        decoder = _level(old.by_time)
    return stored.Record(stored.FORMAT, region.states, published, inputs, decoder)


def _input(old: _Input2, memory: bytes) -> stored.Input:
    reading = stored.Reading(old.value, old.on_off, _evidence(old.evidence), old.since)
    reading.meter = _meter(old.meter)
    reading.outdated = old.outdated
    reading.until = old.until
    input = stored.Input(old.topic, old.meaning, old.shape, _liveness(old), reading, memory)
    if old.seq is not None:
        input.numbering = old.seq, old.recent_frames, old.recent_messages
    return input


def _liveness(old: _Input2) -> stored.Liveness:
    heard = old.heard or 0.0
    pause = old.interval or 0.0
    liveness = stored.Liveness(
        heard,
        first_heard=heard,
        last_pause=pause,
        newer_pause=pause,
        older_pause=0.0,
        period_began=heard,
        lossy=old.lossy,
        missing_since=old.doubted - MISSING_TIMEOUT,
    )
    if old.status == "away":
        liveness.offline_since = old.left
    if old.status == "waiting":
        liveness.heard = old.heard
        liveness.dropped_at = -math.inf
    return liveness


def _evidence(old: float | tuple[float, ...] | None) -> tuple[float, ...] | None:
    if old is None:
        return None
    if not isinstance(old, tuple):  # a strength
        old = max(old, 0.0), max(-old, 0.0)
    return tuple(min(cost, 1.0) for cost in old)


def _meter(old: _Rise2 | _Nearest2 | _Cycle2 | None) -> Any:
    match old:
        case _Rise2(past):
            return stored.Rise(past)
        case _Nearest2(latest):
            return stored.Nearest(latest)
        case _Cycle2(runs, watts, clock, spacings, seconds_off, waits):
            return stored.Cycle(runs, watts, clock, spacings, seconds_off, waits)
    return None


def _row(old: _Row2) -> stored.Row:
    undecided: list[stored.OpenFrame | None] = []
    for frame in old.undecided:
        if frame is None:
            undecided.append(None)
        else:
            time, mark = frame
            undecided.append((time, mark.seq, mark.ts, mark.end))
    return stored.Row(old.decoder, old.penalty, undecided, old.first_evidence)


def _level(old: _ByTime2) -> stored.Level:
    decoder = old.decoder
    label = NO_LABEL if decoder.label is None else decoder.label
    motion = None
    if decoder.paths:
        pending = None
        if old.challenge:
            pending = _pending(old.challenge, decoder)
        motion = stored.Motion(
            decoder.costs,
            label,
            decoder.stamp,
            decoder.paths,
            decoder.clock,
            decoder.due,
            pending,
            old.overtaken,
        )
    return stored.Level(
        label, decoder.rates, motion, inside_until=old.inside_until, reported=old.reported
    )


def _pending(old: _Challenge2, decoder: _Decoder2) -> stored.Pending:
    """Its dips were not noted, so it is taken to have lasted as long as its progress takes."""
    progress = decoder.costs[decoder.label or 0] - decoder.costs[old.label] + 0.5
    began = decoder.clock - max(progress, 0.0) * old.needs
    return stored.Pending(old.time, began, (old.label, ""), began, [], {old.label: began})


# Format 1 had one source for each region, and stored its fields by position.


class _Hold1(msgspec.Struct, array_like=True):
    value: bytes


class _Region1(msgspec.Struct, array_like=True):
    name: str
    device: str
    source: str
    born: float
    layout: str
    row: int
    frames: int
    undecided: list[tuple[float, _Mark] | None]
    blind: bool
    in_step: bool
    state: str | None
    since: float
    episode: str | None
    seq: int | None
    recent: bytes
    online: bool
    device_offline: bool
    heard: float | None
    interval: float | None
    wake: float
    hold: _Hold1 | None


class _Layout1(msgspec.Struct):
    reading: str
    shape: tuple[int, ...]
    penalty: float
    labels: tuple[str, ...]
    state_labels: tuple[int, ...]


def _from_format_1(records: Mapping[str, bytes], name: str, feeds: list[Feed]) -> _Record2:
    old, decoder, memory = msgspec.msgpack.decode(records[name], type=tuple[_Region1, bytes, bytes])
    layout = msgspec.msgpack.decode(records[_LAYOUT + old.layout], type=_Layout1)
    input = _Input2(
        topics.fill(old.source, {topics.REGION: old.device}),
        _meaning(old, layout, feeds),
        layout.shape,
        status="live" if old.online else "waiting",
        heard=old.heard,
        interval=old.interval,
        seq=old.seq,
        recent_frames=old.recent,
    )
    if old.hold and not layout.shape:
        value = np.frombuffer(old.hold.value).item()
        if math.isfinite(value):
            input.value = value
            input.on_off = value in (0, 1)
    region = _Region2(
        states_key(layout.labels, layout.state_labels),
        online=old.online,
        state=old.state,
        since=old.since,
        episode=old.episode,
        frames=old.frames,
    )
    # The next decision is looked at closely, in case the state is not the decoder's yet.
    first_evidence = None if old.blind else old.frames
    row = _Row2(decoder, layout.penalty, old.undecided, first_evidence)
    return _Record2(region, [(input, memory)], row)


def _meaning(old: _Region1, layout: _Layout1, feeds: list[Feed]) -> str:
    """That of the source which reads its payloads as the old one did, if there is one."""
    for feed in feeds:
        source = feed.source
        where = source.topic, source.region, source.field, feed.model.scorer.columns
        how = source.encoding, source.dtype, source.valid_range, source.mask
        if fingerprint([where, how, sorted(source.zones.items())]) == layout.reading:
            if not source.zones:
                return feed.meanings[0]
            zone = source.regions_of(old.device).index(old.name)
            return feed.meanings[zone]
    return ""

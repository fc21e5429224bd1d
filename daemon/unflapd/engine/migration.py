"""Region records of format 1, which had one source each and stored their fields by position."""

import math
from collections.abc import Mapping

import msgspec
import numpy as np

from unflap.arrays import Shape
from unflapd.config import topics
from unflapd.engine.by_frame import StoredRow
from unflapd.engine.feed import CHANGES, Feed, fingerprint, states_key
from unflapd.engine.inputs import Status, StoredInput
from unflapd.engine.output import Stamp
from unflapd.engine.records import Record
from unflapd.engine.region import StoredRegion

LAYOUT = "#layout "


class _Hold(msgspec.Struct, array_like=True):
    value: bytes


class _Region(msgspec.Struct, array_like=True):
    name: str
    device: str
    source: str
    born: float
    layout: str
    row: int
    frames: int
    undecided: list[Stamp | None]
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
    hold: _Hold | None


class _Layout(msgspec.Struct):
    reading: str
    shape: Shape
    penalty: float
    labels: tuple[str, ...]
    state_labels: tuple[int, ...]


_decode = msgspec.msgpack.Decoder(tuple[_Region, bytes, bytes]).decode


def is_format_1(record: bytes) -> bool:
    return record[0] == 0x93  # MessagePack's list of three; later formats are maps


def upgrade(stored: Mapping[str, bytes], name: str, feeds: list[Feed]) -> Record:
    old, decoder, memory = _decode(stored[name])
    layout = msgspec.msgpack.decode(stored[LAYOUT + old.layout], type=_Layout)
    input = StoredInput(
        topics.fill(old.source, {topics.REGION: old.device}),
        _meaning(old, layout, feeds),
        layout.shape,
        status=Status.LIVE if old.online else Status.WAITING,
        heard=old.heard,
        interval=old.interval,
        seq=old.seq,
        recent_frames=old.recent,
    )
    if old.hold:
        input.reports, input.on_off = CHANGES, True
        if not layout.shape and math.isfinite(value := np.frombuffer(old.hold.value).item()):
            input.value, input.on_off = value, value in (0, 1)
    region = StoredRegion(
        states_key(layout.labels, layout.state_labels),
        online=old.online,
        state=old.state,
        since=old.since,
        episode=old.episode,
        frames=old.frames,
    )
    # The next decision is looked at closely, in case the state is not the decoder's yet.
    first_evidence = None if old.blind else old.frames
    row = StoredRow(decoder, layout.penalty, old.undecided, first_evidence)
    return Record(region, [(input, memory)], row)


def _meaning(old: _Region, layout: _Layout, feeds: list[Feed]) -> str:
    """That of the source which reads its payloads as the old one did, if there is one."""
    for feed in feeds:
        source, names = feed.source, [f"{old.device}-{zone}" for zone in feed.source.zones]
        where = source.topic, source.region, source.field, feed.model.scorer.columns
        how = source.encoding, source.dtype, source.valid_range, source.mask
        if fingerprint([where, how, sorted(source.zones.items())]) == layout.reading:
            return feed.meaning(names.index(old.name) if names else 0)
    return ""

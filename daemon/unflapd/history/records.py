"""Events, notes and channels as the database holds them, and back.

This is the stored format, apart from the engine's own types.
"""

from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np

from unflap.arrays import Floats
from unflapd.engine import (
    Adoption,
    Alert,
    Availability,
    Channel,
    Event,
    Forgotten,
    Freeze,
    Health,
    InputHealth,
    NearMiss,
    Note,
    Rejected,
    Restart,
    Rewind,
    State,
    thin_grid,
)
from unflapd.payloads.messages import Mark, Message, Time

#: In place of the picture of an alert that has one. `History.picture` reads it.
UNREAD_PICTURE: Floats = np.empty((0, 0))

StoredNote: TypeAlias = list[Any]


class EventRow(NamedTuple):
    kind: str
    region: str | None
    time: float
    until: float | None = None  # when an alert was decided, or a near miss came nearest
    state: str | None = None
    reason: str = ""
    subject: str | None = None  # an input, or a refused topic
    amount: float | None = None  # seconds in the previous state or away, or a number of refusals
    # Only for alerts.
    id: str | None = None
    episode: str | None = None
    previous: str | None = None
    muted: bool | None = None
    forced: bool | None = None
    frame: int | None = None
    seq: int | None = None
    ts: int | float | str | None = None
    picture: bytes | None = None


class StoredPicture(NamedTuple):
    values: Floats
    shape: list[int]  # of the frame that they were thinned from
    box: list[int] | None  # in that frame
    time: float


def alert_row(alert: Alert) -> EventRow:
    """Its picture is left to `pack_picture`."""
    return EventRow(
        "alert",
        alert.region,
        alert.time,
        until=alert.decided,
        state=alert.state,
        reason=alert.reason,
        amount=alert.lasted,
        id=alert.id,
        episode=alert.episode,
        previous=alert.previous,
        muted=alert.muted,
        forced=alert.forced,
        frame=alert.frame,
        seq=alert.mark.seq,
        ts=alert.mark.ts,
    )


def refusal_row(refusal: Rejected) -> EventRow:
    return EventRow(
        "refusal",
        refusal.region,
        refusal.time,
        reason=refusal.reason,
        subject=refusal.topic,
        amount=refusal.count,
    )


def event_row(event: Event) -> EventRow | None:
    """Of any event but an alert or a refusal. None for what the history does not store."""
    match event:
        case State(region, state, since):
            return EventRow("state", region, since, state=state)
        case Forgotten(region, time):
            return EventRow("state", region, time)
        case Availability(region, online, time, reason):
            return EventRow("online" if online else "offline", region, time, reason=reason)
        case InputHealth(region, input, health, time, reason):
            return EventRow("input", region, time, state=health.value, reason=reason, subject=input)
        case NearMiss(region, time, until, reason):
            return EventRow("near miss", region, time, until, reason=reason)
        case Restart(time, reason, away):
            return EventRow("restart", None, time, reason=reason, amount=away)
    return None


def read_event(row: tuple[Any, ...]) -> Event:
    """From an `EventRow`'s columns, in which the picture is only a flag."""
    kind, region, time, until, state, reason, subject, amount, *of_alert = row
    if kind == "alert":
        id, episode, previous, muted, forced, frame, seq, ts, has_picture = of_alert
        picture = UNREAD_PICTURE if has_picture else None
        delay = 0  # in frames. It is not stored, and nor is the box, which goes with the picture
        box = None
        return Alert(
            id,
            episode,
            region,
            state,
            previous,
            frame,
            Mark(seq, ts),
            time,
            delay,
            bool(forced),
            box,
            until,
            amount,
            reason,
            bool(muted),
            picture,
        )
    if kind == "state" and state is None:
        return Forgotten(region, time)
    if kind == "state":
        return State(region, state, time)
    if kind == "input":
        return InputHealth(region, subject, Health(state), time, reason)
    if kind == "near miss":
        return NearMiss(region, time, until, reason)
    if kind == "refusal":
        return Rejected(subject, reason, time, region, int(amount))
    if kind == "restart":
        return Restart(time, reason, amount)
    return Availability(region, kind == "online", time, reason)


def pack_picture(frame: Floats, box: tuple[int, ...] | None) -> bytes:
    with np.errstate(over="ignore"):
        thinned = thin_grid(frame).astype("<f4")
    return msgspec.msgpack.encode([frame.shape, thinned.shape, thinned.tobytes(), box])


def unpack_picture(packed: bytes, time: float) -> StoredPicture:
    shape, thinned_shape, content, box = msgspec.msgpack.decode(packed)
    values = np.frombuffer(content, "<f4").astype(np.float64).reshape(thinned_shape)
    return StoredPicture(values, shape, box, time)


def pack_note(order: int, note: Note) -> StoredNote:
    start = [order, note.time, note.clock]
    if isinstance(note, Time):
        return [*start, "time", note.connected, note.away, note.step]
    if isinstance(note, Adoption):
        return [*start, "adoption", note.region, note.state, note.since, note.episode]
    if isinstance(note, Rewind):
        return [*start, "rewind", note.regions, note.seconds, note.since]
    if isinstance(note, Freeze):
        return [*start, "pause", note.regions]
    return [*start, "message", note.topic, note.payload, note.retained, note.waited, note.stale]


def unpack_note(stored: StoredNote) -> tuple[int, Note]:
    order, time, clock, kind, *rest = stored
    if kind == "time":
        return order, Time(time, clock, *rest)
    if kind == "adoption":
        return order, Adoption(time, clock, *rest)
    if kind == "rewind":
        regions, seconds, since = rest
        return order, Rewind(time, clock, tuple(regions), seconds, since)
    if kind == "pause":
        return order, Freeze(time, clock, tuple(rest[0]))
    topic, payload, retained, waited, stale = rest
    return order, Message(topic, payload, time, clock, retained, waited, stale=stale)


def describe_channel(channel: Channel) -> str:
    """As JSON, without its region."""
    description = {
        "kind": channel.kind,
        "labels": channel.labels,
        "timed": channel.timed,
        "topic": channel.topic,
        "selector": channel.selector,
        "scoring": channel.scoring,
        "shape": channel.shape,
    }
    return msgspec.json.encode(description).decode()


def read_channel(region: str, description: str) -> Channel:
    fields = msgspec.json.decode(description)
    return Channel(
        region,
        fields["kind"],
        tuple(fields["labels"]),
        fields["timed"],
        fields["topic"],
        fields["selector"],
        fields["scoring"],
        tuple(fields["shape"]),
    )

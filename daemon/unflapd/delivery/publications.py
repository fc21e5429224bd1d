"""Events as topics and JSON. `docs/topics.md` is the reference."""

from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec

from unflapd.engine.events import Alert, Availability, Decided, Event, Forgotten, Rejected, State

ONLINE, OFFLINE = b"online", b"offline"

_json = msgspec.json.Encoder().encode


class Publication(msgspec.Struct, frozen=True, array_like=True, gc=False):
    topic: str
    payload: bytes
    retain: bool = False
    alert: bool = False  # it may not go out before the store is on disk


def timestamp(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def alert_document(alert: Alert) -> dict[str, object]:
    document: dict[str, object] = {
        "id": alert.id,
        "episode": alert.episode,
        "region": alert.region,
        "state": alert.state,
        "previous": alert.previous,
        "frame": alert.frame,
        "seq": alert.mark.seq,
        "ts": alert.mark.ts,
        "time": timestamp(alert.time),
        "delay": alert.delay,
        "forced": alert.forced,
    }
    if alert.box:
        document["box"] = alert.box
    return document


def publications(prefix: str, events: Iterable[Event]) -> list[Publication]:
    found = []
    for event in events:
        match event:
            case Alert():
                payload = _json(alert_document(event))
                found.append(Publication(f"{prefix}/{event.region}/alert", payload, alert=True))
            case State(region, state, since):
                payload = _json({"region": region, "state": state, "since": timestamp(since)})
                found.append(Publication(f"{prefix}/{region}/state", payload, retain=True))
            case Decided(region, frame, state, delay, forced):
                payload = _json({"frame": frame, "state": state, "delay": delay, "forced": forced})
                found.append(Publication(f"{prefix}/{region}/decision", payload))
            case Availability(region, online):
                payload = ONLINE if online else OFFLINE
                found.append(Publication(f"{prefix}/{region}/availability", payload, retain=True))
            case Forgotten(region):
                for leaf in ("state", "availability"):
                    found.append(Publication(f"{prefix}/{region}/{leaf}", b"", retain=True))
            case Rejected():
                found.append(Publication(f"{prefix}/rejected", _json(event)))
    return found

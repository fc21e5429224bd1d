"""Events as topics and JSON. `docs/topics.md` is the reference."""

from collections.abc import Iterable
from typing import Self

import msgspec

from unflapd.config import Config
from unflapd.engine import (
    Alert,
    Appeared,
    Availability,
    Decided,
    Event,
    Forgotten,
    Rejected,
    State,
)
from unflapd.runtime.homeassistant import config_topic, discovery
from unflapd.text.times import timestamp

ONLINE = b"online"
OFFLINE = b"offline"

_json = msgspec.json.Encoder().encode


class Publication(msgspec.Struct, frozen=True, array_like=True, gc=False):
    topic: str
    payload: bytes
    retain: bool = False
    alert: bool = False  # it may not go out before the store is on disk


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
        "decided": timestamp(alert.decided),
        "lasted": None if alert.lasted is None else round(alert.lasted, 3),
        "reason": alert.reason,
        "muted": alert.muted,
        "delay": alert.delay,
        "forced": alert.forced,
    }
    if alert.box:
        document["box"] = alert.box
    return document


def state_document(state: State) -> dict[str, object]:
    muted_until = state.muted_until
    return {
        "region": state.region,
        "state": state.state,
        "since": timestamp(state.since),
        "episode": state.episode,
        "reason": state.reason,
        "muted": muted_until is not None,
        "muted_until": None if muted_until is None else timestamp(muted_until),
    }


class Topics(msgspec.Struct, frozen=True):
    """Where things are published. Stored, so that a change can clear what it leaves behind."""

    prefix: str
    status: str
    home_assistant: bool = False

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(config.prefix, f"{config.prefix}/status", config.home_assistant)

    def render(self, events: Iterable[Event]) -> list[Publication]:
        prefix = self.prefix
        publications = []
        for event in events:
            match event:
                case Alert():
                    payload = _json(alert_document(event))
                    topic = f"{prefix}/{event.region}/alert"
                    publications.append(Publication(topic, payload, alert=True))
                case State(region):
                    payload = _json(state_document(event))
                    topic = f"{prefix}/{region}/state"
                    publications.append(Publication(topic, payload, retain=True))
                case Decided(region, frame, state, delay, forced):
                    verdict = {"frame": frame, "state": state, "delay": delay, "forced": forced}
                    publications.append(Publication(f"{prefix}/{region}/decision", _json(verdict)))
                case Availability(region, online):
                    topic = f"{prefix}/{region}/availability"
                    payload = ONLINE if online else OFFLINE
                    publications.append(Publication(topic, payload, retain=True))
                case Appeared(region) if self.home_assistant:
                    payload = _json(discovery(prefix, self.status, event))
                    topic = config_topic(prefix, region)
                    publications.append(Publication(topic, payload, retain=True))
                case Forgotten(region):
                    publications += _cleared(self.retained(region))
                case Rejected(topic, reason):
                    payload = _json({"topic": topic, "reason": reason})
                    publications.append(Publication(f"{prefix}/rejected", payload))
        return publications

    def retained(self, region: str) -> list[str]:
        topics = [f"{self.prefix}/{region}/state", f"{self.prefix}/{region}/availability"]
        if self.home_assistant:
            return [config_topic(self.prefix, region), *topics]
        return topics

    def replacing(self, earlier: Self, regions: Iterable[str]) -> list[Publication]:
        """Clear the retained topics that only the `earlier` settings had."""
        if earlier == self:
            return []
        left_behind = []
        for region in regions:
            still_used = self.retained(region)
            for topic in earlier.retained(region):
                if topic not in still_used:
                    left_behind.append(topic)
        return _cleared(left_behind)


def _cleared(topics: Iterable[str]) -> list[Publication]:
    return [Publication(topic, b"", retain=True) for topic in topics]

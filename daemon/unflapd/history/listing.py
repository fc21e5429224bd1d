"""What `unflap history` lists: everything but the readings, in order of time."""

import math
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import Any

from unflapd.config.duration import say_duration
from unflapd.engine import (
    Alert,
    Availability,
    Event,
    Health,
    InputHealth,
    Missed,
    Rejected,
    Restart,
)
from unflapd.history.inputs import Standing
from unflapd.history.reading import History

Document = dict[str, Any]

_NO_NEWS = ("connected", "recording")  # the first follows every start, the second only ends a gap


def happenings(history: History, region: str | None, since: float) -> list[Document]:
    """Each has a `kind`, a `region` or None, a `time` and a `reason`."""
    parts = history.between(since)
    labels = history.labels(region)
    events = list(history.events(parts, region))
    if region is not None:
        events += history.events(parts, None, "restart")
    found = list(_documents(events, {label.alert for label in labels}))
    for label in labels:
        if label.kind == "missed":
            missed = _happening(
                "missed", label.region, label.start, f"should have been {label.state}"
            )
            found.append(missed | {"until": label.end})
    return [happening for happening in found if moment(happening) >= since]


def alert_document(alert: Alert, wrong: Collection[str | None] = ()) -> Document:
    return {
        "region": alert.region,
        "id": alert.id,
        "episode": alert.episode,
        "state": alert.state,
        "previous": alert.previous,
        "time": alert.time,
        "decided": alert.decided,
        "lasted": alert.lasted,
        "reason": alert.reason,
        "forced": alert.forced,
        "muted": alert.muted,
        "frame": alert.frame,
        "picture": alert.picture is not None,
        "seq": alert.mark.seq,
        "ts": alert.mark.ts,
        "wrong": alert.id in wrong,
    }


def refusal_document(refusal: Rejected) -> Document:
    about = {"region": refusal.region, "time": refusal.time, "topic": refusal.topic}
    return about | {"reason": refusal.reason, "count": refusal.count}


def is_news(restart: Restart) -> bool:
    return restart.reason not in _NO_NEWS


def _documents(events: Iterable[Event], wrong: Collection[str | None]) -> Iterator[Document]:
    offline_since: dict[str, float] = {}
    for event in events:
        match event:
            case Alert():
                yield {"kind": "alert"} | alert_document(event, wrong)
            case Missed(region, time, until, reason):
                yield _happening("near miss", region, time, reason) | {"until": until}
            case Rejected():
                yield {"kind": "refusal"} | refusal_document(event)
            case Availability(region, False, time, reason):
                offline_since[region] = time
                yield _happening("offline", region, time, reason)
            case Availability(region, True, time):
                lasted = time - offline_since.pop(region, math.nan)
                reason = f"after {say_duration(lasted)}" if lasted >= 0 else ""
                yield _happening("online", region, time, reason)
            case InputHealth(region, input, health, time, reason):
                yield _happening(f"input {health}", region, time, reason) | {"input": input}
            case Restart(time, reason, away) if is_news(event):
                yield _happening("restart", None, time, reason) | {"away": away}


def _happening(kind: str, region: str | None, time: float, reason: str) -> Document:
    return {"kind": kind, "region": region, "time": time, "reason": reason}


def moment(happening: Document) -> float:
    """When it became known."""
    time: float = happening.get("decided") or happening["time"]
    return time


def local_time(time: float) -> str:
    return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}"


def describe_standing(standing: Standing) -> tuple[str, str, str, str]:
    """Where, which input, its health and why."""
    details = [f"last reading {local_time(standing.heard)}"]
    if standing.health != Health.LIVE and standing.since:
        why = f"since {local_time(standing.since)}"
        details.insert(0, f"{why}: {standing.reason}" if standing.reason else why)
    return standing.region, standing.input, standing.health, "; ".join(details)


def describe(happening: Document) -> tuple[str, str, str, str]:
    """When, where, what and why."""
    what = happening.get("state") or happening["kind"]
    subject = happening.get("topic") or happening.get("input")
    why = ": ".join(filter(None, [subject, happening["reason"]]))
    if happening["kind"] == "restart" and happening["reason"] == "reconnected":
        what = "broker"
        why += f" after {say_duration(happening['away'])}"
    if happening.get("count", 1) > 1:
        why += f" ({happening['count']} times)"
    if marks := [mark for mark in ("muted", "wrong") if happening.get(mark)]:
        why += f" ({', '.join(marks)})"
    return local_time(moment(happening)), happening["region"] or "-", what, why

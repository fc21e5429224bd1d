"""Recorded events as JSON, in the form that `unflap history --json` and the page share."""

from collections.abc import Collection
from typing import Any, TypeAlias

from unflapd.engine import Alert, Rejected, Restart

Document: TypeAlias = dict[str, Any]


def alert_document(alert: Alert, wrong_ids: Collection[str | None] = ()) -> Document:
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
        "wrong": alert.id in wrong_ids,
    }


def refusal_document(refusal: Rejected) -> Document:
    return {
        "region": refusal.region,
        "time": refusal.time,
        "topic": refusal.topic,
        "reason": refusal.reason,
        "count": refusal.count,
    }


def is_worth_listing(restart: Restart) -> bool:
    """Of the others, "connected" follows every start, and "recording" only ends a gap."""
    return restart.reason not in ("connected", "recording")

"""What `unflap history` lists: everything but the readings.

An entry is a document with a `kind`, a `region` or None, a `time` and a `reason`, and whatever else
its kind has.
"""

import math
from collections.abc import Collection, Iterable, Iterator

from unflapd.config.duration import say_duration
from unflapd.engine import Alert, Availability, Event, InputHealth, NearMiss, Rejected, Restart
from unflapd.history.documents import Document, alert_document, is_worth_listing, refusal_document
from unflapd.history.reading import History
from unflapd.text.times import local_time


def entries(history: History, region: str | None, since: float) -> list[Document]:
    """Sort them by `known_at`."""
    parts = history.between(since)
    events = list(history.events(parts, region))
    if region is not None:
        events += history.events(parts, None, "restart")
    corrections = history.stored_corrections(region)
    wrong_ids = {correction.alert for correction in corrections}
    documents = list(_event_entries(events, wrong_ids))
    for correction in corrections:
        if correction.kind == "missed":
            reason = f"should have been {correction.state}"
            miss = _entry("missed", correction.region, correction.start, reason)
            documents.append(miss | {"until": correction.end})
    return [entry for entry in documents if known_at(entry) >= since]


def known_at(entry: Document) -> float:
    """An alert is dated back to the start of its change, but listed when it was decided."""
    time: float = entry.get("decided") or entry["time"]
    return time


def describe(entry: Document) -> tuple[str, str, str, str]:
    """When, where, what and why."""
    what = entry.get("state") or entry["kind"]
    subject = entry.get("topic") or entry.get("input")
    why = ": ".join(filter(None, [subject, entry["reason"]]))
    if entry["kind"] == "restart" and entry["reason"] == "reconnected":
        what = "broker"
        why += f" after {say_duration(entry['away'])}"
    if entry.get("count", 1) > 1:
        why += f" ({entry['count']} times)"
    flags = [flag for flag in ("muted", "wrong") if entry.get(flag)]
    if flags:
        why += f" ({', '.join(flags)})"
    return local_time(known_at(entry)), entry["region"] or "-", what, why


def _event_entries(
    events: Iterable[Event], wrong_ids: Collection[str | None]
) -> Iterator[Document]:
    offline_since: dict[str, float] = {}
    for event in events:
        match event:
            case Alert():
                yield {"kind": "alert"} | alert_document(event, wrong_ids)
            case NearMiss(region, time, until, reason):
                yield _entry("near miss", region, time, reason) | {"until": until}
            case Rejected():
                yield {"kind": "refusal"} | refusal_document(event)
            case Availability(region, False, time, reason):
                offline_since[region] = time
                yield _entry("offline", region, time, reason)
            case Availability(region, True, time):
                lasted = time - offline_since.pop(region, math.inf)
                reason = f"after {say_duration(lasted)}" if lasted >= 0 else ""
                yield _entry("online", region, time, reason)
            case InputHealth(region, input, health, time, reason):
                yield _entry(f"input {health}", region, time, reason) | {"input": input}
            case Restart(time, reason, away) if is_worth_listing(event):
                yield _entry("restart", None, time, reason) | {"away": away}


def _entry(kind: str, region: str | None, time: float, reason: str) -> Document:
    return {"kind": kind, "region": region, "time": time, "reason": reason}

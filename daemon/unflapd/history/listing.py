"""What `unflap history` lists: everything but the readings, in order of time."""

import math
from collections.abc import Iterator
from pathlib import Path

from unflap import InputError
from unflapd.config import Config
from unflapd.config.duration import say_duration
from unflapd.history.archive import Archive, alerts_in
from unflapd.history.entries import Entry, NearMiss, Online, Refused, Restart, local_time
from unflapd.history.keeper import history_folder
from unflapd.history.labels import Labels
from unflapd.history.timeline import Document, alert_document, refusal_document


def open_archives(config: Config) -> dict[Path, Archive]:
    """For a command: having no history at all is an error."""
    root = history_folder(config)
    archives = Archive.all_in(root)
    if not any(archive.segments or archive.complaints for archive in archives.values()):
        raise InputError(
            f"there is no history in {root}; "
            "pass the daemon's --config, with its state_dir, as the daemon's user"
        )
    return archives


def happenings(folder: Path, archive: Archive, region: str | None, since: float) -> list[Document]:
    """Each has a `kind`, a `region` or None, a `time` and a `reason`."""
    segments = archive.between(since)
    entries = [entry for segment in segments for entry in segment.entries(region)]
    labels = [each for each in Labels(folder).read() if region in (None, each.region)]
    wrong = {label.alert for label in labels}
    found = [{"kind": "alert"} | alert_document(alert, wrong) for alert in alerts_in(entries)]
    found += _others(entries)
    found += [
        _happening("missed", label.region, label.start, f"should have been {label.state}")
        | {"until": label.end}
        for label in labels
        if label.kind == "missed"
    ]
    found += [
        _happening("restart", None, note.time, note.reason)
        for segment in segments
        for note in segment.notes()
        if type(note) is Restart and note.is_news
    ]
    return [each for each in found if moment(each) >= since]


def _others(entries: list[Entry]) -> Iterator[Document]:
    away: dict[str, float] = {}
    for entry in entries:
        match entry:
            case NearMiss(region, time, until, reason):
                yield _happening("near miss", region, time, reason) | {"until": until}
            case Refused():
                yield {"kind": "refusal"} | refusal_document(entry)
            case Online(region, time, False):
                away[region] = time
                yield _happening("offline", region, time, "")
            case Online(region, time, True):
                lasted = time - away.pop(region, math.nan)
                reason = f"after {say_duration(lasted)}" if lasted >= 0 else ""
                yield _happening("online", region, time, reason)


def _happening(kind: str, region: str | None, time: float, reason: str) -> Document:
    return {"kind": kind, "region": region, "time": time, "reason": reason}


def moment(happening: Document) -> float:
    """When it became known."""
    time: float = happening.get("decided") or happening["time"]
    return time


def describe(happening: Document) -> tuple[str, str, str, str]:
    """When, where, what and why."""
    what, why = happening.get("state") or happening["kind"], happening["reason"]
    if happening["kind"] == "refusal":
        count = f" ({happening['count']} times)" if happening["count"] > 1 else ""
        why = f"{happening['topic']}: {why}{count}".removeprefix(": ")
    marks = [mark for mark in ("muted", "wrong") if happening.get(mark)]
    why += f" ({', '.join(marks)})" if marks else ""
    return local_time(moment(happening)), happening["region"] or "-", what, why

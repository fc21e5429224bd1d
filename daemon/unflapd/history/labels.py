"""What the user has said of the past: "that was wrong" and "it missed this"."""

import math
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from unflap import InputError
from unflap.scorers.base import IDLE
from unflapd.history.entries import Published
from unflapd.history.segments import write_whole

FORMAT_VERSION = 1
MAX_LABELS = 10_000


class Label(msgspec.Struct, frozen=True):
    """A wrong alert's span lasts until the next alert, so it is worked out when it is read."""

    id: str
    region: str
    kind: Literal["wrong", "missed"]
    start: float
    end: float
    state: str | None = None  # what it should have been
    alert: str | None = None

    @classmethod
    def wrong(cls, region: str, alert: str, time: float) -> "Label":
        return cls(f"wrong-{alert}", region, "wrong", time, time, alert=alert)


class _File(msgspec.Struct):
    format: int
    labels: msgspec.Raw


class Labels:
    """A small file beside the segments, or with no folder a list in memory. Calls may block."""

    def __init__(self, folder: Path | None, keep: float = math.inf) -> None:
        self._path, self._keep = folder and folder / "labels.json", keep
        self._unsaved: list[Label] = []
        self._lock = threading.Lock()

    def read(self) -> list[Label]:
        if self._path is None or not self._path.exists():
            return self._unsaved
        try:
            stored = msgspec.json.decode(self._path.read_bytes(), type=_File)
            if stored.format != FORMAT_VERSION:
                raise InputError(f"{self._path} has format {stored.format}; upgrade unflap")
            return msgspec.json.decode(stored.labels, type=list[Label])
        except msgspec.DecodeError as error:
            raise InputError(f"{self._path} is damaged ({error}); mend or delete it") from None

    def add(self, label: Label) -> None:
        with self._lock:
            labels = self.read()
            if all(each.id != label.id for each in labels):
                self._write([*labels, label])

    def remove(self, label_id: str) -> None:
        with self._lock:
            labels = self.read()
            if any(each.id == label_id for each in labels):
                self._write([each for each in labels if each.id != label_id])

    def _write(self, labels: list[Label]) -> None:
        oldest = time.time() - self._keep
        labels = [label for label in labels if label.end >= oldest][-MAX_LABELS:]
        if self._path is None:
            self._unsaved = labels
        else:
            document = {"format": FORMAT_VERSION, "labels": labels}
            write_whole(self._path, msgspec.json.encode(document))


def resolved(labels: Sequence[Label], alerts: Sequence[Published], now: float) -> list[Label]:
    """One region's labels, each wrong alert with its span and the state that should have stayed.

    A wrong clearing is taken to be wrong for no longer than the episode had lasted: the room may
    since have stood empty all night.
    """
    places = {alert.id: place for place, alert in enumerate(alerts)}
    found = []
    for label in labels:
        if label.alert is None:
            found.append(label)
        elif (place := places.get(label.alert)) is not None:
            alert = alerts[place]
            end = alerts[place + 1].time if place + 1 < len(alerts) else max(now, alert.decided)
            if alert.state == IDLE:
                end = min(end, alert.decided + (alert.lasted or 0))
            state = alert.previous or IDLE
            found.append(msgspec.structs.replace(label, start=alert.time, end=end, state=state))
    return found

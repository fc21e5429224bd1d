"""What a replay publishes and decides, as JSON lines."""

from pathlib import Path
from typing import Any

import msgspec

from unflapd.engine import Event, Rejected
from unflapd.runtime.publications import Topics
from unflapd.text.terminal import note
from unflapd.tools.replay.comparison import Comparison

_NOTED_REFUSALS = 5


class Transcript:
    """Hears a replay's events. The first few refusals are said at once."""

    def __init__(self) -> None:
        self._batches: list[list[Event]] = []
        self._noted: set[str] = set()

    def hear(self, events: list[Event]) -> None:
        self._batches.append(events)
        for event in events:
            if type(event) is Rejected and len(self._noted) < _NOTED_REFUSALS:
                text = f"rejected a message on {event.topic}: {event.reason}"
                if text not in self._noted:
                    self._noted.add(text)
                    note(text)

    def write(self, topics: Topics, path: Path) -> None:
        """What a daemon would have published."""
        with path.open("wb") as file:
            for events in self._batches:
                for publication in topics.render(events):
                    payload = _as_json(publication.payload)
                    file.write(_line({"topic": publication.topic, "payload": payload}))


def _as_json(payload: bytes) -> msgspec.Raw | str:
    if payload.startswith(b"{"):
        return msgspec.Raw(payload)
    return payload.decode()


def write_decisions(comparison: Comparison, path: Path) -> None:
    names = comparison.names
    with path.open("wb") as file:
        for sequence in comparison.sequences:
            places = sequence.places
            rows = zip(
                sequence.frames,
                sequence.online[places].tolist(),
                sequence.offline[places].tolist(),
                sequence.forced[places].tolist(),
                strict=True,
            )
            for frame, online, offline, forced in rows:
                decision = {
                    "region": sequence.region,
                    "frame": frame,
                    "online": names[online],
                    "offline": names[offline],
                    "forced": forced,
                }
                file.write(_line(decision))


def _line(document: dict[str, Any]) -> bytes:
    return msgspec.json.encode(document) + b"\n"

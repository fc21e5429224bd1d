"""What a replay publishes and decides, as JSON lines."""

import shutil
import tempfile
from pathlib import Path
from typing import Any, Self

import msgspec

from unflapd.engine import Event, Rejected
from unflapd.runtime.publications import Topics
from unflapd.text.terminal import note
from unflapd.tools.replay.comparison import Comparison

_NOTED_REFUSALS = 5


class Transcript:
    """Listens to a replay for what a daemon would have published."""

    def __init__(self, topics: Topics, path: Path | None) -> None:
        self._noted: set[str] = set()
        self._topics, self._path = topics, path

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile() if self._path else None
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """Write the file only now, so that a failed replay leaves an earlier one as it was."""
        if self._file and self._path:
            with self._file:
                if failure is None:
                    self._file.seek(0)
                    with self._path.open("wb") as file:
                        shutil.copyfileobj(self._file, file)

    def __call__(self, events: list[Event]) -> None:
        for event in events:
            if type(event) is Rejected and len(self._noted) < _NOTED_REFUSALS:
                text = f"rejected a message on {event.topic}: {event.reason}"
                if text not in self._noted:
                    self._noted.add(text)
                    note(text)
        if self._file:
            for each in self._topics.render(events):
                is_json = each.payload.startswith(b"{")
                payload = msgspec.Raw(each.payload) if is_json else each.payload.decode()
                self._file.write(_line({"topic": each.topic, "payload": payload}))


def write_decisions(comparison: Comparison, path: Path) -> None:
    names = comparison.names
    with path.open("wb") as file:
        for each in comparison.sequences:
            columns = (
                column[each.places].tolist() for column in (each.online, each.offline, each.forced)
            )
            for frame, online, offline, forced in zip(each.frames, *columns, strict=True):
                line = {"region": each.region, "frame": frame, "online": names[online]}
                file.write(_line(line | {"offline": names[offline], "forced": forced}))


def _line(document: dict[str, Any]) -> bytes:
    return msgspec.json.encode(document) + b"\n"

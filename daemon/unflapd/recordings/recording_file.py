"""What the readers of all formats share: how one file is to be read, and what is learnt of it."""

import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from unflap import InputError
from unflap.arrays import Ints
from unflapd.config.limits import MAX_NAME_BYTES
from unflapd.config.topics import check_name, fill, named_levels
from unflapd.payloads import Reader
from unflapd.recordings import truth
from unflapd.recordings.cells import name_key
from unflapd.recordings.files import read_lines, unpacked
from unflapd.recordings.items import Selection

MAX_NOTES = 20


class RecordingFile:
    """A row's destination is its region, or a topic from which the source makes the region."""

    def __init__(
        self,
        path: Path,
        reader: Reader,
        selection: Selection,
        progress: Callable[[float], None] | None = None,
    ) -> None:
        self.path = path
        self.reader = reader
        self.selection = selection
        self.progress = progress or (lambda fraction: None)
        self.labels = list(truth.FIRST_LABELS)
        self.columns: tuple[str, ...] | None = None
        self.notes: list[str] = []
        self.topics: set[str] = set()  # of the messages so far
        self.holds_entities = False
        self.time_advice: str | None = None  # what to pass, if a column may hold the times
        self.passed_over: list[str] = []  # the series and topics that `--only` left out
        self._first_spellings: dict[str, str] = {}
        # These are asked for every row, and have few answers.
        self.destination = cache(self._destination)
        self.is_wanted = cache(self._is_wanted)
        self.label_index = lru_cache(4 * truth.MAX_LABELS)(self._label_index)

    @property
    def region(self) -> str:
        """The name of the region in a file that names none."""
        stem = unpacked(self.path.resolve()).stem
        for character in set(stem):
            if not character.isprintable():
                stem = stem.replace(character, "_")
        max_bytes = MAX_NAME_BYTES - len("-1000000")  # an array's sequences are numbered
        name = as_topic_level(stem).encode()[:max_bytes].decode(errors="ignore")
        return name or "recording"

    def lines(self) -> Iterator[str]:
        return read_lines(self.path, self.selection.encoding, self.note, self.progress)

    def label_indices(self, written: Iterable[str]) -> Ints:
        return np.fromiter(map(self.label_index, written), np.int64)

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < MAX_NOTES:
            self.notes.append(text)

    def _label_index(self, written: str) -> int:
        return truth.label_index(written, self.labels)

    def _destination(self, names: tuple[str, ...], topic: str | None) -> str:
        """The `topic` with `names` as its named levels, or without one, a region of those names."""
        if topic is not None:
            topic_levels = map(self._region_named, names)
            return fill(topic, dict(zip(named_levels(topic), topic_levels, strict=True)))
        parts = list(filter(str.strip, names)) or [""]
        region = "-".join(map(self._region_named, parts))
        check_name(region)
        return region

    def _region_named(self, written: str) -> str:
        """`Shed` and `shed ` are one region, named as it was first written."""
        name = written.strip()
        if not name:
            raise InputError("the row names no region")
        region = as_topic_level(name)
        check_name(region)
        first = self._first_spellings.setdefault(name_key(region), name)
        if name_key(first) != name_key(name):
            raise InputError(f"{first!r} and {name!r} would both be the region {region!r}")
        if first != name:
            self.note(f"took the regions {first!r} and {name!r} to be the same")
        return as_topic_level(first)

    def _is_wanted(self, destination: str) -> bool:
        name = destination.casefold()
        for pattern in map(str.casefold, self.selection.only or ["*"]):
            if name == pattern or fnmatchcase(name, pattern):
                return True
        self.passed_over.append(destination)
        return False


def as_topic_level(name: str) -> str:
    """A region's name becomes a level of a topic, which cannot hold these."""
    return re.sub("[/+#]", "_", name)

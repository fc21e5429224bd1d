"""What the readers of all formats share: the state of one file, its lines, and located errors."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np

from unflap import InputError
from unflap.arrays import Ints
from unflapd.config.limits import MAX_NAME_BYTES, MAX_PAYLOAD_BYTES
from unflapd.config.topics import check_name, fill, named_levels
from unflapd.payloads import Reader
from unflapd.recordings.cells import FIRST_LABELS, MAX_LABELS, label_index, same_name
from unflapd.recordings.items import Selection

MAX_NOTES = 20
SAMPLE_LINES = 1000
_SAMPLE_TEXT = 2**17
MAX_LINE = 4 * MAX_PAYLOAD_BYTES
_REPORT_EVERY = 2**20


class RecordingFile:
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
        self.labels = list(FIRST_LABELS)
        self.columns: tuple[str, ...] | None = None
        self.notes: list[str] = []
        self.holds_entities = False
        self.time_advice: str | None = None  # what to pass, if a column may hold the times
        self._spellings: dict[str, str] = {}
        self.passed_over: list[str] = []  # the series and topics that `--only` left out
        self.place = cache(self._place)
        self.is_wanted = cache(self._is_wanted)
        self.label = lru_cache(4 * MAX_LABELS)(lambda written: label_index(written, self.labels))

    @property
    def region(self) -> str:
        """The name of the region in a file that names none."""
        stem = unpacked(self.path.resolve()).stem
        stem = "".join(c if c.isprintable() else "_" for c in stem)
        room = MAX_NAME_BYTES - len("-1000000")  # an array's sequences are numbered
        return as_level(stem).encode()[:room].decode(errors="ignore") or "recording"

    def _region_named(self, written: str) -> str:
        """`Shed` and `shed ` are one region, named as it was first written."""
        if not (name := written.strip()):
            raise InputError("the row names no region")
        level = as_level(name)
        check_name(level)
        first = self._spellings.setdefault(same_name(level), name)
        if same_name(first) != same_name(name):
            raise InputError(f"{first!r} and {name!r} would both be the region {level!r}")
        if first != name:
            self.note(f"took the regions {first!r} and {name!r} to be the same")
        return as_level(first)

    def _place(self, names: tuple[str, ...], topic: str | None) -> str:
        """Where a row belongs: the `topic` with `names` as its named levels, or else a region."""
        if topic is None:
            parts = [name for name in names if name.strip()] or [""]
            region = "-".join(map(self._region_named, parts))
            check_name(region)
            return region
        levels = map(self._region_named, names)
        return fill(topic, dict(zip(named_levels(topic), levels, strict=True)))

    def _is_wanted(self, place: str) -> bool:
        name = place.casefold()
        patterns = map(str.casefold, self.selection.only or ["*"])
        if any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns):
            return True
        self.passed_over.append(place)
        return False

    def lines(self) -> Iterator[str]:
        return read_lines(self.path, self.selection.encoding, self.note, self.progress)

    def label_all(self, written: Iterable[str]) -> Ints:
        return np.fromiter(map(self.label, written), np.int64)

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < MAX_NOTES:
            self.notes.append(text)


def as_level(name: str) -> str:
    """A region's name becomes a level of a topic, which cannot hold these."""
    return re.sub("[/+#]", "_", name)


def unpacked(path: Path) -> Path:
    """The name that the file has without its compression."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    opener = open if unpacked(path) == path else gzip.open
    try:
        with opener(path, "rb") as file:
            yield cast(BinaryIO, file)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise error_at(path, None, f"it cannot be unpacked ({error})") from None


class LocatedError(InputError):
    """An error that already says where."""


def error_at(path: Path, line: int | None, cause: object) -> LocatedError:
    return LocatedError(f"{path}, line {line}: {cause}" if line else f"{path}: {cause}")


@contextmanager
def blaming(path: Path, line: int | None = None) -> Iterator[None]:
    try:
        yield
    except LocatedError:
        raise
    except InputError as error:
        raise error_at(path, line, error) from None


def read_lines(
    path: Path,
    encoding: str | None,
    note: Callable[[str], None],
    progress: Callable[[float], None] | None = None,
) -> Iterator[str]:
    size = path.stat().st_size
    unreported = 0
    not_text = f"this is not {encoding or 'UTF-8'} text"
    advice = "save it as UTF-8, or name its encoding with --encoding, such as cp1252 or utf-16"
    try:
        with open_bytes(path) as data, io.TextIOWrapper(data, encoding or "utf-8") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE), ""), 1):
                if number == 1 and "\0" in line:
                    raise error_at(path, None, f"{not_text} (it holds zero bytes); {advice}")
                if len(line) == MAX_LINE:
                    raise error_at(path, number, f"longer than {MAX_LINE // 2**20} MB")
                unreported += len(line)
                if progress and unreported > _REPORT_EVERY:
                    position = os.lseek(data.fileno(), 0, os.SEEK_CUR)  # in the packed bytes
                    progress(position / max(size, position))
                    unreported = 0
                # Files that were joined each bring their byte-order mark.
                yield line.removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        if error.reason != "unexpected end of data":
            near = error.object[max(error.start - 12, 0) : error.end + 12]
            raise error_at(path, None, f"{not_text} (near {near!r}); {advice}") from None
        note("skipped the last line, which is cut off inside a character")
    except UnicodeError as error:
        raise error_at(path, None, f"{not_text} ({error}); {advice}") from None
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is not a text encoding; try cp1252") from None


def sample(lines: Iterable[str]) -> list[str]:
    """The first lines, from which the format is learnt. They do not end inside a quoted cell."""
    taken: list[str] = []
    size = quotes = 0
    for line in lines:
        taken.append(line)
        size, quotes = size + len(line), quotes + line.count('"')
        enough = len(taken) >= SAMPLE_LINES or (size > _SAMPLE_TEXT and len(taken) >= 20)
        if enough and (quotes % 2 == 0 or len(taken) >= 2 * SAMPLE_LINES):
            break
    return taken

"""What the readers of the different forms share while they work through one file."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np

from unflap import InputError
from unflap.arrays import Ints
from unflapd.limits import MAX_NAME_BYTES
from unflapd.payloads import Reader
from unflapd.recordings.items import Selection
from unflapd.recordings.labels import FIRST_LABELS, MAX_LABELS, label_index

MAX_NOTES = 20


class Reading:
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
        self.label = lru_cache(4 * MAX_LABELS)(lambda written: label_index(written, self.labels))

    @property
    def region(self) -> str:
        """The name of the region in a file that names none."""
        stem = "".join(c if c.isprintable() else "_" for c in self.path.resolve().stem)
        room = MAX_NAME_BYTES - len("-1000000")  # an array's sequences are numbered
        return re.sub("[/+#]", "_", stem).encode()[:room].decode(errors="ignore") or "recording"

    def label_all(self, written: Iterable[str]) -> Ints:
        return np.fromiter(map(self.label, written), np.int64)

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < MAX_NOTES:
            self.notes.append(text)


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

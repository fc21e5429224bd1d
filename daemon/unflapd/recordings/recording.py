"""One way in to every form of recording."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from unflap import InputError
from unflapd.recordings.arrays import read_arrays
from unflapd.recordings.images import SUFFIXES, read_images
from unflapd.recordings.items import Item
from unflapd.recordings.lines import read_json_lines
from unflapd.recordings.reading import Reading, blaming
from unflapd.recordings.tables.frames import read_table
from unflapd.recordings.text import read_lines

_INSTEAD = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".parquet"), "save it as CSV"),
    **dict.fromkeys((".gz", ".zip", ".xz", ".zst"), "unpack it first"),
    **dict.fromkeys(SUFFIXES, "give the folder that holds the images"),
    ".npy": "save it with numpy.savez(file, frames=...)",
}
_JSON = re.compile(r"\s*(\{|\[[-+\d\s.,e\[\]]*\]\s*$)")


class Recording(Reading):
    """Iterates over `Chunk`s, or over a capture's `Message`s and `Elapsed`s.

    `labels` names the labels met so far, `columns` the values of a vector, and `notes` holds
    what the user should be told. `progress` is given the fraction that has been read.
    """

    def __iter__(self) -> Iterator[Item]:
        with blaming(self.path):
            items = _reader_for(self.path)(self)
            if (first := next(items, None)) is None:
                raise InputError("; ".join(["it holds no frames", *self.notes]))
            yield first
            yield from items
        self.progress(1.0)


def _reader_for(path: Path) -> Callable[[Reading], Iterator[Item]]:
    suffix = path.suffix.lower()
    if path.is_dir():
        return read_images
    if path.exists() and not path.is_file():
        raise InputError("a recording is read more than once, so it must be a file, not a pipe")
    if suffix == ".npz":
        return read_arrays
    if suffix in _INSTEAD:
        raise InputError(f"{suffix} is not a form of recording; {_INSTEAD[suffix]}")
    first = next((line for line in read_lines(path) if line.strip()), "{")
    is_json = suffix in (".jsonl", ".ndjson", ".json") or _JSON.match(first)
    return read_json_lines if is_json else read_table

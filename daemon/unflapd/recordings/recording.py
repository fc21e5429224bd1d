"""One way in to every form of recording."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from unflap import InputError
from unflapd.payloads.messages import Message
from unflapd.recordings import columns, records, times
from unflapd.recordings.arrays import read_arrays
from unflapd.recordings.capture import starts_capture
from unflapd.recordings.files import RecordingFile, blaming, sample, unpacked
from unflapd.recordings.images import SUFFIXES, read_images
from unflapd.recordings.items import Chunk, Item
from unflapd.recordings.jsonl import read_json_lines, with_columns
from unflapd.recordings.logs import log_reader
from unflapd.recordings.tables import read_table

_INSTEAD = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".parquet"), "save it as CSV"),
    **dict.fromkeys((".tar", ".tgz", ".bz2", ".zip", ".xz", ".zst"), "unpack it first"),
    **dict.fromkeys(SUFFIXES, "give the folder that holds the images"),
    ".npz": "unpack it first",  # from its .gz
    ".npy": "save it with numpy.savez(file, frames=...)",
}
_JSON = re.compile(r"\s*(\{|\[[-+\d\s.,e\[\]]*\]\s*$)")


class Recording(RecordingFile):
    """Iterates over `Chunk`s, or over the `Message`s and `Time`s of a capture or a log.

    `labels` names the labels met so far, `columns` the values of a vector, and `notes` holds
    what the user should be told. `progress` is given the fraction that has been read.
    """

    def __iter__(self) -> Iterator[Item]:
        with blaming(self.path):
            items = self._format()(self)
            if self.selection.only:
                items = self._only_wanted(items)
            if (first := next(items, None)) is None:
                raise InputError("; ".join(["it holds no frames", *self.notes]))
            items = chain([first], items)
            if isinstance(first, Chunk):
                yield from map(_checked, items)
            else:
                yield from with_columns(self, items) if self.selection.columns else items
        self.progress(1.0)

    def _only_wanted(self, items: Iterator[Item]) -> Iterator[Item]:
        has_any = False
        for item in items:
            if not isinstance(item, Chunk | Message):
                yield item
                continue
            place = item.region if isinstance(item, Chunk) else item.topic
            if self.holds_entities or self.is_wanted(place):  # entities are chosen as they are read
                has_any = True
                yield item
        if not has_any:
            raise InputError(f"--only matches none of {columns.listed(self.passed_over, most=30)}")

    def _format(self) -> Callable[[RecordingFile], Iterator[Item]]:
        path = self.path
        suffix = unpacked(path).suffix.lower()
        if path.is_dir():
            return read_images
        if path.exists() and not path.is_file():
            raise InputError("a recording is read more than once, so it must be a file, not a pipe")
        if path.suffix.lower() == ".npz":
            return read_arrays
        if suffix in _INSTEAD:
            raise InputError(f"{suffix} is not a form of recording; {_INSTEAD[suffix]}")
        if starts_capture(path):  # it is UTF-8, whatever the files beside it are
            self.selection = self.selection._replace(encoding=None)
        lines = sample(filter(str.strip, self.lines()))
        if lines and records.is_document(self.lines()):
            return partial(read_table, split=records.split_records)
        if not lines or suffix in (".jsonl", ".ndjson", ".json") or _JSON.match(lines[0]):
            return read_json_lines
        return log_reader(lines) or read_table


def _checked(item: Item) -> Item:
    if isinstance(item, Chunk) and item.times is not None:
        times.checked(item.times.min())
        times.checked(item.times.max())
    return item

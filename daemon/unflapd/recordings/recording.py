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
from unflapd.recordings.files import blaming, sample, unpacked
from unflapd.recordings.images import SUFFIXES, read_images
from unflapd.recordings.items import Chunk, Item
from unflapd.recordings.jsonl import read_json_lines, with_columns
from unflapd.recordings.logs import log_reader
from unflapd.recordings.recording_file import RecordingFile
from unflapd.recordings.tables import read_table

_ADVICE_BY_SUFFIX = {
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
            read = self._choose_reader()
            items = read(self)
            if self.selection.only:
                items = self._only_wanted(items)
            first = next(items, None)
            if first is None:
                raise InputError("; ".join(["it holds no frames", *self.notes]))
            items = chain([first], items)
            if isinstance(first, Chunk):
                yield from map(_with_checked_times, items)
            elif self.selection.columns:
                yield from with_columns(self, self._noting_topics(items))
            else:
                yield from self._noting_topics(items)
        self.progress(1.0)

    def _noting_topics(self, items: Iterator[Item]) -> Iterator[Item]:
        for item in items:
            if type(item) is Message:
                self.topics.add(item.topic)
            yield item

    def _only_wanted(self, items: Iterator[Item]) -> Iterator[Item]:
        has_any = False
        for item in items:
            if not isinstance(item, Chunk | Message):
                yield item
                continue
            destination = item.region if isinstance(item, Chunk) else item.topic
            # Entities have been chosen already, as they were read.
            if self.holds_entities or self.is_wanted(destination):
                has_any = True
                yield item
        if not has_any:
            raise InputError(f"--only matches none of {columns.listed(self.passed_over, most=30)}")

    def _choose_reader(self) -> Callable[[RecordingFile], Iterator[Item]]:
        path = self.path
        suffix = unpacked(path).suffix.lower()
        if path.is_dir():
            return read_images
        if path.exists() and not path.is_file():
            raise InputError("a recording is read more than once, so it must be a file, not a pipe")
        if path.suffix.lower() == ".npz":
            return read_arrays
        if suffix in _ADVICE_BY_SUFFIX:
            raise InputError(f"{suffix} is not a form of recording; {_ADVICE_BY_SUFFIX[suffix]}")
        if starts_capture(path):  # it is UTF-8, whatever the files beside it are
            self.selection = self.selection._replace(encoding=None)
        lines = sample(filter(str.strip, self.lines()))
        if lines and records.is_document(self.lines()):
            return partial(read_table, split=records.split_records)
        if not lines or suffix in (".jsonl", ".ndjson", ".json") or _JSON.match(lines[0]):
            return read_json_lines
        return log_reader(lines) or read_table


def _with_checked_times(item: Item) -> Item:
    if isinstance(item, Chunk) and item.times is not None:
        times.checked(item.times.min())
        times.checked(item.times.max())
    return item

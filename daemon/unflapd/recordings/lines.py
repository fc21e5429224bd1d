"""JSON Lines: a frame on each line, with its region and label."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from unflap import InputError
from unflapd.config.topics import check_name
from unflapd.recordings.capture import is_capture, read_capture
from unflapd.recordings.items import Chunk, Item
from unflapd.recordings.reading import Reading, error_at
from unflapd.recordings.text import read_lines


def read_json_lines(reading: Reading) -> Iterator[Item]:
    documents = _documents(reading)
    if not (first := next(documents, None)):
        return
    if is_capture(first[1]):
        yield from read_capture(reading.path, chain([first], documents))
        return
    for number, document in chain([first], documents):
        try:
            frames = reading.reader.from_document(document)
            region = str(document.get("region", reading.region))
            check_name(region)
            label = reading.label(document.get(reading.selection.label or "label"))
        except InputError as error:
            raise error_at(reading.path, number, error) from None
        yield Chunk(region, frames, np.full(len(frames.values), label))


def _documents(reading: Reading) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(read_lines(reading.path, reading.progress), 1):
        if line.isspace():
            continue
        try:
            yield number, msgspec.json.decode(line)
        except msgspec.DecodeError as error:
            if line.endswith("\n"):
                raise error_at(reading.path, number, error) from None
            reading.note(f"skipped line {number}, which is cut off")

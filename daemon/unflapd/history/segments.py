"""The history's files: a journal that only grows, and the sealed segments that journals become.

A database would rewrite a page for each region at every write, and wear out an SD card. Appending
writes each byte once, survives `kill -9`, and lets other processes read without a lock. After an
hour or a few megabytes the journal is sealed: sorted into compressed parts, by a hash of the
region's name, so that reading one region's month leaves most of the bytes alone, and the cost does
not grow with the number of regions. A segment stands by itself, so the oldest go by deleting a
file, and damage to one costs no other.

A file is `HEADER` and then blocks, each with its length and CRC-32. A journal's blocks are
`JournalChunk`s. A sealed segment has one, which says where its parts are in the bytes that follow.
"""

import math
import os
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from unflapd.history import series
from unflapd.history.entries import (
    AnyNote,
    Channel,
    Entry,
    JournalChunk,
    Overview,
    Picture,
    Rows,
    Tick,
    row_type,
)

FORMAT_VERSION = 1
_MAGIC = b"unflap history "
HEADER = _MAGIC + bytes([FORMAT_VERSION])
OVERVIEW_BUCKETS = 16

Part = TypeVar("Part")
Complain = Callable[[Exception], None]
Fetch = Callable[[list[str]], list[bytes]]  # those of the named parts that a segment has

_DAMAGED = "it is damaged"
_SHARDS = 32
_MANY_ROWS = 512  # an input with more in one segment gets an overview
_BLOCK = struct.Struct("<II")
_NAME = re.compile(r"(\d+)(?:\.journal|-(\d+)-(\d+)\.segment)")

_encode = msgspec.msgpack.Encoder().encode
_chunk = msgspec.msgpack.Decoder(JournalChunk).decode
_index = msgspec.msgpack.Decoder(dict[str, tuple[int, int]]).decode
_entries = msgspec.msgpack.Decoder(list[Entry]).decode
_notes = msgspec.msgpack.Decoder(list[AnyNote]).decode
_pictures = msgspec.msgpack.Decoder(list[Picture]).decode
_tables = msgspec.msgpack.Decoder(dict[int, bytes]).decode
_snapshot = msgspec.msgpack.Decoder(dict[str, bytes]).decode


class Unreadable(ValueError):
    """A file is damaged, or of a later format."""


class Segment:
    """A stretch of the history. Where `region` is None, a method answers for all regions."""

    def __init__(self, start: float, end: float, fetch: Fetch, complain: Complain) -> None:
        self.start, self.end, self._fetch, self._complain = start, end, fetch, complain

    def entries(self, region: str | None) -> list[Entry]:
        found = [entry for part in self._parts("entries", region, _entries) for entry in part]
        return found if region is None else [entry for entry in found if entry.region == region]

    def rows(self, region: str | None) -> dict[int, Rows]:
        """By width. Rows of other regions may be among them."""
        found: defaultdict[int, list[bytes]] = defaultdict(list)
        for part in self._parts("rows", region, _tables):
            for width, planes in part.items():
                found[width].append(planes)
        return {width: _from_planes(tables, width) for width, tables in found.items()}

    def pictures(self, region: str) -> list[Picture]:
        return [each for part in self._parts("pictures", region, _pictures) for each in part]

    def notes(self) -> list[AnyNote]:
        return next(iter(self._read(["notes"], _notes)), [])

    def snapshot(self) -> dict[str, bytes] | None:
        """The engine's records as they were when the segment began."""
        return next(iter(self._read(["snapshot"], _snapshot)), None)

    def _parts(self, kind: str, region: str | None, decode: Callable[[bytes], Part]) -> list[Part]:
        shards = range(_SHARDS) if region is None else [_shard(region)]
        return self._read([f"{kind} {shard}" for shard in shards], decode)

    def _read(self, names: list[str], decode: Callable[[bytes], Part]) -> list[Part]:
        try:
            return list(map(decode, self._fetch(names)))
        except FileNotFoundError:
            pass  # it has just grown too old
        except (zlib.error, msgspec.DecodeError):
            self._complain(Unreadable(_DAMAGED))
        except (OSError, Unreadable) as error:
            self._complain(error)
        return []


def block(content: object) -> bytes:
    encoded = _encode(content)
    return _BLOCK.pack(len(encoded), zlib.crc32(encoded)) + encoded


def read_journal(journal: bytes) -> Segment | None:
    """None if it holds nothing."""
    if not (chunks := _chunks(journal)):
        return None
    parts = _split(chunks)
    return Segment(
        *_span(chunks),
        fetch=lambda names: [parts[name] for name in names if name in parts],
        complain=lambda error: None,
    )


def _chunks(journal: bytes) -> list[JournalChunk]:
    """Up to the first that is not whole: it is being written, or was cut off."""
    if len(journal) < len(HEADER):
        return []
    _check_header(journal)
    chunks, place = [], len(HEADER)
    while content := _block_at(journal, place):
        try:
            chunks.append(_chunk(content))
        except msgspec.DecodeError:
            raise Unreadable(_DAMAGED) from None
        place += _BLOCK.size + len(content)
    return chunks


def _check_header(content: bytes) -> None:
    if len(content) < len(HEADER) or not content.startswith(_MAGIC):
        raise Unreadable(_DAMAGED)
    if not content.startswith(HEADER):
        raise Unreadable(f"it has format {content[len(_MAGIC)]}; upgrade unflap to read it")


def _block_at(content: bytes, place: int) -> bytes | None:
    start = place + _BLOCK.size
    if start > len(content):
        return None
    length, checksum = _BLOCK.unpack_from(content, place)
    found = content[start : start + length]
    return found if zlib.crc32(found) == checksum else None


def _span(chunks: list[JournalChunk]) -> tuple[float, float]:
    times = [chunk.time for chunk in chunks]
    return min(times), max(times)


def _shard(region: str) -> int:
    return zlib.crc32(region.encode()) % _SHARDS


def _split(chunks: list[JournalChunk]) -> dict[str, bytes]:
    """A journal's contents as a segment's parts."""
    last = chunks[-1]
    entries = [entry for chunk in chunks for entry in chunk.entries]
    inputs = [entry for entry in entries if type(entry) is Channel]
    shards = np.array([_shard(each.region) for each in inputs], np.uint8)
    tables: defaultdict[int, dict[int, bytes]] = defaultdict(dict)
    for width in {each.width for each in inputs}:
        joined = b"".join([chunk.rows.get(width, b"") for chunk in chunks])
        rows = np.frombuffer(joined, row_type(width))
        entries += _overviews(inputs, rows, last.time)
        row_shards = shards[rows["input"]]
        as_bytes = rows.view(np.uint8).reshape(-1, rows.itemsize)
        for shard in np.flatnonzero(np.bincount(row_shards)).tolist():  # `unique` loads 2 MB
            # The first byte of every row, then the second, and so on: like bytes compress well.
            tables[shard][width] = as_bytes[row_shards == shard].T.tobytes()
    notes = [note for chunk in chunks for note in chunk.notes]
    parts: dict[str, object] = {
        "notes": [*notes, Tick(2**32, last.time, last.clock)],
        **{f"rows {shard}": table for shard, table in tables.items()},
        **_by_shard("entries", entries),
        **_by_shard("pictures", [picture for chunk in chunks for picture in chunk.pictures]),
    }
    if chunks[0].snapshot is not None:
        parts["snapshot"] = chunks[0].snapshot
    return {name: _encode(part) for name, part in parts.items()}


def _by_shard(kind: str, items: list[Entry] | list[Picture]) -> dict[str, list[object]]:
    shards: defaultdict[int, list[object]] = defaultdict(list)
    for item in items:
        shards[_shard(item.region)].append(item)
    return {f"{kind} {shard}": own for shard, own in shards.items()}


def _overviews(inputs: list[Channel], rows: Rows, until: float) -> Iterator[Overview]:
    counts = np.bincount(rows["input"])
    for number in np.flatnonzero(counts > _MANY_ROWS).tolist():
        points = series.drawn(inputs[number], rows[rows["input"] == number], until)
        edges = np.linspace(points[0, series.TIME], until, OVERVIEW_BUCKETS)
        thinned = series.thin(points, edges).tobytes()
        yield Overview(inputs[number].region, number, thinned, int(counts[number]))


def _from_planes(tables: list[bytes], width: int) -> Rows:
    kind = row_type(width)
    planes = [np.frombuffer(table, np.uint8).reshape(kind.itemsize, -1) for table in tables]
    return np.concatenate(planes, axis=1).T.ravel().view(kind)


class File(NamedTuple):
    number: int
    path: Path
    start: float | None  # None for a journal
    end: float | None


def list_files(folder: Path) -> list[File]:
    """Oldest first. A journal is left out once its segment is there."""
    found: dict[int, File] = {}
    for name in sorted(os.listdir(folder), key=len):  # noqa: PTH208 - a Path each is slow
        if match := _NAME.fullmatch(name):
            start, end = (int(each) / 1000 if each else None for each in match.group(2, 3))
            found[int(match[1])] = File(int(match[1]), folder / name, start, end)
    return sorted(found.values())


def journal_path(folder: Path, number: int) -> Path:
    return folder / f"{number:08}.journal"


def create(path: Path) -> int:
    """A new file that only its owner can read."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    return os.open(path, flags, 0o600)


def write_whole(path: Path, content: bytes) -> None:
    """Even after a power cut, the file is there in full or not at all."""
    partial_file = path.with_name(f"partial{path.suffix}")
    partial_file.unlink(missing_ok=True)
    try:
        with os.fdopen(create(partial_file), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial_file.replace(path)
    finally:
        partial_file.unlink(missing_ok=True)


def seal(journal: Path) -> None:
    """Replace a journal that is no longer written with its segment."""
    if chunks := _chunks(journal.read_bytes()):
        index, parts, place = {}, [], 0
        for name, part in _split(chunks).items():
            # Noisy pixels hardly shrink, and trying would be most of the work.
            parts.append(zlib.compress(part, 0 if name.startswith("pictures") else 1))
            index[name] = place, len(parts[-1])
            place += len(parts[-1])
        start, end = _span(chunks)
        name = f"{journal.stem}-{math.floor(start * 1000)}-{math.ceil(end * 1000)}.segment"
        write_whole(journal.with_name(name), b"".join([HEADER, block(index), *parts]))
    journal.unlink()


def _fetch(path: Path, names: list[str]) -> list[bytes]:
    """From a sealed segment. Its index is not kept: a month of them would take megabytes."""
    with path.open("rb", buffering=0) as file:
        head = file.read(4096)  # more than any index takes
        _check_header(head)
        if not (packed := _block_at(head, len(HEADER))):
            raise Unreadable(_DAMAGED)
        index, first, parts = _index(packed), len(HEADER) + _BLOCK.size + len(packed), []
        for place, length in (index[name] for name in names if name in index):
            file.seek(first + place)
            parts.append(zlib.decompress(file.read(length)))
        return parts


def read_folder(folder: Path, complain: Callable[[Path, Exception], None]) -> list[Segment]:
    """Oldest first. What cannot be read is left out, with a complaint."""
    segments = []
    for _, path, start, end in list_files(folder) if folder.exists() else []:
        if start is not None and end is not None:
            segments.append(Segment(start, end, partial(_fetch, path), partial(complain, path)))
            continue
        try:
            if segment := read_journal(path.read_bytes()):
                segments.append(segment)
        except (OSError, Unreadable) as error:
            if not os.path.lexists(path):  # it was sealed meanwhile
                return read_folder(folder, complain)
            complain(path, error)
    return segments

"""`.npz` recordings, read a piece at a time. `numpy.load` would unpack each array whole."""

import math
import zlib
from collections.abc import Iterator
from io import BytesIO
from tokenize import TokenError
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from unflap import InputError
from unflap.arrays import Floats, Ints, Shape
from unflapd.config.limits import MAX_FRAME_VALUES
from unflapd.payloads.messages import Frames
from unflapd.recordings.files import RecordingFile
from unflapd.recordings.items import Chunk, fill_times, frames_per_chunk
from unflapd.recordings.times import from_counts


class _Array:
    """One array in the archive."""

    def __init__(self, archive: ZipFile, name: str, kinds: str) -> None:
        self._file: IO[bytes] = archive.open(f"{name}.npy")
        old = npy.read_magic(self._file) == (1, 0)
        header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        self.shape, by_column, self.dtype = header(self._file)
        if self.dtype.kind not in kinds:
            raise InputError(f"{name} cannot be of type {self.dtype}; save it as numbers")
        if by_column:  # each frame is spread over the whole array
            whole = self.take(self.shape[::-1])
            self._file = BytesIO(whole.T.tobytes())

    def take(self, shape: Shape) -> NDArray[Any]:
        data = self._file.read(math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(shape)


def read_arrays(recording: RecordingFile) -> Iterator[Chunk]:
    try:
        with ZipFile(recording.path) as archive:
            yield from _chunks(archive, recording)
    except InputError:
        raise
    except (BadZipFile, zlib.error, EOFError, ValueError, TokenError, RuntimeError) as error:
        raise InputError(f"not a readable .npz file ({error})") from None


def _chunks(archive: ZipFile, recording: RecordingFile) -> Iterator[Chunk]:
    names = [name.removesuffix(".npy") for name in archive.namelist()]
    for needed in ("frames", recording.selection.label):
        if needed and needed not in names:
            raise InputError(f"no array is named {needed!r}; found {', '.join(names[:20])}")
    frames = _Array(archive, "frames", "biuf")
    if not 1 <= len(frames.shape) <= 4:
        raise InputError(
            f"frames must be shaped (T,), (T, D), (T, H, W) or (N, T, H, W), found {frames.shape}"
        )
    several = len(frames.shape) == 4
    outer, shape = frames.shape[: 1 + several], frames.shape[1 + several :]
    if not 0 < math.prod(shape) <= MAX_FRAME_VALUES:
        raise InputError(f"a frame must have 1 to {MAX_FRAME_VALUES} values, found {shape}")

    def beside(name: str, kinds: str) -> _Array | None:
        array = _Array(archive, name, kinds) if name in names else None
        if array and array.shape not in (outer, (*outer, 1)):
            raise InputError(f"{name} must be shaped {outer}, one a frame; found {array.shape}")
        return array

    labels, times = beside(recording.selection.label or "labels", "biufUS"), beside("ts", "iufM")
    sequences, length = outer[0] if several else 1, outer[-1]
    step, stem = frames_per_chunk(math.prod(shape)), recording.region
    for sequence in range(sequences if length else 0):
        region = f"{stem}-{sequence:0{len(str(sequences - 1))}}" if several else stem
        latest = np.nan
        for start in range(0, length, step):
            count = min(step, length - start)
            values = frames.take((count, *shape))
            seconds = fill_times(_seconds(times.take((count,))), latest) if times else None
            latest = np.nan if seconds is None else seconds[-1]
            yield Chunk(
                region,
                Frames(recording.reader.shaped(values), on_off=values.dtype.kind == "b"),
                _index(labels.take((count,)), recording) if labels else None,
                seconds,
            )
            recording.progress((sequence * length + start + count) / (sequences * length))


def _seconds(stamps: NDArray[Any]) -> Floats:
    if stamps.dtype.kind == "M":
        return np.asarray((stamps - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    return from_counts(stamps.astype(np.float64))


def _index(labels: NDArray[Any], recording: RecordingFile) -> Ints:
    distinct, places = np.unique(labels, return_inverse=True)
    return recording.label_all(distinct.astype(str).tolist())[places]

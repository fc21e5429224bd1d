"""`.npz` recordings, read a piece at a time. `numpy.load` would unpack each array whole."""

import math
import zlib
from collections.abc import Iterator
from io import BytesIO
from tokenize import TokenError
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.typing import NDArray

from unflap import InputError
from unflap.arrays import Floats, Ints, Shape
from unflapd.config.limits import MAX_FRAME_VALUES
from unflapd.payloads.binary import read_npy_header
from unflapd.payloads.messages import Frames
from unflapd.recordings.items import Chunk, fill_times, frames_per_chunk
from unflapd.recordings.recording_file import RecordingFile
from unflapd.recordings.times import from_counts

# What each array may hold, in the letters of numpy's `dtype.kind`.
_FRAME_KINDS = "biuf"
_TRUTH_KINDS = "biufUS"
_TIME_KINDS = "iufM"


def read_arrays(recording: RecordingFile) -> Iterator[Chunk]:
    try:
        with ZipFile(recording.path) as archive:
            yield from _ArchiveReader(archive, recording).chunks()
    except InputError:
        raise
    except (BadZipFile, zlib.error, EOFError, ValueError, TokenError, RuntimeError) as error:
        raise InputError(f"not a readable .npz file ({error})") from None


class _StoredArray:
    """One array in the archive, read from its start to its end."""

    def __init__(self, archive: ZipFile, name: str, kinds: str) -> None:
        self._file: IO[bytes] = archive.open(f"{name}.npy")
        self.shape, fortran_order, self.dtype = read_npy_header(self._file)
        if self.dtype.kind not in kinds:
            raise InputError(f"{name} cannot be of type {self.dtype}; save it as numbers")
        if fortran_order:  # each frame is spread over the whole array
            whole = self.take(self.shape[::-1])
            self._file = BytesIO(whole.T.tobytes())

    def take(self, shape: Shape) -> NDArray[Any]:
        data = self._file.read(math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(shape)


class _ArchiveReader:
    def __init__(self, archive: ZipFile, recording: RecordingFile) -> None:
        self._archive = archive
        self._recording = recording
        self._names = [name.removesuffix(".npy") for name in archive.namelist()]
        for name in ("frames", recording.selection.label):
            if name and name not in self._names:
                raise InputError(f"no array is named {name!r}; found {', '.join(self._names[:20])}")

        self._frames = _StoredArray(archive, "frames", _FRAME_KINDS)
        shape = self._frames.shape
        if not 1 <= len(shape) <= 4:
            raise InputError(
                f"frames must be shaped (T,), (T, D), (T, H, W) or (N, T, H, W), found {shape}"
            )
        outer_axes = 2 if len(shape) == 4 else 1
        self._outer_shape = shape[:outer_axes]  # (T,) or (N, T)
        self._frame_shape = shape[outer_axes:]
        if not 0 < math.prod(self._frame_shape) <= MAX_FRAME_VALUES:
            raise InputError(
                f"a frame must have 1 to {MAX_FRAME_VALUES} values, found {self._frame_shape}"
            )
        self._truth = self._open_beside_frames(recording.selection.label or "labels", _TRUTH_KINDS)
        self._times = self._open_beside_frames("ts", _TIME_KINDS)

    def chunks(self) -> Iterator[Chunk]:
        total = math.prod(self._outer_shape)
        if not total:
            return
        done = 0
        for region in self._regions():
            for chunk in self._read_region(region):
                yield chunk
                done += len(chunk.frames.values)
                self._recording.progress(done / total)

    def _open_beside_frames(self, name: str, kinds: str) -> _StoredArray | None:
        if name not in self._names:
            return None
        array = _StoredArray(self._archive, name, kinds)
        expected = self._outer_shape
        if array.shape not in (expected, (*expected, 1)):
            raise InputError(f"{name} must be shaped {expected}, one a frame; found {array.shape}")
        return array

    def _regions(self) -> Iterator[str]:
        stem = self._recording.region
        if len(self._outer_shape) == 1:
            yield stem
            return
        count = self._outer_shape[0]
        digits = len(str(count - 1))
        for number in range(count):
            yield f"{stem}-{number:0{digits}}"

    def _read_region(self, region: str) -> Iterator[Chunk]:
        length = self._outer_shape[-1]
        step = frames_per_chunk(math.prod(self._frame_shape))
        last_time = math.nan
        for start in range(0, length, step):
            count = min(step, length - start)
            values = self._frames.take((count, *self._frame_shape))
            frames = Frames(self._recording.reader.shaped(values), on_off=values.dtype.kind == "b")
            truth = None
            if self._truth:
                truth = self._label_indices(self._truth.take((count,)))
            times = None
            if self._times:
                times = fill_times(_seconds(self._times.take((count,))), last_time)
            if times is not None:
                last_time = times[-1]
            yield Chunk(region, frames, truth, times)

    def _label_indices(self, labels: NDArray[Any]) -> Ints:
        distinct, places = np.unique(labels, return_inverse=True)
        return self._recording.label_indices(distinct.astype(str).tolist())[places]


def _seconds(stamps: NDArray[Any]) -> Floats:
    if stamps.dtype.kind == "M":
        return np.asarray((stamps - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    return from_counts(stamps.astype(np.float64))

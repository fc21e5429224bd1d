import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.unflapd.recordings.reading import read, recording
from unflap import InputError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "hall#2.npz"


@pytest.mark.parametrize("shape", [(20_000,), (9_000, 3), (500, 24, 32)])
@pytest.mark.parametrize("order", "CF")
def test_frames_and_labels_stay_together_across_chunks(path, shape, order):
    frames = np.random.default_rng(0).random(shape).astype(">f4", order=order)
    labels = np.arange(len(frames)) % 4 - 1
    np.savez_compressed(path, frames=frames, labels=labels, ts=labels * 2)
    got = read(path)
    assert len(got.chunks) > 1
    assert_array_equal(got.values, frames)
    assert got.labels == [[None, "idle", "active", "2"][x + 1] for x in labels]
    assert_array_equal(got.times, labels * 2)
    assert set(got.regions) == {"hall_2"}


def test_each_sequence_is_a_region(path):
    frames = np.arange(3 * 2 * 16, dtype=np.uint8).reshape(3, 2, 4, 4)
    np.savez(path, frames=frames, labels=[["a", "A"], ["ON", "off"], ["", "a"]])
    got = read(path, valid_range=(1, 255))
    assert got.regions == [f"hall_2-{n}" for n in (0, 0, 1, 1, 2, 2)]
    assert_array_equal(got.values.flat, [np.nan, *range(1, 96)])
    assert got.labels == ["a", "A", "active", "idle", None, "a"]


def test_a_large_array_is_never_held_whole(path):
    frames = np.zeros((20_000, 24, 32), np.float32)
    np.savez_compressed(path, frames=frames)
    tracemalloc.start()
    count = sum(len(chunk.frames.values) for chunk in recording(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == len(frames)
    assert peak < frames.nbytes / 5


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": [1]}, "no array is named 'frames'; found x"),
        ({"frames": np.array([{}])}, "cannot be of type object"),
        ({"frames": 1.0}, "must be shaped"),
        ({"frames": []}, "holds no frames"),
        ({"frames": [1, 2], "labels": [1]}, r"labels must be shaped \(2,\)"),
    ],
)
def test_unusable_arrays_are_refused(path, arrays, cause):
    np.savez(path, **arrays)
    with pytest.raises(InputError, match=cause):
        read(path)


def test_a_damaged_archive_is_refused(path):
    np.savez(path, frames=np.zeros(10_000))
    whole = path.read_bytes()
    for damaged in (whole[:-100], whole[:5000] + b"x" + whole[5001:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"not a readable \.npz"):
            read(path)
